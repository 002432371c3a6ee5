"""`dbt build` as a subprocess, which leaves no lock or state behind in ours."""

from __future__ import annotations

import json
import os
import re
import shutil
import sys
import uuid
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from dataraft_dbt.dbt.artifacts import BuildResult, load_build
from dataraft_dbt.dbt.gate import explain_failure
from dataraft_dbt.dbt.process import run_process, to_stderr
from dataraft_dbt.dbt.project import (
    StrPath,
    absolute,
    find_profiles_dir,
    find_target_path,
    require_project,
)
from dataraft_dbt.errors import BuildFailed, ConfigError, PublicationRefused

# Left over in a shell, these would quietly make a build that can't be published.
_CLEARED = frozenset(
    f"{prefix}{name}"
    for prefix in ("DBT_", "DBT_ENGINE_")
    for name in ("EMPTY", "SAMPLE", "INDIRECT_SELECTION", "EXCLUDE_RESOURCE_TYPES")
)
# dbt copies DBT_ENV_CUSTOM_ENV_* into its results, which proves that they are this call's.
_TOKEN = "DATARAFT_BUILD"


def build(
    project_dir: StrPath = ".",
    *,
    select: str | Sequence[str] | None = None,
    exclude: str | Sequence[str] | None = None,
    selector: str | None = None,
    target: str | None = None,
    profile: str | None = None,
    profiles_dir: StrPath | None = None,
    target_path: StrPath | None = None,
    vars: Mapping[str, Any] | str | None = None,
    full_refresh: bool = False,
    threads: int | None = None,
    defer: bool = False,
    state: StrPath | None = None,
    args: Sequence[str] = (),
    env: Mapping[str, str] | None = None,
    executable: StrPath | None = None,
    quiet: bool = False,
) -> BuildResult:
    """Run `dbt build` in the project, with its output on stderr, and return its artifacts.

    `args` are further arguments for dbt, and `env` is added to its environment. With `quiet`, dbt
    prints only errors. Raises `BuildFailed` unless dbt succeeds.
    """
    project = require_project(project_dir)
    _check_arguments(select, exclude, selector, args)
    added = {name: str(value) for name, value in (env or {}).items()}
    environ = dbt_environment() | added
    folder = find_target_path(project, target_path, environ)
    profiles = absolute(profiles_dir) if profiles_dir else find_profiles_dir(project, environ)
    options = {
        "--project-dir": project,
        "--target-path": folder,
        "--profiles-dir": profiles,
        "--select": _selection(select),
        "--exclude": _selection(exclude),
        "--selector": selector,
        "--target": target,
        "--profile": profile,
        "--vars": json.dumps(dict(vars), default=str, ensure_ascii=False)
        if isinstance(vars, Mapping)
        else vars,
        "--threads": threads,
        "--state": state,
    }
    flags = {
        "--write-json": True,
        "--full-refresh": full_refresh,
        "--defer": defer,
        "--quiet": quiet,
        "--no-use-colors": not sys.stderr.isatty(),
    }
    command = [find_dbt(executable), "build"]
    for option, value in options.items():
        command += [] if value in (None, "") else [option, str(value)]
    command += [flag for flag, is_set in flags.items() if is_set and flag not in args]

    token = uuid.uuid4().hex
    environ |= {f"DBT_ENV_CUSTOM_ENV_{_TOKEN}": token, "PYTHONUNBUFFERED": "1"}
    exit_code = run_dbt([*command, *args], project, environ)
    return _outcome(folder, project, token, exit_code, added)


def build_models(project_dir: StrPath, models: Sequence[str], **options: Any) -> BuildResult:
    """Build models, by name or unique id, with all upstream of them; with none, everything."""
    selectors = []
    for model in models:
        found = re.fullmatch(r"(?:model|seed|snapshot)\.\w+\.([\w.-]+)|([\w-]+)", model)
        if not found:
            raise PublicationRefused(
                "selection_syntax",
                f"{model!r} is not one node's name or unique id. Run `dbt build` with your "
                "selection, and then publish.",
            )
        selectors.append(f"+{found[1] or found[2]}")
    return build(project_dir, select=selectors or None, **options)


def dbt_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in _CLEARED}


def _selection(value: str | Sequence[str] | None) -> str:
    return (value if isinstance(value, str) else " ".join(value or ())).strip()


def _check_arguments(
    select: str | Sequence[str] | None,
    exclude: str | Sequence[str] | None,
    selector: str | None,
    args: Sequence[str],
) -> None:
    if select is not None and not _selection(select):
        raise ConfigError("`select` is empty. Name what to build, or omit it to build everything.")
    if selector and (select or exclude):
        raise ConfigError("dbt ignores `select` and `exclude` beside a `selector`. Give only one.")
    if isinstance(args, str):
        raise ConfigError('`args` is a list of arguments, such as ["--fail-fast"].')
    for option in ("--project-dir", "--target-path"):
        if any(str(argument).partition("=")[0] == option for argument in args):
            parameter = option[2:].replace("-", "_")
            raise ConfigError(f"Give `{parameter}=` instead of {option} in `args`.")


def find_dbt(executable: StrPath | None) -> str:
    if executable:
        found = shutil.which(executable)
    else:
        found = shutil.which("dbt", path=Path(sys.executable).parent) or shutil.which("dbt")
    if not found:
        raise ConfigError(
            f"Can't find the program {str(executable or 'dbt')!r}. Install dbt with your adapter "
            "(`pip install dbt-duckdb`), or give its path as `executable`."
        )
    return str(Path(found).absolute())


def run_dbt(
    command: list[str],
    project: Path,
    environ: dict[str, str],
    on_line: Callable[[str], None] = to_stderr,
) -> int:
    try:
        # In the project, since a relative DuckDB path follows the working directory.
        return run_process(command, project, environ, on_line)
    except OSError as error:
        message = f"Can't start {command[0]}: {error.strerror}. Check that `dbt --version` runs."
        raise BuildFailed(message, None) from None


def _outcome(
    folder: Path, project: Path, token: str, exit_code: int, env: dict[str, str]
) -> BuildResult:
    no_results = (
        f"dbt exited with code {exit_code} and left no results of this run in {folder}. "
        "Fix what dbt reported, and build again."
    )
    try:
        result = replace(load_build(folder, project), exit_code=exit_code, env=env)
    except PublicationRefused as refusal:
        is_missing = exit_code or refusal.reason == "artifacts_missing"
        raise BuildFailed(no_results if is_missing else str(refusal), None) from None
    if result.run_results.metadata.env.get(_TOKEN) != token:
        raise BuildFailed(no_results, None)
    if not result.success:
        raise BuildFailed(explain_failure(result), result)
    return result
