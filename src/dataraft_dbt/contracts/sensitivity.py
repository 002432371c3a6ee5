"""Which columns are sensitive, wherever that was said and however their names were spelled."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any

from msgspec import Struct

from dataraft_dbt.contracts.model import Contract

_NO = ("false", "no", "off", "0")
_LABELS = re.compile(r"(?i)\b(enum)\s*\(\s*(?:'[^']*'?[\s,]*)+\)?")  # a message may be cut short


class Marks(Struct, frozen=True, kw_only=True):
    """The sensitive columns of one table. Names match loosely, as a false match only hides more.

    Attributes:
        is_incomplete: A contract that may hold more marks could not be read.
    """

    names: frozenset[str] = frozenset()
    patterns: frozenset[str] = frozenset()
    is_incomplete: bool = False

    @classmethod
    def named(cls, names: Iterable[str]) -> Marks:
        """Mark these columns. A mark on a member, such as `home.city`, covers its whole column."""
        found = {name[: end.start()] for name in names for end in re.finditer(r"[.\[]|$", name)}
        return cls(names=frozenset(map(loosely, found)))

    @classmethod
    def of(cls, contract: Contract | None) -> Marks:
        """Give the marks that a contract makes, by name and by pattern."""
        columns = contract.columns if contract else {}
        marked = [name for name, column in columns.items() if column.sensitive]
        patterns = frozenset(name for name in marked if columns[name].regex)
        return cls.named(set(marked) - patterns) | cls(patterns=patterns)

    @classmethod
    def all_but(cls, names: Iterable[str]) -> Marks:
        """Mark every column except these."""
        return cls(patterns=frozenset({rf"(?i)(?!(?:{'|'.join(map(re.escape, names))})\Z)"}))

    def __or__(self, other: Marks) -> Marks:
        return Marks(
            names=self.names | other.names,
            patterns=self.patterns | other.patterns,
            is_incomplete=self.is_incomplete or other.is_incomplete,
        )

    def __bool__(self) -> bool:
        return bool(self.names or self.patterns or self.is_incomplete)

    def covers(self, column: str) -> bool:
        """Say whether a mark names or matches this column."""
        return loosely(column) in self.names or any(
            re.match(pattern, column) or re.match(pattern, column, re.IGNORECASE)
            for pattern in self.patterns
        )

    def hides(self, column: str) -> bool:
        """Say whether to withhold a column's values: it is marked, or some marks are unknown."""
        return self.is_incomplete or self.covers(column)


EVERY_COLUMN = Marks(patterns=frozenset({".*"}))


def loosely(name: str) -> str:
    """Strip a name of its letter case, quotes and spaces."""
    return re.sub(r"""[\s"'`\[\]]""", "", unicodedata.normalize("NFKC", name).casefold())


def without_labels(text: str) -> str:
    """Remove the labels of enums from a text that names types, since labels are values."""
    return _LABELS.sub(r"\1(...)", text)


def says_sensitive(meta: Mapping[str, Any]) -> bool | None:
    """Read `sensitive` in dbt's `meta`, or give None. Anything but a plain no is a yes."""
    said = [v for key, v in meta.items() if key.lower() == "sensitive" and v is not None]
    return any(str(value).lower() not in _NO for value in said) if said else None
