"""Copying live relations, from one moment as far as Iceberg has one."""

from __future__ import annotations

import time
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from dataraft_dbt.engines.protocol import Conflict, QueryError, unreadable
from dataraft_dbt.engines.storage import Candidate, Relation
from dataraft_dbt.engines.trino.catalog import Catalog
from dataraft_dbt.engines.trino.session import MISSING, each
from dataraft_dbt.engines.trino.types import storable
from dataraft_dbt.errors import LakeBusy
from dataraft_dbt.sql.types import Field


class _Live(Struct, frozen=True):
    """`version` is the Iceberg snapshot. A view has none, and a lone source needs none."""

    relation: Relation
    fields: tuple[Field, ...]
    version: int | None = None


def freeze(
    catalog: Catalog, sources: Sequence[Relation], targets: Sequence[Relation], timeout: float
) -> list[Candidate]:
    if len(sources) == 1:
        lives = [_Live(sources[0], _fields(catalog, sources[0]))]
    else:
        lives = _at_one_moment(catalog, sources, timeout)
    return each(lambda pair: _copy(catalog, *pair), zip(lives, targets, strict=True))


def _at_one_moment(catalog: Catalog, sources: Sequence[Relation], timeout: float) -> list[_Live]:
    """Versions that two rounds of reading agree on were all current between those rounds."""
    deadline = time.monotonic() + timeout
    before = each(lambda source: _version(catalog, source), sources)
    while True:
        fields = each(lambda source: _fields(catalog, source), sources)
        after = each(lambda source: _version(catalog, source), sources)
        if before == after:
            return list(map(_Live, sources, fields, after))
        if time.monotonic() > deadline:
            raise LakeBusy(
                f"The bundle's tables kept changing for {timeout:g} s, so there was no one state "
                "to copy. Publish when their writers have finished."
            )
        before = after


def _copy(catalog: Catalog, live: _Live, target: Relation) -> Candidate:
    session, table = catalog.session, catalog.qualified(target)
    source = catalog.qualified(live.relation)
    pinned = source if live.version is None else f"{source} for version as of {live.version}"
    try:
        # A snapshot has the columns that it was written with, which may have been altered since.
        is_altered = pinned != source and session.describe(f"select * from {pinned}") != live.fields
        columns = ", ".join(map(storable, live.fields))
        select = f"select {columns} from {source if is_altered else pinned}"
        [(rows,)] = session.run(f"create table {table} as {select}")
    except QueryError as error:
        _require_unchanged(catalog, live)
        raise unreadable(live.relation, error) from None
    if is_altered or live.version is None:
        _require_unchanged(catalog, live)
    fields = session.describe(f"select * from {table}")
    return Candidate(id=target.name, sql=table, fields=fields, rows=rows)


def _require_unchanged(catalog: Catalog, live: _Live) -> None:
    has_moved = live.version is not None and _version(catalog, live.relation) != live.version
    if has_moved or _fields(catalog, live.relation) != live.fields:
        raise Conflict(f"{live.relation} was rebuilt while it was being copied. Try again.")


def _fields(catalog: Catalog, source: Relation) -> tuple[Field, ...]:
    try:
        return catalog.session.describe(f"select * from {catalog.qualified(source)}")
    except QueryError as error:
        raise unreadable(source, error) from None


def _version(catalog: Catalog, source: Relation) -> int | None:
    refs = catalog.qualified(replace(source, name=f"{source.name}$refs"))
    try:
        sql = f"select snapshot_id from {refs} where name = 'main'"
        rows = catalog.session.run_unless(sql, MISSING)
    except QueryError as error:
        raise unreadable(source, error) from None
    return int(rows[0][0]) if rows else None
