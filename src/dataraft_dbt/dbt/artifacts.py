"""One invocation of dbt: its manifest and results, and where they came from."""

from __future__ import annotations

import os
import time
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from dataraft_dbt.dbt.artifact_json import (
    MANIFEST,
    RUN_RESULTS,
    as_utc,
    decode_artifact,
    read_artifact,
)
from dataraft_dbt.dbt.manifest import Manifest, read_manifest
from dataraft_dbt.dbt.project import (
    PROFILES_FILE,
    PROJECT_FILE,
    StrPath,
    absolute,
    find_project,
    find_target_path,
    project_setting,
)
from dataraft_dbt.dbt.provenance import PipelineRun
from dataraft_dbt.dbt.run_results import GOOD_STATUSES, NodeResult, RunResults
from dataraft_dbt.errors import ConfigError, PublicationRefused


class BuildResult(Struct, frozen=True, eq=False, dict=True):
    """The artifacts of one dbt invocation, held in memory. The gate decides if they will do."""

    manifest: Manifest
    run_results: RunResults
    target_path: Path | None = None
    project_dir: Path | None = None
    links: dict[str, str] = {}  # provenance that an orchestrator adds, such as its run's URL
    env: dict[str, str] = {}  # what `build()` added to dbt's environment; the profile may need it
    exit_code: int | None = None  # known only if we ran dbt
    loaded_at: float = field(default_factory=time.time)
    pipelines: tuple[PipelineRun, ...] = ()  # what a schedule ran before the build
    git_commit: str | None = None  # of a build that ran elsewhere

    @classmethod
    def from_bytes(
        cls,
        manifest: bytes,
        run_results: bytes,
        *,
        project_dir: StrPath | None = None,
        links: dict[str, str] | None = None,
    ) -> BuildResult:
        """From the contents of manifest.json and run_results.json."""
        return cls(
            decode_artifact(manifest, Manifest, MANIFEST, MANIFEST),
            decode_artifact(run_results, RunResults, RUN_RESULTS, RUN_RESULTS),
            project_dir=absolute(project_dir) if project_dir else None,
            links=dict(links or {}),
        )

    @cached_property
    def results(self) -> dict[str, NodeResult]:
        """Each node's outcome, by unique id."""
        return {result.unique_id: result for result in self.run_results.results}

    @cached_property
    def failures(self) -> list[NodeResult]:
        """The results that are not known to be good; skipped nodes come last."""
        bad = [r for r in self.run_results.results if r.status not in GOOD_STATUSES]
        return sorted(bad, key=lambda result: result.status == "skipped")

    @cached_property
    def memo(self) -> dict[str, Any]:
        """Work that the nodes of a bundle share."""
        return {}

    @property
    def success(self) -> bool:
        return not self.failures and not self.exit_code

    @property
    def invocation_id(self) -> str:
        return self.run_results.metadata.invocation_id or ""

    @property
    def generated_at(self) -> datetime:
        return as_utc(self.run_results.metadata.generated_at)

    @property
    def profile(self) -> str | None:
        return self.run_results.args.profile

    @property
    def target(self) -> str | None:
        """As given to dbt: None if it took the profile's default."""
        return self.run_results.args.target

    @property
    def profiles_dir(self) -> Path | None:
        """The folder of the profile that dbt read. One inside the project moves with it."""
        args = self.run_results.args
        if not args.profiles_dir:
            return None
        recorded = Path(args.profiles_dir)
        places = [recorded]
        if self.project_dir:
            places.insert(0, self.project_dir / recorded)
            if args.project_dir and recorded.is_relative_to(args.project_dir):
                places.insert(0, self.project_dir / recorded.relative_to(args.project_dir))
        return next((absolute(p) for p in places if os.path.isfile(p / PROFILES_FILE)), None)  # noqa: PTH113

    def __repr__(self) -> str:
        return (
            f"BuildResult(dbt {self.run_results.args.which}, invocation {self.invocation_id}, "
            f"{self.generated_at:%Y-%m-%d %H:%M:%S} UTC, {len(self.results)} results, "
            f"success={self.success})"
        )


def load_build(result: object, project_dir: StrPath | None = None) -> BuildResult:
    """A `BuildResult` from one of its own kind, a target folder, or a `dbtRunnerResult`."""
    project = absolute(project_dir) if project_dir else None
    if isinstance(result, BuildResult):
        keep = project in (None, result.project_dir)
        return result if keep else replace(result, project_dir=project)
    if isinstance(result, str | os.PathLike):
        return _from_folder(absolute(result), project)
    if all(hasattr(result, name) for name in ("success", "result", "exception")):
        return _from_runner(result, project)
    raise ConfigError(
        f"A build result can't be a {type(result).__name__}. Give what `build()` returned, "
        "the path of dbt's target folder, or what `dbtRunner().invoke()` returned."
    )


def _from_folder(folder: Path, project: Path | None) -> BuildResult:
    manifest = read_manifest(folder)
    results = read_artifact(folder / RUN_RESULTS, RunResults)
    return BuildResult(manifest, results, folder, project or _project(folder, manifest, results))


def _project(folder: Path, manifest: Manifest, results: RunResults) -> Path | None:
    """Projects get moved and copied, so the one around the folder beats the recorded one."""
    around = find_project(folder)
    recorded = Path(results.args.project_dir or "")
    # A relative path says nothing: dbt doesn't record its working directory.
    if not recorded.is_absolute() or not os.path.isfile(recorded / PROJECT_FILE):  # noqa: PTH113
        return around
    if around and (around == recorded or project_setting(around, "name") == manifest.project_name):
        return around
    return recorded


def _from_runner(outcome: Any, project: Path | None) -> BuildResult:
    if not outcome.success:
        raise PublicationRefused(
            "build_failed", "dbtRunner reports a failure. Fix what dbt printed, and build again."
        )
    args = getattr(outcome.result, "args", None)
    finished = getattr(outcome.result, "generated_at", None)
    if not isinstance(args, dict) or not isinstance(finished, datetime):
        raise PublicationRefused(
            "not_a_build", 'This dbtRunner result is not of a build. Use `invoke(["build"])`.'
        )
    project = project or absolute(args.get("project_dir") or ".")
    build = _from_folder(find_target_path(project, args.get("target_path")), project)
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
    metadata = build.manifest.metadata
    if as_utc(metadata.generated_at) < build.generated_at:
        # `dbtRunner(manifest=...)` writes that manifest back under the id of its parse.
        metadata = replace(metadata, invocation_id=build.invocation_id)
        return replace(build, manifest=replace(build.manifest, metadata=metadata))
    return build
