"""Two views of trees that have at most one split: a table with a row per stump, and a step function per feature."""

from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from torchboost.kernels.backend import HostArray
from torchboost.kernels.prediction_tables import NO_SUBSET, SUBSET_BITS, PackedForest, PackedSteps, get_stump_values
from torchboost.learners.trees import LEAF, Trees, unpack_subsets


class Stumps(NamedTuple):
    """The learners of a model of depth 1, which `model.stumps` returns.

    Stump m adds `votes[m, 0]` where `x[:, feature[m]] <= threshold[m]`, and `votes[m, 1]` elsewhere. A constant has
    feature 0, an infinite threshold and equal leaf values.

    Attributes:
        feature: (stumps,) int64.
        threshold: (stumps,) float64; NaN for a categorical feature.
        remainder: (stumps,) float64: the part of a threshold between int64 values that float64 cannot represent.
        votes: (stumps, 2) float64 leaf values, or (stumps, 2, outputs) with several outputs.
        missing_left: (stumps,) bool: whether a missing value goes left.
        levels_left: (stumps, 256) bool: for a categorical feature, the categories that go left.

    Examples:
        >>> import torch
        >>> from torchboost import AdaBoost
        >>> stumps = AdaBoost(1).fit(torch.tensor([[1.0], [2.0], [3.0], [4.0]]), [0, 0, 1, 1]).stumps
        >>> stumps.feature.tolist(), stumps.threshold.tolist()
        ([0], [2.5])
    """

    feature: Tensor
    threshold: Tensor
    remainder: Tensor
    votes: Tensor
    missing_left: Tensor
    levels_left: Tensor

    @classmethod
    def from_trees(cls, trees: Trees) -> Self | None:
        """Return None if any tree has more than one split."""
        if not trees.has_only_stumps():
            return None
        roots = trees.roots
        is_split = trees.feature[roots] != LEAF
        is_categorical = trees.subset[roots] != NO_SUBSET
        leaves = roots[:, None] + is_split[:, None] * roots.new_tensor([1, 2])
        levels_left = is_split.new_zeros(len(roots), SUBSET_BITS)
        levels_left[is_categorical] = torch.from_numpy(unpack_subsets(trees.subsets)).to(roots.device)
        return cls(
            feature=trees.feature[roots].clamp(min=0),
            threshold=trees.threshold[roots].masked_fill(~is_split, torch.inf).masked_fill(is_categorical, torch.nan),
            remainder=trees.remainder[roots],
            votes=trees.votes[trees.link[leaves]].squeeze(2),
            missing_left=trees.missing_left[roots],
            levels_left=levels_left,
        )


def merge_stumps(stumps: PackedForest[Tensor], bias: Tensor) -> PackedSteps[Tensor]:
    """Merge stumps on the CPU into step functions, whose sum takes one lookup per feature rather than per stump."""
    features, thresholds, missing_right, subset = (
        column[stumps.roots].numpy()
        for column in (stumps.feature, stumps.threshold, stumps.missing_right, stumps.subset)
    )
    leaf_values = get_stump_values(stumps).numpy()
    left_categories = unpack_subsets(stumps.subsets)
    is_constant = (leaf_values[:, 0] == leaf_values[:, 1]).all(1)
    used_features = np.unique(features[~is_constant])
    all_thresholds = [thresholds[:0]]
    all_values = [leaf_values[:0, 0]]
    for feature in used_features:
        selected = np.flatnonzero((features == feature) & ~is_constant)
        if subset[selected[0]] == NO_SUBSET:
            step_thresholds, step_values = merge_numeric_stumps(thresholds[selected], leaf_values[selected])
        else:
            step_thresholds, step_values = merge_categorical_stumps(
                left_categories[subset[selected]], leaf_values[selected]
            )
        missing_value = leaf_values[selected, missing_right[selected].astype(int)].sum(0, keepdims=True)
        all_thresholds.append(step_thresholds.astype(thresholds.dtype))
        all_values += [step_values, missing_value]
    return PackedSteps(
        bias=torch.from_numpy(bias.numpy() + leaf_values[is_constant, 0].sum(0)),
        features=torch.from_numpy(used_features),
        offsets=torch.from_numpy(np.cumsum([len(part) for part in all_thresholds])),
        thresholds=torch.from_numpy(np.concatenate(all_thresholds)),
        values=torch.from_numpy(np.concatenate(all_values)),
    )


def merge_numeric_stumps(thresholds: HostArray, leaf_values: HostArray) -> tuple[HostArray, HostArray]:
    """Return a step function's thresholds and values. It sums the right leaves below x, and the other left leaves."""
    distinct_thresholds, ranks = np.unique(thresholds, return_inverse=True)
    left, right = np.zeros((2, len(distinct_thresholds) + 1, leaf_values.shape[2]))
    np.add.at(left, ranks, leaf_values[:, 0])
    np.add.at(right, ranks + 1, leaf_values[:, 1])
    return distinct_thresholds, right.cumsum(0) + left[::-1].cumsum(0)[::-1]


def merge_categorical_stumps(left_categories: HostArray, leaf_values: HostArray) -> tuple[HostArray, HostArray]:
    """Return a step function's thresholds and values, with a step between any adjacent categories that differ."""
    (thresholds,) = (left_categories[:, 1:] != left_categories[:, :-1]).any(0).nonzero()
    is_left = left_categories[:, np.append(thresholds, -1)]
    left = np.einsum("sc,so->co", is_left, leaf_values[:, 0])
    right = np.einsum("sc,so->co", ~is_left, leaf_values[:, 1])
    return thresholds, left + right
