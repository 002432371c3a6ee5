"""The `pipelines` and `schedules` of `dataraft.yml`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from msgspec import Struct

from dataraft_dbt.dbt.project.folders import require_project
from dataraft_dbt.documents.paths import StrPath
from dataraft_dbt.documents.typed import decode
from dataraft_dbt.documents.yaml_text import Location
from dataraft_dbt.errors import ConfigError, did_you_mean
from dataraft_dbt.lake.project_file import read_project_file, rendered
from dataraft_dbt.lake.settings import SETTINGS_FILE

T = TypeVar("T")

_NAME = re.compile(r"\w[\w.-]{0,99}")  # it must do as an orchestrator's id too
_CRON = re.compile(r"@[a-z]+|[\w*,/#?-]+(\s+[\w*,/#?-]+){4}")
_PIPELINE_KEYS = ("command", "destination", "env")


class Destination(Struct, frozen=True, kw_only=True):
    """A table that a pipeline fills: in a file at `path`, or in a `database` on a `host`.

    BigQuery has no host, and Spark no database.
    """

    schema: str
    table: str
    path: str | None = None
    host: str | None = None
    port: int | None = None
    database: str | None = None

    def __post_init__(self) -> None:
        if (self.host or self.port) if self.path else not (self.host or self.database):
            raise ConfigError(
                "a destination has either a DuckDB `path`, or a `host` or `database`."
            )


class Command(Struct, frozen=True):
    """A pipeline's program with its arguments, and the variables that it adds."""

    arguments: tuple[str, ...]
    env: Mapping[str, str]

    def __repr__(self) -> str:
        return "Command(...)"  # either may hold a secret


class Schedule(Struct, frozen=True, kw_only=True):
    """One entry of `schedules`.

    `publish` lists models, or maps each to its contract. By default it is the marked models.
    """

    selector: str
    cron: str | None = None
    publish: dict[str, str | None] | tuple[str, ...] = ()
    bundle: str | None = None

    def __post_init__(self) -> None:
        if self.cron is not None and not _CRON.fullmatch(self.cron.strip()):
            raise ConfigError('`cron` has five fields, as in "0 2 * * *", or reads like "@daily".')


class Definitions:
    """Reads a project's pipelines and schedules.

    Only what is asked for is rendered, so a pipeline that won't run needs no credentials.
    """

    def __init__(self, project_dir: StrPath) -> None:
        self.project: Path = require_project(project_dir)
        if (document := read_project_file(self.project)) is None:
            raise ConfigError(f"{self.project} has no {SETTINGS_FILE}. Add one, with `schedules`.")
        self.document = document
        self._schedules = self._section("schedules")
        self._pipelines = self._section("pipelines")
        for name, keys in self._pipelines.items():
            self._check_pipeline(("pipelines", name), keys)

    def schedule(self, name: str) -> Schedule:
        """Give the schedule with this name."""
        self._require("schedules", name, self._schedules)
        return self._value(Schedule, self._schedules[name], ("schedules", name))

    def destinations(self) -> dict[str, tuple[Destination, ...]]:
        """Give each pipeline's destinations, in the order of the file."""
        found = {}
        for name, keys in self._pipelines.items():
            given, at = keys["destination"], ("pipelines", name, "destination")
            if isinstance(given, list):
                found[name] = self._value(tuple[Destination, ...], given, at)
            else:
                found[name] = (self._value(Destination, given, at),)
        return found

    def command(self, pipeline: str) -> Command:
        """Give a pipeline's command, with its templates rendered."""
        self._require("pipelines", pipeline, self._pipelines)
        keys, at = self._pipelines[pipeline], ("pipelines", pipeline)
        arguments = self._value(tuple[str, ...], keys["command"], (*at, "command"))
        env = self._value(dict[str, str], keys.get("env"), (*at, "env"))
        if "\0" in "".join([*arguments, *env, *env.values()]) or "=" in "".join(env):
            raise self.document.error(at, "remove the NUL character, or the `=` in a name.")
        return Command(arguments, env)

    def _section(self, key: str) -> dict[str, dict[str, Any]]:
        """Read `pipelines` or `schedules`, and validate the names in it."""
        hint = dict[str, dict[str, Any]]
        section = decode(self.document, hint, self.document.data.get(key), (key,))
        for name in section:
            if not _NAME.fullmatch(name):
                problem = "a name is up to 100 letters, digits, `_`, `.` and `-`. Rename it."
                raise self.document.error((key, name), problem)
        return section

    def _check_pipeline(self, at: Location, keys: dict[str, Any]) -> None:
        """Refuse a pipeline with an unknown key, a missing one, or a command that is no list."""
        for key in keys:
            if key not in _PIPELINE_KEYS:
                advice = _advice(key, _PIPELINE_KEYS)
                raise self.document.error((*at, key), f"unknown key {key!r}.{advice}")
        for key in ("command", "destination"):
            if not keys.get(key):
                raise self.document.error(at, f"the key {key!r} is missing or empty. Add it.")
        if not isinstance(keys["command"], list):
            problem = "no shell runs `command`. Write it as a list, such as [python, load.py]."
            raise self.document.error((*at, "command"), problem)

    def _require(self, section: str, name: str, known: Mapping[str, Any]) -> None:
        """Refuse a name that the section doesn't define."""
        if name not in known:
            advice = _advice(name, known) if known else f" Add it under `{section}`."
            raise self.document.error((section,), f"there is no {section[:-1]} {name!r}.{advice}")

    def _value(self, hint: type[T], data: Any, at: Location) -> T:
        """Render a value of the file, and decode it as the type `hint`."""
        return decode(self.document, hint, rendered(self.document, data, at), at)


def _advice(word: str, known: Iterable[str]) -> str:
    """Suggest the known word that is nearest, or list them all."""
    return did_you_mean(word, known) or f" Choose from: {', '.join(known)}."
