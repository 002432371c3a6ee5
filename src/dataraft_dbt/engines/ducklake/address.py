"""Which DuckLake a profile, an address or a connection means."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct

from dataraft_dbt.documents.paths import user_path
from dataraft_dbt.engines.duckdb.profile import attach_options, lake_entry, name_of_file
from dataraft_dbt.engines.location import WORKING_DIR, Location, Profile
from dataraft_dbt.errors import DataraftError

PREFIX = "ducklake:"
_KIND = re.compile(r"([A-Za-z]\w+):")
_PAIR = re.compile(r"(\w+)\s*=\s*('(?:\\.|[^'\\])*'|(?:\\.|\S)*)")
_PUBLIC = ("dbname", "database", "host", "port", "service")


def claims(location: Location) -> bool:
    """Say whether a profile, an address or a connection leads to a DuckLake."""
    try:
        if isinstance(location, Profile):
            entry = lake_entry(location.settings)
            kind = str(attach_options(entry).get("type"))
            return PREFIX in (str(entry["path"]).lower()[: len(PREFIX)], f"{kind.lower()}:")
        if isinstance(location, str | os.PathLike):
            return str(location).lower().startswith(PREFIX) or str(location).endswith(".ducklake")
        from dataraft_dbt.engines.duckdb import catalog

        return catalog.choose_lake(catalog.attached(location)).kind == "ducklake"  # type: ignore[arg-type]
    except DataraftError:  # which the DuckDB engine then reports
        return False


class Address(Struct, frozen=True):
    """A DuckLake's address. `catalog` is a file, a server's address, or a secret's name.

    If that secret is the profile's, `secret` has its name, and the others what it holds.
    """

    catalog: str
    options: Mapping[str, Any] = {}
    profile: Mapping[str, Any] = {}
    secret: str = ""

    @classmethod
    def of(cls, location: Location) -> Address:
        """Parse a `ducklake:` address, or the attachment that a profile builds into."""
        profile = location.settings if isinstance(location, Profile) else {}
        entry = lake_entry(profile) if profile else {"path": str(location)}
        options = {key: value for key, value in attach_options(entry).items() if key != "type"}
        catalog = re.sub(rf"(?i)\A{PREFIX}", "", entry["path"])
        if secret := _secret(profile, "ducklake", catalog):
            return cls(str(secret.pop("metadata_path", "")), secret | options, profile, catalog)
        if re.match(r"postgres(ql)?://", catalog):  # which DuckLake would take for a file
            catalog = f"postgres:{catalog}"
        return cls(catalog, options, profile)

    @property
    def kind(self) -> str:
        """The kind of the catalog's database, or `secret` if only DuckDB can tell."""
        prefix = _KIND.match(self.catalog)
        named = (prefix and prefix[1]) or self._for_the_catalog("type")
        return str(named or ("secret" if re.fullmatch(r"\w*", self.catalog) else "duckdb")).lower()

    @property
    def folder(self) -> Path | None:
        """The folder in which dbt ran, if the profile says."""
        return Path(self.profile[WORKING_DIR]) if WORKING_DIR in self.profile else None

    @property
    def file(self) -> Path | None:
        """The catalog's file, if it is one. It is relative only if dbt's folder is unknown."""
        if self.kind not in ("duckdb", "sqlite"):
            return None
        path = user_path(self.place)
        if self.folder or not self.profile:
            path = (Path(self.folder or "") / path).resolve()
        # A server's address that lacks its prefix must not be shown as a file's name.
        return None if re.search(r"://|=|:.*@", self.place) and not os.path.isfile(path) else path  # noqa: PTH113

    @property
    def path(self) -> str:
        """The path to give to ATTACH."""
        if not self.file:
            return PREFIX + (self.secret or self.catalog)
        return PREFIX + f"{self.kind}:{self.file}".removeprefix("duckdb:")

    @property
    def name(self) -> str:
        """The name that dbt's SQL has for the lake."""
        own = (
            name_of_file(str(self.file or self.catalog))
            if self.file or self.kind == "secret"
            else ""
        )
        return str(self.profile.get("database") or self.secret or own or "ducklake")

    @property
    def label(self) -> str:
        """The lake's name for messages: a file's path, or the public parts of a
        server's address.
        """
        if self.file or self.kind == "secret":
            return str(self.file) if self.kind == "duckdb" else self.path
        known = _secret(self.profile, self.kind, self._for_the_catalog("secret")) | _public_parts(
            self.place
        )
        known["dbname"] = known.pop("database", None) or known.get("dbname")
        known["schema"] = self.options.get("metadata_schema")
        pairs = (f"{key}={known[key]}" for key in (*_PUBLIC, "schema") if known.get(key))
        return f"{PREFIX}{self.kind}:{' '.join(pairs)}"

    @property
    def place(self) -> str:
        """The catalog's address without the prefix that names its kind."""
        return re.sub(rf"(?i)\A{re.escape(self.kind)}:(?!//)", "", self.catalog)

    def _for_the_catalog(self, option: str) -> str:
        """Give an option that is passed on to the catalog's database, or an empty text."""
        given = {k.lower(): v for k, v in (self.options.get("metadata_parameters") or {}).items()}
        return str(self.options.get(f"meta_{option}") or given.get(option) or "")

    def __repr__(self) -> str:  # it may hold a password
        return f"Address({self.label!r})"


def _secret(profile: Mapping[str, Any], kind: str, name: str) -> dict[str, Any]:
    """Give the values in the profile's secret of this type and name."""
    for secret in profile.get("secrets") or []:
        found = {key.lower(): value for key, value in secret.items()}
        if (str(found.pop("type", "")).lower(), found.pop("name", None)) == (kind, name):
            return {k: v for k, v in found.items() if k not in ("persistent", "provider", "scope")}
    return {}


def _public_parts(address: str) -> dict[str, str]:
    """Pick the host, port and database out of a connection string, and nothing secret."""
    if not re.match(r"\w+://", address):
        return {key: value.strip("'") for key, value in _PAIR.findall(address) if key in _PUBLIC}
    # A password may hold any sign, before the host or among the parameters.
    place = re.split(r"[?&]\w*password=", address.partition("://")[2])[0].rpartition("@")[2]
    found = re.fullmatch(
        r"(?P<host>\[.*?\]|[\w.%-]*)(:(?P<port>\d+))?(/(?P<dbname>[^?]*))?(\?.*)?", place
    )
    return {key: value for key, value in found.groupdict().items() if value} if found else {}
