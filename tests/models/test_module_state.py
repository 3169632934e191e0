"""A fitted model as a torch module: batch dimensions, devices, copies and processes."""

import copy
import multiprocessing
import pickle
from datetime import timedelta
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from torch import distributed, nn
from torch.utils.data import DataLoader

from tests.support.fitted import MODEL_CASES, create_edge_case_rows, generate_data, get_fitted_model
from torchboost import AdaBoost, kernels
from torchboost.data.categories import CategoryLookup, format_category
from torchboost.data.schema import FeatureSchema
from torchboost.kernels.reference.predict import create_sorting_median

needs_fork = pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


@pytest.mark.parametrize("name", MODEL_CASES)
@pytest.mark.parametrize("batch", [(), (1,), (2, 3), (2, 1, 3), (2, 0)], ids=str)
def test_any_leading_dimensions(name, batch):
    model = get_fitted_model(name)
    x = create_edge_case_rows(model)[: np.prod(batch, dtype=int)]
    calls = [model, model.predict, lambda rows: list(model.staged(rows))[-1]] + [model.predict_proba] * model.classifies
    for call in calls:
        expected = call(x).reshape(batch + call(x).shape[1:])
        assert torch.equal(call(x.view(*batch, 4)), expected)
        assert torch.equal(torch.as_tensor(call(x.view(*batch, 4).numpy())), expected)


def test_vector_is_a_row_only_if_unambiguous():
    model = AdaBoost().fit([[0], [1]], ["no", "yes"])
    assert (model.predict([1]).tolist(), model.predict([[[0], [1]]]).tolist()) == ("yes", [["no", "yes"]])
    assert model.predict(np.ma.masked_equal([[[0], [1]]], 1)).shape == (1, 2)
    for x in [0, 1], torch.tensor(1), pd.Series({"a": 1}):  # a series has names, which would go unchecked
        with pytest.raises(ValueError, match="reshape"):
            model(x)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.int64, torch.int32, torch.bool])
def test_tensors_and_frames_encode_categories_equally(dtype):
    categories = sorted(map(format_category, [-np.inf, -3, 0, 0.1, 0.5, 1, 10, 2**24 + 1, 2**53, 2**53 + 1, 1e300]))
    columns = FeatureSchema(3, categories={0: tuple(categories), 1: ("7",), 2: ()})
    integers = torch.tensor([-3, 0, 1, 2, 7, 10, 2**24, 2**24 + 1, 2**53, 2**53 + 1])
    floats = torch.tensor([-np.inf, -0.0, 0.1, 0.5, 1e300, np.nan], dtype=torch.float64)
    x = torch.cat([integers.to(dtype), floats.to(dtype)[: 6 * dtype.is_floating_point]])[:, None].expand(-1, 3)
    expected = columns.encode(pd.DataFrame(x.numpy()))
    torch.testing.assert_close(columns.encode(x), expected, equal_nan=True, check_dtype=False)
    assert expected.isfinite().any()
    actual = CategoryLookup.create(columns.categories, dtype, x.device).encode(x, expected.dtype)
    torch.testing.assert_close(actual, expected, equal_nan=True)


@pytest.mark.parametrize("name", MODEL_CASES)
def test_forward_does_not_synchronize_with_the_device(name, monkeypatch):
    """A meta tensor has no values, so reading one on the host raises. Only the kernels are stubbed."""
    stub_backend = SimpleNamespace(
        create_step_sum=lambda steps: lambda x: steps.bias.repeat(len(x), 1),
        create_tree_sum=lambda forest: lambda x, trees, bias: bias.repeat(len(x), 1),
        create_tree_median=lambda forest, weights: create_sorting_median(stub_backend.create_tree_sum(forest), weights),
    )
    model, x = copy.deepcopy(get_fitted_model(name)), torch.empty(2, 3, 4, device="meta")
    monkeypatch.setattr(kernels, "get_backend", lambda device: stub_backend)
    assert model(x).is_meta
    with torch.profiler.profile() as profile:
        model(x)
    host_operations = {"aten::lift_fresh", "aten::item"}
    assert not host_operations & {event.name for event in profile.events()}


@pytest.mark.parametrize("name", MODEL_CASES)
def test_autocast_and_copies_preserve_the_scores(name):
    model, x = get_fitted_model(name), create_edge_case_rows(get_fitted_model(name))
    expected = model(x)
    with torch.autocast("cpu"):
        for module in model, copy.copy(model), copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
            assert torch.equal(module(x), expected)


def test_pickle_excludes_training_state_and_caches():
    x, y = generate_data(2, row_count=20_000)
    model = AdaBoost(20).fit(x, y, categorical=[3])
    size = len(pickle.dumps(model))
    model(x), model(x.double()), model.columns.levels  # fills the caches
    assert len(pickle.dumps(model)) <= size + 100 < len(x)  # a storage's name varies in length
    assert torch.equal(copy.deepcopy(model).margins, model.margins)
    with pytest.raises(ValueError, match="not saved"):
        _ = pickle.loads(pickle.dumps(model)).margins


@pytest.mark.slow
@pytest.mark.parametrize("method", [pytest.param("fork", marks=needs_fork), "spawn"])
def test_model_runs_in_a_data_loader_worker(method):
    model, x = copy.deepcopy(get_fitted_model("logit")), create_edge_case_rows(get_fitted_model("logit"))
    expected = model(x)
    loader = DataLoader(x.split(50), None, collate_fn=model, num_workers=1, multiprocessing_context=method, timeout=300)
    assert torch.equal(torch.cat(list(loader)), expected)
    assert torch.equal(model(x), expected)


def run_ddp_rank(rank, store):
    torch.set_num_threads(1)
    distributed.init_process_group("gloo", f"file://{store}", timedelta(seconds=120), world_size=2, rank=rank)
    model, x = get_fitted_model(["stumps", "gentle"][rank]), generate_data(2, seed=rank)[0]
    expected, predictor = model(x), model.get_predictor()
    network = nn.Sequential(model, nn.Unflatten(0, (-1, 1)), nn.BatchNorm1d(1))
    parallel = nn.parallel.DistributedDataParallel(network)
    for _ in range(3):
        parallel(x).square().mean().backward()
    assert torch.equal(model(x), expected)
    assert model.get_predictor() is predictor
    distributed.all_gather(gradients := [torch.empty(1), torch.empty(1)], network[2].weight.grad)
    assert gradients[0] == gradients[1] != 0
    soft = nn.parallel.DistributedDataParallel(get_fitted_model("gentle").soft())  # it has boolean and empty buffers
    for _ in range(2):
        soft(x).sum().backward()
    assert soft.module.trees.base.grad == 2 * len(x)
    distributed.destroy_process_group()


@pytest.mark.slow
@pytest.mark.distributed
@pytest.mark.skipif(not distributed.is_available(), reason="needs torch.distributed")
def test_ddp_does_not_broadcast_the_trees(tmp_path):
    assert get_fitted_model("stumps").trees.feature.shape != get_fitted_model("gentle").trees.feature.shape
    torch.multiprocessing.spawn(run_ddp_rank, (tmp_path / "store",), nprocs=2)
