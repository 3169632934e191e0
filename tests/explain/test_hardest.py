"""The ranking of the hardest rows."""

import numpy as np
import pytest
import torch

from tests.support.frames import MODEL_FACTORIES, assert_arrays_close, create_mixed_frame
from torchboost import AdaBoostRegressor, GradientBoosting, LogitBoost, explain, load
from torchboost.cli.datasets import generate_nested_spheres


@pytest.mark.parametrize(("name", "class_count"), [("discrete", 2), ("discrete", 3), ("log", 3)])
def test_rows_are_ranked_by_mean_scores(name, class_count, tmp_path):
    x, y = create_mixed_frame(class_count)
    weights = np.arange(160) % 4
    model = MODEL_FACTORIES[name](2).fit(x, y, weights)
    actual = explain.hardest_rows(model, x, y, weights)
    mean = torch.stack(list(model.staged(x))).mean(0)
    class_indices = torch.tensor(np.searchsorted(model.classes, y))[:, None]
    mean = torch.stack([-mean, mean], 1) if class_count == 2 else mean
    hardness = (mean.scatter(1, class_indices, -torch.inf).amax(1) - mean.gather(1, class_indices)[:, 0]) / 2
    assert sorted(actual.rows.tolist()) == weights.nonzero()[0].tolist()
    assert (actual.hardness.diff() <= 0).all()
    assert_arrays_close(actual.hardness, hardness[actual.rows])
    assert_arrays_close(actual.margins, model.margins[actual.rows])
    assert torch.equal(actual.weights, model.weights[actual.rows])
    assert explain.hardest_rows(model, x[::-1], y[::-1], weights).weights is None
    model.save(tmp_path / "model")
    assert torch.equal(explain.hardest_rows(load(tmp_path / "model"), x, y, weights, count=5).rows, actual.rows[:5])


@pytest.mark.parametrize("class_weight", [None, "balanced", {True: 10}])
def test_flipped_labels_are_found_with_any_class_weight(class_weight):
    x, _ = generate_nested_spheres(2000, 0)
    y = x.square().sum(1) > 14
    y[:200] ^= True
    model = LogitBoost(class_weight=class_weight).fit(x, y)
    assert (explain.hardest_rows(model, x, y, count=100).rows < 200).float().mean() > 0.85


@pytest.mark.parametrize("model", [GradientBoosting(50, 0.2, loss="huber"), AdaBoostRegressor(5, depth=1)])
def test_regressor_rows_are_ranked_by_residual(model):
    x = torch.linspace(0, 1, 200, dtype=torch.float64)[:, None]
    y = x[:, 0].index_add(0, torch.tensor([50, 120]), x.new_tensor([9, -5]))
    actual = explain.hardest_rows(model.fit(x, y), x, y, count=2)
    assert actual.rows.tolist() == [50, 120]
    assert_arrays_close(actual.residuals, (y - model(x))[actual.rows])
