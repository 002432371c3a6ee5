"""Making and dropping views, never at the cost of a grant or of someone else's view."""

from __future__ import annotations

from dataraft_dbt.engines.postgres import catalog, grants
from dataraft_dbt.engines.postgres.errors import PostgresError
from dataraft_dbt.engines.postgres.session import Session
from dataraft_dbt.engines.protocol import select_snapshot
from dataraft_dbt.engines.storage import Relation, View
from dataraft_dbt.errors import LakeError
from dataraft_dbt.sql.text import literal, quote

_COLUMNS_DIFFER, _HAS_DEPENDENTS = "42P16", "2BP01"


def put_view(session: Session, view: View) -> None:
    name = quote(view.relation.schema, view.relation.name)
    exists = catalog.matches(session, view.relation)
    options = grants.options(session, view.relation) if exists else ""
    definition = f"view {name} {options} as {select_snapshot(view.snapshot, None)}"
    restore = []
    if exists:
        try:
            with session.atomically():
                session.run(f"create or replace {definition}")
            return
        except PostgresError as error:
            if error.state != _COLUMNS_DIFFER:
                raise
        restore = grants.regrants(session, view.relation, [f.name for f in view.snapshot.fields])
        drop(session, "view", view.relation, "Its columns change in more than additions at the end")
    comment = f"comment on view {name} is {literal(grants.VIEW_COMMENT)}"
    session.run("; ".join([f"create {definition}", comment, *restore]))


def drop(session: Session, kind: str, relation: Relation, why: str = "") -> None:
    try:
        session.run(f"drop {kind} if exists {quote(relation.schema, relation.name)} restrict")
    except PostgresError as error:
        if error.state != _HAS_DEPENDENTS:
            raise
        dependents = "; ".join(error.detail.splitlines()[:10])
        raise LakeError(
            f"{relation} would have to be dropped, but {dependents}. {why and why + '. '}"
            "Nothing was changed, and the current release stays. Drop what depends on it, or "
            "point that elsewhere, then try again."
        ) from None
