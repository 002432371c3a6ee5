"""The table under test, and what else its checks may read."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from typing import Any, cast

from msgspec import Struct
from msgspec.structs import replace

from dataraft_dbt.contracts.model import Column, Contract
from dataraft_dbt.contracts.sensitivity import Marks
from dataraft_dbt.engines.engine import Engine
from dataraft_dbt.engines.fingerprint import Fingerprint
from dataraft_dbt.engines.relations import Relation
from dataraft_dbt.errors import ContractError, did_you_mean
from dataraft_dbt.sql.dialect import Dialect
from dataraft_dbt.sql.text import PORTABLE, folded, folded_among
from dataraft_dbt.sql.types import Field


class Readable(Struct, frozen=True, kw_only=True, dict=True):
    """A table that checks can read.

    Attributes:
        sql: Can follow FROM, and takes an alias. None if the rows have been pruned.
        label: Says in the evidence what was read.
        marks: Finds its sensitive columns, which is needed only once a value is to be shown.
        figures: What a release's drift checks measured. They outlive its rows.
        is_kept: A candidate of an earlier run, so its live relation is no stand-in for it.
    """

    sql: str | None
    label: str
    fields: tuple[Field, ...]
    rows: int
    marks: Callable[[], Marks] = Marks
    figures: Mapping[str, str | None] = {}
    is_kept: bool = False

    @cached_property
    def sensitive(self) -> frozenset[str]:
        """The columns, in lower case, whose values may not be shown."""
        marks = self.marks()
        return frozenset(field.name.lower() for field in self.fields if marks.hides(field.name))

    @cached_property
    def _by_name(self) -> dict[str, Field]:
        return _by_name(self.fields)

    def find(self, name: str) -> Field | None:
        return _find(self._by_name, name)

    def field(self, name: str) -> Field:
        if found := self.find(name):
            return found
        advice = did_you_mean(name, [field.name for field in self.fields])
        raise ContractError(f"{self.label} has no column {name!r}.{advice}")

    @property
    def table(self) -> str:
        assert self.sql is not None, "only drift reads a pruned release, and only its figures"
        return self.sql


class Baseline(Struct, frozen=True, kw_only=True):
    """The current release, for what a new one may not break."""

    contract: Contract | None
    fields: tuple[Field, ...]
    exposures: tuple[str, ...] = ()


class SharedRows(Struct, frozen=True, kw_only=True):
    """The rows that a candidate has from the release before, and what that proved of them.

    Attributes:
        others: Can follow FROM: the rest of the candidate's rows. None if there are none.
        constant_columns: Those for which the candidate has one value that the rows don't hold.
        fingerprint: The engine's, which a server is asked for only once.
    """

    rows: int
    proofs: frozenset[str]
    others: str | None
    constant_columns: tuple[str, ...]
    fingerprint: Callable[[], Fingerprint | None]


class Surroundings:
    """What is known of the other tables that SQL may reach. By default, nothing."""

    def live_table(self, relation: Relation) -> Readable | None:
        """Labelled with its place in the lake. None if the project doesn't know the table."""
        return None

    def ephemeral_model(self, name: str) -> Marks:
        return Marks()

    def has_marks(self) -> bool:
        """Whether any of them has a sensitive column."""
        return False


class Subject(Struct, frozen=True, kw_only=True, dict=True):
    """One table and its contract.

    Attributes:
        asset: Finds another asset by name, or raises `ContractError`.
        frozen: The candidates of the bundle, by the relation that each was copied from.
        now: The moment that freshness is measured at.
        earlier: The release that drift is measured from.
        shared: Of a candidate whose proofs are worth keeping.
    """

    engine: Engine
    this: Readable
    contract: Contract | None
    asset: Callable[[str], Readable]
    frozen: Mapping[Relation, Readable]
    now: datetime
    current: Baseline | None = None
    earlier: Readable | None = None
    surroundings: Surroundings = Surroundings()
    shared: SharedRows | None = None

    @property
    def dialect(self) -> Dialect:
        return self.engine.dialect

    @property
    def written_in(self) -> str:
        return self.contract.dialect if self.contract else PORTABLE

    @property
    def source(self) -> str:
        return f"{self.this.table} as this"

    @cached_property
    def declarations(self) -> dict[str, Column]:
        """What the contract says of each of the table's columns."""
        declared = self.contract.columns if self.contract else {}
        return {f.name: c for name, c in declared.items() for f in matching(self.this, name, c)}

    def has_marks(self) -> bool:
        """Whether any column that SQL could reach is sensitive."""
        tables = (self.this, *self.frozen.values())
        return any(table.sensitive for table in tables) or self.surroundings.has_marks()

    def shown(self, columns: Iterable[str]) -> list[str]:
        """The columns of a sample: the key and those named, less the sensitive ones."""
        wanted = map(self.this.find, [*(self.contract.key if self.contract else ()), *columns])
        names = dict.fromkeys(field.name for field in wanted if field)
        return [name for name in names if name.lower() not in self.this.sensitive]

    def sample_sql(self, columns: Iterable[str], failing: str) -> str | None:
        shown = self.shown(columns)
        return (
            f"select {self.dialect.quote_all(shown)} from {self.source} where {failing}"
            if shown
            else None
        )


def field_named(fields: Sequence[Field], name: str) -> Field | None:
    """The one with just this name, or else with the name in another case."""
    return _find(_by_name(fields), name)


def _by_name(fields: Sequence[Field]) -> dict[str, Field]:
    return {folded(field.name): field for field in fields} | {field.name: field for field in fields}


def _find(by_name: Mapping[str, Field], name: str) -> Field | None:
    return by_name.get(name) or by_name.get(folded_among(name, by_name))


def matching(table: Readable, name: str, column: Column) -> list[Field]:
    """The table's columns that a declaration is about."""
    if not column.regex:
        return [found] if (found := table.find(name)) else []
    return [field for field in table.fields if re.match(name, field.name)]


def as_dbt(subject: Subject) -> Subject:
    return replace(subject, engine=cast(Engine, _InDbtsSession(subject.engine)))


class _InDbtsSession:
    """One statement at a time: the ledger may be read in between, and needs our own settings."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def __getattr__(self, name: str) -> Any:
        return getattr(self._engine, name)

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        with self._engine.as_dbt(sql):
            return self._engine.rows(sql)

    def describe(self, sql: str) -> tuple[Field, ...]:
        with self._engine.as_dbt(sql):
            return self._engine.describe(sql)
