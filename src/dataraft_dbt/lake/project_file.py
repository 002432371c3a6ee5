"""`dataraft.yml`, which lies beside `dbt_project.yml`."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

from dataraft_dbt.dbt.artifacts import BuildResult
from dataraft_dbt.dbt.last_build import last_build
from dataraft_dbt.dbt.profiles import environ_of, read_output, target_name
from dataraft_dbt.dbt.project import StrPath, absolute, find_project
from dataraft_dbt.documents.paths import user_path
from dataraft_dbt.documents.templates import render
from dataraft_dbt.documents.typed import decode
from dataraft_dbt.documents.yaml_text import Document, Location, read_yaml
from dataraft_dbt.engines.connect import Profile, engine_kind
from dataraft_dbt.errors import ConfigError, DataraftError, did_you_mean
from dataraft_dbt.lake.config import LakeConfig, Notice

FILE_NAME = "dataraft.yml"
_OTHER_SECTIONS = ("targets", "pipelines", "schedules")
_DEFAULTS = LakeConfig()


class _Settings(Struct, frozen=True):
    layers: Sequence[str] = _DEFAULTS.layers
    namespace: str | None = None
    grants: Sequence[str] = ()
    mirror: str | None = None
    notify: Sequence[Notice] = ()
    lock_timeout: float = _DEFAULTS.lock_timeout
    share_storage: bool = True
    dialect: str = _DEFAULTS.dialect
    partial: bool = False

    def __post_init__(self) -> None:
        LakeConfig(**asdict(self))  # so that a fault is reported with its line


def project_config(
    folder: Path | None,
    target: str | None,
    profiles_dir: StrPath | None,
    target_path: StrPath | None,
    location: Any,
    build: BuildResult | None,
) -> LakeConfig:
    project = absolute(folder) if folder else build.project_dir if build else find_project()
    if location is None and project is None and profiles_dir is None:
        raise ConfigError(
            "There is no dbt project here to find the lake from. Run this inside one, or give "
            "--project-dir or --lake."
        )
    document = read_project_file(project)
    has_targets = bool(document and document.data.get("targets"))
    # A lake that is given by name needs no target, unless the settings differ between them.
    with suppress(*[] if location is None or has_targets else [DataraftError]):
        if project and not (build or target):
            build = last_build(project, target_path, profiles_dir)
    which: dict[str, Any] = {"build": build, "profiles_dir": profiles_dir, "target": target}
    if location is None:
        output = read_output(project, **which)
        location, target = Profile(output.type, output.settings), output.target
    elif has_targets or (target and build):
        target = target_name(project, **which)
    if build and not isinstance(location, Profile) and engine_kind(location) == "duckdb":
        location = _with_profile(location, project, which)
    if not document or not project:
        return LakeConfig(location, target=target)
    if has_targets and not target:
        raise document.error(("targets",), "no dbt profile says which target this is. Give one.")
    settings = _settings(document, target, environ_of(project, build))
    if settings["mirror"] and "://" not in settings["mirror"]:
        settings["mirror"] = str(project / user_path(settings["mirror"]))
    return LakeConfig(location, target=target, **settings)


def default_dialect(project: Path | None, target: str | None = None) -> str:
    """The `dialect` setting alone, which needs neither a profile nor the others' variables."""
    document = read_project_file(project)
    if document is None:
        return _DEFAULTS.dialect
    return str(_settings(document, target, environ_of(project, None), "dialect")["dialect"])


def read_project_file(project: Path | None) -> Document | None:
    if project is None:
        return None
    if not (project / FILE_NAME).exists():
        if (project / "dataraft.yaml").exists():
            raise ConfigError(f"{project / 'dataraft.yaml'} is not read. Rename it {FILE_NAME}.")
        return None
    document = read_yaml(project / FILE_NAME, ConfigError)
    document.data = decode(document, dict[str, Any], document.data)
    return document


def _settings(
    document: Document, target: str | None, environ: dict[str, str], only: str | None = None
) -> dict[str, Any]:
    sections = document.data.get("targets")
    targets = decode(document, dict[str, dict[str, Any]], sections, ("targets",))
    general = {key: value for key, value in document.data.items() if key not in _OTHER_SECTIONS}
    places: dict[Location, dict[str, Any]] = {(): general}
    places |= {("targets", name): values for name, values in targets.items()}
    known = _Settings.__struct_fields__
    for at, values in places.items():
        for key in values.keys() - known:
            keys = (*known, *(() if at else _OTHER_SECTIONS))
            advice = did_you_mean(key, keys) or f" The keys here are: {', '.join(keys)}."
            raise document.error((*at, key), f"unknown key {key!r}.{advice}")
    # Only the values in use are rendered: another target's variables need not be set.
    used = {key: at for at in [(), ("targets", target or "")] for key in places.get(at, {})}
    settings = asdict(_Settings())
    for key, at in used.items():
        if only not in (None, key):
            continue
        value = render(document, {key: places[at][key]}, at, environ=environ)
        settings[key] = getattr(decode(document, _Settings, value, at), key)
    return settings


def _with_profile(location: Any, project: Path | None, which: dict[str, Any]) -> Any:
    """The build's profile if it leads to this very file: views may need its attachments."""
    from dataraft_dbt.engines.duckdb.profile import lake_file

    with suppress(DataraftError, OSError):
        output = read_output(project, **which)
        if output.type == "duckdb" and Path(lake_file(output.settings)).samefile(location):
            return Profile(output.type, output.settings)
    return location
