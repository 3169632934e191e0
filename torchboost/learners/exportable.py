"""Evaluates trees in standard torch operations, for exported graphs that must run without torchboost.

All trees are traversed together, so the size of the graph depends on their depth and not on their number.
"""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from torchboost.kernels.prediction_tables import NO_SUBSET, SUBSET_BITS, PackedForest
from torchboost.kernels.reference.predict import compute_weighted_median, goes_right
from torchboost.learners.predictor import EnsemblePredictor, MedianPredictor
from torchboost.learners.trees import Trees, unpack_subsets


class ExportableEnsemble(NamedTuple):
    """ONNX cannot shift bits, so a category is looked up in `category_sides`, and the result is compared with 0."""

    forest: PackedForest[Tensor]  # without subsets, and with int64 for every index and flag
    category_sides: Tensor | None  # (subsets, 257): 0 for a category that goes left, 1 for right, and finally NaN
    depth: int
    bias: Tensor
    estimator_weights: Tensor | None  # each tree's weight in a median, or None for a sum

    @classmethod
    def from_predictor(cls, predictor: EnsemblePredictor, dtype: torch.dtype, device: torch.device) -> Self:
        """Convert the predictor's trees, to be applied to values in the working dtype `dtype`."""
        assert isinstance(predictor.learners, Trees)
        forest = predictor.learners.pack(dtype, device)
        category_sides = None
        if len(forest.subsets):
            is_right = torch.from_numpy(~unpack_subsets(forest.subsets)).to(device, dtype)
            category_sides = torch.nn.functional.pad(is_right, (0, 1), value=torch.nan)
        forest = forest._replace(
            feature=forest.feature.long(),
            missing_right=forest.missing_right.long(),
            subset=forest.subset.long(),
            subsets=forest.subsets.new_empty(0),
            child=forest.child.long(),
            value_index=forest.value_index.long(),
            leaf_values=forest.leaf_values.clone(),
        )
        estimator_weights = predictor.get_estimator_weights(device) if isinstance(predictor, MedianPredictor) else None
        depth = max(forest.depths.tolist(), default=0)
        return cls(forest, category_sides, depth, predictor.bias.to(device, copy=True), estimator_weights)

    def predict(self, x: Tensor) -> Tensor:
        """Return what `EnsemblePredictor.predict` does, using memory proportional to rows x trees."""
        forest = self.forest
        if not forest.roots.shape[0]:
            return self.bias.repeat(x.shape[0], 1)
        node = forest.roots.expand(x.shape[0], -1)
        for _ in range(self.depth):
            node = forest.child[node] + self._goes_right(node, x.gather(1, forest.feature[node]))
        leaf_values = forest.leaf_values[forest.value_index[node]]
        if self.estimator_weights is None:
            return self.bias + leaf_values.sum(1)
        return compute_weighted_median(leaf_values.flatten(1), self.estimator_weights)

    def _goes_right(self, node: Tensor, values: Tensor) -> Tensor:
        if not values.is_floating_point():  # ONNX has no IsNaN for integers
            return values > self.forest.threshold[node]
        if self.category_sides is not None:
            subset = self.forest.subset[node]
            category = torch.where((subset == NO_SUBSET) | values.isnan(), SUBSET_BITS, values).long()
            values = torch.where(subset == NO_SUBSET, values, self.category_sides[subset.clamp(min=0), category])
        return goes_right(self.forest, node, values)
