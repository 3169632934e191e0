"""Scales very small regression targets to an ordinary magnitude, so that their squares do not underflow.

The factor is a power of two, which changes none of their digits.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

from torch import Tensor

from torchboost.boosting.loop import History
from torchboost.data.dataset import EncodedDataset
from torchboost.learners.protocols import LearnerEnsemble
from torchboost.learners.trees import Trees

MIN_UNSCALED_MAGNITUDE = 2.0**-400  # the square of a rounding error of this is still a normal float64
MAX_SCALE_EXPONENT = 1022


def compute_scale_factor(magnitude: float) -> float:
    """Return 1 for an ordinary `magnitude`, and otherwise a power of two that brings it near 1."""
    if not 0 < magnitude < MIN_UNSCALED_MAGNITUDE:
        return 1.0
    _, exponent = math.frexp(magnitude)
    return 2.0 ** min(-exponent, MAX_SCALE_EXPONENT)


@dataclass(frozen=True)
class TargetScaling:
    """Converts from the user's units to the algorithm's. `degrees` is the power of the target's unit in each metric."""

    factor: float
    degrees: dict[str, int]

    @classmethod
    def from_dataset(cls, dataset: EncodedDataset, degrees: dict[str, int]) -> Self:
        """Choose the factor. Empty `degrees` mean that the algorithm is not scale-equivariant, so the factor is 1."""
        if not degrees:
            return cls(1.0, degrees)
        y = dataset.y if dataset.weights is None else dataset.y[dataset.weights > 0]
        return cls(compute_scale_factor(float(y.abs().max())), degrees)

    def invert(self) -> Self:
        return replace(self, factor=1 / self.factor)

    def scale_values(self, values: Tensor, degree: int = 1) -> Tensor:
        if self.factor == 1:
            return values
        for _ in range(degree):  # the factor's square may be out of range
            values = values * self.factor
        return values

    def scale_dataset(self, dataset: EncodedDataset) -> EncodedDataset:
        return dataset._replace(y=self.scale_values(dataset.y))

    def scale_learners(self, learners: LearnerEnsemble) -> LearnerEnsemble:
        if self.factor == 1:
            return learners
        if isinstance(learners, Trees):
            return learners._replace(votes=self.scale_values(learners.votes))
        return replace(learners, scales=self.scale_values(learners.scales))

    def scale_history(self, history: History) -> History:
        """Scale each entry by the degree of its metric, whose name is the last word of the entry's key."""
        if self.factor == 1:
            return history
        degrees = {key: self.degrees.get(key.rpartition("_")[2], 0) for key in history}
        return {key: self.scale_values(values, degrees[key]) for key, values in history.items()}
