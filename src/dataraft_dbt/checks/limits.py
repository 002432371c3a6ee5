"""The limits on a column's values, each as the condition under which a row fails."""

from __future__ import annotations

from typing import Any

from dataraft_dbt.checks.literals import compare, exact, is_compared_as_text, member, number
from dataraft_dbt.contracts.model import Length
from dataraft_dbt.errors import ContractError
from dataraft_dbt.sql.dialect import Dialect
from dataraft_dbt.sql.patterns import whole_match
from dataraft_dbt.sql.types import FLOATS, NUMBERS, DataType, Field

_FAILS_IF = {"min": "<", "max": ">", "above": "<=", "below": ">="}


class ColumnConditions:
    """Writes the SQL conditions under which one column's value is missing or breaks a limit."""

    def __init__(self, dialect: Dialect, field: Field, nan: str, sql: str | None = None) -> None:
        """Take the column. If the values lie inside a column, `sql` is the expression for them."""
        self._dialect, self._field, self._nan = dialect, field, nan
        self._kind, self._column = field.data_type, sql or dialect.quote(field.name)
        self._is_nan = dialect.is_nan(self._column) if dialect.can_be_nan(self._kind) else None
        is_text = is_compared_as_text(self._kind)
        self._operand = dialect.text(self._column, self._kind) if is_text else self._column

    def missing(self) -> str:
        """Give the condition that the value is NULL, or a NaN that counts as missing."""
        if self._is_nan and self._nan != "invalid":
            return f"({self._column} is null or {self._is_nan})"
        return f"{self._column} is null"

    def value(self) -> str:
        """Give SQL for the column, with NaN as NULL where it counts as missing."""
        if self._is_nan and self._nan == "missing":
            return f"case when not {self._is_nan} then {self._column} end"
        return self._column

    def breaks(self, key: str, limit: Any) -> str:
        """Give the condition that the value breaks the limit `key`, with NaN as declared."""
        failing = self._ordinarily_breaks(key, limit)
        if not self._is_nan:
            return f"({failing})"
        # Engines disagree on how NaN compares, so it never reaches a comparison.
        nan_fails = {
            "invalid": key != "excluded",
            "missing": False,
            "largest": key not in ("min", "above", "excluded"),
        }[self._nan]
        return (
            f"({self._is_nan} or {failing})" if nan_fails else f"(not {self._is_nan} and {failing})"
        )

    def _ordinarily_breaks(self, key: str, limit: Any) -> str:
        """Give the condition that a value other than NaN breaks the limit `key`."""
        if key in _FAILS_IF:
            return compare(self._dialect, self._operand, self._kind, _FAILS_IF[key], limit)
        if key in ("values", "excluded"):
            listed = member(self._dialect, self._operand, self._kind, limit)
            return f"not ({listed})" if key == "values" else listed
        if key == "length":
            return self._wrong_length(limit)
        if key == "multiple_of":
            return self._not_a_multiple(limit)
        self._require(is_compared_as_text(self._kind), key, "text")
        pattern = whole_match(limit) if key == "pattern" else limit
        return f"not {self._dialect.search(self._operand, pattern)}"

    def _wrong_length(self, length: Length) -> str:
        """Give the condition that a text or a list is too short or too long."""
        is_list = self._kind.name == "list"
        self._require(is_list or is_compared_as_text(self._kind), "length", "text or a list")
        size = self._dialect.items(self._column) if is_list else f"length({self._operand})"
        ends = [("<", length.min), (">", length.max)]
        broken = [f"{size} {operator} {int(end)}" for operator, end in ends if end is not None]
        if not broken:
            raise ContractError("`length` has no bound. Give it `min` or `max`.")
        return f"({' or '.join(broken)})"

    def _not_a_multiple(self, step: Any) -> str:
        """Give the condition that a number is no multiple of `step`."""
        self._require(self._kind.name in NUMBERS, "multiple_of", "numbers")
        if exact(step) <= 0:
            raise ContractError("`multiple_of` must be above zero. Correct it.")
        divisor = format(number(step), "f")
        if self._kind.name not in FLOATS:
            return f"{self._dialect.mod(self._column, divisor)} <> 0"
        # A float is a multiple if it is the float nearest to one: 0.3 is, of 0.1.
        double = self._dialect.type_name(DataType("double"))
        top, bottom = (f"cast({n} as {double})" for n in exact(step).as_integer_ratio())
        nearest = f"round({self._column} * {bottom} / {top}) * {top} / {bottom}"
        is_between = f"cast({nearest} as {self._dialect.type_name(self._kind)}) <> {self._column}"
        is_infinite = f"abs({self._column}) = cast('Infinity' as {double})"
        return f"case when {is_infinite} then true else {is_between} end"

    def _require(self, holds: bool, key: str, what: str) -> None:
        """Raise `ContractError` unless the limit `key` suits the column's type."""
        if not holds:
            raise ContractError(
                f"`{key}` is for {what}, and {self._field.name} is {self._field.type}. "
                "Change the column's type, or write a `check` rule."
            )
