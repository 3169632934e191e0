"""Reads pandas and Polars frames and Arrow tables.

A *primitive* column has a dtype that NumPy has too: integers, floats or booleans, nullable or not. Those columns are
copied in bulk, and a `SeriesReader` reads each of the others.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import narwhals as nw
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchboost.data import arrays
from torchboost.data.categories import FactorizedColumn
from torchboost.data.series import SeriesReader

CELL_CHUNK_SIZE = 2**18  # pandas has a high overhead per column access, so short columns are read several at a time
PRIMITIVE_DTYPE_NAMES = {f"{kind}{bits}" for kind in ("int", "uint", "float") for bits in (8, 16, 32, 64)} | {"bool"}
NUMPY_NAME_BY_DTYPE_NAME = {"boolean": "bool", "halffloat": "float16", "float": "float32", "double": "float64"}


class FrameTable:
    """The `InputTable` of the frame `native`. Without `has_names`, its columns are matched by position."""

    device = arrays.CPU

    def __init__(self, native: Any, name: str, has_names: bool = True) -> None:
        self.native = native
        self.name = name
        self._is_pandas = nw.dependencies.is_pandas_dataframe(native)
        self._is_arrow = nw.dependencies.is_pyarrow_table(native)
        column_labels = list(native.column_names if self._is_arrow else native.columns)  # pandas allows non-strings
        self.names = tuple(map(str, column_labels)) if has_names else None
        self.shape = len(native), len(column_labels)
        if self.names and len(set(self.names)) < len(self.names):
            duplicate_name, count = Counter(self.names).most_common(1)[0]
            raise ValueError(f"{name} has {count} columns named {duplicate_name!r}; rename or drop all but one.")
        self._native_dtypes = list(native.schema.types if self._is_arrow else native.dtypes)
        # The NumPy dtype of each primitive column, and None for the other columns.
        self._primitive_dtypes = list(map(cache(self._get_primitive_dtype), self._native_dtypes))
        self._readers: dict[int, SeriesReader] = {}

    def get_series(self, index: int) -> SeriesReader:
        if index not in self._readers:
            self._readers[index] = SeriesReader(self._get_native_column(index), self.describe_column(index))
        return self._readers[index]

    def describe_column(self, index: int) -> str:
        return f"Column {self.names[index] if self.names else index!r} of {self.name}"

    def get_kind(self, index: int) -> str:
        return arrays.NUMBER if self._is_primitive(index) else self.get_series(index).kind

    def is_text_column(self, index: int) -> bool:
        """Returns whether the column has strings, and no categorical dtype that declares their kind."""
        if self._is_primitive(index):
            return False
        series = self.get_series(index)
        return series.family == "text" and not series.is_all_missing()

    def infer_text_kind(self, index: int) -> str:
        from torchboost.data.text_inference import TextColumn  # Arrow is slow to import

        return TextColumn(self.get_series(index)).infer_kind()

    def parse_text(self, index: int, kind: str) -> None:
        """Makes later reads of a text column return numbers or dates. The caller's frame is not modified."""
        from torchboost.data.text_inference import TextColumn

        self._readers[index] = TextColumn(self.get_series(index)).parse(kind)

    def may_hold_int64(self, index: int) -> bool:
        dtype = self._primitive_dtypes[index]
        return dtype is None or (dtype.kind in "iu" and dtype.itemsize == 8)

    def factorize(self, index: int) -> FactorizedColumn:
        return self.get_series(index).factorize()

    def get_score_dtype(self, indices: Sequence[int]) -> torch.dtype:
        """Returns float32 if these columns include floats and all fit in float32, and otherwise float64.

        Narrow integers alone do not select float32, since a file reader chooses their width from the values.
        """
        dtypes = {self._primitive_dtypes[index] for index in indices}
        has_floats = any(dtype is not None and dtype.kind == "f" for dtype in dtypes)
        return torch.float32 if has_floats and get_common_float_dtype(dtypes) == np.float32 else torch.float64

    def to_tensor(self, feature_count: int, index_by_feature: dict[int, int]) -> Tensor:
        """Returns a (rows, features) matrix with the numeric values of the columns in `index_by_feature`.

        The other features are uninitialized, for the caller to fill in.
        """
        indices = list(index_by_feature.values())
        has_all_features = len(indices) == feature_count
        dtype = self._choose_matrix_dtype(indices, has_all_features)
        is_entire_frame = has_all_features and indices == list(range(self.shape[1]))
        if is_entire_frame and self._is_pandas and all(map(self._is_primitive, indices)):
            return arrays.as_tensor(self._convert_pandas_frame(self.native, indices, dtype), self.name)

        columns = np.empty((feature_count, self.shape[0]), dtype)
        primitive_features = [feature for feature, index in index_by_feature.items() if self._is_primitive(index)]
        if self._is_pandas:
            chunk_size = max(1, CELL_CHUNK_SIZE // max(1, self.shape[0]))
            for start in range(0, len(primitive_features), chunk_size):
                features = primitive_features[start : start + chunk_size]
                chunk_indices = [index_by_feature[feature] for feature in features]
                chunk = self.native.iloc[:, chunk_indices]
                columns[features] = self._convert_pandas_frame(chunk, chunk_indices, dtype).T
        else:
            for feature in primitive_features:
                columns[feature] = self._get_native_column(index_by_feature[feature]).to_numpy()
        for feature in index_by_feature.keys() - primitive_features:
            series = self.get_series(index_by_feature[feature])
            columns[feature] = np.nan if series.is_all_missing() else series.to_floats()
        return arrays.as_tensor(columns.T, self.name)

    def _choose_matrix_dtype(self, indices: list[int], has_all_features: bool) -> np.dtype[Any]:
        """Returns an integer dtype if every feature is an integer column without nulls, and otherwise a float dtype."""
        dtypes = {self._primitive_dtypes[index] for index in indices}
        are_integers = bool(dtypes) and all(dtype is not None and dtype.kind != "f" for dtype in dtypes)
        if has_all_features and are_integers and not any(map(self._has_nulls, indices)):
            return np.result_type(*dtypes)
        return get_common_float_dtype(dtypes)

    def _is_primitive(self, index: int) -> bool:
        return self._primitive_dtypes[index] is not None

    def _has_nulls(self, index: int) -> bool:
        if self._is_pandas:
            return not isinstance(self._native_dtypes[index], np.dtype) and self._get_native_column(index).hasnans
        column = self._get_native_column(index)
        return bool(column.null_count if self._is_arrow else column.null_count())

    def _convert_pandas_frame(self, frame: Any, indices: Iterable[int], dtype: np.dtype[Any]) -> NDArray[Any]:
        """Converts `frame`, which has the columns at `indices`, to an array with NaN for nulls."""
        if dtype.kind == "f" and not all(isinstance(self._native_dtypes[index], np.dtype) for index in indices):
            return frame.to_numpy(dtype, na_value=np.nan)
        return frame.to_numpy(dtype)

    def _get_native_column(self, index: int) -> Any:
        if self._is_pandas:
            return self.native.iloc[:, index]
        return self.native.column(index) if self._is_arrow else self.native.to_series(index)

    def _get_primitive_dtype(self, dtype: Any) -> np.dtype[Any] | None:
        name = str(getattr(dtype, "numpy_dtype", dtype) if self._is_pandas else dtype).lower()
        name = NUMPY_NAME_BY_DTYPE_NAME.get(name, name)
        return np.dtype(name) if name in PRIMITIVE_DTYPE_NAMES else None


def get_common_float_dtype(dtypes: set[Any]) -> np.dtype[Any]:
    """Returns float32 if it represents all `dtypes` exactly, and otherwise float64. None counts as float64."""
    return np.result_type(np.float32, *(np.float64 if dtype is None else dtype for dtype in dtypes))


def as_frame(data: Any, name: str) -> FrameTable | None:
    """Wraps `data` if it is a data frame of any library that narwhals supports, and otherwise returns None."""
    libraries = nw.dependencies
    arrow = libraries.get_pyarrow()
    if arrow and isinstance(data, arrow.RecordBatch):
        data = arrow.Table.from_batches([data])
    if libraries.is_pandas_dataframe(data) or libraries.is_polars_dataframe(data) or libraries.is_pyarrow_table(data):
        return FrameTable(data, name)
    frame = nw.from_native(data, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise ValueError(f"{name} is a lazy frame; pass its rows, such as {name}.collect() from Polars.")
    return FrameTable(frame.to_arrow(), name) if isinstance(frame, nw.DataFrame) else None


def as_single_column(data: Any, name: str) -> SeriesReader | None:
    """Wraps `data` if it is a series or a frame of one column. It returns None if `data` is no series or frame."""
    frame = as_frame(data, name)
    if frame is not None:
        if frame.shape[1] != 1:
            raise ValueError(f"{name} has {frame.shape[1]} columns; pass one.")
        return SeriesReader(frame.get_series(0).native, name)
    pandas = nw.dependencies.get_pandas()
    if pandas and isinstance(data, pandas.Series | pandas.Index | pandas.api.extensions.ExtensionArray):
        return SeriesReader(pandas.Series(data), name)
    arrow = nw.dependencies.get_pyarrow()
    is_arrow_array = arrow and isinstance(data, arrow.Array | arrow.ChunkedArray)
    return SeriesReader(data, name) if is_arrow_array or nw.dependencies.is_polars_series(data) else None
