"""Running dbt so that it leaves a receipt."""

from __future__ import annotations

import os
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timezone
from pathlib import Path
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from msgspec.structs import replace

from dataraft_dbt.dbt.artifacts.json_file import RUN_RESULTS, SOURCES
from dataraft_dbt.dbt.builds.build_result import outline_of
from dataraft_dbt.dbt.builds.invocation import Conditions, Invocation
from dataraft_dbt.dbt.builds.profiles import output_of_this_run
from dataraft_dbt.dbt.builds.receipts import (
    FRESHNESS,
    has_receipt,
    keep_receipt,
    last_invocation,
    last_recorded_at,
    read_receipts,
    without_results,
)
from dataraft_dbt.dbt.gate.history_file import catch_up, has_verdicts, read_history, write_history
from dataraft_dbt.dbt.project.env_file import READING_VERSIONS, dbt_environ
from dataraft_dbt.dbt.project.flags import JUDGED_COMMANDS, read_flags
from dataraft_dbt.dbt.project.folders import (
    find_profiles_dir,
    find_project,
    find_target_path,
    project_setting,
)
from dataraft_dbt.dbt.project.git_state import git_state
from dataraft_dbt.documents.paths import user_path
from dataraft_dbt.documents.yaml_text import parse_yaml
from dataraft_dbt.errors import ConfigError, DataraftError, PublicationRefused, log

# dbt copies DBT_ENV_CUSTOM_ENV_* into its results, which proves that they are this call's.
_TOKEN = "DATARAFT_BUILD"


def run_with_receipt(
    words: Sequence[str],
    working_dir: Path,
    environ: Mapping[str, str],
    run: Callable[[dict[str, str]], int],
    left_to_us: Callable[[Invocation], frozenset[str]] | None = None,
) -> tuple[int, Invocation | None]:
    """Call `run`, which runs `dbt <words>` in an environment, and keep a receipt of it.

    Returns dbt's exit code, and the invocation if it left results. No trouble with a receipt keeps
    dbt from running: the gate notices a table that was built without one. `left_to_us` names the
    tests that the invocation left out for `--test-once`.
    """
    command = read_flags(words, environ).command
    places = _places(words, working_dir, environ) if command else {}
    is_unseen = False
    for folder, project in places.items():
        with suppress(DataraftError, OSError):
            is_unseen |= command in JUDGED_COMMANDS and _has_an_unseen_run(folder)
        with suppress(DataraftError, OSError):
            _adopt(folder, project)
    token, started = uuid.uuid4().hex, time.time()
    exit_code = run({**environ, f"DBT_ENV_CUSTOM_ENV_{_TOKEN}": token})

    if command not in (*JUDGED_COMMANDS, FRESHNESS) or not places:
        return exit_code, None
    found = _find(places, token, SOURCES if command == FRESHNESS else RUN_RESULTS)
    # A retry or a freshness check that fails at once leaves the build as it was.
    if found is None and (exit_code == 0 or command in ("retry", FRESHNESS)):
        return exit_code, None
    nothing = without_results(command, datetime.now(timezone.utc), Conditions())
    folder, ran = found or (next(iter(places)), nothing)
    ran = ran.under(exit_code=exit_code, follows_unseen_run=is_unseen)
    if found and left_to_us:
        with suppress(PublicationRefused):  # the caller meets that unreadable manifest too
            ran = replace(ran, left_to_us=left_to_us(ran))
    try:
        ran = _described(ran, places[folder], words, working_dir, environ)
        ran = ran.under(git=git_state(places[folder], started))
        _keep(folder, places[folder], ran)
    except (DataraftError, OSError) as error:
        log.warning("No receipt was kept of this run of dbt: %s", error)
    return exit_code, ran if found else None


def _places(
    words: Sequence[str], working_dir: Path, environ: Mapping[str, str]
) -> dict[Path, Path]:
    """Map each target folder that dbt may write to onto its project.

    There can be several, because dbt's versions read `.env` differently.
    """
    places, tried = {}, []
    for version in (*READING_VERSIONS, "1"):
        with suppress(DataraftError):
            if (seen := dbt_environ(working_dir, version, environ)) in tried:
                continue
            tried.append(seen)
            flags = read_flags(words, seen)
            if project := find_project(working_dir / (flags.project_dir or ".")):
                places[find_target_path(project, flags.target_path, seen)] = project
    return places


def _has_an_unseen_run(folder: Path) -> bool:
    """Say whether a plain dbt command ran SQL since our last receipt.

    Its only trace may be that SQL's files, which the next run overwrites.
    """
    seen = last_recorded_at(folder)
    files = (f"{at}/{name}" for at, _, names in os.walk(folder / "run") for name in names)
    return seen is not None and any(os.stat(file).st_mtime > seen for file in files)  # noqa: PTH116


def _adopt(folder: Path, project: Path) -> None:
    """Keep a receipt of a plain run of dbt, before this one overwrites it."""
    last = last_invocation(folder, project)
    is_new = last.command in JUDGED_COMMANDS and not has_receipt(folder, last)
    if is_new and last.has_its_manifest:
        _keep(folder, project, last.under(git=last.git_state_in(project)))


def _keep(folder: Path, project: Path, ran: Invocation) -> None:
    """Add an invocation to the target's history, and keep its receipt.

    The history comes first, since a new receipt drops older ones.
    """
    try:
        if has_verdicts(ran):
            history = read_history(folder, ran)
            earlier = [one for one in read_receipts(folder) if one.shares_target(ran)]
            if catch_up(history, [*earlier, ran], project):
                write_history(folder, ran, history)
    finally:
        keep_receipt(folder, ran)


def _find(places: Mapping[Path, Path], token: str, file: str) -> tuple[Path, Invocation] | None:
    """Find the folder and the invocation whose results carry this run's token."""
    for folder, project in places.items():
        with suppress(DataraftError, OSError):
            last = last_invocation(folder, project, file)
            if last.run_results.metadata.env.get(_TOKEN) == token:
                return folder, last
    return None


def _described(
    ran: Invocation,
    project: Path,
    words: Sequence[str],
    working_dir: Path,
    given: Mapping[str, str],
) -> Invocation:
    """Add to an invocation the conditions that only its command line and environment show."""
    environ = dbt_environ(working_dir, ran.run_results.metadata.dbt_version or None, given)
    flags = read_flags(words, environ)
    ran = ran.under(working_dir=os.path.relpath(working_dir, project), time_zone=_zone(environ))
    if flags.profiles_dir:
        named = user_path(flags.profiles_dir)
        ran = ran.under(profiles_dir=_from(project, working_dir / named))
    if not ran.run_results.args.profiles_dir:  # dbt 2, or a command without run_results.json
        folder = find_profiles_dir(project, environ)
        ran = ran.under(
            target=ran.conditions.target or flags.target,
            profile=flags.profile or project_setting(project, "profile", environ),
            profiles_dir=ran.conditions.profiles_dir or (folder and _from(project, folder)),
            state=flags.state and _from(project, working_dir / user_path(flags.state)),
            empty=flags.empty,
            sample=flags.sample,
            full_refresh=flags.full_refresh,
            defer=flags.defer or bool(ran.conditions.defer),
            is_retry=flags.command == "retry",
        )
        # The vars stay in memory, for a profile that uses them.
        with suppress(ConfigError):
            args = replace(
                ran.run_results.args, vars=parse_yaml(flags.vars or "{}", "", ConfigError).data
            )
            ran = replace(ran, run_results=replace(ran.run_results, args=args))
    with suppress(DataraftError):  # without the profile, dbt's own traces must do
        output = output_of_this_run(outline_of(ran, project, env=environ))
        ran = ran.under(target=output.target, connection=output.connection)
    return ran


def _zone(environ: Mapping[str, str]) -> str | None:
    """Name the machine's time zone, or give None if the time zone database has no name for it."""
    name = environ.get("TZ", "/etc/localtime").removeprefix(":") or "UTC"
    if name.startswith("/"):
        name = os.path.realpath(name).rpartition("zoneinfo/")[2]
    with suppress(ZoneInfoNotFoundError, ValueError, OSError):
        return ZoneInfo(name.removeprefix("posix/")).key
    return None


def _from(project: Path, folder: Path) -> str:
    """Give a folder's path, relative if it lies in the project so that it moves with it."""
    folder = folder.resolve()
    return str(folder.relative_to(project) if folder.is_relative_to(project) else folder)
