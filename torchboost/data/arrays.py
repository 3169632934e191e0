"""Converts arrays to tensors that the kernels can read, without modifying them and if possible without a copy."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

# The column kinds, as `model.columns.kinds` lists them.
NUMBER = "number"
DATE = "date"
CATEGORY = "category"

ARRAY_TYPES = (Tensor, np.ndarray, list, tuple)  # recognized as neither frame nor series without importing narwhals
CPU = torch.device("cpu")
MAX_EXACT_INTEGER = 2**53  # float64 rounds larger integers


def as_array(data: Any, name: str) -> NDArray[Any]:
    """Converts `data` to a NumPy array. `name` identifies the argument in error messages."""
    try:
        return np.asarray(data)
    except ValueError as error:
        raise ValueError(f"{name} is not rectangular; give every row the same length.") from error


def as_tensor(data: Any, name: str) -> Tensor:
    """Converts `data` to a detached, dense tensor of real numbers, which shares its memory where torch allows."""
    if not isinstance(data, Tensor):
        data = convert_numpy_array(as_array(data, name), name)
    if data.layout != torch.strided:
        raise ValueError(f"{name} is sparse; call to_dense() on it.")
    if data.is_complex():
        raise ValueError(f"{name} is complex; pass real numbers, such as {name}.real.")
    # torch can store float8 and the wider unsigned integers, but cannot compare them, or index them on a GPU.
    if data.dtype in (torch.uint16, torch.uint32):
        data = data.to(torch.int32 if data.dtype == torch.uint16 else torch.int64)
    elif data.dtype == torch.uint64:
        data = data.view(torch.int64)
        if (data < 0).any():
            raise ValueError(f"{name} has integers of 2**63 or more; shift them into the range of int64.")
    elif data.is_floating_point() and data.dtype.itemsize == 1:
        data = data.float()
    return data.detach().resolve_neg()


def convert_numpy_array(array: NDArray[Any], name: str) -> Tensor:
    """Returns a tensor view of `array`, or of a copy if torch does not support its byte order or strides."""
    if array.dtype.kind not in "biuf" or array.dtype.itemsize > 8:
        fix = "pass numbers, or a data frame if there are text or dates" if array.ndim == 2 else "pass numbers"
        raise ValueError(f"{name} holds {array.dtype}, not real numbers of up to 64 bits; {fix}.")
    has_unsupported_strides = any(stride < 0 or stride % array.itemsize for stride in array.strides)
    if has_unsupported_strides or not array.dtype.isnative or not array.flags.aligned:
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    return torch.from_dlpack(array)  # unlike `from_numpy`, it accepts a read-only array without a warning


def get_exact_float_dtype(dtype: torch.dtype) -> torch.dtype:
    """Returns float32 if it represents every value of `dtype` exactly, and otherwise float64."""
    return torch.float32 if dtype.itemsize <= 2 or dtype == torch.float32 else torch.float64


def get_score_dtype(dtype: torch.dtype) -> torch.dtype:
    """Returns the dtype of a model's scores for an input tensor of `dtype`."""
    return torch.float64 if dtype == torch.float64 else torch.float32


def find_first_true(mask: Tensor) -> int:
    return int(mask.byte().argmax())


def join_truncated(items: Sequence[str], max_count: int) -> str:
    """Joins the first `max_count` items with commas, and appends the number of omitted items, for a message."""
    text = ", ".join(items[:max_count])
    if len(items) > max_count:
        return f"{text} and {len(items) - max_count:,} more"
    return text
