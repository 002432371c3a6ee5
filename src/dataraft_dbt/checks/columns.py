"""Checks of the table's shape, and of each value in a column."""

from __future__ import annotations

from msgspec.structs import replace

from dataraft_dbt.checks import bounds_text
from dataraft_dbt.checks.carry_over import names_the_clock
from dataraft_dbt.checks.coercion import Coercion, coercion
from dataraft_dbt.checks.limits import ColumnConditions
from dataraft_dbt.checks.literals import is_compared_as_text
from dataraft_dbt.checks.probe import (
    Failing,
    Finding,
    Inputs,
    Probe,
    RowCount,
    counted,
    decided,
    row_probe,
    verdict,
)
from dataraft_dbt.checks.subject import Subject, matching
from dataraft_dbt.contracts.model import LIMITS, Contract, Length, Rule
from dataraft_dbt.sql.types import DataType, Field, declared_types


def conditions(subject: Subject, name: str, nan: str | None = None) -> ColumnConditions:
    """Make the `ColumnConditions` of a column, with its declared coercion and NaN handling."""
    field = subject.this.field(name)
    declared = subject.declarations.get(field.name)
    nan = nan or (declared.nan if declared else "invalid")
    if (coerced := _coercion(subject, field)) and coerced.value:
        converted = Field(field.name, str(coerced.kind))
        return ColumnConditions(subject.dialect, converted, nan, coerced.value)
    return ColumnConditions(subject.dialect, field, nan)


def allowed_types(subject: Subject, declared: str) -> tuple[DataType, ...]:
    """List the types that a declared type allows, in the contract's dialect and the engine's."""
    dialects = dict.fromkeys([subject.written_in, subject.dialect.name])
    return tuple(kind for dialect in dialects for kind in declared_types(declared, dialect))


def _coercion(subject: Subject, field: Field, declared: str | None = None) -> Coercion | None:
    """Give a column's conversion to its declared type, if the contract says `coerce`."""
    column = subject.declarations.get(field.name)
    if column is None or not column.coerce or column.type is None:
        return None
    kinds = allowed_types(subject, declared or column.type)
    return coercion(subject.dialect, field, kinds, column.nan)


def exists(name: str, found: list[Field]) -> Probe:
    """Make the check that the table has a column."""
    return decided(verdict(bool(found), "the table has no such column"), name)


def has_type(subject: Subject, field: Field, declared: str) -> Probe:
    """Make the check that a column has its declared type, or converts to it without loss."""
    detail = f"the contract says {declared}, and the column is {field.type}"
    if coerced := _coercion(subject, field, declared):
        if not coerced.changes:
            return decided(Finding(status="passed"), field.name)
        detail += ", with values that converting would change"
        rows = row_probe(subject, " or ".join(coerced.changes), [field.name], Inputs((field.name,)))
        return replace(rows, judge=lambda n: replace(rows.judge(n), detail=detail if n else ""))
    fitting = [k for k in allowed_types(subject, declared) if subject.dialect.has_type(field, k)]
    if fitting and field.data_type == DataType("varchar") and all(k.parameters for k in fitting):
        # The engine keeps no length in the type, so the values have to show it.
        longest = Length(max=max(int(kind.parameters[0]) for kind in fitting))
        return within(subject, field.name, "length", longest)
    return decided(verdict(bool(fitting), detail), field.name)


def not_null(subject: Subject, name: str) -> Probe:
    """Make the check that a column has no missing value."""
    column, missing = subject.dialect.quote(name), conditions(subject, name).missing()
    if missing != f"{column} is null":
        return row_probe(subject, missing, [name], Inputs((name,)))

    def judge(present: int) -> Finding:
        absent = subject.this.rows - present
        return counted(absent, subject.sample_sql([name], missing) if absent else None)

    return Probe(
        aggregates=(f"count({column})",),
        row_counts={f"count({column})": RowCount(Inputs((name,)), counts_passing=True)},
        judge=judge,
        columns=(name,),
        failing=lambda: [Failing(missing)],
    )


def within(subject: Subject, name: str, key: str, limit: object) -> Probe:
    """Make the check that a column's values keep to one limit, such as `min`."""
    failing = conditions(subject, name).breaks(key, limit)
    probe = row_probe(subject, failing, [name], _inputs(subject, name, [limit]))
    return bounds_text.stating(probe, lambda: bounds_text.of_limits(subject, name, {key: limit}))


def column_rule(subject: Subject, rule: Rule) -> Probe:
    """Make the check of a rule that puts limits on one column."""
    name = subject.this.field(rule.column or "").name
    column = conditions(subject, name, rule.nan)
    limits = [(key, getattr(rule, key)) for key in LIMITS]
    failing = [column.breaks(key, limit) for key, limit in limits if limit is not None]
    failing += [] if rule.nullable else [f"{column.value()} is null"]
    inputs = _inputs(subject, name, [limit for _, limit in limits])
    return row_probe(subject, " or ".join(failing), [name], inputs)


def _inputs(subject: Subject, name: str, limits: list[object]) -> Inputs | None:
    """Give the inputs of a column's limits, or None if a limit may mean the current time."""
    is_text = is_compared_as_text(subject.this.field(name).data_type)
    return Inputs((name,)) if is_text or not names_the_clock(str(limits)) else None


def no_extra_columns(subject: Subject) -> Probe:
    """Make the check that the table has only declared columns."""
    extra = [field.name for field in subject.this.fields if field.name not in subject.declarations]
    return decided(verdict(not extra, f"not in the contract: {', '.join(extra)}"), *extra)


def in_order(subject: Subject, contract: Contract) -> Probe:
    """Make the check that the declared columns stand in the contract's order."""
    fields = [f for name, c in contract.columns.items() for f in matching(subject.this, name, c)]
    wanted = list(dict.fromkeys(field.name for field in fields))
    actual = [field.name for field in subject.this.fields if field.name in subject.declarations]
    return decided(verdict(wanted == actual, f"the table's order is {', '.join(actual)}"))
