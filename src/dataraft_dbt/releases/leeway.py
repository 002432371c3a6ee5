"""The differences that a comparison of rows is asked to leave out."""

from __future__ import annotations

import re
import sys
from collections.abc import Collection, Iterable
from decimal import Decimal

from msgspec import Struct

from dataraft_dbt.errors import ConfigError, did_you_mean
from dataraft_dbt.sql.dialect import Dialect
from dataraft_dbt.sql.text import folded, folded_among
from dataraft_dbt.sql.types import DataType

_SHARE = re.compile(r"((?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,3})?) *(%)?", re.IGNORECASE | re.ASCII)


class Leeway(Struct, frozen=True):
    """The columns to leave out, as the caller wrote them, and the tolerance for floats."""

    ignore: tuple[str, ...] = ()
    tolerance: float | None = None

    @classmethod
    def of(cls, ignore: str | Iterable[str] | None, tolerance: float | str | None) -> Leeway:
        """Check a caller's arguments."""
        names: list[object] = [] if ignore is None else [ignore]
        if isinstance(ignore, Iterable) and not isinstance(ignore, str):
            names = list(ignore)
        columns = tuple(name for name in names if isinstance(name, str) and name)
        if len(columns) < len(names):
            raise ConfigError("`ignore` must name columns, such as loaded_at.")
        return cls(columns, None if tolerance is None else _as_share(tolerance))

    def ignored_among(self, columns: Collection[str]) -> set[str]:
        """Give those of the columns that are to be left out."""
        return {column for name in self.ignore for column in _meant(name, columns)}

    def require_known(self, columns: Collection[str], where: str) -> None:
        """Raise if a column to leave out is none of these. `where` says whose they are."""
        for name in self.ignore:
            if not _meant(name, columns):
                advice = " Name each column by itself." if "," in name else ""
                advice = advice or did_you_mean(name, columns) or " Name another."
                raise ConfigError(f"There is no column {name!r} to ignore in {where}.{advice}")


def are_close(dialect: Dialect, one: str, other: str, share: float) -> str:
    """Give a condition, never NULL, that two doubles differ by at most a share of the larger.

    Only finite numbers of one sign are subtracted and divided. So nothing overflows or underflows,
    for which PostgreSQL would raise an error.
    """
    largest, allowed = (
        dialect.cast(dialect.literal(repr(number)), DataType("double"))
        for number in (sys.float_info.max, share)
    )
    are_finite = f"abs({one}) <= {largest} and abs({other}) <= {largest}"
    have_one_sign = f"({one} > 0 and {other} > 0) or ({one} < 0 and {other} < 0)"
    larger = f"case when abs({one}) > abs({other}) then abs({one}) else abs({other}) end"
    return (
        f"case when {one} = {other} then true when {are_finite} and ({have_one_sign}) "
        f"then abs({one} - {other}) / ({larger}) <= {allowed} "
        "else false end"
    )


def _meant(name: str, columns: Collection[str]) -> list[str]:
    """List the columns that a name stands for: that of just this name, or else in another case."""
    if name in columns:
        return [name]
    wanted = folded_among(name, set(map(folded, columns)))
    return [column for column in columns if folded(column) == wanted]


def _as_share(value: object) -> float:
    """Parse a share below 1, such as `0.1%`, `0.001` or `1e-9`."""
    found = _SHARE.fullmatch(str(value).strip())
    if found and (share := float(Decimal(found[1]) / (100 if found[2] else 1))) < 1:
        return share
    raise ConfigError(
        f"The tolerance {value!r} is not a share from 0 up to, but not including, 100%. "
        "Write it as 0.1%, 0.001 or 1e-9."
    )
