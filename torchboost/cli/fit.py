"""The fit of one model on a run's splits, and the content of its history.csv, metrics.json and hardest_rows.csv."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchboost import Booster, explain
from torchboost.boosting.metrics import get_error_metric_name
from torchboost.cli.datasets import DataSplit, DataSplits
from torchboost.cli.errors import convert_value_errors
from torchboost.cli.metrics import (
    REPORTED_PROBABILITY_METRICS,
    compute_error_metric,
    compute_probability_metrics,
    compute_row_errors,
)
from torchboost.dashboard import FlippedWeightTracker, NormalizedMarginTracker, RowMetricTracker
from torchboost.dashboard.sample import PlotSample
from torchboost.data.class_weights import AbsentLabelWarning
from torchboost.data.labels import find_class_indices
from torchboost.distributed import SINGLE_PROCESS, Communicator
from torchboost.io.escaping import escape_formula

# The key in a model's metadata for the trackers' history, which a resumed run could not compute again.
TRACKER_HISTORY_KEY = "studies"
MAX_HARDEST_ROWS = 1000


class ModelFit:
    """The constructor validates the data and runs no round. Given a `saved_model`, `model` resumes from its state."""

    def __init__(
        self,
        model: Booster,
        splits: DataSplits,
        track_margins: bool,
        saved_model: Booster | None = None,
        communicator: Communicator = SINGLE_PROCESS,
    ) -> None:
        self.model = model
        self.splits = splits
        self.communicator = communicator
        self.hardest_rows: HardestRowsReport | None = None
        self._error_metric_name = get_error_metric_name(model.classifies)
        self._split_metrics: dict[str, float] = {}  # by their keys in metrics.json, such as "test_auc"

        if saved_model is not None:
            settings = model.settings()
            model.load_state_dict(saved_model.state_dict())
            for name, value in settings.items():  # the config may have more rounds than the saved model
                setattr(model, name, value)

        train = splits["train"]
        validation = splits["validation"].get_local_rows() if "validation" in splits else None
        # A run trains on every class of its data, so a label in class_weight that y lacks is an error.
        with (
            convert_value_errors(train.error_context),
            warnings.catch_warnings(action="error", category=AbsentLabelWarning),
        ):
            self.training = model.start(*train.get_local_rows(), validation, resume=True, group=communicator.group)
        if train.file_schema:
            model.metadata |= train.file_schema.to_metadata()
        if "test" in splits:
            with convert_value_errors(splits["test"].error_context):
                self.training.watch("test", *splits["test"].get_local_rows())

        self.plot_sample = None if self.training.finished else PlotSample.from_training(self.training, all_ranks=True)
        self.trackers = create_trackers(model, train, track_margins)

    def update_metadata(self) -> None:
        """Stores the trackers' history in the model. Call it before the model is saved."""
        if self.trackers:
            self.model.metadata[TRACKER_HISTORY_KEY] = self._get_tracker_history()

    def get_history(self) -> dict[str, Sequence[float]]:
        """Returns the history of every round that was run, including those that early stopping discarded."""
        history = {name: values.tolist() for name, values in self.training.history.items()}
        return {**history, **self._get_tracker_history()}

    def evaluate(self) -> None:
        """Computes the metrics of each split. Every rank must call it, after the fit finishes or is interrupted."""
        if self.training.finished:
            self.hardest_rows = HardestRowsReport(self.model, self.splits["train"], self.communicator)
        # An interrupted run must exit promptly, so it uses the history instead of predicting. With class_weight it
        # cannot, because the history is weighted by class and the reported metrics are not.
        uses_history = not self.training.finished and not self.model.settings().get("class_weight")
        for split_name, split in self.splits.items():
            error_key = f"{split_name}_{self._error_metric_name}"
            if uses_history:
                self._split_metrics[error_key] = self.training.latest.curves[error_key]
                continue
            self._split_metrics[error_key] = self._compute_error_metric(split_name)
            if self.model.classifies:
                for name, value in self._compute_probability_metrics(split).items():
                    self._split_metrics[f"{split_name}_{name}"] = value

    def get_metrics(self) -> dict[str, Any]:
        """Returns the content of metrics.json. Call `evaluate` first."""
        metric_names = [self._error_metric_name]
        if self.model.classifies:
            metric_names += REPORTED_PROBABILITY_METRICS
        split_names = dict.fromkeys(["train", "test", *self.splits])  # the test keys are present without test rows
        keys = [f"{split_name}_{name}" for name in metric_names for split_name in split_names]
        metrics: dict[str, Any] = {key: self._split_metrics.get(key) for key in keys}
        metrics["rounds"] = self.model.round_count
        metrics["stop_reason"] = str(self.model.stop_reason)
        if self.model.settings()["patience"]:
            metrics["rounds_run"] = self.training.done
        for tracker in self.trackers:
            metrics |= tracker.get_metrics()
        if self.hardest_rows:
            metrics |= self.hardest_rows.get_metrics()
        return metrics

    def _compute_error_metric(self, split_name: str) -> float:
        if split_name == "train" and self.hardest_rows:
            value = self.hardest_rows.compute_error_metric()  # this avoids a second pass over the training rows
            if value is not None:
                return value
        split = self.splits[split_name]
        x, y, _ = split.get_local_rows()
        predictions = self.model.predict(x)
        if isinstance(predictions, Tensor):
            predictions = predictions.cpu().numpy()
        local_errors = compute_row_errors(predictions, y, self.model.classifies)
        row_errors = self.communicator.all_gather_rows(torch.from_numpy(local_errors)).numpy()
        return compute_error_metric(row_errors, split.weights, self.model.classifies)

    def _compute_probability_metrics(self, split: DataSplit) -> dict[str, float]:
        labels, label_indices = np.unique(split.y, return_inverse=True)
        class_indices = np.array(find_class_indices(self.model.classes, labels.tolist()))[label_indices]
        logits = self.communicator.all_gather_rows(self.model.compute_logits(split.x).cpu())
        return compute_probability_metrics(logits, class_indices, split.weights)

    def _get_tracker_history(self) -> dict[str, list[float]]:
        return {name: values for tracker in self.trackers for name, values in tracker.history.items()}


def create_trackers(model: Booster, train: DataSplit, track_margins: bool) -> list[RowMetricTracker]:
    saved_history = model.metadata.get(TRACKER_HISTORY_KEY, {})
    trackers: list[RowMetricTracker] = []
    if train.is_flipped is not None:
        trackers.append(FlippedWeightTracker(train.is_flipped, saved_history))
    if track_margins:
        trackers.append(NormalizedMarginTracker(saved_history))
    for tracker in trackers:
        tracker.model = model  # `drive` sets this too, but is not called for a fit that has finished
    return trackers


class HardestRowsReport:
    """The training rows of a finished fit, ranked by how likely their labels are to be wrong."""

    def __init__(self, model: Booster, train: DataSplit, communicator: Communicator) -> None:
        self.model = model
        self.train = train
        self.ranking = explain.hardest_rows(model, *train.get_local_rows(), group=communicator.group)

    def get_columns(self) -> dict[str, list[Any]]:
        """Returns the columns of hardest_rows.csv. As in error messages, `row` counts the source's data rows from 1."""
        rows = self.ranking.rows[:MAX_HARDEST_ROWS].numpy()
        targets = self.train.y[rows].tolist()
        file_schema = self.train.file_schema
        if file_schema and self.model.classifies and len(file_schema.labels) == len(self.model.classes):
            spelling_by_class = dict(zip(self.model.classes, file_schema.labels, strict=True))
            targets = [spelling_by_class[label] for label in targets]

        columns = {
            "row": (self.train.get_source_indices()[rows] + 1).tolist(),
            "label" if self.model.classifies else "target": list(map(escape_formula, targets)),
        }
        ranked_values = {
            "weight": self.ranking.weights,
            "margin": self.ranking.margins,
            "residual": self.ranking.residuals,
            "hardness": self.ranking.hardness,
        }
        for name, values in ranked_values.items():
            if values is not None:
                columns[name] = values[:MAX_HARDEST_ROWS].tolist()
        if self.train.is_flipped is not None:
            columns["flipped"] = self.train.is_flipped[rows].int().tolist()
        return columns

    def compute_error_metric(self) -> float | None:
        """Returns the training error or RMSE, or None if a margin is 0, since only `predict` breaks ties."""
        margins = self.ranking.margins
        if margins is not None and not margins.all():
            return None
        row_errors = self.ranking.residuals if margins is None else margins < 0
        assert row_errors is not None
        weights = None if self.train.weights is None else self.train.weights[self.ranking.rows.numpy()]
        return compute_error_metric(row_errors.numpy(), weights, self.model.classifies)

    def get_metrics(self) -> dict[str, float]:
        """Returns `flips_found`, the fraction of flipped labels in the top k rows, where k labels were flipped."""
        is_flipped = self.train.is_flipped
        if is_flipped is None or not is_flipped.any():
            return {}
        top_rows = self.ranking.rows[: int(is_flipped.sum())]
        return {"flips_found": float(is_flipped[top_rows].double().mean())}
