"""A part's digest: SHA-256 over its columns' values, in stored order.

Only values enter it: not batch boundaries, padding, or the bytes that lie under NULLs.
"""

from __future__ import annotations

import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import numpy
import pyarrow

from dataraft_dbt.engines.duckdb.arrow import EXACT_IN_ARROW, TEXT, cast_leaves
from dataraft_dbt.engines.duckdb.session import Session
from dataraft_dbt.errors import LakeError
from dataraft_dbt.sql.standard import quote
from dataraft_dbt.sql.types import Field

METHOD = "sha256-columns-1"


def measure(
    session: Session,
    table: str,
    read: Callable[[str], Iterable[pyarrow.RecordBatch]] | None = None,
) -> tuple[int, str]:
    """Give a table's row count and digest.

    `read` gives a query's rows in stored order, for tables whose scan may not.
    """
    fields = session.describe(f"select * from {table}")
    columns = [_ColumnHash() for _ in fields]
    rows = 0
    sql = f"select {', '.join(map(_hashable, fields))} from {table}"
    try:
        for batch in (read or session.modest_batches)(sql):
            rows += batch.num_rows
            for column, array in zip(columns, batch.columns, strict=True):
                column.update(array)
    except (OSError, pyarrow.ArrowException):
        raise LakeError(f"Can't read {table} to its end. Check the disk and memory.") from None
    summary = [
        [field.name, str(field.data_type), column.summary()]
        for field, column in zip(fields, columns, strict=True)
    ]
    return rows, f"{METHOD}:{hashlib.sha256(json.dumps(summary).encode()).hexdigest()}"


def _hashable(field: Field) -> str:
    """Give SQL for a column in a form that Arrow holds exactly."""
    if field.data_type.name == "variant":
        return f"variant_typeof({quote(field.name)}) || ' ' || {quote(field.name)}::varchar"
    return cast_leaves(field, lambda leaf: leaf if leaf.name in EXACT_IN_ARROW else TEXT)


class _ColumnHash:
    """Hashes one column in three streams: NULLs' positions, and other values' lengths and bytes."""

    def __init__(self) -> None:
        self._seen = 0
        self._nulls, self._lengths, self._bytes = (hashlib.sha256() for _ in range(3))
        self._children: defaultdict[int, _ColumnHash] = defaultdict(_ColumnHash)

    def summary(self) -> list[Any]:
        """Give the column's hashes so far, with those of its nested members."""
        streams = [stream.hexdigest() for stream in (self._nulls, self._lengths, self._bytes)]
        children = [[n, c.summary()] for n, c in sorted(self._children.items()) if c._seen]
        return [self._seen, *streams, children]

    def update(self, array: pyarrow.Array) -> None:
        """Add the next array of the column's values to the hashes."""
        kind, present = array.type, None
        if array.null_count:
            all_null = array.null_count == len(array)
            present = numpy.zeros(len(array), bool) if all_null else _bits(array, 0)
            self._nulls.update((numpy.flatnonzero(~present) + self._seen).astype("<i8").data)
        self._seen += len(array)
        if array.null_count == len(array):
            return
        if pyarrow.types.is_nested(kind):
            self._nested(array.drop_null() if array.null_count else array)
        elif pyarrow.types.is_large_string(kind) or pyarrow.types.is_large_binary(kind):
            self._variable(array, present)
        else:
            values = fixed_width(array)
            self._bytes.update(values if present is None else values.compress(present, axis=0))

    def _variable(self, array: pyarrow.Array, present: Any) -> None:
        """Add the lengths and the bytes of texts or blobs."""
        offsets = _buffer(array, 1, "<i8")[array.offset : array.offset + len(array) + 1]
        lengths = numpy.diff(offsets)
        if present is not None:
            if lengths[~present].any():
                self._variable(array.drop_null(), None)
                return
            lengths = lengths[present]
        self._lengths.update(lengths.astype("<u4"))
        if offsets[-1] > offsets[0]:
            self._bytes.update(_buffer(array, 2, "u1")[offsets[0] : offsets[-1]])

    def _nested(self, array: pyarrow.Array) -> None:
        """Add the values of a union, struct, list or map, through its members' hashes."""
        kind = array.type
        if pyarrow.types.is_union(kind):
            import pyarrow.compute as compute

            codes = array.type_codes
            self._bytes.update(fixed_width(codes))
            for n, code in enumerate(kind.type_codes):
                self._children[n].update(array.field(n).filter(compute.equal(codes, code)))
        elif pyarrow.types.is_struct(kind):
            for n in range(kind.num_fields):
                self._children[n].update(array.field(n))
        elif pyarrow.types.is_fixed_size_list(kind):
            self._children[0].update(array.flatten())
        else:
            offsets = fixed_width(array.offsets).view(f"<i{array.offsets.type.byte_width}").ravel()
            self._lengths.update(numpy.diff(offsets).astype("<u4"))
            self._children[0].update(array.values.slice(offsets[0], offsets[-1] - offsets[0]))


def fixed_width(array: pyarrow.Array) -> Any:
    """View an array of fixed-width values as NumPy data, for hashing."""
    if pyarrow.types.is_boolean(array.type):
        return _bits(array, 1)
    width, span = array.type.byte_width, slice(array.offset, array.offset + len(array))
    if pyarrow.types.is_floating(array.type):
        # DuckDB's compression may store one zero, or one NaN, for another.
        with numpy.errstate(invalid="ignore"):
            numbers = _buffer(array, 1, f"<f{width}")[span] + 0.0
        numbers[numpy.isnan(numbers)] = numpy.nan
        return numbers
    if width <= 8:
        return _buffer(array, 1, f"<u{width}")[span]
    return _buffer(array, 1, "u1")[span.start * width : span.stop * width].reshape(-1, width)


def _buffer(array: pyarrow.Array, index: int, dtype: str) -> Any:
    """View one of an Arrow array's buffers as a NumPy array."""
    buffer = array.buffers()[index]
    return numpy.frombuffer(buffer, dtype, buffer.size // numpy.dtype(dtype).itemsize)


def _bits(array: pyarrow.Array, index: int) -> Any:
    """Unpack one of an Arrow array's bitmaps to booleans."""
    bits = numpy.unpackbits(_buffer(array, index, "u1"), bitorder="little")
    return bits[array.offset : array.offset + len(array)].view(bool)
