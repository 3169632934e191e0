"""Keeps integers beyond 2⁵³ distinct in a float matrix, by subtracting an offset from their column.

An offset of 0 means that the training matrix stayed int64, and that the column must never be rounded to floats.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from torchboost.data.arrays import MAX_EXACT_INTEGER
from torchboost.data.tables import DenseTable
from torchboost.distributed import Communicator

if TYPE_CHECKING:
    from torchboost.data.frames import FrameTable


def find_offsets(
    table: "DenseTable | FrameTable", matrix: Tensor, categorical_features: set[int], communicator: Communicator
) -> dict[int, int]:
    """Returns the offset of each numeric feature in which float64 would merge distinct integers.

    The offset is the median of the distinct integers. `matrix` holds the values of `table`, possibly rounded.
    """
    features = (
        set().union(*communicator.all_gather_object(find_large_integer_columns(table, matrix))) - categorical_features
    )
    is_float_matrix = any(communicator.all_gather_object(matrix.is_floating_point() and len(matrix) > 0))
    offsets = {}
    for feature in sorted(features):
        distinct_values = set().union(*communicator.all_gather_object(table.factorize(feature).values))
        if not has_float_collisions(distinct_values, 0):
            continue
        integers = sorted(value for value in distinct_values if isinstance(value, int))
        offsets[feature] = integers[len(integers) // 2] if is_float_matrix else 0
        if is_float_matrix and has_float_collisions(distinct_values, offsets[feature]):
            raise ValueError(
                f"{table.describe_column(feature)} has integers from {integers[0]} to {integers[-1]}, which float64"
                " cannot keep distinct over that range; drop the column, or convert it to floats to accept the"
                " rounding."
            )
    return offsets


def find_large_integer_columns(table: "DenseTable | FrameTable", matrix: Tensor) -> set[int]:
    """Returns the columns of a training table that may hold integers beyond 2⁵³."""
    if isinstance(table, DenseTable):
        if table.values.dtype != torch.int64 or not matrix.is_floating_point():
            return set()
        return set((matrix.abs() >= MAX_EXACT_INTEGER).any(0).nonzero()[:, 0].tolist())
    candidates = [index for index in range(table.shape[1]) if table.may_hold_int64(index)]
    if not candidates:
        return set()
    minima = np.fmin.reduce(matrix.numpy(), axis=0, initial=0)
    maxima = np.fmax.reduce(matrix.numpy(), axis=0, initial=0)
    return {index for index in candidates if max(-float(minima[index]), float(maxima[index])) >= MAX_EXACT_INTEGER}


def has_float_collisions(distinct_values: set[float], offset: int) -> bool:
    """Returns whether two of the values round to the same float64 after `offset` is subtracted."""
    return len({float(value - offset) for value in distinct_values}) < len(distinct_values)


def apply_offsets(table: "DenseTable | FrameTable", matrix: Tensor, offsets: Iterable[tuple[int, int, int]]) -> Tensor:
    """Returns `matrix`, or a float64 copy with shifted columns. An offset is (feature, column of `table`, offset)."""
    shifted_matrix = None
    for feature, column_index, offset in offsets:
        if not offset and not matrix.is_floating_point():
            continue
        values, codes = table.factorize(column_index)
        if offset:
            if shifted_matrix is None:
                shifted_matrix = matrix.to(torch.float64, copy=True)
            shifted_values = [float(value - offset) for value in values]
            shifted_matrix[:, feature] = shifted_matrix.new_tensor([*shifted_values, torch.nan])[codes]
        elif any(float(value) != value for value in values):
            raise ValueError(
                f"{table.describe_column(column_index)} has integers beyond 2**53, which the nulls or floats in"
                f" {table.name} would round; pass integer columns without nulls, as in training, or fit again with one"
                " column as floats."
            )
    return matrix if shifted_matrix is None else shifted_matrix
