"""The `Booster` interface, on every algorithm."""

import copy
import pickle

import numpy as np
import pytest
import torch
from torch import nn

from tests.support import tables
from torchboost import AdaBoost, AdaBoostRegressor, GradientBoosting, LogitBoost, Stop, load

MODELS = {
    "samme stumps": (AdaBoost(9, algorithm="discrete"), 3),
    "trees": (AdaBoost(9, depth=3), 2),
    "real": (AdaBoost(9, algorithm="real", depth=2), 4),
    "logitboost": (LogitBoost(9), 2),
    "log": (GradientBoosting(9, row_share=0.8), 3),
    "exponential": (GradientBoosting(9, loss="exponential"), 3),
    "squared": (GradientBoosting(9, loss="squared", exact=False), 0),
    "huber": (GradientBoosting(9, loss="huber"), 0),
    "r2": (AdaBoostRegressor(9, loss="square"), 0),
}


@pytest.fixture(params=MODELS)
def case(request):
    (model, classes), rng = MODELS[request.param], np.random.default_rng(0)
    x, y = tables.make_gaussian(rng, 300, 3)
    y = np.array(list("abcd"))[tables.split_into_classes(rng, x, y, classes)] if classes else y + x[:, 1]
    return copy.deepcopy(model), x, y


def test_scores_predictions_and_stages_agree(case):
    model, x, y = case
    scores, stages = model.fit(x, y)(x), list(model.staged(x))
    classes = len(model.classes) if model.classifies else 0
    assert (scores.shape, scores.dtype) == ((300, classes) if classes > 2 else (300,), torch.float32)
    assert (len(stages), model.stop_reason, model(x[:0]).shape[1:]) == (9, Stop.ROUNDS, scores.shape[1:])
    torch.testing.assert_close(stages[-1], scores)
    if classes:
        probabilities = model.predict_proba(x)
        assert (np.array(model.classes)[probabilities.argmax(1)] == model.predict(x)).all()
        torch.testing.assert_close(probabilities.sum(1), torch.ones(300))
        assert model.history["train_error"][-1] == pytest.approx((model.margins <= 0).double().mean())
    else:
        assert model.history["train_rmse"][-1] == pytest.approx(np.mean((model.predict(x) - y) ** 2) ** 0.5)
        for name in "classes", "margins":
            with pytest.raises(ValueError, match="is a regressor"):
                getattr(model, name)
    assert (model.weights.sum(), model.importances.sum()) == pytest.approx((1, 1))


def test_validating_on_the_training_rows_reproduces_the_training_metrics(case):
    model, x, y = case
    weights = np.random.default_rng(1).random(300) * (np.arange(300) % 7 > 0)
    history = model.fit(x, y, weights, validation=(x, y, weights)).history
    metric_names = [name.removeprefix("validation_") for name in history if name.startswith("validation_")]
    assert len(metric_names) == (1 if isinstance(model, AdaBoostRegressor) else 2)
    for name in metric_names:
        torch.testing.assert_close(history[f"validation_{name}"], history.get(name, history.get(f"train_{name}")))


def test_iterating_over_rounds_equals_fit(case):
    model, x, y = case
    expected = copy.deepcopy(model.fit(x, y, validation=(x[:50], y[:50])))
    training = model.start(x, y, validation=(x[:50], y[:50]))
    assert model(x).isfinite().all()
    assert model.weights.sum() == pytest.approx(1)
    rounds = list(training)
    assert [round_.alpha for round_ in rounds] == expected.history["alpha"].tolist()
    assert rounds[-1].curves == pytest.approx({name: values[-1].item() for name, values in expected.history.items()})
    torch.testing.assert_close(model.state_dict(), expected.state_dict(), rtol=1e-12, atol=0)


def test_files_state_dicts_and_pickles_round_trip(case, tmp_path):
    model, x, y = case
    model.fit(x, y).save(tmp_path / "model")
    parent = nn.Sequential(type(model)())
    parent.load_state_dict(nn.Sequential(model).half().state_dict())
    for restored in load(tmp_path / "model"), parent[0], pickle.loads(pickle.dumps(model)):
        assert (type(restored), repr(restored)) == (type(model), repr(model))
        torch.testing.assert_close(restored.state_dict(), model.state_dict(), rtol=0, atol=0)
        assert (restored.predict(x) == model.predict(x)).all()
        assert not model.classifies or torch.equal(restored.predict_proba(x), model.predict_proba(x))


def test_input_is_neither_modified_nor_referenced_after_fit(case):
    model, x, y = case
    before = x.copy(), y.copy()
    scores, weights = model.fit(x, y)(x), model.weights
    assert (x == before[0]).all()
    assert (y == before[1]).all()
    x[:], y[:] = 0, y[0]
    assert torch.equal(model(before[0]), scores)
    assert torch.equal(model.weights, weights)


def test_default_device_is_ignored(case):
    model, x, y = case
    x = torch.from_numpy(x)
    expected = model.fit(x, y, validation=(x, y))(x)
    with torch.device("meta"):
        assert torch.equal(model.fit(x, y, validation=(x, y))(x), expected)


@pytest.mark.parametrize(
    ("model_class", "settings", "message"),
    [
        (AdaBoost, {"depth": 0}, "depth is 0; pass an integer from 1 to 64"),
        (AdaBoost, {"depth": 2.0}, "depth is 2.0"),
        (AdaBoost, {"max_leaves": 1}, "max_leaves is 1"),
        (AdaBoost, {"min_leaf_rows": 0}, "min_leaf_rows is 0"),
        (AdaBoost, {"exact": "no"}, "True or False"),
        (LogitBoost, {"l2": -1}, "l2 is -1"),
        (GradientBoosting, {"loss": "mse"}, "choose from log, exponential, squared"),
        (GradientBoosting, {"loss": "squared", "task": "classification"}, "choose from regression"),
        (GradientBoosting, {"quantile": 0.9}, "loss='quantile' or 'huber' only"),
        (GradientBoosting, {"loss": "quantile", "quantile": 1}, "quantile is 1"),
        (GradientBoosting, {"row_share": 0}, "row_share is 0"),
        (GradientBoosting, {"feature_share": 1.5}, "feature_share is 1.5"),
        (GradientBoosting, {"seed": -1}, "seed is -1"),
        (AdaBoostRegressor, {"loss": "squared"}, "choose from linear, square, exponential"),
    ],
)
def test_invalid_settings(model_class, settings, message):
    with pytest.raises(ValueError, match=message):
        model_class(**settings)


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (GradientBoosting(), np.linspace(0, 1, 1100), "look like measurements.*loss='squared'"),
        (AdaBoost(), np.arange(1100), "the limit is 1,024 classes"),
        (AdaBoostRegressor(), ["a"] * 1100, "not real numbers"),
        (AdaBoostRegressor(), [np.nan] * 1100, "y is nan at row 0"),
        (GradientBoosting(loss="squared"), [0, np.inf] * 550, "y is inf at row 1"),
    ],
)
def test_targets_that_do_not_match_the_task(model, y, message):
    with pytest.raises(ValueError, match=message):
        model.fit(np.zeros((1100, 1)), y)


def test_accessors_agree_with_the_prediction_methods(case):
    model, x, y = case
    with pytest.raises(ValueError, match="not fitted"):
        model.require_fitted()
    model.fit(x, y).require_fitted()
    assert (model.round_count, model.has_training_state) == (9, True)
    assert not pickle.loads(pickle.dumps(model)).has_training_state
    scores = model.compute_scores(x)
    assert (scores.ndim, scores.dtype) == (2, torch.float64)
    assert torch.equal(scores.squeeze(1).float(), model(x))
    assert torch.equal(model.get_predictor().predict(model.columns.encode(x)), scores)
    if model.classifies:
        torch.testing.assert_close(model.compute_logits(x).softmax(1).float(), model.predict_proba(x))
    else:
        with pytest.raises(ValueError, match="is a regressor"):
            model.compute_logits(x)
