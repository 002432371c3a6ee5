"""Adopting: giving dbt its history in the new schema, and letting releases take the old names."""

from __future__ import annotations

from datetime import datetime, timezone
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from dataraft_dbt.adoption.copies import have_same_rows, put_copy, require_movable
from dataraft_dbt.adoption.plan import AdoptedTable, Adoption
from dataraft_dbt.dbt.artifacts.manifest import Manifest, Node
from dataraft_dbt.dbt.gate.materializations import may_keep_rows
from dataraft_dbt.dbt.project import nodes
from dataraft_dbt.engines.mover import mover_of, unmovable
from dataraft_dbt.engines.names import KEPT
from dataraft_dbt.engines.relations import Relation
from dataraft_dbt.engines.staged import StagedEngine
from dataraft_dbt.errors import ConfigError
from dataraft_dbt.lake.lake import Lake
from dataraft_dbt.ledger import adoptions
from dataraft_dbt.ledger.adoptions import Adopted, Copy
from dataraft_dbt.ledger.records import origin_of
from dataraft_dbt.ledger.revision import Revision
from dataraft_dbt.publication.definition.view_name import names_views, view_name, without_suffix
from dataraft_dbt.publication.old_tables import has_outrun_its_copy, left_behind
from dataraft_dbt.publication.refusals.view_names import refuse_any_overwrite


class _Step(Struct, frozen=True):
    """One node's adoption. `history` is the table to copy, and `kept` is as in `AdoptedTable`.

    With `is_there`, dbt's table has the rows of `history` already.
    """

    adopted: Adopted
    history: Relation | None = None
    kept: Relation | None = None
    is_there: bool = False


def take_over(lake: Lake, manifest: Manifest, apply: bool) -> Adoption:
    """Plan the adoption of a project's old tables, and with `apply` carry it out."""
    if not names_views(lake.config, manifest):
        raise ConfigError(
            "No model has a stable view of its own name. Have dbt build in a schema of its own, as "
            "with `+schema: build`, and set `build_suffix: _build` in dataraft.yml."
        )
    refuse_any_overwrite(lake, manifest)
    planner = _Planner(lake, manifest)
    steps = planner.steps()
    replaced = [step.adopted.table for step in steps if step.adopted.asset]
    require_movable(lake, [*replaced, *(step.adopted.built for step in steps if step.kept)])
    if histories := [step.history for step in steps if step.history]:
        lake.engine.require_no_policy(histories)
    tables = tuple(_reported(lake, step) for step in steps)
    if apply:
        _carry_out(lake, steps, planner.recorded)
    return Adoption(
        tables=tables,
        left_behind=tuple(map(str, left_behind(lake, manifest, replaced))),
        has_gap=isinstance(lake.engine, StagedEngine),
        is_applied=apply,
    )


class _Planner:
    """Compares where dbt builds each node with what stands under the name that it had."""

    def __init__(self, lake: Lake, manifest: Manifest) -> None:
        self._lake, self._manifest = lake, manifest
        self._mover = mover_of(lake.engine, lake.store.schema)
        self.recorded, self._standing = adoptions.adoptions(lake.ledger), lake.standing()
        self._released = {entry.origin for entry in lake.ledger.currents()}

    def steps(self) -> list[_Step]:
        """List a step for each node that has an old table to be replaced or copied."""
        lake, places = self._lake, []
        for node in sorted(self._manifest.relations, key=lambda node: node.unique_id):
            has_table = not (node.is_ephemeral or node.is_function)
            if has_table and (built := lake.engine.locate(nodes.relation_of(node))):
                places.append((node, built))
        in_use = {lake.store.key(built) for _, built in places if not built.database}
        views, olds = {}, {}
        for node, built in places:
            if nodes.marking(node) and (view := view_name(lake, node, built)):
                views[node.unique_id] = view
            old = None if built.database else without_suffix(lake.config, built)
            if old and lake.store.key(old) not in in_use:
                olds[node.unique_id] = old
        taken = set(lake.store.foreign(list({*views.values(), *olds.values()})))
        views, olds = ({k: n for k, n in names.items() if n in taken} for names in (views, olds))
        steps = (
            self._step(node, built, views.get(node.unique_id), olds.get(node.unique_id))
            for node, built in places
        )
        return list(filter(None, steps))

    def _step(
        self, node: Node, built: Relation, view: Relation | None, old: Relation | None
    ) -> _Step | None:
        """Plan one node. `view` and `old` are its view's name and its old one, where taken."""
        table, has_history = view or old, may_keep_rows(node) and not built.database
        if table is None:
            return None
        if view:
            self._refuse_a_source(node, view)
        asset = nodes.asset_of(node) if view else None
        head = self._standing.heads.get((asset or "").lower())
        earlier = self.recorded.get(node.unique_id)
        is_known = earlier is not None and earlier.built == built
        adopted = Adopted(
            table=table,
            built=built,
            node=node.unique_id,
            asset=asset,
            seq=head.seq if head else 0,
            has_history=has_history,
            copy=earlier.copy if earlier and is_known else None,
        )
        # Once dbt has gone on with the copy, or released from it, the old table is behind.
        is_current = is_known and not has_outrun_its_copy(self._lake, self._manifest, adopted)
        is_live = is_current or origin_of(node.unique_id, built) in self._released
        history = old or table
        if is_live or not has_history or self._mover.kind_of(history) != "table":
            return _Step(adopted) if view else None
        if not self._lake.engine.exists(built):
            return _Step(adopted, history)
        if have_same_rows(self._lake, history, built):
            return _Step(adopted, history, is_there=True)
        return _Step(adopted, history, self._lake.store.kept_name(built))

    def _refuse_a_source(self, node: Node, table: Relation) -> None:
        """Refuse to replace a table that the node is built from."""
        sources, key = self._manifest.sources, self._lake.store.key
        for one in sorted(self._manifest.lineage(node.unique_id) & sources.keys()):
            if key(Relation(sources[one].schema or "", sources[one].identifier)) == key(table):
                fault = f"It is {one}, which {node.unique_id} reads. Give that model another view."
                raise unmovable(table, [fault])


def _carry_out(lake: Lake, steps: list[_Step], recorded: dict[str, Adopted]) -> None:
    """Make and record the copies. Only when all of them stand may releases take the names."""
    mover, waiting = mover_of(lake.engine, lake.store.schema), []
    for step in steps:
        adopted, history = step.adopted, step.history
        if adopted.asset:
            mover.keep_readable(adopted.table, lake.store.kept_name(adopted.table, f"{KEPT}_rows"))
        if history:
            digest = mover.digest_of(history)
            if not step.is_there:
                _copy(lake, history, adopted.built, step.kept)
            copy = Copy(source=history, digest=digest, at=datetime.now(timezone.utc))
            adopted = replace(adopted, copy=copy)
            lake.write([], partial(_record, [replace(adopted, asset=None)]))
        if adopted.asset and adopted != recorded.get(adopted.node):
            waiting.append(adopted)
    lake.write([], partial(_record, waiting))


def _copy(lake: Lake, history: Relation, built: Relation, kept: Relation | None) -> None:
    """Give dbt's table the rows that the old table has now."""
    make = partial(mover_of(lake.engine, lake.store.schema).copy, history)
    is_new = put_copy(lake, history, built, make, kept, was_free=not kept)
    if not (is_new or have_same_rows(lake, history, built)):
        put_copy(lake, history, built, make, lake.store.kept_name(built))


def _record(adopted: list[Adopted], revision: Revision) -> None:
    """Add adoptions to a revision."""
    for one in adopted:
        adoptions.record(revision, one.node, one)


def _reported(lake: Lake, step: _Step) -> AdoptedTable:
    """Give a step as callers see it."""
    mover = mover_of(lake.engine, lake.store.schema)
    retyped = mover.retyped(step.adopted.table) if step.adopted.asset else []
    return AdoptedTable(
        node=step.adopted.node,
        table=str(step.adopted.table),
        built=str(step.adopted.built),
        asset=step.adopted.asset,
        is_copied=step.history is not None and not step.is_there,
        warnings=tuple(f"Releases show {change}." for change in retyped),
        kept=str(step.kept) if step.kept else None,
    )
