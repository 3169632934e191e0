"""The Triton backend's stump engine: compilation and graph replay without a GPU, and large fits with one."""

import json

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tests.support import tables
from tests.support.backends import create_boosting_loop
from tests.support.brute_force import verify_stumps
from tests.support.processes import run_python
from torchboost import AdaBoost, kernels

pytest.importorskip("triton")
from torchboost.kernels import cuda, reference
from torchboost.kernels.cuda.runtime import launch
from torchboost.kernels.cuda.runtime.shared_memory import GROUP_SIZE
from torchboost.kernels.cuda.stumps import engine, histograms

on_triton = pytest.mark.parametrize("target", [pytest.param("cuda", marks=pytest.mark.slow)], indirect=True)

STUMP_KERNELS = {
    "accumulate_global",
    "accumulate_shared",
    "append_record",
    "choose_split",
    "evaluate_formula",
    "prepare_update",
    "reweight_rows",
    "screen_bins",
    "search_inside_bins",
    "write_codes",
    "write_keys",
    "write_order",
}


@pytest.mark.parametrize(("device", "backend_name"), [("cpu", "cpu"), ("cuda", "cuda"), ("xpu", "reference")])
def test_device_selects_backend(device, backend_name):
    assert kernels.get_backend(torch.device(device)).__name__ == f"torchboost.kernels.{backend_name}"


@pytest.mark.slow
def test_stump_kernels_compile_for_h100():
    compiled_kernels = json.loads(run_python("-m", "tests.support.compile_for_gpu", TRITON_INTERPRET="0").stdout)
    assert {kernel["name"] for kernel in compiled_kernels} >= STUMP_KERNELS
    for kernel in compiled_kernels:
        assert kernel["cubin_bytes"] > 0
        assert kernel["stack_bytes"] <= 128  # more would mean that a tile has spilled from the registers
        assert kernel["float32_arithmetic"] == []
        if kernel["name"] == "accumulate_shared":  # the compiler must not duplicate the shared array or an addition
            assert kernel["shared_arrays"] == 1
            assert kernel["shared_additions"] == histograms.TILE_ROWS * GROUP_SIZE.value


class ViewOnlyMode(TorchDispatchMode):
    """Fails on every torch operation that computes, allocates or reads a value."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        assert operation.is_view, f"{operation} was called inside a round"
        return operation(*args, **(kwargs or {}))


@pytest.fixture
def captured_graphs(monkeypatch):
    """Replace CUDA graphs by lists of launches, which replay with the same arguments and no Python code in between."""
    real_launch = launch.launch
    graphs = []

    def capture_graph(function, device):
        launches = []
        with monkeypatch.context() as patch, ViewOnlyMode():
            patch.setattr(launch, "launch", lambda *arguments: launches.append(arguments))
            function()
        graphs.append(launches)
        return lambda: [real_launch(*arguments) for arguments in launches]

    monkeypatch.setattr(launch, "capture_graph", capture_graph)
    return graphs


def assert_same_stumps(model, expected_model):
    torch.testing.assert_close(
        tuple(model.stumps), tuple(expected_model.stumps), rtol=0, atol=1e-10, equal_nan=True, check_device=False
    )


@on_triton
def test_rounds_replay_from_captured_launches(target, captured_graphs):
    x, y = tables.make_gaussian(np.random.default_rng(0), 80, 2)
    model = AdaBoost(rounds=27)
    training = model.start(target.to_tensor(x), y)
    assert [training.advance(round_count) for round_count in (17, 1, 20)] == [17, 1, 9]
    assert len(captured_graphs) == 1
    verify_stumps(model, x, y)


@on_triton
def test_rounds_with_maximum_record_size_replay(target, captured_graphs, monkeypatch):
    monkeypatch.setattr(engine, "ROUNDS_PER_GRAPH", 2)
    x, y = map(torch.from_numpy, tables.make_many_categories(np.random.default_rng(0), 300, 2, 255))
    model = AdaBoost(4).fit(target.to_tensor(x), y, categorical=[0])
    assert len(captured_graphs) == 1
    monkeypatch.setattr(kernels, "get_backend", lambda device: reference)
    assert_same_stumps(model, AdaBoost(4).fit(x, y, categorical=[0]))


@on_triton
def test_corrupted_histogram_raises(target):
    x, y = map(target.to_tensor, tables.make_gaussian(np.random.default_rng(0), 80, 2))
    loop = create_boosting_loop(AdaBoost(), x, y)
    loop.grower.engine.screening.histograms[1, 1, 3] += 1
    with pytest.raises(RuntimeError, match="histogram totals"):
        loop.run(1)


@pytest.mark.gpu
@pytest.mark.slow
@pytest.mark.parametrize("histogram_kernel", ["accumulate_shared", "accumulate_global"])
@pytest.mark.parametrize("generator", tables.GENERATORS)
def test_large_fit_matches_cpu(generator, histogram_kernel, monkeypatch):
    monkeypatch.setattr(histograms, "select_kernel", lambda device: getattr(histograms, histogram_kernel))
    x, y = map(torch.from_numpy, generator(np.random.default_rng(0), 700_000, 21))
    gpu_model = AdaBoost(300).fit(x.cuda(), y)
    assert kernels.get_backend(gpu_model.margins.device) is cuda
    assert_same_stumps(gpu_model, AdaBoost(300).fit(x, y))


@pytest.mark.gpu
@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["discrete", "real"])
@pytest.mark.parametrize("category_count", [None, 40, 255])
def test_large_fit_with_missing_values_and_categories_matches_cpu(category_count, algorithm):
    rng = np.random.default_rng(0)
    if category_count is None:
        x, y = tables.make_categorical(rng, 700_000, 21)
        categorical = list(tables.get_categorical_features(tables.make_categorical, 21))
    else:
        x, y = tables.make_many_categories(rng, 700_000, 21, category_count)
        categorical = [0]
    x, y = torch.from_numpy(x), torch.from_numpy(y)
    gpu_model = AdaBoost(300, algorithm=algorithm).fit(x.cuda(), y, categorical=categorical)
    cpu_model = AdaBoost(300, algorithm=algorithm).fit(x, y, categorical=categorical)
    assert_same_stumps(gpu_model, cpu_model)
    torch.testing.assert_close(gpu_model(x.cuda()).cpu(), cpu_model(x))


@pytest.mark.gpu
@pytest.mark.parametrize("generator", [tables.make_gaussian, tables.make_missing])
def test_round_does_not_synchronize_with_gpu(generator):
    x, y = (torch.from_numpy(array).cuda() for array in generator(np.random.default_rng(0), 10_000, 5))
    loop = create_boosting_loop(AdaBoost(), x, y)
    loop.run(2)
    torch.cuda.set_sync_debug_mode("error")
    try:
        record = loop.run_round()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(scalar.is_cuda for scalar in record)
