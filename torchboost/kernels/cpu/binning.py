"""Binning for histogram-based trees: sorts a sample of each feature, and assigns values to bins."""

import numpy as np
import torch
from torch import Tensor

from torchboost.kernels.cpu.predict.blocks import copy_column
from torchboost.kernels.cpu.predict.step_functions import search_thresholds
from torchboost.kernels.cpu.runtime.compiler import Array, kernel
from torchboost.kernels.cpu.runtime.parallel import choose_thread_count, parallel_for_dynamic

BLOCK_ROWS = 512
MIN_CELLS_PER_THREAD = 2**16
CONVERSION_CHUNK_SIZE = 2**20  # cells that are gathered and converted to the thresholds' dtype in one batch


def sort_features(values: Tensor) -> Tensor:
    values.numpy().sort(axis=1)  # many times faster than torch's sort
    return values


def assign_bins(x: Tensor, rows: Tensor, thresholds: Tensor, missing_bins: Tensor) -> Tensor:
    codes = np.empty((x.shape[1], len(rows)), np.uint8)
    threshold_counts = (thresholds < thresholds[:, -1:]).sum(1).numpy() + 1  # the padding repeats the last threshold
    bin_tables = thresholds.numpy(), threshold_counts, missing_bins.numpy()
    batch_size = max(BLOCK_ROWS, CONVERSION_CHUNK_SIZE // x.shape[1])

    def assign_chunk(chunk: slice) -> None:
        column = np.empty(BLOCK_ROWS, thresholds.numpy().dtype)
        bins = np.empty(BLOCK_ROWS, np.uint32)
        for start in range(chunk.start, chunk.stop, batch_size):
            batch = x.index_select(0, rows[start : min(chunk.stop, start + batch_size)]).to(thresholds.dtype)
            write_bin_codes(batch.contiguous().numpy(), *bin_tables, column, bins, codes, start)

    thread_count = choose_thread_count(codes.size, MIN_CELLS_PER_THREAD)
    parallel_for_dynamic(assign_chunk, len(rows), min(batch_size, -(-len(rows) // thread_count)), thread_count)
    return torch.from_numpy(codes)


@kernel
def write_bin_codes(
    x: Array, thresholds: Array, threshold_counts: Array, missing_bins: Array, column: Array, bins: Array, codes: Array,
    first_row: int,
) -> None:  # fmt: skip
    """Write the bins of `x` to `codes`, from row `first_row` on. `column` and `bins` are scratch arrays."""
    for block_start in range(0, len(x), BLOCK_ROWS):
        block = x[block_start : block_start + BLOCK_ROWS]
        for feature in range(x.shape[1]):
            copy_column(block[:, feature], column)
            search_thresholds(thresholds[feature, : threshold_counts[feature]], column[: len(block)], bins)
            block_codes = codes[feature, first_row + block_start :]
            missing_bin = missing_bins[feature]
            for i in range(len(block)):
                block_codes[i] = bins[i] if column[i] == column[i] else missing_bin
