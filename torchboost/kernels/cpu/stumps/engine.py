"""Allocates the arrays of the stump kernel, and turns the engine's method calls into commands for that kernel.

On this backend a scalar is a zero-dimensional float64 array, which keeps its address from round to round.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numba import types
from torch import Tensor

from torchboost.kernels.backend import MAX_SCALARS, RoundFunction
from torchboost.kernels.cpu.runtime import parallel
from torchboost.kernels.cpu.runtime.compiler import Array, get_entry_point, get_numpy_views
from torchboost.kernels.cpu.runtime.formulas import compile_loop
from torchboost.kernels.cpu.runtime.intrinsics import load_tuple
from torchboost.kernels.cpu.sorted_index import MIN_CELLS_PER_THREAD
from torchboost.kernels.cpu.stumps import driver
from torchboost.kernels.cpu.stumps.driver import StumpEngineState
from torchboost.kernels.cpu.stumps.formulas import TAG_BY_CRITERION
from torchboost.kernels.cpu.stumps.histograms import create_feature_groups
from torchboost.kernels.cpu.stumps.search import SEARCH_BLOCK_ROWS
from torchboost.kernels.cpu.stumps.weights import create_row_blocks
from torchboost.kernels.formulas import Formula, count_results
from torchboost.kernels.openmp import limit_torch_threads
from torchboost.kernels.sorted_index import ASCENDING, SortedIndex, count_category_words
from torchboost.kernels.stump_tables import (
    SPLIT_SCALAR_COUNT,
    StumpSplit,
    StumpWeights,
    create_screening_state,
    create_weight_update,
    unpack_split,
)

SEARCH_TASKS_PER_THREAD = 8  # the bins to search are concentrated in a few features, so small tasks balance the load
MAX_CELLS_PER_CALL = 2**27  # rounds times cells in one kernel call, during which Python cannot handle a signal

# The kernel's entry points by criterion, on which alone its argument types depend. Inferring those types takes as long
# as fifty rounds on a small dataset.
ENTRY_POINTS: dict[Formula, Callable[..., int]] = {}

# `compile_loop` binds these globals of `evaluate_formula`.
scalar_formula: Formula
ARGUMENT_COUNT: int


class Command(NamedTuple):
    """One operation of a round."""

    opcode: int
    inputs: tuple[Array, ...]
    outputs: Array | None = None  # only for a formula


class CommandBuffer:
    """A list of commands, and its encoding as the int64 `table` that `driver.run_commands` takes."""

    def __init__(self, commands: list[Command]) -> None:
        self.commands = commands  # keeps the arrays alive whose addresses are in the table
        self.table = np.zeros((len(commands), driver.FIRST_INPUT + MAX_SCALARS), np.int64)
        for row, (opcode, inputs, outputs) in zip(self.table, commands, strict=True):
            output_address = 0 if outputs is None else outputs.ctypes.data
            input_addresses = [scalar.ctypes.data for scalar in inputs]
            row[: driver.FIRST_INPUT + len(inputs)] = opcode, output_address, len(inputs), *input_addresses


class StumpEngine:
    """The Numba implementation of `backend.StumpEngine`."""

    def __init__(self, index: SortedIndex[Tensor], weights: StumpWeights[Tensor], criterion: Formula) -> None:
        self.state = state = create_state(index, weights, criterion)
        self.smaller_side_mask = torch.from_numpy(state.update.smaller_side_mask).view(torch.bool)
        self._pool = ThreadPoolExecutor(state.thread_count)  # starts its threads on first use

        worker_arguments = state, CommandBuffer([]).table, np.zeros((1, 1))
        if criterion not in ENTRY_POINTS:
            ENTRY_POINTS[criterion] = get_entry_point(driver.run_commands, *worker_arguments, 0, 0)
        self._run_commands = ENTRY_POINTS[criterion]
        self._workers = [
            partial(self._run_commands, *worker_arguments, thread) for thread in range(1, state.thread_count)
        ]

        self._split = unpack_split(get_scalar_views(state.split))
        self._error, self._log_total = get_scalar_views(state.update_results)
        self._max_rounds_per_call = max(1, MAX_CELLS_PER_CALL // index.order.numel())
        self._pending_commands: list[Command] | None = None  # None unless a round is being recorded
        # The first round, and then the round that is replayed. They differ because the first round's inputs are initial
        # values, whereas later rounds read the outputs of the round before.
        self._recorded_rounds: list[CommandBuffer] = []

    @contextmanager
    def activate(self) -> Iterator[None]:
        with limit_torch_threads(), parallel.run_workers(self._pool, self.state.job_queue, self._workers):
            yield

    def create_scalar(self, value: float) -> Array:
        return np.array(value, np.float64)

    def fuse_formula(self, formula: Formula) -> Formula:
        address = get_formula_address(formula)
        outputs = np.zeros(count_results(formula))
        results = get_scalar_views(outputs)

        def call_formula(*arguments: Array) -> tuple[Array, ...]:
            self._submit(Command(address, arguments, outputs))
            return results

        return call_formula

    def find_best_split(self) -> StumpSplit:
        self._submit(Command(driver.FIND_SPLIT, ()))
        return self._split

    def update_weights(self, split: StumpSplit, left: Array, right: Array, log_z: Array) -> tuple[Array, Array]:
        self._submit(Command(driver.UPDATE_WEIGHTS, (split.scan, split.position, left, right, log_z)))
        return self._error, self._log_total

    def run_rounds(self, run_round: RoundFunction, count: int) -> Tensor:
        batches: list[Array] = []
        with parallel.run_workers(self._pool, self.state.job_queue, self._workers):
            while count:
                records = self._run_batch(run_round, count)
                batches.append(records)
                count -= len(records)
                if records[-1, 0]:  # the status of the last round
                    break
        return torch.from_numpy(np.concatenate(batches))

    def _run_batch(self, run_round: RoundFunction, max_count: int) -> Array:
        """Run between 1 and `max_count` rounds in one kernel call, and return their records."""
        is_first_round = not self._recorded_rounds
        if len(self._recorded_rounds) < 2:
            self._recorded_rounds.append(self._record_round(run_round))
        buffer = self._recorded_rounds[-1]
        batch_size = 1 if is_first_round else min(max_count, self._max_rounds_per_call)
        records = np.empty((batch_size, len(buffer.commands[-1].inputs)))
        round_count = self._run_commands(self.state, buffer.table, records, 0, 0)
        return records[:round_count]

    def _record_round(self, run_round: RoundFunction) -> CommandBuffer:
        commands: list[Command] = []
        self._pending_commands = commands
        record = run_round()
        self._pending_commands = None
        return CommandBuffer([*commands, Command(driver.WRITE_RECORD, record)])

    def _submit(self, command: Command) -> None:
        """Append `command` to the round that is being recorded, or else run it immediately."""
        if self._pending_commands is None:
            self._run_commands(self.state, CommandBuffer([command]).table, np.empty((1, 0)), 0, 0)
        else:
            self._pending_commands.append(command)


def create_state(index: SortedIndex[Tensor], weights: StumpWeights[Tensor], criterion: Formula) -> StumpEngineState:
    feature_count, row_count = index.order.shape
    thread_count = parallel.choose_thread_count(feature_count * row_count, MIN_CELLS_PER_THREAD)
    groups = create_feature_groups(index, thread_count)
    blocks = create_row_blocks(weights.negative_count, row_count)
    task_counts = np.zeros(4, np.int64)
    task_counts[driver.REWEIGHT_JOB] = len(blocks.changed_counts)
    task_counts[driver.HISTOGRAM_JOB] = groups.group_count
    task_counts[driver.SEARCH_JOB] = min(feature_count, SEARCH_TASKS_PER_THREAD * thread_count)
    is_all_ascending = bool((index.scan_directions == ASCENDING).all())
    return StumpEngineState(
        criterion_tag=TAG_BY_CRITERION[criterion],
        sorted_index=get_numpy_views(index),
        groups=groups,
        weights=get_numpy_views(weights),
        update=get_numpy_views(create_weight_update(index)),
        screening=get_numpy_views(create_screening_state(index)),
        blocks=blocks,
        smaller_side=np.zeros(3, np.int64),
        scan_order=np.empty(0 if is_all_ascending else row_count, np.int32),
        smaller_side_masks=np.empty((thread_count, row_count), np.uint8),
        group_max_scores=np.zeros(groups.group_count),
        scratch=np.empty((thread_count, 2, SEARCH_BLOCK_ROWS), np.int64),
        inputs=np.zeros(MAX_SCALARS),
        split=np.zeros(SPLIT_SCALAR_COUNT + count_category_words(index)),
        update_results=np.zeros(2),
        job_queue=parallel.create_job_queue(int(task_counts.max())),
        task_counts=task_counts,
        thread_count=thread_count,
    )


def get_scalar_views(array: Array) -> tuple[Array, ...]:
    """Return a zero-dimensional view of each element of `array`."""
    return tuple(array[i, ...] for i in range(len(array)))


@cache
def get_formula_address(formula: Formula) -> int:
    """Return the address of a callback that evaluates `formula` on an array of inputs."""
    signature = types.void(*[types.CPointer(types.float64)] * 2)
    argument_count = formula.__code__.co_argcount
    return int(compile_loop(evaluate_formula, signature, scalar_formula=formula, ARGUMENT_COUNT=argument_count).address)


def evaluate_formula(inputs: Any, outputs: Any) -> None:
    for i, result in enumerate(scalar_formula(*load_tuple(inputs, ARGUMENT_COUNT))):  # noqa: F821
        outputs[i] = result
