"""Ranks rows by how badly the model fits them. The hardest rows are the most likely to have a wrong label."""

from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchboost.boosting.resume import compute_checksums
from torchboost.boosting.state import TRAIN, FitResult
from torchboost.data.arrays import CPU
from torchboost.data.class_weights import compute_class_factors, validate_class_weight
from torchboost.data.dataset import DatasetReader, EncodedDataset
from torchboost.distributed import SINGLE_PROCESS, Communicator, GroupCommunicator
from torchboost.explain.model_access import require_fitted_booster
from torchboost.kernels.buffers import create_buffers
from torchboost.kernels.reference.gradients import compute_margins
from torchboost.learners.predictor import EnsemblePredictor
from torchboost.learners.protocols import LearnerEnsemble
from torchboost.learners.trees import LEAF, Trees
from torchboost.models.base import Booster


class HardRows(NamedTuple):
    """The result of `hardest_rows`: CPU tensors with an element per row, hardest first.

    Attributes:
        rows: The indices of the rows in `x`.
        hardness: The value that the rows are ranked by.
        weights: The rows' `model.weights`. It is None for a loaded model, or if these are not its training rows.
        margins: A classifier's final margins, as in `model.margins`. It is None for a regressor.
        residuals: A regressor's residuals y − F(x). It is None for a classifier.

    Examples:
        >>> from torchboost import AdaBoost, explain
        >>> x, y = [[1], [2], [3], [4], [5], [6]], [0, 0, 0, 1, 1, 0]
        >>> hardest = explain.hardest_rows(AdaBoost(1).fit(x, y), x, y, count=1)
        >>> hardest.rows.tolist(), bool(hardest.margins < 0)
        ([5], True)
    """

    rows: Tensor
    hardness: Tensor
    weights: Tensor | None
    margins: Tensor | None
    residuals: Tensor | None


def hardest_rows(
    model: Booster, x: Any, y: Any = None, sample_weight: Any = None, *, count: int | None = None, group: Any = None
) -> HardRows:
    """Finds the rows that the model fits worst, which are the most likely to have a wrong label.

    For a regressor, the hardness is the absolute residual. For a classifier, it is the negative margin under the mean
    of all rounds' scores, because the last rounds memorize wrong labels. The shift of the scores that `class_weight`
    causes is removed first. A row's sample weight does not affect its hardness, but rows of weight 0 are omitted.

    Args:
        model: A fitted model.
        x: The features, as they were passed to `fit`.
        y: The targets. Omit them if `x` is a dataset or a loader.
        sample_weight: The sample weights, as they were passed to `fit`.
        count: The number of rows to return. The default is all.
        group: A process group. Each rank passes its shard, and gets the result for the concatenation of all shards.

    Returns:
        The rows, hardest first.

    Raises:
        TypeError: `model` is not a torchboost model, or `count` is not an integer.
        ValueError: `model` is not fitted, `count` is negative, or the data does not match the model.

    Examples:
        >>> from torchboost import AdaBoost, explain
        >>> x, y = [[1], [2], [3], [4], [5], [6]], [0, 0, 0, 1, 1, 0]
        >>> explain.hardest_rows(AdaBoost(1).fit(x, y), x, y, count=1).rows.tolist()
        [5]
    """
    if count is not None and (not isinstance(count, Integral) or count < 0):
        error_type = ValueError if isinstance(count, Integral) else TypeError
        raise error_type(f"count is {count!r}; pass a non-negative integer, or None for all rows.")
    require_fitted_booster(model)
    fit_result = model.get_fit_result()
    predictor = model.get_predictor()
    device = predictor.bias.device
    communicator = SINGLE_PROCESS if group is None else GroupCommunicator(group, device)
    reader = DatasetReader(
        fit_result.columns, fit_result.labels, fit_result.float64_values, not model.learners, device, communicator
    )
    dataset = reader.read("training", x, y, sample_weight)
    rows = torch.arange(len(dataset.y), device=device) if dataset.weights is None else dataset.weights.nonzero()[:, 0]
    targets = dataset.y[rows]
    final_scores = communicator.all_gather_rows(predictor.predict(dataset.x))[rows]

    margins = residuals = None
    if fit_result.labels:
        mean_predictor = EnsemblePredictor(average_over_rounds(predictor.learners), predictor.bias)
        mean_scores = communicator.all_gather_rows(mean_predictor.predict(dataset.x))[rows]
        hardness = -compute_row_margins(mean_scores - compute_class_weight_shift(fit_result, dataset), targets)
        margins = compute_row_margins(final_scores, targets)
    else:
        residuals = targets - final_scores[:, 0]
        hardness = residuals.abs()

    order = hardness.argsort(descending=True, stable=True)[:count]
    rows = rows[order].cpu()
    return HardRows(
        rows=rows,
        hardness=hardness[order].cpu(),
        weights=model.weights.cpu()[rows] if is_training_dataset(model, dataset, communicator) else None,
        margins=None if margins is None else margins[order].cpu(),
        residuals=None if residuals is None else residuals[order].cpu(),
    )


def average_over_rounds(learners: LearnerEnsemble) -> LearnerEnsemble:
    """Returns the ensemble whose score is the mean of the scores after each round.

    Each learner is scaled by the fraction of the rounds whose score includes it.
    """
    fractions = 1 - torch.arange(learners.rounds, dtype=torch.float64, device=CPU) / learners.rounds
    if not isinstance(learners, Trees):
        return replace(learners, scales=learners.scales * fractions.to(learners.scales.device))
    leaves = (learners.feature == LEAF).nonzero()[:, 0]
    tree_indices = torch.searchsorted(learners.roots, leaves, right=True) - 1
    leaf_values = learners.votes.clone()
    leaf_values[learners.link[leaves]] *= fractions.to(leaf_values.device)[tree_indices, None]
    return learners._replace(votes=leaf_values)


def compute_class_weight_shift(fit_result: FitResult, dataset: EncodedDataset) -> Tensor | float:
    """Returns what `class_weight` adds to the optimal scores.

    Class weights multiply the odds that a fit converges to, which would make the rows of light classes look mislabeled.
    """
    assert fit_result.labels
    settings = fit_result.origin.settings if fit_result.origin else {}
    class_weight = validate_class_weight(settings.get("class_weight"))
    factors = compute_class_factors(class_weight, fit_result.labels, dataset.y, dataset.weights)
    if factors is None:
        return 0.0
    if not factors.isfinite().all():
        raise ValueError("y lacks one of the model's classes, so it cannot be balanced; pass the training rows.")
    log_factors = factors.log().to(dataset.y.device)
    if len(log_factors) == 2:
        return log_factors.diff() / 2
    return log_factors / 2 if fit_result.one_against_rest else log_factors


def compute_row_margins(scores: Tensor, class_indices: Tensor) -> Tensor:
    """Returns the margins of (rows, outputs) `scores`, as a fit defines them."""
    targets = class_indices.double()
    if scores.shape[1] == 1:
        targets = targets * 2 - 1
    buffers = create_buffers(targets, targets[:0], scores.new_zeros(1), False, 0.0)
    return compute_margins(buffers._replace(scores=scores.T))


def is_training_dataset(model: Booster, dataset: EncodedDataset, communicator: Communicator) -> bool:
    """Returns whether the model still has per-row training state, and that state is for the rows of `dataset`."""
    origin = model.get_fit_result().origin
    if not model.has_training_state or origin is None:
        return False
    return torch.equal(origin.checksums[TRAIN], compute_checksums(dataset, communicator))
