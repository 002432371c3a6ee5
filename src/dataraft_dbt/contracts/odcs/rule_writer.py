"""A rule as an entry of a `quality` list."""

from __future__ import annotations

import re
from typing import Any

from dataraft_dbt.contracts.model import LIMITS, Contract, Rule, to_data
from dataraft_dbt.contracts.odcs.conditions import failing, orphans, share
from dataraft_dbt.contracts.odcs.patterns import to_ecma
from dataraft_dbt.contracts.odcs.queries import identifier
from dataraft_dbt.contracts.odcs.standard import OURS
from dataraft_dbt.contracts.odcs.thresholds import as_decimal
from dataraft_dbt.contracts.odcs.types import standard_type
from dataraft_dbt.contracts.rule_sql import THIS, parse_rule

Entry = dict[str, Any]

_OPERATORS = {
    "min": "mustBeGreaterOrEqualTo",
    "max": "mustBeLessOrEqualTo",
    "above": "mustBeGreaterThan",
    "below": "mustBeLessThan",
    "values": "mustBe",
    "excluded": "mustNotBe",
}
_TABLE = re.compile(
    r"""(?s)\{\{\s*(?:this|asset\(\s*(['"])(.+?)\1\s*\))\s*\}\}|--[^\n]*|/\*.*?\*/|'(?:[^']|'')*'"""
)


def json_number(value: Any) -> int | float | None:
    """Give a value as a number if JSON can hold it exactly, and otherwise None."""
    found = as_decimal(value)
    if found is None or isinstance(value, float):
        return None if found is None else value
    if found == found.to_integral_value():
        return int(found)
    return float(found) if as_decimal(float(found)) == found else None


def quality_entry(contract: Contract, rule: Rule, *, has_property: bool) -> Entry:
    """Write a rule in the standard's terms, or else as a custom rule for our engine."""
    if rule.note is not None:
        return {"name": rule.name, "type": "text", "description": rule.note}
    demand = _demand(contract, rule, has_property)
    if demand is None:
        return custom_entry(rule)
    entry = {"name": rule.name, "description": rule.description, **demand}
    entry["severity"] = "warning" if rule.severity == "warn" else None
    return {key: value for key, value in entry.items() if value is not None}


def custom_entry(rule: Rule) -> Entry:
    """Write a rule as a custom entry that holds its native form."""
    return {"name": rule.name, "type": "custom", "engine": OURS, "implementation": to_data(rule)}


def _demand(contract: Contract, rule: Rule, has_property: bool) -> Entry | None:
    """Give the entry's keys for what a rule demands, or None if the standard can't say it."""
    dialect = contract.dialect
    if rule.path is not None or rule.type or rule.unique_items or rule.regex:
        return None
    if rule.measure is not None:
        return _measure(rule, dialect)
    ceiling = _ceiling(rule.tolerate)
    if rule.column is not None and has_property and (metric := _metric(rule)):
        return metric | ceiling
    if rule.unique and not rule.nulls_collide and rule.tolerate is None:
        return {
            "metric": "duplicateValues",
            "arguments": {"properties": list(rule.unique)},
        } | ceiling
    count = _count(contract, rule)
    if count is None:
        return None
    if "unit" in ceiling:
        count = f"select {share(f'({count})', '(select count(*) from {object})')}"
    return {"type": "sql", "query": count} | ceiling


def _metric(rule: Rule) -> Entry | None:
    """Give the library metric that says what a column's rule does, or None."""
    given = {key for key in LIMITS if getattr(rule, key) is not None}
    if not rule.nullable and not given:
        return {"metric": "nullValues"}
    if not rule.nullable and given == {"excluded"}:
        return {
            "metric": "missingValues",
            "arguments": {"missingValues": [None, *(rule.excluded or ())]},
        }
    if not rule.nullable or not (given <= {"values", "pattern"} or given <= {"values", "search"}):
        return None
    arguments: Entry = {} if rule.values is None else {"validValues": list(rule.values)}
    for key in given - {"values"}:
        arguments["pattern"] = to_ecma(key, getattr(rule, key))
    return {"metric": "invalidValues", "arguments": arguments}


def _count(contract: Contract, rule: Rule) -> str | None:
    """Give a query for the number of rows that fail a rule, or None."""
    dialect = contract.dialect
    if rule.check is not None:
        holds = _sql(rule.check, dialect)
        return f"select count(*) from {{object}} where not coalesce(({holds}), false)"
    if rule.query is not None:
        return f"select count(*) from ({_sql(rule.query, dialect)}) as q"
    if rule.column is not None:
        column = contract.columns.get(rule.column)
        is_list = bool(column and column.type and "array" in standard_type(column.type).values())
        broken = failing(identifier(rule.column, dialect), to_data(rule), dialect, is_list=is_list)
        return f"select count(*) from {{object}} where {broken}"
    if rule.unique:
        names = [identifier(name, dialect) for name in rule.unique]
        held = " where " + " and ".join(f"{name} is not null" for name in names)
        rows = "{object}" if rule.nulls_collide else "{object}" + held
        groups = f"select count(*) as n from {rows} group by {', '.join(names)} having count(*) > 1"
        return f"select coalesce(sum(n), 0) from ({groups}) as g"
    if link := rule.references:
        other = identifier(link.asset, dialect)
        return f"select count(*) {orphans('{object}', link.columns, other, link.to, dialect)}"
    return None


def _ceiling(tolerate: int | str | None) -> Entry:
    """Give the standard's operator and unit for a rule's `tolerate`."""
    if tolerate is None:
        return {"mustBe": 0}
    text = str(tolerate).strip()
    amount = text.strip("<% ")
    operator = "mustBeLessThan" if text[0] == "<" else "mustBeLessOrEqualTo"
    number = json_number(amount)
    ceiling: Entry = (
        {operator: float(amount) if number is None else number} if float(amount) else {"mustBe": 0}
    )
    return ceiling | ({"unit": "percent"} if text[-1] == "%" else {})


def _measure(rule: Rule, dialect: str) -> Entry | None:
    """Give the SQL entry for a `measure` rule, or None if it has no fixed bound."""
    data = to_data(rule)
    bounds = {key: data[key] for key in (*_OPERATORS, "outside") if key in data}
    if not bounds:
        return None
    query = _sql(rule.measure or "", dialect)
    if not parse_rule(rule.measure or "", dialect, "either").is_query:
        query = f"select {query} from {{object}}"
    if operator := _one_operator(bounds):
        if rule.measure == "count(*)":
            return {"metric": "rowCount"} | operator
        return {"type": "sql", "query": query} | operator
    # The standard's schema allows a rule one operator.
    broken = failing("v", bounds | {"nullable": False}, dialect)
    if rule.outside:
        broken += f" or (v > {rule.outside[0]} and v < {rule.outside[1]})"
    query = f"select count(*) from (select ({query}) as v) as m where {broken}"
    return {"type": "sql", "query": query, "mustBe": 0}


def _one_operator(bounds: Entry) -> Entry | None:
    """Express a measure's bounds as one of the standard's operators, or give None."""
    listed = [one for b in bounds.values() for one in (b if isinstance(b, list) else [b])]
    if (
        listed in ([True], [False])
        and isinstance(listed[0], bool)
        and set(bounds) <= {"values", "excluded"}
    ):
        numbers: list[Any] = listed
    else:
        numbers = list(map(json_number, listed))
    if None in numbers:
        return None
    if len(bounds) == len(numbers) == 1:
        return {_OPERATORS[next(iter(bounds))]: numbers[0]}
    if list(bounds) in (["above", "below"], ["outside"]) and numbers[0] < numbers[1]:
        return {"mustNotBeBetween" if "outside" in bounds else "mustBeBetween": numbers}
    return None


def _sql(text: str, dialect: str) -> str:
    """Give the model's SQL with the standard's names for tables, fit to stand in parentheses."""

    def swap(found: re.Match[str]) -> str:
        if not found[0].startswith("{{"):
            return found[0]
        return "{object}" if (found[2] or THIS) == THIS else identifier(found[2], dialect)

    text = _TABLE.sub(swap, text).strip().rstrip(";")
    return f"{text}\n" if "--" in text.rpartition("\n")[2] else text
