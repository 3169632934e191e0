"""Creates a tree's next level, moves the rows into it, and prunes the finished tree."""

import math

import numpy as np

from torchboost.kernels.cpu.runtime.compiler import Array, helper, to_signed
from torchboost.kernels.cpu.runtime.intrinsics import atomic_add
from torchboost.kernels.cpu.trees.state import BLOCK_ROWS, LEVEL, EngineState
from torchboost.kernels.sorted_index import MAX_BINS
from torchboost.kernels.tree_tables import (
    BEST_SCORE,
    FEATURE,
    GAIN,
    INNER_BIN,
    INTERNAL,
    KEPT,
    LEAF,
    LEAF_COUNT,
    LEFT_BINS,
    LEFT_CHILD,
    NO_BIN,
    NODE_COUNT,
    PARENT,
    ROUND,
    ROW_COUNT,
    ROW_START,
)

NO_NODE = -1


@helper
def create_node(nodes: Array, node_scores: Array, node: int, parent: int) -> None:
    for column in range(nodes.shape[1]):
        nodes[node, column] = 0
    nodes[node, PARENT] = parent
    node_scores[node, BEST_SCORE] = node_scores[node, GAIN] = -math.inf


@helper
def split_nodes(state: EngineState, level: int) -> None:
    nodes, node_scores, level_starts = state.workspace.nodes, state.node_scores, state.workspace.level_starts
    start, end = level_starts[level], level_starts[level + 1]
    if start < end and end // 2 + end - start > state.config.max_splits:
        keep_best_splits(nodes[:end], node_scores, state.config.max_splits, state.tournament_tree[: 2 * end])
    node_count = end
    for node in range(start, end):
        if node_scores[node, GAIN] > -math.inf:
            nodes[node, LEFT_CHILD] = node_count
            create_node(nodes, node_scores, node_count, node)
            create_node(nodes, node_scores, node_count + 1, node)
            node_count += 2
    level_starts[level + 2] = node_count
    if start < end and (level == state.config.max_depth - 1 or node_count == end):
        counters = state.workspace.counters
        counters[ROUND] += 1
        counters[NODE_COUNT] = node_count
        counters[LEAF_COUNT] = prune_tree(nodes[:node_count], node_scores)


@helper
def keep_best_splits(nodes: Array, node_scores: Array, max_splits: int, tournament_tree: Array) -> None:
    """Cancel the splits that best-first growth would not reach within `max_splits`. A tie goes to the earlier node.

    Deeper splits can only delay a split, so one that is canceled now would be canceled in the finished tree too.
    """
    for index in range(len(tournament_tree)):
        tournament_tree[index] = NO_NODE
    update_tournament_tree(tournament_tree, node_scores, to_signed(0), to_signed(0))
    for _ in range(max_splits):
        node = tournament_tree[1]
        if node == NO_NODE:
            break
        nodes[node, LEAF] = KEPT
        update_tournament_tree(tournament_tree, node_scores, node, to_signed(NO_NODE))
        left_child = nodes[node, LEFT_CHILD]
        if left_child:
            update_tournament_tree(tournament_tree, node_scores, left_child, left_child)
            update_tournament_tree(tournament_tree, node_scores, left_child + 1, left_child + 1)
    for node in range(len(nodes)):
        if nodes[node, LEAF] != KEPT:
            node_scores[node, GAIN] = -math.inf
        nodes[node, LEAF] = 0


@helper
def update_tournament_tree(tournament_tree: Array, node_scores: Array, node: int, entry_index: int) -> None:
    """Insert `node` into a tournament tree whose winner is at index 1, or remove it if `entry_index` is NO_NODE."""
    index = len(tournament_tree) // 2 + node
    tournament_tree[index] = entry_index
    while index > 1:
        index //= 2
        a, b = tournament_tree[2 * index], tournament_tree[2 * index + 1]
        a_wins = b == NO_NODE or (a != NO_NODE and (node_scores[a, GAIN], b) > (node_scores[b, GAIN], a))
        tournament_tree[index] = a if a_wins else b


@helper
def prune_tree(nodes: Array, node_scores: Array) -> int:
    """Keep the splits on the path from the root to each split with a positive gain. Returns the number of leaves."""
    for node in range(len(nodes) - 1, -1, -1):
        if node_scores[node, GAIN] > 0 or nodes[node, LEAF] == INTERNAL:
            nodes[node, LEAF] = nodes[nodes[node, PARENT], LEAF] = INTERNAL
    leaf_count = 0
    for node in range(len(nodes)):
        if nodes[node, LEAF] == INTERNAL:
            continue
        if node == 0 or nodes[nodes[node, PARENT], LEAF] == INTERNAL:
            nodes[node, LEAF] = leaf_count
            leaf_count += 1
        else:
            nodes[node, LEAF] = nodes[nodes[node, PARENT], LEAF]
    return leaf_count


@helper
def plan_partition(state: EngineState, level: int) -> int:
    """A task is a node and a range of the row indices. Returns the task count."""
    nodes, level_starts, task_count = state.workspace.nodes, state.workspace.level_starts, 0
    for node in range(level_starts[level], level_starts[level + 1]):
        end = nodes[node, ROW_START] + nodes[node, ROW_COUNT]
        for start in range(nodes[node, ROW_START], end, BLOCK_ROWS):
            task = state.tasks[task_count]
            task[0], task[1], task[2] = node, start, min(end, start + BLOCK_ROWS)
            task_count += 1
    return task_count


@helper
def partition_rows(state: EngineState, thread: int, task: int) -> None:
    """A node's segment is filled from both ends, and the atomic cursors end as the children's sizes.

    The order of the rows varies with the threads, which does not affect integer sums.
    """
    workspace, level, node = state.workspace, state.job[LEVEL], state.tasks[task, 0]
    node_fields, rows = workspace.nodes[node], state.rows[level % 2, state.tasks[task, 1] : state.tasks[task, 2]]
    left_child = node_fields[LEFT_CHILD]
    if not left_child:
        set_nodes(workspace.node_of_row, rows, node)
        return

    left_rows, right_rows = state.scratch.rows[thread, 0], state.scratch.rows[thread, 1]
    is_distributed, inner_bin, sides = state.config.is_distributed, node_fields[INNER_BIN], state.scratch.flags[thread]
    column, left_count = state.matrix.codes[0 if is_distributed else node_fields[FEATURE]], 0
    for word in range(MAX_BINS // 64):
        bits, word_sides = node_fields[LEFT_BINS + word], sides[64 * word :]
        for bit in range(64):
            word_sides[bit] = bits >> bit & 1
    if inner_bin == NO_BIN and not is_distributed:
        for i in range(len(rows)):
            row = np.uint32(rows[i])
            left_rows[np.uint64(left_count)] = right_rows[np.uint64(i - left_count)] = row
            left_count += sides[column[row]]
    else:
        for i in range(len(rows)):
            row = np.uint32(rows[i])
            left_rows[np.uint64(left_count)] = right_rows[np.uint64(i - left_count)] = row
            is_flagged = column[row] == inner_bin or is_distributed
            left_count += 1 - to_signed(workspace.goes_right[row]) if is_flagged else to_signed(sides[column[row]])

    right_count, is_last_level = len(rows) - left_count, level == state.config.max_depth - 1
    left_start = node_fields[ROW_START] + atomic_add(workspace.nodes[left_child], ROW_COUNT, left_count)
    right_end = (
        node_fields[ROW_START]
        + node_fields[ROW_COUNT]
        - atomic_add(workspace.nodes[left_child + 1], ROW_COUNT, right_count)
    )
    if is_last_level or len(workspace.goes_right):
        set_nodes(workspace.node_of_row, left_rows[:left_count], left_child)
        set_nodes(workspace.node_of_row, right_rows[:right_count], left_child + 1)
    if not is_last_level:
        copy_rows(left_rows[:left_count], state.rows[1 - level % 2, left_start:])
        copy_rows(right_rows[:right_count], state.rows[1 - level % 2, right_end - right_count :])


@helper
def set_nodes(node_of_row: Array, rows: Array, node: int) -> None:
    for i in range(len(rows)):
        node_of_row[np.uint32(rows[i])] = node


@helper
def copy_rows(source: Array, destination: Array) -> None:
    for i in range(len(source)):
        destination[i] = source[i]


@helper
def set_row_starts(state: EngineState, level: int) -> None:
    """Set ROW_START for the children of `level`, which has been partitioned."""
    nodes, level_starts = state.workspace.nodes, state.workspace.level_starts
    for left_child in range(level_starts[level + 1], level_starts[level + 2], 2):
        nodes[left_child, ROW_START] = nodes[nodes[left_child, PARENT], ROW_START]
        nodes[left_child + 1, ROW_START] = nodes[left_child, ROW_START] + nodes[left_child, ROW_COUNT]
