"""An open lake, and the one way to change it."""

from __future__ import annotations

import copy
import random
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypeVar

from msgspec import Struct
from msgspec.structs import asdict, replace

from dataraft_dbt.documents.paths import StrPath
from dataraft_dbt.engines.atomic import AtomicEngine
from dataraft_dbt.engines.engine import Engine
from dataraft_dbt.engines.errors import Conflict, ConnectionClosed
from dataraft_dbt.engines.location import Location
from dataraft_dbt.engines.lookup import connect, require_supported
from dataraft_dbt.engines.relations import Relation
from dataraft_dbt.errors import ConfigError, LakeBusy, LakeError, log, safe_cause
from dataraft_dbt.lake import migration
from dataraft_dbt.lake.locate import LakeConfig, locate
from dataraft_dbt.lake.settings import LEDGER, PUBLISHED, STORE
from dataraft_dbt.ledger.entries import Tables
from dataraft_dbt.ledger.queries import Ledger
from dataraft_dbt.ledger.readers import AccessPlanner
from dataraft_dbt.ledger.revision import MoreAssets, Revision
from dataraft_dbt.ledger.standing import Standing
from dataraft_dbt.mirrors import progress
from dataraft_dbt.mirrors.destination import is_mirror
from dataraft_dbt.store.store import Store

if TYPE_CHECKING:
    from dataraft_dbt.dbt.builds.build_result import BuildResult
    from dataraft_dbt.mirrors.sync import Synced

T = TypeVar("T")
_MAX_ATTEMPTS = 50
_SHORT_WAIT = 3.0


class Written(Struct, Generic[T], frozen=True):
    """A change that stands: what `compose` returned, and what failed after the commit."""

    value: T
    problems: tuple[str, ...] = ()
    is_mirror_behind: bool = False


class Lake:
    """A lake that stays open across calls, until `close()` or the end of a `with` block.

    Pass it as any function's `lake`. Threads may share it.

    Args:
        lake: A path, a URL, an open connection or a `LakeConfig`. None is the lake of the dbt
            project.
        read_only: Open it only for reading. A mirror can be opened in no other way.
        **settings: Fields of `LakeConfig`, such as `lock_timeout`, to use in place of the lake's
            own.

    Attributes:
        config: The `LakeConfig` in use.
        is_closed: Whether the lake has been closed.
    """

    def __init__(
        self, lake: Location | LakeConfig | None, *, read_only: bool = False, **settings: object
    ) -> None:
        if unknown := settings.keys() - set(LakeConfig.__struct_fields__):
            raise ConfigError(f"A lake has no setting {min(unknown)!r}. See LakeConfig.")
        config = replace(locate(lake, write=not read_only), **settings)
        self.config: LakeConfig = config
        config.__post_init__()
        assert config.location is not None
        self.engine: Engine
        if is_mirror(config.location):
            from dataraft_dbt.mirrors.engine import MirrorStore, open_mirror

            self.engine = open_mirror(str(config.location), write=not read_only)
            self.store: Store = MirrorStore(self.engine, self.schema(STORE), self.schema(PUBLISHED))
        else:
            self.engine = connect(config.location, write=not read_only, timeout=config.lock_timeout)
            self.store = Store(self.engine, self.schema(STORE), self.schema(PUBLISHED))
        tables = Tables(self.schema(LEDGER), self.store.schema, self.engine.dialect.object_name)
        self.ledger = Ledger(self.engine, tables)
        self.is_closed = False
        self.is_callers = True  # and not opened for the length of one call
        self.in_use = threading.RLock()
        self._is_mirror_waiting = self._has_mended = False
        if not read_only:
            log.info("Writing to %s", self.place, extra={"place": self.place})

    @property
    def place(self) -> str:
        """Which lake this is, in words."""
        more = {"dbt target": self.config.target, "namespace": self.config.namespace}
        return ", ".join([self.engine.label, *(f"{k} {v}" for k, v in more.items() if v)])

    def schema(self, name: str) -> str:
        """Give the name that one of our schemas has in this lake, with its namespace."""
        return self.engine.dialect.schema_name(self.config.schema(name))

    def standing(self, assets: Iterable[str] | None = None) -> Standing:
        """Read where these assets stand, or by default all."""
        return Standing.read(self.ledger, self.store, assets)

    def in_namespace(self, namespace: str | None) -> Lake:
        """Give another namespace's lake on this connection, with default settings."""
        other, engine = copy.copy(self), self.engine
        other.config = LakeConfig(
            self.config.location, namespace=namespace, lock_timeout=self.config.lock_timeout
        )
        other.store = Store(engine, other.schema(STORE), other.schema(PUBLISHED))
        tables = Tables(other.schema(LEDGER), other.store.schema, engine.dialect.object_name)
        other.ledger = Ledger(engine, tables)
        other._has_mended = True  # which is for its own publisher to do
        return other

    def handle(self) -> LakeHandle:
        """Give a handle that finds this lake again, through the caller's own while that is open."""
        engine, borrowed = self.engine, None if self.engine.is_ours else self.config
        return LakeHandle(
            config=replace(self.config, location=engine.address),
            label=engine.label,
            adapter=engine.dialect.name,
            borrowed=self if self.is_callers else borrowed,
        )

    def write(
        self,
        assets: Sequence[str],
        compose: Callable[[Revision], T],
        sources: Sequence[Relation] = (),
        *,
        mirror: bool = True,
    ) -> Written[T]:
        """Commit all that `compose` puts in a revision, or none. A race's loser composes afresh."""
        # In a warehouse, an attempt that loses or fails may have changed the readers all the same.
        plans: list[AccessPlanner] = []
        try:
            result, problems = self._commit(assets, compose, sources, plans)
        except (Exception, KeyboardInterrupt):
            self._correct_readers(plans, has_failed=True)
            raise
        problems += self._correct_readers(plans, has_failed=False)
        if assets and not self._has_mended:
            self._mend()
        is_followed = assets and mirror and not self._is_mirror_waiting
        of_mirror = self._follow_with_mirror() if is_followed else []
        return Written(result, (*problems, *of_mirror), bool(of_mirror))

    @contextmanager
    def mirroring_once(self) -> Iterator[list[str]]:
        """Have the mirror follow only when the block ends. The list then gets its problems."""
        problems: list[str] = []
        self._is_mirror_waiting = True
        try:
            yield problems
        finally:
            self._is_mirror_waiting = False
        problems += self._follow_with_mirror()

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Keep other threads from the lake for a block. Raises if the lake has been closed."""
        with self.in_use:
            self.require_open()
            yield

    def require_open(self) -> None:
        """Raise `ConnectionClosed` if the lake was closed."""
        if self.is_closed:
            raise ConnectionClosed("This Lake is closed. Open it again.")

    def sync(self, destination: StrPath) -> Synced:
        """Bring the mirror at this destination up to date."""
        from dataraft_dbt.mirrors.sync import sync

        self.ledger.require_readable()  # or the mirror would lose the other assets
        return sync(self.ledger, self.store, destination, self.config.lock_timeout)

    def remember(self, synced: Synced) -> None:
        """Record how far a mirror has got, for `list` and `prune`."""
        if progress.reached(self.ledger).get(synced.mirror) != synced.heads:
            self.write([], lambda revision: progress.record(revision, synced.mirror, synced.heads))

    def _commit(
        self,
        assets: Sequence[str],
        compose: Callable[[Revision], T],
        sources: Sequence[Relation],
        plans: list[AccessPlanner],
    ) -> tuple[T, list[str]]:
        """Try until a revision wins, and give its result and problems. Adds each try to `plans`."""
        keys = sorted({asset.lower() for asset in assets})
        for attempt in range(_MAX_ATTEMPTS):
            try:
                with self.store.changing(keys, sources) as committer:
                    revision = Revision(self.ledger, self.store, committer, keys)
                    result = compose(revision)
                    try:
                        revision.commit(self.config.grants)
                    finally:
                        plans += filter(None, [revision.access_planner])
            except MoreAssets as more:
                keys = sorted({*keys, *more.keys})
            except Conflict:
                log.info("Another writer committed first; starting again")
                time.sleep(random.uniform(0, 0.05 * (attempt + 1)))
            else:
                return result, list(committer.problems)
        names = ", ".join(keys) or "the lake"
        raise LakeBusy(f"Other writers of {names} won {_MAX_ATTEMPTS} times. Try again.")

    def _correct_readers(self, plans: Sequence[AccessPlanner], *, has_failed: bool) -> list[str]:
        """Correct the grants that a race has left. A failure is returned in words."""
        problems: list[str] = []
        try:
            for plan in plans:
                for outdated in plan.left_behind(has_failed=has_failed):
                    correct = partial(Revision.correct_readers, outdated=outdated)
                    problems += self.write([], correct).problems
        except LakeError as error:
            problems.append(
                "if a job changed `grants` while another published, the newest views may have the "
                f"earlier readers, so check them: {error}"
            )
            log.warning("The last look at the grants failed: %s", problems[-1])
        return problems

    def _mend(self) -> None:
        """Rewrite the parts that an earlier version tied to users' objects, or else warn."""
        self._has_mended, engine = True, self.engine
        if not isinstance(engine, AtomicEngine):
            return
        with migration.warning_of_failure(self.place):
            tied = engine.mend(self.store.schema)
            runs = migration.runs_using(self.ledger, self.ledger.heads(), tied) if tied else []
            for asset in sorted({run.asset for run in runs}):
                untie = partial(migration.untie, engine, self.ledger, asset, tied)
                with migration.warning_of_failure(asset):
                    self.write([asset], untie, mirror=False)

    def _follow_with_mirror(self) -> list[str]:
        """Sync the configured mirror. A failure is returned in words, since the change stands."""
        if not (self.config.mirror and self.ledger.lake_id):
            return []
        try:
            synced = self.sync(self.config.mirror)
            self.remember(synced)
            synced.require_whole()
        except Exception as error:
            problem = f"the mirror is behind: {safe_cause(error)}"
            log.warning("The change stands, but %s", problem)
            return [problem]
        return []

    def close(self) -> None:
        """Close the lake, once no other thread is using it. A caller's connection stays open."""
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


class LakeHandle(Struct, frozen=True, kw_only=True):
    """Finds a lake again later, and holds no lock meanwhile."""

    config: LakeConfig
    label: str
    adapter: str
    borrowed: Lake | LakeConfig | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(LakeHandle, **asdict(self) | {"borrowed": None}), ()

    def __repr__(self) -> str:
        return f"LakeHandle({self.label!r})"


LakeLike: TypeAlias = "Location | LakeConfig | Lake | LakeHandle | None"
"""A path, URL, connection, `LakeConfig` or open `Lake`; or None for the dbt project's lake."""


def located(lake: LakeLike, build: BuildResult | None) -> tuple[LakeLike, LakeConfig]:
    """Find the lake that a call means for a build. Gives what to open, and its settings."""
    if isinstance(lake, Lake | LakeHandle):
        return lake, lake.config
    config = locate(lake, build)
    if config.location is not None and not is_mirror(config.location):
        require_supported(config.location)
    return config, config


def impatient(lake: LakeLike) -> LakeLike:
    """Give the same lake with a short `lock_timeout`, so that bookkeeping holds up no job."""
    if isinstance(lake, LakeConfig):
        return replace(lake, lock_timeout=min(lake.lock_timeout, _SHORT_WAIT))
    return lake


def given_settings(lake: LakeLike) -> LakeConfig | None:
    """Give the settings that the caller chose, or None if they gave only a location."""
    config = lake.config if isinstance(lake, Lake | LakeHandle) else lake
    return config if isinstance(config, LakeConfig) else None


@contextmanager
def opened(lake: LakeLike, *, write: bool = False, exclusive: bool = True) -> Iterator[Lake]:
    """Open whatever a caller passed as a lake, for a block. A caller's `Lake` stays open.

    Other threads wait for that `Lake` meanwhile, if `exclusive`.
    """
    with ExitStack() as stack:
        yield _enter(stack, lake, write, exclusive)


def _enter(stack: ExitStack, lake: LakeLike, write: bool, exclusive: bool) -> Lake:
    """Give the open lake for `opened`, and have the stack close it or give up its turn."""
    if isinstance(lake, LakeHandle):
        if lake.borrowed is not None:
            with suppress(ConnectionClosed):
                return _enter(stack, lake.borrowed, write, exclusive)
        if lake.config.location is None:
            raise ConnectionClosed("The lake's connection is closed. Open the lake again.")
        lake = lake.config
    if not isinstance(lake, Lake):
        ours = stack.enter_context(Lake(lake, read_only=not write))
        ours.is_callers = False
        return ours
    if exclusive:
        stack.enter_context(lake.turn())
    lake.require_open()
    return lake
