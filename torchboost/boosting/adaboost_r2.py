"""Drucker's AdaBoost.R2, with reweighting instead of resampling.

A row's loss, from 0 to 1, replaces the indicator of a misclassification, so ε is the mean loss under D. The model
predicts the median of its learners' predictions, weighted by α.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from torchboost.boosting.adaboost import PERFECT_MARGIN
from torchboost.boosting.evaluation import MedianEvaluator
from torchboost.boosting.gradient_boosting import MIN_POSITIVE, compute_mean_target
from torchboost.boosting.loop import CHANCE, CONTINUE, FIRST_AT_CHANCE, PERFECT, BoostingLoop, GradientLearner, History
from torchboost.boosting.scores import MarginState
from torchboost.kernels.buffers import GRADIENT_TOTAL, HESSIAN_TOTAL, create_buffers
from torchboost.kernels.criteria import NEWTON
from torchboost.learners.custom import CustomOutputs
from torchboost.learners.predictor import EnsemblePredictor
from torchboost.learners.protocols import GradientGrower, LearnerEnsemble, Leaves
from torchboost.learners.rows import FeatureMatrix, WeightedRows
from torchboost.learners.tree_grower import TreeObjective

# Each is a function of a row's absolute error divided by the round's largest.
R2_LOSSES: dict[str, Callable[[Tensor], Tensor]] = {
    "linear": lambda error: error,
    "square": torch.square,
    "exponential": lambda error: -torch.expm1(-error),
}
MIN_ROW_WEIGHT = 1e-15  # the lower limit on D in the hessians, so that every leaf has a mean
RELATIVE_ERROR_TOLERANCE = 2.0**-50  # errors below this fraction of the largest target are rounding errors


class AdaBoostR2:
    """AdaBoost.R2 under one of `R2_LOSSES`. A round branches with `torch.where`, so it reads nothing from the device.

    With `centers_targets`, learners are fitted to the targets minus their mean, which keeps a tree's sums small.
    """

    metric_names = ("epsilon", "alpha", "z")
    report_size = 3
    record_size = 4  # the status, then the report
    restart_period = 1
    link = "value"
    objective = TreeObjective(NEWTON, penalty=0.0, has_distribution=True, can_record=True)

    def __init__(self, rows: WeightedRows, loss: str, learning_rate: float, centers_targets: bool) -> None:
        self.score_state = MarginState(rows)
        self.loss = R2_LOSSES[loss]
        self.learning_rate = learning_rate
        self.bias = torch.zeros(1, dtype=torch.float64, device="cpu")
        self.target_offset = float(compute_mean_target(rows)) if centers_targets else 0.0
        self.buffers = create_buffers(rows.get_targets(), rows.sample_weights, self.bias, False, 0.0)
        self.error_tolerance = RELATIVE_ERROR_TOLERANCE * float(rows.y.abs().max())
        self.state = self.buffers.totals.new_zeros(self.record_size)
        self.alpha_sum = self.state.new_zeros(())
        self.distribution = torch.empty_like(self.buffers.targets)

    def create_evaluator(self, x: Tensor, rows: WeightedRows) -> MedianEvaluator:
        return MedianEvaluator(x, rows)

    def restore_state(self, matrix: FeatureMatrix, learners: LearnerEnsemble, reports: Tensor) -> None:
        self.score_state.margins.zero_()
        self.alpha_sum.zero_()
        alphas = reports[1].to(self.state.device)
        predictor = EnsemblePredictor(learners, self.bias)
        for predictions, alpha in zip(predictor.predict_each(matrix.x), alphas, strict=True):
            errors = (self.buffers.targets - matrix.gather_rows(predictions, self.score_state.rows)[:, 0]).abs_()
            self._update_margins(self._compute_losses(errors, errors.max()), alpha)

    def extract_reports(self, records: Tensor) -> Tensor:
        return records[1:]

    def compute_history(self, reports: Tensor) -> History:
        return dict(zip(self.metric_names, reports, strict=True))

    def create_loop(self, grower: GradientGrower) -> BoostingLoop[GradientLearner, Tensor]:
        self._compute_gradients()
        return BoostingLoop(grower, self)

    def compute_step(self, learner: GradientLearner) -> tuple[Tensor, tuple[Tensor]]:
        """The leaf values are the learner's unscaled predictions, and α is its weight in the median."""
        if isinstance(learner, CustomOutputs):
            leaf_of_row, values = learner
        else:
            leaf_of_row = learner.get_leaf_of_row()
            values = self._compute_leaf_means(learner, leaf_of_row)
        errors = values[:, 0].to(leaf_of_row.device).index_select(0, leaf_of_row).sub_(self.buffers.targets).abs_()
        max_error = errors.max()
        losses = self._compute_losses(errors, max_error)
        epsilon = (self.distribution * losses).sum().clamp_(min=MIN_POSITIVE)

        previous_status = self.state[0]
        is_perfect = max_error <= self.error_tolerance
        chance_status = torch.where(self.alpha_sum > 0, CHANCE, FIRST_AT_CHANCE)
        status = torch.where(1 - 2 * epsilon <= self.score_state.rows.tolerance, chance_status, CONTINUE)
        status = torch.where(previous_status == CONTINUE, torch.where(is_perfect, PERFECT, status), previous_status)

        alpha = torch.where(status == CONTINUE, self.learning_rate * ((1 - epsilon) / epsilon).log() / 2, 0)
        z = self._update_margins(losses, alpha).neg_().exp_().mul_(self.distribution).sum()
        alpha = torch.where(is_perfect, self.alpha_sum + PERFECT_MARGIN, alpha)
        torch.stack([status, epsilon * ~is_perfect, alpha, torch.where(status == CONTINUE, z, 1)], out=self.state)
        return values, (self.state,)

    def update_weights(self, learner: GradientLearner, leaf_values: Tensor) -> tuple[()]:
        self._compute_gradients()
        return ()

    def _compute_losses(self, errors: Tensor, max_error: Tensor) -> Tensor:
        return self.loss(errors.div_(max_error.clamp(min=MIN_POSITIVE)))

    def _update_margins(self, losses: Tensor, alpha: Tensor) -> Tensor:
        """Add α·(1 − 2·loss) to each row's margin, and return those increments in place of `losses`."""
        increments = losses.mul_(-2 * alpha).add_(alpha)
        self.score_state.margins += increments
        self.alpha_sum += alpha
        return increments

    def _compute_gradients(self) -> None:
        """Compute D. The hessians are D scaled to the total sample weight, and the gradients are hessian · target."""
        buffers = self.buffers
        weight_total = self.score_state.rows.weight_total
        self.score_state.compute_distribution(out=self.distribution)
        torch.clamp(self.distribution, min=MIN_ROW_WEIGHT, out=buffers.hessians[0]).mul_(weight_total)
        torch.sub(buffers.targets, self.target_offset, out=buffers.gradients[0]).mul_(buffers.hessians[0])
        buffers.totals[HESSIAN_TOTAL].fill_(weight_total)
        buffers.totals[GRADIENT_TOTAL] = buffers.gradients.abs().sum()

    def _compute_leaf_means(self, leaves: Leaves, leaf_of_row: Tensor) -> Tensor:
        """Return the leaves' weighted means, refined once so that a leaf of equal targets gets exactly their value."""
        means = self.target_offset + leaves.gradients / leaves.hessians
        deviations = means[:, 0].index_select(0, leaf_of_row).sub_(self.buffers.targets).mul_(self.buffers.hessians[0])
        return torch.sub(means, leaves.sum_by_leaf(deviations) / leaves.hessians, out=leaves.values)
