"""The SQL that an engine needs, besides its `Dialect`, to share rows between releases."""

from __future__ import annotations

from collections.abc import Sequence

from dataraft_dbt.sql.dialect import Dialect
from dataraft_dbt.sql.types import Field


class SharingDialect(Dialect):
    """The dialect of an engine that `SharesRows`."""

    fence = ""
    """What ends a subquery so that no outer condition that can raise is moved into it."""
    joins_on_any_condition = True
    """Whether a full join on `same_row` is quick. If not, it gets an equality of `row_hash` too."""

    def bit_of(self, bits: str, number: str) -> str:
        """Give SQL for one bit, 0 or 1, of a signed 64-bit integer: the one at `number`
        modulo 64.
        """
        return f"({bits} >> ({number} & 63)) & 1"

    def same_row(self, one: str, other: str, fields: Sequence[Field]) -> str:
        """Give a condition, never NULL, that the rows of two table aliases have the very same
        values.
        """
        sides = (
            [v for f in fields for v in self.distinguishing(self.quote(alias, f.name), f.data_type)]
            for alias in (one, other)
        )
        return " and ".join(f"{a} is not distinct from {b}" for a, b in zip(*sides, strict=True))

    def row_hash(self, fields: Sequence[Field]) -> str:
        """Give SQL for a quick hash of a row, which is equal wherever `same_row` holds."""
        raise NotImplementedError


def sharing(dialect: Dialect) -> SharingDialect:
    """Give the dialect back, for SQL on a release that has shared rows, which it must have made."""
    assert isinstance(dialect, SharingDialect), "only an engine that shares rows has such releases"
    return dialect
