"""Finds the best split with three kernels.

1. `screen_bins` scores every bin boundary, and computes an upper bound on the scores inside each bin.
2. `search_inside_bins` reads the rows of the few bins whose bound reaches the best score.
3. `choose_split` locates the first candidate that ties with the best score.

The suffixes 0 and 1 denote the negative and the positive class. A *slot* is a bin's position in a scan, and a *cell* is
the flat index of a scan and a slot. BINS is a power of two.
"""

import triton
import triton.language as tl

from torchboost.kernels import stump_tables
from torchboost.kernels.cuda.runtime.arrays import NO_INDEX, find_first_at_least, find_max
from torchboost.kernels.cuda.sorted_index import ROW_MASK
from torchboost.kernels.cuda.stumps.formulas import (
    LIMB,
    combine_limbs,
    compute_deviation,
    compute_log_fractions,
    compute_score_bound,
    compute_split_edge,
    compute_weight_scales,
    score_split,
    update_deviation_bound,
)
from torchboost.kernels.cuda.stumps.scan_order import (
    ScanTables,
    get_bin,
    get_feature,
    get_position_offset,
    load_rows,
    update_bin_order,
    write_category_words,
)
from torchboost.kernels.cuda.stumps.tiles import (
    UNSET,
    TileResults,
    compute_tile_prefix,
    find_first_tile,
    reset_tile_results,
)

SPLIT_SCALAR_COUNT = tl.constexpr(stump_tables.SPLIT_SCALAR_COUNT)
LOOP_BLOCK = tl.constexpr(1024)  # scans or rows per iteration, where one program loops over all of them


@triton.jit
def screen_bins(
    histograms: tl.tensor, prefix_sums: tl.tensor, deviation_bounds: tl.tensor, class_ratios: tl.tensor,
    score_bounds: tl.tensor, max_scores: tl.tensor, scan_max_scores: tl.tensor, offsets: tl.tensor, scales: tl.tensor,
    log_total: tl.tensor, drift_factors: tl.tensor, best_boundary_score: tl.tensor, scans: ScanTables,
    tile_results: TileResults, row_count: int, scan_count: int, padded_feature_count: int,
    CRITERION: tl.constexpr, CATEGORY_WORDS: tl.constexpr, BINS: tl.constexpr, TILES: tl.constexpr,
) -> None:  # fmt: skip
    """Update the `ScreeningState` from the histograms, with one program per scan.

    Here a bin's entry in `score_bounds` also covers the boundary at the bin's end.
    """
    scan = tl.program_id(0).to(tl.int64)
    slot = tl.arange(0, BINS)
    feature = get_feature(scans, scan)
    cell = scan * BINS + slot
    histogram0, histogram1 = histograms + feature * BINS, histograms + (padded_feature_count + feature) * BINS
    if scans is None:
        bin_index = slot
    else:
        scratch = max_scores + scan * BINS  # it is overwritten below
        bin_index = update_bin_order(scans, scan, histogram0, histogram1, scratch, row_count, CATEGORY_WORDS, BINS)
    sums0, sums1 = tl.load(histogram0 + bin_index), tl.load(histogram1 + bin_index)
    old_start0, old_start1 = load_prefix_sums(prefix_sums, scan, slot, scan_count, BINS)
    old_end0, old_end1 = load_prefix_sums(prefix_sums, scan, slot + 1, scan_count, BINS)
    measured_deviation = tl.load(tile_results.max_deviations + cell)
    old_deviation_bound, old_class_ratio = tl.load(deviation_bounds + cell), tl.load(class_ratios + cell)
    offset0, offset1 = tl.load(offsets), tl.load(offsets + 1)
    was_searched = measured_deviation != UNSET
    drift = (
        tl.load(drift_factors), tl.load(drift_factors + 1), tl.load(drift_factors + 2), tl.load(drift_factors + 3),
        tl.load(drift_factors + 4),
    )  # fmt: skip

    left0, left1 = tl.cumsum(sums0), tl.cumsum(sums1)
    new_scales, new_log_total = compute_weight_scales(tl.sum(sums0), tl.sum(sums1), offset0, offset1)
    sums = sums0, sums1
    old_sums = old_end0 - old_start0, old_end1 - old_start1
    old_deviation_bound = tl.where(was_searched, measured_deviation, old_deviation_bound)
    old_class_ratio = tl.where(was_searched, 1.0, old_class_ratio)
    deviation_bound, class_ratio, current_deviation_bound = update_deviation_bound(
        old_deviation_bound, old_class_ratio, sums, old_sums, new_scales, drift
    )
    bound = compute_score_bound(CRITERION, (left0 - sums0, left1 - sums1), sums, new_scales, current_deviation_bound)
    score = score_split(CRITERION, left0, left1, new_scales)
    best_score = tl.max(score)

    tl.debug_barrier()  # every thread has read the old bounds and prefix sums
    reset_tile_results(tile_results, cell, was_searched, TILES)
    tl.store(deviation_bounds + cell, deviation_bound)
    tl.store(class_ratios + cell, class_ratio)
    tl.store(score_bounds + cell, tl.maximum(bound, score))
    tl.store(max_scores + cell, score)
    tl.store(prefix_sums + scan * (BINS + 1) + slot + 1, left0)
    tl.store(prefix_sums + (scan_count + scan) * (BINS + 1) + slot + 1, left1)
    tl.store(scan_max_scores + scan, best_score)
    tl.atomic_max(best_boundary_score, best_score, sem="relaxed")
    if scan == 0:  # every program computes the same values
        for k in tl.static_range(4):
            tl.store(scales + k, new_scales[k])
        tl.store(log_total, new_log_total)


@triton.jit
def search_inside_bins(
    order: tl.tensor, starts: tl.tensor, has_multiple_values: tl.tensor, quantized_weights: tl.tensor,
    scales: tl.tensor, tolerance: tl.tensor, prefix_sums: tl.tensor, score_bounds: tl.tensor, max_scores: tl.tensor,
    scan_max_scores: tl.tensor, best_boundary_score: tl.tensor, scans: ScanTables, tile_results: TileResults,
    negative_count: int, row_count: int, scan_count: int, tile_count: int,
    CRITERION: tl.constexpr, BINS: tl.constexpr, SHARDS: tl.constexpr, TILES: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Score the candidates inside each bin that could tie with `best_boundary_score`.

    The slots of a scan are interleaved over SHARDS shards, and there is one program per scan, shard and tile.
    """
    tile = tl.program_id(0) % tile_count
    shard = tl.program_id(0) // tile_count % SHARDS
    scan = (tl.program_id(0) // tile_count // SHARDS).to(tl.int64)
    slots = shard + SHARDS * tl.arange(0, BINS // SHARDS)
    feature = get_feature(scans, scan)
    weight_scales = load_scales(scales)
    # The tolerance applies once for ties, and once for rounding errors in the bounds.
    min_bound = tl.load(best_boundary_score) - 2 * tl.load(tolerance)
    has_candidates = tl.load(has_multiple_values + feature * BINS + get_bin(scans, scan, slots, BINS))
    is_pending = (tl.load(score_bounds + scan * BINS + slots) >= min_bound) & has_candidates
    pending_slots = tl.where(is_pending, slots, NO_INDEX)
    slot = tl.min(pending_slots)
    while slot < NO_INDEX:
        bin_start = starts + feature * (BINS + 1) + get_bin(scans, scan, slot, BINS)
        cell = scan * BINS + slot
        start0, start1 = load_prefix_sums(prefix_sums, scan, slot, scan_count, BINS)
        end0, end1 = load_prefix_sums(prefix_sums, scan, slot + 1, scan_count, BINS)
        start = tl.load(bin_start).to(tl.int64) + tile * BLOCK
        end = tl.load(bin_start + 1)
        if start < end:
            is_candidate, weights0, weights1 = load_row_weights(
                order + feature * row_count, quantized_weights, start + tl.arange(0, BLOCK), end, negative_count
            )
            start_edge = compute_split_edge(start0, start1, weight_scales)
            end_edge = compute_split_edge(end0, end1, weight_scales)
            tile_prefix0, tile_prefix1 = compute_tile_prefix(tile_results, cell, tile, weights0, weights1, TILES)
            left0 = start0 + tile_prefix0 + tl.cumsum(weights0)
            left1 = start1 + tile_prefix1 + tl.cumsum(weights1)
            edges = tl.where(is_candidate, compute_split_edge(left0, left1, weight_scales), start_edge)
            max_deviation = tl.max(compute_deviation(start_edge, end_edge, edges))
            max_score = tl.max(tl.where(is_candidate, score_split(CRITERION, left0, left1, weight_scales), 0.0))
            tl.store(tile_results.max_scores + cell * TILES + tile, max_score)
            tl.atomic_max(tile_results.max_deviations + cell, max_deviation, sem="relaxed")
            tl.atomic_max(max_scores + cell, max_score, sem="relaxed")
            tl.atomic_max(scan_max_scores + scan, max_score, sem="relaxed")
        slot = tl.min(tl.where(pending_slots > slot, pending_slots, NO_INDEX))


@triton.jit
def choose_split(
    order: tl.tensor, starts: tl.tensor, has_multiple_values: tl.tensor, quantized_weights: tl.tensor,
    margins: tl.tensor, log_sample_weights: tl.tensor, scales: tl.tensor, log_total: tl.tensor, tolerance: tl.tensor,
    prefix_sums: tl.tensor, max_scores: tl.tensor, scan_max_scores: tl.tensor, split: tl.tensor, scans: ScanTables,
    tile_results: TileResults, negative_count: int, row_count: int, scan_count: int,
    CRITERION: tl.constexpr, WEIGHTED: tl.constexpr, CATEGORY_WORDS: tl.constexpr, BINS: tl.constexpr,
    TILES: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Write to `split` the flattened `StumpSplit` of the first candidate that ties with the best, in one program."""
    weight_scales = load_scales(scales)
    total0, total1 = load_prefix_sums(prefix_sums, 0, BINS, scan_count, BINS)
    target_score = find_max(scan_max_scores, scan_count, LOOP_BLOCK) - tl.load(tolerance)

    zero = tl.zeros([], tl.int64)
    scan, left_slot_count, position, left0, left1 = zero, zero, zero, zero, zero  # the constant, which wins ties
    if score_split(CRITERION, left0, left1, weight_scales) < target_score:
        scan = find_first_at_least(scan_max_scores, scan_count, target_score, LOOP_BLOCK)
        slot = find_first_at_least(max_scores + scan * BINS, BINS, target_score, BINS)
        feature = get_feature(scans, scan)
        bin_index = get_bin(scans, scan, slot, BINS)
        left_slot_count = slot + 1
        start = tl.load(starts + feature * (BINS + 1) + bin_index)
        position = tl.load(starts + feature * (BINS + 1) + bin_index + 1).to(tl.int64)
        start0, start1 = load_prefix_sums(prefix_sums, scan, slot, scan_count, BINS)
        left0, left1 = load_prefix_sums(prefix_sums, scan, left_slot_count, scan_count, BINS)
        if tl.load(has_multiple_values + feature * BINS + bin_index):  # otherwise the only candidate is the bin's end
            tile, tile_prefix0, tile_prefix1 = find_first_tile(tile_results, scan * BINS + slot, target_score, TILES)
            positions = start + tile * BLOCK + tl.arange(0, BLOCK)
            is_candidate, weights0, weights1 = load_row_weights(
                order + feature * row_count, quantized_weights, positions, position, negative_count
            )
            left0, left1 = start0 + tile_prefix0, start1 + tile_prefix1
            scores = score_split(CRITERION, left0 + tl.cumsum(weights0), left1 + tl.cumsum(weights1), weight_scales)
            position = tl.min(tl.where(is_candidate & (scores >= target_score), positions + 1, position))
            left0 += tl.sum(tl.where(positions < position, weights0, 0))
            left1 += tl.sum(tl.where(positions < position, weights1, 0))
        if scans is not None:
            position += get_position_offset(scans, scan, slot, BINS)

    log_left0, log_left1, log_right0, log_right1, is_small_error = compute_log_fractions(
        left0, left1, total0, total1, weight_scales
    )
    if is_small_error:
        weights = margins, log_sample_weights, log_total
        log_left0, log_left1 = recompute_minority_fraction(
            order, scans, scan, 0, position, log_left0, log_left1, weights, negative_count, row_count, WEIGHTED, BINS
        )
        log_right0, log_right1 = recompute_minority_fraction(
            order, scans, scan, position, row_count, log_right0, log_right1, weights, negative_count, row_count,
            WEIGHTED, BINS,
        )  # fmt: skip
    scalars = scan, position, log_left0, log_left1, log_right0, log_right1
    for k in tl.static_range(SPLIT_SCALAR_COUNT):
        tl.store(split + k, scalars[k])
    if CATEGORY_WORDS:
        write_category_words(scans, scan, left_slot_count, split + SPLIT_SCALAR_COUNT, CATEGORY_WORDS, BINS)


@triton.jit
def recompute_minority_fraction(
    order: tl.tensor, scans: ScanTables, scan: int, start: int, end: int, log_fraction0: float, log_fraction1: float,
    weights: tl.tuple, negative_count: int, row_count: int, WEIGHTED: tl.constexpr, BINS: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:  # fmt: skip
    """Return the log fractions of the side from `start` to `end`, with the smaller one recomputed from the margins.

    It is a log-sum-exp in two passes: the first finds the largest exponent, and the second sums two integer limbs.
    """
    margins, log_sample_weights, log_total = weights
    max_exponent = tl.full([], float("-inf"), tl.float64)
    max_exponents = tl.zeros([LOOP_BLOCK], tl.float64) + max_exponent
    high, low = tl.zeros([LOOP_BLOCK], tl.int64), tl.zeros([LOOP_BLOCK], tl.int64)
    for pass_index in tl.static_range(2):
        block_start = tl.zeros([], tl.int64) + start
        while block_start < end:
            positions = block_start + tl.arange(0, LOOP_BLOCK)
            row = load_rows(order, scans, scan, positions, end, row_count, BINS)
            is_minority = (positions < end) & ((row >= negative_count) == (log_fraction1 < log_fraction0))
            exponent = -tl.load(margins + row, is_minority, float("inf"))
            if WEIGHTED:
                exponent += tl.load(log_sample_weights + row, is_minority, 0.0)
            if pass_index == 0:
                max_exponents = tl.maximum(max_exponents, exponent)
            else:
                term = tl.exp(exponent - tl.where(is_minority, max_exponent, 0.0)) * LIMB
                integer_part = term.to(tl.int64)
                high += integer_part
                low += ((term - integer_part) * LIMB).to(tl.int64)
            block_start += LOOP_BLOCK
        max_exponent = tl.max(max_exponents)
    log_weight = combine_limbs(max_exponent, tl.sum(high).to(tl.float64), tl.sum(low).to(tl.float64))
    log_minority = log_weight - tl.load(log_total)
    minority_is_positive = log_fraction1 < log_fraction0
    return (
        tl.where(minority_is_positive, log_fraction0, log_minority),
        tl.where(minority_is_positive, log_minority, log_fraction1),
    )


@triton.jit
def load_scales(scales: tl.tensor) -> tuple[tl.tensor, ...]:
    return tl.load(scales), tl.load(scales + 1), tl.load(scales + 2), tl.load(scales + 3)


@triton.jit
def load_prefix_sums(
    prefix_sums: tl.tensor, scan: int, slot: int, scan_count: int, BINS: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """Return each class's quantized weight in the slots before `slot`."""
    prefix0 = tl.load(prefix_sums + scan * (BINS + 1) + slot)
    prefix1 = tl.load(prefix_sums + (scan_count + scan) * (BINS + 1) + slot)
    return prefix0, prefix1


@triton.jit
def load_row_weights(
    order: tl.tensor, quantized_weights: tl.tensor, positions: tl.tensor, end: int, negative_count: int
) -> tuple[tl.tensor, ...]:
    """Return, for `positions` in one feature's `order`, whether a candidate follows, and each class's weight there."""
    entry = tl.load(order + positions, positions < end, -1)
    row = entry & ROW_MASK
    weight = tl.load(quantized_weights + row, positions < end, 0)
    return entry >= 0, tl.where(row < negative_count, weight, 0), tl.where(row < negative_count, 0, weight)
