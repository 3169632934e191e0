"""Infers whether a text column holds numbers, dates or categories. Files and frames use the same rules.

The functions take Arrow arrays of strings after `clean_text`. Arrow is slow to import, so this module is imported only
once there is text.
"""

from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from torchboost.data import text_patterns as patterns
from torchboost.data.arrays import CATEGORY, DATE, MAX_EXACT_INTEGER, NUMBER
from torchboost.data.categories import get_min_category_rows
from torchboost.data.series import SeriesReader
from torchboost.data.text import (
    MISSING_VALUE_TOKENS,
    PROBE_SIZE,
    any_true,
    cast_or_none,
    clean_text,
    majority_match,
    match_pattern,
)

TIMESTAMP = pa.timestamp("us")
UNSUPPORTED = "unsupported"  # the kind of quantities or dates in a notation that no parser reads
# A low-cardinality column has at most this many distinct values, whose frequent ones cover this fraction of its rows.
MAX_LOW_CARDINALITY = 20
MIN_FREQUENT_FRACTION = 0.8
SAMPLE_SIZE = 1000
GROUPED_BY_POINT = r"[^\d.,]*[1-9]\d{0,2}\.\d{3}[^\d.,]*"  # 1.210
THREE_DIGITS = r"[^\d.,]*[1-9]\d\d[^\d.,]*"  # 990
CONVERT_OR_DECLARE = "convert the column to numbers or dates, or list it in categorical"


def infer_kind(text: Any) -> str:
    """Returns DATE, NUMBER, CATEGORY or UNSUPPORTED, for `text` that is not all bare numbers or all ISO dates."""
    if majority_match(text, patterns.DATE_LIKE):
        return DATE
    number_or_time = f"{patterns.NUMBER_LIKE}|{patterns.TIME}"
    if (
        majority_match(text, number_or_time)
        or all_match(text, patterns.BOOLEAN)
        or all_match(text, patterns.INTEGER_DAYS)
    ):
        return NUMBER
    if majority_match(text, f"{number_or_time}|{patterns.UNSUPPORTED_VALUE}") and not has_low_cardinality(text):
        return UNSUPPORTED
    return CATEGORY


def all_match(text: Any, pattern: str) -> bool:
    """Returns whether every non-null cell matches `pattern`. The first cells are tried alone, to fail fast."""
    return not any(any_true(pc.invert(match_pattern(cells, pattern))) for cells in (text[:PROBE_SIZE], text))


def has_low_cardinality(text: Any) -> bool:
    """Returns whether a few frequent values cover the column, as "36 months" and "60 months" do."""
    counts = pc.value_counts(text.drop_null()).field("counts")
    if len(counts) > MAX_LOW_CARDINALITY:
        return False
    frequent_counts = counts.filter(pc.greater_equal(counts, get_min_category_rows(len(text))))
    return sum(frequent_counts.to_pylist()) >= MIN_FREQUENT_FRACTION * sum(counts.to_pylist())


def is_plain_text(text: Any) -> bool:
    """A fast, conservative test that `text` has values, and that they are not numbers or dates."""
    if len(text) == text.null_count:
        return False
    if any_true(pc.match_substring_regex(text, r"^[^A-Za-z]*\d|(?i)inf|∞|true|false")):
        return False
    # These patterns are slow, and matter only if they match half of the cells, so a sample is enough.
    sample = text.take(np.arange(0, len(text), len(text) // SAMPLE_SIZE + 1))
    cells_with_digits = sample.filter(pc.match_substring_regex(sample, r"\p{Nd}"))
    if not len(cells_with_digits):
        return True
    return not any_true(match_pattern(cells_with_digits, f"{patterns.DATE_LIKE}|{patterns.UNSUPPORTED_VALUE}"))


def is_identifier_column(cells: Any, values: Any) -> bool:
    """Returns whether `cells`, whose float `values` are given, are integers with leading zeros or beyond 2⁵³."""
    if not pa.types.is_integer(cells.type) and cells.type != pa.string():
        return False
    first_values = values[:PROBE_SIZE]
    if any_true(pc.not_equal(pc.floor(first_values), first_values)):
        return False
    minimum, maximum = (bound.as_py() or 0 for bound in pc.min_max(values).values())
    has_large_integers = max(-minimum, maximum) >= MAX_EXACT_INTEGER
    if cells.type != pa.string():
        return has_large_integers
    zero_prefixed = cells.filter(pc.and_(pc.starts_with(cells, "0"), pc.greater(pc.binary_length(cells), 1)))
    has_leading_zeros = len(zero_prefixed) > 0 and any_true(match_pattern(zero_prefixed, r"\d+"))
    return (has_large_integers or has_leading_zeros) and all_match(cells, r"-?\d+")


def find_thousands_points(text: Any) -> int | None:
    """Returns the index of the first cell whose point may be a thousands separator, or None.

    That is a cell such as 1.210, in a column that also has one such as 990 and no point that must be decimal.
    """
    for cells in text[:PROBE_SIZE], text:  # the first cells rule out most columns of fractions
        has_point = pc.match_substring(cells, ".")
        if any_true(has_point) and not all_match(cells.filter(has_point), GROUPED_BY_POINT):
            return None
    if any_true(has_point) and any_true(match_pattern(text, THREE_DIGITS)):
        return pc.index(has_point, True).as_py()
    return None


def parse_iso_dates(text: Any) -> Any:
    """Returns timestamps in UTC, or None unless all cells are ISO 8601 dates, all with or all without a time zone."""
    for unit, zone in ("us", None), ("us", "UTC"), ("ns", None), ("ns", "UTC"):
        timestamps = cast_or_none(text, pa.timestamp(unit, zone))
        if timestamps is not None:
            return timestamps.cast(TIMESTAMP, safe=False)
    return None


def restore_large_integers(cells: Any, values: Any) -> Any:
    """Returns the float `values` of `cells`, or int64 values if they are integers that float64 may have rounded."""
    if pa.types.is_floating(cells.type) or not any_true(pc.greater_equal(pc.abs(values), float(MAX_EXACT_INTEGER))):
        return values
    integers = cast_or_none(pc.if_else(values.is_valid(), cells, None), pa.int64())
    return values if integers is None else integers


class TextColumn:
    """A frame's text column, as its distinct strings and each row's index among them.

    A frame has no settings such as a decimal mark or a date order, so only bare numbers and ISO 8601 dates are parsed.
    """

    def __init__(self, series: SeriesReader) -> None:
        values, codes = series.factorize()
        self.description = series.description
        self.indices = pa.array(codes.numpy(), mask=codes.numpy() < 0)
        self.dictionary = clean_text(pa.array(values, pa.large_string()).cast(pa.string()), MISSING_VALUE_TOKENS)

    def infer_kind(self) -> str:
        """Returns NUMBER, DATE or CATEGORY, and raises ValueError for numbers or dates that cannot be parsed."""
        dictionary = self.dictionary
        if is_plain_text(dictionary) or all_match(dictionary, patterns.BOOLEAN):
            return CATEGORY
        numbers = cast_or_none(dictionary, pa.float64())
        if numbers is not None:
            index = find_thousands_points(dictionary)
            if index is not None:
                self._raise_cell_error(index, f"whose point may separate decimals or thousands; {CONVERT_OR_DECLARE}")
            return CATEGORY if is_identifier_column(dictionary, numbers) else NUMBER
        if parse_iso_dates(dictionary) is not None:
            return DATE
        text = dictionary.take(self.indices)
        kind = infer_kind(text)
        if kind == CATEGORY or (kind != DATE and has_low_cardinality(text)):
            return CATEGORY
        self._raise_cell_error(
            self._find_unparsed_value(kind),
            f"in text that looks like {'dates' if kind == DATE else 'quantities or dates'}; only bare numbers and ISO"
            f" 8601 dates are parsed, so {CONVERT_OR_DECLARE}",
        )

    def parse(self, kind: str) -> SeriesReader:
        """Returns the column as numbers or as dates, according to `kind`."""
        if kind == DATE:
            values = parse_iso_dates(self.dictionary)
        else:
            values = cast_or_none(self.dictionary, pa.float64())
            if values is not None:
                values = restore_large_integers(self.dictionary, values)
        if values is None:
            example = self.dictionary[self._find_unparsed_value(kind)].as_py()
            raise ValueError(
                f"{self.description} holds text such as {example!r}, but the model was fitted on {kind}s; convert it."
            )
        return SeriesReader(values.take(self.indices), self.description)

    def _find_unparsed_value(self, kind: str) -> int:
        """Returns the index in `dictionary` of the value to show in an error."""
        is_parsable = match_pattern(self.dictionary, r"\d{4}-\d\d-\d\d.*" if kind == DATE else r"[-+]?\d*\.?\d+")
        index = pc.index(is_parsable, False).as_py()
        return int(index if index >= 0 else pc.index(is_parsable, True).as_py())

    def _raise_cell_error(self, index: int, reason: str) -> NoReturn:
        row = pc.index(self.indices, index).as_py()
        raise ValueError(f"{self.description} has {self.dictionary[index].as_py()!r} at row {row}, {reason}.")
