"""The virtual warehouse on which each model's work runs: the one that dbt built it on."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from dataraft_dbt.engines.errors import QueryError
from dataraft_dbt.engines.relations import Relation
from dataraft_dbt.engines.snowflake.login_cache import Login
from dataraft_dbt.engines.snowflake.session import Session
from dataraft_dbt.errors import LakeError, log
from dataraft_dbt.sql.text import plain_name


class Compute:
    """Switches the one session between warehouses.

    A second session isn't sure to see what the first has just made. `login` is None for a caller's
    connection, which keeps its warehouse, since other lakes may be using it.
    """

    def __init__(self, session: Session, login: Login | None, quote: Callable[[str], str]) -> None:
        self._session, self._login, self._quote = session, login, quote
        self._own: str | None = login.connection.warehouse if login else None
        self._of_source: dict[Relation, str] = {}
        self._unusable: set[str] = set()

    def assign(self, warehouses: Mapping[Relation, object]) -> None:
        """Remember each live relation's warehouse. None stands for the login's own."""
        names = {one: str(name or "").strip() for one, name in warehouses.items()}
        self._of_source = {one: _folded(name) for one, name in names.items() if name}

    def warehouse_of(self, source: Relation | None) -> str | None:
        """Name the warehouse to switch to for a live relation, if any."""
        name = self._of_source.get(source) if source and self._login else None
        return None if name == self._own or name in self._unusable else name

    @contextmanager
    def working_on(self, source: Relation | None) -> Iterator[None]:
        """Have the session on a live relation's warehouse for one block, and then on its own."""
        if not (self._login and (name := self.warehouse_of(source))):
            yield
            return
        was_reusable, self._login.is_reusable = self._login.is_reusable, False
        try:
            self._switch_to(name)
            yield
        finally:
            self._login.is_reusable = self._switch_back() and was_reusable

    def _switch_to(self, name: str) -> None:
        """Use a warehouse, or warn that the role may not."""
        try:
            self._session.run(f"use warehouse {self._quote(name)}")
        except QueryError:
            self._unusable.add(name)
            log.warning(
                "This role can't use the `snowflake_warehouse` %s, so its models are copied "
                "and checked on the connection's own. Grant the role USAGE on it.",
                name,
            )

    def _switch_back(self) -> bool:
        """Use the login's own warehouse again, if it has one, and say whether that worked."""
        if self._own:
            try:
                self._session.run(f"use warehouse {self._quote(self._own)}")
                return True
            except LakeError as error:  # which must not hide the block's own
                log.warning("Can't switch back to the warehouse %s: %s", self._own, error)
        return False


def _folded(name: str) -> str:
    """Give the warehouse that a config names. dbt adds no quotes."""
    return plain_name(name) if name.startswith('"') else name.upper()
