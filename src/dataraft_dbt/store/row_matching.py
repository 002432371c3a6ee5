"""Pairing the rows of a live table with stored rows that have the very same values.

It needs no key and no order. Each step proves some pairs, one to one, and leaves the rest to the
next. Hashes and positions only choose which rows are compared. The steps, cheapest first:

1. Where the engine knows which rows were written since the release, a count that proves the others.
2. The engine's fast path, which compares the table with the first part by position.
3. If that gives up, a sample. It tells whether too much has changed, and whether order survives.
4. Where it does, a join of each stretch of the table with the same stretch of the release.
5. For what is left, or for all, one join on the values. Repeated rows are numbered for it.

A row's *place* is the engine's handle on a live row, or a stored row's number in the release.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from msgspec import Struct

from dataraft_dbt.engines.freezer import Freezer, Placed
from dataraft_dbt.engines.layout import Layout
from dataraft_dbt.engines.relations import Snapshot
from dataraft_dbt.sql.text import unused_name
from dataraft_dbt.sql.types import Field

# A join of this many rows stays in the processor's cache, and is twice as quick for it.
WINDOW_ROWS = 245_760
# A sample is eight rows from each stretch of one of these lengths. Primes suit no pattern.
_STRETCHES = (8191, 1021, 127, 13)
GLANCE_FROM_ROWS = 2_000_000  # of so many live rows, only a quarter is searched for the sample
_KEY_COLUMNS = 4


class Rows(Struct, frozen=True):
    """Some rows, and their count. `table` follows FROM, with the release's columns and
    a `place`.
    """

    table: str
    count: int


class Unpaired(NamedTuple):
    """The live rows that are new, and the stored rows that are gone."""

    live: Rows
    stored: Rows


class _Sampled(NamedTuple):
    """A stored row, the first place of a live row with its hash, and how many there are."""

    number: int
    place: Any
    times: int


class Matcher:
    """Pairs live rows with stored ones by the columns `fields`.

    Each step gives the rows that it left unpaired, or None if it has proved nothing.
    """

    def __init__(self, freezer: Freezer, previous: Snapshot, fields: Sequence[Field]) -> None:
        self._freezer, self._previous, self._fields = freezer, previous, fields
        self._dialect, self._run = freezer.dialect, freezer.run
        self._layout = Layout(freezer.dialect, previous, freezer.database)
        names = [field.name for field in previous.fields]
        self._columns = freezer.dialect.quote_all(names)
        self.place, self._hash, self._turn = (
            freezer.dialect.quote(unused_name(f"_dataraft_{word}", names))
            for word in ("place", "hash", "turn")
        )

    def unpaired(
        self, source: Placed, count: int, most_gone: int, written: Placed | None
    ) -> Unpaired | None:
        """Find the live rows that are new, and the stored rows that are gone.

        Gives None, early, if it looks as if over `most_gone` stored rows are gone. `written` is
        from `Freezer.written_since`.
        """
        stored = Rows(f"({self._layout.numbered(self.place)})", self._previous.rows)
        rest = Unpaired(Rows(f"({self._placed(source)})", count), stored)
        if written and (narrowed := self._around(written, rest)):
            return self._finish(narrowed)
        if narrowed := self._beside_first_part(source, rest, most_gone):
            return self._finish(narrowed)
        is_glance = count >= GLANCE_FROM_ROWS and self._freezer.has_ordered_places
        sample = self._sample(rest, is_glance)
        # A glance finds a quarter of what is there, give or take, so a fifth counts as all.
        found = sum(row.times > 0 for row in sample) / max(len(sample), 1) * (5 if is_glance else 1)
        if (1 - found) * stored.count > most_gone:
            return None
        if not _has_many_repeats(sample) and (windows := self._windows(rest, sample)):
            if narrowed := self._left_by(self._join(windows), rest, goes_on=True):
                return self._finish(narrowed)
            return self._in_turns(rest)
        return self._joined(rest, sample)

    def _placed(self, rows: Placed) -> str:
        """Give a query of some rows with their places."""
        return f"select {self._columns}, {rows.place} as {self.place} from {rows.table} as t"

    def _around(self, written: Placed, rest: Unpaired) -> Unpaired | None:
        """Leave only the rows, live and stored, that have the key of a row that was written.

        The other live rows are all among the other stored ones, so if they are as many, they are
        the same. That holds whichever columns are taken for the key.
        """
        most = rest.live.count // 2
        live = self._in_scratch(f"{self._placed(written)} limit {most + 1}")
        replaced = rest.stored.count - (rest.live.count - live.count)
        if live.count > most or not 0 <= replaced <= live.count:  # no key finds more deleted rows
            return None
        if not replaced:
            return Unpaired(live, Rows("", 0))
        key = self._key_of(live)
        has_key = f"as t where {key} in (select {key} from {live.table} as written)"
        stored = self._in_scratch(f"select * from {rest.stored.table} {has_key}")
        [(count,)] = self._run(f"select count(*) from {rest.live.table} {has_key}")
        if not _is_balanced(rest, Rows("", count), stored):
            return None
        if count > live.count:
            live = self._in_scratch(f"select * from {rest.live.table} {has_key}")
        return Unpaired(live, stored)

    def _key_of(self, rows: Rows) -> str:
        """Give SQL for a hash of as few of the first columns as tell these rows apart."""
        ends = range(1, min(len(self._fields), _KEY_COLUMNS) + 1)
        keys = [self._dialect.row_hash(self._fields[:end]) for end in ends]
        tests = ", ".join(f"count(distinct {key})" for key in keys)
        [counts] = self._run(f"select {tests} from (select * from {rows.table} limit 10000) as t")
        return keys[counts.index(max(counts))]

    def _beside_first_part(self, source: Placed, rest: Unpaired, most_gone: int) -> Unpaired | None:
        """Pair the live table with the release's first part by position, which is the fast path."""
        freezer, previous = self._freezer, self._previous
        first, *later = previous.slices
        part = Placed(freezer.table(first.part), self._dialect.quote(first.part.row_column))
        removed = freezer.table(previous.removed) if previous.removed and first.removed else None
        most = most_gone + first.removed + max(rest.live.count - first.rows, 0)
        if not (differing := freezer.side_by_side(source, part, self._fields, removed, most)):
            return None
        if differing.is_empty and not later:
            return Unpaired(Rows("", 0), Rows("", 0)) if rest.live.count == first.shown else None
        second = self._layout.offsets[1]
        selects = [self._among(f"({self._placed(part)})", differing.table, "number")]
        selects += [self._layout.numbered(self.place, second)] if later else []
        stored = self._in_scratch(" union all ".join(selects))
        live = self._in_scratch(self._among(rest.live.table, differing.table, "place"))
        return Unpaired(live, stored) if _is_balanced(rest, live, stored) else None

    def _finish(self, rest: Unpaired) -> Unpaired | None:
        """Pair the rows that a fast path has left: by position again if they are many, then by a
        join.
        """
        live, stored = (Placed(side.table, self.place) for side in rest)
        if min(rest.live.count, rest.stored.count) > WINDOW_ROWS:
            most = max(rest.live.count, rest.stored.count) - rest.stored.count // 2
            if differing := self._freezer.side_by_side(live, stored, self._fields, None, most):
                rest = self._left_by(differing.table, rest, goes_on=True) or rest
        if not (rest.live.count and rest.stored.count):
            return rest
        return self._joined(rest, self._sample(rest))

    def _joined(self, rest: Unpaired, sample: Sequence[_Sampled]) -> Unpaired | None:
        """Pair rows by a plain join, or by `_in_turns` if many rows are repeated."""
        if sample and not _has_many_repeats(sample):
            plain = self._join([(rest.live.table, rest.stored.table)])
            if found := self._left_by(plain, rest):
                return found
        return self._in_turns(rest)

    def _in_turns(self, rest: Unpaired) -> Unpaired | None:
        """Pair repeated rows by their turn, so that a row's second copy pairs only with a second
        copy.
        """
        turn = f"row_number() over (partition by {self._dialect.row_hash(self._fields)})"
        live, stored = (f"(select *, {turn} as {self._turn} from {one.table} as t)" for one in rest)
        return self._left_by(self._join([(live, stored)], also=[self._turn]), rest)

    def _join(self, pairs: Sequence[tuple[str, str]], also: Sequence[str] = ()) -> str:
        """Join the two sides into a scratch table of the rows that found no partner.

        One more row, in which both places are NULL, counts the pairs.
        """
        place, sides = self.place, "{} as live full join {} as stored"
        if not self._dialect.joins_on_any_condition:
            also, hashed = [*also, self._hash], self._dialect.row_hash(self._fields)
            side = f"(select *, {hashed} as {self._hash} from "
            pairs = [(f"{side}{one} as t)", f"{side}{other} as t)") for one, other in pairs]
        equal = [f"live.{column} = stored.{column}" for column in also]
        on = " and ".join([*equal, self._dialect.same_row("live", "stored", self._fields)])
        selects = [
            f"select case when stored.{place} is null then live.{place} end as place, "
            f"case when live.{place} is null then stored.{place} end as number, count(*) as pairs "
            f"from {sides.format(*pair)} on {on} group by 1, 2"
            for pair in pairs
        ]
        at_once = self._freezer.threads
        first, *others = (
            " union all ".join(selects[start : start + at_once])
            for start in range(0, len(selects), at_once)
        )
        table = self._freezer.scratch(first)
        for query in others:
            self._run(f"insert into {table} {query}")
        return table

    def _left_by(self, table: str, rest: Unpaired, goes_on: bool = False) -> Unpaired | None:
        """Give the unpaired rows that a comparison's table names. None unless it paired one to one.

        Unless the matching `goes_on`, only the numbers of the stored rows will be read.
        """
        [(new, gone, pairs)] = self._run(
            "select count(distinct place), count(distinct number), "
            f"sum(case when place is null and number is null then pairs end) from {table}"
        )
        live = Rows(f"({self._among(rest.live.table, table, 'place')})", new)
        stored = Rows(f"({self._among(rest.stored.table, table, 'number')})", gone)
        if not _is_balanced(rest, live, stored) or pairs not in (None, rest.live.count - new):
            return None
        if goes_on:
            stored = self._in_scratch(f"select * from {stored.table} as t")
        live = self._in_scratch(f"select * from {live.table} as t")
        return Unpaired(live, stored) if live.count == new else None  # or rows share a place

    def _among(self, rows: str, table: str, column: str) -> str:
        """Give a query of those rows whose place is in a column of the table."""
        places = f"select {column} from {table} where {column} is not null"
        return f"select * from {rows} as t where {self.place} in ({places})"

    def _in_scratch(self, query: str) -> Rows:
        """Store a query's rows in a scratch table, and count them."""
        table = self._freezer.scratch(query)
        return Rows(table, self._run(f"select count(*) from {table}")[0][0])

    def _sample(self, rest: Unpaired, is_glance: bool = False) -> list[_Sampled]:
        """Look a sample of the stored rows up among the live ones, by their hashes."""
        searched = f"where {self.place} & 32767 < 8192" if is_glance else ""
        stretch = next((n for n in _STRETCHES if rest.stored.count >= 100 * n), 1)
        hashed = f"select {self.place} as place, {self._dialect.row_hash(self._fields)} as h from"
        rows = self._run(
            f"with sample as materialized ({hashed} {rest.stored.table} as t "
            f"where {self.place} % {stretch} < 8), "
            f"live as ({hashed} {rest.live.table} as t {searched}) "
            "select sample.place, found.place, coalesce(times, 0) from sample left join ("
            "select h, min(place) as place, count(*) as times from live "
            "where h in (select h from sample) group by h) as found using (h) order by 1"
        )
        return [_Sampled(*row) for row in rows]

    def _windows(self, rest: Unpaired, sample: Sequence[_Sampled]) -> list[tuple[str, str]]:
        """Cut both sides into matching windows, to join apart. None unless most rows kept their
        order.
        """
        found = [row for row in sample if row.times == 1 and self._freezer.has_ordered_places]
        in_order, cuts = _longest_rise(found), [_Sampled(0, 0, 1)]
        for row in in_order if 2 * len(in_order) > len(found) else ():
            if row.number - cuts[-1].number >= WINDOW_ROWS:
                cuts.append(row)
        windows = []
        for one, other in pairwise([*cuts, None]) if len(cuts) > 1 else ():
            assert one is not None
            bounds = [f"{self.place} >= {one.place}"] if one.number else []
            bounds += [f"{self.place} < {other.place}"] if other else []
            live = f"(select * from {rest.live.table} as t where {' and '.join(bounds)})"
            stored = self._layout.numbered(self.place, one.number, other.number if other else None)
            windows.append((live, f"({stored})"))
        return windows


def _is_balanced(before: Unpaired, live: Rows, stored: Rows) -> bool:
    """Say whether a step took as many rows from the live side as from the stored one."""
    return before.live.count - live.count == before.stored.count - stored.count


def _has_many_repeats(sample: Sequence[_Sampled]) -> bool:
    """Say whether the sampled rows have over 1.2 live matches each, on average."""
    return sum(row.times for row in sample) > 1.2 * sum(row.times > 0 for row in sample)


def _longest_rise(rows: Sequence[_Sampled]) -> list[_Sampled]:
    """Choose the longest subsequence of the rows in which their places rise."""
    ends: list[int] = []  # for each length, the lowest place that a rise can end on
    lengths = []
    for row in rows:
        lengths.append(length := bisect_left(ends, row.place))
        ends[length : length + 1] = [row.place]
    chosen: list[_Sampled] = []
    for row, length in zip(reversed(rows), reversed(lengths), strict=True):
        if length == len(ends) - len(chosen) - 1:
            chosen.append(row)
    return chosen[::-1]
