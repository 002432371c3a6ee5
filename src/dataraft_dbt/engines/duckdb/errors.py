"""DuckDB's errors as ours, without the data that they may quote."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import duckdb

from dataraft_dbt.engines.errors import ConnectionClosed, QueryError

# Raised before any row is read.
_ABOUT_THE_SQL = (duckdb.BinderException, duckdb.CatalogException, duckdb.ParserException)
_ABOUT_THE_MACHINE = (
    duckdb.IOException,
    duckdb.FatalException,
    duckdb.OutOfMemoryException,
    duckdb.PermissionException,
)


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0][:500]


@contextmanager
def translated_errors() -> Iterator[None]:
    try:
        yield
    except duckdb.InterruptException:
        raise KeyboardInterrupt from None
    except duckdb.ConnectionException:
        raise ConnectionClosed("The DuckDB connection is closed. Open the lake again.") from None
    except (*_ABOUT_THE_SQL, *_ABOUT_THE_MACHINE) as error:
        raise QueryError(first_line(error), str(error)) from None
    except duckdb.Error as error:
        kind = type(error).__name__.replace("Exception", " error")
        raise QueryError(f"{kind} on some value", str(error)) from None
    except RuntimeError as error:
        if str(error) == "Query interrupted":  # how DuckDB reports Ctrl-C
            raise KeyboardInterrupt from None
        raise
