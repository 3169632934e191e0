"""Evaluates step functions and trees on raw feature values, as a sum or as a weighted median.

The weighted median is the smallest prediction that has at least half of the estimator weight at or below it.
"""

import math
from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchboost.kernels.backend import MAX_LOG_LOSS, StepSum, TreeMedian, TreeSum
from torchboost.kernels.prediction_tables import NO_SUBSET, SUBSET_BITS, PackedForest, PackedSteps, get_stump_values

# These limit memory, and count rows x learners.
TRACKING_CHUNK_CELLS = 2**22
MEDIAN_CHUNK_CELLS = 2**22


def create_step_sum(steps: PackedSteps[Tensor]) -> StepSum:
    def predict(x: Tensor) -> Tensor:
        scores = steps.bias.repeat(len(x), 1)
        ranges = pairwise(steps.offsets.tolist())
        for function, (feature, (start, end)) in enumerate(zip(steps.features.tolist(), ranges, strict=True)):
            values = x[:, feature].contiguous()
            indices = start + torch.searchsorted(steps.thresholds[start:end], values)
            scores += steps.values[2 * function + torch.where(values.isnan(), end + 1, indices)]
        return scores

    return predict


def create_tree_sum(forest: PackedForest[Tensor]) -> TreeSum:
    def predict(x: Tensor, trees: range, bias: Tensor) -> Tensor:
        rows = torch.arange(len(x), device=x.device)
        scores = bias.repeat(len(x), 1)
        for tree, depth in zip(trees, forest.depths[trees.start : trees.stop].tolist(), strict=True):
            node = forest.roots[tree].expand(len(x))
            for _ in range(depth):
                node = forest.child[node] + goes_right(forest, node, x[rows, forest.feature[node]])
            scores += forest.leaf_values[forest.value_index[node]]
        return scores

    return predict


def goes_right(forest: PackedForest[Tensor], node: Tensor, values: Tensor) -> Tensor:
    """Return whether each value goes to the right child of its node."""
    is_right = values > forest.threshold[node]
    if len(forest.subsets):
        subset = forest.subset[node]
        category = values.nan_to_num(0).long() & (SUBSET_BITS - 1)
        bit = (forest.subsets[subset, category >> 3] >> (category & 7)) & 1
        is_right = torch.where(subset == NO_SUBSET, is_right, bit == 0)
    return torch.where(values.isnan(), forest.missing_right[node], is_right)


def track_stumps(
    x: Tensor,
    signs: Tensor,
    sample_weights: Tensor,
    margins: Tensor,
    stumps: PackedForest[Tensor],
    with_log_loss: bool = False,
) -> Tensor:
    sums = margins.new_empty(len(stumps.roots), 3 if with_log_loss else 2)
    leaf_values = get_stump_values(stumps)[..., 0]
    chunk_size = max(1, TRACKING_CHUNK_CELLS // len(x))
    for start in range(0, len(sums), chunk_size):
        chunk = slice(start, start + chunk_size)
        is_right = goes_right(stumps, stumps.roots[chunk, None], x.T[stumps.feature[stumps.roots[chunk]]])
        staged = signs * torch.where(is_right, leaf_values[chunk, 1:], leaf_values[chunk, :1])
        staged[0] += margins
        margins[:] = staged.cumsum_(0)[-1]
        if with_log_loss:
            sums[chunk, 2] = (-2 * staged).clamp_(max=MAX_LOG_LOSS).exp_().log1p_().mul_(sample_weights).sum(1)
        sums[chunk, 0] = ((staged <= 0) * sample_weights).sum(1)
        sums[chunk, 1] = staged.neg_().exp_().mul_(sample_weights).sum(1)
    return sums


def create_tree_median(forest: PackedForest[Tensor], estimator_weights: Tensor) -> TreeMedian:
    return create_sorting_median(create_tree_sum(forest), estimator_weights)


def create_sorting_median(tree_sum: TreeSum, estimator_weights: Tensor) -> TreeMedian:
    """Return a function that evaluates each tree with `tree_sum` and sorts the predictions."""
    zero = estimator_weights.new_zeros(1, dtype=torch.float64)

    def predict_each(x: Tensor) -> Tensor:
        return torch.cat([tree_sum(x, range(tree, tree + 1), zero) for tree in range(len(estimator_weights))], 1)

    return lambda x: compute_chunked_median(predict_each, estimator_weights, x)


def compute_chunked_median(predict_each: Callable[[Tensor], Tensor], estimator_weights: Tensor, x: Tensor) -> Tensor:
    """Return the weighted median of the (rows, learners) predictions for `x`, a chunk of rows at a time."""
    chunks = x.split(max(1, MEDIAN_CHUNK_CELLS // len(estimator_weights)))
    return torch.cat([compute_weighted_median(predict_each(chunk), estimator_weights) for chunk in chunks])


def compute_weighted_median(predictions: Tensor, estimator_weights: Tensor) -> Tensor:
    """Reduce (rows, learners) predictions to (rows, 1)."""
    values, learners = predictions.sort(dim=1)
    cumulative_weights = estimator_weights[learners].cumsum(1)
    return values.gather(1, (2 * cumulative_weights < cumulative_weights[:, -1:]).sum(1, keepdim=True))


def compute_running_medians(predictions: Tensor, estimator_weights: Tensor, skip_count: int) -> Tensor:
    """Each row's sorted predictions are divided into √n blocks, so finding a median takes two searches of √n steps."""
    row_count, learner_count = predictions.shape
    values, learners = predictions.sort(dim=1)
    medians = predictions.new_empty(learner_count - skip_count, row_count)
    block_size = math.isqrt(learner_count) + 1
    weights = pad(estimator_weights[learners] * (learners <= skip_count), (0, block_size**2 - learner_count))
    block_weights = weights.view(row_count, block_size, block_size).sum(2)
    block_offsets = torch.arange(block_size, device=estimator_weights.device)
    positions = learners.argsort(dim=1) if learner_count > skip_count + 1 else learners
    half_weights = (estimator_weights.cumsum(0) + 1) // 2
    for learner, half_weight in enumerate(half_weights[skip_count:].tolist(), skip_count):
        if learner > skip_count:
            position = positions[:, learner, None]
            weight = estimator_weights[learner].expand(row_count, 1)
            weights.scatter_(1, position, weight)
            block_weights.scatter_add_(1, position // block_size, weight)
        is_earlier_block = block_weights.cumsum(1) < half_weight
        block_start = block_size * is_earlier_block.sum(1, keepdim=True)
        earlier_weight = (block_weights * is_earlier_block).sum(1, keepdim=True)
        cumulative_weights = earlier_weight + weights.gather(1, block_start + block_offsets).cumsum(1)
        offset = (cumulative_weights < half_weight).sum(1, keepdim=True)
        medians[learner - skip_count] = values.gather(1, block_start + offset)[:, 0]
    return medians
