"""A part's file into a table. A private DuckDB writes the lines that COPY reads."""

from __future__ import annotations

from contextlib import closing

import numpy
import psycopg

from dataraft_dbt.engines.duckdb.files import scratch_database
from dataraft_dbt.engines.duckdb.part_loader import by_place
from dataraft_dbt.engines.duckdb.session import Session as DuckDbSession
from dataraft_dbt.engines.part_file import PartFile
from dataraft_dbt.engines.postgres.session import Session, translated
from dataraft_dbt.sql.standard import quote
from dataraft_dbt.sql.types import DataType


def load(session: Session, table: str, file: PartFile) -> None:
    """Create a table from a part's file, and analyze it."""
    columns = ", ".join(f"{quote(field.name)} {field.type}" for field in file.fields)
    session.run(f"create table {table} ({columns})")
    try:
        _copy(session, table, file)
    except psycopg.Error as error:
        failure = translated(error, session.label)
    else:
        session.run(f"analyze {table}")
        return
    raise failure


def _copy(session: Session, table: str, file: PartFile) -> None:
    """Stream a part's file into a table with COPY."""
    with scratch_database() as scratch, closing(DuckDbSession(scratch, "memory", pin=True)) as duck:
        held = duck.describe(f"select * from {by_place(file)}")
        texts = (_text(column.name, column.data_type) for column in held)
        cells = " || ',' || ".join(
            f"""coalesce('"' || replace({text}, '"', '""') || '"', '')""" for text in texts
        )
        with (
            duck.stream(f"select {cells} || chr(10) from {by_place(file)}", 8192) as reader,
            session.cursor.copy(f"copy {table} from stdin (format csv)".encode()) as copy,
        ):
            for batch in reader:
                _, offsets, content = batch.column(0).buffers()
                start, end = numpy.frombuffer(offsets, "i8")[[0, batch.num_rows]]
                copy.write(content[start:end].to_pybytes())


def _text(value: str, kind: DataType, depth: int = 0) -> str:
    """Give DuckDB SQL for a value's text as PostgreSQL reads it in a session that is in UTC."""
    if kind.name == "list":
        inner, name = kind.members[0][1], f"item{depth}"
        item = _text(name, inner, depth + 1)
        if inner.name != "list":
            item = rf"""'"' || replace(replace({item}, '\', '\\'), '"', '\"') || '"'"""
        items = f"list_transform({value}, lambda {name}: coalesce({item}, 'NULL'))"
        return f"('{{' || array_to_string({items}, ',') || '}}')"
    if kind.name == "blob":
        return rf"('\x' || hex({value}))"
    if kind.name == "timestamptz":  # DuckDB is slow to write one in a zone
        in_utc = f"make_timestamp(epoch_us({value}))"
        finite = _text(in_utc, DataType("timestamp"))
        return f"case when isfinite({value}) then {finite} else cast({value} as varchar) end"
    if kind.name in ("date", "timestamp"):
        return rf"regexp_replace(cast({value} as varchar), ' \(BC\)(.*)', '\1 BC')"
    return f"cast({value} as varchar)"
