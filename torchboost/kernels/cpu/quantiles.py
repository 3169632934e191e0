"""Weighted quantiles of grouped values by quickselect, for the leaf values of robust regression losses."""

import math

import numpy as np
import torch
from torch import Tensor

from torchboost.kernels import tree_formulas
from torchboost.kernels.cpu.runtime import scalar_math
from torchboost.kernels.cpu.runtime.compiler import Array, helper, kernel, to_signed
from torchboost.kernels.cpu.runtime.formulas import compile_formula
from torchboost.kernels.cpu.trees.formulas import hash_integers

compute_quantile_thresholds = compile_formula(tree_formulas.compute_quantile_thresholds)


def compute_quantiles(
    values: Tensor, weights: Tensor, groups: Tensor | None, group_count: int, quantile: float
) -> Tensor:
    quantiles = np.empty(group_count)
    ends = np.zeros(group_count + 1, np.int64)
    group_indices = ends[:0] if groups is None else groups.numpy()
    scratch = np.empty(len(values)), np.empty(len(values), np.int64)
    select_quantiles(values.numpy(), weights.numpy(), group_indices, quantile, *scratch, ends, quantiles)
    return torch.from_numpy(quantiles)


@kernel
def select_quantiles(
    values: Array, weights: Array, groups: Array, quantile: float, grouped_values: Array, grouped_weights: Array,
    ends: Array, quantiles: Array,
) -> None:  # fmt: skip
    """Write each group's quantile to `quantiles`. If `groups` is empty, all values form one group.

    A counting sort first groups the values. `ends`, which must be zeroed, receives the end offset of each group.
    """
    if len(groups):
        for i in range(len(groups)):
            ends[np.uint64(groups[i] + 1)] += 1
        for group in range(1, len(ends)):
            ends[group] += ends[group - 1]
        for i in range(len(groups)):
            row_group = np.uint64(groups[i])
            position = np.uint64(ends[row_group])
            grouped_values[position], grouped_weights[position] = values[i], weights[i]
            ends[row_group] += 1
    else:
        ends[0] = len(values)
        for i in range(len(values)):
            grouped_values[i], grouped_weights[i] = values[i], weights[i]
    for index in range(len(quantiles)):
        start = ends[index - 1] if index else 0
        end = ends[index]
        quantiles[index] = select_quantile(grouped_values[start:end], grouped_weights[start:end], quantile)


@helper
def select_quantile(values: Array, weights: Array, quantile: float) -> float:
    """Return the weighted `quantile`, by quickselect with a branch-free partition. It overwrites both arrays.

    The result is the midpoint of the values at which the cumulative weight reaches `low_rank` and `high_rank`.
    """
    total_weight = 0
    for i in range(len(weights)):
        total_weight += weights[i]
    low_bound, high_bound = compute_quantile_thresholds(float(total_weight), quantile)
    low_rank = min(total_weight, math.ceil(low_bound))
    high_rank = min(total_weight, math.ceil(high_bound))
    size = len(values)
    next_value = math.inf  # the smallest discarded value that is greater than the remaining ones
    while total_weight and size:
        pivot = values[hash_integers(size, low_rank & 0xFFFFFFFF) % size]
        weight_below = weight_at_most = 0
        for i in range(size):
            weight_below += weights[i] * (values[i] < pivot)
            weight_at_most += weights[i] * (values[i] <= pivot)

        if weight_below < low_rank <= weight_at_most:
            if weight_at_most >= high_rank:
                return float(pivot)
            for i in range(size):
                if values[i] > pivot and weights[i]:
                    next_value = scalar_math.minimum(next_value, values[i])
            return float((pivot + next_value) / 2)

        side = -1.0 if weight_below >= low_rank else 1.0  # of the pivot, on which the search continues
        if weight_below < low_rank:
            low_rank -= weight_at_most
            high_rank -= weight_at_most
        elif weight_below < high_rank:
            for i in range(size):
                if values[i] >= pivot and weights[i]:
                    next_value = scalar_math.minimum(next_value, values[i])
        kept_count = np.uint64(0)
        for i in range(size):
            value = values[i]
            values[kept_count], weights[kept_count] = value, weights[i]
            kept_count += np.uint64(side * value > side * pivot)
        size = to_signed(kept_count)
    return math.nan if total_weight else 0.0
