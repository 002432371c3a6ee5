"""Where a dbt project and its folders are, found as dbt finds them."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

from dataraft_dbt.documents.paths import user_path
from dataraft_dbt.documents.templates import render
from dataraft_dbt.documents.yaml_text import read_yaml
from dataraft_dbt.errors import ConfigError

PROJECT_FILE = "dbt_project.yml"
PROFILES_FILE = "profiles.yml"

StrPath = str | os.PathLike[str]
Environ = Mapping[str, str]


def dbt_variable(name: str, environ: Environ = os.environ) -> str | None:
    """One of dbt's options from the environment, where it has two spellings."""
    return environ.get(f"DBT_ENGINE_{name}") or environ.get(f"DBT_{name}") or None


def absolute(path: StrPath) -> Path:
    return user_path(path).resolve()


def find_project(start: Path | None = None) -> Path | None:
    """The project that holds `start`: by default DBT_PROJECT_DIR, or the working directory."""
    folder = absolute(start or dbt_variable("PROJECT_DIR") or ".")
    return next((f for f in (folder, *folder.parents) if (f / PROJECT_FILE).is_file()), None)


def require_project(project_dir: StrPath) -> Path:
    project = find_project(Path(project_dir)) if absolute(project_dir).is_dir() else None
    if project is None:
        raise ConfigError(
            f"There is no {PROJECT_FILE} in {absolute(project_dir)}. Give the dbt project's folder."
        )
    return project


def project_setting(project_dir: Path, key: str, environ: Environ = os.environ) -> str | None:
    """A top-level value of dbt_project.yml, rendered."""
    if not (project_dir / PROJECT_FILE).is_file():
        return None
    document = read_yaml(project_dir / PROJECT_FILE, ConfigError)
    if not isinstance(document.data, dict):
        raise document.error((), "this is not a dbt project file. Check it with `dbt debug`.")
    value = render(document, document.data.get(key), (key,), environ=environ)
    return None if value is None else str(value)


def find_target_path(
    project_dir: StrPath, given: StrPath | None = None, environ: Environ = os.environ
) -> Path:
    """The folder of dbt's artifacts. A relative path follows the project."""
    project = absolute(project_dir)
    path = given or dbt_variable("TARGET_PATH", environ)
    return project / (path or project_setting(project, "target-path", environ) or "target")


def find_profiles_dir(project_dir: Path | None, environ: Environ = os.environ) -> Path | None:
    """The folder of profiles.yml for a dbt run in the project, else for one run here."""
    if named := dbt_variable("PROFILES_DIR", environ):
        return absolute(named)
    folders = (project_dir, Path.cwd(), Path.home() / ".dbt")
    return next((f for f in folders if f and (f / PROFILES_FILE).is_file()), None)
