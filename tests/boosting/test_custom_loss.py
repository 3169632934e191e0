"""Gradient boosting on a loss function that autograd differentiates."""

import math
from copy import deepcopy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from tests.support.brute_force_trees import encode_signs, verify_gradient_trees
from tests.support.worked_examples import EXACT_TREE_SETTINGS, TWO_GROUPS, create_log_loss_oracle, create_loss_data
from torchboost import GradientBoosting, load


def test_loss_receives_the_rows_in_input_order():
    (x, y, _, _) = create_loss_data()
    seen = []
    GradientBoosting(1, loss=lambda scores, y: seen.append(y) or (-y * scores).exp(), task="classification").fit(x, y)
    assert seen[-1].tolist() == (2 * y - 1).tolist()


@pytest.mark.slow
def test_custom_losses_match_the_equivalent_built_in_losses(target):
    x, labels, values, rounds = create_loss_data(target)
    rounds = 1 if target.is_interpreted else rounds
    for name, function, y in [
        ("squared", lambda scores, y: (scores - y).square() / 2, values),
        ("log", lambda scores, y: functional.softplus(-2 * y * scores), labels),
        ("exponential", lambda scores, y: (-y * scores).exp(), labels),
    ]:
        task = "regression" if name == "squared" else "classification"
        built_in = GradientBoosting(rounds, loss=name, **EXACT_TREE_SETTINGS).fit(target.to_tensor(x), y)
        with torch.inference_mode():
            custom = GradientBoosting(rounds, loss=function, task=task, **EXACT_TREE_SETTINGS).fit(
                target.to_tensor(x), y
            )
        torch.testing.assert_close(custom(target.to_tensor(x)), built_in(target.to_tensor(x)))
        torch.testing.assert_close(custom.history["loss"], built_in.history["loss"])


@pytest.mark.slow
def test_multiclass_loss_matches_brute_force():
    x, y, _, _ = create_loss_data(class_count=4)
    loss = torch.nn.CrossEntropyLoss(reduction="none")
    model = GradientBoosting(6, loss=loss, task="classification", l2=0, **EXACT_TREE_SETTINGS).fit(x, y)
    np.testing.assert_allclose(model.base.softmax(0), np.bincount(y) / len(y), atol=1e-4)
    verify_gradient_trees(model, x, y, model.base.numpy(), create_log_loss_oracle(encode_signs(model, y), math.inf))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("loss", "scale"),
    [
        *((torch.nn.L1Loss(reduction="none"), scale) for scale in (1e-3, 1e5)),
        *((torch.nn.HuberLoss(reduction="none"), scale) for scale in (1, 1e5)),
        (lambda scores, y: (scores - y).square().log1p(), 1),
    ],
)
def test_loss_without_a_positive_hessian_decreases(loss, scale):
    x = create_loss_data()[0]
    y = scale * (x[:, 0] + 3 * (x[:, 1] > 0))
    model = GradientBoosting(150, 0.3, loss=loss, **EXACT_TREE_SETTINGS).fit(x, y)
    assert (model.history["loss"].diff() <= 1e-9 * model.history["loss"][0]).all()
    assert np.median(abs(model.predict(x) - y)) < 0.1 * scale


@pytest.mark.slow
def test_scores_may_be_logarithms_of_the_targets():
    x = np.arange(2.0).repeat(20)[:, None]
    poisson = GradientBoosting(80, 0.3, loss=lambda scores, y: scores.exp() - y * scores).fit(x, 1000 + 3000 * x[:, 0])
    assert poisson(x)[[0, -1]].exp().tolist() == pytest.approx([1000, 4000])


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (functional.mse_loss, "one loss per row"),
        (lambda scores, y: (scores - y).tolist(), "returned a list"),
        (lambda scores, y: (scores > y).double(), "no gradient"),
        (lambda scores, y: (scores - y).sqrt(), "not finite at score"),
    ],
)
def test_invalid_loss_function_raises(loss, message):
    x, _, y, _ = create_loss_data()
    with pytest.raises(ValueError, match=message):
        GradientBoosting(loss=loss).fit(x, y)


def test_saved_model_predicts_without_its_loss_function(tmp_path):
    x, _, y, _ = create_loss_data()
    model = GradientBoosting(3, loss=lambda scores, y: (scores - y) ** 4).fit(x, y)
    model.save(tmp_path / "model")
    assert torch.equal(load(tmp_path / "model")(x), model(x))
    with pytest.raises(ValueError, match="the function itself"):
        load(tmp_path / "model").fit(x, y)


@pytest.mark.slow
@pytest.mark.parametrize("scale", [1e-300, 1e-9, 1, 1e9, 1e90])
@pytest.mark.parametrize(
    "loss", [lambda s, y: s + y * (-s).exp(), lambda s, y: s.exp() - y * s], ids=["gamma", "poisson"]
)
def test_log_link_loss_fits_any_target_scale(loss, scale):
    model = GradientBoosting(40, 0.3, loss=loss).fit(TWO_GROUPS, scale * (50 + 100 * TWO_GROUPS[:, 0]))
    assert model.base.exp().item() / scale == pytest.approx(100)
    assert (model(TWO_GROUPS)[[0, -1]].exp() / scale).tolist() == pytest.approx([50, 150], rel=1e-4)


def test_loss_that_validates_its_domain_finds_its_best_constant():
    def loss(scores, y):
        return -torch.distributions.Exponential((-scores).exp()).log_prob(y)

    model = GradientBoosting(1, loss=loss).fit(TWO_GROUPS, 50 + 100 * TWO_GROUPS[:, 0])
    assert model.base.exp().item() == pytest.approx(100)


@pytest.mark.parametrize(
    "loss",
    [
        lambda s, y: functional.binary_cross_entropy_with_logits(s, y, reduction="none"),
        lambda s, y: functional.binary_cross_entropy(s.sigmoid(), y, reduction="none"),
        lambda s, y: -y * s.sigmoid().log() - (1 - y) * (1 - s.sigmoid()).log(),
        lambda s, y: -y * (s.sigmoid() + 1e-7).log() - (1 - y) * (1 - s.sigmoid() + 1e-7).log(),
        lambda s, y: (s.sigmoid() - y).square(),
    ],
)
def test_loss_for_zero_one_targets_raises_an_error_that_names_the_convention(loss):
    with pytest.raises(ValueError, match="targets are ±1"):
        GradientBoosting(loss=loss, task="classification").fit(TWO_GROUPS, np.arange(40) < 11)


@pytest.mark.slow
@pytest.mark.parametrize(
    "loss",
    [
        lambda s, y: functional.binary_cross_entropy_with_logits(2 * s, (y + 1) / 2, reduction="none"),
        lambda s, y: functional.binary_cross_entropy_with_logits(2 * s, (y > 0).double(), reduction="none"),
        lambda s, y: (s.tanh() - y).square(),
        lambda s, y: (s - y).abs(),
        lambda s, y: (1 - y * s).relu(),
    ],
)
def test_loss_for_signed_targets_learns_a_minority_class(loss):
    """The last two have their best constant at a kink, where the majority has no gradient."""
    x = np.arange(40.0)[:, None]
    model = GradientBoosting(20, 0.5, loss=loss, task="classification").fit(x, x[:, 0] < 11)
    assert (model.predict(x) == (x[:, 0] < 11)).all()


@pytest.mark.parametrize(
    ("loss", "task"),
    [
        (lambda s, y: s.exp() - (y - 1) * s, "regression"),
        (lambda s, y: -(s - y).square(), "regression"),
        (lambda s, y: functional.nll_loss(s, y, reduction="none"), "classification"),
    ],
)
def test_unbounded_loss_raises(loss, task):
    with pytest.raises(ValueError, match="loss is unbounded below"):
        GradientBoosting(loss=loss, task=task).fit(TWO_GROUPS, np.arange(40) % 3)


def test_model_with_a_custom_loss_can_be_copied():
    model = GradientBoosting(2, loss=nn.MSELoss(reduction="none")).fit(TWO_GROUPS, TWO_GROUPS[:, 0])
    assert torch.equal(deepcopy(model).weights, model.weights)
