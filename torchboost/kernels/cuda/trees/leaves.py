"""Adds up each leaf's gradients and hessians at full precision."""

import triton
import triton.language as tl

from torchboost.kernels import tree_formulas
from torchboost.kernels.cuda.runtime.launch import compile_formula, kernel
from torchboost.kernels.cuda.runtime.shared_memory import ADD_WITH_CARRY, CLEAR_SHARED, DECLARE_SHARED, READ_SPLIT_SUM
from torchboost.kernels.cuda.trees.common import LEAF, LEAF_COUNT, NODE_WIDTH, is_last_program
from torchboost.kernels.cuda.trees.quantize import GRADIENT_TOTAL, HESSIAN_TOTAL, quantize

SHARED_CELLS = tl.constexpr(4096)  # int64 sums in a program's shared memory

get_wide_scale = compile_formula(tree_formulas.get_wide_scale)


@kernel
def sum_leaves(
    hessians: tl.tensor, gradients: tl.tensor, targets: tl.tensor, is_sampled: tl.tensor, node_of_row: tl.tensor,
    nodes: tl.tensor, totals: tl.tensor, counters: tl.tensor, quantized_leaf_sums: tl.tensor, leaf_hessians: tl.tensor,
    leaf_gradients: tl.tensor, finished_count: tl.tensor, row_count: int, row_threshold: int,
    OUTPUTS: tl.constexpr, BY_CLASS: tl.constexpr, IS_NEWTON: tl.constexpr, REPLICAS: tl.constexpr,
    LEAF_BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """The grid is (any, outputs). `quantized_leaf_sums` is (leaves, outputs, 2) int64, and is zero between launches.

    The sums go through shared memory, in REPLICAS copies so that a warp's lanes do not collide; or with REPLICAS of 0
    straight to global memory.
    """
    output, lane = tl.program_id(1).to(tl.int64), tl.arange(0, LEAF_BLOCK)
    hessian_scale = get_wide_scale(tl.load(totals + HESSIAN_TOTAL))
    gradient_scale = get_wide_scale(tl.load(totals + GRADIENT_TOTAL))
    offset = 0 if BY_CLASS else output * row_count
    if REPLICAS > 0:
        cell = tl.arange(0, SHARED_CELLS)
        base = tl.inline_asm_elementwise(DECLARE_SHARED, "=r", [], tl.int32, False, 1)
        tl.inline_asm_elementwise(CLEAR_SHARED, "=r,r", [base + 8 * cell], tl.int32, False, 1)
        tl.debug_barrier()

    start = tl.program_id(0).to(tl.int64) * LEAF_BLOCK
    while start < row_count:
        row = start + lane
        is_counted = row < row_count
        if row_threshold != 0:
            is_counted = tl.load(is_sampled + row, is_counted, 0)
        if BY_CLASS:
            is_counted &= tl.load(targets + row, is_counted, -1.0) == output
        node = tl.load(node_of_row + row, is_counted, 0).to(tl.int32)
        leaf = tl.load(nodes + node.to(tl.int64) * NODE_WIDTH + LEAF, is_counted, 0)
        min_magnitude = tl.full([], 1.0 if IS_NEWTON else 0.0, tl.float64)
        hessian = quantize(tl.load(hessians + offset + row, is_counted, 0.0) * hessian_scale, min_magnitude)
        gradient = quantize(tl.load(gradients + offset + row, is_counted, 0.0) * gradient_scale, 0 * min_magnitude)
        quantized = tl.where(is_counted, hessian.to(tl.int64), 0), gradient.to(tl.int64)
        for statistic in tl.static_range(2):
            if REPLICAS > 0:
                low = base + get_shared_offset(leaf.to(tl.int32) * 2 + statistic, lane % REPLICAS, REPLICAS)
                arguments = [low, low + 4 * REPLICAS, quantized[statistic]]
                tl.inline_asm_elementwise(ADD_WITH_CARRY, "=&r,r,r,l", arguments, tl.int32, False, 1)
            else:
                address = quantized_leaf_sums + (leaf * OUTPUTS + output) * 2 + statistic
                tl.atomic_add(address, quantized[statistic], is_counted, sem="relaxed")
        start += tl.num_programs(0) * LEAF_BLOCK

    if REPLICAS > 0:
        tl.debug_barrier()
        entry = tl.arange(0, SHARED_CELLS // REPLICAS)
        lows = base + get_shared_offset(entry[:, None], tl.arange(0, REPLICAS)[None, :], REPLICAS)
        sums = tl.sum(
            tl.inline_asm_elementwise(READ_SPLIT_SUM, "=l,r,r", [lows, lows + 4 * REPLICAS], tl.int64, False, 1), 1
        )
        tl.atomic_add(
            quantized_leaf_sums + (entry // 2 * OUTPUTS + output) * 2 + entry % 2, sums, sums != 0, sem="relaxed"
        )

    if is_last_program(finished_count):
        cell_count, first = tl.load(counters + LEAF_COUNT) * OUTPUTS, tl.zeros([], tl.int64)
        while first < cell_count:
            index = first + lane
            quantized_hessians = tl.atomic_xchg(quantized_leaf_sums + 2 * index, 0, index < cell_count, sem="relaxed")
            quantized_gradients = tl.atomic_xchg(
                quantized_leaf_sums + 2 * index + 1, 0, index < cell_count, sem="relaxed"
            )
            tl.store(leaf_hessians + index, quantized_hessians.to(tl.float64) / hessian_scale, index < cell_count)
            tl.store(leaf_gradients + index, quantized_gradients.to(tl.float64) / gradient_scale, index < cell_count)
            first += LEAF_BLOCK


@triton.jit
def get_shared_offset(entry: tl.tensor, replica: tl.tensor, REPLICAS: tl.constexpr) -> tl.tensor:
    """Return the byte offset of a sum's low half. Shared memory is (entries, 2 halves, REPLICAS) int32."""
    return (entry * 2 * REPLICAS + replica) * 4
