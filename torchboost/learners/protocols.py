"""The protocols between a boosting algorithm and the grower of its weak learners.

In each round the grower grows a learner, the algorithm chooses its leaf values, and the grower records both.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from torch import Tensor

from torchboost.kernels.backend import Loss, RoundFunction
from torchboost.kernels.formulas import Scalar
from torchboost.learners.custom import CustomLearners, CustomOutputs
from torchboost.learners.trees import Trees

# The status of a recorded round that has changed nothing, and must be run again by the host.
NEEDS_HOST = 4.0

LearnerEnsemble = Trees | CustomLearners


class Leaves(NamedTuple):
    """A tree whose leaf values are yet to be chosen. The tables are (max leaves, outputs), on the training device."""

    leaf_count: Tensor  # (1,) int64: the rows of the tables that are in use
    hessians: Tensor  # sums over the sampled rows
    gradients: Tensor
    values: Tensor  # for the algorithm to fill in
    is_sampled: Tensor  # (rows,) bool; empty if the tree was grown on all rows
    get_leaf_of_row: Callable[[], Tensor]
    # From (rows,) values to their (max leaves, 1) sums over the sampled rows. It overwrites the rows' gradients.
    sum_by_leaf: Callable[[Tensor], Tensor]


class Grower[Grown, Values](Protocol):
    """Grows one kind of weak learner. `grow` returns a `Grown`, for which the algorithm chooses the leaf `Values`."""

    def grow(self) -> Grown:
        """Return the best learner for the rows' current weights."""

    def record_learner(self, values: Values, /) -> tuple[Scalar, ...]:
        """Record the latest learner with its leaf values. The round function must end its record with the result."""

    def run_rounds(self, run_round: RoundFunction, first_round: int, count: int, /) -> Tensor:
        """Run up to `count` rounds, numbered from `first_round`, and return their records as in `StumpEngine`."""

    def collect_learners(self, records: Tensor, /) -> LearnerEnsemble:
        """Return the first `len(records)` learners recorded since the last call, and discard the others.

        `records` is the grower's own columns of the result of `run_rounds`: those after the algorithm's.
        """


class GradientGrower(Grower[Leaves | CustomOutputs, Tensor], Protocol):
    """A grower that fits `GradientBuffers`. The records of its rounds consist of tensors."""

    @property
    def uses_sampling(self) -> bool:
        """Whether each learner sees only some rows or features, so that its error does not predict the next one's."""

    @property
    def uses_device_graph(self) -> bool:
        """Whether rounds are replayed as a device graph, in which case they must not read from the device."""

    def update_scores(self, leaf_values: Tensor, loss: Loss | None) -> None:
        """Add the latest learner's leaf values to the scores, and then evaluate `loss` unless it is None."""
