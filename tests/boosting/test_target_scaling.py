"""Regression targets so small that their squares underflow."""

import pytest
import torch
from torch import nn

from tests.support.worked_examples import TWO_GROUPS, create_regression_data
from torchboost import AdaBoostRegressor, GradientBoosting, load

SCALED_MODELS = {
    **{loss: {"loss": loss, "learning_rate": 0.5} for loss in ("squared", "huber", "absolute", "quantile")},
    "r2": {},
}


@pytest.mark.parametrize("name", SCALED_MODELS)
def test_tiny_targets_give_the_scaled_result_through_early_stopping_and_resuming(name, tmp_path):
    x, _, y = create_regression_data(400)
    scale = 2.0**-996
    model_class = AdaBoostRegressor if name == "r2" else GradientBoosting

    def fit(model, targets):
        return model.fit(x[:300], targets[:300], validation=(x[300:], targets[300:]), resume=True)

    expected = fit(model_class(40, patience=5, **SCALED_MODELS[name]), y)
    fit(model_class(3, **SCALED_MODELS[name], patience=5), y * scale).save(tmp_path / "model")
    model = load(tmp_path / "model")
    model.rounds = 40
    fit(model, y * scale)
    torch.testing.assert_close(model(x) / scale, expected(x))
    torch.testing.assert_close(model.importances, expected.importances)
    for metric in "train_rmse", "validation_rmse":
        torch.testing.assert_close(model.history[metric] / scale, expected.history[metric])


@pytest.mark.slow
def test_custom_loss_fits_tiny_targets():
    model = GradientBoosting(40, 0.3, loss=lambda s, y: (s - y).abs()).fit(TWO_GROUPS, 1e-300 * (1 + TWO_GROUPS[:, 0]))
    assert (model(TWO_GROUPS)[[0, -1]] * 1e300).tolist() == pytest.approx([1, 2], rel=1e-2)
    model = GradientBoosting(40, 0.3, loss=nn.MSELoss(reduction="none")).fit(
        TWO_GROUPS, 1e-300 * (1 + TWO_GROUPS[:, 0])
    )
    assert (model(TWO_GROUPS)[[0, -1]] * 1e300).tolist() == pytest.approx([1, 2], rel=1e-4)
