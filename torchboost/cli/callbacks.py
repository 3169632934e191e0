"""The callbacks of a training run: signal handling, periodic checkpoints and progress output."""

import signal
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Self

from tqdm import tqdm

from torchboost import Booster, Callback, Round
from torchboost.boosting.callbacks import Throttle
from torchboost.cli import console

# `timeout` and other launchers send one signal to both the process and its group. A repeat this soon is ignored.
DUPLICATE_SIGNAL_SECONDS = 1.0
MIN_INTERVAL_TO_COST_RATIO = 50  # saving a large model takes at most 2% of the time


class FitInterrupted(KeyboardInterrupt):
    """A signal stopped the fit between two steps."""


class InterruptHandler(Callback):
    """A context manager that defers SIGINT and SIGTERM to the end of the current step, whose rounds would be lost.

    A second signal aborts immediately. It must be the first callback, so that an interrupted fit skips the `end` of the
    others, which is slow.
    """

    def __init__(self) -> None:
        self._request_time: float | None = None
        self._is_deferring = False

    @property
    def is_requested(self) -> bool:
        return self._request_time is not None

    def __enter__(self) -> Self:
        self._previous_handlers = {
            signal_number: signal.signal(signal_number, self._handle_signal)
            for signal_number in (signal.SIGINT, signal.SIGTERM)
            if signal.getsignal(signal_number) != signal.SIG_IGN
        }
        return self

    def __exit__(self, *_: object) -> None:
        for signal_number, handler in self._previous_handlers.items():
            signal.signal(signal_number, handler)

    def begin(self) -> None:
        self._is_deferring = False  # the first step bins the features, which is slow, and has no rounds to lose

    def after_step(self) -> bool:
        self._is_deferring = True
        return self.is_requested

    def end(self) -> None:
        if not self.training.finished:
            raise FitInterrupted

    def _handle_signal(self, *_: object) -> None:
        if self._request_time is None:
            self._request_time = time.monotonic()
            if not self._is_deferring:
                raise KeyboardInterrupt
        elif time.monotonic() - self._request_time >= DUPLICATE_SIGNAL_SECONDS:
            raise KeyboardInterrupt


class CheckpointCallback(Callback):
    """Calls `save_checkpoint` every `interval_seconds`, or less often if it is slow. A failed write only warns."""

    def __init__(self, save_checkpoint: Callable[[], None], interval_seconds: float) -> None:
        self.save_checkpoint = save_checkpoint
        self.interval_seconds = interval_seconds

    def begin(self) -> None:
        self._throttle = Throttle(self.interval_seconds, MIN_INTERVAL_TO_COST_RATIO)

    def after_step(self) -> None:
        if self.training.finished or not self._throttle.is_due():
            return
        try:
            with self._throttle.time_task():
                self.save_checkpoint()
        except OSError as error:
            warnings.warn(
                f"Cannot write a checkpoint ({error.strerror}). Any earlier one is intact; the fit continues, and will"
                " try again.",
                stacklevel=1,
            )


class ProgressBarCallback(Callback):
    """Shows a tqdm bar. It ignores an OSError, since a log file on a full disk must not end the fit."""

    def begin(self) -> None:
        self._bar = tqdm(desc=self.model.NAME, total=self.training.rounds, initial=self.training.done, unit="round")

    def after_step(self) -> None:
        with suppress(OSError):
            self._bar.update(self.training.done - self._bar.n)

    def close(self) -> None:
        with suppress(OSError):
            self._bar.close()


def create_round_printer(model: Booster) -> Callable[[Round], None]:
    """Returns a callback that prints each round of `model`. Like the progress bar, it ignores an OSError."""

    def print_round(round_: Round) -> None:
        with suppress(OSError):
            console.print_round(round_, model)

    return print_round
