"""Finds the best split in three steps.

1. `screen_bins` scores every bin boundary, and computes an upper bound on the scores inside each bin.
2. `search_inside_bins` reads the rows of the few bins whose bound reaches the best score.
3. `choose_split` locates the first candidate that ties with the best score.

The suffixes 0 and 1 denote the negative and the positive class. A *slot* is a bin's position in a scan.
"""

import math

import numpy as np

from torchboost.kernels.cpu.runtime import scalar_math
from torchboost.kernels.cpu.runtime.arrays import find_first_at_least, find_max, sort_indices
from torchboost.kernels.cpu.runtime.compiler import Array, helper
from torchboost.kernels.cpu.runtime.intrinsics import max_reassociated, prefetch
from torchboost.kernels.cpu.stumps import formulas
from torchboost.kernels.formulas import Formula
from torchboost.kernels.sorted_index import ASCENDING, BY_MEAN, ROW_MASK, WORD_BITS, SortedIndex
from torchboost.kernels.stump_formulas import LIMB
from torchboost.kernels.stump_tables import ScreeningState, StumpWeights

PREFETCH_ROWS = 32
SEARCH_BLOCK_ROWS = 512  # the length of the scratch arrays, which must also hold MAX_BINS sums


@helper
def reorder_bin_sums(
    index: SortedIndex[Array], screening: ScreeningState[Array], scan: int, bin_sums: tuple[Array, Array],
    scratch: Array,
) -> tuple[Array, Array]:  # fmt: skip
    """Return each class's `bin_sums` in slot order, as views of `scratch`. A categorical scan is first sorted again."""
    sums0, sums1 = bin_sums
    bin_order = screening.bin_order[scan, : len(sums0)]
    if index.scan_directions[scan] == BY_MEAN:
        keys = screening.max_scores[scan]  # usable as scratch space, because `screen_bins` overwrites it next
        for bin_index in range(len(bin_order)):
            hessian = float(sums1[bin_index] + sums0[bin_index])
            gradient = float(sums1[bin_index] - sums0[bin_index])
            keys[bin_index] = formulas.compute_category_key(hessian, gradient)
        sort_indices(keys, bin_order)
    for slot in range(len(bin_order)):
        scratch[0, slot], scratch[1, slot] = sums0[bin_order[slot]], sums1[bin_order[slot]]
    return scratch[0, : len(bin_order)], scratch[1, : len(bin_order)]


@helper
def screen_bins(
    criterion: Formula, screening: ScreeningState[Array], scan: int, bin_sums: tuple[Array, Array],
    scales: tuple[float, ...], drift_factors: Array,
) -> None:  # fmt: skip
    """Update a scan's entries in `screening` from `bin_sums`, each class's quantized weight in the nonempty slots."""
    sums0, sums1 = bin_sums
    prefixes0, prefixes1 = screening.prefix_sums[0, scan], screening.prefix_sums[1, scan]
    deviation_bounds = screening.deviation_bounds[scan]
    class_ratios = screening.class_ratios[scan]
    score_bounds = screening.score_bounds[scan]
    max_scores = screening.max_scores[scan]
    drift = drift_factors[0], drift_factors[1], drift_factors[2], drift_factors[3], drift_factors[4]

    # Until the last loop, `score_bounds` holds the deviation bounds under the current weights.
    for slot in range(len(sums0)):
        old_sums = prefixes0[slot + 1] - prefixes0[slot], prefixes1[slot + 1] - prefixes1[slot]
        deviation_bounds[slot], class_ratios[slot], score_bounds[slot] = formulas.update_deviation_bound(
            deviation_bounds[slot], class_ratios[slot], (sums0[slot], sums1[slot]), old_sums, scales, drift
        )
    left0 = left1 = 0
    for slot in range(len(sums0)):
        left0 += sums0[slot]
        left1 += sums1[slot]
        prefixes0[slot + 1], prefixes1[slot + 1] = left0, left1
    best_score = 0.0
    for slot in range(len(sums0)):
        score_bounds[slot] = formulas.compute_score_bound(
            criterion, (prefixes0[slot], prefixes1[slot]), (sums0[slot], sums1[slot]), scales, score_bounds[slot]
        )
        max_scores[slot] = formulas.score_split(criterion, prefixes0[slot + 1], prefixes1[slot + 1], scales)
        best_score = max_reassociated(best_score, max_scores[slot])
    screening.scan_max_scores[scan] = best_score


@helper
def search_inside_bins(
    criterion: Formula, index: SortedIndex[Array], weights: StumpWeights[Array], screening: ScreeningState[Array],
    scan: int, used_bin_count: int, best_boundary_score: float, scratch: Array,
) -> None:  # fmt: skip
    """Score the candidates inside each of a scan's bins that could tie with the best score known so far.

    The prefix sums of a block of candidates are first written to `scratch`, so that the scoring loop vectorizes.
    """
    quantized_weights = weights.quantized_weights
    score_bounds = screening.score_bounds[scan]
    scales = get_scales(weights)
    candidates0, candidates1 = scratch[0], scratch[1]
    tolerance = 2 * weights.tolerance[0]  # once for ties, and once for rounding errors in the bounds
    feature = index.scan_features[scan]
    bin_order = screening.bin_order[scan]
    best_score = screening.scan_max_scores[scan]
    for slot in range(used_bin_count):
        min_bound = scalar_math.maximum(best_boundary_score, best_score) - tolerance
        if score_bounds[slot] < min_bound or not index.has_multiple_values[feature, bin_order[slot]]:
            continue
        bin_index = bin_order[slot]
        max_score = screening.max_scores[scan, slot]
        left0, left1 = screening.prefix_sums[0, scan, slot], screening.prefix_sums[1, scan, slot]
        end0, end1 = screening.prefix_sums[0, scan, slot + 1], screening.prefix_sums[1, scan, slot + 1]
        start_edge = formulas.compute_split_edge(left0, left1, scales)
        end_edge = formulas.compute_split_edge(end0, end1, scales)
        max_deviation = formulas.compute_deviation(start_edge, end_edge, start_edge)

        entries = index.order[feature, index.starts[feature, bin_index] : index.starts[feature, bin_index + 1]]
        for block_start in range(0, len(entries), len(candidates0)):
            remaining = entries[block_start:]
            candidate_count = np.uint64(0)
            for i in range(min(len(candidates0), len(remaining))):
                upcoming_entry = remaining[np.uint64(min(i + PREFETCH_ROWS, len(remaining) - 1))]
                prefetch(quantized_weights, upcoming_entry & ROW_MASK)
                left0, left1 = add_row_weight(quantized_weights, weights.negative_count, remaining[i], left0, left1)
                candidates0[candidate_count], candidates1[candidate_count] = left0, left1
                candidate_count += np.uint64(remaining[i] >= 0)  # no candidate follows a tied entry
            for k in range(candidate_count):
                edge = formulas.compute_split_edge(candidates0[k], candidates1[k], scales)
                max_deviation = max_reassociated(max_deviation, formulas.compute_deviation(start_edge, end_edge, edge))
                score = formulas.score_split(criterion, candidates0[k], candidates1[k], scales)
                max_score = max_reassociated(max_score, score)

        screening.deviation_bounds[scan, slot] = max_deviation
        screening.class_ratios[scan, slot] = 1.0
        screening.max_scores[scan, slot] = max_score
        best_score = scalar_math.maximum(best_score, max_score)
    screening.scan_max_scores[scan] = best_score


@helper
def choose_split(
    criterion: Formula, index: SortedIndex[Array], weights: StumpWeights[Array], screening: ScreeningState[Array],
    used_bin_counts: Array, scan_order: Array, category_words: Array,
) -> tuple[int, int, tuple[float, ...]]:  # fmt: skip
    """Return the scan, position and log fractions of the first split whose score ties with the best.

    It also writes the split's `category_words` and, unless the scan is ascending, that scan's entries to `scan_order`.
    """
    scales = get_scales(weights)
    target_score = find_max(screening.scan_max_scores) - weights.tolerance[0]
    scan = position = left0 = left1 = 0  # the constant, which wins ties
    order = index.order[0]
    if formulas.score_split(criterion, left0, left1, scales) < target_score:
        scan = find_first_at_least(screening.scan_max_scores, target_score)
        slot = find_first_at_least(screening.max_scores[scan], target_score)
        order = index.order[index.scan_features[scan]]
        if index.scan_directions[scan] != ASCENDING:
            order = scan_order
            write_scan_order(index, screening, scan, order)
        end = count_rows_before(index, screening, scan, slot + 1)
        write_category_words(index, screening, scan, slot + 1, category_words)
        if not index.has_multiple_values[index.scan_features[scan], screening.bin_order[scan, slot]]:
            slot += 1  # the bin's only candidate is its end
        position = count_rows_before(index, screening, scan, slot)
        left0, left1 = screening.prefix_sums[0, scan, slot], screening.prefix_sums[1, scan, slot]
        while position < end:
            entry = order[position]
            left0, left1 = add_row_weight(weights.quantized_weights, weights.negative_count, entry, left0, left1)
            position += 1
            if entry >= 0 and formulas.score_split(criterion, left0, left1, scales) >= target_score:
                break

    total0, total1 = screening.prefix_sums[0, 0, used_bin_counts[0]], screening.prefix_sums[1, 0, used_bin_counts[0]]
    log_left0, log_left1, log_right0, log_right1, is_small_error = formulas.compute_log_fractions(
        left0, left1, total0, total1, scales
    )
    if is_small_error:
        log_left0, log_left1 = recompute_minority_fraction(order[:position], weights, log_left0, log_left1)
        log_right0, log_right1 = recompute_minority_fraction(order[position:], weights, log_right0, log_right1)
    return scan, position, (log_left0, log_left1, log_right0, log_right1)


@helper
def recompute_minority_fraction(
    entries: Array, weights: StumpWeights[Array], log_fraction0: float, log_fraction1: float
) -> tuple[float, float]:
    """Return the log fractions of the side with the rows `entries`, with the smaller one recomputed from the margins.

    It is a log-sum-exp in two passes: the first finds the largest exponent, and the second sums two integer limbs.
    """
    max_exponent = -math.inf
    high = low = 0
    for pass_index in range(2):
        for i in range(len(entries)):
            row = entries[i] & ROW_MASK
            if (row >= weights.negative_count) == (log_fraction1 < log_fraction0):
                log_sample_weight = weights.log_sample_weights[row] if len(weights.sample_weights) else 0.0
                exponent = log_sample_weight - weights.margins[row]
                if pass_index == 0:
                    max_exponent = scalar_math.maximum(max_exponent, exponent)
                else:
                    term = scalar_math.exp(exponent - max_exponent) * LIMB
                    high += int(term)
                    low += int((term - int(term)) * LIMB)
    log_minority = formulas.combine_limbs(max_exponent, float(high), float(low)) - weights.log_total[0]
    return (log_fraction0, log_minority) if log_fraction1 < log_fraction0 else (log_minority, log_fraction1)


@helper
def get_scales(weights: StumpWeights[Array]) -> tuple[float, ...]:
    return weights.scales[0], weights.scales[1], weights.scales[2], weights.scales[3]


@helper
def add_row_weight(quantized_weights: Array, negative_count: int, entry: int, sum0: int, sum1: int) -> tuple[int, int]:
    """Add the weight of the row of `entry` to its class's sum. It is branch-free, since the class is unpredictable."""
    row = entry & ROW_MASK
    negative_weight = quantized_weights[row] & (row - negative_count) >> 63
    return sum0 + negative_weight, sum1 + quantized_weights[row] - negative_weight


@helper
def write_scan_order(index: SortedIndex[Array], screening: ScreeningState[Array], scan: int, scan_order: Array) -> None:
    """Copy the feature's entries of `SortedIndex.order` to `scan_order`, bin by bin in the order of `scan`."""
    feature = index.scan_features[scan]
    position = 0
    for bin_index in screening.bin_order[scan]:
        entries = index.order[feature, index.starts[feature, bin_index] : index.starts[feature, bin_index + 1]]
        destination = scan_order[position:]
        for i in range(len(entries)):
            destination[i] = entries[i]
        position += len(entries)


@helper
def count_rows_before(index: SortedIndex[Array], screening: ScreeningState[Array], scan: int, slot: int) -> int:
    starts = index.starts[index.scan_features[scan]]
    row_count = 0
    for bin_index in screening.bin_order[scan, :slot]:
        row_count += starts[bin_index + 1] - starts[bin_index]
    return row_count


@helper
def write_category_words(
    index: SortedIndex[Array], screening: ScreeningState[Array], scan: int, left_slot_count: int, words: Array
) -> None:
    """Write `StumpSplit.category_words` for the split that has the first `left_slot_count` slots on its left."""
    for k in range(len(words)):
        words[k] = 0
    if index.scan_directions[scan] == BY_MEAN:
        for bin_index in screening.bin_order[scan, :left_slot_count]:
            words[bin_index // WORD_BITS] += 1 << bin_index % WORD_BITS
