"""The interface that every backend implements. The `reference` backend defines what each call must return.

A backend is a module with the members of `Backend`. Its two engines hold the state of one fit: `StumpEngine` for
AdaBoost on two-class stumps, and `TreeEngine` for every other tree.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchboost.kernels.buffers import GradientBuffers
from torchboost.kernels.criteria import Criterion
from torchboost.kernels.formulas import Formula, Scalar
from torchboost.kernels.prediction_tables import PackedForest, PackedSteps
from torchboost.kernels.sorted_index import Binning, SortedIndex
from torchboost.kernels.stump_tables import StumpSplit, StumpWeights
from torchboost.kernels.tree_tables import BinnedMatrix, ChannelLayout, TreeConfig, TreeWorkspace

MAX_SCALARS = 32  # that a formula or a round function takes or returns
MAX_LOG_LOSS = 36.04365338911715  # of one row: −ln of float64's epsilon, at which probabilities are clipped

type HostArray = NDArray[Any]

# Runs one boosting round and returns its record. The first value is the round's status, which is 0 to continue. The
# function only passes scalars from call to call, so a backend can record it once and replay it without Python.
type RoundFunction = Callable[[], tuple[Scalar, ...]]

# Prediction functions take `x` in the dtype of the thresholds and return (rows, outputs) float64.
type StepSum = Callable[[Tensor], Tensor]  # the bias plus each step function
type TreeSum = Callable[[Tensor, range, Tensor], Tensor]  # (x, trees, bias): the bias plus those trees, added in order
type TreeMedian = Callable[[Tensor], Tensor]  # the lower weighted median of the trees' leaf values


class Loss(NamedTuple):
    """`formula(score, target, log_sum, parameter)` gives a row's loss, hessian and negative gradient for one output.

    With several outputs the target is +1 for the row's class and −1 for the others.
    """

    formula: Formula
    softmax: bool = False  # the formula needs `log_sum`, which is log Σ exp(score) over the outputs


# (x, forest, loss, buffers, loss_parameters): adds each of at least one tree to the scores of `x` in order, and
# evaluates the loss with that round's parameter. Returns (trees, TOTAL_COUNT) totals.
type LossTracker = Callable[[Tensor, PackedForest[Tensor], Loss, GradientBuffers[Tensor], Tensor], Tensor]


class StumpEngine(Protocol):
    """The kernels of a two-class stump, bound to one fit's `SortedIndex`, `StumpWeights` and criterion."""

    # (rows,) bool. If the next update's split has position 0, the rows that are marked here form its left side.
    smaller_side_mask: Tensor

    def activate(self) -> AbstractContextManager[object]:
        """Return a context in which the engine's threads wait for work. Use it for rounds outside `run_rounds`."""

    def create_scalar(self, value: float) -> Scalar:
        """Return `value` as a float64 scalar of this backend."""

    def fuse_formula(self, formula: Formula) -> Formula:
        """Compile a formula from scalars to a tuple of scalars into a single call."""

    def find_best_split(self) -> StumpSplit:
        """Return the first split whose score ties with the best: the constant, then by scan, then by position."""

    def update_weights(self, split: StumpSplit, left: Scalar, right: Scalar, log_z: Scalar) -> tuple[Scalar, Scalar]:
        """Add `left` or `right` to each row's score, which must scale the total weight by exp(`log_z`).

        Returns the sample weight of the rows whose margin is not positive, and the log of the total weight.
        """

    def run_rounds(self, run_round: RoundFunction, count: int, /) -> Tensor:
        """Call `run_round` `count` times, and return its records as the rows of a float64 CPU tensor.

        After a nonzero status, further rounds change nothing and may be omitted. `run_round` must be the same function
        in every call, because it may be recorded only once.
        """


def run_rounds_on_host(run_round: Callable[[], tuple[float, ...]], count: int) -> Tensor:
    """Implement `StumpEngine.run_rounds` with a Python loop, for a round function that returns Python numbers."""
    records = []
    for _ in range(count):
        record = run_round()
        records.append(record)
        if record[0]:
            break
    return torch.from_numpy(np.array(records, np.float64))


class Recorder(Protocol):
    """Records a round of the tree engine as a device graph, and replays it."""

    def run(self, run_round: RoundFunction, first_round: int, max_count: int, /) -> list[HostArray]:
        """Run at least one round without reading from the device, and then return the results of all those rounds.

        `run_round` must be the same function in every call, and return the same tensors, whose elements have 8 bytes.
        """


class TreeEngine(Protocol):
    """The kernels that grow trees, bound to one fit's `TreeInputs`."""

    def create_recorder(self) -> Recorder | None:
        """Return None unless growing a tree reads nothing from the device, and the device can replay it."""

    def activate(self) -> AbstractContextManager[object]:
        """Return a context in which the engine's threads wait for work. Call the methods below inside it."""

    def grow_tree(self) -> None:
        """Run `start_tree`; `find_splits`, `split_nodes` and `partition_rows` for each level; then `sum_leaves`."""

    def start_tree(self) -> None:
        """Sample the rows, quantize their gradients and hessians, and put every row in the root."""

    def find_splits(self, level: int) -> None:
        """Write each node's best split and its gain. A tie goes to the first by feature, scan and position."""

    def split_nodes(self, level: int) -> None:
        """Create the children of the splits that best-first growth would keep. If the tree is complete, prune it."""

    def partition_rows(self, level: int) -> None:
        """Move the rows of the level's nodes into their children."""

    def sum_leaves(self) -> None:
        """Fill in `leaf_hessians` and `leaf_gradients` at full precision, from the current gradient buffers."""

    def update_scores(self, loss: Loss) -> None:
        """Add `leaf_values` to the scores, and then do what `Backend.compute_gradients` does."""


class TreeInputs(NamedTuple):
    """The arrays and settings that a `TreeEngine` is bound to."""

    matrix: BinnedMatrix
    buffers: GradientBuffers[Tensor]
    workspace: TreeWorkspace[Tensor]
    config: TreeConfig
    layout: ChannelLayout
    criterion: Criterion


class LeafStep(NamedTuple):
    """A call of `formula(*tables, is_cell, *vectors)`, which returns the leaf values and a tuple of scalars.

    Unlike other formulas it receives whole (leaves, outputs) tables, and may reduce them with `xp.sum`, `max`, `argmax`
    and `cumsum`. A backend may pad the tables with zeros; `valid_mask` is a bool table that is false in the padding.
    Each of the `vectors` is passed as a sequence of scalars.
    """

    formula: Formula
    tables: tuple[Tensor, ...]
    vectors: tuple[Tensor, ...]
    leaf_count: Tensor  # (1,) int64: the rows of the tables that are in use
    leaf_values: Tensor  # receives the table
    state: Tensor  # receives the scalars. It may be one of the `vectors`


class Backend(Protocol):
    """The members of a backend module."""

    @property
    def StumpEngine(self) -> Callable[[SortedIndex[Tensor], StumpWeights[Tensor], Formula], StumpEngine]: ...

    @property
    def TreeEngine(self) -> Callable[[TreeInputs], TreeEngine]: ...

    @property
    def track_loss(self) -> LossTracker | None:
        """A fused kernel for evaluation sets, or None if one call for each tree is cheap on this backend."""

    def choose_node_dtype(self, node_count: int, /) -> torch.dtype:
        """Return the dtype of `TreeWorkspace.node_of_row`."""

    def choose_bin_count(self, row_count: int, /) -> int:
        """Return the number of bins per feature that makes an exact search fastest."""

    def build_index(self, x: Tensor, rows: Tensor, binning: Binning, /) -> SortedIndex[Tensor]:
        """Sort and bin each feature of `x[rows]`, without copying `x`."""

    def sort_features(self, values: Tensor, /) -> Tensor:
        """Sort each row of a contiguous (features, any) table, with NaN last. It may overwrite `values`."""

    def assign_bins(self, x: Tensor, rows: Tensor, thresholds: Tensor, missing_bins: Tensor, /) -> Tensor:
        """Return `BinnedMatrix.codes` for `x[rows]`. A value's bin is the number of its feature's thresholds below it.

        `thresholds` is (features, 255), ascending, in the dtype in which values are compared.
        """

    def compute_gradients(self, loss: Loss, buffers: GradientBuffers[Tensor], /) -> None:
        """Fill in the hessians, the gradients and the totals from the scores."""

    def run_leaf_step(self, step: LeafStep, /) -> None:
        """Evaluate `step.formula`, and write its results to `step.leaf_values` and `step.state`."""

    def compute_quantiles(
        self, values: Tensor, weights: Tensor, groups: Tensor | None, group_count: int, quantile: float, /
    ) -> Tensor:
        """Return the value that minimizes each group's pinball loss: the midpoint of a tie, and 0 for no weight.

        `weights` is int64, with a total below 2⁶³. `groups` is each value's group, or None if there is only one.
        """

    def create_step_sum(self, steps: PackedSteps[Tensor], /) -> StepSum:
        """Return a function that evaluates the sum of the step functions."""

    def create_tree_sum(self, forest: PackedForest[Tensor], /) -> TreeSum:
        """Return a function that evaluates the sum of a range of the trees."""

    def create_tree_median(self, forest: PackedForest[Tensor], estimator_weights: Tensor, /) -> TreeMedian:
        """Return a function that evaluates the weighted median of at least one tree with one output.

        `estimator_weights` has a positive int64 for each tree.
        """

    def compute_running_medians(self, predictions: Tensor, estimator_weights: Tensor, skip_count: int, /) -> Tensor:
        """Return the weighted median after each learner except the first `skip_count`.

        `predictions` is (rows, learners), and the result is (learners − skip_count, rows).
        """

    def track_stumps(
        self,
        x: Tensor,
        signs: Tensor,
        sample_weights: Tensor,
        margins: Tensor,
        stumps: PackedForest[Tensor],
        /,
        with_log_loss: bool = False,
    ) -> Tensor:
        """Apply trees of at most one split to `margins` in place, in order, and evaluate the rows after each.

        Returns (stumps, 2) sums over the rows with sample weights w: Σ w·[margin ≤ 0] and Σ w·exp(−margin).
        `with_log_loss` adds a third column, Σ w·min(−ln σ(2·margin), MAX_LOG_LOSS).
        """
