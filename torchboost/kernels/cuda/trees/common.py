"""The constants, formulas and node-table accessors that the tree kernels share."""

import triton
import triton.language as tl

from torchboost.kernels import sorted_index, tree_formulas, tree_tables
from torchboost.kernels.cuda.runtime.launch import compile_formula

BINS = tl.constexpr(sorted_index.MAX_BINS)
NO_BIN = tl.constexpr(tree_tables.NO_BIN)
ONE_ROW = tl.constexpr(tree_tables.ONE_ROW)
LOW_HALF = tl.constexpr(tree_tables.LOW_HALF)
NO_SCORE = tl.constexpr(tree_formulas.NO_SCORE)
PERMUTATION_COUNT = tl.constexpr(tree_formulas.PERMUTATION_COUNT)

NODE_WIDTH = tl.constexpr(tree_tables.NODE_WIDTH)
PARENT = tl.constexpr(tree_tables.PARENT)
LEFT_CHILD = tl.constexpr(tree_tables.LEFT_CHILD)
ROW_START = tl.constexpr(tree_tables.ROW_START)
ROW_COUNT = tl.constexpr(tree_tables.ROW_COUNT)
HISTOGRAM_SLOT = tl.constexpr(tree_tables.HISTOGRAM_SLOT)
LEAF = tl.constexpr(tree_tables.LEAF)
FEATURE = tl.constexpr(tree_tables.FEATURE)
LEFT_NEIGHBOR = tl.constexpr(tree_tables.LEFT_NEIGHBOR)
RIGHT_NEIGHBOR = tl.constexpr(tree_tables.RIGHT_NEIGHBOR)
INNER_BIN = tl.constexpr(tree_tables.INNER_BIN)
MISSING_LEFT = tl.constexpr(tree_tables.MISSING_LEFT)
LEFT_BINS = tl.constexpr(tree_tables.LEFT_BINS)
BEST_SCORE = tl.constexpr(tree_tables.BEST_SCORE)
UNSPLIT_SCORE = tl.constexpr(tree_tables.UNSPLIT_SCORE)
TOLERANCE = tl.constexpr(tree_tables.TOLERANCE)
GAIN = tl.constexpr(tree_tables.GAIN)
INTERNAL = tl.constexpr(tree_tables.INTERNAL)

ROUND = tl.constexpr(tree_tables.ROUND)
NODE_COUNT = tl.constexpr(tree_tables.NODE_COUNT)
LEAF_COUNT = tl.constexpr(tree_tables.LEAF_COUNT)
PENALTY = tl.constexpr(tree_tables.PENALTY)

get_random_keys = compile_formula(tree_formulas.get_random_keys)


@triton.jit
def load_field(nodes: tl.tensor, node: tl.tensor, FIELD: tl.constexpr) -> tl.tensor:
    return tl.load(nodes + node * NODE_WIDTH + FIELD)


@triton.jit
def store_field(nodes: tl.tensor, node: tl.tensor, FIELD: tl.constexpr, value: tl.tensor) -> None:
    tl.store(nodes + node * NODE_WIDTH + FIELD, value)


@triton.jit
def get_score_pointer(nodes: tl.tensor, node: tl.tensor, FIELD: tl.constexpr) -> tl.tensor:
    """Return a pointer to a column of the node table that holds float64 values."""
    return nodes.to(tl.pointer_type(tl.float64)) + node * NODE_WIDTH + FIELD


@triton.jit
def initialize_nodes(nodes: tl.tensor, node: tl.tensor, parent: tl.tensor, row_count: int, mask: tl.tensor) -> None:
    node_fields = nodes + node * NODE_WIDTH
    tl.store(node_fields + PARENT, parent, mask)
    tl.store(node_fields + LEFT_CHILD, 0, mask)
    tl.store(node_fields + ROW_START, 0, mask)
    tl.store(node_fields + ROW_COUNT, row_count, mask)
    tl.store(node_fields + LEAF, 0, mask)
    tl.store(get_score_pointer(nodes, node, BEST_SCORE), NO_SCORE, mask)
    tl.store(get_score_pointer(nodes, node, GAIN), NO_SCORE, mask)


@triton.jit
def get_batch(level_starts: tl.tensor, level: int, batch_start: int, batch_size: int) -> tuple[tl.tensor, tl.tensor]:
    """The range of nodes that a launch covers: up to `batch_size` from index `batch_start` of a level."""
    first_node = tl.load(level_starts + level) + batch_start
    return first_node, tl.minimum(first_node + batch_size, tl.load(level_starts + level + 1))


@triton.jit
def get_sibling(node: tl.tensor) -> tl.tensor:
    return tl.maximum(((node - 1) ^ 1) + 1, 0)


@triton.jit
def is_built_from_rows(nodes: tl.tensor, node: tl.tensor, subtracts: int) -> tl.tensor:
    """On a level that `subtracts`, the larger sibling's histograms are its parent's minus the smaller sibling's."""
    size, sibling_size = load_field(nodes, node, ROW_COUNT), load_field(nodes, get_sibling(node), ROW_COUNT)
    return (subtracts == 0) | (size < sibling_size + node % 2)


@triton.jit
def get_built_slot(node: tl.tensor, first_node: tl.tensor, subtracts: int) -> tl.tensor:
    """With subtraction, each pair of siblings takes one new slot, and the larger reuses its parent's."""
    return tl.where(subtracts != 0, (node + 1) // 2, node - first_node)


@triton.jit
def get_row_start(nodes: tl.tensor, node: tl.tensor) -> tl.tensor:
    """A right child's segment follows its sibling's, whose size is known only after the partition."""
    is_right_child = (node > 0) & (node % 2 == 0)
    sibling_size = tl.load(nodes + (node - 1) * NODE_WIDTH + ROW_COUNT, is_right_child, 0)
    return load_field(nodes, load_field(nodes, node, PARENT), ROW_START) + sibling_size


@triton.jit
def find_chunk(sizes: tl.tensor, chunk_size: int, program: tl.tensor) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Map `program` to one of some segments and a range in it, so that the grid needs no sizes from the host.

    The range is empty for an idle program.
    """
    segments, chunk_counts = tl.arange(0, sizes.shape[0]), tl.cdiv(sizes, chunk_size)
    is_before = tl.cumsum(chunk_counts, 0) <= program
    segment = tl.sum(is_before.to(tl.int32))
    chunk = program - tl.sum(tl.where(is_before, chunk_counts, 0))
    start = tl.where(segment < sizes.shape[0], chunk, 0) * chunk_size
    return segment, start, tl.minimum(start + chunk_size, tl.sum(tl.where(segments == segment, sizes, 0)))


@triton.jit
def is_last_program(finished_count: tl.tensor) -> tl.tensor:
    """Whether all other programs of the grid have made this call. If so, their earlier stores are visible."""
    tl.debug_barrier()
    is_last = tl.atomic_add(finished_count, 1, sem="acq_rel") == tl.num_programs(0) * tl.num_programs(1) - 1
    if is_last:
        tl.store(finished_count, 0)
    tl.debug_barrier()
    return is_last
