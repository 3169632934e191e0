"""The arithmetic of quantization, sampling and split selection, written once for all backends; see `formulas`."""

import torch as xp

from torchboost.kernels.formulas import Scalar

PERMUTATION_COUNT = 64  # of the features or outputs, drawn once per fit
RELATIVE_TOLERANCE = 1e-12
QUANTILE_TIE = 1e-12  # a cumulative weight this close to its target, as a fraction of the total, reaches it exactly
ROUNDING_ERROR_PER_ROW = 4.0  # by which rounding can move a score, relative to the node's sum of |gradient|
NO_SCORE = float("-inf")
MIN_TOTAL = 1e-280  # a smaller total would overflow its scale
MAX_TOTAL = 1e307
HEADROOM = 2.0**-60  # leaves range for ROUNDING_FACTOR, and leaves MIN_TOTAL a normal number
WIDE_QUANTIZED_TOTAL = 2.0**61
PACKED_QUANTIZED_TOTAL = 2.0**30
# With this factor a scale changes at no round total, where a difference in the last digit could change it.
SCALE_OFFSET = 2.0**0.7
ROUNDING_FACTOR = 2.0**52 + 1
BELOW_ONE = 1 - 2.0**-53


def round_to_power_of_two(total: Scalar) -> Scalar:
    """A power of two between 0.81 and 1.63 times `total`, by Rump's method, which needs no logarithm."""
    clamped = xp.where(total > MIN_TOTAL, xp.where(total < MAX_TOTAL, total, MAX_TOTAL), MIN_TOTAL)
    product = clamped * SCALE_OFFSET * HEADROOM * ROUNDING_FACTOR
    return (product - product * BELOW_ONE) / HEADROOM


def get_wide_scale(total: Scalar) -> Scalar:
    """The factor that takes the sum of some absolute values to about 2⁶¹. It is a power of two, so scaling is exact."""
    return WIDE_QUANTIZED_TOTAL / round_to_power_of_two(total)


def compute_scales(
    hessian_total: Scalar, gradient_total: Scalar, weight_total: Scalar, penalty: Scalar,
    is_packed: Scalar, is_newton: Scalar,
) -> tuple[Scalar, ...]:  # fmt: skip
    """The factors from hessians and gradients to quantized values, the scaled penalty, and `hessian_total`.

    No quantized sum can overflow, whatever the outliers. A packed scale follows from the mean per unit of weight, so it
    is the same for a weighted row as for its copies.
    """
    gradient_total = xp.where(is_newton, gradient_total, hessian_total)
    packed_hessian = PACKED_QUANTIZED_TOTAL / round_to_power_of_two(hessian_total / weight_total) / weight_total
    packed_gradient = PACKED_QUANTIZED_TOTAL / round_to_power_of_two(gradient_total / weight_total) / weight_total
    hessian_scale = xp.where(is_packed, packed_hessian, get_wide_scale(hessian_total))
    gradient_scale = xp.where(is_packed, packed_gradient, get_wide_scale(gradient_total))
    # A wide hessian that rounds to 0 must not divide a gradient that does not.
    penalty = xp.where(is_packed, penalty * hessian_scale, penalty * hessian_scale + is_newton)
    return hessian_scale, gradient_scale, penalty, hessian_total


def quantize(scaled_value: Scalar, min_magnitude: Scalar) -> Scalar:
    """Casting the result rounds `scaled_value` to the nearest integer, but to at least `min_magnitude` in size."""
    size = xp.abs(scaled_value) + 0.5
    size = xp.where(size < min_magnitude, min_magnitude, size)
    return xp.where(scaled_value < 0, -size, size)


def quantize_gradient(scaled_value: Scalar, min_magnitude: Scalar) -> Scalar:
    """As `quantize`, except that 0 stays 0."""
    return xp.where(scaled_value == 0, scaled_value, quantize(scaled_value, min_magnitude))


def hash_integers(key: Scalar, value: Scalar) -> Scalar:
    """31 random bits from two int64 values below 2³². No product overflows."""
    bits = (key ^ (value * 0x61C88647)) & 0xFFFFFFFF
    bits = (((bits >> 16) ^ bits) * 0x21F0AAAD) & 0xFFFFFFFF
    bits = (((bits >> 15) ^ bits) * 0x735A2D97) & 0xFFFFFFFF
    return ((bits >> 15) ^ bits) >> 1


def get_random_keys(seed: Scalar, round_index: Scalar) -> tuple[Scalar, Scalar, Scalar]:
    """A round's keys for sampling rows, for sampling features and for the sketch. No round depends on another."""
    first = 3 * round_index
    return hash_integers(seed, first), hash_integers(seed, first + 1), hash_integers(seed, first + 2)


def get_mask_index(key: Scalar, node: Scalar, feature: Scalar, mask_count: Scalar, feature_count: Scalar) -> Scalar:
    """The flat index in `feature_masks` that says whether `node` may split on `feature`: a random mask, rotated."""
    bits = hash_integers(key, node)
    return bits % mask_count * feature_count + (feature + bits // mask_count) % feature_count


def get_sketch_sign(key: Scalar, output: Scalar) -> Scalar:
    """A sketch assigns the outputs to its channels in a random order, and adds each gradient with this sign."""
    return 1 - 2 * (hash_integers(key, output) & 1)


def is_impure(hessian: Scalar, gradient: Scalar, magnitude: Scalar, is_newton: Scalar, by_class: Scalar) -> Scalar:
    """From a node's int64 sums for one output, whether a split could gain anything in it."""
    has_both_signs = xp.where(by_class, (gradient != 0) & (gradient != hessian), xp.abs(gradient) != magnitude)
    return xp.where(is_newton, magnitude != 0, has_both_signs)


def get_score_scale(hessian: Scalar, magnitude: Scalar, by_class: Scalar) -> Scalar:
    """One output's score if all gradients had the same sign, which is the scale of what a split can gain."""
    return xp.where(by_class, magnitude, magnitude * magnitude / (hessian + 1))


def get_tolerance(score_scale: Scalar, magnitude: Scalar, row_count: Scalar) -> Scalar:
    """The rounding error of a node's scores on wide channels. The first two arguments are sums over the outputs."""
    rounding = ROUNDING_ERROR_PER_ROW * row_count / (magnitude + 1)
    return score_scale * xp.where(rounding > RELATIVE_TOLERANCE, rounding, RELATIVE_TOLERANCE)


def get_tie_threshold(score: Scalar, tolerance: Scalar) -> Scalar:
    """The lowest score that ties with `score`."""
    return score - (tolerance + RELATIVE_TOLERANCE * xp.abs(score))


def get_refinement_threshold(best_score: Scalar, tolerance: Scalar) -> Scalar:
    """A bin whose upper bound is below this has no split that ties with `best_score`, even after rounding."""
    return get_tie_threshold(get_tie_threshold(best_score, tolerance), tolerance)


def get_gain(best_score: Scalar, unsplit_score: Scalar, tolerance: Scalar, is_last_level: Scalar) -> Scalar:
    """The gain of a node's best split, 0 if that is within rounding, or −inf if the node is not to be split.

    A split without gain is made above the last level, since its children's splits may gain, as in XOR.
    """
    gain = best_score - unsplit_score
    rounding = tolerance + RELATIVE_TOLERANCE * xp.abs(unsplit_score)
    is_neutral = (gain >= -rounding) & (gain > NO_SCORE)
    without_gain = xp.where(is_last_level, NO_SCORE, xp.where(is_neutral, 0 * tolerance, NO_SCORE))
    return xp.where(gain > rounding, gain, without_gain)


def get_last_left_bin(left_bin: Scalar, right_bin: Scalar, missing_bin: Scalar) -> Scalar:
    """The middle one of the bin boundaries between a node's nearest nonempty bins on each side of a split."""
    return xp.where(right_bin == missing_bin, right_bin, (left_bin + right_bin + 1) // 2) - 1


def compute_quantile_thresholds(total: Scalar, quantile: Scalar) -> tuple[Scalar, Scalar]:
    """A weighted quantile is the mean of the first values whose cumulative weights reach each of these."""
    return total * (quantile * (1 - QUANTILE_TIE)), total * (quantile + QUANTILE_TIE * (1 - quantile))
