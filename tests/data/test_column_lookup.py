"""Finding a column by name or position."""

import numpy as np
import pytest

from torchboost.data.column_lookup import AmbiguousColumnError, ColumnLookup


@pytest.mark.parametrize(
    ("column", "expected"), [("b", 1), (1, 1), (np.int64(0), 0), (-1, 2), (3, None), ("B", None), (True, 2)]
)
def test_column_is_found_by_name_or_position(column, expected):
    assert ColumnLookup(["a", "b", "True"]).find_column(column) == expected


def test_table_without_names_has_positions():
    lookup = ColumnLookup(None, 2)
    assert [lookup.find_column(column) for column in (-2, 2, "0")] == [0, None, None]


def test_normalized_name_matches_only_if_unique():
    lookup = ColumnLookup(["Unit Price", "a", "A"], normalize=True)
    assert [lookup.find_name(name) for name in (" unit_price", "A", "a ")] == [0, 2, None]


def test_duplicate_name_raises():
    with pytest.raises(ValueError, match="two columns are named 'a'"):
        ColumnLookup(["a", "a"]).find_column("a")


def test_integer_that_names_another_column_is_ambiguous():
    lookup = ColumnLookup(["1", "2024", "2"])
    assert lookup.find_column(2) == 2
    assert lookup.find_column(2024, integer_may_be_name=True) == 1
    with pytest.raises(AmbiguousColumnError, match="column at position 1"):
        lookup.find_column(2024)
    with pytest.raises(AmbiguousColumnError, match="column at position 0"):
        lookup.find_column(1, integer_may_be_name=True)
