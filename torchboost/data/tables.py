"""Wraps the argument `x` in an `InputTable`: a dense table, a sparse table or a frame.

Every table has the argument's `name` for error messages, a `shape` of (rows, features), a `device`, and column `names`
or None. The shape is known before any conversion, so that the size limits are checked first.
"""

import math
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchboost.data import arrays, objects
from torchboost.data.categories import FactorizedColumn
from torchboost.kernels.sorted_index import MAX_ROWS

if TYPE_CHECKING:
    from torchboost.data.frames import FrameTable

MAX_FEATURES = 1_000_000
SPARSE_CHUNK_CELLS = 2**24


class DenseTable:
    """A tensor or array. A row may have any shape for a custom learner, and all its elements count as features."""

    names = None

    def __init__(self, x: Any, name: str) -> None:
        self.name = name
        self.values = arrays.as_tensor(x, name)
        self.device = self.values.device
        self.shape = self.values.shape[:1].numel(), self.values.shape[1:].numel()
        has_masked_values = isinstance(x, np.ma.MaskedArray) and x.mask.any()
        self.missing_mask = torch.from_numpy(x.mask.copy()) if has_masked_values else None

    def describe_column(self, index: int) -> str:
        return f"Column {index} of {self.name}"

    def factorize(self, index: int) -> FactorizedColumn:
        column = FactorizedColumn.from_tensor(self.values[:, index])
        if self.missing_mask is not None:
            column.codes[self.missing_mask[:, index]] = -1
        return column

    def to_tensor(self, copy_as_float: bool) -> Tensor:
        """Returns a view of the input, or a float copy if `copy_as_float` is set or masked values must become NaN."""
        if not copy_as_float and self.missing_mask is None:
            return self.values
        matrix = self.values.to(arrays.get_exact_float_dtype(self.values.dtype), copy=True)
        return matrix if self.missing_mask is None else matrix.masked_fill_(self.missing_mask, torch.nan)


class CsrMatrix(NamedTuple):
    """Compressed sparse rows: the entries of row r are at `row_offsets[r] : row_offsets[r + 1]`, without duplicates."""

    row_offsets: Tensor
    features: Tensor
    values: Tensor


class SparseTable:
    """A sparse matrix from SciPy or torch, in which an absent entry is 0."""

    names = None

    def __init__(self, x: Any, name: str) -> None:
        if x.ndim != 2 or (isinstance(x, Tensor) and x.dense_dim()):
            raise ValueError(f"{name} is sparse, and must then be (rows, features) and sparse in both; make it dense.")
        self.name = name
        self.shape = tuple(x.shape)
        self.device = x.device if isinstance(x, Tensor) else arrays.CPU
        self._matrix = x
        self._chunk_rows = max(1, SPARSE_CHUNK_CELLS // max(1, self.shape[1]))

    def to_dense(self, device: torch.device, extra_bytes_per_cell: int = 0) -> Tensor:
        """Returns the dense matrix, and raises ValueError unless it fits in memory with `extra_bytes_per_cell`."""
        row_count, feature_count = self.shape
        csr = self._to_csr()
        matrix_bytes = row_count * feature_count * csr.values.dtype.itemsize
        required_bytes = matrix_bytes + row_count * feature_count * extra_bytes_per_cell
        free_bytes = get_free_bytes(device)
        if required_bytes > free_bytes:
            raise ValueError(
                f"{self.name} is sparse and has to be made dense: its {row_count:,} rows by {feature_count:,} features"
                f" take {matrix_bytes / 1e9:,.2f} GB, and {required_bytes / 1e9:,.2f} GB with the workspace, but"
                f" {device} has {free_bytes / 1e9:,.2f} GB free. Pass fewer rows or features, or float32 instead of"
                " float64."
            )
        matrix = torch.zeros(self.shape, dtype=csr.values.dtype, device=device)
        for rows, flat_indices, values in self._iterate_entries(csr):
            matrix[rows].view(-1)[flat_indices.to(device)] = values.to(device)
        return matrix

    def iterate_dense_chunks(self) -> Iterator[Tensor]:
        """Yields at least one dense chunk of rows. Each is valid until the next is requested.

        The chunks share a buffer, so that the time is proportional to the entries and not to the cells.
        """
        csr = self._to_csr()
        buffer = csr.values.new_zeros(min(self.shape[0], self._chunk_rows), self.shape[1])
        for rows, flat_indices, values in self._iterate_entries(csr):
            buffer.view(-1)[flat_indices] = values
            yield buffer[: rows.stop - rows.start]
            buffer.view(-1)[flat_indices] = 0

    def _iterate_entries(self, csr: CsrMatrix) -> Iterator[tuple[slice, Tensor, Tensor]]:
        """Yields each chunk's rows, the indices of its entries in the flattened chunk, and their values."""
        row_count, feature_count = self.shape
        for start in range(0, max(1, row_count), self._chunk_rows):
            stop = min(start + self._chunk_rows, row_count)
            entries = slice(int(csr.row_offsets[start]), int(csr.row_offsets[stop]))
            entry_rows = torch.repeat_interleave(csr.row_offsets[start : stop + 1].diff().long())
            yield slice(start, stop), entry_rows * feature_count + csr.features[entries], csr.values[entries]

    def _to_csr(self) -> CsrMatrix:
        if isinstance(self._matrix, Tensor):
            coo = self._matrix.detach().to_sparse_coo().coalesce()
            rows, features = coo.indices()
            row_offsets = torch.searchsorted(rows.contiguous(), torch.arange(len(coo) + 1, device=coo.device))
            return CsrMatrix(row_offsets, features, arrays.as_tensor(coo.values(), self.name))
        csr = self._matrix.tocsr()
        if not csr.has_canonical_format:
            csr = csr.copy()  # `sum_duplicates` works in place, and `tocsr` may return the caller's matrix
            csr.sum_duplicates()
        return CsrMatrix(*(arrays.as_tensor(array, self.name) for array in (csr.indptr, csr.indices, csr.data)))


type InputTable = DenseTable | SparseTable | FrameTable
type BatchShape = tuple[int, ...] | None


def as_table(x: Any, name: str = "x", flat: bool = True) -> InputTable:
    """Wraps `x` in the table of its type. With `flat`, each row of an array must be a vector."""
    if is_sparse(x):
        return SparseTable(x, name)
    if isinstance(x, list | tuple) and not objects.is_records(x):
        x = objects.convert_nested_list(x, name)
    if not isinstance(x, Tensor) and (objects.is_records(x) or objects.is_object_matrix(x)):
        from torchboost.data import frames  # narwhals is imported only for frames

        return frames.FrameTable(objects.convert_to_arrow(x, name), name, has_names=objects.is_records(x))
    if not isinstance(x, arrays.ARRAY_TYPES):
        from torchboost.data import frames

        frame = frames.as_frame(x, name)
        if frame is not None:
            return frame
    table = DenseTable(x, name)
    require_matrix(table.values, name, flat)
    return table


def flatten_batch(x: Any, feature_count: int) -> tuple[Any, BatchShape]:
    """Reshapes an array of (..., features) to (rows, features), and returns it with its leading dimensions.

    A matrix, and anything that is not a dense array, is returned with None.
    """
    if isinstance(x, (list, tuple)) and not objects.is_records(x):
        x = objects.convert_nested_list(x, "x")
    if not isinstance(x, (Tensor, np.ndarray)) or x.ndim in (0, 2) or is_sparse(x):
        return x, None
    if x.ndim == 1:
        return (x[None], ()) if x.shape[0] == feature_count else (x, None)
    matrix = x.flatten(0, -2) if isinstance(x, Tensor) else x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
    return matrix, x.shape[:-1]


def is_sparse(x: Any) -> bool:
    if isinstance(x, Tensor):
        return x.layout != torch.strided
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(x)


def get_free_bytes(device: torch.device) -> int:
    """Returns the memory that torch can allocate on `device`, including the unused part of its CUDA cache."""
    if device.type == "cuda":
        cached_bytes = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached_bytes
    import psutil

    return psutil.virtual_memory().available


def require_matrix(values: Tensor, name: str, flat: bool) -> None:
    """Raises ValueError unless `values` has two dimensions, or at least two without `flat`."""
    if values.ndim < 2 or (flat and values.ndim > 2):
        raise ValueError(
            f"{name} has shape {tuple(values.shape)} but must be (rows, features);"
            " use .reshape(-1, 1) for one feature or .reshape(1, -1) for one row."
        )


def require_size(table: InputTable, row_count: int) -> None:
    """Raises ValueError if a training or evaluation table is empty or too large. `row_count` covers all ranks."""
    name = table.name
    feature_count = table.shape[1]
    if not row_count or not feature_count:
        raise ValueError(f"{name} has no {'features' if row_count else 'rows'}; pass at least one.")
    if row_count > MAX_ROWS:
        raise ValueError(f"{name} has {row_count:,} rows and the limit is {MAX_ROWS:,}; pass a sample.")
    if feature_count > MAX_FEATURES and not (isinstance(table, DenseTable) and table.values.ndim > 2):
        raise ValueError(f"{name} has {feature_count:,} features and the limit is {MAX_FEATURES:,}; pass a selection.")


def require_flat(table: InputTable) -> None:
    """Raises ValueError unless each row is a vector, which categorical columns require."""
    if isinstance(table, DenseTable) and table.values.ndim != 2:
        raise ValueError(f"{table.name} has shape {tuple(table.values.shape)}; categories need (rows, features).")
