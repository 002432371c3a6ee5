"""Which rows differ between two releases, counted exactly by the engine."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from dataraft_dbt.engines.dialect import Dialect
from dataraft_dbt.engines.engine import Engine
from dataraft_dbt.errors import ConfigError
from dataraft_dbt.ledger.records import Run
from dataraft_dbt.releases.columns import (
    Column,
    by_position,
    columns_of,
    digits,
    not_comparable,
    unpadded,
)
from dataraft_dbt.sql.text import folded, folded_among
from dataraft_dbt.sql.types import FLOATS, INTEGERS, NUMBERS, TEXTS, DataType

Pair = tuple[Column, Column]

_SPELLED_ALIKE = TEXTS | INTEGERS | {"boolean", "date", "uuid", "json", "jsonb"}
_FLOAT_DIGITS = 15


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
    tables, pairs = _side_by_side(engine, old, new)
    names = [_name_in(pairs, name) for name in (_proven_key(old, new) if key is None else key)]
    if unknown := set(names) - pairs.keys():
        raise ConfigError(f"The key column {min(unknown)!r} is not in both releases. Name another.")
    keyed = [pairs[name] for name in names]
    if key:
        for side, run in enumerate((old, new)):
            _require_key(engine, run, tables[side], keyed, side)
    if not pairs:
        return RowDiff(key=(), added=new.rows, removed=old.rows, changed=0, unchanged=0)
    before, after = _unshared(engine, old, new, tables)
    if not keyed:
        added, removed = _as_multisets(engine, before, after, list(pairs.values()))
        return RowDiff(key=(), added=added, removed=removed, changed=0, unchanged=new.rows - added)
    others = {name: pair for name, pair in pairs.items() if name not in names}
    added, removed, changed, *counts = _by_key(engine, before, after, keyed, list(others.values()))
    return RowDiff(
        key=tuple(names),
        added=added,
        removed=removed,
        changed=changed,
        unchanged=new.rows - added - changed,
        changed_by_column={name: n for name, n in zip(others, counts, strict=True) if n},
    )


def overlap(engine: Engine, one: Run, other: Run) -> bool:
    """Whether two releases have a row in common: by `one`'s key, or else by all common columns."""
    parts = [{p.part for p in run.slices if p.rows} for run in (one, other)]
    if parts[0] & parts[1]:
        return True
    tables, pairs = _side_by_side(engine, one, other)
    key = [_name_in(pairs, name) for name in one.contract.key]
    compared = [pairs[name] for name in key] if key and pairs.keys() >= set(key) else pairs.values()
    selects = [
        f"select {', '.join(v for pair in compared for v in _values(engine, pair, side))} "
        f"from {table} as t"
        for side, table in enumerate(tables)
    ]
    return bool(
        pairs and engine.rows(f"select 1 from ({' intersect '.join(selects)}) as i limit 1")
    )


def _side_by_side(engine: Engine, old: Run, new: Run) -> tuple[list[str], dict[str, Pair]]:
    """Both releases' rows, and the columns that both have, by their name in the new one."""
    (old_rows, before), (new_rows, after) = (
        columns_of(engine, engine.readable(run.release_view), run.fields) for run in (old, new)
    )
    same = {column.field.name: column for column in before}
    kept = {column.field.name for column in after}
    recased = {folded(name): column for name, column in same.items() if name not in kept}
    pairs = {}
    for column in after:
        name = column.field.name
        if partner := same.get(name) or recased.pop(folded(name), None):
            pairs[name] = (partner, column)
    return [old_rows, new_rows], pairs


def _name_in(pairs: dict[str, Pair], written: str) -> str:
    names = {folded(name): name for name in pairs}
    return written if written in pairs else names.get(folded_among(written, names), written)


def _proven_key(old: Run, new: Run) -> Sequence[str]:
    keys = [{folded(name) for name in run.contract.key} for run in (old, new)]
    if not keys[0] or keys[0] != keys[1]:
        return ()
    checks = [check for run in (old, new) for check in run.checks if check.kind == "key"]
    is_proven = bool(checks) and all(check.failed_rows == 0 for check in checks)
    return new.contract.key if is_proven else ()


def _require_key(engine: Engine, run: Run, table: str, key: Sequence[Pair], side: int) -> None:
    values = [value for pair in key for value in _values(engine, pair, side)]
    nulls = " or ".join(f"{value} is null" for value in values)
    if engine.rows(
        f"select 1 from {table} as t group by {', '.join(values)} "
        f"having count(*) > 1 or {nulls} limit 1"
    ):
        raise ConfigError(
            f"That key repeats or is NULL in release {run.id}. Name another, or leave it out."
        )


def _unshared(engine: Engine, old: Run, new: Run, tables: Sequence[str]) -> Sequence[str]:
    """Both releases, less the slices that they share, which would cancel out."""
    shared = set(old.slices) & set(new.slices)

    def rest(run: Run, table: str) -> str:
        view = run.release_view
        slices = tuple(piece for piece in view.snapshot.slices if piece not in shared)
        if not slices:
            return f"(select * from {table} as t where false)"
        view = replace(view, snapshot=replace(view.snapshot, slices=slices))
        return by_position(engine.readable(view), run.fields)[0]

    return list(map(rest, (old, new), tables)) if shared else tables


def _values(engine: Engine, pair: Pair, side: int, table: str = "t") -> list[str]:
    """Expressions that are equal on both sides just if the column's value is the same."""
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
        return [unpadded(text)]
    if names == {"list"} and any(_is_unsized(leaf) for kind in kinds for leaf in kind.leaves()):
        return [rf"regexp_replace({text}, '(?:(\.[0-9]*[1-9])0+|\.0+)([],}}])', '\1\2', 'g')"]
    if not is_retyped:
        return dialect.distinguishing(value, own.held)
    if names & TEXTS and not all(map(_is_spelled_alike, kinds)):
        return [f"case when {value} is not null then {side} end"]
    return [text]


def _as_numbers(dialect: Dialect, value: str, own: Column, has_float: bool) -> list[str]:
    exact = digits(dialect, value, own.held)
    if not has_float:
        return [exact]
    double = dialect.type_name(DataType("double"))
    if own.held.name in FLOATS:
        return [f"cast({value} as {double})", f"case when {value} is not null then true end"]
    # An exact number equals a float only if no digit is lost in becoming one.
    as_double = f"cast({dialect.text(value, own.held)} as {double})"
    significant = f"rtrim(ltrim(replace(replace({exact}, '-', ''), '.', ''), '0'), '0')"
    is_small_integer = f"{exact} not like '%.%' and abs({as_double}) < {2**53}"
    return [as_double, f"(length({significant}) <= {_FLOAT_DIGITS} or ({is_small_integer}))"]


def _is_unsized(kind: DataType) -> bool:
    return kind == DataType("decimal")


def _is_spelled_alike(kind: DataType) -> bool:
    """Whether every engine gives a value the same text. Only then can it equal a text."""
    return kind.name in _SPELLED_ALIKE or (kind.name == "decimal" and not _is_unsized(kind))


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
