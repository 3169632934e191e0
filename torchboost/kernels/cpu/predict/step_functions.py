"""Predicts with an ensemble of stumps that has been merged into one step function per feature."""

import numpy as np
from torch import Tensor

from torchboost.kernels.backend import StepSum
from torchboost.kernels.cpu.predict.blocks import (
    BLOCK_ROWS,
    add_table_rows,
    copy_column,
    copy_to_numpy,
    run_prediction_kernel,
    set_bias,
)
from torchboost.kernels.cpu.runtime.compiler import Array, inlined, kernel
from torchboost.kernels.prediction_tables import PackedSteps

# One SIMD instruction compares many rows with a threshold, so for few thresholds a linear search beats a binary one.
MAX_LINEAR_SEARCH_THRESHOLDS = 128
MIN_LINEAR_SEARCH_ROWS = 32


def create_step_sum(steps: PackedSteps[Tensor]) -> StepSum:
    arrays = copy_to_numpy(steps)

    def create_arguments() -> tuple[Array, Array, PackedSteps[Array]]:
        return np.empty(BLOCK_ROWS, arrays.thresholds.dtype), np.empty(BLOCK_ROWS, np.uint32), arrays

    def predict(x: Tensor) -> Tensor:
        output_count, function_count = len(arrays.bias), len(arrays.features)
        return run_prediction_kernel(sum_step_functions, x.numpy(), output_count, function_count, create_arguments)

    return predict


@kernel
def sum_step_functions(
    x: Array, start: int, end: int, scores: Array, column: Array, intervals: Array, steps: PackedSteps[Array]
) -> None:
    """Write the `scores` of rows `start` to `end`. `column` and `intervals` are scratch arrays for one block."""
    for block_start in range(start, end, BLOCK_ROWS):
        block_scores = scores[block_start : min(end, block_start + BLOCK_ROWS)]
        set_bias(block_scores, steps.bias)
        for k in range(len(steps.features)):
            copy_column(x[block_start : block_start + len(block_scores), steps.features[k]], column)
            search_thresholds(
                steps.thresholds[steps.offsets[k] : steps.offsets[k + 1]], column[: len(block_scores)], intervals
            )
            add_table_rows(block_scores, steps.values[steps.offsets[k] + 2 * k :], intervals, None)


@inlined
def search_thresholds(thresholds: Array, values: Array, intervals: Array) -> None:
    """Write to `intervals` the number of sorted `thresholds` below each value, or `len(thresholds) + 1` for NaN."""
    for i in range(len(values)):
        intervals[i] = 0 if values[i] == values[i] else len(thresholds) + 1

    if len(thresholds) <= MAX_LINEAR_SEARCH_THRESHOLDS and len(values) >= MIN_LINEAR_SEARCH_ROWS:
        unrolled_end = len(thresholds) // 4 * 4
        for k in range(0, unrolled_end, 4):
            a, b, c, d = thresholds[k], thresholds[k + 1], thresholds[k + 2], thresholds[k + 3]
            for i in range(len(values)):
                intervals[i] += (values[i] > a) + (values[i] > b) + (values[i] > c) + (values[i] > d)
        for threshold in thresholds[unrolled_end:]:
            for i in range(len(values)):
                intervals[i] += values[i] > threshold
        return

    # A branch-free binary search. All rows advance in lockstep, which hides the latency of their dependent loads.
    candidate_count = len(thresholds) + 1
    while candidate_count > 1:
        half = candidate_count // 2
        probes = thresholds[half - 1 :]
        for i in range(len(values)):
            intervals[i] += half * (values[i] == values[i] and values[i] > probes[intervals[i]])
        candidate_count -= half
