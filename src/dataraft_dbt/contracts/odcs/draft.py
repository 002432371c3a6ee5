"""One table's contract, while it is being read."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from dataraft_dbt.contracts.model import GATES, ITEMS, KEYS, LIMITS, VALUES, GeneratedSql, Rule
from dataraft_dbt.contracts.odcs.patterns import from_ecma
from dataraft_dbt.contracts.odcs.standard import OURS, Element, Odcs, Property, Table
from dataraft_dbt.documents.typed import decode
from dataraft_dbt.documents.yaml_text import Document, Location
from dataraft_dbt.errors import ContractError
from dataraft_dbt.sql.patterns import pattern_fault
from dataraft_dbt.sql.text import folded

T = TypeVar("T")

_OUR_ENGINES = {
    "duckdb": "duckdb",
    "postgres": "postgres",
    "postgresql": "postgres",
    "trino": "trino",
}
_DIALECTS = {
    **_OUR_ENGINES,
    **{
        name: name
        for name in ("athena", "bigquery", "clickhouse", "databricks", "dremio", "exasol")
    },
    **{name: name for name in ("hive", "mysql", "oracle", "presto", "redshift", "snowflake")},
    "sqlserver": "tsql",
    "synapse": "tsql",
    "teradata": "teradata",
    "impala": "hive",
}
_TABLE_CHECKS = ("key", "extra_columns", "ordered", "freshness")
_ROW_CHECKS = ("rows.min", "rows.max", "rows.max_change")


class Place(Struct, frozen=True):
    """A property: a column, or what lies at `path` inside one."""

    prop: Property
    column: str
    path: tuple[str, ...] = ()

    @property
    def label(self) -> str:
        """The place's name, such as `home.city`."""
        return path_label(self.column, self.path)

    @property
    def subject(self) -> dict[str, Any]:
        """The keys that aim a rule at this place."""
        return {"column": self.column, "path": self.path or None}


def path_label(column: str, path: tuple[str, ...]) -> str:
    """Join a column and a path inside it into one name."""
    return column + "".join(s if s in (ITEMS, KEYS, VALUES) else f".{s}" for s in path)


class Draft:
    """Collects one table's contract while its ODCS is read.

    `columns` and `rows` hold the keys of the model's `Column` and `Rows`.
    """

    def __init__(self, document: Document, odcs: Odcs, table: Table, dialect: str) -> None:
        self.document, self.odcs, self.table = document, odcs, table
        self.columns: dict[str, dict[str, Any]] = {}
        self.rows: dict[str, Any] = {"min": 0}
        self.rules: list[Rule] = []
        self.generated: dict[str | None, GeneratedSql] = {}  # by its text in `dialect`
        engines = [str(server.get("type")).lower() for server in odcs.servers]
        engines.sort(key=lambda engine: engine not in _OUR_ENGINES)
        self.dialect = next((_DIALECTS[e] for e in engines if e in _DIALECTS), dialect)
        self.has_foreign_types = self.dialect not in _OUR_ENGINES
        self._taken = {*GATES, *_TABLE_CHECKS, *_ROW_CHECKS}

    @contextmanager
    def at(self, location: Location) -> Iterator[None]:
        """Add this place's line to any `ContractError` of the block that has no line yet."""
        try:
            yield
        except ContractError as error:
            if str(error).startswith(f"{self.document.name}, line "):
                raise
            raise self.document.error(location, str(error)) from None

    def add(self, name: str, **keys: Any) -> None:
        """Add a rule with these keys, under this name or the next free one."""
        code = self.generated.get(keys.get("check") or keys.get("query") or keys.get("measure"))
        self.keep(Rule(name=self._free(name), **keys, _code=code))

    def keep(self, rule: Rule) -> None:
        """Add a finished rule, renamed if its name is taken."""
        name = self._free(rule.name)
        self.rules.append(rule if name == rule.name else replace(rule, name=name))
        self._taken.add(folded(name))

    def set_on_column(self, place: Place, key: str, value: Any) -> None:
        """Set a limit as a key of the column, or add it as a rule if that key is taken."""
        name = f"{place.label}.{key}"
        if place.path or key in self.columns[place.column] or folded(name) in self._taken:
            self.add(name, **place.subject, **{key: value})
        else:
            self.columns[place.column][key] = value

    def pattern(self, ecma: str) -> dict[str, str]:
        """Give a rule's keys for an ECMA-262 pattern. One that RE2 can't run is `unsupported`."""
        key, pattern = from_ecma(ecma)
        fault = pattern_fault(pattern)
        if fault and not fault.startswith("uses"):
            raise ContractError(f"the pattern {ecma!r} {fault}")
        return (
            {"unsupported": f"the pattern {fault.partition('. ')[0]}"} if fault else {key: pattern}
        )

    def ours(self, element: Element, at: Location, shape: type[T]) -> T | None:
        """Decode an element's `dataraft` custom property as `shape`, if it has one."""
        for index, custom in enumerate(element.custom_properties):
            if custom.property == OURS:
                where = (*at, "customProperties", index, "value")
                return decode(self.document, shape, custom.value, where)
        return None

    def column_named(self, name: str, table: Table | None = None) -> str:
        """Give a property's stored name. A name that the file doesn't list stays as it is."""
        listed = (table or self.table).properties
        return next((p.stored_name for p in listed if folded(p.name) == folded(name)), name)

    def table_named(self, name: str) -> Table | None:
        """Find a table of the file by its name or its physical name."""
        tables = [self.table, *self.odcs.schema]
        found = [table for table in tables if table.name.lower() == name.lower()]
        found += [table for table in tables if table.stored_name.lower() == name.lower()]
        return found[0] if found else None

    def _free(self, name: str) -> str:
        """Give a name that no rule or built-in check has, by adding a number if needed.

        The standard doesn't ask for distinct names, but a waiver needs them.
        """
        column, _, key = name.rpartition(".")
        keys = self.columns.get(column)
        is_builtin = keys is not None and (
            key == "exists"
            or (key == "not_null" and not keys["nullable"])
            or (key in (*LIMITS, "type", "unique", "references") and key in keys)
        )
        free, count = name, 1
        while folded(free) in self._taken or (is_builtin and count == 1):
            count += 1
            free = f"{name}_{count}"
        return free
