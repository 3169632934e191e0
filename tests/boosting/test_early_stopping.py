"""Early stopping keeps the best round, however the rounds are batched."""

import json

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

from tests.support import tables
from torchboost import AdaBoost, AdaBoostRegressor, GradientBoosting, LogitBoost, Stop, load

MODELS = {
    "stumps": (lambda rounds, **settings: AdaBoost(rounds, monitor="log_loss", **settings), "log_loss"),
    "stumps by loss": (
        lambda rounds, **settings: AdaBoost(rounds, algorithm="real", monitor="loss", **settings),
        "exp_loss",
    ),
    "trees": (lambda rounds, **settings: AdaBoost(rounds, depth=2, monitor="brier", **settings), "brier"),
    "stumps by error": (lambda rounds, **settings: AdaBoost(rounds, monitor="error", **settings), "error"),
    "logitboost": (lambda rounds, **settings: LogitBoost(rounds, **settings), "loss"),
    "huber": (
        lambda rounds, **settings: GradientBoosting(rounds, 0.5, loss="huber", row_share=0.7, **settings),
        "rmse",
    ),
    "r2": (lambda rounds, **settings: AdaBoostRegressor(rounds, **settings), "rmse"),
}


class ScriptedLearner(torch.nn.Module):
    """Ignores its targets. It predicts x for a training row, and the next of `steps` for the validation row, x = 0."""

    def __init__(self, steps):
        super().__init__()
        self.steps = steps
        self.register_buffer("step", torch.zeros((), dtype=torch.float64))

    def fit(self, x, y, weights):
        self.step.fill_(next(self.steps))

    def predict(self, x):
        return torch.where(x[:, 0] == 0, self.step, x[:, 0])


@pytest.mark.parametrize(("patience", "stop"), [(2, Stop.PATIENCE), (10, Stop.ROUNDS)])
def test_model_and_its_file_keep_the_best_round(patience, stop, tmp_path):
    losses = np.array([0.6, 0.5, 0.4, 0.45, 0.5])
    steps = iter(np.diff(np.sqrt(2 * losses), prepend=0))
    model = GradientBoosting(5, 1.0, loss="squared", patience=patience, learner=lambda: ScriptedLearner(steps))
    training = model.start([[-1.0], [1.0]], [-100.0, 100.0], validation=([[0.0]], [0.0]))
    assert training.advance(5) == 5
    np.testing.assert_allclose(training.history["validation_loss"], losses)
    model.save(tmp_path / "model")
    for each in model, load(tmp_path / "model", learner=lambda: ScriptedLearner(None)):
        assert (len(each.learners), len(each.history["loss"]), each.stop_reason) == (3, 3, stop)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("is_stepwise", [False, True])
def test_stopped_model_equals_a_fit_of_the_best_round_count(name, is_stepwise):
    rng = np.random.default_rng(0)
    create_model, metric_name = MODELS[name]
    x, y = tables.make_categorical(rng, 600, 4)
    y = y if create_model(1).classifies else y + rng.standard_normal(600)
    data = {"x": x[:400], "y": y[:400], "sample_weight": rng.integers(0, 3, 400), "validation": (x[400:], y[400:])}
    training = (model := create_model(500, patience=4)).start(**data, categorical=[0, 2])
    while training.advance(1 if is_stepwise else 500):
        pass

    metric_history = (
        create_model(training.done).fit(**data, categorical=[0, 2]).history[f"validation_{metric_name}"].numpy()
    )
    best = metric_history.argmin() + 1
    assert (training.done, model.stop_reason) == (best + 4, Stop.PATIENCE)
    assert all(m - metric_history[:m].argmin() - 1 < 4 for m in range(1, training.done))
    best_model = create_model(int(best)).fit(**data, categorical=[0, 2])
    for attribute in "trees", "history", "weights", *["margins"] * model.classifies:
        torch.testing.assert_close(getattr(model, attribute), getattr(best_model, attribute), rtol=0, atol=0)


def test_rounds_past_the_stopping_round_do_not_change_the_model(monkeypatch):
    x, y = tables.make_gaussian(np.random.default_rng(0), 600, 4)
    expected = AdaBoost(patience=3).fit(x[:400], y[:400], validation=(x[400:], y[400:]))
    monkeypatch.setattr("torchboost.boosting.trainer.count_rounds_until_check", lambda *_: 100)
    overrun = AdaBoost(patience=3).fit(x[:400], y[:400], validation=(x[400:], y[400:]))
    torch.testing.assert_close(overrun.state_dict(), expected.state_dict(), rtol=0, atol=0)
    assert torch.equal(overrun.margins, expected.margins)


@pytest.mark.parametrize(
    ("create_model", "message"),
    [
        (lambda: AdaBoost(patience=3).fit([[0], [1]], [0, 1]), "pass validation="),
        (lambda: AdaBoost(patience=0), "at least 1"),
        (lambda: AdaBoost(monitor="rmse"), "choose from loss, error, brier, log_loss, auc"),
        (lambda: AdaBoostRegressor(monitor="loss"), "choose from rmse"),
    ],
)
def test_invalid_early_stopping_settings_raise(create_model, message):
    with pytest.raises(ValueError, match=message):
        create_model()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("model_class", [AdaBoost, LogitBoost])
def test_default_monitor_works_on_a_rare_class(model_class, seed):
    rng = np.random.default_rng(seed)
    y = rng.random(15000) < 0.009
    x = rng.standard_normal((15000, 10)) + 0.65 * y[:, None]
    model = model_class(patience=20).fit(x[:6000], y[:6000], validation=(x[6000:9000], y[6000:9000]))
    assert roc_auc_score(y[9000:], model(x[9000:])) > 0.8


@pytest.mark.slow
@pytest.mark.parametrize("monitor", ["auc", "log_loss"])
def test_train_command_accepts_the_monitor(monitor, train, tmp_path):
    train("model.patience=3", f"model.monitor={monitor}", "hydra.run.dir=out")
    metric_history = load(tmp_path / "out" / "model.safetensors").history[f"validation_{monitor}"]
    assert metric_history[-1] == (metric_history.max() if monitor == "auc" else metric_history.min())
    assert json.loads((tmp_path / "out" / "metrics.json").read_text())["rounds_run"] == len(metric_history) + 3
