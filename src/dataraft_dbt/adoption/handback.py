"""Undoing an adoption: a table under each of the old names again, with all of dbt's history."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from dataraft_dbt.adoption.copies import have_same_rows, put_copy, require_movable
from dataraft_dbt.adoption.plan import AdoptedTable, Adoption
from dataraft_dbt.dbt.artifacts.manifest import Manifest
from dataraft_dbt.dbt.gate.materializations import may_keep_rows
from dataraft_dbt.dbt.project import nodes
from dataraft_dbt.engines.abilities import TracksDependents
from dataraft_dbt.engines.mover import mover_of, unmovable
from dataraft_dbt.engines.relations import Relation
from dataraft_dbt.engines.staged import StagedEngine
from dataraft_dbt.lake.lake import Lake
from dataraft_dbt.ledger import adoptions
from dataraft_dbt.ledger.adoptions import Adopted
from dataraft_dbt.ledger.incidents import erasure_holds
from dataraft_dbt.ledger.records import Run
from dataraft_dbt.ledger.revision import Revision
from dataraft_dbt.publication.definition.view_name import without_suffix
from dataraft_dbt.publication.old_tables import has_outrun_its_copy

_REASON = "dbt has its table back"
_UNRELEASED = (
    "Those are not the rows of the current release, and may have failed their checks. To spare "
    "readers that, publish a build that passes first."
)


class _Step(Struct, frozen=True, kw_only=True):
    """One name to give back.

    Attributes:
        release: The current release that the name shows, if it is a stable view's.
        source: What the new table is a copy of: dbt's table, or else the view of that release.
            None if what stands under the name stays.
        kept: As in `AdoptedTable`.
        is_unreleased: The source's rows are not those of the release.
    """

    node: str
    name: Relation
    built: Relation
    release: Run | None
    source: Relation | None = None
    kept: Relation | None = None
    is_unreleased: bool = False


def hand_back(lake: Lake, manifest: Manifest, apply: bool) -> Adoption:
    """Plan to give dbt back its names, and with `apply` carry that out."""
    steps = _steps(lake, manifest)
    require_movable(lake, [step.name for step in steps if step.kept])
    for step in steps if apply else ():
        if step.source:
            put_copy(lake, step.source, step.name, partial(_copy, lake, step), step.kept)
        if step.release:
            mover_of(lake.engine, lake.store.schema).drop_replaced(step.name)
        lake.write([step.release.asset] if step.release else [], partial(_record, step))
    return Adoption(
        tables=tuple(map(_reported, steps)),
        has_gap=isinstance(lake.engine, StagedEngine),
        is_undo=True,
        is_applied=apply,
    )


def _steps(lake: Lake, manifest: Manifest) -> list[_Step]:
    """List the adopted names, and the stable views that have the name of their model's table."""
    standing, adopted = lake.standing(), adoptions.adoptions(lake.ledger)
    named = {v: h for v, h in standing.views().items() if h.asset_key in standing.named}
    releases = lake.ledger.runs(head.current_release for head in named.values())
    steps = []
    for view, head in named.items():
        release = releases[head.current_release or ""]
        node, built = release.definition.node, release.source
        record = adopted.pop(node) if node in adopted and adopted[node].table == view else None
        is_namesake = view.name.lower() == built.name.lower()
        if record or (is_namesake and view.schema != lake.store.published):
            has_history = node not in manifest.nodes or may_keep_rows(manifest.nodes[node])
            place = Adopted(table=view, built=built, node=node, asset=None, has_history=has_history)
            steps.append(_step(lake, manifest, place, release))
    steps += [_step(lake, manifest, one, None) for one in adopted.values()]
    planned = {step.node for step in steps}
    later = (one for one in _later_histories(lake, manifest) if one.node not in planned)
    steps += [_step(lake, manifest, one, None) for one in later]
    return sorted(steps, key=lambda step: step.node)


def _later_histories(lake: Lake, manifest: Manifest) -> Iterator[Adopted]:
    """Find the tables with a history that dbt has only ever built in its own schema."""
    engine = lake.engine
    for node in filter(may_keep_rows, manifest.relations):
        built = engine.locate(nodes.relation_of(node))
        name = without_suffix(lake.config, built) if built and not built.database else None
        if built and name and engine.exists(built) and not engine.exists(name):
            yield Adopted(
                table=name, built=built, node=node.unique_id, asset=None, has_history=True
            )


def _step(lake: Lake, manifest: Manifest, place: Adopted, release: Run | None) -> _Step:
    """Plan to give back one name."""
    mover, name, built = mover_of(lake.engine, lake.store.schema), place.table, place.built
    step = _Step(node=place.node, name=name, built=built, release=release)
    is_a_table = not built.database and mover.kind_of(built) == "table"
    has_history = is_a_table and place.has_history
    if lake.store.foreign([name]):  # dbt's own, which lacks only the history that has come since
        if not has_history or mover.kind_of(name) != "table":
            return step
        if has_outrun_its_copy(lake, manifest, place) or have_same_rows(lake, name, built):
            return step
        return replace(step, source=built, kept=lake.store.kept_name(name))
    if release is None:  # the name is free, or another asset's view
        if not has_history or lake.engine.exists(name):
            return step
        if place.asset:
            _require_no_erased_rows(lake, step, place.asset)
        return replace(step, source=built)
    shown = release.release_view.relation
    if is_a_table and have_same_rows(lake, built, shown):
        return replace(step, source=built)  # which has dbt's types and indexes
    if not has_history:
        return replace(step, source=shown)
    _require_no_erased_rows(lake, step, release.asset)
    _require_fitting_views(lake, step)
    return replace(step, source=built, is_unreleased=True)


def _require_no_erased_rows(lake: Lake, step: _Step, asset: str) -> None:
    """Refuse to show dbt's table to readers while an erasure holds its asset."""
    if erasure_holds(lake.ledger, lake.ledger.heads([asset]).values()):
        fault = (
            f"{step.built} still had rows that were erased from {asset}. Delete them "
            "there, and run `dataraft erase` again."
        )
        raise unmovable(step.name, [fault])


def _require_fitting_views(lake: Lake, step: _Step) -> None:
    """Refuse to put dbt's table in a release's place if a user's view would break on it."""
    engine = lake.engine
    if isinstance(engine, TracksDependents) and (
        faults := engine.misfits(step.name, lake.store.schema, engine.fields(step.built))
    ):
        fault = f"With {step.built}, {'; '.join(faults)}. Change that view or the model first."
        raise unmovable(step.name, [fault])


def _copy(lake: Lake, step: _Step, target: Relation) -> None:
    """Create the table that is to take a step's name."""
    mover = mover_of(lake.engine, lake.store.schema)
    if step.release and step.source != step.built:
        rows = lake.engine.readable(step.release.release_view)
        mover.create(target, f"select * from {rows} as t", like=step.built)
    else:
        mover.copy(step.built, target)


def _record(step: _Step, revision: Revision) -> None:
    """Add to a revision the end of a step's adoption, and the retirement of its asset."""
    adoptions.record(revision, step.node, None)
    if step.release and revision.current(step.release.asset):
        revision.retire(step.release.asset, _REASON)


def _reported(step: _Step) -> AdoptedTable:
    """Give a step as callers see it."""
    return AdoptedTable(
        node=step.node,
        table=str(step.name),
        built=str(step.source or step.built),
        asset=step.release.asset if step.release else None,
        is_copied=step.source is not None,
        kept=str(step.kept) if step.kept else None,
        warnings=(_UNRELEASED,) if step.is_unreleased else (),
    )
