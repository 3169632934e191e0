"""Shapley values against brute force over all coalitions."""

import itertools
import math
import sys

import numpy as np
import pandas as pd
import pytest
import torch

from tests.support.frames import (
    BAND,
    MODEL_CASES,
    PRICE,
    assert_arrays_close,
    fit_on_mixed_frame,
    get_figure_texts,
)
from torchboost import AdaBoost, explain
from torchboost.learners.trees import LEAF


def compute_brute_force_shapley(coalition_value, feature_count):
    values = [0] * feature_count
    for size in range(feature_count):
        for coalition in itertools.combinations(range(feature_count), size):
            value_without = coalition_value(coalition)
            for feature in set(range(feature_count)) - set(coalition):
                values[feature] += (coalition_value((*coalition, feature)) - value_without) / (
                    feature_count * math.comb(feature_count - 1, size)
                )
    return np.stack(values, 1), coalition_value(())


def create_interventional_game(model, x, background):
    def coalition_value(coalition):
        pairs = {
            name: (x[name].repeat(len(background)) if k in coalition else pd.concat([background[name]] * len(x))).array
            for k, name in enumerate(x)
        }
        return model(pd.DataFrame(pairs)).unflatten(0, (len(x), -1)).mean(1).numpy()

    return coalition_value


def create_path_dependent_game(model, x):
    feature, link, threshold, _, _, rows, missing_left, subset, subsets, leaf_values = (
        t.numpy() for t in model.trees[1:]
    )
    table = model.columns.encode(x).numpy()

    def compute_mean(node, coalition):
        if feature[node] == LEAF:
            return np.tile(leaf_values[link[node]], (len(table), 1))
        cells = table[:, feature[node]]
        left = rows[link[node]] / rows[node]
        if feature[node] in coalition:
            left = cells <= threshold[node]
            if subset[node] >= 0:
                left = np.isin(cells, np.unpackbits(subsets[subset[node]], bitorder="little").nonzero())
            left = np.where(np.isnan(cells), missing_left[node], left)[:, None]
        return left * compute_mean(link[node], coalition) + (1 - left) * compute_mean(link[node] + 1, coalition)

    return lambda coalition: np.squeeze(
        model.base.numpy() + sum(compute_mean(root, coalition) for root in model.trees.roots.tolist())
    )


@pytest.mark.slow
@pytest.mark.parametrize("depth", [1, 5])
@pytest.mark.parametrize(("name", "class_count"), MODEL_CASES)
def test_shap_values_match_brute_force(name, class_count, depth):
    model, x = fit_on_mixed_frame(name, class_count, depth)
    explained_rows = x[:12].copy()
    background = x[50:]  # more than the 100 rows that shap would keep
    explained_rows.loc[0, BAND] = "unseen"
    default_game = (
        create_interventional_game(model, explained_rows, x)
        if depth == 1
        else create_path_dependent_game(model, explained_rows)
    )
    for background_argument, coalition_value in (
        (None, default_game),
        (background, create_interventional_game(model, explained_rows, background)),
    ):
        actual = explain.shap_values(model, explained_rows, background_argument)
        values, expected = compute_brute_force_shapley(coalition_value, 4)
        assert_arrays_close(actual.values, values, 1e-11)
        assert_arrays_close(actual.base_values, expected)
        assert_arrays_close(actual.base_values + actual.values.sum(1), model(explained_rows), 1e-11)


@pytest.mark.slow
@pytest.mark.parametrize("depth", [1, 2])
def test_integers_beyond_float64_stay_distinct(depth):
    x, y = 2**62 + torch.arange(6)[:, None], [0, 1, 1, 0, 0, 1]
    model = AdaBoost(6, depth=depth).fit(x, y)
    actual = explain.shap_values(model, x)
    assert_arrays_close(actual.base_values + actual.values.sum(1), model(x).double(), 1e-5)
    assert f"x0 <= {2**62}.5" in explain.rules(model)


@pytest.mark.slow
def test_path_with_64_distinct_features():
    x, y = torch.eye(70, 64), torch.arange(70) < 64
    model = AdaBoost(1, depth=64, criterion="gini").fit(x, y)
    assert model.trees.compute_depths().tolist() == [64]
    rows = torch.cat([x[60:], 1 - x[:600]]).repeat(8, 1).double()  # more than one kernel block
    for background in None, x:
        actual = explain.shap_values(model, rows, background)
        assert_arrays_close(actual.base_values + actual.values.sum(1), model(rows), 1e-10)
    # A row of zeros differs from background row j in feature j alone.
    assert_arrays_close(actual.values[4], (model(rows[4]) - model(x[:64].double())) / 70, 1e-10)


@pytest.mark.slow
@pytest.mark.parametrize(("plot", "class_count"), [("beeswarm", 2), ("waterfall", 3), ("bar", 3)])
def test_shap_plots_accept_explanation(plot, class_count):
    import shap
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    pyplot.close("all")
    model, x = fit_on_mixed_frame("gentle", class_count, 2)
    actual = explain.shap_values(model, x := x.dropna())
    actual = actual[:, :, "c"] if class_count > 2 else actual
    getattr(shap.plots, plot)(actual[0] if plot == "waterfall" else actual, show=False)
    texts = get_figure_texts(pyplot.gcf())
    pyplot.close("all")
    assert (f"{x[BAND].iloc[0]} = {BAND}" if plot == "waterfall" else PRICE) in texts


def test_missing_shap_error_names_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "shap", None)
    with pytest.raises(ImportError, match=r"torchboost\[shap\]"):
        explain.shap_values(AdaBoost().fit([[0], [1]], [0, 1]), [[0]])
