"""Grows two-class stumps on a `StumpEngine`, and converts the engine's splits to `Trees`."""

import math
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from torchboost import kernels
from torchboost.distributed import GroupCommunicator
from torchboost.kernels.backend import HostArray, RoundFunction
from torchboost.kernels.criteria import CRITERIA
from torchboost.kernels.formulas import Scalar, translate_for_numpy
from torchboost.kernels.prediction_tables import SUBSET_BITS
from torchboost.kernels.sorted_index import BY_MEAN, MISSING_FIRST, ROW_MASK, SortedIndex, count_used_bins
from torchboost.kernels.stump_tables import StumpSplit, StumpWeights, unpack_category_words
from torchboost.learners.binning import build_sorted_index
from torchboost.learners.feature_parallel import (
    REMOTE_SCAN,
    FeatureParallelStumpEngine,
    gather_conditions,
    shard_features,
)
from torchboost.learners.rows import FeatureMatrix, WeightedRows
from torchboost.learners.trees import SplitConditions, Trees

# The last digits of the quantized weights depend on the rounds that produced them. They are recomputed from the margins
# at this interval, so that a fit can resume from there to an identical model without saving anything for each row.
RESTART_ROUNDS = 256

# The columns of a record, as `StumpGrower.record_learner` returns it.
SCAN = 0
POSITION = 1
LEAF_VALUES = slice(2, 4)
LOG_FRACTIONS = slice(4, 8)
CATEGORY_WORDS = slice(8, None)


def create_stump_weights(rows: WeightedRows, margins: Tensor, log_total: float) -> StumpWeights[Tensor]:
    """Return weights with infinite offsets, so that the first update computes the offsets and the quantized weights."""
    return StumpWeights(
        negative_count=len(rows) - int(rows.y.count_nonzero()),
        tolerance=margins.new_full((1,), rows.tolerance),
        sample_weights=rows.sample_weights,
        log_sample_weights=rows.log_sample_weights,
        margins=margins,
        quantized_weights=torch.zeros_like(margins, dtype=torch.int64),
        offsets=margins.new_full((2,), math.inf),
        scales=margins.new_zeros(4),
        log_total=margins.new_full((1,), log_total),
    )


class StumpGrower:
    """The `Grower` of two-class stumps. Its algorithm updates the weights through `engine`."""

    def __init__(
        self,
        features: FeatureMatrix,
        rows: WeightedRows,
        margins: Tensor,
        log_total: float,
        criterion: str,
        exact: bool,
    ) -> None:
        """The engine updates `margins` in place. `log_total` is the log of Σ sample weight · exp(−margin)."""
        self.communicator = features.communicator
        formula = CRITERIA[criterion]
        self.score_splits = translate_for_numpy(formula)
        x, categorical, local_features = shard_features(features)
        index = build_sorted_index(x, categorical, rows, exact)
        self.decoder = SplitDecoder(x, rows, index, local_features.start)
        self.weights = create_stump_weights(rows, margins, log_total)
        self.engine = kernels.get_backend(x.device).StumpEngine(index, self.weights, formula)
        if isinstance(self.communicator, GroupCommunicator):
            self.engine = FeatureParallelStumpEngine(self.engine, index, formula, rows.tolerance, self.communicator)

    def grow(self) -> StumpSplit:
        self._split = self.engine.find_best_split()
        return self._split

    def record_learner(self, values: tuple[Scalar, ...]) -> tuple[Scalar, ...]:
        """`values` starts with the left and the right leaf value."""
        split = self._split
        return split.scan, split.position, values[0], values[1], *split.log_fractions, *split.category_words

    def run_rounds(self, run_round: RoundFunction, first_round: int, count: int) -> Tensor:
        batches = []
        round_index = first_round
        end = first_round + count
        while round_index < end:
            if round_index % RESTART_ROUNDS == 0:
                self._requantize_weights()
            batch_size = min(end - round_index, RESTART_ROUNDS - round_index % RESTART_ROUNDS)
            records = self.engine.run_rounds(run_round, batch_size)
            batches.append(records)
            round_index += len(records)
            if round_index < end and records[-1, 0]:  # a nonzero status ends the fit
                break
        return batches[0] if len(batches) == 1 else torch.cat(batches)

    def collect_learners(self, records: Tensor) -> Trees:
        table = records.numpy()
        positions = table[:, POSITION].astype(np.int64)
        values = table[:, LEAF_VALUES]
        is_split = (positions > 0) & (values[:, 0] != values[:, 1])
        tree_sizes = np.where(is_split, 3, 1)
        roots = tree_sizes.cumsum() - tree_sizes

        # A constant consists of the root, with the value of the right leaf.
        always = np.ones_like(is_split)
        row_count = len(self.weights.margins)
        row_counts = np.array([always * row_count, positions, row_count - positions]).T
        row_counts = row_counts[np.array([always, is_split, is_split]).T]
        leaf_values = values[np.array([is_split, always]).T][:, None]
        gains = self._compute_gains(table[:, LOG_FRACTIONS])[is_split]
        conditions = self._get_conditions(table[is_split])
        value_indices = np.arange(len(leaf_values))
        return Trees.from_splits(tree_sizes, roots[is_split], conditions, gains, row_counts, value_indices, leaf_values)

    def _requantize_weights(self) -> None:
        """Recompute the quantized weights and their histograms from the margins alone, by an update of zero."""
        # The total only has to be approximate, and rounding it removes its dependence on the order of summation.
        self.weights.log_total.mul_(8).round_().div_(8)
        self.weights.offsets.fill_(math.inf)
        zero = self.engine.create_scalar(0)
        self.engine.update_weights(StumpSplit(zero, zero, ()), zero, zero, zero)

    def _compute_gains(self, log_fractions: HostArray) -> HostArray:
        left0, left1, right0, right1 = np.exp(log_fractions.T)
        totals = left0 + right0, left1 + right1
        gains: HostArray = self.score_splits(left0, left1, *totals) - self.score_splits(*totals, *totals)
        return np.maximum(gains, 0)

    def _get_conditions(self, records: HostArray) -> SplitConditions:
        (local,) = np.nonzero(records[:, SCAN] != REMOTE_SCAN)
        records = records[local]
        scans, positions = records[:, SCAN].astype(np.int64), records[:, POSITION].astype(np.int64)
        conditions = self.decoder.decode(scans, positions, records[:, CATEGORY_WORDS])
        return gather_conditions(local, conditions, self.communicator)


class SplitDecoder:
    """Converts positions in the scans of a sorted index to conditions on the values of `x`, which it does not copy."""

    def __init__(self, x: Tensor, rows: WeightedRows, index: SortedIndex[Tensor], first_feature: int) -> None:
        self.x = x
        self.indices = rows.indices
        self.counts = rows.get_counts()
        self.index = index
        self.first_feature = first_feature
        self.starts = index.starts.cpu().numpy()
        self.missing_counts = index.missing_counts.cpu().numpy()
        self.scan_features = index.scan_features.cpu().numpy()
        self.scan_directions = index.scan_directions.cpu().numpy()
        self._weighted_positions: dict[int, tuple[int, HostArray]] = {}

    def decode(self, scans: HostArray, positions: HostArray, category_words: HostArray) -> SplitConditions:
        """Convert the fields of some `StumpSplit`s, none of which is a constant.

        If a feature has no missing values in training, they go to the side with more rows. Unseen categories go where
        the missing values go.
        """
        features = self.scan_features[scans]
        missing_counts = self.missing_counts[features]
        directions = self.scan_directions[scans]
        is_missing_first = directions == MISSING_FIRST
        is_categorical = directions == BY_MEAN
        missing_left = np.where(missing_counts > 0, is_missing_first, positions >= self._get_median_positions(features))
        subsets = np.empty((0, SUBSET_BITS), np.bool_)
        if is_categorical.any():
            missing_left[is_categorical], subsets = self._decode_subsets(
                features[is_categorical], category_words[is_categorical]
            )
        neighbors = self._get_neighbors(features, np.where(is_missing_first, positions - missing_counts, positions))
        packed_subsets = np.packbits(subsets, 1, "little")
        return SplitConditions(features + self.first_feature, neighbors, missing_left, is_categorical, packed_subsets)

    def _decode_subsets(self, features: HostArray, category_words: HostArray) -> tuple[HostArray, HostArray]:
        """Return whether missing values go left, and (splits, SUBSET_BITS) flags for the categories that do."""
        bin_count = self.starts.shape[1] - 1
        is_left = unpack_category_words(category_words, bin_count)
        bin_sizes = self._get_bin_sizes(features)
        is_left_larger = 2 * (bin_sizes * is_left).sum(1) >= bin_sizes.sum(1)
        has_missing = self.missing_counts[features] > 0
        used_bin_counts = self._used_bin_counts[features]
        is_last_bin_left = is_left[np.arange(len(features)), used_bin_counts - 1]
        missing_left = np.where(has_missing, is_last_bin_left, is_left_larger)

        subsets = missing_left[:, None].repeat(SUBSET_BITS, 1)
        is_seen = np.arange(bin_count) < (used_bin_counts - has_missing)[:, None]
        subsets[:, :bin_count][is_seen] = is_left[is_seen]
        return missing_left, subsets

    def _get_neighbors(self, features: HostArray, positions: HostArray) -> Tensor:
        """Return the (splits, 2) values just before and at some positions of the ascending order, on the CPU."""
        columns = torch.from_numpy(features[:, None]).to(self.x.device)
        neighbor_positions = torch.from_numpy(positions[:, None] - [1, 0]).to(self.x.device)
        rows = self.index.order[columns, neighbor_positions] & ROW_MASK
        return self.x[self.indices[rows], columns].cpu()

    @cached_property
    def _used_bin_counts(self) -> HostArray:
        return count_used_bins(self.index).cpu().numpy()

    def _get_median_positions(self, features: HostArray) -> HostArray | float:
        """Return each feature's first sorted position that has at least half of the row counts before it."""
        if not len(self.counts):
            return len(self.indices) / 2
        return np.array([self._get_weighted_positions(feature)[0] for feature in features.tolist()])

    def _get_bin_sizes(self, features: HostArray) -> HostArray:
        """Return the (features, bins) sums of the row counts."""
        if not len(self.counts):
            return np.diff(self.starts[features])
        return np.diff([self._get_weighted_positions(feature)[1] for feature in features.tolist()])

    def _get_weighted_positions(self, feature: int) -> tuple[int, HostArray]:
        """Return a feature's weighted median position, and the sum of the row counts before each of its bins."""
        if feature not in self._weighted_positions:
            sorted_counts = self.counts[self.index.order[feature] & ROW_MASK]
            prefix_sums = torch.nn.functional.pad(sorted_counts.cumsum(0), (1, 0))
            median_position = int(torch.searchsorted(prefix_sums, (prefix_sums[-1] + 1) // 2))
            self._weighted_positions[feature] = median_position, prefix_sums[self.index.starts[feature]].cpu().numpy()
        return self._weighted_positions[feature]
