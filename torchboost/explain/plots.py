"""Plots step functions with Matplotlib, for `plot_step_functions` and for the dashboard.

Matplotlib is slow to import, so each function imports what it needs. None uses pyplot or changes global state.
"""

import math
import reprlib
from collections.abc import Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from torchboost.data.arrays import CATEGORY, DATE
from torchboost.explain.features import escape_name, get_feature_names
from torchboost.explain.steps import StepFunction, step_functions
from torchboost.models.base import Booster

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure

LITERAL_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}  # or "$5-$10" would be parsed as a formula
MAX_PANEL_COLUMNS = 3
PANEL_WIDTH_INCHES = 4.0
PANEL_HEIGHT_INCHES = 2.9
MAX_PLOTTED_CATEGORIES = 20
MAX_LABEL_LENGTH = 32
MAX_LEGEND_ENTRIES = 30
STEP_MARGIN = 0.12  # how far the first and last steps extend, as a fraction of the range of the thresholds
MISSING_MARKER_X = 1.1  # in axes coordinates
MAX_AXIS_VALUE = 1e300  # Matplotlib's transforms and tick locators overflow near the float64 limit
SECONDS_PER_DAY = 86_400
DATE_AXIS_RANGE = -62e9, 253e9  # in seconds since 1970; Matplotlib supports only the years 1 to 9999
MIN_DATE_AXIS_SECONDS = 5


def plot_step_functions(model: Booster, features: int | Sequence[str] = 9, figure: "Figure | None" = None) -> "Figure":
    """Plots the step functions of a model of stumps, one panel per feature, on a common scale.

    A diamond marks the value for a missing input. A categorical feature shows at most the 20 categories that differ
    most from that value.

    Args:
        model: A fitted model of stumps whose score is their sum.
        features: The number of features to plot, most important first, or their names.
        figure: The Matplotlib figure to draw on, such as `pyplot.figure()`. The default is a new figure that needs no
            display.

    Returns:
        The figure.

    Raises:
        ValueError: The model has no step functions, or `features` names a feature that no stump uses.

    Examples:
        >>> from torchboost import AdaBoost, explain
        >>> model = AdaBoost(3).fit({"age": [20, 30, 40, 50]}, [0, 1, 1, 0])
        >>> explain.plot_step_functions(model).axes[0].get_title()
        'age'
    """
    from matplotlib.figure import Figure

    functions = select_step_functions(model, features)
    column_count = max(1, min(MAX_PANEL_COLUMNS, len(functions)))
    row_count = max(1, math.ceil(len(functions) / column_count))
    if figure is None:
        figure = Figure((PANEL_WIDTH_INCHES * column_count + 1, PANEL_HEIGHT_INCHES * row_count + 0.4))
    figure.set_layout_engine("constrained")
    classes = model.classes if model.classifies else ()
    colors = get_colors(len(classes) if len(classes) > 2 else 1)
    panels: list[Axes] = []
    for number, function in enumerate(functions, 1):
        axes = figure.add_subplot(row_count, column_count, number, sharey=panels[0] if panels else None)
        plot_step_function(axes, function, colors)
        axes.set_title(format_label(function.name), fontsize="medium", **LITERAL_TEXT)
        axes.spines[["top", "right"]].set_visible(False)
        panels.append(axes)
    if not functions:
        figure.text(0.5, 0.5, "Every row gets the same scores", ha="center")
    elif 2 < len(classes) <= MAX_LEGEND_ENTRIES:
        labels = [format_label(label) for label in classes]
        add_legend(figure, panels[0].lines[: len(classes)], labels, loc="outside right upper")
    figure.supylabel(describe_score_axis(classes), fontsize="medium", **LITERAL_TEXT)
    return figure


def select_step_functions(model: Booster, features: int | Sequence[str]) -> list[StepFunction]:
    functions = step_functions(model).functions
    if isinstance(features, Integral | int):
        if features < 1:
            raise ValueError(f"features is {features}; pass a count of at least 1, or a list of names.")
        return list(functions.values())[: int(features)]
    names = [features] if isinstance(features, str) else list(features)
    for name in names:
        if name not in functions:
            reason = "No stump uses" if name in get_feature_names(model.columns) else "The model has no feature"
            raise ValueError(f"{reason} {name!r}; choose from {reprlib.repr(list(functions))}.")
    return [functions[name] for name in names]


def plot_step_function(
    axes: "Axes",
    function: StepFunction,
    colors: Sequence[Any],
    max_categories: int = MAX_PLOTTED_CATEGORIES,
    max_category_length: int = MAX_LABEL_LENGTH // 2,
) -> None:
    """Plots the first `len(colors)` outputs of a step function, with a diamond for a missing value at the right."""
    missing_values = function.missing.numpy().reshape(-1)
    values = function.values.numpy().reshape(-1, len(missing_values))[:, : len(colors)]
    missing_values = missing_values[: len(colors)]
    if function.kind == CATEGORY:
        plot_category_values(axes, function, values, missing_values, colors, max_categories, max_category_length)
    else:
        plot_steps(axes, function, values, missing_values, colors)
    axes.axhline(0, color="0.8", linewidth=0.8, zorder=0)


def plot_steps(
    axes: "Axes", function: StepFunction, values: NDArray[Any], missing_values: NDArray[Any], colors: Sequence[Any]
) -> None:
    thresholds = function.thresholds.numpy()
    values = values[np.isinf(thresholds).sum() :]  # below a threshold of -inf there is no step to draw
    thresholds = thresholds[np.isfinite(thresholds)]
    is_date = function.kind == DATE
    limits = compute_axis_limits(thresholds, STEP_MARGIN, is_date)
    edges = np.array([limits[0], *thresholds.clip(*limits), limits[1]])
    edges = configure_numeric_axis(axes.xaxis, edges, limits, is_date)
    for output_values, color in zip(values.T, colors, strict=True):
        axes.plot(edges, np.append(output_values, output_values[-1]), drawstyle="steps-post", color=color)
    axes.set_xlim(edges[0], edges[-1])
    if not len(thresholds):
        axes.set_xticks([edges.mean()], ["any value"])
    for value, color in zip(missing_values, colors, strict=True):
        axes.plot(MISSING_MARKER_X, value, "D", color=color, transform=axes.get_yaxis_transform(), clip_on=False)
    axes.text(MISSING_MARKER_X, -0.035, "missing", transform=axes.transAxes, ha="center", va="top", size=8)


def plot_category_values(
    axes: "Axes",
    function: StepFunction,
    values: NDArray[Any],
    missing_values: NDArray[Any],
    colors: Sequence[Any],
    max_categories: int,
    max_category_length: int,
) -> None:
    """Plots the `max_categories` categories that differ most from a missing value, sorted by their first output."""
    indices = np.argsort(-abs(values - missing_values).max(1), kind="stable")[:max_categories]
    indices = indices[np.argsort(values[indices, 0], kind="stable")]
    for output_values, color in zip(values[indices].T, colors, strict=True):
        axes.plot(output_values, "o", color=color)
    for value, color in zip(missing_values, colors, strict=True):
        axes.plot(len(indices), value, "D", color=color)
    labels = [*(format_label(function.levels[index], max_category_length) for index in indices), "missing"]
    axes.set_xticks(range(len(labels)), labels, rotation=45, rotation_mode="anchor", ha="right", size=8, **LITERAL_TEXT)
    axes.set_xlim(-0.5, len(indices) + 0.5)
    axes.grid(axis="x", color="0.93")
    if len(indices) < len(values):
        axes.set_xlabel(f"{len(indices)} of {len(values)} categories", size=8)


def compute_axis_limits(values: ArrayLike, margin: float = 0.04, is_date: bool = False) -> tuple[float, float]:
    """Returns distinct limits around the finite `values`, with `margin` times their range added on each side."""
    numbers = np.asarray(values, np.float64)
    numbers = numbers[np.isfinite(numbers)].clip(-MAX_AXIS_VALUE, MAX_AXIS_VALUE)
    low, high = (float(numbers.min()), float(numbers.max())) if len(numbers) else (0.0, 0.0)
    if high - low > max(1e-12 * abs(low), 1 / MAX_AXIS_VALUE):
        padding = margin * (high - low)
    elif is_date:
        padding = max(SECONDS_PER_DAY, 1e-6 * abs(low))
    else:
        padding = max(abs(low) / 2, 1.0)
    return low - padding, high + padding


def configure_numeric_axis(
    axis: "Axis", values: NDArray[Any], limits: tuple[float, float], is_date: bool
) -> NDArray[np.float64]:
    """Sets the ticks of a numeric or date feature's axis, and returns `values` in the units of that axis.

    Dates that Matplotlib cannot label, because `limits` are too extreme or too close, remain seconds since 1970.
    """
    from matplotlib import dates, ticker

    low, high = limits
    if not (is_date and DATE_AXIS_RANGE[0] < low and low + MIN_DATE_AXIS_SECONDS < high < DATE_AXIS_RANGE[1]):
        axis.set_major_locator(ticker.MaxNLocator(nbins=5, steps=[1, 2, 2.5, 5, 10]))
        return values
    locator = dates.AutoDateLocator(minticks=3, maxticks=8)  # with a lower maximum, no interval fits some ranges
    axis.set_major_locator(locator)
    axis.set_major_formatter(dates.ConciseDateFormatter(locator))
    return values / SECONDS_PER_DAY + dates.date2num(np.datetime64("1970-01-01"))


def add_legend(figure: "Figure", handles: Sequence[Any], labels: Sequence[str], **options: Any) -> None:
    """Adds a legend whose labels are literal text, even if they have dollar signs or a leading underscore."""
    legend = figure.legend(handles, ["label"] * len(labels), **options)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=label, **LITERAL_TEXT)


def describe_score_axis(classes: Sequence[Any], max_label_length: int = MAX_LABEL_LENGTH) -> str:
    """Returns the label of a step function's vertical axis. `classes` is empty for a regressor."""
    if len(classes) == 2:
        return f"added to the score for {format_label(classes[1], max_label_length)}"
    return "added to the scores" if classes else "added to the prediction"


def get_colors(count: int) -> list[Any]:
    """Returns `count` RGBA colors. Up to ten, they are the first of a fixed qualitative palette."""
    from matplotlib import colormaps

    return list(colormaps["tab10"](range(count)) if count <= 10 else colormaps["turbo"](np.linspace(0, 1, count)))


def format_label(name: Any, max_length: int = MAX_LABEL_LENGTH) -> str:
    """Returns a user's name as one line that the font can draw. Names often differ at an end, so it cuts the middle."""
    text = escape_missing_glyphs(escape_name(name))
    if len(text) <= max_length:
        return text
    head_length = max_length // 2
    tail_length = max_length - head_length - 1
    return f"{text[:head_length]}…{text[len(text) - tail_length :]}"


def escape_missing_glyphs(text: str) -> str:
    """Replaces each character that Matplotlib's configured fonts lack with its escape sequence.

    Matplotlib would warn about such a character, and draw a placeholder that is the same for different names.
    """
    if text.isascii():
        return text
    from matplotlib.font_manager import FontProperties, findfont, get_font

    fonts = [get_font(findfont(FontProperties(family=[family]))) for family in FontProperties().get_family()]
    return "".join(
        character if any(font.get_char_index(ord(character)) for font in fonts) else ascii(character)[1:-1]
        for character in text
    )
