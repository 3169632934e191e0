"""Allocates the tensors of the stump kernels, and launches them.

On this backend a scalar is a device tensor of one element with a fixed address, so rounds can replay as a CUDA graph.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
import triton
from torch import Tensor

from torchboost.kernels.backend import MAX_SCALARS, RoundFunction
from torchboost.kernels.cuda.runtime import launch
from torchboost.kernels.cuda.runtime.launch import compile_formula
from torchboost.kernels.cuda.runtime.shared_memory import GROUP_SIZE, check_histogram_totals
from torchboost.kernels.cuda.stumps import histograms, search
from torchboost.kernels.cuda.stumps.formulas import append_record, evaluate_formula
from torchboost.kernels.cuda.stumps.histograms import TILE_ROWS
from torchboost.kernels.cuda.stumps.scan_order import ScanTables
from torchboost.kernels.cuda.stumps.tiles import create_tile_results
from torchboost.kernels.cuda.stumps.weights import get_class_job, prepare_update, reweight_rows
from torchboost.kernels.formulas import Formula, count_results
from torchboost.kernels.sorted_index import ASCENDING, SortedIndex, count_category_words
from torchboost.kernels.stump_tables import (
    SPLIT_SCALAR_COUNT,
    StumpSplit,
    StumpWeights,
    create_screening_state,
    create_weight_update,
    unpack_split,
)

ROW_BLOCK = 1024
ROWS_PER_CHANGED_ROW = 4  # the quantized weights of about a quarter of the rows change in a round
MAX_SEARCH_BLOCK = 2048  # rows in one tile of a bin
SEARCH_ROWS_PER_WARP = 256
SEARCH_PROGRAMS_PER_PROCESSOR = 32  # a target; most programs find no bin to search
HISTOGRAM_PROGRAMS_PER_PROCESSOR = 2
ROUNDS_PER_GRAPH = 8
ROUNDS_PER_READ = 256  # the host reads the records at this interval, and only then detects that a fit has ended


class StumpEngine:
    """The Triton implementation of `backend.StumpEngine`. `arguments` holds the kernels' arguments by name."""

    def __init__(self, index: SortedIndex[Tensor], weights: StumpWeights[Tensor], criterion: Formula) -> None:
        self.feature_count, self.row_count = index.order.shape
        self.bin_count = index.has_multiple_values.shape[1]
        self.scan_count = len(index.scan_directions)
        self.device = index.order.device
        self.processor_count = launch.get_processor_count(self.device)
        self.histogram_kernel = histograms.select_kernel(self.device)
        max_bin_size = int((index.starts.diff() * index.has_multiple_values).max())
        self.search_block = min(MAX_SEARCH_BLOCK, max(launch.WARP_SIZE, triton.next_power_of_2(max_bin_size)))
        self.tile_count = max(1, triton.cdiv(max_bin_size, self.search_block))

        self.weights = weights
        self.screening = create_screening_state(index)
        self.arguments = self._create_arguments(index, criterion)
        self.smaller_side_mask = self.arguments["smaller_side_mask"].view(torch.bool)
        self._record_size = 0
        self._replay_graph: Callable[[], None] | None = None

    def _create_arguments(self, index: SortedIndex[Tensor], criterion: Formula) -> dict[str, Any]:
        weights, screening = self.weights, self.screening
        zeros = weights.margins.new_zeros
        word_count = count_category_words(index)
        padded_tile_count = triton.next_power_of_2(self.tile_count)
        changed_counts = zeros(2, dtype=torch.int32)
        scans = None
        if (index.scan_directions != ASCENDING).any():
            slot_starts = torch.zeros_like(screening.bin_order, dtype=torch.int32)
            scans = ScanTables(
                index.scan_features, index.scan_directions, index.starts, screening.bin_order, slot_starts
            )
        return {
            **index._asdict(),
            **weights._asdict(),
            **create_weight_update(index)._asdict(),
            **screening._asdict(),
            "scans": scans,
            "tile_results": create_tile_results(screening.max_scores, padded_tile_count),
            "split": zeros(SPLIT_SCALAR_COUNT + word_count),
            "error_total": zeros(1),
            "best_boundary_score": zeros(1),
            "changed_counts": changed_counts,
            "jobs": (changed_counts, weights.negative_count, screening.histograms.stride(0)),
            "records": zeros(ROUNDS_PER_READ * MAX_SCALARS),
            "record_count": zeros(1, dtype=torch.int32),
            "row_count": self.row_count,
            "feature_count": self.feature_count,
            "padded_feature_count": index.codes.shape[2],
            "scan_count": self.scan_count,
            "bin_count": self.bin_count,
            "tile_count": self.tile_count,
            "BINS": self.bin_count,
            "TILES": padded_tile_count,
            "CATEGORY_WORDS": word_count,
            "CRITERION": compile_formula(criterion),
            "GET_JOB": get_class_job,
            "WEIGHTED": len(weights.sample_weights) > 0,
        }

    @contextmanager
    def activate(self) -> Iterator[None]:
        yield
        self._check_histograms()

    def create_scalar(self, value: float) -> Tensor:
        return self.weights.margins.new_full((1,), value)

    def fuse_formula(self, formula: Formula) -> Formula:
        outputs = self.weights.margins.new_zeros(MAX_SCALARS)
        compiled_formula = compile_formula(formula)

        def call_formula(*arguments: Any) -> tuple[Tensor, ...]:
            self._launch(evaluate_formula, (1,), 1, inputs=arguments, outputs=outputs, FORMULA=compiled_formula)
            return outputs[: count_results(formula)].split(1)

        return call_formula

    def find_best_split(self) -> StumpSplit:
        programs_per_shard = self.scan_count * self.tile_count
        target_shard_count = triton.cdiv(SEARCH_PROGRAMS_PER_PROCESSOR * self.processor_count, programs_per_shard)
        shard_count = min(self.bin_count, triton.next_power_of_2(target_shard_count))
        warp_count = max(1, self.search_block // SEARCH_ROWS_PER_WARP)
        grid = (programs_per_shard * shard_count,)
        self._launch(search.search_inside_bins, grid, warp_count, SHARDS=shard_count, BLOCK=self.search_block)
        self._launch(search.choose_split, (1,), max(4, warp_count), BLOCK=self.search_block)
        return unpack_split(self.arguments["split"].split(1))

    def update_weights(self, split: StumpSplit, left: Tensor, right: Tensor, log_z: Tensor) -> tuple[Tensor, Tensor]:
        stump = {"scan": split.scan, "position": split.position, "left": left, "right": right, "log_z": log_z}
        smaller_side_blocks = triton.cdiv(self.row_count // 2, ROW_BLOCK)
        self._launch(prepare_update, (1 + smaller_side_blocks,), 4, **stump, BLOCK=ROW_BLOCK)

        max_class_size = max(self.weights.negative_count, self.row_count - self.weights.negative_count)
        row_grid = triton.cdiv(max_class_size, ROW_BLOCK), 2
        self._launch(reweight_rows, row_grid, 4, BLOCK=ROW_BLOCK, CHANGED_BLOCK=ROW_BLOCK // ROWS_PER_CHANGED_ROW)

        group_count = triton.cdiv(self.feature_count, GROUP_SIZE.value)
        target_chunk_count = HISTOGRAM_PROGRAMS_PER_PROCESSOR * self.processor_count // (2 * group_count)
        chunk_count = max(1, min(target_chunk_count, max_class_size // (2 * TILE_ROWS)))
        warp_count = histograms.get_warp_count(self.histogram_kernel)
        self._launch(self.histogram_kernel, (group_count, chunk_count, 2), warp_count, ROWS=TILE_ROWS)

        self._launch(search.screen_bins, (self.scan_count,), 4)
        return self.arguments["error_total"], self.weights.log_total

    def run_rounds(self, run_round: RoundFunction, count: int) -> Tensor:
        batches = []
        for start in range(0, count, ROUNDS_PER_READ):
            records = self._run_batch(run_round, min(count - start, ROUNDS_PER_READ))
            batches.append(records)
            if records[-1, 0]:  # the status of the last round
                break
        self._check_histograms()
        return torch.cat(batches)

    def _run_batch(self, run_round: RoundFunction, count: int) -> Tensor:
        """Run `count` rounds without reading from the device, and then return their records on the CPU."""

        def launch_rounds(round_count: int) -> None:
            for _ in range(round_count):
                record = tuple(run_round())
                self._launch(append_record, (1,), 1, record=record)
                self._record_size = len(record)

        self.arguments["record_count"].zero_()
        replay_count, eager_count = divmod(count, ROUNDS_PER_GRAPH)
        if replay_count and self._replay_graph is None:
            # Some rounds must run before the capture. Kernels cannot be compiled during it, and the first round reads
            # initial values, whereas later rounds read the outputs of the round before.
            replay_count -= 1
            eager_count += ROUNDS_PER_GRAPH
        launch_rounds(eager_count)
        for _ in range(replay_count):
            if self._replay_graph is None:
                self._replay_graph = launch.capture_graph(lambda: launch_rounds(ROUNDS_PER_GRAPH), self.device)
            self._replay_graph()
        return self.arguments["records"][: count * self._record_size].view(count, -1).to("cpu", copy=True)

    def _check_histograms(self) -> None:
        class_weights = self.weights.quantized_weights.tensor_split([self.weights.negative_count])
        totals = torch.stack([weights.sum() for weights in class_weights])
        check_histogram_totals(is_consistent=bool((self.screening.prefix_sums[:, :, -1] == totals[:, None]).all()))

    def _launch(self, kernel: Any, grid: tuple[int, ...], warp_count: int, **arguments: Any) -> None:
        launch.launch(kernel, grid, self.arguments | arguments, warp_count, self.device)
