"""Applies stumps to the margins of an evaluation set, and computes the metrics after each stump."""

import numpy as np
import torch
from torch import Tensor

from torchboost.kernels.backend import MAX_LOG_LOSS
from torchboost.kernels.cpu.predict.blocks import BLOCK_ROWS, copy_column
from torchboost.kernels.cpu.predict.trees import get_split_condition, goes_right
from torchboost.kernels.cpu.runtime import scalar_math
from torchboost.kernels.cpu.runtime.compiler import Array, get_numpy_views, kernel
from torchboost.kernels.cpu.runtime.intrinsics import add_reassociated
from torchboost.kernels.cpu.runtime.parallel import choose_thread_count, parallel_for_static
from torchboost.kernels.prediction_tables import PackedForest, get_stump_values

# The thread count ignores the number of stumps, so that the rounding of the sums does not depend on the batch size.
MIN_ROWS_PER_THREAD = 2**12
ERROR_COLUMN, EXP_LOSS_COLUMN, LOG_LOSS_COLUMN = range(3)


def track_stumps(
    x: Tensor,
    signs: Tensor,
    sample_weights: Tensor,
    margins: Tensor,
    stumps: PackedForest[Tensor],
    with_log_loss: bool = False,
) -> Tensor:
    arrays = [tensor.numpy() for tensor in (x, signs, sample_weights, margins, get_stump_values(stumps))]

    def process_chunk(chunk: slice) -> Array:
        metric_sums = np.zeros((len(stumps.roots), 3 if with_log_loss else 2))
        column = np.empty(BLOCK_ROWS, arrays[0].dtype)
        apply_stumps(chunk.start, chunk.stop, metric_sums, get_numpy_views(stumps), column, *arrays)
        return metric_sums

    chunk_sums = parallel_for_static(process_chunk, len(x), choose_thread_count(len(x), MIN_ROWS_PER_THREAD))
    return torch.from_numpy(np.sum(chunk_sums, axis=0))


@kernel
def apply_stumps(
    start: int, end: int, metric_sums: Array, stumps: PackedForest[Array], column: Array,
    x: Array, signs: Array, sample_weights: Array, margins: Array, leaf_values: Array,
) -> None:  # fmt: skip
    """Update the `margins` of rows `start` to `end`, and add to each stump's `metric_sums`. `column` is scratch."""
    for block_start in range(start, end, BLOCK_ROWS):
        block_margins = margins[block_start : min(end, block_start + BLOCK_ROWS)]
        y = signs[block_start:]
        weights = sample_weights[block_start:]
        for stump in range(len(stumps.roots)):
            root = stumps.roots[stump]
            left_value, right_value = leaf_values[stump, 0, 0], leaf_values[stump, 1, 0]
            condition = get_split_condition(stumps, root)
            copy_column(x[block_start : block_start + len(block_margins), stumps.feature[root]], column)
            for i in range(len(block_margins)):
                block_margins[i] += y[i] * (
                    right_value if goes_right(condition, stumps.subsets, column[i]) else left_value
                )

            error = exp_loss = 0.0
            for i in range(len(block_margins)):
                error = add_reassociated(error, weights[i] * (block_margins[i] <= 0))
                exp_loss = add_reassociated(exp_loss, weights[i] * scalar_math.exp(-block_margins[i]))
            metric_sums[stump, ERROR_COLUMN] += error
            metric_sums[stump, EXP_LOSS_COLUMN] += exp_loss
            if metric_sums.shape[1] > LOG_LOSS_COLUMN:
                log_loss = 0.0
                for i in range(len(block_margins)):
                    inverse_probability = 1 + scalar_math.exp(scalar_math.minimum(-2 * block_margins[i], MAX_LOG_LOSS))
                    log_loss = add_reassociated(log_loss, weights[i] * scalar_math.log(inverse_probability))
                metric_sums[stump, LOG_LOSS_COLUMN] += log_loss
