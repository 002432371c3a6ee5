"""What an administrator has put on a view of ours. Replacing the view would drop it."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from contextlib import suppress

from msgspec import Struct

from dataraft_dbt.engines.errors import NotFound
from dataraft_dbt.engines.relations import Relation
from dataraft_dbt.engines.snowflake.ddl import Definition
from dataraft_dbt.engines.snowflake.session import Session
from dataraft_dbt.engines.staged import StagedEngine
from dataraft_dbt.errors import LakeError

_ATTACHMENT = re.compile(r"(?i)\bwith (contact|data metric function)\b")


class Safeguards(Struct, frozen=True):
    """What a view has that replacing it can keep without a further privilege: SECURE, and tags."""

    is_secure: bool = False
    has_tags: bool = False


def safeguards_of(
    engine: StagedEngine, session: Session, views: Mapping[Relation, Relation]
) -> dict[Relation, Safeguards]:
    """Find each view's safeguards. Refuse a view with anything that replacing it would drop.

    `views` gives what each is to read from now on.
    """
    found = dict.fromkeys(views, Safeguards())
    for view, definition in _definitions(engine, views).items():
        if views[view].schema.lower() not in definition.text.lower():
            continue  # it is someone else's, and stays
        if policy := definition.policy:
            raise LakeError(
                f"The view {view} has its own {policy}, which a change of its rows would drop, so "
                "the view was left as it is. Attach the policy through a tag, which is kept, or "
                "move it to a view of your own that reads this one."
            )
        if attached := _ATTACHMENT.search(definition.heading):
            raise LakeError(
                f"The view {view} has a {attached[1].lower()}, which a change of its rows would "
                "drop, so the view was left as it is. Move that to a view of your own that reads "
                "this one."
            )
        if tagged := definition.tagged_columns:
            with suppress(NotFound):  # a later commit has dropped what it was to read
                _require_same_columns(view, tagged, *_types(engine, session, view, views[view]))
        found[view] = Safeguards("secure" in definition.kind, definition.has_tags)
    return found


def _definitions(engine: StagedEngine, views: Collection[Relation]) -> dict[Relation, Definition]:
    """Read the definition of each of these views that exists."""
    if not views:
        return {}
    names = (engine.dialect.literal(engine.qualified(view)) for view in views)
    try:
        [texts] = engine.rows("select " + ", ".join(f"get_ddl('table', {n})" for n in names))
    except NotFound:
        if len(views) == 1:
            return {}
        listed = {schema: engine.names(schema) for schema in {view.schema for view in views}}
        there = [view for view in views if view.name in listed[view.schema]]
        if len(there) == len(views):
            raise
        return _definitions(engine, there)
    return dict(zip(views, map(Definition, texts), strict=True))


def _types(engine: StagedEngine, session: Session, *relations: Relation) -> list[dict[str, str]]:
    """Give each relation's column types, with the length of a text, which fields leave out."""
    described = (session.records(f"describe table {engine.qualified(one)}") for one in relations)
    return [{row["name"]: row["type"] for row in rows} for rows in described]


def _require_same_columns(
    view: Relation, tagged: Collection[str], old: Mapping[str, str], new: Mapping[str, str]
) -> None:
    """Refuse if a tagged column goes or changes its type, since COPY TAGS would pass over it.

    One that goes would come back without its tags after a rollback.
    """
    for column in tagged:
        if new.get(column) != old[column]:
            change = f"changes from {old[column]} to {new[column]}" if column in new else "goes"
            raise LakeError(
                f"The column {column} of the view {view} {change}. It would lose its tags and "
                "their policies, so the view was left as it is. Keep the column's name and type, "
                "or move its tags to the view."
            )
