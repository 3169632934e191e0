"""Device selection and process group setup, with the GPUs simulated."""

import re
import sys
from unittest import mock

import pytest
import torch
from torch import distributed

from tests.support.processes import ROOT
from torchboost import kernels
from torchboost.cli import devices
from torchboost.distributed import GroupCommunicator, LostRankError


@pytest.fixture
def set_device(monkeypatch):
    """Simulate local rank 1 on a host with two GPUs. Returns the mock of `torch.cuda.set_device`."""
    for name, value in {"WORLD_SIZE": "2", "RANK": "1", "LOCAL_RANK": "1", "MASTER_ADDR": "127.0.0.1"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    set_device = mock.Mock()
    monkeypatch.setattr(torch.cuda, "set_device", set_device)
    return set_device


@pytest.fixture
def requested_backends(monkeypatch):
    """Records the backend passed to `init_process_group`, and creates a gloo group of one process instead."""
    initialize = distributed.init_process_group
    backends = []

    def initialize_in_process(backend=None):
        backends.append(backend)
        initialize("gloo", store=distributed.HashStore(), rank=0, world_size=1)

    monkeypatch.setattr(distributed, "init_process_group", initialize_in_process)
    yield backends
    distributed.destroy_process_group()


def test_cuda_without_triton_warns(monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", None)
    with pytest.warns(UserWarning, match="Triton is not installed"):
        assert kernels.get_backend(torch.device("cuda")).__name__ == "torchboost.kernels.reference"


def test_auto_selects_the_cpu_without_triton(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setitem(sys.modules, "triton", None)
    with pytest.warns(UserWarning, match="Triton is not installed"):
        assert devices.select_device("auto") == torch.device("cpu")
    assert devices.select_device("cuda") == torch.device("cuda")


def test_auto_selects_cuda_with_triton(monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert [devices.select_device(name).type for name in ("auto", "cpu")] == ["cuda", "cpu"]


def test_the_command_communicates_over_gloo_on_gpus(set_device, requested_backends):
    communicator, device = devices.join_process_group(torch.device("cuda"))
    assert (requested_backends, communicator.device, device) == (["gloo"], torch.device("cpu"), torch.device("cuda", 1))


def test_the_documented_example_uses_the_gpu_of_the_local_rank(set_device, requested_backends):
    (example,) = re.findall(r"```py\n(.*?)```", (ROOT / "docs/processes.md").read_text(encoding="utf-8"), re.DOTALL)
    features = mock.Mock(**{"cuda.return_value": torch.arange(4.0)[:, None]})
    scope = {"my_x": features, "my_y": [0, 0, 1, 1]}
    exec(example, scope)
    set_device.assert_called_once_with(1)
    assert (requested_backends, scope["model"].predict([[0], [3]]).tolist()) == (["gloo"], [0, 1])


@pytest.mark.parametrize(("backends", "expected"), [("cpu:gloo,cuda:nccl", "cpu"), ("cuda:nccl", "cuda:1")])
def test_nccl_is_used_only_without_a_cpu_backend(requested_backends, monkeypatch, backends, expected):
    distributed.init_process_group()
    monkeypatch.setattr(distributed, "get_backend_config", lambda group: backends)
    assert GroupCommunicator(distributed.group.WORLD, torch.device("cuda", 1)).device == torch.device(expected)


def test_a_failed_collective_reports_the_last_line_of_its_cause(requested_backends, monkeypatch):
    distributed.init_process_group()
    failure = RuntimeError("NCCL error in: NCCLUtils.cpp\nLast error:\nDuplicate GPU detected : rank 0 and rank 1")
    monkeypatch.setattr(distributed, "all_gather", mock.Mock(side_effect=failure))
    with pytest.raises(LostRankError, match=r"NCCL error in.* Duplicate GPU detected"):
        GroupCommunicator(distributed.group.WORLD, torch.device("cpu")).all_gather(torch.zeros(1))
