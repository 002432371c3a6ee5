"""Undoing an adoption: a table under each of the old names again, with all of dbt's history."""

from __future__ import annotations

from functools import partial

from msgspec import Struct

from dataraft_dbt.adoption.copies import put_copy, require_movable
from dataraft_dbt.adoption.plan import AdoptedTable, Adoption
from dataraft_dbt.engines.mover import mover_of
from dataraft_dbt.engines.relations import Relation
from dataraft_dbt.engines.staged import StagedEngine
from dataraft_dbt.errors import log
from dataraft_dbt.lake.lake import Lake
from dataraft_dbt.ledger import adoptions
from dataraft_dbt.ledger.adoptions import Adopted
from dataraft_dbt.ledger.records import Run
from dataraft_dbt.ledger.revision import Revision

_REASON = "dbt has its table back"


class _Step(Struct, frozen=True, kw_only=True):
    """One name to give back.

    Attributes:
        release: The current release that the name shows, if it is a stable view's.
        source: What the new table is a copy of: dbt's table, or else the view of that release.
            None if what stands under the name stays.
        kept: As in `AdoptedTable`.
    """

    node: str
    name: Relation
    built: Relation
    release: Run | None
    source: Relation | None
    kept: Relation | None


def hand_back(lake: Lake, apply: bool) -> Adoption:
    """Plan to give dbt back its names, and with `apply` carry that out."""
    steps = _steps(lake)
    require_movable(lake, [step.name for step in steps if step.kept])
    for step in steps if apply else ():
        if step.source:
            log.info("Copying %s", step.source)
            put_copy(lake, step.name, partial(_copy, lake, step), step.kept)
        if step.release:
            mover_of(lake.engine, lake.store.schema).drop_replaced(step.name)
        lake.write([step.release.asset] if step.release else [], partial(_record, step))
    return Adoption(
        tables=tuple(map(_reported, steps)),
        has_gap=isinstance(lake.engine, StagedEngine),
        is_undo=True,
        is_applied=apply,
    )


def _steps(lake: Lake) -> list[_Step]:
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
            steps.append(_step(lake, node, view, built, release, record))
    steps += [_step(lake, one.node, one.table, one.built, None, one) for one in adopted.values()]
    return sorted(steps, key=lambda step: step.node)


def _step(
    lake: Lake,
    node: str,
    name: Relation,
    built: Relation,
    release: Run | None,
    record: Adopted | None,
) -> _Step:
    """Plan to give back one name."""
    mover = mover_of(lake.engine, lake.store.schema)
    source = built if not built.database and mover.kind_of(built) == "table" else None
    has_history = record is None or record.has_history
    kept = None
    if lake.store.foreign([name]):  # dbt's own, which lacks only the history that has come since
        if source and has_history and mover.kind_of(name) == "table":
            kept = lake.store.kept_name(name)
        else:
            source = None
    elif release:
        source = source or release.view
    elif lake.engine.exists(name) or not has_history:  # another asset's view, or nothing to keep
        source = None
    return _Step(node=node, name=name, built=built, release=release, source=source, kept=kept)


def _copy(lake: Lake, step: _Step, target: Relation) -> None:
    """Create the table that is to take a step's name."""
    mover = mover_of(lake.engine, lake.store.schema)
    if step.release and step.source != step.built:
        rows = lake.engine.readable(step.release.release_view)
        mover.create(target, f"select * from {rows} as t")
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
    )
