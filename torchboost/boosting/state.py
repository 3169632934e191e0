"""The state of a fit: the rounds that have run, why it stopped, and what a model keeps of it.

The field names of `FitOrigin` and `FitResult`, and the names and values of `Stop`, appear in saved files.
"""

import math
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from torchboost.boosting.loop import History
from torchboost.data.labels import LabelEncoder
from torchboost.data.schema import FeatureSchema
from torchboost.kernels.prediction_tables import NO_SUBSET
from torchboost.learners.protocols import LearnerEnsemble
from torchboost.learners.trees import LEAF, Trees

# Names of datasets, which are the prefixes of their history keys.
TRAIN = "train"
VALIDATION = "validation"


class Stop(StrEnum):
    """The reason why a fit ended. The value of each member is a sentence for display.

    Attributes:
        ROUNDS: The fit ran all `rounds` rounds.
        PERFECT: A learner made no error on the training rows.
        CHANCE: No learner was better than chance.
        PATIENCE: Early stopping: the monitored metric did not improve for `patience` rounds.
        CALLER: A callback stopped the fit, or the caller of `start` has not advanced it to its end.

    Examples:
        >>> from torchboost import AdaBoost, Stop
        >>> AdaBoost().fit([[0], [1]], [0, 1]).stop_reason == Stop.PERFECT
        True
    """

    ROUNDS = "all rounds are done"
    PERFECT = "a learner is perfect on the training rows"
    CHANCE = "no learner is better than chance"
    PATIENCE = "the validation rows have stopped improving"
    CALLER = "the caller has not asked for more rounds"


class Round(NamedTuple):
    """A summary of one round. A stump adds `left` to F where `x[:, feature] <= threshold`, and `right` elsewhere.

    A field is None if it does not apply to the model. For a deeper tree, the split is that of the root.

    Attributes:
        number: The number of the round, from 1.
        feature: The index of the split's feature. It is None for a constant learner.
        threshold: The split's threshold. It is infinite for a constant, and None for a categorical split, whose
            categories are in `model.stumps`.
        left: The left leaf value, for a stump with one output.
        right: The right leaf value, for a stump with one output.
        epsilon: ε, the learner's weighted error, for AdaBoost.
        alpha: α, the learner's weight. For gradient boosting, it is the weighted mean of the absolute leaf values.
        z: Z, the factor by which the round multiplied the loss, for AdaBoost.
        curves: The round's value of each metric in the history.

    Examples:
        >>> from torchboost import AdaBoost
        >>> first = next(iter(AdaBoost().start([[1], [2], [3], [4], [5]], [0, 0, 1, 1, 0])))
        >>> first.number, first.threshold, round(first.epsilon, 3)
        (1, 2.5, 0.2)
    """

    number: int
    feature: int | None
    threshold: float | None
    left: float | None
    right: float | None
    epsilon: float | None
    alpha: float
    z: float | None
    curves: dict[str, float]


@dataclass(frozen=True)
class FitOrigin:
    """The settings and data checksums that a fit began with, which a resumed fit must match."""

    settings: dict[str, Any]  # as `Settings.to_json` returns them
    checksums: dict[str, Tensor]  # by dataset name, as `resume.compute_checksums` returns them
    # The format version whose defaults apply to settings of None. Old pickles lack the attribute, and get this value.
    defaults_version: int = 2


@dataclass(frozen=True)
class FitResult:
    """Everything that a model keeps of a fit, besides its learners and its bias."""

    columns: FeatureSchema
    labels: LabelEncoder | None  # None for a regressor
    one_against_rest: bool  # as in `Settings`
    float64_values: bool  # a regressor's targets had more precision than float32
    stop: Stop
    history: History
    reports: Tensor  # as in `FitProgress`
    origin: FitOrigin | None  # None for a model of format version 1


@dataclass(frozen=True)
class FitProgress:
    """The results of consecutive rounds. Everything but custom learners is on the CPU."""

    learners: LearnerEnsemble
    reports: Tensor  # (report_size, rounds) float64, from which the algorithm restores its state
    history: History

    @property
    def round_count(self) -> int:
        return self.learners.rounds

    def concatenate(self, later: Self) -> Self:
        """Return these rounds followed by the `later` ones."""
        if not self.round_count:
            return later
        history = {name: torch.cat([values, later.history[name]]) for name, values in self.history.items()}
        learners = self.learners.concatenate(later.learners)  # type: ignore[arg-type]
        return type(self)(learners, torch.cat([self.reports, later.reports], 1), history)

    def truncate(self, round_count: int) -> Self:
        """Return the first `round_count` rounds."""
        history = {name: values[:round_count] for name, values in self.history.items()}
        return type(self)(self.learners.truncate(round_count), self.reports[:, :round_count], history)

    def describe_last_round(self) -> Round:
        metrics = {name: values.numpy().item(-1) for name, values in self.history.items()}
        feature = threshold = left = right = None
        if isinstance(self.learners, Trees):
            feature, threshold = get_last_root_split(self.learners)
            left, right = get_last_stump_values(self.learners)
        epsilon, alpha, z = metrics.get("epsilon"), metrics["alpha"], metrics.get("z")
        return Round(self.round_count, feature, threshold, left, right, epsilon, alpha, z, metrics)


def get_last_root_split(trees: Trees) -> tuple[int | None, float | None]:
    """Return `Round.feature` and `Round.threshold` for the last tree. NumPy reads an element faster than torch."""
    root = trees.roots.numpy()[-1]
    feature = trees.feature.numpy().item(root)
    if feature == LEAF:
        return None, math.inf
    if trees.subset.numpy()[root] != NO_SUBSET:
        return feature, None
    return feature, trees.threshold.numpy().item(root)


def get_last_stump_values(trees: Trees) -> tuple[float | None, float | None]:
    """Return `Round.left` and `Round.right` for the last tree. They are equal for a constant."""
    root = trees.roots.numpy()[-1]
    value_indices = trees.link.numpy()
    node_count = len(value_indices) - root
    if node_count > 3 or trees.output_count > 1:
        return None, None
    left_node = root if node_count == 1 else root + 1
    leaf_values = trees.votes.numpy()
    return leaf_values.item(value_indices[left_node]), leaf_values.item(value_indices[-1])
