"""A prefix sum across programs, with which several programs search one long bin, a *tile* of its rows each.

A tile needs the sums of the tiles before it. Each program publishes its sums and then waits for those of the earlier
tiles, as in CUB's decoupled look-back. It waits only for programs with lower IDs, which the GPU schedules first.
"""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from torchboost.kernels.cuda.runtime.arrays import find_first_at_least

UNSET = tl.constexpr(-1)


class TileResults(NamedTuple):
    """The results of this round's searches inside bins. Inside a kernel these tensors are pointers.

    The functions below index them by `cell`, which is scan * bins + slot.
    """

    max_deviations: Any  # (scans, bins) float64: UNSET unless the bin has been searched
    sums: Any  # (scans, bins, TILES, 2) int64: each class's quantized weight in the tile, or UNSET
    max_scores: Any  # (scans, bins, TILES) float64: the best score in the tile


def create_tile_results(max_scores: Tensor, tile_count: int) -> TileResults:
    """Allocate the results, with the shape and the device of `ScreeningState.max_scores`."""
    return TileResults(
        max_deviations=torch.full_like(max_scores, UNSET.value),
        sums=max_scores.new_full((*max_scores.shape, tile_count, 2), UNSET.value, dtype=torch.int64),
        max_scores=max_scores.new_zeros(*max_scores.shape, tile_count),
    )


@triton.jit
def reset_tile_results(results: TileResults, cell: tl.tensor, was_searched: tl.tensor, TILES: tl.constexpr) -> None:
    tl.store(results.max_deviations + cell, UNSET, was_searched)
    if TILES > 1:
        sums = results.sums + cell[:, None] * 2 * TILES + tl.arange(0, 4)[None, :]
        offset = 0
        while offset < 2 * TILES:  # two tiles per iteration, so that the code size does not grow with the row count
            tl.store(sums + offset, UNSET, was_searched[:, None])
            offset += 4


@triton.jit
def load_earlier_sums(
    results: TileResults, cell: tl.tensor, tile: tl.tensor, TILES: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    tiles = tl.arange(0, TILES)
    sums = results.sums + (cell * TILES + tiles) * 2
    return tl.load(sums, tiles < tile, 0, volatile=True), tl.load(sums + 1, tiles < tile, 0, volatile=True)


@triton.jit
def compute_tile_prefix(
    results: TileResults, cell: tl.tensor, tile: tl.tensor, weights0: tl.tensor, weights1: tl.tensor,
    TILES: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:  # fmt: skip
    """Publish the sums of a tile's weights, and return each class's total over all earlier tiles."""
    prefix0, prefix1 = tl.zeros([], tl.int64), tl.zeros([], tl.int64)
    if TILES > 1:
        tl.atomic_max(results.sums + (cell * TILES + tile) * 2, tl.sum(weights0), sem="relaxed")
        tl.atomic_max(results.sums + (cell * TILES + tile) * 2 + 1, tl.sum(weights1), sem="relaxed")
        is_waiting = tile > 0
        while is_waiting:
            is_waiting = tl.min(tl.minimum(*load_earlier_sums(results, cell, tile, TILES))) == UNSET
        # Load them again, because a warp may have left the loop on the basis of another warp's loads.
        sums0, sums1 = load_earlier_sums(results, cell, tile, TILES)
        prefix0, prefix1 = tl.sum(sums0), tl.sum(sums1)
    return prefix0, prefix1


@triton.jit
def find_first_tile(
    results: TileResults, cell: tl.tensor, target_score: tl.tensor, TILES: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """Return the first tile of a searched bin that reaches `target_score`, and each class's total before that tile."""
    tile = tl.zeros([], tl.int64)
    prefix0, prefix1 = tl.zeros([], tl.int64), tl.zeros([], tl.int64)
    if TILES > 1:
        tile = find_first_at_least(results.max_scores + cell * TILES, TILES, target_score, TILES)
        sums0, sums1 = load_earlier_sums(results, cell, tile, TILES)
        prefix0, prefix1 = tl.sum(sums0), tl.sum(sums1)
    return tile, prefix0, prefix1
