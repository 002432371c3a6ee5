"""A part as a Parquet file, from which an engine can make the table again."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from dataraft_dbt.errors import LakeError
from dataraft_dbt.sql.text import unused_name
from dataraft_dbt.sql.types import Field


class PartFile(Struct, frozen=True, kw_only=True):
    """The file's first columns are the `fields`, in the types that `Engine.batches` gave them.

    Attributes:
        texts: The fields that it also holds as the engine's own text, each in its `text_column`.
        collations: Those that `Engine.collations` found.
    """

    path: Path
    fields: tuple[Field, ...]
    texts: tuple[str, ...] = ()
    collations: dict[str, str] = {}


def text_column(names: Sequence[str], name: str) -> str:
    """Choose the name under which a part's file also holds one of its columns as text."""
    return unused_name(f"_dataraft_text_{names.index(name) + 1}", names)


class Inexact(LakeError):
    """The file can't give a column back as it was."""

    def __init__(self, fields: Sequence[Field], cause: str) -> None:
        named = ", ".join(f"{field.name} ({field.type})" for field in fields)
        super().__init__(f"the column {named} can't come back exactly, as {cause}")
