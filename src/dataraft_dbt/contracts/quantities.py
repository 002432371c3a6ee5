"""Amounts as people write them: `24h`, `1%`, `2024-01-31`."""

from __future__ import annotations

import re
from datetime import datetime, timedelta, timezone
from fractions import Fraction

from msgspec import Struct

from dataraft_dbt.errors import ContractError

AUTO = "auto"
"""The `max_change` that goes by the asset's own history."""

_SECONDS = {
    word: seconds
    for words, seconds in {
        "s sec second seconds": 1,
        "m min minute minutes": 60,
        "h hr hour hours": 3600,
        "d day days": 86400,
        "w week weeks": 7 * 86400,
    }.items()
    for word in words.split()
}
_AMOUNT = r"(\d{1,30}(?:\.\d{1,30})?(?:e[-+]?\d{1,2})?)"
_MOMENT = re.compile(
    r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)"
    r"(?:[T ]+(\d\d?):(\d\d)(?::(\d\d)(?:\.(\d{1,6})0*)?)?)?"
    r" *(?:Z|UTC|([-+])(\d\d):?(\d\d)?)?",
    re.IGNORECASE,
)
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_LOCAL_DATE = re.compile(
    rf"(?:\d\d?[-/.]\d\d?[-/.]|\d\d?\.?[- ]{_MONTH}[- ]|{_MONTH} \d\d?,? )\d\d(?:\d\d)?(?:[T ].*)?",
    re.IGNORECASE,
)
_LOCAL_NUMBER = re.compile(r"[-+\u2212(]?[$€£¥]?\s?\d[\d.,'\u2019\s]*[$€£¥%)]?")


class Allowance(Struct, frozen=True):
    """An upper bound: an amount, or a share of some whole."""

    amount: Fraction
    is_share: bool
    is_exclusive: bool

    def covers(self, part: Fraction | int, whole: Fraction | int) -> bool:
        """Say whether `part` is within the allowance. A share is taken of `whole`."""
        bound = self.amount * abs(Fraction(whole)) / 100 if self.is_share else self.amount
        return part == 0 or (part < bound if self.is_exclusive else part <= bound)


def allowance(value: int | float | str) -> Allowance:
    """Parse an amount such as `10`, `1%` or `<5%`."""
    found = re.fullmatch(rf"(<)? *{_AMOUNT} *(%)?", str(value).strip())
    if not found:
        raise ContractError(f"{value!r} is not an amount. Write a number, or a share such as 1%.")
    return Allowance(Fraction(found[2]), bool(found[3]), bool(found[1]))


def change_limit(value: int | float | str) -> Allowance | None:
    """Parse a `max_change`: an amount, or None for `auto`."""
    try:
        return None if value == AUTO else allowance(value)
    except ContractError:
        advice = f"Write a number, a share such as 1%, or {AUTO}."
        raise ContractError(f"{value!r} is not an amount. {advice}") from None


def duration(value: str | timedelta) -> timedelta:
    """Parse a length of time such as `90m` or `1d 12h`."""
    if isinstance(value, timedelta):
        return value
    text = str(value).strip().lower()
    terms = re.findall(rf"{_AMOUNT} *([a-z]+)", text)
    is_whole = re.fullmatch(rf"(?:{_AMOUNT} *[a-z]+ *)+", text)
    if is_whole and all(unit in _SECONDS for _, unit in terms):
        seconds = sum(float(amount) * _SECONDS[unit] for amount, unit in terms)
        if seconds < 1000 * 365 * 86400:
            return timedelta(seconds=seconds)
    raise ContractError(f"{value!r} is not a length of time. Write it as 90m, 24h, 7d or 2w.")


def moment(text: str) -> datetime:
    """Parse a date or timestamp with the year first, as UTC unless it has an offset."""
    try:
        if found := _MOMENT.fullmatch(text.strip()):
            year, month, day, hour, minute, second = (int(n or 0) for n in found.groups()[:6])
            micros = int((found[7] or "").ljust(6, "0"))
            offset = timedelta(hours=int(found[9] or 0), minutes=int(found[10] or 0))
            local = datetime(year, month, day, hour, minute, second, micros, timezone.utc)
            return local + offset if found[8] == "-" else local - offset
    except (ValueError, OverflowError):
        pass
    raise ContractError(
        f"{text!r} is not a date with the year first. Write 2024-01-31 or 2024-01-31 08:00:00."
    )


def local_spelling(text: str) -> str | None:
    """Give advice if a text is a date or number that countries read differently, or else None."""
    text = text.strip()
    if _MOMENT.fullmatch(text) or re.fullmatch(r"[-+]?\d+\.?\d*", text):
        return None
    if _LOCAL_DATE.fullmatch(text):
        return "Write a date with the year first: 2024-01-31."
    if _LOCAL_NUMBER.fullmatch(text):
        return "Write a number with no separator or unit: 1500.5."
    return None


def spoken(span: timedelta) -> str:
    """Word a length of time roughly, as `3d` or `5h`."""
    seconds = max(span.total_seconds(), 0)
    unit = next((unit for unit in "dhm" if seconds >= 2 * _SECONDS[unit]), "s")
    return f"{int(seconds // _SECONDS[unit])}{unit}"
