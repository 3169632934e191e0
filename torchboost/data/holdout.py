"""The stratified hold-out split, for the train command's test and validation rows and for early stopping."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def choose_holdout_rows(
    y: NDArray[Any],
    fraction: float,
    rng: np.random.Generator | np.random.RandomState,
    *,
    stratify: bool,
    weights: NDArray[Any] | None = None,
    top_up: bool = False,
) -> NDArray[np.bool_]:
    """Returns a mask of the rows to hold out: `fraction` of each class, rounded, but never all rows of a class.

    An interrupted run is split again when it resumes, so the result for a given `rng` state must never change.

    Args:
        y: The targets, of shape (rows,).
        fraction: The fraction of the rows to hold out, in [0, 1).
        rng: The source of one permutation per class.
        stratify: Whether `y` holds class labels. Otherwise all rows form one class.
        weights: The sample weights. A row of weight 0 is never held out, and does not count toward its class.
        top_up: Whether to add random rows if rounding leaves fewer than `max(1, round(fraction * rows))`, as it does
            for small classes. The mask is then empty only if no class has two rows.
    """
    strata = y if stratify else np.zeros(len(y))
    _, class_indices, class_sizes = np.unique(strata, return_inverse=True, return_counts=True)
    is_held_out = np.zeros(len(y), bool)
    is_candidate = np.zeros(len(y), bool)  # training rows whose class has another row
    for rows in np.split(class_indices.argsort(kind="stable"), class_sizes.cumsum()[:-1]):
        if weights is not None:
            rows = rows[weights[rows] > 0]
        shuffled_rows = rng.permutation(rows)
        holdout_count = min(round(fraction * len(rows)), len(rows) - 1)
        is_held_out[shuffled_rows[:holdout_count]] = True
        is_candidate[shuffled_rows[holdout_count:-1]] = True
    if top_up:
        row_count = len(y) if weights is None else np.count_nonzero(weights)
        deficit = max(1, round(fraction * row_count)) - int(is_held_out.sum())
        if deficit > 0:
            is_held_out[rng.permutation(np.flatnonzero(is_candidate))[:deficit]] = True
    return is_held_out
