"""Reading `dataraft.yml`, which lies beside `dbt_project.yml`. `Settings` has its keys."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from msgspec.structs import asdict

from dataraft_dbt.dbt.builds.profiles import environ_of
from dataraft_dbt.documents.templates import render
from dataraft_dbt.documents.typed import decode
from dataraft_dbt.documents.yaml_text import Document, Location, read_yaml
from dataraft_dbt.errors import ConfigError, did_you_mean
from dataraft_dbt.lake.settings import SETTINGS_FILE, Settings
from dataraft_dbt.sql.text import PORTABLE

_OTHER_SECTIONS = ("targets", "pipelines", "schedules")


def default_dialect(project: Path | None, target: str | None = None) -> str:
    """Read the `dialect` setting alone, which needs no profile and no other setting's variables."""
    document = read_project_file(project)
    if document is None:
        return PORTABLE
    return str(settings_in(document, target, environ_of(project, None), ["dialect"])["dialect"])


def read_project_file(project: Path | None) -> Document | None:
    """Read a project's `dataraft.yml`, if it has one. A key without a value is refused."""
    if project is None:
        return None
    if not (project / SETTINGS_FILE).exists():
        if (project / "dataraft.yaml").exists():
            raise ConfigError(
                f"{project / 'dataraft.yaml'} is not read. Rename it {SETTINGS_FILE}."
            )
        return None
    document = read_yaml(project / SETTINGS_FILE, ConfigError)
    document.never_blank = frozenset({"keep", "older_than", "asset", "check", "reason", "until"})
    document.data = decode(document, dict[str, Any], document.data)
    for at, scalar in document.scalars.items():
        if at and not scalar.text.strip() and (scalar.is_plain or not _is_for_a_program(at)):
            raise document.error(at, f"{_name_of(at)} has no value. Give one, or remove it.")
    return document


def rendered(
    document: Document, data: Any, at: Location, environ: Mapping[str, str] | None = None
) -> Any:
    """Render the Jinja in a setting's data. A value that renders as empty text is refused."""
    if isinstance(data, dict):
        return {k: rendered(document, v, (*at, k), environ) for k, v in data.items()}
    if isinstance(data, list):
        return [rendered(document, v, (*at, i), environ) for i, v in enumerate(data)]
    value = render(document, data, at, environ=environ)
    if isinstance(value, str) and not value.strip() and not _is_for_a_program(at):
        problem = "has no value: its Jinja gives empty text. Give its variable a value."
        raise document.error(at, f"{_name_of(at)} {problem}")
    return value


def _is_for_a_program(at: Location) -> bool:
    """Say whether this place is a pipeline's argument or variable, which may be empty text."""
    return at[0] == "pipelines" and at[2:-1] in (("command",), ("env",))


def _name_of(at: Location) -> str:
    """Name a place in the file, for an error."""
    key = next(key for key in reversed(at) if isinstance(key, str))
    return f"an item of {key!r}" if isinstance(at[-1], int) else repr(key)


def settings_in(
    document: Document, target: str | None, environ: dict[str, str], keys: Collection[str]
) -> dict[str, Any]:
    """Give a target's settings: the `keys` from the file, and defaults for the rest."""
    sections = document.data.get("targets")
    targets = decode(document, dict[str, dict[str, Any]], sections, ("targets",))
    general = {key: value for key, value in document.data.items() if key not in _OTHER_SECTIONS}
    places: dict[Location, dict[str, Any]] = {(): general}
    places |= {("targets", name): values for name, values in targets.items()}
    known = Settings.__struct_fields__
    for at, values in places.items():
        for key in values.keys() - known:
            here = (*known, *(() if at else _OTHER_SECTIONS))
            advice = did_you_mean(key, here) or f" The keys here are: {', '.join(here)}."
            raise document.error((*at, key), f"unknown key {key!r}.{advice}")
    # Only the values in use are rendered: another target's variables need not be set.
    used = {key: at for at in [(), ("targets", target or "")] for key in places.get(at, {})}
    settings = asdict(Settings())
    for key, at in used.items():
        if key not in keys:
            continue
        value = rendered(document, {key: places[at][key]}, at, environ)
        # What `Settings` refuses is reported at the line of this key, not that of the first.
        lines = document.lines | {at: document.lines.get((*at, key), document.lines.get(at, 1))}
        settings[key] = getattr(decode(replace(document, lines=lines), Settings, value, at), key)
    return settings
