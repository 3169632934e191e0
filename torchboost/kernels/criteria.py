"""Split criteria, as formulas: the score of a split candidate, an upper bound within a bin, and the category order.

Every criterion is convex in the sums on the left of the split, and symmetric in the two sides. Its maximum over the
candidates inside a bin is therefore at a vertex of any polygon that contains them, so an exact search can skip most
bins without reading their rows.
"""

import math
from typing import NamedTuple

import torch as xp

from torchboost.kernels.formulas import Formula, Scalar

TINY = 2.0**-100  # keeps divisions and logarithms finite on an empty side
LN2 = math.log(2)

# Criteria of the stump engine. Each takes the fractions of the distribution D in the negative (0) and the positive (1)
# class, on the left of the split and in total, and returns a score from 0 to 1.


def compute_edge(left0: Scalar, left1: Scalar, total0: Scalar, total1: Scalar) -> Scalar:
    """Return r = Σ D·y·G = 2γ of the stump G that is +1 on the left and −1 on the right."""
    return 2 * (left1 - left0) - (total1 - total0)


def score_error(left0: Scalar, left1: Scalar, total0: Scalar, total1: Scalar) -> Scalar:
    """Return 1 − 2ε for the better of the split's two stumps."""
    return xp.abs(compute_edge(left0, left1, total0, total1))


def score_gini(left0: Scalar, left1: Scalar, total0: Scalar, total1: Scalar) -> Scalar:
    """Return 1 − 2·(Gini impurity), which is also 1 minus the squared error of fitting y by its mean on each side."""
    return compute_explained_squares(left0, left1) + compute_explained_squares(total0 - left0, total1 - left1)


def score_entropy(left0: Scalar, left1: Scalar, total0: Scalar, total1: Scalar) -> Scalar:
    """Return 1 minus the conditional entropy of y given the side, in bits."""
    return 1 - (compute_weighted_entropy(left0, left1) + compute_weighted_entropy(total0 - left0, total1 - left1)) / LN2


def compute_explained_squares(weight0: Scalar, weight1: Scalar) -> Scalar:
    return (weight1 - weight0) * (weight1 - weight0) / (xp.abs(weight0) + xp.abs(weight1) + TINY)


def compute_weighted_entropy(weight0: Scalar, weight1: Scalar) -> Scalar:
    return x_log_x(weight0 + weight1) - x_log_x(weight0) - x_log_x(weight1)


def x_log_x(x: Scalar) -> Scalar:
    return x * xp.log(xp.abs(x) + TINY)


CRITERIA = {"error": score_error, "gini": score_gini, "entropy": score_entropy}

# Criteria of the tree engine. Each scores one side of a split for one output, from its quantized sums.


def score_squares(hessian: Scalar, gradient: Scalar) -> Scalar:
    """Return G² / H, which gives the Gini gain on class weights and the Newton gain on the derivatives of a loss."""
    return gradient * gradient * (1 / (hessian + TINY))  # the vertices of a box share their reciprocals


def score_magnitude(hessian: Scalar, gradient: Scalar) -> Scalar:
    """Return the difference between the weights of the two signs, or under SAMME the weight of one class."""
    return xp.abs(gradient)


def score_sign_entropy(hessian: Scalar, gradient: Scalar) -> Scalar:
    """Return the negative entropy of the sign, times the side's weight."""
    return -compute_weighted_entropy((hessian - gradient) / 2, (hessian + gradient) / 2)


def score_class_entropy(hessian: Scalar, gradient: Scalar) -> Scalar:
    """Return one class's term in the negative entropy of the class, times the side's weight."""
    return gradient * xp.log(xp.abs(gradient) / (hessian + TINY) + TINY)


# Upper bounds on the score of the candidates inside a bin. `before` and `after` are the (hessian, gradient) sums of the
# bins on each side, and `inside` is the bin's (hessian, gradient, positive gradient) sums. The bound is returned as two
# terms, for the left side and the right.


def bound_by_box(score_side: Formula, before: Scalar, inside: Scalar, after: Scalar) -> tuple[Scalar, Scalar]:
    """For any rows: the left gets from none to all of the hessian, and from the negative gradients to the positive."""
    hessian, gradient, positive = inside
    zero = hessian * 0
    high = xp.maximum(
        score_vertex(score_side, before, inside, after, zero, positive),
        score_vertex(score_side, before, inside, after, hessian, positive),
    )
    negative = gradient - positive
    low = xp.maximum(
        score_vertex(score_side, before, inside, after, zero, negative),
        score_vertex(score_side, before, inside, after, hessian, negative),
    )
    return xp.maximum(high, low), zero


def bound_by_parallelogram(score_side: Formula, before: Scalar, inside: Scalar, after: Scalar) -> tuple[Scalar, Scalar]:
    """For class weights: the left gets no rows, all rows, only the positive rows, or only the others."""
    hessian, gradient, positive = inside
    zero = hessian * 0
    ends = xp.maximum(
        score_vertex(score_side, before, inside, after, zero, zero),
        score_vertex(score_side, before, inside, after, hessian, gradient),
    )
    positives = score_vertex(score_side, before, inside, after, positive, positive)
    others = score_vertex(score_side, before, inside, after, hessian - positive, gradient - positive)
    return xp.maximum(ends, xp.maximum(positives, others)), zero


def bound_by_overlap(score_side: Formula, before: Scalar, inside: Scalar, after: Scalar) -> tuple[Scalar, Scalar]:
    """For a score that is monotonic in a side's rows: both sides get the whole bin."""
    return score_side(before[0] + inside[0], before[1] + inside[1]), score_side(
        after[0] + inside[0], after[1] + inside[1]
    )


def score_vertex(
    score_side: Formula, before: Scalar, inside: Scalar, after: Scalar, hessian: Scalar, gradient: Scalar
) -> Scalar:
    """Return the score of a split that puts `hessian` and `gradient` of the bin's sums on the left."""
    left = score_side(before[0] + hessian, before[1] + gradient)
    return left + score_side(after[0] + (inside[0] - hessian), after[1] + (inside[1] - gradient))


def combine_by_sum(accumulated: Scalar, score: Scalar) -> Scalar:
    return accumulated + score


def combine_by_max(accumulated: Scalar, score: Scalar) -> Scalar:
    return xp.maximum(accumulated, score)


class Criterion(NamedTuple):
    """A criterion of the tree engine. A split's score is the sum of the scores of its two sides."""

    score_side: Formula  # scores one output of one side. An output in which the node has no rows may be omitted
    bound_bin: Formula  # bounds the score inside a bin
    combine: Formula = combine_by_sum  # reduces a side's scores over the outputs, starting from 0


NEWTON = Criterion(score_squares, bound_by_box)
GINI = Criterion(score_squares, bound_by_parallelogram)
# For outputs whose targets are ±1.
SIGNED_CRITERIA = {
    "error": Criterion(score_magnitude, bound_by_parallelogram),
    "gini": GINI,
    "entropy": Criterion(score_sign_entropy, bound_by_parallelogram),
}
# For gradient buffers that are by class, as under SAMME.
CLASS_CRITERIA = {
    "error": Criterion(score_magnitude, bound_by_overlap, combine_by_max),
    "gini": GINI,
    "entropy": Criterion(score_class_entropy, bound_by_parallelogram),
}

# The order of a categorical feature's bins. For a convex score of one hessian and one gradient, the best subset of the
# categories is a prefix of their order by gradient / hessian.

VARIANCE_TIE_RATIO = 1 - 1e-9  # an output whose spread is at least this fraction of the largest ties with it


def compute_category_key(hessian: Scalar, gradient: Scalar) -> Scalar:
    """Return the sort key of a category from its float sums. A tie goes to the lower bin."""
    return gradient / (hessian + TINY)


def compute_category_variance(hessian: Scalar, gradient: Scalar, overall: Scalar, penalty: Scalar) -> Scalar:
    """Return a category's term in the weighted variance of one output's keys around the `overall` key.

    With several outputs, the categories are sorted by the keys of the first output with the largest variance.
    """
    return (gradient - hessian * overall) * (gradient - hessian * overall) / (hessian + penalty + 1)
