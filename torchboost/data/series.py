"""Reads one column from pandas, Polars or Arrow, as floats or as a factorized column.

A column's *family* is the type of its values: text, categories, numbers, dates, durations or times. Its *kind* is how a
model treats it: as a number, a date or a category.
"""

from functools import cached_property
from typing import Any

import narwhals as nw
import numpy as np
import torch
from numpy.typing import NDArray

from torchboost.data import arrays, objects
from torchboost.data.arrays import CATEGORY, DATE, NUMBER
from torchboost.data.categories import FactorizedColumn

FAMILY_BY_DTYPE = {
    nw.String: "text",
    nw.Categorical: "categories",
    nw.Enum: "categories",
    nw.Boolean: "numbers",
    nw.Date: "dates",
    nw.Datetime: "dates",
    nw.Duration: "durations",
    nw.Time: "times",
}
KIND_BY_FAMILY = {"text": CATEGORY, "categories": CATEGORY, "dates": DATE}  # the other families are numbers
TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


class SeriesReader:
    """Wraps the series or Arrow array `native`. `description` identifies it in error messages."""

    def __init__(self, native: Any, description: str) -> None:
        self.native = normalize_series(native)
        self.description = description
        self._series = nw.from_native(self.native, series_only=True)
        self._library = self._series.implementation
        self._has_object_dtype = self._library.is_pandas() and self.native.dtype == object

    def get_missing_mask(self) -> NDArray[np.bool_]:
        return self._series.is_null().to_numpy()

    def is_all_missing(self) -> bool:
        return bool(self.get_missing_mask().all())

    @cached_property
    def family(self) -> str:
        """The family of the values. It raises ValueError for an unsupported dtype or for mixed objects."""
        if self._has_object_dtype:
            return objects.infer_column_family(self.native, self.description)
        dtype = self._series.dtype
        if dtype.is_numeric():
            return "numbers"
        if dtype.base_type() in FAMILY_BY_DTYPE:
            return FAMILY_BY_DTYPE[dtype.base_type()]
        if self.is_all_missing():
            return "text"
        native_dtype = self.native.type if self._library.is_pyarrow() else self.native.dtype
        raise ValueError(f"{self.description} holds {native_dtype}; convert it to numbers, text or dates, or drop it.")

    @property
    def kind(self) -> str:
        return KIND_BY_FAMILY.get(self.family, NUMBER)

    def to_floats(self) -> NDArray[np.float64]:
        """Returns the values of a column without text, with NaN for missing values and with times in seconds."""
        if self.family == "categories":
            values, codes = self.factorize()
            return np.array([*values, np.nan], np.float64)[codes.numpy()]
        if self.family != "numbers":
            return convert_to_seconds(self._to_temporal_array())
        if self._library.is_pandas():
            return self.native.to_numpy(np.float64, na_value=np.nan)
        if self._library.is_pyarrow():
            return self.native.cast("float64", safe=False).to_numpy()
        return self._series.cast(nw.Float64).to_numpy()

    def to_numeric_array(self) -> NDArray[Any]:
        """Returns the numbers of a column without missing values, in a dtype that preserves them."""
        if not len(self.native):  # a rank's empty shard, whose dtype is ignored
            return np.empty(0)
        if self.family == "categories" and not self.factorize().is_text:
            values, codes = self.factorize()
            return np.array(values)[codes.numpy()]
        if self.family != "numbers":
            raise ValueError(f"{self.description} holds {self.family}; convert it to numbers.")
        series = self._series.cast(nw.Int64) if self._series.dtype == nw.Int128 else self._series
        array = series.to_numpy()
        return np.array(objects.normalize_values(array.tolist())) if array.dtype == object else array

    def factorize(self) -> FactorizedColumn:
        """Returns the cached factorization. It accepts objects of mixed families, since each has a category name."""
        return self._factorized

    @cached_property
    def _factorized(self) -> FactorizedColumn:
        if self.is_all_missing():
            return FactorizedColumn([], torch.full((len(self.native),), -1, device="cpu"))
        if not self._has_object_dtype and (self._series.dtype.is_float() or self.family in objects.TEMPORAL_FAMILIES):
            return FactorizedColumn.from_tensor(arrays.as_tensor(self.to_floats(), self.description))
        if self._library.is_pandas():
            raw_values, codes = self._factorize_pandas()
        elif self._library.is_pyarrow():
            raw_values, codes = self._factorize_arrow()
        else:
            raw_values, codes = self._factorize_polars()
        values = objects.normalize_values(raw_values)
        if values is not raw_values:  # distinct values such as 1 and "1" may have become equal
            unique_values, new_codes = np.unique(np.array(values, object), return_inverse=True)
            values = unique_values.tolist()
            codes = np.append(new_codes, -1)[codes]
        return FactorizedColumn(values, torch.from_numpy(np.array(codes, np.int64)))

    def _factorize_pandas(self) -> tuple[list[Any], NDArray[Any]]:
        try:
            codes, uniques = self.native.factorize()
        except TypeError:
            objects.infer_column_family(self.native, self.description)  # its error names the unhashable value
            raise
        uniques = uniques.to_series()
        if uniques.dtype == "category":
            uniques = uniques.astype(uniques.dtype.categories.dtype)
        if uniques.dtype.kind in "mM" or objects.is_temporal_column(uniques):
            return SeriesReader(uniques, self.description).to_floats().tolist(), codes
        return uniques.tolist(), codes

    def _factorize_arrow(self) -> tuple[list[Any], NDArray[Any]]:
        if self.family != "categories":
            encoded = self.native.dictionary_encode().combine_chunks()
            return encoded.dictionary.to_pylist(), encoded.indices.fill_null(-1).to_numpy()
        encoded = self.native.combine_chunks()  # this unifies the dictionaries of the chunks
        # A dictionary may hold nulls and duplicates, so it is factorized in turn.
        values, dictionary_codes = SeriesReader(encoded.dictionary, self.description).factorize()
        indices = encoded.indices.cast("int64").fill_null(-1).to_numpy()
        return values, np.append(dictionary_codes.numpy(), -1)[indices]

    def _factorize_polars(self) -> tuple[list[Any], NDArray[Any]]:
        uniques = self.native.drop_nulls().unique()
        indices = type(uniques)(np.arange(len(uniques)))
        return uniques.to_list(), self.native.replace_strict(uniques, indices, default=-1).to_numpy()

    def _to_temporal_array(self) -> NDArray[Any]:
        """Returns dates as datetime64 in UTC, and durations and times of day as timedelta64."""
        if self._has_object_dtype:
            pandas = nw.get_native_namespace(self._series)
            if self.family == "dates":
                return pandas.to_datetime(self.native, utc=True).dt.tz_localize(None).to_numpy()
            if self.family == "times":
                codes, uniques = self.native.factorize()
                return np.array([*map(objects.get_time_since_midnight, uniques), None], "timedelta64[us]")[codes]
            return pandas.to_timedelta(self.native).to_numpy()
        if self.family != "times":
            return self._series.to_numpy()
        if self._library.is_pyarrow():
            return self.native.cast("time64[ns]").cast("int64").cast("duration[ns]").to_numpy()
        return self._series.cast(nw.Duration("ns")).to_numpy()


def normalize_series(native: Any) -> Any:
    """Converts the containers and dtypes that `SeriesReader` does not handle to equivalent ones that it does."""
    pandas = nw.dependencies.get_pandas()
    if pandas and isinstance(native, pandas.Series):
        if isinstance(native.dtype, pandas.ArrowDtype):
            native = native.array.__arrow_array__()
        elif isinstance(native.dtype, pandas.SparseDtype):
            return native.sparse.to_dense()
        elif isinstance(native.dtype, pandas.PeriodDtype):
            return native.dt.to_timestamp()
    arrow = nw.dependencies.get_pyarrow()
    if arrow and isinstance(native, arrow.Array | arrow.ChunkedArray):
        if isinstance(native, arrow.Array):
            native = arrow.chunked_array([native])
        if arrow.types.is_date64(native.type):
            return native.cast("timestamp[ms]")
        if arrow.types.is_string_view(native.type):
            return native.cast("large_string")
        if arrow.types.is_decimal(native.type) and not arrow.types.is_decimal128(native.type):
            return native.cast("string").cast("float64")
    return native


def convert_to_seconds(values: NDArray[Any]) -> NDArray[np.float64]:
    """Converts datetime64 or timedelta64 values to seconds, and NaT to NaN.

    The integer and fractional seconds are converted separately, so that an instant gives the same float in every unit.
    """
    if values.dtype == "datetime64[D]":
        values = values.astype("datetime64[s]")
    ticks_per_second = TICKS_PER_SECOND[np.datetime_data(values.dtype)[0]]
    seconds, ticks = np.divmod(values.view(np.int64), ticks_per_second)
    return np.where(np.isnat(values), np.nan, seconds + ticks / ticks_per_second)
