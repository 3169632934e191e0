"""Groups the features, and lays out their codes row by row for the histogram kernels."""

import numpy as np

from torchboost.kernels.cpu.runtime.arrays import allocate_aligned
from torchboost.kernels.cpu.runtime.compiler import Array, kernel
from torchboost.kernels.cpu.runtime.parallel import parallel_for_static
from torchboost.kernels.cpu.trees.histograms import get_cell
from torchboost.kernels.cpu.trees.state import GROUP_SIZE, LIST_STEP, FeatureGroups, MatrixArrays, RowCodes
from torchboost.kernels.sorted_index import MAX_BINS

ROW_CHUNK_SIZE = 1024  # at a time, so that the writes stay in the cache
SAMPLE_ROWS = 512  # from which the default bins and the density are estimated; neither can change a model
# A listed cell, and a row's list, take as long as this many dense cells of one channel. Four take twice as long.
LISTED_CELL_COST, LIST_COST = 3, 16


def create_groups(matrix: MatrixArrays, width: int) -> FeatureGroups:
    feature_count = len(matrix.codes)
    order = np.argsort(-matrix.bin_counts, kind="stable")
    features = np.pad(order, (0, -feature_count % GROUP_SIZE), constant_values=-1).reshape(-1, GROUP_SIZE)
    bin_counts = matrix.bin_counts[features[:, 0]]
    cell_counts = bin_counts * GROUP_SIZE * width
    has_inner_splits = np.zeros(features.size, np.bool_)
    if len(matrix.has_multiple_values):
        has_inner_splits[:feature_count] = matrix.has_multiple_values.any(1)[order]
    return FeatureGroups(
        features=features,
        positions=order.argsort(),
        sizes=np.array([max(4, 1 << int(count - 1).bit_length()) for count in (features >= 0).sum(1)]),
        bin_counts=bin_counts,
        has_inner_splits=has_inner_splits.reshape(features.shape).any(1),
        cell_starts=cell_counts.cumsum() - cell_counts,
        block_size=int(cell_counts.sum()),
    )


def create_row_codes(matrix: MatrixArrays, groups: FeatureGroups, width: int, threads: int) -> RowCodes:
    feature_count, row_count = matrix.codes.shape
    empty = RowCodes(*(np.empty(0, dtype) for dtype in (np.uint8, np.int64, np.int64, np.uint32, np.int64)))
    sample = matrix.codes[:, :: max(1, row_count // SAMPLE_ROWS)]
    cells = sample + MAX_BINS * np.arange(feature_count)[:, None]
    bin_sizes = np.bincount(cells.ravel(), minlength=feature_count * MAX_BINS).reshape(feature_count, MAX_BINS)
    listed_per_row = feature_count - bin_sizes.max(1).sum() / sample.shape[1]

    if LISTED_CELL_COST * listed_per_row + LIST_COST < feature_count * (2 if width == 4 else 1):
        default_bins, row_starts = bin_sizes.argmax(1), np.zeros(row_count + 1, np.int64)
        for column, default_bin in zip(matrix.codes, default_bins.astype(np.uint8), strict=True):
            row_starts[1:] += column != default_bin
        row_starts = (row_starts + -row_starts % LIST_STEP).cumsum()
        lists = empty._replace(
            default_bins=default_bins, cells=np.empty(row_starts[-1], np.uint32), row_starts=row_starts
        )
        list_cells(matrix.codes, groups, width, lists, np.empty(ROW_CHUNK_SIZE, np.int64))
        return lists

    group_starts = (groups.sizes.cumsum() - groups.sizes) * row_count
    codes = allocate_aligned(int(groups.sizes.sum()) * row_count, dtype=np.uint8)

    def interleave_rows(rows: slice) -> None:
        for features, start, size in zip(groups.features, group_starts, groups.sizes, strict=True):
            group_codes = codes[start : start + size * row_count].reshape(row_count, size)
            interleave_codes(matrix.codes, features, rows.start, group_codes[rows])

    parallel_for_static(interleave_rows, row_count, threads)
    return empty._replace(codes=codes, group_starts=group_starts)


@kernel
def interleave_codes(codes: Array, features: Array, first_row: int, group_codes: Array) -> None:
    for start in range(0, len(group_codes), ROW_CHUNK_SIZE):
        chunk = group_codes[start : start + ROW_CHUNK_SIZE]
        for position, feature in enumerate(features):
            if feature >= 0:
                column = codes[feature, first_row + start :]
                for i in range(len(chunk)):
                    chunk[i, position] = column[i]


@kernel
def list_cells(codes: Array, groups: FeatureGroups, width: int, lists: RowCodes, cursors: Array) -> None:
    padding = get_cell(groups, width, 0, 0) + lists.default_bins[0] * GROUP_SIZE
    for index in range(len(lists.cells)):
        lists.cells[index] = padding
    for start in range(0, codes.shape[1], ROW_CHUNK_SIZE):
        row_count = min(ROW_CHUNK_SIZE, codes.shape[1] - start)
        for i in range(row_count):
            cursors[i] = lists.row_starts[start + i]
        for feature, default_bin in enumerate(lists.default_bins):
            column, first_cell = codes[feature, start:], get_cell(groups, width, feature, 0)
            for i in range(row_count):
                if column[i] != default_bin:
                    lists.cells[cursors[i]] = first_cell + np.int64(column[i]) * GROUP_SIZE
                    cursors[i] += 1
