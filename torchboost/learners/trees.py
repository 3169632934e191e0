"""Fitted trees, stored as flat node arrays. A stump is a tree of three nodes, and a constant is a tree of one."""

from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from torchboost.kernels.backend import HostArray
from torchboost.kernels.prediction_tables import NO_SUBSET, SUBSET_BITS, PackedForest
from torchboost.learners.thresholds import compute_midpoints, is_below_all_values, round_thresholds

LEAF = -1
SUBSET_BYTES = SUBSET_BITS // 8
NODE_FIELDS = "feature", "link", "threshold", "remainder", "gain", "rows", "missing_left", "subset"


class SplitConditions(NamedTuple):
    """The conditions of some splits, in terms of feature values rather than bins."""

    features: HostArray
    neighbors: Tensor  # (splits, 2) on the CPU: for a numeric feature, the values on both sides of the threshold
    missing_left: HostArray
    is_categorical: HostArray
    subsets: HostArray  # (categorical splits, SUBSET_BYTES) uint8, as in `Trees`


class Trees(NamedTuple):
    """An ensemble of trees as flat tensors, which `model.trees` returns. The field names are keys in saved models.

    Node i sends a row left, to node `link[i]`, if `x[feature[i]] <= threshold[i]`, and otherwise to `link[i] + 1`.
    A split on a categorical feature sends left the categories in `subsets[subset[i]]` instead. A missing value follows
    `missing_left[i]`. A leaf has the feature −1, and adds `votes[link[i]]` to the row's scores.

    Attributes:
        roots: (trees,) int64. The nodes of a tree run from its root to the next tree's root.
        feature: (nodes,) int64.
        link: (nodes,) int64: the left child of a split, or a leaf's row of `votes`.
        threshold: (nodes,) float64.
        remainder: (nodes,) float64: the part of a threshold between int64 values that float64 cannot represent.
        gain: (nodes,) float64: the improvement of the split criterion.
        rows: (nodes,) int64: the number of training rows that reached the node.
        missing_left: (nodes,) bool.
        subset: (nodes,) int64: a row of `subsets`, or −1.
        subsets: (categorical splits, 32) uint8: category k is bit k % 8 of byte k // 8.
        votes: (any, outputs) float64: the leaf values.

    Examples:
        >>> import torch
        >>> from torchboost import AdaBoost
        >>> trees = AdaBoost(1).fit(torch.tensor([[1.0], [2.0], [3.0], [4.0]]), [0, 0, 1, 1]).trees
        >>> trees.feature.tolist(), trees.threshold[0].item()
        ([0, -1, -1], 2.5)
    """

    roots: Tensor
    feature: Tensor
    link: Tensor
    threshold: Tensor
    remainder: Tensor
    gain: Tensor
    rows: Tensor
    missing_left: Tensor
    subset: Tensor
    subsets: Tensor
    votes: Tensor

    @classmethod
    def create_empty(cls, output_count: int = 1) -> Self:
        dtypes = np.int64, np.int64, np.int64, np.float64, np.float64, np.float64, np.int64, np.bool_, np.int64
        vectors = [np.empty(0, dtype) for dtype in dtypes]
        matrices = [np.empty((0, SUBSET_BYTES), np.uint8), np.empty((0, output_count))]
        return cls(*map(torch.from_numpy, vectors + matrices))

    @classmethod
    def from_splits(
        cls,
        tree_sizes: HostArray,
        split_nodes: HostArray,
        conditions: SplitConditions,
        gains: HostArray,
        row_counts: HostArray,
        value_indices: HostArray,
        leaf_values: HostArray,
    ) -> Self:
        """Build trees whose children are numbered in the order of their parents, `split_nodes`.

        `tree_sizes` is each tree's number of nodes, `row_counts` has an entry for each node, and `value_indices` is
        each leaf's row of `leaf_values`.
        """
        node_count = len(row_counts)
        roots = tree_sizes.cumsum() - tree_sizes

        def scatter_splits(values: HostArray, leaf_value: float) -> HostArray:
            column = np.full(node_count, leaf_value)
            column[split_nodes] = values
            return column

        feature = scatter_splits(conditions.features, LEAF)
        link = scatter_splits(2 * np.arange(len(split_nodes)) + roots.searchsorted(split_nodes, side="right"), 0)
        link[feature == LEAF] = value_indices
        threshold, remainder = (
            scatter_splits(part.numpy(), 0.0) for part in compute_midpoints(*conditions.neighbors.T)
        )
        categorical_nodes = split_nodes[conditions.is_categorical]
        threshold[categorical_nodes] = 0
        subset = np.full(node_count, NO_SUBSET)
        subset[categorical_nodes] = np.arange(len(conditions.subsets))
        gain = scatter_splits(gains, 0.0)
        missing_left = scatter_splits(conditions.missing_left, False)
        node_columns = feature, link, threshold, remainder, gain, row_counts, missing_left, subset
        return cls(*map(torch.from_numpy, (roots, *node_columns, conditions.subsets, leaf_values)))

    @property
    def rounds(self) -> int:
        """The number of trees."""
        return len(self.roots)

    @property
    def output_count(self) -> int:
        return self.votes.shape[1]

    def concatenate(self, later: Self) -> Self:
        """Return these trees followed by `later`. Both must be on the CPU."""
        # This runs after every step of a fit, and on small arrays NumPy is several times faster than torch.
        arrays = {name: column.numpy() for name, column in zip(self._fields, later, strict=True)}
        node_count = self.feature.shape[0]
        arrays["roots"] = arrays["roots"] + node_count
        arrays["link"] = arrays["link"] + np.where(arrays["feature"] == LEAF, self.votes.shape[0], node_count)
        arrays["subset"] = np.where(arrays["subset"] == NO_SUBSET, NO_SUBSET, arrays["subset"] + self.subsets.shape[0])
        pairs = zip(self, arrays.values(), strict=True)
        return type(self)(*(torch.from_numpy(np.concatenate([first.numpy(), second])) for first, second in pairs))

    def truncate(self, rounds: int) -> Self:
        """Return a copy of the first `rounds` trees. Every table is in tree order, so they own a prefix of it."""
        node_count = int(self.roots[rounds]) if rounds < self.rounds else len(self.feature)
        columns = {name: getattr(self, name)[:node_count] for name in NODE_FIELDS}
        value_count = int(columns["link"][columns["feature"] == LEAF].max()) + 1 if node_count else 0
        columns["roots"] = self.roots[:rounds]
        columns["subsets"] = self.subsets[: (columns["subset"] != NO_SUBSET).sum()]
        columns["votes"] = self.votes[:value_count]
        return type(self)(**{name: column.clone() for name, column in columns.items()})

    def to(self, device: torch.device) -> Self:
        return self if self.votes.device == device else type(self)(*(column.to(device) for column in self))

    def validate(self, feature_count: int, output_count: int, categorical: tuple[int, ...]) -> None:
        """Raise ValueError unless the kernels, which do not check their indices, can traverse these trees.

        The message completes the sentence "The model cannot be used because ...".
        """
        arrays = {name: column.cpu().numpy() for name, column in self._asdict().items()}
        roots, feature, link = arrays["roots"], arrays["feature"], arrays["link"]
        if (
            any(arrays[name].shape != (feature.size,) for name in NODE_FIELDS)
            or self.subsets.shape[1:] != (SUBSET_BYTES,)
            or self.votes.shape[1:] != (output_count,)
        ):
            raise ValueError("its trees' arrays do not match in shape")
        is_categorical = np.isin(feature, categorical)
        expected_subset = np.where(is_categorical, is_categorical.cumsum() - 1, NO_SUBSET)
        if not np.array_equal(arrays["subset"], expected_subset) or is_categorical.sum() != len(self.subsets):
            raise ValueError("tensors 'subset' and 'subsets' do not match its categorical splits")
        if ((feature < LEAF) | (feature >= feature_count)).any():
            raise ValueError(f"its trees use features beyond its {feature_count}")
        if np.isnan(arrays["threshold"]).any():
            raise ValueError("tensor 'threshold' contains NaN")
        for name in "remainder", "gain", "votes":
            if not np.isfinite(arrays[name]).all():
                raise ValueError(f"tensor {name!r} contains NaN or infinity")
        value_indices = link[feature == LEAF]
        if not is_forest(roots, feature, link) or ((value_indices < 0) | (value_indices >= len(self.votes))).any():
            raise ValueError("its nodes do not form trees")

    def has_only_stumps(self) -> bool:
        """Return whether every tree has at most one split."""
        return len(self.feature) == self.rounds + 2 * int((self.feature[self.roots] != LEAF).sum())

    def compute_importances(self, feature_count: int, nodes: slice = slice(None)) -> Tensor:
        """Return each feature's fraction of the total gain of `nodes`, on the CPU. All are 0 if there is no gain."""
        feature, gain = self.feature[nodes].cpu(), self.gain[nodes].cpu()
        gains = feature[feature != LEAF].bincount(gain[feature != LEAF], feature_count).double()
        return gains / gains.sum() if gains.any() else gains

    def compute_depths(self) -> HostArray:
        """Return the depth of each tree."""
        nodes, feature, link = (column.cpu().numpy() for column in (self.roots, self.feature, self.link))
        depths = np.zeros_like(nodes)
        tree_of_node = np.arange(len(nodes))
        while (is_split := feature[nodes] != LEAF).any():
            depths[tree_of_node[is_split]] += 1
            tree_of_node = tree_of_node[is_split].repeat(2)
            nodes = (link[nodes[is_split], None] + [0, 1]).ravel()
        return depths

    def pack(self, dtype: torch.dtype, device: torch.device) -> PackedForest[Tensor]:
        """Convert the trees for the prediction kernels, to be applied to values in the working dtype `dtype`."""
        trees = self.to(torch.device("cpu"))
        is_leaf = trees.feature == LEAF
        is_always_right = is_below_all_values(dtype, trees.threshold)
        threshold = trees.threshold.masked_fill(is_leaf | is_always_right, torch.inf)
        child = torch.where(is_leaf, torch.arange(len(is_leaf), device="cpu"), trees.link + is_always_right)
        forest = PackedForest(
            roots=trees.roots,
            depths=torch.from_numpy(trees.compute_depths()),
            feature=trees.feature.clamp(min=0).int(),
            threshold=round_thresholds(dtype, threshold, trees.remainder),
            missing_right=~(trees.missing_left | is_leaf),
            subset=trees.subset.int(),
            subsets=trees.subsets.contiguous(),
            child=child.int(),
            value_index=(trees.link * is_leaf).int(),
            leaf_values=trees.votes.contiguous(),
        )
        return PackedForest(*(column.to(device) for column in forest))

    def pack_by_rank(self) -> tuple[PackedForest[Tensor], Tensor]:
        """Pack CPU trees with each threshold replaced by its rank, because no single dtype holds every threshold.

        Also returns the sorted (threshold, remainder) pairs that the ranks refer to.
        """
        # As complex numbers the pairs sort lexicographically, and many times faster than as rows.
        pairs, ranks = np.unique(torch.complex(self.threshold, self.remainder).numpy(), return_inverse=True)
        ranked = self._replace(threshold=torch.from_numpy(ranks).double(), remainder=torch.zeros_like(self.remainder))
        return ranked.pack(torch.float64, self.votes.device), torch.view_as_real(torch.from_numpy(pairs))


def is_forest(roots: HostArray, feature: HostArray, link: HostArray) -> bool:
    """Return whether each node is either a root or the child of exactly one earlier node of the same tree."""
    splits = np.flatnonzero(feature != LEAF)
    left_children = link[splits]
    referenced = np.sort(np.concatenate([roots, left_children, left_children + 1]))
    return bool(
        np.array_equal(referenced, np.arange(len(feature)))
        and (left_children > splits).all()
        and (roots.searchsorted(splits, "right") == roots.searchsorted(left_children + 1, "right")).all()
        and (np.diff(roots) > 0).all()
    )


def unpack_subsets(subsets: Tensor) -> HostArray:
    """Convert `Trees.subsets` to (subsets, 256) bool flags for the categories that go left."""
    return np.unpackbits(subsets.cpu().numpy(), 1, bitorder="little").view(np.bool_)
