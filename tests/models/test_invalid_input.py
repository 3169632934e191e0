"""Invalid input raises an error that names the cause and the fix, and leaves a fitted model unchanged."""

import numpy as np
import pytest
import torch

from torchboost import AdaBoost

X, Y = np.arange(10.0).reshape(5, 2), np.array([0, 0, 1, 1, 0])

INVALID_FIT_ARGUMENTS = {
    "no rows": dict(x=X[:0], y=Y[:0]),
    "no features": dict(x=X[:, :0]),
    r"shape \(5,\).*reshape": dict(x=X[:, 0]),
    "complex": dict(x=torch.tensor(X) * 1j),
    "real numbers": dict(x=X.astype(bytes)),
    "not rectangular": dict(x=[[1, 2], [3]]),
    r"2\*\*63": dict(x=X.astype(np.uint64) + np.uint64(2**63)),
    "only one class, 1": dict(y=np.ones(5, int)),
    r"3 different values \(0.0, 0.5, 1.0\)": dict(y=[0, 1, 0.5, 0, 1]),
    r"y has shape \(4,\) but there are 5 rows": dict(y=Y[:4]),
    r"y has shape \(5, 2\)": dict(y=torch.eye(2)[Y]),
    "y has NaN at row 2": dict(y=[0, 0, np.nan, 0, 0]),
    "y has None at row 1": dict(y=["a", None, "b", "a", "a"]),
    "y has None at row 0": dict(y=[None, "a", "b", "a", "a"]),
    "y has nan at row 1": dict(y=["a", np.nan, "a", "a", "a"]),
    "y has '1' at row 2": dict(y=[0, 0, "1", "1", 0]),
    "datetime64": dict(y=Y.astype("datetime64[D]")),
    r"sample_weight has shape \(2,\)": dict(sample_weight=[1, 1]),
    "-1.0 at row 4": dict(sample_weight=[1, 1, 1, 1, -1]),
    "inf at row 0": dict(sample_weight=[np.inf, 1, 1, 1, 1]),
    "nan at row 0": dict(sample_weight=[np.nan, 1, 1, 1, 1]),
    "all zero": dict(sample_weight=np.zeros(5)),
    "only one class, 0, among": dict(sample_weight=1 - Y),
    "only one class, 1, among": dict(sample_weight=Y),
    "categorical lists 2, but x has 2 columns": dict(categorical=[2]),
    "categorical lists 'a', but x has no column names": dict(categorical=["a"]),
    "categorical lists True": dict(categorical=np.array([True, False])),
    "categorical lists 0.5": dict(categorical=[0.5]),
    "1,000,001 features and the limit": dict(x=torch.zeros(1).expand(5, 1_000_001)),
    "validation must be a tuple": dict(validation=X),
    "validation x has 1 features": dict(validation=(X[:, :1], Y)),
    "validation x has no rows": dict(validation=(X[:0], Y[:0])),
    "validation y has the label 2": dict(validation=(X, Y + 2)),
}


@pytest.mark.parametrize(("message", "overrides"), INVALID_FIT_ARGUMENTS.items(), ids=range(len(INVALID_FIT_ARGUMENTS)))
@pytest.mark.parametrize("method", ["fit", "start"])
def test_invalid_training_input(message, overrides, method):
    model = AdaBoost(3).fit(X, 5 * Y)
    before, margins = model.state_dict(), model.margins
    with pytest.raises(ValueError, match=message):
        getattr(model, method)(**{"x": X, "y": Y} | overrides)
    torch.testing.assert_close((model.state_dict(), model.margins), (before, margins), rtol=0, atol=0)


@pytest.mark.parametrize("method", ["forward", "predict", "predict_proba", "staged"])
def test_invalid_prediction_input(method):
    with pytest.raises(ValueError, match=r"not fitted; call fit"):
        getattr(AdaBoost(), method)(X)
    call = getattr(AdaBoost(3).fit(X, Y), method)
    for x, message in (X[:, :1], "1 features but the model takes 2"), (X[:, 0], "reshape"):
        with pytest.raises(ValueError, match=message):
            call(x)


@pytest.mark.parametrize("name", ["margins", "weights", "history", "classes", "stop_reason", "round_count"])
def test_fitted_attributes_raise_before_a_fit(name):
    with pytest.raises(ValueError, match="not fitted"):
        getattr(AdaBoost(), name)


@pytest.mark.parametrize(
    ("name", "value"),
    [("rounds", value) for value in (0, -1, 2.5, "3", None, True)]
    + [("learning_rate", value) for value in (0, -1, 2.001, np.nan, "1", None)]
    + [("algorithm", "SAMME.R"), ("algorithm", []), ("criterion", "Gini"), ("smoothing", -1), ("smoothing", np.nan)],
)
def test_invalid_settings(name, value):
    with pytest.raises(ValueError, match=f"{name} is"):
        AdaBoost(**{name: value})
    model = AdaBoost()
    setattr(model, name, value)
    with pytest.raises(ValueError, match=f"{name} is"):
        model.fit(X, Y)


def test_invalid_calls_on_a_training():
    training = AdaBoost().start(X, Y)
    for call, message in [
        (lambda: training.latest, "No round"),
        (lambda: training.advance(-1), "non-negative integer"),
        (lambda: training.watch("train", X, Y), "not in use"),
        (lambda: training.advance() and training.watch("late", X, Y), "before the first round"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
