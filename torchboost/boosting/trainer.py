"""The trainer, which runs a fit in batches of rounds and publishes the result to the model after each step.

The algorithm and the evaluation sets work on scaled targets (see `target_scaling`). The progress, and everything that
is published, is in the user's units.
"""

import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from torchboost.boosting.early_stopping import count_rounds_until_check, find_best_round, find_stopping_round
from torchboost.boosting.evaluation import (
    EvaluationSet,
    EvaluationTracker,
    ProbabilityEvaluator,
    TrainingRowState,
    exclude_unknown_labels,
)
from torchboost.boosting.gradient_boosting import GradientDescent
from torchboost.boosting.loop import CHANCE, FIRST_AT_CHANCE, PERFECT, AnyLoop, BatchResult, History
from torchboost.boosting.memory import explain_out_of_memory
from torchboost.boosting.metrics import AUC, PROBABILITY_METRICS, RMSE
from torchboost.boosting.params import Settings
from torchboost.boosting.resume import (
    DEFAULTS_VERSION,
    RESUME_REMEDY,
    ResumeState,
    compute_checksums,
    require_same_rows,
)
from torchboost.boosting.state import TRAIN, VALIDATION, FitOrigin, FitProgress, FitResult, Round, Stop
from torchboost.boosting.target_scaling import TargetScaling
from torchboost.data import loaders
from torchboost.data.dataset import DatasetReader, EncodedDataset
from torchboost.distributed import SINGLE_PROCESS, GroupCommunicator
from torchboost.learners.protocols import LearnerEnsemble
from torchboost.learners.rows import FeatureMatrix, WeightedRows
from torchboost.learners.trees import Trees

MAX_BATCH_ROUNDS = 4096  # limits the memory that the records of a batch take
STOP_BY_STATUS = {PERFECT: Stop.PERFECT, CHANCE: Stop.CHANCE, FIRST_AT_CHANCE: Stop.CHANCE}
PACKAGE_DIRECTORY = f"{Path(__file__).parents[1]}{os.sep}"

# Gives the model the result of a step, its bias, its learners and the state of the training rows.
PublishFunction = Callable[[FitResult, Tensor, LearnerEnsemble, TrainingRowState], None]


def read_training_data(
    x: Any, y: Any, sample_weight: Any, categorical: Any, settings: Settings, device: torch.device, group: Any
) -> tuple[DatasetReader, EncodedDataset]:
    """Encode the arguments of `fit`, on the device of `x` if that is a tensor, and otherwise on `device`."""
    x, y, sample_weight = loaders.read_labeled_data(x, y, sample_weight, "x")
    if isinstance(x, Tensor):
        device = x.device
    communicator = SINGLE_PROCESS if group is None else GroupCommunicator(group, device)
    if group is not None and settings.learner:
        raise ValueError("A custom learner requires all the rows in one process; leave out group or learner.")
    communicator.require_same({"the model": type(settings).__name__} | settings.to_json())
    return DatasetReader.from_training_data(
        (x, y, sample_weight),
        categorical,
        classifies=settings.classifies,
        has_vector_rows=not settings.learner,
        device=device,
        communicator=communicator,
        explain_out_of_memory=partial(explain_out_of_memory, settings, device),
    )


class Training:
    """A fit in progress, as a model's `start` returns it. Do not construct it directly.

    Iterate over it to run one round at a time, or call `advance` to run several. After each step the model can predict
    and be saved. To stop the fit, stop advancing it.

    Attributes:
        rounds: The maximum number of rounds.
        stop_reason: The reason why the fit ended, which is `Stop.CALLER` until it has finished.

    Examples:
        >>> from torchboost import AdaBoost
        >>> training = AdaBoost(rounds=3).start([[1], [2], [3], [4], [5]], [0, 0, 1, 1, 0])
        >>> [round_.number for round_ in training]
        [1, 2, 3]
        >>> training.finished
        True
    """

    def __init__(
        self,
        reader: DatasetReader,
        dataset: EncodedDataset,
        settings: Settings,
        publish: PublishFunction,
        resume_state: ResumeState | None,
        to_logits: Callable[[Tensor, bool], Tensor],
    ) -> None:
        self.rounds = settings.rounds
        self.stop_reason = Stop.CALLER
        self.communicator = reader.communicator
        self.datasets = {TRAIN: dataset}  # with the evaluation sets, by name; emptied when the fit finishes
        self._reader = reader
        self._publish = publish
        self._to_logits = to_logits
        self._tracker = EvaluationTracker()
        self._loop: AnyLoop | None = None  # created for the first round, so that invalid input fails before binning

        class_count = 0
        self._class_weights = None
        if reader.labels:
            class_count = len(reader.labels.values)
            self._class_weights = settings.compute_class_weights(reader.labels, dataset.y, dataset.weights)
        self._scaling = TargetScaling.from_dataset(dataset, settings.get_metric_degrees())
        self._scaled_dataset = self._scaling.scale_dataset(dataset)
        self._rows = WeightedRows(
            self._scaled_dataset.y, class_count, dataset.weights, settings.sorts_rows_by_class, self._class_weights
        )
        self._matrix = FeatureMatrix(dataset.x, reader.columns.categorical, reader.communicator)
        self._origin = FitOrigin(
            settings.to_json(), {TRAIN: compute_checksums(dataset, self.communicator)}, DEFAULTS_VERSION
        )

        saved_progress = resume_state.progress if resume_state else None
        self.communicator.require_same({"the rounds to resume from": saved_progress and saved_progress.round_count})
        self._saved_origin = resume_state.validate_origin(self._origin, reader) if resume_state else None
        self._saved_bias = resume_state.bias if resume_state and resume_state.progress.round_count else None
        if self._saved_origin and self._saved_origin.defaults_version == 2:
            self._origin = replace(self._origin, defaults_version=2)
            settings = settings.fill_unset(settings.get_version_2_defaults(self._rows))
        self._settings = settings.fill_unset(settings.get_defaults(self._rows))

        if resume_state and resume_state.is_finished(self.rounds):
            self._progress = resume_state.progress
            self.stop_reason = resume_state.result.stop
            return
        with self._explain_out_of_memory():
            self._reset_algorithm(saved_progress)
            if self._settings.max_evaluated_train_rows:
                self._add_evaluation_set(TRAIN, self._subsample_training_rows())

    @property
    def done(self) -> int:
        """The number of rounds that have run, including those before the fit was resumed."""
        return self._progress.round_count

    @property
    def history(self) -> History:
        """The metrics of all `done` rounds. After early stopping, `model.history` ends at the best round instead."""
        return self._progress.history

    @property
    def finished(self) -> bool:
        """Whether the fit has ended, so that `advance` runs no more rounds."""
        return self.stop_reason != Stop.CALLER

    @property
    def latest(self) -> Round:
        """The last round that ran. Reading it before the first round raises a ValueError."""
        if not self.done:
            raise ValueError("No round has run yet; call advance() first.")
        return self._progress.describe_last_round()

    def watch(self, name: str, x: Any, y: Any = None, sample_weight: Any = None) -> None:
        """Add an evaluation set, whose metrics enter the history under keys such as `{name}_error`.

        Args:
            name: The prefix of the history keys. Early stopping monitors the set named "validation".
            x: The features, in any form that `fit` takes.
            y: The labels or targets, unless `x` is a `Dataset` or `DataLoader` that supplies them.
            sample_weight: A non-negative weight for each row.

        Raises:
            ValueError: If a round has run, `name` is in use, or the data is invalid.

        Examples:
            >>> from torchboost import AdaBoost
            >>> training = AdaBoost().start([[0], [1]], [0, 1])
            >>> training.watch("test", [[-1], [2]], [0, 1])
            >>> [round_.curves["test_error"] for round_ in training]
            [0.0]
        """
        if self._loop or (self.finished and not self._saved_origin) or name in self._origin.checksums:
            raise ValueError(f"Cannot watch {name!r}; call watch() before the first round, with a name not in use.")
        dataset = self._reader.read(name, x, y, sample_weight, allows_unknown_labels=True)
        checksums = compute_checksums(dataset, self.communicator)
        if self._saved_origin:
            require_same_rows(self._saved_origin, name, checksums, self._reader.columns)
        if not self.finished:
            self._add_evaluation_set(name, self._scaling.scale_dataset(dataset))
            self.datasets[name] = exclude_unknown_labels(dataset)
        self._origin.checksums[name] = checksums

    def __iter__(self) -> Iterator[Round]:
        """Run the remaining rounds one at a time, and yield each."""
        while self.advance():
            yield self.latest

    def advance(self, rounds: int = 1) -> int:
        """Run more rounds, and update the model.

        Args:
            rounds: The maximum number of rounds to run. With several processes, the smallest request applies to all.

        Returns:
            The number of rounds that were added, which is less than `rounds` if the fit ended first.

        Raises:
            TypeError: If `rounds` is not an integer.
            ValueError: If `rounds` is negative, an earlier call was interrupted, or the fit has diverged.

        Examples:
            >>> from torchboost import AdaBoost
            >>> training = AdaBoost(rounds=3).start([[1], [2], [3], [4], [5]], [0, 0, 1, 1, 0])
            >>> training.advance(2), training.advance(2)
            (2, 1)
        """
        if not isinstance(rounds, Integral):
            raise TypeError(f"rounds is {rounds!r}; pass a non-negative integer.")
        if rounds < 0:
            raise ValueError(f"rounds is {rounds!r}; pass a non-negative integer.")
        if self.finished:
            return 0
        self._row_state.require_current()
        initial_count = self.done
        target_count = min(self.rounds, initial_count + min(self.communicator.all_gather_object(rounds)))
        with self._explain_out_of_memory():
            while self.done < target_count and not self.finished:
                if self._loop is None:
                    self._loop = self._create_loop()
                self._row_state.is_current = False
                batch = self._loop.run(min(target_count - self.done, self._get_max_batch_rounds()))
                self._record_batch(batch)
            if self.done == self.rounds and not self.finished:
                self.stop_reason = Stop.ROUNDS
            # A fit with early stopping keeps its best round, so later divergence does not reach the model.
            if self._loop and isinstance(self._algorithm, GradientDescent) and not self._settings.patience:
                self._algorithm.require_convergence(self._progress.reports, self.finished)
            self._row_state.is_current = True
            self._publish_progress()
        if self.finished:
            self._release_data()
        if self.finished and not self.done:
            warnings.warn(
                "No learner is better than chance, so every row gets the same scores. The target may depend only on"
                " interactions between features, which need more depth: try depth=2 or more, or a stronger learner.",
                skip_file_prefixes=(PACKAGE_DIRECTORY,),
            )
        return self.done - initial_count

    def _reset_algorithm(self, progress: FitProgress | None) -> None:
        """Create the algorithm and the row state, as they are after the rounds of `progress`."""
        algorithm = self._settings.create_algorithm(self._rows)
        self._algorithm = algorithm
        self._row_state = TrainingRowState(self._scaled_dataset, algorithm, self.communicator)
        if progress is None:
            reports = torch.empty(algorithm.report_size, 0, dtype=torch.float64, device="cpu")
            history = dict.fromkeys(algorithm.metric_names, reports[0])
            progress = FitProgress(Trees.create_empty(self._rows.output_count), reports, history)
        self._progress = progress
        if not progress.round_count:
            return
        if len(progress.reports) != algorithm.report_size:
            raise ValueError(
                f"The model's reports have {len(progress.reports)} values per round, but its settings require"
                f" {algorithm.report_size}; fit it again."
            )
        if self._saved_bias is not None:
            algorithm.bias.copy_(self._scaling.scale_values(self._saved_bias))
        algorithm.restore_state(self._matrix, self._scaling.scale_learners(progress.learners), progress.reports)
        algorithm.compute_history(progress.reports)  # restores the running totals of cumulative metrics
        self._row_state.add_learners(progress.learners, progress.history)

    def _subsample_training_rows(self) -> EncodedDataset:
        """Return the training set with positive weight on at most `max_evaluated_train_rows` evenly spaced rows."""
        rows = self._rows
        stride = -(-len(rows) // self._settings.max_evaluated_train_rows)
        weights = rows.sample_weights.new_zeros(len(self._scaled_dataset.y))
        weights.index_put_((rows.indices[::stride],), rows.get_dense_weights()[::stride])
        return self._scaled_dataset._replace(weights=weights)

    def _add_evaluation_set(self, name: str, scaled_dataset: EncodedDataset) -> None:
        class_weights = self._class_weights if name == VALIDATION else None
        if name == VALIDATION and self._settings.monitored_metric in PROBABILITY_METRICS:
            to_logits, one_against_rest = self._to_logits, self._settings.one_against_rest
            self._tracker.probability_evaluator = ProbabilityEvaluator(
                self._settings.monitored_metric,
                exclude_unknown_labels(scaled_dataset),
                class_weights,
                self._algorithm.bias,
                lambda scores: to_logits(scores, one_against_rest),
                fits_stumps=self._settings.depth == 1,
                communicator=self.communicator,
            )
        self._tracker.sets[name] = EvaluationSet(scaled_dataset, self._algorithm, self.communicator, class_weights)
        for key in self._tracker.get_history_keys():
            self.history.setdefault(key, self.history["alpha"].clone())

    def _create_loop(self) -> AnyLoop:
        """Bin the features. A resumed fit first goes back to a multiple of the algorithm's `restart_period`."""
        if self._saved_origin:
            missing_names = self._saved_origin.checksums.keys() - self._origin.checksums.keys()
            if missing_names:
                raise ValueError(f"The fit began with {min(missing_names)} rows, which it now lacks. {RESUME_REMEDY}")
        if self._settings.patience and VALIDATION not in self._tracker.sets:
            raise ValueError(
                f"patience={self._settings.patience} requires validation rows, but validation is None; pass"
                " validation=(x, y), or leave out patience."
            )
        repeated_count = self.done % self._algorithm.restart_period
        if repeated_count:
            self._reset_algorithm(self._progress.truncate(self.done - repeated_count))
        self._row_state.is_current = False
        if self.done:
            learners = self._scaling.scale_learners(self._progress.learners)
            self._tracker.evaluate(learners, self._scaling.scale_history(self.history))
        loop = self._settings.create_loop(self._matrix, self._rows, self._algorithm)
        loop.completed_rounds = self.done
        return loop

    def _get_max_batch_rounds(self) -> int:
        if not self._settings.patience:
            return MAX_BATCH_ROUNDS
        return min(MAX_BATCH_ROUNDS, count_rounds_until_check(self._get_monitored_history(), self._settings.patience))

    def _record_batch(self, batch: BatchResult) -> None:
        """Evaluate the rounds of `batch`, append them to the progress, and decide whether the fit has ended."""
        history = self._algorithm.compute_history(batch.reports)
        history |= self._tracker.evaluate(batch.learners, history)
        self._row_state.add_learners(batch.learners, history)
        inverse = self._scaling.invert()
        added = FitProgress(inverse.scale_learners(batch.learners), batch.reports, inverse.scale_history(history))
        self._progress = self._progress.concatenate(added)
        self.stop_reason = STOP_BY_STATUS.get(batch.status, Stop.CALLER)
        if self._settings.patience:
            stopping_round = find_stopping_round(self._get_monitored_history(), self._settings.patience)
            if stopping_round is not None:
                self._progress = self._progress.truncate(stopping_round)
                self.stop_reason = Stop.PATIENCE

    def _get_monitored_history(self) -> Tensor:
        """Return the history of the monitored metric, in a form for which lower is better."""
        name = self._settings.monitored_metric
        if name == AUC:
            return 1 - self.history[f"{VALIDATION}_{AUC}"]
        if self._scaling.factor != 1 and self._scaling.degrees[name] == 2:
            name = RMSE  # a squared loss underflows to 0 in the user's units
        elif name == "loss" and "exp_loss" in self.history:
            name = "exp_loss"
        return self.history[f"{VALIDATION}_{name}"]

    def _publish_progress(self) -> None:
        """Give the model all rounds, or those up to the best if a fit with early stopping has finished."""
        all_rounds = kept = self._progress
        if self.finished and self._settings.patience:
            best_round = find_best_round(self._get_monitored_history())
            if best_round < self.done:
                kept = all_rounds.truncate(best_round)
                self._reset_algorithm(kept)
                self._progress = all_rounds
        # Until its first round, a resumed fit may not have been given all of its evaluation sets.
        origin = self._saved_origin if self._saved_origin and not self._loop else self._origin
        reader = self._reader
        result = FitResult(
            reader.columns,
            reader.labels,
            self._settings.one_against_rest,
            reader.float64_values,
            self.stop_reason,
            kept.history,
            kept.reports,
            origin,
        )
        bias = self._scaling.invert().scale_values(self._algorithm.bias)
        self._publish(result, bias.to(reader.device), kept.learners.to(reader.device), self._row_state)

    def _release_data(self) -> None:
        """Drop every reference to the input and to the binned matrix, since the caller may keep this object."""
        self._row_state.release_features()
        del self._scaled_dataset, self._matrix, self._algorithm, self._tracker
        self._loop = None
        self.datasets = {}

    def _explain_out_of_memory(self) -> AbstractContextManager[None]:
        shape = len(self._matrix.x), self._reader.columns.features
        return explain_out_of_memory(self._settings, self._reader.device, shape, self._rows.class_count)
