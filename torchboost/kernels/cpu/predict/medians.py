"""Weighted medians of the learners' predictions, for AdaBoost.R2.

The weighted median is the smallest prediction for which the learners that predict at most that value have at least half
of the total estimator weight. Estimator weights are positive integers.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchboost.kernels.cpu.runtime.compiler import Array, helper, kernel
from torchboost.kernels.cpu.runtime.parallel import choose_thread_count, parallel_for_static

MIN_PREDICTIONS_PER_THREAD = 2**15


class MedianWorkspace(NamedTuple):
    """The trees' predictions for a block of rows. Each is stored as its rank among all leaf values of the forest."""

    estimator_weights: Array  # (trees,) int64
    ranks: Array  # (trees, rows) int32
    median_ranks: Array  # (rows,) int32: the bits of the median's rank that have been determined so far
    weights_below: Array  # (rows,) int64: the total weight of the predictions below the candidate rank


def create_median_workspace(estimator_weights: Array, row_count: int) -> MedianWorkspace:
    return MedianWorkspace(
        estimator_weights=estimator_weights,
        ranks=np.empty((len(estimator_weights), row_count), np.int32),
        median_ranks=np.empty(row_count, np.int32),
        weights_below=np.empty(row_count, np.int64),
    )


@helper
def gather_ranks(ranks: Array, nodes: Array, rank_of_node: Array) -> None:
    for i in range(len(ranks)):
        ranks[i] = rank_of_node[nodes[i]]


@helper
def select_medians(scores: Array, sorted_leaf_values: Array, workspace: MedianWorkspace) -> None:
    """Write each row's median to `scores`, by a binary search on its rank. Unlike a sort, that vectorizes over rows."""
    estimator_weights = workspace.estimator_weights
    median_ranks = workspace.median_ranks[: len(scores)]
    weights_below = workspace.weights_below
    total_weight = 0
    for tree in range(len(estimator_weights)):
        total_weight += estimator_weights[tree]
    bit = 1
    while 2 * bit < len(sorted_leaf_values):
        bit *= 2

    for i in range(len(median_ranks)):
        median_ranks[i] = 0
    while bit:
        for i in range(len(median_ranks)):
            median_ranks[i] += bit
            weights_below[i] = 0
        for tree in range(len(estimator_weights)):
            ranks = workspace.ranks[tree]
            weight = estimator_weights[tree]
            for i in range(len(median_ranks)):
                weights_below[i] += weight if ranks[i] < median_ranks[i] else 0
        for i in range(len(median_ranks)):
            median_ranks[i] -= 0 if 2 * weights_below[i] < total_weight else bit
        bit //= 2
    for i in range(len(median_ranks)):
        scores[i, 0] = sorted_leaf_values[median_ranks[i], 0]


def compute_running_medians(predictions: Tensor, estimator_weights: Tensor, skip_count: int) -> Tensor:
    values = predictions.numpy()
    weights = estimator_weights.numpy()
    half_totals = (weights.cumsum() + 1) // 2
    medians = np.empty((len(weights) - skip_count, len(values)))

    def process_chunk(chunk: slice) -> None:
        ranks = np.empty_like(weights)
        write_running_medians(values[chunk], values[chunk].argsort(), weights, half_totals, ranks, medians, chunk.start)

    parallel_for_static(process_chunk, len(values), choose_thread_count(values.size, MIN_PREDICTIONS_PER_THREAD))
    return torch.from_numpy(medians)


@kernel
def write_running_medians(
    predictions: Array, orders: Array, weights: Array, half_totals: Array, ranks: Array, medians: Array, first_row: int
) -> None:
    """Write each row's median after each learner. Adding a learner moves the median a few steps in the sorted order.

    `orders` is the argsort of each row of `predictions`, and `ranks` is scratch space for its inverse. A learner that
    has not been added yet has its weight multiplied by 0.
    """
    skip_count = len(weights) - len(medians)
    for row in range(len(predictions) if len(medians) else 0):
        order = orders[row]
        for rank in range(len(order)):
            ranks[order[rank]] = rank
        median_rank = 0
        cumulative_weight = weights[order[0]] * (order[0] < skip_count)  # up to and including `median_rank`
        for learner in range(skip_count, len(weights)):
            half_total = half_totals[learner]
            cumulative_weight += weights[learner] * (ranks[learner] <= median_rank)
            while cumulative_weight < half_total:
                median_rank += 1
                cumulative_weight += weights[order[median_rank]] * (order[median_rank] <= learner)
            while cumulative_weight - weights[order[median_rank]] * (order[median_rank] <= learner) >= half_total:
                cumulative_weight -= weights[order[median_rank]] * (order[median_rank] <= learner)
                median_rank -= 1
            medians[learner - skip_count, first_row + row] = predictions[row, order[median_rank]]
