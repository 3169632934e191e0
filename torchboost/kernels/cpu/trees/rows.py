"""The passes over a block of rows: quantizing their gradients, summing them by leaf, and updating their scores."""

import numpy as np

from torchboost.kernels.buffers import GRADIENT_TOTAL, HESSIAN_TOTAL
from torchboost.kernels.cpu.gradients import evaluate_loss
from torchboost.kernels.cpu.runtime.compiler import Array, helper, to_signed
from torchboost.kernels.cpu.trees.formulas import (
    get_random_keys,
    get_sketch_sign,
    get_wide_scale,
    hash_integers,
    quantize,
    quantize_gradient,
)
from torchboost.kernels.cpu.trees.state import BLOCK_ROWS, LOSS_ADDRESS, SOFTMAX, EngineState
from torchboost.kernels.tree_tables import (
    GRADIENT_SCALE,
    HESSIAN_SCALE,
    LEAF,
    ONE_ROW,
    ROUND,
    TreeWorkspace,
)


@helper
def quantize_block(state: EngineState, thread: int, block: int) -> None:
    """Sample the rows, write their channels, and put them in the root."""
    workspace, layout, first = state.workspace, state.layout, block * BLOCK_ROWS
    row_key, _, sketch_key = get_random_keys(state.config.seed, workspace.counters[ROUND])
    rows, node_of_row = state.rows[0, first : first + BLOCK_ROWS], workspace.node_of_row[first:]
    count, is_sampled = len(rows), workspace.is_sampled[first : first + BLOCK_ROWS]
    for i in range(count):
        rows[i] = first + i
    if len(workspace.goes_right):
        for i in range(count):
            node_of_row[i] = 0
    for i in range(len(is_sampled)):
        is_sampled[i] = hash_integers(row_key, first + i) < state.config.row_threshold

    integers, row_counts = state.scratch.integers[thread], workspace.row_counts[first : first + BLOCK_ROWS]
    quantized_hessians, quantized_gradients = integers[:count], integers[BLOCK_ROWS : BLOCK_ROWS + count]
    if layout.has_counts:
        for i in range(count):
            quantized_hessians[i] = ONE_ROW + (row_counts[i] if len(row_counts) else 1)
        for i in range(len(is_sampled)):
            quantized_hessians[i] = quantized_hessians[i] if is_sampled[i] else ONE_ROW
        store_channel(state.channels, state.width, to_signed(0), first, quantized_hessians)

    hessian_scale, gradient_scale = workspace.scales[HESSIAN_SCALE], workspace.scales[GRADIENT_SCALE]
    min_magnitude = 1.0 if layout.is_packed else 0.0
    for output in range(1 if layout.by_class else layout.output_count):
        hessians, gradients = get_derivatives(state, thread, output, sketch_key, first, count)
        if layout.repeats_rows:
            for i in range(count):
                copies = np.int64(workspace.row_repeats[np.uint64(first + i)])
                quantized_hessians[i] = np.int64(quantize(hessians[i] * hessian_scale / copies, min_magnitude)) * copies
                gradient = quantize_gradient(gradients[i] * gradient_scale / copies, min_magnitude)
                quantized_gradients[i] = np.int64(gradient) * copies
        elif layout.is_packed:  # before AVX-512, only the conversion to 32 bits vectorizes
            for i in range(count):
                quantized_hessians[i] = np.int32(quantize(hessians[i] * hessian_scale, min_magnitude))
                quantized_gradients[i] = np.int32(quantize_gradient(gradients[i] * gradient_scale, min_magnitude))
        else:
            for i in range(count):
                quantized_hessians[i] = np.int64(quantize(hessians[i] * hessian_scale, min_magnitude))
                quantized_gradients[i] = np.int64(quantize_gradient(gradients[i] * gradient_scale, min_magnitude))
        for i in range(len(is_sampled)):
            quantized_hessians[i] *= is_sampled[i]
            quantized_gradients[i] *= is_sampled[i]

        hessian_channel, gradient_channel, magnitude_channel = state.output_channels[output]
        if layout.is_packed:
            for i in range(count):
                quantized_gradients[i] = (quantized_gradients[i] << 32) + quantized_hessians[i]
        else:
            store_channel(state.channels, state.width, hessian_channel, first, quantized_hessians)
        if layout.by_class:
            store_by_class(state, first, quantized_gradients)
        else:
            store_channel(state.channels, state.width, gradient_channel, first, quantized_gradients)
        if magnitude_channel > gradient_channel:
            for i in range(count):
                quantized_gradients[i] = abs(quantized_gradients[i])
            store_channel(state.channels, state.width, magnitude_channel, first, quantized_gradients)


@helper
def get_derivatives(
    state: EngineState, thread: int, output: int, sketch_key: int, first: int, count: int
) -> tuple[Array, Array]:
    """Some rows' hessians and gradients for one of the outputs that splits are searched on."""
    buffers, orders = state.buffers, state.workspace.output_orders
    hessians, gradients = state.scratch.floats[thread, 0], state.scratch.floats[thread, 1]
    if not len(orders):
        return buffers.hessians[output, first:], buffers.gradients[output, first:]

    for i in range(count):
        hessians[i] = gradients[i] = 0.0
    for index in range(output, orders.shape[1], state.layout.output_count):
        source = orders[sketch_key % len(orders), index]
        source_hessians, source_gradients = buffers.hessians[source, first:], buffers.gradients[source, first:]
        sign = float(get_sketch_sign(sketch_key, source))
        for i in range(count):
            hessians[i] += source_hessians[i]
            gradients[i] += sign * source_gradients[i]
    return hessians, gradients


@helper
def store_channel(channels: Array, width: int, channel: int, first: int, values: Array) -> None:
    destination = channels[channel // width, first * width + channel % width :]
    if width == 1:  # a loop without a stride vectorizes
        for i in range(len(values)):
            destination[i] = values[i]
    else:
        for i in range(len(values)):
            destination[np.uint64(i * width)] = values[i]


@helper
def store_by_class(state: EngineState, first: int, values: Array) -> None:
    """Write each row's value to the channel of its class. Its other classes' channels stay zero in every round."""
    targets = state.buffers.targets[first:]
    width = np.uint32(state.width)
    for i in range(len(values)):
        channel = np.uint32(state.layout.first_gradient + np.int32(targets[i]))
        state.channels[channel // width, (first + i) * state.width + channel % width] = values[i]


@helper
def find_leaves(workspace: TreeWorkspace[Array], block: int, leaves: Array) -> int:
    """Write each row's leaf, and return the number of rows."""
    node_of_row = workspace.node_of_row[block * BLOCK_ROWS : (block + 1) * BLOCK_ROWS]
    for i in range(len(node_of_row)):
        leaves[i] = workspace.nodes[np.uint32(node_of_row[i]), LEAF]
    return len(node_of_row)


@helper
def sum_block(state: EngineState, thread: int, block: int) -> None:
    """Add the rows to the thread's sums for each leaf."""
    workspace, buffers, first = state.workspace, state.buffers, block * BLOCK_ROWS
    leaves, quantized = state.scratch.rows[thread, 0], state.scratch.integers[thread]
    leaves = leaves[: find_leaves(workspace, block, leaves)]
    is_sampled, targets = workspace.is_sampled[first : first + BLOCK_ROWS], buffers.targets[first:]
    hessian_scale = get_wide_scale(buffers.totals[HESSIAN_TOTAL])
    gradient_scale = get_wide_scale(buffers.totals[GRADIENT_TOTAL])
    min_magnitude, all_sums = 1.0 if state.config.is_newton else 0.0, state.scratch.quantized_leaf_sums[thread]
    quantized_hessians, quantized_gradients, by_class = (
        quantized[:BLOCK_ROWS],
        quantized[BLOCK_ROWS:],
        state.layout.by_class,
    )
    for output in range(len(buffers.hessians)):
        hessians, gradients = buffers.hessians[output, first:], buffers.gradients[output, first:]
        for i in range(len(leaves)):
            quantized_hessians[i] = np.int64(quantize(hessians[i] * hessian_scale, min_magnitude))
            quantized_gradients[i] = np.int64(quantize(gradients[i] * gradient_scale, 0.0))
        for i in range(len(is_sampled)):
            quantized_hessians[i] *= is_sampled[i]
            quantized_gradients[i] *= is_sampled[i]
        for i in range(len(leaves)):
            sums = all_sums[np.uint32(np.int32(targets[i]) if by_class else output), np.uint32(leaves[i])]
            sums[0] += quantized_hessians[i]
            sums[1] += quantized_gradients[i]


@helper
def update_block(state: EngineState, thread: int, block: int) -> None:
    """Add the tree's leaf values to the scores, and evaluate the loss."""
    buffers, leaf_values, first = state.buffers, state.workspace.leaf_values, block * BLOCK_ROWS
    leaves = state.scratch.rows[thread, 0]
    leaves = leaves[: find_leaves(state.workspace, block, leaves)]
    for output in range(len(buffers.scores)):
        scores = buffers.scores[output, first:]
        for i in range(len(leaves)):
            scores[i] += leaf_values[np.uint32(leaves[i]), output]
    loss_address, softmax, scratch = state.job[LOSS_ADDRESS], state.job[SOFTMAX], state.scratch.loss[thread]
    evaluate_loss(buffers, first, first + len(leaves), loss_address, softmax, scratch, state.block_totals[block])
