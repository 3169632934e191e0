"""The arrays of the CPU tree kernels.

Features are sorted by their number of bins and taken in *groups* of 16, across which the split search vectorizes.
Channels are taken in *blocks* of `width`, which is 1, 2 or 4, so that one vector instruction adds a row to a bin.
A group's histogram for one block is `width` *tiles* of (bins, 16) int64, each of which fits the first-level cache and
holds 16 / `width` features.
"""

from typing import NamedTuple

from torchboost.kernels.buffers import GradientBuffers
from torchboost.kernels.cpu.runtime.compiler import Array, inlined
from torchboost.kernels.sorted_index import MAX_BINS
from torchboost.kernels.tree_tables import ROW_COUNT, ChannelLayout, TreeConfig, TreeWorkspace

GROUP_SIZE = 16
GROUP_CELLS = MAX_BINS * GROUP_SIZE
PREFIX_STRIDE = GROUP_CELLS + 3 * GROUP_SIZE // 2  # an initial row, and padding so that channels share no cache sets
LIST_STEP = 4
BLOCK_ROWS = 4096  # that a kernel takes at a time

# The entries of `EngineState.job`: the arguments of the current job.
LEVEL, FIRST_NODE, END_NODE, SUBTRACTS, LOSS_ADDRESS, SOFTMAX = range(6)


class FeatureGroups(NamedTuple):
    features: Array  # (groups, GROUP_SIZE) int64; the last group is padded with −1
    positions: Array  # (features,) int64: each feature's flat index in `features`
    sizes: Array  # (groups,) int64: the number of features, rounded up to 4, 8 or 16
    bin_counts: Array  # (groups,) int64: the maximum among the group's features
    has_inner_splits: Array  # (groups,) bool: some bin has several values, and the search is exact
    cell_starts: Array  # (groups,) int64: where the group's tiles start among those of a block
    block_size: int  # the cells of all groups' tiles for one block


class RowCodes(NamedTuple):
    """The codes row by row: for each group if the matrix is dense, or else as lists. The other arrays are empty.

    In a sparse matrix, such as one of one-hot columns, most cells are in their feature's default bin. A row lists only
    its other cells, and the default bins get what those leave of the total.
    """

    codes: Array  # uint8
    group_starts: Array  # (groups,) int64: where the group's (rows, size) codes start
    default_bins: Array  # (features,) int64
    cells: Array  # uint32: indices in a block's histograms. Each row's list is padded to LIST_STEP with a default bin
    row_starts: Array  # (rows + 1,) int64: where each row's list starts in `cells`


class MatrixArrays(NamedTuple):
    """As `BinnedMatrix`."""

    codes: Array
    bin_counts: Array
    missing_bins: Array
    is_categorical: Array
    order: Array
    starts: Array
    has_multiple_values: Array


class Scratch(NamedTuple):
    """Each array has an entry per thread. Of each pair, the first is for bins and the second for the rows of a bin."""

    prefixes: Array  # (2, channels, PREFIX_STRIDE) int64: initial sums, and then the sums through each cell
    scores: Array  # (4, GROUP_CELLS) float64: a pair; then the bins' upper bounds; then space for a criterion
    estimates: Array  # (GROUP_CELLS,) float32: approximate scores
    totals: Array  # (channels,) int64: of the node
    maxima: Array  # float64: the best score of each feature of a group, and then each category's sort key
    bins: Array  # (MAX_BINS,) int32: the nonempty bins of one scan, in its order
    rows: Array  # (2, any) int32: lists of rows
    flags: Array  # (any,) uint8
    integers: Array  # (4 * BLOCK_ROWS,) int64
    floats: Array  # (2, BLOCK_ROWS) float64
    loss: Array  # `gradients.SCRATCH_SHAPE` float64
    quantized_leaf_sums: Array  # (outputs, leaves, 2) int64: the sums of hessians and gradients


class EngineState(NamedTuple):
    matrix: MatrixArrays
    groups: FeatureGroups
    row_codes: RowCodes
    buffers: GradientBuffers[Array]
    workspace: TreeWorkspace[Array]
    config: TreeConfig
    layout: ChannelLayout
    node_scores: Array  # `workspace.nodes` as float64
    output_channels: Array  # (searched outputs, 3) int64: those of the hessian, the gradient and the magnitude
    width: int
    channels: Array  # (blocks, rows * width) int64
    rows: Array  # (2, rows) int32: each node's segment, for even and for odd levels
    histograms: Array  # (slots + spare slots, cells) int64. A spare slot takes a part of a large node's rows
    slot_count: int
    batch_size: int  # nodes that are searched at a time; even
    spare_slots: Array  # (batch_size, 2) int64: the range of them that each node has filled
    scan_scores: Array  # (batch_size, features, 2) float64: the best score of each scan
    scan_bounds: Array  # likewise: an upper bound on the scores inside its bins, or −inf if they cannot be the best
    block_totals: Array  # (blocks of rows, TOTAL_COUNT) float64
    tournament_tree: Array  # int64: space for the tournament that finds the best splits
    score_address: int  # of the callbacks in `criteria`
    bound_address: int
    job: Array
    tasks: Array  # (any, 5) int64: the current job's
    scratch: Scratch
    job_queue: Array
    thread_count: int


@inlined
def get_sibling(node: int) -> int:
    return ((node - 1) ^ 1) + 1


@inlined
def is_built_from_rows(nodes: Array, node: int, subtracts: int) -> bool:
    """On a level that `subtracts`, the larger sibling's histograms are its parent's minus the smaller sibling's."""
    return not subtracts or bool(nodes[node, ROW_COUNT] < nodes[get_sibling(node), ROW_COUNT] + node % 2)
