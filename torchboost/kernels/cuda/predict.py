"""Prediction kernels, which evaluate step functions by binary search, and trees by traversal.

Each program accumulates a tile of ROWS x OUTPUTS scores, adding the terms in the same order as the other backends.
The kernels' parameters are named after the fields of `PackedSteps` and `PackedForest`.
"""

from collections.abc import Callable
from itertools import accumulate
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from torchboost.kernels import prediction_tables
from torchboost.kernels.backend import StepSum, TreeMedian, TreeSum
from torchboost.kernels.cuda.binning import transpose
from torchboost.kernels.cuda.runtime import launch
from torchboost.kernels.prediction_tables import PackedForest, PackedSteps
from torchboost.kernels.reference.predict import create_sorting_median

BLOCK_ROWS = 512  # with one output. Each thread has several rows, whose loads hide each other's latency
BLOCK_OUTPUTS = 16
WARP_COUNT = 4

# The loads of a warp's rows that test the same feature coalesce only if `x` is transposed first. That pays off with
# enough rows, and enough traversal steps per feature.
MIN_TRANSPOSED_ROWS = 2**14
MIN_STEPS_PER_FEATURE = 2
TRANSPOSE_CHUNK_SIZE = 2**28  # cells

NO_SUBSET = tl.constexpr(prediction_tables.NO_SUBSET)
SUBSET_BITS = tl.constexpr(prediction_tables.SUBSET_BITS)


def create_step_sum(steps: PackedSteps[Tensor]) -> StepSum:
    return bind_kernel(sum_step_functions, steps._asdict(), len(steps.bias), function_count=len(steps.features))


def create_tree_sum(forest: PackedForest[Tensor]) -> TreeSum:
    predict = bind_kernel(sum_trees, forest._asdict(), forest.leaf_values.shape[1], HAS_SUBSETS=len(forest.subsets) > 0)
    cumulative_depths = [0, *accumulate(forest.depths.tolist())]

    def predict_range(x: Tensor, trees: range, bias: Tensor) -> Tensor:
        arguments = {"first_tree": trees.start, "end_tree": trees.stop, "bias": bias.contiguous()}
        step_count = cumulative_depths[trees.stop] - cumulative_depths[trees.start]
        if len(x) < MIN_TRANSPOSED_ROWS or step_count < MIN_STEPS_PER_FEATURE * x.shape[1]:
            return predict(x, **arguments)
        scores = [predict(transpose(chunk).T, **arguments) for chunk in x.split(TRANSPOSE_CHUNK_SIZE // x.shape[1])]
        return torch.cat(scores) if len(scores) > 1 else scores[0]

    return predict_range


def create_tree_median(forest: PackedForest[Tensor], estimator_weights: Tensor) -> TreeMedian:
    return create_sorting_median(create_tree_sum(forest), estimator_weights)


def find_leaves(x: Tensor, forest: PackedForest[Tensor], trees: range) -> Tensor:
    """Return a (trees, rows) int32 tensor of indices into `forest.leaf_values`."""
    leaves = forest.value_index.new_empty(len(trees), len(x))
    arguments = forest._asdict() | get_input_arguments(x)
    arguments |= {"leaves": leaves, "first_tree": trees.start, "tree_count": len(trees)}
    arguments |= {"HAS_SUBSETS": len(forest.subsets) > 0, "ROWS": BLOCK_ROWS}
    launch.launch(write_leaves, (triton.cdiv(len(x), BLOCK_ROWS) * len(trees),), arguments, WARP_COUNT, x.device)
    return leaves


def bind_kernel(kernel: Any, tables: dict[str, Tensor], output_count: int, **constants: int) -> Callable[..., Tensor]:
    """Return a function that launches `kernel` on `x` with a model's `tables`, and returns the scores."""
    block_outputs = min(BLOCK_OUTPUTS, triton.next_power_of_2(output_count))
    block_rows = max(BLOCK_ROWS // 4, BLOCK_ROWS // block_outputs)
    bound_arguments: dict[str, Any] = {name: table.contiguous() for name, table in tables.items()}
    bound_arguments |= constants | {"output_count": output_count, "ROWS": block_rows, "OUTPUTS": block_outputs}

    def predict(x: Tensor, **call_arguments: Any) -> Tensor:
        row_count = x.shape[0]
        scores = x.new_empty(row_count, output_count, dtype=torch.float64)
        if row_count:
            arguments = bound_arguments | get_input_arguments(x) | {"scores": scores} | call_arguments
            grid = triton.cdiv(row_count, block_rows), triton.cdiv(output_count, block_outputs)
            launch.launch(kernel, grid, arguments, WARP_COUNT, x.device)
        return scores

    return predict


def get_input_arguments(x: Tensor) -> dict[str, Any]:
    return {"x": x, "row_count": x.shape[0], "row_stride": x.stride(0), "feature_stride": x.stride(1)}


@triton.jit
def get_score_tile(
    row_count: int, output_count: int, ROWS: tl.constexpr, OUTPUTS: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """Return this program's row indices and output indices, and the mask of the pairs that are in range."""
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    output = tl.program_id(1) * OUTPUTS + tl.arange(0, OUTPUTS)[None, :]
    return row, output, (row[:, None] < row_count) & (output < output_count)


@triton.jit(do_not_specialize=["function_count"])
def sum_step_functions(
    x: tl.tensor, scores: tl.tensor, bias: tl.tensor, features: tl.tensor, offsets: tl.tensor, thresholds: tl.tensor,
    values: tl.tensor, row_count: int, output_count: int, function_count: int, row_stride: int, feature_stride: int,
    ROWS: tl.constexpr, OUTPUTS: tl.constexpr,
) -> None:  # fmt: skip
    row, output, in_range = get_score_tile(row_count, output_count, ROWS, OUTPUTS)
    total = tl.broadcast_to(tl.load(bias + output, output < output_count, 0.0), ROWS, OUTPUTS)
    k = 0
    while k < function_count:
        x_value = tl.load(x + row * row_stride + tl.load(features + k) * feature_stride, row < row_count, 0)
        start, end = tl.load(offsets + k), tl.load(offsets + k + 1)
        interval = start + tl.zeros([ROWS], tl.int64)
        candidate_count = end - start + 1
        while candidate_count > 1:
            half = candidate_count // 2
            interval += tl.where(x_value > tl.load(thresholds + interval + half - 1), half, 0)
            candidate_count -= half
        interval = tl.where(x_value != x_value, end + 1, interval)
        total += tl.load(values + (2 * k + interval)[:, None] * output_count + output, in_range, 0.0)
        k += 1
    tl.store(scores + row[:, None] * output_count + output, total, in_range)


@triton.jit(do_not_specialize=["first_tree", "end_tree"])  # they change from call to call
def sum_trees(
    x: tl.tensor, scores: tl.tensor, roots: tl.tensor, depths: tl.tensor, feature: tl.tensor, threshold: tl.tensor,
    missing_right: tl.tensor, subset: tl.tensor, subsets: tl.tensor, child: tl.tensor, value_index: tl.tensor,
    leaf_values: tl.tensor, bias: tl.tensor, row_count: int, output_count: int, first_tree: int, end_tree: int,
    row_stride: int, feature_stride: int, HAS_SUBSETS: tl.constexpr, ROWS: tl.constexpr, OUTPUTS: tl.constexpr,
) -> None:  # fmt: skip
    row, output, in_range = get_score_tile(row_count, output_count, ROWS, OUTPUTS)
    total = tl.broadcast_to(tl.load(bias + output, output < output_count, 0.0), ROWS, OUTPUTS)
    tree = first_tree
    while tree < end_tree:
        conditions = feature, threshold, missing_right, subset, subsets
        node = traverse_tree(
            x + row * row_stride, row < row_count, feature_stride, tree, roots, depths, child, conditions, HAS_SUBSETS
        )
        leaf = tl.load(value_index + node).to(tl.int64)
        total += tl.load(leaf_values + leaf[:, None] * output_count + output, in_range, 0.0)
        tree += 1
    tl.store(scores + row[:, None] * output_count + output, total, in_range)


@triton.jit(do_not_specialize=["row_count", "first_tree", "tree_count", "row_stride"])
def write_leaves(
    x: tl.tensor, leaves: tl.tensor, roots: tl.tensor, depths: tl.tensor, feature: tl.tensor, threshold: tl.tensor,
    missing_right: tl.tensor, subset: tl.tensor, subsets: tl.tensor, child: tl.tensor, value_index: tl.tensor,
    row_count: int, first_tree: int, tree_count: int, row_stride: int, feature_stride: int, HAS_SUBSETS: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:  # fmt: skip
    """Run one program per block of rows and tree. Consecutive programs share rows, and therefore cache lines."""
    program = tl.program_id(0).to(tl.int64)
    tree_offset = program % tree_count
    row = program // tree_count * ROWS + tl.arange(0, ROWS)
    conditions = feature, threshold, missing_right, subset, subsets
    tree = first_tree + tree_offset
    node = traverse_tree(
        x + row * row_stride, row < row_count, feature_stride, tree, roots, depths, child, conditions, HAS_SUBSETS
    )
    tl.store(leaves + tree_offset * row_count + row, tl.load(value_index + node), row < row_count)


@triton.jit
def traverse_tree(
    row_pointers: tl.tensor, in_range: tl.tensor, feature_stride: int, tree: tl.tensor, roots: tl.tensor,
    depths: tl.tensor, child: tl.tensor, conditions: tl.tuple, HAS_SUBSETS: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Return the leaf node that each row reaches in `tree`."""
    feature, threshold, missing_right, subset, subsets = conditions
    node = tl.load(roots + tree).to(tl.int32) + tl.zeros(row_pointers.shape, tl.int32)
    remaining_steps = tl.load(depths + tree)
    while remaining_steps > 0:
        value = tl.load(row_pointers + tl.load(feature + node).to(tl.int64) * feature_stride, in_range, 0)
        is_missing = value != value
        is_right = value > tl.load(threshold + node)
        if HAS_SUBSETS:
            subset_index = tl.load(subset + node).to(tl.int64)
            is_categorical = (subset_index != NO_SUBSET) & ~is_missing
            category = tl.where(is_categorical, value, 0).to(tl.int64) & (SUBSET_BITS - 1)
            byte_pointer = subsets + subset_index * (SUBSET_BITS // 8) + (category >> 3)
            byte = tl.load(byte_pointer, is_categorical, 0).to(tl.int64)
            is_right = tl.where(is_categorical, (byte >> (category & 7)) & 1 == 0, is_right)
        is_right |= tl.load(missing_right + node, is_missing, 0)  # both tests above are false for NaN
        node = tl.load(child + node) + is_right.to(tl.int32)
        remaining_steps -= 1
    return node
