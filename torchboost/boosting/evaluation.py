"""Computes metrics, round by round, on rows that are not trained on.

- `EvaluationTracker` holds a fit's named evaluation sets, and returns their history entries for each batch of rounds.
- `EvaluationSet` is one such set. It combines the metrics of all ranks, and accounts for labels that are not classes.
- `LossEvaluator`, `StumpEvaluator` and `MedianEvaluator` keep the scores of one rank's rows. The algorithm picks one.
- `ProbabilityEvaluator` computes the AUC, log loss or Brier score on the validation set, if `monitor` names one.
- `TrainingRowState` serves `model.margins` and `model.weights`, which include the training rows of zero weight.

With several ranks, every rank must make the same calls.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from torchboost import kernels
from torchboost.boosting.loop import Algorithm, Evaluator, History
from torchboost.boosting.metrics import AUC, ERROR, LOG_LOSS, RMSE, compute_metric, get_error_metric_name
from torchboost.boosting.scores import LossState, MarginState
from torchboost.boosting.state import VALIDATION
from torchboost.data.dataset import EncodedDataset
from torchboost.data.labels import NO_CLASS
from torchboost.distributed import Communicator
from torchboost.kernels.backend import Loss
from torchboost.kernels.buffers import is_by_class
from torchboost.learners.predictor import EnsemblePredictor, MedianPredictor, compute_staged_medians
from torchboost.learners.protocols import LearnerEnsemble
from torchboost.learners.rows import WeightedRows
from torchboost.learners.thresholds import to_working_dtype
from torchboost.learners.trees import Trees


class EvaluationTracker:
    """The evaluation sets of a fit. The history key of a metric is "{set name}_{metric name}"."""

    def __init__(self) -> None:
        self.sets: dict[str, EvaluationSet] = {}
        self.probability_evaluator: ProbabilityEvaluator | None = None

    def get_history_keys(self) -> list[str]:
        keys = [f"{name}_{metric}" for name, each in self.sets.items() for metric in each.metric_names]
        if self.probability_evaluator:
            keys.append(f"{VALIDATION}_{self.probability_evaluator.metric_name}")
        return keys

    def evaluate(self, learners: LearnerEnsemble, history: History) -> History:
        """Add the next `learners` to every set, and return the history entries of their rounds."""
        if not self.sets:
            return {}
        metrics = [values for each in self.sets.values() for values in each.evaluate(learners, history)]
        if self.probability_evaluator:
            metrics.append(self.probability_evaluator.evaluate(learners))
        return dict(zip(self.get_history_keys(), metrics, strict=True))


class EvaluationSet:
    """The metrics of `algorithm` on the rows of `dataset` that have positive weight.

    A row whose label is not a training class counts as an error, and is excluded from the other metrics.
    """

    def __init__(
        self,
        dataset: EncodedDataset,
        algorithm: Algorithm,
        communicator: Communicator,
        class_weights: Tensor | None = None,
    ) -> None:
        self.communicator = communicator
        self.unknown_fraction = compute_unknown_label_fraction(dataset, class_weights)
        x, y, weights, local_rows = exclude_unknown_labels(dataset)
        class_count = algorithm.score_state.rows.class_count
        self.device = x.device

        self.evaluator: Evaluator | None = None  # None if this rank has no row of positive weight
        local_weights = None if weights is None else weights[local_rows]
        if len(x) and (local_weights is None or local_weights.any()):
            rows = WeightedRows(y[local_rows], class_count, local_weights, False, class_weights)
            self.evaluator = algorithm.create_evaluator(x if len(rows) == len(x) else x[rows.indices], rows)
        self.metric_names: tuple[str, ...] = max(
            communicator.all_gather_object(self.evaluator.metric_names if self.evaluator else ())
        )

        self.local_fraction = 1.0  # this rank's fraction of the total weight
        if communicator.size > 1:
            all_rows = WeightedRows(y, class_count, weights, False, class_weights)
            is_local = (all_rows.indices >= local_rows.start) & (all_rows.indices < local_rows.stop)
            self.local_fraction = float(all_rows.get_dense_weights()[is_local].sum()) / all_rows.weight_total

    def evaluate(self, learners: LearnerEnsemble, history: History) -> Tensor:
        """Do what `Evaluator.evaluate` does, over the rows of all ranks."""
        if self.evaluator:
            metrics = self.evaluator.evaluate(learners, history)
        else:
            metrics = torch.zeros(len(self.metric_names), learners.rounds, dtype=torch.float64, device="cpu")
        if self.communicator.size > 1:
            # Every metric is a weighted mean, except that the RMSE is the square root of one.
            powers = metrics.new_tensor([[2.0 if name == RMSE else 1.0] for name in self.metric_names])
            metrics = self.communicator.all_gather(metrics**powers * self.local_fraction).sum(0) ** (1 / powers)
        if self.unknown_fraction:
            index = self.metric_names.index(ERROR)
            metrics[index] = metrics[index] * (1 - self.unknown_fraction) + self.unknown_fraction
        return metrics

    def gather_margins(self) -> Tensor:
        """Return the margins of the evaluated rows of all ranks."""
        if self.evaluator:
            return self.communicator.all_gather_rows(self.evaluator.compute_margins())
        return self.communicator.all_gather_rows(torch.empty(0, dtype=torch.float64, device=self.device))


class LossEvaluator(LossState):
    """Computes the error rate or RMSE, and the mean loss, under the loss of `training_state`.

    If the loss's parameter changes from round to round, `parameter_name` is its key in the algorithm's history.
    """

    def __init__(
        self,
        x: Tensor,
        rows: WeightedRows,
        training_state: LossState,
        bias: Tensor,
        *,
        loss_name: str = "loss",
        loss_parameter: float = 0.0,
        parameter_name: str | None = None,
    ) -> None:
        by_class = is_by_class(training_state.buffers)
        super().__init__(rows, bias, training_state.loss, loss_parameter, training_state.term_count, by_class)
        self.x = x
        self.bias = bias
        self.parameter_name = parameter_name
        self.metric_names = (get_error_metric_name(rows.class_count > 0), loss_name)

    def evaluate(self, learners: LearnerEnsemble, history: History) -> Tensor:
        buffers = self.buffers
        if self.parameter_name:
            parameters = history[self.parameter_name].to(self.x.device)
        else:
            parameters = buffers.loss_parameter.repeat(learners.rounds)
        track_loss = kernels.get_backend(self.x.device).track_loss
        if track_loss and isinstance(self.loss, Loss) and isinstance(learners, Trees) and learners.rounds:
            x = to_working_dtype(self.x)
            totals = track_loss(x, learners.pack(x.dtype, x.device), self.loss, buffers, parameters)
        else:
            totals = buffers.totals.new_empty(learners.rounds, len(buffers.totals))
            for index, outputs in enumerate(EnsemblePredictor(learners, self.bias).predict_each(self.x)):
                buffers.scores.add_(outputs.T)
                parameter = parameters[index : index + 1]
                self.compute_gradients(buffers._replace(totals=totals[index], loss_parameter=parameter))
        return self.compute_metrics(totals.cpu().T)


class StumpEvaluator(MarginState):
    """Computes the error rate and the exponential loss of two-class stumps, in one kernel call for each batch."""

    metric_names = (ERROR, "exp_loss")

    def __init__(self, x: Tensor, rows: WeightedRows) -> None:
        super().__init__(rows)
        self.x = to_working_dtype(x)
        self.signs = rows.get_targets()
        self.sample_weights = rows.get_dense_weights()

    def evaluate(self, learners: LearnerEnsemble, history: History) -> Tensor:
        assert isinstance(learners, Trees)
        stumps = learners.pack(self.x.dtype, self.x.device)
        sums = kernels.get_backend(self.x.device).track_stumps(
            self.x, self.signs, self.sample_weights, self.margins, stumps
        )
        return sums.cpu().T / self.rows.weight_total


class MedianEvaluator(MarginState):
    """Computes the RMSE of AdaBoost.R2. A median has no incremental update, so it keeps every learner's predictions."""

    metric_names = (RMSE,)

    def __init__(self, x: Tensor, rows: WeightedRows) -> None:
        super().__init__(rows)
        self.x = x
        self.predictions = rows.y.new_empty(len(x), 0)
        self.alphas = rows.y.new_empty(0, device="cpu")

    def evaluate(self, learners: LearnerEnsemble, history: History) -> Tensor:
        previous_count = len(self.alphas)
        new_predictions = MedianPredictor(learners, history["alpha"]).stack_predictions(self.x)
        self.predictions = torch.cat([self.predictions, new_predictions], 1)
        self.alphas = torch.cat([self.alphas, history["alpha"]])
        weights = self.rows.get_dense_weights() / self.rows.weight_total
        staged_medians = compute_staged_medians(self.predictions, self.alphas, previous_count)
        squared_errors = [(median - self.rows.y).square() @ weights for median in staged_medians]
        return (torch.stack(squared_errors) if squared_errors else weights[:0]).sqrt().cpu()[None]


class ProbabilityEvaluator:
    """Computes one of `PROBABILITY_METRICS` on `dataset`, over the rows of all ranks.

    `to_logits` converts (rows, outputs) scores to (rows, classes) logits.
    """

    def __init__(
        self,
        metric_name: str,
        dataset: EncodedDataset,
        class_weights: Tensor | None,
        bias: Tensor,
        to_logits: Callable[[Tensor], Tensor],
        fits_stumps: bool,
        communicator: Communicator,
    ) -> None:
        self.metric_name = metric_name
        self.dataset = dataset
        self.bias = bias
        self.to_logits = to_logits
        self.communicator = communicator
        self.uses_stump_kernel = metric_name == LOG_LOSS and fits_stumps and len(bias) == 1
        self.scores = bias.to(dataset.x.device).repeat(len(dataset.x), 1)

        weights = (dataset.y >= 0).double()  # a label that is not a class has no probability
        if dataset.weights is not None:
            weights *= dataset.weights / dataset.weights.max()
        if class_weights is not None:
            weights *= (class_weights / class_weights.max()).to(weights.device)[dataset.y.long()]
        self.weights = weights / weights.sum()
        min_class_count = 2 if metric_name == AUC else 1
        if len(dataset.y[weights > 0].unique()) < min_class_count:
            raise ValueError(
                f"monitor={metric_name!r} requires validation rows of at least {min_class_count} of the training"
                " classes; pass more validation rows, or use monitor='error'."
            )

    def evaluate(self, learners: LearnerEnsemble) -> Tensor:
        """Add the next `learners` to the scores, and return the metric after each of them."""
        x = self.dataset.x
        if self.uses_stump_kernel and isinstance(learners, Trees):
            values = self._sum_stump_log_losses(learners)
        else:
            updates = (
                EnsemblePredictor(learners, self.bias).predict_each(x) if len(x) else [self.scores] * learners.rounds
            )
            per_round = [self._compute_metric(self.scores.add_(update)) for update in updates]
            values = torch.tensor(per_round, dtype=torch.float64, device="cpu")
        return values if self.metric_name == AUC else self.communicator.all_gather(values).sum(0)

    def _compute_metric(self, scores: Tensor) -> float:
        """Return the AUC of all rows, or this rank's term of a weighted mean."""
        _, y, _, local_rows = self.dataset
        if self.metric_name == AUC:
            return compute_metric(AUC, self.to_logits(self.communicator.all_gather_rows(scores)), y, self.weights)
        weights = self.weights[local_rows]
        local_fraction = float(weights.sum())
        if not local_fraction:
            return 0.0
        return local_fraction * compute_metric(self.metric_name, self.to_logits(scores), y[local_rows], weights)

    def _sum_stump_log_losses(self, stumps: Trees) -> Tensor:
        """Use one kernel call for all `stumps`, since a Python call for each would take longer than fitting it."""
        x, y, _, local_rows = self.dataset
        if not len(x):
            return self.bias.new_zeros(stumps.rounds)
        x = to_working_dtype(x)
        signs = (y[local_rows] > 0).double() * 2 - 1
        margins = self.scores[:, 0] * signs
        sums = kernels.get_backend(x.device).track_stumps(
            x, signs, self.weights[local_rows], margins, stumps.pack(x.dtype, x.device), with_log_loss=True
        )
        torch.mul(margins, signs, out=self.scores[:, 0])
        return sums[:, 2].cpu()


def find_unknown_labels(dataset: EncodedDataset) -> Tensor | None:
    """Return a mask of the rows of positive weight whose label is not a class, or None if there are none."""
    if dataset.y.is_floating_point():
        return None
    is_unknown = dataset.y == NO_CLASS
    if dataset.weights is not None:
        is_unknown &= dataset.weights > 0
    return is_unknown if is_unknown.any() else None


def exclude_unknown_labels(dataset: EncodedDataset) -> EncodedDataset:
    """Return `dataset` with a weight of zero on the rows whose label is not a class."""
    is_unknown = find_unknown_labels(dataset)
    if is_unknown is None:
        return dataset
    weights = torch.ones_like(dataset.y, dtype=torch.float64) if dataset.weights is None else dataset.weights
    return dataset._replace(weights=weights.masked_fill(is_unknown, 0))


def compute_unknown_label_fraction(dataset: EncodedDataset, class_weights: Tensor | None) -> float:
    """Return the fraction of the weight on rows whose label is not a class. It is summed on the CPU, repeatably."""
    is_unknown = find_unknown_labels(dataset)
    if is_unknown is None:
        return 0.0
    is_unknown = is_unknown.cpu()
    y = dataset.y.cpu()
    weights = torch.ones_like(y, dtype=torch.float64) if dataset.weights is None else dataset.weights.cpu()
    weights = weights / weights.max()
    if class_weights is not None:
        weights = torch.where(is_unknown, weights, weights * class_weights[y])
    return float(weights[is_unknown].sum() / weights.sum())


class TrainingRowState:
    """The margins and weights of all training rows, in the order of the input.

    The algorithm sees only the rows of positive weight, so a classifier's other rows form an evaluation set. A model
    keeps this object after the fit, when it holds no features.
    """

    def __init__(self, dataset: EncodedDataset, algorithm: Algorithm, communicator: Communicator) -> None:
        self.score_state = algorithm.score_state
        self.is_current = True  # False while the scores include rounds that the model does not have
        rows = self.score_state.rows
        self.has_zero_weight = torch.ones(len(dataset.y), dtype=torch.bool, device=rows.indices.device)
        self.has_zero_weight.scatter_(0, rows.indices, False)
        self.has_unknown_label: Tensor | None = None
        self.zero_weight_set: EvaluationSet | None = None
        self.zero_weight_margins: Tensor | None = None  # gathered after every batch, since one rank alone may read them
        if rows.class_count and len(rows) < len(dataset.y):
            self.has_unknown_label = dataset.y == NO_CLASS
            zero_weight_rows = dataset._replace(y=dataset.y.clamp(min=0), weights=self.has_zero_weight.double())
            self.zero_weight_set = EvaluationSet(zero_weight_rows, algorithm, communicator)
            self.zero_weight_margins = self.zero_weight_set.gather_margins()

    def add_learners(self, learners: LearnerEnsemble, history: History) -> None:
        """Add the next `learners` to the margins of the rows of zero weight."""
        if self.zero_weight_set:
            self.zero_weight_set.evaluate(learners, history)
            self.zero_weight_margins = self.zero_weight_set.gather_margins()

    def release_features(self) -> None:
        self.zero_weight_set = None

    def require_current(self) -> None:
        if not self.is_current:
            raise ValueError(
                "This fit was interrupted during a step. The model is usable, but to continue, call fit again."
            )

    def compute_margins(self) -> Tensor:
        """Return each row's margin, which is NaN if its label is not a class."""
        margins = self._restore_input_order(self.score_state.compute_margins())
        if self.zero_weight_margins is not None:
            margins.masked_scatter_(self.has_zero_weight, self.zero_weight_margins)
        if self.has_unknown_label is not None:
            margins.masked_fill_(self.has_unknown_label, torch.nan)
        return margins

    def compute_weights(self) -> Tensor:
        """Return D, which is 0 for a row whose sample weight is 0."""
        return self._restore_input_order(self.score_state.compute_distribution())

    def _restore_input_order(self, values: Tensor) -> Tensor:
        self.require_current()
        return values.new_zeros(len(self.has_zero_weight)).scatter_(0, self.score_state.rows.indices, values)
