"""The base classes of the scikit-learn estimators.

`BoosterEstimator` validates input as scikit-learn does, holds out validation rows, and fits a `Booster`.
`BoosterClassifier` and `BoosterRegressor` convert that module's scores to scikit-learn's outputs.
"""

from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from narwhals.dependencies import is_into_dataframe
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import _safe_indexing, check_random_state
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data
from torch import Tensor

from torchboost.boosting.params import SettingError
from torchboost.data import objects, targets
from torchboost.data.arrays import CPU
from torchboost.data.holdout import choose_holdout_rows
from torchboost.data.labels import ClassLabels, is_regression_target
from torchboost.models.base import Booster
from torchboost.models.outputs import compute_class_indices, compute_probabilities
from torchboost.models.peer_names import PEER_NAMES, translate_peer_names

Array = NDArray[Any]

# From a parameter of the modules to that of the estimators, where the two differ.
ESTIMATOR_PARAMETER_NAMES = {
    "rounds": "n_estimators",
    "patience": "n_iter_no_change",
    "seed": "random_state",
    "learner": "estimator",
    "validation": "X_val",
    "x": "X",
}


def get_estimator_parameter_name(module_parameter_name: str) -> str:
    return ESTIMATOR_PARAMETER_NAMES.get(module_parameter_name, module_parameter_name)


class FitInputs(NamedTuple):
    """The features, targets and weights of the training or validation rows, in the order that `Booster.fit` takes."""

    X: Any
    y: Any
    sample_weight: Any

    def select_rows(self, indices: Array) -> "FitInputs":
        X = self.X.tocsr() if hasattr(self.X, "tocsr") else self.X
        sample_weight = None if self.sample_weight is None else self.sample_weight[indices]
        return FitInputs(_safe_indexing(X, indices), self.y[indices], sample_weight)


class BoosterEstimator(BaseEstimator):
    """An estimator that fits a `Booster`.

    A subclass lists its parameters in `__init__`, where scikit-learn reads them, and implements `_create_module`.
    """

    _peer_names: ClassVar[dict[str, str]] = ESTIMATOR_PARAMETER_NAMES | {
        peer_name: get_estimator_parameter_name(name) for peer_name, name in PEER_NAMES.items()
    }

    @translate_peer_names
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Fit the estimator. If the fit fails or is interrupted, the estimator is unchanged.

        Args:
            X: The features, of shape (rows, features): an array, a sparse matrix, a data frame or a list of dicts.
            y: The labels or targets, of shape (rows,).
            sample_weight: A non-negative weight for each row, or one number for all rows.
            X_val: The features of the validation rows. Without them, `n_iter_no_change` holds out
                `validation_fraction` of `X`.
            y_val: The labels or targets of the validation rows.
            sample_weight_val: The weights of the validation rows.

        Returns:
            This estimator.

        Raises:
            ValueError: If a parameter or the data is invalid.

        Examples:
            >>> from torchboost.sklearn import AdaBoostClassifier
            >>> AdaBoostClassifier().fit([[0], [1]], ["no", "yes"]).classes_.tolist()
            ['no', 'yes']
        """
        previous_attributes = dict(vars(self))
        try:
            self._fit(FitInputs(X, y, sample_weight), FitInputs(X_val, y_val, sample_weight_val))
        except BaseException:
            self.__dict__ = previous_attributes
            raise
        return self

    @property
    def n_estimators_(self) -> int:
        """The number of rounds that the fit kept."""
        return self._get_module().round_count

    @property
    def feature_importances_(self) -> Array:
        """Each feature's fraction of the total split gain."""
        return self._get_module().importances.numpy()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        return tags

    def _store_parameters(self, arguments: dict[str, Any]) -> None:
        """Store a constructor's arguments without validation, as `clone` and `set_params` require."""
        for name in self._get_param_names():
            setattr(self, name, arguments[name])

    def _create_module(self, train: FitInputs, random_state: np.random.RandomState) -> Booster:
        raise NotImplementedError

    def _fit(self, train_inputs: FitInputs, validation_inputs: FitInputs) -> None:
        train = self._validate_training_inputs(train_inputs)
        random_state = check_random_state(self.random_state)
        validation = None
        if any(value is not None for value in validation_inputs):
            X_val, y_val, sample_weight_val = validation_inputs
            if X_val is None or y_val is None:
                raise ValueError("Validation requires both X_val and y_val; pass both, or neither.")
            validation = FitInputs(self._validate_features(X_val), self._validate_targets(y_val), sample_weight_val)
        elif self.n_iter_no_change is not None:
            train, validation = self._split_validation_rows(train, random_state)

        try:
            module = self._create_module(train, random_state)
        except SettingError as error:
            raise error.with_name(get_estimator_parameter_name(error.name)) from None
        y = train.y
        if is_classifier(self) and y.dtype.kind in "iuf":
            y = y.view(ClassLabels)  # as in scikit-learn, any integers are classes, however few rows each has
        categorical = () if self.categorical is None else self.categorical
        self.module_ = module.to(self.device).fit(train.X, y, train.sample_weight, validation, categorical=categorical)
        if is_classifier(self):
            self.classes_ = np.array(module.classes, y.dtype)
            self.n_classes_ = len(module.classes)

    def _validate_training_inputs(self, inputs: FitInputs) -> FitInputs:
        if inputs.y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        X = self._validate_features(inputs.X, reset=True)
        y = targets.require_one_per_row(self._validate_targets(inputs.y), "y", X.shape[0])
        weights = inputs.sample_weight
        if np.isscalar(weights):
            weights = np.full(len(y), weights)
        if weights is not None:
            weights = check_array(weights, ensure_2d=False, input_name="sample_weight")
            weights = np.asarray(targets.validate_weights(weights, "sample_weight", len(y), CPU))
        return FitInputs(X, y, weights)

    def _validate_targets(self, y: Any) -> Array:
        return check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=None, input_name="y")

    def _validate_features(self, X: Any, reset: bool = False) -> Any:
        """Check the feature names and count. A frame is not converted, so that it keeps its text and dates."""
        if objects.is_records(X):
            X = objects.convert_to_arrow(X, "X")
            if not reset and hasattr(self, "feature_names_in_"):
                return X  # the module matches the keys by name, in any order
        elif isinstance(X, list | tuple):
            X = objects.convert_nested_list(X, "X")
        if is_into_dataframe(X) or (objects.is_object_matrix(X) and objects.has_text_or_dates(X)):
            return validate_data(self, X, reset=reset, skip_check_array=True)
        return validate_data(self, X, reset=reset, accept_sparse=True, ensure_all_finite=False)

    def _split_validation_rows(
        self, inputs: FitInputs, random_state: np.random.RandomState
    ) -> tuple[FitInputs, FitInputs]:
        """Return the training and the validation rows. Rows of weight zero are in neither."""
        fraction = self.validation_fraction
        if not isinstance(fraction, float) or not 0 < fraction < 1:
            raise SettingError("validation_fraction", fraction, "pass a fraction of the rows, in (0, 1)")
        is_held_out = choose_holdout_rows(
            inputs.y, fraction, random_state, stratify=is_classifier(self), weights=inputs.sample_weight, top_up=True
        )
        if not is_held_out.any():
            requirement = "a class with two rows" if is_classifier(self) else "two rows"
            raise ValueError(f"n_iter_no_change needs {requirement} to hold one out; pass X_val and y_val.")
        is_training_row = ~is_held_out
        if inputs.sample_weight is not None:
            is_training_row &= inputs.sample_weight > 0
        return inputs.select_rows(np.flatnonzero(is_training_row)), inputs.select_rows(np.flatnonzero(is_held_out))

    def _get_module(self) -> Booster:
        check_is_fitted(self, "module_")
        return self.module_

    def _compute_scores(self, X: Any) -> Tensor:
        """Return scores of shape (rows, outputs). They are float64 for any input, as scikit-learn's results are."""
        return self._get_module().compute_scores(self._validate_features(X))

    def _compute_staged_scores(self, X: Any) -> Iterator[Tensor]:
        module = self._get_module()
        return module.get_predictor().predict_staged(module.columns.encode(self._validate_features(X)))


class BoosterClassifier(ClassifierMixin, BoosterEstimator):
    """The prediction methods of the classifiers."""

    def predict(self, X: Any) -> Array:
        """Predict class labels.

        Args:
            X: The features, of shape (rows, features).

        Returns:
            An element of `classes_` for each row.

        Examples:
            >>> from torchboost.sklearn import AdaBoostClassifier
            >>> AdaBoostClassifier().fit([[0], [1]], ["no", "yes"]).predict([[2]]).tolist()
            ['yes']
        """
        return self._decode_labels(self._compute_scores(X))

    def predict_proba(self, X: Any) -> Array:
        """Predict class probabilities.

        Args:
            X: The features, of shape (rows, features).

        Returns:
            An array of shape (rows, classes), in the order of `classes_`.

        Examples:
            >>> from torchboost.sklearn import AdaBoostClassifier
            >>> AdaBoostClassifier().fit([[0], [1]], [0, 1]).predict_proba([[2]]).round(3).tolist()
            [[0.0, 1.0]]
        """
        return self._compute_probabilities(self._compute_scores(X))

    def predict_log_proba(self, X: Any) -> Array:
        """Predict the natural logarithms of the class probabilities.

        Args:
            X: The features, of shape (rows, features).

        Returns:
            An array of shape (rows, classes), in the order of `classes_`.

        Examples:
            >>> from torchboost.sklearn import AdaBoostClassifier
            >>> AdaBoostClassifier().fit([[0], [1]], [0, 1]).predict_log_proba([[2]]).shape
            (1, 2)
        """
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def decision_function(self, X: Any) -> Array:
        """Compute the decision scores.

        Args:
            X: The features, of shape (rows, features).

        Returns:
            An array of shape (rows, classes), or for two classes the log-odds of `classes_[1]`, of shape (rows,).
                `AdaBoostClassifier` normalizes the scores by the total estimator weight, as scikit-learn's does.

        Examples:
            >>> from torchboost.sklearn import AdaBoostClassifier
            >>> AdaBoostClassifier().fit([[0], [1]], [0, 1]).decision_function([[0], [1]]).tolist()
            [-2.0, 2.0]
        """
        return self._compute_decision(self._compute_scores(X), self.n_estimators_)

    def staged_predict(self, X: Any) -> Iterator[Array]:
        """Predict class labels after each round.

        Args:
            X: The features, of shape (rows, features).

        Returns:
            An iterator over the results of `predict` after each round.

        Examples:
            >>> from torchboost.sklearn import LogitBoostClassifier
            >>> classifier = LogitBoostClassifier(n_estimators=2).fit([[0], [1]], [0, 1])
            >>> [labels.tolist() for labels in classifier.staged_predict([[2]])]
            [[1], [1]]
        """
        return map(self._decode_labels, self._compute_staged_scores(X))

    def staged_predict_proba(self, X: Any) -> Iterator[Array]:
        """Predict class probabilities after each round.

        Args:
            X: The features, of shape (rows, features).

        Returns:
            An iterator over the results of `predict_proba` after each round.

        Examples:
            >>> from torchboost.sklearn import LogitBoostClassifier
            >>> next(LogitBoostClassifier().fit([[0], [1]], [0, 1]).staged_predict_proba([[2]])).shape
            (1, 2)
        """
        return map(self._compute_probabilities, self._compute_staged_scores(X))

    def staged_decision_function(self, X: Any) -> Iterator[Array]:
        """Compute the decision scores after each round.

        Args:
            X: The features, of shape (rows, features).

        Returns:
            An iterator over the results of `decision_function` after each round.

        Examples:
            >>> from torchboost.sklearn import AdaBoostClassifier
            >>> next(AdaBoostClassifier().fit([[0], [1]], [0, 1]).staged_decision_function([[2]])).tolist()
            [2.0]
        """
        stages = enumerate(self._compute_staged_scores(X), 1)
        return (self._compute_decision(scores, round_count) for round_count, scores in stages)

    def staged_score(self, X: Any, y: Any, sample_weight: Any = None) -> Iterator[float]:
        """Compute the accuracy after each round.

        Args:
            X: The features, of shape (rows, features).
            y: The true labels.
            sample_weight: A weight for each row.

        Returns:
            An iterator over the accuracies.

        Examples:
            >>> from torchboost.sklearn import AdaBoostClassifier
            >>> list(AdaBoostClassifier().fit([[0], [1]], [0, 1]).staged_score([[0], [1]], [0, 0]))
            [0.5]
        """
        return (accuracy_score(y, labels, sample_weight=sample_weight) for labels in self.staged_predict(X))

    def _validate_targets(self, y: Any) -> Array:
        """Reject non-integer numbers, which a module accepts as two labels but scikit-learn's metrics do not."""
        y = super()._validate_targets(y)
        if y.dtype.kind == "f" and is_regression_target(np.unique(y).tolist(), allow_any_two_numbers=False):
            raise ValueError("Unknown label type: y is continuous; use a regressor, or pass integer or string labels.")
        return y

    def _decode_labels(self, scores: Tensor) -> Array:
        return self.classes_.take(compute_class_indices(scores).numpy())

    def _compute_probabilities(self, scores: Tensor) -> Array:
        return compute_probabilities(scores, self.module_.get_fit_result().one_against_rest).numpy()

    def _compute_decision(self, scores: Tensor, round_count: int) -> Array:
        """Convert the scores after `round_count` rounds. A two-class score is half the log-odds."""
        scale = 2 if self.n_classes_ == 2 else 1
        return scores.squeeze(1).numpy() * scale


class BoosterRegressor(RegressorMixin, BoosterEstimator):
    """The prediction methods of the regressors."""

    def predict(self, X: Any) -> Array:
        """Predict target values.

        Args:
            X: The features, of shape (rows, features).

        Returns:
            A float64 array of shape (rows,).

        Examples:
            >>> from torchboost.sklearn import AdaBoostRegressor
            >>> AdaBoostRegressor().fit([[0], [1]], [2.0, 4.0]).predict([[1]]).tolist()
            [4.0]
        """
        return self._compute_scores(X).numpy()[:, 0]

    def staged_predict(self, X: Any) -> Iterator[Array]:
        """Predict target values after each round.

        Args:
            X: The features, of shape (rows, features).

        Returns:
            An iterator over the results of `predict` after each round.

        Examples:
            >>> from torchboost.sklearn import AdaBoostRegressor
            >>> next(AdaBoostRegressor().fit([[0], [1]], [2.0, 4.0]).staged_predict([[1]])).tolist()
            [4.0]
        """
        return (scores.numpy()[:, 0].copy() for scores in self._compute_staged_scores(X))

    def staged_score(self, X: Any, y: Any, sample_weight: Any = None) -> Iterator[float]:
        """Compute R² after each round.

        Args:
            X: The features, of shape (rows, features).
            y: The true target values.
            sample_weight: A weight for each row.

        Returns:
            An iterator over the values of R².

        Examples:
            >>> from torchboost.sklearn import AdaBoostRegressor
            >>> next(AdaBoostRegressor().fit([[0], [1]], [2.0, 4.0]).staged_score([[0], [1]], [2.0, 4.0]))
            1.0
        """
        return (r2_score(y, values, sample_weight=sample_weight) for values in self.staged_predict(X))

    def _validate_targets(self, y: Any) -> Array:
        return check_array(super()._validate_targets(y), ensure_2d=False, dtype=np.float64, input_name="y")
