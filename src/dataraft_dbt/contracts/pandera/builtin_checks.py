"""pandera's built-in checks as limits, and the SQL types on which those mean the same."""

from __future__ import annotations

import enum
import math
import re
from datetime import date, datetime
from decimal import Decimal
from typing import Any

from msgspec import Struct
from pandera.api.function_dispatch import Dispatcher

from dataraft_dbt.contracts.model import Length
from dataraft_dbt.contracts.pandera.patterns import as_search, escape
from dataraft_dbt.sql.types import FLOATS, INTEGERS, NUMBERS, TEXTS, TIMESTAMP_DIGITS

_BOUNDS = {
    "greater_than": "above",
    "greater_than_or_equal_to": "min",
    "less_than": "below",
    "less_than_or_equal_to": "max",
}
_LISTS = {"isin": "values", "notin": "excluded", "unique_values_eq": "values"}
_EQUALITIES = {"equal_to": "values", "not_equal_to": "excluded"}
_ON_TEXT = ("str_matches", "str_contains", "str_startswith", "str_endswith", "str_length")
BUILT_INS = (*_BOUNDS, "in_range", *_LISTS, *_EQUALITIES, *_ON_TEXT)

_NAIVE = frozenset({*TIMESTAMP_DIGITS, "date"})
_PLAIN_MOMENT = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d:\d\d(\.\d{1,6})?)?")


class Translation(Struct, frozen=True):
    """A pandera check as keys of `Limits`, and the column `types` on which both mean the same."""

    limits: dict[str, Any]
    types: frozenset[str]


def builtin_name(check: Any) -> str | None:
    """Name the built-in check that this is, or give None for a user's code of any name.

    pandera has no public way to tell the two apart.
    """
    return check._check_fn.__name__ if isinstance(check._check_fn, Dispatcher) else None


def translate(check: Any, flavour: str, sql_type: str | None) -> Translation | None:
    """Express a built-in check as limits, or give None if only pandera can run it."""
    kind, arguments = builtin_name(check), check._check_kwargs
    if kind is None or check.element_wise:
        return None
    if kind in _ON_TEXT:
        limits = _text_limits(kind, arguments, flavour)
        return None if None in limits.values() else Translation(limits, TEXTS)

    def plain(value: Any) -> Any:
        if isinstance(value, enum.Enum) and isinstance(value, str | int):
            return value.value
        if type(value).__module__ == "numpy" and getattr(value, "dtype", "") != "float32":
            is_scalar = not value.shape and value.dtype.kind in "biufU"
            return value.item() if is_scalar else value
        # Python compares a decimal with a float's binary value: 0.10 is less than 0.1.
        is_decimal = flavour == "pandas" and (sql_type or "").startswith("decimal")
        return Decimal(value) if is_decimal and isinstance(value, float) else value

    if kind == "in_range":
        low = "min" if arguments["include_min"] else "above"
        high = "max" if arguments["include_max"] else "below"
        limits = {low: plain(arguments["min_value"]), high: plain(arguments["max_value"])}
        values = list(limits.values())
    else:
        (argument,) = arguments.values()
        listed = argument if kind in _LISTS else [argument]
        is_skipped = kind in ("isin", "notin") and check.ignore_na
        values = [plain(value) for value in listed if not (value is None and is_skipped)]
        key = (_BOUNDS | _LISTS | _EQUALITIES)[kind]
        limits = {key: values[0] if kind in _BOUNDS else frozenset(_hashable(values))}
    types = NUMBERS | TEXTS | _NAIVE | {"boolean", "timestamptz"}
    for value in values:
        types &= _comparable(value, flavour, is_listed=kind in _LISTS)
    if kind in _BOUNDS or kind == "in_range":
        types -= {"enum"}  # ordered by its labels' positions
    return Translation(limits, types) if types else None


def _hashable(values: list[Any]) -> list[Any]:
    """Keep the values that can be put in a set."""
    return [value for value in values if value.__hash__ is not None]


def _text_limits(kind: str, arguments: dict[str, Any], flavour: str) -> dict[str, Any]:
    """Express one of pandera's string checks as limits. A limit is None if that isn't exact."""
    if kind == "str_length":
        exact = arguments.get("exact_value")
        ends = [arguments.get(k) if exact is None else exact for k in ("min_value", "max_value")]
        are_whole = all(isinstance(end, int | None) for end in ends)
        return {"length": Length(min=ends[0], max=ends[1]) if are_whole else None}
    if "pattern" in arguments:
        from_start = kind == "str_matches"
        return {"search": as_search(arguments["pattern"], flavour, from_start=from_start)}
    if not isinstance(text := arguments["string"], str):
        return {"search": None}
    return {"search": f"^{escape(text)}" if kind == "str_startswith" else f"{escape(text)}$"}


def _comparable(value: Any, flavour: str, *, is_listed: bool) -> frozenset[str]:
    """Name the types on which SQL and the data frame compare with this value alike."""
    if isinstance(value, bool):
        return frozenset({"boolean"})
    if isinstance(value, int):
        return NUMBERS - FLOATS if abs(value) > 2**53 else NUMBERS - _widened(value, is_listed)
    if isinstance(value, float) and not math.isnan(value):
        is_inexact = flavour == "pandas" and Decimal(value) != Decimal(repr(value))
        return NUMBERS - _widened(value, is_listed) - ({"decimal"} if is_inexact else set())
    if isinstance(value, Decimal) and not value.is_nan():
        return INTEGERS | {"decimal"}
    if isinstance(value, str) and "\0" not in value:
        is_parsed = flavour == "pandas" and not is_listed and _PLAIN_MOMENT.fullmatch(value)
        return TEXTS | _NAIVE if is_parsed else TEXTS
    if isinstance(value, datetime):
        if getattr(value, "nanosecond", 0):  # true of NaT too
            return frozenset()
        return frozenset({"timestamptz"}) if value.tzinfo else _NAIVE
    return frozenset({"date"} if isinstance(value, date) else ())


def _widened(value: float, is_listed: bool) -> set[str]:
    """Give `real` if a listed number may miss a 32-bit column's value, as 0.1 does once widened."""
    return {"real"} if is_listed and not (math.frexp(value)[0] * 2**24).is_integer() else set()
