"""`check_against`: this build, judged beside another target's releases. It writes nothing."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from copy import copy
from datetime import date, datetime, timezone
from functools import cache, partial

from msgspec.structs import replace

from dataraft_dbt.changes import other_target
from dataraft_dbt.changes.changed_values import changed_values, untraced
from dataraft_dbt.changes.inherited_failures import Judged, inherited_failures
from dataraft_dbt.changes.preview import (
    PASSING,
    VERDICTS,
    AssetPreview,
    Preview,
    ProductionState,
    Verdict,
)
from dataraft_dbt.changes.release_diff import Diff, changes_since
from dataraft_dbt.changes.row_keys import Claims, count_by_found_key
from dataraft_dbt.changes.setbacks import setbacks_in
from dataraft_dbt.checks.evidence import Quality
from dataraft_dbt.checks.runner import Checked, run_checks
from dataraft_dbt.checks.subject import Readable, Subject
from dataraft_dbt.contracts.loader import ContractLike
from dataraft_dbt.contracts.sensitivity import EVERY_COLUMN, Marks
from dataraft_dbt.dbt.builds.build_result import BuildLike, BuildResult
from dataraft_dbt.dbt.builds.code_version import code_index
from dataraft_dbt.dbt.builds.compiled_project import Compiled
from dataraft_dbt.dbt.gate.refusals import admit_artifacts
from dataraft_dbt.dbt.gate.timeline import BUILT, timeline_of
from dataraft_dbt.dbt.project import nodes
from dataraft_dbt.display import some_of
from dataraft_dbt.engines.abilities import LocalDatabase
from dataraft_dbt.engines.relations import Relation, View
from dataraft_dbt.errors import ConfigError, LakeError, LakeMissing, log
from dataraft_dbt.lake.arguments import as_date, require_booleans
from dataraft_dbt.lake.lake import Lake, LakeHandle, LakeLike, opened
from dataraft_dbt.lake.locate import LakeConfig, locate
from dataraft_dbt.ledger.records import Run
from dataraft_dbt.publication.api import build_for, named_models
from dataraft_dbt.publication.outcome import waivers_of_no_asset
from dataraft_dbt.publication.refusals.groups import groups_of
from dataraft_dbt.publication.refusals.lake_identity import require_built_here
from dataraft_dbt.publication.refusals.ledger_state import judged_at
from dataraft_dbt.publication.refusals.preflight import Preflight
from dataraft_dbt.publication.request.arguments import Request
from dataraft_dbt.publication.request.asset import Asset, DefinedAsset, assets_for
from dataraft_dbt.publication.request.model_selection import marked_models
from dataraft_dbt.publication.subjects.dbt_session import share_dbt_session
from dataraft_dbt.publication.subjects.examiner import Examiner, judge, require_known_waivers
from dataraft_dbt.publication.subjects.histories import Histories
from dataraft_dbt.releases.leeway import Leeway
from dataraft_dbt.releases.lookup import require_parts
from dataraft_dbt.releases.row_diff import Comparison

_OF_PRODUCTION = "the hold is production's, and not the change's"
_THEIR_TABLE = "production's dbt table"


def check_against(
    lake: LakeLike,
    result: BuildLike,
    against: str | LakeConfig,
    models: Mapping[str, ContractLike] | Iterable[str] | None = None,
    *,
    select: str | Sequence[str] | None = None,
    ignore: str | Sequence[str] | None = None,
    tolerance: float | str | None = None,
    rows: bool = False,
    code_version: str | None = None,
    version: str | None = None,
    layer: str | None = None,
    business_date: date | str | None = None,
    backfill: bool = False,
    waive: Mapping[str, str] | None = None,
    partial: bool | None = None,
) -> Preview:
    """Preview what publishing a build would do to another dbt target, such as production.

    It checks the build's tables, and compares them with that target's current releases. Nothing is
    written.

    Args:
        lake: The database that the build wrote to. None takes it from the dbt profile.
        result: The build to judge.
        against: The other dbt target's name, or the settings of its lake.
        models: The models to check, or a mapping of each to its contract. By default, the marked
            models that were built, or whose contract has changed.
        ignore: Columns to leave out when rows are compared.
        tolerance: The share, such as `"0.1%"`, by which two floats may differ and count as equal.
        rows: Add samples of the failing rows, and of the values that changed.

    The other arguments are those of `publish_bundle`.
    """
    require_booleans({"rows": rows})
    named, leeway = named_models(models, select), Leeway.of(ignore, tolerance)
    build = build_for(lake, result)
    admit_artifacts(build)
    if not isinstance(lake, Lake | LakeHandle):
        lake = locate(lake, build, write=False)
    if isinstance(against, str):
        against = LakeConfig.from_project(
            build.project_dir, target=against, profiles_dir=build.profiles_dir, write=False
        )
    if not isinstance(against, LakeConfig):
        raise ConfigError("`against` must be a dbt target's name, or a `LakeConfig`.")
    against = locate(against, write=False)
    request = Request(
        models=named,
        is_bundle=True,
        code_version=code_version,
        version=version,
        layer=layer,
        business_date=as_date(business_date),
        backfill=backfill,
        waive=waive or {},
        partial=partial,
    )
    request.follow(against)
    with ExitStack() as stack:
        try:
            ours = stack.enter_context(opened(lake))
        except LakeMissing:
            if build.results:
                raise
            # dbt makes no file if it has nothing to do, and then only releases are checked.
            ours = stack.enter_context(opened(against))
        share_dbt_session(ours, Compiled.of(build))
        assert against.location is not None
        location = against.location
        if isinstance(ours.engine, LocalDatabase):
            location = stack.enter_context(ours.engine.attach(location))
        theirs = stack.enter_context(opened(replace(against, location=location)))
        theirs.config = against
        return _Trial(stack, ours, theirs, build, request, leeway, rows).run(select)


def _is_one_target(ours: Lake, theirs: Lake, build: BuildResult) -> bool:
    """Say whether the build is the compared target's own. Two targets may share even a ledger."""
    here, there = ((lake.engine.label, lake.config.namespace) for lake in (ours, theirs))
    return here == there and theirs.config.target in (None, ours.config.target or build.target)


class _Trial:
    """One `check_against`. It checks the build's tables in `ours`, by the ledger in `theirs`."""

    def __init__(
        self,
        stack: ExitStack,
        ours: Lake,
        theirs: Lake,
        build: BuildResult,
        request: Request,
        leeway: Leeway,
        with_values: bool,
    ) -> None:
        self._ours, self._theirs, self._build, self._request = ours, theirs, build, request
        self._with_values, self._timeline = with_values, timeline_of(build)
        self._stack, self._leeway = stack, leeway
        self._name = theirs.config.target or theirs.engine.label
        self._is_own = bool(build.results) and _is_one_target(ours, theirs, build)
        currents = theirs.ledger.runs(entry.run for entry in theirs.ledger.currents())
        self._releases = {run.asset.lower(): run for run in currents.values()}
        self._setbacks = {} if self._is_own else setbacks_in(theirs.ledger)
        if not self._is_own:  # so that a rollback's hold hides no refusal that the change earns
            request = replace(request, waive={"rolled_back": _OF_PRODUCTION, **request.waive})
        self._preflight, self._notes = Preflight(theirs, build, request), list[str]()

        @cache
        def readable(view: View) -> str:
            return stack.enter_context(ours.engine.reading_from(theirs.engine, view))

        self._examiner = Examiner(ours, Compiled.of(build), theirs, readable)

    def run(self, select: str | Sequence[str] | None) -> Preview:
        """Choose, define and check the assets, and give the preview of each."""
        build, preflight = self._build, self._preflight
        built, unbuilt = self._choose(select)
        assets = [*built, *unbuilt]
        if build.results:
            require_built_here(self._ours, build, built, self._request)
        preflight.ask_gate(built, unbuilt)
        defined = preflight.define([*built, *(a for a in unbuilt if not self._is_faulty(a))])
        if self._is_own:
            preflight.ask_bundles(assets)
        assets, unbuilt = ([defined.get(a, a) for a in some] for some in (assets, unbuilt))
        subjects = self._subjects(list(defined.values()), unbuilt)
        if len(subjects) == len(assets):
            require_known_waivers(self._request, subjects)
        if self._releases:  # any asset may have the column, as one command serves every change
            tables: list[Run | Readable] = [
                *self._releases.values(),
                *(one.this for one in subjects.values()),
            ]
            self._leeway.require_known({f.name for t in tables for f in t.fields}, "any asset")
        theirs = self._production_subjects(subjects, unbuilt)
        engine, found = self._ours.engine, {}
        engine.learn_dbt_models({asset.source: asset.node.config for asset in subjects})
        for a in assets:
            with engine.working_on(a.source if a in subjects else None):
                found[a] = self._preview(a, subjects.get(a), theirs.get(a), a not in unbuilt)
        for group in groups_of(build, assets, self._request):
            failing = tuple(a.name for a in group if found[a].verdict not in PASSING)
            stopped = failing or tuple(a.name for a in group if found[a].verdict == "waiting")
            verdict: Verdict = "held" if failing else "waiting"
            for asset in (a for a in group if stopped and a.name not in stopped):
                found[asset] = replace(found[asset], verdict=verdict, held_with=stopped)
        if not self._releases:
            self._notes.append(f"{self._name} has no releases in {self._theirs.engine.label}.")
        self._notes += waivers_of_no_asset(self._theirs, build, self._request)
        self._notes += other_target.left_behind(build.manifest, self._releases, assets)
        ranked = sorted(found.values(), key=lambda one: list(VERDICTS).index(one.verdict))
        return Preview(
            against=self._name,
            assets={one.asset: one for one in ranked},
            notes=tuple(self._notes),
            refusals=() if assets else tuple(preflight.of_the_build),
            is_partial=self._request.is_split,
        )

    def _choose(self, select: str | Sequence[str] | None) -> tuple[list[Asset], list[Asset]]:
        """Choose the assets to check: on a table of this build, and on their current release."""
        build, request = self._build, self._request
        is_open = not request.models and select is None and not self._is_own
        if is_open:
            request.models = dict.fromkeys(n.unique_id for n in nodes.marked_nodes(build.manifest))
            self._note_unmarked()
        elif not request.models:
            request.models = dict.fromkeys(marked_models(self._ours, build, select, None, None))
        built, unbuilt, unknown, outdated = [], [], [], []
        for asset in assets_for(build.manifest, request):
            made, release = self._timeline.last(asset.node.unique_id), self._releases.get(asset.key)
            has_run = made and made.invocation.command != "clone"
            if self._is_own or has_run or self._timeline.culprits(asset.node):
                built.append(asset)
            elif release is None and is_open:
                unknown.append(asset.name)
            elif release is None:
                built.append(asset)  # which the gate refuses
            else:
                if code_index(build).upstream(asset.node) != release.provenance.upstream:
                    outdated.append(asset.name)
                with self._preflight.noting(asset):
                    dialect = self._theirs.config.dialect
                    asset.given_contract = other_target.unbuilt_contract(asset, build, dialect)
                    setback = self._setbacks.get(asset.key)
                    if is_open and not all(
                        other_target.has_other_contract(run, asset.given_contract)
                        for run in ([release, setback.run] if setback else [release])
                    ):
                        continue
                unbuilt.append(asset)
        if unknown:
            self._notes.append(f"Not checked, as neither built nor released: {some_of(unknown)}.")
        if outdated:
            self._notes.append(f"Not built, though released from other code: {some_of(outdated)}.")
        return built, unbuilt

    def _note_unmarked(self) -> None:
        """Note the built, released models that aren't marked: a job may publish them by name."""
        if not (marked := self._request.models):
            raise ConfigError("No model is marked with `meta.dataraft`. Name the models to check.")
        released = {run.definition.node for run in self._releases.values()}
        if missed := sorted(filter(self._timeline.last, released - marked.keys())):
            self._notes.append(f"Built and released, but not marked or checked: {some_of(missed)}.")

    def _is_faulty(self, asset: Asset) -> bool:
        """Say whether anything refuses the asset itself, beyond a failure of the whole build."""
        return any(one.reason != "build_failed" for one in self._preflight.refusals[asset])

    def _subjects(
        self, assets: Sequence[DefinedAsset], unbuilt: Sequence[Asset]
    ) -> dict[Asset, Subject]:
        """Collect the ledger's refusals, and give a subject for each asset with rows to check."""
        tables: dict[Asset, Readable] = {}
        examiner = self._examiner
        for asset in assets:
            asset.current = asset.earlier = self._releases.get(asset.key)
            asset.source = Relation("", asset.name)  # until a live relation is found for it
            made = self._timeline.last(asset.node.unique_id)
            if asset.current:
                require_parts(self._theirs.store, [asset.current])
            if asset.current and asset in unbuilt:
                release = examiner.release(asset.current)
                tables[asset] = replace(release, marks=lambda a=asset: examiner.marks.of_asset(a))
            elif made and made.status in BUILT and not self._timeline.flaw(made.invocation):
                with self._preflight.noting(asset):
                    tables[asset] = examiner.live(asset)
        here = {asset: asset.source for asset in assets}
        if self._is_own:
            self._preflight.ask_lake([asset for asset in assets if asset in tables])
        else:
            configs = self._theirs.config, self._ours.config
            places, notes = other_target.places_on(*configs, self._build, assets)
            self._notes += notes
            for asset in assets:  # as that target's next build will have them
                asset.source = places[asset]
                asset.provenance = replace(asset.provenance, built_at=datetime.now(timezone.utc))
            self._preflight.ask_lake(assets)
        for asset in assets:
            asset.source = here[asset]
            if asset in tables:
                self._preflight.ask_dependents(asset, tables[asset].fields)
        day, is_backfill = self._request.business_date, self._preflight.is_backfill
        now = judged_at(self._request, is_backfill)
        return examiner.subjects(
            tables, now, day=day, is_backfill=is_backfill, is_a_preview=not self._is_own
        )

    def _production_subjects(
        self, subjects: Mapping[Asset, Subject], unbuilt: Sequence[Asset]
    ) -> dict[Asset, Subject]:
        """Give production's dbt table, under its last contract, for each asset with a setback."""
        runs = {a: self._setbacks[a.key].run for a in subjects if a.key in self._setbacks}
        tables = {
            asset: table
            for asset, run in runs.items()
            if (table := subjects[asset].this if asset in unbuilt else self._read(asset, run))
        }
        if not tables:
            return {}
        now, day = subjects[next(iter(tables))].now, self._request.business_date
        is_backfill = self._preflight.is_backfill
        found = self._examiner.subjects(
            tables, now, day=day, is_backfill=is_backfill, is_a_preview=True
        )
        for asset, subject in found.items():
            # The stored contract lacks the code of Python checks, so ours serves if it is the same.
            if other_target.has_other_contract(runs[asset], asset.contract):
                there = copy(asset)
                there.contract = runs[asset].declared_contract
                past = Histories(
                    self._theirs.ledger,
                    [there],
                    now,
                    day,
                    is_backfill=is_backfill,
                    is_a_preview=True,
                )
                history = partial(past.of, there)
                found[asset] = replace(subject, contract=there.contract, history=history)
        return found

    def _read(self, asset: Asset, last: Run) -> Readable | None:
        """Give production's dbt table, unless it is out of reach or is this build's own."""
        engine, theirs = self._ours.engine, self._theirs.engine
        if engine.qualified(asset.source).lower() == theirs.qualified(last.source).lower():
            return None
        try:
            sql = self._stack.enter_context(engine.reading_table_from(theirs, last.source))
            [(rows,)] = engine.rows(f"select count(*) from {sql} as t")
            fields = engine.describe(f"select * from {sql} as t")
        except LakeError:
            return None
        project, release = self._examiner.marks, self._releases.get(asset.key, last)

        def marks() -> Marks:
            return project.of_release(last) | project.of_release(release)

        return Readable(sql=sql, label=_THEIR_TABLE, fields=fields, rows=rows, marks=marks)

    def _preview(
        self, asset: Asset, subject: Subject | None, theirs: Subject | None, is_built: bool
    ) -> AssetPreview:
        """Check one asset, and put together its preview. `theirs` is its state in production."""
        release, setback = self._releases.get(asset.key), self._setbacks.get(asset.key)
        holds = [gate.detail for gate in asset.gates if gate.waiver == _OF_PRODUCTION]
        asset.gates = tuple(gate for gate in asset.gates if gate.waiver != _OF_PRODUCTION)
        notes = [setback.cause] if setback else []
        notes += [f"{fact}. Production's job must waive `rolled_back`" for fact in holds]
        if setback and subject and not theirs:
            notes.append(
                f"its dbt table, {setback.run.source}, can't be read apart from this build's, so "
                "every failure and difference counts as the change's"
            )
        found = AssetPreview(
            asset=asset.name,
            verdict="refused",
            refusals=tuple(self._preflight.refusals[asset]),
            is_built=is_built,
            released_rows=release.rows if release else None,
            exposures=tuple(nodes.downstream_exposures(self._build.manifest, asset.node)),
            production=ProductionState(notes=tuple(notes)) if notes else None,
        )
        if subject is None or not isinstance(asset, DefinedAsset):
            return found
        checked = judge(asset, subject, self._request)
        quality, earlier = checked.quality, subject.earlier
        self._notes += self._request.standing.notes(asset.name, [c.name for c in quality.checks])
        claims, diff = Claims(asset.contract, asset.provenance, quality.checks), None
        if setback and theirs:
            # The last run describes that table, but its checks prove nothing of these rows.
            last = replace(setback.run, id=_THEIR_TABLE, fields=theirs.this.fields, checks=())
            diff = self._diff(last, theirs.this, subject.this, claims, is_built)
            state = ProductionState(
                notes=tuple(notes),
                failures=self._inherited(asset, subject, checked, theirs, diff),
                rows=theirs.this.rows if is_built else None,
                diff=self._unreleased(release, last, theirs.this, claims)
                if release and is_built
                else None,
            )
            found = replace(found, production=state)
        elif release:
            old = self._examiner.release(release)
            diff = self._diff(release, old, subject.this, claims, is_built)
        return replace(
            found,
            verdict=_verdict(found, quality, is_held=bool(holds)),
            quality=quality,
            rows=subject.this.rows,
            drift=tuple(c.name for c in quality.checks if earlier and earlier.label in c.reads),
            diff=diff,
            samples=checked.samples if self._with_values else (),
        )

    def _inherited(
        self, asset: DefinedAsset, ours: Subject, checked: Checked, theirs: Subject, diff: Diff
    ) -> tuple[str, ...]:
        """Name the build's failures that production has without it. `diff` is between the two."""
        if not checked.quality.failures:
            return ()
        log.info("Checking %s of %s", _THEIR_TABLE, asset.name)

        def judged(subject: Subject, checked: Checked) -> Judged:
            release, fields = self._releases.get(asset.key), subject.this.fields
            changes = release and changes_since(
                release, "", fields, subject.contract, asset.provenance, Marks()
            )
            return Judged(subject, checked, changes.contract.breaking if changes else ())

        before = judged(theirs, run_checks(theirs, self._request.waivers(asset.name)))
        names = inherited_failures(
            judged(ours, checked), before, diff.rows.key if diff.rows else ()
        )
        # A stored contract doesn't say which of dbt's declarations only warned.
        warned = {check.name for check in self._setbacks[asset.key].run.quality.warnings}
        return tuple(name for name in names if name not in warned)

    def _unreleased(self, release: Run, last: Run, table: Readable, ours: Claims) -> Diff:
        """Compare production's dbt table with its current release, without any values."""
        old = self._examiner.release(release)
        marks, claims = old.marks() | table.marks(), Claims.of(last)
        keys = (*last.provenance.keys, *ours.provenance.keys)  # a marker may list none
        claims = replace(claims, provenance=replace(last.provenance, keys=keys))
        found = changes_since(
            release, last.id, table.fields, claims.contract, last.provenance, marks
        )
        both = Comparison(self._ours.engine, old, table, self._leeway)
        return replace(found, rows=count_by_found_key(both, Claims.of(release), claims))

    def _diff(
        self, before: Run, old: Readable, this: Readable, claims: Claims, is_built: bool
    ) -> Diff:
        """Compare an asset's table in this build with the table `old`, which `before` describes."""
        project = self._examiner.marks
        marks = this.marks() | old.marks()
        found = changes_since(
            before, "this build", this.fields, claims.contract, claims.provenance, marks
        )
        if not self._is_own:  # the SQL names each target's own tables
            found = replace(found, compiled_sql_changed=False)
        if not is_built:
            return found
        log.info("Comparing the rows of %s", before.asset)
        both = Comparison(self._ours.engine, old, this, self._leeway)
        counts = count_by_found_key(both, Claims.of(before), claims)
        if not self._with_values:
            return replace(found, rows=counts)
        hidden = marks | untraced(project, self._build, before)
        if before.id == _THEIR_TABLE and project.reach(before):  # any code may have built it since
            hidden = EVERY_COLUMN
        return replace(found, rows=counts, samples=changed_values(both, counts, hidden, marks))


def _verdict(found: AssetPreview, quality: Quality, *, is_held: bool) -> Verdict:
    """Give an asset's own verdict. `is_held` says that a rollback holds it in production."""
    inherited = found.production.failures if found.production else ()
    if found.refusals:
        return "refused"
    if any(check.name not in inherited for check in quality.failures):
        return "error" if quality == "error" else "blocked"
    return "waiting" if inherited or is_held else "published"
