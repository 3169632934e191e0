"""The boosting loop, and the protocols that an algorithm implements to run in it.

The results of a round take three forms:

- Its *record* is the scalars that the algorithm returns while the round runs. The first is the round status.
- Its *report* is the part of the record that a model saves, from which the algorithm can resume.
- Its *history* entries are the named metrics that users see. They are computed from the reports.
"""

from typing import Any, NamedTuple, Protocol

from torch import Tensor

from torchboost.kernels.buffers import GradientBuffers
from torchboost.kernels.formulas import Scalar
from torchboost.learners.custom import CustomOutputs
from torchboost.learners.protocols import GradientGrower, Grower, LearnerEnsemble, Leaves
from torchboost.learners.rows import FeatureMatrix, WeightedRows
from torchboost.learners.tree_grower import TreeObjective

History = dict[str, Tensor]  # from a metric's name to a float64 CPU tensor with one value per round

# Round statuses. They are floats because compiled formulas compute them. Any but CONTINUE ends the fit.
# A grower handles the status `protocols.NEEDS_HOST` itself, by repeating the round.
CONTINUE = 0.0
PERFECT = 1.0  # the learner makes no error on the training rows, and is added
CHANCE = 2.0  # the learner is no better than chance, and is discarded
FIRST_AT_CHANCE = 3.0  # the learner is no better than chance, but is added because the model has no other


class ScoreState(Protocol):
    """The current scores of the training rows."""

    rows: WeightedRows

    def compute_margins(self) -> Tensor:
        """Return the margin of each row."""

    def compute_distribution(self) -> Tensor:
        """Return D, the rows' weights for the next round, which sum to 1."""


class Evaluator(Protocol):
    """Keeps the scores of rows that are not trained on, and computes the algorithm's metrics on them."""

    @property
    def metric_names(self) -> tuple[str, ...]: ...

    def compute_margins(self) -> Tensor:
        """Return the margin of each row."""

    def evaluate(self, learners: LearnerEnsemble, history: History) -> Tensor:
        """Add the next `learners` to the scores, and return the (metrics, rounds) values after each of them.

        `history` is the algorithm's history for the same rounds.
        """


class Algorithm(Protocol):
    """The part of a boosting algorithm that does not depend on the type of its weak learner."""

    bias: Tensor  # (outputs,) float64 on the CPU: the scores before the first round

    @property
    def metric_names(self) -> tuple[str, ...]:
        """Names of the metrics that `compute_history` returns."""

    @property
    def record_size(self) -> int:
        """Number of scalars in a round's record."""

    @property
    def report_size(self) -> int:
        """Number of scalars in a round's report."""

    @property
    def restart_period(self) -> int:
        """A fit can be resumed exactly after any multiple of this number of rounds."""

    @property
    def score_state(self) -> ScoreState: ...

    def create_evaluator(self, x: Tensor, rows: WeightedRows) -> Evaluator:
        """Return an evaluator for `rows`, whose features are `x`."""

    def restore_state(self, matrix: FeatureMatrix, learners: LearnerEnsemble, reports: Tensor) -> None:
        """Restore the state after the first rounds of a fit, from their learners and (report_size, rounds) reports."""

    def extract_reports(self, records: Tensor) -> Tensor:
        """Convert (record_size, rounds) records to (report_size, rounds) reports."""

    def compute_history(self, reports: Tensor) -> History:
        """Return the metrics of the rounds in `reports`, which must follow those of the previous call."""


class RoundAlgorithm[Weak, Values](Algorithm, Protocol):
    """An algorithm for weak learners of type `Weak`, whose leaf values have type `Values`."""

    def compute_step(self, learner: Weak, /) -> tuple[Values, tuple[Scalar, ...]]:
        """Return the leaf values, and the first part of the record."""

    def update_weights(self, learner: Weak, leaf_values: Values, /) -> tuple[Scalar, ...]:
        """Add `leaf_values` to the scores and reweight the rows. Return the rest of the record."""


class BatchResult(NamedTuple):
    """The result of a batch of consecutive rounds."""

    learners: LearnerEnsemble
    reports: Tensor  # (report_size, rounds)
    status: float  # of the last round that ran


class BoostingLoop[Weak, Values]:
    """Runs rounds in which `grower` fits a weak learner and `algorithm` adds it to the model."""

    def __init__(self, grower: Grower[Weak, Values], algorithm: RoundAlgorithm[Weak, Values]) -> None:
        self.grower = grower
        self.algorithm = algorithm
        self.completed_rounds = 0

    def run_round(self) -> tuple[Scalar, ...]:
        """Perform F ← F + α·G, and return the round's record followed by the description of its learner.

        It reads none of the values that it passes on, so a backend can record it once and replay it without Python.
        """
        learner = self.grower.grow()  # G: the best learner under the weights D
        leaf_values, summary = self.algorithm.compute_step(learner)  # α·G; for AdaBoost also ε, α and Z
        totals = self.algorithm.update_weights(learner, leaf_values)  # for AdaBoost, D ← D·exp(−α·y·G) / Z
        return *summary, *totals, *self.grower.record_learner(leaf_values)

    def run(self, max_rounds: int) -> BatchResult:
        """Run `max_rounds` rounds, or fewer if a round's status ends the fit."""
        results = self.grower.run_rounds(self.run_round, self.completed_rounds, max_rounds)
        statuses = results[:, 0].tolist()
        added_count = statuses.count(CONTINUE)
        if statuses[-1] in (PERFECT, FIRST_AT_CHANCE):
            added_count += 1
        self.completed_rounds += added_count
        record_size = self.algorithm.record_size
        reports = self.algorithm.extract_reports(results[:added_count, :record_size].T).contiguous()
        learners = self.grower.collect_learners(results[:added_count, record_size:])
        return BatchResult(learners, reports, statuses[-1])


type AnyLoop = BoostingLoop[Any, Any]  # for callers of `run`, whose signature does not involve the type parameters
type GradientLearner = Leaves | CustomOutputs


class GradientAlgorithm(Algorithm, Protocol):
    """An algorithm whose learners are fitted to gradients and hessians: trees, or the user's custom learners."""

    buffers: GradientBuffers[Tensor]
    link: str  # how the outputs of a custom learner are interpreted

    @property
    def objective(self) -> TreeObjective: ...

    def create_loop(self, grower: GradientGrower) -> BoostingLoop[GradientLearner, Tensor]:
        """Compute the gradients for the next round, and return the loop over `grower` and this algorithm."""
