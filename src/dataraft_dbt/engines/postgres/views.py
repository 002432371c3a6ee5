"""Making and dropping views, never at the cost of a grant or of someone else's view."""

from __future__ import annotations

from dataraft_dbt.engines.postgres import catalog, former_views, grants
from dataraft_dbt.engines.postgres.errors import HAS_DEPENDENTS, PostgresError
from dataraft_dbt.engines.postgres.session import Session
from dataraft_dbt.engines.postgres.visibility import select_if_seen
from dataraft_dbt.engines.protocol import select_snapshot
from dataraft_dbt.engines.storage import Relation, View
from dataraft_dbt.errors import LakeError
from dataraft_dbt.sql.text import literal, quote

_COLUMNS_DIFFER = "42P16"


def put_view(session: Session, view: View, *, is_frozen: bool) -> None:
    relation, snapshot = view.relation, view.snapshot
    name, exists = quote(relation.schema, relation.name), catalog.matches(session, relation)
    options = grants.options(session, relation) if exists else ""
    query = select_snapshot(snapshot, None) if is_frozen else select_if_seen(snapshot)
    definition = f"view {name} {options} as {query}"
    restore, formers = [], []
    if exists:
        try:
            with session.atomically():
                session.run(f"create or replace {definition}")
            return
        except PostgresError as error:
            if error.state != _COLUMNS_DIFFER:
                raise
        former_views.require_fit(session, relation, snapshot.store, snapshot.fields)
        restore = grants.regrants(session, relation, [field.name for field in snapshot.fields])
        # The earlier ones come first, since they read the last.
        formers = former_views.find(session, relation, snapshot.store)
        formers.append(former_views.set_aside(session, relation, snapshot.store))
    comment = f"comment on view {name} is {literal(grants.VIEW_COMMENT)}"
    session.run("; ".join([f"create {definition}", comment, *restore]))
    for former in formers:
        if not former_views.drop_if_unused(session, former):
            former_views.follow(session, former, relation, snapshot.fields)


def drop_view(session: Session, view: Relation, store: str) -> None:
    for former in former_views.find(session, view, store):
        drop(session, "view", former, view)
    drop(session, "view", view)


def drop(session: Session, kind: str, relation: Relation, known_as: Relation | None = None) -> None:
    try:
        session.run(f"drop {kind} if exists {quote(relation.schema, relation.name)} restrict")
    except PostgresError as error:
        if error.state != HAS_DEPENDENTS:
            raise
        dependents = "; ".join(error.detail.splitlines()[:10])
        raise LakeError(
            f"{known_as or relation} would have to be dropped, but {dependents}. Nothing was "
            "changed, and the current release stays. Drop what depends on it, or point that "
            "elsewhere, then try again."
        ) from None
