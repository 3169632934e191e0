"""Builds the same column in several frame libraries and dtypes, and a frame with every kind of column."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from torchboost import AdaBoost, GradientBoosting, LogitBoost
from torchboost.data.schema import FeatureSchema
from torchboost.data.tables import as_table

NAN = np.nan
FRAME_LIBRARIES = {"pandas": pd.DataFrame, "polars": pl.DataFrame, "arrow": pa.table, "batch": pa.record_batch}
parametrize_frame_library = pytest.mark.parametrize("frame", FRAME_LIBRARIES.values(), ids=FRAME_LIBRARIES)

# Column names of `create_mixed_frame`. The first is invalid mathtext, so Matplotlib raises if it parses it.
PRICE = "$ per $_{"
BAND = "band"
MODEL_FACTORIES = {
    "discrete": lambda depth: AdaBoost(12, algorithm="discrete", depth=depth),
    "real": lambda depth: AdaBoost(12, algorithm="real", depth=depth),
    "gentle": lambda depth: AdaBoost(12, algorithm="gentle", depth=depth),
    "logit": lambda depth: LogitBoost(12, depth=depth),
    "log": lambda depth: GradientBoosting(12, 0.5, depth=depth, row_share=0.7),
    "huber": lambda depth: GradientBoosting(12, 0.5, loss="huber", depth=depth, feature_share=1.0),
}
MODEL_CASES = [(name, class_count) for name in MODEL_FACTORIES for class_count in ((0,) if name == "huber" else (2, 3))]


def fit_schema(x, categorical=()):
    """Returns the schema and the encoded matrix of a training table."""
    return FeatureSchema.fit_encode(as_table(x), categorical)


def assert_matrix_equal(matrix, expected):
    np.testing.assert_array_equal(matrix.numpy(), np.array(expected, float).reshape(matrix.shape))


def create_frame(column):
    """Returns a frame of the column's own library, in which it is named "a"."""
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return pa.table({"a": column})
    return (pl if isinstance(column, pl.Series) else pd).DataFrame({"a": column})


def create_columns(values, pandas=(), polars=(), arrow=()):
    """Returns `values` as a column of each dtype. An Arrow dtype gives a chunked array and a pandas series."""
    arrays = [pa.array(values).cast(dtype) for dtype in arrow]
    return [
        *(pd.Series(values, dtype=dtype) for dtype in pandas),
        *(pl.Series(values).cast(dtype) for dtype in polars),
        *(pa.chunked_array([array[:1], array[1:]]) for array in arrays),
        *(pd.Series(array, dtype=pd.ArrowDtype(array.type)) for array in arrays),
    ]


def get_fitted_state(model):
    """Returns the state dict without the checksums, which also depend on the dtype of the training table."""
    return {name: tensor for name, tensor in model.state_dict().items() if not name.startswith("checksums.")}


def create_mixed_frame(class_count, row_count=160):
    """Returns (x, y) with missing values, categories, dates, and a column that is constant in float32.

    With a `class_count` of 0, y is a regression target.
    """
    rng = np.random.default_rng(0)
    price = rng.normal(size=row_count)
    band, day, fine = rng.integers(7, size=(3, row_count))
    is_missing = rng.random((3, row_count)) < 0.15
    x = pd.DataFrame(
        {
            PRICE: np.where(is_missing[0], np.nan, price),
            BAND: pd.Series([f"${index}-$_{index + 1}" for index in band]).mask(is_missing[1]),
            "day": pd.Series(pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D")).mask(is_missing[2]),
            "fine": 1 + fine * 1e-12,
        }
    )
    y = (
        price
        + 2 * is_missing[0]
        + 2 * np.sin(band * (1 + (fine > 3)))
        + day / 2
        + fine / 2
        + rng.normal(size=row_count)
    )
    if class_count:
        y = np.array(["_a", "$b^$", "c"])[pd.qcut(y, class_count, labels=False)]
    return x, y


def fit_on_mixed_frame(model_name, class_count, depth):
    """Returns a fitted model from MODEL_FACTORIES and its training frame."""
    x, y = create_mixed_frame(class_count)
    return MODEL_FACTORIES[model_name](depth).fit(x, y), x


def assert_arrays_close(actual, expected, tolerance=1e-11):
    np.testing.assert_allclose(np.asarray(actual), np.asarray(expected), rtol=0, atol=tolerance, strict=True)


def get_figure_texts(figure):
    """Lays out a Matplotlib figure, which raises for invalid mathtext, and returns its strings."""
    figure.draw_without_rendering()
    return {text.get_text().replace("\\$", "$") for text in figure.findobj(lambda artist: hasattr(artist, "get_text"))}
