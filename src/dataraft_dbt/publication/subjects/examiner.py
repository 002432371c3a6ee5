"""Setting up tables for their checks: what each may read, and what it is compared with."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from datetime import date, datetime
from functools import cache, partial
from itertools import chain

from msgspec.structs import replace

from dataraft_dbt.checks.evidence import Quality
from dataraft_dbt.checks.planner import plan
from dataraft_dbt.checks.runner import Checked, run_checks
from dataraft_dbt.checks.subject import Baseline, Readable, Subject
from dataraft_dbt.contracts.compatibility import promises_kept
from dataraft_dbt.contracts.model import GATES, SAFEGUARDS
from dataraft_dbt.contracts.sensitivity import Marks
from dataraft_dbt.dbt.builds.compiled_project import Compiled
from dataraft_dbt.dbt.project import nodes
from dataraft_dbt.engines.abilities import LocalDatabase
from dataraft_dbt.engines.errors import QueryError, unreadable
from dataraft_dbt.engines.relations import View
from dataraft_dbt.errors import (
    ConfigError,
    ContractError,
    LakeError,
    PublicationRefused,
    did_you_mean,
    log,
)
from dataraft_dbt.lake.lake import Lake
from dataraft_dbt.ledger.records import Run
from dataraft_dbt.publication.old_tables import table_in_the_way
from dataraft_dbt.publication.refusals.lake_identity import locate_sources
from dataraft_dbt.publication.request.arguments import Request
from dataraft_dbt.publication.request.asset import Asset
from dataraft_dbt.publication.subjects.histories import Histories
from dataraft_dbt.publication.subjects.project_marks import ProjectMarks
from dataraft_dbt.sql.types import Field
from dataraft_dbt.store.committer import Candidate

_DECLARED = ("exists", "type", "not_null", "key")  # the kinds of check that a declaration asks for


class Examiner:
    """Knows what checks may read besides their own table: the lake, and the dbt project.

    The releases may be those of another lake, `released`. `readable` then brings their rows here.
    """

    def __init__(
        self,
        lake: Lake,
        compiled: Compiled,
        released: Lake | None = None,
        readable: Callable[[View], str] | None = None,
    ) -> None:
        self._lake, self._manifest = lake, compiled.manifest
        self._ledger, self._readable = (released or lake).ledger, readable or lake.engine.readable
        self._is_our_ledger = released is None
        self.marks = ProjectMarks(lake, compiled, released)

    def release(self, run: Run, *, is_pruned: bool = False) -> Readable:
        """Give a release as a table that checks can read. A pruned one has only its figures."""
        # Its figures are from before any erasure, so they count only once its rows are pruned.
        return Readable(
            sql=None if is_pruned else self._readable(run.release_view),
            label=f"release {run.id} of {run.asset}",
            fields=run.fields,
            rows=run.rows + run.erased_rows if is_pruned else run.rows,
            figures={} if run.erased_rows and not is_pruned else run.figures,
            marks=partial(self.marks.of_release, run),
        )

    def candidate(self, asset: Asset, candidate: Candidate) -> Readable:
        """Give an asset's candidate as a table that checks can read."""
        sql, snapshot = candidate.sql, candidate.snapshot
        return self._table(asset, "the candidate", sql, snapshot.fields, snapshot.rows)

    def shape(self, asset: Asset) -> Readable:
        """Give the live relation's columns without its rows, which is enough to plan its checks."""
        engine = self._lake.engine
        try:
            fields = engine.fields(asset.source)
        except QueryError as error:
            raise unreadable(asset.source, error) from None
        return self._table(asset, "the live relation", engine.qualified(asset.source), fields, 0)

    def live(self, asset: Asset) -> Readable:
        """Give the live relation as a table to check, and note the current release on the asset."""
        node, engine = asset.node, self._lake.engine
        if node.is_ephemeral:
            raise PublicationRefused(
                "ephemeral", f"{node.unique_id} is ephemeral. Materialize it to check it."
            )
        locate_sources(self._lake, [asset])
        try:
            sql = engine.whole(asset.source)
            if isinstance(engine, LocalDatabase):
                sql = engine.as_frozen(asset.source)
            [(rows,)] = engine.rows(f"select count(*) from {sql} as t")
        except QueryError as error:
            raise LakeError(
                f"Can't read {asset.source}: {str(error).rstrip('.')}. "
                f"Run `dbt run --select {nodes.selector_for(node)}` first."
            ) from None
        asset.current = asset.earlier = self._ledger.current(asset.name)
        fields = engine.describe(f"select * from {sql} as t")
        return self._table(asset, "the live relation", sql, fields, rows)

    def subjects(
        self,
        tables: Mapping[Asset, Readable],
        now: datetime,
        unpublished: Callable[[str], Readable | None] = lambda asset: None,
        *,
        day: date | None = None,
        is_backfill: bool = False,
        is_a_preview: bool = False,
    ) -> dict[Asset, Subject]:
        """Make each table's `Subject`. They may read each other. `day` is their business date."""
        ledger, by_name = self._ledger, {asset.key: table for asset, table in tables.items()}
        self.marks.given |= {asset.node.unique_id: Marks.of(asset.contract) for asset in tables}
        frozen = {asset.source: table for asset, table in tables.items()}
        pruned = ledger.prunes(
            [a.earlier.id for a in tables if a.earlier and a.earlier is not a.current]
        )

        def release(run: Run) -> Readable:
            return self.release(run, is_pruned=run.id in pruned)

        @cache
        def other(name: str) -> Readable:
            if name.lower() in by_name:
                return by_name[name.lower()]
            if current := ledger.current(name):
                return release(current)
            if found := unpublished(name):
                return found
            raise ContractError(
                f"the asset {name!r} has no current release. "
                "Publish it first, or in the same bundle."
            )

        histories = Histories(
            ledger, tables, now, day, is_backfill=is_backfill, is_a_preview=is_a_preview
        )
        old = {asset: self._old_table(asset) for asset in tables}
        return {
            asset: Subject(
                engine=self._lake.engine,
                this=table,
                contract=asset.contract,
                asset=other,
                frozen=frozen,
                now=now,
                current=self._baseline(asset, old[asset]),
                earlier=release(asset.earlier) if asset.earlier else old[asset],
                history=partial(histories.of, asset),
                surroundings=self.marks,
            )
            for asset, table in tables.items()
        }

    def _table(
        self, asset: Asset, what: str, sql: str, fields: tuple[Field, ...], rows: int
    ) -> Readable:
        """Describe one of an asset's tables for the checks, with the asset's sensitive marks."""
        label, marks = f"{what} of {asset.name}", partial(self.marks.of_asset, asset)
        return Readable(sql=sql, label=label, fields=fields, rows=rows, marks=marks)

    def _old_table(self, asset: Asset) -> Readable | None:
        """Give the table that an asset's first release would replace, which readers know."""
        if asset.current or not (asset.has_its_models_name and self._is_our_ledger):
            return None
        if (table := table_in_the_way(self._lake, asset.node, asset.source)) is None:
            return None
        engine = self._lake.engine
        try:
            fields, sql = engine.fields(table), engine.whole(table)
            [(rows,)] = engine.rows(f"select count(*) from {sql} as t")
        except QueryError as error:
            raise LakeError(
                f"Can't compare {asset.name} with {table}, which it is to replace: "
                f"{str(error).rstrip('.')}. Make that readable, or drop it."
            ) from None
        return self._table(asset, "the old table", sql, fields, rows)

    def _baseline(self, asset: Asset, old_table: Readable | None) -> Baseline | None:
        """Give the contract and columns that readers have now, to judge breaking changes by."""
        if (run := asset.current) is None:
            return Baseline(contract=None, fields=old_table.fields) if old_table else None
        exposures = tuple(nodes.downstream_exposures(self._manifest, asset.node))
        contract = run.declared_contract
        warned = {c.name for c in run.checks if c.status == "warned" and c.kind in _DECLARED}
        if contract and warned:
            contract = promises_kept(contract, warned)
        return Baseline(contract=contract, fields=run.fields, exposures=exposures)


def judge(asset: Asset, subject: Subject, request: Request) -> Checked:
    """Run the checks. The refusals that were waived join the evidence."""
    log.info("Checking %s (%s rows)", asset.name, f"{subject.this.rows:,}")
    checked = run_checks(subject, request.waivers(asset.name))
    checks = (*checked.quality.checks, *asset.gates)
    return replace(checked, quality=Quality.of(checks, has_contract=asset.contract is not None))


def require_known_waivers(request: Request, subjects: Mapping[Asset, Subject]) -> None:
    """Raise for a waiver that names no check, which would go unnoticed until it was needed."""
    checks = {a.key: [check.name for check in plan(subject)] for a, subject in subjects.items()}
    for name in request.unknown_waivers(checks):
        known = [*chain(*checks.values()), *GATES, *SAFEGUARDS]
        known += [f"{asset}:{check}" for asset, names in checks.items() for check in names]
        advice = did_you_mean(name, known) or " `dataraft check` lists the checks by name."
        raise ConfigError(f"There is no check {name!r} to waive.{advice}")
