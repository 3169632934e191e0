"""Allocates the arrays of the tree kernel, and calls it."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import numpy as np

from torchboost.kernels.backend import Loss, TreeInputs
from torchboost.kernels.buffers import TOTAL_COUNT
from torchboost.kernels.cpu.gradients import SCRATCH_SHAPE, get_loss_address
from torchboost.kernels.cpu.runtime import parallel
from torchboost.kernels.cpu.runtime.arrays import CACHE_LINE, allocate_aligned
from torchboost.kernels.cpu.runtime.compiler import get_entry_point, get_numpy_views
from torchboost.kernels.cpu.runtime.parallel import choose_thread_count
from torchboost.kernels.cpu.trees import driver
from torchboost.kernels.cpu.trees.criteria import compile_criterion
from torchboost.kernels.cpu.trees.groups import create_groups, create_row_codes
from torchboost.kernels.cpu.trees.histograms import PREFETCH_DISTANCE, TASKS_PER_THREAD
from torchboost.kernels.cpu.trees.state import (
    BLOCK_ROWS,
    GROUP_CELLS,
    GROUP_SIZE,
    LOSS_ADDRESS,
    PREFIX_STRIDE,
    SOFTMAX,
    EngineState,
    MatrixArrays,
    Scratch,
)
from torchboost.kernels.openmp import limit_torch_threads
from torchboost.kernels.sorted_index import MAX_BINS
from torchboost.kernels.tree_tables import get_level_capacities

CELLS_PER_THREAD = 2**13
MAX_HISTOGRAM_BYTES = 2**28  # for the histograms that are kept for subtraction, and again for the spare slots
BATCH_BYTES_PER_THREAD = 2**20  # of histograms, so that they are still cached when they are searched


class TreeEngine:
    def __init__(self, inputs: TreeInputs) -> None:
        self.state = state = create_state(inputs)
        self.pool = ThreadPoolExecutor(state.thread_count)  # starts no thread until it has to
        self.run_command = partial(get_entry_point(driver.run_command, state, 0, 0, 0), state)

    @contextmanager
    def activate(self) -> Iterator[None]:
        workers = [partial(self.run_command, driver.RUN_WORKER, thread) for thread in range(1, self.state.thread_count)]
        with limit_torch_threads(), parallel.run_workers(self.pool, self.state.job_queue, workers):
            yield

    def create_recorder(self) -> None:
        return None

    def grow_tree(self) -> None:
        self.run_command(driver.GROW_TREE, 0, 0)

    def start_tree(self) -> None:
        self.run_command(driver.START_TREE, 0, 0)

    def find_splits(self, level: int) -> None:
        self.run_command(driver.FIND_SPLITS, 0, level)

    def split_nodes(self, level: int) -> None:
        self.run_command(driver.SPLIT_NODES, 0, level)

    def partition_rows(self, level: int) -> None:
        self.run_command(driver.PARTITION_ROWS, 0, level)

    def sum_leaves(self) -> None:
        self.run_command(driver.SUM_LEAVES, 0, 0)

    def update_scores(self, loss: Loss) -> None:
        self.state.job[LOSS_ADDRESS], self.state.job[SOFTMAX] = get_loss_address(loss.formula), loss.softmax
        self.run_command(driver.UPDATE_SCORES, 0, 0)


def create_state(inputs: TreeInputs) -> EngineState:
    matrix, config, layout = MatrixArrays(*get_numpy_views(inputs.matrix)), inputs.config, inputs.layout
    feature_count, row_count = matrix.codes.shape
    threads = choose_thread_count(feature_count * row_count, CELLS_PER_THREAD)
    width = min(4, 1 << (layout.channel_count - 1).bit_length())
    block_count, row_block_count = -(-layout.channel_count // width), -(-row_count // BLOCK_ROWS)
    groups = create_groups(matrix, width)

    slot_size = block_count * groups.block_size
    slot_limit = max(2, MAX_HISTOGRAM_BYTES // (8 * slot_size))
    capacities = get_level_capacities(config, row_count)[: config.max_depth]
    slot_count = min(slot_limit, row_count + 1, 2 + sum(capacities) // 2)
    spare_count = min(slot_limit, TASKS_PER_THREAD * threads if threads > 1 else 0)
    batch_size = min(slot_count, threads * max(2, BATCH_BYTES_PER_THREAD // (8 * slot_size))) // 2 * 2
    max_tasks = max(capacities) + row_block_count + batch_size * len(groups.sizes) + TASKS_PER_THREAD * threads

    outputs, workspace = np.arange(layout.output_count), get_numpy_views(inputs.workspace)
    output_channels = [
        layout.first_hessian + outputs * layout.hessian_stride,
        layout.first_gradient + outputs * layout.stride,
        layout.first_magnitude + outputs * layout.stride,
    ]
    score_address, bound_address = compile_criterion(inputs.criterion, config.exact)
    max_bin_size = int((np.diff(matrix.starts) * matrix.has_multiple_values).max(initial=0))
    return EngineState(
        matrix=matrix,
        groups=groups,
        row_codes=create_row_codes(matrix, groups, width, threads),
        buffers=get_numpy_views(inputs.buffers),
        workspace=workspace,
        config=config,
        layout=layout,
        node_scores=workspace.nodes.view(np.float64),
        output_channels=np.stack(output_channels, 1),
        width=width,
        channels=allocate_aligned(block_count, row_count * width),
        rows=np.empty((2, row_count), np.int32),
        histograms=allocate_aligned(slot_count + spare_count, slot_size),
        slot_count=slot_count,
        batch_size=batch_size,
        spare_slots=np.zeros((batch_size, 2), np.int64),
        scan_scores=np.zeros((batch_size, feature_count, 2)),
        scan_bounds=np.zeros((batch_size, feature_count, 2)),
        block_totals=np.zeros((row_block_count, TOTAL_COUNT)),
        tournament_tree=np.zeros(2 * len(workspace.nodes), np.int64),
        score_address=score_address,
        bound_address=bound_address,
        job=np.zeros(SOFTMAX + 1, np.int64),
        tasks=np.zeros((max_tasks, 5), np.int64),
        scratch=create_scratch(threads, block_count * width, max_bin_size, *workspace.leaf_values.shape),
        job_queue=parallel.create_job_queue(max_tasks),
        thread_count=threads,
    )


def create_scratch(threads: int, channel_count: int, max_bin_size: int, leaf_count: int, output_count: int) -> Scratch:
    """Each thread's part of each array is whole cache lines."""
    list_size = (max(BLOCK_ROWS, max_bin_size) + PREFETCH_DISTANCE) // CACHE_LINE * CACHE_LINE + 3 * CACHE_LINE
    return Scratch(
        prefixes=allocate_aligned(threads, 2, channel_count, PREFIX_STRIDE),
        scores=allocate_aligned(threads, 4, GROUP_CELLS + 3 * GROUP_SIZE // 2, dtype=np.float64),
        estimates=allocate_aligned(threads, GROUP_CELLS, dtype=np.float32),
        totals=allocate_aligned(threads, -(-channel_count // 16) * 16),
        maxima=allocate_aligned(threads, GROUP_SIZE + MAX_BINS, dtype=np.float64),
        bins=allocate_aligned(threads, MAX_BINS + 16, dtype=np.int32),
        rows=allocate_aligned(threads, 2, list_size, dtype=np.int32),
        flags=allocate_aligned(threads, list_size, dtype=np.uint8),
        integers=allocate_aligned(threads, 4 * BLOCK_ROWS),
        floats=allocate_aligned(threads, 2, BLOCK_ROWS, dtype=np.float64),
        loss=allocate_aligned(threads, *SCRATCH_SHAPE, dtype=np.float64),
        quantized_leaf_sums=allocate_aligned(threads, output_count, -(-leaf_count // 8) * 8, 2),
    )
