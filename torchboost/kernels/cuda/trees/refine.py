"""Scores the split candidates inside bins, for an exact search.

A bin of a feature's sorted order holds the rows of every node. A program first lists those of its own node in its part
of `bin_rows`, as int64 entries: the row in the low half, and the rank of its value within the bin in the high half.
Three sums for each channel precede the list: those before its even and its odd blocks, and the node's total.
"""

import triton
import triton.language as tl

from torchboost.kernels import tree_formulas
from torchboost.kernels.cuda.runtime.arrays import NO_INDEX
from torchboost.kernels.cuda.runtime.launch import compile_formula, kernel
from torchboost.kernels.cuda.sorted_index import ROW_MASK
from torchboost.kernels.cuda.trees.common import (
    BEST_SCORE,
    BINS,
    HISTOGRAM_SLOT,
    NO_BIN,
    NO_SCORE,
    PENALTY,
    TOLERANCE,
    UNSPLIT_SCORE,
    get_batch,
    get_score_pointer,
    load_field,
)
from torchboost.kernels.cuda.trees.scores import convert_sums, get_channels, get_histogram, meets_min_leaf_count

BOUND_BLOCK = tl.constexpr(512)  # bounds that a program compares at a time

get_refinement_threshold = compile_formula(tree_formulas.get_refinement_threshold)


@kernel
def refine_bins(
    histograms: tl.tensor, channels: tl.tensor, nodes: tl.tensor, level_starts: tl.tensor, scales: tl.tensor,
    order: tl.tensor, starts: tl.tensor, missing_bins: tl.tensor, node_of_row: tl.tensor, bin_rows: tl.tensor,
    bin_scores: tl.tensor, bin_bounds: tl.tensor, scan_scores: tl.tensor, row_count: int, feature_count: int,
    level: int, batch_start: int, batch_size: int, min_leaf_count: int, max_bin_size: int,
    LAYOUT: tl.constexpr, SCORE_SIDE: tl.constexpr, COMBINE: tl.constexpr, SCANS: tl.constexpr,
    LIST_BLOCK: tl.constexpr, SCORE_BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Raise the scores of each bin whose bound reaches its node's best score so far.

    The programs take the bins round-robin, since bins with high bounds are adjacent.
    """
    first_node, end_node = get_batch(level_starts, level, batch_start, batch_size)
    cells_per_node, program_count = feature_count * SCANS * BINS, tl.num_programs(0)
    cell_count, start = (end_node - first_node) * cells_per_node, tl.program_id(0).to(tl.int64)
    entries = get_entries(bin_rows, max_bin_size, LAYOUT)
    while start < cell_count:
        steps = tl.arange(0, BOUND_BLOCK)
        cells = start + steps * program_count
        bounds = tl.load(bin_bounds + cells, cells < cell_count, NO_SCORE)
        cell_nodes = first_node + tl.where(cells < cell_count, cells, 0) // cells_per_node
        is_impure = tl.load(get_score_pointer(nodes, cell_nodes, UNSPLIT_SCORE)) < float("inf")
        bounds = tl.where(is_impure, bounds, NO_SCORE)
        step = find_bin_to_refine(nodes, cell_nodes, bounds)
        while step < NO_INDEX:
            cell = start + step * program_count
            node, feature = first_node + cell // cells_per_node, cell // (SCANS * BINS) % feature_count
            bin_index = cell % BINS
            left_bin = tl.where(cell // BINS % SCANS == 0, NO_BIN, tl.load(missing_bins + feature))
            size = list_bin_rows(entries, order, starts, node_of_row, node, feature, bin_index, row_count, LIST_BLOCK)
            slot = load_field(nodes, node, HISTOGRAM_SLOT)
            best_score, _left_size, _left_count = score_bin_rows(
                entries, size, channels, row_count, get_histogram(histograms, slot, feature, feature_count, LAYOUT),
                bin_index, left_bin, tl.load(scales + PENALTY), min_leaf_count, float("inf"),
                LAYOUT, SCORE_SIDE, COMBINE, SCORE_BLOCK,
            )  # fmt: skip
            tl.atomic_max(bin_scores + cell, best_score, sem="relaxed")
            tl.atomic_max(scan_scores + cell // BINS, best_score, sem="relaxed")
            tl.atomic_max(get_score_pointer(nodes, node, BEST_SCORE), best_score, sem="relaxed")
            bounds = tl.where(steps == step, NO_SCORE, bounds)
            step = find_bin_to_refine(nodes, cell_nodes, bounds)
        start += BOUND_BLOCK * program_count


@triton.jit
def find_bin_to_refine(nodes: tl.tensor, cell_nodes: tl.tensor, bounds: tl.tensor) -> tl.tensor:
    """The first whose bound reaches the best score. Other programs raise that, but a stale value only costs time."""
    best_scores = tl.load(get_score_pointer(nodes, cell_nodes, BEST_SCORE), volatile=True)
    thresholds = get_refinement_threshold(best_scores, tl.load(get_score_pointer(nodes, cell_nodes, TOLERANCE)))
    return tl.min(tl.where((bounds >= thresholds) & (bounds > NO_SCORE), tl.arange(0, bounds.shape[0]), NO_INDEX))


@triton.jit
def list_bin_rows(
    entries: tl.tensor, order: tl.tensor, starts: tl.tensor, node_of_row: tl.tensor, node: tl.tensor,
    feature: tl.tensor, bin_index: tl.tensor, row_count: int, BLOCK: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Write the node's rows in a bin to `entries`, in sorted order, and return how many there are."""
    start = tl.load(starts + feature * (BINS + 1) + bin_index)
    end = tl.load(starts + feature * (BINS + 1) + bin_index + 1)
    size, rank = tl.zeros([], tl.int32), tl.zeros([], tl.int32)
    tl.debug_barrier()  # the previous list has been read
    while start < end:
        position = start + tl.arange(0, BLOCK)
        entry = tl.load(order + feature.to(tl.int64) * row_count + position, position < end, -1)
        row = entry & ROW_MASK
        is_member = tl.load(node_of_row + row, position < end, -1) == node
        flags = is_member.to(tl.int32) + ((entry >= 0).to(tl.int32) << 16)  # two counters in one cumulative sum
        earlier, total = tl.cumsum(flags, 0) - flags, tl.sum(flags)
        tl.store(entries + size + (earlier & 0xFFFF), ((rank + (earlier >> 16)).to(tl.int64) << 32) + row, is_member)
        size += total & 0xFFFF
        rank += total >> 16
        start += BLOCK
    tl.debug_barrier()
    return size


@triton.jit
def scan_rows(
    values: tl.tensor, mask: tl.tensor, channel: int, sums: tl.tensor, parity: tl.tensor, LAYOUT: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """A channel's sums through each of a block of rows, and after it. It leaves the last for the next block."""
    left = tl.load(sums + parity * LAYOUT.channel_count + channel) + tl.cumsum(tl.load(values, mask, 0), 0)
    index = tl.arange(0, values.shape[0])
    tl.store(sums + (1 - parity) * LAYOUT.channel_count + channel + 0 * index, left, index == values.shape[0] - 1)
    return left, tl.load(sums + 2 * LAYOUT.channel_count + channel) - left


@triton.jit
def score_bin_rows(
    entries: tl.tensor, size: tl.tensor, channels: tl.tensor, row_count: int, histogram: tl.tensor,
    bin_index: tl.tensor, left_bin: tl.tensor, penalty: tl.tensor, min_leaf_count: int, target: tl.tensor,
    LAYOUT: tl.constexpr, SCORE_SIDE: tl.constexpr, COMBINE: tl.constexpr, BLOCK: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:  # fmt: skip
    """Score the splits between the listed rows, until one reaches `target`.

    Returns the best score, and for that split the number of listed rows on its left (or NO_INDEX) and its left count.
    """
    sums, bins = entries - 3 * LAYOUT.channel_count, tl.arange(0, BINS)[None, :]
    for first_channel in range(0, LAYOUT.channel_count, 4):
        channel = first_channel + tl.arange(0, 4)
        exists = channel < LAYOUT.channel_count
        cells = tl.load(histogram + channel[:, None] * BINS + bins, exists[:, None], 0)
        tl.store(sums + channel, tl.sum(tl.where((bins < bin_index) | (bins == left_bin), cells, 0), 1), exists)
        tl.store(sums + 2 * LAYOUT.channel_count + channel, tl.sum(cells, 1), exists)

    best_score, left_count = tl.full([], NO_SCORE, tl.float64), tl.zeros([], tl.int64)
    start, left_size, stride = tl.zeros([], tl.int32), tl.full([], NO_INDEX, tl.int32), tl.cast(row_count, tl.int64)
    while (start < size) & (left_size == NO_INDEX):
        tl.debug_barrier()  # the sums before this block have been written
        index, parity = start + tl.arange(0, BLOCK), start // BLOCK % 2
        entry, next_entry = tl.load(entries + index, index < size, 0), tl.load(entries + index + 1, index + 1 < size, 0)
        values, is_listed = channels + (entry & ROW_MASK), index < size
        counts = scan_rows(values, is_listed, 0, sums, parity, LAYOUT)
        if LAYOUT.by_class:
            hessians = scan_rows(
                values + LAYOUT.first_hessian * stride, is_listed, LAYOUT.first_hessian, sums, parity, LAYOUT
            )
        left, right = tl.zeros([BLOCK], tl.float64), tl.zeros([BLOCK], tl.float64)
        for output in range(LAYOUT.output_count):
            hessian_channel, gradient_channel, _magnitude_channel = get_channels(output, LAYOUT)
            if not LAYOUT.by_class:
                hessians = scan_rows(
                    values + hessian_channel * stride, is_listed, hessian_channel, sums, parity, LAYOUT
                )
            gradients = scan_rows(values + gradient_channel * stride, is_listed, gradient_channel, sums, parity, LAYOUT)
            left = COMBINE(left, SCORE_SIDE(*convert_sums(hessians[0], gradients[0], penalty, LAYOUT)))
            right = COMBINE(right, SCORE_SIDE(*convert_sums(hessians[1], gradients[1], penalty, LAYOUT)))

        ends_value = (next_entry >> 32) > (entry >> 32)
        scores = tl.where(
            ends_value & meets_min_leaf_count(counts[0], counts[1], min_leaf_count), left + right, NO_SCORE
        )
        best_score = tl.maximum(best_score, tl.max(scores))
        if best_score >= target:
            left_size = tl.min(tl.where(scores >= target, index + 1, NO_INDEX))
            left_count = tl.sum(tl.where(index + 1 == left_size, counts[0], 0))
        start += BLOCK
    return best_score, left_size, left_count


@triton.jit
def get_entries(bin_rows: tl.tensor, max_bin_size: int, LAYOUT: tl.constexpr) -> tl.tensor:
    """Return a pointer to the program's list of rows."""
    sum_count: tl.constexpr = 3 * LAYOUT.channel_count
    return bin_rows + tl.program_id(0).to(tl.int64) * (sum_count + max_bin_size) + sum_count
