"""AdaBoost on two-class stumps: the algorithm of docs/derivation.md.

`compute_stump_step` computes ε, α and Z, and `StumpAdaBoost.update_weights`, just above it, updates D. The stump engine
stores the weights. It records a round once and replays it without Python, so a round never branches on a value.
"""

import math
from functools import cache

import torch
import torch as xp
from torch import Tensor

from torchboost.boosting.adaboost import (
    LEAF_RULES,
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
from torchboost.boosting.evaluation import StumpEvaluator
from torchboost.boosting.loop import CHANCE, CONTINUE, BoostingLoop, History
from torchboost.boosting.scores import MarginState
from torchboost.kernels.formulas import Formula, Scalar, bind_globals
from torchboost.kernels.stump_tables import StumpSplit
from torchboost.learners.predictor import EnsemblePredictor
from torchboost.learners.protocols import LearnerEnsemble
from torchboost.learners.rows import FeatureMatrix, WeightedRows
from torchboost.learners.stump_grower import RESTART_ROUNDS, StumpGrower

type StumpStep = tuple[Scalar, ...]  # the result of `compute_stump_step`, which starts with the two leaf values

compute_leaf = compute_discrete_leaf  # `bind_leaf_rule` substitutes the rule of the fit


class StumpAdaBoost:
    """Discrete, Real or Gentle AdaBoost, as `algorithm` names it, on two classes and stumps."""

    metric_names = METRIC_NAMES
    report_size = REPORT_SIZE
    record_size = 1 + REPORT_SIZE  # the status, then the report
    restart_period = RESTART_ROUNDS

    def __init__(self, rows: WeightedRows, algorithm: str, learning_rate: float, smoothing: float) -> None:
        self.score_state = MarginState(rows)
        self.bias = torch.zeros(1, dtype=torch.float64, device="cpu")
        self.bounds = ErrorBounds(rows.weight_total)
        self.leaf_rule = LEAF_RULES[algorithm]
        self.step_settings = learning_rate, smoothing, rows.tolerance
        self.initial_margin_bound = 0.0
        self.initial_log_weight_total = math.log(rows.weight_total)

    def create_evaluator(self, x: Tensor, rows: WeightedRows) -> StumpEvaluator:
        return StumpEvaluator(x, rows)

    def restore_state(self, matrix: FeatureMatrix, learners: LearnerEnsemble, reports: Tensor) -> None:
        rows = self.score_state.rows
        scores = matrix.gather_rows(EnsemblePredictor(learners, self.bias).predict_sequentially(matrix.x), rows)
        torch.mul(scores[:, 0], rows.get_targets(), out=self.score_state.margins)
        self.initial_margin_bound = float(reports[MARGIN_BOUND, -1])
        self.initial_log_weight_total = float(self.score_state.compute_log_weights().logsumexp(0))

    def extract_reports(self, records: Tensor) -> Tensor:
        return records[1:]

    def compute_history(self, reports: Tensor) -> History:
        return self.bounds.compute_history(reports)

    def create_loop(self, grower: StumpGrower) -> BoostingLoop[StumpSplit, StumpStep]:
        """Compile the step for the engine of `grower`, and return the loop over `grower` and this algorithm."""
        self.engine = grower.engine
        self.compiled_step = self.engine.fuse_formula(bind_leaf_rule(self.leaf_rule))
        self.engine_settings = tuple(map(self.engine.create_scalar, self.step_settings))
        self.status = self.engine.create_scalar(CONTINUE)
        self.margin_bound = self.engine.create_scalar(self.initial_margin_bound)
        return BoostingLoop(grower, self)

    def compute_step(self, stump: StumpSplit) -> tuple[StumpStep, tuple[Scalar, ...]]:
        step = self.compiled_step(*stump.log_fractions, *self.engine_settings, self.status, self.margin_bound)
        self.status, self.margin_bound = step[2:4]
        return step, step[2:]

    def update_weights(self, stump: StumpSplit, step: StumpStep) -> tuple[Scalar, ...]:
        """D ← D·exp(−y·value) / Z, where a row's value is that of its leaf: ±α for discrete AdaBoost."""
        left_value, right_value, _status, _margin_bound, _log_epsilon, _alpha, log_z, _log_z_bound = step
        return self.engine.update_weights(stump, left_value, right_value, log_z)


def compute_stump_step(
    left_negative: Scalar, left_positive: Scalar, right_negative: Scalar, right_positive: Scalar,
    learning_rate: Scalar, smoothing: Scalar, tolerance: Scalar, previous_status: Scalar, margin_bound: Scalar,
) -> tuple[Scalar, ...]:  # fmt: skip
    """Compute a round from the logarithms of the four fractions of D. After the fit has ended, leaf values are 0."""
    # ε is the weight of the lighter class on each side.
    left_is_positive = is_positive_heavier(left_negative, left_positive, tolerance)
    right_is_positive = is_positive_heavier(right_negative, right_positive, tolerance)
    left_error = xp.where(left_is_positive, left_negative, left_positive)
    right_error = xp.where(right_is_positive, right_negative, right_positive)
    log_epsilon = log_add_exp(left_error, right_error)

    # For discrete AdaBoost, the leaf values are ±α = ±½·ln((1 − ε)/ε), and γ = ½ − ε.
    log_odds = xp.log(1 - xp.exp(log_epsilon)) - log_epsilon
    left, left_edge = compute_leaf(left_negative, left_positive, left_is_positive, log_odds, smoothing)
    right, right_edge = compute_leaf(right_negative, right_positive, right_is_positive, log_odds, smoothing)
    gamma = left_edge + right_edge
    status = xp.where(previous_status == CONTINUE, get_round_status(log_epsilon, gamma, tolerance), CHANCE)
    left = finalize_leaf_value(learning_rate * left, left_is_positive, status, margin_bound)
    right = finalize_leaf_value(learning_rate * right, right_is_positive, status, margin_bound)

    # α is the mean absolute leaf value under D, and Z = Σ D·exp(−y·value).
    alpha = xp.abs(right) + (xp.exp(left_negative) + xp.exp(left_positive)) * (xp.abs(left) - xp.abs(right))
    left_log_z = log_add_exp(left_negative + left, left_positive - left)
    right_log_z = log_add_exp(right_negative + right, right_positive - right)
    log_z = log_add_exp(left_log_z, right_log_z)

    fit_status = xp.where(previous_status == CONTINUE, status, previous_status)
    next_bound = margin_bound + xp.maximum(xp.abs(left), xp.abs(right))
    return left, right, fit_status, next_bound, log_epsilon, alpha, log_z, compute_log_z_bound(gamma, learning_rate)


@cache
def bind_leaf_rule(leaf_rule: Formula) -> Formula:
    """Return `compute_stump_step` under one of `LEAF_RULES`."""
    return bind_globals(compute_stump_step, compute_leaf=leaf_rule)
