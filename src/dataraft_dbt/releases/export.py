"""A release as a Parquet or CSV file."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pyarrow
import pyarrow.compute as compute
from msgspec import Struct

from dataraft_dbt.documents.paths import user_path
from dataraft_dbt.engines.duckdb.files import write_csv, write_parquet
from dataraft_dbt.engines.protocol import QueryError
from dataraft_dbt.errors import ConfigError, LakeError
from dataraft_dbt.releases.source import Source

_FORMULA = r"^\s*[=+\-@]|^[\t\r]"
_NUMBER = r"^[+\-]?[\d.,]*$"


class Export(Struct, frozen=True, kw_only=True):
    """`defused` counts the CSV cells that got a leading `'`, so as not to run as formulas."""

    path: Path
    rows: int
    defused: int


def export(source: Source, path: str | os.PathLike[str], *, raw: bool = False) -> Export:
    """Write a release to a `.parquet` or `.csv` file, which appears whole or not at all.

    In CSV, text that a spreadsheet would run as a formula gets a leading `'`, unless `raw`.
    """
    target = user_path(path)
    kind = target.suffix.lower()
    if kind not in (".parquet", ".csv"):
        raise ConfigError(f"Can't tell the format of {target}. End its name in .parquet or .csv.")
    defuser = _Defuser()
    try:
        with (
            tempfile.TemporaryDirectory(dir=target.parent, prefix=".dataraft-") as folder,
            source.stream() as reader,
        ):
            unfinished = Path(folder) / "export"
            if kind == ".parquet":
                rows = write_parquet(reader, unfinished)
            else:
                rows = write_csv(reader if raw else defuser.reader(reader), unfinished)
            unfinished.replace(target)
    except (OSError, QueryError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise LakeError(f"Can't write {target}: {cause}. Check its folder and disk.") from None
    return Export(path=target, rows=rows, defused=defuser.count)


class _Defuser:
    def __init__(self) -> None:
        self.count = 0

    def reader(self, reader: pyarrow.RecordBatchReader) -> pyarrow.RecordBatchReader:
        names = self._defuse(pyarrow.array(reader.schema.names)).to_pylist()
        types = [pyarrow.large_string() if _is_text(t) else t for t in reader.schema.types]
        schema = pyarrow.schema(zip(names, types, strict=True))

        def batches() -> Iterator[pyarrow.RecordBatch]:
            for batch in reader:
                columns = [self._defuse(c) if _is_text(c.type) else c for c in batch.columns]
                yield pyarrow.record_batch(columns, schema=schema)

        return pyarrow.RecordBatchReader.from_batches(schema, batches())

    def _defuse(self, column: pyarrow.Array) -> pyarrow.Array:
        texts = column.cast(pyarrow.large_string())
        is_number = compute.match_substring_regex(texts, _NUMBER)
        is_formula = compute.and_not(compute.match_substring_regex(texts, _FORMULA), is_number)
        if not (found := compute.sum(is_formula).as_py()):
            return texts
        self.count += found
        return compute.if_else(is_formula, compute.utf8_replace_slice(texts, 0, 0, "'"), texts)


def _is_text(kind: pyarrow.DataType) -> bool:
    types = pyarrow.types
    return bool(types.is_string(kind) or types.is_large_string(kind) or types.is_dictionary(kind))
