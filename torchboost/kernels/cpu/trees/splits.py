"""Chooses a node's split from the scores of its scans, and writes it to the node table."""

import math

from torchboost.kernels.cpu.runtime import scalar_math
from torchboost.kernels.cpu.runtime.compiler import Array, helper, inlined, to_signed
from torchboost.kernels.cpu.trees import formulas
from torchboost.kernels.cpu.trees.scans import BIN_SCAN, BOUNDS, apply_criterion, scan_feature
from torchboost.kernels.cpu.trees.search import list_bin_rows, score_bin_rows
from torchboost.kernels.cpu.trees.state import FIRST_NODE, LEVEL, EngineState
from torchboost.kernels.sorted_index import MAX_BINS, ROW_MASK
from torchboost.kernels.tree_tables import (
    BEST_SCORE,
    FEATURE,
    GAIN,
    HISTOGRAM_SLOT,
    INNER_BIN,
    LEFT_BINS,
    LEFT_NEIGHBOR,
    LOW_HALF,
    MISSING_LEFT,
    NO_BIN,
    RIGHT_NEIGHBOR,
    TOLERANCE,
    UNSPLIT_SCORE,
)


@helper
def choose_split(state: EngineState, thread: int, index: int) -> None:
    node, scan_scores = state.job[FIRST_NODE] + index, state.scan_scores[index]
    best_score, scores = -math.inf, state.node_scores[node]
    for feature in range(len(scan_scores)):
        best_score = scalar_math.maximum(
            best_score, scalar_math.maximum(scan_scores[feature, 0], scan_scores[feature, 1])
        )
    is_last_level = state.job[LEVEL] == state.config.max_depth - 1
    scores[BEST_SCORE] = best_score
    scores[GAIN] = formulas.get_gain(best_score, scores[UNSPLIT_SCORE], scores[TOLERANCE], is_last_level)
    if scores[GAIN] > -math.inf:
        target = formulas.get_tie_threshold(best_score, scores[TOLERANCE])
        for scan in range(2 * len(scan_scores)):
            if scan_scores[scan // 2, scan % 2] >= target:
                locate_split(state, thread, node, scan // 2, scan % 2, target)
                return


@helper
def locate_split(state: EngineState, thread: int, node: int, feature: int, scan: int, target: float) -> None:
    """Write the scan's first split whose score reaches `target`."""
    scratch, node_fields, exact = state.scratch, state.workspace.nodes[node], state.config.exact
    prefixes, scores, bounds = (
        scratch.prefixes[thread, BIN_SCAN],
        scratch.scores[thread, BIN_SCAN],
        scratch.scores[thread, BOUNDS],
    )
    length, min_count = (
        scan_feature(state, thread, node_fields[HISTOGRAM_SLOT], feature, scan),
        state.config.min_leaf_count,
    )
    apply_criterion(state, thread, state.score_address, prefixes, scores, length, 1, min_count)
    if exact:
        apply_criterion(state, thread, state.bound_address, prefixes, bounds, length, 1, min_count)
    threshold = formulas.get_tie_threshold(target, state.node_scores[node, TOLERANCE])
    bins, listed_rows = scratch.bins[thread, :length], scratch.rows[thread, 0]
    missing_bin = state.matrix.missing_bins[feature]

    node_fields[FEATURE], node_fields[INNER_BIN] = state.config.first_feature + feature, NO_BIN
    position = left_count = 0
    for position in range(length):
        left_count = prefixes[0, position + 1]
        if exact and bounds[position] >= threshold and state.matrix.has_multiple_values[feature, bins[position]]:
            size = list_bin_rows(state, thread, node, feature, to_signed(bins[position]))
            _, left_size, inner_count = score_bin_rows(state, thread, position, size, target)
            if left_size:
                node_fields[INNER_BIN], left_count = bins[position], inner_count
                node_fields[LEFT_NEIGHBOR], node_fields[RIGHT_NEIGHBOR] = (
                    listed_rows[left_size - 1],
                    listed_rows[left_size],
                )
                for i in range(size):
                    state.workspace.goes_right[listed_rows[i]] = i >= left_size
                break
        if scores[position] >= target:
            break

    last_left_bin, right_bin = to_signed(bins[position]), to_signed(bins[min(position + 1, length - 1)])
    if not exact:
        node_fields[LEFT_NEIGHBOR] = last_left_bin = formulas.get_last_left_bin(last_left_bin, right_bin, missing_bin)
    elif node_fields[INNER_BIN] == NO_BIN:
        node_fields[LEFT_NEIGHBOR] = find_outer_row(state, node, feature, last_left_bin, to_signed(-1))
        node_fields[RIGHT_NEIGHBOR] = find_outer_row(state, node, feature, right_bin, to_signed(1))

    # Missing values that the node has not seen go to the larger side.
    missing_left = 2 * (left_count & LOW_HALF) >= scratch.totals[thread, 0] & LOW_HALF
    for i in range(length):
        if bins[i] == missing_bin:
            missing_left = i <= position
    node_fields[MISSING_LEFT] = missing_left = missing_left or prefixes[0, 0] != 0
    left_bins = node_fields[LEFT_BINS : LEFT_BINS + MAX_BINS // 64]
    if state.matrix.is_categorical[feature]:  # categories that the node has not seen go with the missing values
        set_first_bits(left_bins, to_signed(MAX_BINS if missing_left else 0))
        for i in range(length):
            set_bit(left_bins, bins[i], i <= position)
    else:
        set_first_bits(left_bins, last_left_bin + 1)
        if missing_bin != NO_BIN:
            set_bit(left_bins, missing_bin, missing_left)


@helper
def find_outer_row(state: EngineState, node: int, feature: int, bin_index: int, direction: int) -> int:
    """The node's first row in a bin, or with `direction` −1 its last. A single-valued bin may return any row."""
    starts, order = state.matrix.starts[feature], state.matrix.order[feature]
    position = starts[bin_index] if direction > 0 else starts[bin_index + 1] - 1
    if state.matrix.has_multiple_values[feature, bin_index]:
        while state.workspace.node_of_row[order[position] & ROW_MASK] != node:
            position += direction
    return to_signed(order[position] & ROW_MASK)


@helper
def set_first_bits(words: Array, count: int) -> None:
    for index in range(len(words)):
        words[index] = -1 if count >= 64 * (index + 1) else (1 << max(0, count - 64 * index)) - 1


@inlined
def set_bit(words: Array, bit: int, value: bool) -> None:
    words[bit // 64] = words[bit // 64] & ~(1 << bit % 64) | to_signed(value) << bit % 64
