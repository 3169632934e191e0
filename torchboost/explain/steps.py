"""Represents a model of stumps as a constant plus one step function per feature."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchboost.data import loaders
from torchboost.data.arrays import CATEGORY, CPU, DATE
from torchboost.data.schema import FeatureSchema
from torchboost.explain.features import convert_to_dates, get_feature_names, importances
from torchboost.explain.model_access import get_additive_trees, get_base_score
from torchboost.learners.stumps import merge_stumps
from torchboost.learners.thresholds import count_thresholds_below, get_working_dtype
from torchboost.models.base import Booster


@dataclass(frozen=True)
class StepFunction:
    """What one feature adds to the scores. All tensors are float64 on the CPU.

    With more than two classes, `values` and `missing` have a last dimension of classes.

    Attributes:
        name: The feature's name.
        feature: The feature's index.
        kind: "number", "date" or "category".
        thresholds: The thresholds of a number or a date, ascending. A date's are in seconds since 1970.
        remainders: The part of each threshold that float64 cannot represent: 0, except between integers beyond 2⁵².
        levels: The category names of a categorical feature.
        values: `values[k]` is the term of a value that is greater than exactly k thresholds, or that of `levels[k]`.
        missing: The term of a missing value, or of a category that is rare or unseen.

    Examples:
        >>> from torchboost import AdaBoost, explain
        >>> model = AdaBoost(3).fit({"age": [20, 30, 40, 50]}, [0, 1, 1, 0])
        >>> age = explain.step_functions(model).functions["age"]
        >>> age.thresholds.tolist(), age.values.shape
        ([25.0, 45.0], torch.Size([3]))
    """

    name: str
    feature: int
    kind: str
    thresholds: Tensor
    remainders: Tensor
    levels: tuple[str, ...]
    values: Tensor
    missing: Tensor

    @property
    def dates(self) -> NDArray[np.datetime64]:
        """The thresholds of a date feature, as datetime64 in UTC. For another kind it raises ValueError."""
        if self.kind != DATE:
            raise ValueError(f"{self.name!r} is a {self.kind}, not a date; see its thresholds or levels.")
        return convert_to_dates(self.thresholds.numpy())

    def __call__(self, column: Tensor) -> Tensor:
        """Evaluates the function.

        Args:
            column: The feature's column of `model.columns.encode(x)`.

        Returns:
            The term of each row, with shape (rows,) or (rows, classes).
        """
        column = column.to(CPU, get_working_dtype(column.dtype)).contiguous()
        if self.kind == CATEGORY:
            indices = column.nan_to_num(0).long()
        else:
            indices = count_thresholds_below(column, self.thresholds, self.remainders)
        return torch.cat([self.values, self.missing[None]])[indices.masked_fill_(column.isnan(), -1)]


@dataclass(frozen=True)
class StepFunctions:
    """A model of stumps: F(x) is `constant` plus the sum of the `functions`.

    Attributes:
        constant: A scalar, or a tensor of shape (classes,) with more than two classes.
        functions: The step function of each feature that a stump uses, by name, most important first.
        columns: The model's `columns`.

    Examples:
        >>> import torch
        >>> from torchboost import AdaBoost, explain
        >>> x = {"age": [20, 30, 40, 50]}
        >>> model = AdaBoost(3).fit(x, [0, 1, 1, 0])
        >>> steps = explain.step_functions(model)
        >>> torch.allclose(steps.constant + steps.terms(x).sum(1), model(x))
        True
    """

    constant: Tensor
    functions: dict[str, StepFunction]
    columns: FeatureSchema

    def terms(self, x: Any) -> Tensor:
        """Evaluates every step function.

        Args:
            x: Rows in any form that the model accepts.

        Returns:
            What each feature adds to the score of each row, with shape (rows, features) or (rows, features, classes).
        """
        return compute_terms(self, encode_on_cpu(self.columns, x))


def step_functions(model: Booster) -> StepFunctions:
    """Returns the exact step functions of a model of stumps.

    Args:
        model: A fitted model of stumps whose score is their sum.

    Returns:
        The constant, and a function for each feature that a stump uses.

    Raises:
        TypeError: `model` is not a torchboost model.
        ValueError: `model` is not fitted, has deeper trees or custom learners, or is an `AdaBoostRegressor`.

    Examples:
        >>> from torchboost import AdaBoost, explain
        >>> model = AdaBoost(1).fit({"age": [20, 30, 40, 50]}, [0, 0, 1, 1])
        >>> explain.step_functions(model).functions["age"].thresholds.tolist()
        [35.0]
    """
    trees = get_additive_trees(model, "step functions")
    if not trees.has_only_stumps():
        raise ValueError(
            "This model's trees combine features, so it is not a sum of step functions; fit it with depth=1, or use"
            " shap_values."
        )
    schema = model.columns
    names = get_feature_names(schema)
    stumps, exact_thresholds = trees.pack_by_rank()
    steps = merge_stumps(stumps, get_base_score(model))
    functions = {}
    threshold_ranges = pairwise(steps.offsets.tolist())
    for index, (feature, (start, stop)) in enumerate(zip(steps.features.tolist(), threshold_ranges, strict=True)):
        # Each feature has two more values than thresholds: those of its last step and of a missing input.
        values = steps.values[2 * index + start : 2 * index + stop + 2].squeeze(1)
        packed_thresholds = steps.thresholds[start:stop].long()
        name = names[feature]
        functions[name] = create_step_function(schema, feature, name, packed_thresholds, exact_thresholds, values)
    sorted_functions = {name: functions[name] for name in importances(model) if name in functions}
    return StepFunctions(steps.bias.squeeze(0), sorted_functions, schema)


def create_step_function(
    schema: FeatureSchema, feature: int, name: str, packed_thresholds: Tensor, exact_thresholds: Tensor, values: Tensor
) -> StepFunction:
    """Converts one feature of `merge_stumps`, whose last value is that of a missing input.

    `packed_thresholds` are category indices, or indices into the (threshold, remainder) rows of `exact_thresholds`.
    """
    kind = schema.kinds[feature]
    levels = schema.levels[feature]
    if kind == CATEGORY:
        pairs = exact_thresholds[:0]
        value_indices = torch.searchsorted(packed_thresholds, torch.arange(len(levels), device=CPU))
    else:
        # A stump that separates the missing values from all others has an infinite threshold, beyond which no value
        # lies. The exception is a number's threshold of -inf, since a number can equal it.
        pairs = exact_thresholds[packed_thresholds]
        start = 1 if kind == DATE and pairs[0, 0] == -np.inf else 0
        stop = len(pairs) - 1 if pairs[-1, 0] == np.inf else len(pairs)
        pairs = pairs[start:stop]
        value_indices = torch.arange(start, start + len(pairs) + 1, device=CPU)
    thresholds, remainders = pairs.T.contiguous()
    return StepFunction(name, feature, kind, thresholds, remainders, levels, values[value_indices], values[-1])


def compute_terms(steps: StepFunctions, matrix: Tensor) -> Tensor:
    """Returns `StepFunctions.terms` for an encoded matrix."""
    terms = steps.constant.new_zeros(*matrix.shape, *steps.constant.shape)
    for function in steps.functions.values():
        terms[:, function.feature] = function(matrix[:, function.feature])
    return terms


def encode_on_cpu(schema: FeatureSchema, x: Any) -> Tensor:
    """Returns the encoded matrix of `x` on the CPU, in a dtype that thresholds are compared in."""
    matrix = schema.encode(loaders.read_features(x))
    if matrix.ndim != 2:
        raise ValueError(f"x has shape {tuple(matrix.shape)}; pass (rows, features).")
    return matrix.to(CPU, get_working_dtype(matrix.dtype))
