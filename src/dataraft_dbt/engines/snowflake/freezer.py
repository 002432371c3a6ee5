"""Cloning live tables, and copying whatever can't be cloned, from one moment."""

from __future__ import annotations

import re
import secrets
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import chain, pairwise
from operator import attrgetter

from msgspec import Struct

from dataraft_dbt.engines.errors import QueryError, unreadable
from dataraft_dbt.engines.relations import Part, Relation, Snapshot, copied
from dataraft_dbt.engines.snowflake.ddl import Definition
from dataraft_dbt.engines.snowflake.policies import NOW, Inspector
from dataraft_dbt.engines.snowflake.session import Session, fields_of
from dataraft_dbt.engines.staged import StagedEngine
from dataraft_dbt.errors import LakeError
from dataraft_dbt.sql.types import Field

_NO_HISTORY = re.compile("Time travel data is not available|Future data is not yet available")
# The manual says that a share has no Time Travel, but not in which words it is refused.
_UNSUPPORTED = re.compile(r"(?i)time travel|compilation error|not supported|unsupported")
_TRIES = 3


class _Copy(Struct, frozen=True):
    """One table to make: its source, its name, and the source's definition."""

    source: Relation
    target: Relation
    definition: Definition


class Freezer:
    """Makes candidates in Snowflake.

    `session` is like dbt's, since a view's values are computed in it.

    Attributes:
        transient: The candidates that have no Fail-safe, each with the ORDER BY of its copy.
        timeless: The views of the last freeze that could be read only as they are now.
    """

    def __init__(self, engine: StagedEngine, session: Session) -> None:
        self._engine, self._session = engine, session
        self.transient: dict[Relation, str] = {}
        self.timeless: set[Relation] = set()

    def freeze(self, sources: Sequence[Relation], targets: Sequence[Relation]) -> list[Snapshot]:
        self.timeless = set()
        for _ in range(_TRIES):
            inspector = Inspector(self._engine, self._session, targets[0].schema)
            now, definitions = inspector.cleared(sources)
            copies = [_Copy(*one) for one in zip(sources, targets, definitions, strict=True)]
            if not (missed := self._copy_all(copies, now)):
                return self._described(targets)
        raise LakeError(
            f"Can't copy {missed[0].source} from the same moment as the rest of its bundle. "
            "Publish when dbt has finished, and give the table a DATA_RETENTION_TIME_IN_DAYS of 1 "
            "or more."
        )

    def fields_if_reusable(
        self, parts: Mapping[Relation, Relation]
    ) -> dict[Relation, tuple[Field, ...]]:
        """Give the columns of each part that is a permanent table, if neither it nor its candidate
        has a policy or a tag of its own.
        """
        inspector = Inspector(self._engine, self._session, next(iter(parts)).schema)
        bare = inspector.bare([*parts, *parts.values()])
        plain = {part for part, found in bare.items() if found.kind == ["table"]}
        fit = [part for part in parts if part in plain and parts[part] in bare]
        return {part: one.fields for part, one in zip(fit, self._described(fit), strict=True)}

    def _copy_all(self, copies: Sequence[_Copy], now: int) -> list[_Copy]:
        """Copy all the sources as of one moment, and return those that didn't exist at it.

        That happens when dbt has just replaced one.
        """
        each = partial(self._engine.each_table, source_of=attrgetter("source"))
        moment = now if len(copies) > 1 else None
        made = each(lambda copy: self._make(copy, moment), copies)
        missed = [copy for copy, is_made in zip(copies, made, strict=True) if not is_made]
        if not missed or any("view" not in copy.definition.kind for copy in missed):
            return missed
        # A view that has no past at a later moment either reads something that keeps none.
        [(later,)] = self._session.run(f"select {NOW}")
        if any(each(lambda copy: self._make(copy, later), missed)):
            return missed
        each(lambda copy: self._make(copy, None, replaces=True), missed)
        self.timeless = {copy.source for copy in missed}
        return []

    def _make(self, copy: _Copy, moment: int | None, *, replaces: bool = False) -> bool:
        """Clone or copy one source as of `moment`. Give False if it has no past to read."""
        definition, table = copy.definition, self._engine.qualified(copy.target)
        live = self._engine.qualified(copy.source)
        live += f" at (timestamp => to_timestamp_ltz({moment}, 3))" if moment else ""
        # A part never changes, so sorting it once does all that a clustering key would.
        order = f" order by {key}" if (key := definition.clustering_key) else ""
        self.transient.pop(copy.target, None)
        # A clone keeps RELY, with which Snowflake may take for granted what a check is to prove.
        if definition.kind not in (["table"], ["transient", "table"]) or definition.has_rely:
            made = f"table {table} as select * from {live}{order}"
        elif "transient" in definition.kind:
            made = f"transient table {table} clone {live}"
            self.transient[copy.target] = order
        else:
            made = f"table {table} clone {live}"
        try:
            self._session.run(f"create {'or replace ' if moment or replaces else ''}{made}")
        except QueryError as error:
            is_view = "view" in definition.kind
            if moment and (
                _NO_HISTORY.search(error.text) or (is_view and _UNSUPPORTED.search(error.text))
            ):
                return False
            raise unreadable(copy.source, error) from None
        return True

    def _described(self, tables: Sequence[Relation]) -> list[Snapshot]:
        """Describe any number of the store's tables as snapshots."""
        return list(chain(*self._engine.each(self._snapshots, self._engine.in_blocks(tables))))

    def _snapshots(self, targets: Sequence[Relation]) -> list[Snapshot]:
        """Describe tables as snapshots, with one statement for their counts and columns.

        Its one row has each table's count, followed by a NULL for each of its columns.
        """
        mark, pieces = f"ROWS_{secrets.token_hex(8).upper()}_", []
        for place, table in enumerate(map(self._engine.qualified, targets)):
            pieces += [
                f"(select count(*) as {mark}{place} from {table}) as counted{place}",
                f"(select * from {table} limit 0) as described{place}",
            ]
        joins = "".join(f" left join {piece} on true" for piece in pieces[1:])
        with self._session.cursor(f"select * from {pieces[0]}{joins}") as cursor:
            row, fields = cursor.fetchone(), fields_of(cursor)
        starts = [place for place, field in enumerate(fields) if field.name.startswith(mark)]
        return [
            copied(one.schema, fields[at + 1 : end], Part(table=one.name, rows=row[at], digest=""))
            for one, (at, end) in zip(targets, pairwise([*starts, len(fields)]), strict=True)
        ]
