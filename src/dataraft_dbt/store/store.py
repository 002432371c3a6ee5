"""A lake's parts and views."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import count

from dataraft_dbt.engines.atomic import AtomicEngine
from dataraft_dbt.engines.engine import Engine
from dataraft_dbt.engines.errors import QueryError
from dataraft_dbt.engines.names import KEPT, beside
from dataraft_dbt.engines.relations import Part, Relation, Table, View
from dataraft_dbt.engines.staged import StagedEngine
from dataraft_dbt.errors import LakeError
from dataraft_dbt.sql.text import folded
from dataraft_dbt.store import views
from dataraft_dbt.store.atomic import AtomicCommitter
from dataraft_dbt.store.committer import Committer


class Store:
    """A lake's parts, which are in `schema`, and its views.

    `published` is the schema of the stable views that have no name of their own.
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

    def default_view(self, asset: str) -> Relation:
        """Give the name that an asset's stable view has, unless the ledger records another."""
        return Relation(self.published, self.engine.dialect.object_name(asset))

    def key(self, relation: Relation) -> tuple[str, str]:
        """Give a relation's schema and name in the form in which the database compares them."""
        if self.engine.dialect.is_case_sensitive:
            return relation.schema, relation.name
        return folded(relation.schema), folded(relation.name)

    def beside(self, relation: Relation, ending: str) -> Relation:
        """Name a relation of ours after a user's, in the same schema."""
        return beside(self.engine.dialect, relation, ending)

    def kept_name(self, relation: Relation, ending: str = KEPT) -> Relation:
        """Give a free name under which to set a user's table aside."""
        taken = {name.lower() for name in self.names(relation.schema)}
        names = (self.beside(relation, f"{ending}_{n}" if n > 1 else ending) for n in count(1))
        return next(one for one in names if one.name.lower() not in taken)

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
