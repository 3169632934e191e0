"""Which categories a model keeps, and which values match them."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch

from tests.support.frames import NAN, assert_matrix_equal, create_columns, create_frame, fit_schema
from torchboost import AdaBoost
from torchboost.data.categories import get_frequency_weights
from torchboost.data.schema import FeatureSchema
from torchboost.data.tables import as_table


def select_categories(strings, weights=None):
    if weights is not None:
        weights = get_frequency_weights(torch.tensor(weights, dtype=torch.float64))
    schema, _ = FeatureSchema.fit_encode(as_table(pd.DataFrame({"a": strings})), frequency_weights=weights)
    return schema.levels[0]


@pytest.mark.parametrize(("rows", "min_rows"), [(5, 2), (16, 2), (17, 3), (400, 10), (39_000, 99), (90_000, 100)])
def test_category_needs_minimum_row_count(rows, min_rows):
    strings = ["kept", "rare", None]
    counts = [min_rows, min_rows - 1, rows - 2 * min_rows + 1]
    assert select_categories(np.repeat(strings, counts)) == select_categories(strings, counts) == ("kept",)


def test_only_most_frequent_categories_are_kept():
    names = [f"{number:03}" for number in range(300)]
    assert select_categories(names[::-1], [101] * 10 + [100] * 290) == (*names[:245], *names[290:])


def test_fractional_weights_count_as_one_row_or_zero():
    assert select_categories(list("aabccd"), [0.1, 0.1, 50, 0, 1, 0]) == ("a",)
    assert select_categories(list("aabccd"), [0, 0, 2, 0, 1, 0]) == ("b",)


def test_identifier_column_has_no_categories():
    columns, table = FeatureSchema.fit_encode(as_table(pd.DataFrame({"id": ["Ada", "Bo", "Cy"]})))
    assert (columns.kinds, columns.levels, table.isnan().all()) == (("category",), ((),), True)
    assert columns.encode(torch.ones(2, 1)).isnan().all()


@pytest.mark.parametrize("dtype", [torch.int8, torch.int64, torch.bfloat16, torch.float64])
def test_tensor_categories_are_matched_by_value(target, dtype):
    x = target.to_tensor(torch.tensor([[1, 9], [2, 10], [3, 9], [4, 10]], dtype=dtype))
    model = AdaBoost(1).fit(x, [0, 1, 0, 1], categorical=[-1])
    original = x.clone()
    columns = model.columns
    assert (columns.kinds, columns.levels, columns.categorical) == (("number", "category"), ((), ("10", "9")), (1,))
    assert model.predict(x).tolist() == [0, 1, 0, 1]
    assert model(x).dtype == (dtype if dtype == torch.float64 else torch.float32)
    assert torch.equal(x, original)
    np.testing.assert_equal(columns.encode([[0, 10.0], [0, 9.5], [NAN, NAN]]).tolist(), [[0, 0], [0, NAN], [NAN, NAN]])


@pytest.mark.parametrize("dtypes", [(np.float32, np.float64), (np.float64, np.float32)])
@pytest.mark.parametrize("convert", [pd.DataFrame, torch.from_numpy])
def test_fractional_category_matches_across_float_dtypes(dtypes, convert):
    training_x, inference_x = (convert(np.array([[0.1], [0.1], [0.7], [0.7]], dtype)) for dtype in dtypes)
    assert FeatureSchema.fit_encode(as_table(training_x), [0])[0].encode(inference_x)[:, 0].tolist() == [0, 0, 1, 1]


def test_boolean_category_matches_text():
    columns, _ = FeatureSchema.fit_encode(as_table(pd.DataFrame({"a": [True, True, False, False]})), ["a"])
    assert columns.encode(pd.DataFrame({"a": ["True", "false", "TRUE"]}))[:, 0].tolist() == [1, 0, 1]


def test_numeric_category_name_is_canonical_and_exact():
    large = 2**62 + 1
    numbers = [1, large, None, 1, large, large - 1]
    inputs = [
        *create_columns(
            numbers, [object, "Int64"], [pl.Int64, pl.String, pl.Decimal(30, 2)], [pa.uint64(), pa.string()]
        ),
        pd.Series(numbers, dtype="Int64").astype("category"),
        pa.array(numbers).dictionary_encode(),
        pd.Series([1.0, str(large), None, "1", np.int64(large), "word"], dtype=object),
    ]
    for column in inputs:
        columns, table = fit_schema(create_frame(column), "a")
        assert columns.levels == (("1", str(large)),)
        assert_matrix_equal(table, [0, 1, NAN, 0, 1, NAN])
        assert_matrix_equal(columns.encode(pl.DataFrame({"a": [1.0, float(large), NAN]})), [0, NAN, NAN])
        assert_matrix_equal(columns.encode(torch.tensor([[large], [large - 1]])), [1, NAN])
