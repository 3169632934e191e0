"""The loops that apply a split criterion to cumulative sums. They are compiled per criterion, and called by address.

`prefixes` has the sums of channel c from `c * stride` on, and `totals` has each channel's sum over the node.
"""

import math
import platform

import numpy as np
from llvmlite.binding import get_host_cpu_features
from numba import types

from torchboost.kernels import criteria
from torchboost.kernels.cpu.runtime.compiler import Array, inlined
from torchboost.kernels.cpu.runtime.formulas import compile_loop
from torchboost.kernels.tree_tables import LOW_HALF, ONE_ROW

score_side, bound_bin, combine = criteria.GINI  # `compile_loop` substitutes the fit's criterion
INTEGERS, FLOATS = types.CPointer(types.int64), types.CPointer(types.float64)
SIGNATURE = types.void(*[INTEGERS] * 3, *[FLOATS] * 2, *[types.int64] * 6, types.float64)
HAS_VECTOR_CONVERSION = "x86" not in platform.machine() or get_host_cpu_features().get("avx512dq", False)


@inlined
def to_float(value: int) -> float:
    """`float(value)`. Before AVX-512, x86 vectorizes only 32-bit conversions; the sum of two rounds the same way."""
    if HAS_VECTOR_CONVERSION:
        return float(value)
    return float(np.int32(value >> 32)) * 2.0**32 + float(np.uint32(value))


def compile_criterion(criterion: criteria.Criterion, exact: bool) -> tuple[int, int]:
    """The addresses of `score_cells` and, for an exact search, of `bound_cells`."""
    score_address = compile_loop(
        score_cells, SIGNATURE, score_side=criterion.score_side, combine=criterion.combine
    ).address
    return score_address, compile_loop(bound_cells, SIGNATURE, **criterion._asdict()).address if exact else 0


def score_cells(
    prefixes: Array, totals: Array, output_channels: Array, scores: Array, right_scores: Array,
    cell_count: int, step: int, stride: int, output_count: int, is_packed: int, min_count: int, penalty: float,
) -> None:  # fmt: skip
    """The score of the split after each cell, whose sums are `step` entries into `prefixes`."""
    max_count = (totals[0] & LOW_HALF) - min_count
    if is_packed and output_count == 1:  # the common case, in one pass
        start, total = output_channels[0] * stride + step, totals[output_channels[0]]
        for i in range(cell_count):
            left, count = prefixes[start + i], prefixes[step + i] & LOW_HALF
            right = total - left
            score = score_side(np.int32(left) + penalty, np.float64(np.int32(left >> 32)))
            score += score_side(np.int32(right) + penalty, np.float64(np.int32(right >> 32)))
            scores[i] = score if (count >= min_count) & (count <= max_count) else -math.inf
        return

    for i in range(cell_count):
        scores[i] = right_scores[i] = 0.0
    mask, shift = (LOW_HALF, 32) if is_packed else (-1, 0)
    for output in range(output_count):
        hessian_channel, gradient_channel = output_channels[3 * output], output_channels[3 * output + 1]
        hessian_start, gradient_start = hessian_channel * stride + step, gradient_channel * stride + step
        hessian, gradient = totals[hessian_channel] & mask, totals[gradient_channel] >> shift
        if totals[output_channels[3 * output + 2]] == 0:  # no row has a gradient, as for a class that the node lacks
            continue
        for i in range(cell_count):
            left_hessian, left_gradient = prefixes[hessian_start + i] & mask, prefixes[gradient_start + i] >> shift
            scores[i] = combine(scores[i], score_side(to_float(left_hessian) + penalty, to_float(left_gradient)))
            right_score = score_side(to_float(hessian - left_hessian) + penalty, to_float(gradient - left_gradient))
            right_scores[i] = combine(right_scores[i], right_score)
    for i in range(cell_count):
        count, score = prefixes[step + i] & LOW_HALF, scores[i] + right_scores[i]
        scores[i] = score if (count >= min_count) & (count <= max_count) else -math.inf


def bound_cells(
    prefixes: Array, totals: Array, output_channels: Array, bounds: Array, right_bounds: Array,
    cell_count: int, step: int, stride: int, output_count: int, is_packed: int, min_count: int, penalty: float,
) -> None:  # fmt: skip
    """An upper bound on the scores of the splits inside each cell. The channels are not packed."""
    for i in range(cell_count):
        bounds[i] = right_bounds[i] = 0.0
    for output in range(output_count):
        hessian_channel, gradient_channel = output_channels[3 * output], output_channels[3 * output + 1]
        hessian, gradient = totals[hessian_channel], totals[gradient_channel]
        if totals[output_channels[3 * output + 2]] == 0:
            continue
        hessians, gradients = hessian_channel * stride, gradient_channel * stride
        magnitudes = output_channels[3 * output + 2] * stride
        for i in range(cell_count):
            hessian_before, hessian_through = prefixes[hessians + i], prefixes[hessians + step + i]
            gradient_before, gradient_through = prefixes[gradients + i], prefixes[gradients + step + i]
            gradient_inside = gradient_through - gradient_before
            positive = (prefixes[magnitudes + step + i] - prefixes[magnitudes + i] + gradient_inside) >> 1
            before = to_float(hessian_before) + penalty, to_float(gradient_before)
            inside = to_float(hessian_through - hessian_before), to_float(gradient_inside), to_float(positive)
            after = to_float(hessian - hessian_through) + penalty, to_float(gradient - gradient_through)
            left_bound, right_bound = bound_bin(score_side, before, inside, after)
            bounds[i] = combine(bounds[i], left_bound)
            right_bounds[i] = combine(right_bounds[i], right_bound)
    max_count = (totals[0] & LOW_HALF) - min_count
    for i in range(cell_count):
        count_before, count_through, bound = prefixes[i], prefixes[step + i], bounds[i] + right_bounds[i]
        is_large_enough = (count_through & LOW_HALF >= min_count) & (count_before & LOW_HALF <= max_count)
        bounds[i] = bound if is_large_enough & (count_through - count_before >= 2 * ONE_ROW) else -math.inf
