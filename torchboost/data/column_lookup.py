"""Finds a column by name or position, for the `categorical` argument and for the file settings."""

import operator
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Any


class AmbiguousColumnError(ValueError):
    """An integer is the name of one column, at `name_index`, and is also read as a position."""

    def __init__(self, position: int, name_index: int) -> None:
        super().__init__(f"{position} is a position, but is also the name of the column at position {name_index}.")
        self.position = position
        self.name_index = name_index


class ColumnLookup:
    """Maps the names and positions of a table's columns to their indices.

    Args:
        names: The column names, or None if the table has none.
        column_count: The number of columns. It defaults to `len(names)`.
        normalize: Whether a name without an exact match is compared again after `normalize_name`.
    """

    def __init__(
        self, names: Sequence[str] | None, column_count: int | None = None, *, normalize: bool = False
    ) -> None:
        self.names = names or ()
        self.column_count = len(self.names) if column_count is None else column_count
        self._name_counts = Counter(self.names)
        self._index_by_name = {name: index for index, name in enumerate(self.names)}
        self._index_by_normalized_name: dict[str, int] = {}
        if normalize:
            keys = [normalize_name(name) for name in self.names]
            key_counts = Counter(keys)
            self._index_by_normalized_name = {key: index for index, key in enumerate(keys) if key_counts[key] == 1}

    def require_unique(self, name: str) -> None:
        """Raises ValueError if several columns have this name."""
        if self._name_counts[name] > 1:
            raise ValueError(f"two columns are named {name!r}; rename one.")

    def find_name(self, name: str) -> int | None:
        """Returns the index of the column with this name, or None if there is none."""
        self.require_unique(name)
        if name in self._index_by_name:
            return self._index_by_name[name]
        return self._index_by_normalized_name.get(normalize_name(name))

    def find_column(self, column: Any, *, integer_may_be_name: bool = False) -> int | None:
        """Returns the non-negative index of a column that is given by name or position, or None if there is none.

        An integer is a position, which counts from the end if it is negative. Any other value is converted to a name.
        With `integer_may_be_name`, an integer that is out of range as a position is a name too.

        Raises:
            AmbiguousColumnError: An integer that is read as a position is the name of another column.
        """
        name_index = self.find_name(str(column))
        if not is_position(column):
            return name_index
        position = operator.index(column)
        index = position % self.column_count if -self.column_count <= position < self.column_count else None
        if index is None and integer_may_be_name:
            return name_index
        if name_index is not None and name_index != index:
            raise AmbiguousColumnError(position, name_index)
        return index


def is_position(column: Any) -> bool:
    """Returns whether `column` is an integer other than a boolean."""
    return hasattr(column, "__index__") and not isinstance(column, bool)


def normalize_name(name: str) -> str:
    """Returns a key that is equal for names that differ only in case, Unicode form, spaces and underscores."""
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip()
