"""The other writers of a lake: waiting for them, and telling whether one has died."""

from __future__ import annotations

import hashlib
import random
import secrets
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext

from dataraft_dbt.engines.duckdb.engine import DuckDbEngine
from dataraft_dbt.engines.duckdb.session import Session
from dataraft_dbt.errors import LakeBusy
from dataraft_dbt.sql.standard import literal

ABANDONED_SECONDS = 86_400


class Peers:
    """The other writers on a catalog with no locks, where only age shows that one has died.

    Attributes:
        token: Is in the name of each of this writer's candidates. It begins with the time.
    """

    def __init__(self) -> None:
        self.token = f"{int(time.time()):09x}{secrets.token_hex(4)}"

    def holding(self, locks: Mapping[str, str]) -> AbstractContextManager[None]:
        """Hold some locks for a block. Each is given with words for who may have it."""
        return nullcontext()

    def is_dead(self, token: str) -> bool:
        """Say whether the writer with this token has ended."""
        return time.time() - int(token[:9], 16) > ABANDONED_SECONDS


class NoPeers(Peers):
    """The other writers on a catalog in a DuckDB file, of which none can be running."""

    def is_dead(self, token: str) -> bool:
        """Say that the writer has ended, since we hold the file."""
        return True


class PostgresPeers(Peers):
    """The other writers on a PostgreSQL catalog. One lives while it holds its token's lock."""

    def __init__(self, engine: DuckDbEngine, database: str) -> None:
        super().__init__()
        self._engine, self._database = engine, database

    @contextmanager
    def holding(self, locks: Mapping[str, str]) -> Iterator[None]:
        """Take advisory locks one by one, and raise `LakeBusy` after the timeout."""
        label, timeout = self._engine.label, self._engine.timeout
        deadline = time.monotonic() + timeout
        with closing(self._engine.session()) as session:  # its transaction keeps the locks
            session.run("begin")
            self._ask(session, "set_config('idle_in_transaction_session_timeout', '0', true)")
            for lock, holder in locks.items():
                # A wait on the server could not be interrupted.
                while not self._ask(session, f"pg_try_advisory_xact_lock({_key(lock)})"):
                    if time.monotonic() >= deadline:
                        raise LakeBusy(
                            f"Waited {timeout:g} s for {holder} in {label}. Try again, or raise "
                            "`lock_timeout`."
                        )
                    time.sleep(random.uniform(0.01, 0.1))
            yield

    def is_dead(self, token: str) -> bool:
        """Say whether nobody holds the advisory lock of this token."""
        return self._ask(self._engine.main, f"pg_try_advisory_xact_lock_shared({_key(token)})")

    def _ask(self, session: Session, call: str) -> bool:
        """Call a function in the catalog's database, and give its result as a boolean."""
        query = f"postgres_query({literal(self._database)}, {literal(f'select {call}')})"
        return bool(session.run(f"select * from {query}")[0][0])


def _key(lock: str) -> int:
    """Give the number of the advisory lock with this name."""
    return int.from_bytes(hashlib.sha256(f"dataraft {lock}".encode()).digest()[:7], "big")
