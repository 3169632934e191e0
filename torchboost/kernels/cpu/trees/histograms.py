"""Adds up the channels of each node's rows by bin, and subtracts the result from its parent's sums."""

import numpy as np

from torchboost.kernels.cpu.runtime.compiler import Array, helper, inlined
from torchboost.kernels.cpu.runtime.intrinsics import prefetch
from torchboost.kernels.cpu.trees.state import (
    BLOCK_ROWS,
    END_NODE,
    FIRST_NODE,
    GROUP_SIZE,
    LEVEL,
    LIST_STEP,
    SUBTRACTS,
    EngineState,
    FeatureGroups,
    RowCodes,
    is_built_from_rows,
)
from torchboost.kernels.cpu.trees.vectors import add_listed_cells, add_row
from torchboost.kernels.tree_tables import HISTOGRAM_SLOT, PARENT, ROW_COUNT, ROW_START

PREFETCH_DISTANCE = 24  # rows
TASKS_PER_THREAD = 3
MIN_TASK_ROWS = 2**13  # fewer would not amortize clearing and merging a spare slot


@inlined
def count_task_groups(state: EngineState) -> int:
    """The lists of a sparse matrix cover all the groups at once."""
    return max(1, len(state.row_codes.group_starts))


@helper
def plan_histograms(state: EngineState) -> int:
    """Give the batch's nodes their slots, and divide the work by rows and by feature groups. Returns the task count.

    A task is a slot, a range of the row indices, and a range of the (block, group) pairs.
    """
    nodes, first_node, end_node = state.workspace.nodes, state.job[FIRST_NODE], state.job[END_NODE]
    subtracts, pair_count = state.job[SUBTRACTS], len(state.channels) * count_task_groups(state)
    total_rows = 1
    for node in range(first_node, end_node):
        if is_built_from_rows(nodes, node, subtracts):
            total_rows += nodes[node, ROW_COUNT]

    task_count, spare_slot = 0, state.slot_count
    target_count = TASKS_PER_THREAD * state.thread_count if state.thread_count > 1 else 1
    for node in range(first_node, end_node):
        state.spare_slots[node - first_node, 0] = spare_slot
        nodes[node, HISTOGRAM_SLOT] = nodes[nodes[node, PARENT], HISTOGRAM_SLOT]
        if is_built_from_rows(nodes, node, subtracts):
            nodes[node, HISTOGRAM_SLOT] = (node + 1) // 2 if subtracts else node - first_node
            start, size = nodes[node, ROW_START], nodes[node, ROW_COUNT]
            node_tasks = 1 + target_count * size // total_rows
            row_parts = max(1, min(node_tasks, size // MIN_TASK_ROWS, 1 + len(state.histograms) - spare_slot))
            pair_parts = min(pair_count, node_tasks // row_parts)
            for row_part in range(row_parts):
                for pair_part in range(pair_parts):
                    task = state.tasks[task_count]
                    task[0] = spare_slot + row_part - 1 if row_part else nodes[node, HISTOGRAM_SLOT]
                    task[1] = start + size * row_part // row_parts
                    task[2] = start + size * (row_part + 1) // row_parts
                    task[3] = pair_count * pair_part // pair_parts
                    task[4] = pair_count * (pair_part + 1) // pair_parts
                    task_count += 1
            spare_slot += row_parts - 1
        state.spare_slots[node - first_node, 1] = spare_slot
    return task_count


@inlined
def get_tiles(groups: FeatureGroups, width: int, group: int, block: int) -> tuple[int, int]:
    """The range of a slot's cells in the tiles that hold the group's features. Any other tiles stay zero."""
    tile_size = groups.bin_counts[group] * GROUP_SIZE
    start = block * groups.block_size + groups.cell_starts[group]
    return (start, start + -(-groups.sizes[group] * width // GROUP_SIZE) * tile_size)


@helper
def build_histograms(state: EngineState, thread: int, task: int) -> None:
    slot, start, end, first_pair, end_pair = state.tasks[task]
    group_count, segment = count_task_groups(state), state.rows[state.job[LEVEL] % 2, start:end]
    for block in range(first_pair // group_count, (end_pair - 1) // group_count + 1):
        if len(state.row_codes.row_starts):
            build_from_lists(state, thread, slot, block, segment)
        else:
            first_group = max(0, first_pair - block * group_count)
            end_group = min(group_count, end_pair - block * group_count)
            build_from_codes(state, thread, slot, block, first_group, end_group, segment)


@helper
def build_from_codes(
    state: EngineState, thread: int, slot: int, block: int, first_group: int, end_group: int, segment: Array
) -> None:
    groups, width, row_codes = state.groups, state.width, state.row_codes
    rows, values = state.scratch.rows[thread, 0], state.scratch.integers[thread]
    for first in range(0, max(1, len(segment)), BLOCK_ROWS):
        count = gather_values(state.channels[block], width, segment[first : first + BLOCK_ROWS], rows, values)
        for group in range(first_group, end_group):
            first_cell, end_cell = get_tiles(groups, width, group, block)
            tiles, tile_size = state.histograms[slot, first_cell:end_cell], groups.bin_counts[group] * GROUP_SIZE
            for i in range(len(tiles) if first == 0 else 0):
                tiles[i] = 0
            for tile in range(len(tiles) // tile_size):
                codes = row_codes.codes[row_codes.group_starts[group] + tile * GROUP_SIZE // width :]
                add_rows(tiles[tile * tile_size :], codes, groups.sizes[group], width, rows, count, values)


@helper
def build_from_lists(state: EngineState, thread: int, slot: int, block: int, segment: Array) -> None:
    groups, width, totals = state.groups, state.width, state.scratch.totals[thread]
    rows, values = state.scratch.rows[thread, 0], state.scratch.integers[thread]
    histograms = state.histograms[slot, block * groups.block_size : (block + 1) * groups.block_size]
    for i in range(len(histograms)):
        histograms[i] = 0
    for lane in range(width):
        totals[lane] = 0
    for first in range(0, len(segment), BLOCK_ROWS):
        count = gather_values(state.channels[block], width, segment[first : first + BLOCK_ROWS], rows, values)
        add_listed_rows(histograms, state.row_codes, width, rows, count, values)
        for lane in range(width):
            total = 0
            for i in range(count):
                total += values[np.uint64(i * width + lane)]
            totals[lane] += total
    for feature, default_bin in enumerate(state.row_codes.default_bins):
        for lane in range(width):
            sums, remainder = histograms[get_cell(groups, width, feature, lane) :], totals[lane]
            for bin_index in range(state.matrix.bin_counts[feature]):
                remainder -= sums[np.uint64(bin_index * GROUP_SIZE)]
            sums[default_bin * GROUP_SIZE] += remainder


@helper
def add_listed_rows(histograms: Array, row_codes: RowCodes, width: int, rows: Array, count: int, values: Array) -> None:
    cells, row_starts = row_codes.cells, row_codes.row_starts
    for i in range(count):
        prefetch(row_starts, rows[i + PREFETCH_DISTANCE])
        prefetch(cells, row_starts[np.uint32(rows[min(i + PREFETCH_DISTANCE // 2, count - 1)])])
        index, end = row_starts[np.uint32(rows[i])], row_starts[np.uint32(rows[i] + 1)]
        while index < end:
            if width == 1:
                add_listed_cells(histograms, cells, index, values, i, 1, LIST_STEP)
            elif width == 2:
                add_listed_cells(histograms, cells, index, values, 2 * i, 2, LIST_STEP)
            else:
                add_listed_cells(histograms, cells, index, values, 4 * i, 4, LIST_STEP)
            index += LIST_STEP


@helper
def gather_values(channels: Array, width: int, segment: Array, rows: Array, values: Array) -> int:
    """Copy the rows and their channels, except those that are all zero. Returns how many there are."""
    if width == 1:
        return gather_with_width(channels, 1, segment, rows, values)
    if width == 2:
        return gather_with_width(channels, 2, segment, rows, values)
    return gather_with_width(channels, 4, segment, rows, values)


@inlined
def gather_with_width(channels: Array, width: int, segment: Array, rows: Array, values: Array) -> int:
    count = 0
    for i in range(len(segment)):
        row, bits = np.int64(segment[i]), 0
        rows[np.uint64(count)] = row
        for lane in range(width):
            values[np.uint64(count * width + lane)] = value = channels[np.uint64(row * width + lane)]
            bits |= value
        count += bits != 0
    return count


@helper
def add_rows(tile: Array, codes: Array, size: int, width: int, rows: Array, count: int, values: Array) -> None:
    """`size` is the stride of `codes`. Each loop is unrolled over its features; `rows` has padding for the prefetch."""
    for i in range(count):
        prefetch(codes, rows[i + PREFETCH_DISTANCE] * size)
        start = rows[i] * size
        if width == 4:
            add_row(tile, codes, start, values, 4 * i, 4, 4)
        elif width == 2 and size > 4:
            add_row(tile, codes, start, values, 2 * i, 2, 8)
        elif width == 2:
            add_row(tile, codes, start, values, 2 * i, 2, 4)
        elif size == 16:
            add_row(tile, codes, start, values, i, 1, 16)
        elif size == 8:
            add_row(tile, codes, start, values, i, 1, 8)
        else:
            add_row(tile, codes, start, values, i, 1, 4)


@helper
def complete_histograms(state: EngineState, node: int, sibling: int, group: int) -> None:
    """Merge the spare slots of a node that was built from rows. Then subtract it for `sibling`, unless that is −1."""
    nodes, histograms, groups, width = state.workspace.nodes, state.histograms, state.groups, state.width
    first_spare, end_spare = state.spare_slots[node - state.job[FIRST_NODE]]
    for block in range(len(state.channels)):
        start, end = get_tiles(groups, width, group, block)
        tiles = histograms[nodes[node, HISTOGRAM_SLOT], start:end]
        for slot in range(first_spare, end_spare):
            part = histograms[slot, start:end]
            for i in range(len(tiles)):
                tiles[i] += part[i]
        if sibling >= 0:
            parent_tiles = histograms[nodes[sibling, HISTOGRAM_SLOT], start:end]
            for i in range(len(tiles)):
                parent_tiles[i] -= tiles[i]


@inlined
def get_cell(groups: FeatureGroups, width: int, feature: int, channel: int) -> int:
    """The index in a slot of a feature's first bin. Its next bins follow at intervals of GROUP_SIZE."""
    group, position = divmod(groups.positions[feature], GROUP_SIZE)
    tile, offset = divmod(position * width, GROUP_SIZE)
    tile_start = groups.cell_starts[group] + tile * groups.bin_counts[group] * GROUP_SIZE
    return int(channel // width * groups.block_size + tile_start + offset + channel % width)
