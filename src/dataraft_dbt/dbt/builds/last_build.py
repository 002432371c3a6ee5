"""The build whose target a call follows, when it is given neither a build nor a target."""

from __future__ import annotations

import os
from pathlib import Path

from dataraft_dbt.dbt.builds.build_result import BuildResult, outline_of
from dataraft_dbt.dbt.builds.flaws import spelled
from dataraft_dbt.dbt.builds.invocation import Invocation
from dataraft_dbt.dbt.builds.profiles import target_name
from dataraft_dbt.dbt.builds.receipts import last_invocation, read_receipts
from dataraft_dbt.dbt.project.flags import JUDGED_COMMANDS, dbt_variable
from dataraft_dbt.dbt.project.folders import find_target_path
from dataraft_dbt.documents.paths import StrPath
from dataraft_dbt.errors import ConfigError, PublicationRefused


def last_build(
    project: Path, target_path: StrPath | None = None, profiles_dir: StrPath | None = None
) -> BuildResult | None:
    """Give the last invocation that built or tested in the project, as a build in outline.

    Gives None if there is none, or if DBT_TARGET names the target.
    """
    if dbt_variable("TARGET", os.environ):
        return None
    folder = find_target_path(project, target_path)
    known: list[Invocation] = []
    try:
        known += [one for one in read_receipts(folder) if one.source is not None]
        known.insert(0, last_invocation(folder, project))
    except PublicationRefused as refusal:
        if refusal.reason not in ("artifacts_missing", "dbt_too_old"):
            raise ConfigError(f"{refusal} Or give --target.") from None
    if judged := [one for one in known if one.command in JUDGED_COMMANDS]:
        last = max(reversed(judged), key=lambda one: one.finished_at)
        return outline_of(last.under(connection=None), project)
    if known and (used := known[0].conditions.target):
        # Such a command may have followed a build on that target, or may have had no part in one.
        _require_default(
            used, f"The last command here was {spelled(known[0].command)}", project, profiles_dir
        )
    return None


def require_the_last_target(
    project: Path, target_path: StrPath | None, profiles_dir: StrPath | None
) -> None:
    """Refuse to build with no target if dbt's default isn't the last build's target.

    Our other calls follow the last build, so the two must agree.
    """
    if (last := last_build(project, target_path, profiles_dir)) and last.target:
        _require_default(last.target, "The last build here ran", project, profiles_dir)


def _require_default(used: str, what: str, project: Path, profiles_dir: StrPath | None) -> None:
    """Raise `ConfigError` if the target that was used isn't dbt's default."""
    default = target_name(project, profiles_dir=profiles_dir)
    if default not in (None, used):
        raise ConfigError(
            f"{what} on the target {used!r}, but dbt's default is {default!r}. "
            "Say which you mean with --target."
        )
