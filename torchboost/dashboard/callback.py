"""The `Dashboard` callback, which decides what is logged at which round.

Metrics are logged for every step. A *snapshot* has the histograms of the training rows' margins and weights. Figures
are the most expensive part, so they are throttled by time, and drawn once more at the end.
"""

import math
import os
import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from torch.utils.tensorboard import SummaryWriter

from torchboost import Callback
from torchboost.boosting.callbacks import Throttle
from torchboost.dashboard import layout, summaries
from torchboost.dashboard.event_writer import EventWriter
from torchboost.dashboard.sample import PlotSample
from torchboost.dashboard.trackers import RowMetricTracker, get_defined_margins
from torchboost.kernels.openmp import limit_torch_threads

SNAPSHOT_COUNT = 10  # in addition to the one after the first round
MIN_ROWS_FOR_THREADS = 500_000  # with fewer, torch's threads would slow the next rounds by more than they save
MIN_RELATIVE_WEIGHT = 1e-30  # smaller weights, relative to the mean, are counted in the first bucket
# The interval between figures is the largest of these three, which bounds both their time and their disk space.
MIN_FIGURE_INTERVAL_SECONDS = 5.0
FIGURE_COST_RATIO = 50  # times the duration of the last drawing
FIGURE_ELAPSED_RATIO = 0.25  # times the duration of the fit so far


class Dashboard(Callback):
    """A callback that writes a fit's metrics, histograms and figures for TensorBoard.

    Args:
        destination: A directory, or a `SummaryWriter`, which is left open. Use a separate one for each fit.
        settings: The contents of the Text and HParams tabs. The default is the model's settings.
        trackers: Callbacks whose metrics are logged too. They must precede the dashboard in the list of callbacks.
        is_comparison: Whether to plot one metric per chart, so that several runs can be distinguished by color.
        plot_sample: The rows to evaluate in the figures. The default is a sample of this rank's rows.

    Raises:
        TypeError: `destination` is neither a path nor a `SummaryWriter`.

    Examples:
        >>> import tempfile
        >>> from torchboost import AdaBoost
        >>> from torchboost.dashboard import Dashboard
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     model = AdaBoost(2).fit([[1], [2], [3]], [0, 1, 0], callbacks=[Dashboard(directory)])
    """

    def __init__(
        self,
        destination: SummaryWriter | str | os.PathLike[str],
        settings: Mapping[str, Any] | None = None,
        *,
        trackers: Sequence[RowMetricTracker] = (),
        is_comparison: bool = False,
        plot_sample: PlotSample | None = None,
    ) -> None:
        if not isinstance(destination, SummaryWriter | str | os.PathLike):
            raise TypeError(f"destination is {destination!r}; pass a directory, or torch's SummaryWriter.")
        self.destination = destination
        self.settings = settings
        self.trackers = trackers
        self.is_comparison = is_comparison
        self.plot_sample = plot_sample

    def begin(self) -> None:
        self._logged_rounds = self.training.done
        self._plotted_rounds = 0, 0  # the rounds run and the rounds kept, when the figures were last drawn
        self._snapshot_interval = math.ceil(self.model.rounds / SNAPSHOT_COUNT)
        self._figure_throttle = Throttle(MIN_FIGURE_INTERVAL_SECONDS, FIGURE_COST_RATIO, FIGURE_ELAPSED_RATIO)
        self._sample = None
        if not self.training.finished:
            self._sample = self.plot_sample or PlotSample.from_training(self.training)
        self._is_single_threaded = all(
            len(sample.y) < MIN_ROWS_FOR_THREADS for sample in self.training.datasets.values()
        )
        first_step = self._logged_rounds + 1 if self._logged_rounds else 0
        if isinstance(self.destination, SummaryWriter):
            self._writer = self.destination._get_file_writer()  # `SummaryWriter` has no public way to add an event
        else:
            self._writer = EventWriter(Path(self.destination), first_step)
        self._log_layout_and_settings(first_step)

    def longest_step(self) -> int:
        return min(self._get_next_snapshot_round(), get_next_power_of_two(self._logged_rounds)) - self._logged_rounds

    def after_step(self) -> None:
        round_number = self.training.done
        if round_number > self._logged_rounds:
            with limit_torch_threads() if self._is_single_threaded else nullcontext():
                self._log_metrics()
                if round_number == self.model.round_count:  # otherwise early stopping has rolled the rows back
                    self._log_row_statistics(round_number)
            self._logged_rounds = round_number
        if self._figure_throttle.is_due() and not self.training.finished:
            with self._figure_throttle.time_task():
                self._log_figures()
        self._writer.flush()

    def end(self) -> None:
        self._log_figures()

    def close(self) -> None:
        self._sample = None
        if isinstance(self._writer, EventWriter):
            self._writer.close()
        else:
            self._writer.flush()

    def _get_next_snapshot_round(self) -> int:
        if not self._logged_rounds:
            return 1
        return (self._logged_rounds // self._snapshot_interval + 1) * self._snapshot_interval

    def _log_layout_and_settings(self, step: int) -> None:
        metric_names = [*self.model.history, *(name for tracker in self.trackers for name in tracker.names)]
        if "bound" in metric_names:
            metric_names.append("log10_bound")
        self._log_summary(layout.create_layout_summary(self.model, metric_names, self.is_comparison), step)
        settings = {"model": self.model.NAME} | self.model.settings() if self.settings is None else self.settings
        for summary in summaries.create_settings_summaries(settings):
            self._log_summary(summary, step)

    def _log_metrics(self) -> None:
        tracked_metrics = {
            name: torch.tensor(values[self._logged_rounds :], dtype=torch.float64)
            for tracker in self.trackers
            for name, values in tracker.history.items()
            if len(values) > self._logged_rounds
        }
        events = summaries.create_metric_events(self.model, self.training.history, self._logged_rounds, tracked_metrics)
        for event in events:
            self._writer.add_event(event)

    def _log_row_statistics(self, round_number: int) -> None:
        """Logs the effective sample size and the histograms, if they are due at this round."""
        is_snapshot = (
            round_number == self._get_next_snapshot_round()
            or self.training.finished
            or any(tracker.find_snapshot_round() == round_number for tracker in self.trackers)
        )
        # The weights change fastest in the first rounds, so they are also sampled at every power of two.
        if not is_snapshot and round_number != get_next_power_of_two(self._logged_rounds):
            return
        weights = self.model.weights
        squared_norm = float(weights @ weights)
        if squared_norm:  # all weights are 0 once a regressor fits every row exactly
            scalars = {layout.EFFECTIVE_SAMPLE_SIZE_TAG: 1 / squared_norm}
            self._log_summary(summaries.create_scalar_summary(scalars), round_number)
        # Early stopping may end the fit long before its first regular snapshot.
        if not is_snapshot and not self.model.settings()["patience"]:
            return
        distributions = {layout.WEIGHTS_TAG: weights.mul_(len(weights)).clamp_(min=MIN_RELATIVE_WEIGHT).log10_()}
        if self.model.classifies:
            distributions[layout.MARGINS_TAG] = get_defined_margins(self.model)
        for tracker in self.trackers:
            distributions |= {f"rows/{name}": values for name, values in tracker.compute_distributions().items()}
        for tag, values in distributions.items():
            self._log_summary(summaries.create_histogram_summary(tag, values), round_number)

    def _log_figures(self) -> None:
        step = self.training.done
        rounds = step, self.model.round_count
        if self._sample is None or rounds == self._plotted_rounds:
            return
        from torchboost.dashboard import card, figures  # Matplotlib is slow to import

        self._plotted_rounds = rounds
        self._log_summary(summaries.create_result_summary(self.model), step)
        for name, figure in figures.plot_cards(self.model, self.training, self._sample):
            tag = f"{layout.OVERVIEW_GROUP}/{name}"
            self._log_summary(summaries.create_image_summary(tag, figure.render_png(), card.WIDTH, card.HEIGHT), step)

    def _log_summary(self, summary: Summary, step: int) -> None:
        self._writer.add_event(Event(wall_time=time.time(), step=step, summary=summary))


def get_next_power_of_two(number: int) -> int:
    """Returns the smallest power of two that is greater than `number`."""
    return 1 << number.bit_length()
