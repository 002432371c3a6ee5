"""The lake that a `DbtCliResource` leads to."""

from __future__ import annotations

from dagster_dbt import DbtCliResource

import dataraft_dbt as dr

# With no build to go by, dbt's default target counts, and not that of some build in `target/`.
_NO_BUILD = "target/dataraft/none"


def lake_of(
    dbt: DbtCliResource, build: dr.BuildResult | None = None, *, write: bool = True
) -> dr.LakeConfig:
    """Give the lake of the resource's project, profile and target."""
    return dr.LakeConfig.from_project(
        dbt.project_dir,
        target=dbt.target,
        profile=None if build else dbt.profile,
        profiles_dir=dbt.profiles_dir,
        target_path=_NO_BUILD,
        build=build,
        write=write,
    )
