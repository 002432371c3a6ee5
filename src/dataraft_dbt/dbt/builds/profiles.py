"""The connection that a build used, read from dbt's profiles.yml."""

from __future__ import annotations

import hashlib
import json
import os
import re
from pathlib import Path
from typing import Any

from msgspec import Struct

from dataraft_dbt.dbt.artifacts.manifest import Manifest
from dataraft_dbt.dbt.builds.build_result import BuildResult
from dataraft_dbt.dbt.builds.invocation import Conditions, is_dbt_2
from dataraft_dbt.dbt.project.env_file import dbt_environ
from dataraft_dbt.dbt.project.flags import dbt_variable
from dataraft_dbt.dbt.project.folders import PROFILES_FILE, find_profiles_dir, project_setting
from dataraft_dbt.documents.paths import StrPath, absolute, user_path
from dataraft_dbt.documents.templates import render
from dataraft_dbt.documents.yaml_text import read_yaml
from dataraft_dbt.engines.location import WORKING_DIR, Profile
from dataraft_dbt.engines.lookup import catalog_of, is_file_based
from dataraft_dbt.engines.registry import kind_named
from dataraft_dbt.errors import ConfigError, PublicationRefused, did_you_mean

# `:memory:`, `md:name`, `s3://...` and the like. One letter before a colon is a Windows drive.
_NOT_A_FILE = re.compile(r":|[A-Za-z][\w+]+:")
_SETS_ZONE = re.compile(r"(?i)\bset\s+global\s+\W?timezone\b")
_ADDRESS = ("type", "host", "port", "database", "dbname", "catalog")
# DuckDB's settings that last only as long as the connection that sets them.
_OF_A_SESSION = (
    "timezone", "calendar", "schema", "search_path", "file_search_path", "integer_division",
    "ieee_floating_point_ops", "scalar_subquery_error_on_multiple_rows",
)  # fmt: skip


class Output(Struct, frozen=True):
    """One target of a profile, rendered."""

    target: str
    type: str
    settings: dict[str, Any]
    connection: str = ""  # a digest of its address

    def __repr__(self) -> str:  # the settings hold passwords
        return f"Output(target={self.target!r}, type={self.type!r})"

    def __rich_repr__(self) -> Any:
        return [("target", self.target), ("type", self.type)]


class _NoProfile(ConfigError):
    """No profiles.yml, or no such profile in it, can be found."""


def read_output(
    project_dir: StrPath | None,
    *,
    build: BuildResult | None = None,
    profiles_dir: StrPath | None = None,
    profile: str | None = None,
    target: str | None = None,
) -> Output:
    """Read the profile's output that `build` used, or without one the output dbt would use now."""
    found = _Profile(project_dir, build, profiles_dir, profile)
    output = found.output(_choose_target(found, build, target))
    if build and build.manifest.adapter not in ("", output.type):
        raise PublicationRefused(
            "target_mismatch",
            f"The build ran on {build.manifest.adapter}, but target {output.target!r} is now "
            f"{output.type}. Use the profile and the environment that the build had.",
        )
    if build and build.last.conditions.connection not in (None, output.connection):
        raise PublicationRefused(
            "other_database",
            f"The target {output.target!r} now leads to another database than when dbt ran. "
            "Use the profile and the environment that the build had, or give --lake.",
        )
    if build and is_dbt_2(build.run_results) and is_file_based(output.type):
        _drop_what_dbt_2_loses(output.settings)
    if build and (zone := build.last.conditions.time_zone):
        _default_zone(output, zone, build.manifest)
    return output


def _default_zone(output: Output, zone: str, manifest: Manifest) -> None:
    """Put the time zone of dbt's machine into the output, if dbt's session used that zone.

    PostgreSQL's session takes the server's zone, so it is left alone.
    """
    settings, kind = output.settings, kind_named(output.type)
    if kind and kind.zone_key:
        settings[kind.zone_key] = settings.get(kind.zone_key) or zone
    elif output.type == "duckdb" and isinstance(given := settings.get("settings") or {}, dict):
        hooks = (n for n in manifest.nodes.values() if n.resource_type == "operation")
        code = [hook.compiled_code or hook.raw_code or "" for hook in hooks]
        code += [macro.macro_sql for macro in manifest.macros.values()] if code else []
        names = {str(name).lower() for name in (*given, *(settings.get("config_options") or ()))}
        if "timezone" not in names and not any(map(_SETS_ZONE.search, code)):
            settings["settings"] = given | {"TimeZone": zone}


def _drop_what_dbt_2_loses(settings: dict[str, Any]) -> None:
    """Remove the DuckDB settings that have no effect under dbt 2.

    It ignores `config_options`, and applies `settings` on a connection that it then closes.
    """
    settings.pop("config_options", None)
    if isinstance(given := settings.get("settings"), dict):
        settings["settings"] = {k: v for k, v in given.items() if k.lower() not in _OF_A_SESSION}


def output_of_this_run(build: BuildResult) -> Output:
    """Read the output of a build that has just run, with its options and in this environment."""
    found = _Profile(None, build, None, None, has_options=True)
    return found.output(build.target or found.named_target())


def environ_of(project_dir: StrPath | None, build: BuildResult | None) -> dict[str, str]:
    """Give the environment that the build's dbt would see now, or else the installed dbt."""
    project = absolute(project_dir or (build and build.project_dir) or ".")
    if build is None:
        return dbt_environ(project, None, os.environ)
    folder = absolute(project / build.last.conditions.working_dir)
    return dbt_environ(folder, build.manifest.dbt_version, {**os.environ, **build.env})


def target_name(
    project_dir: StrPath | None,
    *,
    build: BuildResult | None = None,
    profiles_dir: StrPath | None = None,
    profile: str | None = None,
    target: str | None = None,
) -> str | None:
    """Name the target that `read_output` would read, or give None if nothing names it."""
    found = None
    if not (build.target if build else target):
        try:
            found = _Profile(project_dir, build, profiles_dir, profile)
        except _NoProfile:
            return target or (
                None if build else dbt_variable("TARGET", environ_of(project_dir, None))
            )
    return _choose_target(found, build, target)


def targets_of(project: Path, profiles_dir: StrPath | None) -> list[str]:
    """List the targets of the project's profile, or none if that can't be read."""
    try:
        return _Profile(project, None, profiles_dir, None).targets
    except ConfigError:
        return []


def _choose_target(profile: _Profile | None, build: BuildResult | None, asked: str | None) -> str:
    """Choose between the target that was asked for and the build's. Refuse if they differ."""
    if build is None:
        return asked or (profile.named_target() if profile else "")
    used = build.target or (profile.only_target_for(build) if profile else None)
    if not (asked or used):
        raise PublicationRefused(
            "unknown_target",
            "Neither dbt's artifacts nor its log say which target this build used. "
            "Give --target, or run dbt as `dataraft dbt ...`.",
        )
    if asked and used and asked != used:
        raise PublicationRefused(
            "target_mismatch",
            f"The build used the dbt target {used!r}, not {asked!r}. "
            f"Build with `--target {asked}` first, or leave the target out.",
        )
    if profile and build.target and not asked and profile.has_rival(build.target):
        raise PublicationRefused(
            "unknown_target",
            f"Several profiles have a target {used!r}, and dbt's log doesn't say which this "
            f"build used. Give --target {used} if it was the project's, or run dbt as "
            "`dataraft dbt ...`.",
        )
    return asked or used or ""


class _Profile:
    """One profile of profiles.yml, of which only the parts that are asked for are rendered."""

    def __init__(
        self,
        project_dir: StrPath | None,
        build: BuildResult | None,
        profiles_dir: StrPath | None,
        name: str | None,
        *,
        has_options: bool = False,
    ) -> None:
        project_dir = project_dir or (build.project_dir if build else None)
        self._project = absolute(project_dir or ".")
        self._environ = environ_of(self._project, build)
        ran = build.last.conditions if build else Conditions()
        self._working_dir = ran.working_dir
        # dbt 2 keeps its options to itself. A receipt's digest shows if they would have mattered.
        is_silent = build is not None and is_dbt_2(build.run_results)
        self._is_unrecorded = is_silent and not (has_options or ran.connection)
        self._is_name_known = ran.profile is not None or not self._is_unrecorded
        given_vars = build.run_results.args.vars if build else None
        self._vars = given_vars if isinstance(given_vars, dict) else {}

        folder = profiles_dir or (build.profiles_dir if build else None)
        folder = folder or find_profiles_dir(self._project, self._environ)
        if not folder or not (path := absolute(folder) / PROFILES_FILE).is_file():
            places = folder or "the project, the working directory or ~/.dbt"
            raise _NoProfile(
                f"There is no {PROFILES_FILE} in {places}. Give --profiles-dir, or --lake."
            )
        used = ran.profile if build else name or dbt_variable("PROFILE", self._environ)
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
        self.targets = list(_outputs(self._data))

    def named_target(self) -> str:
        """Name the target that dbt would take now if it were given none."""
        default = self._data.get("target", "default")
        return dbt_variable("TARGET", self._environ) or str(self._render(default, "target"))

    def only_target_for(self, build: BuildResult) -> str | None:
        """Name the target of a build that doesn't record it, if only one is possible."""
        default, outputs = str(self._data.get("target", "default")), _outputs(self._data)
        # dbt 1 records any target but the default. One in Jinja may have been another then.
        if not is_dbt_2(build.run_results) and "{" not in default:
            return default
        return next(iter(outputs)) if len(outputs) == 1 else None

    def has_rival(self, target: str) -> bool:
        """Say whether the build may have used another profile's target of this name."""
        others = (data for name, data in self._document.data.items() if name != self._name)
        return not self._is_name_known and any(target in _outputs(data) for data in others)

    def output(self, target: str) -> Output:
        """Render one target's settings, with a digest of the address that they connect to."""
        outputs = _outputs(self._data)
        if target not in outputs:
            raise self._document.error(
                (self._name, "outputs"),
                f"the profile has no target {target!r}. Its targets: {', '.join(outputs)}.",
            )
        settings = self._render(outputs[target], "outputs", target)
        if not isinstance(settings, dict) or not isinstance(settings.get("type"), str):
            at = (self._name, "outputs", target)
            raise self._document.error(at, f"the target {target!r} has no `type`. Add it.")
        address = [str(settings.get(key)) for key in _ADDRESS]
        kind = kind_named(settings["type"])
        address += [str(settings[k]) for k in (kind.address_keys if kind else ()) if k in settings]
        if is_file_based(settings["type"]):
            # Before its paths are made absolute, so that it moves with the project.
            if catalog := catalog_of(Profile(settings["type"], settings)):
                address += catalog
                settings[WORKING_DIR] = str(self._project / self._working_dir)
            attachments = settings.get("attach")
            for entry in [settings, *(attachments if isinstance(attachments, list) else [])]:
                address.append(self._anchor_path(entry))
        connection = hashlib.sha256(json.dumps(address).encode()).hexdigest()[:16]
        return Output(target, settings["type"], settings, connection)

    def _anchor_path(self, entry: Any) -> str:
        """Make the entry's file path absolute, and return a form that moves with the project."""
        if not isinstance(entry, dict) or not isinstance(path := entry.get("path"), str):
            return ""
        # The path of a PostgreSQL or MySQL attachment is a connection string.
        is_file = str(entry.get("type") or "duckdb").lower() in ("duckdb", "sqlite")
        if not (path and is_file) or _NOT_A_FILE.match(path):
            return ""
        entry["path"] = str(self._project / self._working_dir / user_path(path))
        return os.path.normpath(self._working_dir / user_path(path))

    def _render(self, data: Any, *at: str) -> Any:
        """Render the Jinja in a part of the profile."""
        return render(self._document, data, (self._name, *at), {"var": self._var}, self._environ)

    def _var(self, name: str, *default: Any) -> Any:
        """Answer Jinja's `var()` with the value that the build had."""
        if self._is_unrecorded:
            raise ConfigError(
                "dbt 2 doesn't record vars. Run it as `dataraft dbt`, or give --lake."
            )
        if name not in self._vars and not default:
            raise ConfigError(f"the build had no var {name!r}. Give it a default, or give --lake.")
        return self._vars.get(name, *default)


def _outputs(profile: Any) -> dict[str, Any]:
    """Give a profile's `outputs`, or none if it is malformed."""
    outputs = profile.get("outputs") if isinstance(profile, dict) else None
    return outputs if isinstance(outputs, dict) else {}
