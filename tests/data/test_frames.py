"""Frames of every library and dtype: equal cells give equal matrices."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch

from tests.support.frames import (
    NAN,
    assert_matrix_equal,
    create_columns,
    create_frame,
    fit_schema,
    parametrize_frame_library,
)
from torchboost import AdaBoost, GradientBoosting, load
from torchboost.data import frames

STRINGS = ["red", "blue", None, "red", "blue", "rare"]
TIMESTAMP = dt.datetime(2024, 3, 1, 12, 0, 0, 123_000)
SECONDS = 1_709_294_400.123
UNITS = ("ms", "us", "ns")
TOKYO = dt.timezone(dt.timedelta(hours=9))
DTYPE_CASES = [
    (
        "category",
        [1, 0, NAN, 1, 0, NAN],
        [
            *create_columns(
                STRINGS,
                [object, "str", "string[python]", "category", pd.CategoricalDtype(["unused", "red", "rare", "blue"])],
                [pl.String, pl.Categorical, pl.Enum(["unused", "red", "rare", "blue"])],
                [pa.string(), pa.large_string(), pa.string_view(), pa.dictionary(pa.int8(), pa.string())],
            ),
            pd.Series(["red", "blue", NAN, "red", "blue", pd.NA], dtype=object),
            pa.chunked_array([pa.array(STRINGS[:1]).dictionary_encode(), pa.array(STRINGS[1:]).dictionary_encode()]),
            pa.DictionaryArray.from_arrays([0, 1, 2, 3, 1, None], ["red", "blue", None, "red"]),
            pd.cut(pd.Series([6, 1, NAN, 7, 2, 20]), [0, 5, 9]),
        ],
    ),
    (
        "number",
        [3, NAN],
        create_columns(
            [3, None],
            [object, "Int8", "UInt64", "Float32", float, "Sparse[float]"],
            [pl.Int8, pl.UInt64, pl.Int128, pl.Float16, pl.Float32],
            [pa.int8(), pa.uint64(), pa.float16(), pa.float32()],
        ),
    ),
    ("number", [1, NAN, 0], create_columns([True, None, False], [object, "boolean"], [pl.Boolean], [pa.bool_()])),
    (
        "number",
        [1.25, NAN],
        create_columns(
            [Decimal("1.25"), None], [object], [pl.Decimal(9, 2)], [pa.decimal128(9, 2), pa.decimal256(40, 2)]
        ),
    ),
    (
        "date",
        [SECONDS, NAN],
        [
            *create_columns(
                [TIMESTAMP, None],
                [object, *(f"datetime64[{unit}]" for unit in UNITS), "period[ms]"],
                map(pl.Datetime, UNITS),
                map(pa.timestamp, UNITS),
            ),
            *create_columns(
                [TIMESTAMP.replace(hour=21, tzinfo=TOKYO), None],
                [object, "datetime64[ns, Asia/Tokyo]"],
                [pl.Datetime("us", "Asia/Tokyo")],
                [pa.timestamp("ms", "Asia/Tokyo")],
            ),
        ],
    ),
    (
        "date",
        [-86_400, NAN],
        create_columns([dt.date(1969, 12, 31), None], [object, "datetime64[s]"], [pl.Date], [pa.date32(), pa.date64()]),
    ),
    (
        "number",
        [90.5, NAN],
        [
            *create_columns(
                [dt.timedelta(seconds=90.5), None], [object, "m8[ns]"], [pl.Duration("ms")], [pa.duration("us")]
            ),
            *create_columns(
                [dt.time(0, 1, 30, 500_000), None], [object], [pl.Time], [pa.time32("ms"), pa.time64("ns")]
            ),
        ],
    ),
]


@pytest.mark.parametrize(
    ("kind", "values", "column"), [(*rest, column) for *rest, each in DTYPE_CASES for column in each]
)
def test_dtype_gives_expected_kind_and_values(kind, values, column):
    columns, table = fit_schema(x := create_frame(column))
    assert columns.kinds == (kind,)
    assert_matrix_equal(table, values)
    assert_matrix_equal(columns.encode(x), values)
    assert columns.encode(x[:0]).shape == (0, 1)
    if kind != "category":  # declared categorical, the column has the categories of its numeric values
        repeated = np.array(values * 3, float)[:, None]
        categorical_schema, _ = fit_schema(repeated, [0])
        assert_matrix_equal(categorical_schema.encode(x), categorical_schema.encode(repeated)[: len(values)].tolist())


@parametrize_frame_library
def test_matrix_has_narrowest_exact_dtype(frame, monkeypatch):
    monkeypatch.setattr(frames, "CELL_CHUNK_SIZE", 4)
    integers = np.array([1, 2], np.int16)
    floats = np.array([0.5, 2], np.float32)
    strings = ["a", "a"]
    for cells, table_dtype, score_dtype in [
        ([integers, floats, [True, False], strings, floats], torch.float32, torch.float32),
        ([integers, strings], torch.float32, torch.float64),
        ([floats, np.array([2**24 + 1, 0], np.int32)], torch.float64, torch.float64),
        ([integers, [2**60, 2**60 + 1]], torch.int64, torch.float64),
        ([integers, [7, None]], torch.float64, torch.float64),
    ]:
        model = AdaBoost(1).fit(x := frame(dict(zip("abcde", cells, strict=False))), [0, 1])
        table = model.columns.encode(x)
        assert (table.dtype, model(x).dtype) == (table_dtype, score_dtype)
        for actual, expected in zip(table.T.tolist(), cells, strict=True):
            np.testing.assert_equal(
                actual, [0, 0] if expected is strings else [NAN if v is None else v for v in expected]
            )


@pytest.mark.parametrize(
    "column",
    create_columns(
        [None] * 2, [object, float, "str", "M8[s]", "category"], [pl.Null, pl.Date, pl.Int8], [pa.null(), pa.utf8()]
    ),
)
def test_null_column_is_missing_for_any_dtype(column):
    for training_values in [1, 2], ["a", "a"], [TIMESTAMP] * 2:
        assert_matrix_equal(
            fit_schema(pl.DataFrame({"a": training_values}))[0].encode(create_frame(column)), [NAN, NAN]
        )
    assert_matrix_equal(fit_schema(create_frame(column))[1], [NAN, NAN])


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (pd.DataFrame({"a": [1, None, "n/a", 2.5]}), "Column 'a' of x has 'n/a' at row 2, among numbers"),
        (pd.DataFrame({"a": ["w"] * 500 + [3]}), "has 3 at row 500, among text"),
        (pd.DataFrame({"a": [[1], [2]]}), r"has \[1\] at row 0"),
        (pd.DataFrame({"a": [1j, 2]}), "Column 'a' of x holds complex128"),
        (pl.DataFrame({"a": [[1], [2]]}), "Column 'a' of x holds List"),
        (pa.table({"a": [b"1", b"2"]}), "Column 'a' of x holds binary"),
        (pd.DataFrame([[1, 2]], columns=[1, "1"]), "2 columns named '1'"),
        (pa.table([[1], [2]], names=["a", "a"]), "2 columns named 'a'"),
        (pl.LazyFrame({"a": [1]}), "collect"),
        (pl.Series([1, 2]), "must be .rows, features."),
    ],
)
def test_invalid_frame_raises(x, message):
    with pytest.raises(ValueError, match=message):
        fit_schema(x)


@parametrize_frame_library
@pytest.mark.parametrize("model", [AdaBoost(5), GradientBoosting(5, 0.5, feature_share=1)], ids=["stumps", "trees"])
def test_model_fitted_on_frame_predicts_after_loading(frame, model, tmp_path):
    x = frame({"shop": ["a"] * 5, "color": ["red"] * 3 + ["blue"] * 2, "day": [TIMESTAMP] * 5})
    model.fit(x, frame({"y": ["yes"] * 3 + ["no"] * 2})).save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert loaded.columns == model.columns
    assert (loaded.columns.kinds, loaded.columns.levels) == (
        ("category",) * 2 + ("date",),
        (("a",), ("blue", "red"), ()),
    )
    inference_frame = pd.DataFrame(
        {"day": None, "shop": "a", "color": pd.Categorical(["red", "blue"], ["red", "amber", "blue"])}
    )
    assert loaded.predict(inference_frame).tolist() == ["yes", "no"]
    unseen = loaded(frame({"shop": ["a"] * 3, "color": ["amber", "yellow", None], "day": [TIMESTAMP] * 3}))
    assert len(unseen.unique()) == 1


def test_model_on_meta_device_is_fitted_on_cpu():
    x = pd.DataFrame({"a": list("abab")})
    assert AdaBoost().to("meta").fit(x, [0, 1, 0, 1]).base.device.type == "cpu"


@pytest.mark.gpu
def test_frame_is_fitted_on_model_device():
    x, y = pd.DataFrame({"a": list("abab")}), pd.Series(list("pqpq"))
    model = AdaBoost().to("cuda").fit(x, y, np.ones(4), validation=(x, y))
    assert (model.margins.device.type, model(x).device.type, model.predict(x).tolist()) == ("cuda", "cpu", list(y))
    assert model.fit(torch.eye(4), y).margins.device.type == "cpu"
