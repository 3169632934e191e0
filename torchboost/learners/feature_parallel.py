"""Feature-parallel training: each process searches some of the features for all the rows.

The processes first exchange their shards of the rows for shards of the features. Every rank then holds all the scores
and runs the whole algorithm in lockstep, so the ranks only need to agree on the best split, and to receive the row
partition from the rank that owns its feature. Features are assigned in order, so a tie goes to the lowest rank.
"""

from contextlib import AbstractContextManager

import numpy as np
import torch
from torch import Tensor

from torchboost.distributed import Communicator, GroupCommunicator
from torchboost.kernels import stump_formulas
from torchboost.kernels.backend import HostArray, RoundFunction, StumpEngine, TreeEngine, TreeInputs, run_rounds_on_host
from torchboost.kernels.formulas import Formula, Scalar, translate_for_numpy
from torchboost.kernels.reference.trees import find_rows_on_right
from torchboost.kernels.sorted_index import BY_MEAN, MISSING_FIRST, ROW_MASK, SortedIndex
from torchboost.kernels.stump_tables import StumpSplit, unpack_category_words
from torchboost.kernels.tree_formulas import get_tie_threshold
from torchboost.kernels.tree_tables import BEST_SCORE, FEATURE, GAIN, TOLERANCE
from torchboost.learners.rows import FeatureMatrix
from torchboost.learners.trees import SplitConditions

EXCHANGE_CHUNK_CELLS = 2**20  # sent by each rank at a time, which limits memory
REMOTE_SCAN = -1  # `StumpSplit.scan` of a split on another rank's feature


def shard_features(features: FeatureMatrix) -> tuple[Tensor, tuple[int, ...], slice]:
    """Return all ranks' rows of this rank's features, the categorical columns of that, and the features' range."""
    x, categorical, communicator = features
    if not isinstance(communicator, GroupCommunicator):
        return x, categorical, slice(0, x.shape[1])
    shards = divide_features(x.shape[1], communicator.size)
    local = shards[communicator.rank]
    local_categorical = tuple(feature - local.start for feature in categorical if local.start <= feature < local.stop)
    return exchange_rows_for_features(x, shards, communicator), local_categorical, local


def divide_features(feature_count: int, rank_count: int) -> list[slice]:
    """Return each rank's features. Any surplus rank gets a copy of the last feature, with which it can only tie."""
    bounds = [
        min(feature_count, max(rank, (rank * feature_count + rank_count - 1) // rank_count))
        for rank in range(rank_count + 1)
    ]
    return [slice(min(bounds[rank], feature_count - 1), bounds[rank + 1]) for rank in range(rank_count)]


def exchange_rows_for_features(x: Tensor, shards: list[slice], communicator: GroupCommunicator) -> Tensor:
    """Send each rank its features of this rank's rows, and return every rank's rows of this rank's features."""
    row_counts = communicator.all_gather_object(len(x))
    local = shards[communicator.rank]
    result = x.new_empty(sum(row_counts), local.stop - local.start)
    chunk_rows = max(1, EXCHANGE_CHUNK_CELLS // x.shape[1])
    for start in range(0, max(row_counts), chunk_rows):
        chunk = slice(start, start + chunk_rows)
        destinations = [rank_rows[chunk] for rank_rows in result.split(row_counts)]
        shapes = [(len(destination), result.shape[1]) for destination in destinations]
        received = communicator.all_to_all([x[chunk, shard] for shard in shards], shapes)
        for destination, values in zip(destinations, received, strict=True):
            destination.copy_(values)
    return result


def gather_conditions(
    split_indices: HostArray, conditions: SplitConditions, communicator: Communicator
) -> SplitConditions:
    """Merge each rank's conditions for the splits `split_indices` into the conditions of all splits, in order."""
    if communicator.size == 1:
        return conditions
    all_indices, all_conditions = zip(*communicator.all_gather_object((split_indices, conditions)), strict=True)
    indices = np.concatenate(all_indices)
    order = indices.argsort()
    is_categorical = np.concatenate([part.is_categorical for part in all_conditions])
    return SplitConditions(
        features=np.concatenate([part.features for part in all_conditions])[order],
        neighbors=torch.cat([part.neighbors for part in all_conditions])[order],
        missing_left=np.concatenate([part.missing_left for part in all_conditions])[order],
        is_categorical=is_categorical[order],
        subsets=np.concatenate([part.subsets for part in all_conditions])[indices[is_categorical].argsort()],
    )


def grow_tree(engine: TreeEngine, inputs: TreeInputs, communicator: GroupCommunicator) -> None:
    """Do what `TreeEngine.grow_tree` does, and synchronize the splits and the partition at each level."""
    workspace = inputs.workspace
    engine.start_tree()
    for level in range(inputs.config.max_depth):
        start, end = workspace.level_starts[level : level + 2].tolist()
        if start == end:
            break
        engine.find_splits(level)
        is_owner = torch.zeros(end, dtype=torch.bool, device=workspace.nodes.device)
        is_owner[start:] = merge_splits(workspace.nodes[start:end], communicator) == communicator.rank
        engine.split_nodes(level)
        goes_right = find_rows_on_right(inputs.matrix, workspace, inputs.config.first_feature)
        workspace.goes_right.copy_(communicator.all_reduce_any(goes_right & is_owner[workspace.node_of_row.int()]))
        engine.partition_rows(level)
    engine.sum_leaves()


def merge_splits(nodes: Tensor, communicator: GroupCommunicator) -> Tensor:
    """Give each of a level's nodes the best split of any rank, and return the ranks that own those splits."""
    candidates = communicator.all_gather(nodes)
    scores = candidates.view(torch.float64)
    threshold = get_tie_threshold(scores[..., BEST_SCORE].amax(0), scores[0, :, TOLERANCE])
    is_tied = (scores[..., BEST_SCORE] >= threshold) & (scores[..., GAIN] > -torch.inf)
    owners = is_tied.byte().argmax(0)
    best_splits = candidates[owners, torch.arange(len(nodes), device=nodes.device)]
    nodes[:, FEATURE:] = best_splits[:, FEATURE:]
    nodes.view(torch.float64)[:, GAIN] = scores[..., GAIN].amax(0)
    return owners


class FeatureParallelStumpEngine:
    """A `StumpEngine` for all ranks' features, which wraps the engine for this rank's."""

    def __init__(
        self,
        engine: StumpEngine,
        index: SortedIndex[Tensor],
        criterion: Formula,
        tolerance: float,
        communicator: GroupCommunicator,
    ) -> None:
        self.engine = engine
        self.index = index
        self.criterion = translate_for_numpy(criterion)
        self.tolerance = tolerance
        self.communicator = communicator
        self.smaller_side_mask = engine.smaller_side_mask
        self.scan_features = index.scan_features.tolist()
        self.scan_directions = index.scan_directions.tolist()
        self.missing_counts = index.missing_counts.tolist()

    def activate(self) -> AbstractContextManager[object]:
        return self.engine.activate()

    def create_scalar(self, value: float) -> Scalar:
        return self.engine.create_scalar(value)

    def fuse_formula(self, formula: Formula) -> Formula:
        return self.engine.fuse_formula(formula)

    def find_best_split(self) -> StumpSplit:
        split = self.engine.find_best_split()
        summary = [float(value) for value in (split.position, *split.log_fractions)]
        candidates = self.communicator.all_gather(torch.tensor(summary, dtype=torch.float64, device="cpu")).numpy()
        left0, left1, right0, right1 = np.exp(candidates[:, 1:].T)
        scores = self.criterion(left0, left1, left0 + right0, left1 + right1)
        owner = (scores >= scores.max() - self.tolerance).argmax()
        if owner == self.communicator.rank:
            return split
        position, *log_fractions = map(self.create_scalar, candidates[owner].tolist())
        return StumpSplit(self.create_scalar(REMOTE_SCAN), position, tuple(log_fractions), split.category_words)

    def update_weights(self, split: StumpSplit, left: Scalar, right: Scalar, log_z: Scalar) -> tuple[Scalar, Scalar]:
        position = int(split.position)
        is_local = int(split.scan) != REMOTE_SCAN
        is_left_smaller = stump_formulas.is_left_smaller(position, len(self.smaller_side_mask))
        mask = torch.zeros_like(self.smaller_side_mask)
        if position:
            mask = self.communicator.all_reduce_any(self._get_side_mask(split, is_left_smaller) if is_local else mask)
        if is_local:
            return self.engine.update_weights(split, left, right, log_z)
        # With position 0, the engine takes its left side from the mask.
        self.smaller_side_mask.copy_(mask)
        masked_split = StumpSplit(self.create_scalar(0), self.create_scalar(0), ())
        smaller_value, larger_value = (left, right) if is_left_smaller else (right, left)
        return self.engine.update_weights(masked_split, smaller_value, larger_value, log_z)

    def run_rounds(self, run_round: RoundFunction, count: int) -> Tensor:
        """The host communicates in every round, so rounds cannot be recorded."""
        with self.activate():
            return run_rounds_on_host(lambda: tuple(map(float, run_round())), count)

    def _get_side_mask(self, split: StumpSplit, is_left: bool) -> Tensor:
        """Return whether each row is on the given side of a split on one of this rank's features."""
        index = self.index
        feature = self.scan_features[int(split.scan)]
        direction = self.scan_directions[int(split.scan)]
        if direction == BY_MEAN:
            words = np.array([[float(word) for word in split.category_words]])
            is_bin_on_side = unpack_category_words(words, index.has_multiple_values.shape[1])[0] == is_left
            group, column = divmod(feature, index.codes.shape[2])
            codes = index.codes[group, :, column]
            return torch.from_numpy(is_bin_on_side).to(codes.device).index_select(0, codes.int())
        order = index.order[feature]
        if direction == MISSING_FIRST:
            order = order.roll(self.missing_counts[feature])
        position = int(split.position)
        rows = (order[:position] if is_left else order[position:]) & ROW_MASK
        return torch.zeros_like(self.smaller_side_mask).index_fill_(0, rows.long(), True)
