"""Where a mirror's files are kept. Every method raises `OSError` for what goes wrong there."""

from __future__ import annotations

import hashlib
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

from dataraft_dbt.documents.paths import user_path
from dataraft_dbt.engines.location import scheme_of
from dataraft_dbt.errors import ConfigError, LakeBusy
from dataraft_dbt.mirrors.index import INDEX, File, Index, encode_index


class Destination(ABC):
    """The place where a mirror's files are kept."""

    label: str

    @abstractmethod
    def read_index(self) -> bytes | None:
        """Read `index.json`, or give None if there is none yet."""

    @abstractmethod
    def syncing(self, timeout: float) -> AbstractContextManager[Path]:
        """Begin a sync. Gives a folder in which to prepare files."""

    @abstractmethod
    def replace_index(self, prepared: Path) -> None:
        """Commit a prepared file as the index, or raise `Conflict` if another sync was first."""

    def write_index(self, index: Index, scratch: Path) -> None:
        """Prepare the index in the folder that `syncing` gave, and commit it."""
        prepared = scratch / "index"
        prepared.write_bytes(encode_index(index))
        self.replace_index(prepared)

    @abstractmethod
    def put(self, prepared: Path, path: str) -> None:
        """Move a prepared file to this path in the mirror, where it appears whole or not at all."""

    # For files whose names stay. The defaults are for where syncs take turns.

    def put_again(self, prepared: Path, file: File) -> None:
        """Put a prepared file in the place of one that may exist, as in `current/`."""
        self.put(prepared, file.path)

    def is_last_put(self, file: File) -> bool:
        """Say whether the file is still ours, and not that of a slower sync."""
        return True

    def require_same_index(self) -> None:  # noqa: B027
        """Raise `Conflict` if the index has changed since `read_index`."""

    @abstractmethod
    def paths(self) -> list[str]:
        """The files in the mirror's own folders."""

    @abstractmethod
    def delete(self, path: str) -> None:
        """Remove a file from the mirror, if it is there."""

    @abstractmethod
    def local(self, path: str) -> AbstractContextManager[Path]:
        """Give a local path to a file for a block, readable even if a sync removes the file."""

    def named(self, path: str) -> AbstractContextManager[Path]:
        """Give a local path that never stands for another file, though a sync may remove it."""
        return self.local(path)


def sha256_of(path: Path) -> str:
    """Give a file's SHA-256 in hexadecimal."""
    digest = hashlib.sha256()
    with path.open("rb") as file:
        file.seek(0)  # on macOS, a name in /dev/fd shares its position with the open file
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def mirror_label(destination: str | os.PathLike[str]) -> str:
    """Give a mirror's one spelling: a folder's full path, or an S3 URL. Refuses any other URL."""
    text = str(destination)
    if "://" not in text:
        return str(user_path(text).resolve())
    if not text.startswith("s3://") or set(text) & set("@?"):
        raise ConfigError(
            "A mirror is a folder or s3://bucket/prefix. Credentials come from AWS's settings."
        )
    return text.rstrip("/")


def is_mirror(location: object) -> bool:
    """Say whether a location is a folder or an S3 URL, and so a mirror and not a database."""
    if isinstance(location, str) and scheme_of(location):
        return scheme_of(location) == "s3"
    return isinstance(location, str | os.PathLike) and os.path.isdir(user_path(location))  # noqa: PTH112


class FolderDestination(Destination):
    """A mirror in a folder, where syncs take turns through a lock file."""

    def __init__(self, folder: Path) -> None:
        self._folder, self.label = folder, str(folder)

    def read_index(self) -> bytes | None:
        try:
            return (self._folder / INDEX).read_bytes()
        except FileNotFoundError:
            return None

    @contextmanager
    def syncing(self, timeout: float) -> Iterator[Path]:
        import filelock

        unfinished = self._folder / ".dataraft-unfinished"
        unfinished.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self._folder / ".dataraft-lock").acquire(timeout)
        except filelock.Timeout:
            raise LakeBusy(
                f"Another sync has held {self.label} for {timeout:g} s. Try again."
            ) from None
        with lock:
            try:
                yield unfinished
            finally:
                for leftover in unfinished.iterdir():
                    leftover.unlink()

    def replace_index(self, prepared: Path) -> None:
        self.put(prepared, INDEX)  # the lock keeps other syncs out

    def put(self, prepared: Path, path: str) -> None:
        with prepared.open("r+b") as file:
            os.fsync(file.fileno())
        target = self._folder / path
        target.parent.mkdir(parents=True, exist_ok=True)
        prepared.replace(target)

    def paths(self) -> list[str]:
        found = (
            path for at in ("data/*/*", "ledger/*", "current/*") for path in self._folder.glob(at)
        )
        return [path.relative_to(self._folder).as_posix() for path in found]

    def delete(self, path: str) -> None:
        (self._folder / path).unlink(missing_ok=True)

    def named(self, path: str) -> AbstractContextManager[Path]:
        return nullcontext(self._folder / path)

    @contextmanager
    def local(self, path: str) -> Iterator[Path]:
        with (self._folder / path).open("rb") as file:
            # Windows has no such name for an open file, but doesn't let one be deleted.
            while_open = Path(f"/dev/fd/{file.fileno()}")
            yield while_open if while_open.exists() else self._folder / path
