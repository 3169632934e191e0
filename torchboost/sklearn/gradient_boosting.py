"""Gradient boosting and LogitBoost as scikit-learn estimators.

Their parameters are the modules' settings, except for the names in `base.ESTIMATOR_PARAMETER_NAMES`. They are not
the parameters of scikit-learn's estimators of the same names.
"""

from inspect import signature
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from torchboost.boosting.params import SettingError
from torchboost.models.base import Booster
from torchboost.models.gradient_boosting import (
    BUILT_IN_LOSSES,
    CLASSIFICATION,
    REGRESSION,
    GradientBoosting,
    LogitBoost,
)
from torchboost.models.peer_names import translate_peer_names
from torchboost.sklearn.base import (
    BoosterClassifier,
    BoosterEstimator,
    BoosterRegressor,
    FitInputs,
    get_estimator_parameter_name,
)

MAX_SEED = 2**31 - 1


def get_module_settings(module_class: type[Booster], estimator: BoosterEstimator) -> dict[str, Any]:
    """Return the parameters of `estimator` that are settings of `module_class`, under the module's names."""
    parameters = estimator.get_params(deep=False)
    settings = {}
    for name in signature(module_class).parameters:
        parameter_name = get_estimator_parameter_name(name)
        if parameter_name in parameters:
            settings[name] = parameters[parameter_name]
    return settings


class GradientBoostingEstimator(BoosterEstimator):
    """Creates the module of the gradient boosting classifier and regressor."""

    def _create_module(self, train: FitInputs, random_state: np.random.RandomState) -> Booster:
        task = CLASSIFICATION if is_classifier(self) else REGRESSION
        loss_names = [name for name, loss in BUILT_IN_LOSSES.items() if loss.task == task]
        if not callable(self.loss) and self.loss not in loss_names:
            raise SettingError("loss", self.loss, f"choose from {', '.join(loss_names)}, or pass a function")
        seed = self.random_state if isinstance(self.random_state, Integral) else random_state.randint(MAX_SEED)
        settings = get_module_settings(GradientBoosting, self)
        settings.update(task=task, seed=int(seed))
        return GradientBoosting(**settings)


class GradientBoostingClassifier(BoosterClassifier, GradientBoostingEstimator):
    """A classifier that fits a `torchboost.GradientBoosting`.

    Args:
        n_estimators: The maximum number of rounds.
        learning_rate: The factor on each learner's output, in (0, 2].
        loss: "log", "exponential", or a torch function of scores and targets that returns a loss per row.
        l2: The L2 penalty on leaf values.
        row_share: The fraction of the rows that is sampled for each tree.
        feature_share: The fraction of the features that is sampled for each split.
        depth: The maximum depth of a tree.
        max_leaves: The maximum number of leaves of a tree, or None for no limit.
        min_leaf_rows: The minimum number of rows in a leaf, or None for the module's default.
        exact: Whether to consider every threshold, rather than only the boundaries of 256 bins.
        random_state: Seeds the row and feature sampling and the validation split. None uses NumPy's global state.
        class_weight: "balanced", or a dict from label to a factor on the weights of its rows.
        n_iter_no_change: Stops the fit after this many rounds without improvement on the validation rows, and keeps
            the best round.
        validation_fraction: The fraction of the rows to hold out for `n_iter_no_change`, unless `fit` gets `X_val`.
        monitor: The validation metric for `n_iter_no_change`, as in the module.
        categorical: The names or indices of numeric columns to treat as categorical.
        device: The device to fit on, such as "cuda". Prediction runs on the CPU.

    Attributes:
        module_: The fitted torch module.
        classes_: The sorted labels.

    Examples:
        >>> from torchboost.sklearn import GradientBoostingClassifier
        >>> X, y = [[1], [2], [3], [4]], ["no", "no", "yes", "yes"]
        >>> GradientBoostingClassifier(n_estimators=20, depth=2).fit(X, y).score(X, y)
        1.0
    """

    @translate_peer_names
    def __init__(
        self,
        *,
        n_estimators: int = 500,
        learning_rate: float = 0.05,
        loss: Any = "log",
        l2: float = 0.1,
        row_share: float = 1.0,
        feature_share: float = 0.3,
        depth: int = 12,
        max_leaves: int | None = 32,
        min_leaf_rows: int | None = None,
        exact: bool = False,
        random_state: Any = None,
        class_weight: Any = None,
        n_iter_no_change: int | None = None,
        validation_fraction: float = 0.1,
        monitor: str | None = None,
        categorical: Any = None,
        device: Any = "cpu",
    ) -> None:
        self._store_parameters(locals())


class GradientBoostingRegressor(BoosterRegressor, GradientBoostingEstimator):
    """A regressor that fits a `torchboost.GradientBoosting`.

    Args:
        n_estimators: The maximum number of rounds.
        learning_rate: The factor on each learner's output, in (0, 2].
        loss: "squared", "absolute", "huber", "quantile", or a torch function of scores and targets that returns a
            loss per row.
        quantile: The quantile to predict with "quantile" (default 0.5), or that of the residuals which sets δ with
            "huber" (default 0.9).
        l2: The L2 penalty on leaf values.
        row_share: The fraction of the rows that is sampled for each tree.
        feature_share: The fraction of the features that is sampled for each split.
        depth: The maximum depth of a tree.
        max_leaves: The maximum number of leaves of a tree, or None for no limit.
        min_leaf_rows: The minimum number of rows in a leaf, or None for the module's default.
        exact: Whether to consider every threshold, rather than only the boundaries of 256 bins.
        random_state: Seeds the row and feature sampling and the validation split. None uses NumPy's global state.
        n_iter_no_change: Stops the fit after this many rounds without improvement on the validation rows, and keeps
            the best round.
        validation_fraction: The fraction of the rows to hold out for `n_iter_no_change`, unless `fit` gets `X_val`.
        monitor: The validation metric for `n_iter_no_change`, as in the module.
        categorical: The names or indices of numeric columns to treat as categorical.
        device: The device to fit on, such as "cuda". Prediction runs on the CPU.

    Attributes:
        module_: The fitted torch module.

    Examples:
        >>> from torchboost.sklearn import GradientBoostingRegressor
        >>> X, y = [[1], [2], [3], [4]], [1.0, 1.0, 5.0, 5.0]
        >>> GradientBoostingRegressor(n_estimators=200).fit(X, y).predict([[4]]).round(2).tolist()
        [5.0]
    """

    @translate_peer_names
    def __init__(
        self,
        *,
        n_estimators: int = 500,
        learning_rate: float = 0.05,
        loss: Any = "squared",
        quantile: float | None = None,
        l2: float = 0.1,
        row_share: float = 1.0,
        feature_share: float = 0.3,
        depth: int = 12,
        max_leaves: int | None = 32,
        min_leaf_rows: int | None = None,
        exact: bool = False,
        random_state: Any = None,
        n_iter_no_change: int | None = None,
        validation_fraction: float = 0.1,
        monitor: str | None = None,
        categorical: Any = None,
        device: Any = "cpu",
    ) -> None:
        self._store_parameters(locals())


class LogitBoostClassifier(BoosterClassifier):
    """A classifier that fits a `torchboost.LogitBoost`.

    Args:
        n_estimators: The maximum number of rounds.
        learning_rate: The factor on each learner's output, in (0, 2].
        l2: The L2 penalty on leaf values. Unlike the module's default it is positive, so that a leaf whose rows have
            a low class weight gets a small value.
        depth: The maximum depth of a tree.
        max_leaves: The maximum number of leaves of a tree, or None for no limit.
        min_leaf_rows: The minimum number of rows in a leaf.
        exact: Whether to consider every threshold, rather than only the boundaries of 256 bins.
        random_state: Seeds the validation split. None uses NumPy's global state.
        class_weight: "balanced", or a dict from label to a factor on the weights of its rows.
        n_iter_no_change: Stops the fit after this many rounds without improvement on the validation rows, and keeps
            the best round.
        validation_fraction: The fraction of the rows to hold out for `n_iter_no_change`, unless `fit` gets `X_val`.
        monitor: The validation metric for `n_iter_no_change`, as in the module.
        categorical: The names or indices of numeric columns to treat as categorical.
        device: The device to fit on, such as "cuda". Prediction runs on the CPU.

    Attributes:
        module_: The fitted torch module.
        classes_: The sorted labels.

    Examples:
        >>> from torchboost.sklearn import LogitBoostClassifier
        >>> X, y = [[1], [2], [3], [4], [5]], [0, 0, 1, 1, 0]
        >>> LogitBoostClassifier(n_estimators=20).fit(X, y).score(X, y)
        1.0
    """

    @translate_peer_names
    def __init__(
        self,
        *,
        n_estimators: int = 200,
        learning_rate: float = 1.0,
        l2: float = 0.1,
        depth: int = 1,
        max_leaves: int | None = None,
        min_leaf_rows: int = 1,
        exact: bool = True,
        random_state: Any = None,
        class_weight: Any = None,
        n_iter_no_change: int | None = None,
        validation_fraction: float = 0.1,
        monitor: str | None = None,
        categorical: Any = None,
        device: Any = "cpu",
    ) -> None:
        self._store_parameters(locals())

    def _create_module(self, train: FitInputs, random_state: np.random.RandomState) -> Booster:
        return LogitBoost(**get_module_settings(LogitBoost, self))
