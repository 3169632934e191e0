"""Checkpoint intervals, and the handling of signals in a separate process."""

import os
import signal
import subprocess
import sys
import time
from unittest import mock

import pytest

from tests.support.processes import create_environment
from tests.support.runs import (
    read_events,
    read_metrics,
)
from torchboost import load
from torchboost.cli import callbacks


@pytest.mark.parametrize(("cost", "expected_times"), [(0, [30, 60, 90, 120, 150]), (2, [30, 132])])
def test_slow_checkpoints_lengthen_the_interval(monkeypatch, cost, expected_times):
    clock = mock.Mock(now=0)
    save_times = []
    monkeypatch.setattr("torchboost.boosting.callbacks.time", mock.Mock(monotonic=lambda: clock.now))

    def save_checkpoint():
        save_times.append(clock.now)
        clock.now += cost

    callback = callbacks.CheckpointCallback(save_checkpoint, interval_seconds=30)
    callback.training = mock.Mock(finished=False)
    callback.begin()
    while clock.now < 160:
        clock.now += 1
        callback.after_step()
    assert save_times == expected_times


def restore_sigint_handler():
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # a shell starts background jobs with it ignored


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="sends signals")
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_events_are_written_during_the_fit_and_a_signal_saves_the_run(tmp_path, signal_number):
    command = [
        sys.executable,
        "-m",
        "torchboost.train",
        "data=waves",
        "data.rows=5000",
        "data.test_rows=100",
        "model.rounds=10000000",
        "hydra.run.dir=out",
    ]
    with subprocess.Popen(
        command, cwd=tmp_path, env=create_environment(), stderr=subprocess.DEVNULL, preexec_fn=restore_sigint_handler
    ) as process:
        try:
            deadline = time.monotonic() + 300
            while not (list(tmp_path.glob("out/events*")) and read_events(tmp_path / "out").Tags()["scalars"]):
                assert process.poll() is None
                assert time.monotonic() < deadline
                time.sleep(0.1)
            process.send_signal(signal_number)
            assert process.wait(120) == 130
        finally:
            process.kill()
    for name in "model", "checkpoint":
        assert (
            len(load(tmp_path / f"out/{name}.safetensors").history["z"]) == read_metrics(tmp_path / "out")["rounds"] > 0
        )
