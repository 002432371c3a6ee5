"""`index.json`. Replacing it is a mirror's one commit, and what it doesn't list is not there."""

from __future__ import annotations

import msgspec
from msgspec import Struct

from dataraft_dbt.errors import LakeError

FORMAT = 1
INDEX = "index.json"


class DamagedMirror(LakeError):
    """A file of the mirror is not what its index says."""


class File(Struct, frozen=True):
    """A part's file has only those of its first rows that some release shows."""

    path: str
    sha256: str
    rows: int


class Head(Struct, frozen=True):
    seq: int
    hash: str


class Current(Struct, frozen=True):
    """The first `rows` rows of `file` belong to an asset's current release. For plain SQL."""

    asset: str
    release: str
    file: str
    rows: int


class Index(Struct, frozen=True, kw_only=True):
    """`heads` are by asset key, and `parts` by the part's table in the lake."""

    format: int = FORMAT
    lake_id: str
    heads: dict[str, Head] = {}
    ledger: tuple[File, ...] = ()
    parts: dict[str, File] = {}
    current: tuple[Current, ...] = ()


class _Version(Struct):
    format: int


def decode_index(content: bytes, mirror: str) -> Index:
    try:
        if (found := msgspec.json.decode(content, type=_Version).format) != FORMAT:
            raise LakeError(
                f"The mirror {mirror} has format {found}, and this version reads format {FORMAT}. "
                "Upgrade dataraft-dbt. The mirror was left untouched."
            )
        index = msgspec.json.decode(content, type=Index)
        paths = [file.path for file in (*index.ledger, *index.parts.values())]
        if all(
            p.startswith(("ledger/", "data/")) and not set(p) & set("\\*?[") and ".." not in p
            for p in paths
        ):
            return index
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        pass
    raise DamagedMirror(
        f"{INDEX} in {mirror} is damaged, or is not a mirror's. Mirror into an empty folder."
    )


def encode_index(index: Index) -> bytes:
    return msgspec.json.format(msgspec.json.encode(index), indent=1)
