"""An open lake."""

from __future__ import annotations

import logging
import random
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, TypeVar

from msgspec.structs import replace

from dataraft_dbt.engines.connect import connect
from dataraft_dbt.engines.protocol import Conflict, ConnectionClosed
from dataraft_dbt.engines.storage import Relation, View
from dataraft_dbt.errors import ConfigError, LakeBusy
from dataraft_dbt.lake.config import LEDGER, PUBLISHED, STORE, LakeConfig
from dataraft_dbt.lake.draft import Draft
from dataraft_dbt.lake.ledger import Ledger
from dataraft_dbt.lake.records import Run
from dataraft_dbt.lake.tables import Tables

T = TypeVar("T")

log = logging.getLogger("dataraft_dbt")
_MAX_ATTEMPTS = 50


class Lake:
    """A lake that stays open across calls, until `close()` or the end of a `with` block.

    `lake` is a path, a URL, a connection or a `LakeConfig`; `settings` are those of `LakeConfig`.
    """

    def __init__(self, lake: Any, *, read_only: bool = False, **settings: Any) -> None:
        config = lake if isinstance(lake, LakeConfig) else LakeConfig(lake)
        if unknown := settings.keys() - set(LakeConfig.__struct_fields__):
            raise ConfigError(f"A lake has no setting {min(unknown)!r}. See LakeConfig.")
        self.config = replace(config, **settings)
        self.config.__post_init__()
        if self.config.location is None:
            raise ConfigError("The lake has no location. Give a path, a URL or a connection.")
        timeout = self.config.lock_timeout
        self.engine = connect(self.config.location, write=not read_only, timeout=timeout)
        self.store, self.published = self.schema(STORE), self.schema(PUBLISHED)
        self.ledger = Ledger(self.engine, Tables(self.schema(LEDGER), self.store))
        self.problems: list[str] = []  # what failed after the last commit
        self.is_closed = False
        self.in_use = threading.RLock()
        self._is_mirror_waiting = False
        if not read_only:
            log.info("Writing to %s", self.place, extra={"place": self.place})

    @property
    def place(self) -> str:
        """Which lake this is, for people."""
        more = {"dbt target": self.config.target, "namespace": self.config.namespace}
        return ", ".join([self.engine.label, *(f"{k} {v}" for k, v in more.items() if v)])

    def schema(self, name: str) -> str:
        return self.engine.object_name(self.config.schema(name))

    def stable_view(self, asset: str) -> Relation:
        return Relation(self.published, self.engine.object_name(asset))

    def as_current(self, run: Run) -> View:
        """The asset's stable view as it is while this release is current."""
        return View(self.stable_view(run.asset), run.release_view.snapshot)

    def write(
        self, assets: Sequence[str], compose: Callable[[Draft], T], sources: Sequence[Relation] = ()
    ) -> T:
        """Commit what `compose` puts in a draft. The loser of a race composes it afresh."""
        keys = sorted({asset.lower() for asset in assets})
        self.problems = []
        for attempt in range(_MAX_ATTEMPTS):
            try:
                with self.engine.transaction(self.store, keys, sources) as transaction:
                    draft = Draft(self, transaction, keys)
                    result = compose(draft)
                    draft.commit()
            except Conflict:
                log.info("Another writer committed first; starting again")
                time.sleep(random.uniform(0, 0.05 * (attempt + 1)))
            else:
                self.problems += transaction.problems
                if assets and not self._is_mirror_waiting:
                    self._follow_with_mirror()
                return result
        raise LakeBusy(f"Other writers of {', '.join(keys)} won {_MAX_ATTEMPTS} times. Try again.")

    @contextmanager
    def mirroring_once(self) -> Iterator[None]:
        """The mirror follows when the block ends. `problems` then holds only the mirror's."""
        self._is_mirror_waiting = True
        try:
            yield
        finally:
            self._is_mirror_waiting, self.problems = False, []
        self._follow_with_mirror()

    def _follow_with_mirror(self) -> None:
        if self.config.mirror and self.ledger.lake_id:
            from dataraft_dbt.lake.mirrors import follow

            follow(self, self.config.mirror)

    def close(self) -> None:
        with self.in_use:
            if not self.is_closed:
                self.is_closed = True
                self.engine.close()

    def __enter__(self) -> Lake:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Lake({self.engine.label!r})"


@contextmanager
def opened(lake: Any, *, write: bool = False, exclusive: bool = True) -> Iterator[Lake]:
    """Whatever a caller passed as a lake, open. Only what this opens is closed afterwards.

    Other threads wait for a caller's `Lake` meanwhile, if `exclusive`.
    """
    if isinstance(lake, LakeHandle):
        with lake.open(write, exclusive) as reopened:
            yield reopened
    elif isinstance(lake, Lake):
        with lake.in_use if exclusive else nullcontext():
            if lake.is_closed:
                raise ConnectionClosed("This Lake is closed. Open it again.")
            yield lake
    else:
        with Lake(lake, read_only=not write) as ours:
            yield ours


class LakeHandle:
    """Finds a lake again later, and holds no lock meanwhile."""

    def __init__(self, given: Any, lake: Lake) -> None:
        self._borrowed: Any = given._borrowed if isinstance(given, LakeHandle) else None
        if isinstance(given, Lake) or not lake.engine.is_ours:
            self._borrowed = given if isinstance(given, Lake) else lake.config
        self.config: LakeConfig = replace(lake.config, location=lake.engine.address)

    @contextmanager
    def open(self, write: bool, exclusive: bool) -> Iterator[Lake]:
        is_open = False
        try:
            if self._borrowed is not None:
                with opened(self._borrowed, write=write, exclusive=exclusive) as lake:
                    is_open = True
                    yield lake
        except ConnectionClosed:
            if is_open or self.config.location is None:
                raise
        if not is_open:
            with opened(self.config, write=write) as lake:
                yield lake

    def __getstate__(self) -> dict[str, Any]:
        return {"_borrowed": None, "config": self.config}
