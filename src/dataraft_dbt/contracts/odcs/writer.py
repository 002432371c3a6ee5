"""A contract as an ODCS 3.1 document.

Each part is put in the standard's terms and read back. Where that loses something, such as the
count of failing rows, the `dataraft` custom property supplies it.
"""

from __future__ import annotations

import copy
import re
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from dataraft_dbt.contracts.model import (
    ITEMS,
    KEYS,
    LIMITS,
    VALUES,
    Column,
    Contract,
    Reference,
    Rule,
    UnnamedDialect,
    to_data,
)
from dataraft_dbt.contracts.native import validate
from dataraft_dbt.contracts.odcs.draft import path_label
from dataraft_dbt.contracts.odcs.patterns import to_ecma
from dataraft_dbt.contracts.odcs.reader import TableExtras, read_odcs
from dataraft_dbt.contracts.odcs.rule_writer import Entry, json_number, quality_entry
from dataraft_dbt.contracts.odcs.standard import OURS, Quality
from dataraft_dbt.contracts.odcs.types import same_type, standard_type
from dataraft_dbt.contracts.quantities import duration
from dataraft_dbt.documents.typed import decode
from dataraft_dbt.documents.yaml_text import Document, parse_yaml, write_yaml
from dataraft_dbt.errors import ContractError
from dataraft_dbt.sql.text import folded

_HEAD = {"apiVersion": "v3.1.0", "kind": "DataContract"}
_PLAIN_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


def write_odcs(contract: Contract, name: str) -> str:
    """Give a contract as ODCS YAML, with its table called `name`."""
    validate(contract)
    if code := [rule.name for rule in contract.rules if rule.kind in ("python", "dbt_test")]:
        raise ContractError(
            f"ODCS can't hold Python checks or dbt's compiled tests: {', '.join(map(repr, code))}. "
            "Rewrite them as SQL rules, or remove them."
        )
    if not name:
        raise ContractError("ODCS needs a name for the table. Give it the model's.")
    writer = _Writer(contract, name)
    data: Entry = {
        **_HEAD,
        "id": contract.id or f"{name}.contract",
        "version": contract.version or "0.0.0",
        "status": "active",
        "team": contract.owner and {"name": contract.owner},
        "schema": [writer.table()],
        "slaProperties": writer.service_levels(),
    }
    return _yaml({key: value for key, value in data.items() if value})


class _Writer:
    """Builds the ODCS for one contract, and reads each part back to see what it lost."""

    def __init__(self, contract: Contract, name: str) -> None:
        self._contract, self._name = contract, name
        self._properties: dict[str, Entry] = {}
        self._table: Entry = {"name": name, "physicalType": "table"}

    def table(self) -> Entry:
        """Build the entry of `schema` for the contract's table."""
        contract, table = self._contract, self._table
        if contract.description is not None:
            table["description"] = contract.description
        rules = list(contract.rules)
        for name, column in contract.columns.items():
            if not column.regex:
                self._add_column(name, column)
                rules = self._add_nested(name, rules)
        table["properties"] = list(self._properties.values())
        has_key = all(folded(name) in self._properties for name in contract.key)
        for position, name in enumerate(contract.key if has_key else (), 1):
            self._properties[folded(name)] |= {"primaryKey": True, "primaryKeyPosition": position}
        ends = {
            "mustBeGreaterOrEqualTo": contract.rows.min or None,
            "mustBeLessOrEqualTo": contract.rows.max,
        }
        for operator, count in ends.items():
            if count is not None:
                table.setdefault("quality", []).append({"metric": "rowCount", operator: count})
        for rule in rules:
            self._add_rule(rule)
        extras = TableExtras(
            dialect=None if isinstance(contract.dialect, UnnamedDialect) else contract.dialect,
            extra_columns=contract.extra_columns,
            order=tuple(contract.columns) if contract.ordered else None,
            columns={name: c for name, c in contract.columns.items() if c.regex} or None,
            key=() if has_key else contract.key,
            max_row_change=contract.rows.max_change,
            freshness=None if self.service_levels() else contract.freshness,
        )
        return _with_ours(table, to_data(extras))

    def service_levels(self) -> list[Entry]:
        """Build the `slaProperties` for the contract's freshness, if they can express it."""
        freshness = self._contract.freshness
        element = f"{self._name}.{freshness.column}" if freshness else ""
        if not freshness or "," in element or element != element.strip():
            return []
        seconds = duration(freshness.max_age).total_seconds()
        units = {"d": 86400, "h": 3600, "min": 60}
        unit = next((unit for unit, size in units.items() if seconds % size == 0), "s")
        value = json_number(str(seconds / units.get(unit, 1)))
        return [{"property": "latency", "value": value, "unit": unit, "element": element}]

    def _add_column(self, name: str, column: Column) -> None:
        """Add a column's property, with our custom property for what the standard can't say."""
        prop, unsaid = property_of(name, column)
        self._properties[folded(name)] = prop
        said = self._read_back({"properties": [prop]}).columns[name]
        extras = {key: to_data(column).get(key) for key in ("coerce", "required", "nan")}
        extras["type"] = None if same_type(said.type, column.type) else column.type
        demands = {key: {"column": name, key: getattr(column, key)} for key in unsaid}
        if column.unique:
            prop["unique"] = True
            extras["nulls_collide"] = column.nulls_collide or None
        if column.references and self._can_point_at(*column.references.split(".", 1)):
            prop["relationships"] = [{"to": column.references}]
        elif column.references:
            asset, _, target = column.references.partition(".")
            link = Reference(columns=[name], asset=asset, to=[target])
            demands["references"] = {"references": link}
        for key, keys in demands.items():
            entry = quality_entry(
                self._contract, Rule(name=f"{name}.{key}", **keys), has_property=True
            )
            _with_original(entry, column={key: to_data(getattr(column, key))})
            prop.setdefault("quality", []).append(entry)
        _with_ours(prop, {key: value for key, value in extras.items() if value is not None})

    def _add_nested(self, name: str, rules: list[Rule]) -> list[Rule]:
        """Put a column's rules on nested values into its property, and return the other rules."""
        nested = [rule for rule in rules if rule.column == name and is_nested_key(rule)]
        prop = copy.deepcopy(self._properties[folded(name)])
        if not nested or not put_nested(prop, nested):
            return rules
        read = {rule.name: rule for rule in self._read_back({"properties": [prop]}).rules}
        if len(read) != len(nested) or not all(_same(r, read.get(r.name)) for r in nested):
            return rules
        self._properties[folded(name)] = prop
        return [rule for rule in rules if rule not in nested]

    def _add_rule(self, rule: Rule) -> None:
        """Add a rule as a relationship or as a `quality` entry."""
        link = rule.references
        is_plain = rule.severity == "error" and rule.tolerate is None
        if link and is_plain and self._can_point_at(link.asset, *link.to, *link.columns):
            relationship = {
                "from": [f"{self._name}.{column}" for column in link.columns],
                "to": [f"{link.asset}.{column}" for column in link.to],
            }
            relationships = self._table.setdefault("relationships", [])
            relationships.append(_with_ours(relationship, {"name": rule.name}))
            return
        prop = self._properties.get(folded(rule.column or ""))
        entry = quality_entry(self._contract, rule, has_property=prop is not None)
        trial: Entry = {"quality": [entry]}
        if prop:
            bare = {key: prop[key] for key in ("name", "logicalType") if key in prop}
            trial = {"properties": [bare | trial]}
        try:
            is_exact = [_same(rule, read) for read in self._read_back(trial).rules] == [True]
        except ContractError:
            is_exact = False
        if not is_exact:
            _with_original(entry, rule=to_data(rule))
        (prop or self._table).setdefault("quality", []).append(entry)

    def _can_point_at(self, asset: str, *columns: str) -> bool:
        """Say whether a relationship can name this other asset and these columns."""
        are_plain = all(map(_PLAIN_NAME.fullmatch, [self._name, asset, *columns]))
        return are_plain and asset.lower() != self._name.lower()

    def _read_back(self, keys: Entry) -> Contract:
        """Read a table with just these keys as a contract, to see what they mean."""
        table = _with_ours({"name": self._name, **keys}, {"dialect": str(self._contract.dialect)})
        return read_odcs(Document("the ODCS written", ContractError, _HEAD | {"schema": [table]}))


def _same(rule: Rule, read: Rule | None) -> bool:
    """Say whether a rule that was read back equals the one that was written."""
    if read is None or not same_type(rule.type, read.type):
        return False
    return bool(to_data(replace(read, type=rule.type)) == to_data(rule))


def _with_ours(element: Entry, value: Entry) -> Entry:
    """Add our custom property to an element, unless its value is empty."""
    if value:
        element["customProperties"] = [{"property": OURS, "value": value}]
    return element


def _with_original(entry: Entry, **original: Entry) -> None:
    """Store with an entry its native original, and a fingerprint that shows later edits."""
    as_read = parse_yaml(_yaml(entry), "the ODCS written", ContractError)
    fingerprint = decode(as_read, Quality, as_read.data).fingerprint()
    _with_ours(entry, {"fingerprint": fingerprint, **original})


def _yaml(data: Entry) -> str:
    """Write data as YAML that parsers of YAML 1.1 read alike."""
    return write_yaml(data, for_dbt=True)  # other ODCS tools read YAML 1.1 too


_BOUNDS = {
    "min": "minimum",
    "max": "maximum",
    "above": "exclusiveMinimum",
    "below": "exclusiveMaximum",
}
_SIZES = {"string": "Length", "array": "Items", "object": "Properties"}


def property_of(name: str, column: Column) -> tuple[Entry, list[str]]:
    """Build a column's property, and list the limits that no key of a property can hold."""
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
    """Say whether a rule has the form and name that reading a nested property's key gives."""
    if rule.path is None or rule.severity != "error" or rule.tolerate is not None:
        return False
    label = path_label(rule.column or "", tuple(rule.path))
    return rule.name.rpartition(".")[0] == label and not {KEYS, VALUES} & set(rule.path)


def put_nested(prop: Entry, rules: Sequence[Rule]) -> bool:
    """Put rules on the inside of a column into its property. Give False if one has no place."""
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
    """Put one limit into a property. Give False if the standard has no key for it."""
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
