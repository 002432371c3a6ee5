"""PostgreSQL's text for a value, as Arrow's value."""

from __future__ import annotations

import re
from typing import Any

import pyarrow
import pyarrow.compute as compute
from pyarrow import types

from dataraft_dbt.engines.protocol import QueryError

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


def parsed(texts: Any, kind: Any) -> Any:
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
    """The infinities become the largest and the least number, as they do from DuckDB."""
    is_endless = compute.ends_with(texts, "infinity")
    if not compute.any(is_endless).as_py():
        return texts.cast(kind)
    number = pyarrow.int32() if types.is_date(kind) else pyarrow.int64()
    end = 2 ** (number.bit_width - 1) - 1
    ends = compute.if_else(compute.starts_with(texts, "-"), -end, end).cast(number).cast(kind)
    finite = compute.if_else(is_endless, pyarrow.scalar(None, TEXT), texts)
    return compute.if_else(is_endless, ends, finite.cast(kind))


def _microseconds(text: str) -> int:
    if not (found := _CLOCK.search(text)):
        return 0
    seconds = (int(found[2]) * 60 + int(found[3])) * 60 + int(found[4])
    return (seconds * 10**6 + int(found[5].ljust(6, "0"))) * (-1 if found[1] else 1)


def _interval(text: str) -> tuple[int, int, int]:
    counts = {unit: int(count) for count, unit in _UNITS.findall(text)}
    nanoseconds = _microseconds(text) * 1000
    if abs(nanoseconds) >= 2**63 or "infinity" in text:
        raise QueryError("an interval is too long for Arrow. Leave its column out")
    return counts.get("year", 0) * 12 + counts.get("mon", 0), counts.get("day", 0), nanoseconds


_ONE_BY_ONE: list[tuple[Any, Any]] = [
    (types.is_time, _microseconds),
    (types.is_interval, _interval),
    (types.is_binary, lambda text: bytes.fromhex(text[2:])),
]
