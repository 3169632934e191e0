"""Adds the changes of the rows' weights to the histograms.

`accumulate_shared` and `accumulate_global` compute the same result. Their grid is (feature groups, chunks of a list of
rows, jobs). `GET_JOB(jobs, k)` returns job k's offsets in `histograms`, `rows` and `deltas`, and the length of its
list. `padded_feature_count` is a multiple of GROUP_SIZE, and `bin_count` is the stride between features' histograms.
"""

from typing import Any

import torch
import triton
import triton.language as tl

from torchboost.kernels.cuda.runtime.shared_memory import (
    ADD_WITH_CARRY,
    BINS,
    CLEAR_SHARED,
    DECLARE_SHARED,
    GROUP_SIZE,
    GROUP_WORDS,
    READ_SPLIT_SUM,
    supports_shared_atomics,
)

TILE_ROWS = 512
SHARED_WARP_COUNT = 16
GLOBAL_WARP_COUNT = 8


def select_kernel(device: torch.device) -> Any:
    return accumulate_shared if supports_shared_atomics(device) else accumulate_global


def get_warp_count(kernel: Any) -> int:
    return SHARED_WARP_COUNT if kernel is accumulate_shared else GLOBAL_WARP_COUNT


@triton.jit
def load_tile(
    codes: tl.tensor, rows: tl.tensor, deltas: tl.tensor, start: int, length: int, padded_feature_count: int,
    ROWS: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:  # fmt: skip
    """Load a tile that has one lane for each of ROWS listed rows and each word of this program's feature group.

    Returns each lane's index, its word of four bin codes, and its row's delta.
    """
    lane = tl.arange(0, ROWS * GROUP_WORDS)  # one-dimensional, so that the compiler keeps a single layout
    position = start + lane // GROUP_WORDS
    words = codes.to(tl.pointer_type(tl.int32)) + tl.program_id(0) * GROUP_WORDS
    row = tl.load(rows + position, position < length, 0).to(tl.int64)
    word = tl.load(words + row * (padded_feature_count // 4) + lane % GROUP_WORDS)
    return lane, word, tl.load(deltas + position, position < length, 0)


@triton.jit
def extract_code(lane: tl.tensor, word: tl.tensor, step: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Return the feature within the group that each lane processes in `step`, and its bin code.

    Consecutive rows start at different bytes of their words, so that the atomics of a warp rarely conflict.
    """
    byte = (lane // GROUP_WORDS + step) % 4
    return lane % GROUP_WORDS * 4 + byte, (word >> 8 * byte) & 255


@triton.jit
def accumulate_global(
    histograms: tl.tensor, codes: tl.tensor, rows: tl.tensor, deltas: tl.tensor, jobs: tl.tuple, feature_count: int,
    padded_feature_count: int, bin_count: int, GET_JOB: tl.constexpr, ROWS: tl.constexpr,
) -> None:  # fmt: skip
    """Accumulate with atomics on global memory, which any GPU and Triton's interpreter support."""
    histogram_offset, first_row, first_delta, length = GET_JOB(jobs, tl.program_id(2))
    first_feature = tl.program_id(0) * GROUP_SIZE
    start = tl.program_id(1) * ROWS
    group_histograms = histograms + histogram_offset + first_feature.to(tl.int64) * bin_count
    remaining_features = feature_count - first_feature
    while start < length:
        lane, word, delta = load_tile(
            codes, rows + first_row, deltas + first_delta, start, length, padded_feature_count, ROWS
        )
        for step in tl.static_range(4):
            feature, code = extract_code(lane, word, step)
            destination = group_histograms + feature * bin_count + code
            tl.atomic_add(destination, delta, (delta != 0) & (feature < remaining_features), sem="relaxed")
        start += tl.num_programs(1) * ROWS


@triton.jit
def get_low_word_offset(feature: tl.tensor, code: tl.tensor) -> tl.tensor:
    """Return the byte offset in shared memory of a sum's low word. Its high word is at that offset XOR 64.

    The two words are swapped in odd bins, which spreads the accesses over all memory banks.
    """
    return code * 128 + (code & 1) * 64 + feature * 4


# Specializing on `padded_feature_count` would vectorize the loads, and put a warp's lanes on the same features.
@triton.jit(do_not_specialize=["padded_feature_count"])
def accumulate_shared(
    histograms: tl.tensor, codes: tl.tensor, rows: tl.tensor, deltas: tl.tensor, jobs: tl.tuple, feature_count: int,
    padded_feature_count: int, bin_count: int, GET_JOB: tl.constexpr, ROWS: tl.constexpr,
) -> None:  # fmt: skip
    """Accumulate in shared memory, and then add the result to global memory.

    A tile must have at least one lane per thread. Otherwise Triton replicates lanes, which would repeat additions.
    """
    histogram_offset, first_row, first_delta, length = GET_JOB(jobs, tl.program_id(2))
    first_feature = tl.program_id(0) * GROUP_SIZE
    start = tl.program_id(1) * ROWS
    group_histograms = histograms + histogram_offset + first_feature.to(tl.int64) * bin_count
    remaining_features = feature_count - first_feature
    if start < length:
        cell = tl.arange(0, GROUP_SIZE * BINS)
        base = tl.inline_asm_elementwise(DECLARE_SHARED, "=r", [], tl.int32, False, 1)
        tl.inline_asm_elementwise(CLEAR_SHARED, "=r,r", [base + 8 * cell], tl.int32, False, 1)
        tl.debug_barrier()
        while start < length:
            lane, word, delta = load_tile(
                codes, rows + first_row, deltas + first_delta, start, length, padded_feature_count, ROWS
            )
            for step in tl.static_range(4):
                low = get_low_word_offset(*extract_code(lane, word, step))
                tl.inline_asm_elementwise(
                    ADD_WITH_CARRY, "=&r,r,r,l", [base + low, base + (low ^ 64), delta], tl.int32, False, 1
                )
            start += tl.num_programs(1) * ROWS
        tl.debug_barrier()

        # This mapping causes few bank conflicts in shared memory, and writes whole sectors of global memory.
        feature = cell // 4 % GROUP_SIZE
        code = cell // (4 * GROUP_SIZE) * 4 + cell % 4
        offset = get_low_word_offset(feature, code)
        total = tl.inline_asm_elementwise(
            READ_SPLIT_SUM, "=l,r,r", [base + offset, base + (offset ^ 64)], tl.int64, False, 1
        )
        destination = group_histograms + feature * bin_count + code
        tl.atomic_add(destination, total, (total != 0) & (feature < remaining_features), sem="relaxed")
