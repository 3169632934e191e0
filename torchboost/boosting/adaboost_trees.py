"""AdaBoost on the leaves of trees or of custom learners, for any number of classes.

With K > 2 classes, discrete AdaBoost is SAMME: a row has one weight, and a leaf predicts one class. Real and Gentle
AdaBoost are AdaBoost.MH: a row has a weight for each class against the rest, and a leaf has a value for each class.

The weights D are the hessians of the exponential loss, so updating the scores and the gradients also updates D. The
functions of `Scalar` arguments are `LeafStep` formulas. Their (leaves, outputs) tables `log_negative` and
`log_positive` hold the logarithms of each leaf's fractions of D, by the sign of y.
"""

import math
from functools import cache
from typing import NamedTuple

import torch
import torch as xp
from torch import Tensor

from torchboost import kernels
from torchboost.boosting.adaboost import (
    LEAF_RULES,
    LOG_LOSS_SUM,
    LOG_Z,
    LOG_ZERO,
    MARGIN_BOUND,
    METRIC_NAMES,
    REPORT_SIZE,
    ErrorBounds,
    compute_discrete_leaf,
    compute_log_z_bound,
    finalize_leaf_value,
    get_round_status,
    is_positive_heavier,
    log_add_exp,
)
from torchboost.boosting.evaluation import LossEvaluator
from torchboost.boosting.gradient_boosting import backtrack_step
from torchboost.boosting.loop import CHANCE, CONTINUE, BoostingLoop, GradientLearner, History
from torchboost.boosting.losses import EXPONENTIAL_LOSS
from torchboost.boosting.scores import LossState
from torchboost.kernels.backend import LeafStep
from torchboost.kernels.buffers import ERROR_TOTAL, LOSS_TOTAL, TOTAL_COUNT, is_by_class
from torchboost.kernels.criteria import CLASS_CRITERIA, SIGNED_CRITERIA
from torchboost.kernels.formulas import Formula, Scalar, bind_globals
from torchboost.kernels.reference.gradients import get_scores_and_targets
from torchboost.kernels.stump_formulas import LIMB, combine_limbs
from torchboost.learners.custom import LABEL_LINK
from torchboost.learners.protocols import NEEDS_HOST, CustomOutputs, GradientGrower, LearnerEnsemble, Leaves
from torchboost.learners.rows import FeatureMatrix, WeightedRows
from torchboost.learners.tree_grower import TreeObjective

ALGORITHM_LINKS = {"discrete": LABEL_LINK, "real": "log_odds", "gentle": "mean_label"}
LOG_MIN_EPSILON = -16 * math.log(2)  # below 2⁻¹⁶, an ε computed from a tree's sums has lost too many digits
# The state vector holds the status, the margin bound, ln ε, α, ln Z, the bound on ln Z, and the loss's shift.
STATE_SIZE = 7

compute_leaf = compute_discrete_leaf  # `bind_leaf_rule` substitutes the rule of the fit


class AdaBoostStepSettings(NamedTuple):
    """The `settings` vector of the formulas."""

    learning_rate: float
    smoothing: float
    tolerance: float
    other_class_count: float  # K − 1 under SAMME, and otherwise 1
    log_initial_loss: float  # the logarithm of the summed loss before the first round


class StepFormulas(NamedTuple):
    """The formulas that depend on the leaf rule, bound to one rule."""

    from_predictions: Formula
    from_sums: Formula
    from_log_weights: Formula


class TreeAdaBoost:
    """Discrete, Real or Gentle AdaBoost, as `algorithm` names it, on trees or custom learners."""

    metric_names = METRIC_NAMES
    report_size = REPORT_SIZE
    record_size = STATE_SIZE + TOTAL_COUNT
    restart_period = 1

    def __init__(
        self, rows: WeightedRows, algorithm: str, criterion: str, learning_rate: float, smoothing: float
    ) -> None:
        is_samme = algorithm == "discrete" and rows.class_count > 2
        other_class_count = rows.class_count - 1 if is_samme else 1
        term_count = 1 if is_samme else rows.output_count
        criteria = CLASS_CRITERIA if is_samme else SIGNED_CRITERIA
        self.link = ALGORITHM_LINKS[algorithm]
        self.objective = TreeObjective(criteria[criterion], penalty=0.0, has_distribution=True, can_record=True)
        self.formulas = bind_leaf_rule(LEAF_RULES[algorithm])
        self.backend = kernels.get_backend(rows.y.device)
        self.settings = AdaBoostStepSettings(
            learning_rate, smoothing, rows.tolerance, other_class_count, math.log(rows.weight_total * term_count)
        )
        self.bounds = ErrorBounds(
            rows.weight_total,
            term_count,
            factor=max(1, term_count / 2),
            alpha_coefficient=(other_class_count - 1) / (other_class_count + 1),
        )

        self.bias = torch.zeros(rows.output_count, dtype=torch.float64, device="cpu")
        self.score_state = LossState(rows, self.bias, EXPONENTIAL_LOSS, 0.0, term_count, by_class=is_samme)
        self.state = self.score_state.buffers.totals.new_zeros(STATE_SIZE)
        self.step_settings = self.state.new_tensor(self.settings)
        # The loss reads its shift from the last element of the state.
        self.buffers = self.score_state.buffers._replace(loss_parameter=self.state[-1:])
        self.score_state.buffers = self.buffers

    def create_evaluator(self, x: Tensor, rows: WeightedRows) -> LossEvaluator:
        return LossEvaluator(x, rows, self.score_state, self.bias, loss_name="exp_loss")

    def restore_state(self, matrix: FeatureMatrix, learners: LearnerEnsemble, reports: Tensor) -> None:
        self.score_state.restore_scores(matrix, learners, self.bias)
        log_initial_loss = self.settings.log_initial_loss
        previous_log_loss = reports[LOG_LOSS_SUM, -2] if learners.rounds > 1 else log_initial_loss
        self.state[1] = reports[MARGIN_BOUND, -1]
        self.state[-1] = choose_shift(previous_log_loss, reports[LOG_Z, -1], log_initial_loss)

    def extract_reports(self, records: Tensor) -> Tensor:
        states, totals = records.split([STATE_SIZE, TOTAL_COUNT])
        log_loss_sums = states[-1] + totals[LOSS_TOTAL].log()
        return torch.stack([*states[1:-1], totals[ERROR_TOTAL], log_loss_sums])

    def compute_history(self, reports: Tensor) -> History:
        return self.bounds.compute_history(reports)

    def create_loop(self, grower: GradientGrower) -> BoostingLoop[GradientLearner, Tensor]:
        self.grower = grower
        self.score_state.compute_gradients(self.buffers)
        return BoostingLoop(grower, self)

    def compute_step(self, learner: GradientLearner) -> tuple[Tensor, tuple[Tensor]]:
        if isinstance(learner, CustomOutputs):
            return self._scale_custom_outputs(learner), (self.state,)
        self._run_leaf_step(self.formulas.from_sums, learner, learner.hessians, learner.gradients)
        if not self.grower.uses_device_graph and self.state.tolist()[0] == NEEDS_HOST:
            log_weights = compute_leaf_log_weights(self.score_state, learner.get_leaf_of_row(), len(learner.values))
            self._run_leaf_step(self.formulas.from_log_weights, learner, *log_weights)
        return learner.values, (self.state,)

    def update_weights(self, learner: GradientLearner, leaf_values: Tensor) -> tuple[Tensor]:
        self.grower.update_scores(leaf_values, EXPONENTIAL_LOSS)
        return (self.buffers.totals,)

    def _run_leaf_step(self, formula: Formula, leaves: Leaves, *tables: Tensor) -> None:
        vectors = self.step_settings, self.buffers.totals, self.state
        self.backend.run_leaf_step(LeafStep(formula, tables, vectors, leaves.leaf_count, leaves.values, self.state))

    def _scale_custom_outputs(self, learner: CustomOutputs) -> Tensor:
        """Return a custom classifier's outputs times α, or a regressor's outputs halved until they lower the loss."""
        log_weights = compute_leaf_log_weights(self.score_state, learner.leaf_of_row, len(learner.outputs))
        log_negative, log_positive = (table.cpu() for table in log_weights)
        predicts_positive = learner.outputs > 0
        valid_mask = torch.ones_like(predicts_positive)
        vectors = self.step_settings.cpu(), self.buffers.totals.cpu(), self.state.cpu()

        def lowers_loss(values: Tensor) -> bool:
            return bool(compute_log_z(log_negative, log_positive, values) < -self.settings.tolerance)

        if self.link == LABEL_LINK:
            values, state = self.formulas.from_predictions(
                log_negative, log_positive, predicts_positive, LOG_ZERO, valid_mask, *vectors
            )
        else:
            values = backtrack_step(learner.outputs * self.settings.learning_rate, lowers_loss)
            status = values.new_tensor(CONTINUE if values.any() else CHANCE)
            log_epsilon = log_sum_exp(torch.where(predicts_positive, log_negative, log_positive))
            summary = status, log_epsilon, compute_log_z(log_negative, log_positive, values)
            values, state = finish_step(
                values, log_negative, log_positive, predicts_positive, valid_mask, summary, *vectors
            )
        self.state.copy_(torch.stack(state))
        return torch.as_tensor(values)


def compute_tree_step(
    log_negative: Scalar, log_positive: Scalar, predicts_positive: Scalar, log_min_epsilon: Scalar, valid_mask: Scalar,
    settings: Scalar, totals: Scalar, state: Scalar,
) -> tuple[Scalar, Scalar]:  # fmt: skip
    """Compute ε and the leaf values, given the sign or the class that each leaf predicts."""
    learning_rate, smoothing, tolerance, other_class_count, _log_initial_loss = settings
    log_epsilon = log_sum_exp(xp.where(predicts_positive, log_negative, log_positive))
    log_accuracy = log_sum_exp(xp.where(predicts_positive, log_positive, log_negative))
    log_odds = log_accuracy - log_epsilon + xp.log(other_class_count)
    values, edges = compute_leaf(log_negative, log_positive, predicts_positive, log_odds, smoothing)
    gamma = xp.sum(edges)

    edge = gamma + (0.5 - 1 / (other_class_count + 1))  # random guessing has an accuracy of 1/K
    is_negated = (other_class_count == 1) & (edge < 0)  # the negation of such a learner is better than chance
    status = get_round_status(
        xp.where(is_negated, log_accuracy, log_epsilon), xp.where(is_negated, -edge, edge), tolerance
    )
    values = finalize_leaf_value(learning_rate * values, predicts_positive ^ is_negated, status, state[1])
    status = xp.where(log_epsilon < log_min_epsilon, NEEDS_HOST, status)
    # SAMME's α is larger by ½·ln(K − 1), which can raise ln Z by as much.
    log_z_bound = compute_log_z_bound(gamma, learning_rate) + learning_rate * xp.log(other_class_count) / 2
    summary = status, log_epsilon, log_z_bound
    return finish_step(
        values, log_negative, log_positive, predicts_positive, valid_mask, summary, settings, totals, state
    )


def finish_step(
    values: Scalar, log_negative: Scalar, log_positive: Scalar, predicts_positive: Scalar, valid_mask: Scalar,
    summary: Scalar, settings: Scalar, totals: Scalar, state: Scalar,
) -> tuple[Scalar, Scalar]:  # fmt: skip
    """Compute α and Z, and return the leaf values and the new state. After the fit has ended, the values are 0."""
    _learning_rate, _smoothing, _tolerance, other_class_count, log_initial_loss = settings
    status, log_epsilon, log_z_bound = summary
    is_running = (state[0] == CONTINUE) | (state[0] == NEEDS_HOST)
    is_applied = is_running & (status != NEEDS_HOST) & (status != CHANCE)
    values = xp.where(valid_mask & is_applied, values, 0.0)

    # α is the mean absolute leaf value under D.
    alpha = xp.sum((xp.exp(log_negative) + xp.exp(log_positive)) * xp.where(predicts_positive, values, -values))
    margin_bound = state[1] + xp.max(xp.abs(values))
    # SAMME's scores sum to 0, which makes exp(−F) the loss that it minimizes.
    values = values - xp.where(other_class_count > 1, xp.sum(values, 1)[:, None] / (other_class_count + 1), 0.0)
    log_z = compute_log_z(log_negative, log_positive, values)
    shift = xp.where(is_applied, choose_shift(state[6] + xp.log(totals[0]), log_z, log_initial_loss), state[6])
    fit_status = xp.where(is_running, status, state[0])
    return values, (fit_status, margin_bound, log_epsilon, alpha, log_z, log_z_bound, shift)


def compute_log_z(log_negative: Scalar, log_positive: Scalar, values: Scalar) -> Scalar:
    """Return the logarithm of Z = Σ D·exp(−y·value)."""
    return log_add_exp(log_sum_exp(log_negative + values), log_sum_exp(log_positive - values))


def choose_shift(log_loss: Scalar, log_z: Scalar, log_initial_loss: Scalar) -> Scalar:
    """Return a shift that gives the next weights, exp(−y·F − shift), a mean near 1.

    It is rounded to a multiple of 1/8, so that it does not depend on the order in which the loss was summed.
    """
    return xp.floor(8 * (log_loss + log_z - log_initial_loss) + 0.5) / 8


def log_sum_exp(logarithms: Scalar) -> Scalar:
    maximum = xp.max(logarithms)
    offset = xp.where(maximum > LOG_ZERO, maximum, 0.0)
    return offset + xp.log(xp.sum(xp.exp(logarithms - offset)))


def choose_predictions(log_negative: Scalar, log_positive: Scalar, settings: Scalar) -> Scalar:
    """Return whether each leaf predicts +1. Under SAMME, only the first of a leaf's heaviest classes is true."""
    _learning_rate, _smoothing, tolerance, other_class_count, _log_initial_loss = settings
    columns = xp.cumsum(xp.where(log_positive == log_positive, 1, 0), 1) - 1
    log_heaviest = xp.sum(xp.where(columns == xp.argmax(log_positive, 1)[:, None], log_positive, 0.0), 1)[:, None]
    is_tied = ~is_positive_heavier(log_positive, log_heaviest, tolerance)
    is_first = is_tied & (xp.cumsum(xp.where(is_tied, 1, 0), 1) == 1)
    return xp.where(other_class_count > 1, is_first, is_positive_heavier(log_negative, log_positive, tolerance))


def compute_step_from_sums(
    hessians: Scalar, gradients: Scalar, valid_mask: Scalar, settings: Scalar, totals: Scalar, state: Scalar
) -> tuple[Scalar, Scalar]:
    """Compute a round from the leaves' sums of D and D·y. If ε is too small for those, the status is NEEDS_HOST."""
    total = 2 * xp.sum(hessians)
    log_negative = xp.log((hessians - gradients) / total)
    log_positive = xp.log((hessians + gradients) / total)
    predictions = choose_predictions(log_negative, log_positive, settings)
    return compute_tree_step(
        log_negative, log_positive, predictions, LOG_MIN_EPSILON, valid_mask, settings, totals, state
    )


def compute_step_from_log_weights(
    log_negative: Scalar, log_positive: Scalar, valid_mask: Scalar, settings: Scalar, totals: Scalar, state: Scalar
) -> tuple[Scalar, Scalar]:
    """Compute a round from the result of `compute_leaf_log_weights`, which is accurate for any ε."""
    log_negative = xp.where(valid_mask, log_negative, LOG_ZERO)
    log_positive = xp.where(valid_mask, log_positive, LOG_ZERO)
    predictions = choose_predictions(log_negative, log_positive, settings)
    return compute_tree_step(log_negative, log_positive, predictions, LOG_ZERO, valid_mask, settings, totals, state)


@cache
def bind_leaf_rule(leaf_rule: Formula) -> StepFormulas:
    """Return the step formulas under one of `LEAF_RULES`."""
    tree_step = bind_globals(compute_tree_step, compute_leaf=leaf_rule)
    return StepFormulas(
        from_predictions=tree_step,
        from_sums=bind_globals(compute_step_from_sums, compute_tree_step=tree_step),
        from_log_weights=bind_globals(compute_step_from_log_weights, compute_tree_step=tree_step),
    )


def compute_leaf_log_weights(score_state: LossState, leaf_of_row: Tensor, leaf_count: int) -> tuple[Tensor, Tensor]:
    """Compute `log_negative` and `log_positive` from the scores. Under SAMME, all of a class's weight is positive.

    Unlike the sums that a tree is grown on, these are accurate for weights of any size. Each term is divided by the
    largest in its cell and summed as two integer limbs, so the order of summation does not matter.
    """
    buffers = score_state.buffers
    rows = score_state.rows
    output_count = rows.output_count
    scores, signs = get_scores_and_targets(buffers)
    log_sample_weights = rows.log_sample_weights if len(rows.sample_weights) else 0
    exponents = (log_sample_weights - signs * scores).flatten()
    if is_by_class(buffers):
        outputs = buffers.targets.long()
    else:
        outputs = torch.arange(output_count, device=scores.device)[:, None]
    cells = (((signs > 0) * leaf_count + leaf_of_row) * output_count + outputs).flatten()
    cell_count = 2 * leaf_count * output_count

    maxima = exponents.new_full((cell_count,), -torch.inf).scatter_reduce_(0, cells, exponents, "amax")
    terms = (exponents - maxima[cells]).exp_().mul_(LIMB)
    high = cells.new_zeros(cell_count).index_add_(0, cells, terms.long())
    low = cells.new_zeros(cell_count).index_add_(0, cells, (terms.frac() * LIMB).long())
    log_sums = combine_limbs(maxima, high.double(), low.double())
    log_negative, log_positive = (log_sums - log_sums.logsumexp(0)).view(2, leaf_count, output_count)
    return log_negative, log_positive
