"""The metrics that the commands report: a classifier's error, AUC and log loss, and a regressor's RMSE.

The predict command reads its file in chunks, so `ErrorAccumulator` and `ProbabilityBuffer` take rows incrementally.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchboost.boosting.metrics import AUC, LOG_LOSS, compute_metric

REPORTED_PROBABILITY_METRICS = AUC, LOG_LOSS
MAX_BUFFERED_LOGITS = 2**24


def compute_row_errors(predictions: NDArray[Any], targets: NDArray[Any], is_classification: bool) -> NDArray[Any]:
    """Returns whether each row is misclassified, or for regression its residual."""
    if is_classification:
        return np.asarray(targets != predictions)
    return np.asarray(targets - predictions.astype(np.float64))


@dataclass
class ErrorAccumulator:
    """The sums from which the weighted error rate or RMSE of all added rows is computed."""

    is_classification: bool
    row_count: int = 0
    total_weight: float = 0.0
    total_squared_error: float = 0.0

    def add(self, row_errors: NDArray[Any], weights: NDArray[Any] | None) -> None:
        if weights is None:
            weights = np.ones(len(row_errors))
        self.row_count += len(row_errors)
        self.total_weight += float(weights.sum())
        self.total_squared_error += float((weights * row_errors * row_errors).sum())

    def compute_metric(self) -> float:
        """Returns the error rate or the RMSE. `total_weight` must be positive."""
        mean = self.total_squared_error / self.total_weight
        return mean if self.is_classification else math.sqrt(mean)


def compute_error_metric(row_errors: NDArray[Any], weights: NDArray[Any] | None, is_classification: bool) -> float:
    """Returns the weighted error rate or RMSE, given the result of `compute_row_errors`."""
    accumulator = ErrorAccumulator(is_classification)
    accumulator.add(row_errors, weights)
    return accumulator.compute_metric()


def compute_probability_metrics(
    logits: Tensor, class_indices: NDArray[Any], weights: NDArray[Any] | None
) -> dict[str, float]:
    """Returns the AUC and the log loss, omitting one that is undefined on these rows.

    The float64 `logits` of shape (rows, classes) are used because the probabilities of a long fit round to 0 or 1. A
    class index of -1 marks a label that the model lacks.
    """
    logits = logits.cpu()
    targets = torch.tensor(class_indices)
    sample_weights = None if weights is None else torch.tensor(weights)
    values = {name: compute_metric(name, logits, targets, sample_weights) for name in REPORTED_PROBABILITY_METRICS}
    return {name: value for name, value in values.items() if not math.isnan(value)}


class LogitChunk(NamedTuple):
    logits: NDArray[Any]
    class_indices: NDArray[Any]
    weights: NDArray[Any]


class ProbabilityBuffer:
    """Collects chunks of labeled predictions. Past MAX_BUFFERED_LOGITS, it keeps a uniform sample of the rows."""

    def __init__(self) -> None:
        self.sample_fraction = 1.0
        self._chunks: list[LogitChunk] = []
        self._rng = np.random.default_rng(0)

    @property
    def row_count(self) -> int:
        return sum(len(chunk.logits) for chunk in self._chunks)

    def add(self, logits: NDArray[Any], class_indices: NDArray[Any], weights: NDArray[Any] | None) -> None:
        if weights is None:
            weights = np.ones(len(class_indices))
        self._chunks.append(self._sample_rows(LogitChunk(logits, class_indices, weights), self.sample_fraction))
        while self.row_count * logits.shape[1] > MAX_BUFFERED_LOGITS:
            self._chunks = [self._sample_rows(chunk, 0.5) for chunk in self._chunks]
            self.sample_fraction /= 2

    def compute_metrics(self) -> dict[str, float]:
        if not self.row_count:
            return {}
        logits, class_indices, weights = map(np.concatenate, zip(*self._chunks, strict=True))
        return compute_probability_metrics(torch.from_numpy(logits), class_indices, weights)

    def _sample_rows(self, chunk: LogitChunk, fraction: float) -> LogitChunk:
        is_selected = self._rng.random(len(chunk.logits)) < fraction
        return LogitChunk(*(array[is_selected] for array in chunk))
