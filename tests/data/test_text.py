"""Matching the cells of a file to known categories."""

import pyarrow as pa
import pytest

from torchboost.data.text import clean_text, match_categories


@pytest.mark.parametrize(
    ("categories", "cells", "match_case", "expected"),
    [
        (["a", "A", " b"], ["A", "a ", "b", "c", "?"], False, [1, 0, 2, None, None]),
        (["1", "7", "red"], ["true", "007", "7.0", "RED."], False, [0, 1, 1, 2]),
        (["7", "red"], ["007", "RED", "red"], True, [None, None, 1]),
        (["1970-01-02"], ["1970-01-02 00:00:00"], False, [0]),
        (["0", "86400"], ["1970-01-02"], False, [1]),
    ],
)
def test_match_categories(categories, cells, match_case, expected):
    raw_values = pa.array(cells)
    indices = match_categories(pa.array(categories), raw_values, clean_text(raw_values, ["?"]), ["?"], match_case)
    assert indices.to_pylist() == expected
