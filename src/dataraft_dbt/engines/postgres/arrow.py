"""A query's rows as a stream of Arrow batches. They travel as text, which Arrow parses."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import numpy
import pyarrow
import pyarrow.compute as compute
import pyarrow.csv as csv
from pyarrow import types

from dataraft_dbt.engines.postgres.columns import Column, columns_of
from dataraft_dbt.engines.postgres.cursors import Cursors
from dataraft_dbt.engines.postgres.session import Session
from dataraft_dbt.sql.arrow_values import ARROW_TYPES
from dataraft_dbt.sql.types import DataType

_MAX_DIGITS = 38
_LAST_YEAR = 294_247  # Arrow's microseconds run out in it
_MAX_HOURS = 2**63 // 3_600_000_000_000  # and an interval's nanoseconds here
# The text of a row is CSV in parentheses, with NULL as nothing and '' in quotes.
_ROW_TEXT = csv.ParseOptions(escape_char="\\", newlines_in_values=True)


def stream(session: Session, cursors: Cursors, sql: str) -> pyarrow.RecordBatchReader:
    """Open a query's rows as an Arrow reader, with a type for each column that loses no value."""
    columns, source = columns_of(session, sql), f"(\n{sql}\n) as streamed"
    types = _arrow_types(session, source, columns)
    schema = pyarrow.schema(zip((column.field.name for column in columns), types, strict=True))
    cells = ", ".join(map(_cell, columns, types))
    # The two NULLs take the parentheses into columns of their own.
    pages = cursors.pages(f"select row(null, {cells}, null)::text from {source}")
    kinds = [column.field.data_type for column in columns]
    return pyarrow.RecordBatchReader.from_batches(schema, _batches(pages, schema, kinds))


def _cell(column: Column, arrives_as: Any) -> str:
    """Give SQL for a column in the text form that is parsed here. An array travels as JSON."""
    value, leaves = column.stored, {leaf.name for leaf in column.field.data_type.leaves()}
    if not pyarrow.types.is_list(arrives_as):
        return f"{value}::numeric" if column.field.data_type.name == "money" else value
    if "char" in leaves:
        return f"to_json({value})"  # a cast to text would strip the padding
    numbers = f"{value}::numeric[]" if "money" in leaves else value
    return f"to_json({numbers}::text[])"


def _batches(pages: Iterator[str], schema: Any, kinds: Sequence[DataType]) -> Iterator[Any]:
    """Parse pages of row texts into Arrow batches."""
    names = [str(place) for place in range(len(schema) + 2)]
    as_text = csv.ConvertOptions(
        column_types=dict.fromkeys(names, TEXT),
        include_columns=names[1:-1],
        null_values=[""],
        strings_can_be_null=True,
        quoted_strings_can_be_null=False,
    )
    for page in pages:
        content = page.encode()
        whole = csv.ReadOptions(column_names=names, use_threads=False, block_size=len(content) + 1)
        table = csv.read_csv(pyarrow.BufferReader(content), whole, _ROW_TEXT, as_text)
        for texts in table.to_batches():
            arrays = list(map(_values, texts.columns, schema.types, kinds))
            yield pyarrow.record_batch(arrays, schema=schema)


def _values(texts: Any, kind: Any, declared: DataType) -> Any:
    """Parse one column's texts as its Arrow type."""
    if not pyarrow.types.is_list(kind):
        return parsed(texts, kind, declared)
    lists = [text and msgspec.json.decode(text) for text in texts.to_pylist()]
    return _nested(lists, kind, declared.members[0][1])


def _nested(values: list[Any], kind: Any, item: DataType) -> Any:
    """Build an Arrow array from nested lists of texts."""
    if not pyarrow.types.is_list(kind):
        return parsed(pyarrow.array(values, TEXT), kind, item)
    items: list[Any] = []
    offsets = [0]
    for value in values:
        items += value or []
        offsets.append(len(items))
    absent = pyarrow.array([value is None for value in values], pyarrow.bool_())
    inner = _nested(items, kind.value_type, item)
    return pyarrow.ListArray.from_arrays(offsets, inner, mask=absent)


def _arrow_types(session: Session, source: str, columns: Sequence[Column]) -> list[Any]:
    """Choose each column's Arrow type, or text where no other holds its values.

    Where the SQL type doesn't bound the values, they are surveyed first.
    """
    surveys = [_survey(column.stored, column.field.data_type) for column in columns]
    asked = ", ".join(f"array[{', '.join(survey)}]::int[]" for survey in surveys if survey)
    answers = iter(session.rows(f"select {asked} from {source}")[0] if asked else ())
    return [
        _arrow_type(column.field.data_type, next(answers) if survey else [])
        for column, survey in zip(columns, surveys, strict=True)
    ]


def _survey(value: str, kind: DataType) -> list[str]:
    """List aggregates that say whether any value is unfit for Arrow, and what sizes it needs."""
    if kind.name == "list":
        depth = f"array_ndims({value})"
        # An array's text starts with its bounds unless they all start at 1.
        unfit = f"min({depth}) < max({depth}) or bool_or({value}::text like '[%')"
        items = _survey("item", kind.members[0][1])
        inner = [f"max((select {one} from unnest({value}) as items(item)))" for one in items]
        return [f"({unfit})::int", f"max({depth})", *inner]
    if kind.name == "decimal":
        unfit = f"bool_or({value} in ('NaN', 'Infinity', '-Infinity'))::int"
        whole = f"length(trunc(max(abs({value})))::text)"
        return [unfit] if _is_sized(kind) else [unfit, whole, f"max(min_scale({value}))"]
    if kind.name == "money":
        return ["0", "0", f"max(scale({value}::numeric))"]
    if kind.name in ("timestamp", "timestamptz"):
        return [f"bool_or({value} >= '{_LAST_YEAR}-01-01' and isfinite({value}))::int"]
    if kind.name == "interval":
        # An infinite interval has infinitely many.
        return [f"bool_or(abs(extract(hour from {value})) >= {_MAX_HOURS})::int"]
    return []


def _arrow_type(kind: DataType, survey: Sequence[int | None]) -> Any:
    """Choose the Arrow type for a SQL type, from the answers to its `_survey`."""
    is_unfit, *sizes = [answer or 0 for answer in survey] or [0]
    if is_unfit:
        return TEXT
    if kind.name == "list":
        found = _arrow_type(kind.members[0][1], sizes[1:])
        for _ in range(sizes[0] or 1):
            found = pyarrow.list_(found)
        return found
    if kind.name not in ("decimal", "money"):
        return _TYPES.get(kind.name, TEXT)
    if _is_sized(kind):
        return pyarrow.decimal128(*map(int, kind.parameters))
    return pyarrow.decimal128(_MAX_DIGITS, sizes[1]) if sum(sizes) <= _MAX_DIGITS else TEXT


def _is_sized(decimal: DataType) -> bool:
    """Say whether a decimal type has a precision and a scale that Arrow can take over."""
    sizes = [int(size) for size in decimal.parameters]
    return bool(sizes) and 0 <= sizes[1] <= sizes[0] <= _MAX_DIGITS


TEXT = pyarrow.string()
_TYPES = ARROW_TYPES | {"blob": pyarrow.binary(), "interval": pyarrow.month_day_nano_interval()}
_CLOCK = re.compile(r"(-?)(\d+):(\d+):(\d+)\.?(\d*)")
_UNITS = re.compile(r"(-?\d+) (year|mon|day)")
_MOMENT = re.compile(r"(\d+)([^+B]*?)(?:\+00)?( BC)?")


def parsed(texts: Any, kind: Any, declared: DataType) -> Any:
    """Parse PostgreSQL's texts of plain values as an Arrow type."""
    if kind == TEXT and declared.name == "interval":
        return _respelled_intervals(texts)
    if types.is_boolean(kind):
        return compute.starts_with(texts, "t")
    if types.is_date(kind) or types.is_timestamp(kind):
        return _moments(texts, kind)
    if types.is_decimal(kind):
        # Zeros at the end would count against the precision.
        pattern = r"(\.\d*[1-9])0+$|\.0+$"
        is_wide = kind.precision == 38
        return (compute.replace_substring_regex(texts, pattern, r"\1") if is_wide else texts).cast(
            kind
        )
    for is_kind, parse in _ONE_BY_ONE:
        if is_kind(kind):
            return pyarrow.array([text and parse(text) for text in texts.to_pylist()], kind)
    return texts.cast(kind)


def _moments(texts: Any, kind: Any) -> Any:
    """Parse dates or timestamps, including infinite ones and those outside years 1 to 9999."""
    # Arrow parses only years of four digits.
    is_rare = compute.or_(
        compute.not_equal(compute.find_substring(texts, "-"), 4), compute.ends_with(texts, "BC")
    )
    if not compute.any(is_rare).as_py():
        return texts.cast(kind)
    number, unit = (pyarrow.int32(), "D") if types.is_date(kind) else (pyarrow.int64(), "us")
    ticks = [_ticks(text, unit, number.bit_width) for text in texts.filter(is_rare).to_pylist()]
    usual = compute.if_else(is_rare, pyarrow.scalar(None, TEXT), texts).cast(kind)
    return compute.replace_with_mask(usual, is_rare, pyarrow.array(ticks, number).cast(kind))


def _ticks(text: str, unit: str, bits: int) -> int:
    """Give a date's or timestamp's number of units since 1970.

    The infinities become the largest and the least number, as they do from DuckDB.
    """
    if not (found := _MOMENT.fullmatch(text)):
        return ((1 << bits - 1) - 1) * (-1 if text.startswith("-") else 1)
    year = 1 - int(found[1]) if found[3] else int(found[1])
    return int(numpy.array(f"{year:04}{found[2]}", f"datetime64[{unit}]").astype("int64"))


def _respelled_intervals(texts: Any) -> Any:
    """Respell intervals as DuckDB writes them, which is how a mirror gives them."""
    for pattern, spelling in [(r"\+", ""), ("mon", "month"), (r"(-1 [a-z]+)s", r"\1")]:
        texts = compute.replace_substring_regex(texts, pattern, spelling)
    return texts


def _microseconds(text: str) -> int:
    """Give the clock time in a text, such as `-01:02:03.5`, in microseconds."""
    if not (found := _CLOCK.search(text)):
        return 0
    seconds = (int(found[2]) * 60 + int(found[3])) * 60 + int(found[4])
    return (seconds * 10**6 + int(found[5].ljust(6, "0"))) * (-1 if found[1] else 1)


def _interval(text: str) -> tuple[int, int, int]:
    """Parse an interval's text as months, days and nanoseconds."""
    counts = {unit: int(count) for count, unit in _UNITS.findall(text)}
    nanoseconds = _microseconds(text) * 1000
    return counts.get("year", 0) * 12 + counts.get("mon", 0), counts.get("day", 0), nanoseconds


_ONE_BY_ONE: list[tuple[Any, Any]] = [
    (types.is_time, _microseconds),
    (types.is_interval, _interval),
    (types.is_binary, lambda text: bytes.fromhex(text[2:])),
]
