"""Cloning live tables, and copying whatever can't be cloned, from one moment."""

from __future__ import annotations

import re
from collections.abc import Sequence

from dataraft_dbt.engines.errors import QueryError, unreadable
from dataraft_dbt.engines.relations import Part, Relation, Snapshot, copied
from dataraft_dbt.engines.snowflake.definition import QUOTED
from dataraft_dbt.engines.snowflake.session import Session, fields_of
from dataraft_dbt.engines.writing import StagedEngine
from dataraft_dbt.errors import LakeError

_PLAIN_TABLE = re.compile(r"(?i)\s*create or replace (transient )?table\b")
_POLICY = re.compile(r"(?i)\b(masking|row access|aggregation|projection|join|privacy) policy\b")
_NO_HISTORY = re.compile("Time travel data is not available|Future data is not yet available")
_TRIES = 3


class Freezer:
    """`session` is like dbt's, since a view's values are computed in it.

    Attributes:
        transient: The candidates that have no Fail-safe, as their sources have none.
    """

    def __init__(self, engine: StagedEngine, session: Session) -> None:
        self._engine, self._session = engine, session
        self.transient: set[Relation] = set()

    def freeze(self, sources: Sequence[Relation], targets: Sequence[Relation]) -> list[Snapshot]:
        for _ in range(_TRIES):
            moment, definitions = self._look_at(sources)
            at = f" at (timestamp => {moment})" if len(sources) > 1 else ""
            jobs = list(zip(sources, targets, definitions, [at] * len(sources), strict=True))
            missed = [s for s in self._engine.each(lambda job: self._copy(*job), jobs) if s]
            if not missed:
                return self._engine.each(self._snapshot, targets)
        raise LakeError(
            f"Can't copy {missed[0]} from the same moment as the rest of its bundle. Publish when "
            "dbt has finished, and give the table a DATA_RETENTION_TIME_IN_DAYS of 1 or more."
        )

    def _look_at(self, sources: Sequence[Relation]) -> tuple[str, list[str]]:
        """The server's time as SQL, and each source's definition less its names and texts."""
        literal, name = self._engine.dialect.literal, self._engine.qualified
        asked = ", ".join(f"get_ddl('table', {literal(name(source))})" for source in sources)
        try:
            [(now, *found)] = self._session.run(
                f"select date_part(epoch_millisecond, current_timestamp()), {asked}"
            )
        except QueryError as error:
            for source in sources if len(sources) > 1 else ():
                self._look_at([source])  # to name the one at fault
            raise unreadable(sources[0], error) from None
        return f"to_timestamp_ltz({now}, 3)", [QUOTED.sub("", text) for text in found]

    def _copy(self, source: Relation, target: Relation, ddl: str, at: str) -> Relation | None:
        """Returns the source if it has no past to read, as when dbt has just replaced it."""
        plain = _PLAIN_TABLE.match(ddl)
        # In a table, AS begins a computed column. Elsewhere it begins a query, with any comments.
        if policy := _POLICY.search(ddl if plain else re.split(r"(?i)\bas\b", ddl)[0]):
            raise LakeError(
                f"{source} has a {policy[0].lower()}. Its checks would see only what this role "
                "may, and a copy would lose the policy. Nothing was published. Publish a model "
                "without one."
            )
        table, live = self._engine.qualified(target), self._engine.qualified(source) + at
        kind = "transient table" if plain and plain[1] else "table"
        how = f"clone {live}" if plain else f"as select * from {live}"
        (self.transient.discard if kind == "table" else self.transient.add)(target)
        try:
            self._session.run(f"create {'or replace ' * bool(at)}{kind} {table} {how}")
        except QueryError as error:
            if at and _NO_HISTORY.search(error.text):
                return source
            raise unreadable(source, error) from None
        return None

    def _snapshot(self, target: Relation) -> Snapshot:
        """One statement gives the count and the columns, and none of the rows."""
        table = self._engine.qualified(target)
        with self._session.cursor(
            f"select * from (select count(*) as dataraft_rows from {table}) as counted "
            f"left join (select * from {table} limit 0) as described on true"
        ) as cursor:
            rows, fields = cursor.fetchone()[0], fields_of(cursor)[1:]
        return copied(target.schema, fields, Part(table=target.name, rows=rows, digest=""))
