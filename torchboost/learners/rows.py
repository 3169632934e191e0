"""The training data as the growers see it: `WeightedRows` for the targets and weights, `FeatureMatrix` for x."""

from copy import copy
from typing import NamedTuple, Self

import torch
from torch import Tensor

from torchboost.distributed import Communicator
from torchboost.kernels.tree_tables import LOW_HALF

MIN_TOLERANCE = 1e-12
# Each row's quantized weight is off by up to half a unit in at least 2⁵⁹, and an edge counts that error twice.
TOLERANCE_PER_ROW = 2.0**-59
MAX_COPIES_PER_ROW = 2**30  # that one weighted row counts as


def get_output_count(class_count: int) -> int:
    """Return the number of scores per row: one per class, or just one for two classes and for regression."""
    return class_count if class_count > 2 else 1


class WeightedRows:
    """The rows that have a positive weight. The others are omitted so that they cannot move a threshold.

    Args:
        y: Class indices, or regression targets if `class_count` is 0.
        class_count: The number of classes.
        sample_weight: The number of copies that each row represents, or None for one each.
        sort_by_class: Whether to sort the rows by class, as the stump engine and SAMME require.
        class_weight: A positive factor for each class, or None.

    Attributes:
        indices: Each row's index in the input.
        sample_weights: `sample_weight` times `class_weight`, scaled to a maximum of 1. Empty if all are 1.
        weight_total: The sum of those weights.
        weight_scale: The number of rows that a weight of 1 represents, which is what a penalty is relative to.
        tolerance: Split scores that differ by less are tied.
    """

    def __init__(
        self,
        y: Tensor,
        class_count: int,
        sample_weight: Tensor | None,
        sort_by_class: bool = True,
        class_weight: Tensor | None = None,
    ) -> None:
        is_used = torch.ones_like(y, dtype=torch.bool) if sample_weight is None else sample_weight > 0
        if sort_by_class and class_count == 2:
            indices = torch.cat([(is_used & (y == label)).nonzero()[:, 0].int() for label in (0, 1)])
        else:
            indices = is_used.nonzero()[:, 0].int()
            if sort_by_class and class_count:
                indices = indices[y[indices].argsort(stable=True)]
        self.indices = indices
        self.class_count = class_count
        self.output_count = get_output_count(class_count)
        self.y = (y.byte() if class_count == 2 else y).index_select(0, indices)
        self.tolerance = max(MIN_TOLERANCE, len(indices) * TOLERANCE_PER_ROW)
        self.sample_weights = self.log_sample_weights = self._copy_counts = y.new_empty(0, dtype=torch.float64)
        self.weight_total = float(len(indices))
        self.weight_scale = 1.0
        if sample_weight is not None:
            self._multiply_weights(sample_weight[indices])
            # Weights whose mean is below 1, such as those that sum to 1, are treated as having a mean of 1.
            self.weight_scale = max(self.weight_scale, len(indices) / self.weight_total)
            self._copy_counts = self.sample_weights * self.weight_scale
        if class_weight is not None:
            self._multiply_weights(class_weight.to(y.device)[self.y.long()])

    def __len__(self) -> int:
        return len(self.indices)

    def get_dense_weights(self) -> Tensor:
        """Return `sample_weights`, or ones if it is empty."""
        return self.sample_weights if len(self.sample_weights) else self.sample_weights.new_ones(len(self))

    def get_targets(self) -> Tensor:
        """Return `GradientBuffers.targets`."""
        return self.y.double() * 2 - 1 if self.class_count == 2 else self.y.double()

    def get_counts(self, min_leaf_count: int = 1) -> Tensor:
        """Return each row's sample weight, rounded to an int32 of at least 1. It is empty without sample weights.

        If the total would exceed 32 bits, the largest counts are clipped, but not below `min_leaf_count`.
        """
        counts = self._copy_counts.round().clamp_(1, MAX_COPIES_PER_ROW)
        if counts.sum() > LOW_HALF:
            counts.clamp_(max=max(min_leaf_count, LOW_HALF // len(self)))
            if counts.sum() > LOW_HALF:
                raise ValueError(
                    f"sample_weight counts as more than 2**32 rows with min_leaf_rows={min_leaf_count};"
                    " lower min_leaf_rows, or scale sample_weight down."
                )
        return counts.int()

    def get_repeats(self) -> Tensor:
        """Return `get_counts()`, multiplied by the class weights if the products are integers and fit 32 bits."""
        products = self.sample_weights * self.weight_scale
        rounded = products.round().clamp_(1, MAX_COPIES_PER_ROW)
        if len(products) and rounded.sum() <= LOW_HALF and ((products - rounded).abs() < 1e-6).all():
            return rounded.int()
        return self.get_counts()

    def compute_mean_count(self) -> float:
        """Return the mean number of copies that a row represents, which is 1 without sample weights."""
        return float(self._copy_counts.mean()) if len(self._copy_counts) else 1.0

    def normalize_counts(self) -> Self:
        """Return a view in which a row of mean weight counts as one row, whatever the scale of the weights."""
        normalized = copy(self)
        if len(self._copy_counts):
            relative_counts = self._copy_counts / self._copy_counts.max()
            normalized._copy_counts = relative_counts / relative_counts.mean()
        return normalized

    def _multiply_weights(self, factors: Tensor) -> None:
        weights = factors * self.get_dense_weights()
        log_weights = factors.log() + (self.log_sample_weights if len(self.sample_weights) else 0)
        max_weight = weights.max()
        self.sample_weights = weights / max_weight
        self.log_sample_weights = log_weights - max_weight.log()
        self.weight_total = float(self.sample_weights.sum())
        self.weight_scale *= float(max_weight)


class FeatureMatrix(NamedTuple):
    """This rank's rows of the encoded training features. NaN is a missing value."""

    x: Tensor
    categorical: tuple[int, ...]  # features that hold category indices from 0 up, each of which occurs on some rank
    communicator: Communicator

    def gather_rows(self, values: Tensor, rows: WeightedRows) -> Tensor:
        """Convert `values` for this rank's rows of `x` to values for all ranks' `rows`."""
        return self.communicator.all_gather_rows(values)[rows.indices]
