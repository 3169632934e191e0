"""The built-in losses, as formulas (see `kernels.formulas`) that return a row's loss, hessian and negative gradient.

Each takes a score, its target, the row's log Σ exp(score) over the outputs, and the loss's parameter. A classification
target is ±1. Two classes have one score F, which represents the pair (−F, F), so the log-odds are 2F.
"""

import torch as xp

from torchboost.kernels.backend import Loss
from torchboost.kernels.formulas import Scalar

MAX_EXPONENT = 700.0  # exp overflows a float64 just above 709


def compute_exponential_loss(score: Scalar, sign: Scalar, log_sum: Scalar, shift: Scalar) -> tuple[Scalar, ...]:
    """exp(−y·F), divided by exp(`shift`) to keep it in range. It equals its hessian, which is AdaBoost's weight."""
    exponent = -sign * score - shift
    loss = xp.exp(xp.where(exponent < MAX_EXPONENT, exponent, MAX_EXPONENT))
    return loss, loss, sign * loss


def compute_logistic_loss(score: Scalar, sign: Scalar, log_sum: Scalar, max_step: Scalar) -> tuple[Scalar, ...]:
    """−ln σ(2·y·F). The hessian has a lower limit that keeps a row's Newton step within `max_step`."""
    log_odds = 2 * sign * score
    odds = xp.exp(-xp.abs(log_odds))  # of the less likely class
    loss = xp.where(odds < 1e-8, odds, xp.log(1 + odds)) + xp.where(log_odds < 0, -log_odds, 0.0)
    max_probability = 1 / (1 + odds)
    magnitude = 2 * max_probability * xp.where(log_odds < 0, 1.0, odds)
    hessian = xp.maximum(4 * odds * max_probability * max_probability, magnitude / max_step)
    return loss, hessian, sign * magnitude


def compute_multinomial_loss(score: Scalar, sign: Scalar, log_sum: Scalar, max_step: Scalar) -> tuple[Scalar, ...]:
    """−ln of the softmax at the row's class. The hessian is diagonal, and limited as in `compute_logistic_loss`."""
    probability = xp.exp(score - log_sum)
    gradient = xp.where(sign > 0, 1 - probability, -probability)
    hessian = xp.maximum(probability * (1 - probability), xp.abs(gradient) / max_step)
    return xp.where(sign > 0, log_sum - score, 0.0), hessian, gradient


def compute_squared_loss(score: Scalar, target: Scalar, log_sum: Scalar, parameter: Scalar) -> tuple[Scalar, ...]:
    """Half of the squared residual."""
    residual = target - score
    return residual * residual / 2, 1 + 0 * score, residual


def compute_pinball_loss(score: Scalar, target: Scalar, log_sum: Scalar, quantile: Scalar) -> tuple[Scalar, ...]:
    """The loss that `quantile` minimizes. Its second derivative is 0, so every row gets a hessian of 1."""
    gradient = xp.where(target > score, quantile, xp.where(target < score, quantile - 1, 0.0))
    return gradient * (target - score), 1 + 0 * score, gradient


def compute_absolute_loss(score: Scalar, target: Scalar, log_sum: Scalar, quantile: Scalar) -> tuple[Scalar, ...]:
    """The absolute residual, which is twice the pinball loss. `quantile` must be 0.5."""
    loss, hessian, gradient = compute_pinball_loss(score, target, log_sum, quantile)
    return 2 * loss, hessian, 2 * gradient


def compute_huber_loss(score: Scalar, target: Scalar, log_sum: Scalar, delta: Scalar) -> tuple[Scalar, ...]:
    """Quadratic for residuals up to `delta`, and linear beyond. Every row gets a hessian of 1."""
    gradient = xp.minimum(xp.maximum(target - score, -delta), delta)
    return gradient * (target - score - gradient / 2), 1 + 0 * score, gradient


EXPONENTIAL_LOSS = Loss(compute_exponential_loss)


def get_log_loss(class_count: int) -> Loss:
    return Loss(compute_logistic_loss) if class_count == 2 else Loss(compute_multinomial_loss, softmax=True)
