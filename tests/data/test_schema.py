"""How the feature schema finds columns and encodes tables."""

import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch

from tests.support.frames import (
    NAN,
    assert_matrix_equal,
    fit_schema,
    parametrize_frame_library,
)
from torchboost import AdaBoost
from torchboost.data.schema import FeatureSchema
from torchboost.data.tables import as_table

TIMESTAMP = dt.datetime(2024, 3, 1, 12)


def test_numeric_tensor_is_not_copied():
    x = torch.tensor([[NAN, -np.inf]])
    columns, table = FeatureSchema.fit_encode(as_table(x))
    assert table.data_ptr() == columns.encode(x).data_ptr() == x.data_ptr()


def test_masked_entries_are_missing():
    x = np.ma.masked_equal([[1, 7], [7, 7], [3, 2**60 + 1], [4, 2**60 + 1]], 7)
    columns, table = FeatureSchema.fit_encode(as_table(x), [1])
    assert columns.levels[1] == (str(2**60 + 1),)
    np.testing.assert_equal(table.tolist(), [[1, NAN], [NAN, NAN], [3, 0], [4, 0]])
    np.testing.assert_equal(FeatureSchema(2).encode(x[:2]).tolist(), [[1, NAN], [NAN, NAN]])


@parametrize_frame_library
def test_columns_are_matched_by_name(frame):
    model = AdaBoost().fit(frame({"a": [0, 0, 1, 1], "b": [1, 1, 0, 0]}), [0, 0, 1, 1])
    other = frame({"b": [1, 1, 0, 0], "extra": [[1]] * 4, "a": [0, 0, 1, 1]})
    assert model.predict(other).tolist() == model.predict(np.array([[0, 1]] * 2 + [[1, 0]] * 2)).tolist()
    assert model.predict(other).tolist() == [0, 0, 1, 1]
    model.fit(frame({"a": [0, 1], "b": [1, 0]}), [0, 1], validation=(other, [0, 0, 1, 1]))
    assert model.history["validation_error"].tolist() == [0]
    with pytest.raises(ValueError, match="lacks the column 'b'"):
        model(frame({"a": [0], "B": [1]}))


def test_integer_column_labels_are_names():
    x = pd.DataFrame({2: [5, 5], 1: [6, 6], 0: [7, 7]})
    columns, _ = fit_schema(x, ["0", 1])
    assert (columns.names, columns.categorical) == (("2", "1", "0"), (1, 2))
    assert_matrix_equal(columns.encode(x[[0, 1, 2]]), [[5, 0, 0]] * 2)
    with pytest.raises(ValueError, match="also labels the column at position 2"):
        fit_schema(x, [0])


@parametrize_frame_library
def test_column_with_changed_kind_raises(frame):
    cells = {"n": [1, 2], "word": ["a", "a"], "day": [TIMESTAMP] * 2}
    columns, _ = fit_schema(frame(cells))
    for name, other in ("n", "word"), ("n", "day"), ("word", "n"), ("day", "n"), ("day", "word"):
        with pytest.raises(ValueError, match=f"Column '{name}' of x holds"):
            columns.encode(frame(cells | {name: cells[other]}))
    with pytest.raises(ValueError, match=r"Column 1 of x holds numbers.*such as 'a'"):
        columns.encode(np.zeros((1, 3)))


def test_custom_learner_receives_encoded_matrix():
    class RecordingLearner:
        def fit(self, x, y, weights):
            self.x = x

        def predict(self, x):
            return x[:, 0].long()

    model = AdaBoost(learner=RecordingLearner).fit(
        pl.DataFrame({"a": list("qpqp"), "b": [1, None, 3, 4]}), [1, 0, 1, 0]
    )
    assert_matrix_equal(model.learners[0].x, [[1, 1], [0, NAN], [1, 3], [0, 4]])
