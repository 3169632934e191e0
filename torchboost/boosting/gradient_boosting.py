"""Gradient boosting and LogitBoost: fit a learner to the gradients of a loss, and take a Newton step in each leaf.

As everywhere in the package, `gradients` holds negative gradients, so a Newton step is gradient / hessian. The
functions of `Scalar` arguments are `LeafStep` formulas. Their state vector holds the round status and α, which is the
mean absolute leaf value weighted by the hessians.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
import torch as xp
from torch import Tensor

from torchboost import kernels
from torchboost.boosting.evaluation import LossEvaluator
from torchboost.boosting.loop import CHANCE, CONTINUE, PERFECT, BoostingLoop, GradientLearner, History
from torchboost.boosting.losses import EXPONENTIAL_LOSS, compute_squared_loss, get_log_loss
from torchboost.boosting.metrics import get_error_metric_name
from torchboost.boosting.scores import GradientFunction, LossState
from torchboost.kernels.backend import LeafStep, Loss
from torchboost.kernels.buffers import LOSS_TOTAL, TOTAL_COUNT, create_scratch_buffers
from torchboost.kernels.criteria import NEWTON
from torchboost.kernels.formulas import Formula, Scalar
from torchboost.learners.custom import CustomOutputs
from torchboost.learners.protocols import GradientGrower, LearnerEnsemble, Leaves
from torchboost.learners.rows import FeatureMatrix, WeightedRows
from torchboost.learners.tree_grower import TreeObjective

INFINITY = float("inf")
MIN_POSITIVE = torch.finfo(torch.float64).tiny
MAX_BACKTRACKING_STEPS = 30
MEAN_LOSS = 2  # its index in a round's report

# Limits on the working response, which is a row's Newton step in log-odds. LogitBoost's is from Friedman, Hastie and
# Tibshirani. That of gradient boosting is wide enough for the large steps that a rare class needs.
LOGITBOOST_MAX_RESPONSE = 4.0
GRADIENT_BOOSTING_MAX_RESPONSE = 64.0

# A fit has diverged if its training loss exceeds these multiples of the initial loss. The log loss can spike to 17
# times its initial value and still converge, so the limit during a fit is wider than the one at its end.
MAX_TRANSIENT_LOSS_RATIO = 100.0
MAX_FINAL_LOSS_RATIO = 2.0
DIVERGENCE_MESSAGE = (
    "The fit has diverged; lower learning_rate, or raise l2, min_leaf_rows or GradientBoosting's row_share."
)


class NewtonStepSettings(NamedTuple):
    """The `settings` vector of the formulas."""

    learning_rate: float
    penalty: float
    max_step: float
    centering: float  # 1 if each leaf's values must sum to 0, and otherwise 0
    output_count: float
    tolerance: float
    is_sampled: float  # rows or features are sampled in each round
    is_classifier: float


class GradientDescent:
    """Gradient boosting on `loss`, which is a built-in loss or a function that fills in gradient buffers.

    `term_count` is as in `LossState`. If `bound_factor` is given, the mean loss times it bounds the training error.
    """

    report_size = 3  # α, the error rate or RMSE, and the mean loss
    record_size = 2 + TOTAL_COUNT + 1  # the state, the totals and the loss's parameter
    restart_period = 1
    link = "value"
    max_step = math.inf

    def __init__(
        self,
        rows: WeightedRows,
        loss: Loss | GradientFunction,
        loss_parameter: float,
        bias: Tensor,
        learning_rate: float,
        l2: float,
        term_count: int = 1,
        bound_factor: float | None = None,
    ) -> None:
        self.built_in_loss = loss if isinstance(loss, Loss) else None
        self.loss_parameter = loss_parameter
        self.bias = bias
        self.learning_rate = learning_rate
        self.penalty = l2 / rows.weight_scale
        self.bound_factor = bound_factor
        self.score_state = LossState(rows, bias, loss, loss_parameter, term_count)
        self.buffers = self.score_state.buffers
        self.backend = kernels.get_backend(rows.y.device)
        self.state = self.buffers.totals.new_zeros(2)
        self.initial_loss: float | None = None  # the mean loss of `bias` alone
        self.initial_loss_parameter = loss_parameter
        self.metric_names: tuple[str, ...] = ("alpha", f"train_{get_error_metric_name(rows.class_count > 0)}", "loss")
        if bound_factor is not None:
            self.metric_names += ("bound",)

    @property
    def objective(self) -> TreeObjective:
        return TreeObjective(NEWTON, self.penalty, has_distribution=False, can_record=self.built_in_loss is not None)

    def create_evaluator(self, x: Tensor, rows: WeightedRows) -> LossEvaluator:
        return LossEvaluator(x, rows, self.score_state, self.bias, loss_parameter=self.loss_parameter)

    def restore_state(self, matrix: FeatureMatrix, learners: LearnerEnsemble, reports: Tensor) -> None:
        self.compute_gradients()
        self._record_initial_loss()
        self.score_state.restore_scores(matrix, learners, self.bias)

    def extract_reports(self, records: Tensor) -> Tensor:
        _status, alpha, *totals, loss_parameter = records
        loss_total, _, _, hessian_total, gradient_total = totals
        if not (loss_total + hessian_total + gradient_total).isfinite().all():
            raise ValueError(DIVERGENCE_MESSAGE)
        metrics = self.score_state.compute_metrics(torch.stack(totals))
        return torch.stack([alpha, *metrics, loss_parameter][: self.report_size])

    def compute_history(self, reports: Tensor) -> History:
        metrics = list(reports)
        if self.bound_factor is not None:
            metrics.append((self.bound_factor * reports[MEAN_LOSS]).clamp(max=1))
        return dict(zip(self.metric_names, metrics, strict=True))

    def create_loop(self, grower: GradientGrower) -> BoostingLoop[GradientLearner, Tensor]:
        self.grower = grower
        rows = self.score_state.rows
        settings = NewtonStepSettings(
            learning_rate=self.learning_rate,
            penalty=self.penalty,
            max_step=self.max_step,
            centering=self.link == "centred",
            output_count=rows.output_count,
            tolerance=rows.tolerance,
            is_sampled=grower.uses_sampling,
            is_classifier=rows.class_count > 0,
        )
        self.step_settings = self.state.new_tensor(settings)
        self.compute_gradients()
        if self.initial_loss is None:
            self._record_initial_loss()
        return BoostingLoop(grower, self)

    def compute_step(self, learner: GradientLearner) -> tuple[Tensor, tuple[Tensor]]:
        if isinstance(learner, CustomOutputs):
            return self._scale_custom_outputs(learner.outputs), (self.state,)
        self.set_leaf_values(learner)
        return learner.values, (self.state,)

    def update_weights(self, learner: GradientLearner, leaf_values: Tensor) -> tuple[Tensor, Tensor]:
        self.grower.update_scores(leaf_values, self.built_in_loss)
        if self.built_in_loss is None:
            self.compute_gradients()
        return self.buffers.totals, self.buffers.loss_parameter

    def compute_gradients(self) -> None:
        self.score_state.compute_gradients(self.buffers)

    def set_leaf_values(self, leaves: Leaves) -> None:
        """Fill in `leaves.values` and the state."""
        self._run_leaf_step(compute_newton_step, leaves)

    def shrink_leaf_values(self, leaves: Leaves, values: Tensor) -> None:
        """Do what `set_leaf_values` does, for a subclass that has computed the `values` at learning rate 1."""
        self._run_leaf_step(apply_shrinkage, leaves, values.contiguous())

    def compute_custom_step_size(self) -> float:
        """Return the initial factor on the outputs of a custom learner, which is fitted to gradient / hessian."""
        return 1.0

    def get_comparable_losses(self, reports: Tensor) -> Tensor:
        """Return each round's training loss, on the scale of `initial_loss`."""
        return reports[MEAN_LOSS]

    def require_convergence(self, reports: Tensor, is_finished: bool) -> None:
        """Raise a ValueError if the training loss in the `reports` of all rounds is far above the initial loss."""
        losses = self.get_comparable_losses(reports)
        if not len(losses) or not self.initial_loss:
            return
        ratios = 1 + (losses - self.initial_loss) / abs(self.initial_loss)  # a custom loss may be negative
        has_diverged = ratios > MAX_TRANSIENT_LOSS_RATIO
        if is_finished and ratios[-1] > MAX_FINAL_LOSS_RATIO:
            has_diverged[-1] = True
        if has_diverged.any():
            index = int(has_diverged.byte().argmax())
            raise ValueError(
                f"{DIVERGENCE_MESSAGE} The training loss rose from {self.initial_loss:.3g} to"
                f" {float(losses[index]):.3g} in {index + 1} rounds."
            )

    def _run_leaf_step(self, formula: Formula, leaves: Leaves, *extra_tables: Tensor) -> None:
        tables = *extra_tables, leaves.hessians, leaves.gradients
        vectors = self.step_settings, self.buffers.totals, self.state
        self.backend.run_leaf_step(LeafStep(formula, tables, vectors, leaves.leaf_count, leaves.values, self.state))

    def _record_initial_loss(self) -> None:
        _, self.initial_loss = self.score_state.compute_metrics(self.buffers.totals.cpu()).tolist()
        self.initial_loss_parameter = float(self.buffers.loss_parameter)

    def _scale_custom_outputs(self, outputs: Tensor) -> Tensor:
        """Return a custom learner's (rows, outputs) `outputs`, scaled so that they lower the loss."""
        buffers = self.buffers
        loss_total, error_total, _, hessian_total, gradient_total = buffers.totals.tolist()

        def lowers_loss(values: Tensor) -> bool:
            scores = buffers.scores + values.T.to(buffers.scores.device)
            trial = create_scratch_buffers(buffers, scores.contiguous())
            self.score_state.compute_gradients(trial)
            return float(trial.totals[LOSS_TOTAL]) < loss_total

        values = backtrack_step(outputs * (self.learning_rate * self.compute_custom_step_size()), lowers_loss)
        alpha = float((buffers.hessians.T.cpu() * values.abs()).sum()) / max(hessian_total, MIN_POSITIVE)
        status = CONTINUE if values.any() else CHANCE
        classifies_all_correctly = self.score_state.rows.class_count > 0 and error_total == 0
        if gradient_total == 0 or (status == CHANCE and classifies_all_correctly):
            status = PERFECT
        self.state.copy_(self.state.new_tensor([status, alpha]))
        return values


class LogLossDescent(GradientDescent):
    """LogitBoost, or gradient boosting on the log loss. `max_response` limits a row's Newton step in log-odds."""

    def __init__(self, rows: WeightedRows, bias: Tensor, learning_rate: float, l2: float, max_response: float) -> None:
        class_count = rows.class_count
        max_step = max_response / 2 if class_count == 2 else max_response
        # A misclassified row's class has a probability of at most ½, so its loss is at least ln 2.
        bound_factor = 1 / math.log(2)
        super().__init__(rows, get_log_loss(class_count), max_step, bias, learning_rate, l2, bound_factor=bound_factor)
        self.max_step = max_step
        if class_count > 2:
            self.link = "centred"
            # Each class's step assumes that the other scores are fixed, which overshoots by K/(K − 1).
            self.learning_rate = learning_rate * (class_count - 1) / class_count


def compute_newton_step(
    hessians: Scalar, gradients: Scalar, valid_mask: Scalar, settings: Scalar, totals: Scalar, state: Scalar
) -> tuple[Scalar, Scalar]:
    """Give each leaf the value that minimizes the loss's quadratic approximation plus ½·penalty·value²."""
    _learning_rate, penalty, max_step, centering, output_count, _tolerance, _is_sampled, _is_classifier = settings
    values = xp.where(hessians + penalty > 0, gradients / (hessians + penalty), 0.0)
    values = xp.minimum(xp.maximum(values, -max_step), max_step)
    values = values - centering * xp.sum(values, 1)[:, None] / output_count
    return apply_shrinkage(values, hessians, gradients, valid_mask, settings, totals, state)


def apply_shrinkage(
    values: Scalar, hessians: Scalar, gradients: Scalar, valid_mask: Scalar,
    settings: Scalar, totals: Scalar, state: Scalar,
) -> tuple[Scalar, Scalar]:  # fmt: skip
    """Return `values` times the learning rate, and the new state. After the fit has ended, the values are 0."""
    learning_rate, _penalty, _max_step, _centering, output_count, tolerance, is_sampled, is_classifier = settings
    loss_total, error_total, _squared_error_total, hessian_total, gradient_total = totals
    values = xp.where(valid_mask, learning_rate * values, 0.0)

    # Without sampling, a single leaf with a negligible value would be found again in every round.
    is_negligible = (xp.sum(xp.abs(gradients)) <= tolerance * gradient_total) | (xp.sum(xp.abs(values)) == 0)
    is_single_leaf = xp.sum(xp.where(valid_mask, 1, 0)) == output_count
    is_stalled = is_single_leaf & is_negligible & (is_sampled == 0) & (gradient_total > 0)
    is_perfect = (gradient_total == 0) | (is_stalled & (is_classifier != 0) & (error_total == 0))
    has_diverged = ~(xp.abs(loss_total + hessian_total + gradient_total) < INFINITY)
    status = xp.where(is_perfect, PERFECT, xp.where(is_stalled | has_diverged, CHANCE, CONTINUE))

    values = xp.where((state[0] != CONTINUE) | is_stalled | has_diverged, 0.0, values)
    hessian_sum = xp.sum(hessians)
    alpha = xp.where(hessian_sum > 0, xp.sum(hessians * xp.abs(values)) / hessian_sum, 0.0)
    return values, (xp.where(state[0] == CONTINUE, status, state[0]), alpha)


def backtrack_step(step: Tensor, lowers_loss: Callable[[Tensor], bool]) -> Tensor:
    """Backtracking line search: halve `step` until it lowers the loss. Return zeros if it never does."""
    for exponent in range(MAX_BACKTRACKING_STEPS):
        candidate = step * 0.5**exponent
        if lowers_loss(candidate):
            return candidate
    return step * 0


def create_logitboost(rows: WeightedRows, learning_rate: float, l2: float) -> GradientDescent:
    bias = torch.zeros(rows.output_count, dtype=torch.float64, device="cpu")
    return LogLossDescent(rows, bias, learning_rate, l2, LOGITBOOST_MAX_RESPONSE)


def create_log_loss_descent(rows: WeightedRows, learning_rate: float, l2: float) -> GradientDescent:
    log_totals = compute_class_totals(rows).log()
    bias = (log_totals - log_totals.mean())[-rows.output_count :]
    return LogLossDescent(rows, bias, learning_rate, l2, GRADIENT_BOOSTING_MAX_RESPONSE)


def create_exponential_descent(rows: WeightedRows, learning_rate: float, l2: float) -> GradientDescent:
    """With more than two classes, the loss is one-vs-rest."""
    totals = compute_class_totals(rows)
    other_totals = (1 - torch.eye(rows.class_count, dtype=torch.float64, device="cpu")) @ totals
    bias = ((totals.log() - other_totals.log()) / 2)[-rows.output_count :]
    return GradientDescent(
        rows,
        EXPONENTIAL_LOSS,
        0.0,
        bias,
        learning_rate,
        l2,
        term_count=rows.output_count,
        bound_factor=rows.class_count / 2,
    )


def create_squared_descent(rows: WeightedRows, learning_rate: float, l2: float) -> GradientDescent:
    return GradientDescent(rows, Loss(compute_squared_loss), 0.0, compute_mean_target(rows), learning_rate, l2)


def compute_class_totals(rows: WeightedRows) -> Tensor:
    """Return each class's total weight, on the CPU. A weighted `bincount` would not be repeatable on a GPU."""
    if not len(rows.sample_weights):
        return rows.y.bincount(minlength=rows.class_count).cpu().double().clamp(min=MIN_POSITIVE)
    totals = torch.stack([(rows.sample_weights * (rows.y == label)).sum() for label in range(rows.class_count)])
    return totals.cpu().clamp(min=MIN_POSITIVE)


def compute_mean_target(rows: WeightedRows) -> Tensor:
    """Return the weighted mean, of shape (1,). It sums offsets from the first target, so equal targets are exact."""
    return (rows.y[:1] + (rows.y - rows.y[0]) @ rows.get_dense_weights() / rows.weight_total).cpu()
