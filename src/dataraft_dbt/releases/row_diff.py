"""Which rows differ between two tables, counted exactly by the engine."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from dataraft_dbt.checks.subject import Readable
from dataraft_dbt.engines.engine import Engine
from dataraft_dbt.engines.relations import Snapshot
from dataraft_dbt.ledger.records import Run
from dataraft_dbt.releases.columns import (
    Column,
    by_position,
    columns_of,
    digits,
    not_comparable,
    unpadded,
)
from dataraft_dbt.releases.leeway import Leeway, are_close
from dataraft_dbt.sql.dialect import Dialect
from dataraft_dbt.sql.text import folded, folded_among
from dataraft_dbt.sql.types import FLOATS, INTEGERS, NUMBERS, TEXTS, DataType

Pair = tuple[Column, Column]

_SPELLED_ALIKE = TEXTS | INTEGERS | {"boolean", "date", "uuid", "json", "jsonb"}
_FLOAT_DIGITS = 15
# Engines limit the width of a join, and take ever longer to plan each further column of it.
_COLUMNS_AT_ONCE = 300


class RowDiff(Struct, frozen=True, kw_only=True):
    """The counts of rows that differ between two releases, in the columns that both have.

    Attributes:
        key: The columns by which rows were matched. If it is empty, whole rows were compared, and a
            changed row counts as one removed and one added.
        added: The rows that only the new release has.
        removed: The rows that only the old release has.
        changed: The rows that both have by their key, but with other values.
        unchanged: The rows that are the same in both.
        changed_by_column: For each column that differs, the number of rows in which it does.
        unfit_keys: Each key that was declared but could not be used, with the reason.
        ignored: The columns that `ignore` left out.
        tolerance: The share by which floats were allowed to differ, if one was given.
        tolerated_by_column: For each column, the number of differences within that tolerance.
    """

    key: tuple[str, ...]
    added: int
    removed: int
    changed: int
    unchanged: int
    changed_by_column: dict[str, int] = {}
    unfit_keys: tuple[str, ...] = ()
    ignored: tuple[str, ...] = ()
    tolerance: float | None = None
    tolerated_by_column: dict[str, int] = {}

    @property
    def has_changes(self) -> bool:
        """Whether any row was added, removed or changed."""
        return bool(self.added or self.removed or self.changed)

    @property
    def tally(self) -> str:
        """The counts in words, with how the rows were matched."""
        changed = f"{self.changed:,} changed, " if self.key else ""
        how = f"by {', '.join(self.key)}" if self.key else "no key, so whole rows are compared"
        counts = f"{self.added:,} added, {self.removed:,} removed, {changed}"
        return f"{counts}{self.unchanged:,} unchanged ({how})"

    def facts(self) -> Iterator[tuple[str, str]]:
        """Give the counts, and what they leave out, as sentences with their topics."""
        yield "rows", self.tally
        yield from (("key", fault) for fault in self.unfit_keys)
        yield from (("column", f"{c} changed in {n:,}") for c, n in self.changed_by_column.items())
        if self.ignored:
            yield "ignored", ", ".join(self.ignored)
        if self.tolerance is not None:
            share = f"{self.tolerance * 100:.12g}%"
            found = ", ".join(f"{c} in {n:,}" for c, n in self.tolerated_by_column.items())
            if not self.key:
                yield "floats", f"compared exactly: a tolerance of {share} needs a key"
            elif found:
                yield "floats", f"differences within {share} were left out: {found}"
            else:
                yield "floats", f"no difference was within {share}, so none was left out"


class Comparison:
    """Writes and runs the queries that compare an old table with a new one.

    Side 0 is the old table and side 1 the new. Columns go by their new names.

    Attributes:
        tables: The rows of each side, for FROM.
        pairs: The columns that both have, but for those in `ignored`.
    """

    def __init__(
        self, engine: Engine, old: Readable, new: Readable, leeway: Leeway | None = None
    ) -> None:
        leeway = leeway or Leeway()
        self.engine, self.sides, self._tolerance = engine, (old, new), leeway.tolerance
        (old_rows, before), (new_rows, after) = (
            columns_of(engine, side.table, side.fields) for side in self.sides
        )
        self.tables: Sequence[str] = [old_rows, new_rows]
        same = {column.field.name: column for column in before}
        kept = {column.field.name for column in after}
        recased = {folded(name): column for name, column in same.items() if name not in kept}
        self.pairs: dict[str, Pair] = {}
        for column in after:
            name = column.field.name
            if partner := same.get(name) or recased.pop(folded(name), None):
                self.pairs[name] = (partner, column)
        self._names = list(self.pairs)
        left_out = leeway.ignored_among({*same, *kept})
        self.ignored = tuple(
            name for name, pair in self.pairs.items() if left_out & {c.field.name for c in pair}
        )
        for name in self.ignored:
            del self.pairs[name]

    def named(self, written: Sequence[str]) -> list[str]:
        """Respell column names as the new side has them. One that a side lacks stays as written."""
        names = {folded(name): name for name in self._names}
        return [w if w in self._names else names.get(folded_among(w, names), w) for w in written]

    def values(self, names: Sequence[str], side: int, table: str = "t") -> list[str]:
        """Give one side's expressions for some columns. They are equal only for equal values."""
        return [v for name in names for v in _values(self.engine, self.pairs[name], side, table)]

    def match(self, key: Sequence[str]) -> str:
        """Give the condition that the old row `o` and the new row `n` have the same key."""
        return " and ".join(f"{old} = {new}" for old, new in self._both(key))

    def differ(self, names: Sequence[str]) -> str:
        """Give the condition that the rows `o` and `n` differ in one of these columns."""
        return " or ".join(
            f"(({self._distinct(name)}) and not {close})" if close else self._distinct(name)
            for name, close in zip(names, map(self._close, names), strict=True)
        )

    def joined(self, key: Sequence[str]) -> str:
        """Give the join of the old table `o` and the new table `n` on the key."""
        return f"{self.tables[0]} as o join {self.tables[1]} as n on {self.match(key)}"

    def netted(self, selected: str, more: Sequence[str] = ("", "")) -> str:
        """Give a query over both tables' rows, grouped by all their values.

        `weight` is -1 for a row of the old table, and 1 for a row of the new.

        `more` is what each side adds to its columns.
        """
        sides = []
        for side, weight in enumerate((-1, 1)):
            values = self.values(list(self.pairs), side)
            columns = ", ".join(f"{value} as c{n}" for n, value in enumerate(values))
            sides.append(
                f"select {columns}, {weight} as weight{more[side]} from {self.tables[side]} as t"
            )
        group = ", ".join(f"c{n}" for n in range(len(values)))
        return f"select {selected} from ({' union all '.join(sides)}) as u group by {group}"

    def is_key(self, key: Sequence[str], side: int) -> bool:
        """Say whether the columns are unique and never NULL on one side."""
        values = self.values(key, side)
        nulls = " or ".join(f"{value} is null" for value in values)
        return not self.engine.rows(
            f"select 1 from {self.tables[side]} as t group by {', '.join(values)} "
            f"having count(*) > 1 or count(case when {nulls} then 1 end) > 0 limit 1"
        )

    def count(self, key: Sequence[str]) -> RowDiff:
        """Count the rows that differ. `key` must be a key on both sides, or empty."""
        return replace(self._count(key), ignored=self.ignored, tolerance=self._tolerance)

    def _count(self, key: Sequence[str]) -> RowDiff:
        """Count the rows that differ, by the key or else as multisets."""
        old, new = (side.rows for side in self.sides)
        if not self.pairs:
            same = min(old, new) if self.ignored else 0
            return RowDiff(key=(), added=new - same, removed=old - same, changed=0, unchanged=same)
        if not key:
            [(more, fewer)] = self.engine.rows(
                "select sum(case when net > 0 then net end), sum(case when net < 0 then -net end) "
                f"from ({self.netted('sum(weight) as net')}) as g"
            )
            added, removed = int(more or 0), int(fewer or 0)
            return RowDiff(key=(), added=added, removed=removed, changed=0, unchanged=new - added)
        matched, changed, by_column, tolerated = self._changes(key)
        # Keys are unique, so the rows that find no partner follow from the number that do.
        counts = ", ".join(f"(select count(*) from {table} as t)" for table in self.tables)
        [(before, after)] = self.engine.rows(f"select {counts}")
        return RowDiff(
            key=tuple(key),
            added=after - matched,
            removed=before - matched,
            changed=changed,
            unchanged=new - (after - matched) - changed,
            changed_by_column=by_column,
            tolerated_by_column=tolerated,
        )

    def _changes(self, key: Sequence[str]) -> tuple[int, int, dict[str, int], dict[str, int]]:
        """Count the matched rows, the changed ones, and by column the changed and tolerated."""
        by_column: dict[str, int] = {}
        tolerated: dict[str, int] = {}
        by_group = []
        for names in self._groups([name for name in self.pairs if name not in key]) or [[]]:
            floats = list(filter(self._close, names))
            conditions = [*(self.differ([name]) for name in names), *map(self._distinct, floats)]
            each = [f"d{n}" for n in range(len(conditions))]
            flags = [f"({condition}) as {d}" for condition, d in zip(conditions, each, strict=True)]
            in_any = " or ".join(each[: len(names)]) or "false"
            counted = [f"count(case when {d} then 1 end)" for d in (in_any, *each)]
            [(matched, changed, *counts)] = self.engine.rows(
                f"select count(*), {', '.join(counted)} "
                f"from (select {', '.join(['1 as one', *flags])} from {self.joined(key)}) as j"
            )
            by_column |= {name: n for name, n in zip(names, counts, strict=False) if n}
            for name, distinct in zip(floats, counts[len(names) :], strict=True):
                if covered := distinct - by_column.get(name, 0):
                    tolerated[name] = covered
            by_group.append(changed)
        if sum(by_group) == max(by_group) or max(by_group) == matched:
            return matched, max(by_group), by_column, tolerated
        # A row may have changed in several groups, and counts once.
        keys = ", ".join(f"{value} as k{n}" for n, value in enumerate(self.values(key, 1, "n")))
        selects = [
            f"select {keys} from {self.joined(key)} where {self.differ(names)}"
            for names in self._groups(list(by_column))
        ]
        either = f" union{self.engine.dialect.without_copies} ".join(selects)
        [(changed,)] = self.engine.rows(f"select count(*) from ({either}) as c")
        return matched, changed, by_column, tolerated

    def _distinct(self, name: str) -> str:
        """Give the condition that the rows `o` and `n` differ at all in this column."""
        return " or ".join(f"{old} is distinct from {new}" for old, new in self._both([name]))

    def _close(self, name: str) -> str | None:
        """Give the condition that the tolerance covers this column, or None if it never does."""
        pair, dialect = self.pairs[name], self.engine.dialect
        kinds = {column.field.data_type.name for column in pair}
        if self._tolerance is None or not kinds <= NUMBERS or kinds.isdisjoint(FLOATS):
            return None
        old, new = (
            _as_numbers(dialect, f"{table}.{column.alias}", column, has_float=True)[0]
            for table, column in zip("on", pair, strict=True)
        )
        return are_close(dialect, old, new, self._tolerance)

    def _groups(self, names: list[str]) -> list[list[str]]:
        """Split the columns into groups that are small enough for one query."""
        size = min(_COLUMNS_AT_ONCE, self.engine.dialect.max_aggregates // 2)
        size //= 1 if self._tolerance is None else 2  # a float is then counted twice
        return [names[at : at + size] for at in range(0, len(names), size)]

    def _both(self, names: Sequence[str]) -> list[tuple[str, str]]:
        """Pair the old row's and the new row's expressions for these columns."""
        return list(zip(self.values(names, 0, "o"), self.values(names, 1, "n"), strict=True))


def compare_releases(
    engine: Engine, old: Run, new: Run, leeway: Leeway | None = None
) -> Comparison:
    """Make the `Comparison` of two releases."""
    before, after = (
        Readable(
            sql=engine.readable(run.release_view),
            label=f"release {run.id}",
            fields=run.fields,
            rows=run.rows,
        )
        for run in (old, new)
    )
    return Comparison(engine, before, after, leeway)


def diff_rows(both: Comparison, old: Run, new: Run, key: Sequence[str]) -> RowDiff:
    """Count the rows that differ between two releases, reading only those that they don't share.

    `both` is the result of `compare_releases` for them, and `key` is as in `Comparison.count`.
    """
    both.tables = _unshared(both.engine, old, new, both.tables)
    return both.count(key)


def overlap(engine: Engine, one: Run, other: Run) -> bool:
    """Say whether two releases have a row in common: by `one`'s key, or else by all columns."""
    parts = [{p.part for p in run.slices if p.rows} for run in (one, other)]
    if parts[0] & parts[1]:
        return True
    both = compare_releases(engine, one, other)
    key, pairs = both.named(one.contract.key), both.pairs
    compared = key if key and pairs.keys() >= set(key) else list(pairs)
    selects = [
        f"select {', '.join(both.values(compared, side))} from {table} as t"
        for side, table in enumerate(both.tables)
    ]
    common = f" intersect{engine.dialect.without_copies} ".join(selects)
    return bool(pairs and engine.rows(f"select 1 from ({common}) as i limit 1"))


def _unshared(engine: Engine, old: Run, new: Run, tables: Sequence[str]) -> Sequence[str]:
    """Give queries of both releases without the leading slices that they share.

    Those rows are the same on both sides, so they need not be compared.
    """
    shared = _shared_slices(old.release_view.snapshot, new.release_view.snapshot)

    def rest(run: Run, table: str) -> str:
        view = run.release_view
        if not (slices := view.snapshot.slices[shared:]):
            return f"(select * from {table} as t where false)"
        view = replace(view, snapshot=replace(view.snapshot, slices=slices, removed=None))
        return by_position(engine.dialect, engine.readable(view), run.fields)[0]

    return list(map(rest, (old, new), tables)) if shared else tables


def _shared_slices(one: Snapshot, other: Snapshot) -> int:
    """Count the leading slices that two snapshots share and that a comparison can skip.

    Removed rows are listed by their position, so the count is 0 if a later slice has any.
    """
    if (one.constants, one.constant_columns) != (other.constants, other.constant_columns):
        return 0
    shared = 0
    for ours, theirs in zip(one.slices, other.slices, strict=False):
        if ours != theirs or (ours.removed and one.removed != other.removed):
            break
        shared += 1
    rest = (piece for side in (one, other) if side.removed for piece in side.slices[shared:])
    return 0 if any(piece.removed for piece in rest) else shared


def _values(engine: Engine, pair: Pair, side: int, table: str) -> list[str]:
    """Give the expressions by which one side's column is compared with the other side's.

    Columns of different types are compared as numbers or as text where that is exact.
    """
    dialect, own = engine.dialect, pair[side]
    value, kinds = f"{table}.{own.alias}", [column.field.data_type for column in pair]
    names = {kind.name for kind in kinds}
    is_retyped = kinds[0] != kinds[1] or pair[0].held != pair[1].held
    if names <= NUMBERS and (is_retyped or own.is_stand_in):
        return _as_numbers(dialect, value, own, has_float=not names.isdisjoint(FLOATS))
    # A variant's text hides its type, and an array's text is not that of a list.
    is_mixed = len({(c.field.data_type.name, c.held.name) for c in pair}) > len(names)
    if is_mixed or (own.is_stand_in and "variant" in names):
        raise not_comparable(own)
    text = dialect.text(value, own.held)
    if kinds[side].name == "char":
        return [unpadded(dialect, text)]
    if names == {"list"} and any(_is_unsized(leaf) for kind in kinds for leaf in kind.leaves()):
        return [rf"regexp_replace({text}, '(?:(\.[0-9]*[1-9])0+|\.0+)([],}}])', '\1\2', 'g')"]
    if not is_retyped:
        return dialect.distinguishing(value, own.held)
    if names & TEXTS and not all(map(_is_spelled_alike, kinds)):
        return [f"case when {value} is not null then {side} end"]
    return [text]


def _as_numbers(dialect: Dialect, value: str, own: Column, has_float: bool) -> list[str]:
    """Give the expressions by which numbers of two different types are compared exactly."""
    exact = digits(dialect, value, own.held)
    if not has_float:
        return [exact]
    double = dialect.type_name(DataType("double"))
    if own.held.name in FLOATS:
        return [f"cast({value} as {double})", f"case when {value} is not null then true end"]
    # An exact number equals a float only if no digit is lost in becoming one.
    as_double = f"cast({dialect.text(value, own.held)} as {double})"
    bare = f"replace(replace({exact}, '-', ''), '.', '')"
    significant = dialect.trimmed(dialect.trimmed(bare, "leading", "0"), "trailing", "0")
    is_small_integer = f"{exact} not like '%.%' and abs({as_double}) < {2**53}"
    return [as_double, f"(length({significant}) <= {_FLOAT_DIGITS} or ({is_small_integer}))"]


def _is_unsized(kind: DataType) -> bool:
    """Say whether the type is a decimal with no precision, as PostgreSQL allows."""
    return kind == DataType("decimal")


def _is_spelled_alike(kind: DataType) -> bool:
    """Say whether all engines spell the type's values alike. Only then can one equal a text."""
    return kind.name in _SPELLED_ALIKE or (kind.name == "decimal" and not _is_unsized(kind))
