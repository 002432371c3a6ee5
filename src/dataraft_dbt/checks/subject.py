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
from dataraft_dbt.engines.digesting import Digesting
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
        """The names, in lower case, of the columns whose values may not be shown."""
        marks = self.marks()
        return frozenset(field.name.lower() for field in self.fields if marks.hides(field.name))

    @cached_property
    def _by_name(self) -> dict[str, Field]:
        """The columns by their exact and their folded names."""
        return _by_name(self.fields)

    def find(self, name: str) -> Field | None:
        """Give the column with this name, in any letter case, or None."""
        return _find(self._by_name, name)

    def field(self, name: str) -> Field:
        """Give the column with this name, or raise `ContractError`."""
        if found := self.find(name):
            return found
        advice = did_you_mean(name, [field.name for field in self.fields])
        raise ContractError(f"{self.label} has no column {name!r}.{advice}")

    @property
    def table(self) -> str:
        """The SQL that reads the table. A pruned release has none."""
        assert self.sql is not None, "only drift reads a pruned release, and only its figures"
        return self.sql


class Baseline(Struct, frozen=True, kw_only=True):
    """What a new release may not break: the current release's contract and columns."""

    contract: Contract | None
    fields: tuple[Field, ...]
    exposures: tuple[str, ...] = ()


class History(Struct, frozen=True, kw_only=True):
    """A figure in the releases that `max_change: auto` goes by.

    Attributes:
        at: The time that the table under test stands for.
        or_at: Another time that it may stand for: in a preview, that of production's last run.
        earlier_at: That of the release that drift is measured from. None if it was rolled back.
        others: The time and the figure of each other release, in the order of publication.
    """

    at: datetime
    earlier_at: datetime | None
    others: tuple[tuple[datetime, float], ...] = ()
    or_at: datetime | None = None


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
        """Describe a live table by its place in the lake, or give None if the project lacks it."""
        return None

    def ephemeral_model(self, name: str) -> Marks:
        """Give the sensitive columns of the ephemeral model that a CTE's name stands for."""
        return Marks()

    def has_marks(self) -> bool:
        """Say whether any of those tables has a sensitive column."""
        return False


class Subject(Struct, frozen=True, kw_only=True, dict=True):
    """One table and its contract.

    Attributes:
        asset: Finds another asset by name, or raises `ContractError`.
        frozen: The candidates of the bundle, by the relation that each was copied from.
        now: The moment that freshness is measured at.
        earlier: The release that drift is measured from.
        history: Reads the history of a stored figure, or with None that of the row count.
        shared: Of a candidate whose proofs are worth keeping.
        digesting: Of a candidate whose digest the one scan is to compute too.
    """

    engine: Engine
    this: Readable
    contract: Contract | None
    asset: Callable[[str], Readable]
    frozen: Mapping[Relation, Readable]
    now: datetime
    current: Baseline | None = None
    earlier: Readable | None = None
    history: Callable[[str | None], History] | None = None
    surroundings: Surroundings = Surroundings()
    shared: SharedRows | None = None
    digesting: Digesting | None = None

    @property
    def dialect(self) -> Dialect:
        """The engine's SQL dialect."""
        return self.engine.dialect

    @property
    def written_in(self) -> str:
        """The name of the dialect that the contract's SQL is written in."""
        return self.contract.dialect if self.contract else PORTABLE

    @property
    def source(self) -> str:
        """The table under test as an item of a FROM clause, with the alias `this`."""
        return f"{self.this.table} as this"

    @cached_property
    def built(self) -> Relation:
        """The live relation that the table under test is, or was copied from."""
        return next(one for one, table in self.frozen.items() if table.label == self.this.label)

    @cached_property
    def built_types(self) -> dict[str, str]:
        """The type that dbt built each column of the table with."""
        return self.engine.built_types(self.built, self.this.fields)

    @property
    def source_as_built(self) -> str:
        """The table under test as an item of a FROM clause in dbt's session, under dbt's name."""
        return f"{self.as_built(self.built)} as {self.dialect.quote(self.built.name)}"

    def as_built(self, relation: Relation) -> str:
        """Give what follows FROM, in dbt's session, to read the candidate of a live relation."""
        if relation not in self._as_built:
            table = self.frozen[relation]
            sql = table.table if table.is_kept else self.engine.as_built(relation, table.table)
            self._as_built[relation] = sql
        return self._as_built[relation]

    @cached_property
    def _as_built(self) -> dict[Relation, str]:
        """The cache of `as_built`, which may cost a query."""
        return {}

    @cached_property
    def declarations(self) -> dict[str, Column]:
        """The contract's declaration of each of the table's columns."""
        declared = self.contract.columns if self.contract else {}
        return {f.name: c for name, c in declared.items() for f in matching(self.this, name, c)}

    def has_marks(self) -> bool:
        """Say whether any column that SQL could reach is sensitive."""
        tables = (self.this, *self.frozen.values())
        return any(table.sensitive for table in tables) or self.surroundings.has_marks()

    def shown(self, columns: Iterable[str]) -> list[str]:
        """List a sample's columns: the key and the named ones, without those that are sensitive."""
        wanted = map(self.this.find, [*(self.contract.key if self.contract else ()), *columns])
        names = dict.fromkeys(field.name for field in wanted if field)
        return [name for name in names if name.lower() not in self.this.sensitive]

    def sample_sql(self, columns: Iterable[str], failing: str) -> str | None:
        """Give the query of a sample of the failing rows, or None if no column may be shown."""
        shown = self.shown(columns)
        return (
            f"select {self.dialect.quote_all(shown)} from {self.source} where {failing}"
            if shown
            else None
        )


def field_named(fields: Sequence[Field], name: str) -> Field | None:
    """Find the field with exactly this name, or else with the name in another case."""
    return _find(_by_name(fields), name)


def _by_name(fields: Sequence[Field]) -> dict[str, Field]:
    """Index fields by their exact and their folded names."""
    return {folded(field.name): field for field in fields} | {field.name: field for field in fields}


def _find(by_name: Mapping[str, Field], name: str) -> Field | None:
    """Look a name up in the index of `_by_name`, the exact spelling first."""
    return by_name.get(name) or by_name.get(folded_among(name, by_name))


def matching(table: Readable, name: str, column: Column) -> list[Field]:
    """List the table's columns that a declaration is about, by its name or its pattern."""
    if not column.regex:
        return [found] if (found := table.find(name)) else []
    return [field for field in table.fields if re.match(name, field.name)]


def as_dbt(subject: Subject) -> Subject:
    """Give the subject with an engine that runs queries under the settings of dbt's session."""
    return replace(subject, engine=cast(Engine, _InDbtsSession(subject.engine)))


class _InDbtsSession:
    """Wraps an engine so that each query runs under the settings of dbt's session.

    They apply to one statement at a time, since the ledger may be read in between and needs ours.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def __getattr__(self, name: str) -> Any:
        return getattr(self._engine, name)

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        """Run a query under dbt's settings."""
        with self._engine.as_dbt(sql):
            return self._engine.rows(sql)

    def describe(self, sql: str) -> tuple[Field, ...]:
        """Give a query's columns under dbt's settings."""
        with self._engine.as_dbt(sql):
            return self._engine.describe(sql)
