"""Validates the arguments that have one value per row: regression targets and sample weights."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchboost.data import arrays

if TYPE_CHECKING:
    from torchboost.data.series import SeriesReader

MAX_TARGET = 1e100  # the limit on a target's magnitude, which keeps sums of squares finite


def validate_targets(y: Any, name: str, row_count: int, device: torch.device) -> tuple[Tensor, bool]:
    """Returns regression targets as float64, and whether their original dtype needs float64 predictions."""
    original = as_vector(y, name, row_count)
    targets = original.to(device, torch.float64)
    is_invalid = find_invalid_targets(targets)
    if is_invalid.any():
        row = arrays.find_first_true(is_invalid)
        raise ValueError(
            f"{name} is {float(targets[row])} at row {row}; drop that row, or scale it to within ±{MAX_TARGET}."
        )
    return targets, original.dtype == torch.float64 or not original.is_floating_point()


def validate_weights(sample_weight: Any, name: str, row_count: int, device: torch.device) -> Tensor | None:
    """Returns the sample weights as float64, or None if there are none."""
    if sample_weight is None:
        return None
    weights = as_vector(sample_weight, name, row_count).to(device, torch.float64)
    is_invalid = find_invalid_weights(weights)
    if is_invalid.any():
        row = arrays.find_first_true(is_invalid)
        raise ValueError(f"{name} is {float(weights[row])} at row {row}; weights must be finite and not negative.")
    return weights


def find_invalid_targets[Array: (Tensor, NDArray[Any])](values: Array) -> Array:
    """Returns a mask of the regression targets that are NaN, or larger in magnitude than MAX_TARGET."""
    return ~(abs(values) <= MAX_TARGET)


def find_invalid_weights[Array: (Tensor, NDArray[Any])](weights: Array) -> Array:
    """Returns a mask of the sample weights that are NaN, infinite or negative."""
    return ~((weights >= 0) & (weights < np.inf))


def require_nonzero_weights(weights: Tensor, name: str) -> None:
    if not weights.any():
        raise ValueError(f"{name} is all zero; give some rows a positive weight, or leave it out.")


def require_one_per_row(values: Any, name: str, row_count: int) -> Any:
    """Reshapes a tensor or array of (rows,) or (rows, 1) to (rows,), and raises ValueError for any other shape."""
    if tuple(values.shape) not in ((row_count,), (row_count, 1)):
        raise ValueError(
            f"{name} has shape {tuple(values.shape)} but there are {row_count} rows; pass one value per row."
        )
    return values.reshape(row_count)


def as_series(data: Any, name: str) -> "SeriesReader | None":
    """Wraps `data` if it is a series or a frame of one column, and otherwise returns None.

    It raises ValueError if such a series, or a masked array, has a missing value.
    """
    series = None
    is_missing = np.ma.getmask(data) if isinstance(data, np.ma.MaskedArray) else np.False_
    if not isinstance(data, arrays.ARRAY_TYPES):
        from torchboost.data import frames  # narwhals is imported only for frames

        series = frames.as_single_column(data, name)
        if series is not None:
            is_missing = series.get_missing_mask()
    if is_missing.any():
        raise ValueError(f"{name} is missing at row {is_missing.argmax()}; drop that row, or fill it in.")
    return series


def as_vector(data: Any, name: str, row_count: int) -> Tensor:
    """Converts numeric `data` to a tensor of shape (rows,)."""
    series = as_series(data, name)
    if series is not None:
        data = series.to_numeric_array()
    return require_one_per_row(arrays.as_tensor(data, name), name, row_count)
