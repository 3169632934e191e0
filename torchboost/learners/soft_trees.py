"""Differentiable trees, whose splits send a fraction of each row to each child."""

from collections.abc import Callable
from typing import Self

import torch
from torch import Tensor, nn

from torchboost.kernels.prediction_tables import NO_SUBSET, SUBSET_BITS
from torchboost.learners.trees import LEAF, Trees, unpack_subsets

# A value exactly on a fitted threshold counts as this many spreads to its left. Otherwise it would be divided evenly
# at any temperature.
TIE_OFFSET = 1e-3


class SoftTrees(nn.Module):
    """The trees of a soft model, which `model.soft(...).trees` returns.

    A split sends right the fraction σ((x − threshold) / (spread · temperature)) of what reaches it, where a feature's
    spread is its mean absolute deviation. A category, a missing value and an infinity have no distance from a
    threshold, and go entirely to one child.

    Attributes:
        threshold_shifts: A (splits,) parameter: how far each threshold has moved, in spreads, so that one learning
            rate suits features of any scale.
        leaf_values: A (leaves, outputs) parameter.
        base: An (outputs,) parameter: the scores before any tree.
        feature: (splits,) int64: each split's feature.

    Examples:
        >>> import torch
        >>> from torchboost import AdaBoost
        >>> model = AdaBoost(1).fit(torch.tensor([[1.0], [2.0], [3.0], [4.0]]), [0, 0, 1, 1])
        >>> model.soft(0.1).trees.thresholds.tolist()
        [2.5]
    """

    # Splits and leaves are stored level by level across all trees, so a forward pass takes one step per level. The
    # names of these buffers are keys in a state dict.
    feature: Tensor
    fitted: Tensor  # (splits,) float64: the thresholds of the fitted trees
    spread: Tensor  # (splits,) float64
    missing_right: Tensor  # (splits,) bool
    subset: Tensor  # (splits,) int64: a row of `levels_right`, or NO_SUBSET
    levels_right: Tensor  # (any, 256) bool: the categories that go right
    # Each node's index within its level, which consists of the roots, or of all left and then all right children.
    split_place: Tensor  # (splits,) int64
    leaf_place: Tensor  # (leaves,) int64

    def __init__(self, trees: Trees, base: Tensor, feature_count: int, sample: Tensor | None) -> None:
        super().__init__()
        splits, leaves, split_indices, leaf_indices = [], [], [], []
        level_nodes = trees.roots
        while True:
            is_leaf = trees.feature[level_nodes] == LEAF
            splits.append(level_nodes[~is_leaf])
            leaves.append(level_nodes[is_leaf])
            split_indices.append((~is_leaf).nonzero()[:, 0])
            leaf_indices.append(is_leaf.nonzero()[:, 0])
            if is_leaf.all():
                break
            left_children = trees.link[splits[-1]]
            level_nodes = torch.cat([left_children, left_children + 1])
        self.rounds = trees.rounds
        self.split_counts = [len(nodes) for nodes in splits]
        self.leaf_counts = [len(nodes) for nodes in leaves]

        split_nodes = torch.cat(splits)
        feature = trees.feature[split_nodes]
        threshold = trees.threshold[split_nodes]
        buffers = {
            "feature": feature,
            "fitted": threshold,
            "spread": estimate_spreads(feature, threshold, feature_count, sample)[feature],
            "missing_right": ~trees.missing_left[split_nodes],
            "subset": trees.subset[split_nodes],
            "levels_right": torch.from_numpy(~unpack_subsets(trees.subsets)).to(split_nodes.device),
            "split_place": torch.cat(split_indices),
            "leaf_place": torch.cat(leaf_indices),
        }
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer)
        self.threshold_shifts = nn.Parameter(torch.zeros_like(threshold))
        self.leaf_values = nn.Parameter(trees.votes[trees.link[torch.cat(leaves)]])
        self.base = nn.Parameter(base.clone())

    @property
    def thresholds(self) -> Tensor:
        """Each split's current threshold in the units of its feature, or NaN for a categorical feature."""
        return (self.fitted + self.spread * self.threshold_shifts).masked_fill(self.subset != NO_SUBSET, torch.nan)

    def forward(self, x: Tensor, temperature: float) -> Tensor:
        """Map encoded float64 rows to (rows, outputs) float64 scores. Autocast does not affect float64."""
        columns = x.T.contiguous()
        fractions = x.new_ones(self.rounds, x.shape[0])  # (nodes of the level, rows)
        leaf_fractions = []
        start = 0
        for split_count, leaves in zip(self.split_counts, self.leaf_place.split(self.leaf_counts), strict=True):
            leaf_fractions.append(fractions.index_select(0, leaves))
            if split_count:
                splits = slice(start, start + split_count)
                start += split_count
                incoming = fractions.index_select(0, self.split_place[splits])
                right = incoming * self._compute_right_fractions(columns, splits, temperature)
                fractions = torch.cat([incoming - right, right])
        return self.base + torch.cat(leaf_fractions).T @ self.leaf_values

    def _compute_right_fractions(self, columns: Tensor, splits: slice, temperature: float) -> Tensor:
        values = columns.index_select(0, self.feature[splits])
        threshold = self.fitted[splits, None]
        distance = values - threshold
        goes_right = values > threshold
        is_soft = distance.abs() < torch.inf
        if self.levels_right.shape[0]:
            subset = self.subset[splits, None]
            is_numeric = subset == NO_SUBSET
            category = torch.where(~is_numeric & is_soft, values, 0).long()
            is_right_category = self.levels_right.flatten()[subset.clamp(min=0) * SUBSET_BITS + category]
            goes_right = torch.where(is_numeric, goes_right, is_right_category)
            is_soft = is_soft & is_numeric
        goes_right = torch.where(values.isnan(), self.missing_right[splits, None], goes_right)
        # The hard cells are zeroed first, because `where` would propagate a gradient of 0 · NaN from them.
        distance = torch.where(is_soft, distance, 0) / self.spread[splits, None]
        distance = torch.where(distance == 0, distance - TIE_OFFSET, distance) - self.threshold_shifts[splits, None]
        return torch.where(is_soft, torch.sigmoid(distance / temperature), goes_right)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Follow changes of device but not of dtype, such as `.half()`, which would round the thresholds."""

        def apply_without_cast(tensor: Tensor) -> Tensor:
            converted = fn(tensor)
            return converted if converted.dtype == tensor.dtype else tensor.to(converted.device)

        return super()._apply(apply_without_cast, recurse)


def estimate_spreads(feature: Tensor, threshold: Tensor, feature_count: int, sample: Tensor | None) -> Tensor:
    """Return each feature's mean absolute deviation in `sample` or, if that gives none, among its thresholds.

    A feature with one threshold gets 1, or the threshold's magnitude if that is less, which errs toward hard splits.
    """
    feature, threshold = torch.stack([feature.double(), threshold])[:, threshold.isfinite()].unique(dim=1)
    feature = feature.long()

    def average_by_feature(values: Tensor) -> Tensor:
        return values.new_zeros(feature_count).scatter_reduce(0, feature, values, "mean", include_self=False)

    center = average_by_feature(threshold)
    estimates = [center.abs().clamp(max=1), average_by_feature((threshold - center[feature]).abs())]
    if sample is not None:
        finite = sample.to(center).nan_to_num(torch.nan, torch.nan, torch.nan)
        estimates.append((finite - finite.nanmean(0)).abs().nanmean(0))
    spread = torch.ones_like(center)
    for estimate in estimates:  # from the least reliable to the most
        spread = torch.where((estimate > 0) & estimate.isfinite(), estimate, spread)
    return spread
