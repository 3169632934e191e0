"""Plots the dashboard's image cards. It imports Matplotlib, so the callback imports it only when it first draws.

`classes` is the tuple of a classifier's labels, and is empty for a regressor. `scores` has shape (rows, classes), or
(rows, 1) for a regressor.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from matplotlib.axis import Axis
from matplotlib.ticker import NullLocator
from numpy.typing import NDArray
from torch import Tensor

from torchboost import AdaBoostRegressor, Booster, Training, explain
from torchboost.dashboard import layout
from torchboost.dashboard.card import COLORS, MAX_NAMED_TICKS, MUTED_COLOR, Card, set_named_ticks
from torchboost.dashboard.sample import PlotSample
from torchboost.data.arrays import CATEGORY, DATE
from torchboost.explain.features import get_feature_names
from torchboost.explain.plots import (
    compute_axis_limits,
    configure_numeric_axis,
    describe_score_axis,
    format_label,
    plot_step_function,
)

MAX_STEP_FUNCTIONS = 4  # TensorBoard shows twelve cards per page
MAX_LINE_POINTS = 400
MAX_SCATTER_POINTS = 1000
MAX_BARS = 10
MAX_PLOTTED_CATEGORIES = 9
MAX_CATEGORY_LENGTH = 10
MAX_TITLE_LENGTH = 48
BOUNDARY_GRID_SHAPE = 48, 96  # rows and columns
BACKGROUND_OPACITY = 0.3  # of a class's color in the decision boundary
PALETTE = np.array(COLORS)[:, :3]
BOUND_LABELS = {"train_error": "training error", "bound": "bound", "bound_exp": "looser bound"}


def plot_cards(model: Booster, training: Training, sample: PlotSample) -> Iterator[tuple[str, Card]]:
    """Yields the name and the figure of each image card. TensorBoard sorts the cards by the numbers in their names."""
    classes = model.classes if model.classifies else ()
    has_rows = len(sample.x) > 0  # a rank's shard may be empty
    yield from plot_history_cards(model, training)
    if has_rows:
        scores = compute_class_scores(model, sample.x)
        if classes:
            yield "5 confusion matrix", plot_confusion_matrix(sample, scores, classes)
            yield "6 precision and recall", plot_precision_recall(sample, scores, classes)
        else:
            yield "5 predicted and true", plot_predicted_against_true(sample, scores)
    yield from plot_feature_cards(model, classes)
    if has_rows and sample.x.shape[1:] == (2,):
        yield "8 decision boundary" if classes else "8 predictions", plot_decision_boundary(model, sample, classes)


def plot_history_cards(model: Booster, training: Training) -> Iterator[tuple[str, Card]]:
    history = training.history
    kept_round = model.round_count
    if "bound" in history:
        formula, names = layout.describe_bound_chart(model)
        title = f"bound {history['bound'][-1]:.3g} after round {training.done:,}"
        yield f"1 {formula}", plot_history(title, {BOUND_LABELS[name]: history[name] for name in names}, kept_round)
    errors = {name.rpartition("_")[0]: history[name] for name in layout.select_error_metrics(history)}
    number_format = ".2%" if model.classifies else ".4g"
    title = ", ".join(f"{name} {values[kept_round - 1]:{number_format}}" for name, values in errors.items())
    card_name = "4 error" if model.classifies else "4 RMSE"
    yield card_name, plot_history(format_label(title, MAX_TITLE_LENGTH), errors, kept_round)


def plot_feature_cards(model: Booster, classes: Sequence[Any]) -> Iterator[tuple[str, Card]]:
    if model.learners:
        return
    if isinstance(model, AdaBoostRegressor) or not model.trees.has_only_stumps():
        yield "7 importances", plot_importances(explain.importances(model))
        return
    functions = list(explain.step_functions(model).functions.values())[:MAX_STEP_FUNCTIONS]
    all_values = [values.numpy().ravel() for function in functions for values in (function.values, function.missing)]
    y_limits = compute_axis_limits(np.concatenate([[0.0], *all_values]), margin=0.06)
    for number, function in enumerate(functions, 1):
        yield f"7 step function {number}", plot_step_function_card(function, classes, y_limits)


def compute_class_scores(model: Booster, x: Tensor) -> NDArray[np.float64]:
    """Returns the scores of an encoded matrix. The single score F of two classes becomes the pair (−F, F)."""
    scores = model.get_predictor().predict(x).cpu().numpy()
    return np.hstack([-scores, scores]) if model.classifies and scores.shape[1] == 1 else scores


def plot_history(title: str, history: dict[str, Tensor], kept_round: int) -> Card:
    """Plots metrics against the round, on a logarithmic axis. A line marks `kept_round` unless it is the last."""
    round_count = max(map(len, history.values()))
    rounds = np.unique(np.geomspace(1, round_count, MAX_LINE_POINTS).round().astype(int))
    lines = [values.numpy()[rounds - 1] for values in history.values()][: len(COLORS)]
    low, high = compute_axis_limits(np.append(lines, 0))
    lines = [values.clip(low, high) for values in lines]
    card = Card(title, x_label="round", legend=list(history))
    axes = card.axes
    axes.set(xscale="log", xlim=(1, max(round_count, 2)), ylim=(low, high))
    factors = (1, 2, 5) if round_count <= 200 else (1,)
    ticks = [factor * 10**power for power in range(len(str(round_count))) for factor in factors]
    ticks = [tick for tick in ticks if tick <= round_count]
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.xaxis.set_minor_locator(NullLocator())
    if kept_round < round_count:
        axes.axvline(kept_round, color=MUTED_COLOR, linewidth=0.8)
    for index in reversed(range(len(lines))):
        # A line that the previous one would cover is drawn wider, so that both are visible.
        is_covered = index > 0 and abs(lines[index] - lines[index - 1]).max() < 0.01 * (high - low)
        width = 3 if is_covered else 1.2
        axes.plot(
            rounds,
            lines[index],
            "o-",
            color=COLORS[index],
            linewidth=width,
            markersize=4,
            markevery=[-1],
            clip_on=False,
        )
    return card


def compute_confusion_matrix(sample: PlotSample, predicted: NDArray[Any], class_count: int) -> NDArray[Any]:
    """Returns the total weight of the rows, by true class and predicted class."""
    cell_indices = sample.y.astype(int) * class_count + predicted
    return np.bincount(cell_indices, sample.weights, class_count**2).reshape(class_count, class_count)


def plot_confusion_matrix(sample: PlotSample, scores: NDArray[Any], classes: Sequence[Any]) -> Card:
    """Plots the weighted confusion matrix, with each cell shaded by its fraction of its true class."""
    matrix = compute_confusion_matrix(sample, scores.argmax(1), len(classes))
    fractions = matrix / np.maximum(matrix.sum(1, keepdims=True), np.finfo(float).tiny)
    card = Card(format_label(sample.description, MAX_TITLE_LENGTH), "predicted", "true", grid=False)
    card.axes.imshow(blend_with_white(PALETTE[0], np.sqrt(fractions)), aspect="auto", interpolation="nearest")
    set_named_ticks(card.axes.xaxis, classes)
    set_named_ticks(card.axes.yaxis, classes)
    if len(classes) <= MAX_NAMED_TICKS:
        for true_class, predicted_class in np.argwhere(matrix):
            weight = matrix[true_class, predicted_class]
            text = f"{weight:,.0f}" if 100 <= weight < 1e7 else f"{weight:.3g}"
            color = "white" if fractions[true_class, predicted_class] > 0.5 else "black"
            card.axes.text(predicted_class, true_class, text, color=color, ha="center", va="center_baseline", size=7.5)
    return card


def compute_precision_recall(
    is_positive: NDArray[Any], scores: NDArray[Any], weights: NDArray[Any]
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Returns the weighted precision and recall at each distinct score, from the highest threshold to the lowest."""
    _, threshold_indices = np.unique(-scores, return_inverse=True)
    true_positives = np.bincount(threshold_indices, weights * is_positive).cumsum()
    predicted_positives = np.bincount(threshold_indices, weights).cumsum()
    return true_positives / predicted_positives, true_positives / true_positives[-1]


def plot_precision_recall(sample: PlotSample, scores: NDArray[Any], classes: Sequence[Any]) -> Card:
    """Plots the curve of the second of two classes, or else those of the most frequent classes.

    A class ranks the rows by its margin: its score minus the highest score of another class.
    """
    class_sizes = np.bincount(sample.y.astype(int), minlength=len(classes))
    candidates = [1] if len(classes) == 2 else sorted((-class_sizes).argsort()[: len(COLORS)])
    class_indices = [index for index in candidates if class_sizes[index]]
    second_scores, best_scores = np.partition(scores, -2, 1)[:, -2:].T
    curves = []
    for index in class_indices:
        margins = scores[:, index] - np.where(scores[:, index] == best_scores, second_scores, best_scores)
        curves.append(compute_precision_recall(sample.y == index, margins, sample.weights))
    if curves:
        average_precisions = [precision @ np.diff(recall, prepend=0) for precision, recall in curves]
        title = f"average precision {np.mean(average_precisions):.3f}"
    else:
        title = f"no row is {format_label(classes[-1])}"
    x_label = format_label(f"recall on {sample.description}", MAX_TITLE_LENGTH)
    card = Card(title, x_label, "precision", [classes[index] for index in class_indices])
    card.axes.set(xlim=(-0.02, 1.02), ylim=(-0.04, 1.04))
    for (precision, recall), color in zip(curves, COLORS, strict=False):
        points = np.unique(recall.searchsorted(np.linspace(0, 1, MAX_LINE_POINTS)[1:]))
        x = np.append(0, recall[points])
        y = np.append(precision[points[0]], precision[points])
        card.axes.plot(x, y, drawstyle="steps-pre", color=color, linewidth=1.2)
    return card


def plot_predicted_against_true(sample: PlotSample, scores: NDArray[Any]) -> Card:
    stride = math.ceil(len(scores) / MAX_SCATTER_POINTS)
    true_values = sample.y[::stride]
    predictions = scores[::stride, 0]
    limits = compute_axis_limits(np.append(true_values, predictions))
    card = Card(format_label(sample.description, MAX_TITLE_LENGTH), "true", "predicted")
    card.axes.set(xlim=limits, ylim=limits)
    card.axes.plot(limits, limits, color=MUTED_COLOR, linewidth=0.8)
    card.axes.plot(true_values, predictions.clip(*limits), "o", color=COLORS[0], markersize=2.5, markeredgewidth=0)
    return card


def plot_step_function_card(
    function: explain.StepFunction, classes: Sequence[Any], y_limits: tuple[float, float]
) -> Card:
    legend = classes if len(classes) > 2 else ()
    y_label = describe_score_axis(classes, max_label_length=10)
    card = Card(format_label(function.name, MAX_TITLE_LENGTH), y_label=y_label, legend=legend)
    card.axes.set_ylim(y_limits)
    plot_step_function(card.axes, function, COLORS[: max(1, len(legend))], MAX_PLOTTED_CATEGORIES, MAX_CATEGORY_LENGTH)
    if function.kind == CATEGORY:
        card.x_tick_label_height = 54  # the category names are rotated
    else:
        card.right_margin = 50  # for the marker of missing values
    return card


def plot_importances(importances: dict[str, float]) -> Card:
    names = [name for name, importance in importances.items() if importance][:MAX_BARS]
    card = Card("the most important features", x_label="fraction of the split gain")
    card.axes.barh(range(len(names)), [importances[name] for name in names], height=0.7, color=COLORS[0])
    card.axes.set_ylim(max(1, len(names)) - 0.5, -0.5)
    set_named_ticks(card.axes.yaxis, names)
    return card


def plot_decision_boundary(model: Booster, sample: PlotSample, classes: Sequence[Any]) -> Card:
    """Plots the predictions of a model of two features on a grid, behind the rows in the colors of their targets."""
    points = sample.x.cpu().double().numpy()
    x_limits, y_limits = (compute_feature_limits(model, feature, points[:, feature]) for feature in range(2))
    grid_scores = compute_grid_scores(model, sample.x, x_limits, y_limits)
    rows = np.flatnonzero(np.isfinite(points).all(1))
    rows = rows[:: max(1, math.ceil(len(rows) / MAX_SCATTER_POINTS))]
    if classes:
        title = sample.description
        grid_colors = blend_with_white(PALETTE[grid_scores.argmax(1) % len(PALETTE)], BACKGROUND_OPACITY)
        point_colors = PALETTE[sample.y[rows].astype(int) % len(PALETTE)]
    else:
        title = f"{sample.description}; darker is higher"
        value_limits = compute_axis_limits(np.append(grid_scores, sample.y[rows]), margin=0)
        grid_colors = blend_with_white(PALETTE[0], np.interp(grid_scores[:, 0], value_limits, (0, 1)))
        point_colors = blend_with_white(PALETTE[0], np.interp(sample.y[rows], value_limits, (0, 1)))

    x_name, y_name = get_feature_names(model.columns)
    card = Card(format_label(title, MAX_TITLE_LENGTH), format_label(x_name), format_label(y_name, 24), classes, False)
    x_extent, x = configure_feature_axis(card.axes.xaxis, model, 0, x_limits, points[rows, 0])
    y_extent, y = configure_feature_axis(card.axes.yaxis, model, 1, y_limits, points[rows, 1])
    card.axes.set(xlim=x_extent, ylim=y_extent)
    # The image is in axes coordinates, since resampling in data coordinates fails for extreme values.
    image = grid_colors.reshape(*BOUNDARY_GRID_SHAPE, 3)
    placement = {"extent": (0, 1, 0, 1), "transform": card.axes.transAxes, "origin": "lower", "aspect": "auto"}
    card.axes.imshow(image, interpolation="nearest", **placement)  # type: ignore[arg-type]
    card.axes.scatter(x, y, s=6, facecolors=point_colors, linewidths=0)
    return card


def compute_feature_limits(model: Booster, feature: int, values: NDArray[Any]) -> tuple[float, float]:
    kind = model.columns.kinds[feature]
    if kind == CATEGORY:
        return -0.5, max(1, len(model.columns.levels[feature])) - 0.5
    return compute_axis_limits(values, is_date=kind == DATE)


def compute_grid_scores(
    model: Booster, x: Tensor, x_limits: tuple[float, float], y_limits: tuple[float, float]
) -> NDArray[np.float64]:
    """Returns the scores at the centers of the grid cells, by rows from the bottom. `x` sets dtype and device."""
    row_count, column_count = BOUNDARY_GRID_SHAPE
    x_centers = np.linspace(*x_limits, 2 * column_count + 1)[1::2]
    y_centers = np.linspace(*y_limits, 2 * row_count + 1)[1::2]
    grid = torch.from_numpy(np.stack(np.meshgrid(x_centers, y_centers), 2).reshape(-1, 2))
    for feature in range(2):
        if feature in model.columns.categories or not x.is_floating_point():
            grid[:, feature].round_()
    return compute_class_scores(model, grid.to(x))


def configure_feature_axis(
    axis: Axis, model: Booster, feature: int, limits: tuple[float, float], values: NDArray[Any]
) -> tuple[tuple[float, float], NDArray[Any]]:
    """Sets the ticks for the feature's kind, and returns `limits` and `values` in the units of the axis."""
    kind = model.columns.kinds[feature]
    if kind == CATEGORY:
        set_named_ticks(axis, model.columns.levels[feature])
        return limits, values
    converted = configure_numeric_axis(axis, np.append(limits, values.clip(*limits)), limits, kind == DATE)
    return (converted[0], converted[1]), converted[2:]


def blend_with_white(rgb: NDArray[Any], opacity: NDArray[Any] | float) -> NDArray[np.float64]:
    """Returns RGB colors between white, at opacity 0, and `rgb`. The channels are the last dimension."""
    return 1 - np.expand_dims(opacity, -1) * (1 - rgb)
