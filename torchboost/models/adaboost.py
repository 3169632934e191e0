"""The AdaBoost models and their settings: Discrete, Real and Gentle AdaBoost, and AdaBoost.R2 for regression."""

from dataclasses import dataclass
from typing import Any, NoReturn

from torchboost.boosting import adaboost_r2
from torchboost.boosting.adaboost import LEAF_RULES
from torchboost.boosting.adaboost_stumps import StumpAdaBoost
from torchboost.boosting.adaboost_trees import TreeAdaBoost
from torchboost.boosting.loop import Algorithm, AnyLoop
from torchboost.boosting.metrics import BRIER, LOG_LOSS
from torchboost.boosting.params import ClassifierSettings, Settings
from torchboost.data.class_weights import ClassWeight
from torchboost.kernels.criteria import CRITERIA
from torchboost.learners.custom import LearnerFactory
from torchboost.learners.predictor import EnsemblePredictor, MedianPredictor
from torchboost.learners.protocols import LearnerEnsemble
from torchboost.learners.rows import FeatureMatrix, WeightedRows
from torchboost.learners.stump_grower import StumpGrower
from torchboost.models.base import Booster
from torchboost.models.peer_names import translate_peer_names

MULTICLASS_ALGORITHM = "gentle"


@dataclass
class AdaBoostSettings(ClassifierSettings):
    algorithm: str | None
    criterion: str | None
    smoothing: float

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.algorithm is not None:
            self.require_choice("algorithm", LEAF_RULES, ", or leave it out")
        if self.criterion is not None:
            self.require_choice("criterion", CRITERIA, ", or leave it out")
        self.require_real(
            "smoothing", lambda fraction: 0 <= fraction <= 1, "a fraction of the total weight, from 0 to 1"
        )

    @property
    def one_against_rest(self) -> bool:
        return self.algorithm != "discrete"

    @property
    def sorts_rows_by_class(self) -> bool:
        return not self.learner

    def get_defaults(self, rows: WeightedRows) -> dict[str, Any]:
        """Choose the algorithm, the criterion and the monitored metric.

        A SAMME leaf predicts only one class, so shallow trees cannot separate many classes. A custom learner is assumed
        to be a classifier, which only the discrete algorithm takes.

        The error is insensitive to a rare class. The log loss is not, but with any learner stronger than a two-class
        stump it rises early, as the scores become overconfident. The Brier score is bounded and keeps decreasing.
        """
        default_algorithm = MULTICLASS_ALGORITHM if rows.class_count > 2 and not self.learner else "discrete"
        algorithm = self.algorithm or default_algorithm
        is_binary_stump = self.depth == 1 and rows.class_count == 2 and not self.learner
        criterion = "error" if is_binary_stump and algorithm == "discrete" else "gini"
        monitor = LOG_LOSS if is_binary_stump else BRIER
        return {"algorithm": algorithm, "criterion": criterion, "monitor": monitor if self.patience else None}

    def get_version_2_defaults(self, rows: WeightedRows) -> dict[str, Any]:
        is_discrete_stump = self.algorithm in (None, "discrete") and self.depth == 1
        monitor = "error" if self.patience else None
        return {"algorithm": "discrete", "criterion": "error" if is_discrete_stump else "gini", "monitor": monitor}

    def create_algorithm(self, rows: WeightedRows) -> Algorithm:
        assert self.algorithm
        assert self.criterion
        smoothing = max(self.smoothing, rows.tolerance)  # a smaller fraction is indistinguishable from zero
        if rows.class_count == 2 and self.depth == 1 and self.min_leaf_rows in (1, None) and not self.learner:
            return StumpAdaBoost(rows, self.algorithm, self.learning_rate, smoothing)
        return TreeAdaBoost(rows, self.algorithm, self.criterion, self.learning_rate, smoothing)

    def create_loop(self, table: FeatureMatrix, rows: WeightedRows, algorithm: Algorithm) -> AnyLoop:
        if not isinstance(algorithm, StumpAdaBoost):
            return super().create_loop(table, rows, algorithm)
        assert self.criterion
        grower = StumpGrower(
            table, rows, algorithm.score_state.margins, algorithm.initial_log_weight_total, self.criterion, self.exact
        )
        return algorithm.create_loop(grower)


class AdaBoost(Booster):
    """AdaBoost for classification: F(x) = Σ α·G(x), where each G is fitted to its round's row weights.

    By default, each G is the exactly optimal decision stump.

    Args:
        rounds: The maximum number of rounds. Each adds one learner.
        learning_rate: The factor on each learner's output, in (0, 2].
        algorithm: With "discrete", each leaf outputs ±α (SAMME, for more than two classes). With "real" and "gentle",
            each leaf has its own value (AdaBoost.MH). None selects "discrete" for two classes or with `learner`, and
            otherwise "gentle".
        criterion: The split criterion: "error", "gini" or "entropy". None selects "error" for two-class discrete
            stumps, and otherwise "gini".
        smoothing: The fraction of the total weight that "real" and "gentle" add to the positive and to the negative
            weight of each leaf.
        depth: The maximum depth of a tree, up to 64. A tree of depth 1 is a stump.
        max_leaves: The maximum number of leaves of a tree, which then grows best split first. None sets no limit.
        min_leaf_rows: The minimum number of rows in a leaf.
        exact: Whether to consider every threshold. With False, only the boundaries of each feature's 256 bins are
            considered, which is faster and needs less memory.
        learner: A function that returns a new `Learner` for each round, to use instead of a tree.
        patience: Stops the fit after this many rounds without improvement on the validation rows, and keeps the best
            round. None disables early stopping.
        monitor: The validation metric for `patience`: "loss", "error", "log_loss", "brier" or "auc". None selects
            "log_loss" for two-class stumps, and otherwise "brier".
        class_weight: "balanced", or a dict from label to a factor on the weights of its rows.

    Raises:
        TypeError: If a keyword is unknown. For a name from another library, the message gives the equivalent.
        ValueError: If a setting is invalid.

    Examples:
        >>> from torchboost import AdaBoost
        >>> x, y = [[1], [2], [3], [4], [5]], [0, 0, 1, 1, 0]
        >>> AdaBoost(rounds=10).fit(x, y).predict(x).tolist()
        [0, 0, 1, 1, 0]
    """

    NAME = "AdaBoost"
    SETTINGS = AdaBoostSettings

    @translate_peer_names
    def __init__(
        self,
        rounds: int = 200,
        learning_rate: float = 1.0,
        *,
        algorithm: str | None = None,
        criterion: str | None = None,
        smoothing: float = 1e-4,
        depth: int = 1,
        max_leaves: int | None = None,
        min_leaf_rows: int = 1,
        exact: bool = True,
        learner: LearnerFactory | None = None,
        patience: int | None = None,
        monitor: str | None = None,
        class_weight: ClassWeight = None,
    ) -> None:
        settings = AdaBoostSettings(
            rounds=rounds,
            learning_rate=learning_rate,
            depth=depth,
            max_leaves=max_leaves,
            min_leaf_rows=min_leaf_rows,
            exact=exact,
            learner=learner,
            patience=patience,
            monitor=monitor,
            class_weight=class_weight,
            algorithm=algorithm,
            criterion=criterion,
            smoothing=smoothing,
        )
        super().__init__(settings)

    @property
    def fitted_algorithm(self) -> str:
        """The algorithm that the last fit used, including the one that it selected for `algorithm=None`."""
        result = self.get_fit_result()
        settings = result.origin.settings if result.origin else self.settings()
        if settings["algorithm"]:
            return str(settings["algorithm"])
        return MULTICLASS_ALGORITHM if result.one_against_rest else "discrete"


@dataclass
class AdaBoostRegressorSettings(Settings):
    loss: str

    max_evaluated_train_rows = 2048  # evaluating the median on all rows would cost more than a round

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_choice("loss", adaboost_r2.R2_LOSSES)

    @property
    def classifies(self) -> bool:
        return False

    @property
    def monitor_options(self) -> tuple[str, ...]:
        return ("rmse",)

    def get_metric_degrees(self) -> dict[str, int]:
        return {"rmse": 1}

    def create_algorithm(self, rows: WeightedRows) -> Algorithm:
        return adaboost_r2.AdaBoostR2(rows, self.loss, self.learning_rate, centers_targets=not self.learner)


class AdaBoostRegressor(Booster):
    """Drucker's AdaBoost.R2, which predicts the weighted median of its trees.

    Each round increases the weights of the rows with large residuals.

    Args:
        rounds: The maximum number of rounds. Each adds one learner.
        learning_rate: The factor on each learner's weight, in (0, 2].
        loss: The function from a row's absolute residual, relative to the round's largest, to its loss: "linear",
            "square" or "exponential".
        depth: The maximum depth of a tree, up to 64. A tree of depth 1 is a stump.
        max_leaves: The maximum number of leaves of a tree, which then grows best split first. None sets no limit.
        min_leaf_rows: The minimum number of rows in a leaf.
        exact: Whether to consider every threshold. With False, only the boundaries of each feature's 256 bins are
            considered, which is faster and needs less memory.
        learner: A function that returns a new `Learner` for each round, to use instead of a tree.
        patience: Stops the fit after this many rounds without improvement on the validation rows, and keeps the best
            round. None disables early stopping.
        monitor: The validation metric for `patience`. The only one is "rmse".

    Raises:
        TypeError: If a keyword is unknown. For a name from another library, the message gives the equivalent.
        ValueError: If a setting is invalid.

    Examples:
        >>> from torchboost import AdaBoostRegressor
        >>> AdaBoostRegressor().fit([[1], [2], [3], [4]], [1.0, 1.0, 5.0, 5.0]).predict([[4]]).tolist()
        [5.0]
    """

    NAME = "AdaBoostRegressor"
    SETTINGS = AdaBoostRegressorSettings

    @translate_peer_names
    def __init__(
        self,
        rounds: int = 50,
        learning_rate: float = 1.0,
        *,
        loss: str = "linear",
        depth: int = 3,
        max_leaves: int | None = None,
        min_leaf_rows: int = 1,
        exact: bool = True,
        learner: LearnerFactory | None = None,
        patience: int | None = None,
        monitor: str | None = None,
    ) -> None:
        settings = AdaBoostRegressorSettings(
            rounds=rounds,
            learning_rate=learning_rate,
            depth=depth,
            max_leaves=max_leaves,
            min_leaf_rows=min_leaf_rows,
            exact=exact,
            learner=learner,
            patience=patience,
            monitor=monitor,
            loss=loss,
        )
        super().__init__(settings)

    def soft(self, temperature: float = 0.1, x: Any = None) -> NoReturn:
        """Raise a ValueError, because a median of trees has no differentiable relaxation."""
        raise ValueError(
            "AdaBoostRegressor predicts the weighted median of its trees, not their sum, and a median is discontinuous"
            " at any temperature; use GradientBoosting(loss='absolute') instead."
        )

    def _create_predictor(self, learners: LearnerEnsemble) -> EnsemblePredictor:
        return MedianPredictor(learners, self.history["alpha"].clone())
