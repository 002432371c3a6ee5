"""Comparing two tables row by row in the order of their scans, which needs no hash table."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from dataraft_dbt.engines.duckdb.dialect import DuckDbDialect
from dataraft_dbt.engines.freezer import Differing, Freezer, Placed
from dataraft_dbt.engines.layout import past_removed
from dataraft_dbt.sql.dialect import EQUAL_IS_IDENTICAL
from dataraft_dbt.sql.standard import quote, quote_all
from dataraft_dbt.sql.text import unused_name
from dataraft_dbt.sql.types import FLOATS, Field

FIRST_ROWS = 2048


def differing(
    freezer: Freezer,
    sides: tuple[Placed, Placed],
    fields: Sequence[Field],
    removed: str | None,
    most: int,
    *,
    scans_agree: bool,
) -> Differing | None:
    """See `Freezer.side_by_side`. Unless `scans_agree` on the order, all is proved in one scan."""
    dialect, names = DuckDbDialect(), [field.name for field in fields]
    place = quote(unused_name("_dataraft_place", names))

    def pairs(limit: str = "") -> str:
        live, stored = (
            f"(select {quote_all(names)}, {side.place} as {place} from {side.table} {limit})"
            for side in sides
        )
        return f"{live} live positional join {stored} stored"

    is_whole = f"live.{place} is not null and stored.{place} is not null"
    groups = [list(fields)]
    if most:  # or the first difference ends the comparison anyway
        first_pairs = f"{pairs(f'limit {FIRST_ROWS}')} where {is_whole}"
        if not (groups := _groups_if_alike(freezer, fields, first_pairs)):
            return None
    tests = [dialect.same_row("live", "stored", group) for group in groups]
    tests[-1] += f" and {is_whole}"
    sources = [f"{pairs()} where not ({test})" for test in tests]
    join, is_kept = past_removed(dialect, removed, f"stored.{place}") if removed else ("", "true")
    if not scans_agree:
        sources = [f"{pairs()} {join} where not ({' and '.join(tests)} and {is_kept})"]
    elif removed:
        sources.append(f"{pairs()} {join} where not {is_kept}")
    branches = " union all ".join(
        f"(select live.{place} as place, stored.{place} as number, {n} as branch from {source} "
        f"limit {most + 1})"
        for n, source in enumerate(sources)
    )
    table = freezer.scratch(f"select *, 1 as pairs from ({branches}) order by branch")
    [(longest,)] = freezer.run(
        f"select max(n) from (select count(*) n from {table} group by branch)"
    )
    return Differing(table, is_empty=not longest) if (longest or 0) <= most else None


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
