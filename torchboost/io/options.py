"""The `data.*` settings that control how a file is read. The field names are config keys."""

import codecs
import re
from dataclasses import dataclass
from typing import Any

DATE_ORDERS = "dmy", "mdy", "ymd"
SEPARATOR_ALIASES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ","}
DECIMAL_ALIASES = {"point": ".", "comma": ","}
QUOTE_ALIASES = {"none": "", "double": '"', "single": "'"}
CLASSIFIER_OVERRIDES = "model=adaboost, model=logitboost, or model=gradient_boosting with model.loss=log"


@dataclass(kw_only=True)
class ReadOptions:
    """Settings that resolve ambiguities in a file. A value of None is inferred from the file's content."""

    format: str | None = None
    encoding: str | None = None
    separator: str | None = None
    quote: str | None = None
    sheet: str | None = None
    skip: int | None = None  # the number of lines above the table
    footer: int | None = None  # the number of rows to drop at the end
    header: bool | None = None
    decimal: str | None = None
    date_order: str | None = None
    missing: Any = None  # one missing-value token, or a list of them
    match_case: bool | None = None
    first_index: int | None = None  # of the features in a LIBSVM file

    def normalize_values(self) -> None:
        """Replace aliases such as "comma" with their characters, and raise ValueError for an invalid setting."""
        self.separator = SEPARATOR_ALIASES.get(str(self.separator), self.separator)
        self.decimal = DECIMAL_ALIASES.get(str(self.decimal), self.decimal)
        self.quote = QUOTE_ALIASES.get(str(self.quote), self.quote)
        if self.missing is not None:
            tokens = [variant for token in to_list(self.missing) for variant in get_token_variants(str(token))]
            self.missing = list(dict.fromkeys(tokens))

        for name, is_valid, expected in [
            ("separator", is_delimiter(self.separator), "comma, tab, space or one ASCII character"),
            ("quote", self.quote == "" or is_delimiter(self.quote), "double, single, none or one ASCII character"),
            ("skip", (self.skip or 0) >= 0, "a number of lines"),
            ("footer", (self.footer or 0) >= 0, "a number of rows"),
            ("decimal", self.decimal in (".", ","), "point or comma"),
            ("date_order", self.date_order in DATE_ORDERS, ", ".join(DATE_ORDERS)),
            ("first_index", self.first_index in (0, 1), "0 or 1"),
        ]:
            value = getattr(self, name)
            if value is not None and not is_valid:
                raise ValueError(f"data.{name} is {value!r}; pass {expected}.")
        try:
            "".encode(self.codec)
        except LookupError as error:
            raise ValueError(f"data.encoding is {self.encoding!r}; pass a name such as cp1252 or utf-16.") from error

    @property
    def codec(self) -> str:
        """The Python codec for `encoding`. The one for UTF-8 skips a byte-order mark."""
        name = codecs.lookup(self.encoding or "utf-8").name
        return "utf-8-sig" if name == "utf-8" else name


@dataclass(kw_only=True)
class ColumnRoles:
    """Settings that assign roles to columns. Each is a name or a position; the last three may be lists of them."""

    target: Any = None
    weight: Any = None
    drop: Any = None
    categorical: Any = None
    numeric: Any = None


def get_token_variants(token: str) -> list[str]:
    """Return the strings that a missing-value token matches.

    The same float reads as -999 from a format that stores numbers, and as -999.0 from one that stores text.
    """
    integer = re.fullmatch(r"(-?\d+)(\.0)?", token)
    return [integer[1], f"{integer[1]}.0"] if integer else [token]


def is_delimiter(text: str | None) -> bool:
    """Return whether `text` is a character that Arrow accepts as a separator or as a quote."""
    return text is not None and len(text) == 1 and text.isascii() and text not in "\r\n\0"


def to_list(setting: Any) -> list[Any]:
    """Convert a setting that is None, one value or a sequence of values to a list."""
    if setting is None:
        return []
    return list(setting) if isinstance(setting, list | tuple) else [setting]
