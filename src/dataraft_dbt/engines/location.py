"""The ways to say where a database is."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import Any, Protocol, TypeAlias

from msgspec import Struct

WORKING_DIR = "working_dir"
"""Among a file-based profile's settings: the folder that its relative paths start from."""


class Profile(Struct, frozen=True):
    """One output of a dbt profile: the adapter's name and its settings."""

    type: str
    settings: Mapping[str, Any]

    def __repr__(self) -> str:
        return f"Profile({self.type!r})"  # the settings hold passwords


class Connection(Protocol):
    """An open connection of a database's own driver."""

    def close(self) -> object:
        """The one method that every driver's connection or client has."""


Location: TypeAlias = "str | os.PathLike[str] | Profile | Connection"
"""A path, a URL, a dbt profile's output, or a connection."""


def scheme_of(location: Location) -> str | None:
    """Give the scheme of a location that is a URL, in lower case, or else None."""
    found = re.match(r"([\w+]+)://", location) if isinstance(location, str) else None
    return found[1].lower() if found else None
