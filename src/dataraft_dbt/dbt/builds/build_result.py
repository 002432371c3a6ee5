"""A build: the invocations of dbt that made it, from wherever a caller has them."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol, TypeAlias

from msgspec import Struct
from msgspec.structs import force_setattr, replace

from dataraft_dbt.dbt.artifacts.json_file import (
    MANIFEST,
    RUN_RESULTS,
    as_utc,
    decode_artifact,
    read_artifact,
)
from dataraft_dbt.dbt.artifacts.manifest import Manifest, read_manifest
from dataraft_dbt.dbt.artifacts.run_results import NodeResult, RunResults
from dataraft_dbt.dbt.builds.invocation import (
    Invocation,
    conditions_of,
    failures_of,
    left_no_results,
    unrecorded_failure,
)
from dataraft_dbt.dbt.builds.provenance import PipelineRun
from dataraft_dbt.dbt.builds.receipts import failure_since, last_invocation, read_receipts
from dataraft_dbt.dbt.builds.shared_manifests import SharedManifests
from dataraft_dbt.dbt.project.flags import JUDGED_COMMANDS
from dataraft_dbt.dbt.project.folders import (
    PROFILES_FILE,
    PROJECT_FILE,
    find_project,
    find_target_path,
    project_setting,
)
from dataraft_dbt.dbt.project.meta_inheritance import inherit_markings
from dataraft_dbt.documents.paths import StrPath, absolute, user_path
from dataraft_dbt.errors import ConfigError, PublicationRefused

_JOINED_FIELDS = ("target_path", "links", "env", "executable", "pipelines", "git_commit")


class BuildResult(Struct, frozen=True, eq=False, dict=True):
    """What one or several dbt commands did on one target.

    `build`, `run_dbt` and `load_build` return one, and `publish` takes it.

    Attributes:
        manifest: The manifest of the last command that left artifacts.
        run_results: The results of that command.
        target_path: dbt's target folder, unless the build ran elsewhere.
        project_dir: The dbt project's folder, if it is at hand.
        invocations: All of the commands, oldest first.
        from_receipts: The commands are all that the target folder knows of, however old.
        is_listed: The caller listed the commands, so none has overwritten another's artifacts.
        links: Provenance that an orchestrator adds, such as its run's URL.
        env: What `build()` added to dbt's environment; the profile may need it.
        executable: The dbt program that `build()` ran.
        pipelines: What a schedule ran before the build.
        git_commit: The commit of a build that ran elsewhere.
        tests_on_copies: The due tests that this publication must pass on its frozen copies.
    """

    manifest: Manifest
    run_results: RunResults
    target_path: Path | None = None
    project_dir: Path | None = None
    links: dict[str, str] = {}
    env: dict[str, str] = {}
    executable: str | None = None
    pipelines: tuple[PipelineRun, ...] = ()
    git_commit: str | None = None
    invocations: tuple[Invocation, ...] = ()
    from_receipts: bool = False
    is_listed: bool = False
    tests_on_copies: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        if not self.invocations:
            only = Invocation(self.run_results, conditions_of(self.run_results), self.manifest)
            force_setattr(self, "invocations", (only,))
        if self.project_dir:
            inherit_markings(self.manifest, self.project_dir)

    @classmethod
    def from_bytes(
        cls,
        manifest: bytes,
        run_results: bytes,
        *,
        project_dir: StrPath | None = None,
        links: dict[str, str] | None = None,
    ) -> BuildResult:
        """Make a build from the contents of manifest.json and run_results.json."""
        return cls(
            decode_artifact(manifest, Manifest, MANIFEST, MANIFEST),
            decode_artifact(run_results, RunResults, RUN_RESULTS, RUN_RESULTS),
            project_dir=absolute(project_dir) if project_dir else None,
            links=dict(links or {}),
        )

    @cached_property
    def last(self) -> Invocation:
        """The last invocation that left results. `manifest` is that invocation's."""
        return next(one for one in reversed(self.invocations) if one.source is not None)

    @cached_property
    def results(self) -> dict[str, NodeResult]:
        """Each node's latest outcome, by unique id."""
        return {key: result for one in self.invocations for key, result in one.results.items()}

    @cached_property
    def memo(self) -> dict[str, Any]:
        """A cache for work that the nodes of a bundle share."""
        return {}

    @property
    def success(self) -> bool:
        """Whether the last invocation succeeded."""
        last = self.invocations[-1]
        has_failed = last.source is None or last.conditions.exit_code
        return not has_failed and not failures_of(last, self.manifest)

    @property
    def invocation_id(self) -> str:
        """dbt's id for the last invocation that left results."""
        return self.run_results.metadata.invocation_id or ""

    @property
    def generated_at(self) -> datetime:
        """When the last invocation that left results ended."""
        return as_utc(self.run_results.metadata.generated_at)

    @property
    def target(self) -> str | None:
        """The name of dbt's target, or None if no artifact, log or receipt gives it."""
        return self.last.conditions.target

    @property
    def profiles_dir(self) -> Path | None:
        """The folder of the profiles.yml that dbt read. One inside the project moves with it."""
        if not (named := self.last.conditions.profiles_dir):
            return None
        recorded, project = user_path(named), self.run_results.args.project_dir
        places = [recorded]
        if self.project_dir:
            places.insert(0, self.project_dir / recorded)
            if project and recorded.is_relative_to(project):
                places.insert(0, self.project_dir / recorded.relative_to(project))
        return next((absolute(p) for p in places if os.path.isfile(p / PROFILES_FILE)), None)  # noqa: PTH113

    def __repr__(self) -> str:
        return (
            f"BuildResult(dbt {self.run_results.args.which}, invocation {self.invocation_id}, "
            f"{self.generated_at:%Y-%m-%d %H:%M:%S} UTC, {len(self.results)} results, "
            f"success={self.success})"
        )


class RunnerResult(Protocol):
    """What dbt's `dbtRunner().invoke()` returns."""

    success: bool


BuildLike: TypeAlias = "BuildResult | StrPath | RunnerResult | Iterable[BuildLike]"


def load_build(
    results: BuildLike,
    project_dir: StrPath | None = None,
    target: str | None = None,
    *,
    links: Mapping[str, str] | None = None,
    failed: Collection[str] = (),
) -> BuildResult:
    """Read what dbt did into a `BuildResult`, which `publish` takes.

    Args:
        results: A target folder, a `BuildResult` or a `dbtRunnerResult`. For several dbt commands,
            a list or an iterator of those, in any order.
        project_dir: The dbt project, which has the contracts and `dataraft.yml`. Give it if dbt ran
            in a copy of the project, or if the artifacts have been moved.
        target: Whose commands to take, from a folder that has receipts of several dbt targets. By
            default, the target of the last command.
        links: Texts to record in each release's provenance, such as the id of a job's run.
        failed: The unique ids of nodes whose last build left no results, as when dbt was killed.
            Their tables may have been changed, so they count as failed after all of `results`.
    """
    build = _load(results, absolute(project_dir) if project_dir else None, target)
    if failure := unrecorded_failure(build.last, failed, build.results):
        ran = (*build.invocations, failure)
        build = replace(build, run_results=failure.run_results, invocations=ran)
    return replace(build, links=build.links | dict(links)) if links else build


def _load(result: BuildLike, project: Path | None, target: str | None) -> BuildResult:
    """Make a `BuildResult` from any of the things that `load_build` takes."""
    if isinstance(result, BuildResult):
        if project is None or project == result.project_dir:
            return result
        inherit_markings(result.manifest, project)  # not every msgspec's `replace` would
        return replace(result, project_dir=project)
    if isinstance(result, str | os.PathLike):
        return _from_folder(absolute(result), project, target)
    if isinstance(result, list | tuple | Iterator):
        each = (o if isinstance(o, BuildResult) else _load(o, project, target) for o in result)
        return _load(join(each), project, target)  # so that the project's files are read once
    if all(hasattr(result, name) for name in ("success", "result", "exception")):
        return _from_runner(result, project)
    raise _not_a_result(f"a {type(result).__name__}")


def _not_a_result(what: str) -> ConfigError:
    """Word the error for something that was given in the place of a build."""
    return ConfigError(
        f"A build result can't be {what}. Give what `build()` returned, the path of dbt's target "
        "folder, what `dbtRunner().invoke()` returned, or a list of those."
    )


def build_of(invocations: Sequence[Invocation], **fields: Any) -> BuildResult:
    """Make a build of some invocations, oldest first. Refuse if none of them left results."""
    last = next((one for one in reversed(invocations) if one.source is not None), None)
    if last is None:
        raise left_no_results(invocations[-1])
    held = replace(last, source=last.manifest)  # its folder may be gone by the time it is used
    kept = tuple(held if one is last else one for one in invocations)
    return BuildResult(held.manifest, held.run_results, invocations=kept, **fields)


def outline_of(invocation: Invocation, project: Path | None, **fields: Any) -> BuildResult:
    """Make a build with an empty manifest, which is enough to find the database it wrote to."""
    blank = Manifest(invocation.run_results.metadata, {})
    return build_of([replace(invocation, source=blank)], project_dir=project, **fields)


def join(given: Iterable[BuildResult]) -> BuildResult:
    """Make one build from the invocations of several, in the order in which they finished."""
    builds: list[BuildResult] = []  # in outline, since there may be thousands
    shared, newest = SharedManifests(), None
    for build in given:
        facts = {name: getattr(build, name) for name in _JOINED_FIELDS}
        builds.append(outline_of(build.last, build.project_dir, **facts))
        if newest is None or build.generated_at >= newest.generated_at:
            newest = build
        for invocation in build.invocations:
            shared.add(invocation)
    if newest is None:
        raise _not_a_result("an empty list")
    found = {(one.finished_at, one.id): one for one in shared.invocations()}
    judged = [found[key] for key in sorted(found) if found[key].command in JUDGED_COMMANDS]
    if len(builds) == 1 or not judged:
        return replace(newest, is_listed=bool(judged))
    builds.sort(key=lambda build: build.generated_at)
    if strangers := [one for one in judged if not one.shares_target(judged[-1])]:
        names = [repr(one.conditions.target or "default") for one in (strangers[0], judged[-1])]
        where = "in different databases" if names[0] == names[1] else " and ".join(names)
        raise PublicationRefused(
            "target_mismatch",
            f"These results come from different dbt targets ({where}). "
            "Give each dbt command the same --target and environment.",
        )
    local = next((build for build in reversed(builds) if build.project_dir), builds[-1])
    commits = {build.git_commit for build in builds}
    return build_of(
        judged,
        is_listed=True,
        target_path=local.target_path,
        project_dir=local.project_dir,
        executable=local.executable,
        links={key: link for build in builds for key, link in build.links.items()},
        env={key: value for build in builds for key, value in build.env.items()},
        pipelines=tuple(dict.fromkeys(run for build in builds for run in build.pipelines)),
        git_commit=commits.pop() if len(commits) == 1 else None,
    )


def _from_folder(folder: Path, project: Path | None, target: str | None) -> BuildResult:
    """Load a target folder's build, with any later failure that only dbt's log shows."""
    receipts = [one for one in read_receipts(folder) if one.command in JUDGED_COMMANDS]
    build = _recorded_in(folder, receipts, project, target)
    if failure := failure_since(build.invocations, receipts, folder, build.project_dir):
        return replace(build, invocations=(*build.invocations, failure))
    return build


def _recorded_in(
    folder: Path, receipts: list[Invocation], project: Path | None, target: str | None
) -> BuildResult:
    """Make a build from a folder's receipts on one target, or else from its artifacts alone."""
    if not receipts:
        return _last_in(folder, project)
    project = project or find_project(folder) or _recorded_project(receipts[-1].run_results)
    if (folder / RUN_RESULTS).exists():
        last = last_invocation(folder, project)
        is_new = last.command in JUDGED_COMMANDS and last.finished_at > receipts[-1].finished_at
        if is_new and last.command == "build" and not last.conditions.is_retry:
            # Who knows what else ran without a receipt? A build needs nothing beside it.
            if target in (None, last.conditions.target) or last.conditions.target is None:
                return _last_in(folder, project)
        elif is_new:
            receipts.append(last)
    newest = next((r for r in reversed(receipts) if r.conditions.target == target), receipts[-1])
    newest = newest if target else receipts[-1]
    chosen = [one for one in receipts if one.shares_target(newest)]
    return build_of(chosen, target_path=folder, project_dir=project, from_receipts=True)


def _last_in(folder: Path, project: Path | None) -> BuildResult:
    """Make a build from the artifacts that lie in the folder itself."""
    manifest = read_manifest(folder)
    project = project or _project(folder, manifest, read_artifact(folder / RUN_RESULTS, RunResults))
    last = replace(last_invocation(folder, project), source=manifest)
    return build_of([last], target_path=folder, project_dir=project)


def _recorded_project(results: RunResults) -> Path | None:
    """Give the project folder that dbt's results name, if it still holds a project."""
    recorded = Path(results.args.project_dir or "")
    # A relative path says nothing: dbt doesn't record its working directory.
    is_there = recorded.is_absolute() and os.path.isfile(recorded / PROJECT_FILE)  # noqa: PTH113
    return recorded if is_there else None


def _project(folder: Path, manifest: Manifest, results: RunResults) -> Path | None:
    """Find the dbt project that a target folder belongs to.

    Projects get moved and copied, so the one around the folder wins over the recorded one.
    """
    around, recorded = find_project(folder), _recorded_project(results)
    if recorded is None:
        return around
    if around and (around == recorded or project_setting(around, "name") == manifest.project_name):
        return around
    return recorded


def _from_runner(outcome: Any, project: Path | None) -> BuildResult:
    """Load the build of a `dbtRunnerResult` from the artifacts that it wrote."""
    args = getattr(outcome.result, "args", None)
    finished = getattr(outcome.result, "generated_at", None)
    if not outcome.success and not isinstance(args, dict):
        raise PublicationRefused(
            "build_failed", "dbtRunner reports a failure. Fix what dbt printed, and build again."
        )
    if not isinstance(args, dict) or not isinstance(finished, datetime):
        raise PublicationRefused(
            "not_a_build", 'This dbtRunner result is not of a build. Use `invoke(["build"])`.'
        )
    project = project or absolute(args.get("project_dir") or ".")
    build = _last_in(find_target_path(project, args.get("target_path")), project)
    # The result holds no invocation id, but its time is written to the file to the microsecond.
    if build.generated_at > as_utc(finished):
        raise PublicationRefused(
            "superseded",
            f"dbt has run again since this dbtRunner result, and replaced its artifacts in "
            f"{build.target_path}. Publish the latest result, or build again.",
        )
    if build.generated_at < as_utc(finished):
        raise PublicationRefused(
            "artifacts_missing",
            f"The artifacts in {build.target_path} are older than this dbtRunner result. "
            "Build again without --no-write-json.",
        )
    manifest, metadata = build.manifest, build.manifest.metadata
    if as_utc(metadata.generated_at) < build.generated_at:
        # `dbtRunner(manifest=...)` writes that manifest back under the id of its parse.
        manifest = replace(manifest, metadata=replace(metadata, invocation_id=build.invocation_id))
    last = replace(build.last.under(exit_code=0 if outcome.success else 1), source=manifest)
    return build_of([last], target_path=build.target_path, project_dir=project)
