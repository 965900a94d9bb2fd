"""Find the dates and the times of day in English or Chinese text."""

import re

from tokenbook.evaluation.values.matching import Value, ascii_lower, blank
from tokenbook.evaluation.values.numerals import read_number

_MONTHS = "January February March April May June July August September October November December"
_MONTH_NUMBERS = {
    spelling: number
    for number, name in enumerate(_MONTHS.split(), 1)
    for spelling in (name, name[:3], name.replace("tember", "t"), name.upper())
}
_MONTH = rf"\b(?P<m>{'|'.join(_MONTH_NUMBERS)})\b"
_NTH = r"(?i:\b(?:(?:twenty|thirty)[- ])?(?:first|second|third|(?:f|s|e|ni|t[ewh])[a-z]+th)\b)"
_DAY, _YEAR = rf"(?P<d>\d\d?(?:st|nd|rd|th)?|{_NTH})", r"(?P<y>\d{4})"
_N = r"(?:\d\d?|[零一二两三四五六七八九十廿]{1,3})"
_HAN_YEAR = r"(?P<y>\d{4}|[〇零一二三四五六七八九]{4}) ?年 ?"
_PERIOD = "(?P<period>凌晨|早上|上午|中午|下午|傍晚|晚上) ?"
_MINUTES = rf"[点點时時](?:(?P<half>半)|(?P<min>{_N})分?|[钟鐘整])"
_PATTERNS = [
    re.compile(rf"(?<!\d){pattern}(?!(?<=\d)(?:\d|[.,]\d{{3}}(?!\d)))", re.ASCII)
    for pattern in (
        rf"{_YEAR}[-/.](?P<m>\d\d?)[-/.](?P<d>\d\d?)",
        rf"(?:{_HAN_YEAR})?(?P<m>{_N}) ?月 ?(?P<d>{_N}) ?[日号號]",
        rf"(?:{_HAN_YEAR})?(?P<m>{_N}) ?月份?",
        rf"{_DAY}\s(?:of\s)?{_MONTH}(?:\.?,?\s{_YEAR})?",
        rf"{_MONTH}\.?\s(?:the )?{_DAY}(?:,?\s?{_YEAR})?",
        rf"{_MONTH}\.?,?\s{_YEAR}",
        r"(?<![:.])(?P<h>\d\d?|(?i:\b(?:one|two|three|four|five|six|seven|eight|nine|ten|eleven"
        r"|twelve)))(?:[:.](?P<min>\d\d))? ?(?P<period>(?i:[ap]\.m\.|[ap]m\b|o'clock))",
        rf"(?<!:)(?:{_PERIOD})?(?P<h>\d\d?):(?P<min>\d\d)(?!:\d)",
        r"\b(?P<h>(?P<period>noon|midday|midnight))\b",
        rf"{_PERIOD}(?P<h>{_N}) ?(?:{_MINUTES}|[点點时時])",
        rf"(?P<h>{_N})(?=[点點](?:[半钟鐘整]|{_N}分(?![钟鐘之]))){_MINUTES}",
    )
]


def find_dates(text: str) -> list[Value]:
    """Every date and time of day of a normalized text."""
    found: list[Value] = []
    for pattern in _PATTERNS:
        read = _time if "h" in pattern.groupindex else _date
        dates = [date for match in pattern.finditer(text) if (date := read(match))]
        found, text = found + dates, blank(text, dates) if dates else text
    return found


def _part(match: re.Match[str], name: str) -> int | None:
    written = match.groupdict().get(name) or ""
    number = read_number(ascii_lower(written), 0)
    return int(number.size) if number and number.size is not None else _MONTH_NUMBERS.get(written)


def _date(match: re.Match[str]) -> Value | None:
    year, month, day = (_part(match, name) for name in "ymd")
    if not month or month > 12 or (day is None and match.groupdict().get("d")):
        return None
    vaguer = [("date", *date) for date in [(year, month, None), (None, month, day)]]
    vaguer.append(("date", None, month, None))
    return Value(*match.span(), (("date", year, month, day),), (*vaguer, ("number", year)))


def _time(match: re.Match[str]) -> Value | None:
    hour, period = _part(match, "h"), (match.groupdict().get("period") or "").lower()
    if period in ("noon", "midday", "midnight"):
        hour, period = 12, "am" if period == "midnight" else "pm"
    minute = 30 if match.groupdict().get("half") else _part(match, "min") or 0
    if hour is None:
        return None
    if not period and match["h"].startswith("0"):  # 09:00 is by the 24-hour clock
        period = "am"
    if period in ("", "o'clock"):  # it may be in either half of the day
        return Value(*match.span(), (("time", hour, minute),))
    late = period[0] in "p下傍晚" or (period == "中午" and hour != 11)
    exact = hour % 12 + 12 * late if hour <= 12 else hour
    meanings = [("time", exact, minute, "exact")] + [("time", exact, minute)] * (exact > 12)
    return Value(*match.span(), tuple(meanings), (("time", hour, minute),))
