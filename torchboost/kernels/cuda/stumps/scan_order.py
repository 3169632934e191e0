"""Maps the slots and positions of a scan to bins and rows. A *slot* is a bin's position in the scan.

If every feature has one ascending scan, `scans` is None, and these functions compile to the identity mapping.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from torchboost.kernels import sorted_index
from torchboost.kernels.cuda.runtime.arrays import sort_bins_by_mean
from torchboost.kernels.cuda.sorted_index import ROW_MASK

ASCENDING = tl.constexpr(sorted_index.ASCENDING)
BY_MEAN = tl.constexpr(sorted_index.BY_MEAN)
WORD_BITS = tl.constexpr(sorted_index.WORD_BITS)


class ScanTables(NamedTuple):
    """The tensors that define the scans. Inside a kernel they are pointers."""

    features: Any  # `SortedIndex.scan_features`
    directions: Any  # `SortedIndex.scan_directions`
    bin_starts: Any  # `SortedIndex.starts`
    bin_order: Any  # `ScreeningState.bin_order`
    slot_starts: Any  # (scans, bins) int32: the number of rows in all earlier slots


@triton.jit
def get_feature(scans: ScanTables, scan: tl.tensor) -> tl.tensor:
    return scan if scans is None else tl.load(scans.features + scan)


@triton.jit
def get_bin(scans: ScanTables, scan: tl.tensor, slot: tl.tensor, BINS: tl.constexpr) -> tl.tensor:
    return slot if scans is None else tl.load(scans.bin_order + scan * BINS + slot).to(slot.dtype)


@triton.jit
def update_bin_order(
    scans: ScanTables, scan: tl.tensor, histogram0: tl.tensor, histogram1: tl.tensor, scratch: tl.tensor,
    row_count: int, CATEGORY_WORDS: tl.constexpr, BINS: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Sort a categorical scan by the two classes' histograms, update `slot_starts`, and return each slot's bin."""
    slot = tl.arange(0, BINS)
    starts = scans.bin_starts + get_feature(scans, scan) * (BINS + 1)
    if CATEGORY_WORDS:
        if tl.load(scans.directions + scan) == BY_MEAN:
            sums0, sums1 = tl.load(histogram0 + slot), tl.load(histogram1 + slot)
            used_bin_count = tl.sum((tl.load(starts + slot) < row_count).to(tl.int32))
            sort_bins_by_mean(sums1 + sums0, sums1 - sums0, used_bin_count, scratch, scans.bin_order + scan * BINS)
        tl.debug_barrier()
    bin_index = get_bin(scans, scan, slot, BINS)
    sizes = tl.load(starts + bin_index + 1) - tl.load(starts + bin_index)
    tl.store(scans.slot_starts + scan * BINS + slot, tl.cumsum(sizes) - sizes)
    return bin_index


@triton.jit
def get_position_offset(scans: ScanTables, scan: tl.tensor, slot: tl.tensor, BINS: tl.constexpr) -> tl.tensor:
    """Return the position in the scan of the rows at `slot`, minus their position in `SortedIndex.order`."""
    start = tl.load(scans.bin_starts + get_feature(scans, scan) * (BINS + 1) + get_bin(scans, scan, slot, BINS))
    return tl.load(scans.slot_starts + scan * BINS + slot) - start


@triton.jit
def load_rows(
    order: tl.tensor, scans: ScanTables, scan: tl.tensor, position: tl.tensor, end: tl.tensor, row_count: int,
    BINS: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Return the row at each `position` of a scan, or row 0 where `position` is not below `end`."""
    in_range = position < end
    if scans is not None:  # noqa: SIM102  (only the outer condition is evaluated at compile time)
        if tl.load(scans.directions + scan) != ASCENDING:
            slot = tl.zeros(position.shape, tl.int32)
            half = tl.full([], BINS // 2, tl.int32)
            while half > 0:  # a binary search for the last slot that starts at or before `position`
                slot += tl.where(tl.load(scans.slot_starts + scan * BINS + slot + half) <= position, half, 0)
                half //= 2
            position -= get_position_offset(scans, scan, slot, BINS)
    return tl.load(order + get_feature(scans, scan) * row_count + position, in_range, 0) & ROW_MASK


@triton.jit
def write_category_words(
    scans: ScanTables, scan: tl.tensor, left_slot_count: tl.tensor, words: tl.tensor, CATEGORY_WORDS: tl.constexpr,
    BINS: tl.constexpr,
) -> None:  # fmt: skip
    """Write `StumpSplit.category_words` for the split that has the first `left_slot_count` slots on its left."""
    slot = tl.arange(0, BINS)
    bin_index = get_bin(scans, scan, slot, BINS)
    bits = (slot < left_slot_count).to(tl.int64) << (bin_index % WORD_BITS).to(tl.int64)
    for k in tl.static_range(CATEGORY_WORDS):
        tl.store(words + k, tl.sum(tl.where(bin_index // WORD_BITS == k, bits, 0)).to(tl.float64))
