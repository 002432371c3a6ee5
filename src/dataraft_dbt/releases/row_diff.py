"""Which rows differ between two releases, counted exactly by the engine."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from dataraft_dbt.engines.protocol import Engine
from dataraft_dbt.engines.storage import View
from dataraft_dbt.errors import ConfigError
from dataraft_dbt.lake.records import Run
from dataraft_dbt.sql.text import folded, folded_among, quote
from dataraft_dbt.sql.types import FLOATS, NUMBERS, DataType, Field

Pair = tuple[Field, Field]


class RowDiff(Struct, frozen=True, kw_only=True):
    """Over the columns that both releases have.

    With no `key` the releases are multisets, so a changed row is one removed and one added.
    `changed_by_column` counts, for each column that differs, the changed rows in which it does.
    """

    key: tuple[str, ...]
    added: int
    removed: int
    changed: int
    unchanged: int
    changed_by_column: dict[str, int] = {}


def diff_rows(engine: Engine, old: Run, new: Run, key: Sequence[str] | None) -> RowDiff:
    pairs = _common_columns(old, new)
    names = [folded_among(name, pairs) for name in (_proven_key(old, new) if key is None else key)]
    if unknown := set(names) - pairs.keys():
        raise ConfigError(f"The key column {min(unknown)!r} is not in both releases. Name another.")
    keyed = [pairs[name] for name in names]
    if key:
        for side, run in enumerate((old, new)):
            _require_key(engine, run, keyed, side)
    if not pairs:
        return RowDiff(key=(), added=new.rows, removed=old.rows, changed=0, unchanged=0)
    before, after = _unshared(engine, old, new)
    if not keyed:
        added, removed = _as_multisets(engine, before, after, list(pairs.values()))
        return RowDiff(key=(), added=added, removed=removed, changed=0, unchanged=new.rows - added)
    others = [pair for name, pair in pairs.items() if name not in names]
    added, removed, changed, *counts = _by_key(engine, before, after, keyed, others)
    return RowDiff(
        key=tuple(field.name for _, field in keyed),
        added=added,
        removed=removed,
        changed=changed,
        unchanged=new.rows - added - changed,
        changed_by_column={f.name: n for (_, f), n in zip(others, counts, strict=True) if n},
    )


def overlap(engine: Engine, one: Run, other: Run) -> bool:
    """Whether two releases have a row in common: by `one`'s key, or else by all common columns."""
    parts = [{p.part for p in run.release_view.snapshot.slices if p.rows} for run in (one, other)]
    if parts[0] & parts[1]:
        return True
    pairs = _common_columns(one, other)
    key = [folded_among(name, pairs) for name in one.contract.key]
    compared = [pairs[name] for name in key] if key and pairs.keys() >= set(key) else pairs.values()
    selects = [
        f"select {', '.join(v for pair in compared for v in _values(engine, pair, side))} "
        f"from {engine.readable(run.release_view)} as t"
        for side, run in enumerate((one, other))
    ]
    return bool(
        pairs and engine.rows(f"select 1 from ({' intersect '.join(selects)}) as i limit 1")
    )


def _common_columns(old: Run, new: Run) -> dict[str, Pair]:
    before = {folded(field.name): field for field in old.fields}
    return {
        folded(f.name): (before[folded(f.name)], f) for f in new.fields if folded(f.name) in before
    }


def _proven_key(old: Run, new: Run) -> Sequence[str]:
    keys = [{folded(name) for name in run.contract.key} for run in (old, new)]
    if not keys[0] or keys[0] != keys[1]:
        return ()
    is_proven = all(run.quality.check("key").failed_rows == 0 for run in (old, new))
    return new.contract.key if is_proven else ()


def _require_key(engine: Engine, run: Run, key: Sequence[Pair], side: int) -> None:
    values = [value for pair in key for value in _values(engine, pair, side)]
    nulls = " or ".join(f"{value} is null" for value in values)
    if engine.rows(
        f"select 1 from {engine.readable(run.release_view)} as t group by {', '.join(values)} "
        f"having count(*) > 1 or {nulls} limit 1"
    ):
        raise ConfigError(
            f"That key repeats or is NULL in release {run.id}. Name another, or leave it out."
        )


def _unshared(engine: Engine, old: Run, new: Run) -> tuple[str, str]:
    """Both releases, less the slices that they share, which would cancel out."""
    views = old.release_view, new.release_view
    shared = set(views[0].snapshot.slices) & set(views[1].snapshot.slices)

    def rest(view: View) -> str:
        slices = tuple(piece for piece in view.snapshot.slices if piece not in shared)
        if not slices:
            return f"(select * from {engine.readable(view)} as t where false)"
        return engine.readable(replace(view, snapshot=replace(view.snapshot, slices=slices)))

    return rest(views[0]), rest(views[1])


def _values(engine: Engine, pair: Pair, side: int, table: str = "t") -> list[str]:
    """Expressions that are equal on both sides just if the column's value is the same."""
    kinds, column = [field.data_type for field in pair], quote(table, pair[side].name)
    dialect, own, names = engine.dialect, kinds[side], {kind.name for kind in kinds}
    if kinds[0] == kinds[1]:
        return dialect.distinguishing(column, own)
    text = dialect.text(column, own)
    if not names <= NUMBERS:
        return [text]
    if names.isdisjoint(FLOATS):
        # No one type holds every exact number, but their digits do, less the trailing zeros.
        return [f"case when {text} like '%.%' then rtrim(rtrim({text}, '0'), '.') else {text} end"]
    as_double = f"cast({column} as {dialect.type_name(DataType('double'))})"
    if own.name in FLOATS:
        return [as_double, f"case when {column} is not null then true end"]
    # An exact number equals a float only if no digit is lost in becoming one.
    wide = own if own.name == "decimal" else DataType("decimal", ("38", "0"))
    return [as_double, f"(cast({as_double} as {wide}) = {column})"]


def _as_multisets(engine: Engine, old: str, new: str, pairs: Sequence[Pair]) -> tuple[int, int]:
    sides = []
    for side, (table, weight) in enumerate([(old, -1), (new, 1)]):
        values = [value for pair in pairs for value in _values(engine, pair, side)]
        columns = ", ".join(f"{value} as c{n}" for n, value in enumerate(values))
        sides.append(f"select {columns}, {weight} as weight from {table} as t")
    group = ", ".join(f"c{n}" for n in range(len(values)))
    nets = f"select sum(weight) as net from ({' union all '.join(sides)}) as u group by {group}"
    [(added, removed)] = engine.rows(
        "select sum(case when net > 0 then net end), sum(case when net < 0 then -net end) "
        f"from ({nets}) as g"
    )
    return int(added or 0), int(removed or 0)


def _by_key(
    engine: Engine, old: str, new: str, key: Sequence[Pair], others: Sequence[Pair]
) -> tuple[int, ...]:
    def terms(pair: Pair, operator: str) -> list[str]:
        sides = zip(_values(engine, pair, 0, "o"), _values(engine, pair, 1, "n"), strict=True)
        return [f"{before} {operator} {after}" for before, after in sides]

    on = " and ".join(term for pair in key for term in terms(pair, "="))
    differences = [" or ".join(terms(pair, "is distinct from")) for pair in others]
    flags = ", ".join(["1 as one", *(f"({sql}) as d{n}" for n, sql in enumerate(differences))])
    each = [f"d{n}" for n in range(len(others))]
    counts = ", ".join(
        f"count(case when {d} then 1 end)" for d in [" or ".join(each) or "false", *each]
    )
    # Keys are unique, so the rows that find no partner follow from the number that do.
    [(matched, *changes)] = engine.rows(
        f"select count(*), {counts} "
        f"from (select {flags} from {old} as o join {new} as n on {on}) as j"
    )
    [(before, after)] = engine.rows(
        f"select (select count(*) from {old} as o), (select count(*) from {new} as n)"
    )
    return after - matched, before - matched, *changes
