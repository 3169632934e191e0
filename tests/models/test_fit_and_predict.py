"""Fitting and prediction with any dtype, round by round, and in threads and processes."""

import copy
import gc
import multiprocessing
import pickle
import re
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn

from tests.support import tables
from tests.support.processes import run_python
from torchboost import AdaBoost, Stop
from torchboost.boosting.loop import BoostingLoop
from torchboost.kernels.openmp import limit_torch_threads


@pytest.fixture
def data():
    return tuple(map(torch.from_numpy, tables.make_gaussian(np.random.default_rng(0), 400, 5)))


def test_default_settings(data):
    model = AdaBoost().fit(*data)
    assert (
        repr(model) == "AdaBoost(rounds=200, learning_rate=1.0, depth=1, max_leaves=None, min_leaf_rows=1, exact=True,"
        " learner=None, patience=None, monitor=None, class_weight=None,"
        " algorithm=None, criterion=None, smoothing=0.0001)"
    )
    assert model.stop_reason == Stop.ROUNDS
    assert list(model.history) == ["epsilon", "alpha", "z", "bound", "bound_exp", "train_error", "exp_loss"]
    assert {(metric.dtype, metric.device.type, metric.shape) for metric in model.history.values()} == {
        (torch.float64, "cpu", (200,))
    }


def test_exponential_bound_at_learning_rate_one(data):
    history = AdaBoost().fit(*data).history
    torch.testing.assert_close(history["bound_exp"], (-2 * (0.5 - history["epsilon"]).square().cumsum(0)).exp())


INPUT_DTYPES = [torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.int64, torch.int32, torch.int8]


@pytest.mark.parametrize(
    "dtype", [*INPUT_DTYPES, torch.float8_e4m3fn, torch.uint8, torch.uint16, torch.uint32, torch.uint64]
)
def test_every_dtype_gives_the_same_model(target, dtype):
    x, y = map(target.to_tensor, tables.make_low_cardinality(np.random.default_rng(0), 60, 2))
    model, reference = AdaBoost(3).fit(x.to(dtype), y.to(dtype)), AdaBoost(3).fit(x, y)
    scores = model(x.to(dtype))
    assert scores.dtype == (torch.float64 if dtype == torch.float64 else torch.float32)
    assert scores.dtype == model.predict_proba(x.to(dtype)).dtype == next(model.staged(x.to(dtype))).dtype
    assert torch.equal(scores.float(), reference(x))
    assert model.predict(x).tolist() == model.predict(x.cpu().numpy()).tolist() == reference.predict(x).tolist()


def test_threshold_is_not_rounded_to_the_input_dtype():
    low, high = 1 + 2.0**-23, 1 + 2.0**-22  # adjacent in float32, and their midpoint would round up
    model = AdaBoost().fit(np.array([[low], [high]]), [0, 1])
    assert model.predict(np.array([[low], [high]], np.float32)).tolist() == [0, 1]
    model = AdaBoost().fit([[-3.0], [-2.0]], [0, 1])
    assert model.predict(np.array([[-3], [-2]])).tolist() == [0, 1]
    for values, label in ([[-1e300], [-1e299]], 1), ([[1e299], [1e300]], 0):
        model = AdaBoost().fit(values, [0, 1])
        assert model.predict(np.array([[-(2**63)], [2**63 - 1]])).tolist() == [label] * 2
        assert model.predict(np.array([[-3e38], [3e38]], np.float32)).tolist() == [label] * 2


def copy_read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "convert",
    [
        copy_read_only,
        np.asfortranarray,
        lambda a: a[::-1].copy()[::-1],
        lambda a: a.astype(a.dtype.newbyteorder()),
        list,
    ],
)
def test_any_array_layout_gives_the_same_model_and_is_not_modified(data, convert):
    x, y, weights = *(tensor.numpy() for tensor in data), np.arange(400.0)
    inputs = [convert(array.copy()) for array in (x, y, weights)]
    model = AdaBoost(20).fit(*inputs)
    assert torch.equal(model(inputs[0]), AdaBoost(20).fit(*data, torch.arange(400))(data[0]))
    assert isinstance(model.predict(inputs[0]), np.ndarray)
    assert all(np.array_equal(*pair) for pair in zip(inputs, (x, y, weights), strict=True))


def test_staged_scores_equal_those_of_shorter_fits(data):
    staged = list(AdaBoost(30).fit(*data).staged(data[0]))
    assert len(staged) == 30
    for rounds in 1, 7, 30:
        torch.testing.assert_close(staged[rounds - 1], AdaBoost(rounds).fit(*data)(data[0]))


def test_empty_input_gives_empty_output(target, data):
    model = AdaBoost(2).fit(*map(target.to_tensor, data))
    assert model.predict_proba(target.to_tensor(data[0][:0])).shape == (0, 2)


def test_iterating_over_a_training_gives_the_same_model(data):
    x, y = data[0].double(), data[1]
    model, expected = AdaBoost(25), AdaBoost(25).fit(x, y)
    training = model.start(x, y)
    assert model.weights.tolist() == pytest.approx([1 / 400] * 400)
    before = model.weights
    for round_ in training:
        predictions = torch.where(x[:, round_.feature or 0] <= round_.threshold, round_.left, round_.right).sign()
        assert round_.epsilon == pytest.approx(float(before[predictions != 2 * y - 1].sum()))
        assert (round_.alpha, round_.z) == (model.history["alpha"][-1], model.history["z"][-1])
        assert round_.number == len(model.history["z"])
        torch.testing.assert_close(model.margins, (2 * y - 1) * model(x))
        before = model.weights
        model.margins.zero_()  # modifies only a copy
    torch.testing.assert_close(model.history, expected.history, rtol=1e-15, atol=0)
    assert torch.equal(model(x), expected(x))
    assert (training.finished, training.advance(), model.stop_reason) == (True, 0, Stop.ROUNDS)


def test_leaving_the_loop_stops_the_fit(data):
    model = AdaBoost()
    for round_ in model.start(*data):
        if round_.number == 4:
            break
    assert model.stop_reason == Stop.CALLER
    assert torch.equal(copy.deepcopy(model)(data[0]), AdaBoost(4).fit(*data)(data[0]))


@pytest.mark.parametrize("weighted", [False, True])
def test_validation_metrics(target, data, weighted):
    x, y = (target.to_tensor(tensor[:120, ...]) for tensor in data)
    x, weights = x.double(), target.to_tensor(torch.arange(60.0).double() if weighted else torch.ones(60).double())
    model = AdaBoost(8).fit(x[:60], y[:60], validation=(x[60:], y[60:], weights)[: 2 + weighted])
    margins, weights = (2 * y[60:] - 1) * torch.stack(list(model.staged(x[60:]))), weights / weights.sum()
    torch.testing.assert_close(model.history["validation_error"], ((margins <= 0).double() @ weights).cpu())
    torch.testing.assert_close(model.history["validation_exp_loss"], ((-margins).exp() @ weights).cpu())


def test_keyboard_interrupt_leaves_a_consistent_model(data, monkeypatch):
    model = AdaBoost(10)
    training = model.start(*data)
    training.advance(3)
    scores, original_run = model(data[0]), BoostingLoop.run

    def run_and_interrupt(loop, rounds):
        original_run(loop, 1)
        raise KeyboardInterrupt

    monkeypatch.setattr(BoostingLoop, "run", run_and_interrupt)
    for call in training.advance, lambda: model.fit(data[0], 1 - data[1]):
        with pytest.raises(KeyboardInterrupt):
            call()
        assert torch.equal(model(data[0]), scores)
    for call in training.advance, lambda: model.margins:
        with pytest.raises(ValueError, match="interrupted"):
            call()


def test_refit_discards_the_previous_fit(data):
    x, y = data
    model = AdaBoost(10).fit(x, y, validation=data)
    model(x)
    model.fit(x[:, :2], 1 - y)
    assert torch.equal(model(x[:, :2]), AdaBoost(10).fit(x[:, :2], 1 - y)(x[:, :2]))
    assert "validation_error" not in model.history


def test_finished_fit_releases_its_input():
    x, y = tables.make_gaussian(np.random.default_rng(0), 100, 2)
    gc.disable()
    try:
        model, reference = AdaBoost(5), weakref.ref(x)
        training = model.start(x, y)
        training.advance(5)
        del x
        assert reference() is None
    finally:
        gc.enable()


def test_nesting_copying_and_moving(data):
    model = AdaBoost(10).fit(*data)
    parent = nn.Sequential(nn.Identity(), model).double().to("cpu").eval()
    for module in parent, copy.deepcopy(parent), pickle.loads(pickle.dumps(parent)):
        assert torch.equal(module(data[0]), model(data[0]))
    dtypes = [column.dtype for column in model.trees]
    parent.to("meta", torch.half)
    assert [(column.is_meta, column.dtype) for column in model.trees] == [(True, dtype) for dtype in dtypes]
    parent.to_empty(device="cpu").load_state_dict(module.state_dict())
    assert torch.equal(parent(data[0]), module(data[0]))


def test_scores_reflect_modified_tensors(data):
    model = AdaBoost(10).fit(*data)
    scores = model(data[0])
    assert torch.equal(nn.Sequential(model).to_empty(device="cpu")(data[0]), scores)
    model.votes.mul_(2)
    assert torch.equal(model(data[0]), 2 * scores)
    model.votes = -model.votes
    assert torch.equal(model(data[0]), -2 * scores)
    model.feature.fill_(10**9)
    for call in model, model.staged:
        with pytest.raises(ValueError, match="overwritten"):
            call(data[0])


def test_labels_come_from_scores_too_small_for_float32(data):
    model = AdaBoost(1, learning_rate=1e-60).fit(*data)
    assert (model.predict(data[0]) != data[1]).double().mean() == model.history["train_error"]


def test_inference_mode_and_autocast_do_not_affect_a_fit(data):
    expected = AdaBoost(10).fit(*data)(data[0])
    for mode in torch.inference_mode(), torch.autocast("cpu"):
        with mode:
            model = AdaBoost(10).fit(*data, validation=data)
            assert torch.equal(model(data[0]), expected)
        assert model.weights.sum() == pytest.approx(1)


def fit_and_score(seed):
    x, y = tables.make_gaussian(np.random.default_rng(seed), 14_000, 20)
    return AdaBoost(50).fit(x, y)(x).tolist()


@pytest.mark.slow
def test_fit_is_thread_safe(set_thread_count):
    set_thread_count(2)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(fit_and_score, range(4))) == list(map(fit_and_score, range(4)))


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.slow
def test_forked_worker_can_fit_and_predict(set_thread_count):
    set_thread_count(2)
    expected = fit_and_score(0)
    with multiprocessing.get_context("fork").Pool(1, torch.set_num_threads, (1,)) as pool:  # as DataLoader does
        assert pool.apply_async(fit_and_score, (0,)).get(timeout=120) == expected


def test_single_thread_context_covers_mkl_and_restores_the_limits(set_thread_count):
    def get_thread_limits():
        return re.findall(r"(?:omp|mkl)_get_max_threads\(\) : (\d+)", torch.__config__.parallel_info())

    set_thread_count(2)
    before = get_thread_limits()
    with limit_torch_threads():
        assert set(get_thread_limits()) == {"1"}
    assert get_thread_limits() == before


@pytest.mark.slow
def test_import_and_fit_change_no_global_state():
    process = run_python(
        "-c",
        """
import os, sys, warnings, numpy, torch
def get_global_state():
    return (torch.get_num_threads(), torch.get_default_dtype(), torch.is_grad_enabled(), dict(os.environ),
            torch.get_rng_state().tolist(), numpy.geterr(), sys.getswitchinterval())
torch.set_num_threads(3)
before, filters = get_global_state(), list(warnings.filters)
import torchboost
assert warnings.filters == filters and "numba" not in sys.modules
x = torch.arange(400_000.0).reshape(-1, 20).sin()
torchboost.AdaBoost(5).fit(x, x[:, 0] > x[:, 7])(x)
assert get_global_state() == before
optional = {"hydra", "omegaconf", "tensorboard", "duckdb", "sklearn", "triton", "narwhals", "pandas", "pyarrow"}
optional |= {"onnx", "onnxscript", "onnxruntime", "torch._dynamo"}
print(sorted(optional & set(sys.modules)))
""",
    )
    assert process.stdout.strip() == "[]"
