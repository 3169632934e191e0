"""Config search, output directories and process-wide state under Hydra."""

import argparse
import os
import signal
import sys
import warnings

import pytest

from tests.support.runs import (
    read_files,
    read_metrics,
)
from torchboost.cli import app
from torchboost.cli.app import CONFIG_DIRECTORY


@pytest.mark.slow
def test_experiments_from_a_user_config_directory(train, tmp_path):
    (tmp_path / "my_conf/experiment").mkdir(parents=True)
    text = "# @package _global_\ndefaults:\n  - override /data: hastie\nmodel:\n  rounds: 4\n"
    files = {
        "short": text,
        "hastie": text,
        "no_header": "model:\n  rounds: 4\n",
        "broken": text + " a: [",
        "typo": text + "  rate: 1",
    }
    for name, content in files.items():
        (tmp_path / f"my_conf/experiment/{name}.yaml").write_text(content)
    train("--config-dir", "my_conf", "+experiment=short", "hydra.run.dir=out")
    assert read_metrics(tmp_path / "out")["rounds"] == 4
    for name, message in {
        "hastie": "rename",
        "no_header": "@package",
        "broken": "line 6",
        "typo": "model.rate",
    }.items():
        (line,) = train("--config-dir", "my_conf", f"+experiment={name}", status=1).err.splitlines()
        assert message in line
    (tmp_path / "my_conf/experiment/gpu.yaml").write_text(text + "device: cuda\n")
    assert "device: cpu" in train("--config-dir", "my_conf", "+experiment=gpu", "device=cpu").out
    (tmp_path / "my_conf/experiment/latin.yaml").write_bytes((text + "# año").encode("latin-1"))
    assert "not UTF-8" in train("--config-dir", "my_conf", "+experiment=latin", status=1).err
    train("--config-dir", str(CONFIG_DIRECTORY), "+experiment=textbook")


@pytest.mark.slow
def test_runs_never_share_a_directory(train, tmp_path):
    for _ in range(2):
        train("+experiment=textbook")
    directory, _ = (tmp_path / "runs").iterdir()
    before = read_files(directory)
    assert "already contains" in train(f"hydra.run.dir={directory}", status=1).err
    assert read_files(directory) == before


@pytest.mark.slow
def test_the_command_runs_without_the_help_check_of_newer_pythons(train, monkeypatch):
    monkeypatch.delattr(argparse._ActionsContainer, "_check_help", raising=False)
    assert "train error 0.00%" in train("+experiment=textbook", "device=cpu").out


@pytest.mark.parametrize("full_error", [None, "0"])
def test_process_wide_state_is_restored(monkeypatch, full_error):
    monkeypatch.delenv("HYDRA_FULL_ERROR", raising=False)
    if full_error is not None:
        monkeypatch.setenv("HYDRA_FULL_ERROR", full_error)

    def get_state():
        parser_attributes = dict(vars(argparse.ArgumentParser))
        return dict(os.environ), sys.argv, warnings.formatwarning, signal.getsignal(signal.SIGTERM), parser_attributes

    expected = get_state()
    with pytest.raises(KeyboardInterrupt), app.configure_process(), app.redirect_hydra_output():
        raise KeyboardInterrupt
    assert get_state() == expected
