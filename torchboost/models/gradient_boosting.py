"""The gradient boosting models and their settings: `GradientBoosting` and `LogitBoost`."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from torchboost.boosting import gradient_boosting, quantile_losses, torch_losses
from torchboost.boosting.custom_loss import CustomLossDescent, LossFunction
from torchboost.boosting.loop import Algorithm, AnyLoop
from torchboost.boosting.params import FUNCTION_PLACEHOLDER, ClassifierSettings
from torchboost.data.class_weights import ClassWeight
from torchboost.learners.custom import LearnerFactory
from torchboost.learners.rows import FeatureMatrix, WeightedRows
from torchboost.learners.tree_grower import SamplingConfig
from torchboost.models.base import Booster
from torchboost.models.peer_names import translate_peer_names

CLASSIFICATION = "classification"
REGRESSION = "regression"
ROBUST_LOSSES = "absolute", "huber", "quantile"

DEFAULT_LEAF_ROWS = 20  # the default min_leaf_rows with a robust loss or strong subsampling
# On a small dataset that default is reduced, so that a tree can still have this many leaves.
ROBUST_LEAF_COUNT = 20
SUBSAMPLED_LEAF_COUNT = 5
# Up to this mean, sample weights count as row frequencies: 5 rows resist outliers about as well as 20.
MAX_FREQUENCY_WEIGHT = 4


class BuiltInLoss(NamedTuple):
    task: str
    create_algorithm: Callable[..., Algorithm]


BUILT_IN_LOSSES = {
    "log": BuiltInLoss(CLASSIFICATION, gradient_boosting.create_log_loss_descent),
    "exponential": BuiltInLoss(CLASSIFICATION, gradient_boosting.create_exponential_descent),
    "squared": BuiltInLoss(REGRESSION, gradient_boosting.create_squared_descent),
    "absolute": BuiltInLoss(REGRESSION, quantile_losses.create_absolute_descent),
    "huber": BuiltInLoss(REGRESSION, quantile_losses.create_huber_descent),
    "quantile": BuiltInLoss(REGRESSION, quantile_losses.create_quantile_descent),
}


@dataclass
class GradientBoostingSettings(ClassifierSettings):
    loss: str | LossFunction
    task: str | None
    quantile: float | None
    l2: float
    row_share: float
    feature_share: float
    seed: int

    def __post_init__(self) -> None:
        if not callable(self.loss) and self.loss != FUNCTION_PLACEHOLDER:
            self.require_choice("loss", BUILT_IN_LOSSES, ", or pass a function of scores and targets")
        if self.task is not None:
            tasks = [BUILT_IN_LOSSES[str(self.loss)].task] if self.is_built_in else [CLASSIFICATION, REGRESSION]
            self.require_choice("task", tasks, " for this loss")
        super().__post_init__()  # called here because some of its checks depend on the task
        if self.quantile is not None:
            self.require_valid(
                "quantile", self.loss in ("quantile", "huber"), "it with loss='quantile' or 'huber' only"
            )
            self.require_real("quantile", lambda quantile: 0 < quantile < 1, "a number in (0, 1)")
        self.require_real("l2", lambda penalty: 0 <= penalty < math.inf, "a penalty of at least 0")
        self.require_real("row_share", lambda fraction: 0 < fraction <= 1, "a number in (0, 1]")
        self.require_real("feature_share", lambda fraction: 0 < fraction <= 1, "a number in (0, 1]")
        self.require_integer("seed", 0)
        self.require_valid(
            "row_share", self.row_share == 1 or not self.learner, "1, and let your learner sample its rows"
        )

    @property
    def is_built_in(self) -> bool:
        return isinstance(self.loss, str) and self.loss in BUILT_IN_LOSSES

    @property
    def classifies(self) -> bool:
        task = BUILT_IN_LOSSES[str(self.loss)].task if self.is_built_in else self.task
        return task == CLASSIFICATION

    @property
    def one_against_rest(self) -> bool:
        return self.loss == "exponential" or (self.classifies and torch_losses.is_one_vs_rest(self.loss))

    @property
    def monitor_options(self) -> tuple[str, ...]:
        """The Huber loss depends on each round's δ and is not comparable between rounds, so the RMSE comes first."""
        options = super().monitor_options
        return options[::-1] if self.loss == "huber" else options

    def create_algorithm(self, rows: WeightedRows) -> Algorithm:
        if callable(self.loss):
            loss = self.loss
            if rows.class_count:
                loss = torch_losses.adapt_classification_loss(loss, rows.class_count, rows.y.device)
            return CustomLossDescent(rows, loss, self.learning_rate, self.l2)
        self.require_valid("loss", self.is_built_in, "the function itself, which a saved model does not hold")
        options = {} if self.quantile is None else {"quantile": self.quantile}
        return BUILT_IN_LOSSES[self.loss].create_algorithm(rows, self.learning_rate, self.l2, **options)

    @property
    def has_noisy_leaves(self) -> bool:
        """Whether small leaves can increase the loss, as a leaf updates 1 / row_share rows for each sampled row."""
        return self.row_share < min(1, self.learning_rate)

    def create_loop(self, table: FeatureMatrix, rows: WeightedRows, algorithm: Algorithm) -> AnyLoop:
        """The default leaf size counts observations, so a few rows with large weights must not satisfy it."""
        has_large_weights = self.loss in ROBUST_LOSSES and rows.compute_mean_count() > MAX_FREQUENCY_WEIGHT
        if self.min_leaf_rows is None and (has_large_weights or self.has_noisy_leaves):
            rows = rows.normalize_counts()
        return super().create_loop(table, rows, algorithm)

    def get_default_min_leaf_rows(self, rows: WeightedRows) -> int:
        subsampled_size = int(len(rows) * self.row_share) // SUBSAMPLED_LEAF_COUNT if self.has_noisy_leaves else 1
        return max(self.compute_robust_leaf_size(rows), min(DEFAULT_LEAF_ROWS, subsampled_size))

    def compute_robust_leaf_size(self, rows: WeightedRows) -> int:
        """A leaf's quantile is robust to an outlier only if the leaf has enough other rows."""
        if self.loss not in ROBUST_LOSSES:
            return 1
        row_count = min(len(rows) * rows.compute_mean_count(), DEFAULT_LEAF_ROWS * ROBUST_LEAF_COUNT)
        return max(1, round(row_count) // ROBUST_LEAF_COUNT)

    def get_metric_degrees(self) -> dict[str, int]:
        if self.classifies or not self.is_built_in:
            return {}
        return {"alpha": 1, "rmse": 1, "delta": 1, "loss": 2 if self.loss in ("squared", "huber") else 1}

    def get_version_2_defaults(self, rows: WeightedRows) -> dict[str, Any]:
        return {"min_leaf_rows": self.compute_robust_leaf_size(rows)}

    def get_sampling(self) -> SamplingConfig:
        return SamplingConfig(self.row_share, self.feature_share, self.seed)


class GradientBoosting(Booster):
    """Gradient boosting for classification and regression, with a Newton step in each leaf (Friedman 2001).

    Args:
        rounds: The maximum number of rounds. Each adds one learner.
        learning_rate: The factor on each learner's output, in (0, 2].
        loss: "log" or "exponential" for classification, and "squared", "absolute", "huber" or "quantile" for
            regression. It may also be a torch function of scores and targets that returns one loss per row.
        task: "regression" (the default) or "classification", for a loss function. In classification, its targets are
            ±1 for two classes and class indices for more. torch's classification losses, such as
            `nn.BCEWithLogitsLoss(reduction="none")`, get their own convention instead.
        quantile: With "quantile", the quantile to predict (default 0.5). With "huber", the fraction of the rows in the
            quadratic region (default 0.9).
        l2: The L2 penalty, ½·l2·value², on each leaf value.
        row_share: The fraction of the rows that is sampled for each tree.
        feature_share: The fraction of the features that is sampled for each split.
        seed: The seed of the row and feature sampling, and of the sample that sets the bins of `exact=False`.
        depth: The maximum depth of a tree, up to 64. A tree of depth 1 is a stump.
        max_leaves: The maximum number of leaves of a tree, which then grows best split first. None sets no limit.
        min_leaf_rows: The minimum number of rows in a leaf. None means 1, except that it is up to 20 for "absolute",
            "huber" and "quantile", and when `row_share` is below both 1 and `learning_rate`.
        exact: Whether to consider every threshold. With False, only the boundaries of each feature's 256 bins are
            considered, which is faster and needs less memory.
        learner: A function that returns a new `Learner` for each round, to use instead of a tree.
        patience: Stops the fit after this many rounds without improvement on the validation rows, and keeps the best
            round. None disables early stopping.
        monitor: The validation metric for `patience`: "loss", "error", "log_loss", "brier" or "auc" for classification,
            and "loss" or "rmse" for regression. None selects "loss", or "rmse" with "huber".
        class_weight: "balanced", or a dict from label to a factor on the weights of its rows.

    Raises:
        TypeError: If a keyword is unknown. For a name from another library, the message gives the equivalent.
        ValueError: If a setting is invalid.

    Examples:
        >>> from torchboost import GradientBoosting
        >>> x = [[1], [2], [3], [4]]
        >>> GradientBoosting().fit(x, ["no", "no", "yes", "yes"]).predict([[4]]).tolist()
        ['yes']
        >>> GradientBoosting(loss="squared").fit(x, [1.0, 1.0, 5.0, 5.0]).predict([[4]]).round(2).tolist()
        [5.0]
    """

    NAME = "GradientBoosting"
    SETTINGS = GradientBoostingSettings

    @translate_peer_names
    def __init__(
        self,
        rounds: int = 500,
        learning_rate: float = 0.05,
        *,
        loss: str | LossFunction = "log",
        task: str | None = None,
        quantile: float | None = None,
        l2: float = 0.1,
        row_share: float = 1.0,
        feature_share: float = 0.3,
        seed: int = 0,
        depth: int = 12,
        max_leaves: int | None = 32,
        min_leaf_rows: int | None = None,
        exact: bool = False,
        learner: LearnerFactory | None = None,
        patience: int | None = None,
        monitor: str | None = None,
        class_weight: ClassWeight = None,
    ) -> None:
        settings = GradientBoostingSettings(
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
            loss=loss,
            task=task,
            quantile=quantile,
            l2=l2,
            row_share=row_share,
            feature_share=feature_share,
            seed=seed,
        )
        super().__init__(settings)


@dataclass
class LogitBoostSettings(ClassifierSettings):
    l2: float

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_real("l2", lambda penalty: 0 <= penalty < math.inf, "a penalty of at least 0")

    def create_algorithm(self, rows: WeightedRows) -> Algorithm:
        return gradient_boosting.create_logitboost(rows, self.learning_rate, self.l2)


class LogitBoost(Booster):
    """LogitBoost: Newton steps on the log loss, starting from scores of 0 (Friedman, Hastie and Tibshirani 2000).

    The gradient of a mislabeled row is bounded, whereas its weight under AdaBoost grows without limit.

    Args:
        rounds: The maximum number of rounds. Each adds one learner.
        learning_rate: The factor on each learner's output, in (0, 2].
        l2: The L2 penalty, ½·l2·value², on each leaf value.
        depth: The maximum depth of a tree, up to 64. A tree of depth 1 is a stump.
        max_leaves: The maximum number of leaves of a tree, which then grows best split first. None sets no limit.
        min_leaf_rows: The minimum number of rows in a leaf.
        exact: Whether to consider every threshold. With False, only the boundaries of each feature's 256 bins are
            considered, which is faster and needs less memory.
        learner: A function that returns a new `Learner` for each round, to use instead of a tree.
        patience: Stops the fit after this many rounds without improvement on the validation rows, and keeps the best
            round. None disables early stopping.
        monitor: The validation metric for `patience`: "loss" (the default), "error", "log_loss", "brier" or "auc".
        class_weight: "balanced", or a dict from label to a factor on the weights of its rows.

    Raises:
        TypeError: If a keyword is unknown. For a name from another library, the message gives the equivalent.
        ValueError: If a setting is invalid.

    Examples:
        >>> from torchboost import LogitBoost
        >>> x, y = [[1], [2], [3], [4], [5]], [0, 0, 1, 1, 0]
        >>> LogitBoost(rounds=10).fit(x, y).predict(x).tolist()
        [0, 0, 1, 1, 0]
    """

    NAME = "LogitBoost"
    SETTINGS = LogitBoostSettings

    @translate_peer_names
    def __init__(
        self,
        rounds: int = 200,
        learning_rate: float = 1.0,
        *,
        l2: float = 0.0,
        depth: int = 1,
        max_leaves: int | None = None,
        min_leaf_rows: int = 1,
        exact: bool = True,
        learner: LearnerFactory | None = None,
        patience: int | None = None,
        monitor: str | None = None,
        class_weight: ClassWeight = None,
    ) -> None:
        settings = LogitBoostSettings(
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
            l2=l2,
        )
        super().__init__(settings)
