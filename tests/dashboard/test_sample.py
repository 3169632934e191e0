"""The rows that the figures show."""

import numpy as np
import torch

from torchboost import AdaBoost
from torchboost.dashboard import sample
from torchboost.dashboard.sample import PlotSample

RNG = np.random.default_rng(0)
X = torch.from_numpy(RNG.normal(size=(400, 2)))
Y = (X.square().sum(1) + 0.5 * torch.from_numpy(RNG.normal(size=400)) > 1.4).long()
DATA = {"x": X[:300], "y": Y[:300], "validation": (X[300:], Y[300:])}


def test_large_dataset_is_sampled_and_described(monkeypatch):
    monkeypatch.setattr(sample, "MAX_SAMPLE_ROWS", 30)
    plot_sample = PlotSample.from_training(AdaBoost().start(**DATA))
    assert (plot_sample.description, len(plot_sample.x)) == ("30 of 100 validation rows", 30)
    assert plot_sample.y.tolist() == [int(Y[(row == X).all(1)]) for row in plot_sample.x]
