"""Adds the changes of the rows' weights to the histograms, for one group of features at a time.

There are two layouts. The *dense* layout reads each row's bins from `SortedIndex.codes`. The *sparse* layout is for
data such as counts or one-hot columns, where most cells are in their feature's most frequent bin. It stores only each
row's other cells, in compressed sparse row (CSR) form. The sum of a most frequent bin then follows from the total.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchboost.kernels.cpu.runtime.compiler import Array, helper, inlined, kernel
from torchboost.kernels.cpu.runtime.intrinsics import add_flat, load_word, prefetch
from torchboost.kernels.cpu.runtime.parallel import parallel_for_static
from torchboost.kernels.sorted_index import ROW_MASK, SortedIndex, count_used_bins

MAX_DENSE_GROUP_WIDTH = 8  # a row's codes fit one 64-bit word, and the group's histograms fit the L1 cache
MAX_SPARSE_GROUP_WIDTH = 64  # few bins of these features are used. The limit for 16-bit offsets would be 254
# The time that the sparse layout takes for a stored cell and for a row, relative to a cell of the dense layout.
SPARSE_CELL_COST = 2.5
SPARSE_ROW_COST = 4
OFFSETS_PER_WORD = 4
PREFETCH_BYTES = 2048


class StumpFeatureGroups(NamedTuple):
    """The division of the features into groups and, for the sparse layout, each group's CSR matrix."""

    group_count: int
    width: int  # the number of features in a group
    used_bin_counts: Array  # (features,) int64: the number of nonempty bins
    most_frequent_bins: Array  # (features,) int64
    row_starts: Array  # (groups, rows + 1) int64: each row's range in `bin_offsets`; empty for the dense layout
    # uint16: each stored cell's flat index in its group's histograms. A row is padded to a multiple of
    # OFFSETS_PER_WORD with the offsets of most frequent bins.
    bin_offsets: Array


def choose_code_width(starts: Array, thread_count: int) -> int:
    """Return the group width of `SortedIndex.codes`. With the sparse layout, the codes are read only by feature."""
    return 1 if prefers_sparse_layout(starts) else choose_group_width(len(starts), MAX_DENSE_GROUP_WIDTH, thread_count)


def prefers_sparse_layout(starts: Array) -> bool:
    """Return whether the sparse layout is faster, given `SortedIndex.starts`. More threads need more groups."""
    feature_count = len(starts)
    row_count = int(starts[0, -1])
    group_count = feature_count / choose_group_width(feature_count, MAX_SPARSE_GROUP_WIDTH, torch.get_num_threads())
    sparse_cost = SPARSE_CELL_COST * count_sparse_cells(starts).sum() + SPARSE_ROW_COST * group_count * row_count
    return bool(sparse_cost < feature_count * row_count)


def count_sparse_cells(starts: Array) -> Array:
    """Return the number of rows outside each feature's most frequent bin."""
    counts: Array = starts[:, -1].astype(np.int64) - np.diff(starts).max(1)
    return counts


def choose_group_width(feature_count: int, max_width: int, thread_count: int) -> int:
    """Return a width of at most `max_width` that gives each thread about the same number of groups."""
    groups_per_thread = -(-feature_count // (thread_count * max_width))
    return -(-feature_count // (thread_count * groups_per_thread))


def create_feature_groups(index: SortedIndex[Tensor], thread_count: int) -> StumpFeatureGroups:
    order, starts = index.order.numpy(), index.starts.numpy()
    feature_count, row_count = order.shape
    used_bin_counts = count_used_bins(index).numpy()
    most_frequent_bins = np.diff(starts).argmax(1)
    if not prefers_sparse_layout(starts):
        group_count, _, width = index.codes.shape
        empty_matrix = np.empty((0, 0), np.int64), np.empty(0, np.uint16)
        return StumpFeatureGroups(group_count, width, used_bin_counts, most_frequent_bins, *empty_matrix)

    width = choose_group_width(feature_count, MAX_SPARSE_GROUP_WIDTH, thread_count)
    first_features = np.arange(0, feature_count, width)
    group_count = len(first_features)
    max_padding = (OFFSETS_PER_WORD - 1) * (row_count + 1)
    group_capacities = np.add.reduceat(count_sparse_cells(starts), first_features) + max_padding
    group_starts = np.append(0, np.cumsum(group_capacities))
    row_starts = np.zeros((group_count, row_count + 1), np.int64)
    bin_offsets = np.empty(group_starts[-1], np.uint16)
    bin_count = index.has_multiple_values.shape[1]

    def build_groups(chunk: slice) -> None:
        for group in range(chunk.start, chunk.stop):
            features = slice(group * width, (group + 1) * width)
            build_sparse_matrix(
                order[features], starts[features], most_frequent_bins[features], bin_count, group_starts[group],
                row_starts[group], bin_offsets,
            )  # fmt: skip

    parallel_for_static(build_groups, group_count, thread_count)
    return StumpFeatureGroups(group_count, width, used_bin_counts, most_frequent_bins, row_starts, bin_offsets)


@kernel
def build_sparse_matrix(
    order: Array, starts: Array, most_frequent_bins: Array, bin_count: int, group_start: int, row_starts: Array,
    bin_offsets: Array,
) -> None:  # fmt: skip
    """Write one group's CSR matrix to `row_starts`, and to `bin_offsets` from `group_start` on, by a counting sort."""
    for feature in range(len(order)):
        entries_before = order[feature, : starts[feature, most_frequent_bins[feature]]]
        entries_after = order[feature, starts[feature, most_frequent_bins[feature] + 1] :]
        for entries in entries_before, entries_after:
            for i in range(len(entries)):
                row_starts[np.uint32(entries[i] & ROW_MASK)] += 1

    # Turn each row's count into the end of its cells, and write the padding there.
    next_start = group_start
    for row in range(len(row_starts)):
        cell_count = row_starts[row]
        padding = -cell_count % OFFSETS_PER_WORD
        row_starts[row] = next_start + cell_count
        next_start = next_start + cell_count + padding
        for i in range(OFFSETS_PER_WORD - 1):  # the following rows overwrite any excess
            feature = min(i, len(order) - 1)
            bin_offsets[row_starts[row] + i] = feature * bin_count + most_frequent_bins[feature]

    # Fill each row backward, which moves `row_starts` from the end of its cells to their start.
    for feature in range(len(order)):
        for bin_index in range(starts.shape[1] - 1):
            if bin_index == most_frequent_bins[feature]:
                continue
            entries = order[feature, starts[feature, bin_index] : starts[feature, bin_index + 1]]
            for i in range(len(entries)):
                cell_row = np.uint32(entries[i] & ROW_MASK)
                row_starts[cell_row] -= 1
                bin_offsets[row_starts[cell_row]] = feature * bin_count + bin_index


@helper
def accumulate_dense(histograms: Array, codes: Array, rows: Array, deltas: Array) -> None:
    """Add `deltas[i]` to the bin of `rows[i]` in each feature of a group."""
    width = codes.shape[1]
    for i in range(len(rows)):
        position = np.int64(rows[i]) * width
        delta = deltas[i]
        prefetch(codes, position + PREFETCH_BYTES)
        word = np.uint64(load_word(codes, position))
        for feature in range(MAX_DENSE_GROUP_WIDTH):  # a constant bound, so that the loop is unrolled
            if feature < width:
                histograms[feature, word >> np.uint64(8 * feature) & np.uint64(255)] += delta


@helper
def accumulate_sparse(histograms: Array, row_starts: Array, bin_offsets: Array, rows: Array, deltas: Array) -> None:
    """Add `deltas[i]` to the stored cells of `rows[i]`. The caller must then recompute the most frequent bins."""
    for i in range(len(rows)):
        row = np.uint32(rows[i])
        delta = deltas[i]
        position, end = row_starts[row], row_starts[row + 1]
        prefetch(bin_offsets, position + PREFETCH_BYTES // 2)
        while position < end:
            for offset in load_bin_offsets(bin_offsets, position):
                add_flat(histograms, offset, delta)
            position += OFFSETS_PER_WORD


@inlined
def load_bin_offsets(bin_offsets: Array, position: int) -> tuple[int, int, int, int]:
    word = load_word(bin_offsets, position)
    return word & 0xFFFF, word >> 16 & 0xFFFF, word >> 32 & 0xFFFF, word >> 48 & 0xFFFF


@helper
def sum_integers(values: Array) -> int:
    total = 0
    for i in range(len(values)):
        total += values[i]
    return total
