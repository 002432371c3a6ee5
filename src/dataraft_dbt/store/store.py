"""A lake's parts and views."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager

from dataraft_dbt.engines.atomic import AtomicEngine
from dataraft_dbt.engines.engine import Engine
from dataraft_dbt.engines.errors import QueryError
from dataraft_dbt.engines.relations import Part, Relation, Table, View
from dataraft_dbt.engines.staged import StagedEngine
from dataraft_dbt.errors import LakeError
from dataraft_dbt.store import views
from dataraft_dbt.store.atomic import AtomicCommitter
from dataraft_dbt.store.committer import Committer


class Store:
    """A lake's parts, which are in `schema`, and its views, of which `published` has the stable
    ones.
    """

    has_release_views = True

    def __init__(self, engine: Engine, schema: str, published: str) -> None:
        self.engine, self.schema, self.published = engine, schema, published

    @contextmanager
    def changing(self, assets: Sequence[str], sources: Sequence[Relation]) -> Iterator[Committer]:
        """Begin a change to the assets. Until it ends, the engine's queries see its candidates."""
        engine = self.engine
        if not engine.may_write:
            raise LakeError(f"{engine.label} is open read-only. Open it for writing.")
        if isinstance(engine, AtomicEngine):
            with engine.writer(self.schema, assets, sources) as writer:
                yield AtomicCommitter(engine, self.schema, writer)
        else:
            from dataraft_dbt.store.staged.committer import StagedCommitter

            assert isinstance(engine, StagedEngine), "an engine that may write is one or the other"
            with closing(StagedCommitter(engine, self.schema)) as committer:
                yield committer

    def unfinished(self, entries: Table) -> Collection[Relation]:
        """List the parts and views that a staged commit is still working on."""
        if not isinstance(self.engine, StagedEngine):
            return ()
        from dataraft_dbt.store.staged.finish_commit import unfinished

        return unfinished(self.engine, self.schema, entries.relation)

    def stable_view(self, asset: str) -> Relation:
        """Give the name of the view that shows an asset's current release."""
        return Relation(self.published, self.engine.dialect.object_name(asset))

    def as_current(self, asset: str, release: View) -> View:
        """The asset's stable view as it is while this release is current."""
        return View(self.stable_view(asset), release.snapshot, release.comments)

    def names(self, schema: str) -> set[str]:
        """List the tables and views in one of the lake's schemas."""
        return self.engine.names(schema)

    def foreign(self, relations: Sequence[Relation]) -> list[Relation]:
        """List those of the relations that exist and are not our views."""
        return views.foreign(self.engine, self.schema, relations)

    def wrong_views(self, wanted: Sequence[View]) -> list[View]:
        """List those of the views that are gone, or don't show what they should."""
        return views.wrong(self.engine, wanted)

    def measure(self, schema: str, part: Part) -> tuple[int, str]:
        """A part's rows and digest, computed afresh."""
        return self.engine.measure(Relation(schema, part.table))

    def has_parts(self, release: View) -> bool:
        """Say whether the release's parts can still be read."""
        try:
            self.engine.describe(f"select * from {self.engine.readable(release)} as t")
        except QueryError:
            return False
        return True
