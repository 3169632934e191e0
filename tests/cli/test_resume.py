"""A run that is interrupted in any way resumes to the same files as an uninterrupted run."""

import errno
import itertools
import os
import re
import shlex
import tempfile
from pathlib import Path
from unittest import mock

import pytest
from filelock import FileLock

from tests.support.processes import run_python
from tests.support.runs import (
    SMALL_WAVES,
    assert_outputs_agree,
    read_events,
    read_files,
    read_history,
    read_metrics,
    read_run_snapshot,
    send_signal_in_round,
)
from torchboost import load
from torchboost.cli import callbacks
from torchboost.dashboard.event_writer import EventWriter
from torchboost.dashboard.layout import MARGINS_TAG
from torchboost.distributed import LostRankError

pytestmark = pytest.mark.slow

DISK_FULL_ERROR = OSError(errno.ENOSPC, "No space left on device")


@pytest.fixture
def checkpoint_every_step(monkeypatch):
    """The override with which every step ends in a checkpoint."""
    monkeypatch.setattr(callbacks, "MIN_INTERVAL_TO_COST_RATIO", 0)
    return "checkpoint_seconds=0"


@pytest.mark.skipif(os.name != "posix", reason="forks")
def test_killed_runs_resume():
    assert re.findall(r"(\d) killed and resumed", run_python("-m", "tests.support.kills", 4).stdout) == ["2", "1", "1"]


@pytest.mark.parametrize(
    ("arguments", "round_number", "model_index"),
    [
        ((*SMALL_WAVES, "model.rounds=400"), 300, 0),
        ((*SMALL_WAVES, "+experiment=label_noise", "track_margins=true", "model.rounds=9"), 4, 1),
    ],
)
@pytest.mark.usefixtures("with_figures")
def test_a_signal_loses_no_step_and_the_printed_command_resumes(
    train, tmp_path, monkeypatch, arguments, round_number, model_index
):
    train(*arguments, "hydra.run.dir=uninterrupted")
    with send_signal_in_round(round_number, model_index, signal_count=2):  # as `timeout` sends it
        output = train(*arguments, "hydra.run.dir='año (1)'", status=130)
    (checkpoint,) = tmp_path.rglob("checkpoint.safetensors")
    assert load(checkpoint).round_count == load(checkpoint.with_name("model.safetensors")).round_count == round_number
    assert read_history(checkpoint.parent)["test_error"][-1] == read_metrics(checkpoint.parent)["test_error"]

    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    assert f"resumes after round {round_number}." in train(*shlex.split(output.out.splitlines()[-1])[3:]).out
    assert read_run_snapshot(tmp_path / "año (1)") == read_run_snapshot(tmp_path / "uninterrupted")
    assert not list(Path().iterdir())


@pytest.mark.usefixtures("with_figures")
def test_a_second_signal_aborts_and_resuming_repairs_a_truncated_event_file(
    train, tmp_path, monkeypatch, checkpoint_every_step
):
    monkeypatch.setattr(callbacks, "DUPLICATE_SIGNAL_SECONDS", 0)
    arguments = *SMALL_WAVES, "model.rounds=100", checkpoint_every_step
    train(*arguments, "hydra.run.dir=uninterrupted")
    with send_signal_in_round(25):
        train(*arguments, "hydra.run.dir=out", status=130)
    early_checkpoint = (tmp_path / "out/checkpoint.safetensors").read_bytes()
    with send_signal_in_round(75, signal_count=2):
        train("resume=out", status=130)
    assert 25 < load(tmp_path / "out/checkpoint.safetensors").round_count < 75
    assert not (tmp_path / "out/model.safetensors").exists()  # the predict command would have preferred it

    (tmp_path / "out/checkpoint.safetensors").write_bytes(early_checkpoint)  # now the dashboard is ahead
    latest = max(tmp_path.glob("out/events*"))
    latest.write_bytes(latest.read_bytes()[:-7])
    train(*arguments, "hydra.run.dir=out", "resume=out")
    assert read_run_snapshot(tmp_path / "out") == read_run_snapshot(tmp_path / "uninterrupted")
    assert [point.step for point in read_events(tmp_path / "out").Histograms(MARGINS_TAG)] == [1, *range(10, 101, 10)]


@pytest.mark.parametrize(
    "overrides", [("+experiment=label_noise",), ("model.depth=4", "model.patience=9", "data.flip=0.2")]
)
@pytest.mark.usefixtures("with_figures")
def test_a_finished_run_changes_only_for_more_rounds(train, tmp_path, overrides):
    train(*SMALL_WAVES, *overrides, "model.rounds=6", "hydra.run.dir=out")
    before = read_files(tmp_path)
    assert "has finished already" in train("resume=out", "print_rounds=true").out
    assert read_files(tmp_path) == before
    train("resume=out", "model.rounds=12")
    train(*SMALL_WAVES, *overrides, "model.rounds=12", "hydra.run.dir=uninterrupted")
    assert read_run_snapshot(tmp_path / "out") == read_run_snapshot(tmp_path / "uninterrupted")


def test_a_run_that_was_killed_while_writing_its_config_needs_its_command_line(train, tmp_path):
    (tmp_path / "out").mkdir()
    temporary_file = tmp_path / "out/.0123456789abcdef.partial"
    temporary_file.write_text("data:")
    assert "has no config.yaml" in train("resume=out", status=1).err
    assert "starts from round 1" in train("+experiment=textbook", "resume=out").out
    assert (read_metrics(tmp_path / "out")["rounds"], temporary_file.exists()) == (3, False)


def test_changed_settings_are_rejected_by_name_and_a_file_may_move(train, tmp_path, monkeypatch):
    table = "a,b,y\n" + "".join(f"{row},{row % 5},{row % 7 > 2}\n" for row in range(60))
    (tmp_path / "t.csv").write_text(table)
    (tmp_path / "changed.csv").write_text(table.replace(",4,", ",5,"))
    with send_signal_in_round(5):
        train("data=file", "data.path=t.csv", "data.target=y", "model.rounds=9", "hydra.run.dir=out", status=130)
    monkeypatch.chdir("out")
    before = read_files(tmp_path)
    for change, message in {
        "model.learning_rate=0.5": "model.learning_rate is 0.5, but the run has 1.0",
        "model.rounds=8": "model.rounds is 8",
        "model=logitboost": "model.name is 'logitboost'",
        "seed=1": "seed is 1",
        "data.test_path=../t.csv": "data.test_path is",
        "data.path=../changed.csv": "train rows have changed, in column 'b'",
        "--multirun": "contains one run",
    }.items():
        (line,) = train("resume=.", change, status=1).err.splitlines()
        assert message in line
    with FileLock(".lock"):
        assert "Another process" in train("resume=.", status=1).err
    assert read_files(tmp_path) == before
    train("resume=.", "device=cpu")
    (tmp_path / "t.csv").rename(tmp_path / "moved.csv")
    train("resume=.", "data.path=../moved.csv", "model.rounds=11")
    train("resume=.", "model.rounds=12")
    assert read_metrics(tmp_path / "out")["rounds"] == 12


def test_a_sweep_directory_is_not_overwritten_and_can_be_resumed(train, tmp_path):
    sweep = "--multirun", *SMALL_WAVES, "model.rounds=2,9,4", "hydra.sweep.dir=out"
    with send_signal_in_round(5, model_index=1):
        train(*sweep, status=130)
    before = read_files(tmp_path)
    assert "already contains a sweep" in train("-m", "seed=1,2", "hydra.sweep.dir=out", status=1).err
    assert "contains a sweep" in train("resume=out", status=1).err
    assert read_files(tmp_path) == before
    train(*sweep, "resume=out")
    assert [read_metrics(tmp_path / f"out/{k}")["rounds"] for k in range(3)] == [2, 9, 4]
    assert (tmp_path / "out/multirun.yaml").read_bytes() == before[tmp_path / "out/multirun.yaml"]


@pytest.mark.parametrize("earlier_rounds", [None, 4])
def test_a_rank_lost_after_the_last_round_leaves_a_resumable_run(train, tmp_path, earlier_rounds):
    arguments = *SMALL_WAVES, "data.flip=0.1", "track_margins=true"
    train(*arguments, "model.rounds=9", "hydra.run.dir=uninterrupted")
    if earlier_rounds:
        train(*arguments, f"model.rounds={earlier_rounds}", "hydra.run.dir=out")
    with mock.patch(
        "torchboost.explain.hardest_rows", side_effect=LostRankError("Rank 0 cannot reach the other ranks")
    ):
        train(*arguments, "model.rounds=9", "resume=out", status=1)
    train("resume=out")
    assert load(tmp_path / "out/model.safetensors").round_count == 9
    assert read_metrics(tmp_path / "out") == read_metrics(tmp_path / "uninterrupted")
    assert read_history(tmp_path / "out") == read_history(tmp_path / "uninterrupted")
    assert not (tmp_path / "out/checkpoint.safetensors").exists()


def test_a_full_disk_loses_neither_the_last_checkpoint_nor_the_fit(train, tmp_path, monkeypatch, checkpoint_every_step):
    write_numbers = itertools.count(1)

    def sync_until_full(_):
        """The disk has space for the config and two checkpoints. The backup directory is on another disk."""
        if next(write_numbers) > 3 and not any(tmp_path.glob("torchboost-*")):
            raise DISK_FULL_ERROR

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with mock.patch("os.fsync", sync_until_full), pytest.warns(UserWarning, match="No space left"):
        output = train(*SMALL_WAVES, "model.rounds=50", checkpoint_every_step, "hydra.run.dir=out", status=1)
    assert load(tmp_path / "out/checkpoint.safetensors").round_count == 2
    backup = load(re.search(r"No space left.* saved in (\S+)\. .*resume=", output.err)[1])
    train("resume=out")
    assert load(tmp_path / "out/model.safetensors").trees.votes.tolist() == backup.trees.votes.tolist()


def test_events_are_written_later_after_a_full_disk(train, tmp_path):
    flush = EventWriter.flush
    flushes = []

    def flush_partially(writer):
        file = writer.file
        capacities = [100]  # the first write is partial, and the next one fails
        flushes.append(writer)

        def write(data):
            if not capacities:
                raise DISK_FULL_ERROR
            return file.write(data[: capacities.pop()])

        with mock.patch.object(writer, "file", mock.Mock(write=write) if 2 < len(flushes) < 6 else file):
            flush(writer)

    with mock.patch.object(EventWriter, "flush", flush_partially), pytest.warns(UserWarning, match="dashboard"):
        train(*SMALL_WAVES, "model.rounds=50", "hydra.run.dir=out")
    assert_outputs_agree(tmp_path / "out")
