"""Evaluates an ensemble on raw feature values, as a sum of its learners or as their weighted median.

Scores are (rows, outputs) float64.
"""

from collections.abc import Iterator
from functools import cache, cached_property

import torch
from torch import Tensor

from torchboost import kernels
from torchboost.kernels.backend import StepSum, TreeMedian, TreeSum
from torchboost.kernels.prediction_tables import PackedSteps
from torchboost.kernels.reference.predict import compute_chunked_median
from torchboost.learners.custom import CustomLearners
from torchboost.learners.protocols import LearnerEnsemble
from torchboost.learners.stumps import merge_stumps
from torchboost.learners.thresholds import to_working_dtype
from torchboost.learners.trees import Trees

MAX_ESTIMATOR_WEIGHT_TOTAL = 2.0**61  # so that twice the total fits an int64

type CacheKey = tuple[torch.dtype, torch.device]


class EnsemblePredictor:
    """Computes `bias` plus the sum of the learners. It caches the packed trees for each dtype and device."""

    def __init__(self, learners: LearnerEnsemble, bias: Tensor) -> None:
        self.learners = learners
        self.bias = bias
        self._step_sums: dict[CacheKey, StepSum] = {}
        self._tree_sums: dict[CacheKey, TreeSum] = {}
        self._get_bias = cache(bias.to)  # a copy from the host synchronizes the device

    def predict(self, x: Tensor) -> Tensor:
        """Return the scores by the fastest method, which for stumps changes the order of the additions."""
        if not self._has_only_stumps:
            return self.predict_sequentially(x)
        x = to_working_dtype(x)
        key = x.dtype, x.device
        if key not in self._step_sums:
            assert isinstance(self.learners, Trees)
            steps = merge_stumps(self.learners.pack(x.dtype, torch.device("cpu")), self.bias.cpu())
            steps = PackedSteps(*(table.to(x.device) for table in steps))
            self._step_sums[key] = kernels.get_backend(x.device).create_step_sum(steps)
        return self._step_sums[key](x)

    def predict_sequentially(self, x: Tensor) -> Tensor:
        """Return the scores with the learners added in order, which is bit-identical to the scores during a fit."""
        return self._sum_learners(x, range(self.learners.rounds), self._get_bias(x.device))

    def predict_each(self, x: Tensor) -> Iterator[Tensor]:
        """Yield each learner's contribution to the scores."""
        if isinstance(self.learners, Trees):
            x = to_working_dtype(x)
        zero = torch.zeros_like(self._get_bias(x.device))
        return (self._sum_learners(x, range(index, index + 1), zero) for index in range(self.learners.rounds))

    def predict_staged(self, x: Tensor) -> Iterator[Tensor]:
        """Yield the scores after each learner."""
        scores = self._get_bias(x.device)
        for contribution in self.predict_each(x):
            scores = contribution.add_(scores)
            yield scores

    @cached_property
    def _has_only_stumps(self) -> bool:
        return isinstance(self.learners, Trees) and self.learners.has_only_stumps()

    def _sum_learners(self, x: Tensor, rounds: range, bias: Tensor) -> Tensor:
        if isinstance(self.learners, CustomLearners):
            scores = bias.repeat(len(x), 1)
            for round_index in rounds:
                scores += self.learners.predict_round(round_index, x)
            return scores
        x = to_working_dtype(x)
        key = x.dtype, x.device
        if key not in self._tree_sums:
            self._tree_sums[key] = kernels.get_backend(x.device).create_tree_sum(self.learners.pack(*key))
        return self._tree_sums[key](x, rounds, bias)


class MedianPredictor(EnsemblePredictor):
    """Computes the median of regressors with the weights `alpha`, as AdaBoost.R2 does."""

    def __init__(self, learners: LearnerEnsemble, alpha: Tensor) -> None:
        super().__init__(learners, alpha.new_zeros(1))
        self.alpha = alpha
        self.get_estimator_weights = cache(quantize_estimator_weights(alpha).to)  # by device, like the bias
        self._tree_medians: dict[CacheKey, TreeMedian] = {}

    def predict(self, x: Tensor) -> Tensor:
        if not self.learners.rounds:
            return self.predict_sequentially(x)
        estimator_weights = self.get_estimator_weights(x.device)
        if isinstance(self.learners, CustomLearners):
            return compute_chunked_median(self.stack_predictions, estimator_weights, x)
        x = to_working_dtype(x)
        key = x.dtype, x.device
        if key not in self._tree_medians:
            forest = self.learners.pack(*key)
            self._tree_medians[key] = kernels.get_backend(x.device).create_tree_median(forest, estimator_weights)
        return self._tree_medians[key](x)

    def predict_staged(self, x: Tensor) -> Iterator[Tensor]:
        yield from compute_staged_medians(self.stack_predictions(x), self.alpha, 0)[..., None]

    def stack_predictions(self, x: Tensor) -> Tensor:
        """Return the (rows, learners) predictions."""
        return torch.cat([x.new_empty(len(x), 0, dtype=torch.float64), *self.predict_each(x)], 1)


def quantize_estimator_weights(alpha: Tensor) -> Tensor:
    """Convert `alpha` to integers, whose sums do not depend on order. Each is positive, so one learner is a median."""
    alpha = alpha.clamp(min=0)
    scale = min(2.0**32, MAX_ESTIMATOR_WEIGHT_TOTAL / (float(alpha.sum()) + 1))
    return (alpha * scale).long().clamp(min=1)


def compute_staged_medians(predictions: Tensor, alpha: Tensor, skip_count: int) -> Tensor:
    """Call `Backend.compute_running_medians` with the quantized `alpha`."""
    estimator_weights = quantize_estimator_weights(alpha).to(predictions.device)
    return kernels.get_backend(predictions.device).compute_running_medians(predictions, estimator_weights, skip_count)
