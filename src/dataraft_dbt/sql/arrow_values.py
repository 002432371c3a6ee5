"""The values that engines carry in Arrow by a convention: long numbers, and times with no end."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import pyarrow
import pyarrow.compute as compute
from pyarrow import types

from dataraft_dbt.errors import ConfigError
from dataraft_dbt.sql.types import NUMBERS, DataType, Field

DECIMAL128_DIGITS, DECIMAL256_DIGITS = 38, 76
ARROW_TYPES = {
    "boolean": pyarrow.bool_(),
    "tinyint": pyarrow.int8(),
    "smallint": pyarrow.int16(),
    "int": pyarrow.int32(),
    "bigint": pyarrow.int64(),
    "real": pyarrow.float32(),
    "double": pyarrow.float64(),
    "date": pyarrow.date32(),
    "time": pyarrow.time64("us"),
    "timestamp": pyarrow.timestamp("us"),
    "timestamptz": pyarrow.timestamp("us", "UTC"),
}
# Most of PostgreSQL's averages and quotients have 16 or 20 decimal places.
_STEADY_SCALE = 20
_FLOAT_DIGITS, _FLOAT_EXPONENT = 15, 300  # within these, a double gives back the same digits
_DAY_IN = {"us": 86_400 * 10**6, "ns": 86_400 * 10**9}


def arrow_type(kind: DataType, plain: Mapping[str, Any]) -> Any:
    """Give the Arrow type for a type. A plain one that `plain` doesn't name is text."""
    members = [(name, arrow_type(member, plain)) for name, member in kind.members]
    if kind.name == "list":
        return pyarrow.large_list(members[0][1])
    if kind.name == "map":
        return pyarrow.map_(members[0][1], members[1][1])
    if kind.name == "struct":
        return pyarrow.struct(members)
    if kind.name == "decimal":
        return pyarrow.decimal128(*map(int, kind.parameters))
    return plain.get(kind.name, pyarrow.large_string())


def leaves(column: Any, kind: DataType) -> Iterator[tuple[pyarrow.Array, DataType]]:
    """Yield the plain arrays inside a column, each with its SQL type."""
    if isinstance(column, pyarrow.ChunkedArray):
        for chunk in column.chunks:
            yield from leaves(chunk, kind)
    elif types.is_map(column.type):
        pairs = pyarrow.list_(pyarrow.struct([column.type.key_field, column.type.item_field]))
        yield from leaves(column.cast(pairs).flatten(), kind)
    elif types.is_struct(column.type):
        for member, (_, inner) in zip(column.flatten(), kind.members, strict=True):
            yield from leaves(member, inner)
    elif types.is_union(column.type):
        for place, (_, inner) in enumerate(kind.members):
            yield from leaves(column.field(place), inner)
    elif types.is_nested(column.type):
        yield from leaves(column.flatten(), _item(kind))
    else:
        yield column, kind


def is_text(kind: pyarrow.DataType) -> bool:
    """Say whether an Arrow type is a string."""
    return bool(types.is_string(kind) or types.is_large_string(kind))


def has_endless_time(values: Any) -> bool:
    """Say whether an array has an infinite date or timestamp, or the time 24:00."""
    kind = values.type
    if not (types.is_date32(kind) or types.is_timestamp(kind) or types.is_time64(kind)):
        return False
    end = _DAY_IN[kind.unit] if types.is_time64(kind) else 2 ** (kind.bit_width - 1) - 1
    ticks = compute.min_max(values.cast(getattr(pyarrow, f"int{kind.bit_width}")())).as_py()
    return bool(ticks["max"] == end or (ticks["min"] or 0) <= -end)


def has_number_as_text(arrived: pyarrow.DataType, field: Field) -> bool:
    """Say whether a column has numbers, at any depth, that arrived as text."""
    return bool(_retyped(arrived, field.data_type, pyarrow.float64()) != arrived)


def number_types(
    batches: Iterable[pyarrow.RecordBatch],
    schema: pyarrow.Schema,
    fields: Sequence[Field],
    max_digits: int,
) -> list[pyarrow.DataType | None]:
    """Give each column's Arrow type with numbers in the place of numbers that came as text.

    The type is None for a column whose values no one type holds exactly.
    """
    digits = {
        place: _Digits()
        for place, field in enumerate(fields)
        if has_number_as_text(schema.types[place], field)
    }
    for batch in batches if digits else ():
        for place, found in digits.items():
            for values, kind in leaves(batch.column(place), fields[place].data_type):
                if kind.name in NUMBERS and is_text(values.type):
                    found.add(values)
    chosen = list(schema.types)
    for place, found in digits.items():
        number = found.exact_type(max_digits)
        chosen[place] = number and _retyped(chosen[place], fields[place].data_type, number)
    return chosen


def require_types(
    fields: Sequence[Field], chosen: Collection[pyarrow.DataType | None], form: str
) -> pyarrow.Schema:
    """Make a schema of the chosen types. Refuse a column for which there is none."""
    if names := [field.name for field, kind in zip(fields, chosen, strict=True) if kind is None]:
        raise ConfigError(
            f"No type of {form} holds every number in {', '.join(names)} exactly. Use pandas, "
            "polars or CSV, leave the column out with `select`, or round it in the model."
        )
    return pyarrow.schema(zip((field.name for field in fields), chosen, strict=True))


def unsteady(schema: pyarrow.Schema, fields: Sequence[Field]) -> list[Field]:
    """List the decimal columns with no size whose values need fewer places than usual."""
    found = []
    for kind, field in zip(schema.types, fields, strict=True):
        number = _innermost(kind)
        is_short = types.is_decimal128(number) and number.scale < _STEADY_SCALE
        if is_short and DataType("decimal") in field.data_type.leaves():
            found.append(field)
    return found


def steadied(
    schema: pyarrow.Schema, fields: Sequence[Field], batches: Iterable[pyarrow.RecordBatch]
) -> pyarrow.Schema:
    """Give the `unsteady` fields the usual scale, or the nearest that their values allow.

    A reader of several files may take the first file's scale for all, and round the rest.
    """
    whole = dict.fromkeys(fields, 0)
    for batch in batches if fields else ():
        for field in fields:
            column = batch.column(field.name).cast(schema.field(field.name).type)
            for values, _ in leaves(column, field.data_type):
                ends = filter(None, compute.min_max(values).as_py().values())
                whole[field] = max([whole[field], *(end.adjusted() + 1 for end in ends)])
    for field, digits in whole.items():
        number = pyarrow.decimal128(
            DECIMAL128_DIGITS, min(_STEADY_SCALE, DECIMAL128_DIGITS - digits)
        )
        column = schema.field(place := schema.get_field_index(field.name))
        schema = schema.set(place, column.with_type(_holding(column.type, number)))
    return schema


def _innermost(kind: Any) -> Any:
    """Give the type of the items inside any depth of lists."""
    return _innermost(kind.value_type) if _is_list(kind) else kind


def _holding(kind: Any, innermost: pyarrow.DataType) -> Any:
    """Give a type with another type in the place of its innermost items."""
    if not _is_list(kind):
        return innermost
    item = kind.value_field.with_type(_holding(kind.value_type, innermost))
    return pyarrow.large_list(item) if types.is_large_list(kind) else pyarrow.list_(item)


def _is_list(kind: pyarrow.DataType) -> bool:
    """Say whether an Arrow type is a list of no fixed size."""
    return bool(types.is_list(kind) or types.is_large_list(kind))


class _Digits:
    """Measures how many digits some numbers need, from their texts."""

    def __init__(self) -> None:
        self._whole = self._fraction = self._significant = 0
        self._is_finite = True

    def add(self, texts: pyarrow.Array) -> None:
        """Take in more of the numbers' texts."""

        def longest(removed: str) -> int:
            rest = compute.replace_substring_regex(texts, removed, "")
            return compute.max(compute.binary_length(rest)).as_py() or 0

        self._whole = max(self._whole, longest(r"^-|\..*"))
        self._fraction = max(self._fraction, longest(r"^[^.]*\.?"))
        self._significant = max(self._significant, longest(r"^[-0.]+|[0.]+$|\."))
        self._is_finite &= not compute.any(compute.match_substring_regex(texts, "[NI]")).as_py()

    def exact_type(self, max_digits: int) -> pyarrow.DataType | None:
        """Give an Arrow type that holds all the numbers exactly, or None."""
        width = self._whole + self._fraction
        if self._is_finite and width <= DECIMAL128_DIGITS:
            return pyarrow.decimal128(DECIMAL128_DIGITS, self._fraction)
        if self._is_finite and width <= max_digits:
            return pyarrow.decimal256(DECIMAL256_DIGITS, self._fraction)
        is_short = self._significant <= _FLOAT_DIGITS and width <= _FLOAT_EXPONENT
        return pyarrow.float64() if is_short else None


def _retyped(arrived: Any, kind: DataType, number: pyarrow.DataType) -> Any:
    """Give an Arrow type with `number` wherever a SQL number arrived as text."""
    members = [member for _, member in kind.members]
    if types.is_map(arrived):
        key, item = members
        return pyarrow.map_(
            arrived.key_field.with_type(_retyped(arrived.key_type, key, number)),
            arrived.item_field.with_type(_retyped(arrived.item_type, item, number)),
        )
    if types.is_struct(arrived):
        return pyarrow.struct(
            field.with_type(_retyped(field.type, member, number))
            for field, member in zip(arrived, members, strict=True)
        )
    if types.is_nested(arrived) and not types.is_union(arrived):
        item = arrived.value_field.with_type(_retyped(arrived.value_type, _item(kind), number))
        if types.is_large_list(arrived):
            return pyarrow.large_list(item)
        return pyarrow.list_(item, getattr(arrived, "list_size", -1))
    return number if kind.name in NUMBERS and is_text(arrived) else arrived


def _item(kind: DataType) -> DataType:
    """Give a list's item type, or the type itself, as an array can be deeper than its type."""
    return kind.members[0][1] if kind.name == "list" else kind
