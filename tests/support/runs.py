"""Interrupts runs of the train command, and reads their run directories."""

import csv
import json
import re
import signal
from contextlib import contextmanager
from unittest import mock

import pytest
from tensorboard.backend.event_processing import plugin_event_accumulator
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.custom_scalar.layout_pb2 import Layout
from tensorboard.util.tensor_util import make_ndarray

from torchboost import Training, load

SMALL_WAVES = "data=waves", "data.rows=300", "data.test_rows=100", "data.features=4", "device=cpu"


@contextmanager
def send_signal_in_round(round_number, model_index=0, signal_count=1):
    """Raise SIGTERM during a step that ends with `round_number`, in the fit at `model_index` among those that run."""
    advance = Training.advance
    trainings = []

    def advance_and_signal(training, rounds):
        if training not in trainings:
            trainings.append(training)
        if training.done >= round_number:
            return advance(training, rounds)
        completed_rounds = advance(training, min(rounds, round_number - training.done))
        if training.done == round_number and trainings.index(training) == model_index:
            for _ in range(signal_count):
                signal.raise_signal(signal.SIGTERM)
        return completed_rounds

    with mock.patch.object(Training, "advance", advance_and_signal):
        yield


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def read_metrics(directory):
    return json.loads((directory / "metrics.json").read_text())


def read_history(directory):
    with (directory / "history.csv").open() as file:
        names, *rows = csv.reader(file)
    return {name: [float(row[index]) for row in rows] for index, name in enumerate(names)}


def read_events(directory):
    return EventAccumulator(str(directory), {"scalars": 0, "histograms": 0, "tensors": 0, "images": 0}).Reload()


def get_scalars(events):
    """Return each scalar's values by round, keyed by its name in the history."""
    return {
        tag.split("/")[1]: {point.step: point.value for point in events.Scalars(tag)}
        for tag in events.Tags()["scalars"]
    }


def get_settings_text(events):
    return events.Tensors("settings/text_summary")[0].tensor_proto.string_val[0].decode()


def get_charts(events):
    """Return the names of each chart's scalars, by its title. Each pattern of a chart must match exactly one tag."""
    (category,) = Layout.FromString(events.Tensors("custom_scalars__config__")[0].tensor_proto.string_val[0]).category

    def find_scalar_name(pattern):
        (tag,) = filter(re.compile(pattern).match, events.Tags()["scalars"])
        return tag.split("/")[1]

    return {chart.title: list(map(find_scalar_name, chart.multiline.tag)) for chart in category.chart}


def assert_outputs_agree(directory):
    """Assert that history.csv and the event file have the model's history, and that it ends at metrics.json."""
    model = load(directory / "model.safetensors")
    history = read_history(directory)
    scalars = get_scalars(read_events(directory))
    for name, values in model.history.items():
        assert history[name] == values.tolist()
        assert scalars[name] == dict(enumerate(values.float().tolist(), 1))
    metric_name = "error" if model.classifies else "rmse"
    for key in f"train_{metric_name}", f"test_{metric_name}":
        assert history[key][-1] == pytest.approx(read_metrics(directory)[key], rel=1e-5)


def read_run_snapshot(directory):
    """Return the content of a run directory in a form that compares equal for equivalent runs, without event times."""
    snapshot = {}
    for path in directory.rglob("*"):
        name = str(path.relative_to(directory))
        if path.suffix == ".safetensors":
            snapshot[name] = {key: value.numpy().tobytes() for key, value in load(path).state_dict().items()}
        elif path.name.startswith("events"):
            snapshot[str(path.parent.relative_to(directory))] = read_event_snapshot(path.parent)
        elif path.is_file():
            snapshot[name] = path.read_bytes()
    return snapshot


def read_event_snapshot(directory):
    """Read the events as TensorBoard's server does, and assert that no round is missing or repeated."""
    size_guidance = {"scalars": 0, "histograms": 0}
    events = plugin_event_accumulator.EventAccumulator(str(directory), tensor_size_guidance=size_guidance).Reload()
    scalars = {
        tag: [(point.step, make_ndarray(point.tensor_proto).item()) for point in events.Tensors(tag)]
        for tag in events.PluginTagToContent("scalars")
    }
    with (directory / "history.csv").open() as file:
        rounds = [int(row["round"]) for row in csv.DictReader(file)]
    assert [step for step, _ in scalars["round/alpha"]] == rounds == list(range(1, len(rounds) + 1))

    # The steps of these tags depend on the clock or on the initial `rounds`, so only their last points are compared.
    last_points = {tag: points[-1] for tag, points in scalars.items() if tag[0].isdigit()}
    assert all(len(scalars[tag]) == len(dict(scalars[tag])) for tag in last_points)
    images = {tag: events.Tensors(tag)[-1].tensor_proto.string_val[-1] for tag in events.PluginTagToContent("images")}
    return scalars | last_points | images
