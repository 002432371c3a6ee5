"""What a dbt-duckdb profile sets up."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from dataraft_dbt.errors import ConfigError
from dataraft_dbt.sql.text import literal, quote


class _Named(Struct):
    name: str


class _Attachment(Struct):
    path: str
    options: dict[str, Any] | None = None


class _Shape(Struct):
    database: str | int | None = None
    attach: list[_Attachment] | None = None
    extensions: list[str | _Named] | None = None
    secrets: list[dict[str, Any]] | None = None
    settings: dict[str, Any] | None = None
    config_options: dict[str, str | int | float | bool] | None = None


def _require_well_formed(settings: Mapping[str, Any]) -> None:
    try:
        msgspec.convert(settings, _Shape)
    except msgspec.ValidationError as error:
        raise ConfigError(
            f"The dbt profile is wrong: {error}. Check it with `dbt debug`."
        ) from None


def lake_file(settings: Mapping[str, Any]) -> str:
    """The file that dbt builds into: `path`, or the attachment that `database` names."""
    _require_well_formed(settings)
    attached = {_alias(entry): entry["path"] for entry in settings.get("attach") or []}
    return str(attached.get(settings.get("database", "")) or settings.get("path") or ":memory:")


def shared_setup(settings: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """What to call each step, and its statement. These may hold secrets."""
    for extension in settings.get("extensions") or []:
        name = extension["name"] if isinstance(extension, dict) else extension
        yield f"the extension {name}", f"load {quote(name)}"
    for number, secret in enumerate(settings.get("secrets") or [], 1):
        options = {k: v for k, v in secret.items() if k not in ("name", "persistent")}
        name = quote(str(secret.get("name") or f"dataraft_{number}"))
        yield f"secret {number}", f"create temporary secret if not exists {name} {_list(options)}"
    attachments = list(settings.get("attach") or [])
    if str(settings.get("path") or ":memory:") not in (":memory:", lake_file(settings)):
        attachments.append({"path": settings["path"]})
    for entry in attachments:
        if entry["path"] not in (":memory:", lake_file(settings)):
            options = {key: entry[key] for key in ("type", "secret") if entry.get(key)}
            options |= {**(entry.get("options") or {}), "read_only": True}
            source = f"{literal(entry['path'])} as {quote(_alias(entry))}"
            yield "an attachment", f"attach if not exists {source} {_list(options)}"


def session_setup(settings: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for name, value in (settings.get("settings") or {}).items():
        yield f"the setting {name}", f"set {quote(name)} = {literal(str(value))}"


def _alias(attachment: Mapping[str, Any]) -> str:
    return str(attachment.get("alias") or Path(attachment["path"]).name.partition(".")[0])


def _list(options: Mapping[str, Any]) -> str:
    pairs = [f"{re.sub(r'[^A-Za-z0-9_]', '', key)} {_option(v)}" for key, v in options.items()]
    return f"({', '.join(pairs)})"


def _option(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_option, value))}]"
    if isinstance(value, dict):
        return "map {" + ", ".join(f"{_option(k)}: {_option(v)}" for k, v in value.items()) + "}"
    return literal(value if isinstance(value, int) else str(value))
