"""Applies a stump to the rows' margins, and lists the resulting changes of the quantized weights."""

from typing import NamedTuple

import numpy as np

from torchboost.kernels.cpu.runtime.arrays import find_flagged_indices
from torchboost.kernels.cpu.runtime.compiler import Array, helper
from torchboost.kernels.cpu.runtime.intrinsics import (
    add_reassociated,
    bits_to_float,
    float_to_bits,
    prefetch_for_write,
)
from torchboost.kernels.cpu.stumps import formulas
from torchboost.kernels.sorted_index import ROW_MASK
from torchboost.kernels.stump_tables import StumpWeights, WeightUpdate

BLOCK_ROWS = 4096


class RowBlocks(NamedTuple):
    """Ranges of rows of a single class, each of which one task updates.

    A block lists its changed rows, relative to its first row, at the start of its range of `WeightUpdate.rows`.
    """

    starts: Array  # (blocks + 1,) int64
    changed_counts: Array  # (blocks,) int64: the length of that list
    errors: Array  # (blocks,) float64: the sample weight of the rows whose margin is not positive


def create_row_blocks(negative_count: int, row_count: int) -> RowBlocks:
    starts = np.array([*range(0, negative_count, BLOCK_ROWS), *range(negative_count, row_count, BLOCK_ROWS), row_count])
    block_count = len(starts) - 1
    return RowBlocks(starts, np.zeros(block_count, np.int64), np.zeros(block_count))


@helper
def update_offsets(
    weights: StumpWeights[Array], update: WeightUpdate[Array], small_step: float, large_step: float, log_z: float
) -> None:
    """Add `large_step`, the larger side's leaf value, to the class offsets, and fill in the scalars of `update`."""
    for class_index in range(2):
        y = 2 * class_index - 1
        update.steps[class_index, 0] = y * large_step
        update.steps[class_index, 1] = y * small_step
        weights.offsets[class_index], update.needs_rebuild[class_index] = formulas.shift_offset(
            weights.offsets[class_index], y * large_step, weights.log_total[0] + log_z
        )
    drift_factors = formulas.compute_drift_factors(large_step, log_z, (weights.scales[0], weights.scales[1]))
    for k, factor in enumerate(drift_factors):
        update.drift_factors[k] = factor


@helper
def write_row_mask(entries: Array, default_mask: Array, mask: Array) -> None:
    """Set `mask` to 1 for the rows of `entries`, a part of a sorted order. If that is empty, copy `default_mask`."""
    for row in range(len(mask)):
        mask[row] = 0 if len(entries) else default_mask[row]
    for i in range(len(entries)):
        mask[np.uint32(entries[i] & ROW_MASK)] = 1


@helper
def update_block(
    weights: StumpWeights[Array], update: WeightUpdate[Array], smaller_side_mask: Array, start: int, end: int
) -> tuple[int, float]:
    """Update the margins and quantized weights of rows `start` to `end`, and return the block's `RowBlocks` entries.

    Each step has a separate simple loop, so that LLVM can vectorize it.
    """
    class_index = int(start >= weights.negative_count)
    margins = weights.margins[start:end]
    quantized_weights = weights.quantized_weights[start:end]
    is_smaller_side = smaller_side_mask[start:end]
    sample_weights = weights.sample_weights[start:end]
    log_sample_weights = weights.log_sample_weights[start:end]
    rows = update.rows[start:end]
    deltas = update.deltas[start:end]
    large_step, small_step = update.steps[class_index, 0], update.steps[class_index, 1]
    offset = weights.offsets[class_index]

    # Other cores have read the previous list. About a quarter of the rows change, so reclaim that many cache lines.
    for i in range(0, len(rows) // 4, 16):
        prefetch_for_write(rows, i)
    error_count = 0
    for i in range(len(margins)):
        margins[i] += small_step if is_smaller_side[i] else large_step
        error_count += margins[i] <= 0
    weighted_error = 0.0
    for i in range(len(sample_weights)):
        weighted_error = add_reassociated(weighted_error, (margins[i] <= 0) * sample_weights[i])

    changed_rows = rows[: find_flagged_indices(is_smaller_side, update.needs_rebuild[class_index], rows)]
    # `deltas` holds each changed row's exponent, then its new quantized weight, and finally the change.
    for i in range(len(changed_rows)):
        row = np.uint32(changed_rows[i])
        prefetch_for_write(quantized_weights, row)
        deltas[i] = float_to_bits(offset - margins[row] + (log_sample_weights[row] if len(sample_weights) else 0.0))
    for i in range(len(changed_rows)):
        deltas[i] = np.int64(formulas.quantize_weight(bits_to_float(deltas[i])))
    for i in range(len(changed_rows)):
        row = np.uint32(changed_rows[i])
        quantized_weights[row], deltas[i] = deltas[i], deltas[i] - quantized_weights[row]
    return len(changed_rows), weighted_error if len(sample_weights) else float(error_count)
