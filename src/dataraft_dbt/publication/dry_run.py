"""`check`: a contract against live relations, for development. It writes nothing."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from datetime import datetime, timezone
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from dataraft_dbt.checks.evidence import Quality, Sample
from dataraft_dbt.checks.runner import run_checks
from dataraft_dbt.checks.subject import Readable
from dataraft_dbt.contracts.model import Contract
from dataraft_dbt.dbt import nodes
from dataraft_dbt.dbt.artifacts import load_build
from dataraft_dbt.dbt.compiled import Compiled, compiled_in
from dataraft_dbt.dbt.manifest import Manifest
from dataraft_dbt.dbt.profiles import target_name
from dataraft_dbt.dbt.project import absolute, find_project
from dataraft_dbt.engines.protocol import QueryError
from dataraft_dbt.errors import LakeError, PublicationRefused
from dataraft_dbt.lake.config import LakeConfig
from dataraft_dbt.lake.lake import Lake, log, opened
from dataraft_dbt.publication.dbt_session import reach_sources
from dataraft_dbt.publication.defining import Model, built_contract, contract_of, resolve_models
from dataraft_dbt.publication.request import Item, Request
from dataraft_dbt.publication.sensitivity import ProjectMarks
from dataraft_dbt.publication.subjects import Member, live_table, require_known_waivers, subjects
from dataraft_dbt.publication.whereabouts import settings_given, with_project_settings


class CheckReport(Struct, frozen=True, kw_only=True):
    """What a publication of the live relation would find now."""

    asset: str
    rows: int
    quality: Quality
    samples: tuple[Sample, ...]

    @property
    def ok(self) -> bool:
        return not self.quality.failures

    def to_dict(self) -> dict[str, Any]:
        checks = msgspec.to_builtins(self.quality.checks)
        return {
            "asset": self.asset,
            "rows": self.rows,
            "quality": self.quality.status,
            "checks": checks,
        }

    def __str__(self) -> str:
        checks = "it has no contract" if self.quality == "unvalidated" else self.quality.tally
        lines = [f"  {check}" for check in self.quality.worst_first if check.is_notable]
        return "\n".join([f"{self.asset}: {self.quality} ({self.rows:,} rows, {checks})", *lines])

    def __repr__(self) -> str:
        return f"CheckReport({self.asset!r}, quality={self.quality!r})"  # samples hold values


def check(
    lake: Any,
    result: Any,
    model: str,
    contract: Any = None,
    *,
    waive: Mapping[str, str] | None = None,
) -> CheckReport:
    """Check a model's live relation. This needs a manifest, but no green build and no ledger."""
    return check_models(*lake_and_project(lake, result), [Item(model, contract)], waive)[0]


def lake_and_project(given: Any, result: Any) -> tuple[Any, Compiled]:
    """The lake with the settings of its dbt target, and the manifest for that target."""
    config = settings_given(given)
    if not isinstance(result, str | Path):
        build = load_build(result)
        if config and config.target and build.target_path:
            target_name(build.project_dir, build=build, target=config.target)  # refuses another
        return with_project_settings(given, build)[0], Compiled.of(build)
    folder = absolute(result)
    project = find_project(folder)
    if config or (project is None and given is not None):
        return given, compiled_in(folder, project, config.target if config else None)
    settings = partial(LakeConfig.from_project, project, location=given, target_path=folder)
    target = settings().target
    compiled = compiled_in(folder, project, target)
    return settings(target=target, build=compiled.build), compiled


def check_models(
    given: Any, compiled: Compiled, items: Iterable[Item], waive: Mapping[str, str] | None = None
) -> list[CheckReport]:
    request = Request(list(items), waive=waive)
    manifest, project, build = compiled.manifest, compiled.project, compiled.tested_build
    models = resolve_models(manifest, request.items)
    with opened(given) as lake:
        dialect = lake.config.dialect
        contracts = [
            built_contract(build, model, lake.config)
            if build and model.is_checked_as_in_dbt
            else contract_of(model, manifest, project, dialect)
            for model in models
        ]
        reach_sources(lake, compiled)
        marks = ProjectMarks(lake, manifest, project)

        def unpublished(asset: str) -> Readable | None:
            for node in chain.from_iterable(manifest.relations_by_name.values()):
                if nodes.asset_of(node).lower() == asset.lower():
                    [other] = resolve_models(manifest, [Item(node.unique_id)])
                    contract = contract_of(other, manifest, project, dialect)
                    return live_member(lake, manifest, other, contract, marks).readable()
            return None

        members = [
            live_member(lake, manifest, m, c, marks) for m, c in zip(models, contracts, strict=True)
        ]
        checked = subjects(lake, members, datetime.now(timezone.utc), unpublished)
        require_known_waivers(request, [model.asset for model in models], checked)
        reports = []
        for model, subject in zip(models, checked, strict=True):
            log.info("Checking %s (%s rows)", model.asset, f"{subject.this.rows:,}")
            found = run_checks(subject, request.waivers(model.asset))
            reports.append(
                CheckReport(
                    asset=model.asset,
                    rows=subject.this.rows,
                    quality=found.quality,
                    samples=found.samples,
                )
            )
        return reports


def live_member(
    lake: Lake, manifest: Manifest, model: Model, contract: Contract | None, marks: ProjectMarks
) -> Member:
    if model.node.is_ephemeral:
        raise PublicationRefused(
            "ephemeral", f"{model.node.unique_id} is ephemeral. Materialize it to check it."
        )
    source = lake.engine.locate(model.built)
    try:
        sql = lake.engine.as_it_reads(source)
        [(rows,)] = lake.engine.rows(f"select count(*) from {sql} as t")
    except QueryError as error:
        raise LakeError(
            f"Can't read {source}: {str(error).rstrip('.')}. "
            f"Run `dbt run --select {nodes.selector_for(model.node)}` first."
        ) from None
    head = lake.ledger.last(asset_key=model.asset.lower())
    current = lake.ledger.run(head.current_release) if head and head.current_release else None
    return Member(
        model=model,
        contract=contract,
        source=source,
        table=live_table(lake, sql, rows),
        state="the live relation",
        current=current,
        earlier=current,
        exposures=tuple(nodes.downstream_exposures(manifest, model.node)),
        project=marks,
    )
