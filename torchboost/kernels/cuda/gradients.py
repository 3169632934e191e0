"""Computes the gradients and hessians of a loss, and the leaf values of a tree.

The loss kernel can first add a tree to the scores, which saves a pass over the rows.
"""

from functools import cache
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from torchboost.kernels import buffers as gradient_buffers
from torchboost.kernels.backend import LeafStep, Loss
from torchboost.kernels.buffers import GradientBuffers, is_by_class
from torchboost.kernels.cuda.predict import find_leaves
from torchboost.kernels.cuda.runtime import launch
from torchboost.kernels.cuda.runtime.launch import compile_formula, kernel
from torchboost.kernels.cuda.trees.common import LEAF, NODE_WIDTH, is_last_program
from torchboost.kernels.prediction_tables import PackedForest
from torchboost.kernels.reference import gradients as reference

TOTAL_COUNT = tl.constexpr(gradient_buffers.TOTAL_COUNT)
ROW_BLOCK = 512
MAX_PROGRAMS = 1024  # the totals are float sums, so the grid must not depend on the GPU
MAX_BATCH_TREES = 512  # of an evaluation set's forest, in one launch
MAX_BATCH_CELLS = 2**26  # trees times rows
MAX_LEAF_CELLS = 4096  # a leaf step on larger tables runs on the reference backend


def compute_gradients(loss: Loss, buffers: GradientBuffers[Tensor]) -> None:
    no_tree = dict.fromkeys(("leaf_values", "nodes", "node_of_row"))
    update_scores(loss, buffers, create_scratch(buffers.scores) | no_tree)


def create_scratch(scores: Tensor) -> dict[str, Tensor]:
    return {
        "partial_totals": scores.new_empty(TOTAL_COUNT.value, MAX_PROGRAMS),
        "finished_count": scores.new_zeros(1, dtype=torch.int32),
    }


def update_scores(loss: Loss, buffers: GradientBuffers[Tensor], arguments: dict[str, Any]) -> None:
    """Add a tree to the scores and evaluate `loss`. `arguments` has the tree, and the tensors of `create_scratch`."""
    launch_on_rows(evaluate_loss, loss, buffers, arguments)


def track_loss(
    x: Tensor, forest: PackedForest[Tensor], loss: Loss, buffers: GradientBuffers[Tensor], loss_parameters: Tensor
) -> Tensor:
    """Evaluate `loss` after each tree. A batch of trees takes two launches: to find the leaves, and to add them."""
    batch_size = max(1, min(MAX_BATCH_TREES, MAX_BATCH_CELLS // len(x)))
    totals = []
    for start in range(0, len(forest.roots), batch_size):
        leaves = find_leaves(x, forest, range(start, min(start + batch_size, len(forest.roots))))
        partial_totals = buffers.totals.new_zeros(len(leaves), TOTAL_COUNT.value, MAX_PROGRAMS)
        arguments = {"leaves": leaves, "leaf_values": forest.leaf_values, "tree_count": len(leaves)}
        arguments |= {"loss_parameters": loss_parameters[start:].clone(), "partial_totals": partial_totals}
        launch_on_rows(evaluate_stages, loss, buffers, arguments)
        totals.append(partial_totals.sum(2))
    return torch.cat(totals)


def launch_on_rows(row_kernel: Any, loss: Loss, buffers: GradientBuffers[Tensor], arguments: dict[str, Any]) -> None:
    output_count, row_count = buffers.scores.shape
    constants = {
        "LOSS": compile_formula(loss.formula),
        "SOFTMAX": loss.softmax,
        "OUTPUTS": output_count,
        "BY_CLASS": is_by_class(buffers),
        "WEIGHTED": len(buffers.sample_weights) > 0,
        "BLOCK": ROW_BLOCK,
        "MAX_PROGRAMS": MAX_PROGRAMS,
    }
    arguments = arguments | buffers._asdict() | constants | {"row_count": row_count}
    grid = (min(MAX_PROGRAMS, triton.cdiv(row_count, ROW_BLOCK)),)
    launch.launch(row_kernel, grid, arguments, 8, buffers.scores.device)


@kernel
def evaluate_loss(
    scores: tl.tensor, targets: tl.tensor, sample_weights: tl.tensor, hessians: tl.tensor, gradients: tl.tensor,
    totals: tl.tensor, loss_parameter: tl.tensor, leaf_values: tl.tensor, nodes: tl.tensor, node_of_row: tl.tensor,
    partial_totals: tl.tensor, finished_count: tl.tensor, row_count: int,
    LOSS: tl.constexpr, SOFTMAX: tl.constexpr, OUTPUTS: tl.constexpr, BY_CLASS: tl.constexpr, WEIGHTED: tl.constexpr,
    BLOCK: tl.constexpr, MAX_PROGRAMS: tl.constexpr,
) -> None:  # fmt: skip
    evaluate_rows(
        scores, targets, sample_weights, hessians, gradients, tl.load(loss_parameter), leaf_values, nodes, node_of_row,
        partial_totals, row_count, LOSS, SOFTMAX, OUTPUTS, BY_CLASS, WEIGHTED, BLOCK, MAX_PROGRAMS,
    )  # fmt: skip
    if is_last_program(finished_count):
        entries = tl.arange(0, 8)
        programs = tl.arange(0, MAX_PROGRAMS)[None, :]
        is_written = (entries[:, None] < TOTAL_COUNT) & (programs < tl.num_programs(0))
        partials = tl.load(partial_totals + entries[:, None] * MAX_PROGRAMS + programs, is_written, 0.0)
        tl.store(totals + entries, tl.sum(partials, 1), entries < TOTAL_COUNT)


@kernel
def evaluate_stages(
    scores: tl.tensor, targets: tl.tensor, sample_weights: tl.tensor, hessians: tl.tensor, gradients: tl.tensor,
    loss_parameters: tl.tensor, leaf_values: tl.tensor, leaves: tl.tensor, partial_totals: tl.tensor,
    row_count: int, tree_count: int,
    LOSS: tl.constexpr, SOFTMAX: tl.constexpr, OUTPUTS: tl.constexpr, BY_CLASS: tl.constexpr, WEIGHTED: tl.constexpr,
    BLOCK: tl.constexpr, MAX_PROGRAMS: tl.constexpr,
) -> None:  # fmt: skip
    """Add each tree to the scores, and evaluate the loss after each.

    `leaves` has shape (trees, rows), and `partial_totals` has shape (trees, TOTAL_COUNT, MAX_PROGRAMS).
    """
    tree = tl.zeros([], tl.int64)
    while tree < tree_count:
        evaluate_rows(
            scores, targets, sample_weights, hessians, gradients, tl.load(loss_parameters + tree), leaf_values, None,
            leaves + tree * row_count, partial_totals + tree * TOTAL_COUNT * MAX_PROGRAMS, row_count,
            LOSS, SOFTMAX, OUTPUTS, BY_CLASS, WEIGHTED, BLOCK, MAX_PROGRAMS,
        )  # fmt: skip
        tl.debug_barrier()
        tree += 1


@triton.jit
def evaluate_rows(
    scores: tl.tensor, targets: tl.tensor, sample_weights: tl.tensor, hessians: tl.tensor, gradients: tl.tensor,
    parameter: tl.tensor, leaf_values: tl.tensor, nodes: tl.tensor, node_of_row: tl.tensor, partial_totals: tl.tensor,
    row_count: int,
    LOSS: tl.constexpr, SOFTMAX: tl.constexpr, OUTPUTS: tl.constexpr, BY_CLASS: tl.constexpr, WEIGHTED: tl.constexpr,
    BLOCK: tl.constexpr, MAX_PROGRAMS: tl.constexpr,
) -> None:  # fmt: skip
    """Update the scores and derivatives of this program's rows, and write its partial totals.

    If `leaf_values` is None, no tree is added. If `nodes` is None, `node_of_row` contains leaf indices.
    """
    stride = tl.cast(row_count, tl.int64)
    zeros = tl.zeros([BLOCK], tl.float64)
    loss_sums, error_sums, square_sums, hessian_sums, gradient_sums = zeros, zeros, zeros, zeros, zeros
    start = tl.program_id(0).to(tl.int64) * BLOCK
    while start < row_count:
        row = start + tl.arange(0, BLOCK)
        in_range = row < row_count
        target = tl.load(targets + row, in_range, 0.0)
        weight = tl.load(sample_weights + row, in_range, 0.0) if WEIGHTED else in_range.to(tl.float64)
        if leaf_values is not None:
            leaf = tl.load(node_of_row + row, in_range, 0).to(tl.int64)
            if nodes is not None:
                leaf = tl.load(nodes + leaf * NODE_WIDTH + LEAF, in_range, 0)
            values = leaf_values + leaf * OUTPUTS

        target_score = zeros
        max_other_score = zeros - float("inf")
        for output in range(OUTPUTS):
            score = tl.load(scores + output * stride + row, in_range, 0.0)
            if leaf_values is not None:
                score += tl.load(values + output)
                tl.debug_barrier()  # the compiler may let one thread read an element that another writes
                tl.store(scores + output * stride + row, score, in_range)
            is_target = (target == output) | (OUTPUTS == 1)
            target_score = tl.where(is_target, score, target_score)
            max_other_score = tl.where(is_target, max_other_score, tl.maximum(max_other_score, score))
        if OUTPUTS == 1:
            error_sums += tl.where(target * target_score <= 0, weight, 0.0)
            square_sums += tl.where(in_range, weight * (target - target_score) * (target - target_score), 0.0)
        else:
            error_sums += tl.where(target_score <= max_other_score, weight, 0.0)
            tl.debug_barrier()

        log_sum = zeros
        if SOFTMAX:
            max_score = tl.maximum(target_score, max_other_score)
            for output in range(OUTPUTS):
                log_sum += tl.exp(tl.load(scores + output * stride + row, in_range, 0.0) - max_score)
            log_sum = max_score + tl.log(log_sum)
        for output in range(1 if BY_CLASS else OUTPUTS):
            if OUTPUTS == 1 or BY_CLASS:
                terms = LOSS(target_score, zeros + 1 if BY_CLASS else target, log_sum, parameter)
            else:
                sign = tl.where(target == output, zeros + 1, zeros - 1)
                terms = LOSS(tl.load(scores + output * stride + row, in_range, 0.0), sign, log_sum, parameter)
            hessian = tl.where(in_range, terms[1] * weight, 0.0)
            gradient = tl.where(in_range, terms[2] * weight, 0.0)
            tl.store(hessians + output * stride + row, hessian, in_range)
            tl.store(gradients + output * stride + row, gradient, in_range)
            loss_sums += tl.where(in_range, terms[0] * weight, 0.0)
            hessian_sums += hessian
            gradient_sums += tl.abs(gradient)
        start += tl.num_programs(0) * BLOCK

    sums = loss_sums, error_sums, square_sums, hessian_sums, gradient_sums
    for entry in tl.static_range(TOTAL_COUNT):
        tl.store(partial_totals + entry * MAX_PROGRAMS + tl.program_id(0), tl.sum(sums[entry]))


def run_leaf_step(step: LeafStep) -> None:
    """Run `step` in one program, which holds the entire tables in its registers."""
    leaf_capacity, output_count = step.leaf_values.shape
    padded_leaves = triton.next_power_of_2(leaf_capacity)
    padded_outputs = triton.next_power_of_2(output_count)
    cell_count = padded_leaves * padded_outputs
    if cell_count > MAX_LEAF_CELLS:
        reference.run_leaf_step(step)
        return
    sizes = {"OUTPUTS": output_count, "PADDED_LEAVES": padded_leaves, "PADDED_OUTPUTS": padded_outputs}
    arguments = step._asdict() | sizes | {"FORMULA": compile_formula(step.formula)}
    arguments["vectors"] = tuple((vector, get_constant_indices(len(vector))) for vector in step.vectors)
    launch.launch(evaluate_leaf_formula, (1,), arguments, min(16, max(1, cell_count // 128)), step.state.device)


@cache
def get_constant_indices(length: int) -> tuple[tl.constexpr, ...]:
    """Return `range(length)` as a tuple of constants, because Triton unrolls comprehensions only over tuples."""
    return tuple(map(tl.constexpr, range(length)))


@triton.jit
def load_vector(vector: tl.tensor, indices: tl.tuple) -> tl.tuple:
    return [tl.load(vector + index) for index in indices]


@triton.jit
def evaluate_leaf_formula(
    tables: tl.tuple, vectors: tl.tuple, leaf_count: tl.tensor, leaf_values: tl.tensor, state: tl.tensor,
    FORMULA: tl.constexpr, OUTPUTS: tl.constexpr, PADDED_LEAVES: tl.constexpr, PADDED_OUTPUTS: tl.constexpr,
) -> None:  # fmt: skip
    leaf, output = tl.arange(0, PADDED_LEAVES)[:, None], tl.arange(0, PADDED_OUTPUTS)[None, :]
    valid_mask = (leaf < tl.load(leaf_count)) & (output < OUTPUTS)
    cell = leaf * OUTPUTS + output
    values, scalars = FORMULA(
        *[tl.load(table + cell, valid_mask, 0) for table in tables],
        valid_mask,
        *[load_vector(vector[0], vector[1]) for vector in vectors],
    )
    tl.debug_barrier()  # `state` may alias one of the `vectors`
    tl.store(leaf_values + cell, values, valid_mask)
    for index in tl.static_range(len(scalars)):
        tl.store(state + index, scalars[index])
