"""Refusing a model that a policy guards: directly, through a tag, or in what its view reads.

A copy holds what the publisher's role sees, and shows that to every reader. Snowflake lists
policies only to roles with privileges on them, so an empty list alone never clears a model.
"""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

from msgspec import Struct

from dataraft_dbt.engines.errors import QueryError, unreadable
from dataraft_dbt.engines.policies import calls_in, require_no_faults, subject
from dataraft_dbt.engines.relations import Relation
from dataraft_dbt.engines.snowflake.ddl import Definition, relations_in
from dataraft_dbt.engines.snowflake.session import Session
from dataraft_dbt.engines.staged import StagedEngine
from dataraft_dbt.errors import PublicationRefused

NOW = "date_part(epoch_millisecond, current_timestamp())"
_SYSTEM = "SNOWFLAKE"  # the database of the tags that can have no policy
_SHARED = ("IMPORTED DATABASE", "APPLICATION")
# Snowflake lists all policies of a kind only to a role that may apply that kind in the account.
_TO_SEE_POLICIES = tuple(
    f"APPLY {kind} POLICY"
    for kind in ("MASKING", "ROW ACCESS", "PROJECTION", "AGGREGATION", "JOIN")
)
_ABOUT_THE_READER = (
    *("current_user", "current_role", "current_available_roles", "current_secondary_roles"),
    *("is_role_in_session", "is_database_role_in_session", "sys_context"),
)

Tag = tuple[str, str, str]


class Inspected(Struct, frozen=True):
    """A table or view, with the tags that reach its columns from any level."""

    definition: Definition
    tags: frozenset[Tag]


class Inspector:
    """Looks for policies on the models of one freeze.

    `store` is the schema of the copies, whose own tags reach every one of them.
    """

    def __init__(self, engine: StagedEngine, session: Session, store: str) -> None:
        self._engine, self._session, self._store = engine, session, store
        self._store_tags: frozenset[Tag] = frozenset()
        self._now = 0

    def cleared(self, sources: Sequence[Relation]) -> tuple[int, list[Definition]]:
        """Refuse if a source has a policy, or else give the server's time and their definitions.

        Tables without tags take one statement in all.
        """
        try:
            models = self._inspect(sources)
        except QueryError as error:
            for source in sources if len(sources) > 1 else ():
                self.cleared([source])  # to name the one at fault
            raise unreadable(sources[0], error) from None
        now = self._now
        reads = self._engine.each(lambda source: self._reads(source, models[source]), sources)
        self._require_harmless_tags(dict(zip(sources, reads, strict=True)))
        return now, [models[source].definition for source in sources]

    def bare(self, tables: Collection[Relation]) -> dict[Relation, Definition]:
        """Give the definitions of those of the store's tables that have no policy, and no tag but
        the store's.
        """
        return {
            table: one.definition
            for table, one in self._inspect(tables).items()
            if not (one.definition.policy or one.definition.has_tags or one.tags - self._store_tags)
        }

    def _inspect(self, relations: Collection[Relation]) -> dict[Relation, Inspected]:
        """Read the definition and the tags of each relation, in one statement."""
        if not relations:
            return {}
        engine, literal = self._engine, self._engine.dialect.literal

        def tags(database: str | None, call: str) -> str:
            listed = (
                "to_json(array_agg(distinct array_construct(tag_database, tag_schema, tag_name)))"
            )
            return f"(select {listed} from {self._function(database, call)})"

        store = literal(engine.qualified_schema(self._store))
        asked = [NOW, tags(None, f"tag_references({store}, 'schema')")]
        for relation in relations:
            name = literal(engine.qualified(relation))
            of_columns = tags(relation.database, f"tag_references_all_columns({name}, 'table')")
            asked += [f"get_ddl('table', {name})", of_columns]
        [(self._now, of_store, *found)] = self._session.run(f"select {', '.join(asked)}")
        self._store_tags = _tags(of_store)
        return {
            relation: Inspected(Definition(text), _tags(listed))
            for relation, text, listed in zip(relations, found[::2], found[1::2], strict=True)
        }

    def _function(self, database: str | None, call: str) -> str:
        """Give SQL that reads a table function of a database's information schema."""
        quoted = self._engine.dialect.quote(database or self._engine.database)
        return f"table({quoted}.information_schema.{call})"

    def _reads(self, source: Relation, model: Inspected) -> dict[Relation, Inspected]:
        """Inspect a source and all that a copy of it reads, and refuse if any has a policy."""
        found = {source: model}
        if model.definition.is_plain_view and not model.definition.policy:
            found |= self._beneath(source, model.definition)
        for relation, one in found.items():
            if policy := one.definition.policy:
                raise _guarded(source, relation, f"{'an' if policy[0] == 'a' else 'a'} {policy}")
            if one.definition.has_tags and not one.tags:
                cause = f"{relation} has a tag that this role can't see"
                raise _unsure(source, cause, "Grant the role APPLY on that tag")
            if one.definition.is_plain_view:
                calls = calls_in(one.definition.query, "snowflake", _ABOUT_THE_READER)
                require_no_faults(f"{subject(source, relation)} {call}" for call in calls)
        return found

    def _beneath(self, view: Relation, definition: Definition) -> dict[Relation, Inspected]:
        """Inspect all that a view reads, or refuse if that can't be found out."""
        with suppress(QueryError):  # it reads a function, a materialized view or a share
            return self._inspect(self._referenced(view))
        try:
            return self._traced(view, definition)
        except (QueryError, ValueError) as error:
            remedy = "Let the role read all that the view reads, or make the model a table"
            raise _unsure(view, str(error), remedy) from None

    def _referenced(self, view: Relation) -> set[Relation]:
        """Ask Snowflake for the relations that a view reads, through any number of views."""
        dialect = self._engine.dialect
        parts = (view.database or self._engine.database, view.schema, view.name)
        database, schema, name = (dialect.literal(dialect.quote(part)) for part in parts)
        rows = self._session.run(
            "select referenced_schema_name, referenced_object_name, referenced_database_name from "
            f"table(get_object_references(database_name => {database}, schema_name => {schema}, "
            f"object_name => {name}))"
        )
        return {Relation(*row) for row in rows}

    def _traced(self, view: Relation, definition: Definition) -> dict[Relation, Inspected]:
        """Inspect what a view reads by following its query's text, and its plan for functions.

        Another account shows nothing of its policies but a row access policy in the plan.
        """
        shared = {row["name"] for row in self._session.show("databases") if row["kind"] in _SHARED}
        found: dict[Relation, Inspected] = {}
        met: set[Relation] = set()

        def follow(waiting: set[Relation]) -> None:
            new = waiting - met
            met.update(new)
            inspected = self._inspect([one for one in new if one.database not in shared])
            found.update(inspected)
            for relation, one in inspected.items():
                if one.definition.is_plain_view:
                    follow(relations_in(one.definition.query, relation))

        home = Relation(view.schema, view.name, view.database or self._engine.database)
        follow(relations_in(definition.query, home))
        try:
            scanned = self._scanned(view)
        except QueryError:
            if not any(one.database in shared for one in met):  # a provider may withhold its plan
                raise
        else:
            follow({one for name in scanned for one in relations_in(f"select 1 from {name}", home)})
        return found

    def _scanned(self, source: Relation) -> list[str]:
        """List the tables in a view's plan. Refuse a row access policy, which any role
        sees there.
        """
        steps = self._session.records(f"explain select * from {self._engine.qualified(source)}")
        for step in steps:
            if "RowAccessPolicy" in (step["objects"] or ""):
                table = step["objects"].strip('"').partition(" (+")[0]
                raise _guarded(source, source, f"a row access policy on {table}")
        return [step["objects"] for step in steps if step["operation"] == "TableScan"]

    def _require_harmless_tags(
        self, reads: Mapping[Relation, Mapping[Relation, Inspected]]
    ) -> None:
        """Refuse if a tag on a model, on what it reads, or on the store carries a policy."""
        tagged = [
            (source, relation, tags)
            for source, found in reads.items()
            for relation, one in found.items()
            if (tags := _custom(one.tags))
        ]
        first, of_store = next(iter(reads)), _custom(self._store_tags)
        users = dict.fromkeys(of_store, first)
        users |= {tag: source for source, _, tags in tagged for tag in tags}
        kinds = self._policies_of(users) if users else {}
        for source, relation, tags in tagged:
            if found := tags & kinds.keys():
                raise _guarded(source, relation, _through(min(found), kinds[min(found)]))
        if found := of_store & kinds.keys():
            raise PublicationRefused(
                "access_policy",
                f"The schema {self._store} has {_through(min(found), kinds[min(found)])}, "
                f"which would change the copy of {first}. Nothing was published. Take the tag off "
                "that schema and its database.",
            )

    def _policies_of(self, users: Mapping[Tag, Relation]) -> dict[Tag, str]:
        """Give the kind of policy that each tag carries, if any. Refuse if the role can't see that.

        `users` names a model that each tag reaches, for the message.
        """
        dialect, tags = self._engine.dialect, sorted(users)
        source, cause = users[tags[0]], f"the tag {'.'.join(tags[0])} may carry one"
        if lacking := self._lacking_privileges():
            grant = f"Grant {', '.join(lacking)} on the account to this role itself"
            raise _unsure(source, cause, f"{grant}, or take the tag off")
        selects = []
        for place, tag in enumerate(tags):
            name = dialect.literal(".".join(map(dialect.quote, tag)))
            call = f"policy_references(ref_entity_name => {name}, ref_entity_domain => 'tag')"
            selects.append(f"select {place}, policy_kind from {self._function(tag[0], call)}")
        try:
            rows = self._session.run(" union all ".join(selects))
        except QueryError as error:
            remedy = "Grant the role USAGE on the database and the schema of each tag"
            raise _unsure(source, f"a tag's policies can't be listed ({error})", remedy) from None
        return {tags[place]: kind for place, kind in rows}

    def _lacking_privileges(self) -> list[str]:
        """List the account's privileges that the role lacks for seeing all policies."""
        [(role,)] = self._session.run("select current_role()")
        grants = self._session.show(f"grants to role {self._engine.dialect.quote(role)}")
        held = {row["privilege"] for row in grants if row["granted_on"] == "ACCOUNT"}
        return [privilege for privilege in _TO_SEE_POLICIES if privilege not in held]


def _tags(listed: str) -> frozenset[Tag]:
    """Parse a JSON list of tags, each with its database, schema and name."""
    return frozenset((database, schema, name) for database, schema, name in json.loads(listed))


def _custom(tags: Collection[Tag]) -> set[Tag]:
    """Leave out Snowflake's own tags."""
    return {tag for tag in tags if tag[0] != _SYSTEM}


def _through(tag: Sequence[str], kind: str) -> str:
    """Word the policy that a tag carries."""
    return f"the {kind.lower().replace('_', ' ')} of the tag {'.'.join(tag)}"


def _guarded(source: Relation, relation: Relation, policy: str) -> PublicationRefused:
    """Word the refusal of a model that a policy guards."""
    return PublicationRefused(
        "access_policy",
        f"{subject(source, relation)} has {policy}. A release would hold only what this role sees, "
        "and show that to all its readers. Nothing was published. Publish a table without a "
        "policy, and guard its published view with a tag.",
    )


def _unsure(source: Relation, cause: str, remedy: str) -> PublicationRefused:
    """Word the refusal of a model that a policy may guard."""
    return PublicationRefused(
        "access_policy",
        f"Can't tell whether a policy guards {source}: {cause.rstrip('.')}. Nothing was published. "
        f"{remedy}.",
    )
