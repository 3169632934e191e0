"""A round of a tree fit stays on the device: it reads nothing back, makes few launches, and replays as recorded."""

from contextlib import contextmanager

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tests.support import tables
from tests.support.backends import create_boosting_loop
from torchboost import AdaBoost, AdaBoostRegressor, GradientBoosting, LogitBoost, Stop, kernels

pytest.importorskip("triton")
from torchboost.kernels import cpu
from torchboost.kernels.cuda.runtime import launch

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("target", ["cuda"], indirect=True)]
DEPTH_6 = {"depth": 6, "max_leaves": None, "exact": False}
# By name: the number of classes, and the model. Their rounds consist of kernels only.
FUSED_MODELS = {
    "log": (2, lambda: GradientBoosting(**DEPTH_6)),
    "sampled": (2, lambda: GradientBoosting(row_share=0.5, min_leaf_rows=3, **DEPTH_6 | {"max_leaves": 9})),
    "sketch": (20, lambda: GradientBoosting(**DEPTH_6)),
    "squared": (0, lambda: GradientBoosting(loss="squared", **DEPTH_6)),
    "logitboost": (3, lambda: LogitBoost(**DEPTH_6)),
    "samme": (3, lambda: AdaBoost(algorithm="discrete", **DEPTH_6)),
    "real": (2, lambda: AdaBoost(algorithm="real", **DEPTH_6)),
}
OTHER_MODELS = {
    "exact": (2, lambda: AdaBoost(depth=6)),
    "huber": (0, lambda: GradientBoosting(loss="huber", row_share=0.5, **DEPTH_6)),
    "quantile": (0, lambda: GradientBoosting(loss="quantile", **DEPTH_6)),
    "r2": (0, lambda: AdaBoostRegressor(depth=6)),
}
HOST_READS = "_local_scalar_dense", "nonzero", "masked_select", "equal", "_unique2", "bincount"


class OperationLog(TorchDispatchMode):
    """Lists the torch operations that would launch a kernel."""

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if not operation.is_view:
            self.operations.append(operation.overloadpacket.__name__)
        return operation(*args, **(kwargs or {}))


@contextmanager
def log_launches(monkeypatch):
    """Lists a round's kernels without running them, and makes every way to read a tensor an error."""
    with monkeypatch.context() as patch, OperationLog() as log:
        patch.setattr(launch, "launch", lambda kernel, *arguments: log.operations.append(kernel.__name__))
        for method in "tolist", "numpy", "cpu":
            patch.setattr(torch.Tensor, method, lambda self, name=method: pytest.fail(f"{name}() inside a round"))
        yield log.operations


def create_data(target, class_count, row_count=300):
    rng = np.random.default_rng(0)
    x, y = tables.make_categorical(rng, row_count, 3)
    y = tables.split_into_classes(rng, x, y, class_count) if class_count else y + rng.standard_normal(row_count)
    return target.to_tensor(x), y, rng.integers(1, 4, row_count)


@pytest.mark.parametrize("name", FUSED_MODELS | OTHER_MODELS)
def test_a_round_reads_nothing_and_makes_few_launches(target, name, monkeypatch):
    class_count, create_model = (FUSED_MODELS | OTHER_MODELS)[name]
    loop = create_boosting_loop(create_model(), *create_data(target, class_count), categorical=[0, 2])
    loop.grower.workspace.nodes.zero_()  # no kernel will fill these in, and torch indexes with them
    loop.grower.workspace.node_of_row.zero_()
    with monkeypatch.context() as patch:
        patch.setattr(launch, "launch", lambda *arguments: None)
        loop.grower.recorder.run(loop.run_round, 0, 1)  # the first round allocates the log
    with log_launches(monkeypatch) as launches:
        loop.grower.recorder._run_and_log(loop.run_round)
    assert not set(launches) & set(HOST_READS)
    assert launches.count("build_histograms") == 6
    if name in FUSED_MODELS:
        assert len(launches) <= 30


@pytest.fixture
def graphs(monkeypatch):
    """Without a GPU, stands in for graphs: the same launches and torch operations on the same addresses."""
    real_launch, real_record, graphs = launch.launch, launch.capture_graph, []

    class Capture(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            kwargs = kwargs or {}
            if operation.is_view:
                return operation(*args, **kwargs)
            if operation._schema.is_mutable:  # recording must change nothing
                graphs[-1].append(lambda: operation(*args, **kwargs))
                return kwargs.get("out", args[0])
            results = operation(*args, **kwargs)
            graphs[-1].append(lambda: copy_results(results, operation(*args, **kwargs)))
            return results

    def copy_results(outputs, results):
        for output, result in (
            zip(outputs, results, strict=True) if isinstance(outputs, tuple) else [(outputs, results)]
        ):
            output.copy_(result)

    def record(work, device):
        graphs.append(steps := [])
        if device.type == "cuda":
            return real_record(work, device)
        with monkeypatch.context() as patch, Capture():
            patch.setattr(launch, "launch", lambda *arguments: steps.append(lambda: real_launch(*arguments)))
            work()
        return lambda: [step() for step in steps]

    monkeypatch.setattr(launch, "capture_graph", record)
    return graphs


def assert_same_as_on_cpu(model, data, monkeypatch):
    x, *rest = data
    trees, history = model.trees, model.history
    monkeypatch.setattr(kernels, "get_backend", lambda device: cpu)
    model.fit(x.cpu(), *rest)
    torch.testing.assert_close((trees, history), (model.trees, model.history), check_device=False)


@pytest.mark.parametrize(
    ("class_count", "model"),
    [
        (2, GradientBoosting(5, 0.5, depth=2, row_share=0.7, feature_share=0.7)),
        (3, AdaBoost(4, algorithm="discrete")),
        (0, GradientBoosting(4, 0.5, loss="huber", depth=1)),
        (0, AdaBoostRegressor(3, depth=2, exact=False)),
    ],
    ids=["sampled", "samme", "huber", "r2"],
)
def test_a_recorded_round_replays_as_the_cpu_runs(target, graphs, class_count, model, monkeypatch):
    x, y, weights = create_data(target, class_count, 60)
    model.fit(*(data := (x, y, weights, (x[:50] + 0.1, y[:50], weights[10:]))))
    assert (len(graphs), model.stop_reason) == (1, Stop.ROUNDS)
    assert_same_as_on_cpu(model, data, monkeypatch)


def test_a_tiny_error_continues_the_fit_without_a_graph(target, graphs, monkeypatch):
    """The first round's error is large, and the second's is too small for a tree's sums."""
    data = target.to_column([1, 2, 3, 4, 5, 6, 6]), [0, 1, 0, 0, 0, 1, 0], [1] * 6 + [1e-30]
    model = AdaBoost(5, depth=2).fit(*data)
    assert len(graphs) == 1
    assert model.history["epsilon"][0] > 0.1 > 1e-25 > model.history["epsilon"].min() > 0
    assert_same_as_on_cpu(model, data, monkeypatch)


def test_rounds_after_the_end_of_a_fit_change_nothing(target, graphs):
    x = target.to_column([1, 2, 3, 4])
    model = GradientBoosting(9, 1, loss="squared", l2=0, depth=1).fit(x, [1.0, 1, 3, 3])
    assert model.stop_reason == Stop.PERFECT
    assert model.predict(x).tolist() == [1, 1, 3, 3]


def test_a_lost_addition_is_an_error(target, monkeypatch):
    loop = create_boosting_loop(GradientBoosting(depth=2), *create_data(target, 2, 60))
    engine, sum_leaves = loop.grower.engine, loop.grower.engine.sum_leaves
    monkeypatch.setattr(engine, "sum_leaves", lambda: (sum_leaves(), engine.histograms[1, 2, 0, 0].add_(1)))
    with pytest.raises(RuntimeError, match="histogram totals"):
        loop.run(1)
