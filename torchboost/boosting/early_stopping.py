"""Early stopping, on the history of a metric for which lower is better.

The functions keep no state, so their decisions do not depend on how the rounds were divided into batches. Rounds are
numbered from 1.
"""

import math

import torch
from torch import Tensor

MIN_RELATIVE_IMPROVEMENT = 1e-12  # a smaller change can result from the order of summation alone
# A fit may run past its stopping round by 1/16 of its length, which allows larger batches of rounds.
OVERRUN_DIVISOR = 16


def find_best_round(metric_history: Tensor) -> int:
    """Return the first round with the lowest value, or 0 if there are no rounds."""
    if not len(metric_history):
        return 0
    minima = compute_running_minimum(metric_history)
    return int(is_improvement(minima[-1:], minima).sum()) + 1


def find_stopping_round(metric_history: Tensor, patience: int) -> int | None:
    """Return the first round that ends `patience` rounds without improvement, or None if there is none."""
    minima = compute_running_minimum(metric_history)
    (stalled_indices,) = torch.nonzero(~is_improvement(minima[patience:], minima[:-patience]), as_tuple=True)
    return int(stalled_indices[0]) + patience + 1 if len(stalled_indices) else None


def count_rounds_until_check(metric_history: Tensor, patience: int) -> int:
    """Return how many rounds may run before the next call of `find_stopping_round`."""
    round_count = len(metric_history)
    earliest_stopping_round = find_best_round(metric_history) + patience
    return max(1, earliest_stopping_round - round_count, round_count // OVERRUN_DIVISOR)


def is_improvement(value: Tensor, previous: Tensor) -> Tensor:
    return value + MIN_RELATIVE_IMPROVEMENT * value.abs() < previous


def compute_running_minimum(metric_history: Tensor) -> Tensor:
    return metric_history.nan_to_num(math.inf, math.inf).cummin(0).values
