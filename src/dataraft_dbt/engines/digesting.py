"""A table's digest in a warehouse, computed by a scan that is made anyway."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from msgspec import Struct

from dataraft_dbt.engines.engine import Engine
from dataraft_dbt.engines.errors import QueryError
from dataraft_dbt.engines.relations import Relation
from dataraft_dbt.sql.text import unused_name
from dataraft_dbt.sql.types import Field


class Measured(Struct, frozen=True):
    """A table's row count and digest.

    `unhashed` sums up what the digest doesn't see of the values. It is None if nothing can.
    """

    rows: int
    digest: str
    unhashed: tuple[Any, ...] | None = None


class Digesting:
    """Measures one table. Any scan may add the `aggregates`, and hand their values to `take`.

    Attributes:
        source: Can follow FROM, and takes an alias: the table, and a column of its rows' hashes.
    """

    def __init__(self, engine: Engine, table: Relation, fields: Sequence[Field]) -> None:
        self._engine, self._table, self._fields = engine, table, fields
        dialect = engine.dialect
        column = dialect.quote(unused_name("dataraft_hash", (field.name for field in fields)))
        hashes = f"{dialect.row_hash(fields)} as {column}"
        self.source = f"(select *, {hashes} from {engine.qualified(table)})"
        self._sums = dialect.sums_of_hashes(column)
        self._unhashed = dialect.unhashed(column, fields)
        self.aggregates = ["count(*)", *self._sums, *(self._unhashed or ())]
        self._measured: Measured | None = None

    @property
    def is_due(self) -> bool:
        """Whether no scan has computed the measure yet."""
        return self._measured is None

    @property
    def suits_any_session(self) -> bool:
        """Whether the measure is the same under all settings, so that dbt's session may take it."""
        return self._unhashed is not None

    def take(self, values: Sequence[Any]) -> None:
        """Keep the measure that these values of the `aggregates` make."""
        rows, *rest = values
        sums, unhashed = rest[: len(self._sums)], tuple(rest[len(self._sums) :])
        digest = self._engine.dialect.digest(self._fields, rows, sums)
        self._measured = Measured(rows, digest, None if self._unhashed is None else unhashed)

    def measured(self) -> Measured:
        """Give the measure, by a scan of its own if no other has computed it."""
        if self.is_due:
            with suppress(QueryError):  # the digest alone then says why, or is enough
                query = f"select {', '.join(self.aggregates)} from {self.source} as hashed"
                self.take(self._engine.rows(query)[0])
        self._measured = self._measured or Measured(*self._engine.measure(self._table))
        return self._measured

    def rows_and_digest(self) -> tuple[int, str]:
        """Give what `Engine.measure` gives for the table."""
        measured = self.measured()
        return measured.rows, measured.digest
