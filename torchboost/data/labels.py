"""Encodes a classifier's labels as class indices, and decodes them again.

A *label* is a value of `y`: a number, a boolean or a string. The *classes* are the sorted distinct labels of the
training rows of positive weight.
"""

import reprlib
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchboost.data import arrays, targets
from torchboost.distributed import Communicator

TEXT = "text"  # the dtype name of string labels
MAX_CLASSES = 1024
# Labels look like measurements above MAX_SMALL_CLASS_COUNT classes, if their mean size is below MIN_MEAN_CLASS_ROWS.
MAX_SMALL_CLASS_COUNT = 20
MIN_MEAN_CLASS_ROWS = 4
NO_CLASS = -1  # the class index of a label that is not a class: in a training row of weight 0, or an evaluation row


class ClassLabels(np.ndarray[Any, Any]):
    """`y.view(ClassLabels)` declares that an array holds classes, as a categorical dtype does for a series."""


class FactorizedLabels(NamedTuple):
    values: list[Any]  # the distinct labels, sorted
    dtype: str  # TEXT, or the name of a torch dtype
    codes: Tensor  # (rows,) int64: each row's index in `values`


@dataclass(frozen=True)
class LabelEncoder:
    """The classes of a fitted classifier. The fields are keys of the model file."""

    values: tuple[Any, ...]  # sorted; of two classes, the second is the positive one
    dtype: str  # TEXT, or the name of a torch dtype

    @classmethod
    def fit_encode(cls, y: FactorizedLabels, weights: Tensor | None, are_classes: bool = False) -> tuple[Self, Tensor]:
        """Returns the encoder of the training labels `y`, and each row's class index.

        With `are_classes`, integer labels are accepted however few rows each has.
        """
        classes, dtype, class_indices = drop_zero_weight_labels(y, weights)
        if len(classes) == 1:
            scope = "" if weights is None else ", among the rows of positive weight"
            raise ValueError(f"y has only one class, {classes[0]!r}{scope}; pass at least two classes.")
        row_count = None
        if not are_classes and len(classes) <= MAX_CLASSES:  # beyond the limit, declaring them would be no fix
            row_count = len(class_indices) if weights is None else int((weights > 0).sum())
        is_regression = is_regression_target(classes, row_count)
        if is_regression or len(classes) > MAX_CLASSES:
            examples = ", ".join(map(reprlib.repr, classes[:5])) + (", ..." if len(classes) > 5 else "")
            reason = "which look like measurements" if is_regression else f"and the limit is {MAX_CLASSES:,} classes"
            raise ValueError(
                f"y has {len(classes):,} different values ({examples}), {reason}. To predict a number, use"
                " GradientBoosting(loss='squared') or AdaBoostRegressor; to classify, pass y as strings, or as"
                " integers of a categorical dtype."
            )
        return cls(tuple(classes), dtype), class_indices

    def encode(self, y: FactorizedLabels, name: str, weights: Tensor | None, allows_unknown: bool = False) -> Tensor:
        """Returns each row's class index, for rows other than the training rows.

        With `allows_unknown`, a label that is not a class gives NO_CLASS, provided that some other label is a class.
        """
        labels, _, codes = drop_zero_weight_labels(y, weights)
        class_indices = find_class_indices(self.values, labels)
        unknown_labels = [label for label, index in zip(labels, class_indices, strict=True) if index == NO_CLASS]
        if unknown_labels and (not allows_unknown or len(unknown_labels) == len(labels)):
            raise ValueError(
                f"{name} has the label {unknown_labels[0]!r}; use the training labels, {reprlib.repr(self.values)}."
            )
        return torch.tensor([*class_indices, NO_CLASS], device=codes.device)[codes]  # code -1 selects the last element

    def decode(self, class_indices: Tensor, as_tensor: bool) -> Tensor | NDArray[Any]:
        """Returns the label of each class index, in a tensor if `as_tensor` is set and the labels are not strings."""
        if self.dtype == TEXT:
            return np.array(self.values)[class_indices.cpu().numpy()]
        labels = torch.tensor(self.values, dtype=getattr(torch, self.dtype), device=class_indices.device)[class_indices]
        if as_tensor:
            return labels
        if labels.dtype == torch.bfloat16:  # NumPy has no such dtype
            labels = labels.float()
        return labels.cpu().numpy()


def find_class_indices(classes: Sequence[Any], labels: Sequence[Any]) -> list[int]:
    """Returns the index of each label in `classes`, or NO_CLASS for a label that is not a class."""
    index_by_class = {label: index for index, label in enumerate(classes)}
    return [index_by_class.get(label, NO_CLASS) for label in labels]


def is_declared_categorical(y: Any) -> bool:
    """Returns whether the type of `y` declares that it holds classes."""
    series = targets.as_series(y, "y")
    return isinstance(y, ClassLabels) or (series is not None and series.family == "categories")


def is_regression_target(
    distinct_labels: Sequence[Any], row_count: int | None = None, *, allow_any_two_numbers: bool = True
) -> bool:
    """Returns whether labels look like measurements, such as prices or ages, rather than classes.

    They do if they are numbers, and either one has a fractional part or there are few rows per label.

    Args:
        distinct_labels: The distinct labels, as Python values that are all numbers or all strings.
        row_count: The number of rows. With None, integers are classes however few rows each has.
        allow_any_two_numbers: Whether two labels are classes even if they have fractional parts.
    """
    if any(isinstance(label, str) for label in distinct_labels):
        return False
    if row_count is not None and has_too_many_classes(len(distinct_labels), row_count):
        return True
    if allow_any_two_numbers and len(distinct_labels) <= 2:
        return False
    return any(isinstance(label, float) and not label.is_integer() for label in distinct_labels)


def has_too_many_classes(class_count: int, row_count: int) -> bool:
    """Returns whether there are many distinct labels with few rows each, as a regression target has."""
    return class_count > max(MAX_SMALL_CLASS_COUNT, row_count / MIN_MEAN_CLASS_ROWS)


def drop_zero_weight_labels(y: FactorizedLabels, weights: Tensor | None) -> FactorizedLabels:
    """Removes the labels that occur only in rows of weight 0. The code of those rows becomes NO_CLASS."""
    if weights is None:
        return y
    is_kept = y.codes[weights > 0].bincount(minlength=len(y.values)) > 0
    if is_kept.all():
        return y
    new_codes = torch.where(is_kept, is_kept.cumsum(0) - 1, NO_CLASS)
    return FactorizedLabels(list(compress(y.values, is_kept.tolist())), y.dtype, new_codes[y.codes])


def factorize_labels(y: Any, name: str, row_count: int, device: torch.device) -> FactorizedLabels:
    """Validates and factorizes this rank's labels, with the codes on `device`."""
    series = targets.as_series(y, name)
    if series is not None:
        if series.kind == arrays.CATEGORY and series.factorize().is_text:
            all_values, all_codes = series.factorize()  # unsorted, and with any unused categories
            all_codes = targets.require_one_per_row(all_codes, name, row_count).to(device)
            used_codes, codes = all_codes.unique(return_inverse=True)
            values, sorted_codes = np.unique(
                np.array(all_values, object)[used_codes.cpu().numpy()], return_inverse=True
            )
            return FactorizedLabels(values.tolist(), TEXT, torch.from_numpy(sorted_codes).to(device)[codes])
        y = series.to_numeric_array()
    if isinstance(y, list | tuple):
        y = np.array(y, dtype=object)  # otherwise NumPy would convert a number or NaN among strings to a string
    if not isinstance(y, Tensor):
        y = targets.require_one_per_row(arrays.as_array(y, name), name, row_count)
        if y.dtype.kind in "OT":
            y = convert_object_labels(y.tolist(), name)
        if y.dtype.kind == "U":
            values, text_codes = np.unique(y, return_inverse=True)
            return FactorizedLabels(values.tolist(), TEXT, torch.from_numpy(text_codes).to(device))
        if y.dtype.kind not in "biuf":
            raise ValueError(f"{name} holds {y.dtype}; labels must be numbers, booleans or strings.")
    labels = targets.require_one_per_row(arrays.as_tensor(y, name), name, row_count)
    return factorize_numeric_labels(labels.to(device), name)


def factorize_numeric_labels(labels: Tensor, name: str) -> FactorizedLabels:
    dtype = str(labels.dtype).removeprefix("torch.")
    if not labels.is_floating_point():
        labels = labels.long()
    elif labels.isnan().any():
        raise ValueError(f"{name} has NaN at row {arrays.find_first_true(labels.isnan())}; drop rows without a label.")
    values, codes = labels.unique(return_inverse=True)
    if dtype == "bool":
        values = values.bool()
    return FactorizedLabels(values.tolist(), dtype, codes)


def convert_object_labels(labels: list[Any], name: str) -> NDArray[Any]:
    """Converts labels that are all numbers or all strings to an array. The error names a label of the minority type."""
    labels = [label.item() if isinstance(label, Tensor | np.generic) else label for label in labels]
    majority_type = str if 2 * sum(isinstance(label, str) for label in labels) > len(labels) else Real
    for row, label in enumerate(labels):
        if not isinstance(label, majority_type):
            raise ValueError(f"{name} has {label!r} at row {row}; labels must be all numbers or all strings.")
    return np.array(labels)


def gather_labels(y: FactorizedLabels, name: str, communicator: Communicator) -> FactorizedLabels:
    """Returns the labels of the rows of all ranks, in rank order."""
    if communicator.size == 1:
        return y
    shards = [(values, dtype) for values, dtype in communicator.all_gather_object((y.values, y.dtype)) if values]
    dtypes = sorted({dtype for _, dtype in shards})
    if len(dtypes) > 1:
        raise ValueError(f"{name} is {dtypes[0]} on one rank and {dtypes[1]} on another; use one dtype on all ranks.")
    all_values = sorted(set().union(*(values for values, _ in shards)))
    new_codes = y.codes.new_tensor([bisect_left(all_values, value) for value in y.values])
    return FactorizedLabels(all_values, dtypes[0], communicator.all_gather_rows(new_codes[y.codes]))
