"""Dates, times and names as callers give them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from datetime import date, datetime, timedelta, timezone
from typing import Any

from dataraft_dbt.contracts.quantities import duration, moment
from dataraft_dbt.errors import ConfigError, ContractError

MAX_NAME = 100
MAX_TEXT = 2000


def as_date(value: date | str | None) -> date | None:
    """Parse a date as it is written. A time zone's offset after it doesn't move it."""
    if value is None:
        return None
    if isinstance(value, date):
        return date(value.year, value.month, value.day)
    as_time(value)
    return as_time(re.split(r"(?i)[T ]", str(value).strip())[0]).date()


def as_time(value: date | str) -> datetime:
    """Parse a time, and give it in UTC. One without a zone is taken to be in UTC."""
    text = value.isoformat() if isinstance(value, date) else str(value)
    try:
        return moment(text).astimezone(timezone.utc)
    except ContractError as error:
        raise ConfigError(str(error)) from None


def as_span(value: timedelta | str) -> timedelta:
    """Parse a duration such as `24h`, or raise `ConfigError`."""
    try:
        return duration(value)
    except ContractError as error:
        raise ConfigError(str(error)) from None


def as_age(value: timedelta | str) -> timedelta:
    """Parse the age past which releases are pruned. Refuse months, years and the ambiguous `m`."""
    if isinstance(value, str) and re.search(r"(?i)\d *(m|mo|months?|y|years?)\b", value):
        raise ConfigError(
            f"The age {value!r} is unclear. Write months and years in days, as 180d, and minutes "
            "as 90min."
        )
    return as_span(value)


def as_name(what: str, value: Any, longest: int = MAX_NAME) -> str:
    """Check that a name is printable and not too long, and return it. Errors call it `what`."""
    if not isinstance(value, str) or not value.strip() or len(value) > longest:
        raise ConfigError(f"{what} must be text of 1 to {longest} characters.")
    if not value.isprintable() or value != value.strip():
        raise ConfigError(f"{what} can't hold control characters, or start or end with a space.")
    return value


def refuse_blanks(given: Mapping[str, object]) -> None:
    """Raise for an argument that is empty text, which comes from a variable that nobody set."""
    for name, value in given.items():
        items = value if isinstance(value, list | tuple) else [value]
        if any(isinstance(item, str) and not item.strip() for item in items):
            raise ConfigError(f"`{name}` has a blank value. Give one, or leave it out.")


def require_booleans(given: Mapping[str, object]) -> None:
    """Raise for a switch that is not True, False or None: the text "false" would turn it on."""
    for name, value in given.items():
        if value not in (True, False, None):
            raise ConfigError(f"`{name}` must be True or False, and not text.")


def as_reason(what: str, value: Any) -> str:
    """Check a reason, and give it on one line. Zero-width joiners, as in emoji, are allowed."""
    text = " ".join(value.split()) if isinstance(value, str) else value
    as_name(what, re.sub("[\u200c\u200d]", "", text) if isinstance(text, str) else text, MAX_TEXT)
    return str(text)
