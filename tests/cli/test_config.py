"""The files in conf/ agree with the models' constructors, and their values reach the models."""

import json

import pytest
import yaml

from tests.support.runs import (
    SMALL_WAVES,
)
from torchboost import load
from torchboost.cli import config
from torchboost.cli.app import CONFIG_DIRECTORY


@pytest.mark.parametrize("name", config.MODELS)
def test_model_configs_equal_the_constructor_defaults(name):
    file_values = yaml.safe_load((CONFIG_DIRECTORY / f"model/{name}.yaml").read_text().replace("${seed}", "0"))
    defaults = {
        key: value for key, value in config.MODELS[name]().settings().items() if key not in config.EXCLUDED_PARAMETERS
    }
    assert file_values == {"name": name} | defaults


@pytest.mark.slow
def test_model_seed_defaults_to_the_run_seed(train, tmp_path):
    for directory, overrides in ("default", []), ("explicit", ["model.seed=3"]):
        train(
            *SMALL_WAVES,
            "model=gradient_boosting",
            "model.rounds=1",
            "seed=7",
            *overrides,
            f"hydra.run.dir={directory}",
        )
    assert [load(tmp_path / directory / "model.safetensors").seed for directory in ("default", "explicit")] == [7, 3]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "weights"),
    [
        ("model.class_weight=balanced", "balanced"),
        ("model.class_weight={malignant:5,benign:0.5}", {"malignant": 5, "benign": 0.5}),
        ("+model.class_weight.malignant=5", {"malignant": 5}),
        ("data=digits model.class_weight={3:5}", {"3": 5}),
    ],
)
def test_class_weight_reaches_the_model_and_survives_resuming(train, tmp_path, arguments, weights):
    train(*arguments.split(), "model.rounds=1", "hydra.run.dir=out")
    train("resume=out", "model.rounds=2")
    train(*arguments.split(), "model.rounds=3", "resume=out")
    model = load(tmp_path / "out/model.safetensors")
    assert (model.round_count, json.loads(json.dumps(model.class_weight))) == (3, weights)
