"""Finding the dbt program, and starting it."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

from dataraft_dbt.dbt.commands.process import run_process, to_stderr
from dataraft_dbt.documents.paths import StrPath
from dataraft_dbt.errors import BuildFailed, ConfigError

# Left over in a shell, these would quietly make a build that can't be published.
_CLEARED = frozenset(
    f"{prefix}{name}"
    for prefix in ("DBT_", "DBT_ENGINE_")
    for name in (
        "EMPTY",
        "SAMPLE",
        "INDIRECT_SELECTION",
        "RESOURCE_TYPES",
        "EXCLUDE_RESOURCE_TYPES",
    )
)


def dbt_environment() -> dict[str, str]:
    """Give our environment without the variables that would change what dbt builds."""
    return {name: value for name, value in os.environ.items() if name not in _CLEARED}


def find_dbt(executable: StrPath | None = None, *, as_typed: bool = False) -> str:
    """Find the dbt program: by default the one beside this Python.

    `as_typed` prefers the one that a shell would run.
    """
    executable = executable or os.environ.get("DATARAFT_DBT")
    if executable:
        found = shutil.which(executable)
    else:
        beside, on_path = shutil.which("dbt", path=Path(sys.executable).parent), shutil.which("dbt")
        found = (on_path or beside) if as_typed else (beside or on_path)
    if not found:
        raise ConfigError(
            f"Can't find the program {str(executable or 'dbt')!r}. Install dbt with your adapter "
            "(`pip install dbt-duckdb`), or give its path as `executable` or in DATARAFT_DBT."
        )
    return str(Path(found).absolute())


def start_dbt(
    command: list[str],
    project: Path,
    environ: Mapping[str, str],
    on_line: Callable[[str], None] = to_stderr,
    meanwhile: Callable[[], object] = lambda: None,
) -> int:
    """Run dbt to its end, give each line of its output to `on_line`, and return its exit code."""
    plain = {} if sys.stderr.isatty() else {"DBT_USE_COLORS": "false"}
    variables = {"PYTHONUNBUFFERED": "1", **plain, **environ}
    try:
        # In the project, since a relative DuckDB path follows the working directory.
        return run_process(command, project, variables, on_line, meanwhile)
    except OSError as error:
        raise cannot_start(command[0], error) from None


def cannot_start(program: str, error: OSError) -> BuildFailed:
    """Word the error for a dbt that can't be started."""
    return BuildFailed(
        f"Can't start {program}: {error.strerror}. Check that `dbt --version` runs.", None
    )
