"""Which rows of a table the previous release already holds, proved value by value."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from msgspec import Struct

from dataraft_dbt.engines.dialect import EQUAL_IS_IDENTICAL
from dataraft_dbt.engines.duckdb.dialect import DuckDbDialect
from dataraft_dbt.engines.duckdb.session import Session
from dataraft_dbt.engines.relations import Part, Slice, Snapshot
from dataraft_dbt.sql.standard import quote
from dataraft_dbt.sql.text import unused_name
from dataraft_dbt.sql.types import Field

MAX_PARTS = 8
MIN_SHARED_ROWS = 1000  # below this, a second part costs more than a copy
_GLANCE_ROWS = 2048


class Stable(Struct, frozen=True):
    """A table that reads the same throughout a transaction. `position` rises in scan order."""

    table: str
    position: str

    def rows_from(self, start: int) -> str:
        return f"{self.table} where {self.position} >= {start}" if start else self.table


class Shared(Struct, frozen=True):
    """`rest` is the position of the first row that the slices don't hold, if there is one."""

    slices: tuple[Slice, ...]
    rest: int | None


def shared_prefix(
    session: Session,
    source: Stable,
    previous: Snapshot,
    is_intact: Callable[[Part, bool], bool],
) -> Shared | None:
    """The slices of `previous` that `source` starts with, if they are worth sharing.

    `is_intact` vouches for a part, and is told whether the part differed from the source.
    """
    comparison = _Comparison(session, source, previous)
    slices: list[Slice] = []
    starts = [0]  # where each slice, and then the rest, begins in the source
    for piece in previous.slices:
        matched, rest = comparison.match(piece, starts[-1])
        differed = matched < piece.rows
        # A short prefix would keep a whole part alive for little gain.
        if (differed and 2 * matched < piece.part.rows) or not is_intact(piece.part, differed):
            break
        slices.append(Slice(piece.part, matched))
        if rest is None:
            return Shared(tuple(slices), None)
        starts.append(rest)
        if differed:
            break
    if len(slices) >= MAX_PARTS:
        slices = _before_merged_tail(slices, comparison.rows_from(starts[-1]))
    if sum(piece.rows for piece in slices) < MIN_SHARED_ROWS:
        return None
    return Shared(tuple(slices), starts[len(slices)])


def _before_merged_tail(slices: Sequence[Slice], tail_rows: int) -> list[Slice]:
    """Drop the slices that are no larger than the tail, so that each row is copied few times."""
    kept = list(slices)
    while len(kept) >= MAX_PARTS or (len(kept) > 1 and kept[-1].rows <= tail_rows):
        tail_rows += kept.pop().rows
    return kept


class _Comparison:
    def __init__(self, session: Session, source: Stable, previous: Snapshot) -> None:
        self._session, self._source, self._previous = session, source, previous
        self._place = unused_name("_dataraft_place", [field.name for field in previous.fields])

    def rows_from(self, start: int) -> int:
        return self._count(self._live(start))

    def match(self, piece: Slice, start: int) -> tuple[int, int | None]:
        """How many rows from `start` on are the slice's, and the position of the next."""
        # Columns are compared side by side, so one that differs at once can't stop the others.
        if piece.rows > 8 * _GLANCE_ROWS:
            matched, rest = self._scan(Slice(piece.part, _GLANCE_ROWS), start, branches=1)
            if matched < _GLANCE_ROWS:
                return 0, start
            [(branches,)] = self._session.run("select 3 * current_setting('threads')")
        else:
            branches = 1
        matched, rest = self._scan(piece, start, branches)
        # Rows that were slipped into the part after these would show in the release.
        if self._count(self._stored(Slice(piece.part, matched))) != matched:
            return 0, start
        return matched, rest

    def _scan(self, piece: Slice, start: int, branches: int) -> tuple[int, int | None]:
        place, row = f"live.{self._place}", f"stored.{quote(piece.part.row_column)}"
        pairs = f"({self._live(start)}) live positional join ({self._stored(piece)}) stored"
        numbered = f"select {place} as place, {row} as stored_row, row_number() over () as n"
        # The first branch finds where either side ends, or the part's numbering is broken.
        selects = [
            f"select place, 0 as branch, n from ({numbered} from {pairs}) "
            "where place is null or stored_row is distinct from n"
        ]
        selects += [
            f"select {place}, 1, {row} from {pairs} where {row} is null or {differs}"
            for differs in _spread(self._previous.fields, branches)
        ]
        # DuckDB starts with the last branch, so the costliest go there.
        firsts = " union all ".join(f"({select} limit 1)" for select in reversed(selects))
        found = self._session.run(
            f"from ({firsts}) as t(place, branch, n) order by place asc nulls last, branch asc"
        )
        return (min(found[0][2] - 1, piece.rows), found[0][0]) if found else (piece.rows, None)

    def _live(self, start: int) -> str:
        source = self._source
        return f"select {source.position} as {self._place}, * from {source.rows_from(start)}"

    def _stored(self, piece: Slice) -> str:
        return f"select * from {DuckDbDialect().slice(piece, None, self._previous.store)}"

    def _count(self, sql: str) -> int:
        return int(self._session.run(f"select count(*) from ({sql})")[0][0])


def _spread(fields: Sequence[Field], branches: int) -> list[str]:
    """Conditions for a differing row, several for each thread: a positional join uses only one."""
    groups: list[list[Field]] = [[] for _ in range(min(branches, len(fields)))]
    for field in sorted(fields, key=_cost, reverse=True):
        min(groups, key=lambda group: sum(map(_cost, group))).append(field)
    return [" or ".join(map(_differs, group)) for group in groups]


def _cost(field: Field) -> int:
    return 1 if field.data_type.name in EQUAL_IS_IDENTICAL else 3


def _differs(field: Field) -> str:
    sides = [
        DuckDbDialect().distinguishing(quote(side, field.name), field.data_type)
        for side in ("live", "stored")
    ]
    return " or ".join(f"{a} is distinct from {b}" for a, b in zip(*sides, strict=True))
