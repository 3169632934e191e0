"""`python -m tests.support.kills 100` kills 100 runs with SIGKILL, resumes them, and compares them with complete runs.

Each run is forked from this process, which has already imported and compiled everything. Half of the runs are killed at
a random time after their directory appears, and half just before a random file operation. A third are killed again
while they resume.
"""

import logging
import os
import random
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import torch
from tqdm import tqdm

from tests.support.commands import run_in_process
from tests.support.runs import read_run_snapshot
from torchboost.cli import callbacks

COMMON_ARGUMENTS = "data=waves data.test_rows=200 data.features=6 device=cpu checkpoint_seconds=0"
SCENARIOS = {
    "stumps": "data.rows=5000 model.rounds=1500",
    "subsampled trees": "data.rows=1000 model=gradient_boosting model.rounds=40 model.row_share=0.5",
    "rivals, trackers and early stopping": "data.rows=500 data.flip=0.1 track_margins=true model.rounds=12"
    " +model@rivals.logit=logitboost rivals.logit.depth=3 rivals.logit.patience=5",
}
FILE_AUDIT_EVENTS = "open", "os.rename", "os.remove", "os.mkdir"
FAILURE_STATUS = 255
# The last of these files that a run has written identifies its stage. The latest stage is first.
STAGE_BY_FILE = {
    "model.safetensors": "after a model",
    "history.csv": "among the results",
    "checkpoint.safetensors": "after a checkpoint",
    "config.yaml": "before any checkpoint",
}


def train_silently(*arguments):
    with Path(os.devnull).open("w") as null_file, redirect_stdout(null_file), redirect_stderr(null_file):
        assert run_in_process("train", *arguments) == 0


def train_in_fork(directory, arguments, kill_after_seconds=0.0, kill_at_operation=0):
    """Return the number of file operations of the run in `directory`, or None if it was killed."""
    child_pid = os.fork()
    if child_pid == 0:
        operation_count = 0

        def count_operation(event, details):
            nonlocal operation_count
            if event in FILE_AUDIT_EVENTS and str(directory) in str(details[0]):
                operation_count += 1
                if operation_count == kill_at_operation:
                    os.kill(os.getpid(), signal.SIGKILL)

        try:
            sys.addaudithook(count_operation)
            train_silently(*arguments)
            os._exit(min(operation_count, FAILURE_STATUS - 1))
        finally:
            os._exit(FAILURE_STATUS)

    if kill_after_seconds:
        while not directory.exists():
            time.sleep(0.001)
        time.sleep(kill_after_seconds)
        os.kill(child_pid, signal.SIGKILL)
    status = os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1])
    assert status != FAILURE_STATUS, arguments
    return None if status == -signal.SIGKILL else status


def describe_stage(directory):
    names = {path.name for path in directory.rglob("*")}
    stage = next((stage for name, stage in STAGE_BY_FILE.items() if name in names), "before the config")
    if any(name.endswith(".partial") for name in names):
        stage += ", during a write"
    return stage


def kill_and_resume(root, arguments, run_count, rng):
    """Yield the stage at which each run was killed."""
    train_silently(*arguments, f"hydra.run.dir={root / 'complete'}")
    expected = read_run_snapshot(root / "complete")
    operation_count = train_in_fork(root / "timed", [*arguments, f"hydra.run.dir={root / 'timed'}"])
    duration_seconds = time.time() - (root / "timed/.lock").stat().st_mtime

    def choose_kill_point(by_time):
        fraction = rng.betavariate(0.6, 0.6)  # it favors the start and the end, where most files are written
        if by_time:
            return {"kill_after_seconds": fraction * duration_seconds}
        return {"kill_at_operation": 1 + int(fraction * operation_count)}

    def get_resume_arguments(directory):
        return [f"resume={directory}", *([] if (directory / "config.yaml").exists() else arguments)]

    for index in range(run_count):
        by_time = index % 2 == 1
        is_killed = False
        while not is_killed:  # a run may finish before its kill point
            directory = Path(tempfile.mkdtemp(dir=root)) / "run"
            run_arguments = [*arguments, f"hydra.run.dir={directory}"]
            is_killed = train_in_fork(directory, run_arguments, **choose_kill_point(by_time)) is None
        yield describe_stage(directory)
        if index % 3 == 1:
            train_in_fork(directory, get_resume_arguments(directory), **choose_kill_point(not by_time))
        train_in_fork(directory, get_resume_arguments(directory))
        actual = read_run_snapshot(directory)
        assert actual == expected, (
            directory,
            [key for key in actual | expected if actual.get(key) != expected.get(key)],
        )


def main(total_run_count):
    torch.set_num_threads(1)  # a thread pool does not survive a fork
    tqdm.set_lock(threading.RLock())  # forks share the default lock, and a killed one may hold it
    tqdm.monitor_interval = 0
    logging.disable()
    callbacks.MIN_INTERVAL_TO_COST_RATIO = 2
    rng = random.Random(0)
    for index, (name, arguments) in enumerate(SCENARIOS.items()):
        run_count = len(range(index, total_run_count, len(SCENARIOS)))
        with tempfile.TemporaryDirectory() as root:
            stages = Counter(kill_and_resume(Path(root), f"{COMMON_ARGUMENTS} {arguments}".split(), run_count, rng))
        print(f"{name}: {stages.total()} killed and resumed; {dict(stages)}", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]))
