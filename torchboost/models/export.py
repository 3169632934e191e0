"""Computes a model's scores while torch traces operations instead of running them.

`torch.compile` and `torch.vmap` see one custom operator that runs the eager model, so they use the fast kernels and
reflect a later fit. `torch.export`, ONNX export and `torch.jit.trace` record standard torch operations, with the trees
as constants, so that the graph runs without torchboost.

This module imports torch's compiler, which is slow, so it is imported only when a model is traced.
"""

import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor

from torchboost.data import arrays, tables
from torchboost.data.categories import CategoryLookup
from torchboost.learners.exportable import ExportableEnsemble
from torchboost.learners.thresholds import get_working_dtype
from torchboost.models.module_state import MODELS_BY_ID, BoosterModule, is_traced

CHUNK_ELEMENT_COUNT = 2**20  # rows × trees × outputs in one iteration of an exported graph's loop
MIN_CHUNK_SIZE = 16
MAX_CHUNK_COUNT = 256  # each iteration copies the scores of all rows

NOT_DENSE_MESSAGE = "Only a dense tensor can be scored inside a graph; convert x first, or call the model outside."
STAGED_MESSAGE = "staged yields one result per round, so it cannot run inside a graph or vmap; call it outside."


def compute_traced_scores(model: BoosterModule, x: Any) -> tuple[Tensor, torch.dtype]:
    """Return float64 scores of shape (rows, outputs), and the dtype for the results."""
    if not isinstance(x, Tensor) or x.layout != torch.strided:
        return compute_scores_outside_graph(model, x)
    tables.require_matrix(x, "x", flat=model._custom_learners is None)
    if torch.jit.is_tracing():
        # The warnings are about sizes that are constant for a fitted model.
        with warnings.catch_warnings(action="ignore", category=torch.jit.TracerWarning):
            scores = compute_exportable_scores(model, x)
    elif is_exporting():
        scores = compute_exportable_scores(model, x)
    else:
        scores = run_score_operator(x.detach(), model._model_id, model.base.shape[0])
    return scores, arrays.get_score_dtype(x.dtype)


@torch.compiler.assume_constant_result
def is_exporting() -> bool:
    """This is executed rather than traced, because torch 2.11 traces the call as True under `torch.compile` too."""
    return torch.compiler.is_exporting()


# `torch.compile` breaks its graph at the next two functions, or reports the reason if `fullgraph=True`. Other tracers
# enter them, and get the ValueError.
@torch.compiler.disable(reason=NOT_DENSE_MESSAGE)
def compute_scores_outside_graph(model: BoosterModule, x: Any) -> tuple[Tensor, torch.dtype]:
    if is_traced(x):
        raise ValueError(NOT_DENSE_MESSAGE)
    return model._run_kernels(x)


@torch.compiler.disable(reason=STAGED_MESSAGE)
def compute_stages_outside_graph(staged: Callable[[Any], Iterator[Tensor]], x: Any) -> Iterator[Tensor]:
    if is_traced(x):
        raise ValueError(STAGED_MESSAGE)
    return iter(list(staged(x)))


# A CUDA graph would replay the kernel launches of an earlier fit.
@torch.library.custom_op("torchboost::compute_scores", mutates_args=(), tags=(torch.Tag.cudagraph_unsafe,))
def run_score_operator(x: Tensor, model_id: Tensor, output_count: int) -> Tensor:
    """`model_id` is a tensor, so that one compiled graph serves every model with the same `output_count`."""
    return MODELS_BY_ID[int(model_id)]._run_kernels(x)[0].contiguous()


@run_score_operator.register_fake
def create_fake_scores(x: Tensor, model_id: Tensor, output_count: int) -> Tensor:
    return x.new_empty(x.shape[0], output_count, dtype=torch.float64)


@run_score_operator.register_vmap
def compute_vmapped_scores(
    info: Any, in_dims: tuple[int, ...], x: Tensor, model_id: Tensor, output_count: int
) -> tuple[Tensor, int]:
    x = x.movedim(in_dims[0], 0)
    return run_score_operator(x.flatten(0, 1), model_id, output_count).unflatten(0, x.shape[:2]), 0


def compute_exportable_scores(model: BoosterModule, x: Tensor) -> Tensor:
    if model._custom_learners is not None:
        raise ValueError(
            "A model with custom learners cannot be exported or traced, since they can run any code; use"
            " torch.compile, or export each of model.learners."
        )
    columns = model.get_fit_result().columns
    columns.require_feature_count(x.shape[1], "x")
    columns.require_traceable()
    x = arrays.as_tensor(x, "x")
    dtype = arrays.get_exact_float_dtype(x.dtype) if columns.categories else get_working_dtype(x.dtype)
    lookup, ensemble = create_constants(id(model), x.dtype, dtype, x.device)

    def predict_chunk(rows: Tensor) -> Tensor:
        return ensemble.predict(lookup.encode(rows, dtype))

    if torch.jit.is_tracing():  # it cannot record a loop
        return predict_chunk(x)
    output_count = ensemble.bias.shape[0]
    elements_per_row = max(1, ensemble.forest.roots.shape[0] * output_count)
    chunk_size = max(MIN_CHUNK_SIZE, CHUNK_ELEMENT_COUNT // elements_per_row)
    return predict_in_chunks(predict_chunk, x, output_count, chunk_size)


@torch.compiler.assume_constant_result
def create_constants(
    model_id: int, input_dtype: torch.dtype, working_dtype: torch.dtype, device: torch.device
) -> tuple[CategoryLookup, ExportableEnsemble]:
    def create_untraced() -> tuple[CategoryLookup, ExportableEnsemble]:
        model = MODELS_BY_ID[model_id]
        lookup = CategoryLookup.create(model.get_fit_result().columns.categories, input_dtype, device)
        return lookup, ExportableEnsemble.from_predictor(model.get_predictor(), working_dtype, device)

    with ThreadPoolExecutor(1) as pool:  # tracing is thread-local, and this needs the tensors' values
        return pool.submit(create_untraced).result()


def predict_in_chunks(
    predict_chunk: Callable[[Tensor], Tensor], x: Tensor, output_count: int, preferred_chunk_size: int
) -> Tensor:
    """Apply `predict_chunk` in a `torch.while_loop`, so that the graph's size is independent of the batch size."""
    row_count = x.shape[0]
    chunk_size = max(min(row_count, preferred_chunk_size), (row_count + MAX_CHUNK_COUNT - 1) // MAX_CHUNK_COUNT)
    offsets = torch.arange(chunk_size, device=x.device)
    # The counters stay on the CPU, so that the loop condition never synchronizes with the device.
    start, end, step = (torch.full((), value, dtype=torch.int64, device="cpu") for value in (0, row_count, chunk_size))

    def run_iteration(first_row: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
        indices = offsets + torch.minimum(first_row, end - step)  # the last chunk overlaps the previous one
        return first_row + step, scores.index_copy(0, indices, predict_chunk(x[indices]))

    scores = x.new_zeros(row_count, output_count, dtype=torch.float64)
    return torch.while_loop(lambda first_row, _: first_row < end, run_iteration, (start, scores))[1]
