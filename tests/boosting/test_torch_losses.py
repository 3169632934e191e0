"""torch's classification loss modules as custom losses."""

import numpy as np
import pytest
import torch
from torch import nn

from tests.support.worked_examples import TWO_GROUPS
from torchboost import GradientBoosting


@pytest.mark.slow
@pytest.mark.parametrize(
    "module", [nn.BCEWithLogitsLoss, nn.BCELoss, nn.SoftMarginLoss, nn.CrossEntropyLoss, nn.NLLLoss]
)
@pytest.mark.parametrize("class_counts", [[(9, 1), (4, 6)], [(6, 3, 1), (2, 2, 6)]])
def test_torch_loss_modules_give_calibrated_probabilities(module, class_counts):
    y = np.concatenate([np.arange(len(counts)).repeat(counts) for counts in class_counts])
    x = TWO_GROUPS[::2]
    model = GradientBoosting(30, 0.5, loss=module(reduction="none"), task="classification").fit(x, y)
    np.testing.assert_allclose(model.predict_proba(x)[[0, -1]], np.array(class_counts) / 10, atol=1e-3)


@pytest.mark.parametrize(("module", "class_count"), [(nn.MultiLabelMarginLoss, 2), (nn.MSELoss, 3), (nn.KLDivLoss, 3)])
def test_loss_module_that_takes_no_class_indices_raises_and_names_those_that_do(module, class_count):
    model = GradientBoosting(loss=module(reduction="none"), task="classification")
    with pytest.raises(ValueError, match=f"loss is {module.__name__}.*CrossEntropyLoss"):
        model.fit(TWO_GROUPS, np.arange(40) % class_count)


@pytest.mark.slow
@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize("power", [1, 2])
def test_loss_module_without_a_second_derivative_fits(class_count, power):
    x = np.arange(60.0)[:, None]
    y = np.digitize(x[:, 0], [11, 45][: class_count - 1])
    loss = nn.MultiMarginLoss(power, weight=torch.arange(class_count) + 1.0, reduction="none")
    model = GradientBoosting(30, 0.5, loss=loss, task="classification").fit(x, y)
    assert (model.predict(x) == y).all()
    assert model.history["loss"][-1] < 1e-3


@pytest.mark.parametrize(
    "module",
    [
        nn.BCEWithLogitsLoss(reduction="none", pos_weight=torch.tensor(3.0)),
        nn.CrossEntropyLoss(torch.tensor([1.0, 3.0]), reduction="none"),
    ],
)
def test_torch_loss_modules_keep_their_class_weights(module):
    model = GradientBoosting(1, loss=module, task="classification").fit(TWO_GROUPS, np.arange(40) < 10)
    assert model.base.item() == pytest.approx(0, abs=1e-12)
