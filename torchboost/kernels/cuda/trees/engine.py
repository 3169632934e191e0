"""Launches the kernels that grow a tree. Their grids are fixed, and they find the nodes' sizes on the device."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
import triton
from torch.nn.functional import pad

from torchboost.kernels.backend import Loss, TreeInputs
from torchboost.kernels.cuda import gradients
from torchboost.kernels.cuda.binning import transpose_codes
from torchboost.kernels.cuda.recorder import RoundRecorder
from torchboost.kernels.cuda.runtime import launch
from torchboost.kernels.cuda.runtime.launch import compile_formula
from torchboost.kernels.cuda.runtime.shared_memory import GROUP_SIZE, check_histogram_totals, supports_shared_atomics
from torchboost.kernels.cuda.trees import growth, histograms, leaves, partition, quantize, refine, scores, splits
from torchboost.kernels.sorted_index import MAX_BINS
from torchboost.kernels.tree_tables import NO_BIN, BinnedMatrix, get_level_capacities

MAX_HISTOGRAM_BYTES = 2**31  # for the histograms that are kept for subtraction
MIN_BATCH, MAX_BATCH = 32, 256  # nodes in a launch
MAX_FIXED_BATCHES = 8  # a level that could need more has its size read by the host, which rules out a graph
ROW_BLOCK = 2048
PARTITION_BLOCK, PARTITION_WARPS = 2048, 8
HISTOGRAM_TILE_ROWS, HISTOGRAM_WARPS, HISTOGRAM_REGISTERS = 512, 16, 64
HISTOGRAM_PROGRAMS = 2  # per streaming multiprocessor
CLASS_HISTOGRAM_PROGRAMS = 8  # likewise under SAMME, where most of them find few rows of their class
LEAF_BLOCK, LEAF_WARPS = 2048, 16


class ScanSizes(NamedTuple):
    """The launch sizes for scanning the rows inside bins."""

    programs: int  # per streaming multiprocessor
    warps: int
    list_block: int
    score_block: int


# The first suits a node with few rows in a bin. A long list takes less time in one large program.
SHORT_SCANS, LONG_SCANS = ScanSizes(8, 2, 1024, 128), ScanSizes(2, 8, 4096, 1024)
MIN_LONG_SCAN_ROWS = 600


def choose_node_dtype(node_count: int) -> torch.dtype:
    """The narrowest, so that `node_of_row` stays in the cache while it is scattered and gathered."""
    return next(dtype for dtype in (torch.int8, torch.int16, torch.int32) if node_count <= torch.iinfo(dtype).max)


class TreeEngine:
    def __init__(self, inputs: TreeInputs) -> None:
        matrix, self.buffers, self.workspace, self.config, self.layout, criterion = inputs
        config, workspace, channel_count = self.config, self.workspace, self.layout.channel_count
        self.device = matrix.codes.device
        self.feature_count, self.row_count = matrix.codes.shape
        self.processor_count = launch.get_processor_count(self.device)
        self.level_capacities = get_level_capacities(config, self.row_count)

        # Each level with subtraction adds a slot per pair of siblings. Deeper levels reuse the slots in batches.
        slot_limit = max(1, MAX_HISTOGRAM_BYTES // (self.feature_count * channel_count * MAX_BINS * 8))
        pair_counts = [sum(self.level_capacities[1 : level + 1]) // 2 for level in range(config.max_depth)]
        slots_needed = [min(1 + count, self.row_count) for count in pair_counts]
        self.subtracting_levels = range(1, sum(count <= slot_limit for count in slots_needed))
        slot_count = min(slots_needed[-1], slot_limit)
        self.histograms = workspace.nodes.new_empty(slot_count, self.feature_count, channel_count, MAX_BINS)
        self.used_slot_count = slots_needed[self.subtracting_levels.stop - 1]
        widest_level = max(self.level_capacities[: config.max_depth])
        self.batch_size = max(1, min(MAX_BATCH, widest_level, slot_count) // 2 * 2)  # siblings stay together
        self.can_record = widest_level <= MAX_FIXED_BATCHES * self.batch_size
        self.row_indices = [torch.empty(self.row_count, dtype=torch.int32, device=self.device) for _ in range(2)]

        row_codes = transpose_codes(matrix.codes).view(torch.int32)
        uses_shared_memory = supports_shared_atomics(self.device)
        scan_count = 2 if bool(((matrix.missing_bins != NO_BIN) & ~matrix.is_categorical).any()) else 1
        is_limited = sum(self.level_capacities[: config.max_depth]) > config.max_splits
        output_count, leaf_capacity = len(self.buffers.scores), triton.next_power_of_2(len(workspace.leaf_values))
        weight_total, penalty = workspace.scales.new_tensor([config.weight_total, config.penalty])
        self.arguments: dict[str, Any] = {
            **config._asdict(),
            **matrix._asdict(),
            **workspace._asdict(),
            **self.buffers._asdict(),
            **gradients.create_scratch(self.buffers.scores),
            **self._allocate_search_buffers(matrix, scan_count),
            **{name.upper(): compile_formula(formula) for name, formula in criterion._asdict().items()},
            "histograms": self.histograms,
            "row_codes": row_codes,
            "word_stride": row_codes.shape[1],
            "channels": workspace.nodes.new_empty(channel_count, self.row_count),
            "quantized_leaf_sums": workspace.nodes.new_zeros(len(workspace.leaf_values), output_count, 2),
            "weight_total": weight_total,  # as tensors, since Triton would round Python floats to float32
            "penalty": penalty,
            "row_count": self.row_count,
            "feature_count": self.feature_count,
            "mask_width": workspace.feature_masks.shape[1] if len(workspace.feature_masks) else 0,
            "LAYOUT": self.layout,
            "OUTPUTS": output_count,
            "BY_CLASS": self.layout.by_class,
            "IS_NEWTON": config.is_newton,
            "EXACT": config.exact,
            "IS_DISTRIBUTED": config.is_distributed,
            "TRACKS_NODES": config.exact or config.is_distributed,
            "HAS_ROW_COUNTS": len(workspace.row_counts) > 0,
            "HAS_CATEGORIES": bool(matrix.is_categorical.any()),
            "SCANS": scan_count,
            "SHARED": uses_shared_memory,
            "REPLICAS": min(launch.WARP_SIZE, leaves.SHARED_CELLS.value // (2 * leaf_capacity))
            if uses_shared_memory
            else 0,
            "FRONTIER": triton.next_power_of_2(config.max_splits + 1) if is_limited else 0,
            "BATCH": max(MIN_BATCH, triton.next_power_of_2(self.batch_size)),
            "BLOCK": ROW_BLOCK,
            "TILE_ROWS": HISTOGRAM_TILE_ROWS,
            "LEAF_BLOCK": LEAF_BLOCK,
        }

    @contextmanager
    def activate(self) -> Iterator[None]:
        yield
        if len(self.subtracting_levels) == self.config.max_depth - 1:  # then each row is in just one slot
            check_histogram_totals(
                is_consistent=bool((self.histograms.sum((0, 3)) == self.arguments["channels"].sum(1)).all())
            )

    def create_recorder(self) -> RoundRecorder | None:
        return RoundRecorder(self.workspace.counters) if self.can_record else None

    def grow_tree(self) -> None:
        self.start_tree()
        for level in range(self.config.max_depth):
            if not self._get_node_limit(level):
                break
            self.find_splits(level, splits_nodes=True)
            self.partition_rows(level)
        self.sum_leaves()

    def start_tree(self) -> None:
        self.histograms[: self.used_slot_count].zero_()
        self._launch(quantize.quantize_gradients, (triton.cdiv(self.row_count, ROW_BLOCK),), 16)

    def find_splits(self, level: int, splits_nodes: bool = False) -> None:
        """With `splits_nodes`, the last launch also does the work of `split_nodes`."""
        subtracts, batches = level in self.subtracting_levels, list(self._get_batches(level))
        histogram_count = triton.cdiv(self.feature_count, GROUP_SIZE.value) * self.layout.channel_count
        programs = CLASS_HISTOGRAM_PROGRAMS if self.layout.by_class else HISTOGRAM_PROGRAMS
        chunk_count = max(1, programs * self.processor_count // histogram_count)
        has_long_lists = self.config.exact and self.row_count // MAX_BINS >> level >= MIN_LONG_SCAN_ROWS
        scans = LONG_SCANS if has_long_lists else SHORT_SCANS
        blocks = {"LIST_BLOCK": scans.list_block, "SCORE_BLOCK": scans.score_block}
        for batch in batches:
            node_count = batch["batch_size"]
            if level and not subtracts:
                self.histograms[:node_count].zero_()
            batch |= {"subtracts": int(subtracts), "rows": self.row_indices[level % 2], "chunk_count": chunk_count}
            built_count = node_count // 2 + 1 if subtracts else node_count
            grid = histogram_count, min(chunk_count, triton.cdiv(self.row_count, HISTOGRAM_TILE_ROWS)) + built_count
            self._launch(histograms.build_histograms, grid, HISTOGRAM_WARPS, **batch, max_registers=HISTOGRAM_REGISTERS)
            self._launch(scores.score_bins, (self.feature_count, node_count), 4 if self.config.exact else 2, **batch)
            if self.config.exact:
                self._launch(
                    refine.refine_bins, (self._count_refining_programs(scans),), scans.warps, **batch, **blocks
                )
            is_last = splits_nodes and batch is batches[-1]
            self._launch(
                splits.choose_splits, (node_count,), max(4, scans.warps), **batch, **blocks, splits_nodes=int(is_last)
            )

    def split_nodes(self, level: int) -> None:
        self._launch(growth.split_nodes, (1,), 4, level=level)

    def partition_rows(self, level: int) -> None:
        rows = {"rows": self.row_indices[level % 2], "next_rows": self.row_indices[1 - level % 2]}
        for batch in self._get_batches(level):
            grid = (triton.cdiv(self.row_count, PARTITION_BLOCK) + batch["batch_size"],)
            self._launch(partition.partition_rows, grid, PARTITION_WARPS, **batch, **rows, BLOCK=PARTITION_BLOCK)

    def sum_leaves(self) -> None:
        output_count = len(self.buffers.scores)
        program_count = triton.cdiv(HISTOGRAM_PROGRAMS * self.processor_count, output_count)
        grid = min(program_count, triton.cdiv(self.row_count, LEAF_BLOCK)), output_count
        self._launch(leaves.sum_leaves, grid, LEAF_WARPS)

    def update_scores(self, loss: Loss) -> None:
        gradients.update_scores(loss, self.buffers, self.arguments)

    def _get_node_limit(self, level: int) -> int:
        if self.can_record:
            return self.level_capacities[level]
        first_node, end_node = self.workspace.level_starts[level : level + 2].tolist()
        return int(end_node - first_node)

    def _get_batches(self, level: int) -> Iterator[dict[str, Any]]:
        node_limit = self._get_node_limit(level)
        for start in range(0, node_limit, self.batch_size):
            yield {"level": level, "batch_start": start, "batch_size": min(self.batch_size, node_limit - start)}

    def _count_refining_programs(self, scans: ScanSizes) -> int:
        """Odd, so that each gets different bins of successive features."""
        return scans.programs * self.processor_count + 1

    def _allocate_search_buffers(self, matrix: BinnedMatrix, scan_count: int) -> dict[str, Any]:
        """Allocate the buffers of `score_bins` and `refine_bins`."""
        shape, allocate = (self.batch_size, self.feature_count), self.workspace.scales.new_empty
        buffers = {
            "scan_scores": allocate(*shape, scan_count),
            "bin_scores": allocate(*shape, scan_count, MAX_BINS),
            "bin_bounds": allocate(*shape, scan_count, MAX_BINS if self.config.exact else 0),
            "bin_orders": allocate(*shape, MAX_BINS, dtype=torch.uint8),
        }
        if not self.config.exact:
            return buffers | {"bin_rows": allocate(0, dtype=torch.int64), "max_bin_size": 0}
        list_count = max(self.batch_size, *map(self._count_refining_programs, (SHORT_SCANS, LONG_SCANS)))
        max_bin_size = int((matrix.starts.diff() * matrix.has_multiple_values).max())
        padding = 0, MAX_BINS - matrix.has_multiple_values.shape[1]
        return buffers | {
            "starts": pad(matrix.starts, padding, value=self.row_count),
            "has_multiple_values": pad(matrix.has_multiple_values, padding),
            "bin_rows": allocate(list_count, 3 * self.layout.channel_count + max_bin_size, dtype=torch.int64),
            "max_bin_size": max_bin_size,
        }

    def _launch(self, kernel: Any, grid: tuple[int, ...], warp_count: int, **arguments: Any) -> None:
        launch.launch(kernel, grid, self.arguments | arguments, warp_count, self.device)
