"""One group of assets, inside one change to the lake: admit, freeze, check, record."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Sequence
from functools import cache, cached_property, partial

from msgspec.structs import replace

from dataraft_dbt.checks.runner import Checked
from dataraft_dbt.checks.side_by_side import check_each
from dataraft_dbt.checks.subject import Readable, SharedRows, Subject
from dataraft_dbt.dbt.builds.build_result import BuildResult
from dataraft_dbt.dbt.builds.compiled_project import Compiled
from dataraft_dbt.dbt.gate.node_provenance import with_verdicts
from dataraft_dbt.engines.abilities import SharesRows
from dataraft_dbt.engines.fingerprint import Fingerprint
from dataraft_dbt.engines.names import release_view_name
from dataraft_dbt.engines.relations import Comments, Relation
from dataraft_dbt.errors import log, no_incident
from dataraft_dbt.lake.lake import Lake
from dataraft_dbt.ledger.entries import RunStatus
from dataraft_dbt.ledger.records import Bundle, Run
from dataraft_dbt.ledger.revision import Revision
from dataraft_dbt.publication.definition.source_releases import stable_views, with_releases_read
from dataraft_dbt.publication.refusals.ledger_state import judged_at
from dataraft_dbt.publication.refusals.sequence import refuse_unfit_assets
from dataraft_dbt.publication.request.arguments import Request
from dataraft_dbt.publication.request.asset import Asset, DefinedAsset
from dataraft_dbt.publication.subjects.examiner import Examiner, judge, require_known_waivers
from dataraft_dbt.store import sharing
from dataraft_dbt.store.committer import Candidate


class Attempt:
    """One try at publishing a group of assets in one change. It is redone if it loses a race."""

    def __init__(
        self,
        lake: Lake,
        revision: Revision,
        build: BuildResult,
        request: Request,
        assets: Sequence[DefinedAsset],
    ) -> None:
        self._lake, self._revision, self._build = lake, revision, build
        self._request, self._assets = request, assets
        self._examiner = Examiner(lake, Compiled.of(build))
        self._names = assets[0].name if len(assets) == 1 else f"{len(assets)} assets"
        self._stable_views = cache(partial(stable_views, lake))
        self._is_backfill = False
        self._candidates: dict[Asset, Candidate] = {}
        self._checked: dict[Asset, Checked] = {}

    def run(self) -> list[Run]:
        """Add a run of each asset to the revision, whether it passed or not, and give the runs."""
        self._is_backfill = refuse_unfit_assets(
            self._lake, self._build, self._revision.standing, self._assets, self._request
        )
        self._freeze()
        self._check()
        return self._record()

    def _freeze(self) -> None:
        """Copy each asset's live relation into a candidate, all from one state."""
        if self._request.waive and not self._request.is_split:  # or it may be for another group
            subjects = self._subjects(self._examiner.shape)
            with no_incident():
                require_known_waivers(self._request, subjects)
        log.info("Freezing %s", self._names)
        may_share = self._lake.config.share_storage
        sources = [
            (asset.source, asset.current.snapshot if asset.current and may_share else None)
            for asset in self._assets
        ]
        self._lake.engine.learn_dbt_models({a.source: a.node.config for a in self._assets})
        frozen = self._revision.committer.freeze(sources)
        self._candidates = dict(zip(self._assets, frozen, strict=True))

    def _check(self) -> None:
        """Run each asset's checks on its candidate."""
        engine = self._lake.engine
        fingerprint = cache(engine.fingerprint) if isinstance(engine, SharesRows) else lambda: None

        def check(asset: Asset, subject: Subject) -> Checked:
            candidate = self._candidates[asset]
            shared = _shared_rows(asset, candidate, fingerprint)
            subject = replace(subject, shared=shared, digesting=candidate.digesting)
            return judge(asset, subject, self._request)

        self._checked = check_each(engine, self._subjects(self._readable), check)

    def _readable(self, asset: Asset) -> Readable:
        """Describe an asset's candidate as a table for the checks to read."""
        return self._examiner.candidate(asset, self._candidates[asset])

    def _record(self) -> list[Run]:
        """Add each asset's run to the revision. All are published, or none is."""
        request, assets = self._request, self._assets
        passed = not any(self._checked[asset].quality.failures for asset in assets)
        log.info("Committing %s" if passed else "Recording the evidence for %s", self._names)
        if passed:
            stored = self._revision.committer.stored_once(list(self._candidates.values()))
            self._candidates = dict(zip(self._candidates, stored, strict=True))
        bundle_id, members = f"b{secrets.token_hex(6)}", tuple(asset.name for asset in assets)
        runs = []
        self._revision.drop_candidates(members)
        for asset in assets:
            name = request.bundle_name or asset.marking.bundle
            is_alone = not request.is_bundle or (request.is_split and len(assets) == 1 and not name)
            bundle = None if is_alone else Bundle(id=bundle_id, name=name, assets=members)
            if passed and not self._is_backfill:
                self._name_view(asset)
            runs.append(run := self._marker(asset, bundle, passed))
            self._revision.add_run(
                run, self._candidates[asset], self._checked[asset].samples, request.idempotency_key
            )
        return runs

    def _name_view(self, asset: DefinedAsset) -> None:
        """Record the name of an asset's stable view, if it is new or ends an adoption."""
        assert asset.view is not None
        if asset.adopted or asset.view != self._revision.standing.view_of(asset.name):
            self._revision.name_view(asset.name, asset.view, asset.kept_table)

    def _marker(self, asset: DefinedAsset, bundle: Bundle | None, passed: bool) -> Run:
        """Put together the marker of one asset's run."""
        candidate, checked = self._candidates[asset], self._checked[asset]
        lake, run_id, quality = self._lake, f"r{secrets.token_hex(6)}", checked.quality
        view = lake.engine.dialect.object_name(release_view_name(asset.name, run_id))
        stopped: RunStatus = "error" if quality == "error" else "blocked"
        fields, is_kept = candidate.snapshot.fields, not passed and self._is_culprit(asset)
        provenance = with_releases_read(lake, self._build, asset, self._stable_views)
        provenance = with_verdicts(provenance, quality.dbt_statuses)
        named = self._revision.standing.named.get(asset.key)
        return Run(
            id=run_id,
            status="published" if passed else stopped,
            recorded_at=self._revision.now,
            version=asset.version,
            definition=replace(asset.definition, asset=asset.name),
            source=asset.source,
            provenance=replace(provenance, warnings=(*provenance.warnings, *candidate.notes)),
            lineage=asset.current.delta_to(provenance) if asset.current else None,
            owner=asset.owner(self._build.manifest),
            business_date=self._request.business_date,
            bundle=bundle,
            fields=fields,
            sensitive=self._examiner.marks.to_record(asset, fields, bool(checked.samples)),
            rows=candidate.snapshot.rows,
            verdict=quality.status,
            checks=quality.checks,
            snapshot=self._revision.committer.seal(candidate) if passed else None,
            view=Relation(lake.schema(asset.definition.layer), view) if passed else None,
            previous=self._revision.current(asset.name),
            is_backfill=self._is_backfill,
            comments=asset.comments(fields) if passed else Comments(),
            grants=asset.grantees,
            figures=checked.figures,
            shared_rows=candidate.shared,
            proofs=checked.proofs if passed else (),
            candidate=candidate.as_kept() if is_kept else None,
            withheld=tuple(sorted(self._readable(asset).sensitive)) if is_kept else (),
            stable_view=named.view if named else None,
            kept_table=asset.kept_table,
        )

    def _is_culprit(self, asset: DefinedAsset) -> bool:
        """Say whether a check of the asset, or one that read it, failed. Its rows are then kept."""
        label = self._readable(asset).label
        return bool(self._checked[asset].quality.failures) or label in self._read_by_failures

    @cached_property
    def _read_by_failures(self) -> set[str]:
        """The labels of the tables that any check with failing rows read."""
        checks = (check for asset in self._assets for check in self._checked[asset].quality.checks)
        return {label for check in checks if check.failed_rows for label in check.reads}

    def _subjects(self, table_of: Callable[[Asset], Readable]) -> dict[Asset, Subject]:
        """Make each asset's `Subject`, on the table that `table_of` gives for it."""
        now = judged_at(self._request, self._is_backfill)
        tables: dict[Asset, Readable] = {asset: table_of(asset) for asset in self._assets}
        day = self._request.business_date
        return self._examiner.subjects(tables, now, day=day, is_backfill=self._is_backfill)


def _shared_rows(
    asset: Asset, candidate: Candidate, fingerprint: Callable[[], Fingerprint | None]
) -> SharedRows | None:
    """Give the rows and proofs that the checks may carry over.

    Gives None where that saves nothing: for a small table, or one whose digest scans all its rows.
    """
    if candidate.snapshot.rows < sharing.MIN_ROWS or candidate.digesting:
        return None
    return SharedRows(
        rows=candidate.shared,
        proofs=frozenset(asset.current.proofs if asset.current else ()),
        others=candidate.new_rows,
        constant_columns=candidate.snapshot.constant_columns,
        fingerprint=fingerprint,
    )
