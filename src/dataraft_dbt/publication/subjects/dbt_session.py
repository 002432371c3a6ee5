"""Telling the engine what dbt's own session had, which views and tests can depend on."""

from __future__ import annotations

import re
from contextlib import suppress

from dataraft_dbt.dbt.artifacts.manifest import Node
from dataraft_dbt.dbt.builds.build_result import BuildResult
from dataraft_dbt.dbt.builds.compiled_project import Compiled
from dataraft_dbt.dbt.builds.invocation import Invocation
from dataraft_dbt.dbt.builds.profiles import read_output
from dataraft_dbt.dbt.builds.receipts import last_invocation
from dataraft_dbt.dbt.project.folders import PROJECT_FILE
from dataraft_dbt.engines.location import Profile
from dataraft_dbt.errors import ConfigError, PublicationRefused
from dataraft_dbt.lake.lake import Lake

_START_HOOK = re.compile(r".*-on-run-start-(\d+)")


def share_dbt_session(lake: Lake, compiled: Compiled) -> None:
    """Tell the lake's engine of dbt's project folder, profile and `on-run-start` hooks."""
    _, project, build = compiled
    profile = None
    if project and not isinstance(lake.config.location, Profile):
        # The target of a build that ran elsewhere need not be named as in the profile here.
        target = None if build and not build.target_path else lake.config.target
        with suppress(ConfigError, PublicationRefused):  # then the lake's own connection counts
            output = read_output(project, build=build, target=target)
            profile = output.settings if output.type == lake.engine.dialect.name else None
    lake.engine.learn_dbt_session(project, profile, _start_hooks(compiled))


def _start_hooks(compiled: Compiled) -> list[str]:
    """List the `on-run-start` hooks' SQL in dbt's order: packages by name, then the project."""
    manifest = compiled.manifest
    hooks = [
        (node.package_name == manifest.project_name, node.package_name, int(found[1]), sql)
        for node in manifest.nodes.values()
        if node.resource_type == "operation"
        and (found := _START_HOOK.fullmatch(node.name))
        and (sql := node.compiled_code or _as_it_ran(node, compiled.build))
    ]
    return [sql for *_, sql in sorted(hooks)]


def _as_it_ran(hook: Node, build: BuildResult | None) -> str | None:
    """Find the SQL of a hook that the manifest has uncompiled: as written, or in dbt's file."""
    if not re.search(r"\{[{%#]", hook.raw_code or ""):
        return hook.raw_code
    if build and build.target_path:
        folder = build.target_path / "compiled" / hook.package_name / PROJECT_FILE / "hooks"
        with suppress(OSError, ValueError, PublicationRefused):
            file = folder / f"{hook.name}.sql"
            # Every command writes that file anew, whatever its target.
            runs = [last_invocation(build.target_path, build.project_dir), *build.invocations]
            ours = (one for one in runs if one.source is not None and one.shares_target(build.last))
            if any(_was_running(one, file.stat().st_mtime) for one in ours):
                return file.read_text(encoding="utf-8")
    return None


def _was_running(invocation: Invocation, moment: float) -> bool:
    """Say whether this run of dbt was under way at that moment."""
    return moment <= (invocation.settled_at or 0) and invocation.began_at.timestamp() <= moment
