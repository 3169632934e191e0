"""AUC, log loss and Brier score against scikit-learn's."""

import math

import numpy as np
import pytest
import torch
from sklearn.metrics import brier_score_loss, log_loss, roc_auc_score

from torchboost.boosting.metrics import compute_auc, compute_brier_score, compute_log_loss


@pytest.mark.parametrize("class_count", [2, 5])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_metrics_match_scikit_learn_with_ties_and_zero_probabilities(class_count, weighted, dtype):
    rng = np.random.default_rng(class_count)
    y = rng.integers(0, class_count, 300)
    counts = rng.integers(0, 3, (300, class_count)) + np.eye(class_count)[np.where(rng.random(300) < 0.5, y, 0)]
    probabilities = torch.tensor(counts / counts.sum(1, keepdims=True), dtype=dtype)
    weights = rng.integers(0, 4, 300) * rng.random(300) if weighted else None
    arguments = probabilities, torch.tensor(y), torch.tensor(weights) if weighted else None
    scores = probabilities[:, 1] if class_count == 2 else probabilities
    expected_auc = roc_auc_score(y, scores.numpy(), sample_weight=weights, multi_class="ovr")
    assert compute_auc(*arguments) == pytest.approx(expected_auc, rel=1e-12)
    expected_loss = log_loss(y, probabilities.numpy(), sample_weight=weights)
    assert compute_log_loss(*arguments) == pytest.approx(expected_loss, rel=1e-6)
    expected_brier = brier_score_loss(y, probabilities.numpy(), sample_weight=weights)
    assert compute_brier_score(*arguments) == pytest.approx(expected_brier, rel=1e-6)


def test_absent_classes_and_unknown_labels_are_ignored():
    probabilities = torch.tensor([[0.5, 0.25, 0.25], [0.25, 0.5, 0.25], [1, 0, 0]])
    y, weights = torch.tensor([0, 1, -1]), torch.full((3,), 1e308, dtype=torch.float64)
    assert compute_auc(probabilities, y, weights) == 1
    assert compute_log_loss(probabilities, y, weights) == pytest.approx(math.log(2))


def test_undefined_metrics_are_nan():
    probabilities = torch.full((2, 2), 0.5)
    assert math.isnan(compute_auc(probabilities, torch.tensor([1, 1]), None))
    assert math.isnan(compute_auc(probabilities, torch.tensor([0, 1]), torch.tensor([0.0, 1.0])))
    assert math.isnan(compute_log_loss(probabilities, torch.tensor([-1, -1]), None))
