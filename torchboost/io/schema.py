"""A file's column names, and the schema that a model stores about its training file."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, NamedTuple, Self

from numpy.typing import NDArray

from torchboost.data.column_lookup import AmbiguousColumnError, ColumnLookup
from torchboost.io.escaping import quote_values
from torchboost.io.options import to_list

METADATA_KEY = "file"


class LabeledRows(NamedTuple):
    """The parsed rows of a training, validation or test file."""

    x: Any  # an Arrow table of the features
    y: NDArray[Any]
    weights: NDArray[Any] | None


@dataclass
class FileSchema:
    """How the training file was parsed, so that other files can be parsed in the same way.

    It is stored in the model's metadata. The field names are keys in model files, and must not change.
    """

    kinds: dict[str, str]  # feature name -> "number", "date" or "category", in feature order
    names: list[str] = field(default_factory=list)  # of all columns in the file
    header: bool | None = None  # False if the columns had no names; None if the model was not trained on a file
    target: str | None = None
    weight: str | None = None
    labels: list[str] = field(default_factory=list)  # the text of each class in the file
    separator: str | None = None
    decimal: str | None = None
    missing: list[str] | None = None
    match_case: bool | None = None
    first_index: int | None = None
    units: dict[str, str] = field(default_factory=dict)  # column name -> currency sign, "%" or time format
    date_orders: dict[str, str] = field(default_factory=dict)  # column name -> "dmy", "mdy" or "ymd"
    # Models of format version 2 lack the next two fields.
    max_fractions: dict[str, float] = field(default_factory=dict)  # percentage column name -> largest magnitude
    has_time_formats: bool = False  # whether `units` lists every column of times

    def to_metadata(self) -> dict[str, Any]:
        return {METADATA_KEY: asdict(self)}

    @classmethod
    def from_metadata(cls, metadata: dict[str, Any], kinds: dict[str, str]) -> Self:
        """Load the schema from a model's `metadata`, with the features in the order of `kinds`.

        Returns a default schema if none is stored for these features, as in a model that was fitted from Python.
        """
        stored = metadata.get(METADATA_KEY)
        if not isinstance(stored, dict) or set(stored.get("kinds", ())) != set(kinds):
            return cls(kinds, list(kinds))
        values = {entry.name: stored[entry.name] for entry in fields(cls) if entry.name in stored}
        return replace(cls(**values), kinds=kinds)


def create_default_names(column_count: int) -> list[str]:
    """Return the column names of a file that has no header."""
    return [f"column_{index}" for index in range(column_count)]


class FileColumns:
    """Resolves the `data.*` settings that refer to columns to the names that a file has."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self._lookup = ColumnLookup(names, normalize=True)

    def require_unique(self, name: str) -> None:
        self._lookup.require_unique(name)

    def find_name(self, name: str) -> str | None:
        """Return the name of the column that matches `name` exactly, or else apart from case and spacing, or None."""
        index = self._lookup.find_name(name)
        return None if index is None else self.names[index]

    def resolve_column(self, column: Any, setting: str) -> str:
        """Return the name of the `column` that `data.<setting>` refers to.

        An integer is a position, unless it is out of range and matches a name, as 2024 may.
        """
        if isinstance(column, list | dict):
            raise ValueError(f"data.{setting} has {column!r}; pass a column's name or position.")
        column_count = len(self.names)
        try:
            index = self._lookup.find_column(column, integer_may_be_name=True)
        except AmbiguousColumnError as error:
            equivalent = column - column_count if column >= 0 else column + column_count
            raise ValueError(
                f"data.{setting}={column} is both a name and the position of {self.names[column]!r}; write"
                f""" '"{column}"' for the name, or {equivalent} for that position."""
            ) from error
        if index is None:
            hint = f"set data.{setting} to one of them, or to a position from 0 (-1 is the last)"
            raise ValueError(f"{self.describe_absent(column)}; {hint if column_count > 1 else 'set data.separator'}.")
        return self.names[index]

    def resolve_columns(self, columns: Any, setting: str) -> list[str]:
        """Return the distinct names of the `columns` that `data.<setting>` lists."""
        return list(dict.fromkeys(self.resolve_column(column, setting) for column in to_list(columns)))

    def describe_absent(self, column: Any) -> str:
        return f"the file has no column {column!r} among {quote_values(self.names)}"
