"""Drop-in replacements for scikit-learn's two AdaBoost estimators."""

from collections.abc import Iterator
from copy import copy
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone, is_classifier
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils import get_tags
from torch import Tensor

from torchboost.boosting.params import MAX_DEPTH, SettingTypeError
from torchboost.data.arrays import CPU
from torchboost.kernels.sorted_index import MAX_ROWS
from torchboost.learners.predictor import EnsemblePredictor
from torchboost.learners.trees import Trees
from torchboost.models import adaboost
from torchboost.models.base import Booster
from torchboost.models.peer_names import translate_peer_names
from torchboost.sklearn.base import Array, BoosterClassifier, BoosterEstimator, BoosterRegressor, FitInputs
from torchboost.sklearn.estimator_learner import EstimatorLearnerFactory, get_tree_settings

TREE_SIZE_SETTINGS = "depth", "max_leaves", "min_leaf_rows"  # these estimators take them through `estimator`


class FittedTree:
    """One built-in tree of a fitted AdaBoost estimator, as listed in `estimators_`.

    It has no `tree_` attribute. To read its splits, use `torchboost.explain.rules`.

    Args:
        ensemble: The fitted estimator.
        index: The index of the round, from 0.
        trees: The estimator's trees on the CPU, so that several instances can share one copy.

    Examples:
        >>> from torchboost.sklearn import AdaBoostClassifier
        >>> AdaBoostClassifier().fit([[0], [1]], [0, 1]).estimators_
        [<tree 1: depth 1, 2 leaves>]
    """

    def __init__(self, ensemble: BoosterEstimator, index: int, trees: Trees | None = None) -> None:
        if trees is None:
            trees = ensemble.module_.trees.to(CPU)
        self._ensemble = ensemble
        self._index = index
        self._tree = trees._replace(roots=trees.roots[index : index + 1])
        end = trees.roots[index + 1] if index + 1 < len(trees.roots) else len(trees.feature)
        self._nodes = slice(int(trees.roots[index]), int(end))

    def __repr__(self) -> str:
        return f"<tree {self._index + 1}: depth {self.get_depth()}, {self.get_n_leaves()} leaves>"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._ensemble, self._index)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Load a legacy pickle, which holds the instance attributes."""
        FittedTree.__init__(self, state["_ensemble"], state["_number"])

    def predict(self, X: Any) -> Array:
        """Predict with this tree alone.

        Args:
            X: The features, of shape (rows, features).

        Returns:
            A label or a value for each row.

        Examples:
            >>> from torchboost.sklearn import AdaBoostClassifier
            >>> AdaBoostClassifier().fit([[0], [1]], [0, 1]).estimators_[0].predict([[2]]).tolist()
            [1]
        """
        module = self._ensemble.module_
        features = module.columns.encode(self._ensemble._validate_features(X))
        zero_bias = self._tree.votes.new_zeros(self._tree.output_count)
        scores = EnsemblePredictor(self._tree, zero_bias).predict_sequentially(features)
        return self._ensemble._decode_labels(scores) if module.classifies else scores.numpy()[:, 0]

    def get_depth(self) -> int:
        """Compute the depth of the tree.

        Returns:
            The number of splits on the longest path from the root to a leaf.

        Examples:
            >>> from torchboost.sklearn import AdaBoostClassifier
            >>> AdaBoostClassifier().fit([[0], [1]], [0, 1]).estimators_[0].get_depth()
            1
        """
        return int(self._tree.compute_depths()[0])

    def get_n_leaves(self) -> int:
        """Count the leaves of the tree.

        Returns:
            The number of leaves, which is 1 for a constant.

        Examples:
            >>> from torchboost.sklearn import AdaBoostClassifier
            >>> AdaBoostClassifier().fit([[0], [1]], [0, 1]).estimators_[0].get_n_leaves()
            2
        """
        return (self._nodes.stop - self._nodes.start + 1) // 2

    @property
    def feature_importances_(self) -> Array:
        """Each feature's fraction of this tree's total split gain."""
        return self._tree.compute_importances(self._ensemble.n_features_in_, self._nodes).numpy()


class AdaBoostEstimator(MetaEstimatorMixin, BoosterEstimator):
    """The part of scikit-learn's AdaBoost interface that the classifier and the regressor share."""

    _peer_names: ClassVar[dict[str, str]] = {
        peer_name: "estimator" if name in TREE_SIZE_SETTINGS else name
        for peer_name, name in BoosterEstimator._peer_names.items()
    }

    @property
    def estimators_(self) -> list[Any]:
        """The fitted clones of `estimator`, or a `FittedTree` for each round if the trees are built in."""
        module = self._get_module()
        learners: list[Any] = module.learners
        if learners:
            return [learner.estimator for learner in learners]
        trees = module.trees.to(CPU)
        snapshot = copy(self)  # a later fit of this estimator must not affect the result
        return [FittedTree(snapshot, index, trees) for index in range(module.round_count)]

    @property
    def feature_importances_(self) -> Array:
        """The mean of the learners' feature importances, weighted by `estimator_weights_`."""
        weights = abs(self._get_estimator_weights())
        weights = weights / weights.sum() if weights.any() else np.ones_like(weights)
        importances = np.zeros(self.n_features_in_)
        for weight, estimator in zip(weights, self.estimators_, strict=True):
            importances += weight * estimator.feature_importances_
        return importances

    def __len__(self) -> int:
        return len(self.estimators_)

    def __getitem__(self, index: Any) -> Any:
        return self.estimators_[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.estimators_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        if isinstance(self.estimator, BaseEstimator):
            tags.input_tags.allow_nan = get_tags(self.estimator).input_tags.allow_nan
        return tags

    def _fit(self, train_inputs: FitInputs, validation_inputs: FitInputs) -> None:
        super()._fit(train_inputs, validation_inputs)
        if self._has_reached_depth_limit() and self.estimator_.max_depth is None:
            # The trees need more than MAX_DEPTH. This max_depth selects scikit-learn's trees, and never limits them.
            unlimited = clone(self).set_params(estimator=clone(self.estimator_).set_params(max_depth=MAX_ROWS))
            unlimited._fit(train_inputs, validation_inputs)
            self.module_ = unlimited.module_
        padding = 0, self.module_.rounds - self.n_estimators_
        self.estimator_weights_ = np.pad(self._get_estimator_weights(), padding)
        self.estimator_errors_ = np.pad(self.module_.history["epsilon"].numpy(), padding, constant_values=1)

    def _has_reached_depth_limit(self) -> bool:
        return not self.module_.learner and int(self.module_.trees.compute_depths().max(initial=0)) == MAX_DEPTH

    def _get_estimator_weights(self) -> Array:
        """Return the weights on scikit-learn's scale, which omits the factor ½ of α."""
        return 2 * self._get_module().history["alpha"].numpy()

    def _convert_estimator(
        self, estimator: Any, train: FitInputs, random_state: np.random.RandomState
    ) -> dict[str, Any]:
        """Store `estimator` as `estimator_`, and return the module settings that are equivalent to it."""
        self.estimator_ = estimator
        if isinstance(estimator, type) or not all(hasattr(estimator, name) for name in ("fit", "predict")):
            raise SettingTypeError("estimator", estimator, "pass an instance that has fit and predict, or None")
        tree_settings = get_tree_settings(estimator, len(train.y))
        if tree_settings is not None:
            return tree_settings
        classes = None
        if is_classifier(self):
            classes = np.unique(train.y if train.sample_weight is None else train.y[train.sample_weight > 0])
        return {"learner": EstimatorLearnerFactory(clone(estimator), classes, random_state)}


class AdaBoostClassifier(BoosterClassifier, AdaBoostEstimator):
    """A replacement for `sklearn.ensemble.AdaBoostClassifier` that fits a `torchboost.AdaBoost`.

    Args:
        estimator: The weak classifier. The default is a stump with the Gini criterion. A `DecisionTreeClassifier` is
            replaced by the built-in trees if they support its parameters.
        n_estimators: The maximum number of rounds.
        learning_rate: The factor on each learner's output, in (0, 2].
        algorithm: "discrete" (or "SAMME"), "real" or "gentle". The last two require the built-in trees.
        random_state: Seeds `estimator` and the validation split. None uses NumPy's global state.
        class_weight: "balanced", or a dict from label to a factor on the weights of its rows.
        min_weight_fraction_leaf: The tree's parameter of this name. It prevents a leaf of only low-weight rows.
        n_iter_no_change: Stops the fit after this many rounds without improvement on the validation rows, and keeps
            the best round.
        validation_fraction: The fraction of the rows to hold out for `n_iter_no_change`, unless `fit` gets `X_val`.
        categorical: The names or indices of numeric columns to treat as categorical.
        device: The device to fit on, such as "cuda". Prediction runs on the CPU.

    Attributes:
        module_: The fitted torch module.
        classes_: The sorted labels.
        estimator_weights_: The weight of each learner, on scikit-learn's scale, padded with 0 to `n_estimators`.
        estimator_errors_: The weighted error of each learner, padded with 1 to `n_estimators`.

    Examples:
        >>> from sklearn.tree import DecisionTreeClassifier
        >>> from torchboost.sklearn import AdaBoostClassifier
        >>> X, y = [[1], [2], [3], [4], [5]], [0, 0, 1, 1, 0]
        >>> AdaBoostClassifier(DecisionTreeClassifier(max_depth=2), n_estimators=200).fit(X, y).score(X, y)
        1.0
    """

    @translate_peer_names
    def __init__(
        self,
        estimator: Any = None,
        *,
        n_estimators: int = 50,
        learning_rate: float = 1.0,
        algorithm: str = "discrete",
        random_state: Any = None,
        class_weight: Any = None,
        min_weight_fraction_leaf: float = 0.0,
        n_iter_no_change: int | None = None,
        validation_fraction: float = 0.1,
        categorical: Any = None,
        device: Any = "cpu",
    ) -> None:
        self._store_parameters(locals())

    def _create_module(self, train: FitInputs, random_state: np.random.RandomState) -> Booster:
        estimator = DecisionTreeClassifier(max_depth=1) if self.estimator is None else self.estimator
        if self.min_weight_fraction_leaf:
            estimator = clone(estimator).set_params(min_weight_fraction_leaf=self.min_weight_fraction_leaf)
        learner_settings = self._convert_estimator(estimator, train, random_state)
        module = adaboost.AdaBoost(
            self.n_estimators,
            self.learning_rate,
            algorithm="discrete" if self.algorithm == "SAMME" else self.algorithm,
            patience=self.n_iter_no_change,
            class_weight=self.class_weight,
            **learner_settings,
        )
        if "learner" in learner_settings and module.algorithm not in ("discrete", None):
            raise ValueError(
                f"algorithm is {self.algorithm!r}, which requires the built-in trees, and those cannot replace"
                f" {estimator!r}; pass algorithm='discrete', or a DecisionTreeClassifier with supported parameters."
            )
        return module

    def _compute_decision(self, scores: Tensor, round_count: int) -> Array:
        """Normalize the scores by the total estimator weight as scikit-learn does, to [−2, 2] for two classes."""
        scale = 4 if self.n_classes_ == 2 else self.n_classes_ / (self.n_classes_ - 1)
        total_weight = abs(self.estimator_weights_[:round_count]).sum()
        return scores.squeeze(1).numpy() * (scale / (total_weight or 1))


class AdaBoostRegressor(BoosterRegressor, AdaBoostEstimator):
    """A replacement for `sklearn.ensemble.AdaBoostRegressor` that fits a `torchboost.AdaBoostRegressor`.

    Args:
        estimator: The weak regressor. The default is a tree of depth 3. A `DecisionTreeRegressor` is replaced by the
            built-in trees if they support its parameters.
        n_estimators: The maximum number of rounds.
        learning_rate: The factor on each learner's weight, in (0, 2].
        loss: "linear", "square" or "exponential".
        random_state: Seeds `estimator` and the validation split. None uses NumPy's global state.
        n_iter_no_change: Stops the fit after this many rounds without improvement on the validation rows, and keeps
            the best round.
        validation_fraction: The fraction of the rows to hold out for `n_iter_no_change`, unless `fit` gets `X_val`.
        categorical: The names or indices of numeric columns to treat as categorical.
        device: The device to fit on, such as "cuda". Prediction runs on the CPU.

    Attributes:
        module_: The fitted torch module.
        estimator_weights_: The weight of each learner, on scikit-learn's scale, padded with 0 to `n_estimators`.
        estimator_errors_: The weighted error of each learner, padded with 1 to `n_estimators`.

    Examples:
        >>> from sklearn.tree import DecisionTreeRegressor
        >>> from torchboost.sklearn import AdaBoostRegressor
        >>> X, y = [[1], [2], [3], [4]], [1.0, 1.0, 5.0, 5.0]
        >>> AdaBoostRegressor(DecisionTreeRegressor(max_depth=2), loss="square").fit(X, y).score(X, y)
        1.0
    """

    @translate_peer_names
    def __init__(
        self,
        estimator: Any = None,
        *,
        n_estimators: int = 50,
        learning_rate: float = 1.0,
        loss: str = "linear",
        random_state: Any = None,
        n_iter_no_change: int | None = None,
        validation_fraction: float = 0.1,
        categorical: Any = None,
        device: Any = "cpu",
    ) -> None:
        self._store_parameters(locals())

    def _create_module(self, train: FitInputs, random_state: np.random.RandomState) -> Booster:
        estimator = DecisionTreeRegressor(max_depth=3) if self.estimator is None else self.estimator
        return adaboost.AdaBoostRegressor(
            self.n_estimators,
            self.learning_rate,
            loss=self.loss,
            patience=self.n_iter_no_change,
            **self._convert_estimator(estimator, train, random_state),
        )
