"""Reads x, y and the sample weights, in any form that the user has them, into an `EncodedDataset`.

The training data determines the columns and the classes. A `DatasetReader` keeps them, to encode further datasets in
the same way. With several processes, each rank passes its own rows, and every rank must make the same calls.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from torchboost.data import loaders, tables, targets
from torchboost.data.categories import get_frequency_weights
from torchboost.data.labels import LabelEncoder, factorize_labels, gather_labels, is_declared_categorical
from torchboost.data.schema import FeatureSchema, promote_across_ranks
from torchboost.distributed import Communicator


class EncodedDataset(NamedTuple):
    """A dataset as the learners see it. Each rank has `y` and `weights` for all rows, but `x` for its own rows only."""

    x: Tensor  # as `FeatureSchema` encodes it
    y: Tensor  # class indices, or float64 regression targets
    weights: Tensor | None
    local_rows: slice  # the rows of `y` that `x` has


class RawDataset(NamedTuple):
    """An `EncodedDataset` whose features and labels are not encoded yet."""

    x: tables.InputTable
    y: Any  # the labels as `gather_labels` returns them, or float64 regression targets
    weights: Tensor | None
    local_rows: slice
    float64_values: bool  # regression targets have more precision than float32


@dataclass(frozen=True)
class DatasetReader:
    """Encodes datasets with the columns and the classes of the training data."""

    columns: FeatureSchema
    labels: LabelEncoder | None  # None for a regressor
    float64_values: bool  # the training targets of a regressor have more precision than float32
    has_vector_rows: bool  # False for a custom learner, whose rows may have any shape
    device: torch.device
    communicator: Communicator

    @classmethod
    def from_training_data(
        cls,
        data: tuple[Any, Any, Any],
        categorical: Any,
        *,
        classifies: bool,
        has_vector_rows: bool,
        device: torch.device,
        communicator: Communicator,
        explain_out_of_memory: Callable[[tuple[int, int], int], AbstractContextManager[None]],
    ) -> tuple[Self, EncodedDataset]:
        """Infer the columns and the classes from `data`, which is (x, y, sample_weight), and encode it.

        x is encoded inside the context `explain_out_of_memory(shape, class_count)`.
        """
        raw = read_raw_dataset(data, ("x", "y", "sample_weight"), classifies, has_vector_rows, device, communicator)
        labels = None
        y = raw.y
        if classifies:
            has_declared_classes = any(communicator.all_gather_object(is_declared_categorical(data[1])))
            labels, y = LabelEncoder.fit_encode(raw.y, raw.weights, has_declared_classes)
        with explain_out_of_memory(raw.x.shape, len(labels.values) if labels else 0):
            row_counts = None if raw.weights is None else get_frequency_weights(raw.weights)[raw.local_rows]
            columns, x = FeatureSchema.fit_encode(raw.x, categorical, row_counts, device, communicator)
        reader = cls(columns, labels, raw.float64_values, has_vector_rows, device, communicator)
        return reader, EncodedDataset(x, y, raw.weights, raw.local_rows)

    def read(
        self, name: str, x: Any, y: Any, sample_weight: Any, allows_unknown_labels: bool = False
    ) -> EncodedDataset:
        """Encode a dataset, which error messages call `name`. An allowed unknown label becomes `NO_CLASS`."""
        data = loaders.read_labeled_data(x, y, sample_weight, name)
        names = f"{name} x", f"{name} y", f"{name} weight"
        raw = read_raw_dataset(
            data, names, self.labels is not None, self.has_vector_rows, self.device, self.communicator
        )
        with self.communicator.propagate_errors():
            x = self.columns.encode_table(raw.x)[0].to(self.device)
        y = raw.y
        if self.labels:
            y = self.labels.encode(raw.y, f"{name} y", raw.weights, allows_unknown_labels)
        return EncodedDataset(promote_across_ranks(x, self.communicator), y, raw.weights, raw.local_rows)


def read_raw_dataset(
    data: tuple[Any, Any, Any],
    names: tuple[str, str, str],
    classifies: bool,
    has_vector_rows: bool,
    device: torch.device,
    communicator: Communicator,
) -> RawDataset:
    """Validate this rank's (x, y, sample_weight), which error messages call `names`, and gather y and the weights."""
    x, y, sample_weight = data
    x_name, y_name, weight_name = names
    with communicator.propagate_errors():
        table = tables.as_table(x, x_name, has_vector_rows)
    row_count = table.shape[0]
    row_counts, has_weights = zip(*communicator.all_gather_object((row_count, sample_weight is not None)), strict=True)
    with communicator.propagate_errors():
        tables.require_size(table, sum(row_counts))
        weights = targets.validate_weights(sample_weight, weight_name, row_count, device)
        if classifies:
            local_labels = factorize_labels(y, y_name, row_count, device)
        else:
            values, needs_float64 = targets.validate_targets(y, y_name, row_count, device)

    if any(has_weights):
        if weights is None:
            weights = torch.ones(row_count, dtype=torch.float64, device=device)
        weights = communicator.all_gather_rows(weights)
        targets.require_nonzero_weights(weights, weight_name)
    first_row = sum(row_counts[: communicator.rank])
    local_rows = slice(first_row, first_row + row_count)
    if classifies:
        return RawDataset(
            table, gather_labels(local_labels, y_name, communicator), weights, local_rows, float64_values=False
        )
    values = communicator.all_gather_rows(values)
    return RawDataset(
        table, values, weights, local_rows, any(communicator.all_gather_object(needs_float64 and row_count > 0))
    )
