"""Gradient boosting on the absolute, quantile and Huber losses."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from tests.support.brute_force_trees import verify_gradient_trees
from tests.support.worked_examples import EXACT_TREE_SETTINGS, create_loss_data, create_regression_data
from torchboost import GradientBoosting
from torchboost.kernels import reference


def compute_quantile(values, fraction):
    return np.quantile(values, fraction, method="averaged_inverted_cdf")


@pytest.mark.slow
@pytest.mark.parametrize(("loss", "fraction"), [("absolute", 0.5), ("quantile", 0.75), ("quantile", 0.125)])
def test_quantile_losses_match_brute_force(target, loss, fraction):
    x, _, y, rounds = create_loss_data(target)
    options, factor = ({}, 2) if loss == "absolute" else ({"quantile": fraction}, 1)
    model = GradientBoosting(rounds, 0.5, loss=loss, **options, **EXACT_TREE_SETTINGS).fit(target.to_tensor(x), y)

    def compute_derivatives(scores):
        residuals = y[:, None] - scores
        gradients = factor * (fraction * (residuals > 0) - (1 - fraction) * (residuals < 0))
        return (gradients * residuals)[:, 0], gradients, np.ones_like(gradients)

    def compute_leaf_value(scores, rows, newton_step):
        return compute_quantile(y[rows] - scores[rows, 0], fraction)

    verify_gradient_trees(model, x, y, compute_quantile(y, fraction), compute_derivatives, compute_leaf_value)


def test_huber_loss_matches_brute_force(target):
    x, _, y, rounds = create_loss_data(target)
    model = GradientBoosting(rounds, 0.5, loss="huber", quantile=0.75, **EXACT_TREE_SETTINGS).fit(
        target.to_tensor(x), y
    )

    def compute_delta(scores):
        magnitudes = abs(y - scores[:, 0])
        return compute_quantile(magnitudes[magnitudes > 0], 0.75)

    def compute_derivatives(scores):
        delta = compute_delta(scores)
        losses = functional.huber_loss(torch.tensor(scores[:, 0]), torch.tensor(y), "none", delta)
        return losses.numpy(), (y[:, None] - scores).clip(-delta, delta), np.ones_like(scores)

    def compute_leaf_value(scores, rows, newton_step):
        delta = compute_delta(scores)
        residuals = y[rows] - scores[rows, 0]
        return np.median(residuals) + (residuals - np.median(residuals)).clip(-delta, delta).mean()

    verify_gradient_trees(model, x, y, np.median(y), compute_derivatives, compute_leaf_value)


@pytest.mark.slow
def test_huber_learns_a_target_that_is_mostly_zero():
    x = np.arange(100.0)[:, None]
    model = GradientBoosting(loss="huber").fit(x, 5.0 * (x[:, 0] >= 95))
    assert model.predict(x)[[0, 99]] == pytest.approx([0, 5], abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["absolute", "huber"])
def test_outliers_do_not_affect_other_rows(loss):
    x = np.random.default_rng(0).standard_normal((3000, 4))
    y = x[:, 0] * x[:, 1] + x[:, 2]
    model = GradientBoosting(loss=loss).fit(x[:2000], np.where(np.arange(2000) < 20, 1e6, y[:2000]))
    assert abs(model.predict(x[2000:]) - y[2000:]).mean() < 0.25


def test_predicted_quantile_has_its_coverage_on_test_rows():
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 3, (8000, 1))
    y = 1000 * x[:, 0] * rng.standard_normal(8000)
    model = GradientBoosting(60, loss="quantile", quantile=0.9, depth=1).fit(x[:4000], y[:4000])
    assert (y[4000:] <= model.predict(x[4000:])).mean() == pytest.approx(0.9, abs=0.02)


@pytest.mark.parametrize("loss", ["huber", "absolute", "quantile"])
@pytest.mark.parametrize("weight", [100, 1e308])
def test_uniform_weights_do_not_change_a_robust_fit(loss, weight):
    x, _, y = create_regression_data(500, lambda rng, size: rng.standard_t(1.2, size))
    unweighted = GradientBoosting(20, loss=loss, l2=0).fit(x, y)
    weighted = GradientBoosting(20, loss=loss, l2=0).fit(x, y, np.full(500, weight))
    torch.testing.assert_close(weighted(x), unweighted(x))


def test_default_leaf_size_does_not_depend_on_the_scale_of_unequal_weights():
    x, _, y = create_regression_data(500, lambda rng, size: rng.standard_t(1.2, size))
    model = GradientBoosting(20, loss="huber").fit(x, y, np.random.default_rng(1).uniform(1, 1000, 500))
    assert model.trees.rows.min() >= 10  # no weight is more than about twice the mean


def test_weighted_quantiles_take_only_integer_cumulative_sums(monkeypatch):
    """CUDA's float cumsum is not repeatable."""
    dtypes = []
    cumsum = torch.Tensor.cumsum
    monkeypatch.setattr(torch.Tensor, "cumsum", lambda self, dim: dtypes.append(self.dtype) or cumsum(self, dim))
    monkeypatch.setattr("torchboost.kernels.cpu.compute_quantiles", reference.compute_quantiles)  # which CUDA uses
    values = torch.arange(100.0)
    model = GradientBoosting(1, 1, loss="absolute", depth=1, exact=True).fit(values[:, None] // 50, values, [0.1] * 100)
    assert model.predict(torch.tensor([[0.0], [1.0]])).tolist() == [24.5, 74.5]
    assert set(dtypes) == {torch.int64}


def test_growing_huber_delta_is_not_divergence():
    """δ starts at the noise of the rows near 0, and grows as leaves mix them with the large ones."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((1000, 3))
    y = 1e-6 * rng.standard_normal(1000) + 1000 * (x.sum(1) > 2.4)
    model = GradientBoosting(60, 0.3, loss="huber").fit(x, y)
    assert model.history["loss"].max() > 100 * model.history["loss"][0]
    assert model.history["train_rmse"][-1] < y.std()
