"""The train command on several processes."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch

from tests.support.distributed import run_on_ranks
from tests.support.processes import create_environment, run_python
from tests.support.runs import read_events, read_metrics
from torchboost import load
from torchboost.cli.datasets import FileSource
from torchboost.distributed import SINGLE_PROCESS, GroupCommunicator

pytestmark = [
    pytest.mark.slow,
    pytest.mark.distributed,
    pytest.mark.skipif(sys.platform != "linux", reason="forks and signals"),
    pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning"),
]
DEVICE = "cuda" if torch.cuda.device_count() > 1 else "cpu"


def write_table(path, row_count=400):
    """Only the last column shows that the commas are decimal, and only the last rows have a third color."""
    rng = np.random.default_rng(0)
    lines = ["color;amount;nothing;day;label;weight;share;"]
    for row in range(row_count):
        color = rng.choice(["red", "blue", "", "teal"] if row > 0.8 * row_count else ["red", "blue", ""])
        amount = rng.integers(1000, 9999)
        label = "yes" if amount / 5000 + (color == "red") + rng.standard_normal() > 1.5 else "no"
        cells = color, f"{amount / 1000:.3f}", "", f"2024-01-{1 + row % 28:02}", label, row % 3, f"{rng.random():.2f}"
        lines.append(";".join(map(str, cells)).replace(".", ",") + ";")
    path.write_text("\n".join(lines) + "\n")
    return path


def check_sharded_reading(directory, world_size):
    """Arrow's and DuckDB's threads do not survive a fork, so the process that calls this must not have read a file."""
    directory = Path(directory)
    source = FileSource(
        "file",
        flip=0,
        path=str(write_table(directory / "table.csv")),
        test_path=str(write_table(directory / "test.csv", 70)),
        target="label",
        weight="weight",
        validation_fraction=0.2,
    )

    def read_splits(group):
        from torchboost.io.formats import source as table_source

        table_source.CHUNK_CELLS = table_source.MIN_CHUNK_ROWS = 16
        splits = source.load(
            0, communicator=GroupCommunicator(group, torch.device("cpu")) if group.size() > 1 else SINGLE_PROCESS
        )
        return {
            name: (split.x.to_pylist(), split.shard_offset, get_shared_fields(split)) for name, split in splits.items()
        }

    (unsharded,) = run_on_ranks(1, directory / "one", read_splits)
    shards = run_on_ranks(world_size, directory / "several", read_splits)
    for name, (all_rows, _, expected_fields) in unsharded.items():
        assert [row for shard in shards for row in shard[name][0]] == all_rows
        for shard in shards:
            local_rows, offset, shared_fields = shard[name]
            assert local_rows == all_rows[offset : offset + len(local_rows)]
            assert shared_fields == expected_fields
            assert len(local_rows) < 0.5 * len(all_rows)


def get_shared_fields(split):
    """Return the fields that must be equal on all ranks."""
    arrays = split.y, split.weights, split.get_source_indices()
    return [array.tolist() for array in arrays], split.error_context, split.is_flipped, split.notices, split.file_schema


def test_ranks_read_a_file_as_one_process_does_but_keep_only_their_rows(tmp_path):
    run_python("-c", f"from {__name__} import check_sharded_reading; check_sharded_reading({str(tmp_path)!r}, 3)")


def start_torchrun(world_size, *arguments, cwd):
    command = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        f"--nproc-per-node={world_size}",
    ]
    return subprocess.Popen(
        [*command, "-m", "torchboost.train", *arguments],
        cwd=cwd,
        env=create_environment(OMP_NUM_THREADS="1"),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


@pytest.mark.usefixtures("with_figures")
def test_a_dead_rank_ends_the_job_and_resuming_gives_the_run_of_one_process(train, tmp_path, set_thread_count):
    set_thread_count(1)
    write_table(tmp_path / "table.csv")
    settings = "data=file", "data.path=table.csv", "data.target=label", "data.weight=weight", f"device={DEVICE}"
    settings += "model.rounds=400", "checkpoint_seconds=0"
    train(*settings, "hydra.run.dir=single")

    job = start_torchrun(2, *settings, cwd=tmp_path)
    while job.poll() is None and not any(tmp_path.glob("runs/*/checkpoint.safetensors")):
        time.sleep(0.01)
    (worker,) = (child for child in psutil.Process(job.pid).children() if child.environ().get("RANK") == "1")
    os.kill(worker.pid, signal.SIGKILL)
    output = job.communicate(timeout=120)[0]
    assert job.returncode != 0
    assert "error: Rank 0 cannot reach the other ranks" in output or "To resume" in output

    (directory,) = (tmp_path / "runs").iterdir()
    job = start_torchrun(2, f"resume={directory}", cwd=tmp_path)
    output = job.communicate(timeout=300)[0]
    assert (job.returncode, output.count("test error")) == (0, 1), output
    assert [*(tmp_path / "runs").iterdir()] == [directory]
    expected, actual = (load(path / "model.safetensors") for path in (tmp_path / "single", directory))
    torch.testing.assert_close(actual.trees, expected.trees, rtol=0, atol=0)
    torch.testing.assert_close(actual.history, expected.history, rtol=1e-12, atol=0)
    assert actual.metadata == expected.metadata
    for tag in "1 story/5 confusion matrix", "1 story/6 precision and recall":  # of all ranks' test rows
        images = {read_events(path).Images(tag)[-1].encoded_image_string for path in (tmp_path / "single", directory)}
        assert len(images) == 1
    assert (directory / "hardest_rows.csv").read_text() == (tmp_path / "single/hardest_rows.csv").read_text()
    assert read_metrics(directory) == read_metrics(tmp_path / "single")
