"""A night that fails before dbt says what it built, as a parse error does.

The assets that missed their release are then those that the ledger has of the same project and
target.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from dataraft_dbt.dbt.builds.build_result import BuildLike, BuildResult
from dataraft_dbt.dbt.builds.profiles import environ_of, target_name, targets_of
from dataraft_dbt.dbt.project.folders import find_project, find_target_path, project_setting
from dataraft_dbt.documents.paths import absolute
from dataraft_dbt.engines.lookup import label_of
from dataraft_dbt.errors import ConfigError, DataraftError, LakeError, LakeMissing, log
from dataraft_dbt.lake.lake import Lake, LakeHandle, LakeLike, impatient, located, opened
from dataraft_dbt.lake.locate import LakeConfig
from dataraft_dbt.lake.orphans import recorded_orphans
from dataraft_dbt.lake.project_file import read_project_file, settings_in
from dataraft_dbt.lake.results import Incident
from dataraft_dbt.ledger.incidents import Hold
from dataraft_dbt.ledger.records import Run
from dataraft_dbt.ledger.revision import Revision
from dataraft_dbt.notifiers.dispatch import tell
from dataraft_dbt.publication.refusals.holds import (
    append_hold,
    cause_of,
    is_incident,
    reason_of,
    recorded_gists,
)


class Intent(Struct, frozen=True, kw_only=True):
    """What a call meant to publish.

    Attributes:
        find_lake: Gives the lake. It is called only after a fault.
        project: The dbt project's folder, or else `project_name` is given.
        folder: That of dbt's artifacts, if it is not the project's usual one.
        find_notifiers: Gives the settings alone, for a dbt profile that leads to no lake.
        models: Names or unique ids. With none, and no `schedule`, all marked models were meant.
    """

    find_lake: Callable[[], LakeLike]
    find_notifiers: Callable[[], LakeConfig | None] = lambda: None
    project: Path | None
    project_name: str | None = None
    folder: Path | None = None
    models: Collection[str] = ()
    bundle: str | None = None
    schedule: str | None = None
    notify: Callable[[Any], object] | None = None


def intent_of(
    lake: LakeLike,
    result: BuildLike,
    models: Collection[str],
    bundle: str | None,
    notify: Callable[[Any], object] | None,
) -> Intent:
    """Give the intent of a call of `publish` or `publish_bundle` with these arguments."""
    build = result if isinstance(result, BuildResult) else None
    folder = build.target_path if build else None
    project = build.project_dir if build else None
    if isinstance(result, str | os.PathLike):
        folder = absolute(result)
        project = find_project(folder)

    def find_lake() -> LakeLike:
        if isinstance(lake, Lake | LakeHandle | LakeConfig) or build:
            return located(lake, build)[0]
        return LakeConfig.from_project(project, location=lake, target_path=folder)

    return Intent(
        find_lake=find_lake,
        find_notifiers=lambda: settings_of(project, build=build) if lake is None else None,
        project=project,
        project_name=build.manifest.project_name if build else None,
        folder=folder,
        models=models,
        bundle=bundle,
        notify=notify,
    )


def settings_of(
    project: Path | None,
    *,
    build: BuildResult | None = None,
    target: str | None = None,
    profiles_dir: Path | None = None,
) -> LakeConfig | None:
    """Read the notifiers of a target that the project's profile has, without its connection."""
    target = target_name(project, build=build, target=target, profiles_dir=profiles_dir)
    document = read_project_file(project)
    if not (project and document and target in targets_of(project, profiles_dir)):
        return None
    settings = settings_in(document, target, environ_of(project, build), ["notify", "namespace"])
    return LakeConfig(target=target, **settings)


@contextmanager
def reporting_no_build(intent: Intent, *, is_of_the_project: bool = False) -> Iterator[None]:
    """Record and announce that a fault in the block holds the assets that were to be published.

    A `ConfigError` is taken for a mistyped argument, unless the block `is_of_the_project`'s files.
    """
    try:
        yield
    except DataraftError as fault:
        is_of_the_call = isinstance(fault, ConfigError) and not is_of_the_project
        if is_incident(fault) and not (is_of_the_call or _is_the_wrong_folder(intent, fault)):
            with suppress(DataraftError):  # with no settings there is no one to tell
                _report(intent, fault)
            fault.is_incident = False
        raise


def _is_the_wrong_folder(intent: Intent, fault: DataraftError) -> bool:
    """Say whether artifacts are missing only because dbt hasn't run, or not into that folder."""
    if reason_of(fault) != "artifacts_missing":
        return False
    if intent.project is None or not (intent.project / "logs" / "dbt.log").exists():
        return True
    usual = find_target_path(intent.project)
    return intent.folder is not None and intent.folder.resolve() != usual.resolve()


def _report(intent: Intent, fault: DataraftError) -> None:
    """Record a hold of each asset that was meant, and announce them."""
    project = intent.project
    if not (name := intent.project_name or (project and project_setting(project, "name"))):
        return
    folder = intent.folder or (project and find_target_path(project))

    def announce_only(config: LakeConfig, error: DataraftError) -> None:
        log.warning("The failure could not be recorded: %s", error)
        cause = cause_of(fault)
        if str(error) != str(fault):
            cause += f" The lake is out of reach too: {error}"
        label = label_of(config.location or "")
        incident = Incident(
            status="held",
            assets=(),
            database=name,
            adapter="",
            label=label,
            config=config,
            cause=cause,
        )
        tell([incident], config, None, intent.notify, folder)

    try:
        given, config = located(intent.find_lake(), None)
    except ConfigError as error:  # such as a password's variable that is not set
        if settings := intent.find_notifiers():
            announce_only(settings, error)
        return
    try:
        with opened(impatient(given)) as lake:
            runs = _meant(lake, intent, name)
        if runs:
            with opened(given, write=True) as lake:
                incident = _record(lake, runs, fault)
            tell([incident], config, given, intent.notify, folder)
    except LakeMissing:
        pass  # nothing has been published
    except LakeError as error:
        announce_only(config, error)


def _meant(lake: Lake, intent: Intent, project: str) -> list[Run]:
    """Find the current release of each asset that the call would have published."""
    ledger, target = lake.ledger, lake.config.target
    orphans = recorded_orphans(ledger)
    ids = [entry.run for entry in ledger.currents() if entry.asset_key not in orphans]
    runs = [
        run
        for run in ledger.runs(ids, skip_damaged=True).values()
        if (run.provenance.project or run.definition.node.split(".")[1]) == project
        and (target is None or run.provenance.target in (None, target))
    ]
    if intent.schedule:
        return [run for run in runs if run.provenance.links.get("schedule") == intent.schedule]
    if intent.models:
        return [run for run in runs if not _names_of(run).isdisjoint(intent.models)]
    members = [r for r in runs if intent.bundle and r.bundle and r.bundle.name == intent.bundle]
    return members or [run for run in runs if run.provenance.is_marked]


def _names_of(run: Run) -> set[str]:
    """Give the unique id and the name of a release's node."""
    return {run.definition.node, run.definition.node.split(".")[2]}


def _record(lake: Lake, runs: list[Run], fault: DataraftError) -> Incident:
    """Record a hold of each of these releases' assets, unless it has that hold already."""

    def compose(revision: Revision) -> Incident:
        recorded, holds, is_repeat = recorded_gists(lake.ledger, revision.heads), [], True
        for run in sorted(runs, key=lambda run: run.asset):
            hold = Hold(
                asset=run.asset,
                node=run.definition.node,
                reason=reason_of(fault),
                cause=cause_of(fault),
                owner=run.owner,
                exposures=run.provenance.exposures,
                invocation_id="",
                built_at=datetime.now(timezone.utc),
                current=revision.current(run.asset),
            )
            holds.append(hold)
            if recorded.get(run.asset.lower()) != hold.gist:
                append_hold(revision, hold, run.origin)
                is_repeat = False
        return replace(Incident.of(holds, lake), is_repeat=is_repeat)

    return lake.write([run.asset for run in runs], compose).value
