"""What a dbt-duckdb profile sets up."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from pathlib import PurePath
from typing import Any

import msgspec
from msgspec import Struct

from dataraft_dbt.errors import ConfigError
from dataraft_dbt.sql.standard import literal, quote

Step = tuple[str, str]
"""What to call a step in a message, and its statement, which may hold secrets."""

_MEMORY = ":memory:"
_PREFIXES = re.compile(r"\A(?:(?:ducklake|duckdb|sqlite|md|motherduck):)+", re.IGNORECASE)


class _Named(Struct):
    """An extension that is given as a mapping."""

    name: str


class _Attachment(Struct):
    """One entry of `attach`."""

    path: str
    options: dict[str, Any] | None = None


class _Filesystem(Struct):
    """One entry of `filesystems`."""

    fs: str


class _Plugin(Struct):
    """One entry of `plugins`."""

    module: str


class _Shape(Struct):
    """The types that the profile's keys must have."""

    database: str | int | None = None
    attach: list[_Attachment] | None = None
    extensions: list[str | _Named] | None = None
    secrets: list[dict[str, Any]] | None = None
    settings: dict[str, Any] | None = None
    config_options: dict[str, str | int | float | bool] | None = None
    filesystems: list[_Filesystem] | None = None
    plugins: list[_Plugin] | None = None
    module_paths: list[str] | None = None


def _require_well_formed(profile: Mapping[str, Any]) -> None:
    """Refuse a profile whose keys have the wrong types."""
    try:
        msgspec.convert(profile, _Shape)
    except msgspec.ValidationError as error:
        raise ConfigError(
            f"The dbt profile is wrong: {error}. Check it with `dbt debug`."
        ) from None


def name_of_file(path: str) -> str:
    """Give the name that DuckDB, and so dbt, gives a database file that has no alias."""
    return PurePath(_PREFIXES.sub("", path)).name.lstrip(".").partition(".")[0]


def lake_entry(profile: Mapping[str, Any]) -> Mapping[str, Any]:
    """Give what dbt builds into: the attachment that `database` names, or else the `path`."""
    _require_well_formed(profile)
    attached = {_name(entry): entry for entry in profile.get("attach") or []}
    return attached.get(str(profile.get("database"))) or {"path": profile.get("path") or _MEMORY}


def lake_file(profile: Mapping[str, Any]) -> str:
    """Give the path of the file that dbt builds into."""
    return str(lake_entry(profile)["path"])


def lake_name(profile: Mapping[str, Any]) -> str:
    """Give the name that dbt's SQL has for the database that it builds into."""
    return str(profile.get("database") or name_of_file(lake_file(profile)))


def other_default(profile: Mapping[str, Any]) -> str | None:
    """Give the file in which dbt looks for unqualified names, or None if that is the lake."""
    path = str(profile.get("path") or _MEMORY)
    return None if path in (_MEMORY, lake_file(profile)) else path


def extensions(profile: Mapping[str, Any]) -> Iterator[Step]:
    """Yield the steps that load the profile's extensions."""
    for extension in profile.get("extensions") or []:
        name = extension["name"] if isinstance(extension, dict) else extension
        yield f"the extension {name}", f"load {quote(name)}"


def secrets(profile: Mapping[str, Any]) -> Iterator[Step]:
    """Yield the steps that create the profile's secrets."""
    listed = {f"secret {n}": secret for n, secret in enumerate(profile.get("secrets") or [], 1)}
    if provider := profile.get("use_credential_provider"):
        if provider != "aws":
            raise ConfigError("`use_credential_provider` in the dbt profile can only be `aws`.")
        listed["`use_credential_provider`"] = {"type": "s3", "provider": "credential_chain"}
    for number, (what, secret) in enumerate(listed.items(), 1):
        options = {k: v for k, v in secret.items() if k not in ("name", "persistent")}
        name = quote(_unquoted(secret.get("name") or f"_dbt_secret_{number}"))
        yield what, f"create or replace temporary secret {name} {_list(options)}"


def attachments(profile: Mapping[str, Any]) -> Iterator[Step]:
    """Yield the steps that attach, read-only, all of the profile's databases but the lake.

    A path can hold a token, so each step is named by its number.
    """
    listed = {f"attachment {n}": entry for n, entry in enumerate(profile.get("attach") or [], 1)}
    if path := other_default(profile):
        listed["the `path`"] = {"path": path}
    for what, entry in listed.items():
        path = entry["path"]
        if path in (_MEMORY, lake_file(profile)):
            continue
        alias = _name(entry) if entry.get("alias") else None
        yield what, attaching(_attached(path), alias, attach_options(entry) | {"read_only": True})


def attach_options(entry: Mapping[str, Any]) -> dict[str, Any]:
    """Give the options of an attachment, with their names in lower case."""
    options = {key: entry[key] for key in ("type", "secret", "read_only") if entry.get(key)}
    options |= {key.lower(): value for key, value in (entry.get("options") or {}).items()}
    return {k: _unquoted(v) if isinstance(v, str) else v for k, v in options.items()}


def attaching(path: str, alias: str | None, options: Mapping[str, Any]) -> str:
    """Give the ATTACH statement for a path."""
    named = f"as {quote(alias)}" if alias else ""
    return f"attach if not exists {literal(path)} {named} {_list(options)}"


def settings(profile: Mapping[str, Any]) -> Iterator[Step]:
    """Yield the profile's settings as assignments, each to follow SET or SET SESSION."""
    token = {key: profile[key] for key in ["motherduck_token"] if profile.get(key)}
    for name, value in {**(profile.get("settings") or {}), **token}.items():
        yield f"the setting {name}", f"{quote(name)} = {literal(str(value))}"


def options(profile: Mapping[str, Any]) -> Iterator[str]:
    """Yield the profile's `config_options` as assignments, each to follow SET SESSION."""
    for name, value in (profile.get("config_options") or {}).items():
        yield f"{quote(name)} = {literal(str(value))}"


def cannot_set_up(what: str, advice: str = "Check it with `dbt debug`.") -> ConfigError:
    """Word the error for a failed step. The cause is left out, as it could repeat a password."""
    return ConfigError(f"Can't set up {what} of the dbt profile. {advice}")


def _name(attachment: Mapping[str, Any]) -> str:
    """Give the name under which an attachment is attached."""
    return _unquoted(attachment.get("alias") or name_of_file(_attached(attachment["path"])))


def _attached(path: str) -> str:
    """Give the path to attach. For MotherDuck, ATTACH takes no parameters."""
    return path.partition("?")[0] if path.startswith(("md:", "motherduck:")) else path


def _unquoted(value: object) -> str:
    """Strip the quotes from a value that has them, since dbt passes it to SQL as it is."""
    found = re.fullmatch(r"""(?s)\s*(['"])(.*)\1\s*""", str(value))
    return found[2].replace(found[1] * 2, found[1]) if found else str(value)


def _list(options: Mapping[str, Any]) -> str:
    """Give options as a list in parentheses, for ATTACH or CREATE SECRET."""
    pairs = [
        f"{re.sub(r'[^A-Za-z0-9_]', '', key)} {_option(value)}"
        for key, value in options.items()
        if value is not None
    ]
    return f"({', '.join(pairs)})"


def _option(value: Any) -> str:
    """Give one option's value as SQL."""
    if isinstance(value, list):
        return f"[{', '.join(map(_option, value))}]"
    if isinstance(value, dict):
        return "map {" + ", ".join(f"{_option(k)}: {_option(v)}" for k, v in value.items()) + "}"
    return literal(value if isinstance(value, int) else str(value))
