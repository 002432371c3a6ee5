"""Checks that could never run, as far as the contract alone can tell."""

from __future__ import annotations

from collections.abc import Iterator

from sqlglot import exp

from dataraft_dbt.checks.limits import ColumnConditions
from dataraft_dbt.contracts.model import LIMITS, Contract, Limits
from dataraft_dbt.contracts.rule_sql import SHAPES, parse_rule
from dataraft_dbt.engines.lookup import dialect_of
from dataraft_dbt.errors import ContractError, did_you_mean
from dataraft_dbt.sql.text import PORTABLE, folded
from dataraft_dbt.sql.types import DataType, Field, declared_types

_STANDS_FOR = {"integer": "bigint", "number": "double", "string": "varchar"}


def certain_faults(contract: Contract) -> Iterator[str]:
    """Yield a sentence for each check of a contract that could run on no table."""
    types = {folded(name): column.type for name, column in contract.columns.items()}
    for name, column in contract.columns.items():
        for key, fault in _limit_faults(name, column, column.type, contract.dialect):
            yield f"{name}.{key}: {fault}"
    for rule in contract.rules:
        if rule.column and rule.path is None and rule._code is None:
            declared = types.get(folded(rule.column))
            for key, fault in _limit_faults(rule.column, rule, declared, contract.dialect):
                yield f"`{key}` of the rule {rule.name!r}: {fault}"
        elif rule.measure:
            for key, fault in _limit_faults("", rule, "number | boolean", contract.dialect):
                yield f"`{key}` of the rule {rule.name!r}: {fault}"
    if contract.extra_columns == "forbid" and not any(c.regex for c in contract.columns.values()):
        yield from _undeclared_columns(contract)


def _limit_faults(
    name: str, limits: Limits, declared: str | None, dialect: str
) -> Iterator[tuple[str, str]]:
    """Yield each limit that suits none of a column's declared types, with the reason."""
    kinds = declared_types(declared, dialect) if declared else ()
    for key in (key for key in LIMITS if getattr(limits, key) is not None):
        faults = [_limit_fault(name, kind, key, getattr(limits, key)) for kind in kinds]
        if faults and all(faults):
            yield key, str(faults[0])


def _limit_fault(name: str, kind: DataType, key: str, limit: object) -> str | None:
    """Say why a limit can't apply to a type, or give None if it can."""
    field = Field(name, _STANDS_FOR.get(kind.name, str(kind)))
    try:
        ColumnConditions(dialect_of(PORTABLE), field, "invalid").breaks(key, limit)
    except ContractError as error:
        return str(error)
    return None


def _undeclared_columns(contract: Contract) -> Iterator[str]:
    """Yield a sentence for each name in a rule's SQL that is no declared column."""
    declared = {folded(name) for name in contract.columns}
    for rule in (rule for rule in contract.rules if rule.kind in ("check", "measure")):
        tree = parse_rule(getattr(rule, rule.kind), contract.dialect, SHAPES[rule.kind]).tree
        if tree.find(exp.Select, exp.Lambda, exp.Comprehension):  # these bring names of their own
            continue
        for name in {c.name for c in tree.find_all(exp.Column) if not c.table}:
            if folded(name) not in declared and not folded(name).startswith("current_"):
                advice = did_you_mean(name, contract.columns) or " Declare it under `columns`."
                yield f"the rule {rule.name!r} names {name!r}, which is not a column.{advice}"
