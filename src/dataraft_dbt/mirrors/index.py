"""`index.json`. Replacing it is a mirror's one commit, and what it doesn't list is not there."""

from __future__ import annotations

from datetime import datetime
from typing import Any

import msgspec
from msgspec import Struct

from dataraft_dbt.errors import LakeError

FORMAT = 2
INDEX = "index.json"
FOLDERS = ("ledger/", "data/", "current/")


class DamagedMirror(LakeError):
    """A file of the mirror is not what its index says."""


class File(Struct, frozen=True, omit_defaults=True):
    """A part's file has only those of its rows that some release shows.

    It has NULL in the `blank` columns, wherever each release that shows the row has a constant.
    `blank_values` counts those places in the columns that another release still reads.
    `texts` and `collations` are for a restore; `PartFile` says what they are.
    """

    path: str
    sha256: str
    rows: int
    texts: tuple[str, ...] = ()
    collations: dict[str, str] = {}
    blank: tuple[str, ...] = ()
    blank_values: int = 0


class Head(Struct, frozen=True):
    """An asset's last entry in the mirror."""

    seq: int
    hash: str


class Current(Struct, frozen=True):
    """The file in `current/` that holds all of an asset's current release."""

    release: str
    digest: str
    file: File
    published_at: datetime | None = None


class Index(Struct, frozen=True, kw_only=True):
    """A mirror's index. `heads` and `current` are by asset key, and `parts` by the part's table.

    The last two fields tell a restored lake what no entry does. `peers` are the lake's other
    mirrors. `readers` has, by asset key, the roles that a model's `grants` last gave the asset, or
    None if the model has lost its `grants`.
    """

    format: int = FORMAT
    lake_id: str
    heads: dict[str, Head] = {}
    ledger: tuple[File, ...] = ()
    parts: dict[str, File] = {}
    current: dict[str, Current] = {}
    peers: tuple[str, ...] = ()
    readers: dict[str, tuple[str, ...] | None] = {}


def decode_index(content: bytes, mirror: str) -> Index:
    """Parse a mirror's index. Refuses one that is damaged, or of a newer format."""
    try:
        members = msgspec.json.decode(content, type=dict[str, Any])
        if isinstance(found := members.get("format"), int) and found > FORMAT:
            raise LakeError(
                f"The mirror {mirror} has format {found}, and this version reads up to format "
                f"{FORMAT}. Upgrade dataraft-dbt. The mirror was left untouched."
            )
        if found == 1:
            members.pop("current", None)  # it listed slices, which the ledger has too
        index = msgspec.convert(members, Index)
        whole = (current.file for current in index.current.values())
        paths = [file.path for file in (*index.ledger, *index.parts.values(), *whole)]
        if found in (1, FORMAT) and all(
            p.startswith(FOLDERS) and not set(p) & set("\\*?[") and ".." not in p for p in paths
        ):
            return index
    except (msgspec.DecodeError, msgspec.ValidationError, UnicodeDecodeError, RecursionError):
        pass
    raise DamagedMirror(
        f"{INDEX} in {mirror} is damaged, or is not a mirror's. Mirror into an empty folder."
    )


def encode_index(index: Index) -> bytes:
    """Give a mirror's index as the bytes of its JSON file."""
    return msgspec.json.format(msgspec.json.encode(index), indent=1)
