"""Cleans Arrow arrays of strings, and matches them to patterns and to known categories.

Arrow is slow to import, so this module is imported only once there is text.
"""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

SPREADSHEET_ERRORS = ["#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!"]
# The strings that denote a missing value in any column, and the longer list for a column of numbers or dates.
MISSING_CATEGORY_TOKENS = ["?", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "<NA>", "\\N", *SPREADSHEET_ERRORS]
MISSING_VALUE_TOKENS = [
    *MISSING_CATEGORY_TOKENS,
    "na",
    "Na",
    "N/a",
    "n.a.",
    "NAN",
    "Null",
    "None",
    "none",
    "NONE",
    "NaT",
]
PADDING = " \t\r\n\0\u00a0\u200b\u3000\ufeff"
NULL_TEXT = pa.scalar(None, pa.string())
PROBE_SIZE = 64  # a cast or match that fails is slow, so it is tried on this many cells first


def clean_text(text: Any, missing_tokens: list[str]) -> Any:
    """Strips padding, and replaces empty strings and `missing_tokens` with nulls."""
    text = pc.utf8_trim(text, PADDING)
    is_missing = pc.is_in(text, pa.array(["", *missing_tokens]))
    return pc.if_else(is_missing, NULL_TEXT, text) if any_true(is_missing) else text


def cast_or_none(text: Any, arrow_type: Any) -> Any:
    """Casts `text` to `arrow_type`, or returns None if any cell is invalid."""
    try:
        text[:PROBE_SIZE].cast(arrow_type)
        return text.cast(arrow_type)
    except pa.ArrowInvalid:
        return None


def match_pattern(text: Any, pattern: str) -> Any:
    """Returns a mask of the cells that match the RE2 `pattern` in full. It is null for null cells."""
    return pc.match_substring_regex(text, f"^(?:{pattern})$")


def any_true(mask: Any) -> bool:
    return bool(pc.any(mask).as_py())


def count_true(mask: Any) -> int:
    return int(pc.sum(mask).as_py() or 0)


def majority_match(text: Any, pattern: str) -> bool:
    """Returns whether at least half of the non-null cells, or half of the distinct values, match `pattern`."""
    value_counts = pc.value_counts(text.drop_null())
    is_match = match_pattern(value_counts.field("values"), pattern)
    if not any_true(is_match):
        return False
    if 2 * count_true(is_match) >= len(is_match):
        return True
    counts = value_counts.field("counts")
    return 2 * pc.sum(counts.filter(is_match)).as_py() >= pc.sum(counts).as_py()


def normalize_spelling(values: Any) -> Any:
    """Returns keys that are equal for strings that differ only in case, width, a final period or a final ".0"."""
    values = pc.utf8_lower(pc.utf8_normalize(values, "NFKC"))
    return pc.replace_substring_regex(values, r"^(-?\d+)\.0+$|([^.])\.$", r"\1\2")


def normalize_notation(values: Any) -> Any:
    """Returns `normalize_spelling` keys that are also equal for notations of a number: 7 and 007; 1, +1 and true."""
    values = normalize_spelling(values)
    for pattern, replacement in (
        (r"^\+?0*(\d+)$", r"\1"),
        (r"^(-?\d+)[.,](\d*?)0*$", r"\1.\2"),
        ("^true$", "1"),
        ("^false$", "0"),
    ):
        values = pc.replace_substring_regex(values, pattern, replacement)
    return pc.utf8_rtrim(values, ".")


def normalize_categories(categories: Any) -> Any:
    """Returns category names without padding and in NFC form, as the cells of a file are after cleaning."""
    return pc.utf8_normalize(pc.utf8_trim(categories, PADDING), "NFC")


def match_categories(
    categories: Any, raw_values: Any, clean_values: Any, missing_tokens: list[str], match_case: bool | None
) -> Any:
    """Returns the index in `categories` of each value of a file's column, or null if it matches none.

    A file loses the dtype of its values, so the first of these comparisons that succeeds decides: the raw text, the
    clean text, the `normalize_notation` keys (unless `match_case`), and the instant that an ISO 8601 date denotes.

    Args:
        categories: The known category names, as an Arrow array of strings.
        raw_values: The column's distinct values as the file has them.
        clean_values: The same values after `clean_text`, in NFC form.
        missing_tokens: The strings that denote a missing value, and so never match as raw text.
        match_case: Whether to skip the comparison of the `normalize_notation` keys.
    """

    def has_unmatched(indices: Any) -> bool:
        return any_true(pc.and_(clean_values.is_valid(), indices.is_null()))

    clean_categories = normalize_categories(categories)
    is_missing = pc.is_in(raw_values, pa.array(missing_tokens, pa.string()))
    indices = pc.if_else(is_missing, None, pc.index_in(raw_values, categories))
    indices = pc.coalesce(indices, pc.index_in(clean_values, clean_categories))
    if not match_case and has_unmatched(indices):
        keys = normalize_notation(clean_values)
        indices = pc.coalesce(indices, pc.index_in(keys, normalize_notation(clean_categories), skip_nulls=True))
    if not has_unmatched(indices):
        return indices
    value_seconds = parse_epoch_seconds(clean_values)
    if value_seconds is None:
        return indices
    category_seconds = parse_epoch_seconds(clean_categories)
    if category_seconds is None:  # a model that was fitted on a frame names a date by its seconds since 1970
        category_seconds = cast_or_none(clean_categories, pa.float64())
    if category_seconds is None:
        return indices
    return pc.coalesce(indices, pc.index_in(value_seconds, category_seconds))


def parse_epoch_seconds(values: Any) -> Any:
    """Returns the seconds since 1970 of each value, or None unless all are ISO 8601 dates."""
    for zone in None, "UTC":
        timestamps = cast_or_none(values, pa.timestamp("us", zone))
        if timestamps is not None:
            return pc.divide(timestamps.cast(pa.int64()).cast(pa.float64(), safe=False), 1e6)
    return None
