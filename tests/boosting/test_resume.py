"""A model that is saved, loaded and resumed is identical to that of an uninterrupted fit."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from tests.support import tables
from tests.support.backends import set_restart_period
from tests.support.worked_examples import assert_same_model, create_fit_arguments
from torchboost import AdaBoost, AdaBoostRegressor, GradientBoosting, LogitBoost, Stop, load
from torchboost.boosting.resume import compute_checksums
from torchboost.data.dataset import EncodedDataset
from torchboost.distributed import SINGLE_PROCESS

SAMPLING_SETTINGS = {"row_share": 0.6, "feature_share": 0.5, "depth": 2}
MODELS = {
    "stumps": (2, lambda rounds: AdaBoost(rounds)),
    "real stumps": (2, lambda rounds: AdaBoost(rounds, algorithm="real", class_weight="balanced")),
    "trees": (2, lambda rounds: AdaBoost(rounds, depth=2)),
    "samme": (3, lambda rounds: AdaBoost(rounds, algorithm="discrete", depth=2)),
    "gentle": (3, lambda rounds: AdaBoost(rounds, algorithm="gentle")),
    "logitboost": (3, lambda rounds: LogitBoost(rounds, exact=False)),
    "log": (2, lambda rounds: GradientBoosting(rounds, **SAMPLING_SETTINGS)),
    "huber": (0, lambda rounds: GradientBoosting(rounds, loss="huber", **SAMPLING_SETTINGS)),
    "absolute": (0, lambda rounds: GradientBoosting(rounds, loss="absolute", **SAMPLING_SETTINGS)),
    "function": (0, lambda rounds: GradientBoosting(rounds, loss=lambda f, y: (f - y).cosh(), **SAMPLING_SETTINGS)),
    "r2": (0, lambda rounds: AdaBoostRegressor(rounds)),
}


def save_and_load(model, directory, rounds):
    model.save(directory / "model")
    loaded = load(directory / "model")
    loaded.rounds = rounds
    if callable(getattr(model, "loss", None)):
        loaded.loss = model.loss
    return loaded


def change_one_value(column, row=17):
    column = column.copy()
    column[row] = column[row] + 1 if column[row] != 1 else 0
    return column


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_resumed_fit_equals_an_uninterrupted_fit(target, name, tmp_path, monkeypatch):
    if target.is_interpreted and name not in ("stumps", "log"):
        pytest.skip("the interpreter is slow, and one model covers each engine")
    set_restart_period(2, monkeypatch)
    class_count, create_model = MODELS[name]
    data = create_fit_arguments(class_count, 90, target.to_tensor) | {"categorical": [0, 2]}
    resumed = save_and_load(create_model(3).fit(**data), tmp_path, 6).fit(**data, resume=True)
    assert resumed.round_count == 6
    assert_same_model(resumed, create_model(6).fit(**data))


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["discrete", "real"])
def test_stumps_resume_from_any_round_with_any_thread_count(algorithm, tmp_path, set_thread_count):
    data = create_fit_arguments(2, 3000)
    model = AdaBoost(900, algorithm=algorithm)
    for stop in 0, 1, 255, 256, 257, 700:
        training = model.start(**data, resume=True)
        assert training.advance(stop - training.done) >= 0
        assert training.done == stop
        model = save_and_load(model, tmp_path, 900)
        set_thread_count(1 + stop % 2)
    assert_same_model(model.fit(**data, resume=True), AdaBoost(900, algorithm=algorithm).fit(**data))


@pytest.mark.parametrize("first_round_count", [3, 9, 14])
def test_early_stopping_counts_the_rounds_before_resuming(first_round_count, tmp_path):
    data = create_fit_arguments(2)
    uninterrupted = LogitBoost(100, depth=3, patience=15).fit(**data)
    assert uninterrupted.stop_reason == Stop.PATIENCE
    resumed = save_and_load(LogitBoost(first_round_count, depth=3, patience=15).fit(**data), tmp_path, 100).fit(
        **data, resume=True
    )
    assert_same_model(resumed, uninterrupted)


@pytest.mark.slow
@pytest.mark.parametrize("model", [AdaBoost(5), AdaBoost(50, patience=2), AdaBoost(9, patience=99), AdaBoost(depth=30)])
def test_resuming_a_finished_fit_changes_nothing(model):
    data = create_fit_arguments(2)
    before = model.fit(**data).state_dict()
    training = model.start(**data, resume=True)
    assert (training.finished, training.advance()) == (True, 0)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda data: {"x": data["x"].assign(b=change_one_value(data["x"]["b"]))},
            "train rows have changed, in column 'b'\\.",
        ),
        (lambda data: {"x": data["x"].assign(a=-data["x"]["a"])}, "in column 'a'"),
        (lambda data: {"x": data["x"].rename(columns={"b": "c"})}, r"features \('a', 'c'\), but"),
        (lambda data: {"y": change_one_value(data["y"])}, "changed, in y"),
        (lambda data: {"y": data["y"] + 1}, "labels in y have changed"),
        (lambda data: {"sample_weight": np.full(200, 2)}, "changed, in the weights"),
        (lambda data: {"x": data["x"][::-1], "y": data["y"][::-1]}, "not in their order"),
        (lambda data: {"categorical": ["b"]}, "Column 'b' has changed its kind"),
        (lambda data: {"validation": None}, "began with validation rows"),
        (lambda data: {"validation": (data["x"], change_one_value(data["y"]))}, "validation rows have changed, in y"),
        (lambda data: {"learning_rate": 0.5}, "learning_rate is 0.5, but the fit began with 1.0"),
        (lambda data: {"rounds": 2}, "rounds is 2, but 3 are done"),
    ],
)
def test_changed_data_or_setting_raises_and_is_named(change, message):
    x, y = tables.make_gaussian(np.random.default_rng(0), 200, 2)
    frame = pd.DataFrame(x.astype(float), columns=["a", "b"])
    data = {"x": frame, "y": y, "validation": (frame, y)}
    model = AdaBoost(3).fit(**data)
    scores = model(frame)
    changes = change(data)
    model.rounds = changes.pop("rounds", 6)
    model.learning_rate = changes.pop("learning_rate", 1.0)
    with pytest.raises(ValueError, match=message):
        model.fit(**data | changes, resume=True)
    assert torch.equal(model(frame), scores)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16, torch.int64, torch.bool])
def test_checksums_depend_on_every_cell_but_not_on_the_memory_layout(dtype, monkeypatch):
    monkeypatch.setattr("torchboost.boosting.resume.PARTIAL_SUM_COUNT", 64)
    x = (torch.randn(700, 3, generator=torch.Generator().manual_seed(0)) * 9).to(dtype)
    rest = torch.zeros(700), None, slice(0, 700)
    before = compute_checksums(EncodedDataset(x, *rest), SINGLE_PROCESS)
    assert torch.equal(compute_checksums(EncodedDataset(x.T.contiguous().T, *rest), SINGLE_PROCESS), before)
    for row in 0, 30, 31, 247, 248, 699:
        other = x.clone()
        other[row, 1] = other[row, 1] == 0
        assert (compute_checksums(EncodedDataset(other, *rest), SINGLE_PROCESS) != before).tolist() == [
            False,
            False,
            False,
            True,
            False,
        ]


def test_resuming_a_model_of_format_version_1_raises():
    model = load(Path(__file__).parents[1].joinpath("fixtures", "format_1") / "stumps.safetensors")
    with pytest.raises(ValueError, match="format version 1"):
        model.fit([[0], [1]], [0, 1], resume=True)


def test_the_order_of_class_weights_does_not_matter():
    x = [[0.0], [1.0], [2.0], [3.0]]
    model = AdaBoost(2, class_weight={0: 1, 1: 2}).fit(x, [0, 1, 0, 1])
    model.rounds = 3
    model.class_weight = {1: 2, 0: 1}
    assert model.fit(x, [0, 1, 0, 1], resume=True).round_count == 3
