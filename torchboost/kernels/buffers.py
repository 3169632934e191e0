"""The scores of a set of rows, and the derivatives of a loss at those scores.

A model has one output, or one per class. `gradients` holds negative gradients, so that gradient / hessian is the Newton
step. For AdaBoost the hessian is the weight D, and the gradient is D·y.

Under SAMME a row has derivatives for its true class only. `hessians` and `gradients` then have one row instead of one
per output, and the buffers are said to be *by class*.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

# The entries of `GradientBuffers.totals`. Each is a sum over the rows, weighted by the sample weights.
LOSS_TOTAL = 0
ERROR_TOTAL = 1  # of the rows whose class does not have a higher score than every other class
SQUARED_ERROR_TOTAL = 2  # of target − score, with one output
HESSIAN_TOTAL = 3
GRADIENT_TOTAL = 4  # of the absolute values
TOTAL_COUNT = 5


class GradientBuffers[A](NamedTuple):
    """The arrays are updated in place, so that a recorded round finds them at fixed addresses."""

    scores: A  # (outputs, rows) float64
    targets: A  # (rows,) float64: with one output ±1 or a value to predict, with more the class index
    sample_weights: A  # (rows,) float64, or empty if all are 1
    hessians: A  # (outputs or 1, rows) float64, times the sample weights
    gradients: A  # likewise
    totals: A  # (TOTAL_COUNT,) float64
    loss_parameter: A  # (1,) float64: the last argument of the loss formula, such as Huber's δ


def create_buffers(
    targets: Tensor, sample_weights: Tensor, initial_scores: Tensor, by_class: bool, loss_parameter: float
) -> GradientBuffers[Tensor]:
    scores = initial_scores.to(targets.device)[:, None].repeat(1, len(targets))
    hessians, gradients = targets.new_zeros(2, 1 if by_class else len(scores), len(targets))
    totals = targets.new_zeros(TOTAL_COUNT)
    parameter = targets.new_full((1,), loss_parameter)
    return GradientBuffers(scores, targets, sample_weights, hessians, gradients, totals, parameter)


def create_scratch_buffers(buffers: GradientBuffers[Tensor], scores: Tensor) -> GradientBuffers[Tensor]:
    """Return buffers in which a loss can be evaluated at `scores` without changing `buffers`."""
    hessians, gradients, totals = map(torch.empty_like, (buffers.hessians, buffers.gradients, buffers.totals))
    return buffers._replace(scores=scores, hessians=hessians, gradients=gradients, totals=totals)


def is_by_class(buffers: GradientBuffers[Any]) -> bool:
    return len(buffers.hessians) < len(buffers.scores)
