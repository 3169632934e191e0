"""The sorted index: each feature's rows in ascending order, divided into bins that never separate equal values.

The stump engine searches this index, and so does the tree engine with `exact=True`.

A *scan* is an order of a feature's bins, and a split candidate is a prefix of a scan's rows. A numeric feature is
scanned in ascending order, which ends with the missing values. If it has any, a second scan starts with them, so that
they are tried on each side. A categorical feature has a bin per category, and is scanned in the order of their means.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

MAX_BINS = 256  # so that a bin code fits a byte
ROW_MASK = 2**31 - 1  # the bits of an entry of `SortedIndex.order` that hold the row index
TIED_FLAG = -(2**31)  # its sign bit: the next row has the same value, so no threshold can separate them
MAX_ROWS = ROW_MASK
ASCENDING, MISSING_FIRST, BY_MEAN = range(3)  # the scan directions
WORD_BITS = 32  # of a bit set of bins, in each float64 scalar


class Binning(NamedTuple):
    """Where the bins should end. Each category, and the missing values, always get a separate bin."""

    quantile_positions: Tensor  # (bins,) int64: each bin's last sorted position, unless ties move it
    counts: Tensor  # (rows,) int32: the number of those positions that each row occupies; empty if one each
    categorical: Tensor  # (features,) bool, on the CPU: the values are 0, 1, 2... and each of them occurs
    for_trees: bool = False  # the tree engines need `SortedIndex.codes` with one feature in each group


class SortedIndex[A](NamedTuple):
    """The arrays are tensors, or NumPy views of them for Numba."""

    order: A  # (features, rows) int32: row indices by ascending value, with TIED_FLAG
    starts: A  # (features, bins + 1) int32: each bin's first position in `order`; empty bins come last
    has_multiple_values: A  # (features, bins) bool: the bin has split candidates inside
    codes: A  # (groups, rows, width) uint8: the bin of feature `group * width + k`; 0 past the last feature
    missing_counts: A  # (features,) int64: the rows that are NaN. They come last in `order`, tied, in a separate bin
    # The scans are in the order of their features, with ASCENDING before MISSING_FIRST.
    scan_features: A  # (scans,) int64
    scan_directions: A  # (scans,) int64
    first_scan: A  # (features + 1,) int64: the index of each feature's first scan


def create_sorted_index(
    binning: Binning, order: Tensor, starts: Tensor, has_multiple_values: Tensor, codes: Tensor, missing_counts: Tensor
) -> SortedIndex[Tensor]:
    """Complete an index with its list of scans."""
    is_categorical = binning.categorical.numpy()
    has_missing = missing_counts.cpu().numpy() > 0
    scan_counts = np.where(has_missing & ~is_categorical, 2, 1)
    first_scan = np.append(0, scan_counts.cumsum())
    features = np.arange(len(scan_counts)).repeat(scan_counts)
    directions = np.full(len(features), MISSING_FIRST)
    directions[first_scan[:-1]] = np.where(is_categorical, BY_MEAN, ASCENDING)
    scan_tables = (torch.from_numpy(table).to(order.device) for table in (features, directions, first_scan))
    return SortedIndex(order, starts, has_multiple_values, codes, missing_counts, *scan_tables)


def count_used_bins(index: SortedIndex[Tensor]) -> Tensor:
    """Return the number of nonempty bins of each feature."""
    return (index.starts[:, :-1] < index.order.shape[1]).sum(1)


def count_category_words(index: SortedIndex[Tensor]) -> int:
    """Return the number of words in a bit set that can hold the bins of any categorical feature."""
    categorical_features = index.scan_features[index.scan_directions == BY_MEAN]
    if not len(categorical_features):
        return 0
    max_bin_count = int(count_used_bins(index)[categorical_features].max())
    return (max_bin_count + WORD_BITS - 1) // WORD_BITS


def create_bin_order(index: SortedIndex[Tensor]) -> Tensor:
    """Return (scans, bins) uint8: the bins in the order of each scan, before any categories are sorted."""
    slots = torch.arange(index.has_multiple_values.shape[1], device=index.scan_directions.device)
    bin_order = slots.byte().repeat(len(index.scan_directions), 1)
    is_rotated = index.scan_directions == MISSING_FIRST
    if is_rotated.any():
        bin_counts = count_used_bins(index)[index.scan_features[is_rotated], None]
        bin_order[is_rotated] = torch.where(slots < bin_counts, (slots - 1) % bin_counts, slots).byte()
    return bin_order
