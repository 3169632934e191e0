"""Grows a tree directly: cumulative sums along each node's sorted rows, with no histograms and no bounds."""

import heapq
from contextlib import AbstractContextManager, nullcontext
from functools import reduce

import torch
from torch import Tensor

from torchboost.kernels import criteria
from torchboost.kernels import tree_formulas as formulas
from torchboost.kernels import tree_tables as tables
from torchboost.kernels.backend import Loss, TreeInputs
from torchboost.kernels.buffers import GRADIENT_TOTAL, HESSIAN_TOTAL
from torchboost.kernels.reference.gradients import compute_gradients
from torchboost.kernels.sorted_index import MAX_BINS, ROW_MASK
from torchboost.kernels.tree_tables import INTERNAL, LOW_HALF, NO_BIN, ONE_ROW, BinnedMatrix, TreeWorkspace


def choose_node_dtype(node_count: int) -> torch.dtype:
    return torch.int32


class TreeEngine:
    def __init__(self, inputs: TreeInputs) -> None:
        self.matrix, self.buffers, self.workspace, self.config, self.layout, self.criterion = inputs
        self.nodes = self.workspace.nodes
        self.node_scores = self.nodes.view(torch.float64)
        self.device = self.nodes.device
        self.rows = torch.arange(self.matrix.codes.shape[1], device=self.device)
        self.is_newton, self.by_class, self.is_packed = torch.tensor(
            [self.config.is_newton, self.layout.by_class, self.layout.is_packed], device=self.device
        )
        # A split may fall between two rows whose ranks differ.
        self.ranks = self.matrix.codes.long()
        if self.config.exact:
            ends_value = (self.matrix.order >= 0).long()
            self.ranks.scatter_(1, (self.matrix.order & ROW_MASK).long(), ends_value.cumsum(1) - ends_value)

    def activate(self) -> AbstractContextManager[object]:
        return nullcontext()

    def create_recorder(self) -> None:
        return None

    def grow_tree(self) -> None:
        self.start_tree()
        for level in range(self.config.max_depth):
            self.find_splits(level)
            self.split_nodes(level)
            self.partition_rows(level)
        self.sum_leaves()

    def start_tree(self) -> None:
        workspace, config, layout, totals = self.workspace, self.config, self.layout, self.buffers.totals
        row_key, self.feature_key, sketch_key = formulas.get_random_keys(
            config.seed, int(workspace.counters[tables.ROUND])
        )
        self.is_sampled = torch.ones_like(self.rows, dtype=torch.bool)
        if config.row_threshold:
            self.is_sampled = formulas.hash_integers(row_key, self.rows) < config.row_threshold
            workspace.is_sampled.copy_(self.is_sampled)
        arguments = totals[HESSIAN_TOTAL], totals[GRADIENT_TOTAL], config.weight_total, config.penalty
        workspace.scales.copy_(torch.stack(formulas.compute_scales(*arguments, self.is_packed, self.is_newton)))
        self.penalty = workspace.scales[tables.PENALTY]

        hessians, gradients = self.buffers.hessians, self._get_gradients()
        if len(workspace.output_orders):
            hessians, gradients = self._sketch(sketch_key)
        counts = workspace.row_counts.long() if len(workspace.row_counts) else torch.ones_like(self.rows)
        repeats = workspace.row_repeats.long() if layout.repeats_rows else 1
        min_magnitude = float(layout.is_packed)
        hessians = formulas.quantize(hessians * workspace.scales[tables.HESSIAN_SCALE] / repeats, min_magnitude)
        gradients = formulas.quantize_gradient(
            gradients * workspace.scales[tables.GRADIENT_SCALE] / repeats, min_magnitude
        )
        self.gradients = gradients.long() * repeats * self.is_sampled
        self.hessians = (hessians.long() * repeats * self.is_sampled).expand_as(gradients)
        self.counts = ONE_ROW + counts * self.is_sampled if layout.has_counts else self.hessians[0]

        workspace.node_of_row.zero_()
        workspace.level_starts[:2] = torch.tensor([0, 1])
        self._create_node(0, parent=0)
        self.nodes[0, tables.ROW_COUNT] = len(self.rows)

    def find_splits(self, level: int) -> None:
        for node in self._get_level(level):
            rows = self.rows[self.workspace.node_of_row == node]
            self._score_unsplit_node(node, rows)
            scans = [scan for feature in self._get_features(node) for scan in self._get_scans(feature, rows)]
            scores = [self._score_scan(feature, ordered_rows) for feature, ordered_rows in scans]
            best_score = torch.cat([self.penalty.new_full((1,), -torch.inf), *scores]).max()
            unsplit_score, tolerance = self.node_scores[node, [tables.UNSPLIT_SCORE, tables.TOLERANCE]]
            is_last_level = self.is_newton.new_tensor(level == self.config.max_depth - 1)
            gain = formulas.get_gain(best_score, unsplit_score, tolerance, is_last_level)
            self.node_scores[node, tables.BEST_SCORE] = best_score
            self.node_scores[node, tables.GAIN] = gain
            if gain > -torch.inf:
                is_tied = [score >= formulas.get_tie_threshold(best_score, tolerance) for score in scores]
                scan = next(index for index, flags in enumerate(is_tied) if flags.any())
                self._write_split(node, *scans[scan], left_size=int(is_tied[scan].byte().argmax()) + 1)

    def split_nodes(self, level: int) -> None:
        level_nodes = self._get_level(level)
        node_count = level_nodes.stop
        self._keep_best_splits(node_count)
        for node in level_nodes:
            if self.node_scores[node, tables.GAIN] > -torch.inf:
                self.nodes[node, tables.LEFT_CHILD] = node_count
                self._create_node(node_count, parent=node)
                self._create_node(node_count + 1, parent=node)
                node_count += 2
        self.workspace.level_starts[level + 2] = node_count
        if level_nodes and (level == self.config.max_depth - 1 or node_count == level_nodes.stop):
            self._prune_tree(node_count)

    def partition_rows(self, level: int) -> None:
        node_of_row, children = self.workspace.node_of_row, self._get_level(level + 1)
        goes_right = self.workspace.goes_right
        if not self.config.is_distributed:
            goes_right = find_rows_on_right(self.matrix, self.workspace, first_feature=0)
        left_child = self.nodes[node_of_row.long(), tables.LEFT_CHILD]
        node_of_row.copy_(torch.where(left_child > 0, left_child + goes_right, node_of_row))
        sizes = node_of_row.long().bincount(minlength=children.stop)
        self.nodes[children.start : children.stop, tables.ROW_COUNT] = sizes[children.start :]

    def sum_leaves(self) -> None:
        workspace, gradients = self.workspace, self._get_gradients()
        hessians = gradients if self.layout.by_class else self.buffers.hessians
        hessian_scale, gradient_scale = formulas.get_wide_scale(self.buffers.totals[[HESSIAN_TOTAL, GRADIENT_TOTAL]])
        for values, scale, min_magnitude, sums in (
            (hessians, hessian_scale, float(self.config.is_newton), workspace.leaf_hessians),
            (gradients, gradient_scale, 0.0, workspace.leaf_gradients),
        ):
            quantized = formulas.quantize(values * scale, min_magnitude).long() * self.is_sampled
            sums.copy_(
                quantized.new_zeros(sums.shape).index_add_(0, get_leaf_of_row(workspace), quantized.T).double() / scale
            )

    def update_scores(self, loss: Loss) -> None:
        self.buffers.scores.add_(self.workspace.leaf_values[get_leaf_of_row(self.workspace)].T)
        compute_gradients(loss, self.buffers)

    def _get_gradients(self) -> Tensor:
        """Return the (outputs, rows) gradients, even if the buffers are by class."""
        if not self.layout.by_class:
            return self.buffers.gradients
        classes = torch.arange(self.layout.output_count, device=self.device)
        return self.buffers.gradients * (self.buffers.targets == classes[:, None])

    def _sketch(self, key: int) -> tuple[Tensor, Tensor]:
        orders, size = self.workspace.output_orders, self.layout.output_count
        hessians, gradients = self.buffers.hessians.new_zeros(2, size, len(self.rows))
        for index, output in enumerate(orders[key % len(orders)].tolist()):
            hessians[index % size] += self.buffers.hessians[output]
            gradients[index % size] += formulas.get_sketch_sign(key, output) * self.buffers.gradients[output]
        return hessians, gradients

    def _get_level(self, level: int) -> range:
        return range(*self.workspace.level_starts[level : level + 2].tolist())

    def _create_node(self, node: int, parent: int) -> None:
        self.nodes[node] = 0
        self.nodes[node, tables.PARENT] = parent
        self.node_scores[node, tables.GAIN] = -torch.inf

    def _score_unsplit_node(self, node: int, rows: Tensor) -> None:
        """Write the node's tolerance, and its score as a leaf."""
        hessians, gradients = self.hessians[:, rows].sum(1), self.gradients[:, rows].sum(1)
        magnitudes = hessians if self.layout.is_packed else self.gradients[:, rows].abs().sum(1)
        scale = formulas.get_score_scale(hessians + self.penalty, magnitudes.double(), self.by_class).sum()
        tolerance = formulas.get_tolerance(scale, magnitudes.double().sum(), len(rows))
        is_impure = formulas.is_impure(hessians, gradients, magnitudes, self.is_newton, self.by_class).any()
        self.node_scores[node, tables.TOLERANCE] = 0 if self.layout.is_packed else tolerance
        self.node_scores[node, tables.UNSPLIT_SCORE] = self._score_side(hessians, gradients) if is_impure else torch.inf

    def _get_features(self, node: int) -> list[int]:
        masks, features = self.workspace.feature_masks, torch.arange(len(self.ranks), device=self.device)
        if len(masks):
            indices = formulas.get_mask_index(
                self.feature_key, node, features + self.config.first_feature, *masks.shape
            )
            features = features[masks.take(indices)]
        return features.tolist()

    def _get_scans(self, feature: int, rows: Tensor) -> list[tuple[int, Tensor]]:
        """Return the node's rows in the order of each scan of `feature`, without rows whose channels are all 0."""
        rows = rows[self.counts[rows] != 0]
        rows = rows[self.ranks[feature, rows].argsort(stable=True)]
        codes = self.matrix.codes[feature, rows].long()
        if self.matrix.is_categorical[feature]:
            return [(feature, rows[self._compute_category_keys(rows, codes)[codes].argsort(stable=True)])]
        missing_count = int((codes == self.matrix.missing_bins[feature]).sum())
        return [(feature, rows), (feature, rows.roll(missing_count))] if missing_count else [(feature, rows)]

    def _compute_category_keys(self, rows: Tensor, codes: Tensor) -> Tensor:
        """Return each bin's gradient / hessian, for the first output in which those differ most."""
        hessians, gradients = (
            values.new_zeros(len(values), MAX_BINS).index_add_(1, codes, values[:, rows])
            for values in (self.hessians, self.gradients)
        )
        overall = criteria.compute_category_key(
            hessians.sum(1, keepdim=True).double(), gradients.sum(1, keepdim=True).double()
        )
        spreads = criteria.compute_category_variance(hessians.double(), gradients.double(), overall, self.penalty).sum(
            1
        )
        output = (spreads >= spreads.max() * criteria.VARIANCE_TIE_RATIO).byte().argmax()
        keys: Tensor = criteria.compute_category_key(hessians[output].double(), gradients[output].double())
        return keys

    def _score_side(self, hessians: Tensor, gradients: Tensor) -> Tensor:
        return reduce(
            self.criterion.combine, self.criterion.score_side(hessians + self.penalty.view(1), gradients.double())
        )

    def _score_scan(self, feature: int, rows: Tensor) -> Tensor:
        """Return the score of the split after each row."""
        hessians, gradients = self.hessians[:, rows].cumsum(1), self.gradients[:, rows].cumsum(1)
        scores = self._score_side(hessians, gradients)
        scores += self._score_side(hessians[:, -1:] - hessians, gradients[:, -1:] - gradients)
        counts, ranks = self.counts[rows].cumsum(0) & LOW_HALF, self.ranks[feature, rows]
        is_large_enough = torch.minimum(counts, counts[-1:] - counts) >= self.config.min_leaf_count
        return torch.where(is_large_enough & (ranks != ranks.roll(-1)), scores, -torch.inf)

    def _write_split(self, node: int, feature: int, rows: Tensor, left_size: int) -> None:
        codes, missing_bin = self.matrix.codes[feature, rows].long(), self.matrix.missing_bins[feature]
        left_bin, right_bin = codes[left_size - 1 : left_size + 1]
        counts = self.counts[rows] & LOW_HALF
        missing_left = 2 * counts[:left_size].sum() >= counts.sum()
        if (codes == missing_bin).any():
            missing_left = (codes[:left_size] == missing_bin).any()

        bins = torch.arange(MAX_BINS, device=self.device)
        last_left_bin = left_bin if self.config.exact else formulas.get_last_left_bin(left_bin, right_bin, missing_bin)
        is_left = torch.where(bins == missing_bin, missing_left, bins <= last_left_bin)
        if self.matrix.is_categorical[feature]:
            is_left = torch.where(torch.isin(bins, codes), torch.isin(bins, codes[:left_size]), missing_left)
        node_fields = self.nodes[node]
        node_fields[tables.FEATURE] = feature + self.config.first_feature
        node_fields[tables.MISSING_LEFT] = missing_left
        node_fields[tables.INNER_BIN] = left_bin if left_bin == right_bin else NO_BIN
        node_fields[tables.LEFT_BINS : tables.LEFT_BINS + 4] = (is_left.long() << bins % 64).view(4, 64).sum(1)
        node_fields[tables.LEFT_NEIGHBOR] = last_left_bin
        if self.config.exact:
            node_fields[[tables.LEFT_NEIGHBOR, tables.RIGHT_NEIGHBOR]] = rows[left_size - 1 : left_size + 1]
            self.workspace.goes_right[rows] = torch.arange(len(rows), device=self.device) >= left_size

    def _keep_best_splits(self, node_count: int) -> None:
        """Cancel the splits that best-first growth would not reach within `max_splits`."""
        gains = self.node_scores[:node_count, tables.GAIN]
        all_gains, left_children = gains.tolist(), self.nodes[:node_count, tables.LEFT_CHILD].tolist()
        frontier = [(-all_gains[0], 0)]
        kept: list[int] = []
        while frontier and len(kept) < self.config.max_splits:
            kept.append(heapq.heappop(frontier)[1])
            left_child = left_children[kept[-1]]
            if left_child:
                for child in left_child, left_child + 1:
                    heapq.heappush(frontier, (-all_gains[child], child))
        gains[sorted(set(range(node_count)) - set(kept))] = -torch.inf

    def _prune_tree(self, node_count: int) -> None:
        """Keep the splits on the path from the root to each split with a positive gain."""
        parents = self.nodes[:node_count, tables.PARENT].tolist()
        is_internal = (self.node_scores[:node_count, tables.GAIN] > 0).tolist()
        for node in reversed(range(node_count)):
            is_internal[parents[node]] |= is_internal[node]
        leaves: list[int] = []
        leaf_count = 0
        for node in range(node_count):
            if is_internal[node]:
                leaves.append(INTERNAL)
            elif node == 0 or is_internal[parents[node]]:
                leaves.append(leaf_count)
                leaf_count += 1
            else:
                leaves.append(leaves[parents[node]])
        self.nodes[:node_count, tables.LEAF] = torch.tensor(leaves)
        counters = self.workspace.counters
        counters[tables.ROUND] += 1
        counters[tables.NODE_COUNT] = node_count
        counters[tables.LEAF_COUNT] = leaf_count


def get_leaf_of_row(workspace: TreeWorkspace[Tensor]) -> Tensor:
    """Return the leaf index of each row in a finished tree."""
    return workspace.nodes[:, tables.LEAF].index_select(0, workspace.node_of_row.int())


def find_rows_on_right(matrix: BinnedMatrix, workspace: TreeWorkspace[Tensor], first_feature: int) -> Tensor:
    """Return whether each row's node sends it right, or false if the node is not split on a feature of `matrix`."""
    nodes, node_of_row = workspace.nodes, workspace.node_of_row.long()
    features = nodes[:, tables.FEATURE][node_of_row] - first_feature
    is_split = (nodes[:, tables.LEFT_CHILD][node_of_row] > 0) & (features >= 0) & (features < len(matrix.codes))
    codes = matrix.codes.gather(0, (features * is_split)[None])[0].long()
    goes_right = (nodes[node_of_row, tables.LEFT_BINS + codes // 64] >> codes % 64) & 1 == 0
    if len(workspace.goes_right):
        goes_right = torch.where(codes == nodes[:, tables.INNER_BIN][node_of_row], workspace.goes_right, goes_right)
    return goes_right & is_split
