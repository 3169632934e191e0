"""Callbacks, which observe a fit and can stop it, and the timing of its steps."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from tests.support.worked_examples import assert_same_model, create_fit_arguments
from torchboost import AdaBoost, AdaBoostRegressor, Callback, GradientBoosting, LogitBoost, Stop, drive
from torchboost.boosting.callbacks import Throttle


class EventRecorder(Callback):
    def __init__(self, interval=10**9):
        self.interval = interval
        self.events = []

    def begin(self):
        self.events.append(("begin", self.model.round_count))

    def longest_step(self):
        return self.interval - self.training.done % self.interval

    def after_step(self):
        self.events.append(self.training.done)

    def end(self):
        self.events.append("end")

    def close(self):
        self.events.append("close")


@pytest.mark.parametrize(("model_class", "class_count"), [(AdaBoost, 2), (GradientBoosting, 3), (AdaBoostRegressor, 0)])
def test_function_receives_each_round_and_does_not_change_the_model(model_class, class_count):
    data = create_fit_arguments(class_count)
    seen_rounds = []
    assert_same_model(model_class(6).fit(**data, callbacks=[seen_rounds.append]), model_class(6).fit(**data))
    assert seen_rounds == list(model_class(6).start(**data))


@pytest.mark.parametrize("boolean", [bool, np.bool_, torch.tensor])
def test_returning_true_stops_the_fit_in_a_resumable_state(boolean):
    data = create_fit_arguments(2)
    seen_rounds = []
    model = AdaBoost(20).fit(**data, callbacks=[lambda round_: boolean(round_.number == 7), seen_rounds.append])
    assert (model.stop_reason, len(seen_rounds)) == (Stop.CALLER, 7)
    assert torch.equal(model(data["x"]), AdaBoost(7).fit(**data)(data["x"]))
    model.fit(**data, resume=True, callbacks=[seen_rounds.append, lambda _: 12])  # like the result of file.write
    assert [round_.number for round_ in seen_rounds] == list(range(1, 21))
    assert_same_model(model, AdaBoost(20).fit(**data))


def test_function_receives_the_rounds_that_early_stopping_discards():
    seen_rounds = []
    model = LogitBoost(100, depth=3, patience=4).fit(**create_fit_arguments(2), callbacks=[seen_rounds.append])
    assert (model.stop_reason, len(seen_rounds)) == (Stop.PATIENCE, model.round_count + 4)


def test_function_is_not_called_if_no_learner_is_added():
    seen_rounds = []
    recorder = EventRecorder()
    with pytest.warns(UserWarning, match="chance"):
        AdaBoost().fit([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0], callbacks=[seen_rounds.append, recorder])
    assert (seen_rounds, recorder.events) == ([], [("begin", 0), 0, "end", "close"])


def test_steps_grow_up_to_the_limit_that_a_callback_sets(monkeypatch):
    monkeypatch.setattr("torchboost.boosting.callbacks.SECONDS_PER_STEP", 1e6)
    model = AdaBoost(250)
    recorder = EventRecorder(100)
    drive(model, model.start(**create_fit_arguments(2)), [recorder])
    assert recorder.events == [("begin", 0), 1, 17, 100, 200, 250, "end", "close"]


@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
@pytest.mark.parametrize("resume", [False, True])
def test_exception_in_a_callback_leaves_the_model_unchanged(error, resume):
    def raise_in_round_5(round_):
        if round_.number == 5:
            raise error

    data = create_fit_arguments(2)
    recorder = EventRecorder()
    model = AdaBoost(3).fit(**data)
    unfitted = AdaBoost(9)
    model.rounds = 9
    for each in unfitted, model:
        with pytest.raises(error):
            each.fit(**data, resume=resume, callbacks=[recorder, raise_in_round_5])
    assert recorder.events[-2:] == [5, "close"]
    model.rounds = 3
    assert_same_model(model, AdaBoost(3).fit(**data))
    with pytest.raises(ValueError, match="not fitted"):
        unfitted(data["x"])


@pytest.mark.parametrize("callbacks", [print, [3], [EventRecorder], None])
def test_invalid_callbacks_raise_a_type_error(callbacks):
    with pytest.raises(TypeError, match="pass a list of functions"):
        AdaBoost().fit([[0], [1]], [0, 1], callbacks=callbacks)


@pytest.mark.parametrize(
    ("start_time", "duration", "expected_interval"),
    [(2, 0, 2), (2, 1, 10), (100, 0, 50)],
    ids=["minimum", "cost", "elapsed"],
)
def test_throttle_waits_for_the_longest_of_its_intervals(start_time, duration, expected_interval, monkeypatch):
    now = 0
    monkeypatch.setattr("torchboost.boosting.callbacks.time", SimpleNamespace(monotonic=lambda: now))
    throttle = Throttle(min_interval=2, cost_ratio=10, elapsed_ratio=0.5)
    assert not throttle.is_due()
    now = start_time
    assert throttle.is_due()
    with throttle.time_task():
        now += duration
    now += expected_interval - 0.5
    assert not throttle.is_due()
    now += 0.5
    assert throttle.is_due()
