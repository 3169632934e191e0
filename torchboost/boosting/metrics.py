"""Metric names, and the AUC, log loss and Brier score of predicted probabilities, as scikit-learn defines them.

Rows with a negative class index, whose label is not a class of the model, are ignored.
"""

import math
from statistics import fmean

import torch
from torch import Tensor

AUC = "auc"
BRIER = "brier"
ERROR = "error"
LOG_LOSS = "log_loss"
RMSE = "rmse"


def get_error_metric_name(classifies: bool) -> str:
    """Return the name of the metric of `predict`: the error rate for a classifier, and the RMSE for a regressor."""
    return ERROR if classifies else RMSE


def compute_metric(name: str, logits: Tensor, class_indices: Tensor, weights: Tensor | None) -> float:
    """Compute one of PROBABILITY_METRICS, from (rows, classes) `logits` whose softmax is the probabilities."""
    predictions = compute_log_odds(logits) if name == AUC else logits.softmax(1)
    return PROBABILITY_METRICS[name](predictions, class_indices, weights)


def compute_log_odds(logits: Tensor) -> Tensor:
    """Return each class's ln(p / (1 − p)), which ranks rows as p does, but without ties where p rounds to 0 or 1."""
    if logits.shape[1] == 2:
        return logits - logits.flip(1)
    max_logits, max_indices = logits.max(1, keepdim=True)
    log_probabilities = logits.log_softmax(1)
    log_odds = log_probabilities - (-log_probabilities.exp()).log1p()  # accurate for p ≤ 1/2: all but the largest
    other_logits = logits.scatter(1, max_indices, -math.inf)
    return log_odds.scatter_(1, max_indices, max_logits - other_logits.logsumexp(1, keepdim=True))


def compute_auc(probabilities: Tensor, class_indices: Tensor, weights: Tensor | None) -> float:
    """Area under the ROC curve of (rows, classes) `probabilities`. A tie counts as half.

    With more than two classes it is the one-vs-rest macro average over the classes that occur. It is NaN if fewer than
    two classes have positive weight.
    """
    probabilities, class_indices, weights = select_labeled_rows(probabilities, class_indices, weights)
    present_classes = class_indices.unique().tolist()
    if len(present_classes) < 2:
        return math.nan
    positive_classes = [1] if probabilities.shape[1] == 2 else present_classes
    return fmean(compute_binary_auc(probabilities[:, k], class_indices == k, weights) for k in positive_classes)


def compute_log_loss(probabilities: Tensor, class_indices: Tensor, weights: Tensor | None) -> float:
    """Weighted mean of −ln p(true class), with p clipped to [eps, 1 − eps] of its dtype. It is NaN without rows."""
    probabilities, class_indices, weights = select_labeled_rows(probabilities, class_indices, weights)
    eps = torch.finfo(probabilities.dtype).eps
    likelihoods = probabilities.gather(1, class_indices[:, None])[:, 0].double().clamp(eps, 1 - eps)
    return float(-(likelihoods.log() @ weights) / weights.sum())


def compute_brier_score(probabilities: Tensor, class_indices: Tensor, weights: Tensor | None) -> float:
    """Weighted mean of the squared distance from the one-hot label, halved for two classes. It is NaN without rows."""
    probabilities, class_indices, weights = select_labeled_rows(probabilities, class_indices, weights)
    residuals = probabilities.double().scatter(1, class_indices[:, None], -1.0, reduce="add")
    score = float((weights @ residuals.square_()).sum() / weights.sum())
    return score / 2 if probabilities.shape[1] == 2 else score


def compute_binary_auc(scores: Tensor, is_positive: Tensor, weights: Tensor) -> float:
    negative_scores, order = scores[~is_positive].sort()
    positive_scores = scores[is_positive]
    positive_weights = weights[is_positive]
    negative_weights = weights[~is_positive][order]
    negative_fractions = quantize_fractions(negative_weights / negative_weights.sum())
    cumulative = torch.nn.functional.pad(negative_fractions.cumsum(0), (1, 0))
    below = cumulative[torch.searchsorted(negative_scores, positive_scores, side="left")]
    at_or_below = cumulative[torch.searchsorted(negative_scores, positive_scores, side="right")]
    return float(((below + at_or_below).double() / (2 * cumulative[-1])) @ positive_weights / positive_weights.sum())


def select_labeled_rows(
    probabilities: Tensor, class_indices: Tensor, weights: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the rows with a known class and positive weight, on the device of `probabilities`, with weights ≤ 1."""
    class_indices = class_indices.to(probabilities.device, torch.int64)
    weights = (torch.ones_like(class_indices) if weights is None else weights).to(probabilities.device, torch.float64)
    selected = (class_indices >= 0) & (weights > 0)
    if not selected.all():
        probabilities, class_indices, weights = probabilities[selected], class_indices[selected], weights[selected]
    return probabilities, class_indices, weights / weights.max() if len(weights) else weights


PROBABILITY_METRICS = {BRIER: compute_brier_score, LOG_LOSS: compute_log_loss, AUC: compute_auc}


def quantize_fractions(fractions: Tensor) -> Tensor:
    """Fixed-point int64 values of `fractions`, which sum to at most 1.

    A float `cumsum` on CUDA differs from run to run, and an integer one cannot.
    """
    return (fractions * 2.0**61).round_().long()
