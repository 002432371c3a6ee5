"""Writing the ledger's tables, which have no keys in Iceberg."""

from __future__ import annotations

import random
import time
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from dataraft_dbt.engines.protocol import Conflict
from dataraft_dbt.engines.statements import values
from dataraft_dbt.engines.storage import Change, Table
from dataraft_dbt.engines.trino.catalog import Catalog
from dataraft_dbt.engines.trino.notes import Fate
from dataraft_dbt.engines.trino.session import COLLISION, NoAnswer, Rejected, each
from dataraft_dbt.engines.trino.types import spelled
from dataraft_dbt.errors import LakeBusy, LakeError
from dataraft_dbt.sql.text import Cell, quote, quote_all

Row = tuple[Cell, ...]

_LEAST_TRIES = 3


class Undecided(LakeError):
    """The commit may have happened, or may still."""


def create_ledger(catalog: Catalog, change: Change, entries: Table) -> None:
    """The table with the lake's id is made whole, and last: of racing writers, one makes it."""

    def create(table: Table, rows: Sequence[Row] = ()) -> None:
        select = _typed(table, rows or [(None,) * len(table.columns)])
        catalog.create_table(table.relation, select if rows else f"{select} with no data")

    filled = [table for table in change.create if table.key and table != entries]
    each(create, [table for table in change.create if table not in filled])
    for table in filled:
        create(table, change.insert[table])


def require_serializable(catalog: Catalog, table: Table) -> None:
    """At a weaker level, Iceberg would let two writers add the same key."""
    properties = replace(table.relation, name=f"{table.relation.name}$properties")
    weak = catalog.session.run(
        f"select key, value from {catalog.qualified(properties)} "
        "where key like 'write.%.isolation-level' and lower(value) <> 'serializable' order by key"
    )
    if weak:
        raise LakeError(
            f"The ledger {table.relation} has {', '.join(f'{k}={v}' for k, v in weak)}, so two "
            "writers could both commit. Nothing was changed. Set that Iceberg table property to "
            "`serializable`, or unset it."
        )


def append(catalog: Catalog, table: Table, rows: Sequence[Row], token: str) -> None:
    catalog.session.run(
        f"insert into {catalog.qualified(table.relation)} {values(rows)} -- {token}"
    )


def compare_and_swap(
    catalog: Catalog, table: Table, rows: Sequence[Row], fate: Callable[[], Fate], timeout: float
) -> None:
    """Insert all the rows if none of their keys is taken, in one Iceberg commit.

    A key that was taken before the statement began makes it fail. Iceberg fails it if any row was
    added since, even for another asset; then, and after silence, the ledger says who won. Sending
    it again is safe, as at most one copy can succeed.
    """
    same_key = " and ".join(f"old.{quote(name)} = new.{quote(name)}" for name in table.key)
    merge = (
        f"merge into {catalog.qualified(table.relation)} as old "
        f"using ({_typed(table, rows)}) as new "
        f"on {same_key} when matched then update set {quote(table.key[0])} = fail('taken') "
        f"when not matched then insert ({quote_all(c.name for c in table.columns)}) "
        f"values ({', '.join(quote('new', column.name) for column in table.columns)})"
    )
    deadline, tries, may_land = time.monotonic() + timeout, 0, False
    while True:
        tries += 1
        try:
            catalog.session.run(merge)
            return
        except (Rejected, NoAnswer, LakeBusy) as error:
            failure = error
        is_final = isinstance(failure, Rejected) and failure.is_final
        may_land |= not (is_final or _is_collision(failure))
        try:
            state = fate()
        except LakeError:
            state = "open"
        if state == "won":
            return
        if state == "lost":
            raise Conflict("Another writer changed the lake first. Try again.")
        if tries >= _LEAST_TRIES and (is_final or time.monotonic() > deadline):
            raise _given_up(failure, may_land)
        time.sleep(random.uniform(0, min(0.1 * tries, 1)))


def _given_up(failure: LakeError, may_land: bool) -> LakeError:
    cause = str(failure).rstrip(".")
    if may_land:
        return Undecided(
            f"There is no telling yet whether the commit happened: {cause}. `dataraft history` "
            "will show it. If it did, the next write to the lake finishes it."
        )
    if _is_collision(failure):
        return LakeBusy("Other writers kept the ledger busy. Try again, or raise `lock_timeout`.")
    return LakeError(f"Can't write to the ledger: {cause}. Consumers see what they saw before.")


def _is_collision(failure: LakeError) -> bool:
    return isinstance(failure, Rejected) and failure.code == COLLISION


def _typed(table: Table, rows: Sequence[Row]) -> str:
    columns = ", ".join(
        f"cast({quote(c.name)} as {spelled(c.data_type)}) as {quote(c.name)}" for c in table.columns
    )
    return (
        f"select {columns} from ({values(rows)}) as v({quote_all(c.name for c in table.columns)})"
    )
