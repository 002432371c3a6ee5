"""Setting tables before their checks: what each may read, and be compared with."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from datetime import datetime
from functools import cache, partial

from msgspec import Struct

from dataraft_dbt.checks.planner import plan
from dataraft_dbt.checks.subject import Baseline, Readable, Subject
from dataraft_dbt.contracts.model import GATES, Contract
from dataraft_dbt.contracts.sensitivity import Marks, without_labels
from dataraft_dbt.engines.storage import Candidate, Relation
from dataraft_dbt.errors import ConfigError, ContractError, did_you_mean
from dataraft_dbt.lake.lake import Lake
from dataraft_dbt.lake.records import Run
from dataraft_dbt.lake.sensitivity import marks_of_run
from dataraft_dbt.publication.defining import Model
from dataraft_dbt.publication.request import SAFEGUARDS, Request
from dataraft_dbt.publication.sensitivity import ProjectMarks


class Member(Struct, frozen=True, kw_only=True):
    """One of the tables that are checked together. `state` says what `table` is."""

    model: Model
    contract: Contract | None
    source: Relation
    table: Candidate
    state: str
    current: Run | None
    earlier: Run | None
    exposures: tuple[str, ...]
    project: ProjectMarks

    def baseline(self) -> Baseline | None:
        if self.current is None:
            return None
        contract, fields = self.current.declared_contract, self.current.fields
        return Baseline(contract=contract, fields=fields, exposures=self.exposures)

    def readable(self) -> Readable:
        return Readable(
            sql=self.table.sql,
            label=f"{self.state} of {self.model.asset}",
            fields=self.table.fields,
            rows=self.table.rows,
            marks=self.marks,
        )

    def declared_marks(self) -> Marks:
        is_own = self.contract is not None and self.model.item.contract is None
        marks = self.project.declared(self.model.node, has_own_contract=is_own)
        return marks | Marks.of(self.contract)

    def marks(self) -> Marks:
        marks = self.declared_marks() | self.project.inherited(self.model.node)
        marks |= self.project.recorded(self.model.asset, self.model.node.unique_id)
        return marks | marks_of_run(self.earlier) if self.earlier else marks

    def declared_sensitive(self) -> tuple[str, ...]:
        marks = self.declared_marks()
        if any(without_labels(f.type) != f.type for f in self.table.fields):  # reports show those
            marks |= self.project.inherited(self.model.node)
        return tuple(sorted({f.name.lower() for f in self.table.fields if marks.covers(f.name)}))


def subjects(
    lake: Lake,
    members: Sequence[Member],
    now: datetime,
    unpublished: Callable[[str], Readable | None] = lambda asset: None,
) -> list[Subject]:
    tables = {member.model.asset.lower(): member.readable() for member in members}
    frozen = {member.source: tables[member.model.asset.lower()] for member in members}
    pruned = lake.ledger.pruned(
        m.earlier.id for m in members if m.earlier and m.earlier is not m.current
    )

    project = members[0].project
    project.given |= {m.model.node.unique_id: Marks.of(m.contract) for m in members}

    def release(run: Run) -> Readable:
        return Readable(
            sql=None if run.id in pruned else lake.engine.readable(run.release_view),
            label=f"release {run.id} of {run.asset}",
            fields=run.fields,
            rows=run.rows,
            figures=run.figures,
            marks=partial(project.of_release, run),
        )

    @cache
    def asset(name: str) -> Readable:
        if name.lower() in tables:
            return tables[name.lower()]
        head = lake.ledger.last(asset_key=name.lower())
        if head and head.current_release:
            return release(lake.ledger.run(head.current_release))
        if found := unpublished(name):
            return found
        raise ContractError(
            f"the asset {name!r} has no current release. Publish it first, or in the same bundle."
        )

    return [
        Subject(
            engine=lake.engine,
            this=tables[member.model.asset.lower()],
            contract=member.contract,
            asset=asset,
            frozen=frozen,
            now=now,
            current=member.baseline(),
            earlier=release(member.earlier) if member.earlier else None,
            surroundings=project,
            declared_sensitive=member.declared_sensitive(),
        )
        for member in members
    ]


def live_table(lake: Lake, sql: str, rows: int = 0) -> Candidate:
    """A live relation in the shape of a candidate, for what is never published."""
    fields = lake.engine.describe(f"select * from {sql} as t")
    return Candidate(id="", sql=sql, fields=fields, rows=rows)


def require_known_waivers(
    request: Request, assets: Sequence[str], checked: Sequence[Subject]
) -> None:
    """A misspelt waiver would otherwise go unnoticed until the day that it is needed."""
    known = set()
    for asset, subject in zip(assets, checked, strict=True):
        names = [*(check.name for check in plan(subject)), *GATES, *SAFEGUARDS]
        known |= {*names, *(f"{asset.lower()}:{name}" for name in names)}
    for name in request.waive:
        asset, colon, check = name.partition(":")
        if name not in known and f"{asset.lower()}{colon}{check}" not in known:
            advice = did_you_mean(name, known) or " `dataraft check` lists the checks by name."
            raise ConfigError(f"There is no check {name!r} to waive.{advice}")
