"""`Source.where` as SQL that keeps the same rows in a lake and in its mirror."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any
from uuid import UUID

from msgspec.structs import replace

from dataraft_dbt.checks.literals import is_compared_as_text, member, number
from dataraft_dbt.checks.subject import Readable
from dataraft_dbt.contracts.model import Limits
from dataraft_dbt.engines.engine import Engine
from dataraft_dbt.errors import ContractError
from dataraft_dbt.releases.columns import Column, columns_of, digits, not_comparable, unpadded
from dataraft_dbt.sql.dialect import Dialect
from dataraft_dbt.sql.text import PORTABLE, folded
from dataraft_dbt.sql.types import Field

Condition = str | tuple[str, Any]

_COMPARED_AS = {"char": "varchar", "money": "numeric"}


def filtered(
    engine: Engine, release: Readable, wanted: Sequence[Field], conditions: Sequence[Condition]
) -> str:
    """Give a query of the wanted columns, in the rows that meet all the conditions."""
    dialect = engine.dialect
    rows, columns = columns_of(engine, release.table, release.fields)
    named = {column.field.name: column for column in columns}
    terms = [_equals(dialect, named[c[0]], c[1]) for c in conditions if not isinstance(c, str)]
    rows = _where(rows, "*", terms)
    written = [condition for condition in conditions if isinstance(condition, str)]
    if not written:
        return _where(f"({rows})", ", ".join(named[field.name].alias for field in wanted), [])
    # A condition sees each column under its name, in the form to compare. If that isn't the form
    # to read, the column comes along under its alias too.
    spellings = Counter(folded(name) for name in named)
    seen = {name: _compared(dialect, c) for name, c in named.items() if spellings[folded(name)] < 2}
    apart = [named[f.name].alias for f in wanted if seen.get(f.name) != named[f.name].alias]
    listed = ", ".join([*(f"{sql} as {dialect.quote(name)}" for name, sql in seen.items()), *apart])
    this = replace(
        release,
        sql=f"(select {listed} from ({rows}) as t)",
        fields=tuple(
            replace(f, type=_COMPARED_AS.get(f.data_type.name, f.type)) for f in release.fields
        ),
    )
    outputs = ", ".join(
        alias if (alias := named[f.name].alias) in apart else f"{dialect.quote(f.name)} as {alias}"
        for f in wanted
    )
    twins = {name for name, count in spellings.items() if count > 1}
    return _where(this.table, outputs, [_holds(dialect, this, named, twins, c) for c in written])


def has_value(dialect: Dialect, field: Field, wanted: Any) -> str:
    """Give the SQL condition that `Source.where(column=wanted)` means on a table of the lake."""
    return _equals(dialect, Column(field, dialect.quote(field.name), field.data_type), wanted)


def _where(rows: str, outputs: str, terms: Sequence[str]) -> str:
    """Give a query of `outputs` from `rows`, where all the terms hold."""
    where = f" where ({') and ('.join(terms)})" if terms else ""
    return f"select {outputs} from {rows} as this{where}"


def _compared(dialect: Dialect, column: Column) -> str:
    """Give SQL for a column in the form in which a lake and a mirror compare it alike."""
    if column.field.data_type.name == "char":
        return unpadded(dialect, column.alias)
    if column.held.name == "money":
        return f"cast({column.alias} as numeric)"
    return dialect.uncollated(column.alias, column.held)


def _holds(
    dialect: Dialect, this: Readable, columns: dict[str, Column], twins: set[str], condition: str
) -> str:
    """Translate a user's SQL condition for the engine. Refuse one that a mirror can't answer."""
    from sqlglot import exp

    from dataraft_dbt.checks.user_sql import bind

    def no_asset(name: str) -> Readable:
        raise ContractError("a filter can't read another asset. Read that one separately.")

    bound = bind(
        condition, "expression", written_in=PORTABLE, dialect=dialect, this=this, asset=no_asset
    )
    for name in bound.tree.find_all(exp.Column):
        if folded(name.name) in twins:
            raise ContractError(
                f"two columns are called {name.name}, but for case. Filter them by keyword."
            )
        if (field := this.find(name.name)) and (column := columns[field.name]).is_stand_in:
            is_json = field.data_type.name == "jsonb" and isinstance(name.parent, exp.Func)
            if not (is_json or isinstance(name.parent, exp.Is)):
                raise not_comparable(column)
    return bound.sql


def _equals(dialect: Dialect, column: Column, wanted: Any) -> str:
    """Give the condition that a column has one of the wanted values. None stands for NULL."""
    listed = values_in(wanted)
    present = [value for value in listed if value is not None]
    values = tuple(Limits(values=present).values or ())
    terms = [_among(dialect, column, values)] if values else []
    if len(present) < len(listed):
        terms.append(f"{column.alias} is null")
    return " or ".join(terms) or "false"


def values_in(wanted: Any) -> list[Any]:
    """List the values of a list, range, array or series. A single value becomes a list of one."""
    if hasattr(wanted, "to_pylist"):  # Arrow's items are scalars of its own
        wanted = wanted.to_pylist()
    if (dimensions := getattr(wanted, "ndim", 1)) > 1:
        raise ContractError("a table is no list of values. Pass one of its columns.")
    is_one = isinstance(wanted, str | bytes | Mapping) or not dimensions
    items = [wanted] if is_one or not isinstance(wanted, Collection) else wanted
    return [str(item) if isinstance(item, UUID) else item for item in items]


def _among(dialect: Dialect, column: Column, values: tuple[Any, ...]) -> str:
    """Give the condition that a column is among the values, none of which is None."""
    kind, operand = column.field.data_type, column.alias
    is_money = kind.name == "money" and not column.is_stand_in
    if is_money or kind.name == "bignum" or (kind.name == "decimal" and kind != column.held):
        wanted = ", ".join(dialect.literal(_digits_of(value)) for value in values)
        return f"{digits(dialect, _compared(dialect, column), column.held)} in ({wanted})"
    if kind.name == "char":
        operand, values = (
            unpadded(dialect, operand),
            tuple(str(value).rstrip(" ") for value in values),
        )
    elif is_compared_as_text(kind):
        operand = dialect.text(operand, column.held)
        values = tuple(map(_as_uuid, values)) if kind.name == "uuid" else values
    elif column.is_stand_in:
        raise not_comparable(column)
    return member(dialect, operand, kind, values, is_filter=True)


def _as_uuid(value: Any) -> Any:
    """Spell a UUID as engines do, with hyphens and no braces. Return other values unchanged."""
    try:
        return str(UUID(str(value)))
    except ValueError:
        return value


def _digits_of(value: Any) -> str:
    """Give the text that the SQL of `digits` gives for this number."""
    found = number(value)
    text = format(found, "f").replace("-0.", "-.").lstrip("0") if found else ""
    return text.rstrip("0").rstrip(".") if "." in text else text
