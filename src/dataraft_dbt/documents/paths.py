"""Paths as users write them."""

from __future__ import annotations

import os
from pathlib import Path

from dataraft_dbt.errors import ConfigError


def user_path(path: str | os.PathLike[str]) -> Path:
    if "\0" in str(path):
        raise ConfigError("A path can't hold a NUL character. Remove it.")
    # Unlike pathlib's, this leaves `~name` alone where there is no such user.
    return Path(os.path.expanduser(path))  # noqa: PTH111
