"""Freezing, checking and recording, inside one change to the lake."""

from __future__ import annotations

import secrets
from collections.abc import Sequence
from datetime import datetime, time, timedelta, timezone

from msgspec.structs import replace

from dataraft_dbt.checks.evidence import Quality
from dataraft_dbt.checks.runner import Checked, run_checks
from dataraft_dbt.checks.subject import Subject
from dataraft_dbt.engines.protocol import QueryError, unreadable
from dataraft_dbt.engines.storage import Candidate, Relation
from dataraft_dbt.lake.draft import Draft
from dataraft_dbt.lake.lake import log
from dataraft_dbt.lake.records import Bundle, Run, RunStatus
from dataraft_dbt.publication.admission import Admitted
from dataraft_dbt.publication.inputs import with_releases_read
from dataraft_dbt.publication.request import Request
from dataraft_dbt.publication.sensitivity import ProjectMarks
from dataraft_dbt.publication.subjects import Member, live_table, require_known_waivers, subjects


def freeze(draft: Draft, admitted: Sequence[Admitted], request: Request) -> list[Candidate]:
    if request.waive and not request.is_split:  # there, a waiver may be for another group
        shapes = [_shape(draft, one.source) for one in admitted]
        planned = _subjects(draft, admitted, shapes, request)
        require_known_waivers(request, [one.asset for one in admitted], planned)
    log.info("Freezing %s", _names(admitted))
    may_share = draft.lake.config.share_storage
    return draft.transaction.freeze(
        [(a.source, a.current.snapshot if a.current and may_share else None) for a in admitted]
    )


def check(
    draft: Draft, admitted: Sequence[Admitted], candidates: Sequence[Candidate], request: Request
) -> list[tuple[Subject, Checked]]:
    found = []
    for one, subject in zip(admitted, _subjects(draft, admitted, candidates, request), strict=True):
        log.info("Checking %s (%s rows)", one.asset, f"{subject.this.rows:,}")
        checked = run_checks(subject, request.waivers(one.asset))
        checks = (*checked.quality.checks, *one.gates)
        quality = Quality.of(checks, has_contract=subject.contract is not None)
        found.append((subject, replace(checked, quality=quality)))
    return found


def record(
    draft: Draft,
    admitted: Sequence[Admitted],
    candidates: Sequence[Candidate],
    results: Sequence[tuple[Subject, Checked]],
    request: Request,
) -> list[Run]:
    lake = draft.lake
    all_passed = not any(checked.quality.failures for _, checked in results)
    log.info("Committing %s" if all_passed else "Recording the evidence for %s", _names(admitted))
    snapshots = [draft.transaction.seal(c) if all_passed else None for c in candidates]
    bundle_id, assets = f"b{secrets.token_hex(6)}", tuple(one.asset for one in admitted)
    runs = []
    for one, candidate, snapshot, (subject, checked) in zip(
        admitted, candidates, snapshots, results, strict=True
    ):
        defined, run_id = one.defined, f"r{secrets.token_hex(6)}"
        view = Relation(
            lake.schema(defined.definition.layer), lake.engine.object_name(f"{one.asset}__{run_id}")
        )
        name = request.bundle_name or defined.model.marking.bundle
        is_alone = not request.is_bundle or (request.is_split and len(assets) == 1 and not name)
        stopped: RunStatus = "error" if checked.quality == "error" else "blocked"
        run = Run(
            id=run_id,
            status="published" if all_passed else stopped,
            recorded_at=draft.now,
            version=defined.version,
            definition=replace(defined.definition, asset=one.asset),
            source=one.source,
            provenance=with_releases_read(lake, defined),
            owner=defined.owner,
            business_date=request.business_date,
            bundle=None if is_alone else Bundle(id=bundle_id, name=name, assets=assets),
            fields=candidate.fields,
            sensitive=subject.declared_sensitive,
            rows=candidate.rows,
            verdict=checked.quality.status,
            checks=checked.quality.checks,
            snapshot=snapshot,
            view=view if all_passed else None,
            previous=draft.current(one.asset),
            is_backfill=one.is_backfill,
            figures=checked.figures if all_passed else {},
        )
        draft.add_run(run, candidate, checked.samples, request.idempotency_key)
        runs.append(run)
    return runs


def _subjects(
    draft: Draft, admitted: Sequence[Admitted], tables: Sequence[Candidate], request: Request
) -> list[Subject]:
    build = admitted[0].defined.build
    project = ProjectMarks(draft.lake, build.manifest, build.project_dir)
    members = [
        Member(
            model=one.defined.model,
            contract=one.defined.contract,
            source=one.source,
            table=table,
            state="the candidate",
            current=one.current,
            earlier=one.earlier,
            exposures=one.defined.provenance.exposures,
            project=project,
        )
        for one, table in zip(admitted, tables, strict=True)
    ]
    now = datetime.now(timezone.utc)
    if admitted[0].is_backfill and request.business_date:
        # Data about a past day is fresh if it reaches the end of that day.
        now = datetime.combine(request.business_date, time(), timezone.utc) + timedelta(days=1)
    return subjects(draft.lake, members, now)


def _shape(draft: Draft, source: Relation) -> Candidate:
    try:
        return live_table(draft.lake, draft.lake.engine.qualified(source))
    except QueryError as error:
        raise unreadable(source, error) from None


def _names(admitted: Sequence[Admitted]) -> str:
    return admitted[0].asset if len(admitted) == 1 else f"{len(admitted)} assets"
