"""Which lake a build belongs to, and where its relations are in it."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from dataraft_dbt.dbt.artifacts import BuildResult
from dataraft_dbt.dbt.invocation import Invocation
from dataraft_dbt.dbt.profiles import read_output, target_name
from dataraft_dbt.dbt.project import project_paths
from dataraft_dbt.engines.connect import Profile
from dataraft_dbt.engines.storage import Relation
from dataraft_dbt.errors import ConfigError, PublicationRefused
from dataraft_dbt.lake.config import LakeConfig
from dataraft_dbt.lake.lake import Lake
from dataraft_dbt.publication.defining import Model
from dataraft_dbt.publication.request import Request

_CLOCK_SECONDS = 10


def settings_given(given: Any) -> LakeConfig | None:
    config = given.config if isinstance(given, Lake) else given
    return config if isinstance(config, LakeConfig) else None


def with_project_settings(given: Any, build: BuildResult) -> tuple[Any, LakeConfig]:
    """The lake and its settings: those that the caller passed, else the project's."""
    if isinstance(given, Lake):
        return given, given.config
    if not isinstance(given, LakeConfig):
        given = LakeConfig.from_project(location=given, build=build)
    elif given.location is None:
        found = LakeConfig.from_project(build=build, target=given.target)
        given = replace(given, location=found.location, target=found.target)
    return given, given


def require_the_builds_lake(lake: Lake, build: BuildResult, request: Request) -> None:
    engine = lake.engine
    if build.manifest.adapter not in ("", engine.dialect.name):
        raise PublicationRefused(
            "other_database",
            f"dbt built on {build.manifest.adapter}, but the lake is {engine.dialect.name} "
            f"({engine.label}). Publish into the database that this build wrote to.",
        )
    file = _file_of(lake)
    if "origin" not in request.waive:
        _refuse_another_target(lake, build)
        if file:
            _refuse_untouched(file, lake, build)
    if file and build.project_dir:
        _refuse_what_dbt_cleans(file, lake.config, build.project_dir, build.target_path)


def locate_sources(lake: Lake, models: Sequence[Model]) -> list[Relation]:
    databases = {model.built.database: model.built for model in models}
    here = {name: lake.engine.locate(built).database for name, built in databases.items()}
    return [replace(model.built, database=here[model.built.database]) for model in models]


def _refuse_another_target(lake: Lake, build: BuildResult) -> None:
    """dbt records only a database's name, and development and production may share that."""
    # The target of a build that ran elsewhere need not be named as in the profile here.
    target, other = lake.config.target if build.target_path else None, None
    try:
        if target:
            target_name(build.project_dir, build=build, target=target)
        if not isinstance(lake.config.location, Profile):
            output = read_output(build.project_dir, build=build, target=target)
            other = lake.engine.namesake(output.settings)
    except ConfigError:
        pass  # without the profile there is no telling
    except PublicationRefused as refusal:
        if build.target_path and refusal.reason != "other_database":
            raise
    if other:
        raise PublicationRefused(
            "other_database",
            f"The build's target wrote to {other}, but the lake is {lake.engine.label}. Publish "
            "into the database that dbt wrote to; or, if the lake is a copy of it, waive `origin`.",
        )


def _refuse_untouched(file: Path, lake: Lake, build: BuildResult) -> None:
    """The last defence where dbt had variables that we lack, and so wrote to another file."""
    for invocation in build.invocations:
        ended = invocation.finished_at.timestamp()
        # Times are comparable only where the artifacts still lie as dbt wrote them.
        if abs((invocation.settled_at or 0) - ended) > _CLOCK_SECONDS:
            continue
        began = ended - invocation.run_results.elapsed_time
        files = [file, file.with_name(f"{file.name}.wal")]
        written = max(one.stat().st_mtime for one in files if one.exists())
        if written < began - 2 and _wrote_to(build, invocation, lake.engine.database):
            raise PublicationRefused(
                "other_database",
                f"{file} has not changed since before dbt began, so dbt wrote to another file. "
                "Publish with the variables and options that dbt had, or give --lake.",
            )


def _wrote_to(build: BuildResult, invocation: Invocation, database: str) -> bool:
    done = (key for key, result in invocation.results.items() if result.status == "success")
    return any(
        node.database == database and node.config.get("materialized") in ("table", "view", "seed")
        for node in filter(None, map(build.manifest.nodes.get, done))
        if node.resource_type != "operation"  # a hook goes by the default, "view"
    )


def _refuse_what_dbt_cleans(
    file: Path, config: LakeConfig, project: Path, target_path: Path | None
) -> None:
    cleaned = [target_path] if target_path else []
    with suppress(ConfigError):
        cleaned += project_paths(project, {"clean-targets": "target"})["clean-targets"]

    def doomed(path: Path) -> bool:
        return any(path.resolve().is_relative_to(folder.resolve()) for folder in cleaned)

    mirror = str(config.mirror or "")
    if doomed(file) and not ("://" in mirror or (mirror and not doomed(Path(mirror)))):
        raise PublicationRefused(
            "lake_in_target",
            f"`dbt clean` would delete {file}, and every release in it. Move the file out of "
            "dbt's target folder and `clean-targets`, and change its `path` in profiles.yml; or "
            "set a `mirror` outside them in dataraft.yml.",
        )


def _file_of(lake: Lake) -> Path | None:
    """On an engine whose label is the path of the lake's one file."""
    file = Path(lake.engine.label)
    return file if file.is_absolute() and file.is_file() else None
