"""Converts the `estimator` parameter of the AdaBoost estimators to a weak learner.

A decision tree whose parameters all have equivalents becomes the settings of the built-in trees. Any other estimator is
cloned for each round and wrapped in an `EstimatorLearner`.
"""

import math
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils.validation import has_fit_parameter
from torch import Tensor

from torchboost.boosting.params import MAX_DEPTH, is_number
from torchboost.sklearn.base import Array

# For each supported tree class, the module settings that are equivalent to each of its criteria.
CRITERION_SETTINGS: dict[type, dict[str, dict[str, str]]] = {
    DecisionTreeClassifier: {
        "gini": {"criterion": "gini"},
        "entropy": {"criterion": "entropy"},
        "log_loss": {"criterion": "entropy"},
    },
    DecisionTreeRegressor: {"squared_error": {}},
}
# While all other parameters have their defaults, a tree uses `random_state` only to break ties.
SUPPORTED_TREE_PARAMETERS = {
    "criterion",
    "max_depth",
    "max_leaf_nodes",
    "min_samples_leaf",
    "min_samples_split",
    "random_state",
}
# A regression tree within either limit is fitted to the weights, whatever the number of rows.
MAX_SHALLOW_DEPTH = 3
MIN_LARGE_LEAF_ROWS = 5


def get_tree_settings(estimator: Any, row_count: int) -> dict[str, Any] | None:
    """Return the module settings that are equivalent to `estimator`, or None if there are none.

    An invalid parameter also gives None, so that the estimator's own `fit` reports it.
    """
    tree_class = type(estimator)
    if tree_class not in CRITERION_SETTINGS:  # not isinstance, because a subclass may override `fit`
        return None
    parameters = estimator.get_params()
    defaults = tree_class().get_params()
    unsupported_names = parameters.keys() - SUPPORTED_TREE_PARAMETERS
    if not all(np.array_equal(parameters[name], defaults[name]) for name in unsupported_names):
        return None

    criterion = parameters["criterion"]
    depth = MAX_DEPTH if parameters["max_depth"] is None else parameters["max_depth"]
    max_leaves = parameters["max_leaf_nodes"]
    min_leaf_rows = parameters["min_samples_leaf"]
    if isinstance(min_leaf_rows, float) and 0 < min_leaf_rows < 1:
        min_leaf_rows = math.ceil(min_leaf_rows * row_count)
    is_supported = (
        criterion in CRITERION_SETTINGS[tree_class]
        and is_integer_in_range(depth, 1, MAX_DEPTH)
        and (max_leaves is None or is_integer_in_range(max_leaves, 2))
        and is_integer_in_range(min_leaf_rows, 1)
        # Up to this value, min_samples_split has no effect: a smaller node cannot be split into two leaves.
        and is_integer_in_range(parameters["min_samples_split"], 2, 2 * min_leaf_rows)
    )
    if not is_supported:
        return None
    if tree_class is DecisionTreeRegressor and needs_resampling(depth, max_leaves, min_leaf_rows, row_count):
        return None
    size_settings = {"depth": depth, "max_leaves": max_leaves, "min_leaf_rows": min_leaf_rows}
    return size_settings | CRITERION_SETTINGS[tree_class][criterion]


def needs_resampling(depth: int, max_leaves: int | None, min_leaf_rows: int, row_count: int) -> bool:
    """Return whether a tree can have a leaf per row. It then ignores the weights, so every round would repeat it."""
    if depth <= MAX_SHALLOW_DEPTH or min_leaf_rows >= MIN_LARGE_LEAF_ROWS:
        return False
    return min(2 ** int(depth), max_leaves or row_count) >= row_count


def is_integer_in_range(value: Any, minimum: int, maximum: float = math.inf) -> bool:
    return is_number(Integral, value) and minimum <= value <= maximum


@dataclass
class EstimatorLearner:
    """A scikit-learn estimator as a `torchboost.Learner`. These are the elements of `module_.learners`.

    Args:
        estimator: The estimator to fit.
        classes: The sorted labels, or None for regression. A classifier is fitted on these rather than on class
            indices, because its `class_weight` may refer to them.
        random: The source of the weighted resample, for a regressor or a classifier without `sample_weight`.

    Examples:
        >>> from sklearn.naive_bayes import GaussianNB
        >>> from torchboost.sklearn import AdaBoostClassifier
        >>> classifier = AdaBoostClassifier(GaussianNB()).fit([[0], [1], [5], [6]], [0, 0, 1, 1])
        >>> classifier.module_.learners[0].estimator
        GaussianNB()
    """

    estimator: Any
    classes: Array | None
    random: np.random.RandomState

    def fit(self, x: Tensor, y: Tensor, weights: Tensor) -> None:
        """Fit the estimator to one round's weighted rows.

        Args:
            x: The encoded features, of shape (rows, features).
            y: The class indices, or the regression targets.
            weights: The row weights, with mean 1.
        """
        features, targets, sample_weight = (tensor.cpu().numpy() for tensor in (x, y, weights))
        if self.classes is not None:
            targets = self.classes[targets]
        if self.classes is not None and has_fit_parameter(self.estimator, "sample_weight"):
            self.estimator.fit(features, targets, sample_weight=sample_weight)
        else:
            indices = self.random.choice(len(features), len(features), p=sample_weight / sample_weight.sum())
            self.estimator.fit(features[indices], targets[indices])

    def predict(self, x: Tensor) -> Array:
        """Predict with the estimator.

        Args:
            x: The encoded features, of shape (rows, features).

        Returns:
            A class index or a value for each row.
        """
        predictions = np.ascontiguousarray(self.estimator.predict(x.cpu().numpy()))
        if self.classes is None:
            return predictions
        class_indices = self.classes.searchsorted(predictions).clip(max=len(self.classes) - 1)
        if (self.classes[class_indices] != predictions).any():
            raise ValueError(f"{self.estimator!r} predicts values that are not labels; pass a classifier as estimator.")
        return class_indices


@dataclass
class EstimatorLearnerFactory:
    """Creates an `EstimatorLearner` with a clone of `estimator` for each round. This is `module_.learner`.

    Args:
        estimator: The estimator to clone.
        classes: The sorted labels, or None for regression.
        random: The source of the clones' seeds. They are drawn as in scikit-learn, so a seed gives the same clones.

    Examples:
        >>> import numpy as np
        >>> from sklearn.linear_model import Ridge
        >>> from torchboost.sklearn import EstimatorLearnerFactory
        >>> EstimatorLearnerFactory(Ridge(), None, np.random.RandomState(0))().estimator
        Ridge(random_state=209652396)
    """

    estimator: Any
    classes: Array | None
    random: np.random.RandomState

    def __call__(self) -> EstimatorLearner:
        estimator = clone(self.estimator)
        seed_names = sorted(name for name in estimator.get_params() if name.rpartition("__")[2] == "random_state")
        estimator.set_params(**{name: self.random.randint(np.iinfo(np.int32).max) for name in seed_names})
        return EstimatorLearner(estimator, self.classes, self.random)
