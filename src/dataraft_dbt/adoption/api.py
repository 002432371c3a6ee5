"""The `adopt` function."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from dataraft_dbt.adoption.handback import hand_back
from dataraft_dbt.adoption.plan import Adoption
from dataraft_dbt.adoption.takeover import take_over
from dataraft_dbt.dbt.artifacts.manifest import Manifest
from dataraft_dbt.dbt.builds.last_build import last_build
from dataraft_dbt.dbt.commands.selection import options_of, parsed_manifest
from dataraft_dbt.dbt.project.folders import find_project, require_project
from dataraft_dbt.documents.paths import StrPath, absolute
from dataraft_dbt.engines.errors import QueryError
from dataraft_dbt.errors import DataraftError, LakeError, log
from dataraft_dbt.lake.arguments import require_booleans
from dataraft_dbt.lake.lake import Lake, LakeHandle, LakeLike, opened
from dataraft_dbt.lake.locate import LakeConfig, with_location


def adopt(
    lake: LakeLike = None,
    project_dir: StrPath | None = None,
    *,
    profiles_dir: StrPath | None = None,
    apply: bool = False,
    undo: bool = False,
) -> Adoption:
    """Plan, and with `apply` carry out, the handover of dbt's old tables to releases.

    Incremental models and snapshots get a copy of their history where dbt builds now. The next
    publication that passes gives each marked model's old name to its stable view, and keeps the old
    table under another name. It is safe to call this again, also after a crash.

    Args:
        project_dir: The dbt project, which already has its new settings. By default, the one around
            the working directory.
        profiles_dir: The folder of `profiles.yml`, if dbt wouldn't find it.
        apply: Carry out the plan. Otherwise nothing is changed.
        undo: Go back: turn the stable views into tables for dbt, and retire their assets.
    """
    require_booleans({"apply": apply, "undo": undo})
    if isinstance(lake, LakeConfig):
        lake = with_location(lake, project_dir=project_dir, profiles_dir=profiles_dir)
    elif not isinstance(lake, Lake | LakeHandle):
        lake = LakeConfig.from_project(project_dir, profiles_dir=profiles_dir, location=lake)
    config = lake if isinstance(lake, LakeConfig) else lake.config
    project = require_project(project_dir or find_project() or ".")
    manifest = _parse(project, config.target, profiles_dir)
    with opened(lake, write=apply) as open_lake:
        if not open_lake.store.has_release_views:
            raise LakeError(f"{open_lake.place} is a mirror, and has no tables of dbt's.")
        if not apply:
            log.info("Reading %s", open_lake.place, extra={"place": open_lake.place})
        try:
            if apply:
                open_lake.write([], lambda revision: None)  # which finishes a change that died
            return (hand_back if undo else take_over)(open_lake, manifest, apply)
        except QueryError as error:
            raise LakeError(
                f"Can't finish in {open_lake.place}: {str(error).rstrip('.')}. No table was "
                "dropped. Remove the cause, or let any other `adopt` end, and run this again."
            ) from None


def _parse(project: Path, target: str | None, profiles_dir: StrPath | None) -> Manifest:
    """Have dbt parse the project for a target, with the vars of its last build there."""
    options: dict[str, object] = {}
    with suppress(DataraftError):
        build = last_build(project, None, profiles_dir)
        if build and build.target in (None, target):
            options = options_of(build)
    options |= {"--target": target} if target else {}
    options |= {"--profiles-dir": absolute(profiles_dir)} if profiles_dir else {}
    return parsed_manifest(project, options)
