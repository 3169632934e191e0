"""Selects the rows that the dashboard's figures evaluate the model on."""

from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchboost import Training
from torchboost.boosting.state import TRAIN

MAX_SAMPLE_ROWS = 10_000


class PlotSample(NamedTuple):
    x: Tensor  # the encoded matrix
    y: NDArray[np.float64] | NDArray[np.int64]  # regression targets, or class indices
    weights: NDArray[np.float64]  # all positive
    description: str  # such as "142 test rows"

    @classmethod
    def from_training(cls, training: Training, all_ranks: bool = False) -> Self:
        """Takes the test rows, or else the last evaluation set, or else the training rows. Of many it takes a sample.

        The rows are this rank's. With `all_ranks`, which every rank must then pass, they are those that a single
        process would select.
        """
        name = "test" if "test" in training.datasets else list(training.datasets)[-1]
        x, y, weights, shard = training.datasets[name]
        if weights is None:
            weights = torch.ones(len(y), dtype=torch.float64, device=y.device)
        rows = weights.nonzero()[:, 0]
        if not all_ranks:
            rows = select_in_range(rows, shard)
        description = f"{len(rows):,} {'training' if name == TRAIN else name} rows"
        if len(rows) > MAX_SAMPLE_ROWS:
            rows = rows[np.sort(np.random.default_rng(0).choice(len(rows), MAX_SAMPLE_ROWS, replace=False))]
            description = f"{MAX_SAMPLE_ROWS:,} of {description}"
        x = x[select_in_range(rows, shard) - shard.start]
        if all_ranks:
            x = training.communicator.all_gather_rows(x)
        elif training.communicator.size > 1:
            description = f"{description} of rank {training.communicator.rank}"
        return cls(x, y[rows].cpu().numpy(), weights[rows].cpu().numpy(), description)


def select_in_range(indices: Tensor, bounds: slice) -> Tensor:
    return indices[(bounds.start <= indices) & (indices < bounds.stop)]
