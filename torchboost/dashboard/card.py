"""A Matplotlib figure with the size and layout of a TensorBoard image card.

A layout engine would cost more than the drawing, so the margins follow from the number of text lines and from the width
of the tick labels. All lengths are in pixels.
"""

import io
import math
from collections.abc import Sequence
from typing import Any

from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.dates import DateLocator
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.ticker import FixedLocator, MaxNLocator

from torchboost.explain.plots import LITERAL_TEXT, add_legend, format_label, get_colors

# The space in a card. TensorBoard would scale a larger image down without antialiasing.
WIDTH = 336
HEIGHT = 215
DPI = 100
FONT_POINTS = 8
LINE_HEIGHT = 14
PADDING = 4
CHARACTER_WIDTH = 7  # about the mean, for the number of characters that fit in a space
MAX_NAMED_TICKS = 12
MAX_LEGEND_COLUMNS = 5
COLORS = get_colors(10)
MUTED_COLOR = "#70757a"
GRID_COLOR = "#e4e6e9"


class Card:
    """A figure with one `axes` to plot on, below a title and a legend.

    `title` and the axis labels are drawn as given, so a user's names in them must come from `format_label`. The
    `legend` names correspond to COLORS.
    """

    def __init__(
        self, title: str, x_label: str = "", y_label: str = "", legend: Sequence[Any] = (), grid: bool = True
    ) -> None:
        self.figure = Figure((WIDTH / DPI, HEIGHT / DPI), DPI, facecolor="white")
        self.figure.set_layout_engine("none")
        self.canvas = FigureCanvasAgg(self.figure)
        self.axes = self.figure.add_axes((0, 0, 1, 1))
        self.axes.spines[:].set_visible(False)
        self.axes.set_axisbelow(True)
        self.axes.tick_params(length=0, labelsize=FONT_POINTS, gridOn=grid, grid_color=GRID_COLOR)
        self.axes.set_title("", y=1)  # an explicit position spares Matplotlib from measuring the ticks to find one
        for axis in self.axes.xaxis, self.axes.yaxis:
            axis.set_major_locator(MaxNLocator(nbins=6, steps=[1, 2, 5, 10]))
            axis.get_offset_text().set_fontsize(FONT_POINTS)
        self.figure.text(PADDING / WIDTH, 1 - PADDING / HEIGHT, title, va="top", size=FONT_POINTS, **LITERAL_TEXT)
        label_style = {"size": FONT_POINTS, "color": MUTED_COLOR, **LITERAL_TEXT}
        self.axes.set_xlabel(x_label, va="bottom", **label_style)
        self.axes.set_ylabel(y_label, va="top", **label_style)
        self.top_margin = 2 * PADDING + LINE_HEIGHT * (1 + self._add_legend(legend[: len(COLORS)]))
        self.right_margin = 4 * PADDING
        self.x_tick_label_height = LINE_HEIGHT

    def render_png(self) -> bytes:
        self._set_margins()
        file = io.BytesIO()
        self.canvas.print_png(file, pil_kwargs={"compress_level": 1})
        return file.getvalue()

    def _add_legend(self, names: Sequence[Any]) -> int:
        """Adds the legend below the title, and returns its number of lines."""
        if not names:
            return 0
        column_count = min(len(names), MAX_LEGEND_COLUMNS)
        max_length = (WIDTH // column_count - LINE_HEIGHT) // CHARACTER_WIDTH
        add_legend(
            self.figure,
            [Line2D([], [], marker="o", markersize=5, linestyle="none", color=color) for color in COLORS[: len(names)]],
            [format_label(name, max_length) for name in names],
            loc="upper left",
            bbox_to_anchor=(PADDING / WIDTH, 1 - (PADDING + LINE_HEIGHT) / HEIGHT),
            ncols=column_count,
            fontsize=FONT_POINTS,
            frameon=False,
            borderpad=0,
            borderaxespad=0,
            labelspacing=0.2,
            columnspacing=0.7,
            handlelength=0.7,
            handletextpad=0.3,
        )
        return math.ceil(len(names) / column_count)

    def _measure_text(self, text: str) -> float:
        """Returns the width of one line of `text`."""
        font = FontProperties(size=FONT_POINTS)
        return self.canvas.get_renderer().get_text_width_height_descent(text, font, ismath=False)[0]

    def _set_margins(self) -> None:
        axes = self.axes
        y_tick_labels, y_offset = format_ticks(axes.yaxis)
        x_tick_labels, x_offset = format_ticks(axes.xaxis)
        left = 3 * PADDING + max(map(self._measure_text, y_tick_labels), default=0)
        if axes.get_ylabel():
            left += LINE_HEIGHT
        bottom = 2 * PADDING + self.x_tick_label_height
        if axes.get_xlabel() or x_offset:
            bottom += LINE_HEIGHT
        top = self.top_margin + LINE_HEIGHT if y_offset else self.top_margin
        width = WIDTH - left - self.right_margin
        height = HEIGHT - bottom - top
        axes.set_position((left / WIDTH, bottom / HEIGHT, width / WIDTH, height / HEIGHT))
        is_date_axis = isinstance(axes.xaxis.get_major_locator(), DateLocator)
        if is_date_axis and sum(self._measure_text(label) + 2 * PADDING for label in x_tick_labels) > width:
            axes.xaxis.set_major_locator(FixedLocator(list(axes.xaxis.get_majorticklocs()[::2])))
        axes.xaxis.set_label_coords((left + width / 2) / WIDTH, PADDING / HEIGHT, self.figure.transFigure)
        # A long label is centered lower or higher than the axes, so that it stays below the title.
        label_length = self._measure_text(axes.get_ylabel())
        label_center = max(min(bottom + height / 2, HEIGHT - self.top_margin - label_length / 2), label_length / 2)
        axes.yaxis.set_label_coords(PADDING / WIDTH, label_center / HEIGHT, self.figure.transFigure)


def format_ticks(axis: Axis) -> tuple[list[str], str]:
    """Returns the tick labels of an axis and their common offset or multiplier, without creating tick objects."""
    formatter = axis.get_major_formatter()
    labels = formatter.format_ticks(list(axis.get_majorticklocs()))
    return labels, formatter.get_offset()


def set_named_ticks(axis: Axis, names: Sequence[Any]) -> None:
    """Labels position k with `names[k]`. Of many names, only every n-th is shown."""
    positions = range(0, len(names), max(1, math.ceil(len(names) / MAX_NAMED_TICKS)))
    is_horizontal = axis is axis.axes.xaxis
    label_width = 0.75 * WIDTH / max(1, len(positions)) if is_horizontal else WIDTH / 3
    max_length = max(3, int(label_width / CHARACTER_WIDTH))
    axis.set_ticks(positions, [format_label(names[position], max_length) for position in positions], **LITERAL_TEXT)
