"""The arithmetic of the stump engine, written once for all backends; see `formulas` and `stump_tables`.

The suffixes 0 and 1 denote the negative and the positive class. `scales` is `StumpWeights.scales`.
"""

import torch as xp

from torchboost.kernels.criteria import compute_edge
from torchboost.kernels.formulas import Formula, Scalar

# The quantized total weight just after a rebuild. It may drift by a factor e in either direction, which keeps it
# between 2⁵⁹ and 2⁶²: as precise as int64 allows.
QUANTIZED_TOTAL = 2.0**60.5
# A smaller error has lost too many digits to quantization, and is summed again from the margins.
SMALL_ERROR = 2.0**-8
# That sum is made of two integer limbs of this size, so that it too is independent of the row order.
LIMB = 2.0**31
# Added to a deviation bound in each round, to cover the rounding of the margins and the quantized weights.
DEVIATION_TOLERANCE = 2.0**-30
UNBOUNDED = float("inf")


def quantize_weight(exponent: Scalar) -> Scalar:
    """Scale the weight exp(`exponent`) so that a cast to an integer rounds it to the nearest quantized unit."""
    return xp.exp(exponent) * QUANTIZED_TOTAL + 0.5


def compute_weight_scales(total0: Scalar, total1: Scalar, offset0: Scalar, offset1: Scalar) -> tuple[Scalar, Scalar]:
    """Return `StumpWeights.scales` and `log_total`, from each class's quantized total and offset."""
    ratio = xp.exp(offset0 - offset1)
    total = total0 + ratio * total1
    scale0, scale1 = 1 / total, ratio / total
    return (scale0, scale1, scale0 * total0, scale1 * total1), xp.log(total / QUANTIZED_TOTAL) - offset0


def score_split(criterion: Formula, left0: Scalar, left1: Scalar, scales: Scalar) -> Scalar:
    """Evaluate `criterion` on each class's quantized weight on the left of a split."""
    return criterion(scales[0] * left0, scales[1] * left1, scales[2], scales[3])


def compute_split_edge(left0: Scalar, left1: Scalar, scales: Scalar) -> Scalar:
    return score_split(compute_edge, left0, left1, scales)


def compute_log_fractions(
    prefix0: Scalar, prefix1: Scalar, total0: Scalar, total1: Scalar, scales: Scalar
) -> tuple[Scalar, ...]:
    """Return the four `StumpSplit.log_fractions`, and whether the error is below SMALL_ERROR."""
    left0, left1 = scales[0] * prefix0, scales[1] * prefix1
    right0, right1 = scales[0] * (total0 - prefix0), scales[1] * (total1 - prefix1)
    is_small_error = xp.minimum(left0, left1) + xp.minimum(right0, right1) < SMALL_ERROR
    return xp.log(left0), xp.log(left1), xp.log(right0), xp.log(right1), is_small_error


def combine_limbs(max_exponent: Scalar, high: Scalar, low: Scalar) -> Scalar:
    """Return log Σ exp(e) from the sums of the two limbs of exp(e − max_exponent)·LIMB. An empty sum gives −inf."""
    return max_exponent + xp.log(xp.where(high > 0, high + low / LIMB, LIMB) / LIMB)


def is_left_smaller(position: Scalar, row_count: Scalar) -> Scalar:
    """Return whether an update changes the quantized weights on the left. All ranks must agree on the side."""
    return 2 * position < row_count


def shift_offset(offset: Scalar, step: Scalar, log_total: Scalar) -> tuple[Scalar, Scalar]:
    """Return a class's offset after its margins on the larger side change by `step`, and whether it was reset."""
    needs_rebuild = xp.abs(offset + step + log_total) > 1
    return xp.where(needs_rebuild, -log_total, offset + step), needs_rebuild


def compute_drift_factors(large_step: Scalar, log_z: Scalar, scales: Scalar) -> tuple[Scalar, ...]:
    """Describe how an update changes D on the larger side, given the scales before the update.

    Returns the factor on the negative class; its ratio to the factor on the positive class; for each class, the D that
    one former quantized unit now has; and a rounding tolerance. A large step magnifies rounding errors, so its
    tolerance is infinite, which invalidates all deviation bounds.
    """
    is_small_step = xp.abs(large_step) + xp.abs(log_z) < 1
    factor0 = xp.exp(xp.where(is_small_step, large_step - log_z, 0.0))
    factor1 = xp.exp(xp.where(is_small_step, -large_step - log_z, 0.0))
    tolerance = xp.where(is_small_step, DEVIATION_TOLERANCE + 0 * factor0, UNBOUNDED)
    return factor0, factor0 / factor1, factor0 * scales[0], factor1 * scales[1], tolerance


def update_deviation_bound(
    bound: Scalar, class_ratio: Scalar, sums: Scalar, old_sums: Scalar, scales: Scalar, drift_factors: Scalar
) -> tuple[Scalar, Scalar, Scalar]:
    """Return a bin's new `deviation_bounds` and `class_ratios` entries, and its deviation bound under the current D.

    A candidate's deviation is the bin's Σ D·y on its left minus that on its right, so it changes by at most the total
    change of weight. The larger side's step scales a whole class, and later steps mostly cancel it, so only the net
    ratio between the classes matters. Apart from that step, all the weights of a class change in the same direction,
    so the change of the bin's sum is their total change.
    """
    factor0, factor_ratio, old_scale0, old_scale1, tolerance = drift_factors
    mass0, mass1 = scales[0] * sums[0], scales[1] * sums[1]
    class_ratio = class_ratio * factor_ratio
    change = xp.abs(mass0 - old_scale0 * old_sums[0]) + class_ratio * xp.abs(mass1 - old_scale1 * old_sums[1])
    bound = bound * factor0 + change + tolerance
    current_bound = xp.minimum(bound + xp.abs(1 - class_ratio) * mass1, mass0 + mass1)
    is_in_range = xp.abs(1 - class_ratio) < 0.5
    return xp.where(is_in_range, bound, current_bound), xp.where(is_in_range, class_ratio, 1.0), current_bound


def compute_score_bound(criterion: Formula, prefix: Scalar, sums: Scalar, scales: Scalar, deviation: Scalar) -> Scalar:
    """Return an upper bound on the score inside a bin, from each class's quantized weight before it and in it.

    The left fractions of any candidate lie in the box between the bin's two ends, without the two corners where the
    edge would exceed `deviation`. A convex criterion is largest at a vertex of that hexagon. Two of the vertices are
    the bin's ends, which the caller scores.
    """
    scale0, scale1, total0, total1 = scales
    start0, start1 = scale0 * prefix[0], scale1 * prefix[1]
    mass0, mass1 = scale0 * sums[0], scale1 * sums[1]
    end0, end1 = start0 + mass0, start1 + mass1
    trim = xp.minimum((mass0 + mass1 - deviation) / 2, xp.minimum(mass0, mass1))
    upper = xp.maximum(criterion(start0, end1 - trim, total0, total1), criterion(start0 + trim, end1, total0, total1))
    lower = xp.maximum(criterion(end0 - trim, start1, total0, total1), criterion(end0, start1 + trim, total0, total1))
    return xp.maximum(upper, lower)


def compute_deviation(start_edge: Scalar, end_edge: Scalar, edge: Scalar) -> Scalar:
    """Return the distance of a candidate's edge from the mean of the edges at its bin's two ends."""
    return xp.abs(edge - (start_edge + end_edge) / 2)
