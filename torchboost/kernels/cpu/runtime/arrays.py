"""Array utilities: aligned allocation for Python callers, and allocation-free searching and sorting for kernels."""

import math
from typing import Any

import numpy as np

from torchboost.kernels.cpu.runtime import scalar_math
from torchboost.kernels.cpu.runtime.compiler import Array, helper
from torchboost.kernels.cpu.runtime.intrinsics import load_flag_mask, store_indices

CACHE_LINE = 64  # bytes

# Lookup tables indexed by a byte: the indices of its set bits, packed one per byte in an int64, and their number.
BYTE_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little")
SET_BIT_INDICES = np.argsort(1 - BYTE_BITS, axis=1, kind="stable").astype(np.uint8).view(np.int64).ravel()
SET_BIT_COUNTS = BYTE_BITS.sum(axis=1, dtype=np.int64)


def allocate_aligned(*shape: int, dtype: Any = np.int64) -> Array:
    """Return a zeroed array that is aligned to a cache line. NumPy requests huge pages, avoiding most page faults."""
    byte_count = int(np.prod(shape)) * np.dtype(dtype).itemsize
    buffer = np.zeros(byte_count + CACHE_LINE, np.uint8)
    offset = -buffer.ctypes.data % CACHE_LINE
    return buffer[offset : offset + byte_count].view(dtype).reshape(shape)


@helper
def find_max(values: Array) -> float:
    maximum = -math.inf
    for i in range(len(values)):
        maximum = scalar_math.maximum(maximum, values[i])
    return maximum


@helper
def find_first_at_least(values: Array, target: float) -> int:
    """Return the index of the first element of `values` that is at least `target`. One must exist."""
    index = 0
    while values[index] < target:
        index += 1
    return index


@helper
def find_flagged_indices(flags: Array, select_all: int, indices: Array) -> int:
    """Write to `indices` the index of each set flag, or every index if `select_all` is 1, and return their number."""
    count = 0
    vectorized_end = len(flags) // 8 * 8
    for i in range(0, vectorized_end, 8):
        mask = np.uint8(load_flag_mask(flags, i) | 255 * select_all)
        store_indices(indices, count, SET_BIT_INDICES[mask], i)
        count += SET_BIT_COUNTS[mask]
    for i in range(vectorized_end, len(flags)):
        indices[count] = i
        count += flags[i] | select_all
    return count


@helper
def sort_indices(keys: Array, indices: Array) -> None:
    """Sort `indices` in place by (`keys[index]`, index). It is a Shell sort, which is fast on nearly sorted input."""
    for gap in 57, 23, 10, 4, 1:
        for i in range(gap, len(indices)):
            index = indices[i]
            k = i
            while k >= gap and (keys[indices[k - gap]], indices[k - gap]) > (keys[index], index):
                indices[k] = indices[k - gap]
                k -= gap
            indices[k] = index
