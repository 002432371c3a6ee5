"""Snowflake's policies and tags, and which of them its functions show to a role."""

import json
import re
from functools import cached_property

from sqlglot import exp
from strictness import NAME, TEXT, Refusal, missing, not_compiled, text_of

DONE = [{"status": "Statement executed successfully."}]


_ASKED = (
    rf"get_ddl\('table', ({TEXT})\)|\(select to_json\(array_agg\(distinct array_construct\("
    rf"tag_database, tag_schema, tag_name\)\)\) from table\({NAME}\.information_schema\."
    rf"(?:tag_references\(({TEXT}), 'schema'\)|tag_references_all_columns\(({TEXT}), 'table'\))"
)


class Rules:
    """Attributes:
    tags: Those of each database and schema.
    policies: The kind of each tag's policy.
    privileges: Those that the publisher's role has on the account.
    unusable: The databases on which it lacks USAGE.
    """

    def __init__(self):
        self.tags, self.policies = {}, {}
        self.privileges, self.shares, self.unusable = set(), set(), set()


class Governance:
    """A part of `Account`. An object's `policies` and `tags` are by column, with "" for its own."""

    @cached_property
    def _rules(self):
        return Rules()

    def _governance_handlers(self):
        giving = r"(grant|revoke) {} (?:to|from) role publisher"
        naming = ", ".join(f"{part}_name => ({TEXT})" for part in ("database", "schema", "object"))
        altering = rf"alter (?:table|view) ({NAME})(?: modify column ({NAME}))?"
        return [
            (r"select ((?:date_part\(epoch_millisecond, .*)?get_ddl.*)", self._ddl),
            (rf"alter (schema|database) ({NAME}) set tag ({NAME}) = {TEXT}", self._tag_above),
            (rf"alter tag ({NAME}) set (\w[\w ]* policy) {NAME}", self._tag_policy),
            (giving.format(r"(apply \w[\w ]* policy) on account"), self._privilege),
            (rf"revoke usage on database ({NAME}) from role publisher", self._unusable),
            (rf"show grants to role {NAME}", self._privileges),
            (r"(select \d+, policy_kind from .*\.policy_references\(.*)", self._policy_references),
            (rf"select .* from table\(get_object_references\({naming}\)\)", self._references),
            (rf"explain select \* from ({NAME})", self._explain),
            ("show databases", self._databases),
            (rf"alter table ({NAME}) add ((?:primary key|unique) .*)", self._constraint),
            (rf"alter table ({NAME}) (cluster by .*)", self._cluster),
            # For tests alone.
            (rf"let database ({NAME}) be a share", self._share),
            ("forget the governance", lambda session: self.__dict__.pop("_rules", None) and DONE),
            (rf"{altering} (?:add|set) (\w[\w ]* policy) .*", self._policy),
            (rf"{altering} set tag ({NAME}) = {TEXT}", self._tag),
            (rf"alter view ({NAME}) set secure", self._secure),
            (rf"describe table ({NAME})", self._describe),
        ]

    def _policy(self, session, name, column, kind):
        one = self._find(session, self._key(session, name))
        one.policies[self._column(session, column)] = kind.upper()
        return DONE

    def _tag(self, session, name, column, tag):
        one = self._find(session, self._key(session, name))
        one.tags.setdefault(self._column(session, column), set()).add(self._key(session, tag))
        return DONE

    def _column(self, session, name):
        return self._key(session, name, 1)[0] if name else ""

    def _secure(self, session, name):
        self._find(session, self._key(session, name), "view").is_secure = True
        return DONE

    def _describe(self, session, name):
        self._find(session, key := self._key(session, name))
        return [{"name": column, "type": kind} for column, kind in self._types(key).items()]

    def _tag_above(self, session, kind, name, tag):
        key = self._key(session, name, 2 if kind == "schema" else 1)
        self._rules.tags.setdefault(key, set()).add(self._key(session, tag))
        return DONE

    def _tag_policy(self, session, tag, kind):
        self._rules.policies[self._key(session, tag)] = kind.upper().replace(" ", "_")
        return DONE

    def _privilege(self, session, verb, privilege):
        held = self._rules.privileges
        (held.add if verb == "grant" else held.discard)(privilege.upper())
        return DONE

    def _privileges(self, session):
        held = [("USAGE", "WAREHOUSE"), *((one, "ACCOUNT") for one in self._rules.privileges)]
        return [{"privilege": privilege, "granted_on": kind} for privilege, kind in held]

    def _unusable(self, session, name):
        self._rules.unusable.update(self._key(session, name, 1))
        return DONE

    def _share(self, session, name):
        [database] = self._key(session, name, 1)
        self._rules.shares.add(database)
        for key, one in self.objects.items():
            one.has_past &= key[0] != database
        return DONE

    def _constraint(self, session, name, constraint):
        self._find(session, self._key(session, name)).text += f",\n\t{constraint}"
        return DONE

    def _cluster(self, session, name, clause):
        self._find(session, self._key(session, name)).clustering = clause
        return DONE

    def _databases(self, session):
        names = sorted({key[0] for key in self.objects})
        kinds = dict.fromkeys(self._rules.shares, "IMPORTED DATABASE")
        return [{"name": name, "kind": kinds.get(name, "STANDARD")} for name in names]

    def _own(self, session, key):
        if key[0] in self._rules.shares:
            raise not_compiled("This operation is not supported on shared database.")
        return self._find(session, key)

    def _tags_of(self, key):
        """With those that it inherits."""
        own = self.objects[key].tags.values() if len(key) == 3 else ()
        return set().union(*own, *(self._rules.tags.get(key[:n], ()) for n in (1, 2)))

    def _ddl(self, session, calls):
        found, answers = [], []
        for name, schema, table in re.findall(_ASKED, calls):
            key = self._key(session, text_of(name or schema or table), 2 if schema else 3)
            one = self._require_schema(key) if schema else self._own(session, key)
            found += [one] if name else []
            answers.append(_definition(one) if name else json.dumps(sorted(self._tags_of(key))))
        now = {"now": self._moment(found)} if calls.startswith("date_part") else {}
        return [now | {f"answer {place}": answer for place, answer in enumerate(answers)}]

    def _policy_references(self, session, sql):
        found = []
        for place, name in re.findall(rf"select (\d+), .*?ref_entity_name => ({TEXT})", sql):
            tag = self._key(session, text_of(name))
            if tag[0] in self._rules.unusable:
                raise missing("Database", tag[0])
            kind = self._rules.policies.get(tag, "")
            if f"APPLY {kind.replace('_', ' ')}" in self._rules.privileges:
                found.append({"place": int(place), "kind": kind})
        return found

    def _read_by(self, session, key):
        """Through any number of views."""
        query = self._find(session, key).query
        own = {cte.alias.upper() for cte in query.find_all(exp.CTE)} if query else ()
        for table in query.find_all(exp.Table) if query else ():
            if table.db or table.name.upper() not in own:
                yield (read := self._key(session, table))
                yield from self._read_by(session, read)

    def _references(self, session, *parts):
        read = set(self._read_by(session, self._key(session, ".".join(map(text_of, parts)))))
        if any(key[0] in self._rules.shares and self.objects[key].is_secure for key in read):
            said = "SQL access control error:\nInsufficient privileges to operate on view"
            raise Refusal(3001, said, "42501")
        return [{"schema": schema, "name": name, "database": db} for db, schema, name in read]

    def _explain(self, session, name):
        steps, top = [("GlobalStats", None)], self._key(session, name)
        for key in (top, *self._read_by(session, top)):
            one, by_tag = self.objects[key], map(self._rules.policies.get, self._tags_of(key))
            if one.policies.get("") == "ROW ACCESS POLICY" or "ROW_ACCESS_POLICY" in by_tag:
                steps.append(("DynamicSecureView", f'"{key[2]} (+ RowAccessPolicy)"'))
            elif not one.query:
                steps.append(("TableScan", ".".join(key)))
        return [{"operation": operation, "objects": objects} for operation, objects in steps]


def _definition(one):
    """As a role sees it that has no privilege on the policies and the tags."""

    def clauses(column):
        policy = f" WITH {one.policies[column]} #unknown_policy" if column in one.policies else ""
        return policy + (" WITH TAG (UNKNOWN_TAG='#UNKNOWN_VALUE')" if column in one.tags else "")

    def listed(column):
        plain = re.fullmatch("[A-Z_]+", column)
        name = column if plain else '"{}"'.format(column.replace('"', '""'))
        return name + ("" if one.query else " NUMBER(38,0)") + clauses(column)

    columns = ",\n\t".join(map(listed, one.columns))
    if one.query:
        kind, query = "secure view" if one.is_secure else "view", one.query.sql("snowflake")
        return f"create or replace {kind} V(\n\t{columns}\n){clauses('')} as {query};"
    heading = f"create or replace {one.kind.upper()} T {one.clustering}"
    return f"{heading}(\n\t{columns}{one.text}\n){clauses('')};"
