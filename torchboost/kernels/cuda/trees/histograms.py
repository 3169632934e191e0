"""Adds up the channels of each node's rows by bin. The histograms are (slots, features, channels, bins) int64."""

import triton
import triton.language as tl

from torchboost.kernels.cuda.runtime.launch import kernel
from torchboost.kernels.cuda.runtime.shared_memory import (
    ADD_WITH_CARRY,
    CLEAR_SHARED,
    DECLARE_SHARED,
    GROUP_SIZE,
    GROUP_WORDS,
)
from torchboost.kernels.cuda.trees.common import (
    BINS,
    ROW_COUNT,
    find_chunk,
    get_batch,
    get_built_slot,
    get_row_start,
    is_built_from_rows,
    load_field,
)

ADD = tl.constexpr("red.shared.add.u32 [$1], $2; mov.u32 $0, 0;")
READ = tl.constexpr("ld.shared.u64 $0, [$1];")


@kernel
def build_histograms(
    histograms: tl.tensor, row_codes: tl.tensor, channels: tl.tensor, rows: tl.tensor, nodes: tl.tensor,
    level_starts: tl.tensor, row_count: int, feature_count: int, level: int, batch_start: int, batch_size: int,
    subtracts: int, chunk_count: int, word_stride: int,
    LAYOUT: tl.constexpr, BATCH: tl.constexpr, TILE_ROWS: tl.constexpr, SHARED: tl.constexpr,
) -> None:  # fmt: skip
    """The grid is (groups of features x channels, `chunk_count` + nodes). The histograms must be zero beforehand.

    `row_codes` is the codes row by row, padded to whole groups, and read as int32 words. The compiler must not
    know that `word_stride` is a multiple of 4, or it would give each thread a whole row, and their banks would collide.
    """
    first_node, end_node = get_batch(level_starts, level, batch_start, batch_size)
    batch = first_node + tl.arange(0, BATCH)
    existing = tl.where(batch < end_node, batch, 0)
    is_built = (batch < end_node) & is_built_from_rows(nodes, existing, subtracts)
    sizes = tl.where(is_built, load_field(nodes, existing, ROW_COUNT), 0).to(tl.int32)
    chunk_size = tl.cdiv(tl.cdiv(tl.sum(sizes), chunk_count) + 1, TILE_ROWS) * TILE_ROWS
    index, start, end = find_chunk(sizes, chunk_size, tl.program_id(1))
    if start < end:
        node = first_node + index
        group, channel = tl.program_id(0) // LAYOUT.channel_count, tl.program_id(0) % LAYOUT.channel_count
        first_feature = group * GROUP_SIZE
        first_histogram = get_built_slot(node, first_node, subtracts) * feature_count + first_feature
        output = histograms + (first_histogram * LAYOUT.channel_count + channel) * BINS
        feature_stride: tl.constexpr = LAYOUT.channel_count * BINS
        segment, values = rows + get_row_start(nodes, node), channels + channel.to(tl.int64) * row_count
        words = row_codes + group * GROUP_WORDS

        cell, lane = tl.arange(0, GROUP_SIZE * BINS), tl.arange(0, TILE_ROWS * GROUP_WORDS)  # flat, to keep one layout
        if SHARED:
            base = tl.inline_asm_elementwise(DECLARE_SHARED, "=r", [], tl.int32, False, 1)
            tl.inline_asm_elementwise(CLEAR_SHARED, "=r,r", [base + 8 * cell], tl.int32, False, 1)
            tl.debug_barrier()
        while start < end:
            position = start + lane // GROUP_WORDS
            in_range = position < end
            row = tl.where(level == 0, position, tl.load(segment + position, in_range & (level != 0), 0)).to(tl.int64)
            value = tl.load(values + row, in_range, 0)
            # The rows are numbered by class, so most tiles have nothing for a class's channel.
            if not LAYOUT.by_class or tl.max((value != 0).to(tl.int32)) != 0:
                word = tl.load(words + row * word_stride + (lane & (GROUP_WORDS - 1)), in_range, 0)
                if SHARED:
                    add_to_shared(base, lane, word, value, channel, LAYOUT)
                else:
                    for byte in tl.static_range(4):
                        lane_feature = lane % GROUP_WORDS * 4 + byte
                        address = output + lane_feature * feature_stride + ((word >> 8 * byte) & 255)
                        exists = in_range & (first_feature + lane_feature < feature_count)
                        tl.atomic_add(address, value, exists, sem="relaxed")
            start += TILE_ROWS
        if SHARED:
            tl.debug_barrier()
            feature, code = cell // 4 % GROUP_SIZE, cell // (4 * GROUP_SIZE) * 4 + cell % 4  # whole sectors of memory
            total = tl.inline_asm_elementwise(READ, "=l,r", [base + code * 128 + feature * 8], tl.int64, False, 1)
            is_used = (total != 0) & (first_feature + feature < feature_count)
            tl.atomic_add(output + feature * feature_stride + code, total, is_used, sem="relaxed")


@triton.jit
def add_to_shared(
    base: tl.tensor, lane: tl.tensor, word: tl.tensor, value: tl.tensor, channel: tl.tensor, LAYOUT: tl.constexpr
) -> None:
    """Add `value` to the bins of the four features in `word`. Shared memory is (bins, GROUP) int64.

    Only 32-bit atomics are native there. A warp has 8 rows x 4 words, and each row starts at a different byte or half.
    """
    # Masks, unlike remainders, let the compiler see that all of a thread's elements share these two values.
    first_feature, row = base + (lane & (GROUP_WORDS - 1)) * 32, (lane & 31) // GROUP_WORDS
    if LAYOUT.is_packed or channel == 0:  # the halves are separate sums, so each lane can have a bank to itself
        for step in tl.static_range(8):
            rotation = (row + step) & 7
            address = first_feature + ((word >> 8 * (rotation >> 1)) & 255) * 128 + rotation * 4
            half = tl.where(rotation & 1 == 1, (value >> 32).to(tl.int32), value.to(tl.int32))
            tl.inline_asm_elementwise(ADD, "=r,r,r", [address, half], tl.int32, False, 1)
    else:
        for step in tl.static_range(4):
            byte = (row + step) & 3
            address = first_feature + ((word >> 8 * byte) & 255) * 128 + byte * 8
            tl.inline_asm_elementwise(ADD_WITH_CARRY, "=&r,r,r,l", [address, address + 4, value], tl.int32, False, 1)
