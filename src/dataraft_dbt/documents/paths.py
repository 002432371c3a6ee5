"""Paths as users write them, and writing a file there."""

from __future__ import annotations

import os
from pathlib import Path

from dataraft_dbt.errors import ConfigError

StrPath = str | os.PathLike[str]


def user_path(path: str | os.PathLike[str]) -> Path:
    """Make a path of a user's text, with `~` expanded."""
    if "\0" in str(path):
        raise ConfigError("A path can't hold a NUL character. Remove it.")
    # Unlike pathlib's, this leaves `~name` alone where there is no such user.
    return Path(os.path.expanduser(path))  # noqa: PTH111


def absolute(path: StrPath) -> Path:
    """Make a user's path absolute, with its links resolved."""
    return user_path(path).resolve()


def write_text(path: str | os.PathLike[str], text: str) -> Path:
    """Write text as UTF-8, so that the file appears whole or stays as it was."""
    return write_bytes(path, text.encode())


def write_bytes(path: str | os.PathLike[str], content: bytes) -> Path:
    """Write a file so that it appears whole or stays as it was, and return its path."""
    target = user_path(path).resolve()
    unfinished = target.parent / f".{target.name}.{os.getpid()}.unfinished"
    try:
        if target.exists() and not target.is_file():
            raise ConfigError(f"{path} is not a file. Name one.")
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            unfinished.write_bytes(content)
            unfinished.replace(target)
        finally:
            unfinished.unlink(missing_ok=True)
    except OSError as error:
        raise ConfigError(f"Can't write {path}: {error.strerror}. Choose another place.") from None
    return target
