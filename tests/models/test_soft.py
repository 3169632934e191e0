"""The differentiable copy of a model."""

import copy
import math

import pandas as pd
import pytest
import torch

from tests.support.fitted import (
    ADDITIVE_MODELS,
    create_edge_case_rows,
    fit_custom_learners,
    generate_data,
    get_fitted_model,
)
from torchboost import AdaBoost, GradientBoosting


def test_one_stump_is_a_sigmoid():
    x = torch.tensor([[0.0], [4.0]]).double()  # a threshold of 2, and a spread of 2
    model = AdaBoost().fit(x, [0, 1])
    soft, (left, right) = model.soft(0.5, x), model(x).tolist()
    assert soft(x.new_tensor([3.0])).item() == pytest.approx(left + (right - left) / (1 + math.exp(-1)))
    with torch.no_grad():
        soft.trees.threshold_shifts += 0.5
    assert soft.trees.thresholds.tolist() == [3]
    assert soft(x.new_tensor([3.0])).item() == pytest.approx((left + right) / 2, abs=1e-12)


@pytest.mark.parametrize("name", ADDITIVE_MODELS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_converges_to_the_hard_model_with_finite_gradients(name, dtype):
    model, errors = get_fitted_model(name), []
    soft, x = model.soft(), create_edge_case_rows(model, dtype)
    x = x[~((x != 0) & (x.abs() < 1e-30)).any(1)].requires_grad_()  # no temperature is small relative to a denormal
    for soft.temperature in 1, 0.1, 1e-3, 1e-30, 5e-324:
        scores = soft(x)
        errors.append((scores - model(x)).abs().mean().item())
        assert all(
            gradient.isfinite().all()
            for gradient in torch.autograd.grad(scores.square().sum(), [x, *soft.parameters()])
        )
    assert errors[0] > errors[1] > errors[2]
    torch.testing.assert_close(scores, model(x))
    if model.classifies:
        torch.testing.assert_close(soft.predict_proba(x), model.predict_proba(x))


def test_gradients_are_correct_and_zero_for_categories_and_missing_values():
    soft, x = get_fitted_model("logit").soft(0.5), generate_data(0, seed=2, row_count=8)[0].double()
    x[:, 1] += 0.3  # off the thresholds
    numeric_features, parameters = x[:, :3].clone().requires_grad_(), dict(soft.named_parameters())

    def compute_scores(numeric_features, *values):
        rows = torch.cat([numeric_features, x[:, 3:]], 1)
        return torch.func.functional_call(soft, dict(zip(parameters, values, strict=True)), rows)

    assert torch.autograd.gradcheck(compute_scores, (numeric_features, *parameters.values()), fast_mode=True)
    soft(x.requires_grad_()).square().sum().backward()
    assert all(parameter.grad.any() for parameter in soft.parameters())
    assert x.grad[:, :2].any(0).all()
    assert not x.grad[:, 3].any()
    assert not x.grad[x.isnan()].any()


@pytest.mark.parametrize("with_rows", [False, True])
def test_scores_are_invariant_to_feature_scale(with_rows):
    x = torch.randn(200, 2, generator=torch.Generator().manual_seed(0)).double()
    y, rescaled = x.sum(1), x * torch.tensor([1e-6, 1e4]) + torch.tensor([0, 1e9])
    models = [(GradientBoosting(10, loss="squared").fit(rows, y), rows) for rows in (x, rescaled)]
    torch.testing.assert_close(*(model.soft(0.3, rows if with_rows else None)(rows) for model, rows in models))


def test_size_is_linear_in_the_node_count(monkeypatch):
    x, y = generate_data(0, row_count=1000)
    model = GradientBoosting(1, loss="squared", depth=40, max_leaves=None, l2=0).fit(x, y)
    soft, node_count = model.soft(1e-30), len(model.trees.feature)
    assert sum(tensor.numel() for tensor in soft.state_dict().values()) < 5 * node_count > 3000
    monkeypatch.setattr("torchboost.models.soft.CHUNK_ELEMENT_COUNT", 30_000)
    torch.testing.assert_close(soft(x[:100]), model(x[:100]))


@pytest.mark.slow
def test_is_an_independent_torch_module():
    model, x = get_fitted_model("real"), create_edge_case_rows(get_fitted_model("real"))[:60]
    hard, soft = model(x), model.soft()
    before = soft(x)
    with torch.autocast("cpu"):
        assert torch.equal(copy.deepcopy(soft).half()(x), before)
    torch.testing.assert_close(torch.vmap(soft)(x), before)
    torch.testing.assert_close(soft(x.view(3, 20, 4)), before.view(3, 20, 3))
    torch.testing.assert_close(torch.compile(soft, fullgraph=True, backend="eager")(x), before)
    program = torch.export.export(soft, (x[:5],), dynamic_shapes=({0: torch.export.Dim("batch")},))
    torch.testing.assert_close(program.module()(x), before)
    assert soft(x[:0]).shape == (0, 3)
    assert copy.deepcopy(soft).to("meta")(x.to("meta")).is_meta

    before.square().sum().backward()
    torch.optim.Adam(soft.parameters(), 0.1).step()
    restored = model.soft()
    restored.load_state_dict(soft.state_dict())
    assert torch.equal(restored(x), soft(x))
    assert not torch.equal(soft(x), before)
    assert torch.equal(model(x), hard)


def test_frames_integers_and_models_without_a_split():
    frame = pd.DataFrame({"color": ["red", "blue", None] * 4, "size": range(12)})
    model = AdaBoost(5).fit(frame, [0, 1, 1] * 3 + [1, 0, 0])
    torch.testing.assert_close(model.soft(1e-9, frame)(frame), model(frame))
    x = generate_data(0)[0].nan_to_num().long()
    torch.testing.assert_close(get_fitted_model("stumps").soft(1e-9)(x), get_fitted_model("stumps")(x))
    with pytest.warns(UserWarning, match="chance"):
        empty = AdaBoost().fit(torch.ones(2, 4), [0, 1])
    for model in empty, GradientBoosting(2, loss="squared").fit(torch.ones(2, 4), [1.0, 2.0]):
        torch.testing.assert_close(model.soft()(x), model(x))


def test_invalid_calls():
    for message, call in [
        ("weighted median", get_fitted_model("median").soft),
        ("custom learners", fit_custom_learners().soft),
        ("not fitted", AdaBoost().soft),
        ("temperature is 0", lambda: get_fitted_model("stumps").soft(0)),
        ("temperature is nan", lambda: get_fitted_model("stumps").soft(math.nan)),
        ("3 features", lambda: get_fitted_model("stumps").soft(0.1, torch.ones(2, 3))),
        ("3 features", lambda: get_fitted_model("stumps").soft()(torch.ones(2, 3))),
        ("is a regressor", lambda: get_fitted_model("gradient").soft().predict_proba(torch.ones(2, 4))),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
