"""AdaBoost.R2, against its published algorithm and on edge cases."""

import math

import numpy as np
import pytest
import torch
from sklearn.tree import DecisionTreeRegressor

from torchboost import AdaBoostRegressor, Stop

LOSSES = {"linear": lambda error: error, "square": np.square, "exponential": lambda error: 1 - np.exp(-error)}


def compute_weighted_median(predictions, estimator_weights):
    order = predictions.argsort(1)
    is_past_half = estimator_weights[order].cumsum(1) >= estimator_weights.sum() / 2
    return np.take_along_axis(predictions, order, 1)[np.arange(len(order)), is_past_half.argmax(1)]


@pytest.mark.slow
@pytest.mark.parametrize("loss", LOSSES)
def test_matches_the_published_algorithm_on_scikit_learn_trees(target, loss):
    rng = np.random.default_rng(0)
    rows, rounds = (60, 2) if target.is_interpreted else (500, 12)
    x = rng.standard_normal((rows, 3), np.float32).astype(np.float64)
    y = np.sin(2 * x[:, 0]) + x[:, 1] + 0.2 * rng.standard_normal(rows)
    sample_weights = 1 + rng.random(rows) / 3
    model = AdaBoostRegressor(rounds, 0.8, loss=loss, depth=3, min_leaf_rows=5).fit(
        target.to_tensor(x), y, sample_weights
    )

    weights = sample_weights / sample_weights.sum()
    predictions = []
    estimator_weights = []
    staged = model.staged(target.to_tensor(x))
    for m in range(rounds):
        predictions.append(DecisionTreeRegressor(max_depth=3, min_samples_leaf=5).fit(x, y, weights).predict(x))
        losses = LOSSES[loss](abs(predictions[-1] - y) / abs(predictions[-1] - y).max())
        epsilon = weights @ losses
        beta = epsilon / (1 - epsilon)
        estimator_weights.append(0.8 * math.log(1 / beta))
        weights = weights * beta ** (0.8 * (1 - losses))
        weights /= weights.sum()
        median = compute_weighted_median(np.stack(predictions, 1), np.array(estimator_weights))
        np.testing.assert_allclose(next(staged).cpu(), median, atol=1e-10)
        expected = epsilon, estimator_weights[-1] / 2, np.average((median - y) ** 2, weights=sample_weights) ** 0.5
        assert [model.history[name][m] for name in ("epsilon", "alpha", "train_rmse")] == pytest.approx(expected)
    np.testing.assert_allclose(model.predict(target.to_tensor(x)).cpu(), median, atol=1e-10)
    np.testing.assert_allclose(model.weights.cpu(), weights, rtol=1e-9)


@pytest.mark.parametrize("y", [[0, 0, 10, 10], [0.1, 0.1, 1e9 + 0.7, 1e9 + 0.7], [3.3] * 4])
def test_step_function_is_fitted_exactly(target, y):
    x = target.to_column([1, 2, 3, 4], torch.float64)
    model = AdaBoostRegressor().fit(x, y)
    assert (model.predict(x).tolist(), model.stop_reason) == (y, Stop.PERFECT)


def test_constant_feature_has_no_importance():
    x = np.column_stack([np.ones(20), np.arange(20)])
    assert AdaBoostRegressor().fit(x, x[:, 1] ** 2).importances.tolist() == [0, 1]
    assert AdaBoostRegressor().fit(x[:, :1], x[:, 1] ** 2).importances.tolist() == [0]


def test_first_learner_is_kept_even_at_chance():
    model = AdaBoostRegressor().fit(np.ones((4, 1)), [0, 0, 10, 10])
    assert (model.predict(np.ones((1, 1))).tolist(), model.stop_reason) == ([5], Stop.CHANCE)
    assert model.history["epsilon"].tolist() == [1]


def test_integer_weights_equal_repeated_rows():
    rng = np.random.default_rng(1)
    x = rng.standard_normal((200, 2))
    repeats = rng.integers(0, 4, 200)
    y = x[:, 0] ** 2 + rng.standard_normal(200)
    weighted = AdaBoostRegressor(10).fit(x, y, repeats)
    torch.testing.assert_close(weighted(x), AdaBoostRegressor(10).fit(x.repeat(repeats, 0), y.repeat(repeats))(x))


@pytest.mark.parametrize("target", ["reference"], indirect=True)
def test_prediction_does_not_depend_on_the_chunk_size(target, monkeypatch):
    x = np.random.default_rng(2).standard_normal((100, 2))
    model = AdaBoostRegressor(9).fit(x, x[:, 0] * x[:, 1])
    unchunked = model(x)
    monkeypatch.setattr("torchboost.kernels.reference.predict.MEDIAN_CHUNK_CELLS", 100)
    assert torch.equal(model(x), unchunked)


def test_prediction_does_not_depend_on_the_scale_of_the_estimator_weights():
    x = np.random.default_rng(2).standard_normal((100, 2))
    model = AdaBoostRegressor(9).fit(x, x[:, 0] * x[:, 1])
    rescaled = AdaBoostRegressor()
    rescaled.load_state_dict(model.state_dict() | {"history.alpha": model.history["alpha"] * 1e10})
    assert torch.equal(torch.stack([rescaled(x), *rescaled.staged(x)]), torch.stack([model(x), *model.staged(x)]))
