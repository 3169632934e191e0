"""Model files and state dicts: round trips, older format versions and corruption."""

import json
import math
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from torch import nn

from tests.support import tables
from torchboost import AdaBoost, GradientBoosting, ModuleLearner, Stop, load
from torchboost.models import serialization

FORMAT_1 = Path(__file__).parents[1].joinpath("fixtures", "format_1")
FORMAT_2 = Path(__file__).parents[1].joinpath("fixtures", "format_2")


@pytest.fixture
def data():
    x, y = tables.make_timestamps(np.random.default_rng(0), 100, 3)
    return x, np.array(["no", "yes"])[y]


@pytest.fixture
def model(data):
    return AdaBoost(7, 0.5).fit(*data, validation=data)


@pytest.fixture
def path(model, tmp_path):
    model.save(tmp_path / "new directory" / "model.safetensors")
    return tmp_path / "new directory" / "model.safetensors"


def assert_models_equal(model, other, x):
    torch.testing.assert_close(other.state_dict(), model.state_dict(), rtol=0, atol=0)
    assert torch.equal(other(x), model(x))
    assert (repr(other), other.classes, other.stop_reason) == (repr(model), model.classes, model.stop_reason)
    assert list(other.history) == list(model.history)


def test_file_round_trip(model, path, data):
    assert_models_equal(model, load(str(path)), data[0])
    with pytest.raises(ValueError, match="not saved"):
        _ = load(path).margins


def test_model_without_learners_round_trips(data, tmp_path):
    model = AdaBoost()
    model.start(*data)
    model.save(tmp_path / "model")
    assert_models_equal(model, load(tmp_path / "model"), data[0])


def test_state_dict_replaces_a_model_of_any_size(model, data, tmp_path):
    parent = nn.ModuleDict({"head": AdaBoost(30).fit(data[0][:, :1], data[1]), "head2": nn.Linear(1, 1)})
    parent["head"](data[0][:, :1])
    safetensors.torch.save_file(nn.ModuleDict({"head": model, "head2": nn.Linear(1, 1)}).state_dict(), tmp_path / "all")
    parent.load_state_dict(safetensors.torch.load_file(tmp_path / "all"))
    assert_models_equal(model, parent["head"], data[0])


def test_state_dict_is_assigned_to_a_model_on_the_meta_device(model, data):
    restored = AdaBoost().to("meta")
    restored.load_state_dict(model.state_dict(), assign=True)
    assert_models_equal(model, restored, data[0])


def test_subclass_keeps_its_buffers_and_children(data):
    class Scaled(AdaBoost):
        def __init__(self, scale):
            super().__init__(3)
            self.register_buffer("scale", torch.tensor(scale))
            self.layer = nn.Linear(1, 1)

    model, other = Scaled(2.0).fit(*data).half(), Scaled(1.0).half()
    other.load_state_dict(model.state_dict())
    assert_models_equal(model, other, data[0])
    assert (other.scale.item(), other.scale.dtype) == (2, torch.half)


def test_metadata_is_kept_by_fit_and_saved(data, tmp_path):
    model, other, metadata = AdaBoost(2), AdaBoost(), {"größe": [1, 2.5, None], "read": {"header": True}}
    model.metadata |= metadata
    model.fit(*data).save(tmp_path / "model")
    assert other.metadata == load(FORMAT_1 / "stumps.safetensors").metadata == {}
    other.load_state_dict(model.state_dict())
    assert other.metadata == load(tmp_path / "model").metadata == metadata
    for invalid_metadata in {"path": tmp_path}, {"loss": math.nan}, ["list"]:
        model.metadata = invalid_metadata
        with pytest.raises(ValueError, match="metadata must be a dict"):
            model.save(tmp_path / "model")


def test_format_version_1_loads_stumps():
    model = load(FORMAT_1 / "stumps.safetensors")
    assert (model.classes, model.rounds, model.algorithm, model.stop_reason) == (
        ("no", "yes"),
        3,
        "discrete",
        Stop.ROUNDS,
    )
    assert model.history["epsilon"].tolist() == pytest.approx([3 / 10, 3 / 14, 2 / 11])
    assert model.history["validation_error"].tolist() == [0.3, 0.3, 0]
    x = 2**60 + np.array([[2], [3], [6], [9]])  # the textbook example, moved to where thresholds need remainders
    assert model(x).tolist() == pytest.approx([0.32125, -0.52605, 0.97803, -0.32125], abs=1e-5)


def test_format_version_1_loads_trees_and_custom_learners():
    """Each was fitted for one round, at rate 1 and without a penalty, on x = 1..6."""
    x = np.array([[1.0], [4], [6]])
    samme = load(FORMAT_1 / "samme.safetensors")  # on a a a b b c
    assert samme.predict(x).tolist() == ["a", "b", "b"]
    assert samme.predict_proba(x)[0].tolist() == pytest.approx([10 / 12, 1 / 12, 1 / 12])
    for name in "gradient", "median":  # trees of depth 2 on 0 0 0 3 3 9
        assert load(FORMAT_1 / f"{name}.safetensors").predict(x).tolist() == pytest.approx([0, 3, 9])
    custom = load(FORMAT_1 / "own.safetensors", learner=lambda: ModuleLearner(nn.Linear(1, 1)))  # on 0 0 0 1 1 0
    assert custom(x).tolist() == pytest.approx([-math.log(5) / 2, math.log(5) / 2, math.log(5) / 2])


def test_format_version_1_state_dict_sends_missing_values_to_the_larger_child():
    model = GradientBoosting()
    model.load_state_dict(safetensors.torch.load_file(FORMAT_1 / "gradient.safetensors"))
    assert model.predict([[6], [math.nan]]).tolist() == pytest.approx([9, 0])


def test_format_version_2_loads_and_resumes():
    frame_model = load(FORMAT_2 / "table.safetensors")  # one tree, which fits 0 and 2 for red, and 8 and 12 for blue
    assert (frame_model.columns.kinds, frame_model.metadata) == (("category", "number", "date"), {"note": "kept"})
    frame = pd.DataFrame({"day": None, "size": [9, None, 1, None], "colour": ["red", "red", "blue", "blue"]})
    assert frame_model.predict(frame).tolist() == pytest.approx([0, 2, 8, 12])

    stumps = load(FORMAT_2 / "stumps.safetensors")  # the textbook example, after two rounds
    x, y = np.arange(10.0)[:, None], np.array(["no", "yes"])[[1, 1, 1, 0, 0, 0, 1, 1, 1, 0]]
    assert (stumps.patience, stumps.class_weight) == (9, {"no": 1})
    stumps.rounds = 3
    stumps.fit(x, y, validation=(x, y), resume=True)
    assert stumps.history["epsilon"].tolist() == pytest.approx([3 / 10, 3 / 14, 2 / 11])


@pytest.mark.skipif(os.name != "posix", reason="file modes")
def test_overwriting_a_file_keeps_its_permissions(model, path):
    path.chmod(0o600)
    model.save(path)
    assert path.stat().st_mode & 0o777 == 0o600


def test_missing_and_unexpected_keys_are_reported(model):
    assert AdaBoost().load_state_dict(model.state_dict() | {"extra": torch.ones(1)}, strict=False) == ([], ["extra"])
    assert "description" in AdaBoost().load_state_dict({}, strict=False).missing_keys
    assert AdaBoost().load_state_dict(AdaBoost().state_dict()) == ([], [])


def edit_description(change):
    def edit(state):
        description = json.loads(bytes(state["description"].tolist()))
        change(description)
        state["description"] = torch.tensor(list(json.dumps(description).encode()), dtype=torch.uint8)

    return edit


def edit_columns(**changes):
    return edit_description(lambda description: description["fitted"]["columns"].update(changes))


CORRUPTIONS = {
    "3 different names": edit_columns(names=["a", "b", "a"]),
    "not different columns": edit_columns(dates=[0], categories=[[0, []]]),
    "among its 3": edit_columns(categories=[[3, []]]),
    "names in order": edit_columns(categories=[[0, ["b", "a"]]]),
    "up to 255": edit_columns(categories=[[0, sorted(map(str, range(256)))]]),
    "lacks 'votes'": lambda state: state.pop("votes"),
    "lacks 'history.z'": lambda state: state.pop("history.z"),
    "float16": lambda state: state.update(threshold=state["threshold"].half()),
    "has shape": lambda state: state.update(threshold=state["threshold"][:2]),
    "beyond its 3": lambda state: state.update(feature=state["feature"] + 3),
    "features beyond": lambda state: state.update(feature=state["feature"] - 3),
    "do not form trees": lambda state: state.update(link=state["link"] * 0),
    "nodes do not form": lambda state: state.update(votes=state["votes"][:-1]),
    "its nodes do not": lambda state: state.update(roots=state["roots"] + 1),
    "'base' contains NaN": lambda state: state.update(base=state["base"] + torch.inf),
    "'votes' contains NaN": lambda state: state.update(votes=state["votes"] * torch.nan),
    "categorical splits": lambda state: state.update(subset=state["subset"] + 1),
    "do not match its categorical": edit_columns(categories=[[0, ["a"]], [1, ["a"]], [2, ["a"]]]),
    "arrays do not match": lambda state: state.update(subsets=state["subsets"][:, :3]),
    "'reports' contains NaN": lambda state: state.update(reports=state["reports"] * torch.nan),
    "malformed": lambda state: state.update(description=state["description"][:9]),
    "upgrade torchboost": edit_description(lambda description: description.update(version=99)),
    "holds Other": edit_description(lambda description: description.update(model="Other")),
    "rounds is -1": edit_description(lambda description: description["settings"].update(rounds=-1)),
    "labels": edit_description(lambda description: description["fitted"]["labels"]["values"].append("maybe")),
}


@pytest.mark.parametrize(("message", "corrupt"), CORRUPTIONS.items(), ids=CORRUPTIONS)
def test_inconsistent_state_raises_and_leaves_the_model_unchanged(model, data, message, corrupt):
    state, other = model.state_dict(), AdaBoost(2).fit(*data)
    corrupt(state)
    with pytest.raises(RuntimeError, match=message):
        other.load_state_dict(state)
    assert_models_equal(AdaBoost(2).fit(*data), other, data[0])


def test_header_version_mismatch_is_detected(model, path):
    path.write_bytes(
        path.read_bytes().replace(b'"format_version":"%d"' % serialization.FORMAT_VERSION, b'"format_version":"1"')
    )
    with pytest.raises(ValueError, match="different format versions"):
        load(path)


@pytest.mark.slow
def test_truncation_and_bit_flips_are_detected(model, path, data):
    content = path.read_bytes()
    for offset in range(0, len(content), 7):
        for corrupted in content[:offset], content[:offset] + bytes([content[offset] ^ 1]) + content[offset + 1 :]:
            path.write_bytes(corrupted)
            with pytest.raises(ValueError, match=r"Cannot load .*model\.safetensors"):
                load(path)


def test_error_identifies_other_file_types(model, path):
    torch.save(model, path)
    with pytest.raises(ValueError, match="not a safetensors file"):
        load(path)
    safetensors.torch.save_file({"weight": torch.ones(1)}, path)
    with pytest.raises(ValueError, match="not a torchboost model"):
        load(path)
    safetensors.torch.save_file({}, path, {"format": serialization.FORMAT_NAME, "format_version": "99"})
    with pytest.raises(ValueError, match=r"version 99.*upgrade"):
        load(path)
    with pytest.raises(ValueError, match="is a directory"):
        load(path.parent)
    with pytest.raises(FileNotFoundError):
        load(path.with_name("absent"))


def test_failed_save_keeps_the_previous_file(model, path, data, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        AdaBoost(2).fit(*data).save(path)
    with pytest.raises(ValueError, match="not fitted"):
        AdaBoost().save(path)
    assert list(path.parent.iterdir()) == [path]
    assert_models_equal(model, load(path), data[0])
