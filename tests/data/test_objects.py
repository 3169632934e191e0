"""Dicts, nested lists and object arrays give the results of the equivalent frame."""

import datetime as dt

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import make_pipeline

from tests.support.frames import (
    NAN,
    fit_schema,
)
from torchboost import AdaBoost
from torchboost.sklearn import AdaBoostClassifier

ROW_COUNT = 40
FRAME = pd.DataFrame(
    {
        "color": ["red", "blue", None, "green"] * 10,
        "size": [*np.arange(39.0), NAN],
        "day": [dt.datetime(2024, 1, 1 + row % 7) for row in range(ROW_COUNT)],
    }
)
LABELS = ((FRAME["color"] == "red") | (FRAME["size"] > 30) | (FRAME["day"].dt.day == 3)).to_numpy()
CONTAINERS = {
    "records": FRAME.to_dict("records"),
    "columns": FRAME.to_dict("list"),
    "object array": FRAME.to_numpy(),
    "nested list": FRAME.to_numpy().tolist(),
}


@pytest.mark.parametrize("x", CONTAINERS.values(), ids=CONTAINERS)
@pytest.mark.filterwarnings("ignore:X .* feature names")
@pytest.mark.parametrize("create_model", [lambda: AdaBoost(10), lambda: AdaBoostClassifier(n_estimators=10)])
def test_container_matches_frame(x, create_model):
    model = create_model().fit(FRAME, LABELS)
    expected = model.predict_proba(FRAME).tolist()
    assert model.predict_proba(x).tolist() == expected
    assert create_model().fit(x, LABELS).predict_proba(x).tolist() == expected
    row = {"day": "2024-01-03", "size": 2, "color": None, "extra": object()}
    assert model.predict_proba(row).tolist() == expected[2:3]


def test_column_transformer_output_matches_frame():
    transformer = ColumnTransformer([("kept", "passthrough", ["color", "size"])])
    pipeline = make_pipeline(transformer, AdaBoostClassifier(n_iter_no_change=5, categorical=[0], random_state=0))
    expected = AdaBoostClassifier(n_iter_no_change=5, random_state=0).fit(x := FRAME[["color", "size"]], LABELS)
    assert pipeline.fit(FRAME, LABELS).predict_proba(FRAME).tolist() == expected.predict_proba(x).tolist()


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (np.array([[1.5], ["many"], [2.5]], object), "Column 0 of x has 'many' at row 1"),
        ({"a": [1, 2], "b": [1]}, "columns of different lengths"),
        ([{"a": 1}, [1]], "a dict for every row"),
        (pa.table({"a": ["1", "many", "2"]}), "Column 'a' of x has 'many' at row 1"),
    ],
)
def test_invalid_container_raises(x, message):
    with pytest.raises(ValueError, match=message):
        fit_schema(x)
