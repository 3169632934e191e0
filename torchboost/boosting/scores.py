"""The current scores of a set of rows, from which their margins, weights and metrics follow.

`LossState` keeps a score for each output in gradient buffers, under any loss. `MarginState` keeps only one margin for
each row, which is all that AdaBoost on two-class stumps and AdaBoost.R2 need.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from torchboost import kernels
from torchboost.kernels.backend import Loss
from torchboost.kernels.buffers import (
    ERROR_TOTAL,
    LOSS_TOTAL,
    SQUARED_ERROR_TOTAL,
    GradientBuffers,
    create_buffers,
    create_scratch_buffers,
)
from torchboost.kernels.reference.gradients import compute_margins
from torchboost.learners.predictor import EnsemblePredictor
from torchboost.learners.protocols import LearnerEnsemble
from torchboost.learners.rows import FeatureMatrix, WeightedRows

GradientFunction = Callable[[GradientBuffers[Tensor]], None]  # fills in the hessians, the gradients and the totals


class LossState:
    """The scores of `rows` under `loss`, initialized to `bias`.

    `term_count` is the number of loss terms that are averaged in each row: one per class for a one-vs-rest loss, and
    otherwise 1. With `by_class`, as in SAMME, a row has a gradient for its own class only.
    """

    def __init__(
        self,
        rows: WeightedRows,
        bias: Tensor,
        loss: Loss | GradientFunction,
        loss_parameter: float,
        term_count: int,
        by_class: bool = False,
    ) -> None:
        self.rows = rows
        self.loss = loss
        self.term_count = term_count
        self.compute_gradients: GradientFunction = (
            partial(kernels.compute_gradients, loss) if isinstance(loss, Loss) else loss
        )
        self.buffers = create_buffers(rows.get_targets(), rows.sample_weights, bias, by_class, loss_parameter)

    def restore_scores(self, matrix: FeatureMatrix, learners: LearnerEnsemble, bias: Tensor) -> None:
        """Set the scores to `bias` plus the outputs of `learners`, summed in the same order as in a fit."""
        scores = EnsemblePredictor(learners, bias).predict_sequentially(matrix.x)
        self.buffers.scores.copy_(matrix.gather_rows(scores, self.rows).T)

    def compute_margins(self) -> Tensor:
        return compute_margins(self.buffers)

    def compute_distribution(self) -> Tensor:
        """Return each row's fraction of the total absolute gradient. Under the exponential loss, that is D."""
        scratch = create_scratch_buffers(self.buffers, self.buffers.scores)
        self.compute_gradients(scratch)
        magnitudes = scratch.gradients.abs().sum(0)
        if not magnitudes.any():
            return self.rows.get_dense_weights() / self.rows.weight_total
        return magnitudes / magnitudes.sum()

    def compute_metrics(self, totals: Tensor) -> Tensor:
        """Return the error rate or RMSE, and the mean loss, from `GradientBuffers.totals` with any trailing axes."""
        weight_total = self.rows.weight_total
        if self.rows.class_count:
            error = totals[ERROR_TOTAL] / weight_total
        else:
            error = (totals[SQUARED_ERROR_TOTAL] / weight_total).sqrt()
        return torch.stack([error, totals[LOSS_TOTAL] / (weight_total * self.term_count)])


class MarginState:
    """One margin for each of `rows`: y·F for two classes, and Σ α·(1 − 2·loss) under AdaBoost.R2."""

    def __init__(self, rows: WeightedRows) -> None:
        self.rows = rows
        self.margins = rows.sample_weights.new_zeros(len(rows))

    def compute_margins(self) -> Tensor:
        return self.margins

    def compute_distribution(self, out: Tensor | None = None) -> Tensor:
        """Return D ∝ sample weight · exp(−margin). It keeps weights that are too small for the quantized ones.

        It avoids `softmax`, which on a GPU assigns a whole vector to one block of threads.
        """
        log_weights = self.compute_log_weights()
        weights = log_weights.sub_(log_weights.max()).exp_()
        return torch.div(weights, weights.sum(), out=out)

    def compute_log_weights(self) -> Tensor:
        """Return ln D up to an additive constant, in a new tensor."""
        return self.rows.log_sample_weights - self.margins if len(self.rows.sample_weights) else -self.margins
