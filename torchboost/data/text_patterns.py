"""Regular expressions for numbers, dates and times in text. The file readers and the frame reader share them."""

CURRENCY = "$€£¥₹₩₽"
SPACES = " \u00a0\u202f\u2009"


def build_number_pattern(decimal_mark: str | None) -> str:
    """Returns the pattern of a number with this decimal mark. With None, no number may contain a comma."""
    thousands = {".": ",", ",": ".", None: ""}[decimal_mark] + "'’" + SPACES
    integer = rf"\d+|[1-9]\d{{0,2}}(?:[{thousands}]\d{{3}})+"
    point = f"[{decimal_mark or '.'}]"
    if decimal_mark == ".":
        integer += r"|[1-9]\d?(?:,\d\d)+,\d{3}"  # Indian digit grouping: 1,23,456
    digits = rf"(?:(?:{integer})(?:{point}\d*)?|{point}\d+)(?:[eE][+-]?\d+)?|(?i:inf|infinity)|∞"
    prefix = f"[{CURRENCY}][{SPACES}]*"
    suffix = f"(?:[{SPACES}]?[{CURRENCY}%])?"
    signed = rf"(?:[-+−]?(?:{prefix})?|{prefix}[-−])(?:{digits}){suffix}"
    accounting = rf"(?:\((?:{prefix})?|{prefix}\()(?:{digits}){suffix}\)"  # (5) is -5
    zero = f"{prefix}-|-[{SPACES}]*[{CURRENCY}]"  # $ - and - €
    return f"{signed}|{accounting}|{zero}"


DECIMAL_POINT_NUMBER = build_number_pattern(".")
DECIMAL_COMMA_NUMBER = build_number_pattern(",")
# This also matches notations that no parser reads, such as <5, so that they are not mistaken for categories.
NUMBER_LIKE = rf"[(<>~]?(?:{DECIMAL_POINT_NUMBER}|{DECIMAL_COMMA_NUMBER})[-)]?"
BOOLEAN = "(?i:true|false)"

# A time of day or a duration.
TIME = (
    r"(?:(?P<days>-?\d+) days?,? \+?)?(?P<hours>\d+):(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d(?:[.,]\d+)?))?"
    r" ?(?:(?P<half>(?i:am|pm))|Uhr)?"
)
INTEGER_DAYS = r"-?\d+ days?"  # how pandas and R write a column of durations that are all multiples of a day

MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-zA-Z]*"
# Without a day beside it, "Marathon 2015" must not match as a month.
EXACT_MONTH = (
    r"(?i:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?"
    r"|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
MONTH_NUMBER = r"(?:0[1-9]|1[0-2])"
YEAR = r"(?:\d{4}|\d\d)"
FULL_YEAR = r"(?:19|20)\d\d"
DAY = "|".join(
    [
        r"\d{4}[-/.]\d\d?[-/.]\d\d?",
        rf"\d\d?[-/]\d\d?[-/]{YEAR}|\d\d?\. ?\d\d?\. ?\d{{4}}|\d\d\.\d\d\.\d\d",  # 1.2.10 is a version
        rf"\d\d?[-/. ]+{MONTH}[-/., ]+{YEAR}|{MONTH}[-/. ]+\d\d?[-/., ]+{YEAR}|\d\d?{MONTH}\d{{4}}",
        rf"{FULL_YEAR}[-/]{MONTH_NUMBER}|{MONTH_NUMBER}[-/]{FULL_YEAR}|{EXACT_MONTH}[-/. ]+{FULL_YEAR}",  # a month
    ]
)
WEEKDAY = r"(?i:mon|tue|wed|thu|fri|sat|sun)[a-zA-Z]*[., ]+"
DATE_LIKE = rf"(?:{WEEKDAY})?(?P<day>{DAY})(?:[T,: ]+(?P<time>\d\d?(?::\d\d|\.\d\d).*))?"

# Quantities and dates that no parser here reads. The syntax is RE2's, which Python's `re` does not accept.
AMOUNT = rf"[-+−]?\d+(?:[.,'’{SPACES}]\d+)*"
CURRENCY_CODE = r"USD|EUR|GBP|JPY|CNY|INR|CHF|CAD|AUD|NZD|SEK|NOK|DKK|PLN|BRL|MXN|ZAR|Rs\.?|Rp|kr\.?|[A-Z]{0,2}\p{Sc}"
UNIT = r"(?:sq\.? )?[\pL\p{Sc}\p{So}‰][\pL\p{Sc}/²³.]{0,11}"
UNSUPPORTED_VALUE = "|".join(
    [
        rf"-?(?:{CURRENCY_CODE})[{SPACES}]?{AMOUNT}(?:[{SPACES}]?{UNIT})?",  # USD 13.50
        rf"{AMOUNT}[{SPACES}]?{UNIT}",  # 1.5 kg
        r"[-+−]?[^\P{Nd}0-9][\p{Nd}.,．]*",  # digits of another script, or full-width ones
        rf"\pL{{1,3}}[{SPACES}]\d+[.,]\d+",  # pH 7.4
        rf"{EXACT_MONTH}[-/. ']+\d\d?|\d\d?[-/. ]+{EXACT_MONTH}|\d\d?/\d\d?",  # Jan-15 is a day or a month
        rf"{FULL_YEAR}[- ]?[QWM]\d\d?|Q[1-4][-/ ]{YEAR}",  # a quarter or a week
        rf"(?:\pL+[., ]+)?\d\d?(?:\.|st|nd|rd|th)?[- ](?:de )?\pL+[-., ]+(?:de )?{FULL_YEAR}(?:[, ].*)?",  # 1 mars 2024
        rf"(?:{WEEKDAY})?{MONTH} +\d\d?(?:st|nd|rd|th)?[, ].*{FULL_YEAR}.*",  # Mon Jan 15 10:00:00 2024
        rf"(?:\pL{{2,3}}\.|\pL+,) \d\d?[./]\d\d?[./]{YEAR}.*|{FULL_YEAR}\. \d\d?\. \d.*",  # Mi, 31.01.2024
        rf"{FULL_YEAR}(?:[年년].*|\d{{4}}[T ]\d.*|[-/. ]{EXACT_MONTH}\b.*)",  # 2024年1月, 20240115T1000, 2024-Jan-15
        r"\d\d?(?:[:.h]\d\d){1,2} ?(?:\pL{1,4}|[-+]\d\d:?\d\d)|\d+h ?\d+(?:m|min)?(?: ?\d+s)?",  # 8:30 CET, 1h 30m
        r"\d+:\d\d[.,]\d+|-\d+(?::\d\d){1,2}|P(?:\d+D)?T[\d.HMS]+",  # 1:23.4, -0:30, PT1H
    ]
)
