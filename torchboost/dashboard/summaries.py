"""Converts a fit's metrics, distributions and settings to TensorBoard's protocol buffers."""

import json
import textwrap
import time
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from torch import Tensor
from torch.utils.tensorboard import summary

from torchboost import Booster
from torchboost.dashboard import layout

MAX_UNTHINNED_ROUNDS = 4096  # beyond this, the interval between points doubles whenever the round count does
MIN_NORMAL_BOUND = torch.finfo(torch.float64).tiny  # a smaller bound is subnormal, and has lost precision
HISTOGRAM_BUCKETS = 60


def create_metric_events(
    model: Booster, history: dict[str, Tensor], logged_rounds: int, tracked_metrics: dict[str, Tensor]
) -> Iterator[Event]:
    """Yields the scalars of the rounds after `logged_rounds`. Each event is valid until the next is requested.

    `history` has all rounds, and `tracked_metrics` only the new ones.
    """
    metrics = {name: values[logged_rounds:] for name, values in history.items()} | tracked_metrics
    rounds = select_logged_rounds(logged_rounds, len(history["alpha"]))
    # TensorBoard's scalars are float32, in which the bound soon underflows, so its logarithm is logged too.
    if layout.is_bound_product_of_z(model):
        metrics["log10_bound"] = history["z"].log10().cumsum(0)[logged_rounds:]
    elif "bound" in metrics:
        is_normal = metrics["bound"][rounds - logged_rounds - 1] >= MIN_NORMAL_BOUND
        yield from create_scalar_events({"log10_bound": metrics["bound"].log10()}, rounds[is_normal], logged_rounds)
    yield from create_scalar_events(metrics, rounds, logged_rounds)


def create_scalar_events(metrics: dict[str, Tensor], rounds: Tensor, logged_rounds: int) -> Iterator[Event]:
    """Yields an event for each of `rounds`. The `metrics` start at round `logged_rounds + 1`."""
    values_by_round = torch.stack(list(metrics.values()), 1)[rounds - logged_rounds - 1].float().tolist()
    # Overwriting one message is much faster than building one per round.
    event = Event(wall_time=time.time())
    scalars = [event.summary.value.add(tag=layout.get_metric_tag(name)) for name in metrics]
    for round_number, values in zip(rounds.tolist(), values_by_round, strict=True):
        event.step = round_number
        for scalar, value in zip(scalars, values, strict=True):
            scalar.simple_value = value
        yield event


def select_logged_rounds(logged_rounds: int, last_round: int) -> Tensor:
    """Returns the numbers of the rounds after `logged_rounds` that get a point. `last_round` always does."""
    rounds = np.arange(logged_rounds + 1, last_round + 1)
    intervals = 1 << np.frexp(rounds // MAX_UNTHINNED_ROUNDS)[1]
    return torch.from_numpy(rounds[(rounds % intervals == 0) | (rounds == last_round)])


def create_scalar_summary(value_by_tag: dict[str, float]) -> Summary:
    return Summary(value=[Summary.Value(tag=tag, simple_value=value) for tag, value in value_by_tag.items()])


def create_result_summary(model: Booster) -> Summary:
    """Returns the errors of the model that is kept.

    The HParams tab shows a metric's last point, which after early stopping belongs to a later round than the model.
    """
    history = model.history
    names = layout.select_error_metrics(history)
    return create_scalar_summary(
        {f"{layout.RESULT_GROUP}/{name.replace('_', ' ')}": float(history[name][-1]) for name in names}
    )


def create_settings_summaries(settings: Mapping[str, Any]) -> list[Summary]:
    """Returns the contents of the Text and HParams tabs."""
    values = {name: value if isinstance(value, int | float | None) else str(value) for name, value in settings.items()}
    lines = "\n".join(f"{name}: {json.dumps(value, ensure_ascii=False)}" for name, value in values.items())
    code_block = textwrap.indent(lines, "    ")  # so that a path or a column name is not rendered as Markdown
    # Without the experiment summary, TensorBoard lists the settings of all runs, with those that differ first.
    _, *session_summaries = summary.hparams(values, {})
    return [summary.text("settings", code_block), *session_summaries]


def create_histogram_summary(tag: str, values: Tensor) -> Summary:
    """Counts `values` on their own device, so that only the buckets are copied from a GPU."""
    low, high = map(float, values.aminmax())
    limits = torch.linspace(low, high, HISTOGRAM_BUCKETS + 1, dtype=torch.float64)[1:].tolist()
    # `histc` takes five times as long. If all values are equal, the division gives NaN, which selects the last bucket.
    buckets = (values - low).div_((high - low) / HISTOGRAM_BUCKETS)
    buckets.nan_to_num_(HISTOGRAM_BUCKETS).clamp_(max=HISTOGRAM_BUCKETS - 1)
    counts = buckets.byte().bincount(minlength=HISTOGRAM_BUCKETS).tolist()
    return summary.histogram_raw(
        tag, low, high, len(values), float(values.sum()), float(values @ values), limits, counts
    )


def create_image_summary(tag: str, png: bytes, width: int, height: int) -> Summary:
    image = Summary.Image(height=height, width=width, encoded_image_string=png)
    return Summary(value=[Summary.Value(tag=tag, image=image)])
