"""Gradient boosting on the absolute, quantile and Huber losses (Friedman 2001).

These have no useful hessian. A tree is fitted to their gradients, and each leaf then minimizes the loss itself, through
a quantile of its residuals.
"""

import torch
from torch import Tensor

from torchboost import kernels
from torchboost.boosting.evaluation import LossEvaluator
from torchboost.boosting.gradient_boosting import GradientDescent
from torchboost.boosting.loop import GradientLearner
from torchboost.boosting.losses import compute_absolute_loss, compute_huber_loss, compute_pinball_loss
from torchboost.kernels.backend import Loss
from torchboost.kernels.buffers import GRADIENT_TOTAL, LOSS_TOTAL
from torchboost.kernels.formulas import Formula
from torchboost.learners.protocols import LearnerEnsemble, Leaves
from torchboost.learners.rows import FeatureMatrix, WeightedRows

QUANTIZED_WEIGHT_TOTAL = 2.0**62  # integer weights have the same cumulative sums in any order of summation


class QuantileDescent(GradientDescent):
    """A leaf's value is the `quantile` of its residuals, which is the median for the absolute loss."""

    def __init__(self, rows: WeightedRows, formula: Formula, quantile: float, learning_rate: float, l2: float) -> None:
        self.quantile = quantile
        weight_scale = QUANTIZED_WEIGHT_TOTAL / rows.weight_total
        self.quantized_weights = (rows.get_dense_weights() * weight_scale).long().clamp_(min=1)
        backend = kernels.get_backend(rows.y.device)
        bias = backend.compute_quantiles(rows.get_targets(), self.quantized_weights, None, 1, quantile)
        super().__init__(rows, Loss(formula), quantile, bias.cpu(), learning_rate, l2)

    def set_leaf_values(self, leaves: Leaves) -> None:
        quantiles = self.compute_leaf_quantiles(leaves, leaves.get_leaf_of_row(), self.compute_residuals())
        self.shrink_leaf_values(leaves, quantiles[:, None])

    def compute_custom_step_size(self) -> float:
        """The gradients are dimensionless, so the step size supplies the scale of the residuals."""
        totals = self.buffers.totals.tolist()
        return float(totals[LOSS_TOTAL] / totals[GRADIENT_TOTAL]) if totals[GRADIENT_TOTAL] else 0.0

    def compute_residuals(self) -> Tensor:
        return self.buffers.targets - self.buffers.scores[0]

    def compute_leaf_quantiles(self, leaves: Leaves, leaf_of_row: Tensor, residuals: Tensor) -> Tensor:
        weights = self.quantized_weights * leaves.is_sampled if len(leaves.is_sampled) else self.quantized_weights
        return self.backend.compute_quantiles(residuals, weights, leaf_of_row, len(leaves.values), self.quantile)


class HuberDescent(QuantileDescent):
    """The loss is quadratic up to δ, which each round sets to the `delta_quantile` of the absolute residuals."""

    report_size = 4  # δ is last

    def __init__(self, rows: WeightedRows, delta_quantile: float, learning_rate: float, l2: float) -> None:
        super().__init__(rows, compute_huber_loss, 0.5, learning_rate, l2)
        self.delta_quantile = delta_quantile
        self.metric_names += ("delta",)

    def create_evaluator(self, x: Tensor, rows: WeightedRows) -> LossEvaluator:
        return LossEvaluator(x, rows, self.score_state, self.bias, parameter_name="delta")

    def restore_state(self, matrix: FeatureMatrix, learners: LearnerEnsemble, reports: Tensor) -> None:
        super().restore_state(matrix, learners, reports)
        self.buffers.loss_parameter.fill_(reports[-1, -1])

    def set_leaf_values(self, leaves: Leaves) -> None:
        """Take one step from each leaf's median toward its Huber estimate of location."""
        residuals = self.compute_residuals()
        leaf_of_row = leaves.get_leaf_of_row()
        delta = self.buffers.loss_parameter
        medians = self.compute_leaf_quantiles(leaves, leaf_of_row, residuals)
        deviations = residuals.sub_(medians.index_select(0, leaf_of_row)).clamp_(-delta, delta)
        if len(self.buffers.sample_weights):
            deviations *= self.buffers.sample_weights
        means = torch.where(leaves.hessians > 0, leaves.sum_by_leaf(deviations) / leaves.hessians, 0)
        self.shrink_leaf_values(leaves, medians[:, None] + means)

    def update_weights(self, learner: GradientLearner, leaf_values: Tensor) -> tuple[Tensor, Tensor]:
        self.grower.update_scores(leaf_values, None)
        self.compute_gradients()
        return self.buffers.totals, self.buffers.loss_parameter

    def compute_gradients(self) -> None:
        magnitudes = self.compute_residuals().abs_()
        # Residuals of 0 are excluded. Otherwise a target that is mostly 0 would give δ = 0, and no gradient.
        weights = self.quantized_weights * (magnitudes > 0)
        delta = self.backend.compute_quantiles(magnitudes, weights, None, 1, self.delta_quantile)
        self.buffers.loss_parameter.copy_(delta)
        super().compute_gradients()

    def compute_custom_step_size(self) -> float:
        return 1.0

    def get_comparable_losses(self, reports: Tensor) -> Tensor:
        """The loss of an outlier is proportional to δ, which may grow while the fit improves."""
        return super().get_comparable_losses(reports) * self.initial_loss_parameter / reports[-1]


def create_quantile_descent(
    rows: WeightedRows, learning_rate: float, l2: float, quantile: float = 0.5
) -> QuantileDescent:
    return QuantileDescent(rows, compute_pinball_loss, quantile, learning_rate, l2)


def create_absolute_descent(rows: WeightedRows, learning_rate: float, l2: float) -> QuantileDescent:
    return QuantileDescent(rows, compute_absolute_loss, 0.5, learning_rate, l2)


def create_huber_descent(rows: WeightedRows, learning_rate: float, l2: float, quantile: float = 0.9) -> HuberDescent:
    return HuberDescent(rows, quantile, learning_rate, l2)
