"""With `exact=False`, trees grow on 32-bit gradients, which must not reduce accuracy."""

import numpy as np
import pytest
import torch
from sklearn.datasets import make_blobs
from sklearn.metrics import log_loss

from torchboost import AdaBoost, GradientBoosting
from torchboost.kernels.tree_tables import SKETCH_SIZE

UNCONSTRAINED = {"depth": 4, "max_leaves": None, "feature_share": 1}


def create_grid_data(row_count):
    """Return features of so few values that bins lose nothing, so an exact fit differs only by quantization."""
    rng = np.random.default_rng(0)
    x = rng.integers(0, 50, (row_count, 4)).astype(np.float32)
    return rng, x, np.sin(x[:, 0] / 8) + (x[:, 1] > 30)


def test_an_outlier_1e9_times_the_other_targets():
    _, x, y = create_grid_data(4000)
    x[0], y[0] = 99, 1e9
    models = (GradientBoosting(150, 0.5, loss="squared", l2=0, exact=exact, **UNCONSTRAINED) for exact in (False, True))
    packed_errors, exact_errors = (model.fit(x, y).predict(x) - y for model in models)
    assert packed_errors[0] == 0
    assert packed_errors.std() < 2 * exact_errors.std() < 0.02 * y[1:].std()


@pytest.mark.slow
def test_one_positive_in_100_000():
    _, x, _ = create_grid_data(300_000)
    y = np.isin(np.arange(len(x)), [5, 150_000, 299_999])
    x[y] = 48.5, 1, 48, 1
    x[:2000, 0] = 48.5
    packed, exact = (GradientBoosting(40, 0.3, exact=exact, **UNCONSTRAINED).fit(x, y) for exact in (False, True))
    assert (packed.predict(x) == y).all()
    assert packed.history["loss"][-1].item() == pytest.approx(exact.history["loss"][-1].item(), rel=0.05)


@pytest.mark.parametrize("create_model", [GradientBoosting, AdaBoost])
def test_weights_over_30_orders_of_magnitude(create_model):
    rng, x, signal = create_grid_data(20_000)
    y, weights = signal + 0.5 * rng.standard_normal(len(x)) > 0.5, 10 ** rng.uniform(-30, 0, len(x))
    packed, exact = (create_model(20, 0.3, depth=3, exact=exact).fit(x, y, weights) for exact in (False, True))
    name = "loss" if create_model is GradientBoosting else "exp_loss"
    torch.testing.assert_close(packed.history[name], exact.history[name], rtol=0.01, atol=0)


def test_leaf_values_have_full_precision():
    rng, x, signal = create_grid_data(50_000)
    y = signal + rng.standard_normal(len(x))
    predictions = GradientBoosting(1, 1, loss="squared", l2=0, **UNCONSTRAINED).fit(x, y).predict(x)
    for value in np.unique(predictions):
        assert value == pytest.approx(y[predictions == value].mean(), rel=1e-12)


@pytest.mark.slow
def test_a_sketch_of_many_classes_is_as_accurate_as_all_of_them(monkeypatch):
    x, y = make_blobs(6000, 8, centers=3 * SKETCH_SIZE, cluster_std=3, random_state=0)

    def compute_test_loss():
        model = GradientBoosting(60, 0.2, **UNCONSTRAINED).fit(x[:3000], y[:3000])
        return log_loss(y[3000:], model.predict_proba(x[3000:]))

    with_sketch = compute_test_loss()
    monkeypatch.setattr("torchboost.kernels.tree_tables.SKETCH_SIZE", 1024)
    without_sketch = compute_test_loss()
    assert with_sketch != without_sketch
    assert with_sketch < 1.05 * without_sketch
