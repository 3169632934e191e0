"""Applies a stump to the rows' margins, and lists the resulting changes of the quantized weights."""

import triton
import triton.language as tl

from torchboost.kernels.cuda.stumps.formulas import (
    compute_drift_factors,
    is_left_smaller,
    quantize_weight,
    shift_offset,
)
from torchboost.kernels.cuda.stumps.scan_order import ScanTables, load_rows


@triton.jit
def prepare_update(
    scan: tl.tensor, position: tl.tensor, left: tl.tensor, right: tl.tensor, log_z: tl.tensor, scans: ScanTables,
    order: tl.tensor, smaller_side_mask: tl.tensor, steps: tl.tensor, offsets: tl.tensor, needs_rebuild: tl.tensor,
    drift_factors: tl.tensor, scales: tl.tensor, log_total: tl.tensor, changed_counts: tl.tensor,
    error_total: tl.tensor, best_boundary_score: tl.tensor, row_count: int, BINS: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Write `smaller_side_mask`, while program 0 adds the larger side's leaf value to the class offsets."""
    split_position = tl.load(position).to(tl.int64)
    left_is_smaller = is_left_smaller(split_position, row_count)
    if tl.program_id(0):
        positions = tl.where(left_is_smaller, 0, split_position) + (tl.program_id(0) - 1) * BLOCK + tl.arange(0, BLOCK)
        end = tl.where(left_is_smaller, split_position, row_count)
        rows = load_rows(order, scans, tl.load(scan).to(tl.int64), positions, end, row_count, BINS)
        tl.store(smaller_side_mask + rows, 1, positions < end)
    else:
        classes = tl.arange(0, 2)
        large_step = tl.where(left_is_smaller, tl.load(right), tl.load(left))
        small_step = tl.where(left_is_smaller, tl.load(left), tl.load(right))
        y = 2 * classes - 1
        offset, is_reset = shift_offset(tl.load(offsets + classes), y * large_step, tl.load(log_total) + tl.load(log_z))
        drift = compute_drift_factors(large_step, tl.load(log_z), (tl.load(scales), tl.load(scales + 1)))
        tl.debug_barrier()  # every thread has read the old offsets
        tl.store(offsets + classes, offset)
        tl.store(needs_rebuild + classes, is_reset.to(tl.int64))
        tl.store(steps + 2 * classes, y * large_step)
        tl.store(steps + 2 * classes + 1, y * small_step)
        for k in tl.static_range(len(drift)):
            tl.store(drift_factors + k, drift[k])
        # The following kernels accumulate into these with atomics.
        tl.store(changed_counts + classes, 0)
        tl.store(error_total, 0.0)
        tl.store(best_boundary_score, 0.0)


@triton.jit
def reweight_rows(
    margins: tl.tensor, quantized_weights: tl.tensor, sample_weights: tl.tensor, log_sample_weights: tl.tensor,
    offsets: tl.tensor, smaller_side_mask: tl.tensor, steps: tl.tensor, needs_rebuild: tl.tensor, rows: tl.tensor,
    deltas: tl.tensor, changed_counts: tl.tensor, error_total: tl.tensor, negative_count: int, row_count: int,
    WEIGHTED: tl.constexpr, BLOCK: tl.constexpr, CHANGED_BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Update a block of one class's rows, and append those whose quantized weight changes to the class's list.

    The grid is (blocks, classes). A class's list starts in `rows` and `deltas` at the index of the class's first row,
    and its length is in `changed_counts`.
    """
    class_index = tl.program_id(1)
    i = tl.arange(0, BLOCK)
    start = class_index.to(tl.int64) * negative_count + tl.program_id(0).to(tl.int64) * BLOCK
    size = (tl.where(class_index == 0, negative_count, row_count) - start).to(tl.int32)
    if size > 0:
        is_smaller_side = tl.load(smaller_side_mask + start + i, i < size, 0) != 0
        margin = tl.load(margins + start + i, i < size, 0.0)
        margin += tl.where(is_smaller_side, tl.load(steps + 2 * class_index + 1), tl.load(steps + 2 * class_index))
        is_changed = (i < size) & (is_smaller_side | (tl.load(needs_rebuild + class_index) != 0))
        is_error = (i < size) & (margin <= 0)
        offset = tl.load(offsets + class_index)
        tl.debug_barrier()  # the compiler may let one thread read an element that another writes
        tl.store(margins + start + i, margin, i < size)
        tl.store(smaller_side_mask + start + i, 0, i < size)

        remaining = tl.sum(is_changed.to(tl.int32))
        cursor = class_index * negative_count + tl.atomic_add(changed_counts + class_index, remaining, sem="relaxed")
        tl.store(rows + cursor + (tl.cumsum(is_changed.to(tl.int32)) - 1), start.to(tl.int32) + i, is_changed)
        error = tl.sum(tl.load(sample_weights + start + i, is_error, 0.0) if WEIGHTED else is_error.to(tl.int32))
        tl.atomic_add(error_total, error.to(tl.float64), sem="relaxed")
        tl.debug_barrier()  # the block's part of the list is complete
        while remaining > 0:
            k = tl.arange(0, CHANGED_BLOCK)
            row = tl.load(rows + cursor + k, k < remaining, 0)
            old_weight = tl.load(quantized_weights + row, k < remaining, 0)
            exponent = offset - tl.load(margins + row, k < remaining, offset)
            if WEIGHTED:
                exponent += tl.load(log_sample_weights + row, k < remaining, 0.0)
            new_weight = quantize_weight(exponent).to(tl.int64)
            tl.store(deltas + cursor + k, new_weight - old_weight, k < remaining)
            tl.debug_barrier()  # every thread has read the old weights
            tl.store(quantized_weights + row, new_weight, k < remaining)
            cursor += CHANGED_BLOCK
            remaining -= CHANGED_BLOCK


@triton.jit
def get_class_job(jobs: tl.tuple, class_index: tl.tensor) -> tuple[tl.tensor, ...]:
    """Return the job of the histogram kernels for the list that `reweight_rows` wrote for a class."""
    changed_counts, negative_count, class_stride = jobs
    histogram_offset = class_index.to(tl.int64) * class_stride
    list_start = class_index * negative_count
    return histogram_offset, list_start, list_start, tl.load(changed_counts + class_index)
