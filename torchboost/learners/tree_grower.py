"""Grows a tree in each round on the rows' gradients and hessians, and converts the engine's node tables to `Trees`.

`TreeGrower` bins the features and drives a `TreeEngine`, which builds the histograms, finds the splits and partitions
the rows. `kernels.reference.trees` is the shortest implementation of that engine.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchboost import kernels
from torchboost.distributed import GroupCommunicator
from torchboost.kernels import tree_tables as tables
from torchboost.kernels.backend import HostArray, Loss, RoundFunction, TreeEngine, TreeInputs
from torchboost.kernels.buffers import GRADIENT_TOTAL, GradientBuffers
from torchboost.kernels.criteria import NEWTON, Criterion
from torchboost.kernels.reference.trees import get_leaf_of_row
from torchboost.learners import feature_parallel
from torchboost.learners.binning import bin_rows
from torchboost.learners.protocols import NEEDS_HOST, Leaves
from torchboost.learners.rows import FeatureMatrix, WeightedRows
from torchboost.learners.trees import SplitConditions, Trees


@dataclass(frozen=True)
class TreeConstraints:
    """The model's settings that limit a tree and its split candidates."""

    depth: int
    max_leaves: int | None
    min_leaf_rows: int
    exact: bool


@dataclass(frozen=True)
class SamplingConfig:
    """The model's settings for sampling rows and features."""

    row_share: float = 1.0  # the fraction of the rows drawn for each tree
    feature_share: float = 1.0  # the fraction of the features drawn for each node
    seed: int = 0


class TreeObjective(NamedTuple):
    """What an algorithm requires of its trees."""

    criterion: Criterion
    penalty: float  # added to the hessian of each side of a split
    has_distribution: bool  # the hessians are proportional to a distribution D, under which gains are reported
    can_record: bool  # the algorithm's part of a round reads nothing from the device, unless it ends in NEEDS_HOST


class GrownTree(NamedTuple):
    """A host copy of the engine's tables for one tree."""

    nodes: HostArray  # the rows of the node table that are in use, including those of pruned splits
    leaf_values: HostArray
    gain_scale: float  # converts the node table's quantized gains to the criterion's scale


class TreeGrower:
    """The `GradientGrower` of trees."""

    def __init__(
        self,
        features: FeatureMatrix,
        rows: WeightedRows,
        buffers: GradientBuffers[Tensor],
        objective: TreeObjective,
        constraints: TreeConstraints,
        sampling: SamplingConfig,
    ) -> None:
        self.communicator = features.communicator
        self.categorical = features.categorical
        self.buffers = buffers
        self.has_distribution = objective.has_distribution
        feature_count = features.x.shape[1]
        sampled_feature_count = max(1, round(sampling.feature_share * feature_count))
        self.uses_sampling = sampling.row_share < 1 or sampled_feature_count < feature_count
        x, categorical, self.local_features = feature_parallel.shard_features(features)

        config = self._create_config(rows, objective, constraints, sampling)
        row_counts = rows.get_counts(constraints.min_leaf_rows)
        row_repeats = row_counts[:0] if constraints.exact else rows.get_repeats()
        layout = tables.choose_layout(config, buffers, int(row_repeats.sum()) if len(row_repeats) else len(rows))
        backend = kernels.get_backend(x.device)
        self.workspace = tables.create_workspace(
            config,
            layout,
            buffers,
            row_counts,
            row_repeats,
            feature_count,
            sampled_feature_count,
            backend.choose_node_dtype,
        )
        self.binned = bin_rows(x, categorical, rows, constraints.exact)
        self.inputs = TreeInputs(self.binned.matrix, buffers, self.workspace, config, layout, objective.criterion)
        self.engine = backend.TreeEngine(self.inputs)
        self.recorder = self.engine.create_recorder() if objective.can_record and not config.is_distributed else None
        self.leaves = Leaves(
            leaf_count=self.workspace.counters[tables.LEAF_COUNT :],
            hessians=self.workspace.leaf_hessians,
            gradients=self.workspace.leaf_gradients,
            values=self.workspace.leaf_values,
            is_sampled=self.workspace.is_sampled,
            get_leaf_of_row=partial(get_leaf_of_row, self.workspace),
            sum_by_leaf=partial(sum_by_leaf, self.engine, self.inputs),
        )
        self.grown_trees: list[GrownTree] = []

    @property
    def uses_device_graph(self) -> bool:
        return self.recorder is not None

    def grow(self) -> Leaves:
        if isinstance(self.communicator, GroupCommunicator):
            feature_parallel.grow_tree(self.engine, self.inputs, self.communicator)
        else:
            self.engine.grow_tree()
        return self.leaves

    def update_scores(self, leaf_values: Tensor, loss: Loss | None) -> None:
        if loss is None:
            self.buffers.scores.add_(leaf_values.index_select(0, get_leaf_of_row(self.workspace)).T)
        else:
            self.engine.update_scores(loss)

    def record_learner(self, values: Tensor) -> tuple[Tensor, ...]:
        """The algorithm has written `values` to the workspace. `run_rounds` removes these tables from the record."""
        return self.workspace.counters, self.workspace.scales, self.workspace.nodes, self.workspace.leaf_values

    def run_rounds(self, run_round: RoundFunction, first_round: int, count: int) -> Tensor:
        records: list[HostArray] = []
        status = 0.0
        self.workspace.counters[tables.ROUND] = first_round
        with self.engine.activate():
            while len(records) < count and not status:
                batch: Iterable[Sequence[HostArray]]
                if self.recorder is None:
                    batch = [[result.cpu().numpy() for result in run_round()]]
                else:
                    results = self.recorder.run(run_round, first_round + len(records), count - len(records))
                    batch = zip(*results, strict=True)
                # A recorded round cannot stop the later rounds of its batch, so their results are discarded.
                for *scalars, counters, scales, nodes, leaf_values in batch:
                    if scalars[0][0] == NEEDS_HOST:
                        self.recorder = None
                        self.workspace.counters[tables.ROUND] = first_round + len(records)
                        break
                    self.grown_trees.append(self._copy_tree(counters, scales, nodes, leaf_values))
                    records.append(np.concatenate(scalars))
                    status = scalars[0][0]
                    if status:
                        break
        return torch.from_numpy(np.array(records))

    def collect_learners(self, records: Tensor) -> Trees:
        trees = self.grown_trees[: len(records)]
        self.grown_trees = []
        if not trees:
            return Trees.create_empty(len(self.buffers.scores))
        nodes = np.concatenate([tree.nodes for tree in trees])
        sizes = np.array([len(tree.nodes) for tree in trees])
        roots = sizes.cumsum() - sizes
        gain_scales = np.repeat([tree.gain_scale for tree in trees], sizes)

        # Remove the children of pruned splits.
        is_kept = nodes[roots.repeat(sizes) + nodes[:, tables.PARENT], tables.LEAF] == tables.INTERNAL
        is_kept[roots] = True
        nodes = nodes[is_kept]
        sizes = np.add.reduceat(is_kept, roots, dtype=np.int64)
        (splits,) = np.nonzero(nodes[:, tables.LEAF] == tables.INTERNAL)
        gains = nodes.view(np.float64)[splits, tables.GAIN] * gain_scales[is_kept][splits]

        leaf_values = np.concatenate([tree.leaf_values for tree in trees])
        value_indices = np.arange(len(leaf_values))
        if self.inputs.layout.by_class:
            value_indices, leaf_values = deduplicate_leaf_values(leaf_values, sizes // 2 + 1)
        conditions = self._get_conditions(nodes[splits])
        row_counts = nodes[:, tables.ROW_COUNT].copy()
        return Trees.from_splits(sizes, splits, conditions, gains, row_counts, value_indices, leaf_values)

    def _create_config(
        self, rows: WeightedRows, objective: TreeObjective, constraints: TreeConstraints, sampling: SamplingConfig
    ) -> tables.TreeConfig:
        max_splits = max(1, min(len(rows), constraints.max_leaves or len(rows), 2**constraints.depth) - 1)
        return tables.TreeConfig(
            exact=constraints.exact,
            max_depth=min(constraints.depth, max_splits),
            max_splits=max_splits,
            min_leaf_count=constraints.min_leaf_rows,
            is_newton=objective.criterion is NEWTON,
            penalty=float(objective.penalty),
            weight_total=rows.weight_total,
            seed=int(np.random.SeedSequence(sampling.seed).generate_state(1)[0]) >> 1,
            row_threshold=max(1, int(sampling.row_share * 2**31)) if sampling.row_share < 1 else 0,
            first_feature=self.local_features.start,
            is_distributed=isinstance(self.communicator, GroupCommunicator),
        )

    def _copy_tree(self, counters: HostArray, scales: HostArray, nodes: HostArray, leaf_values: HostArray) -> GrownTree:
        hessian_scale, gradient_scale, _, root_hessian = scales.tolist()
        _, node_count, leaf_count = counters.tolist()
        gain_scale = hessian_scale / gradient_scale / gradient_scale
        if self.has_distribution:
            gain_scale /= root_hessian
        return GrownTree(nodes[:node_count].copy(), leaf_values[:leaf_count].copy(), gain_scale)

    def _get_conditions(self, nodes: HostArray) -> SplitConditions:
        """Convert split nodes to conditions. Only the rank that has a feature knows the values around a threshold."""
        features = nodes[:, tables.FEATURE]
        (local,) = np.nonzero((features >= self.local_features.start) & (features < self.local_features.stop))
        local_neighbors = self.binned.get_neighbors(
            torch.from_numpy(features[local] - self.local_features.start),
            torch.from_numpy(nodes[local, tables.LEFT_NEIGHBOR : tables.RIGHT_NEIGHBOR + 1]),
        )
        neighbors = local_neighbors.new_empty(len(nodes), 2)
        for indices, values in self.communicator.all_gather_object((local, local_neighbors)):
            neighbors[indices] = values
        is_categorical = np.isin(features, self.categorical)
        subsets = nodes[is_categorical, tables.LEFT_BINS : tables.BEST_SCORE].astype("<i8", order="C").view(np.uint8)
        return SplitConditions(features, neighbors, nodes[:, tables.MISSING_LEFT] != 0, is_categorical, subsets)


def sum_by_leaf(engine: TreeEngine, inputs: TreeInputs, values: Tensor) -> Tensor:
    """Implement `Leaves.sum_by_leaf`. The values replace the gradients, whose total and leaf sums are restored."""
    buffers = inputs.buffers
    leaf_gradients = inputs.workspace.leaf_gradients
    saved_totals = buffers.totals.clone()
    saved_sums = leaf_gradients.clone()
    buffers.gradients[0] = values
    buffers.totals[GRADIENT_TOTAL] = torch.linalg.vector_norm(values, 1)
    engine.sum_leaves()
    sums = leaf_gradients[:, :1].clone()
    buffers.totals.copy_(saved_totals)
    leaf_gradients.copy_(saved_sums)
    return sums


def deduplicate_leaf_values(leaf_values: HostArray, leaf_counts: HostArray) -> tuple[HostArray, HostArray]:
    """Return each leaf's row in a shorter table, and that table. Under SAMME, a tree has one value for each class."""
    keys = np.arange(len(leaf_counts)).repeat(leaf_counts) * leaf_values.shape[1] + leaf_values.argmax(1)
    _, first_leaves, value_indices = np.unique(keys, return_index=True, return_inverse=True)
    return value_indices, leaf_values[first_leaves]
