"""Formats and prints the commands' output. Its own text is ASCII, which every terminal and pipe accepts.

A `metrics` argument is a dict with the keys of metrics.json, in which an undefined metric is None or absent.
"""

import shlex
import sys
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import torch

from torchboost import Booster, Round
from torchboost.cli.datasets import DataSplits
from torchboost.cli.metrics import ProbabilityBuffer
from torchboost.data.arrays import join_truncated
from torchboost.io.escaping import quote_value, truncate_notices

MAX_PRINTED_WEIGHTS = 20
MAX_PRINTED_CLASSES = 10
SPLIT_NAMES = "train", "validation", "test"
# The printed label of each per-round value, by its key in the history.
ROUND_LABELS = {"epsilon": "epsilon", "alpha": "alpha", "z": "Z", "loss": "loss"}


class MetricFormat(NamedTuple):
    heading: str
    template: str  # for `str.format`


MetricFormats = dict[str, MetricFormat]  # by the key in `metrics`


def create_split_formats(formats: MetricFormats, split_names: Collection[str] = SPLIT_NAMES) -> MetricFormats:
    """Returns a format for each metric on each split: "test_error" with the heading "test error", and so on."""
    return {
        f"{split_name}_{key}": MetricFormat(f"{split_name} {heading}", template)
        for key, (heading, template) in formats.items()
        for split_name in split_names
    }


ERROR_FORMATS = {"error": MetricFormat("error", "{:.2%}"), "rmse": MetricFormat("RMSE", "{:.5g}")}
PROBABILITY_FORMATS = {"auc": MetricFormat("AUC", "{:.4f}"), "log_loss": MetricFormat("log loss", "{:.4f}")}
LABEL_NOISE_FORMATS = {
    "flipped_weight": MetricFormat("weight on flipped rows", "{:.1%}"),
    "heaviest_flipped": MetricFormat("heaviest flipped row", "{:.1f} x mean"),
    "flips_found": MetricFormat("flips found", "{:.0%}"),
}
TABLE_FORMATS = {
    "round": MetricFormat("round", "{:,}"),
    "rounds": MetricFormat("rounds", "{:,}"),
    **create_split_formats(ERROR_FORMATS),
    **create_split_formats(PROBABILITY_FORMATS, ("validation", "test")),  # the training split would be too wide
    **LABEL_NOISE_FORMATS,
    "least_margin": MetricFormat("least", "{:.3f}"),
    "margin_p5": MetricFormat("5%", "{:.3f}"),
    "margin_p25": MetricFormat("25%", "{:.3f}"),
    "median_margin": MetricFormat("median", "{:.3f}"),
}


def print_escaped(text: str, file: TextIO | None = None) -> None:
    """Prints a line that includes user data, and escapes its control characters and what `file` cannot encode."""
    file = file or sys.stdout
    text = "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)
    encoding = file.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), file=file)


def print_data_summary(splits: DataSplits, model: Booster, device: torch.device) -> None:
    train = splits["train"]
    parts = [
        " and ".join(f"{len(split.y):,} {name} rows" for name, split in splits.items()),
        f"features: {train.x.shape[1]:,}",
        describe_target(model, train.file_schema.labels if train.file_schema else []),
    ]
    if train.is_flipped is not None:
        parts.append(f"flipped training labels: {int(train.is_flipped.sum()):,}")
    parts.append(f"device: {device}")
    print_escaped("; ".join(parts))

    if train.file_schema:
        from torchboost.io.training import describe_features

        has_all_rows = len(train.x) == len(train.y)
        for line in describe_features(train.file_schema, train.x, model.columns.levels, has_all_rows):
            print_escaped(line)
        for notice in dict.fromkeys(notice for split in splits.values() for notice in truncate_notices(split.notices)):
            print_escaped(f"note: {notice}")


def describe_target(model: Booster, label_spellings: list[str]) -> str:
    """`label_spellings` has each class as the training file writes it, and is empty if the data is not from a file."""
    if not model.classifies:
        return "target: a number"
    if label_spellings and not isinstance(model.classes[0], str):
        names = label_spellings
    else:
        names = list(map(quote_value, model.classes))
    return f"classes: {join_truncated(names, MAX_PRINTED_CLASSES)}"


def print_round(round_: Round, model: Booster) -> None:
    values = [f"{label} = {round_.curves[key]:.5f}" for key, label in ROUND_LABELS.items() if key in round_.curves]
    weights = [f"{weight:.5f}" for weight in model.weights[: MAX_PRINTED_WEIGHTS + 1].tolist()]
    if len(weights) > MAX_PRINTED_WEIGHTS:
        weights[-1] = "..."
    print(f"round {round_.number}: {describe_learner(round_, model)}")
    print("", *values, sep="  ")
    print("  weights =", *weights)


def describe_learner(round_: Round, model: Booster) -> str:
    """Describes an AdaBoost classifier's stump as G, and any other stump as its contribution f = α·G."""
    if round_.threshold is None:
        condition = f"x[{round_.feature}] in a set of categories"
    else:
        condition = f"x[{round_.feature}] <= {round_.threshold}"
    if round_.left is None or round_.right is None:
        return "a constant" if round_.feature is None else f"a tree whose root tests {condition}"

    symbol, left, right = "f", round_.left, round_.right
    if model.classifies and round_.epsilon is not None:
        symbol, left, right = "G", left / round_.alpha, right / round_.alpha
    if round_.feature is None:
        return f"{symbol} = {left:+.5g} always"
    return f"{symbol} = {left:+.5g} if {condition}, else {right:+.5g}"


def print_result(metrics: dict[str, Any]) -> None:
    """Prints the result of a run without rivals."""
    print("Stopped", describe_stop(metrics))
    line = format_metrics(metrics, create_split_formats(ERROR_FORMATS) | LABEL_NOISE_FORMATS)
    if not has_value(metrics, "test_error") and not has_value(metrics, "test_rmse"):
        line += "; no rows were held out for a test"
    print(line)
    for key, metric_format in PROBABILITY_FORMATS.items():
        if line := format_metrics(metrics, create_split_formats({key: metric_format})):
            print(line)
    print_margins(metrics)


def print_comparison(metrics_by_model: dict[str, dict[str, Any]], early_stopped_names: Collection[str]) -> None:
    """Prints the results of a run with rivals, and the stop reason of each model that ran fewer than its rounds."""
    print_table("model", metrics_by_model)
    for name, metrics in metrics_by_model.items():
        if name in early_stopped_names:
            print(name, "stopped", describe_stop(metrics))
        print_margins(metrics, prefix=f"{name}: ")


def print_probability_metrics(buffer: ProbabilityBuffer) -> None:
    line = format_metrics(buffer.compute_metrics(), PROBABILITY_FORMATS)
    if not line:
        return
    if buffer.sample_fraction < 1:
        line += f" on a random sample of {buffer.row_count:,} rows"
    print(line)


def describe_stop(metrics: dict[str, Any]) -> str:
    kept_rounds = metrics["rounds"]
    rounds_run = metrics.get("rounds_run", kept_rounds)
    description = f"after round {rounds_run:,}: {metrics['stop_reason']}."
    if kept_rounds < rounds_run:
        description += f" The best, round {kept_rounds:,}, is kept."
    return description


def print_margins(metrics: dict[str, Any], prefix: str = "") -> None:
    if "margins" not in metrics or not metrics["margins"]["last"]:
        return
    first_zero_error = metrics["margins"]["first_zero_error"]
    rows = {}
    if first_zero_error:
        outcome = f"first reached zero in round {first_zero_error['round']:,}"
        rows["at zero error"] = first_zero_error
    else:
        outcome = "never reached zero"
    rows["at the end"] = metrics["margins"]["last"]
    print(f"{prefix}The training error {outcome}. Training margins over the sum of alpha:")
    print_table("", rows)


def print_table(label_heading: str, metrics_by_label: dict[str, dict[str, Any]]) -> None:
    """Prints a row for each label, and a column for each metric in TABLE_FORMATS that has a value in some row."""
    columns = [[label_heading, *metrics_by_label]]
    rows = metrics_by_label.values()
    for key, (heading, template) in TABLE_FORMATS.items():
        if any(has_value(row, key) for row in rows):
            columns.append([heading, *(template.format(row[key]) if has_value(row, key) else "-" for row in rows)])
    label_width, *widths = (max(map(len, column)) for column in columns)
    for label, *cells in zip(*columns, strict=True):
        aligned_cells = (cell.rjust(width) for cell, width in zip(cells, widths, strict=True))
        print_escaped("  ".join([label.ljust(label_width), *aligned_cells]))


def format_metrics(metrics: dict[str, Any], formats: MetricFormats) -> str:
    """Joins the heading and value of each metric in `formats` that has a value."""
    return ", ".join(
        f"{heading} {template.format(metrics[key])}"
        for key, (heading, template) in formats.items()
        if has_value(metrics, key)
    )


def has_value(metrics: dict[str, Any], key: str) -> bool:
    return metrics.get(key) is not None


def print_tensorboard_command(output_directory: Path) -> None:
    print(f"Saved in {output_directory}. To see the curves:")
    # By default, TensorBoard keeps only 1,000 points of a curve.
    print(f"  tensorboard --logdir {shlex.quote(str(output_directory))} --samples_per_plugin scalars=20000")
