"""Chooses each node's split from the scores of its candidates, and writes it to the node table."""

import triton
import triton.language as tl

from torchboost.kernels import tree_formulas
from torchboost.kernels.cuda.runtime.arrays import NO_INDEX, find_first_at_least
from torchboost.kernels.cuda.runtime.launch import compile_formula, kernel
from torchboost.kernels.cuda.sorted_index import ROW_MASK
from torchboost.kernels.cuda.trees.common import (
    BEST_SCORE,
    BINS,
    FEATURE,
    GAIN,
    HISTOGRAM_SLOT,
    INNER_BIN,
    LEFT_BINS,
    LEFT_NEIGHBOR,
    LOW_HALF,
    MISSING_LEFT,
    NO_BIN,
    NO_SCORE,
    NODE_WIDTH,
    PENALTY,
    RIGHT_NEIGHBOR,
    TOLERANCE,
    UNSPLIT_SCORE,
    get_batch,
    get_score_pointer,
    is_last_program,
    load_field,
    store_field,
)
from torchboost.kernels.cuda.trees.growth import create_children
from torchboost.kernels.cuda.trees.refine import get_entries, list_bin_rows, score_bin_rows
from torchboost.kernels.cuda.trees.scores import get_histogram, load_bin_order

get_gain = compile_formula(tree_formulas.get_gain)
get_last_left_bin = compile_formula(tree_formulas.get_last_left_bin)
get_tie_threshold = compile_formula(tree_formulas.get_tie_threshold)


@kernel
def choose_splits(
    histograms: tl.tensor, channels: tl.tensor, nodes: tl.tensor, level_starts: tl.tensor, scales: tl.tensor,
    counters: tl.tensor, order: tl.tensor, starts: tl.tensor, has_multiple_values: tl.tensor, bin_counts: tl.tensor,
    missing_bins: tl.tensor, is_categorical: tl.tensor, node_of_row: tl.tensor, goes_right: tl.tensor,
    bin_rows: tl.tensor, bin_orders: tl.tensor, bin_scores: tl.tensor, scan_scores: tl.tensor,
    finished_count: tl.tensor, row_count: int, feature_count: int, first_feature: int, level: int, batch_start: int,
    batch_size: int, min_leaf_count: int, max_bin_size: int, max_depth: int, max_splits: int, splits_nodes: int,
    LAYOUT: tl.constexpr, SCORE_SIDE: tl.constexpr, COMBINE: tl.constexpr, EXACT: tl.constexpr, SCANS: tl.constexpr,
    LIST_BLOCK: tl.constexpr, SCORE_BLOCK: tl.constexpr, FRONTIER: tl.constexpr,
) -> None:  # fmt: skip
    """The grid is (nodes,). With `splits_nodes`, the last program to finish also creates the next level."""
    index = tl.program_id(0).to(tl.int64)
    first_node, end_node = get_batch(level_starts, level, batch_start, batch_size)
    node = first_node + index
    if node < end_node:
        best_score = tl.load(get_score_pointer(nodes, node, BEST_SCORE))
        tolerance = tl.load(get_score_pointer(nodes, node, TOLERANCE))
        unsplit_score = tl.load(get_score_pointer(nodes, node, UNSPLIT_SCORE))
        gain = get_gain(best_score, unsplit_score, tolerance, level == max_depth - 1)
        tl.store(get_score_pointer(nodes, node, GAIN), gain)
        if gain > NO_SCORE:
            target, scan_count = get_tie_threshold(best_score, tolerance), feature_count * SCANS
            scan = find_first_at_least(scan_scores + index * scan_count, scan_count, target, LIST_BLOCK)
            position = find_first_at_least(bin_scores + (index * scan_count + scan) * BINS, BINS, target, BINS)
            feature, positions = scan // SCANS, tl.arange(0, BINS)
            slot = load_field(nodes, node, HISTOGRAM_SLOT)
            histogram = get_histogram(histograms, slot, feature, feature_count, LAYOUT)
            missing_bin, categorical = tl.load(missing_bins + feature), tl.load(is_categorical + feature)
            sorted_count = tl.where(categorical, tl.load(bin_counts + feature), 0)
            bins = load_bin_order(bin_orders + (index * feature_count + feature) * BINS, sorted_count)
            moved_bin = tl.where(scan % SCANS == 0, NO_BIN, missing_bin)

            counts = tl.load(histogram + bins)
            is_left = (positions <= position) | (bins == moved_bin)
            left_count = tl.sum(tl.where(is_left, counts, 0))
            right_bin = tl.min(tl.where((counts != 0) & ~is_left, positions, BINS - 1)).to(tl.int64)
            last_left_bin = position if EXACT else get_last_left_bin(position, right_bin, missing_bin)
            inner_bin, left_neighbor = tl.full([], NO_BIN, tl.int64), last_left_bin
            if EXACT:
                entries, multiple = get_entries(bin_rows, max_bin_size, LAYOUT), has_multiple_values + feature * BINS
                left_neighbor = get_first_row(order, starts, feature, tl.where(categorical, 0, position), row_count)
                right_neighbor = get_first_row(order, starts, feature, tl.where(categorical, 0, right_bin), row_count)
                if tl.load(multiple + position):
                    size = list_bin_rows(
                        entries, order, starts, node_of_row, node, feature, position, row_count, LIST_BLOCK
                    )
                    _best_score, left_size, inner_count = score_bin_rows(
                        entries, size, channels, row_count, histogram, position, moved_bin, tl.load(scales + PENALTY),
                        min_leaf_count, target, LAYOUT, SCORE_SIDE, COMBINE, SCORE_BLOCK,
                    )  # fmt: skip
                    left_neighbor = tl.load(entries + tl.minimum(left_size, size) - 1) & ROW_MASK
                    if left_size != NO_INDEX:
                        inner_bin, left_count, right_neighbor = (
                            position,
                            inner_count,
                            tl.load(entries + left_size) & ROW_MASK,
                        )
                        mark_sides(goes_right, entries, size, left_size, LIST_BLOCK)
                if (inner_bin == NO_BIN) & tl.load(multiple + right_bin):
                    list_bin_rows(entries, order, starts, node_of_row, node, feature, right_bin, row_count, LIST_BLOCK)
                    right_neighbor = tl.load(entries) & ROW_MASK
                store_field(nodes, node, RIGHT_NEIGHBOR, right_neighbor)

            store_field(nodes, node, FEATURE, first_feature + feature)
            store_field(nodes, node, LEFT_NEIGHBOR, left_neighbor)
            store_field(nodes, node, INNER_BIN, inner_bin)
            store_sides(nodes, node, bins, counts, is_left, left_count, last_left_bin, missing_bin, categorical)
    if splits_nodes != 0:  # noqa: SIM102  (the call has a side effect)
        if is_last_program(finished_count):
            create_children(nodes, level_starts, counters, level, max_depth, max_splits, FRONTIER)


@triton.jit
def get_first_row(
    order: tl.tensor, starts: tl.tensor, feature: tl.tensor, bin_index: tl.tensor, row_count: int
) -> tl.tensor:
    """Return the bin's first row, from any node. It represents the value of a bin that has only one."""
    position = tl.minimum(tl.load(starts + feature * (BINS + 1) + bin_index), row_count - 1)
    return (tl.load(order + feature * row_count + position) & ROW_MASK).to(tl.int64)


@triton.jit
def mark_sides(
    goes_right: tl.tensor, entries: tl.tensor, size: tl.tensor, left_size: tl.tensor, BLOCK: tl.constexpr
) -> None:
    start = tl.zeros([], tl.int32)
    while start < size:
        index = start + tl.arange(0, BLOCK)
        tl.store(goes_right + (tl.load(entries + index, index < size, 0) & ROW_MASK), index >= left_size, index < size)
        start += BLOCK


@triton.jit
def store_sides(
    nodes: tl.tensor, node: tl.tensor, bins: tl.tensor, counts: tl.tensor, is_left: tl.tensor, left_count: tl.tensor,
    last_left_bin: tl.tensor, missing_bin: tl.tensor, categorical: tl.tensor,
) -> None:  # fmt: skip
    """Write the side of each bin. Missing values that the node has not seen go to the larger side.

    Categories that it has not seen go with the missing values.
    """
    missing_side = tl.max(tl.where((bins == missing_bin) & (counts != 0), is_left.to(tl.int32), -1))
    is_left_larger = 2 * (left_count & LOW_HALF) >= (tl.sum(counts) & LOW_HALF)
    missing_left = tl.where(missing_side < 0, is_left_larger, missing_side > 0)
    follows_missing = tl.where(categorical, counts == 0, bins == missing_bin)
    is_left = tl.where(follows_missing, missing_left, tl.where(categorical, is_left, bins <= last_left_bin))
    bits, words = is_left.to(tl.int64) << (bins % 64).to(tl.int64), tl.arange(0, BINS // 64)
    masks = tl.sum(tl.where(bins[None, :] // 64 == words[:, None], bits[None, :], 0), 1)
    tl.store(nodes + node * NODE_WIDTH + LEFT_BINS + words, masks)
    store_field(nodes, node, MISSING_LEFT, missing_left.to(tl.int64))
