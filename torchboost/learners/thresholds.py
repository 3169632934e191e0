"""Split thresholds that can separate any two values of any dtype.

A threshold is the exact sum of two float64 numbers: the largest float64 that is not above it, and a remainder. The
remainder is 0 except between integers beyond 2⁵², which float64 cannot distinguish.

Values are compared in a *working dtype*: float32, float64 or int64, whichever represents the input dtype exactly.
"""

import torch
from torch import Tensor

INT64 = torch.iinfo(torch.int64)
MAX_FLOAT_IN_INT64 = 2.0**63 - 1024  # the largest float64 that converts to int64


def get_working_dtype(dtype: torch.dtype) -> torch.dtype:
    if dtype in (torch.float64, torch.int64):
        return dtype
    return torch.float32 if dtype.is_floating_point or dtype.itemsize <= 2 else torch.float64


def to_working_dtype(x: Tensor) -> Tensor:
    dtype = get_working_dtype(x.dtype)
    return x if dtype == x.dtype else x.to(dtype)  # `to` takes microseconds even when it does nothing


def compute_midpoints(low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
    """Return thresholds and remainders that send `low` left and `high` right."""
    if low.dtype == torch.int64:
        floor_mean = (low >> 1) + (high >> 1) + (low & high & 1)  # ⌊(low + high) / 2⌋ without overflow
        rounded = floor_mean.double().clamp(max=MAX_FLOAT_IN_INT64)
        rounded = torch.where(rounded.long() > floor_mean, get_previous_float(rounded), rounded)
        remainder = (floor_mean - rounded.long()).double() + ((low ^ high) & 1) / 2
        is_exact = rounded.abs() < 2.0**52
        return rounded + remainder * is_exact, remainder * ~is_exact
    low, high = low.double(), high.double()
    middle = low / 2 + high / 2
    # There is no midpoint between adjacent floats, or next to an infinity.
    threshold = torch.where((low <= middle) & (middle < high), middle, low)
    # A split that separates only the missing values sends every number the same way.
    return threshold.masked_fill(low.isnan(), -torch.inf).masked_fill(high.isnan(), torch.inf), torch.zeros_like(low)


def round_thresholds(dtype: torch.dtype, threshold: Tensor, remainder: Tensor) -> Tensor:
    """Round each threshold down to a working dtype, which does not change the result of `x <= threshold`.

    The exceptions are thresholds below every int64, which `is_below_all_values` finds.
    """
    if dtype == torch.int64:
        clamped = threshold.clamp(-(2.0**63), MAX_FLOAT_IN_INT64).floor().long() + remainder.floor().long()
        return torch.where(threshold >= 2.0**63, INT64.max, clamped)
    rounded = threshold.to(dtype)
    return torch.where(rounded > threshold, get_previous_float(rounded), rounded)


def is_below_all_values(dtype: torch.dtype, threshold: Tensor) -> Tensor:
    return threshold < (INT64.min if dtype == torch.int64 else -torch.inf)


def count_thresholds_below(values: Tensor, threshold: Tensor, remainder: Tensor) -> Tensor:
    """Count the ascending thresholds that are below each of `values`, which are contiguous and in a working dtype."""
    counts = torch.searchsorted(round_thresholds(values.dtype, threshold, remainder), values)
    return counts.clamp_(min=int(is_below_all_values(values.dtype, threshold).sum()))


def get_previous_float(values: Tensor) -> Tensor:
    return values.nextafter(values.new_tensor(-torch.inf))
