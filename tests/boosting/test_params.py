"""Validation of the settings."""

import pickle

import numpy as np
import pytest
import torch

from tests.support import tables
from torchboost import AdaBoost, load
from torchboost.boosting.params import SettingError


def test_learning_rate_above_two_raises():
    with pytest.raises(ValueError, match=r"learning_rate is 30.*\(0, 2\]"):
        AdaBoost(learning_rate=30)


def test_settings_are_saved(tmp_path):
    x, y = tables.make_gaussian(np.random.default_rng(0), 100, 2)
    model = AdaBoost(5, algorithm="real", criterion="entropy", smoothing=np.float32(0.5)).fit(x, y)
    model.save(tmp_path / "model")
    assert load(tmp_path / "model").settings() == model.settings()
    assert torch.equal(load(tmp_path / "model")(x), model(x))


def test_setting_error_carries_the_name_the_value_and_the_requirement():
    with pytest.raises(SettingError) as raised:
        AdaBoost(rounds=0)
    error = pickle.loads(pickle.dumps(raised.value))  # as a worker process returns it
    assert (error.name, error.value, error.requirement) == ("rounds", 0, "pass an integer of at least 1")
    assert str(error.with_name("n_estimators")) == "n_estimators is 0; pass an integer of at least 1."
    assert not isinstance(error, TypeError)


@pytest.mark.parametrize(
    ("name", "value"),
    [("rounds", 2.5), ("depth", True), ("learning_rate", "1"), ("exact", 1), ("learner", 3), ("algorithm", ["real"])],
)
def test_setting_of_the_wrong_type_raises_both_a_type_error_and_a_value_error(name, value):
    with pytest.raises(TypeError, match=f"^{name} is ") as raised:
        AdaBoost(**{name: value})
    assert isinstance(raised.value, ValueError)
