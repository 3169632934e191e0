"""Names the categories of a column, selects those that a model keeps, and matches values to them.

A category is identified by its name, a string; numbers that are equal have the same name. A model stores the sorted
names of each categorical column (`model.columns.levels`), and encodes a value as the index of its category among them.
`build_category_index` defines which values match a category. `CategoryLookup` applies the same rule to tensors, and
`text.match_categories` extends it to the cells of a file, whose dtypes are lost.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import repeat
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from torchboost.distributed import Communicator

MAX_CATEGORIES = 255
MIN_CATEGORY_ROWS_RANGE = 2, 100  # the bounds of `get_min_category_rows`
INT64 = torch.iinfo(torch.int64)


class FactorizedColumn(NamedTuple):
    """A column as its distinct values and each row's index among them."""

    values: list[Any]  # all strings or all numbers, in any order; some may occur in no row
    codes: Tensor  # (rows,) int64; -1 for a missing value

    @classmethod
    def from_tensor(cls, column: Tensor) -> Self:
        """Factorizes a numeric column, in which NaN is a missing value."""
        is_present = column == column
        codes = torch.full_like(column, -1, dtype=torch.int64)
        values, codes[is_present] = column[is_present].unique(return_inverse=True)
        return cls(values.tolist(), codes)

    @property
    def is_text(self) -> bool:
        return bool(self.values) and isinstance(self.values[0], str)

    def select_categories(self, frequency_weights: Tensor | None, communicator: Communicator) -> tuple[str, ...]:
        """Returns the sorted names of the most frequent categories, without those rare enough to memorize rows."""
        # Not `bincount`, which rejects weights on CUDA in torch's deterministic mode.
        totals = self.codes.new_zeros(len(self.values) + 1, dtype=torch.float64)
        if frequency_weights is None:
            frequency_weights = totals.new_ones(1).expand(len(self.codes))
        totals.index_add_(0, self.codes + 1, frequency_weights.to(totals.device))  # index 0 counts missing values
        local_counts = totals.cpu().numpy()
        min_rows = get_min_category_rows(sum(communicator.all_gather_object(local_counts.sum())))
        value_counts = local_counts[1:]

        # A category with `min_rows` rows in total has at least the mean of that on some rank.
        candidate_indices = np.flatnonzero(value_counts >= min_rows / communicator.size)
        local_candidates = [format_category(self.values[index]) for index in candidate_indices]
        candidates = tuple(sorted(set().union(*communicator.all_gather_object(local_candidates))))
        indices = np.fromiter(map(build_category_index(candidates).get, self.values, repeat(len(candidates))), np.int64)
        counts = np.sum(communicator.all_gather_object(np.bincount(indices, value_counts, len(candidates) + 1)[:-1]), 0)
        ranking = sorted((-count, name) for count, name in zip(counts, candidates, strict=True) if count >= min_rows)
        return tuple(sorted(name for _, name in ranking[:MAX_CATEGORIES]))

    def encode(self, categories: tuple[str, ...]) -> Tensor:
        """Returns each row's index in `categories` as float32, or NaN if its value is missing or unknown."""
        values = [*self.values, None]  # code -1 selects the last element
        indices = np.fromiter(map(build_category_index(categories).get, values, repeat(math.nan)), np.float32)
        return torch.from_numpy(indices).to(self.codes.device)[self.codes]


def get_min_category_rows(row_count: float) -> float:
    """Returns the number of rows that a category needs to be kept, among `row_count` training rows."""
    lower_bound, upper_bound = MIN_CATEGORY_ROWS_RANGE
    return max(lower_bound, min(upper_bound, math.sqrt(row_count) / 2))


def get_frequency_weights(weights: Tensor) -> Tensor:
    """Returns how many rows each row counts as: its weight if all weights are integers, otherwise 1 (0 at weight 0)."""
    return (weights > 0).double() if weights.frac().any() else weights


def format_category(value: str | float) -> str:
    """Returns the category name of a value. Equal numbers have the same name, whatever their type."""
    if isinstance(value, str):
        return value
    return str(int(value)) if isinstance(value, int) or value.is_integer() else repr(value)


def parse_category_number(name: str) -> float | None:
    """Returns the number that `format_category` maps to `name`, or None if there is none."""
    for parse in int, float:
        with suppress(ValueError):
            number = parse(name)
            is_nan = number != number
            return number if format_category(number) == name and not is_nan else None
    return None


def find_text_category(categories: Sequence[str]) -> str | None:
    """Returns the first category that is not the name of a number, or None."""
    return next((name for name in categories if parse_category_number(name) is None), None)


@lru_cache(maxsize=1024)
def build_category_index(categories: tuple[str, ...]) -> dict[Any, int]:
    """Maps every value that matches a category to its index: its name, its number, and the aliases of that number.

    Python compares integers and floats exactly, so one key serves all numeric types.
    """
    exact_matches: dict[Any, int] = {}
    for index, name in enumerate(categories):
        exact_matches[name] = index
        number = parse_category_number(name)
        if number is not None:
            exact_matches[number] = index
    alias_matches = {alias: index for key, index in exact_matches.items() for alias in get_aliases(key)}
    return alias_matches | exact_matches


def get_aliases(key: str | float) -> list[Any]:
    """Returns what a number becomes in another dtype: 0.1 rounded to float32 or back, and a boolean as text."""
    if isinstance(key, float) and math.isfinite(key):  # it has a fractional part, or it would be an int
        rounded = np.float32(key)
        if float(rounded) == key:
            return [key, float(str(rounded))]
        return [float(rounded)]
    if key in (0, 1):
        text = str(bool(key))
        return [text, text.lower(), text.upper()]
    return []


class CategoryLookup(NamedTuple):
    """Sorted tables that encode the categorical columns of a tensor on its device, in exportable operations.

    There is a row per categorical feature, padded to a power of two with repeats of its last element.
    """

    features: Tensor  # (categorical features,) int64
    keys: Tensor  # (categorical features, width): the values that match a category, ascending
    indices: Tensor  # (categorical features, width) float32: the category index of each key

    @classmethod
    def create(cls, categories: dict[int, tuple[str, ...]], dtype: torch.dtype, device: torch.device) -> Self:
        """Builds the tables for input tensors of `dtype`, from the category names of each categorical feature."""
        key_dtype = get_comparison_dtype(dtype)
        rows = [list_numeric_keys(key_dtype, names) or [(0, math.nan)] for names in categories.values()]
        width = 1 << (max(map(len, rows), default=1) - 1).bit_length()
        pairs = [pair for row in rows for pair in row + row[-1:] * (width - len(row))]
        return cls(
            torch.tensor(list(categories), dtype=torch.int64, device=device),
            torch.tensor([key for key, _ in pairs], dtype=key_dtype, device=device).view(-1, width),
            torch.tensor([index for _, index in pairs], dtype=torch.float32, device=device).view(-1, width),
        )

    def find_indices(self, x: Tensor, exportable: bool) -> Tensor:
        """Returns the category index of each value, or NaN, with shape (rows, categorical features).

        ONNX has no `searchsorted`, so `exportable` selects an unrolled binary search.
        """
        values = x.T[self.features].to(self.keys.dtype).contiguous()
        width = self.keys.shape[1]
        if exportable:
            positions = torch.zeros_like(values, dtype=torch.int64)
            for bit in reversed(range(int(width).bit_length() - 1)):
                step = 2**bit
                is_above = self.keys.gather(1, positions + (step - 1)) < values
                positions = torch.where(is_above, positions + step, positions)
        else:
            positions = torch.searchsorted(self.keys, values).clamp_(max=width - 1)
        return torch.where(self.keys.gather(1, positions) == values, self.indices.gather(1, positions), torch.nan).T

    def encode(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        """Returns `x` in the float `dtype`, with its categorical columns encoded. Gradients reach the other columns."""
        if not self.features.shape[0]:
            return x.to(dtype)
        indices = self.find_indices(x, exportable=True).to(dtype)
        return x.to(dtype).scatter(1, self.features.expand(x.shape[0], -1), indices)


def get_comparison_dtype(dtype: torch.dtype) -> torch.dtype:
    """Returns the dtype in which values of `dtype` are matched to categories: float64 is exact for all but int64."""
    return torch.int64 if dtype == torch.int64 else torch.float64


def list_numeric_keys(dtype: torch.dtype, categories: tuple[str, ...]) -> list[tuple[float, float]]:
    """Returns the sorted (key, category index) pairs of the keys that `dtype` represents exactly."""
    pairs = [(key, index) for key, index in build_category_index(categories).items() if not isinstance(key, str)]
    if dtype == torch.int64:
        return sorted((key, index) for key, index in pairs if isinstance(key, int) and INT64.min <= key <= INT64.max)
    # `float(key)` would raise OverflowError for a huge integer, where its string converts to infinity.
    return sorted((float(key), index) for key, index in pairs if float(str(key)) == key)
