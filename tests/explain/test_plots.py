"""Plots of step functions, and their labels."""

import numpy as np
import pytest

from tests.support.frames import BAND, PRICE, assert_arrays_close, create_mixed_frame, get_figure_texts
from torchboost import LogitBoost, explain
from torchboost.explain.plots import compute_axis_limits, format_label


@pytest.mark.slow
def test_plot_has_steps_and_literal_names():
    x, y = create_mixed_frame(3)
    model = LogitBoost(40).fit(x, y)
    figure = explain.plot_step_functions(model, [PRICE, BAND, "day"])
    assert {PRICE, "$0-$_1", "_a", "$b^$", "missing"} <= get_figure_texts(figure)
    function = explain.step_functions(model).functions[PRICE]
    line = figure.axes[0].lines[1]
    assert_arrays_close(line.get_xdata()[1:-1], function.thresholds)
    assert_arrays_close(line.get_ydata()[:-1], function.values[:, 1])
    with pytest.raises(ValueError, match="no feature 'cost'"):
        explain.plot_step_functions(model, ["cost"])


def test_long_and_non_latin_labels_stay_distinct():
    labels = {format_label(name, 12) for name in ("東京", "大阪", "x" * 99 + "1", "x" * 99 + "2")}
    assert len(labels) == 4
    assert all(len(label) <= 12 for label in labels)
    assert format_label("größe α") == "größe α"


@pytest.mark.parametrize("values", [[], [np.nan], [0], [2**60, 2**60 + 1], [-1.7e308, np.inf, 1.7e308], [0, 5e-324]])
def test_axis_limits_are_finite_and_distinct(values):
    low, high = compute_axis_limits(values)
    assert 0 < high - low < np.inf
