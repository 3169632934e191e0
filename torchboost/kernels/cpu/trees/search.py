"""Finds the best score of each scan of a node's features: at the bin boundaries, and then inside the bins."""

import math

import numpy as np

from torchboost.kernels.cpu.runtime import scalar_math
from torchboost.kernels.cpu.runtime.arrays import find_first_at_least, find_flagged_indices
from torchboost.kernels.cpu.runtime.compiler import Array, helper, to_signed
from torchboost.kernels.cpu.runtime.intrinsics import max_reassociated, prefetch
from torchboost.kernels.cpu.trees import formulas, screening
from torchboost.kernels.cpu.trees.histograms import complete_histograms
from torchboost.kernels.cpu.trees.scans import BIN_SCAN, BOUNDS, ROW_SCAN, apply_criterion, scan_feature, scan_group
from torchboost.kernels.cpu.trees.state import (
    FIRST_NODE,
    GROUP_CELLS,
    GROUP_SIZE,
    SUBTRACTS,
    EngineState,
    get_sibling,
    is_built_from_rows,
)
from torchboost.kernels.sorted_index import ROW_MASK
from torchboost.kernels.tree_tables import (
    BEST_SCORE,
    HISTOGRAM_SLOT,
    NO_BIN,
    PENALTY,
    ROUND,
    ROW_COUNT,
    TOLERANCE,
    UNSPLIT_SCORE,
)

MAX_BINS_WITHOUT_SPANS = 32


@helper
def search_boundaries(state: EngineState, thread: int, task: int) -> None:
    """A task is a group of features for one node or, on a level that subtracts, for two siblings."""
    index, group = divmod(task, len(state.groups.sizes))
    node, sibling = state.job[FIRST_NODE] + index, -1
    if state.job[SUBTRACTS]:
        node += index
        if not is_built_from_rows(state.workspace.nodes, node, state.job[SUBTRACTS]):
            node += 1
        sibling = get_sibling(node)
    complete_histograms(state, node, sibling, group)
    score_group(state, thread, node, group)
    if sibling >= 0:
        score_group(state, thread, sibling, group)


@helper
def find_scanned_features(state: EngineState, node: int, group: int) -> tuple[int, int, int]:
    """Bit masks of the features that `node` may split on: the numeric, those with missing values, the categorical."""
    masks, matrix = state.workspace.feature_masks, state.matrix
    _, key, _ = formulas.get_random_keys(state.config.seed, state.workspace.counters[ROUND])
    numeric = with_missing = categorical = 0
    for position, feature in enumerate(state.groups.features[group]):
        if feature < 0:
            break
        if len(masks):
            index = formulas.get_mask_index(key, node, state.config.first_feature + feature, len(masks), masks.shape[1])
            if not masks[index // masks.shape[1], index % masks.shape[1]]:
                continue
        if matrix.is_categorical[feature]:
            categorical |= 1 << position
        else:
            numeric |= 1 << position
            with_missing |= (matrix.missing_bins[feature] != NO_BIN) << position
    return numeric, with_missing, categorical


@helper
def score_group(state: EngineState, thread: int, node: int, group: int) -> None:
    features = state.groups.features[group]
    slot = state.workspace.nodes[node, HISTOGRAM_SLOT]
    scan_scores = state.scan_scores[node - state.job[FIRST_NODE]]
    scan_bounds = state.scan_bounds[node - state.job[FIRST_NODE]]
    for feature in features:
        if feature >= 0:
            scan_scores[feature, 0] = scan_scores[feature, 1] = -math.inf
            scan_bounds[feature, 0] = scan_bounds[feature, 1] = -math.inf
    has_many_bins = state.groups.bin_counts[group] > MAX_BINS_WITHOUT_SPANS
    uses_spans = state.config.exact and (has_many_bins or state.groups.has_inner_splits[group])
    shift = to_signed(screening.SPAN_SHIFT if uses_spans else 0)
    prefix_count = scan_group(state, thread, slot, group, to_signed(0), shift)
    tolerance = compute_tolerance(state, thread, node)
    if group == 0:
        store_unsplit_score(state, thread, node, tolerance)
    if not is_node_impure(state, thread):
        return

    numeric, with_missing, categorical = find_scanned_features(state, node, group)
    node_fields, maxima = state.node_scores[node], state.scratch.maxima[thread]
    for scan, scanned in enumerate((numeric, with_missing)):
        if not scanned:
            continue
        if scan:
            scan_group(state, thread, slot, group, scan, shift)
        if uses_spans:
            screening.score_by_spans(state, thread, node, group, scan, scanned, prefix_count, tolerance)
        elif state.layout.is_packed and state.config.is_newton:
            screening.score_by_estimates(state, thread, node, group, scan, scanned, prefix_count)
        else:
            screening.score_all_prefixes(state, thread, prefix_count)
        for position in range(GROUP_SIZE):
            if scanned >> position & 1:
                scan_scores[features[position], scan] = maxima[position]
                update_best_score(node_fields, maxima[position])
    for position in range(GROUP_SIZE):
        if categorical >> position & 1:
            score = screening.score_feature(state, thread, slot, features[position], to_signed(0))
            scan_scores[features[position], 0] = score
            update_best_score(node_fields, score)


@helper
def update_best_score(node_fields: Array, score: float) -> None:
    """Threads race to write it, which is harmless: any value is a real score, and `choose_split` takes the maximum."""
    if score > node_fields[BEST_SCORE]:
        node_fields[BEST_SCORE] = score


@helper
def get_output_totals(totals: Array, channels: Array, hessian_mask: int, gradient_shift: int) -> tuple[int, int, int]:
    """An output's hessian, gradient and magnitude. Packed channels have no magnitude, so it is the hessian."""
    return totals[channels[0]] & hessian_mask, totals[channels[1]] >> gradient_shift, totals[channels[2]] & hessian_mask


@helper
def is_node_impure(state: EngineState, thread: int) -> bool:
    """Whether the node whose totals are in the scratch space is impure."""
    layout, totals = state.layout, state.scratch.totals[thread]
    for output in range(layout.output_count):
        sums = get_output_totals(totals, state.output_channels[output], layout.hessian_mask, layout.gradient_shift)
        if formulas.is_impure(sums[0], sums[1], sums[2], state.config.is_newton, layout.by_class):
            return True
    return False


@helper
def compute_tolerance(state: EngineState, thread: int, node: int) -> float:
    """The difference below which the node's scores are tied, from its totals in the scratch space."""
    layout, totals = state.layout, state.scratch.totals[thread]
    if layout.is_packed:
        return 0.0
    score_scale = magnitude_total = 0.0
    for output in range(layout.output_count):
        sums = get_output_totals(totals, state.output_channels[output], layout.hessian_mask, layout.gradient_shift)
        score_scale += formulas.get_score_scale(
            sums[0] + state.workspace.scales[PENALTY], float(sums[2]), layout.by_class
        )
        magnitude_total += sums[2]
    return formulas.get_tolerance(score_scale, magnitude_total, float(state.workspace.nodes[node, ROW_COUNT]))


@helper
def store_unsplit_score(state: EngineState, thread: int, node: int, tolerance: float) -> None:
    """Write the node's tolerance and its score as a leaf, from its totals in the scratch space."""
    layout, totals, node_fields = state.layout, state.scratch.totals[thread], state.node_scores[node]
    node_fields[TOLERANCE] = tolerance
    prefixes, scores = state.scratch.prefixes[thread, ROW_SCAN], state.scratch.scores[thread, ROW_SCAN]
    for channel in range(layout.channel_count):
        prefixes[channel, 0] = totals[channel]
    apply_criterion(state, thread, state.score_address, prefixes, scores, to_signed(1), 0, 0)  # all rows on the left
    node_fields[UNSPLIT_SCORE] = scores[0] if is_node_impure(state, thread) else math.inf


@helper
def search_inside_bins(state: EngineState, thread: int, task: int) -> None:
    """A task is a group of features for one node."""
    index, group = divmod(task, len(state.groups.sizes))
    node = state.job[FIRST_NODE] + index
    for feature in state.groups.features[group]:
        for scan in range(2 if feature >= 0 else 0):
            if needs_refinement(state.node_scores[node], state.scan_bounds[index, feature, scan]):
                refine_scan(state, thread, node, feature, scan)


@helper
def needs_refinement(node_fields: Array, bound: float) -> bool:
    """Whether an upper bound reaches the node's best score so far."""
    return bound > -math.inf and bound >= formulas.get_refinement_threshold(
        node_fields[BEST_SCORE], node_fields[TOLERANCE]
    )


@helper
def refine_scan(state: EngineState, thread: int, node: int, feature: int, scan: int) -> None:
    """Score the splits inside each bin whose bound reaches the best score."""
    node_fields = state.node_scores[node]
    prefixes, bounds = state.scratch.prefixes[thread, BIN_SCAN], state.scratch.scores[thread, BOUNDS]
    scan_scores = state.scan_scores[node - state.job[FIRST_NODE], feature]
    length = scan_feature(state, thread, state.workspace.nodes[node, HISTOGRAM_SLOT], feature, scan)
    apply_criterion(state, thread, state.bound_address, prefixes, bounds, length, 1, state.config.min_leaf_count)
    for position in range(length):
        bin_index = to_signed(state.scratch.bins[thread, position])
        if needs_refinement(node_fields, bounds[position]) and state.matrix.has_multiple_values[feature, bin_index]:
            size = list_bin_rows(state, thread, node, feature, bin_index)
            score, _, _ = score_bin_rows(state, thread, position, size, math.inf)
            scan_scores[scan] = max(scan_scores[scan], score)
            update_best_score(node_fields, score)


@helper
def list_bin_rows(state: EngineState, thread: int, node: int, feature: int, bin_index: int) -> int:
    """List the node's rows in a bin, in sorted order, and flag those that a split may follow. Returns their number."""
    rows, positions, flags = state.scratch.rows[thread, 0], state.scratch.rows[thread, 1], state.scratch.flags[thread]
    starts, node_of_row = state.matrix.starts[feature], state.workspace.node_of_row
    entries = state.matrix.order[feature, starts[bin_index] : starts[bin_index + 1]]
    for i in range(len(entries)):
        flags[i] = node_of_row[np.uint32(entries[i] & ROW_MASK)] == node
    size = find_flagged_indices(flags[: len(entries)], to_signed(0), positions)
    positions[size] = 0  # so no split follows the last row
    for i in range(size):
        position = to_signed(positions[i])
        rows[i] = row = entries[np.uint64(position)] & ROW_MASK
        prefetch(state.channels, row * state.width)
        while position < positions[i + 1] and entries[np.uint64(position)] < 0:
            position += 1
        flags[i] = position < positions[i + 1]
    return size


@helper
def score_bin_rows(state: EngineState, thread: int, cell: int, size: int, target: float) -> tuple[float, int, int]:
    """Score the splits between the listed rows, until one reaches `target`. `cell` has the sums before their bin.

    Returns the best score, and for that split the number of listed rows on its left (or 0) and its left count.
    """
    scratch, width, best_score = state.scratch, state.width, -math.inf
    prefixes, scores = scratch.prefixes[thread, ROW_SCAN], scratch.scores[thread, ROW_SCAN]
    for first in range(0, size, GROUP_CELLS):
        rows, flags = scratch.rows[thread, 0, first : min(size, first + GROUP_CELLS)], scratch.flags[thread, first:]
        for channel in range(state.layout.channel_count):
            if (
                state.config.is_newton
                and channel
                and (channel - state.layout.first_magnitude) % state.layout.stride == 0
            ):
                continue  # scores need no magnitudes
            values, sums = state.channels[channel // width, channel % width :], prefixes[channel]
            total = sums[GROUP_CELLS - 1] if first else scratch.prefixes[thread, BIN_SCAN, channel, cell]
            for i in range(len(rows)):
                sums[i] = total = total + values[np.uint64(rows[i] * width)]
        apply_criterion(state, thread, state.score_address, prefixes, scores, len(rows), 0, state.config.min_leaf_count)
        for i in range(len(rows)):
            scores[i] = score = scalar_math.where(flags[i] != 0, scores[i], -math.inf)
            best_score = max_reassociated(best_score, score)
        if best_score >= target:
            index = find_first_at_least(scores, target)
            return best_score, first + index + 1, prefixes[0, index]
    return best_score, 0, 0
