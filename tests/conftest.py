import os
from importlib import import_module
from importlib.util import find_spec

import pytest
import torch

if "PYTEST_XDIST_WORKER" in os.environ:  # workers would compete for the cores, and so would their subprocesses
    torch.set_num_threads(1)
    os.environ["OMP_NUM_THREADS"] = "1"

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # read when Triton is imported
    if find_spec("triton"):
        from tests.support import interpreter

        interpreter.fix_comparison_dtype()
        interpreter.remove_redundant_work()

from tests.support.backends import Target
from tests.support.commands import run_in_process
from torchboost import kernels


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(params=["reference", "cpu", pytest.param("cuda", marks=pytest.mark.slow)])
def target(request, monkeypatch):
    """Sends every fit and prediction through one backend. Without a GPU, Triton's interpreter stands in for it."""
    name = request.param
    if name == "cuda":
        pytest.importorskip("triton")
    backend = import_module(f"torchboost.kernels.{name}")
    selected = Target(name, backend, torch.device("cuda" if name == "cuda" and torch.cuda.is_available() else "cpu"))
    if selected.device.type == "cpu":  # on a GPU the device picks the backend, and Triton cannot take CPU tensors
        monkeypatch.setattr(kernels, "get_backend", lambda device: backend)
    if selected.is_interpreted:
        shrink_launches(monkeypatch)
    return selected


def shrink_launches(monkeypatch):
    """Small blocks keep the interpreter quick, and make small inputs take every loop more than once."""
    monkeypatch.setattr("torchboost.learners.binning.MAX_INDEX_BINS", 8)
    sizes = {
        "ROW_BLOCK": 64,
        "MAX_SEARCH_BLOCK": 16,
        "TILE_ROWS": 32,
        "SEARCH_PROGRAMS_PER_PROCESSOR": 2,
        "ROUNDS_PER_GRAPH": 2,
    }
    for name, size in (sizes | {"ROUNDS_PER_READ": 6}).items():
        monkeypatch.setattr(f"torchboost.kernels.cuda.stumps.engine.{name}", size)
    tree_sizes = {"ROW_BLOCK": 64, "HISTOGRAM_TILE_ROWS": 64, "PARTITION_BLOCK": 64, "LEAF_BLOCK": 64}
    scans = import_module("torchboost.kernels.cuda.trees.engine").ScanSizes(0, 1, 16, 8)
    for name, size in (tree_sizes | {"SHORT_SCANS": scans, "CLASS_HISTOGRAM_PROGRAMS": 2}).items():
        monkeypatch.setattr(f"torchboost.kernels.cuda.trees.engine.{name}", size)
    monkeypatch.setattr("torchboost.kernels.cuda.gradients.ROW_BLOCK", 32)
    monkeypatch.setattr("torchboost.kernels.cuda.gradients.MAX_PROGRAMS", 2)
    monkeypatch.setattr("torchboost.kernels.cuda.recorder.MAX_ROUNDS_PER_READ", 3)


@pytest.fixture
def set_thread_count():
    """A setter for torch's thread count, which is restored afterwards."""
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.fixture
def train(tmp_path, monkeypatch, capsys):
    """Runs the command in this process, in an empty directory. Returns what it printed."""
    monkeypatch.chdir(tmp_path)

    def train(*arguments, status=0):
        code = run_in_process("train", *arguments)
        printed = capsys.readouterr()
        assert code == status, printed.err
        return printed

    return train
