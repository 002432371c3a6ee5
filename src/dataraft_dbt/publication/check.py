"""`check`: a contract against live relations, for development. It writes nothing."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime, timezone
from typing import Any

import msgspec
from msgspec import Struct

from dataraft_dbt.checks.evidence import Quality, Sample
from dataraft_dbt.checks.subject import Readable
from dataraft_dbt.contracts.loader import ContractLike
from dataraft_dbt.dbt.builds.build_result import BuildLike
from dataraft_dbt.dbt.builds.compiled_project import Compiled
from dataraft_dbt.dbt.project import nodes
from dataraft_dbt.display import count_of
from dataraft_dbt.errors import log
from dataraft_dbt.lake.lake import Lake, LakeLike, opened
from dataraft_dbt.publication.definition.release_definition import built_contract, contract_of
from dataraft_dbt.publication.definition.view_name import names_views
from dataraft_dbt.publication.refusals.lake_identity import locate_compiled
from dataraft_dbt.publication.refusals.preflight import Refusal, refusals_of
from dataraft_dbt.publication.refusals.view_names import refuse_any_overwrite
from dataraft_dbt.publication.request.arguments import Request
from dataraft_dbt.publication.request.asset import Asset, assets_for
from dataraft_dbt.publication.subjects.dbt_session import share_dbt_session
from dataraft_dbt.publication.subjects.examiner import Examiner, judge, require_known_waivers


class CheckReport(Struct, frozen=True, kw_only=True):
    """What `check` found in a model's live table.

    Attributes:
        asset: The name that the model would be published under.
        rows: How many rows the table has.
        quality: The verdict, with each check's result.
        samples: A few of the failing rows of each check, without sensitive columns.
        refusals: What would stop `publish` before it checked the data, such as a failed build.
    """

    asset: str
    rows: int
    quality: Quality
    samples: tuple[Sample, ...]
    refusals: tuple[Refusal, ...] = ()

    @property
    def ok(self) -> bool:
        """Whether no check would stop a publication. Refusals don't count here."""
        return not self.quality.failures

    def to_dict(self) -> dict[str, Any]:
        """Give the report as plain JSON values."""
        checks = msgspec.to_builtins(self.quality.checks)
        return {
            "asset": self.asset,
            "rows": self.rows,
            "quality": self.quality.status,
            "checks": checks,
            "refusals": msgspec.to_builtins(self.refusals),
        }

    def __str__(self) -> str:
        return "\n".join([self.findings(), *map(str, self.refusals)])

    def findings(self) -> str:
        """Word the verdict, with a line for each check that is worth a mention."""
        checks = "it has no contract" if self.quality == "unvalidated" else self.quality.tally
        rows = count_of(self.rows, "row")
        lines = [f"  {check}" for check in self.quality.worst_first if check.is_notable]
        return "\n".join([f"{self.asset}: {self.quality} ({rows}, {checks})", *lines])

    def __repr__(self) -> str:
        return f"CheckReport({self.asset!r}, quality={self.quality!r})"  # samples hold values


def check(
    lake: LakeLike,
    result: BuildLike,
    model: str,
    contract: ContractLike = None,
    *,
    waive: Mapping[str, str] | None = None,
) -> CheckReport:
    """Run a contract's checks on a model's live table, and write nothing.

    This needs dbt's manifest, but no successful build. A failed check raises nothing: see the
    report's `ok`.

    Args:
        lake: The lake, as for `publish`. None takes it from dbt's profile.
        result: A build as for `publish`, or a target folder that has a manifest.
        model: A unique id, or a name that only one node has.
        contract: As for `publish`. By default, the model's `meta.dataraft.contract`.
        waive: Check names, each with the reason to let it by.
    """
    request = Request(models={model: contract}, waive=waive or {})
    return check_models(*locate_compiled(lake, result), request)[0]


def check_models(given: LakeLike, compiled: Compiled, request: Request) -> list[CheckReport]:
    """Check each requested model's live relation, and report on each with what would refuse it."""
    manifest, project, build = compiled.manifest, compiled.project, compiled.tested_build
    assets = assets_for(manifest, request)
    with opened(given) as lake:
        if names_views(lake.config, manifest):
            refuse_any_overwrite(lake, manifest)
        dialect, examiner = lake.config.dialect, Examiner(lake, compiled)
        for asset in assets:
            if build:
                asset.contract = built_contract(asset, build, dialect)
            else:
                asset.contract = contract_of(asset, manifest, project, dialect)
        request.follow(lake.config)
        share_dbt_session(lake, compiled)
        read_live: dict[str, Refusal] = {}

        def unpublished(name: str) -> Readable | None:
            for node in manifest.relations:
                if nodes.asset_of(node).lower() == name.lower():
                    other = Asset(node)
                    other.contract = contract_of(other, manifest, project, dialect)
                    table = examiner.live(other)
                    read_live[table.label] = Refusal(
                        "no_release",
                        f"A check reads {other.name}, which has no current release. Publish it "
                        "first, or in the same bundle.",
                    )
                    return table
            return None

        tables = {asset: examiner.live(asset) for asset in assets}
        subjects = examiner.subjects(tables, datetime.now(timezone.utc), unpublished)
        require_known_waivers(request, subjects)
        refusals, reports = _refusals(lake, compiled, tables, request), []
        lake.engine.learn_dbt_models({asset.source: asset.node.config for asset in assets})
        for asset, subject in subjects.items():
            with lake.engine.working_on(asset.source):
                found = judge(asset, subject, request)
            for note in request.standing.notes(asset.name, [c.name for c in found.quality.checks]):
                log.warning("%s", note)
            read = {label for check in found.quality.checks for label in check.reads}
            refusals[asset.key] += [read_live[label] for label in read_live if label in read]
            reports.append(
                CheckReport(
                    asset=asset.name,
                    rows=subject.this.rows,
                    quality=found.quality,
                    samples=found.samples,
                    refusals=tuple(refusals[asset.key]),
                )
            )
        return reports


def _refusals(
    lake: Lake, compiled: Compiled, tables: Mapping[Asset, Readable], request: Request
) -> dict[str, list[Refusal]]:
    """Find what `publish` would refuse, by asset key. It goes by the build's own manifest."""
    build = compiled.build
    unbuilt = Refusal("not_built", "There are no results of a build of it here. Run `dbt build`.")
    found = {asset.key: [unbuilt] for asset in tables}
    if build is None:
        return found
    known = build.manifest.nodes
    twins = {
        Asset(known[asset.node.unique_id], asset.contract, asset.name): table.fields
        for asset, table in tables.items()
        if asset.node.unique_id in known
    }
    refusals = refusals_of(lake, build, twins, request)
    return found | {twin.key: refusals[twin] for twin in twins}
