"""Exact Shapley values of a `PackedForest`, computed leaf by leaf.

A row reaches a leaf if it satisfies every split condition on the path to that leaf. The leaf's contribution to the
row's Shapley values therefore depends only on the row's *failure mask*, which has one bit for each distinct feature on
the path. The bit is set if the row fails a condition on that feature.

Without background rows the values are path-dependent, as in TreeSHAP: an absent feature follows both branches in
proportion to their training rows. With background rows they are interventional.
"""

import math
from typing import NamedTuple

import numpy as np

from torchboost.kernels.cpu.predict.trees import get_split_condition, goes_right
from torchboost.kernels.cpu.runtime.compiler import Array, helper, kernel
from torchboost.kernels.cpu.runtime.parallel import choose_thread_count, parallel_for_dynamic
from torchboost.kernels.prediction_tables import PackedForest

BLOCK_ROWS = 512
MIN_WORK_PER_THREAD = 2**15  # leaves times rows
NO_PARENT = -1


class ShapleyTables(NamedTuple):
    """Lookup tables that all rows share. Row d of the quadrature tables is for a path with d distinct features."""

    parents: Array  # (nodes,) int64: NO_PARENT for a root
    row_counts: Array  # (nodes,) float64: the training rows that reached the node
    quadrature_points: Array  # (depth + 1, depth + 1) float64: the ⌈d/2⌉ Gauss–Legendre points in (0, 1)
    quadrature_weights: Array  # (depth + 1, depth + 1) float64
    coalition_weights: Array  # (depth + 1, depth + 1) float64: entry (a, b) is (a − 1)!·b! / (a + b)!


class LeafPath(NamedTuple):
    """One thread's scratch space for the path to one leaf, and for one block of rows."""

    features: Array  # (depth,) int64: the distinct features on the path
    covers: Array  # (depth,) float64: the fraction of the training rows that each feature's conditions let through
    masks: Array  # (rows,) int64: the failure masks
    background_masks: Array  # (background rows,) int64: the failure masks, which are then deduplicated in place
    background_counts: Array  # (background rows,) int64: the number of rows with each distinct mask
    products: Array  # (rows,) float64
    contributions: Array  # (depth, rows) float64: each feature's Shapley value for a leaf value of 1


def compute_shapley_values(
    forest: PackedForest[Array], row_counts: Array, columns: Array, background: Array
) -> tuple[Array, Array]:
    """Return the Shapley values, of shape (features, outputs, rows), and the forest's expected value for each output.

    `columns` and `background` have shape (features, rows), and `background` may have no rows. `row_counts` is the
    number of training rows at each node.
    """
    feature_count, row_count = columns.shape
    output_count = forest.leaf_values.shape[1]
    depth = int(forest.depths.max())
    tables = create_shapley_tables(forest, row_counts, depth)
    shapley_values = np.zeros((feature_count, output_count, row_count))
    expected_values = np.zeros(output_count)

    def explain_chunk(chunk: slice) -> None:
        for first_row in range(chunk.start, chunk.stop, BLOCK_ROWS):
            path = create_leaf_path(depth, min(BLOCK_ROWS, chunk.stop - first_row), background.shape[1])
            # The expected values do not depend on the rows, so only the first block computes them.
            block_expected = expected_values if first_row == 0 else expected_values[:0]
            add_leaf_contributions(forest, tables, columns, background, first_row, path, shapley_values, block_expected)

    leaf_count = len(forest.child) // 2
    thread_count = choose_thread_count(row_count * leaf_count, MIN_WORK_PER_THREAD)
    parallel_for_dynamic(explain_chunk, row_count, min(BLOCK_ROWS, -(-row_count // thread_count)), thread_count)
    return shapley_values, expected_values


def create_leaf_path(depth: int, row_count: int, background_count: int) -> LeafPath:
    return LeafPath(
        features=np.empty(depth, np.int64),
        covers=np.empty(depth),
        masks=np.empty(row_count, np.int64),
        background_masks=np.empty(background_count, np.int64),
        background_counts=np.empty(background_count, np.int64),
        products=np.empty(row_count),
        contributions=np.empty((depth, row_count)),
    )


def create_shapley_tables(forest: PackedForest[Array], row_counts: Array, depth: int) -> ShapleyTables:
    node_count = len(row_counts)
    split_nodes = np.flatnonzero(forest.child != np.arange(node_count))
    left_children = forest.child[split_nodes]
    parents = np.full(node_count, NO_PARENT)
    parents[left_children] = parents[left_children + 1] = split_nodes

    quadrature_points, quadrature_weights, coalition_weights = np.zeros((3, depth + 1, depth + 1))
    for d in range(1, depth + 1):
        points, weights = np.polynomial.legendre.leggauss((d + 1) // 2)
        quadrature_points[d, : len(points)] = (points + 1) / 2
        quadrature_weights[d, : len(points)] = weights / 2
        coalition_weights[d] = [1 / (d * math.comb(d + b, d)) for b in range(depth + 1)]
    return ShapleyTables(
        parents, row_counts.astype(np.float64), quadrature_points, quadrature_weights, coalition_weights
    )


@kernel
def add_leaf_contributions(
    forest: PackedForest[Array], tables: ShapleyTables, columns: Array, background: Array, first_row: int,
    path: LeafPath, shapley_values: Array, expected_values: Array,
) -> None:  # fmt: skip
    """Add every leaf's contribution to the `shapley_values` of the block of rows that starts at `first_row`."""
    for leaf in range(len(forest.child)):
        if forest.child[leaf] != leaf:
            continue
        trace_path(forest, tables, leaf, background, 0, path, path.background_masks)
        path_length = trace_path(forest, tables, leaf, columns, first_row, path, path.masks)
        for k in range(path_length):
            for i in range(len(path.masks)):
                path.contributions[k, i] = 0.0
        if len(path.background_masks):
            leaf_fraction = compute_interventional_contributions(tables, path, path_length)
        else:
            leaf_fraction = compute_path_dependent_contributions(tables, path, path_length)

        leaf_values = forest.leaf_values[forest.value_index[leaf]]
        for output in range(len(expected_values)):
            expected_values[output] += leaf_fraction * leaf_values[output]
        for k in range(path_length):
            for output in range(len(leaf_values)):
                feature_values = shapley_values[path.features[k], output, first_row:]
                contributions = path.contributions[k]
                leaf_value = leaf_values[output]
                for i in range(len(contributions)):
                    feature_values[i] += leaf_value * contributions[i]


@helper
def trace_path(
    forest: PackedForest[Array], tables: ShapleyTables, node: int, columns: Array, first_row: int, path: LeafPath,
    masks: Array,
) -> int:  # fmt: skip
    """Go from the leaf `node` to the root, filling in `path.features`, `path.covers` and the rows' failure `masks`.

    Returns the number of distinct features on the path.
    """
    path_length = 0
    for i in range(len(masks)):
        masks[i] = 0
    while tables.parents[node] != NO_PARENT:
        parent = tables.parents[node]
        k = 0
        while k < path_length and path.features[k] != forest.feature[parent]:
            k += 1
        if k == path_length:
            path.features[k] = forest.feature[parent]
            path.covers[k] = 1.0
            path_length += 1
        path.covers[k] *= tables.row_counts[node] / tables.row_counts[parent]

        column = columns[path.features[k], first_row:]
        condition = get_split_condition(forest, parent)
        is_right_child = node != forest.child[parent]
        for i in range(len(masks)):
            masks[i] |= np.int64(goes_right(condition, forest.subsets, column[i]) != is_right_child) << k
        node = parent
    return path_length


@helper
def compute_path_dependent_contributions(tables: ShapleyTables, path: LeafPath, path_length: int) -> float:
    """Fill in `path.contributions`, and return the fraction of the training rows that reach the leaf.

    Let pⱼ be 1 if a row passes the conditions on feature j and 0 otherwise, and let cⱼ be that feature's cover. Feature
    k contributes (pₖ − cₖ)·∫₀¹ ∏ (t·pⱼ + (1 − t)·cⱼ) dt, where the product is over j ≠ k. The integrand is a
    polynomial, which the quadrature integrates exactly.
    """
    masks, products = path.masks, path.products
    for point in range((path_length + 1) // 2):
        t = tables.quadrature_points[path_length, point]
        for i in range(len(masks)):
            products[i] = tables.quadrature_weights[path_length, point]
        for k in range(path_length):
            fail_factor = (1 - t) * path.covers[k]
            for i in range(len(masks)):
                products[i] *= fail_factor if masks[i] >> k & 1 else t + fail_factor
        for k in range(path_length):
            # These ratios replace feature k's factor in the product by pₖ − cₖ.
            contributions = path.contributions[k]
            fail_ratio = -1 / (1 - t)
            pass_ratio = (1 - path.covers[k]) / (t + (1 - t) * path.covers[k])
            for i in range(len(masks)):
                contributions[i] += products[i] * (fail_ratio if masks[i] >> k & 1 else pass_ratio)
    leaf_fraction = 1.0
    for k in range(path_length):
        leaf_fraction *= path.covers[k]
    return leaf_fraction


@helper
def compute_interventional_contributions(tables: ShapleyTables, path: LeafPath, path_length: int) -> float:
    """Fill in `path.contributions`, and return the fraction of the background rows that reach the leaf.

    A hybrid of a row and a background row reaches the leaf if it takes each feature from a row that passes on it. So
    the coalition must include the features on which the background row fails, and exclude those on which the row fails.
    """
    background_masks, background_counts = path.background_masks, path.background_counts
    distinct_count = 0
    for background_mask in background_masks:
        m = 0
        while m < distinct_count and background_masks[m] != background_mask:
            m += 1
        if m == distinct_count:
            background_masks[m] = background_mask
            background_counts[m] = 0
            distinct_count += 1
        background_counts[m] += 1

    leaf_fraction = 0.0
    for m in range(distinct_count):
        background_mask = background_masks[m]
        fraction = background_counts[m] / len(background_masks)
        leaf_fraction += fraction * (background_mask == 0)
        for i in range(len(path.masks)):
            mask = path.masks[i]
            if mask & background_mask == 0:
                included_count = excluded_count = 0
                for k in range(path_length):
                    included_count += background_mask >> k & 1
                    excluded_count += mask >> k & 1
                gain = fraction * tables.coalition_weights[included_count, excluded_count]
                loss = fraction * tables.coalition_weights[excluded_count, included_count]
                for k in range(path_length):
                    path.contributions[k, i] += gain * (background_mask >> k & 1) - loss * (mask >> k & 1)
    return leaf_fraction
