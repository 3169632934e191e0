"""Parses text as dates, which become timestamps in UTC, and as times of day or durations, which become seconds.

ISO 8601 dates do not reach this module, since Arrow parses them directly. The date order is "dmy", "mdy" or "ymd".
"""

from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from torchboost.data.text import any_true, match_pattern
from torchboost.data.text_inference import TIMESTAMP
from torchboost.data.text_patterns import DATE_LIKE, INTEGER_DAYS, TIME, WEEKDAY
from torchboost.io.columns import THREE_PART_TIME, TWO_PART_TIME, ArrowArray, Column, find_unparsed
from torchboost.io.formats.source import connect_duckdb

# Each entry is a pattern and its replacement. Applied in order, they produce the syntax that PARSE_QUERY accepts.
DAY_SUBSTITUTIONS = [
    (r"^(\d+)([a-zA-Z]+)", r"\1 \2 "),
    ("[-/., ]+", " "),
    ("(?i)sept ", "Sep "),
    (r"^(\d{4} \d\d)$", r"\1 1"),  # a date without a day is the first day of its month
    (r"^(\d\d) (\d{4})$", r"\2 \1 1"),
    (r"^([a-zA-Z]+ \d{4})$", r"1 \1"),
]
TIME_SUBSTITUTIONS = [
    (" Uhr$", ""),
    (r"^(\d+)\.(\d\d)\.", r"\1:\2:"),
    (r"^(\d+)\.(\d\d)", r"\1:\2"),
    (r"(:\d\d),(\d)", r"\1.\2"),
    (r"(?i) *([ap]m)$", r" \1"),
    (r" +([-+]\d)", r"\1"),
    (r"^(\d\d?:\d\d)(Z|[-+].*)$", r"\1:00\2"),
]
NUMERIC_FORMATS = {"dmy": ["%d %m %y", "%d %m %Y"], "mdy": ["%m %d %y", "%m %d %Y"], "ymd": ["%y %m %d"]}
MONTH_NAME_FORMATS = ["%d %b %y", "%d %b %Y", "%d %B %y", "%d %B %Y", "%b %d %y", "%b %d %Y", "%B %d %y", "%B %d %Y"]
PARSE_QUERY = r"""
    SELECT TRY_CAST(
        strftime(
            CASE WHEN regexp_matches(day, '^\d{4}') THEN try_strptime(day, '%Y %m %d') ELSE try_strptime(day, ?) END,
            '%Y-%m-%d '
        ) || coalesce(
            strftime(try_strptime(time, ['%I:%M %p', '%I:%M:%S %p', '%I:%M:%S.%n %p']), '%H:%M:%S.%f'),
            nullif(time, ''),
            '0:00'
        ) AS TIMESTAMPTZ
    ) FROM parts
"""
# strptime maps the two-digit years 40 to 68 to this century, but in data they are more often birth years in the last.
MIN_AMBIGUOUS_YEAR = 2040
SECONDS_PER_FIELD = {"days": 86_400, "hours": 3600, "minutes": 60, "seconds": 1}


def parse_formatted_dates(
    column: Column, text: ArrowArray, order: str | None, default_order: str | None, hint: str
) -> tuple[ArrowArray, str | None]:
    """Parse `text`, the cleaned cells of `column`. Return the timestamps, and the date order if they depend on it.

    If `order` is None, it is the order under which the most cells parse, and `default_order` breaks a tie. Raises
    ValueError for an ambiguous date such as 01/02/2024, and with `hint` as the last suggested fix for an invalid one.
    """
    depends_on_order = any_true(match_pattern(text, rf"(?:{WEEKDAY})?\d\d?[-/.] ?\d.*"))
    if order:
        candidates = [order]
    elif depends_on_order:
        candidates = list(NUMERIC_FORMATS)
    else:
        candidates = ["dmy"]
    unique_text = text.unique()
    indices = pc.index_in(text, unique_text)
    results = {candidate: parse_with_order(unique_text, candidate).take(indices) for candidate in candidates}
    min_null_count = min(result.null_count for result in results.values())
    best_orders = [candidate for candidate in candidates if results[candidate].null_count == min_null_count]
    column.reject_rows(
        find_unparsed(text, results[best_orders[0]]),
        f"which is not a date in the column's format; correct it, set data.date_order, list it in data.missing, {hint}",
    )

    if default_order in best_orders:
        best_orders = [default_order]
    timestamps = results[best_orders[0]]
    if len(best_orders) > 1:
        differs = reduce(pc.or_, (pc.not_equal(timestamps, results[other]) for other in best_orders[1:]))
        column.reject_rows(differs, f"which is an ambiguous date; set data.date_order to {' or '.join(best_orders)}")
    reject_ambiguous_centuries(column, text, timestamps, hint)
    return timestamps, best_orders[0] if depends_on_order and len(best_orders) == 1 else None


def reject_ambiguous_centuries(column: Column, text: ArrowArray, timestamps: ArrowArray, hint: str) -> None:
    is_late = pc.greater_equal(pc.year(timestamps), MIN_AMBIGUOUS_YEAR)
    if any_true(is_late):
        has_full_year = match_pattern(split_day_and_time(text)["day"], r".*\d{4}.*")
        reason = f"whose century is ambiguous; save the years with four digits, {hint}"
        column.reject_rows(pc.and_not(is_late, has_full_year), reason)


def split_day_and_time(text: ArrowArray) -> pa.Table:
    """Return a table with the columns "day" and "time", in the syntax that PARSE_QUERY accepts."""
    groups = pc.extract_regex(text, f"^{DATE_LIKE}$")
    parts = {}
    for name, substitutions in ("day", DAY_SUBSTITUTIONS), ("time", TIME_SUBSTITUTIONS):
        part = pc.struct_field(groups, name)
        for pattern, replacement in substitutions:
            part = pc.replace_substring_regex(part, pattern, replacement)
        parts[name] = part
    return pa.table(parts)


def parse_with_order(text: ArrowArray, order: str) -> ArrowArray:
    """Return the timestamps of `text` under the date `order`, with null for a cell that does not parse."""
    with connect_duckdb() as connection:
        connection.register("parts", split_day_and_time(text))
        result = connection.sql(PARSE_QUERY, params=[NUMERIC_FORMATS[order] + MONTH_NAME_FORMATS])
        return result.to_arrow_table()[0].cast(TIMESTAMP)


def parse_times(column: Column, text: ArrowArray, hint: str) -> tuple[ArrowArray, str]:
    """Parse `text`, the cleaned cells of `column`, as times of day or durations. Return seconds and the time format.

    Raises ValueError, with `hint` as the last suggested fix, for an invalid cell or a mix of h:mm and h:mm:ss.
    """
    text = pc.replace_substring_regex(text, f"^({INTEGER_DAYS})$", r"\1 0:00:00")
    column.reject_rows(
        pc.invert(match_pattern(text, TIME)), f"which is not a time, as other cells are; correct it, {hint}"
    )
    groups = pc.extract_regex(text, f"^{TIME}$")
    has_two_parts = pc.equal(pc.struct_field(groups, "seconds"), "")
    if any_true(pc.invert(has_two_parts)):
        column.reject_rows(has_two_parts, f"which may be hours or minutes; write it as h:mm:ss like the others, {hint}")

    fields = {}
    for name in SECONDS_PER_FIELD:
        digits = pc.replace_substring(pc.struct_field(groups, name), ",", ".")
        fields[name] = np.asarray(pc.utf8_lpad(digits, 1, "0").cast(pa.float64()))  # an absent field is 0
    meridiem = pc.utf8_lower(pc.struct_field(groups, "half")).fill_null("")
    is_am = np.asarray(pc.equal(meridiem, "am"))
    is_pm = np.asarray(pc.equal(meridiem, "pm"))
    fields["hours"] = np.where(is_am | is_pm, fields["hours"] % 12 + 12 * is_pm, fields["hours"])
    seconds = sum(fields[name] * factor for name, factor in SECONDS_PER_FIELD.items())
    time_format = TWO_PART_TIME if any_true(has_two_parts) else THREE_PART_TIME
    return pa.chunked_array([pa.array(seconds, from_pandas=True)]), time_format
