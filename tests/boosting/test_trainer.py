"""The trainer: its call depth, its errors, and the module that it publishes to."""

import inspect
import io

import pytest
import torch
from torch import nn

from tests.support.worked_examples import INTERVAL_EXAMPLE, SEPARABLE_EXAMPLE, TWO_GROUPS
from torchboost import AdaBoost, AdaBoostRegressor, GradientBoosting, kernels


@pytest.mark.parametrize(("dtype", "requires_grad"), [(torch.bfloat16, False), (torch.float32, True)])
def test_fit_accepts_network_activations_without_modifying_them(target, dtype, requires_grad):
    x = target.to_column(SEPARABLE_EXAMPLE[0], dtype).requires_grad_(requires_grad)
    predicted = AdaBoost().fit(x, target.to_tensor(SEPARABLE_EXAMPLE[1])).predict(x)
    assert (predicted.tolist(), predicted.device) == (SEPARABLE_EXAMPLE[1], x.device)
    assert (x.flatten().tolist(), x.dtype, x.requires_grad) == (SEPARABLE_EXAMPLE[0], dtype, requires_grad)


@pytest.mark.parametrize("cast", [nn.Module.half, nn.Module.bfloat16, lambda parent: parent.type(torch.float16)])
def test_casting_a_parent_module_preserves_the_thresholds(target, cast):
    x = target.to_column([2049, 2050])
    parent = cast(nn.Sequential(target.fit(x, [0, 1])))
    assert parent[0].predict(x).tolist() == [0, 1]


def test_state_dict_loads_into_an_unfitted_nested_model(target):
    x = target.to_column(INTERVAL_EXAMPLE[0])
    file = io.BytesIO()
    fitted = nn.Sequential(nn.Identity(), target.fit(x, INTERVAL_EXAMPLE[1], rounds=3))
    unfitted = nn.Sequential(nn.Identity(), AdaBoost())
    torch.save(fitted.state_dict(), file)
    file.seek(0)
    unfitted.load_state_dict(torch.load(file, weights_only=True))
    assert torch.equal(unfitted(x), fitted(x))


@pytest.mark.parametrize("error", [torch.OutOfMemoryError, MemoryError])
def test_out_of_memory_error_states_the_requirement(error, monkeypatch):
    def raise_error(*_):
        raise error

    monkeypatch.setattr("torchboost.kernels.cpu.build_index", raise_error)
    with pytest.raises(error, match=r"1,000 rows and 50 features needs about 0.000736 GB.*fewer rows \(736 bytes each"):
        AdaBoost().fit(torch.zeros(1000, 50), torch.arange(1000) % 2)


@pytest.mark.parametrize("model", [GradientBoosting(1), AdaBoost(1, depth=2), AdaBoostRegressor(1)])
def test_fit_reaches_the_tree_engine_in_at_most_seven_frames(model, monkeypatch):
    """The count includes the frames of both `fit` and `grow_tree`."""
    engine_class = kernels.get_backend(torch.device("cpu")).TreeEngine
    grow_tree = engine_class.grow_tree
    call_stack = []

    def record_call_stack(engine):
        call_stack.extend(frame.function for frame in inspect.stack(context=0))
        grow_tree(engine)

    monkeypatch.setattr(engine_class, "grow_tree", record_call_stack)
    model.fit(TWO_GROUPS, TWO_GROUPS[:, 0])
    frames = call_stack[: call_stack.index("fit") + 1]
    assert len(frames) <= 7, frames


def test_advance_requires_an_integer():
    with pytest.raises(TypeError, match=r"rounds is 1\.5"):
        AdaBoost().start([[0], [1]], [0, 1]).advance(1.5)


@pytest.mark.parametrize("callbacks", [[], [print]])
def test_warning_about_chance_points_to_the_caller_of_fit(callbacks):
    with pytest.warns(UserWarning, match="better than chance") as warnings:
        AdaBoost().fit([[0], [0]], [0, 1], callbacks=callbacks)
    assert warnings[0].filename == __file__


def test_a_rejected_validation_set_can_be_replaced():
    x = [[0.0], [1.0], [2.0], [3.0]]
    training = AdaBoost(3, monitor="auc").start(x, [0, 1, 0, 1])
    with pytest.raises(ValueError, match="auc"):
        training.watch("validation", x, [0, 0, 0, 0])
    training.watch("validation", x, [0, 0, 1, 1])
    assert len([round_.curves["validation_auc"] for round_ in training]) == 3
