"""Operations on blocks of rows that the prediction kernels share, and their parallel dispatch."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchboost.kernels.cpu.runtime.compiler import Array, helper
from torchboost.kernels.cpu.runtime.parallel import choose_thread_count, parallel_for_dynamic

BLOCK_ROWS = 256
MIN_LOOKUPS_PER_THREAD = 2**17
CHUNKS_PER_THREAD = 16


def copy_to_numpy(tensors: Any) -> Any:
    """Return a copy of the named tuple `tensors` with NumPy copies of its fields.

    A view would dangle once its tensor moved to shared memory, which happens when it is sent to another process.
    """
    return type(tensors)(*(tensor.numpy().copy() for tensor in tensors))


def run_prediction_kernel(
    kernel: Callable[..., None],
    x: Array,
    output_count: int,
    lookups_per_row: int,
    create_arguments: Callable[[], tuple[Any, ...]],
) -> Tensor:
    """Call `kernel(x, start, end, scores, *create_arguments())` on chunks of rows in parallel, and return the scores.

    `create_arguments` is called once per chunk, so that threads do not share scratch arrays.
    """
    scores = np.empty((len(x), output_count))
    thread_count = choose_thread_count(len(x) * lookups_per_row, MIN_LOOKUPS_PER_THREAD)
    chunk_size = BLOCK_ROWS * (1 + len(x) // (CHUNKS_PER_THREAD * thread_count * BLOCK_ROWS))

    def predict_chunk(chunk: slice) -> None:
        kernel(x, chunk.start, chunk.stop, scores, *create_arguments())

    parallel_for_dynamic(predict_chunk, len(x), chunk_size, thread_count)
    return torch.from_numpy(scores)


@helper
def set_bias(scores: Array, bias: Array) -> None:
    for output in range(len(bias)):
        for i in range(len(scores)):
            scores[i, output] = bias[output]


@helper
def copy_column(column: Array, destination: Array) -> None:
    """Copy a strided `column` to a contiguous array, so that loops over its values vectorize."""
    for i in range(len(column)):
        destination[i] = column[i]


@helper
def add_table_rows(scores: Array, table: Array, indices: Array, index_map: Array | None) -> None:
    """Add `table[indices[i]]` to each `scores[i]`, or `table[index_map[indices[i]]]` if there is an `index_map`."""
    if scores.shape[1] == 1:
        for i in range(len(scores)):
            scores[i, 0] += table[indices[i] if index_map is None else np.uint32(index_map[indices[i]]), 0]
    else:
        for i in range(len(scores)):
            table_row = table[indices[i] if index_map is None else np.uint32(index_map[indices[i]])]
            for output in range(scores.shape[1]):
                scores[i, output] += table_row[output]
