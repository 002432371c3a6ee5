"""Reading a dbt artifact into a typed value, with a refusal that says what is wrong with it."""

from __future__ import annotations

import json
import re
from datetime import datetime, timezone
from pathlib import Path
from typing import TypeVar

import msgspec

from dataraft_dbt.errors import PublicationRefused

MAX_BYTES = 2_000_000_000
MANIFEST = "manifest.json"
RUN_RESULTS = "run_results.json"
SOURCES = "sources.json"

# Each file's name in its schema URL, and the schema version that dbt 1.7 writes.
_OLDEST_SCHEMAS = {
    MANIFEST: ("manifest", 11),
    RUN_RESULTS: ("run-results", 5),
    SOURCES: ("sources", 3),
}


class Metadata(msgspec.Struct, frozen=True):
    """The `metadata` block that each of dbt's artifacts starts with."""

    dbt_schema_version: str
    dbt_version: str
    generated_at: datetime
    invocation_id: str | None = None
    invocation_started_at: datetime | None = None  # dbt 1.10 and later
    adapter_type: str | None = None
    project_name: str | None = None
    env: dict[str, str] = {}

    def __repr__(self) -> str:  # `env` holds values from the environment
        return f"Metadata(dbt {self.dbt_version}, invocation {self.invocation_id})"


class Artifact(msgspec.Struct, frozen=True, dict=True):
    """Any of dbt's JSON artifacts."""

    metadata: Metadata


A = TypeVar("A", bound=Artifact)


def as_utc(moment: datetime) -> datetime:
    """Convert one of dbt's times to UTC. A time without a zone is in UTC already."""
    if not 1 < moment.year < 9999:  # so that offsets and durations can be added
        raise _unreadable("An artifact of dbt", f"has a time in the year {moment.year}")
    return moment.astimezone(timezone.utc) if moment.tzinfo else moment.replace(tzinfo=timezone.utc)


def read_artifact(path: Path, kind: type[A]) -> A:
    """Read an artifact's file as `kind`. Refuse one that is missing or can't be read."""
    try:
        _check_size(path.stat().st_size, str(path))
        content = path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        raise PublicationRefused(
            "artifacts_missing",
            f"There is no {path.name} in {path.parent}. Run `dbt build` first, "
            "or give the folder that dbt writes its artifacts to (usually target/).",
        ) from None
    except MemoryError:
        raise _beyond_memory(str(path)) from None
    except OSError as error:
        raise _unreadable(str(path), f"can't be read ({error.strerror})") from None
    return decode_artifact(content, kind, path.name, str(path))


def decode_artifact(content: bytes, kind: type[A], file_name: str, where: str) -> A:
    """Decode an artifact's bytes as `kind`. `where` names their source in a refusal."""
    _check_size(len(content), where)
    if not content or content.isspace():
        raise _unreadable(where, "is empty")
    try:
        try:
            artifact = _decode(content, kind)
        except msgspec.ValidationError:
            # An old or swapped file is the likelier cause, and the more useful one to name.
            _check_schema(_decode(content, Artifact).metadata, file_name, where)
            raise
    except msgspec.ValidationError as error:
        raise _unreadable(where, f"is not a {file_name} as dbt writes it ({error})") from None
    except RecursionError:
        raise _unreadable(where, "is nested deeper than Python's recursion limit") from None
    except MemoryError:
        raise _beyond_memory(where) from None
    except (ValueError, msgspec.DecodeError):
        raise _unreadable(where, "is cut short or is not JSON") from None
    _check_schema(artifact.metadata, file_name, where)
    return artifact


def _decode(content: bytes, kind: type[A]) -> A:
    """Decode JSON as `kind`, also if it has a byte-order mark, NaN or Infinity."""
    try:
        return msgspec.json.decode(content, type=kind)
    except msgspec.ValidationError:
        raise
    except msgspec.DecodeError:
        if content.startswith(b"{") and b"NaN" not in content and b"Infinity" not in content:
            raise
        # dbt writes Python's JSON, in which `.inf` in a model's meta becomes `Infinity`.
        # That parser also takes a byte order mark, but needs much more memory.
        return msgspec.convert(json.loads(content), kind)


def _check_size(size: int, where: str) -> None:
    """Refuse an artifact of more than `MAX_BYTES`."""
    if size > MAX_BYTES:
        raise PublicationRefused(
            "artifacts_too_large",
            f"{where} is over the limit of {MAX_BYTES:,} bytes. "
            "Check that dbt wrote it, or split the project.",
        )


def _beyond_memory(where: str) -> PublicationRefused:
    """Word the refusal of an artifact that doesn't fit in memory."""
    remedy = "Check that dbt wrote it, or allow more memory."
    return PublicationRefused("artifacts_too_large", f"{where} doesn't fit in memory. {remedy}")


def _check_schema(metadata: Metadata, file_name: str, where: str) -> None:
    """Refuse an artifact of another kind than its file name says, or from too old a dbt."""
    name, oldest = _OLDEST_SCHEMAS[file_name]
    found = re.search(rf"/{name}/v(\d{{1,6}})", metadata.dbt_schema_version)
    if not found:
        raise _unreadable(where, f"is some other artifact than a {file_name}")
    if int(found[1]) < oldest:
        raise PublicationRefused(
            "dbt_too_old",
            f"{where} was written by dbt {metadata.dbt_version}. Build with dbt 1.7 or later.",
        )


def _unreadable(where: str, problem: str) -> PublicationRefused:
    """Word the refusal of an artifact that can't be read."""
    remedy = "If dbt is still running, wait for it; otherwise run `dbt build` again."
    return PublicationRefused("artifacts_unreadable", f"{where} {problem}. {remedy}")
