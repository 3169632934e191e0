"""Moves the rows of a level's nodes into their children."""

import triton.language as tl

from torchboost.kernels.cuda.runtime.launch import kernel
from torchboost.kernels.cuda.trees.common import (
    FEATURE,
    INNER_BIN,
    LEFT_BINS,
    LEFT_CHILD,
    NODE_WIDTH,
    ROW_COUNT,
    ROW_START,
    find_chunk,
    get_batch,
    get_row_start,
    load_field,
    store_field,
)


@kernel
def partition_rows(
    rows: tl.tensor, next_rows: tl.tensor, codes: tl.tensor, goes_right: tl.tensor, node_of_row: tl.tensor,
    nodes: tl.tensor, level_starts: tl.tensor, row_count: int, level: int, batch_start: int, batch_size: int,
    max_depth: int,
    EXACT: tl.constexpr, IS_DISTRIBUTED: tl.constexpr, TRACKS_NODES: tl.constexpr, BATCH: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """The grid is (blocks of rows + nodes,). A node's segment is filled from both ends, so it needs no prior counts.

    The atomic cursors end as the children's sizes. The order of the rows varies, which does not affect integer sums.
    """
    first_node, end_node = get_batch(level_starts, level, batch_start, batch_size)
    batch = first_node + tl.arange(0, BATCH)
    sizes = tl.load(nodes + batch * NODE_WIDTH + ROW_COUNT, batch < end_node, 0).to(tl.int32)
    index, start, end = find_chunk(sizes, BLOCK, tl.program_id(0))
    if start < end:
        node = first_node + index
        row_start, left_child = get_row_start(nodes, node), load_field(nodes, node, LEFT_CHILD)
        store_field(nodes, node, ROW_START, row_start)
        position = start + tl.arange(0, BLOCK)
        in_range = position < end
        row = tl.where(level == 0, position, tl.load(rows + row_start + position, in_range & (level != 0), 0))
        if left_child == 0:
            tl.store(node_of_row + row, node, in_range)
        else:
            if IS_DISTRIBUTED:
                is_left = ~tl.load(goes_right + row, in_range, 1)
            else:
                column = codes + load_field(nodes, node, FEATURE) * row_count
                code = tl.load(column + row, in_range, 0).to(tl.int32)
                left_bins = (nodes + node * NODE_WIDTH + LEFT_BINS).to(tl.pointer_type(tl.int32))
                is_left = in_range & ((tl.load(left_bins + (code >> 5)) >> (code & 31)) & 1 != 0)
                if EXACT:  # the inner bin is among the left bins
                    is_left &= ~tl.load(goes_right + row, in_range & (code == load_field(nodes, node, INNER_BIN)), 0)
            left_count = tl.sum(is_left.to(tl.int32))
            right_count = end - start - left_count
            sizes_pointer = nodes + left_child * NODE_WIDTH + ROW_COUNT
            left_start = tl.atomic_add(sizes_pointer, left_count.to(tl.int64), sem="relaxed")
            right_offset = tl.atomic_add(sizes_pointer + NODE_WIDTH, right_count.to(tl.int64), sem="relaxed")
            if TRACKS_NODES or level == max_depth - 1:
                tl.store(node_of_row + row, tl.where(is_left, left_child, left_child + 1), in_range)
            if level < max_depth - 1:
                right_start = (load_field(nodes, node, ROW_COUNT) - right_offset).to(tl.int32) - right_count
                left_rank = tl.cumsum(is_left.to(tl.int32), 0)
                left_target = left_start.to(tl.int32) + left_rank - 1
                target = tl.where(is_left, left_target, right_start + position - start - left_rank)
                tl.store(next_rows + row_start + target, row, in_range)
