"""The dashboard's figures, and the statistics in them."""

import io

import numpy as np
import pytest
import torch
from matplotlib.image import imread

from tests.support.frames import get_figure_texts
from torchboost import AdaBoost
from torchboost.dashboard import card, figures
from torchboost.dashboard.sample import PlotSample

X = torch.zeros(5, 2)


def test_confusion_matrix_and_precision_are_weighted_and_group_ties():
    y = np.array([1, 0, 1, 1, 0])
    weights = np.array([1.0, 1, 2, 1, 3])
    plot_sample = PlotSample(X[:5], y, weights, "")
    assert figures.compute_confusion_matrix(plot_sample, np.array([1, 1, 1, 0, 0]), 2).tolist() == [[3, 1], [1, 3]]
    precision, recall = figures.compute_precision_recall(y == 1, np.array([3.0, 2, 2, -1, -2]), weights)
    assert (precision.tolist(), recall.tolist()) == ([1, 3 / 4, 4 / 5, 1 / 2], [1 / 4, 3 / 4, 1, 1])


@pytest.mark.slow
def test_decision_boundary_has_each_class_in_its_corner():
    model = AdaBoost(depth=2)
    corners = torch.tensor([[-1.0, -1], [1, -1], [-1, 1], [1, 1]])
    training = model.start(corners, [0, 1, 2, 3])
    plot_sample = PlotSample.from_training(training)
    training.advance()
    boundary = figures.plot_decision_boundary(model, plot_sample, "abcd")
    image = imread(io.BytesIO(boundary.render_png()))
    assert image.shape[:2] == (card.HEIGHT, card.WIDTH)
    pixels = boundary.axes.transData.transform(corners.numpy() / 2).astype(int)
    expected = 1 - figures.BACKGROUND_OPACITY * (1 - figures.PALETTE[:4])
    np.testing.assert_allclose(image[card.HEIGHT - pixels[:, 1], pixels[:, 0], :3], expected, atol=1 / 255)


@pytest.mark.filterwarnings("error")
def test_class_names_are_literal_text():
    classes = ["$b^$", "_a", "東"]
    plot_sample = PlotSample(X[:3], np.arange(3), np.ones(3), "3 $x^$ rows")
    for plot in figures.plot_confusion_matrix, figures.plot_precision_recall:
        figure = plot(plot_sample, np.eye(3), classes)
        figure.render_png()
        assert {"$b^$", "_a", "\\u6771"} <= get_figure_texts(figure.figure)


@pytest.mark.parametrize(
    ("limits", "expected"), [((0, 0.93), ["0.0", "0.2", "0.4"]), ((1e8, 1e8 + 2), ["0.0", "0.5", "1.0"])]
)
def test_tick_labels_are_round_and_distinct(limits, expected):
    axes = card.Card("").axes
    axes.set_xlim(limits)
    assert card.format_ticks(axes.xaxis)[0][:3] == expected
