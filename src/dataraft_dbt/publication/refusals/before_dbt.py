"""Keeping a run of dbt from building onto a stable view, which would replace the view.

Only dbt can say where it will build, and asking it takes seconds. So it is asked only in a project
that names its views, or whose lake does, and only when the project has changed.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from dataraft_dbt.dbt.project.flags import BUILDING_COMMANDS, Flags, read_flags
from dataraft_dbt.dbt.project.folders import (
    find_profiles_dir,
    find_project,
    find_target_path,
)
from dataraft_dbt.dbt.project.inputs import TABLE_FOLDERS, code_of, digest_of_inputs
from dataraft_dbt.errors import BuildFailed, ConfigError, LakeError

if TYPE_CHECKING:
    from dataraft_dbt.lake.locate import LakeConfig

_STAMP = "dataraft_views.txt"  # in the target folder: the state of the files that last passed
_NAMES_A_VIEW = re.compile(rb"""(?s)build_suffix|dataraft.*\bview["']?\s*:""")


def require_clear_of_views(
    words: Sequence[str], working_dir: Path, environ: Mapping[str, str], executable: str
) -> None:
    """Raise `PublicationRefused` if `dbt <words>` would build onto a stable view.

    If the project can't be parsed or the lake opened, dbt runs, and `publish` looks afterwards.
    """
    flags = read_flags(words, environ)
    if flags.command not in BUILDING_COMMANDS:
        return
    with suppress(BuildFailed, ConfigError, LakeError, OSError):
        if not (project := find_project(working_dir / (flags.project_dir or "."))):
            return
        stamp = find_target_path(project, flags.target_path, environ) / _STAMP
        given = working_dir / flags.profiles_dir if flags.profiles_dir else None
        profiles = given or find_profiles_dir(project, environ) or project
        texts = code_of(project, TABLE_FOLDERS)
        # The stamp outlasts a revert of the settings, after which dbt would build onto every view.
        if not (stamp.exists() or any(map(_NAMES_A_VIEW.search, texts.values()))):
            is_fresh_checkout = not stamp.with_name("manifest.json").exists()
            if not (is_fresh_checkout and _lake_names_views(project, profiles, flags)):
                return
        state = digest_of_inputs(texts, profiles, flags, environ)
        if not (stamp.exists() and stamp.read_text() == state):
            _ask_dbt_and_the_lake(project, profiles, flags, environ, executable)
            stamp.parent.mkdir(parents=True, exist_ok=True)
            stamp.write_text(state)


def _lake_of(project: Path, profiles: Path, flags: Flags) -> LakeConfig:
    """Find the lake of the target that dbt is to run on."""
    from dataraft_dbt.dbt.builds.profiles import target_name
    from dataraft_dbt.lake.locate import LakeConfig

    target = target_name(project, profiles_dir=profiles, target=flags.target)
    return LakeConfig.from_project(project, target=target, profiles_dir=profiles, write=False)


def _lake_names_views(project: Path, profiles: Path, flags: Flags) -> bool:
    """Say whether the lake has recorded a name for any stable view."""
    from dataraft_dbt.lake.lake import opened

    with opened(_lake_of(project, profiles, flags)) as lake:
        return bool(lake.standing().named)


def _ask_dbt_and_the_lake(
    project: Path, profiles: Path, flags: Flags, environ: Mapping[str, str], executable: str
) -> None:
    """Have dbt parse the project, and refuse if it would build onto a stable view of the lake."""
    from dataraft_dbt.dbt.commands.selection import parsed_manifest
    from dataraft_dbt.lake.lake import opened
    from dataraft_dbt.publication.refusals.view_names import refuse_any_overwrite

    config = _lake_of(project, profiles, flags)
    options = {
        "--target": flags.target,
        "--profile": flags.profile,
        "--profiles-dir": profiles,
        "--target-path": flags.target_path,
        "--vars": flags.vars,
    }
    manifest = parsed_manifest(project, options, executable, environ)
    with opened(config) as lake:
        refuse_any_overwrite(lake, manifest)
