"""The native YAML format, whose keys are the fields of the model."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from dataraft_dbt.contracts.combination import Combined
from dataraft_dbt.contracts.model import (
    LIMITS,
    UNNAMED,
    Contract,
    Limits,
    Misplaced,
    Rule,
    UnnamedDialect,
    to_data,
)
from dataraft_dbt.contracts.quantities import local_spelling
from dataraft_dbt.documents.typed import decode
from dataraft_dbt.documents.yaml_text import Document, Location, write_yaml
from dataraft_dbt.errors import ContractError
from dataraft_dbt.sql.patterns import pattern_fault
from dataraft_dbt.sql.text import folded
from dataraft_dbt.sql.types import TEXTS, declared_types


def read_native(document: Document, dialect: str = UNNAMED) -> Contract:
    """Read and validate a native contract from parsed YAML."""
    document.never_blank = frozenset(
        {*LIMITS, "type", "references", "key", "freshness", "max_change"}
    )
    _allow_listed_nulls(document.data)
    contract = in_dialect(decode(document, Contract, document.data), dialect)
    try:
        validate(contract)
    except Misplaced as error:
        raise document.error(error.location, str(error)) from None
    return contract


def write_native(contract: Contract) -> str:
    """Give a contract as native YAML, with one document for each part of a combined one."""
    if isinstance(contract, Combined):
        return "---\n".join(map(write_native, contract.parts))
    is_named = not isinstance(contract.dialect, UnnamedDialect)
    return write_yaml(({"dialect": contract.dialect} if is_named else {}) | to_data(contract))


def in_dialect(contract: Contract, default: str) -> Contract:
    """Give the contract with the `default` dialect, unless it names its own."""
    is_named = not isinstance(contract.dialect, UnnamedDialect)
    return (
        contract if is_named or contract.dialect == default else replace(contract, dialect=default)
    )


def stored_contract(data: dict[str, Any]) -> Contract:
    """Decode the contract in a marker. It was validated when it was published."""
    data = {"dialect": "duckdb"} | data  # any other is stored
    kind = Combined if "parts" in data else Contract
    return decode(Document("a stored contract", ContractError), kind, data)


def validate(contract: Contract) -> None:
    """Refuse SQL, patterns and bounds that no table could make valid."""
    for name in (name for name, column in contract.columns.items() if column.regex):
        try:
            re.compile(name)
        except (re.error, RecursionError, OverflowError):
            raise Misplaced(f"{name!r} is not a pattern. Fix it.", "columns", name) from None
    texts = {folded(name) for name, column in contract.columns.items() if _is_text(column)}
    for location, limits in _all_limits(contract):
        about = limits.column if isinstance(limits, Rule) else location[1]
        if folded(str(about)) not in texts and not _is_text(limits):
            _require_plain_bounds(limits, str(about or "the measure"), location)
        for key in ("pattern", "search"):
            pattern = getattr(limits, key)
            if pattern is not None and (fault := pattern_fault(pattern)):
                raise Misplaced(f"the {key} {pattern!r} {fault}", *location, key)
    for index, rule in enumerate(contract.rules):
        if rule.kind in ("check", "query", "measure"):
            from dataraft_dbt.contracts.rule_sql import SHAPES, parse_rule

            try:
                parse_rule(getattr(rule, rule.kind), contract.dialect, SHAPES[rule.kind])
            except ContractError as error:
                message = f"in the rule {rule.name!r}, {error}"
                raise Misplaced(message, "rules", index, rule.kind) from None


def _allow_listed_nulls(data: Any) -> None:
    """Make a column nullable if null is among its `values`, unless it says otherwise."""
    columns = data.get("columns") if isinstance(data, dict) else None
    for keys in columns.values() if isinstance(columns, dict) else ():
        values = keys.get("values") if isinstance(keys, dict) else None
        if isinstance(values, list) and None in values:
            keys.setdefault("nullable", True)


def _is_text(limits: Limits) -> bool:
    """Say whether a column or a rule declares a text type."""
    declared = getattr(limits, "type", None)
    return any(kind.name in (*TEXTS, "string") for kind in declared_types(declared or "int"))


def _require_plain_bounds(limits: Limits, about: str, location: Location) -> None:
    """Refuse a bound that is spelled as a local date or number, such as `1,500`."""
    for key in ("min", "max", "above", "below", "multiple_of"):
        if isinstance(bound := getattr(limits, key), str) and (advice := local_spelling(bound)):
            advice += " If it is text, declare the type `string`."
            raise Misplaced(f"`{key}` of {about} is {bound!r}. {advice}", *location, key)


def _all_limits(contract: Contract) -> Iterator[tuple[Location, Limits]]:
    """Yield each column and each rule, with its place in the file."""
    for name, column in contract.columns.items():
        yield ("columns", name), column
    for index, rule in enumerate(contract.rules):
        yield ("rules", index), rule
