"""Where a dbt project and its folders are, found as dbt finds them."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from dataraft_dbt.dbt.artifacts.json_file import RUN_RESULTS, Artifact, read_artifact
from dataraft_dbt.dbt.project.env_file import READING_VERSIONS, dbt_environ
from dataraft_dbt.dbt.project.flags import dbt_variable
from dataraft_dbt.documents.paths import StrPath, absolute
from dataraft_dbt.documents.templates import render
from dataraft_dbt.documents.yaml_text import read_yaml
from dataraft_dbt.errors import ConfigError, PublicationRefused

PROJECT_FILE = "dbt_project.yml"
PROFILES_FILE = "profiles.yml"

Environ = Mapping[str, str]


def find_project(start: Path | None = None) -> Path | None:
    """Find the project that holds `start`: by default DBT_PROJECT_DIR, or the working directory."""
    folder = absolute(start or dbt_variable("PROJECT_DIR", os.environ) or ".")
    return next((f for f in (folder, *folder.parents) if (f / PROJECT_FILE).is_file()), None)


def require_project(project_dir: StrPath) -> Path:
    """Give the project that holds this folder, or raise `ConfigError`."""
    project = find_project(Path(project_dir)) if absolute(project_dir).is_dir() else None
    if project is None:
        raise ConfigError(
            f"There is no {PROJECT_FILE} in {absolute(project_dir)}. Give the dbt project's folder."
        )
    return project


def project_setting(project_dir: Path, key: str, environ: Environ = os.environ) -> str | None:
    """Read a top-level value of dbt_project.yml, with its Jinja rendered."""
    value = _project_values(project_dir, [key], environ)[key]
    return None if value is None else str(value)


def project_flag(project_dir: Path, name: str) -> bool:
    """Read one of the `flags` of dbt_project.yml as a boolean of YAML 1.1, as dbt does."""
    flags = _project_values(project_dir, ["flags"], os.environ)["flags"]
    return isinstance(flags, dict) and str(flags.get(name)).lower() in ("true", "yes", "on")


def project_paths(project_dir: Path, defaults: Mapping[str, str]) -> dict[str, list[Path]]:
    """Read the lists of paths under these keys of dbt_project.yml, or take their defaults."""
    environ = dbt_environ(project_dir, None, os.environ)
    return {
        key: [
            (project_dir / str(path)).resolve()
            for path in (value if isinstance(value, list) else [value or defaults[key]])
        ]
        for key, value in _project_values(project_dir, defaults, environ).items()
    }


def find_package(project_dir: Path, name: str) -> Path:
    """Find the folder of an installed package, which needn't have the package's name."""
    key = "packages-install-path"
    [installed] = project_paths(project_dir, {key: "dbt_packages"})[key]
    if (installed / name / PROJECT_FILE).is_file():
        return installed / name
    for file in sorted(installed.glob(f"*/{PROJECT_FILE}")):
        if project_setting(file.parent, "name") == name:
            return file.parent
    raise ConfigError(f"The package {name} is not in {installed}. Run `dbt deps`.")


def _project_values(project_dir: Path, keys: Iterable[str], environ: Environ) -> dict[str, Any]:
    """Read and render some top-level values of dbt_project.yml."""
    if not (project_dir / PROJECT_FILE).is_file():
        return dict.fromkeys(keys)
    document = read_yaml(project_dir / PROJECT_FILE, ConfigError)
    if not isinstance(document.data, dict):
        raise document.error((), "this is not a dbt project file. Check it with `dbt debug`.")
    return {key: render(document, document.data.get(key), (key,), environ=environ) for key in keys}


def find_target_path(
    project_dir: StrPath, given: StrPath | None = None, environ: Environ = os.environ
) -> Path:
    """Find the folder of dbt's artifacts. A relative path is taken from the project."""
    project = absolute(project_dir)
    if path := given or dbt_variable("TARGET_PATH", environ):
        return project / path
    # A folder named in `.env` counts if the dbt that wrote to it reads that file.
    for version in READING_VERSIONS:
        if path := dbt_variable("TARGET_PATH", dbt_environ(project, version, environ)):
            writer = _version_in(project / path)
            if dbt_variable("TARGET_PATH", dbt_environ(project, writer, environ)) == path:
                return project / path
    return project / (project_setting(project, "target-path", environ) or "target")


def _version_in(folder: Path) -> str | None:
    """Give the version of dbt that wrote a target folder's results, if there are any."""
    try:
        return read_artifact(folder / RUN_RESULTS, Artifact).metadata.dbt_version
    except PublicationRefused:
        return None


def find_profiles_dir(project_dir: Path | None, environ: Environ = os.environ) -> Path | None:
    """Find the folder of profiles.yml: DBT_PROFILES_DIR, the project, here, or `~/.dbt`."""
    if named := dbt_variable("PROFILES_DIR", environ):
        return absolute(named)
    folders = (project_dir, Path.cwd(), Path.home() / ".dbt")
    return next((f for f in folders if f and (f / PROFILES_FILE).is_file()), None)
