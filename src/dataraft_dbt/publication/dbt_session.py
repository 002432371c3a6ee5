"""Telling the engine what dbt's own session had, which views and tests can depend on."""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import Path

from dataraft_dbt.dbt.artifacts import BuildResult
from dataraft_dbt.dbt.manifest import Manifest
from dataraft_dbt.dbt.profiles import read_output
from dataraft_dbt.engines.connect import Profile
from dataraft_dbt.errors import ConfigError, PublicationRefused
from dataraft_dbt.lake.lake import Lake

_START_HOOK = re.compile(r".*-on-run-start-(\d+)")


def reach_sources(
    lake: Lake, manifest: Manifest, project: Path | None, build: BuildResult | None = None
) -> None:
    profile = None
    if project and not isinstance(lake.config.location, Profile):
        with suppress(ConfigError, PublicationRefused):  # then the lake's own connection counts
            output = read_output(project, build=build)
            profile = output.settings if output.type == lake.engine.dialect.name else None
    lake.engine.reach_sources(project, profile, _start_hooks(manifest))


def _start_hooks(manifest: Manifest) -> list[str]:
    """In dbt's order: packages by name, then the project."""
    hooks = [
        (node.package_name == manifest.project_name, node.package_name, int(found[1]), sql)
        for node in manifest.nodes.values()
        if node.resource_type == "operation"
        and (found := _START_HOOK.fullmatch(node.name))
        and (sql := node.compiled_code)
    ]
    return [sql for *_, sql in sorted(hooks)]
