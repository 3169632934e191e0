"""Computes the gradients and hessians of a loss, and the leaf values of a tree.

The loss kernel has a separate simple loop for each step, so that LLVM vectorizes each of them.
"""

import math
from functools import cache

import numpy as np
from numba import types
from torch import Tensor

from torchboost.kernels.backend import LeafStep, Loss
from torchboost.kernels.buffers import (
    ERROR_TOTAL,
    GRADIENT_TOTAL,
    HESSIAN_TOTAL,
    LOSS_TOTAL,
    SQUARED_ERROR_TOTAL,
    GradientBuffers,
)
from torchboost.kernels.cpu.runtime import scalar_math
from torchboost.kernels.cpu.runtime.compiler import Array, get_numpy_views, helper, kernel
from torchboost.kernels.cpu.runtime.formulas import compile_loop
from torchboost.kernels.cpu.runtime.intrinsics import add_reassociated, call_address
from torchboost.kernels.formulas import Formula, translate_for_numpy

BLOCK_ROWS = 512  # so that the inputs and outputs of the loss stay in the L1 cache
SCRATCH_SHAPE = 5, BLOCK_ROWS
loss_formula: Formula  # bound by `compile_loop`


def compute_gradients(loss: Loss, buffers: GradientBuffers[Tensor]) -> None:
    arrays = get_numpy_views(buffers)
    address = get_loss_address(loss.formula)
    scratch = np.empty(SCRATCH_SHAPE)
    evaluate_loss(arrays, 0, len(arrays.targets), address, int(loss.softmax), scratch, arrays.totals)


@np.errstate(all="ignore")  # a formula computes both sides of each `where`
def run_leaf_step(step: LeafStep) -> None:
    leaf_count = step.leaf_count.item()
    tables = [table.numpy()[:leaf_count] for table in step.tables]
    vectors = [vector.numpy() for vector in step.vectors]
    leaf_values, state = translate_for_numpy(step.formula)(*tables, np.ones(tables[0].shape, np.bool_), *vectors)
    step.leaf_values.numpy()[:leaf_count] = leaf_values
    step.state.numpy()[:] = state


@cache
def get_loss_address(formula: Formula) -> int:
    """Return the address of a callback that applies the loss `formula` to a block of rows."""
    signature = types.void(*[types.CPointer(types.float64)] * 6, types.int64, types.float64)
    return int(compile_loop(apply_formula, signature, loss_formula=formula).address)


def apply_formula(
    scores: Array, targets: Array, log_sums: Array, losses: Array, hessians: Array, gradients: Array,
    row_count: int, parameter: float,
) -> None:  # fmt: skip
    for i in range(row_count):
        losses[i], hessians[i], gradients[i] = loss_formula(scores[i], targets[i], log_sums[i], parameter)  # noqa: F821


@kernel
def evaluate_loss(
    buffers: GradientBuffers[Array], start: int, end: int, loss_address: int, softmax: int, scratch: Array,
    totals: Array,
) -> None:  # fmt: skip
    """Fill in the hessians and gradients of rows `start` to `end`, and write the `totals` of those rows."""
    target_scores, signs, log_sums, losses = scratch[0], scratch[1], scratch[2], scratch[3]
    output_count = len(buffers.scores)
    parameter = buffers.loss_parameter[0]
    by_class = len(buffers.hessians) < output_count
    for entry in range(len(totals)):
        totals[entry] = 0.0
    for block_start in range(start, end, BLOCK_ROWS):
        row_count = min(BLOCK_ROWS, end - block_start)
        targets = buffers.targets[block_start : block_start + row_count]
        weights = buffers.sample_weights[block_start : block_start + row_count]
        errors, squared_errors = compute_score_errors(buffers.scores, block_start, targets, weights, scratch, softmax)
        totals[ERROR_TOTAL] += errors
        totals[SQUARED_ERROR_TOTAL] += squared_errors

        for output in range(len(buffers.hessians)):
            for i in range(row_count):
                if output_count == 1:
                    signs[i] = targets[i]
                else:
                    signs[i] = 1.0 if by_class or targets[i] == output else -1.0
            scores = target_scores if by_class else buffers.scores[output, block_start:]
            hessians, gradients = buffers.hessians[output, block_start:], buffers.gradients[output, block_start:]
            call_address(loss_address, (scores, signs, log_sums, losses, hessians, gradients, row_count, parameter))
            for i in range(len(weights)):
                losses[i] *= weights[i]
                hessians[i] *= weights[i]
                gradients[i] *= weights[i]
            loss_sum = hessian_sum = gradient_sum = 0.0
            for i in range(row_count):
                loss_sum = add_reassociated(loss_sum, losses[i])
                hessian_sum = add_reassociated(hessian_sum, hessians[i])
                gradient_sum = add_reassociated(gradient_sum, abs(gradients[i]))
            totals[LOSS_TOTAL] += loss_sum
            totals[HESSIAN_TOTAL] += hessian_sum
            totals[GRADIENT_TOTAL] += gradient_sum


@helper
def compute_score_errors(
    scores: Array, block_start: int, targets: Array, weights: Array, scratch: Array, softmax: int
) -> tuple[float, float]:
    """Return the weighted sums of the classification errors and of the squared errors of a block of rows.

    With several outputs, it also writes to `scratch` the score of each row's class and the row's log Σ exp(score).
    """
    target_scores, log_sums, max_scores = scratch[0], scratch[2], scratch[4]
    row_count = len(targets)
    errors = squared_errors = 0.0
    if len(scores) == 1:
        output_scores = scores[0, block_start:]
        for i in range(row_count):
            weight = weights[i] if len(weights) else 1.0
            residual = targets[i] - output_scores[i]
            errors = add_reassociated(errors, weight * (targets[i] * output_scores[i] <= 0))
            squared_errors = add_reassociated(squared_errors, weight * residual * residual)
        return errors, squared_errors

    for i in range(row_count):
        max_scores[i] = -math.inf  # it excludes the row's class until the errors are summed
        log_sums[i] = 0.0
    for output in range(len(scores)):
        output_scores = scores[output, block_start:]
        for i in range(row_count):
            score = output_scores[i]
            is_target = targets[i] == output
            target_scores[i] = scalar_math.where(is_target, score, target_scores[i])
            max_scores[i] = scalar_math.where(is_target, max_scores[i], scalar_math.maximum(max_scores[i], score))
    for i in range(row_count):
        weight = weights[i] if len(weights) else 1.0
        errors = add_reassociated(errors, weight * (target_scores[i] <= max_scores[i]))
        max_scores[i] = scalar_math.maximum(max_scores[i], target_scores[i])
    if softmax:
        for output in range(len(scores)):
            output_scores = scores[output, block_start:]
            for i in range(row_count):
                log_sums[i] += scalar_math.exp(output_scores[i] - max_scores[i])
        for i in range(row_count):
            log_sums[i] = max_scores[i] + scalar_math.log(log_sums[i])
    return errors, squared_errors
