"""Scores the split candidates at the bin boundaries of each node and feature, and bounds those inside the bins."""

import triton
import triton.language as tl

from torchboost.kernels import criteria, tree_formulas
from torchboost.kernels.cuda.runtime.arrays import compute_category_key, sort_bins_by_mean
from torchboost.kernels.cuda.runtime.launch import compile_formula, kernel
from torchboost.kernels.cuda.trees.common import (
    BEST_SCORE,
    BINS,
    HISTOGRAM_SLOT,
    LOW_HALF,
    NO_BIN,
    NO_SCORE,
    ONE_ROW,
    PARENT,
    PENALTY,
    PERMUTATION_COUNT,
    ROUND,
    ROW_COUNT,
    TOLERANCE,
    UNSPLIT_SCORE,
    get_batch,
    get_built_slot,
    get_random_keys,
    get_score_pointer,
    is_built_from_rows,
    load_field,
    store_field,
)

VARIANCE_TIE_RATIO = tl.constexpr(criteria.VARIANCE_TIE_RATIO)

get_mask_index = compile_formula(tree_formulas.get_mask_index)
get_score_scale = compile_formula(tree_formulas.get_score_scale)
get_tolerance = compile_formula(tree_formulas.get_tolerance)
is_impure = compile_formula(tree_formulas.is_impure)
compute_category_variance = compile_formula(criteria.compute_category_variance)


@kernel
def score_bins(
    histograms: tl.tensor, nodes: tl.tensor, level_starts: tl.tensor, scales: tl.tensor, counters: tl.tensor,
    feature_masks: tl.tensor, bin_counts: tl.tensor, missing_bins: tl.tensor, is_categorical: tl.tensor,
    has_multiple_values: tl.tensor, bin_orders: tl.tensor, bin_scores: tl.tensor, bin_bounds: tl.tensor,
    scan_scores: tl.tensor, feature_count: int, level: int, batch_start: int, batch_size: int, subtracts: int,
    min_leaf_count: int, seed: int, first_feature: int, mask_width: int,
    LAYOUT: tl.constexpr, SCORE_SIDE: tl.constexpr, BOUND_BIN: tl.constexpr, COMBINE: tl.constexpr,
    IS_NEWTON: tl.constexpr, EXACT: tl.constexpr, SCANS: tl.constexpr, HAS_CATEGORIES: tl.constexpr,
) -> None:  # fmt: skip
    """The grid is (features, nodes). It first completes the node's histogram by subtraction, if that is needed.

    `bin_scores` and `bin_bounds` are (nodes, features, SCANS, positions in the scan), and `scan_scores` has the
    maximum of each scan. `bin_orders` is (nodes, features, positions): the bins of a categorical feature's scan.
    """
    feature, index = tl.program_id(0), tl.program_id(1).to(tl.int64)
    first_node, end_node = get_batch(level_starts, level, batch_start, batch_size)
    node, position = first_node + index, tl.arange(0, BINS)
    if node < end_node:
        slot = get_built_slot(node, first_node, subtracts)
        if not is_built_from_rows(nodes, node, subtracts):
            sibling = get_histogram(histograms, slot, feature, feature_count, LAYOUT)
            slot = load_field(nodes, load_field(nodes, node, PARENT), HISTOGRAM_SLOT)
            subtract_histogram(get_histogram(histograms, slot, feature, feature_count, LAYOUT), sibling, LAYOUT)
        histogram, penalty = get_histogram(histograms, slot, feature, feature_count, LAYOUT), tl.load(scales + PENALTY)
        if feature == 0:
            store_field(nodes, node, HISTOGRAM_SLOT, slot)
            store_unsplit_score(nodes, node, histogram, penalty, LAYOUT, SCORE_SIDE, COMBINE, IS_NEWTON)

        is_allowed = mask_width == 0
        if mask_width != 0:
            _row_key, key, _sketch_key = get_random_keys(tl.cast(seed, tl.int64), tl.load(counters + ROUND))
            mask_index = get_mask_index(key, node, first_feature + feature, PERMUTATION_COUNT, mask_width)
            is_allowed = tl.load(feature_masks + mask_index) != 0
        pair = index * feature_count + feature
        bins, missing_bin = position, tl.load(missing_bins + feature)
        if HAS_CATEGORIES:  # noqa: SIM102  (only the outer condition is known when compiling)
            if is_allowed & tl.load(is_categorical + feature):
                order, scratch = bin_orders + pair * BINS, bin_scores + pair * SCANS * BINS
                sort_categories(histogram, tl.load(bin_counts + feature), penalty, scratch, order, LAYOUT)
                bins = load_bin_order(order, tl.load(bin_counts + feature))
                missing_bin = tl.full([], NO_BIN, tl.int64)

        for scan in range(SCANS):
            cells = (pair * SCANS + scan) * BINS + position
            bounds, best_score = tl.full([BINS], NO_SCORE, tl.float64), tl.full([], NO_SCORE, tl.float64)
            if is_allowed & ((scan == 0) | (missing_bin != NO_BIN)):
                scores, bounds = score_scan(
                    histogram, bins, tl.where(scan == 0, NO_BIN, missing_bin), penalty, min_leaf_count,
                    LAYOUT, SCORE_SIDE, BOUND_BIN, COMBINE, EXACT,
                )  # fmt: skip
                tl.store(bin_scores + cells, scores)
                best_score = tl.max(scores)
                tl.atomic_max(get_score_pointer(nodes, node, BEST_SCORE), best_score, sem="relaxed")
            tl.store(scan_scores + pair * SCANS + scan, best_score)
            if EXACT:
                has_inner_splits = tl.load(has_multiple_values + feature * BINS + bins)
                tl.store(bin_bounds + cells, tl.where(has_inner_splits, bounds, NO_SCORE))


@triton.jit
def get_histogram(
    histograms: tl.tensor, slot: tl.tensor, feature: tl.tensor, feature_count: int, LAYOUT: tl.constexpr
) -> tl.tensor:
    return histograms + (slot * feature_count + feature) * (LAYOUT.channel_count * BINS)


@triton.jit
def subtract_histogram(histogram: tl.tensor, sibling: tl.tensor, LAYOUT: tl.constexpr) -> None:
    for channel in range(LAYOUT.channel_count):
        cells = channel * BINS + tl.arange(0, BINS)
        tl.store(histogram + cells, tl.load(histogram + cells) - tl.load(sibling + cells))
    tl.debug_barrier()


@triton.jit
def get_channels(output: int, LAYOUT: tl.constexpr) -> tuple[int, int, int]:
    """Return the channel indices of an output's hessian, gradient and magnitude."""
    hessian_channel = LAYOUT.first_hessian + output * LAYOUT.hessian_stride
    offset = output * LAYOUT.stride
    return hessian_channel, LAYOUT.first_gradient + offset, LAYOUT.first_magnitude + offset


@triton.jit
def load_output(histogram: tl.tensor, output: int, LAYOUT: tl.constexpr) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Each bin's hessian, gradient and magnitude. Packed channels have no magnitude, so it is the hessian."""
    channels, cells = get_channels(output, LAYOUT), histogram + tl.arange(0, BINS)
    hessians = tl.load(cells + channels[0] * BINS) & LAYOUT.hessian_mask
    gradients = tl.load(cells + channels[1] * BINS) >> LAYOUT.gradient_shift
    return hessians, gradients, tl.load(cells + channels[2] * BINS) & LAYOUT.hessian_mask


@triton.jit
def store_unsplit_score(
    nodes: tl.tensor, node: tl.tensor, histogram: tl.tensor, penalty: tl.tensor,
    LAYOUT: tl.constexpr, SCORE_SIDE: tl.constexpr, COMBINE: tl.constexpr, IS_NEWTON: tl.constexpr,
) -> None:  # fmt: skip
    """Write the node's tolerance and its score as a leaf."""
    score, score_scale, magnitude_total = tl.zeros([], tl.float64), tl.zeros([], tl.float64), tl.zeros([], tl.float64)
    is_node_impure = tl.zeros([], tl.int1)
    for output in range(LAYOUT.output_count):
        hessians, gradients, magnitudes = load_output(histogram, output, LAYOUT)
        hessian, gradient = tl.sum(hessians), tl.sum(gradients)
        magnitude = hessian if LAYOUT.is_packed else tl.sum(magnitudes)
        score = COMBINE(score, SCORE_SIDE(hessian.to(tl.float64) + penalty, gradient.to(tl.float64)))
        score_scale += get_score_scale(hessian.to(tl.float64) + penalty, magnitude.to(tl.float64), LAYOUT.by_class)
        magnitude_total += magnitude.to(tl.float64)
        is_node_impure |= is_impure(hessian, gradient, magnitude, IS_NEWTON, LAYOUT.by_class)
    tolerance = get_tolerance(score_scale, magnitude_total, load_field(nodes, node, ROW_COUNT).to(tl.float64))
    tl.store(get_score_pointer(nodes, node, TOLERANCE), 0.0 if LAYOUT.is_packed else tolerance)
    tl.store(get_score_pointer(nodes, node, UNSPLIT_SCORE), tl.where(is_node_impure, score, float("inf")))


@triton.jit
def compute_spread(histogram: tl.tensor, output: int, penalty: tl.tensor, LAYOUT: tl.constexpr) -> tl.tensor:
    hessians, gradients, _magnitudes = load_output(histogram, output, LAYOUT)
    overall = compute_category_key(tl.sum(hessians).to(tl.float64), tl.sum(gradients).to(tl.float64))
    return tl.sum(compute_category_variance(hessians.to(tl.float64), gradients.to(tl.float64), overall, penalty))


@triton.jit
def sort_categories(
    histogram: tl.tensor, bin_count: tl.tensor, penalty: tl.tensor, scratch: tl.tensor, order: tl.tensor,
    LAYOUT: tl.constexpr,
) -> None:  # fmt: skip
    """Order the bins by gradient / hessian, for the first output in which those differ most."""
    sort_output = tl.zeros([], tl.int32)
    if LAYOUT.output_count > 1:
        max_variance = tl.zeros([], tl.float64)
        for output in range(LAYOUT.output_count):
            max_variance = tl.maximum(max_variance, compute_spread(histogram, output, penalty, LAYOUT))
        for output in range(LAYOUT.output_count - 1, -1, -1):
            is_tied = compute_spread(histogram, output, penalty, LAYOUT) >= max_variance * VARIANCE_TIE_RATIO
            sort_output = tl.where(is_tied, output, sort_output)
    hessians, gradients, _magnitudes = load_output(histogram, sort_output, LAYOUT)
    sort_bins_by_mean(hessians, gradients, bin_count, scratch, order)
    tl.debug_barrier()


@triton.jit
def load_bin_order(order: tl.tensor, bin_count: tl.tensor) -> tl.tensor:
    position = tl.arange(0, BINS)
    return tl.where(position < bin_count, tl.load(order + position, position < bin_count, 0).to(tl.int32), position)


@triton.jit
def scan_channel(
    histogram: tl.tensor, channel: int, bins: tl.tensor, left_bin: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """A channel's sums in each of `bins`, through each, and in all. `left_bin`, if any, is moved before the others."""
    values = tl.load(histogram + channel * BINS + bins, bins != left_bin, 0)
    initial = tl.load(histogram + channel * BINS + left_bin, left_bin != NO_BIN, 0)
    return values, initial + tl.cumsum(values, 0), initial + tl.sum(values)


@triton.jit
def convert_sums(
    hessian: tl.tensor, gradient: tl.tensor, penalty: tl.tensor, LAYOUT: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """Convert the sums of two channels to the arguments of a criterion."""
    return (hessian & LAYOUT.hessian_mask).to(tl.float64) + penalty, (gradient >> LAYOUT.gradient_shift).to(tl.float64)


@triton.jit
def meets_min_leaf_count(left: tl.tensor, right: tl.tensor, min_leaf_count: int) -> tl.tensor:
    """Return whether both sides' counts in channel 0 reach `min_leaf_count`."""
    return tl.minimum(left & LOW_HALF, right & LOW_HALF) >= min_leaf_count


@triton.jit
def score_scan(
    histogram: tl.tensor, bins: tl.tensor, left_bin: tl.tensor, penalty: tl.tensor, min_leaf_count: int,
    LAYOUT: tl.constexpr, SCORE_SIDE: tl.constexpr, BOUND_BIN: tl.constexpr, COMBINE: tl.constexpr, EXACT: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:  # fmt: skip
    """The score of the split after each of `bins`, and an upper bound on the splits inside it."""
    counts, left_counts, count = scan_channel(histogram, 0, bins, left_bin)
    left, right = tl.zeros([BINS], tl.float64), tl.zeros([BINS], tl.float64)
    left_bound, right_bound = left, right
    for output in range(LAYOUT.output_count):
        channels = get_channels(output, LAYOUT)
        if LAYOUT.channel_count == 1:
            hessians, left_hessians, hessian = counts, left_counts, count
        else:
            hessians, left_hessians, hessian = scan_channel(histogram, channels[0], bins, left_bin)
        if LAYOUT.is_packed:
            gradients, left_gradients, gradient = hessians, left_hessians, hessian
        else:
            gradients, left_gradients, gradient = scan_channel(histogram, channels[1], bins, left_bin)
        after = convert_sums(hessian - left_hessians, gradient - left_gradients, penalty, LAYOUT)
        left = COMBINE(left, SCORE_SIDE(*convert_sums(left_hessians, left_gradients, penalty, LAYOUT)))
        right = COMBINE(right, SCORE_SIDE(*after))
        if EXACT:
            positives = (tl.load(histogram + channels[2] * BINS + bins) + gradients) >> 1
            before = convert_sums(left_hessians - hessians, left_gradients - gradients, penalty, LAYOUT)
            inside = hessians.to(tl.float64), gradients.to(tl.float64), positives.to(tl.float64)
            bounds = BOUND_BIN(SCORE_SIDE, before, inside, after)
            left_bound, right_bound = COMBINE(left_bound, bounds[0]), COMBINE(right_bound, bounds[1])

    is_candidate = (counts != 0) & meets_min_leaf_count(left_counts, count - left_counts, min_leaf_count)
    can_split = (counts >= 2 * ONE_ROW) & meets_min_leaf_count(
        left_counts, count - left_counts + counts, min_leaf_count
    )
    return tl.where(is_candidate, left + right, NO_SCORE), tl.where(can_split, left_bound + right_bound, NO_SCORE)
