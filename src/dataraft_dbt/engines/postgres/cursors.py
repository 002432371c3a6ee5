"""Results that wait on the server. They hold no transaction or lock while they are read."""

from __future__ import annotations

import secrets
from collections.abc import Iterator
from contextlib import suppress

from dataraft_dbt.engines.postgres.session import Session
from dataraft_dbt.errors import LakeError

_PAGE_CHARACTERS = 4 * 2**20
_MAX_PAGE_ROWS = 65_536


class Cursors:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._open: set[str] = set()
        self._abandoned: list[str] = []

    def pages(self, sql: str) -> Iterator[str]:
        """The lines that a query of one text column gives. It has run before this returns."""
        while self._abandoned:
            self._close(self._abandoned.pop())
        name = f"dataraft_{secrets.token_hex(8)}"
        self._session.rows(f"declare {name} no scroll cursor with hold for {sql}")
        self._open.add(name)
        return self._fetch(name)

    def close_all(self) -> None:
        for name in list(self._open):
            self._close(name)

    def _fetch(self, name: str) -> Iterator[str]:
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
        self._open.discard(name)
        with suppress(LakeError):  # it went with its connection, or with a rollback
            self._session.rows(f"close {name}")
