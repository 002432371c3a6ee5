"""Gathering a table's sensitive marks from every place that can hold them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property, partial, reduce
from itertools import chain
from operator import or_
from pathlib import Path

from dataraft_dbt.checks.subject import Readable, Surroundings
from dataraft_dbt.contracts.sensitivity import Marks, without_labels
from dataraft_dbt.dbt.artifacts.manifest import Node, Source
from dataraft_dbt.dbt.builds.compiled_project import Compiled
from dataraft_dbt.dbt.contracts.inherited_marks import InheritedMarks, MetaMarks
from dataraft_dbt.engines.relations import Relation
from dataraft_dbt.errors import DataraftError
from dataraft_dbt.lake.lake import Lake
from dataraft_dbt.ledger.recorded_marks import marks_of_run, recorded_marks
from dataraft_dbt.ledger.records import Run
from dataraft_dbt.publication.definition.contract_files import file_of, sources_of
from dataraft_dbt.publication.definition.release_definition import load_for
from dataraft_dbt.publication.request.asset import Asset
from dataraft_dbt.sql.types import Field


class ProjectMarks(Surroundings):
    """What a dbt project and its lake mark. Each place is read once, when it is first needed."""

    def __init__(self, lake: Lake, compiled: Compiled, other: Lake | None = None) -> None:
        """What the `other` lake has recorded counts too."""
        self._lake, self._other = lake, other
        self._manifest, self._folder = compiled.manifest, compiled.project
        self._meta = MetaMarks(compiled.manifest)
        self._contracts: dict[str, Marks] = {}
        self.given: dict[str, Marks] = {}  # by the contracts that are being checked, by node
        self.inherited = InheritedMarks(
            compiled, self._own, self._safe_columns, self._once_read_a_mark
        ).of

    def declared(self, node: Node | Source, *, has_own_contract: bool = False) -> Marks:
        """Give a node's marks from dbt's `meta`, and from its contracts unless those are loaded."""
        if isinstance(node, Source) or has_own_contract:
            return self._meta.of(node)
        if node.unique_id not in self._contracts:
            self._contracts[node.unique_id] = self._of_own_contract(node)
        return self._meta.of(node) | self._contracts[node.unique_id]

    def declared_for(self, asset: Asset) -> Marks:
        """Give an asset's marks from the project, and from the contract that it is checked with."""
        is_own = asset.contract is not None and asset.given_contract is None
        return self.declared(asset.node, has_own_contract=is_own) | Marks.of(asset.contract)

    def to_record(
        self, asset: Asset, fields: Sequence[Field], has_samples: bool
    ) -> tuple[str, ...]:
        """List the sensitive columns for a run's marker.

        Marks that come only from the ledger are left out, or none could ever be lifted.
        """
        marks = self.declared_for(asset)
        # Tracing is spared unless the lake holds values to hide: an enum's labels, or samples.
        has_labels = any(without_labels(field.type) != field.type for field in fields)
        if has_labels or has_samples or asset.key in self._sampled:
            marks |= self.inherited(asset.node)
        return tuple(sorted({field.name.lower() for field in fields if marks.covers(field.name)}))

    def of_asset(self, asset: Asset) -> Marks:
        """Give all of an asset's marks: declared, recorded, inherited, and its last release's."""
        marks = self.declared_for(asset) | self.recorded(asset.name, asset.node.unique_id)
        marks |= self.inherited(asset.node)
        return marks | marks_of_run(asset.earlier) if asset.earlier else marks

    def recorded(self, asset: str, node: str) -> Marks:
        """Give the marks that the ledger has for this asset or node."""
        return self._recorded[asset.lower()] | self._recorded[node]

    def of_release(self, run: Run) -> Marks:
        """Give all of a release's marks: its own, the ledger's, and those of its model today."""
        node = self._manifest.nodes.get(run.definition.node)
        marks = marks_of_run(run) | self.recorded(run.asset, run.definition.node)
        return marks | self._of_nodes([node]) if node else marks

    def reach(self, run: Run) -> bool:
        """Say whether anything that was upstream of the release has a mark, or may have had."""
        manifest, read = self._manifest, chain.from_iterable(run.provenance.parents.values())
        found = (manifest.nodes.get(key) or manifest.sources.get(key) for key in set(read))
        is_stranger = run.definition.node not in manifest.nodes  # it may be another project's
        return any(self._own(node) if node else is_stranger or self.has_marks() for node in found)

    def live_table(self, relation: Relation) -> Readable | None:
        """Give the project's table or source that is this relation, with its marks, or None."""
        built = [node for node in self._tables() if _is_at(node, relation)]
        if not built:
            return None
        engine = self._lake.engine
        try:
            if (here := engine.locate(relation)) is None:
                return None
            sql, fields = engine.qualified(here), engine.fields(here)
        except DataraftError:
            return None
        marks = partial(self._of_nodes, built)
        return Readable(sql=sql, label=str(here), fields=fields, rows=0, marks=marks)

    def ephemeral_model(self, name: str) -> Marks:
        """Give the marks of the ephemeral models that have this name."""
        models = (node for node in self._tables() if isinstance(node, Node) and node.is_ephemeral)
        named = (node for node in models if name in (node.name, node.alias))
        return reduce(or_, map(self._own, named), Marks())  # its SQL is traced where it is used

    def has_marks(self) -> bool:
        """Say whether anything in the project or the lake is marked as sensitive."""
        return any(self._recorded.values()) or any(map(self.declared, self._tables()))

    @cached_property
    def _sampled(self) -> set[str]:
        """The assets that have samples in the lake."""
        return self._lake.ledger.sampled_assets()

    @cached_property
    def _recorded(self) -> dict[str, Marks]:
        """The marks that earlier runs recorded for each asset, in this lake and the other."""
        found = recorded_marks(self._lake.ledger)
        for key, marks in recorded_marks(self._other.ledger).items() if self._other else ():
            found[key] |= marks
        return found

    def _once_read_a_mark(self, node: Node) -> bool:
        """Whether a run of the model had a marked table upstream, which it may no longer read."""
        ids = self._runs_by_node.get(node.unique_id, ())
        return any(map(self.reach, self._lake.ledger.runs(ids, skip_damaged=True).values()))

    @cached_property
    def _runs_by_node(self) -> dict[str, list[str]]:
        """One run of each version that the lake has seen. None matters if nothing is marked."""
        found: dict[str, list[str]] = {}
        if self.has_marks() or any(self.given.values()):
            for entry in self._lake.ledger.last_runs_of_versions():
                found.setdefault(entry.origin.partition(" in ")[0], []).append(entry.run)
        return found

    def _tables(self) -> Iterator[Node | Source]:
        """Yield the project's sources, models, seeds and snapshots."""
        yield from self._manifest.sources.values()
        yield from self._manifest.relations

    def _of_nodes(self, found: list[Node | Source]) -> Marks:
        """Give the marks of these nodes together, with those that they inherit."""
        return reduce(or_, (self._own(node) | self.inherited(node) for node in found))

    def _own(self, node: Node | Source) -> Marks:
        """Give a node's marks without those that it inherits from upstream."""
        key = node.unique_id
        return self.declared(node) | self._recorded[key] | self.given.get(key, Marks())

    def _safe_columns(self, sql: str) -> list[str]:
        """Name the columns of a model's SQL that are proved not to be sensitive."""
        from dataraft_dbt.checks.query_samples import safe_columns

        return safe_columns(sql, self._lake.engine.dialect.name, self)

    def _of_own_contract(self, node: Node) -> Marks:
        """Give the marks in a model's own contracts, which hold even if another one checks it."""
        try:
            asset, marks = Asset(node), Marks()
            for source in sources_of(asset, self._folder) if asset.marking.contract else ():
                # A file that is missing is yet to be drafted.
                if isinstance(source, Path) and file_of(source).exists():
                    marks |= Marks.of(load_for(asset, source, self._lake.config.dialect))
            return marks
        except DataraftError:
            return Marks(is_incomplete=True)


def _is_at(node: Node | Source, relation: Relation) -> bool:
    """Say whether a node or source is this relation."""
    name = node.identifier if isinstance(node, Source) else node.alias
    database = node.database if relation.database else None
    return str(Relation(node.schema or "", name, database)).lower() == str(relation).lower()
