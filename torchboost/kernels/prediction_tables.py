"""Fitted trees in the forms that the prediction kernels take. The arrays are tensors, or NumPy views for Numba."""

from typing import NamedTuple

import torch
from torch import Tensor

NO_SUBSET = -1
SUBSET_BITS = 256


class PackedForest[A](NamedTuple):
    """Trees for traversal. A row at node i moves to `child[i]`, plus 1 if it goes right. A leaf is its own child.

    NaN goes right if `missing_right[i]`. Any other value goes left if its bit is set in the node's subset or, without
    a subset, if it is at most `threshold[i]`. Only the lowest eight bits of a value select the bit, so that no value
    can index outside the table.
    """

    roots: A  # (trees,) int64
    depths: A  # (trees,) int64: the number of steps after which every row is at a leaf
    feature: A  # (nodes,) int32
    threshold: A  # (nodes,) in the dtype of the input
    missing_right: A  # (nodes,) bool
    subset: A  # (nodes,) int32: a row of `subsets`, or NO_SUBSET
    subsets: A  # (any, 32) uint8: category k is bit k % 8 of byte k // 8
    child: A  # (nodes,) int32
    value_index: A  # (nodes,) int32: a leaf's row of `leaf_values`
    leaf_values: A  # (any, outputs) float64


class PackedSteps[A](NamedTuple):
    """A sum of stumps, merged into one step function per feature.

    Function k maps x to `values[2k + offsets[k] + the number of its thresholds below x]`. Its value for NaN follows
    its other values.
    """

    bias: A  # (outputs,) float64
    features: A  # (functions,) int64
    offsets: A  # (functions + 1,) int64: each function's range in `thresholds`
    thresholds: A  # ascending within a function, in the dtype of the input
    values: A  # (any, outputs) float64: each function has two more values than thresholds


def get_stump_values(stumps: PackedForest[Tensor]) -> Tensor:
    """Return the (stumps, 2, outputs) left and right leaf values of trees that have at most one split."""
    left = stumps.child[stumps.roots]
    right = stumps.roots + 2 * stumps.depths
    return stumps.leaf_values[stumps.value_index[torch.stack([left, right], 1)]]
