"""The data that the tree engines of all backends share: the binned matrix, the channels and the node table.

A tree is grown on integers, whose sums do not depend on the order of the additions. Each row's gradients and hessians
are quantized into a few int64 *channels*, and a histogram holds the sum of each channel for each bin of each feature.

A *scan* is an order of a feature's bins, and a split candidate is a prefix of a scan. A numeric feature is scanned in
ascending order, which ends with the missing values. If it has any, a second scan puts them on the left instead. A
categorical feature has a bin per category, and is scanned in the order of gradient / hessian in the node.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchboost.kernels.buffers import GradientBuffers, is_by_class
from torchboost.kernels.tree_formulas import PERMUTATION_COUNT

NO_BIN = -1
# The count channel has the number of rows in its high half, and the sum of `TreeWorkspace.row_counts` in its low half.
ONE_ROW = 2**32
LOW_HALF = 2**32 - 1
# A packed value has about 2³⁰ / (rows x outputs) quantization steps on average. Larger tables use wide channels.
MAX_PACKED_CELLS = 2**26
SKETCH_SIZE = 16  # with `exact=False`, the splits of a loss with more outputs are searched on this many projections

# The int64 columns of the node table. Nodes are numbered level by level from the root, 0, and siblings are adjacent.
PARENT = 0
LEFT_CHILD = 1  # 0 if the node has no children
ROW_START = 2  # of the node's segment in the engine's array of row indices
ROW_COUNT = 3
HISTOGRAM_SLOT = 4
LEAF = 5  # after pruning: the index of the leaf that has the node's rows, or INTERNAL
FEATURE = 6
# The rows whose values are next to the threshold. Without `exact`, LEFT_NEIGHBOR is the last bin on the left instead.
LEFT_NEIGHBOR = 7
RIGHT_NEIGHBOR = 8
INNER_BIN = 9  # the bin that has the threshold inside, whose rows follow `TreeWorkspace.goes_right`; or NO_BIN
MISSING_LEFT = 10
LEFT_BINS = 11  # four columns: a bit for each bin that goes left
# These columns hold the bits of float64 values, on the scale of the quantized sums.
BEST_SCORE = 15  # of any split candidate; −inf if there is none
UNSPLIT_SCORE = 16  # of the node as a leaf; +inf if it is pure, so that no split can gain
TOLERANCE = 17  # scores that differ by less are tied
GAIN = 18  # −inf if the node is not to be split
NODE_WIDTH = 19
INTERNAL = -1
KEPT = 1  # a temporary mark in the LEAF column, while the best splits are selected

# The entries of `TreeWorkspace.counters`.
ROUND, NODE_COUNT, LEAF_COUNT = range(3)
# The entries of `TreeWorkspace.scales`, as `tree_formulas.compute_scales` returns them.
HESSIAN_SCALE, GRADIENT_SCALE, PENALTY, ROOT_HESSIAN = range(4)


class BinnedMatrix(NamedTuple):
    """The training rows' bins. An exact search also has the sorted order, as in `SortedIndex`."""

    codes: Tensor  # (features, rows) uint8
    bin_counts: Tensor  # (features,) int64, the bin of missing values included
    missing_bins: Tensor  # (features,) int64: the last bin if some value is missing, else NO_BIN
    is_categorical: Tensor  # (features,) bool
    order: Tensor  # (features, rows) int32; these three are empty without `exact`
    starts: Tensor  # (features, bins + 1) int32
    has_multiple_values: Tensor  # (features, bins) bool


class TreeConfig(NamedTuple):
    """The settings that are the same for every tree of a fit."""

    exact: bool
    max_depth: int
    max_splits: int
    min_leaf_count: int
    is_newton: bool  # or else each gradient is ± its hessian, or 0
    penalty: float  # added to the hessian of each side of a split
    weight_total: float  # the sum of the sample weights
    seed: int  # below 2³¹
    row_threshold: int  # a row is sampled if its 31-bit hash is below this; 0 if rows are not sampled
    first_feature: int  # the index that the matrix's first feature has among all processes' features
    is_distributed: bool  # the caller sets `TreeWorkspace.goes_right` for every row before each partition


class ChannelLayout(NamedTuple):
    """Where the statistics of output k are: in the channels `first_hessian + k * hessian_stride`, and so on.

    The hessian is `channel & hessian_mask`, and the gradient is `channel >> gradient_shift`. So a packed channel holds
    both, in 32 bits each. The magnitude is the sum of |gradient|, which bounds the sum of any subset of the rows.
    The low half of channel 0 always measures the size of a node: by its count, or else by its packed hessian.
    """

    channel_count: int
    output_count: int  # that splits are searched on; fewer than the model's with a sketch
    is_packed: bool
    by_class: bool
    has_counts: bool  # channel 0 is the count channel
    repeats_rows: bool  # a row is quantized as `TreeWorkspace.row_repeats` equal rows
    first_hessian: int
    hessian_stride: int
    first_gradient: int
    first_magnitude: int
    stride: int  # of the gradients and the magnitudes
    hessian_mask: int
    gradient_shift: int


class TreeWorkspace[A](NamedTuple):
    """The arrays through which an engine and its caller exchange the current tree."""

    nodes: A  # (max nodes, NODE_WIDTH) int64
    level_starts: A  # (max_depth + 2,) int64: the first node of each level
    counters: A  # (3,) int64
    scales: A  # (4,) float64
    row_counts: A  # (rows,) int32: how many rows each one counts as; empty if one each
    row_repeats: A  # likewise, with integer class weights included
    is_sampled: A  # (rows,) bool; empty if rows are not sampled
    node_of_row: A  # (rows,): the deepest node. It is kept up to date at each level only if exact or distributed
    goes_right: A  # (rows,) bool; empty unless exact or distributed
    feature_masks: A  # (PERMUTATION_COUNT, all features) bool, of which each node draws one; empty if all are allowed
    output_orders: A  # (PERMUTATION_COUNT, outputs) int64, of which each sketch draws one; empty without a sketch
    leaf_hessians: A  # (max leaves, outputs) float64: sums over the sampled rows
    leaf_gradients: A  # likewise
    leaf_values: A  # likewise: what `update_scores` adds


def choose_layout(config: TreeConfig, buffers: GradientBuffers[Tensor], repeat_total: int) -> ChannelLayout:
    """Assign the statistics to channels. `repeat_total` is the sum of `row_repeats`, or else the row count."""
    output_count, row_count = buffers.scores.shape
    by_class = is_by_class(buffers)
    if config.is_newton and not config.exact:
        output_count = min(output_count, SKETCH_SIZE)
    is_packed = not config.exact and not by_class and row_count * output_count <= MAX_PACKED_CELLS
    has_counts = not is_packed or config.min_leaf_count > 1
    if is_packed:
        hessian, gradient, magnitude, stride = (int(has_counts),) * 3 + (1,)
    elif by_class:  # all outputs share the hessian, and no gradient is negative
        hessian, gradient, magnitude, stride = 1, 2, 2, 1
    elif config.is_newton:
        hessian, gradient, magnitude, stride = 1, 2, 3, 3
    else:  # the hessian is the magnitude
        hessian, gradient, magnitude, stride = 1, 2, 1, 2
    return ChannelLayout(
        channel_count=max(gradient, magnitude) + (output_count - 1) * stride + 1,
        output_count=output_count,
        is_packed=is_packed,
        by_class=by_class,
        has_counts=has_counts,
        repeats_rows=is_packed and row_count < repeat_total <= MAX_PACKED_CELLS // output_count,
        first_hessian=hessian,
        hessian_stride=0 if by_class else stride,
        first_gradient=gradient,
        first_magnitude=magnitude,
        stride=stride,
        hessian_mask=LOW_HALF if is_packed else -1,
        gradient_shift=32 if is_packed else 0,
    )


def get_level_capacities(config: TreeConfig, row_count: int) -> list[int]:
    """Return the maximum node count of each level up to `max_depth`. Growth may exceed `max_splits` before pruning."""
    return [min(2**level, 2 * config.max_splits, row_count) for level in range(config.max_depth + 1)]


def create_workspace(
    config: TreeConfig,
    layout: ChannelLayout,
    buffers: GradientBuffers[Tensor],
    row_counts: Tensor,
    row_repeats: Tensor,
    feature_count: int,
    sampled_feature_count: int,
    choose_node_dtype: Callable[[int], torch.dtype],
) -> TreeWorkspace[Tensor]:
    output_count, row_count = buffers.scores.shape
    node_capacity = min(sum(get_level_capacities(config, row_count)), 2 * row_count - 1)
    leaf_capacity = min(config.max_splits + 1, (node_capacity + 1) // 2)
    generator = np.random.default_rng(config.seed)

    def allocate(dtype: torch.dtype, *shape: int) -> Tensor:
        return torch.empty(shape, dtype=dtype, device=buffers.scores.device)

    def draw_permutations(length: int, is_needed: bool) -> Tensor:
        identities = np.tile(np.arange(length), (PERMUTATION_COUNT if is_needed else 0, 1))
        return torch.from_numpy(generator.permuted(identities, axis=1)).to(buffers.scores.device)

    return TreeWorkspace(
        nodes=allocate(torch.int64, node_capacity, NODE_WIDTH),
        level_starts=allocate(torch.int64, config.max_depth + 2),
        counters=allocate(torch.int64, 3).zero_(),
        scales=allocate(torch.float64, 4),
        row_counts=row_counts,
        row_repeats=row_repeats,
        is_sampled=allocate(torch.bool, row_count if config.row_threshold else 0),
        node_of_row=allocate(choose_node_dtype(node_capacity), row_count),
        goes_right=allocate(torch.bool, row_count if config.exact or config.is_distributed else 0),
        feature_masks=draw_permutations(feature_count, sampled_feature_count < feature_count) < sampled_feature_count,
        output_orders=draw_permutations(output_count, layout.output_count < output_count),
        leaf_hessians=allocate(torch.float64, leaf_capacity, output_count),
        leaf_gradients=allocate(torch.float64, leaf_capacity, output_count),
        leaf_values=allocate(torch.float64, leaf_capacity, output_count),
    )
