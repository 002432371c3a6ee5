"""The native YAML format, whose keys are the fields of the model."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from dataraft_dbt.contracts.model import (
    LIMITS,
    UNNAMED,
    Contract,
    Limits,
    Misplaced,
    UnnamedDialect,
    to_data,
)
from dataraft_dbt.documents.typed import decode
from dataraft_dbt.documents.yaml_text import Document, Location, write_yaml
from dataraft_dbt.errors import ContractError
from dataraft_dbt.sql.patterns import pattern_fault


def read_native(document: Document, dialect: str = UNNAMED) -> Contract:
    document.never_blank = frozenset(
        {*LIMITS, "type", "references", "key", "freshness", "max_change"}
    )
    contract = in_dialect(decode(document, Contract, document.data), dialect)
    try:
        validate(contract)
    except Misplaced as error:
        raise document.error(error.location, str(error)) from None
    return contract


def write_native(contract: Contract) -> str:
    is_named = not isinstance(contract.dialect, UnnamedDialect)
    return write_yaml(({"dialect": contract.dialect} if is_named else {}) | to_data(contract))


def in_dialect(contract: Contract, default: str) -> Contract:
    """The contract, with the default for a dialect if it names none."""
    is_named = not isinstance(contract.dialect, UnnamedDialect)
    return (
        contract if is_named or contract.dialect == default else replace(contract, dialect=default)
    )


def stored_contract(data: dict[str, Any]) -> Contract:
    """The contract of a marker. It was validated when it was published."""
    data = {"dialect": "duckdb"} | data  # any other is stored
    return decode(Document("a stored contract", ContractError), Contract, data)


def validate(contract: Contract) -> None:
    """Refuse SQL and patterns that no table could make valid."""
    for name in (name for name, column in contract.columns.items() if column.regex):
        try:
            re.compile(name)
        except (re.error, RecursionError, OverflowError):
            raise Misplaced(f"{name!r} is not a pattern. Fix it.", "columns", name) from None
    for location, limits in _all_limits(contract):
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


def _all_limits(contract: Contract) -> Iterator[tuple[Location, Limits]]:
    for name, column in contract.columns.items():
        yield ("columns", name), column
    for index, rule in enumerate(contract.rules):
        yield ("rules", index), rule
