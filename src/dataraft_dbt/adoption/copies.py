"""Putting a copy under a name, in steps that can be repeated after a crash."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from dataraft_dbt.engines.errors import QueryError
from dataraft_dbt.engines.mover import mover_of
from dataraft_dbt.engines.relations import Relation
from dataraft_dbt.errors import PublicationRefused, log
from dataraft_dbt.lake.lake import Lake


def put_copy(
    lake: Lake,
    source: Relation,
    name: Relation,
    make: Callable[[Relation], None],
    kept: Relation | None,
    *,
    was_free: bool = False,
) -> bool:
    """Have `make` create a copy of `source`, and give it a name. False if an earlier call made it.

    A user's relation of that name becomes `kept`, and a stable view is replaced. If the name
    `was_free` when the copy was planned, whatever has taken it since is left alone.
    """
    engine, mover = lake.engine, mover_of(lake.engine, lake.store.schema)
    log.info("Copying %s", source)
    successor = lake.store.beside(name, "__dataraft_next")
    if is_taken := engine.exists(name):
        if was_free:
            raise QueryError(f"{name} was made by someone else while this ran")
        engine.execute(f"drop table if exists {engine.qualified(successor)}")
        make(successor)
    elif not engine.exists(successor):  # or an earlier call died between its two renames
        mover.create_schema(name.schema, source)
        make(name)
        return True
    if kept:
        mover.swap(name, successor, kept)
    else:
        mover.replace_view(name, successor)
    return is_taken


def require_movable(lake: Lake, relations: Iterable[Relation]) -> None:
    """Refuse, with every cause at once, if any of the relations can't give up its name."""
    mover, refusals = mover_of(lake.engine, lake.store.schema), []
    for relation in relations:
        try:
            mover.require_movable(relation)
        except PublicationRefused as refusal:
            refusals.append(refusal)
    if refusals:
        raise PublicationRefused(refusals[0].reason, "\n".join(map(str, refusals)))


def have_same_rows(lake: Lake, one: Relation, other: Relation) -> bool:
    """Say whether two relations are known to have the same rows."""
    mover = mover_of(lake.engine, lake.store.schema)
    digest = mover.digest_of(one)
    return digest is not None and digest == mover.digest_of(other)
