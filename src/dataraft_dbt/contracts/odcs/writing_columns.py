"""A column as a property."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from dataraft_dbt.contracts.model import ITEMS, KEYS, LIMITS, VALUES, Column, Rule
from dataraft_dbt.contracts.odcs.draft import path_label
from dataraft_dbt.contracts.odcs.patterns import to_ecma
from dataraft_dbt.contracts.odcs.types import standard_type
from dataraft_dbt.contracts.odcs.writing_rules import Entry, json_number

_BOUNDS = {
    "min": "minimum",
    "max": "maximum",
    "above": "exclusiveMinimum",
    "below": "exclusiveMaximum",
}
_SIZES = {"string": "Length", "array": "Items", "object": "Properties"}


def property_of(name: str, column: Column) -> tuple[Entry, list[str]]:
    """The property, and the column's limits that no key of a property can hold."""
    prop: Entry = {"name": name, **(standard_type(column.type) if column.type else {})}
    if column.description is not None:
        prop["description"] = column.description
    if not column.nullable:
        prop["required"] = True
    if column.sensitive:
        prop["classification"] = "restricted"
    unsaid = []
    for key in (key for key in LIMITS if getattr(column, key) is not None):
        is_object = prop.get("logicalType") == "object"
        if is_object or not _put_limit(prop, key, getattr(column, key)):
            unsaid.append(key)
    return prop, unsaid


def is_nested_key(rule: Rule) -> bool:
    """Whether the rule is named as reading names a key of a nested property."""
    if rule.path is None or rule.severity != "error" or rule.tolerate is not None:
        return False
    label = path_label(rule.column or "", tuple(rule.path))
    return rule.name.rpartition(".")[0] == label and not {KEYS, VALUES} & set(rule.path)


def put_nested(prop: Entry, rules: Sequence[Rule]) -> bool:
    """Put rules about the inside of a column into its property. False if one has no place."""
    for rule in sorted(rules, key=lambda rule: rule.type is None):
        inner = prop
        for step in rule.path or ():
            if inner.get("logicalType") != ("array" if step == ITEMS else "object"):
                return False
            if step == ITEMS:
                inner = inner.setdefault("items", {})
                continue
            members = inner.setdefault("properties", [])
            if not any(member["name"] == step for member in members):
                members.append({"name": step})
            inner = next(member for member in members if member["name"] == step)
        inner |= standard_type(rule.type) if rule.type else {}
        inner |= {} if rule.nullable else {"required": True}
        limits = {key: getattr(rule, key) for key in LIMITS if getattr(rule, key) is not None}
        limits |= {"unique_items": True} if rule.unique_items else {}
        if not all(_put_limit(inner, key, limit) for key, limit in limits.items()):
            return False
    return True


def _put_limit(prop: Entry, key: str, limit: Any) -> bool:
    kind = prop.get("logicalType")
    options: Entry = {}
    if key == "values":
        entry = {"metric": "invalidValues", "arguments": {"validValues": list(limit)}, "mustBe": 0}
        prop.setdefault("quality", []).append(entry)
        return True
    if key in (*_BOUNDS, "multiple_of") and kind in ("integer", "number"):
        number = json_number(limit)
        if number is not None and (key in _BOUNDS or number > 0):
            options = {_BOUNDS.get(key, "multipleOf"): number}
    elif key in _BOUNDS and kind in ("date", "timestamp", "time"):
        options = {_BOUNDS[key]: str(limit)}
    elif key in ("pattern", "search") and kind == "string":
        options = {"pattern": to_ecma(key, limit)}
    elif key == "length" and kind in _SIZES:
        ends = {"min": limit.min, "max": limit.max}
        options = {f"{end}{_SIZES[kind]}": n for end, n in ends.items() if n is not None}
        options = {} if any(n < 0 for n in options.values()) else options
    elif key == "unique_items" and kind == "array":
        options = {"uniqueItems": True}
    if not options or options.keys() & prop.get("logicalTypeOptions", {}).keys():
        return False
    prop.setdefault("logicalTypeOptions", {}).update(options)
    return True
