"""A live relation as a candidate: the last release's parts, less some rows, and a new part."""

from __future__ import annotations

import secrets
from collections.abc import Sequence
from itertools import pairwise

from msgspec.structs import replace

from dataraft_dbt.engines.errors import QueryError, unreadable
from dataraft_dbt.engines.freezer import Freezer, Live, row_column
from dataraft_dbt.engines.layout import Layout, marking
from dataraft_dbt.engines.relations import Part, Relation, Slice, Snapshot, copied
from dataraft_dbt.sql.types import Field
from dataraft_dbt.store.row_matching import Matcher, Unpaired

MIN_ROWS = 20_000  # a smaller table is shared only whole, as more tables cost more than a copy
MAX_REMOVED = 0.3  # of the stored rows, all of which every read passes over
_FIRST_ROWS = 64
_COLUMNS_AT_ONCE = 800  # of each of two tables; a server may allow a join only 1,664


def freeze(freezer: Freezer, relation: Relation, previous: Snapshot | None) -> Snapshot:
    """Make a candidate of a live relation: from `previous`'s parts if that pays, or as
    a full copy.
    """
    try:
        live = freezer.open(relation)
        snapshot = previous and _Sharing(freezer, live, previous).snapshot()
        if not snapshot:
            snapshot = copied(freezer.store, live.fields, live.copy or freezer.copy(live))
        elif live.copy:
            freezer.drop(live.copy)
        bookmark = freezer.bookmark(live, snapshot) if snapshot.rows >= MIN_ROWS else None
        return replace(snapshot, bookmark=bookmark)
    except QueryError as error:
        raise unreadable(relation, error) from None


class _Sharing:
    """One attempt to build a candidate from the previous release's parts."""

    def __init__(self, freezer: Freezer, live: Live, previous: Snapshot) -> None:
        self._freezer, self._live, self._previous = freezer, live, previous
        self._dialect, self._run = freezer.dialect, freezer.run
        self._layout = Layout(freezer.dialect, previous, freezer.database)

    def snapshot(self) -> Snapshot | None:
        """Give the candidate's snapshot, or None where a full copy is better or safer."""
        freezer, live, previous = self._freezer, self._live, self._previous
        if not self._can_compare():
            return None
        [(count,)] = self._run(f"select count(*) from {live.rows.table} as t")
        is_small, stored = previous.rows < MIN_ROWS, sum(one.part.rows for one in previous.slices)
        most_gone = 0 if is_small else int(MAX_REMOVED * stored) - (stored - previous.rows)
        if previous.rows - count > most_gone or (is_small and count != previous.rows):
            return None
        first_row, constant = ("", []) if is_small else self._constant_columns()
        if not (compared := [field for field in live.fields if field not in constant]):
            return None
        matcher = Matcher(freezer, previous, compared)
        # In a column that was a constant, the parts don't have the values that the table had.
        is_as_stored = all(field.name not in previous.constant_columns for field in compared)
        written = freezer.written_since(live, previous) if is_as_stored else None
        rest = matcher.unpaired(live.rows, count, most_gone, written)
        if rest is None or rest.stored.count > most_gone:
            return None
        if not all(freezer.is_intact(piece.part) for piece in previous.slices):
            return None  # its bad digest would pass to the new release, and its rows as checked
        if not freezer.keeps_exactly(f"select * from {first_row}", constant):
            return None
        if not (changed := self._changed(rest, matcher.place)):
            return None
        return replace(
            changed,
            constants=self._constants(first_row, constant),
            constant_columns=tuple(field.name for field in constant),
        )

    def _can_compare(self) -> bool:
        """Say whether the previous release has the same columns, and parts that can be compared."""
        previous = self._previous
        return (
            (previous.store, previous.fields) == (self._freezer.store, self._live.fields)
            and all(piece.part.row_column and not piece.is_cut for piece in previous.slices)
            and self._freezer.can_compare(self._live, previous)
            and all(map(self._freezer.is_intact, previous.side_parts))
        )

    def _constant_columns(self) -> tuple[str, list[Field]]:
        """Give a table of the first live row, and the columns in which all have one new value."""
        live, same = self._live, self._dialect.same_row
        columns = self._dialect.quote_all(field.name for field in live.fields)
        rows = f"select {columns} from {live.rows.table} as t"
        first_row = self._freezer.scratch(f"{rows} limit 1")
        stored = f"select * from {self._freezer.table(self._previous.slices[0].part)} limit 1"

        def where_all(fields: Sequence[Field], others: str, are_same: bool) -> list[Field]:
            if len(fields) > _COLUMNS_AT_ONCE:
                halves = fields[: len(fields) // 2], fields[len(fields) // 2 :]
                return [field for half in halves for field in where_all(half, others, are_same)]
            if not fields:
                return []
            tests = ", ".join(f"bool_and({same('one', 'other', [field])})" for field in fields)
            [found] = self._run(f"select {tests} from {first_row} as one, ({others}) as other")
            return [field for field, holds in zip(fields, found, strict=True) if holds is are_same]

        likely = where_all(live.fields, f"{rows} limit {_FIRST_ROWS}", True)
        return first_row, where_all(where_all(likely, stored, False), rows, True)

    def _constants(self, first_row: str, fields: Sequence[Field]) -> Part | None:
        """Store the constant columns' values as a part of one row, unless the previous one has
        them.
        """
        if not fields:
            return None
        names, earlier = tuple(field.name for field in fields), self._previous.constants
        if earlier and names == self._previous.constant_columns:
            both = f"{first_row} as one, {self._freezer.table(earlier)} as other"
            is_same = self._dialect.same_row("one", "other", fields)
            if self._run(f"select 1 from {both} where {is_same}"):
                return earlier
        # Its row gets a random number, or the digest in the ledger would give away a simple value.
        number, salt = row_column(self._live.fields), secrets.randbits(62)
        columns = f"{self._dialect.quote_all(names)}, cast({salt} as bigint)"
        part = self._freezer.keep(
            f"select {columns} as {self._dialect.quote(number)} from {first_row}"
        )
        return replace(part, row_column=number)

    def _changed(self, rest: Unpaired, place: str) -> Snapshot | None:
        """Give the previous snapshot less the rows that are gone, with a new part for
        the new rows.
        """
        freezer, previous, offsets = self._freezer, self._previous, self._layout.offsets
        slices, removed, gone = list(previous.slices), previous.removed, None
        if rest.stored.count:
            gone = freezer.scratch(f"select {place} as gone from {rest.stored.table} as t")
            spans = (f"gone >= {first} and gone < {end}" for first, end in pairwise(offsets))
            tests = ", ".join(f"count(case when {span} then 1 end)" for span in spans)
            counts = zip(slices, self._run(f"select {tests} from {gone}")[0], strict=True)
            slices = [replace(piece, removed=piece.removed + count) for piece, count in counts]
        kept = _before_merged_tail(slices, rest.live.count, freezer.max_parts)
        is_merged, end = len(kept) < len(slices), offsets[len(kept)]
        if not any(piece.removed for piece in kept):
            removed = None
        elif gone or is_merged:
            numbers = f"select * from {gone}" if gone else "select 0 as gone where false"
            removed = freezer.keep(
                marking(numbers, freezer.table(removed) if removed else None, end)
            )
        if rest.live.count:
            columns = self._dialect.quote_all(field.name for field in previous.fields)
            query = f"select {columns} from {rest.live.table} as t"
            if is_merged:
                tail = f"select {columns} from ({self._layout.numbered(place, end)}) as t"
                if gone:
                    tail += f" where not exists (select 1 from {gone} g where g.gone = t.{place})"
                query = f"{tail} union all {query}"
            if not freezer.keeps_exactly(query, previous.fields):
                return None
            part = freezer.keep(query, previous.fields)
            kept.append(Slice(part, part.rows))
        return replace(previous, slices=tuple(kept), removed=removed)


def _before_merged_tail(slices: Sequence[Slice], tail_rows: int, most: int) -> list[Slice]:
    """Give the slices to keep. If there are too many, the small last ones move into the new part.

    A slice moves if it has no more rows than the new part so far, so few rows ever move twice.
    """
    kept, is_full = list(slices), tail_rows and len(slices) >= most
    while is_full and len(kept) > 1 and (len(kept) >= most or kept[-1].shown <= tail_rows):
        tail_rows += kept.pop().shown
    return kept
