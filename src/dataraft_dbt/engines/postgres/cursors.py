"""Results that wait to be read, and hold no transaction or lock meanwhile."""

from __future__ import annotations

import secrets
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import suppress
from typing import IO

from dataraft_dbt.engines.postgres.session import Session
from dataraft_dbt.errors import LakeError

_PAGE_CHARACTERS = 4 * 2**20
_MAX_PAGE_ROWS = 65_536


class Cursors:
    """The open results of one session."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._open: set[str] = set()
        self._abandoned: list[str] = []

    def pages(self, sql: str) -> Iterator[str]:
        """Run a query of one text column now, and give its lines later, a page at a time."""
        while self._abandoned:
            self._close(self._abandoned.pop())
        name = f"dataraft_{secrets.token_hex(8)}"
        if self._session.is_pooled:
            return self._spooled(name, sql)
        self._session.rows(f"declare {name} no scroll cursor with hold for {sql}")
        self._open.add(name)
        return self._fetch(name)

    def close_all(self) -> None:
        """Close every cursor that is still open."""
        for name in list(self._open):
            self._close(name)

    def _spooled(self, name: str, sql: str) -> Iterator[str]:
        """Fetch all of a query's pages into a temporary file, and give them from there.

        A pooler may hand the server's cursors to its next client.
        """
        try:
            file = tempfile.TemporaryFile()  # noqa: SIM115
            sizes: list[int] = []
            pages = _read_back(file, sizes)
            weakref.finalize(pages, file.close)
            with self._session.reading():
                self._session.run(f"declare {name} no scroll cursor for {sql}")
                sizes += (file.write(page.encode()) for page in self._fetch(name))
            file.seek(0)
        except OSError as error:
            raise LakeError(
                f"Can't keep the rows from {self._session.label} in a temporary file: "
                f"{error.strerror}. Make room in TMPDIR, or connect without the pooler."
            ) from None
        return pages

    def _fetch(self, name: str) -> Iterator[str]:
        """Yield a held cursor's pages, sized by the width of its rows, and then close it."""
        size = 16
        try:
            while rows := self._session.rows(f"fetch {size} from {name}"):
                page = "\n".join([line for (line,) in rows])
                fitting = _PAGE_CHARACTERS * len(rows) // len(page)
                size = max(1, min(size * 8, fitting, _MAX_PAGE_ROWS))
                yield page
        except GeneratorExit:
            # The garbage collector may get here in the middle of another statement.
            self._abandoned.append(name)
            raise
        self._close(name)

    def _close(self, name: str) -> None:
        """Close a cursor, and ignore a failure."""
        self._open.discard(name)
        with suppress(LakeError):  # it went with its connection, or with a rollback
            self._session.rows(f"close {name}")


def _read_back(file: IO[bytes], sizes: list[int]) -> Iterator[str]:
    """Yield the pages of a spool file, and then close it."""
    with file:
        for size in sizes:
            yield file.read(size).decode()
