"""The prediction kernels for stumps, compared with evaluating each stump separately."""

import numpy as np
import pytest
import torch

from tests.support import tables
from torchboost import AdaBoost
from torchboost.kernels import cpu
from torchboost.learners.stumps import merge_stumps

LAYOUTS = {
    "row-major": torch.Tensor.contiguous,
    "column-major": lambda x: x.T.contiguous().T,
    "strided": lambda x: x[::2],
}


def compute_staged_scores(stumps, x):
    """Return the (rows, stumps) scores after each stump."""
    values = x[:, stumps.feature].double()
    categories = values.nan_to_num(0).clamp(0, 255).long()
    is_left_category = stumps.levels_left[torch.arange(len(stumps.feature)), categories]
    is_left = torch.where(stumps.threshold.isnan(), is_left_category, values <= stumps.threshold)
    is_left = torch.where(values.isnan(), stumps.missing_left, is_left)
    return torch.where(is_left, *stumps.votes.T).cumsum(1)


def move_to_target(tensors, target):
    return type(tensors)(*map(target.to_tensor, tensors))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.int64], ids=str)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_scores_and_metrics_match_individual_stumps(target, dtype, layout, monkeypatch):
    rng = np.random.default_rng(3)
    generator = tables.make_gaussian if dtype == torch.int64 else tables.make_categorical
    x, y = generator(rng, 700, 4)
    categorical = tables.get_categorical_features(generator, 4)
    x = LAYOUTS[layout](torch.from_numpy(x if categorical else x * 20).to(dtype))
    with monkeypatch.context() as patch:
        patch.setattr("torchboost.kernels.get_backend", lambda device: cpu)
        model = AdaBoost(300).fit(x[:200], y[:200], categorical=categorical)
    forest = model.trees.pack(dtype, x.device)
    staged_scores = compute_staged_scores(model.stumps, x)

    steps = merge_stumps(forest, torch.zeros(1).double())
    scores = target.backend.create_step_sum(move_to_target(steps, target))(target.to_tensor(x))
    torch.testing.assert_close(scores.cpu(), staged_scores[:, -1:], rtol=0, atol=1e-12)

    monkeypatch.setattr("torchboost.kernels.reference.predict.TRACKING_CHUNK_CELLS", 50_000)
    signs = torch.from_numpy(rng.choice([-1.0, 1.0], len(x)))
    sample_weights = torch.from_numpy(rng.random(len(x)))
    margins = target.to_tensor(torch.ones_like(signs))
    inputs = map(target.to_tensor, (x, signs, sample_weights))
    metric_sums = target.backend.track_stumps(*inputs, margins, move_to_target(forest, target), with_log_loss=True)
    expected_margins = 1 + signs[:, None] * staged_scores
    torch.testing.assert_close(margins.cpu(), expected_margins[:, -1])
    errors = (expected_margins <= 0).double()
    exp_losses = (-expected_margins).exp()
    log_losses = -(2 * expected_margins).sigmoid().clamp(min=2.0**-52).log()
    expected_sums = torch.stack([sample_weights @ metric for metric in (errors, exp_losses, log_losses)], 1)
    torch.testing.assert_close(metric_sums.cpu(), expected_sums)
