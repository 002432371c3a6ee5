"""A release as a Parquet or CSV file."""

from __future__ import annotations

import codecs
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow
import pyarrow.compute as compute
from msgspec import Struct

from dataraft_dbt.documents.paths import user_path
from dataraft_dbt.engines.duckdb.files import as_in_csv, write_csv, write_parquet
from dataraft_dbt.engines.errors import QueryError
from dataraft_dbt.errors import ConfigError, LakeError
from dataraft_dbt.lake.arguments import require_booleans
from dataraft_dbt.releases.source import Source
from dataraft_dbt.sql.arrow_values import is_text
from dataraft_dbt.sql.types import NUMBERS, TIMESTAMPS, Field

_FORMULA = r"^\s*[=+\-@]|^[\t\r]"
_NUMBER = r"^[+\-]?[\d.,]*$"
# Types whose text a user can't choose the start of.
_SAFE = NUMBERS | TIMESTAMPS | {"boolean", "date", "time", "interval", "list", "struct", "map"}


class Export(Struct, frozen=True, kw_only=True):
    """A file that `export` wrote.

    Attributes:
        path: The file.
        rows: How many rows it has.
        defused: How many CSV cells got a leading `'`, so that a spreadsheet won't run them.
    """

    path: Path
    rows: int
    defused: int


def export(
    source: Source, path: str | os.PathLike[str], *, raw: bool = False, bom: bool = False
) -> Export:
    """Write a release to a file, which appears whole or not at all.

    Args:
        source: The release, from `source_release`. Its `select` and `where` apply.
        path: A name that ends in `.parquet` or `.csv`. An existing file is replaced.
        raw: Leave CSV text as it is. Otherwise, text that a spreadsheet would run as a formula gets
            a leading `'`.
        bom: Start a CSV file with the byte-order mark by which Excel knows that it is UTF-8.
    """
    require_booleans({"raw": raw, "bom": bom})
    target = user_path(path)
    kind = target.suffix.lower()
    if kind not in (".parquet", ".csv"):
        raise ConfigError(f"Can't tell the format of {target}. End its name in .parquet or .csv.")
    if bom and kind != ".csv":
        raise ConfigError("Only a CSV file has a byte-order mark. Leave `bom` out.")
    defuser = _Defuser(source.fields)
    try:
        with (
            tempfile.TemporaryDirectory(dir=target.parent, prefix=".dataraft-") as folder,
            source.stream() if kind == ".parquet" else source.carried() as reader,
        ):
            unfinished = Path(folder) / "export"
            if kind == ".parquet":
                rows = write_parquet(reader, unfinished)
            else:
                rows = write_csv(reader if raw else defuser.reader(reader), unfinished)
            (_marked(unfinished) if bom else unfinished).replace(target)
    except (OSError, QueryError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise LakeError(f"Can't write {target}: {cause}. Check its folder and disk.") from None
    except pyarrow.ArrowException:
        raise ConfigError(
            f"Parquet can't hold these columns of {source.asset} in one file. Export to CSV, or "
            "select fewer."
        ) from None
    return Export(path=target, rows=rows, defused=defuser.count)


def _marked(csv: Path) -> Path:
    """Copy a CSV file behind a byte-order mark, which DuckDB can't write before a header."""
    marked = csv.with_name("marked")
    with csv.open("rb") as plain, marked.open("wb") as copy:
        copy.write(codecs.BOM_UTF8)
        shutil.copyfileobj(plain, copy)
    return marked


class _Defuser:
    """Puts a `'` before each CSV cell that a spreadsheet would run, and counts those cells."""

    def __init__(self, fields: Sequence[Field]) -> None:
        self.count = 0
        self._is_free = [f.data_type.name not in _SAFE for f in fields]

    def reader(self, reader: pyarrow.RecordBatchReader) -> pyarrow.RecordBatchReader:
        """Wrap an Arrow reader so that its column names and its free text are defused."""
        names = self._defuse(pyarrow.array(reader.schema.names)).to_pylist()
        kinds = zip(reader.schema.types, self._is_free, strict=True)
        types = [pyarrow.large_string() if is_free else kind for kind, is_free in kinds]
        schema = pyarrow.schema(zip(names, types, strict=True))

        def batches() -> Iterator[pyarrow.RecordBatch]:
            for batch in reader:
                columns = zip(batch.columns, self._is_free, strict=True)
                safe = [self._defuse(column) if is_free else column for column, is_free in columns]
                yield pyarrow.record_batch(safe, schema=schema)

        return pyarrow.RecordBatchReader.from_batches(schema, batches())

    def _defuse(self, column: pyarrow.Array) -> pyarrow.Array:
        """Give a column as text, with a `'` before each value that looks like a formula."""
        texts = (column if is_text(column.type) else as_in_csv(column)).cast(pyarrow.large_string())
        is_number = compute.match_substring_regex(texts, _NUMBER)
        is_formula = compute.and_not(compute.match_substring_regex(texts, _FORMULA), is_number)
        if not (found := compute.sum(is_formula).as_py()):
            return texts
        self.count += found
        return compute.if_else(is_formula, compute.utf8_replace_slice(texts, 0, 0, "'"), texts)
