"""Callbacks, which run between the steps of a fit and may stop it, and the timing of those steps.

A step is one call of `Training.advance`. `StepSizer` chooses its number of rounds, and `Throttle` limits how often a
callback does expensive work.
"""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from torchboost.boosting.state import Round
from torchboost.boosting.trainer import Training

SECONDS_PER_STEP = 0.25  # short enough for a live display, and long enough that a step's overhead is negligible
MAX_STEP_GROWTH = 16  # the largest ratio between the round limits of consecutive steps


class Callback:
    """Base class of the objects that observe a fit. Override any of its methods.

    The fit runs in steps of about a quarter of a second, which have far less overhead than single rounds.

    Attributes:
        model: The `Booster` that is being fitted. It can predict and be saved in every method.
        training: The fit in progress, which has the history of every round so far.

    Examples:
        >>> from torchboost import AdaBoost, Callback
        >>> class PrintRoundCount(Callback):
        ...     def end(self):
        ...         print(self.training.done)
        >>> model = AdaBoost(rounds=3).fit([[1], [2], [3], [4], [5]], [0, 0, 1, 1, 0], callbacks=[PrintRoundCount()])
        3
    """

    model: Any  # `Booster` is defined in a higher layer; a subclass may declare it
    training: Training

    def begin(self) -> None:
        """Run before the first step. A resumed fit already has `training.done` rounds."""

    def longest_step(self) -> int:
        """Return the maximum number of rounds that the next step may run."""
        return sys.maxsize

    def after_step(self) -> bool | None:
        """Run after each step, and return True to stop the fit. The last step may have added no round."""
        return None

    def end(self) -> None:
        """Run after the fit has finished, or after a callback has stopped it."""

    def close(self) -> None:
        """Run last, even after an exception."""


class RoundCallback(Callback):
    """A callback that limits every step to one round, and calls `after_round` for each round that is added."""

    def begin(self) -> None:
        self._seen_round_count = self.training.done

    def longest_step(self) -> int:
        return 1

    def after_step(self) -> bool | None:
        if self.training.done <= self._seen_round_count:
            return None
        self._seen_round_count = self.training.done
        return self.after_round(self.training.latest)

    def after_round(self, round_: Round) -> bool | None:
        """Run after each round, and return True to stop the fit."""
        return None


class FunctionCallback(RoundCallback):
    """Calls `function` with each round."""

    def __init__(self, function: Callable[[Round], object]) -> None:
        self.function = function

    def after_round(self, round_: Round) -> bool:
        """Only a boolean stops the fit, so that a function may return the result of `file.write`, for example."""
        result = self.function(round_)
        if isinstance(result, Tensor):
            return result.dtype == torch.bool and bool(result)
        return isinstance(result, bool | np.bool_) and bool(result)


Callbacks = Iterable[Callback | Callable[[Round], object]]


def drive(model: nn.Module, training: Training, callbacks: Callbacks) -> None:
    """Run a fit with callbacks, until it finishes or a callback stops it.

    With several processes, each may have different callbacks or none, and a callback on any of them stops all.

    Args:
        model: The `Booster` whose `start` returned `training`.
        training: The fit to run.
        callbacks: `Callback` objects, or functions of a `Round` that return True to stop the fit.

    Raises:
        TypeError: If `callbacks` is not an iterable of such objects and functions.

    Examples:
        >>> from torchboost import AdaBoost, drive
        >>> model = AdaBoost(rounds=10)
        >>> training = model.start([[1], [2], [3], [4], [5]], [0, 0, 1, 1, 0])
        >>> drive(model, training, [lambda round_: round_.number == 2])
        >>> training.done
        2
    """
    observers = validate_callbacks(callbacks)
    if not any(training.communicator.all_gather_object(bool(observers))):
        training.advance(training.rounds)
        return
    training.advance(0)  # publishes this fit to the model
    with ExitStack() as exit_stack:
        for callback in observers:
            callback.model = model
            callback.training = training
            callback.begin()
            exit_stack.callback(callback.close)
        step_sizer = StepSizer()
        is_stopped = False
        while not (training.finished or is_stopped):
            max_rounds = min([step_sizer.start_step(), *(callback.longest_step() for callback in observers)])
            step_sizer.finish_step(training.advance(max(1, max_rounds)))
            stop_requests = [callback.after_step() for callback in observers]  # a list, so that every callback runs
            is_stopped = any(training.communicator.all_gather_object(any(stop_requests)))
        for callback in observers:
            callback.end()


def validate_callbacks(callbacks: Any) -> list[Callback]:
    """Return `callbacks` as a list in which each function is wrapped in a `FunctionCallback`."""
    if isinstance(callbacks, Iterable):
        items = list(callbacks)
        if all(isinstance(item, Callback) or (callable(item) and not isinstance(item, type)) for item in items):
            return [item if isinstance(item, Callback) else FunctionCallback(item) for item in items]
    raise TypeError(f"callbacks is {callbacks!r}; pass a list of functions of a Round, or of Callback objects.")


class StepSizer:
    """Chooses the number of rounds that makes a step take about `SECONDS_PER_STEP`."""

    def __init__(self) -> None:
        self.max_rounds = 1
        self.start_time = 0.0

    def start_step(self) -> int:
        """Start timing a step, and return its maximum number of rounds."""
        self.start_time = time.perf_counter()
        return self.max_rounds

    def finish_step(self, round_count: int) -> None:
        estimate = int(round_count * SECONDS_PER_STEP / (time.perf_counter() - self.start_time))
        self.max_rounds = max(1, min(estimate, MAX_STEP_GROWTH * self.max_rounds))


class Throttle:
    """Limits how often a periodic task runs, such as saving a checkpoint or drawing figures.

    The task is first due after `min_interval` seconds. After each run, the interval is the largest of `min_interval`,
    `cost_ratio` times the duration of that run, and `elapsed_ratio` times the age of the throttle.
    """

    def __init__(self, min_interval: float, cost_ratio: float, elapsed_ratio: float = 0.0) -> None:
        self.min_interval = min_interval
        self.cost_ratio = cost_ratio
        self.elapsed_ratio = elapsed_ratio
        self.creation_time = time.monotonic()
        self.due_time = self.creation_time + min_interval

    def is_due(self) -> bool:
        return time.monotonic() >= self.due_time

    @contextmanager
    def time_task(self) -> Iterator[None]:
        """Time one run of the task, and schedule the next."""
        start_time = time.monotonic()
        try:
            yield
        finally:
            now = time.monotonic()
            cost_interval = self.cost_ratio * (now - start_time)
            elapsed_interval = self.elapsed_ratio * (now - self.creation_time)
            self.due_time = now + max(self.min_interval, cost_interval, elapsed_interval)
