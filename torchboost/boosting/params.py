"""The hyperparameters that all models share, which the documentation calls settings, and their validation.

Each model subclasses `Settings` to add its own fields, and to create the algorithm that they describe. The field names
are the constructor's arguments, and are keys in saved files.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, ClassVar, Self, cast

import numpy as np
from torch import Tensor, nn

from torchboost.boosting.loop import Algorithm, AnyLoop, GradientAlgorithm
from torchboost.boosting.metrics import PROBABILITY_METRICS, get_error_metric_name
from torchboost.data import class_weights
from torchboost.data.class_weights import ClassWeight
from torchboost.data.labels import LabelEncoder
from torchboost.learners.custom import CustomGrower, Learner, LearnerFactory
from torchboost.learners.rows import FeatureMatrix, WeightedRows
from torchboost.learners.tree_grower import SamplingConfig, TreeConstraints, TreeGrower

MAX_DEPTH = 64
MAX_MIN_LEAF_ROWS = 2**30
FUNCTION_PLACEHOLDER = "<function>"  # replaces a function in a saved state, which cannot hold one


class SettingError(ValueError):
    """A setting has an invalid value. The message is "{name} is {value!r}; {requirement}."

    Attributes:
        name: The name of the setting, as the model's constructor spells it.
        value: The rejected value.
        requirement: What to pass instead, as an imperative clause such as "pass an integer of at least 1".
    """

    def __init__(self, name: str, value: object, requirement: str) -> None:
        super().__init__(name, value, requirement)
        self.name = name
        self.value = value
        self.requirement = requirement

    def __str__(self) -> str:
        return f"{self.name} is {self.value!r}; {self.requirement}."

    def with_name(self, name: str) -> Self:
        """Return the same error for an interface in which the setting is called `name`."""
        return type(self)(name, self.value, self.requirement)


class SettingTypeError(SettingError, TypeError):
    """A setting has the wrong type. It is a ValueError too, like every other invalid setting."""


@dataclass
class Settings:
    """The settings of every model. Construction validates them, and converts NumPy's numbers to Python's."""

    rounds: int
    learning_rate: float
    depth: int
    max_leaves: int | None
    min_leaf_rows: int | None
    exact: bool
    learner: LearnerFactory | None
    patience: int | None
    monitor: str | None

    # If positive, the algorithm records no training metric, so at most this many training rows are evaluated for one.
    max_evaluated_train_rows: ClassVar[int] = 0

    def __post_init__(self) -> None:
        self.require_integer("rounds", 1)
        self.require_real(
            "learning_rate", lambda rate: 0 < rate <= 2, "a number in (0, 2], since above 2 the loss only grows"
        )
        self.require_integer("depth", 1, MAX_DEPTH)
        if self.max_leaves is not None:
            self.require_integer("max_leaves", 2)
        if self.min_leaf_rows is not None:
            self.require_integer("min_leaf_rows", 1, MAX_MIN_LEAF_ROWS)
        self.require_type("exact", isinstance(self.exact, bool | np.bool_), "True or False")
        self.exact = bool(self.exact)
        if self.learner is not None:
            is_instance = isinstance(self.learner, Learner | nn.Module) and not isinstance(self.learner, type)
            expected = "a function that makes a new learner, such as lambda: ModuleLearner(Net())"
            self.require_type("learner", callable(self.learner) and not is_instance, expected)
        if self.patience is not None:
            self.require_integer("patience", 1)
        if self.monitor is not None:
            self.require_choice("monitor", self.monitor_options, ", or leave it out")

    def to_json(self) -> dict[str, Any]:
        """Return the settings as JSON values. A dict becomes a list of pairs, since its keys need not be strings."""
        values = dict(vars(self))
        for name, value in values.items():
            if isinstance(value, dict):
                values[name] = [list(item) for item in value.items()]
            elif callable(value):
                values[name] = FUNCTION_PLACEHOLDER
        return values

    def fill_unset(self, values: dict[str, Any]) -> Self:
        """Return a copy with `values` in place of the settings that are None."""
        return replace(self, **{name: value for name, value in values.items() if getattr(self, name) is None})

    @property
    def classifies(self) -> bool:
        return True

    @property
    def one_against_rest(self) -> bool:
        """Whether more than two classes have independent one-vs-rest scores, rather than the logits of a softmax."""
        return False

    @property
    def sorts_rows_by_class(self) -> bool:
        """Whether the algorithm needs the training rows sorted by class, rather than in the order of the input."""
        return False

    @property
    def monitor_options(self) -> tuple[str, ...]:
        """The valid values of `monitor`. The first is the default, unless `get_defaults` gives another."""
        options = ("loss", get_error_metric_name(self.classifies))
        return (*options, *PROBABILITY_METRICS) if self.classifies else options

    @property
    def monitored_metric(self) -> str:
        return self.monitor or self.monitor_options[0]

    def get_metric_degrees(self) -> dict[str, int]:
        """Return the power of the target's unit in each metric, or nothing if the fit is not scale-equivariant."""
        return {}

    def get_defaults(self, rows: WeightedRows) -> dict[str, Any]:
        """Return the values that settings of None take on `rows`, for those on which the rest of the fit depends."""
        return {}

    def get_version_2_defaults(self, rows: WeightedRows) -> dict[str, Any]:
        """Return the values that settings of None took in format version 2, for those that have changed since."""
        return {}

    def get_default_min_leaf_rows(self, rows: WeightedRows) -> int:
        return 1

    def get_sampling(self) -> SamplingConfig:
        return SamplingConfig()

    def compute_class_weights(self, labels: LabelEncoder, y: Tensor, weights: Tensor | None) -> Tensor | None:
        """Return each class's factor on the sample weights, or None if there are no class weights."""
        return None

    def create_algorithm(self, rows: WeightedRows) -> Algorithm:
        raise NotImplementedError

    def create_loop(self, matrix: FeatureMatrix, rows: WeightedRows, algorithm: Algorithm, /) -> AnyLoop:
        """Create the grower of weak learners, and return the loop over it and the result of `create_algorithm`.

        A subclass whose algorithm is not a `GradientAlgorithm` must override this method.
        """
        algorithm = cast(GradientAlgorithm, algorithm)
        if self.learner:
            return algorithm.create_loop(CustomGrower(matrix.x, rows, algorithm.buffers, self.learner, algorithm.link))
        min_leaf_rows = self.min_leaf_rows or self.get_default_min_leaf_rows(rows)
        constraints = TreeConstraints(self.depth, self.max_leaves, min_leaf_rows, self.exact)
        grower = TreeGrower(matrix, rows, algorithm.buffers, algorithm.objective, constraints, self.get_sampling())
        return algorithm.create_loop(grower)

    def require_valid(self, name: str, is_valid: bool, expected: str) -> None:
        """Raise a SettingError unless `is_valid`. `expected` is a noun phrase that describes the valid values."""
        if not is_valid:
            raise SettingError(name, getattr(self, name), f"pass {expected}")

    def require_type(self, name: str, has_valid_type: bool, expected: str) -> None:
        if not has_valid_type:
            raise SettingTypeError(name, getattr(self, name), f"pass {expected}")

    def require_integer(self, name: str, minimum: int, maximum: int | None = None) -> None:
        """Validate an integer setting, and store it as an `int`."""
        value = getattr(self, name)
        expected = f"an integer of at least {minimum}" if maximum is None else f"an integer from {minimum} to {maximum}"
        self.require_type(name, is_number(Integral, value), expected)
        self.require_valid(name, value >= minimum and (maximum is None or value <= maximum), expected)
        setattr(self, name, int(value))

    def require_real(self, name: str, is_valid: Callable[[float], bool], expected: str) -> None:
        """Validate a real setting, and store it as a `float`."""
        value = getattr(self, name)
        self.require_type(name, is_number(Real, value), expected)
        self.require_valid(name, is_valid(value), expected)
        setattr(self, name, float(value))

    def require_choice(self, name: str, options: Collection[str], message_suffix: str = "") -> None:
        value = getattr(self, name)
        requirement = f"choose from {', '.join(options)}{message_suffix}"
        if not isinstance(value, str):
            raise SettingTypeError(name, value, requirement)
        if value not in options:
            raise SettingError(name, value, requirement)


@dataclass
class ClassifierSettings(Settings):
    """The settings of every model that can classify."""

    class_weight: ClassWeight

    def __post_init__(self) -> None:
        super().__post_init__()
        self.class_weight = class_weights.validate_class_weight(self.class_weight)
        is_applicable = self.classifies or self.class_weight is None
        self.require_valid("class_weight", is_applicable, "it only with a loss that classifies")

    def compute_class_weights(self, labels: LabelEncoder, y: Tensor, weights: Tensor | None) -> Tensor | None:
        return class_weights.compute_class_factors(self.class_weight, labels, y, weights)


def is_number(number_type: type, value: object) -> bool:
    """Return whether `value` is an instance of `number_type`, such as `numbers.Integral`, and is not a bool."""
    return isinstance(value, number_type) and not isinstance(value, bool)
