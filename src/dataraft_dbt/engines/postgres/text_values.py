"""PostgreSQL's text for a value, as Arrow's value."""

from __future__ import annotations

import re
from typing import Any

import numpy
import pyarrow
import pyarrow.compute as compute
from pyarrow import types

from dataraft_dbt.sql.types import DataType

TEXT = pyarrow.string()
TYPES = {
    "boolean": pyarrow.bool_(),
    "smallint": pyarrow.int16(),
    "int": pyarrow.int32(),
    "bigint": pyarrow.int64(),
    "real": pyarrow.float32(),
    "double": pyarrow.float64(),
    "blob": pyarrow.binary(),
    "date": pyarrow.date32(),
    "time": pyarrow.time64("us"),
    "timestamp": pyarrow.timestamp("us"),
    "timestamptz": pyarrow.timestamp("us", "UTC"),
    "interval": pyarrow.month_day_nano_interval(),
}
_CLOCK = re.compile(r"(-?)(\d+):(\d+):(\d+)\.?(\d*)")
_UNITS = re.compile(r"(-?\d+) (year|mon|day)")
_MOMENT = re.compile(r"(\d+)([^+B]*?)(?:\+00)?( BC)?")


def parsed(texts: Any, kind: Any, declared: DataType) -> Any:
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
    """The infinities become the largest and the least number, as they do from DuckDB."""
    if not (found := _MOMENT.fullmatch(text)):
        return ((1 << bits - 1) - 1) * (-1 if text.startswith("-") else 1)
    year = 1 - int(found[1]) if found[3] else int(found[1])
    return int(numpy.array(f"{year:04}{found[2]}", f"datetime64[{unit}]").astype("int64"))


def _respelled_intervals(texts: Any) -> Any:
    """As DuckDB writes them, which is how a mirror gives them."""
    for pattern, spelling in [(r"\+", ""), ("mon", "month"), (r"(-1 [a-z]+)s", r"\1")]:
        texts = compute.replace_substring_regex(texts, pattern, spelling)
    return texts


def _microseconds(text: str) -> int:
    if not (found := _CLOCK.search(text)):
        return 0
    seconds = (int(found[2]) * 60 + int(found[3])) * 60 + int(found[4])
    return (seconds * 10**6 + int(found[5].ljust(6, "0"))) * (-1 if found[1] else 1)


def _interval(text: str) -> tuple[int, int, int]:
    counts = {unit: int(count) for count, unit in _UNITS.findall(text)}
    nanoseconds = _microseconds(text) * 1000
    return counts.get("year", 0) * 12 + counts.get("mon", 0), counts.get("day", 0), nanoseconds


_ONE_BY_ONE: list[tuple[Any, Any]] = [
    (types.is_time, _microseconds),
    (types.is_interval, _interval),
    (types.is_binary, lambda text: bytes.fromhex(text[2:])),
]
