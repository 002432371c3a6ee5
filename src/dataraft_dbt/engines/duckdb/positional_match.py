"""Comparing two tables row by row in the order of their scans, which needs no hash table."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from dataraft_dbt.engines.freezer import Differing, Freezer, Placed
from dataraft_dbt.engines.layout import past_removed
from dataraft_dbt.sql.dialect import EQUAL_IS_IDENTICAL
from dataraft_dbt.sql.standard import quote, quote_all
from dataraft_dbt.sql.text import unused_name
from dataraft_dbt.sql.types import FLOATS, Field

FIRST_ROWS = 2048
MOST_ROWIDS = 10**9 - 1  # that `bitstring_agg` can mark


class Comparison:
    """One comparison for `Freezer.side_by_side`, which describes the arguments."""

    def __init__(
        self,
        freezer: Freezer,
        sides: tuple[Placed, Placed],
        fields: Sequence[Field],
        removed: str | None,
        most: int,
    ) -> None:
        self._freezer, self._sides, self._fields = freezer, sides, fields
        self._removed, self._most = removed, most
        self._place = quote(unused_name("_dataraft_place", [field.name for field in fields]))

    def in_order(self, *, scans_agree: bool) -> Differing | None:
        """Pair the rows as they come. Unless `scans_agree` on that, all is proved in one scan."""
        place, pairs = self._place, self._pairs()
        is_whole = f"live.{place} is not null and stored.{place} is not null"
        if not (tests := self._tests(is_whole)):
            return None
        tests[-1] += f" and {is_whole}"
        sources = [f"{pairs} where not ({test})" for test in tests]
        join, is_kept = self._past_removed(f"stored.{place}")
        if not scans_agree:
            sources = [f"{pairs} {join} where not ({' and '.join(tests)} and {is_kept})"]
        elif self._removed:
            sources.append(f"{pairs} {join} where not {is_kept}")
        return self._found(sources)

    def by_rowid(self) -> Differing | None:
        """Pair each live row with the stored row whose number is one above its `rowid`.

        Updates and deletes leave a row its `rowid`. That only chooses the rows to compare, so if
        DuckDB has renumbered them, they just differ.
        """
        (live, stored), run, place = self._sides, self._freezer.run, self._place
        [(end, count)] = run(
            f"select coalesce(max({stored.place}), 0), count(*) from {stored.table}"
        )
        if not 0 < end <= MOST_ROWIDS:
            return None
        has_partner, alone = f"rowid < {end}", []
        if count < end:
            has_partner += " and " + self._is_among(
                "stored", stored, f"least(rowid + 1, {end})", end
            )
        wheres = [f"where {has_partner}", ""]
        paired = Placed(f"{live.table} {wheres[0]}", "rowid + 1")
        if run(f"select 1 from {paired.table} having count(*) < {count}"):
            is_live = self._is_among("live", paired, stored.place, end)
            wheres[1] = f"where {is_live}"
            alone.append(f"select null, {stored.place} from {stored.table} where not ({is_live})")
        join, is_kept = self._past_removed("(t.rowid + 1)")
        alone.append(
            f"select t.rowid, null from (select rowid, {has_partner} as has_partner "
            f"from {live.table}) as t {join} where not (has_partner and {is_kept})"
        )
        is_pair = f"coalesce(live.{place} + 1 = stored.{place}, false)"
        pairs, tests = self._pairs(wheres), self._tests(is_pair, wheres)
        sources = [f"{pairs} where not ({test} and {is_pair})" for test in tests]
        return self._found(sources, alone) if sources else None

    def _is_among(self, name: str, rows: Placed, number: str, end: int) -> str:
        """Give the condition that a number is the place of one of the rows, which is at most `end`.

        It reads a bit string: DuckDB scans two tables in step only if no filter needs a join.
        """
        variable = f"dataraft_{name}_rows"
        bits = f"select bitstring_agg({rows.place}, 0, {end}) from {rows.table}"
        self._freezer.run(f"set variable {variable} = ({bits})")
        return f"get_bit(getvariable('{variable}'), cast({number} as int)) = 1"

    def _pairs(self, endings: Sequence[str] = ("", "")) -> str:
        """Give the join of the two sides by position. `endings` follow their FROM clauses."""
        columns = quote_all(field.name for field in self._fields)
        # With the filtered column first, a side needs no projection, and is not gathered in memory.
        live, stored = (
            f"(select {side.place} as {self._place}, {columns} from {side.table} {ending})"
            for side, ending in zip(self._sides, endings, strict=True)
        )
        return f"{live} live positional join {stored} stored"

    def _tests(self, is_pair: str, wheres: Sequence[str] = ("", "")) -> list[str]:
        """Give conditions that together prove a pair the same; none if the first pairs differ."""
        groups = [list(self._fields)]
        if self._most:  # or the first difference ends the comparison anyway
            first = self._pairs([f"{where} limit {FIRST_ROWS}" for where in wheres])
            groups = _groups_if_alike(self._freezer, self._fields, f"{first} where {is_pair}")
        return [self._freezer.dialect.same_row("live", "stored", group) for group in groups]

    def _found(self, sources: Sequence[str], alone: Sequence[str] = ()) -> Differing | None:
        """Store the pairs that the sources give, and the places and numbers that are `alone`."""
        place, most = self._place, self._most
        branches = [
            f"(select live.{place} as place, stored.{place} as number, {n} as branch from {source} "
            f"limit {most + 1})"
            for n, source in enumerate(sources)
        ]
        branches += [f"select *, null from ({query})" for query in alone]
        join, is_kept = self._past_removed("number")
        table = self._freezer.scratch(
            f"select place, case when {is_kept} then number end as number, branch, 1 as pairs "
            f"from ({' union all '.join(branches)}) {join} order by branch"
        )
        counts = self._freezer.run(f"select count(branch) from {table} group by branch")
        return Differing(table, not counts) if all(n <= most for (n,) in counts) else None

    def _past_removed(self, number: str) -> tuple[str, str]:
        """Give a join to the removed rows, if any are, and the condition that a row is kept."""
        removed = self._removed
        return past_removed(self._freezer.dialect, removed, number) if removed else ("", "true")


def _groups_if_alike(freezer: Freezer, fields: Sequence[Field], pairs: str) -> list[list[Field]]:
    """A positional join uses one thread, so groups of columns are compared side by side."""
    texts = [field for field in fields if field.data_type.name not in EQUAL_IS_IDENTICAL | FLOATS]
    kinds = "".join(f", approx_count_distinct(live.{quote(field.name)})" for field in texts)
    is_same = freezer.dialect.same_row("live", "stored", fields)
    [(compared, alike, *distinct)] = freezer.run(
        f"select count(*), count(*) filter ({is_same}) {kinds} from {pairs}"
    )
    if 2 * alike < compared:
        return []
    costs = dict.fromkeys(fields, 1)
    costs |= {f: 14 if 2 * n > compared else 3 for f, n in zip(texts, distinct, strict=True)}
    return _spread(costs, freezer.threads if compared == FIRST_ROWS else 1)


def _spread(costs: Mapping[Field, int], count: int) -> list[list[Field]]:
    """Split the columns into up to `count` groups of about equal cost."""
    groups: list[list[Field]] = [[] for _ in range(min(count, len(costs)))]
    for field in sorted(costs, key=costs.__getitem__, reverse=True):
        min(groups, key=lambda group: sum(map(costs.__getitem__, group))).append(field)
    return groups
