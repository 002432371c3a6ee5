"""Rows of another database, or of another role, which no query here can reach."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from secrets import token_hex

import psycopg

from dataraft_dbt.engines.postgres.columns import columns_of
from dataraft_dbt.engines.postgres.session import Session, translated
from dataraft_dbt.errors import LakeError
from dataraft_dbt.sql.standard import quote


@contextmanager
def temporary_copy(source: Session, rows: str, here: Session) -> Iterator[str]:
    """Provide a temporary table here with rows that another session reads.

    They stream as text, which is exact under the settings that both sessions pin.
    """
    # Behind a pooler, only an open transaction keeps us with our temporary table.
    with here.atomically() if here.is_pooled else nullcontext(), _copy(source, rows, here) as table:
        yield table


@contextmanager
def _copy(source: Session, rows: str, here: Session) -> Iterator[str]:
    """Create and fill the temporary table, and drop it after the block."""
    table, query = f"pg_temp.dataraft_{token_hex(8)}", f"select * from {rows} as t"
    columns = ", ".join(f"{quote(c.field.name)} {c.field.type}" for c in columns_of(source, query))
    with source.reading(), here.in_use, here.atomically():
        here.run(f"create table {table} ({columns})")
        failure = _pipe(source, f"copy ({query}) to stdout", here, f"copy {table} from stdin")
        if failure:
            raise failure
        here.run(f"analyze {table}")
    try:
        yield table
    finally:
        with suppress(LakeError), here.in_use, here.atomically():  # it ends with the session anyway
            here.run(f"drop table {table}")


def _pipe(source: Session, out: str, here: Session, into: str) -> LakeError | None:
    """Pipe one session's COPY out into another's COPY in. Return the error, if there is one."""
    try:
        with source.cursor.copy(out.encode()) as reader, here.cursor.copy(into.encode()) as writer:
            for chunk in reader:
                writer.write(chunk)
    except psycopg.Error as error:
        return translated(error, f"{source.label} or {here.label}")
    return None
