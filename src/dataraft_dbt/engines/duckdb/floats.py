"""Floats that `=` takes for one another: NaNs with other bits, and the two zeros.

The bits can matter. By those of a NaN, R tells a missing value from an error.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from dataraft_dbt.sql.standard import literal, quote
from dataraft_dbt.sql.types import FLOATS, DataType, Field


def nan_bits(value: str, kind: DataType) -> list[str]:
    """Give expressions for the bits of all the NaNs in a value, at any depth."""
    if kind.name in FLOATS:
        return [_bits_if_nan(value, kind)]
    return [
        f"list_transform({floats}, lambda item: {_bits_if_nan('item', leaf)})"
        for floats, leaf in _lists_of_floats(value, kind)
    ]


def confusions(rows: str, fields: Sequence[Field], *, merges_zeros: bool) -> Iterator[str]:
    """Yield queries that give a row if storing these rows together may change a float's bits."""

    def asking(source: str, columns: Sequence[tuple[str, DataType]]) -> str:
        tests = (_is_confusable(value, kind, merges_zeros) for value, kind in columns)
        return f"select 1 from ({source}) having list_contains([{', '.join(tests)}], true)"

    columns = [(quote(field.name), field.data_type) for field in fields]
    if plain := [(value, kind) for value, kind in columns if kind.name in FLOATS]:
        yield asking(rows, plain)
    for value, kind in columns:
        for floats, leaf in _lists_of_floats(value, kind) if kind.members else ():
            yield asking(f"select unnest({floats}) as item from ({rows})", [("item", leaf)])


def _is_confusable(value: str, kind: DataType, merges_zeros: bool) -> str:
    """Give the aggregate condition under which compression may merge a column's NaNs or zeros.

    Compression keeps one of several equal values, and for a run of NaNs alone the usual one.
    """
    bits, usual = _bits_if_nan(value, kind), _bits_if_nan(f"cast('NaN' as {kind})", kind)
    tests = [f"min({bits}) <> max({bits})", f"(isnan(min({value})) and min({bits}) <> {usual})"]
    if merges_zeros:
        sign = f"case when {value} = 0 then signbit({value}) end"
        tests.append(f"min({sign}) <> max({sign})")
    return " or ".join(tests)


def _bits_if_nan(value: str, kind: DataType) -> str:
    """Give SQL for a float's bits as an integer if it is NaN, and otherwise NULL."""
    whole = "bigint" if kind.name == "double" else "int"
    return f"(case when isnan({value}) then cast(cast({value} as bit) as {whole}) end)"


def _lists_of_floats(value: str, kind: DataType) -> Iterator[tuple[str, DataType]]:
    """Yield, for each float inside a type, SQL for a flat list of its values, and its type."""
    if kind.name in FLOATS:
        yield f"[{value}]", kind
    elif kind.name == "list":
        for _, member in kind.members:
            for floats, leaf in _lists_of_floats("item", member):
                yield f"flatten(list_transform({value}, lambda item: {floats}))", leaf
    elif kind.name == "map":
        for half, item in zip(("keys", "values"), kind.members, strict=False):
            yield from _lists_of_floats(f"map_{half}({value})", DataType("list", members=(item,)))
    else:
        for place, (name, member) in enumerate(kind.members, 1):
            function = "union_extract" if kind.name == "union" else "struct_extract"
            key = literal(name) if name else place
            yield from _lists_of_floats(f"{function}({value}, {key})", member)
