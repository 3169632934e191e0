"""Builds the `SortedIndex`: copies each feature as float32, sorts it, resolves ties due to rounding, and bins it."""

import numpy as np
import torch
from torch import Tensor

from torchboost.kernels.cpu.runtime.compiler import Array, kernel
from torchboost.kernels.cpu.runtime.parallel import choose_thread_count, parallel_for_static
from torchboost.kernels.cpu.sorting import create_sort_scratch, sort_column
from torchboost.kernels.cpu.stumps.histograms import choose_code_width
from torchboost.kernels.reference.binning import adjust_quantile_positions
from torchboost.kernels.sorted_index import ROW_MASK, TIED_FLAG, Binning, SortedIndex, create_sorted_index

MIN_CELLS_PER_THREAD = 2**17
COPY_CHUNK_SIZE = 2**15  # cells: few enough to stay in the cache, and for torch to use only the calling thread
WIDER_THAN_FLOAT32 = (torch.float64, torch.int64, torch.int32)
CODE_PADDING = 8  # bytes after the last code, because the histogram kernel loads eight codes at once


def choose_bin_count(row_count: int) -> int:
    """Return one bin per 32 rows, or more for few rows, which could otherwise not be screened.

    A bin takes 61 bytes, so this limits the screening state to about 2 bytes per cell.
    """
    return max(16, min(64, row_count // 8), row_count // 32) // 8 * 8


def build_index(x: Tensor, rows: Tensor, binning: Binning) -> SortedIndex[Tensor]:
    row_count, feature_count = len(rows), x.shape[1]
    bin_count = len(binning.quantile_positions)
    thread_count = choose_thread_count(row_count * feature_count, MIN_CELLS_PER_THREAD)
    # The arrays come from NumPy, which requests huge pages and thereby avoids most page faults.
    order = np.empty((feature_count, row_count), np.int32)
    starts = np.zeros((feature_count, bin_count + 1), np.int32)
    has_multiple_values = np.zeros((feature_count, bin_count), np.bool_)
    missing_counts = np.zeros(feature_count, np.int64)
    is_categorical = binning.categorical.numpy()
    default_positions = binning.quantile_positions.numpy()

    def get_quantile_positions(feature: int) -> Array:
        if not (missing_counts[feature] or is_categorical[feature] or len(binning.counts)):
            return default_positions
        selection = slice(feature, feature + 1)
        positions = adjust_quantile_positions(
            torch.from_numpy(order[selection]),
            torch.from_numpy(missing_counts[selection]),
            binning._replace(categorical=binning.categorical[selection]),
        )
        return positions[0].numpy()

    def copy_rows(chunk: slice) -> Array:
        return copy_as_float32(x, rows[chunk], order[:, chunk])

    # Until a feature is sorted, its row of `order` holds its values.
    is_rounded = np.any(parallel_for_static(copy_rows, row_count, thread_count), axis=0)

    def sort_and_bin_features(chunk: slice) -> None:
        scratch = create_sort_scratch(row_count)
        for feature in range(chunk.start, chunk.stop):
            missing_counts[feature] = sort_column(order[feature].view(np.uint32), *scratch)
            if is_rounded[feature]:
                resolve_ties(x[:, feature].numpy(), rows.numpy(), order[feature])
            positions = get_quantile_positions(feature)
            divide_into_bins(order[feature], positions, starts[feature], has_multiple_values[feature])

    # A sorting thread needs 12 bytes per row, and up to 30 more to resolve ties. Limit that to about 3 bytes per cell.
    features_per_thread = 14 if is_rounded.any() else 4
    sort_thread_count = min(thread_count, max(2, feature_count // features_per_thread))
    parallel_for_static(sort_and_bin_features, feature_count, sort_thread_count)

    group_width = 1 if binning.for_trees else choose_code_width(starts, thread_count)
    codes = create_codes(order, starts, group_width, thread_count)
    arrays = order, starts, has_multiple_values, codes, missing_counts
    return create_sorted_index(binning, *map(torch.from_numpy, arrays))


def copy_as_float32(x: Tensor, rows: Tensor, columns: Array) -> Array:
    """Write the float32 bit patterns of `x[rows].T` to `columns`. Return whether that rounded each feature."""
    is_rounded = np.zeros(x.shape[1], np.bool_)
    chunk_rows = max(16, COPY_CHUNK_SIZE // x.shape[1])
    for start in range(0, len(rows), chunk_rows):
        chunk = x[rows[start : start + chunk_rows]]
        converted = chunk.float()
        columns[:, start : start + chunk_rows] = converted.numpy().view(np.int32).T
        if x.dtype in WIDER_THAN_FLOAT32 and not is_rounded.all():
            restored, original = converted.to(x.dtype).numpy(), chunk.numpy()
            is_rounded |= ((restored < original) | (restored > original)).any(axis=0)  # unlike !=, false for NaN
    return is_rounded


def resolve_ties(column: Array, rows: Array, order: Array) -> None:
    """Sort the entries of `order` that are tied in float32 by their exact values, and update their tie flags."""
    is_tied = order < 0
    positions = np.flatnonzero(is_tied | np.roll(is_tied, 1))
    entries = order[positions] & ROW_MASK
    values = column[rows[entries]]
    if (values[:-1] > values[1:]).any():
        permutation = values.argsort()
        entries, values = entries[permutation], values[permutation]
    entries[:-1] |= ((values[:-1] == values[1:]) | np.isnan(values[:-1])) * np.int32(TIED_FLAG)
    order[positions] = entries


@kernel
def divide_into_bins(order: Array, quantile_positions: Array, starts: Array, has_multiple_values: Array) -> None:
    """Write one feature's `starts` and `has_multiple_values`, as `reference.binning.divide_into_bins` defines them."""
    row_count = len(order)
    bin_count = len(has_multiple_values)
    run_start = run_end = 0  # the run of equal values that contains the current quantile position
    used_count = 0
    for quantile in range(bin_count):
        position = quantile_positions[quantile]
        is_new_run = position >= run_end
        if is_new_run:
            run_start, run_end = position, position + 1
            while run_start > 0 and order[run_start - 1] < 0:
                run_start -= 1
            while order[run_end - 1] < 0:
                run_end += 1
        # A run that contains several quantile positions gets a separate bin.
        if is_new_run and quantile + 1 < bin_count and quantile_positions[quantile + 1] < run_end:
            bin_end = run_start
        else:
            bin_end = run_end
        if bin_end > starts[used_count]:
            first_run_last = starts[used_count]
            while first_run_last < bin_end - 1 and order[first_run_last] < 0:
                first_run_last += 1
            starts[used_count + 1] = bin_end
            has_multiple_values[used_count] = first_run_last < bin_end - 1
            used_count += 1
    for empty_bin in range(used_count, bin_count):
        starts[empty_bin + 1] = row_count


def create_codes(order: Array, starts: Array, group_width: int, thread_count: int) -> Array:
    """Return `SortedIndex.codes`, with `group_width` features in each group."""
    feature_count, row_count = order.shape
    group_count = -(-feature_count // group_width)
    buffer = np.zeros(group_count * row_count * group_width + CODE_PADDING, np.uint8)
    codes = buffer[:-CODE_PADDING].reshape(group_count, row_count, group_width)
    batch_size = min(group_width, max(1, feature_count // (4 * thread_count)))  # features

    def write_groups(chunk: slice) -> None:
        columns = np.zeros((batch_size, row_count), np.uint8)
        for group in range(chunk.start, chunk.stop):
            group_start = group * group_width
            group_end = min(feature_count, group_start + group_width)
            for first_feature in range(group_start, group_end, batch_size):
                batch = slice(first_feature, min(group_end, first_feature + batch_size))
                write_codes(order[batch], starts[batch], columns, codes[group], first_feature - group_start)

    parallel_for_static(write_groups, group_count, thread_count)
    return codes


@kernel
def write_codes(order: Array, starts: Array, columns: Array, group_codes: Array, first_column: int) -> None:
    """Write the bins of some features to `group_codes`, from column `first_column` on.

    It first scatters them into the scratch array `columns`, where one feature's writes stay in the cache.
    """
    for feature in range(len(order)):
        for bin_index in range(starts.shape[1] - 1):
            for entry in order[feature, starts[feature, bin_index] : starts[feature, bin_index + 1]]:
                columns[feature, entry & ROW_MASK] = bin_index
    for row in range(len(group_codes)):
        row_codes = group_codes[row, first_column:]
        for feature in range(len(order)):
            row_codes[feature] = columns[feature, row]
