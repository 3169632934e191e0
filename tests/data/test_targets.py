"""Validation of regression targets and sample weights."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch

from tests.support.frames import NAN, create_columns, create_frame
from torchboost import AdaBoost, AdaBoostRegressor
from torchboost.data.targets import find_invalid_targets, find_invalid_weights

X = np.arange(4.0)[:, None]


def test_targets_and_weights_may_be_series():
    values = [1, 1, 5, 8]
    expected = AdaBoostRegressor(2, depth=1).fit(X, values, values).predict(X)
    for y in create_columns(
        values, [object, "Int8", "category"], [pl.UInt32, pl.Decimal(9, 1)], [pa.decimal128(30, 1)]
    ):
        np.testing.assert_array_equal(AdaBoostRegressor(2, depth=1).fit(X, y, create_frame(y)).predict(X), expected)
    for y, message in [
        (pd.Series(list("abcd")), "y holds text"),
        (pl.DataFrame({"a": values, "b": values}), "y has 2 columns"),
        (pd.Series([1, 2, "?", 4]), r"y has '\?' at row 2"),
        (pl.Series([1, NAN, 3, 4], dtype=float), "y is nan at row 1"),
        (np.ma.masked_equal(values, 5), "y is missing at row 2"),
    ]:
        with pytest.raises(ValueError, match=message):
            AdaBoostRegressor().fit(X, y)


@pytest.mark.parametrize("model", [AdaBoost(), AdaBoostRegressor()], ids=lambda model: model.NAME)
def test_zero_weight_row_requires_target(model):
    with pytest.raises(ValueError, match="at row 2"):
        model.fit(torch.eye(3), [0, 1, NAN], [1, 1, 0])


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
def test_invalid_values_are_found_in_arrays_and_tensors(convert):
    values = convert(np.array([0, -1, 1e101, np.inf, NAN]))
    assert find_invalid_targets(values).tolist() == [False, False, True, True, True]
    assert find_invalid_weights(values).tolist() == [False, True, False, True, True]
