"""The connection that a build used, read from dbt's profiles.yml."""

from __future__ import annotations

import os
import re
from typing import Any

from msgspec import Struct

from dataraft_dbt.dbt.artifacts import BuildResult
from dataraft_dbt.dbt.project import (
    PROFILES_FILE,
    StrPath,
    absolute,
    dbt_variable,
    find_profiles_dir,
    project_setting,
)
from dataraft_dbt.documents.paths import user_path
from dataraft_dbt.documents.templates import render
from dataraft_dbt.documents.yaml_text import read_yaml
from dataraft_dbt.errors import ConfigError, PublicationRefused, did_you_mean

# `:memory:`, `md:name`, `s3://...` and the like. One letter before a colon is a Windows drive.
_NOT_A_FILE = re.compile(r":|[A-Za-z][\w+]+:")


class Output(Struct, frozen=True):
    """One target of a profile, rendered."""

    target: str
    type: str
    settings: dict[str, Any]

    def __repr__(self) -> str:  # the settings hold passwords
        return f"Output(target={self.target!r}, type={self.type!r})"

    def __rich_repr__(self) -> Any:
        return [("target", self.target), ("type", self.type)]


class _NoProfile(ConfigError):
    pass


def read_output(
    project_dir: StrPath | None,
    *,
    build: BuildResult | None = None,
    profiles_dir: StrPath | None = None,
    profile: str | None = None,
    target: str | None = None,
) -> Output:
    """The output that `build` used; without a build, the one that dbt would use now."""
    found = _Profile(project_dir, build, profiles_dir, profile)
    output = found.output(_choose_target(found, build, target))
    if build and build.manifest.adapter not in ("", output.type):
        raise PublicationRefused(
            "target_mismatch",
            f"The build ran on {build.manifest.adapter}, but target {output.target!r} is now "
            f"{output.type}. Use the profile and the environment that the build had.",
        )
    return output


def target_name(
    project_dir: StrPath | None,
    *,
    build: BuildResult | None = None,
    profiles_dir: StrPath | None = None,
    profile: str | None = None,
    target: str | None = None,
) -> str | None:
    """The name of that output; None if nothing names it and no profile can be found."""
    found = None
    if not (build.target if build else target):
        try:
            found = _Profile(project_dir, build, profiles_dir, profile)
        except _NoProfile:
            return target or (None if build else dbt_variable("TARGET"))
    return _choose_target(found, build, target)


def _choose_target(profile: _Profile | None, build: BuildResult | None, asked: str | None) -> str:
    # A build records a target that came from DBT_TARGET, so today's value has no say in it.
    named = build.target if build else asked or dbt_variable("TARGET")
    used = named or (profile.default_target() if profile else "")
    if asked and asked != used:
        raise PublicationRefused(
            "target_mismatch",
            f"The build used the dbt target {used!r}, not {asked!r}. "
            f"Build with `--target {asked}` first, or leave the target out.",
        )
    return used


class _Profile:
    """One profile, of which only the parts asked for are rendered."""

    def __init__(
        self,
        project_dir: StrPath | None,
        build: BuildResult | None,
        profiles_dir: StrPath | None,
        name: str | None,
    ) -> None:
        project_dir = project_dir or (build.project_dir if build else None)
        self._project = absolute(project_dir or ".")
        self._environ = {**os.environ, **(build.env if build else {})}
        given_vars = build.run_results.args.vars if build else None
        self._vars = given_vars if isinstance(given_vars, dict) else {}

        folder = profiles_dir or (build.profiles_dir if build else None)
        folder = folder or find_profiles_dir(self._project, self._environ)
        if not folder or not (path := absolute(folder) / PROFILES_FILE).is_file():
            places = folder or "the project, the working directory or ~/.dbt"
            raise _NoProfile(
                f"There is no {PROFILES_FILE} in {places}. Give --profiles-dir, or --lake."
            )
        used = build.profile if build else name or dbt_variable("PROFILE")
        used = used or project_setting(self._project, "profile", self._environ) or name
        if not used:
            raise _NoProfile(
                f"{self._project} has no dbt_project.yml that names a profile. "
                "Give --project-dir, or --lake."
            )
        if name and name != used:
            raise PublicationRefused(
                "target_mismatch",
                f"The build used the dbt profile {used!r}, not {name!r}. Leave the profile out.",
            )
        self._name = used
        self._document = read_yaml(path, ConfigError)
        profiles = self._document.data if isinstance(self._document.data, dict) else {}
        if not isinstance(profiles.get(used), dict):
            advice = did_you_mean(used, set(profiles) - {used}) or " Add it, or give --lake."
            raise _NoProfile(f"{path} has no profile {used!r}.{advice}")
        self._data: dict[str, Any] = profiles[used]

    def default_target(self) -> str:
        return str(self._render(self._data.get("target", "default"), "target"))

    def output(self, target: str) -> Output:
        outputs = self._data.get("outputs")
        outputs = outputs if isinstance(outputs, dict) else {}
        if target not in outputs:
            raise self._document.error(
                (self._name, "outputs"),
                f"the profile has no target {target!r}. Its targets: {', '.join(outputs)}.",
            )
        settings = self._render(outputs[target], "outputs", target)
        if not isinstance(settings, dict) or not isinstance(settings.get("type"), str):
            at = (self._name, "outputs", target)
            raise self._document.error(at, f"the target {target!r} has no `type`. Add it.")
        if settings["type"] == "duckdb":
            attachments = settings.get("attach")
            for entry in [settings, *(attachments if isinstance(attachments, list) else [])]:
                self._anchor_path(entry)
        return Output(target, settings["type"], settings)

    def _anchor_path(self, entry: Any) -> None:
        if not isinstance(entry, dict) or not isinstance(path := entry.get("path"), str):
            return
        # The path of a PostgreSQL or MySQL attachment is a connection string.
        is_file = str(entry.get("type") or "duckdb").lower() in ("duckdb", "sqlite")
        if path and is_file and not _NOT_A_FILE.match(path):
            entry["path"] = str(self._project / user_path(path))

    def _render(self, data: Any, *at: str) -> Any:
        return render(self._document, data, (self._name, *at), {"var": self._var}, self._environ)

    def _var(self, name: str, *default: Any) -> Any:
        if name not in self._vars and not default:
            raise ConfigError(f"the build had no var {name!r}. Give it a default, or give --lake.")
        return self._vars.get(name, *default)
