"""Predicts with a `PackedForest`: the sum of the trees' leaf values, or their weighted median.

Two kernels find the leaves. `predict_by_traversal` moves each row down each tree. `predict_vectorized` evaluates every
split for every row of a block with SIMD instructions, which is faster for shallow trees.
"""

from collections.abc import Callable
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from torch import Tensor

from torchboost.kernels.backend import TreeMedian, TreeSum
from torchboost.kernels.cpu.predict.blocks import (
    BLOCK_ROWS,
    add_table_rows,
    copy_column,
    copy_to_numpy,
    run_prediction_kernel,
    set_bias,
)
from torchboost.kernels.cpu.predict.medians import (
    MedianWorkspace,
    create_median_workspace,
    gather_ranks,
    select_medians,
)
from torchboost.kernels.cpu.runtime.compiler import Array, inlined, kernel
from torchboost.kernels.cpu.runtime.intrinsics import broadcast_to_vector, get_element_pointer
from torchboost.kernels.prediction_tables import NO_SUBSET, SUBSET_BITS, PackedForest

MAX_VECTORIZED_NODES = 256  # per tree, so that a node index fits a byte
# The number of splits that the vectorized kernel evaluates for a row in the time of one traversal step.
SPLITS_PER_TRAVERSAL_STEP = 16 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 6
COLUMN_STRIDE = BLOCK_ROWS + 16  # not a power of two, which would map all columns to a few cache sets
VECTOR_ROWS = 64
NODE_VECTOR = ir.VectorType(cgutils.int8_t, VECTOR_ROWS)


def create_tree_sum(forest: PackedForest[Tensor]) -> TreeSum:
    predict = create_forest_predictor(forest)
    return lambda x, trees, bias: predict(x, trees, bias.numpy(), None)


def create_tree_median(forest: PackedForest[Tensor], estimator_weights: Tensor) -> TreeMedian:
    # With the leaf values sorted, a leaf's index in them is also its rank.
    sorted_values, order = forest.leaf_values.sort(0)
    rank_of_node = order[:, 0].argsort().int()[forest.value_index]
    predict = create_forest_predictor(forest._replace(value_index=rank_of_node, leaf_values=sorted_values))
    weights = estimator_weights.numpy().copy()
    return lambda x: predict(x, range(len(weights)), np.zeros(1), weights)


def create_forest_predictor(forest: PackedForest[Tensor]) -> Callable[[Tensor, range, Array, Array | None], Tensor]:
    """Return a function that sums a range of trees, or computes their median if it is given `estimator_weights`."""
    arrays = copy_to_numpy(forest)
    cumulative_depths = [0, *accumulate(forest.depths.tolist())]
    node_counts = np.diff(arrays.roots, append=len(arrays.child))
    split_count = node_counts.sum() // 2
    can_vectorize = (
        node_counts.max(initial=0) <= MAX_VECTORIZED_NODES
        and split_count <= SPLITS_PER_TRAVERSAL_STEP * cumulative_depths[-1]
        and not len(arrays.subsets)
    )

    def predict(x: Tensor, trees: range, bias: Array, estimator_weights: Array | None) -> Tensor:
        values = x.numpy()
        row_count, feature_count = values.shape
        step_count = cumulative_depths[trees.stop] - cumulative_depths[trees.start]
        # The vectorized kernel first copies every column, which pays off only if the trees take enough steps.
        is_vectorized = can_vectorize and row_count >= BLOCK_ROWS and 2 * feature_count <= step_count

        def create_arguments() -> tuple[Any, ...]:
            median_workspace = None
            if estimator_weights is not None:
                median_workspace = create_median_workspace(estimator_weights, min(row_count, BLOCK_ROWS))
            shared_arguments = arrays, bias, trees.start, trees.stop, median_workspace
            if is_vectorized:
                columns = np.empty((feature_count, COLUMN_STRIDE), values.dtype)
                return columns, np.empty(BLOCK_ROWS, np.uint8), *shared_arguments
            return np.empty(BLOCK_ROWS, np.uint32), *shared_arguments

        prediction_kernel = predict_vectorized if is_vectorized else predict_by_traversal
        return run_prediction_kernel(prediction_kernel, values, len(bias), step_count, create_arguments)

    return predict


@kernel
def predict_by_traversal(
    x: Array, start: int, end: int, scores: Array, nodes: Array,
    forest: PackedForest[Array], bias: Array, first_tree: int, end_tree: int, median_workspace: MedianWorkspace | None,
) -> None:  # fmt: skip
    """Write the `scores` of rows `start` to `end`. `nodes` is scratch space for each row's current node."""
    use_full_conditions = len(forest.subsets) > 0  # it also becomes true at the first NaN
    for block_start in range(start, end, BLOCK_ROWS):
        rows = x[block_start:]
        block_scores = scores[block_start : min(end, block_start + BLOCK_ROWS)]
        set_bias(block_scores, bias)
        for tree in range(first_tree, end_tree):
            if not use_full_conditions:
                use_full_conditions = traverse_tree(rows, forest, tree, nodes[: len(block_scores)], False)
            if use_full_conditions:
                traverse_tree(rows, forest, tree, nodes[: len(block_scores)], True)
            accumulate_leaves(block_scores, forest, tree, nodes, forest.value_index, median_workspace)
        if median_workspace is not None:
            select_medians(block_scores, forest.leaf_values, median_workspace)


@inlined
def traverse_tree(rows: Array, forest: PackedForest[Array], tree: int, nodes: Array, use_full_conditions: bool) -> bool:
    """Write each row's leaf to `nodes`, and return whether a tested value was NaN.

    Unless `use_full_conditions` is true, it only compares thresholds, which is wrong for NaN and categorical splits.
    """
    found_nan = False
    for i in range(len(nodes)):
        nodes[i] = forest.roots[tree]
    for _ in range(forest.depths[tree]):  # the rows advance in lockstep, which hides the latency of dependent loads
        for i in range(len(nodes)):
            node = nodes[i]
            value = rows[i, np.uint32(forest.feature[node])]
            if use_full_conditions:
                is_right = goes_right(get_split_condition(forest, node), forest.subsets, value)
            else:
                is_right = value > forest.threshold[node]
            nodes[i] = forest.child[node] + is_right
            found_nan |= value != value
    return found_nan


@inlined
def get_split_condition(forest: PackedForest[Array], node: int) -> tuple[float, bool, int]:
    return forest.threshold[node], forest.missing_right[node], forest.subset[node]


@inlined
def goes_right(condition: tuple[float, bool, int], bitsets: Array, value: float) -> bool:
    """Return whether `value` goes to the right child of a node with the given split `condition`."""
    threshold, missing_right, bitset_index = condition
    is_missing = value != value
    is_right = value > threshold
    if bitset_index != NO_SUBSET:
        category = int(0 if is_missing else value) & SUBSET_BITS - 1
        is_right = (bitsets[bitset_index, category >> 3] >> (category & 7) & 1 == 0) & (not is_missing)
    return is_right | is_missing & missing_right


@inlined
def accumulate_leaves(
    scores: Array, forest: PackedForest[Array], tree: int, nodes: Array, leaf_of_node: Array,
    median_workspace: MedianWorkspace | None,
) -> None:  # fmt: skip
    """Add the leaf values of `nodes` to `scores`, or store their ranks if there is a `median_workspace`."""
    if median_workspace is None:
        add_table_rows(scores, forest.leaf_values, nodes, leaf_of_node)
    else:
        gather_ranks(median_workspace.ranks[tree, : len(scores)], nodes, leaf_of_node)


@kernel
def predict_vectorized(
    x: Array, start: int, end: int, scores: Array, columns: Array, nodes: Array,
    forest: PackedForest[Array], bias: Array, first_tree: int, end_tree: int, median_workspace: MedianWorkspace | None,
) -> None:  # fmt: skip
    """Write the `scores` of rows `start` to `end`, visiting each tree's nodes in order and moving the rows at each.

    `columns` is scratch space for the transposed block, and `nodes` for each row's node, relative to the root.
    """
    for block_start in range(start, end, BLOCK_ROWS):
        block_scores = scores[block_start : min(end, block_start + BLOCK_ROWS)]
        set_bias(block_scores, bias)
        for feature in range(len(columns)):
            copy_column(x[block_start : block_start + len(block_scores), feature], columns[feature])
        for tree in range(first_tree, end_tree):
            root = forest.roots[tree]
            for i in range(BLOCK_ROWS):
                nodes[i] = 0
            end_node = forest.roots[tree + 1] if tree + 1 < len(forest.roots) else len(forest.child)
            for node in range(root, end_node):
                column = columns[np.uint32(forest.feature[node])]
                threshold = forest.threshold[node]
                left_child = forest.child[node]
                if forest.missing_right[node]:
                    for i in range(0, BLOCK_ROWS, VECTOR_ROWS):
                        apply_split_missing_right(nodes, i, column, threshold, node - root, left_child - root)
                elif left_child != node:
                    for i in range(0, BLOCK_ROWS, VECTOR_ROWS):
                        apply_split_missing_left(nodes, i, column, threshold, node - root, left_child - root)
            accumulate_leaves(block_scores, forest, tree, nodes, forest.value_index[root:], median_workspace)
        if median_workspace is not None:
            select_medians(block_scores, forest.leaf_values, median_workspace)


def create_split_intrinsic(missing_right: bool) -> Any:
    """Return a SIMD intrinsic that applies a split to the VECTOR_ROWS rows from index `i` on.

    Each row whose entry in `nodes` equals `node` gets `left_child`, plus 1 if its value in `column` is above
    `threshold`. NaN counts as above the threshold if `missing_right` is true.
    """

    def get_signature(_: Any, nodes: Any, i: Any, column: Any, threshold: Any, node: Any, left_child: Any) -> Any:
        def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            thresholds, split_nodes, left_children = (
                broadcast_to_vector(builder, scalar, VECTOR_ROWS) for scalar in arguments[3:]
            )
            nodes_pointer = get_element_pointer(context, builder, signature, arguments)
            nodes_pointer = builder.bitcast(nodes_pointer, NODE_VECTOR.as_pointer())
            values_pointer = builder.gep(
                context.make_array(column)(context, builder, arguments[2]).data, [arguments[1]]
            )
            values = builder.load(builder.bitcast(values_pointer, thresholds.type.as_pointer()), align=1)
            if not isinstance(column.dtype, types.Float):
                is_right = builder.icmp_signed(">", values, thresholds)
            elif missing_right:
                is_right = builder.fcmp_unordered(">", values, thresholds)
            else:
                is_right = builder.fcmp_ordered(">", values, thresholds)
            current_nodes = builder.load(nodes_pointer, align=1)
            children = builder.sub(left_children, builder.sext(is_right, NODE_VECTOR))  # true extends to −1
            is_at_split = builder.icmp_unsigned("==", current_nodes, split_nodes)
            builder.store(builder.select(is_at_split, children, current_nodes), nodes_pointer, align=1)

        return types.void(nodes, types.int64, column, column.dtype, types.uint8, types.uint8), codegen

    return intrinsic(get_signature)


apply_split_missing_left = create_split_intrinsic(missing_right=False)
apply_split_missing_right = create_split_intrinsic(missing_right=True)
