"""Which lake a build belongs to, and where its relations are in it."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from dataraft_dbt.dbt.artifacts import BuildResult
from dataraft_dbt.dbt.profiles import read_output
from dataraft_dbt.engines.connect import Profile
from dataraft_dbt.engines.storage import Relation
from dataraft_dbt.errors import ConfigError, PublicationRefused
from dataraft_dbt.lake.config import LakeConfig
from dataraft_dbt.lake.lake import Lake
from dataraft_dbt.publication.dbt_session import reach_sources
from dataraft_dbt.publication.defining import Model
from dataraft_dbt.publication.request import Request


def with_project_settings(given: Any, build: BuildResult) -> tuple[Any, LakeConfig]:
    """The lake and its settings: those that the caller passed, else the project's."""
    if isinstance(given, Lake):
        return given, given.config
    if not isinstance(given, LakeConfig):
        given = LakeConfig.from_project(location=given, build=build)
    elif given.location is None:
        given = replace(given, location=LakeConfig.from_project(build=build).location)
    return given, given


def locate_sources(
    lake: Lake, build: BuildResult, models: Sequence[Model], request: Request
) -> list[Relation]:
    engine = lake.engine
    if build.manifest.adapter not in ("", engine.dialect.name):
        raise PublicationRefused(
            "other_database",
            f"dbt built on {build.manifest.adapter}, but the lake is {engine.dialect.name} "
            f"({engine.label}). Publish into the database that this build wrote to.",
        )
    if not isinstance(lake.config.location, Profile) and "origin" not in request.waive:
        _refuse_namesake(lake, build)
    reach_sources(lake, build.manifest, build.project_dir, build)
    databases = {model.built.database: model.built for model in models}
    here = {name: engine.locate(built).database for name, built in databases.items()}
    return [replace(model.built, database=here[model.built.database]) for model in models]


def _refuse_namesake(lake: Lake, build: BuildResult) -> None:
    """dbt records only a database's name, and development and production may share that."""
    other = None
    with suppress(ConfigError, PublicationRefused):  # without the profile there is no telling
        output = read_output(build.project_dir, build=build)
        other = lake.engine.namesake(output.settings)
    if other:
        raise PublicationRefused(
            "other_database",
            f"The build's target wrote to {other}, but the lake is {lake.engine.label}. Publish "
            "into the database that dbt wrote to; or, if the lake is a copy of it, waive `origin`.",
        )
