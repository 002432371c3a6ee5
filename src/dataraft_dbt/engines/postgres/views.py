"""Making and dropping views, never at the cost of a grant or of someone else's view."""

from __future__ import annotations

from dataraft_dbt.engines.postgres import catalog, former_views, grants
from dataraft_dbt.engines.postgres.catalog import name_of
from dataraft_dbt.engines.postgres.dialect import PostgresDialect
from dataraft_dbt.engines.postgres.errors import HAS_DEPENDENTS, PostgresError
from dataraft_dbt.engines.postgres.session import Session
from dataraft_dbt.engines.postgres.visibility import select_if_seen
from dataraft_dbt.engines.relations import Relation, View
from dataraft_dbt.errors import LakeError
from dataraft_dbt.sql.standard import literal, quote

_COLUMNS_DIFFER = "42P16"


def put_view(session: Session, view: View, *, is_frozen: bool) -> None:
    relation, snapshot = view.relation, view.snapshot
    name, exists = quote(relation.schema, relation.name), catalog.matches(session, relation)
    options = grants.options(session, relation) if exists else ""
    query = PostgresDialect().select(snapshot, None) if is_frozen else select_if_seen(snapshot)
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


def drop(session: Session, kind: str, relation: Relation, store: str) -> None:
    formers = former_views.find(session, relation, store) if kind == "view" else []
    try:
        for doomed in (*formers, relation):
            session.run(f"drop {kind} if exists {name_of(doomed)} restrict")
    except PostgresError as error:
        if error.state != HAS_DEPENDENTS:
            raise
        dependents = "; ".join(error.detail.splitlines()[:10])
        raise LakeError(
            f"{relation} would have to be dropped, but {dependents}. Nothing was "
            "changed, and the current release stays. Drop what depends on it, or point that "
            "elsewhere, then try again."
        ) from None
