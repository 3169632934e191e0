"""Class labels: their types, rows of weight zero, and the rule for regression targets."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch

from tests.support.frames import create_columns, create_frame
from torchboost import AdaBoost, GradientBoosting, LogitBoost
from torchboost.data.labels import NO_CLASS, find_class_indices, is_regression_target

X = np.arange(4.0)[:, None]


@pytest.mark.parametrize(
    ("labels", "pandas", "polars", "arrow"),
    [
        (
            ["b", "b", "a", "a"],
            [object, "str", pd.CategoricalDtype(["unused", "b", "a"])],
            [pl.String, pl.Enum(["unused", "b", "a"])],
            [pa.string(), pa.dictionary(pa.int8(), pa.string())],
        ),
        ([2**60 + 1, 2**60 + 1, 9, 9], [object, "Int64", "category"], [pl.Int64], [pa.int64()]),
        ([True, True, False, False], [object, "boolean", "category"], [pl.Boolean], [pa.bool_()]),
        ([2.0, 2.0, 0.5, 0.5], [object, "Float32", "category"], [pl.Float64], [pa.float64()]),
    ],
)
def test_predictions_keep_label_type(labels, pandas, polars, arrow):
    for y in create_columns(labels, pandas, polars, arrow):
        for inputs in y, create_frame(y):
            assert repr(AdaBoost(1).fit(X, inputs).predict(X).tolist()) == repr(labels)
    for y in create_columns([*labels[:2], None, labels[3]], pandas, polars, arrow):
        with pytest.raises(ValueError, match="y is missing at row 2"):
            AdaBoost(1).fit(X, y)


@pytest.mark.parametrize("model", [AdaBoost(4), LogitBoost(4), GradientBoosting(4)], ids=lambda model: model.NAME)
@pytest.mark.parametrize("labels", [[0, 1, 2], list("abcd"), [1.0, 1.5, 2.0, 3.0]], ids=str)
def test_label_with_only_zero_weights_is_not_a_class(model, labels):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(60, 2)), rng.choice(labels, 60)
    weights = (y != labels[1]) * rng.integers(0, 3, 60)
    model.fit(x, y, weights, validation=(x, y, weights))
    classes = model.classes
    scores = model(x)
    margins = model.margins
    history = model.history
    assert margins.isnan().tolist() == (y == labels[1]).tolist()
    positive_weight_rows = x[weights > 0], y[weights > 0], weights[weights > 0]
    assert (
        model.fit(*positive_weight_rows, validation=positive_weight_rows).classes == classes == (labels[0], *labels[2:])
    )
    torch.testing.assert_close((scores, margins[weights > 0], history), (model(x), model.margins, model.history))


@pytest.mark.parametrize(
    ("labels", "options", "expected"),
    [
        ([0.5, 1.0, 2.0], {}, True),
        ([0.0, 1.0, 2.0], {}, False),
        ([0.5, 1.0], {}, False),
        ([0.5, 1.0], {"allow_any_two_numbers": False}, True),
        (range(20), {"row_count": 20}, False),
        (range(21), {"row_count": 83}, True),
        (range(21), {"row_count": 84}, False),
        (range(21), {}, False),
        (list(map(str, range(21))), {"row_count": 21}, False),
    ],
)
def test_is_regression_target(labels, options, expected):
    assert is_regression_target(labels, **options) is expected


def test_find_class_indices_marks_unknown_labels():
    assert find_class_indices((1, 5), [5.0, "1", 1]) == [1, NO_CLASS, 0]
