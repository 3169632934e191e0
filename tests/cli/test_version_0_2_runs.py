"""The commands resume and predict from the run directories of version 0.2.

Version 0.2.0 wrote tests/fixtures/runs_0_2. SIGTERM interrupted each run after round 4 of 8, and the sweep during its
second job. `expected` has the history.csv of the same runs without an interruption. The absolute paths were replaced,
and some event files were deleted for size.
"""

import shutil
from pathlib import Path

import pandas as pd
import pytest
import yaml

from tests.support.commands import read_output, run_in_process
from tests.support.processes import ROOT
from tests.support.runs import assert_outputs_agree, read_history, read_metrics
from torchboost import Stop, load

pytestmark = pytest.mark.slow

ARGUMENTS_BY_RUN = {
    "adaboost": "data=breast_cancer data.flip=0.1 track_margins=true data.validation_fraction=0.2",
    "adaboost_regressor": "data=diabetes model=adaboost_regressor model.depth=2",
    "gradient_boosting": "data=file data.path=table.csv data.target=label model=gradient_boosting model.depth=2",
}


@pytest.fixture(autouse=True)
def copy_runs(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "tests/fixtures/runs_0_2", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def assert_finished(directory, round_count=8):
    assert not (directory / "checkpoint.safetensors").exists()
    assert (directory / "hardest_rows.csv").exists()
    assert read_metrics(directory)["rounds"] == round_count
    assert load(directory / "model.safetensors").stop_reason == Stop.ROUNDS


@pytest.mark.parametrize("repeats_command_line", [False, True])
@pytest.mark.parametrize("name", ["adaboost", "adaboost_regressor"])
def test_resuming_gives_the_history_of_an_uninterrupted_run(train, name, repeats_command_line):
    arguments = [*ARGUMENTS_BY_RUN[name].split(), "model.rounds=8", "device=cpu"] if repeats_command_line else []
    assert "resumes after round 4" in train(*arguments, f"resume={name}").out
    assert_finished(Path(name))
    assert_outputs_agree(Path(name))
    history = read_history(Path(name))
    for key, expected in pd.read_csv(f"expected/{name}.csv").items():
        assert history[key] == pytest.approx(expected.tolist()), key


@pytest.mark.parametrize("repeats_command_line", [False, True])
def test_gradient_boosting_resumes_with_exact_splits(train, repeats_command_line):
    directory = Path("gradient_boosting")
    saved_losses = read_history(directory)["loss"]
    arguments = ["data.path=table.csv"]
    if repeats_command_line:
        arguments = [*ARGUMENTS_BY_RUN["gradient_boosting"].split(), "model.rounds=8", "device=cpu"]
    assert "resumes after round 4" in train(*arguments, "resume=gradient_boosting").out
    assert_finished(directory)
    assert read_history(directory)["loss"][:4] == saved_losses
    assert load(directory / "model.safetensors").exact is True
    assert yaml.safe_load((directory / "config.yaml").read_text())["model"]["exact"] is True

    train(*arguments, "model.rounds=9", "resume=gradient_boosting")  # now with the config.yaml of this version
    assert_finished(directory, round_count=9)


def test_an_explicit_change_of_exact_is_rejected(train):
    output = train("resume=gradient_boosting", "data.path=table.csv", "model.exact=false", status=1)
    assert "model.exact is False, but the run has True" in output.err


def test_a_sweep_resumes_although_its_config_names_a_removed_callback(train):
    assert "torchboost.commands.sweeps.UnusedFolder" in Path("sweep/multirun.yaml").read_text()
    output = train("-m", "data=textbook", "model.rounds=2,8", "data.validation_fraction=0", "resume=sweep")
    assert "has finished already" in output.out
    assert_finished(Path("sweep/1"))
    assert pd.read_csv("sweep/summary.csv")["rounds"].tolist() == [2, 8]


def test_the_predict_command_reads_an_interrupted_run(capsys):
    assert run_in_process("predict", "checkpoint=gradient_boosting", "data.path=table.csv", "output=out.csv") == 0
    output = capsys.readouterr().out
    assert "unfinished fit" in output
    metrics = read_metrics(Path("gradient_boosting"))
    error = (45 * metrics["train_error"] + 15 * metrics["test_error"]) / 60
    assert f"error {error:.2%} on 60 rows" in output
    assert list(read_output()) == ["prediction", "probability_-1", "probability_+1"]
