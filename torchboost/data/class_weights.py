"""Validates the `class_weight` setting, and computes the weight factor of each class from it."""

import math
import os
import reprlib
import warnings
from collections.abc import Mapping
from numbers import Real
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from torchboost.data.labels import LabelEncoder

ClassWeight = Literal["balanced"] | Mapping[Any, float] | None
PACKAGE_DIRECTORY = f"{Path(__file__).parents[1]}{os.sep}"


class AbsentLabelWarning(UserWarning, ValueError):
    """`class_weight` has a label that is not in `y`. A warnings filter can raise it as a ValueError."""


def validate_class_weight(class_weight: Any) -> ClassWeight:
    """Returns None, "balanced", or a dict of Python scalars. A saved model stores that dict as a list of pairs."""
    if class_weight is None:
        return None
    if isinstance(class_weight, str) and class_weight == "balanced":
        return "balanced"
    pairs = class_weight.items() if isinstance(class_weight, Mapping) else class_weight
    if not isinstance(class_weight, Mapping | list) or not all(map(is_label_and_weight, pairs)):
        raise ValueError(
            f"class_weight is {reprlib.repr(class_weight)}; pass 'balanced', or a dict from labels to positive numbers."
            " To exclude a class, give its rows a sample_weight of 0."
        )
    return {label.item() if isinstance(label, np.generic) else label: float(weight) for label, weight in pairs}


def is_label_and_weight(pair: Any) -> bool:
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        return False
    label, weight = pair
    return isinstance(label, str | Real | np.bool_) and isinstance(weight, Real) and 0 < float(weight) < math.inf


def compute_class_factors(
    class_weight: ClassWeight, labels: LabelEncoder, y: Tensor, weights: Tensor | None
) -> Tensor | None:
    """Returns the factor of each class as a float64 CPU tensor, or None if `class_weight` is None.

    "balanced" gives every class the same total weight, and preserves the total over all classes. `y` holds class
    indices, and `weights` the sample weights.
    """
    if class_weight is None:
        return None
    class_count = len(labels.values)
    if isinstance(class_weight, str):
        # The sums are computed on the CPU, where their order is deterministic.
        scaled_weights = None if weights is None else (weights / weights.max()).cpu()
        class_totals = y.clamp(min=0).cpu().bincount(scaled_weights, class_count).double()
        return class_totals.mean() / class_totals
    index_by_key = build_class_weight_index(labels.values)
    factors = torch.ones(class_count, dtype=torch.float64, device="cpu")
    absent_labels = []
    for label, weight in class_weight.items():
        index = index_by_key.get(label, index_by_key.get(str(label)))
        if index is None:
            absent_labels.append(label)
        else:
            factors[index] = weight
    # A cross-validation fold may lack a class. A misspelling is likely only if a class of y is not listed either.
    if absent_labels and len(class_weight) - len(absent_labels) < class_count:
        message = f"class_weight has the label {absent_labels[0]!r}, which is not in y, {reprlib.repr(labels.values)}"
        warnings.warn(AbsentLabelWarning(f"{message}; check its spelling."), skip_file_prefixes=(PACKAGE_DIRECTORY,))
    return factors


def build_class_weight_index(classes: tuple[Any, ...]) -> dict[Any, int]:
    """Maps each class, and its string form, to its index.

    A command line cannot distinguish the number 1 from the label "1", or True from "TRUE", so either matches the other.
    """
    by_string = {str(label): index for index, label in enumerate(classes)}
    by_boolean = {name.title(): index for name, index in by_string.items() if name.lower() in ("true", "false")}
    by_value = {label: index for index, label in enumerate(classes)}
    return by_boolean | by_string | by_value
