"""Python 3.12 and Apple's MPS, both simulated."""

import pytest
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from torchboost import AdaBoost

X = torch.arange(12.0).view(6, 2)
Y = torch.tensor([0, 0, 1, 1, 0, 1])


class MpsTensor(torch.Tensor):
    """CPU data that reports MPS as its device."""

    __torch_function__ = torch._C._disabled_torch_function_impl
    is_mps, device = True, torch.device("mps")

    def cpu(self):
        return self.as_subclass(torch.Tensor)


class SimulatedMps(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        if func is torch._C.TensorBase.to and args[1:2] == (MpsTensor.device,):
            tensor = args[0].to(args[2]) if args[2:] and args[2] else args[0]
            if tensor.dtype == torch.float64:
                raise TypeError("Cannot convert a MPS Tensor to float64 dtype")
            return tensor.as_subclass(MpsTensor)
        return func(*args, **kwargs or {})


def test_parent_moves_to_mps_and_its_booster_computes_on_the_cpu():
    model = AdaBoost(3).fit(X, Y)
    expected = [method(X) for method in (model, model.predict, model.predict_proba)]
    with SimulatedMps():
        parent, x = nn.Sequential(nn.Identity(), model).to("mps"), X.to(MpsTensor.device)
        results = [method(x) for method in (parent, model.predict, model.predict_proba)]
    assert model.base.is_cpu
    assert all(result.is_mps for result in results)
    torch.testing.assert_close([result.cpu() for result in results], expected)


def test_float64_operations_on_mps_raise_with_the_fix():
    model, x = AdaBoost(3).fit(X, Y), X.as_subclass(MpsTensor)
    soft = model.soft()
    for operation in lambda: model.fit(x, Y), lambda: model.staged(x), lambda: soft.to("mps"):
        with SimulatedMps(), pytest.raises(ValueError, match=r"MPS.*x\.cpu\(\)"):
            operation()


def test_repeated_prediction_works_with_the_map_of_python_3_12(monkeypatch):
    def map_without_strict(function, *iterables):
        return (function(*arguments) for arguments in zip(*iterables, strict=False))

    monkeypatch.setattr("torchboost.models.module_state.map", map_without_strict, raising=False)
    model = AdaBoost(3).fit(X, Y)
    assert torch.equal(model(X), model(X))
