"""Makes text from users' files safe to print in a terminal and to write to a CSV file."""

import re
from collections.abc import Sequence
from typing import Any

from torchboost.data.arrays import join_truncated

MAX_VALUE_LENGTH = 60
MAX_LISTED_VALUES = 20
MAX_NOTICES = 10

# A spreadsheet evaluates a CSV cell that looks like a formula, unless the cell starts with an apostrophe. After a sign
# or an @, only a function call or a link to another program has an effect, so -1 and @name are not escaped.
FORMULA_PATTERN = r"(?s)^(\s*(?:=.|[-+@].*[(|!]))"
FORMULA_REPLACEMENT = r"'\1"


def quote_value(value: Any) -> str:
    """Return the `repr` of `value`, which escapes terminal control characters. A long string is truncated."""
    if isinstance(value, str) and len(value) > MAX_VALUE_LENGTH:
        value = value[:MAX_VALUE_LENGTH] + "..."
    return repr(value)


def quote_values(values: Sequence[Any], max_count: int = MAX_LISTED_VALUES) -> str:
    """Return the first `max_count` values, quoted and comma-separated, followed by the number of omitted values."""
    return join_truncated([quote_value(value) for value in values], max_count)


def truncate_notices(notices: Sequence[str]) -> list[str]:
    """Return the first MAX_NOTICES messages, followed by one that counts the omitted messages."""
    if len(notices) <= MAX_NOTICES:
        return list(notices)
    return [*notices[:MAX_NOTICES], f"and {len(notices) - MAX_NOTICES:,} more notes"]


def escape_formula(cell: Any) -> Any:
    """Prefix `cell` with an apostrophe if it is a string that a spreadsheet would evaluate as a formula."""
    return re.sub(FORMULA_PATTERN, FORMULA_REPLACEMENT, cell) if isinstance(cell, str) else cell
