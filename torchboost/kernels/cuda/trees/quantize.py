"""Starts a tree: samples the rows, and quantizes their gradients and hessians into channels."""

import triton
import triton.language as tl

from torchboost.kernels import buffers, tree_formulas
from torchboost.kernels.cuda.runtime.launch import compile_formula, kernel
from torchboost.kernels.cuda.trees.common import ONE_ROW, PERMUTATION_COUNT, ROUND, get_random_keys, initialize_nodes

HESSIAN_TOTAL = tl.constexpr(buffers.HESSIAN_TOTAL)
GRADIENT_TOTAL = tl.constexpr(buffers.GRADIENT_TOTAL)

compute_scales = compile_formula(tree_formulas.compute_scales)
get_sketch_sign = compile_formula(tree_formulas.get_sketch_sign)
hash_integers = compile_formula(tree_formulas.hash_integers)
quantize = compile_formula(tree_formulas.quantize)
quantize_gradient = compile_formula(tree_formulas.quantize_gradient)


@kernel
def quantize_gradients(
    hessians: tl.tensor, gradients: tl.tensor, targets: tl.tensor, totals: tl.tensor, row_counts: tl.tensor,
    row_repeats: tl.tensor, output_orders: tl.tensor, weight_total: tl.tensor, penalty: tl.tensor,
    counters: tl.tensor, channels: tl.tensor, is_sampled: tl.tensor, node_of_row: tl.tensor, scales: tl.tensor,
    nodes: tl.tensor, level_starts: tl.tensor, row_count: int, seed: int, row_threshold: int,
    LAYOUT: tl.constexpr, OUTPUTS: tl.constexpr, IS_NEWTON: tl.constexpr, HAS_ROW_COUNTS: tl.constexpr,
    TRACKS_NODES: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """The grid is (blocks of rows,). The first program also creates the root."""
    factors = compute_scales(
        tl.load(totals + HESSIAN_TOTAL), tl.load(totals + GRADIENT_TOTAL), tl.load(weight_total), tl.load(penalty),
        LAYOUT.is_packed, IS_NEWTON,
    )  # fmt: skip
    row = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    in_range, stride = row < row_count, tl.cast(row_count, tl.int64)
    row_key, _feature_key, sketch_key = get_random_keys(tl.cast(seed, tl.int64), tl.load(counters + ROUND))

    sampled = in_range
    if row_threshold != 0:
        sampled = in_range & (hash_integers(row_key, row) < row_threshold)
        tl.store(is_sampled + row, sampled, in_range)
    count = tl.load(row_counts + row, in_range, 1).to(tl.int64) if HAS_ROW_COUNTS else tl.full([BLOCK], 1, tl.int64)
    repeats = tl.load(row_repeats + row, in_range, 1).to(tl.int64) if LAYOUT.repeats_rows else count
    if LAYOUT.has_counts:
        tl.store(channels + row, tl.where(sampled, count, 0) + ONE_ROW, in_range)
    if TRACKS_NODES:
        tl.store(node_of_row + row, 0, in_range)

    for output in range(LAYOUT.output_count):
        if LAYOUT.by_class:
            hessian = tl.load(hessians + row, in_range, 0.0)
            gradient = tl.load(gradients + row, tl.load(targets + row, in_range, -1.0) == output, 0.0)
        elif LAYOUT.output_count < OUTPUTS:
            order = output_orders + sketch_key % PERMUTATION_COUNT * OUTPUTS
            hessian, gradient = tl.zeros([BLOCK], tl.float64), tl.zeros([BLOCK], tl.float64)
            for index in range(output, OUTPUTS, LAYOUT.output_count):
                source = tl.load(order + index)
                sign = get_sketch_sign(sketch_key, source)
                hessian += tl.load(hessians + source * stride + row, in_range, 0.0)
                gradient += sign * tl.load(gradients + source * stride + row, in_range, 0.0)
        else:
            hessian = tl.load(hessians + output * stride + row, in_range, 0.0)
            gradient = tl.load(gradients + output * stride + row, in_range, 0.0)
        quantized_hessians, quantized_gradients = quantize_pair(
            hessian * factors[0], gradient * factors[1], repeats, LAYOUT
        )
        quantized_hessians, quantized_gradients = (
            tl.where(sampled, quantized_hessians, 0),
            tl.where(sampled, quantized_gradients, 0),
        )
        store_channels(
            channels + row, stride, in_range, output, quantized_hessians, quantized_gradients, LAYOUT, IS_NEWTON
        )

    if tl.program_id(0) == 0:
        for entry in tl.static_range(len(factors)):
            tl.store(scales + entry, factors[entry])
        tl.store(level_starts + tl.arange(0, 2), tl.arange(0, 2))
        root = tl.zeros([], tl.int64)
        initialize_nodes(nodes, root, root, row_count, root == 0)


@triton.jit
def quantize_pair(
    hessian: tl.tensor, gradient: tl.tensor, repeats: tl.tensor, LAYOUT: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """`hessian` and `gradient` are already scaled."""
    min_magnitude = tl.full([], 1.0 if LAYOUT.is_packed else 0.0, tl.float64)
    if LAYOUT.repeats_rows:
        quantized_hessians = quantize(hessian / repeats, min_magnitude).to(tl.int64) * repeats
        quantized_gradients = quantize_gradient(gradient / repeats, min_magnitude).to(tl.int64) * repeats
    else:
        quantized_hessians = quantize(hessian, min_magnitude).to(tl.int64)
        quantized_gradients = quantize_gradient(gradient, min_magnitude).to(tl.int64)
    return quantized_hessians, quantized_gradients


@triton.jit
def store_channels(
    channels: tl.tensor, stride: tl.tensor, mask: tl.tensor, output: int, hessian: tl.tensor, gradient: tl.tensor,
    LAYOUT: tl.constexpr, IS_NEWTON: tl.constexpr,
) -> None:  # fmt: skip
    gradient_channel = channels + (LAYOUT.first_gradient + output * LAYOUT.stride) * stride
    if LAYOUT.is_packed:
        tl.store(gradient_channel, (gradient << LAYOUT.gradient_shift) + hessian, mask)
    else:
        tl.store(gradient_channel, gradient, mask)
        tl.store(channels + (LAYOUT.first_hessian + output * LAYOUT.hessian_stride) * stride, hessian, mask)
        if IS_NEWTON:
            tl.store(channels + (LAYOUT.first_magnitude + output * LAYOUT.stride) * stride, tl.abs(gradient), mask)
