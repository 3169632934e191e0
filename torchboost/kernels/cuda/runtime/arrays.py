"""Searching and sorting within one Triton program."""

import triton
import triton.language as tl

from torchboost.kernels import criteria
from torchboost.kernels.cuda.runtime.launch import compile_formula

NO_INDEX = tl.constexpr(2**31 - 1)  # greater than any feature, bin or position
NEGATIVE_INFINITY = tl.constexpr(float("-inf"))
SORT_BLOCK = tl.constexpr(16)  # keys that each category is compared with per iteration

compute_category_key = compile_formula(criteria.compute_category_key)


@triton.jit
def find_max(values: tl.tensor, length: int, BLOCK: tl.constexpr) -> tl.tensor:
    """Return the maximum of the float64 array `values`."""
    maxima = tl.full([BLOCK], NEGATIVE_INFINITY, tl.float64)
    start = 0
    while start < length:
        index = start + tl.arange(0, BLOCK)
        maxima = tl.maximum(maxima, tl.load(values + index, index < length, NEGATIVE_INFINITY))
        start += BLOCK
    return tl.max(maxima)


@triton.jit
def find_first_at_least(values: tl.tensor, length: int, target: tl.tensor, BLOCK: tl.constexpr) -> tl.tensor:
    """Return the index of the first element of the float64 array `values` that is at least `target`, or NO_INDEX."""
    first_index = tl.full([], NO_INDEX, tl.int32)
    start = 0
    while (first_index == NO_INDEX) & (start < length):
        index = start + tl.arange(0, BLOCK)
        is_match = tl.load(values + index, index < length, NEGATIVE_INFINITY) >= target
        first_index = tl.min(tl.where(is_match, index, NO_INDEX))
        start += BLOCK
    return first_index.to(tl.int64)


@triton.jit
def sort_bins_by_mean(
    hessians: tl.tensor, gradients: tl.tensor, bin_count: tl.tensor, scratch: tl.tensor, sorted_bins: tl.tensor
) -> None:
    """Write the first `bin_count` bins to `sorted_bins`, in ascending order of gradient / hessian.

    It is a rank sort: a bin's rank is the number of bins that precede it. `scratch` must hold `bin_count` float64
    values. The caller needs a barrier before it reads `sorted_bins`.
    """
    bins = tl.arange(0, hessians.shape[0])
    keys = compute_category_key(hessians.to(tl.float64), gradients.to(tl.float64))
    tl.store(scratch + bins, keys, bins < bin_count)
    tl.debug_barrier()  # each thread reads the keys of the other threads
    partial_ranks = tl.zeros([SORT_BLOCK, hessians.shape[0]], tl.int32)
    start = 0
    while start < bin_count:
        other_bins = start + tl.arange(0, SORT_BLOCK)[:, None]
        other_keys = tl.load(scratch + other_bins, other_bins < bin_count, float("inf"))
        precedes = tl.where(other_bins < bins[None, :], other_keys <= keys[None, :], other_keys < keys[None, :])
        partial_ranks += precedes.to(tl.int32)
        start += SORT_BLOCK
    tl.store(sorted_bins + tl.sum(partial_ranks, 0), bins, bins < bin_count)
