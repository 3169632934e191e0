"""What AdaBoost on stumps and on trees have in common: the leaf value rules, the stopping rule and the error bounds.

In the notation of docs/derivation.md, D is the distribution of weights over the rows, ε is a learner's error under D,
γ = ½ − ε is its edge, α is its estimator weight, and Z is the factor by which its round multiplies the loss.

The functions of `Scalar` arguments are formulas (see `kernels.formulas`), so they serve the two sides of a stump as
scalars and the leaves of a tree as arrays. Weights are passed as logarithms, because ε can underflow a float64.
"""

import math

import numpy as np
import torch
import torch as xp
from torch import Tensor

from torchboost.boosting.loop import CHANCE, CONTINUE, PERFECT, History
from torchboost.kernels.formulas import Scalar

LOG_ZERO = float("-inf")
# The optimal α of a perfect learner is infinite. It gets the largest margin that the earlier learners can reach plus
# this much, which puts σ(2F) within a rounding error of 0 or 1.
PERFECT_MARGIN = 18.0

METRIC_NAMES = ("epsilon", "alpha", "z", "bound", "bound_exp", "train_error", "exp_loss")
# Indices into a round's report. MARGIN_BOUND is the running sum of each round's largest absolute leaf value.
# ERROR_WEIGHT is the sample weight of the rows with margin ≤ 0, and LOG_LOSS_SUM the logarithm of the summed loss,
# both after the round.
MARGIN_BOUND, LOG_EPSILON, ALPHA, LOG_Z, LOG_Z_BOUND, ERROR_WEIGHT, LOG_LOSS_SUM, REPORT_SIZE = range(8)


def compute_discrete_leaf(
    log_negative: Scalar, log_positive: Scalar, predicts_positive: Scalar, log_odds: Scalar, smoothing: Scalar
) -> Scalar:
    """Discrete AdaBoost (Freund and Schapire): the leaf value is ±α, with α = ½·ln((1 − ε)/ε)."""
    alpha = log_odds / 2
    edge = (xp.exp(log_positive) - xp.exp(log_negative)) / 2
    return xp.where(predicts_positive, alpha, -alpha), xp.where(predicts_positive, edge, -edge)


def compute_real_leaf(
    log_negative: Scalar, log_positive: Scalar, predicts_positive: Scalar, log_odds: Scalar, smoothing: Scalar
) -> Scalar:
    """Real AdaBoost: the leaf value is half of the leaf's own log-odds, which minimizes its term of Z."""
    _, edge = compute_gentle_leaf(log_negative, log_positive, predicts_positive, log_odds, smoothing)
    return xp.log((xp.exp(log_positive) + smoothing) / (xp.exp(log_negative) + smoothing)) / 2, edge


def compute_gentle_leaf(
    log_negative: Scalar, log_positive: Scalar, predicts_positive: Scalar, log_odds: Scalar, smoothing: Scalar
) -> Scalar:
    """Gentle AdaBoost: the leaf value is its weighted mean of y, which is one Newton step toward Real AdaBoost's."""
    weight = xp.exp(log_positive) + xp.exp(log_negative)
    mean = (xp.exp(log_positive) - xp.exp(log_negative)) / (weight + 2 * smoothing)
    return mean, weight * xp.abs(mean) / 2


# A rule returns a leaf's value at learning rate 1, and its contribution to the edge γ. It takes the logarithms of the
# leaf's negative and positive fractions of D, the sign that the leaf predicts, and the whole learner's ln((1 − ε)/ε).
LEAF_RULES = {"discrete": compute_discrete_leaf, "real": compute_real_leaf, "gentle": compute_gentle_leaf}


def is_positive_heavier(log_negative: Scalar, log_positive: Scalar, tolerance: Scalar) -> Scalar:
    return log_positive > log_negative + tolerance


def get_round_status(log_epsilon: Scalar, edge: Scalar, tolerance: Scalar) -> Scalar:
    """Return CHANCE for a learner without an edge, PERFECT for one without an error, and otherwise CONTINUE."""
    return xp.where(2 * edge <= tolerance, CHANCE, xp.where(log_epsilon == LOG_ZERO, PERFECT, CONTINUE + 0 * edge))


def finalize_leaf_value(value: Scalar, predicts_positive: Scalar, status: Scalar, margin_bound: Scalar) -> Scalar:
    """Return 0 for a learner at chance, a value that outweighs all earlier rounds for a perfect one, or `value`."""
    decisive_value = margin_bound + PERFECT_MARGIN
    perfect_value = xp.where(predicts_positive, decisive_value, -decisive_value)
    return xp.where(status == CHANCE, 0.0, xp.where(status == PERFECT, perfect_value, value))


def compute_log_z_bound(gamma: Scalar, learning_rate: Scalar) -> Scalar:
    """Return an upper bound on ln Z that holds under every rule. At learning rate 1 it is −2γ²."""
    return -2 * learning_rate * (2 - learning_rate) * gamma * gamma


def log_add_exp(a: Scalar, b: Scalar) -> Scalar:
    difference = xp.where(a == b, 0.0, a) - xp.where(a == b, 0.0, b)  # both may be −inf
    return xp.maximum(a, b) + xp.log(1 + xp.exp(-xp.abs(difference)))


class ErrorBounds:
    """Computes AdaBoost's history from its reports, accumulating the two bounds on the training error.

    The training error is at most min(1, `factor`·exp(`alpha_coefficient`·Σα)·∏Z). With two classes, that is ∏Z.
    """

    def __init__(
        self, weight_total: float, term_count: int = 1, factor: float = 1.0, alpha_coefficient: float = 0.0
    ) -> None:
        self.weight_total = weight_total
        self.term_count = term_count
        self.alpha_coefficient = alpha_coefficient
        self.last_log_bounds = np.full((2, 1), math.log(factor))

    def compute_history(self, reports: Tensor) -> History:
        """Return the metrics of the rounds in `reports`, which must follow those of the previous call."""
        _, log_epsilon, alpha, log_z, log_z_bound, error_weight, log_loss_sum = reports.numpy()
        log_factors = [log_z + self.alpha_coefficient * alpha, log_z_bound]
        log_bounds = np.hstack([self.last_log_bounds, log_factors]).cumsum(1)
        self.last_log_bounds = log_bounds[:, -1:]
        bound, bound_exp = np.exp(np.minimum(log_bounds[:, 1:], 0))
        train_error = error_weight / self.weight_total
        exp_loss = np.exp(log_loss_sum - math.log(self.weight_total * self.term_count))
        metrics = np.exp(log_epsilon), alpha, np.exp(log_z), bound, bound_exp, train_error, exp_loss
        return dict(zip(METRIC_NAMES, map(torch.from_numpy, metrics), strict=True))
