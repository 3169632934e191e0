"""The data that the stump engines of all backends share: the row weights, the screening state and the split.

The engines keep their histograms from round to round. A stump multiplies all the weights of one class on one side by
the same factor, so the larger side's factor goes into a per-class offset, and only the smaller side's rows change.

The negative rows are numbered first, so a row's index determines its class. In an array with an entry per class, 0 is
the negative class and 1 the positive. The arrays are tensors, or NumPy views of them for Numba.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchboost.kernels.formulas import Scalar
from torchboost.kernels.sorted_index import SortedIndex, create_bin_order

SPLIT_SCALAR_COUNT = 6  # in a flattened `StumpSplit`, before its category words


class StumpSplit(NamedTuple):
    """A split of one scan, whose rows are ordered bin by bin, and by value within each bin."""

    scan: Scalar
    position: Scalar  # the number of rows on the left; 0 puts every row on the right, which makes a constant
    # The logs of the fractions of D that are left and negative, left and positive, right and negative, and right and
    # positive. The error that follows from them is accurate however small it is, and is 0 only if no row is wrong.
    log_fractions: tuple[Scalar, ...]
    category_words: Sequence[Scalar] = ()  # for a categorical feature, bit b is set if bin b is on the left


class StumpWeights[A](NamedTuple):
    """The rows' weights, sample weight · exp(−margin). The quantized weights are derived from the margins.

    Integer sums do not depend on the order of the additions, so threads, atomics and row order cannot change a result.
    """

    negative_count: int  # the number of rows of the negative class
    tolerance: A  # (1,) float64: scores that differ by less are tied
    sample_weights: A  # (rows,) float64, or empty if all are 1
    log_sample_weights: A  # likewise
    margins: A  # (rows,) float64
    quantized_weights: A  # (rows,) int64: `quantize_weight` of offset + log sample weight − margin
    offsets: A  # (2,) float64: they absorb each update of the larger side
    scales: A  # (4,) float64: D per quantized unit for each class, then each class's fraction of D
    log_total: A  # (1,) float64: the log of the total weight


class WeightUpdate[A](NamedTuple):
    """One round's change of the weights, which the kernels of an update pass to each other."""

    smaller_side_mask: A  # (rows,) uint8: 1 on the split's smaller side; cleared once it has been read
    steps: A  # (2, 2) float64: by class, the change of margin on the larger side and on the smaller
    needs_rebuild: A  # (2,) int64: the class has a new offset, so all its quantized weights change
    drift_factors: A  # (5,) float64: see `compute_drift_factors`
    rows: A  # (rows,) int32: lists of the rows whose quantized weights changed
    deltas: A  # (rows,) int64: those changes


class ScreeningState[A](NamedTuple):
    """Bounds on the split candidates inside each bin, so that only bins that may hold the best split are read.

    Except in `histograms`, a bin's entry is at its *slot*, which is its position in the scan.
    """

    histograms: A  # (2, groups * width, bins) int64: each class's quantized weight in the bin
    bin_order: A  # (scans, bins) uint8: the bin at each slot. Empty bins come last
    prefix_sums: A  # (2, scans, bins + 1) int64: each class's quantized weight in all earlier slots
    # (scans, bins) float64: bounds how far the edge inside the bin would deviate from the mean of the edges at its two
    # ends, if the positive class's D were multiplied by `class_ratios`.
    deviation_bounds: A
    class_ratios: A  # (scans, bins) float64: 1 just after the bin's rows have been read
    score_bounds: A  # (scans, bins) float64: no candidate in the bin scores more than both this and the bin's ends
    max_scores: A  # (scans, bins) float64: the score at the bin's end or, once its rows have been read, its maximum
    scan_max_scores: A  # (scans,) float64: the maximum of `max_scores`


def unpack_split(scalars: Sequence[Scalar]) -> StumpSplit:
    return StumpSplit(scalars[0], scalars[1], tuple(scalars[2:SPLIT_SCALAR_COUNT]), scalars[SPLIT_SCALAR_COUNT:])


def unpack_category_words(words: NDArray[Any], bin_count: int) -> NDArray[np.bool_]:
    """Convert (splits, words) values of `StumpSplit.category_words` to (splits, bins) flags for the left side."""
    return np.unpackbits(words.astype("<u4", order="C").view(np.uint8), 1, bin_count, "little").view(np.bool_)


def create_weight_update(index: SortedIndex[Tensor]) -> WeightUpdate[Tensor]:
    row_count = index.order.shape[1]
    zeros = index.order.new_zeros
    return WeightUpdate(
        smaller_side_mask=zeros(row_count, dtype=torch.uint8),
        steps=zeros(2, 2, dtype=torch.float64),
        needs_rebuild=zeros(2, dtype=torch.int64),
        drift_factors=zeros(5, dtype=torch.float64),
        rows=zeros(row_count, dtype=torch.int32),
        deltas=zeros(row_count, dtype=torch.int64),
    )


def create_screening_state(index: SortedIndex[Tensor]) -> ScreeningState[Tensor]:
    scan_count = len(index.scan_directions)
    bin_count = index.has_multiple_values.shape[1]
    group_count, _, group_width = index.codes.shape
    zeros = index.order.new_zeros
    return ScreeningState(
        histograms=zeros(2, group_count * group_width, bin_count, dtype=torch.int64),
        bin_order=create_bin_order(index),
        prefix_sums=zeros(2, scan_count, bin_count + 1, dtype=torch.int64),
        deviation_bounds=zeros(scan_count, bin_count, dtype=torch.float64).fill_(torch.inf),
        class_ratios=zeros(scan_count, bin_count, dtype=torch.float64).fill_(1),
        score_bounds=zeros(scan_count, bin_count, dtype=torch.float64),
        max_scores=zeros(scan_count, bin_count, dtype=torch.float64),
        scan_max_scores=zeros(scan_count, dtype=torch.float64),
    )
