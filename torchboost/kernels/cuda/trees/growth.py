"""Creates a tree's next level, and prunes the finished tree. One program does this, with barriers between passes."""

import triton
import triton.language as tl

from torchboost.kernels import tree_tables
from torchboost.kernels.cuda.runtime.arrays import NO_INDEX
from torchboost.kernels.cuda.runtime.launch import kernel
from torchboost.kernels.cuda.trees.common import (
    GAIN,
    INTERNAL,
    LEAF,
    LEAF_COUNT,
    LEFT_CHILD,
    NO_SCORE,
    NODE_COUNT,
    NODE_WIDTH,
    PARENT,
    ROUND,
    get_score_pointer,
    initialize_nodes,
    load_field,
    store_field,
)

BLOCK = tl.constexpr(128)  # nodes at a time
KEPT = tl.constexpr(tree_tables.KEPT)


@kernel
def split_nodes(
    nodes: tl.tensor, level_starts: tl.tensor, counters: tl.tensor, level: int, max_depth: int, max_splits: int,
    FRONTIER: tl.constexpr,
) -> None:  # fmt: skip
    create_children(nodes, level_starts, counters, level, max_depth, max_splits, FRONTIER)


@triton.jit
def create_children(
    nodes: tl.tensor, level_starts: tl.tensor, counters: tl.tensor, level: int, max_depth: int, max_splits: int,
    FRONTIER: tl.constexpr,
) -> None:  # fmt: skip
    """FRONTIER is a power of two above `max_splits`, or 0 if no tree can have more splits than that."""
    start, end = tl.load(level_starts + level), tl.load(level_starts + level + 1)
    node_count = end
    if start < end:
        if FRONTIER > 0:  # noqa: SIM102  (only the outer condition is known when compiling)
            if end // 2 + end - start > max_splits:
                keep_best_splits(nodes, end, max_splits, FRONTIER)
        while start < end:
            node = start + tl.arange(0, BLOCK)
            is_split = tl.load(get_score_pointer(nodes, node, GAIN), node < end, NO_SCORE) > NO_SCORE
            left_child = node_count + 2 * (tl.cumsum(is_split.to(tl.int32), 0) - 1)
            tl.store(nodes + node * NODE_WIDTH + LEFT_CHILD, left_child, is_split)
            initialize_nodes(nodes, left_child, node, 0, is_split)
            initialize_nodes(nodes, left_child + 1, node, 0, is_split)
            node_count += 2 * tl.sum(is_split.to(tl.int32))
            start += BLOCK
        if (level == max_depth - 1) | (node_count == end):
            tl.debug_barrier()
            leaf_count = prune_tree(nodes, node_count, level + 1)
            tl.atomic_add(counters + ROUND, 1, sem="relaxed")
            tl.store(counters + NODE_COUNT, node_count)
            tl.store(counters + LEAF_COUNT, leaf_count)
    tl.store(level_starts + level + 2, node_count)


@triton.jit
def keep_best_splits(nodes: tl.tensor, node_count: tl.tensor, max_splits: int, FRONTIER: tl.constexpr) -> None:
    """Cancel the splits that best-first growth would not reach within `max_splits`. A tie goes to the earlier node.

    Deeper splits can only delay a split, so one that is canceled now would be canceled in the finished tree too.
    """
    slots = tl.arange(0, FRONTIER)
    frontier = tl.zeros([FRONTIER], tl.int32)
    gains = tl.where(slots == 0, tl.load(get_score_pointer(nodes, 0, GAIN)), NO_SCORE)
    split_count, best_gain = tl.zeros([], tl.int32), tl.max(gains)
    while (split_count < max_splits) & (best_gain > NO_SCORE):
        node = tl.min(tl.where(gains == best_gain, frontier, NO_INDEX))
        store_field(nodes, node, LEAF, KEPT)
        split_count += 1
        # The left child takes the node's slot, and the right child the next free one.
        left_child = load_field(nodes, node, LEFT_CHILD).to(tl.int32)
        is_changed = ((frontier == node) & (slots < split_count)) | (slots == split_count)
        frontier = tl.where(is_changed, left_child + (slots == split_count).to(tl.int32), frontier)
        child_gains = tl.load(get_score_pointer(nodes, frontier, GAIN), is_changed & (left_child > 0), NO_SCORE)
        gains = tl.where(is_changed, child_gains, gains)
        best_gain = tl.max(gains)
    tl.debug_barrier()
    start = tl.zeros([], tl.int64)
    while start < node_count:
        each = start + tl.arange(0, BLOCK)
        is_canceled = tl.load(nodes + each * NODE_WIDTH + LEAF, each < node_count, KEPT) != KEPT
        tl.debug_barrier()
        tl.store(get_score_pointer(nodes, each, GAIN), NO_SCORE, is_canceled)
        tl.store(nodes + each * NODE_WIDTH + LEAF, 0, each < node_count)
        start += BLOCK
    tl.debug_barrier()


@triton.jit
def prune_tree(nodes: tl.tensor, node_count: tl.tensor, depth: int) -> tl.tensor:
    """Keep the splits on the path from the root to each split with a positive gain. Returns the number of leaves."""
    start = tl.zeros([], tl.int64)
    while start < node_count:
        node = start + tl.arange(0, BLOCK)
        has_gain = tl.load(get_score_pointer(nodes, node, GAIN), node < node_count, NO_SCORE) > 0
        step = tl.zeros([], tl.int32)
        while step < depth:
            tl.store(nodes + node * NODE_WIDTH + LEAF, INTERNAL, has_gain)
            node = tl.load(nodes + node * NODE_WIDTH + PARENT, has_gain, 0)
            step += 1
        start += BLOCK
    tl.debug_barrier()

    start, leaf_count = tl.zeros([], tl.int64), tl.zeros([], tl.int64)
    while start < node_count:
        node = start + tl.arange(0, BLOCK)
        is_leaf = (node < node_count) & (find_leaf(nodes, node, node < node_count, 1) == node)
        is_leaf &= tl.load(nodes + node * NODE_WIDTH + LEAF, is_leaf, INTERNAL) != INTERNAL
        tl.store(nodes + node * NODE_WIDTH + LEAF, leaf_count + tl.cumsum(is_leaf.to(tl.int32), 0) - 1, is_leaf)
        leaf_count += tl.sum(is_leaf.to(tl.int32))
        start += BLOCK
    tl.debug_barrier()

    start = tl.where(2 * leaf_count - 1 == node_count, node_count, 0)  # the rest is needed only if splits were pruned
    while start < node_count:
        node = start + tl.arange(0, BLOCK)
        leaf = find_leaf(nodes, node, node < node_count, depth)
        is_merged = (node < node_count) & (leaf != node)
        tl.store(nodes + node * NODE_WIDTH + LEAF, tl.load(nodes + leaf * NODE_WIDTH + LEAF, is_merged), is_merged)
        start += BLOCK
    return leaf_count


@triton.jit
def find_leaf(nodes: tl.tensor, node: tl.tensor, mask: tl.tensor, max_steps: int) -> tl.tensor:
    """Move from each node toward the root for as long as its parent is not internal."""
    step = tl.zeros([], tl.int32)
    while step < max_steps:
        parent = tl.load(nodes + node * NODE_WIDTH + PARENT, mask, 0)
        node = tl.where(tl.load(nodes + parent * NODE_WIDTH + LEAF, mask, INTERNAL) == INTERNAL, node, parent)
        step += 1
    return node
