"""A contract's values as SQL that compares exactly with a column."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from datetime import time
from decimal import Decimal, InvalidOperation
from fractions import Fraction

from dataraft_dbt.contracts.model import Value
from dataraft_dbt.contracts.quantities import moment
from dataraft_dbt.errors import ContractError
from dataraft_dbt.sql.dialect import Dialect
from dataraft_dbt.sql.types import FLOATS, NUMBERS, TEXTS, TIMESTAMPS, DataType

_TRUTHS = {"true": "true", "1": "true", "false": "false", "0": "false"}
_FAR = Fraction(10**80)


def number(value: Value) -> Decimal:
    """Read a contract's value as a decimal number, or raise `ContractError`."""
    try:
        found = Decimal(re.sub(r"(?i)^([-+]?)\.inf$", r"\1inf", str(value)))
    except InvalidOperation:
        found = Decimal("nan")
    if found.is_nan() or abs(found.adjusted()) > 400:
        raise ContractError(f"{value!r} is not a number. Write one, such as 1000.5.")
    return found


def exact(value: Value) -> Fraction:
    """Read a number as a fraction. An infinity becomes one that no exact type reaches."""
    found = number(value)
    return Fraction(found) if found.is_finite() else _FAR if found > 0 else -_FAR


def compare(dialect: Dialect, operand: str, kind: DataType, operator: str, value: Value) -> str:
    """Give SQL for `operand <operator> value`, where the operator is `<`, `<=`, `>` or `>=`."""
    scale = _scale(kind)
    if scale is None:
        return f"{operand} {operator} {_literal(dialect, kind, value)}"
    # Engines compare unlike numbers as floats, so move the bound onto the column's own grid.
    rounding: Callable[[Fraction], int] = math.ceil if operator in ("<", ">=") else math.floor
    bound = _decimal(dialect, rounding(exact(value) * 10**scale), scale)
    return f"{operand} {operator} {bound}"


def member(
    dialect: Dialect,
    operand: str,
    kind: DataType,
    listed: tuple[Value | None, ...],
    *,
    is_filter: bool = False,
) -> str:
    """Give SQL that is true where the operand is one of the values, and NULL where it is NULL.

    A filter keeps to `IN`, with which an engine can skip rows unread.
    """
    values = [value for value in listed if value is not None]
    scale = _scale(kind)
    if scale is None:
        texts = [_literal(dialect, kind, value) for value in values]
    else:
        steps = [exact(value) * 10**scale for value in values]
        texts = [
            _decimal(dialect, int(n), scale) for n in steps if n.denominator == 1 and abs(n) < _FAR
        ]
    if texts and is_compared_as_text(kind) and not is_filter:
        return dialect.is_among(operand, texts)
    return f"{operand} in ({', '.join(texts)})" if texts else f"{operand} <> {operand}"


def is_compared_as_text(kind: DataType) -> bool:
    """Say whether a type's values are compared with a contract's by their text."""
    return kind.name in TEXTS or kind.name in ("uuid", "json", "jsonb", "bit")


def _scale(kind: DataType) -> int | None:
    """Give the number of decimal places of an exact numeric type, or None for other types."""
    if kind.name == "decimal":
        return int(kind.parameters[1]) if kind.parameters else None
    return 0 if kind.name in NUMBERS - FLOATS else None


def _decimal(dialect: Dialect, steps: int, scale: int) -> str:
    """Give the SQL literal for `steps` units of the last of `scale` decimal places."""
    if scale < 0:
        return _decimal(dialect, steps * 10**-scale, 0)
    text = format(Decimal(f"{steps}e-{scale}"), "f")
    if len(str(abs(steps))) > 38 and abs(steps) >= 2**128:
        return f"({text}e0)"
    return f"({dialect.number(text)})"


def _literal(dialect: Dialect, kind: DataType, value: Value) -> str:
    """Give the SQL literal for a contract's value as a value of this type."""
    text = str(value).lower() if isinstance(value, bool) else str(value)
    if is_compared_as_text(kind):
        return dialect.literal(text.lower() if kind.name == "uuid" else text)
    if kind.name == "boolean":
        if text.lower() not in _TRUTHS:
            raise ContractError(f"{value!r} is not a boolean. Write true or false.")
        return _TRUTHS[text.lower()]
    if kind.name in NUMBERS:
        text = str(number(value))
    elif kind.name in TIMESTAMPS or kind.name == "date":
        when = moment(text)
        is_a_day = kind.name == "date" and when.time() == time()
        return dialect.literal(when.date()) if is_a_day else dialect.moment(when, kind)
    elif kind.members or kind.name == "blob":
        raise ContractError(f"values can't be compared with a {kind.name}. Write a `check` rule.")
    return f"cast({dialect.literal(text)} as {dialect.type_name(DataType(kind.name))})"
