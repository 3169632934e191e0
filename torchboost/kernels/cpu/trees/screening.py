"""Scores the bin boundaries of a group of numeric features, and skips those that cannot be the node's best split.

Each method starts from the prefixes of `scan_group`, and writes each feature's best score to `Scratch.maxima`. That
score is too low only for a feature that cannot win, so the choice of method does not change a model. `scanned` is a
bit mask of the group's features to score.
"""

import math

import numpy as np

from torchboost.kernels.cpu.runtime.arrays import find_max
from torchboost.kernels.cpu.runtime.compiler import Array, helper, to_signed
from torchboost.kernels.cpu.trees import formulas
from torchboost.kernels.cpu.trees.histograms import get_cell
from torchboost.kernels.cpu.trees.scans import BIN_SCAN, BOUNDS, ROW_SCAN, apply_criterion, scan_feature
from torchboost.kernels.cpu.trees.state import FIRST_NODE, GROUP_SIZE, EngineState
from torchboost.kernels.cpu.trees.vectors import add_estimates, find_column_maxima
from torchboost.kernels.tree_tables import BEST_SCORE, HISTOGRAM_SLOT, NO_BIN, PENALTY

# An estimate is a sum of at most 2 * SKETCH_SIZE positive terms, so its relative error is below 2⁻¹⁸.
ESTIMATE_TOLERANCE = 2.0**-16
MIN_ESTIMATE = 2.0**-100  # smaller terms may underflow
MIN_PENALTY = 2.0**-30  # so that an empty side gives 0 rather than NaN. Any other has a hessian of at least 1
SPAN_SHIFT = 3
SPAN_SIZE = 1 << SPAN_SHIFT  # a span is this many consecutive bins


@helper
def score_all_prefixes(state: EngineState, thread: int, prefix_count: int) -> None:
    """Score the split after each prefix."""
    prefixes = state.scratch.prefixes[thread, BIN_SCAN]
    scores = state.scratch.scores[thread, BIN_SCAN]
    min_count = state.config.min_leaf_count
    apply_criterion(
        state, thread, state.score_address, prefixes, scores, prefix_count * GROUP_SIZE, GROUP_SIZE, min_count
    )
    find_column_maxima(scores, prefix_count, state.scratch.maxima[thread])


@helper
def score_feature(state: EngineState, thread: int, slot: int, feature: int, scan: int) -> float:
    """The best score at the bin boundaries of one scan. It overwrites the prefixes."""
    prefixes = state.scratch.prefixes[thread, BIN_SCAN]
    scores = state.scratch.scores[thread, BIN_SCAN]
    length = scan_feature(state, thread, slot, feature, scan)
    apply_criterion(state, thread, state.score_address, prefixes, scores, length, 1, state.config.min_leaf_count)
    return find_max(scores[:length])


@helper
def get_best_score(state: EngineState, thread: int, node: int, scanned: int) -> float:
    """The maximum of the node's best score so far and the group's entries in `Scratch.maxima`."""
    best_score = state.node_scores[node, BEST_SCORE]
    for position in range(GROUP_SIZE):
        if scanned >> position & 1:
            best_score = max(best_score, state.scratch.maxima[thread, position])
    return best_score


@helper
def score_by_estimates(
    state: EngineState, thread: int, node: int, group: int, scan: int, scanned: int, prefix_count: int
) -> None:
    """For Newton scores of packed channels: estimate all in float32, and score only the best features in float64."""
    prefixes = state.scratch.prefixes[thread, BIN_SCAN]
    totals = state.scratch.totals[thread]
    maxima = state.scratch.maxima[thread]
    estimates = state.scratch.estimates[thread, : prefix_count * GROUP_SIZE]
    counts = prefixes[0, GROUP_SIZE:]
    min_count = np.int32(state.config.min_leaf_count)
    max_count = np.int32(np.int32(totals[0]) - min_count)
    for i in range(len(estimates)):
        is_valid = (np.int32(counts[i]) >= min_count) & (np.int32(counts[i]) <= max_count)
        estimates[i] = np.float32(0) if is_valid else np.float32(-math.inf)
    penalty = np.float32(max(state.workspace.scales[PENALTY], MIN_PENALTY))
    for output in range(state.layout.output_count):
        channel = state.output_channels[output, 0]
        add_estimates(estimates, prefixes[channel, GROUP_SIZE:], prefix_count, totals[channel], penalty)
    find_column_maxima(estimates, prefix_count, maxima)

    threshold = get_best_score(state, thread, node, scanned) * (1 - ESTIMATE_TOLERANCE) - MIN_ESTIMATE
    slot = state.workspace.nodes[node, HISTOGRAM_SLOT]
    for position in range(GROUP_SIZE):
        if scanned >> position & 1 and maxima[position] > threshold:
            maxima[position] = score_feature(state, thread, slot, state.groups.features[group, position], scan)
        else:
            maxima[position] = -math.inf


@helper
def score_by_spans(
    state: EngineState, thread: int, node: int, group: int, scan: int, scanned: int, span_count: int, tolerance: float
) -> None:
    """For an exact search: bound the scores in each span, and score only the spans that may hold the best split.

    The prefixes have a row per span. This also writes `EngineState.scan_bounds`.
    """
    scratch, min_count = state.scratch, state.config.min_leaf_count
    span_prefixes, span_bounds = scratch.prefixes[thread, BIN_SCAN], scratch.scores[thread, BOUNDS]
    score_all_prefixes(state, thread, span_count)
    cell_count = span_count * GROUP_SIZE
    apply_criterion(state, thread, state.bound_address, span_prefixes, span_bounds, cell_count, GROUP_SIZE, min_count)

    prefixes, results = scratch.prefixes[thread, ROW_SCAN], scratch.scores[thread, ROW_SCAN]
    maxima = scratch.maxima[thread]
    best_score = get_best_score(state, thread, node, scanned)
    for position, feature in enumerate(state.groups.features[group]):
        if not scanned >> position & 1:
            continue
        threshold = formulas.get_refinement_threshold(best_score, tolerance)
        length = to_signed(0)
        for span in range(span_count):
            bound = span_bounds[span * GROUP_SIZE + position]
            if bound >= threshold and bound > -math.inf:
                expand_span(state, thread, node, feature, scan, span, span * GROUP_SIZE + position, length)
                length += SPAN_SIZE + 1
        if length:
            apply_criterion(state, thread, state.score_address, prefixes, results, length - 1, 1, min_count)
            maxima[position] = max(maxima[position], find_max_within_spans(results, length))
            best_score = max(best_score, maxima[position])
            if state.groups.has_inner_splits[group]:
                apply_criterion(state, thread, state.bound_address, prefixes, results, length - 1, 1, min_count)
                state.scan_bounds[node - state.job[FIRST_NODE], feature, scan] = find_max_within_spans(results, length)


@helper
def expand_span(
    state: EngineState, thread: int, node: int, feature: int, scan: int, span: int, span_cell: int, start: int
) -> None:
    """From index `start` of the second prefixes, write the sums before a span and through each of its bins."""
    histogram = state.histograms[state.workspace.nodes[node, HISTOGRAM_SLOT]]
    first_bin = span * SPAN_SIZE
    end_bin = state.matrix.bin_counts[feature]
    if scan and state.matrix.missing_bins[feature] != NO_BIN:  # the last bin, which is in the initial sums
        end_bin -= 1
    block_start = get_cell(state.groups, state.width, feature, 0) + first_bin * GROUP_SIZE
    lane = 0
    for channel in range(state.layout.channel_count):
        sums = histogram[block_start + lane :]
        prefixes = state.scratch.prefixes[thread, ROW_SCAN, channel, start:]
        total = state.scratch.prefixes[thread, BIN_SCAN, channel, span_cell]
        prefixes[0] = total
        for i in range(SPAN_SIZE):
            if first_bin + i < end_bin:
                total += sums[i * GROUP_SIZE]
            prefixes[i + 1] = total
        lane += 1
        if lane == state.width:
            block_start += state.groups.block_size
            lane = 0


@helper
def find_max_within_spans(results: Array, length: int) -> float:
    """The result after each span's last bin pairs it with the next span, and is skipped."""
    maximum = -math.inf
    for start in range(0, length, SPAN_SIZE + 1):
        for i in range(SPAN_SIZE):
            maximum = max(maximum, results[np.uint64(start + i)])
    return maximum
