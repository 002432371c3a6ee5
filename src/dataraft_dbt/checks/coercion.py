"""`coerce`: a column of another type than declared, judged as if it had been converted."""

from __future__ import annotations

from collections.abc import Sequence
from decimal import Decimal

from msgspec import Struct

from dataraft_dbt.checks.limits import ColumnConditions
from dataraft_dbt.checks.literals import is_compared_as_text
from dataraft_dbt.sql.dialect import Dialect
from dataraft_dbt.sql.type_widening import widens
from dataraft_dbt.sql.types import (
    FLOATS,
    INTEGER_RANGES,
    INTEGERS,
    NUMBERS,
    TIMESTAMPS,
    DataType,
    Field,
    second_digits,
)

_MOMENTS = TIMESTAMPS | {"date"}
_NANOSECOND_RANGE = {"min": "1677-09-21 00:12:44", "max": "2262-04-11 23:47:16"}
_LARGEST_REAL = "3.4028234e38"


class Coercion(Struct, frozen=True):
    """How a column converts to its declared type.

    `changes` are the SQL conditions under which a row's value would not survive the conversion.

    Where limits would judge the converted value otherwise than the stored one, it is `value`, of
    the type `kind`.
    """

    changes: Sequence[str] = ()
    value: str | None = None
    kind: DataType | None = None


def coercion(
    dialect: Dialect, field: Field, declared: Sequence[DataType], nan: str
) -> Coercion | None:
    """Find how a column converts to a declared type.

    Gives None if it has one of those types already, or converts to none of them.
    """
    if any(dialect.has_type(field, kind) for kind in declared):
        return None
    stored = ColumnConditions(dialect, field, nan)
    return next(filter(None, (_to(dialect, stored, field, kind) for kind in declared)), None)


def _to(dialect: Dialect, stored: ColumnConditions, field: Field, to: DataType) -> Coercion | None:
    """Give the conversion of a column to one type, or None if there is none."""
    column, kind = dialect.quote(field.name), field.data_type
    if kind.name in NUMBERS and to.name in (*NUMBERS, "integer"):
        if to.name in FLOATS:
            return _to_float(dialect, column, kind, to)
        return Coercion() if widens(kind, to) else _to_exact(dialect, stored, column, kind, to)
    if kind.name in _MOMENTS and to.name in _MOMENTS:
        return _to_moment(dialect, stored, column, kind, to)
    if kind.name in INTEGERS and to.name == "boolean":
        return Coercion([stored.breaks("values", (0, 1))], f"({column} <> 0)", to)
    if kind.name == "boolean" and to.name in (*INTEGERS, *FLOATS, "integer", "number"):
        as_number = f"(case when {column} then 1 when not {column} then 0 end)"
        return Coercion((), as_number, DataType("int"))
    # These types have one spelling. A float or a timestamp has several.
    is_spelt_alike = kind.name in (*INTEGERS, "date") or is_compared_as_text(kind)
    if is_spelt_alike and to in (DataType("string"), DataType("varchar")):
        return Coercion((), f"({dialect.text(column, kind)})", DataType("varchar"))
    return Coercion() if widens(kind, to) else None


def _to_float(dialect: Dialect, column: str, kind: DataType, to: DataType) -> Coercion:
    """Give the conversion of a number to a float. Rounding to the nearest float is no change."""
    double = dialect.type_name(DataType("double"))
    wide = f"cast({column} as {double})"
    if to.name == "double":
        return Coercion((), wide, to) if kind.name == "real" else Coercion()
    overflows = f"(abs({wide}) > {_LARGEST_REAL} and abs({wide}) < cast('Infinity' as {double}))"
    narrow = dialect.cast(wide, DataType("real"))
    return Coercion([overflows], f"(case when not {overflows} then {narrow} end)", to)


def _to_exact(
    dialect: Dialect, stored: ColumnConditions, column: str, kind: DataType, to: DataType
) -> Coercion:
    """Give the conversion of a number to an integer or a decimal, which it must fit exactly."""
    scale, outside = 0, []
    if to.name == "decimal":
        if not to.parameters:
            return Coercion()
        digits, scale = map(int, to.parameters[:2])
        end = f"1e{digits - scale}"
        outside = [stored.breaks("above", f"-{end}"), stored.breaks("below", end)]
    elif to.name in INTEGER_RANGES:
        low, high = INTEGER_RANGES[to.name]
        outside = [stored.breaks("min", low), stored.breaks("below", high + 1)]
    is_whole = kind.name in INTEGERS and scale >= 0
    between = [] if is_whole else [stored.breaks("multiple_of", Decimal(f"1e{-scale}"))]
    if to.name != "decimal" or kind.name not in FLOATS:
        return Coercion([*outside, *between])
    unfit = " or ".join([dialect.is_nan(column), *outside])
    value = f"(case when not ({unfit}) then {dialect.cast(column, to)} end)"
    return Coercion([*outside, *between], value, to)


def _to_moment(
    dialect: Dialect, stored: ColumnConditions, column: str, kind: DataType, to: DataType
) -> Coercion | None:
    """Give the conversion between dates and timestamps. A time without a zone is in UTC."""
    if to.name == "date":
        is_naive = kind.name != "timestamptz"
        return Coercion([f"cast({column} as date) <> {column}"]) if is_naive else None
    if to.name == "timestamp_ns":
        return Coercion([stored.breaks(key, end) for key, end in _NANOSECOND_RANGE.items()])
    if kind.name == "date" or second_digits(kind) <= second_digits(to):
        return Coercion()
    cut = {
        0: dialect.truncated(column, "second"),
        3: dialect.truncated(column, "millisecond"),
        6: dialect.cast(column, DataType("timestamp", ("6",))),
    }.get(second_digits(to))
    return Coercion([f"{cut} <> {column}"]) if cut else None
