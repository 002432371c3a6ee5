"""Whether the lake is the database that dbt wrote to, and where its relations are in it."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from dataraft_dbt.dbt.builds.build_result import BuildLike, BuildResult, load_build
from dataraft_dbt.dbt.builds.compiled_project import Compiled, compiled_in
from dataraft_dbt.dbt.builds.invocation import Invocation
from dataraft_dbt.dbt.builds.profiles import read_output, target_name
from dataraft_dbt.dbt.project.flags import dbt_variable
from dataraft_dbt.dbt.project.folders import find_project, project_paths
from dataraft_dbt.documents.paths import absolute
from dataraft_dbt.engines.abilities import LocalDatabase
from dataraft_dbt.engines.location import Profile, scheme_of
from dataraft_dbt.errors import ConfigError, PublicationRefused
from dataraft_dbt.lake.lake import Lake, LakeHandle, LakeLike, given_settings, located
from dataraft_dbt.lake.locate import LakeConfig
from dataraft_dbt.publication.request.arguments import Request
from dataraft_dbt.publication.request.asset import Asset

_CLOCK_SECONDS = 10


def locate_compiled(given: LakeLike, result: BuildLike) -> tuple[LakeLike, Compiled]:
    """Find the lake, and the manifest of its dbt target, for a call that reads live relations."""
    config = given_settings(given)
    if not isinstance(result, str | Path):
        build = load_build(result)
        if config and config.target and build.target_path:
            target_name(build.project_dir, build=build, target=config.target)  # refuses another
        return located(given, build)[0], Compiled.of(build)
    folder = absolute(result)
    project = find_project(folder)
    if isinstance(given, Lake | LakeHandle | LakeConfig) or (given and not project):
        return given, compiled_in(folder, project, config.target if config else None)
    settings = partial(LakeConfig.from_project, project, location=given, target_path=folder)
    return with_manifest(settings, folder, project)


def with_manifest(
    settings: Callable[..., LakeConfig],
    folder: Path,
    project: Path | None,
    profiles_dir: Path | None = None,
) -> tuple[LakeConfig, Compiled]:
    """Find the manifest of the target that `settings` picks, and the settings of its build."""
    target = settings().target or dbt_variable("TARGET", os.environ)
    compiled = compiled_in(folder, project, target, profiles_dir)
    return settings(target=target, build=compiled.build), compiled


def require_built_here(
    lake: Lake, build: BuildResult, assets: Sequence[Asset], request: Request
) -> None:
    """Refuse a build that wrote to another database than this lake."""
    engine = lake.engine
    if build.manifest.adapter not in ("", engine.dialect.name):
        raise PublicationRefused(
            "other_database",
            f"dbt built on {build.manifest.adapter}, but the lake is {engine.dialect.name} "
            f"({engine.label}). Publish into the database that this build wrote to.",
        )
    file = _file_of(lake)
    if not all("origin" in request.waivers(asset.name) for asset in assets):
        _refuse_another_target(lake, build)
        if file:
            _refuse_untouched(file, lake, build)


def require_out_of_dbts_way(lake: Lake, build: BuildResult) -> None:
    """Refuse a lake whose files `dbt clean` would delete."""
    folders = lake.engine.folders if isinstance(lake.engine, LocalDatabase) else ()
    for place in (_file_of(lake), *folders):
        if place and build.project_dir:
            _refuse_what_dbt_cleans(place, lake.config, build.project_dir, build.target_path)


def locate_sources(lake: Lake, assets: Sequence[Asset]) -> None:
    """Set each asset's `source` to its relation on this connection. Refuse one out of reach."""
    engine = lake.engine
    one_of_each = {asset.built.database: asset.built for asset in assets}
    here = {database: engine.locate(built) for database, built in one_of_each.items()}
    for asset in assets:
        if (found := here[asset.built.database]) is None:
            raise PublicationRefused(
                "other_database",
                f"dbt built {asset.built} in the database {asset.built.database!r}, but the lake "
                f"is {engine.database!r} ({engine.label}). Publish into the database that this "
                "build wrote to, or build again with the target for this lake.",
            )
        asset.source = replace(asset.built, database=found.database)


def _refuse_another_target(lake: Lake, build: BuildResult) -> None:
    """Refuse a build whose target leads to a database of the same name on another server."""
    # The target of a build that ran elsewhere need not be named as in the profile here.
    target, other = lake.config.target if build.target_path else None, None
    try:
        if target:
            target_name(build.project_dir, build=build, target=target)
        if not isinstance(lake.config.location, Profile):
            output = read_output(build.project_dir, build=build, target=target)
            other = lake.engine.other_with_same_name(Profile(output.type, output.settings))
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
    """Refuse a lake's file that is unchanged since before dbt began: dbt wrote to another."""
    for invocation in build.invocations:
        ended = invocation.finished_at.timestamp()
        # Times are comparable only where the artifacts still lie as dbt wrote them.
        if abs((invocation.settled_at or 0) - ended) > _CLOCK_SECONDS:
            continue
        began = invocation.ran_from.timestamp()
        files = [file, file.with_name(f"{file.name}.wal")]
        written = max(one.stat().st_mtime for one in files if one.exists())
        if written < began - 2 and _wrote_to(build, invocation, lake.engine.database):
            raise PublicationRefused(
                "other_database",
                f"{file} has not changed since before dbt began, so dbt wrote to another file. "
                "Publish with the variables and options that dbt had, or give --lake.",
            )


def _wrote_to(build: BuildResult, invocation: Invocation, database: str) -> bool:
    """Say whether this run of dbt built a table, view or seed in the database."""
    done = (key for key, result in invocation.results.items() if result.status == "success")
    return any(
        node.database == database and node.config.get("materialized") in ("table", "view", "seed")
        for node in filter(None, map(build.manifest.nodes.get, done))
        if node.resource_type != "operation"  # a hook goes by the default, "view"
    )


def _refuse_what_dbt_cleans(
    file: Path, config: LakeConfig, project: Path, target_path: Path | None
) -> None:
    """Refuse a file in a folder that `dbt clean` deletes, unless a mirror lies elsewhere."""
    cleaned = [target_path] if target_path else []
    with suppress(ConfigError):
        cleaned += project_paths(project, {"clean-targets": "target"})["clean-targets"]

    def doomed(path: Path) -> bool:
        return any(path.resolve().is_relative_to(folder.resolve()) for folder in cleaned)

    mirror = str(config.mirror or "")
    if doomed(file) and not (scheme_of(mirror) or (mirror and not doomed(Path(mirror)))):
        raise PublicationRefused(
            "lake_in_target",
            f"`dbt clean` would delete {file}, and every release in it. Move it out of "
            "dbt's target folder and `clean-targets`, and change its path in profiles.yml; or "
            "set a `mirror` outside them in dataraft.yml.",
        )


def _file_of(lake: Lake) -> Path | None:
    """Give the lake's one file, on an engine that has one."""
    file = Path(lake.engine.label)
    return file if file.is_absolute() and file.is_file() else None
