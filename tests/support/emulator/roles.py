"""Snowflake's rules for who may read and grant what."""

from governance import DONE
from strictness import NAME, Refusal, missing

OWNER, ROLES = "PUBLISHER", ("PUBLIC", "ANALYST", "AUDITOR")
_GRANTEE = rf"(?:to|from) role ({NAME})(?: cascade)?"


class Roles:
    """Part of the `Account`. The publisher's role owns all but the schemas that it gives away."""

    def __init__(self):
        self._usage, self._future = set(), set()
        self._roles = set(ROLES)
        self._owners, self._managed = {}, set()

    def _role_handlers(self):
        return [
            (rf"show grants on (schema|table|view) ({NAME})", self._grants),
            (rf"show future grants in (database|schema) ({NAME})", self._future_grants),
            ("show roles", lambda session: [{"name": r} for r in (OWNER, *self._roles)]),
            (rf"(create|drop) role ({NAME})", self._make_role),
            (r"select current_role\(\)", lambda session: [{"CURRENT_ROLE()": session.role}]),
            (rf"grant ownership on schema ({NAME}) {_GRANTEE}", self._give_away),
            (rf"alter schema ({NAME}) (enable|disable) managed access", self._manage),
            (
                r"(grant|revoke) select on future (table|view)s "
                rf"in (database|schema) ({NAME}) {_GRANTEE}",
                self._grant_future,
            ),
            (rf"(grant|revoke) \w+ on (schema|table|view) ({NAME}) {_GRANTEE}", self._grant),
        ]

    def _grants(self, session, kind, name):
        if kind == "schema":
            key = self._key(session, name, 2)
            held = [("USAGE", role) for schema, role in self._usage if schema == key]
        else:
            held = [("SELECT", r) for r in self._find(session, self._key(session, name)).readers]
        return [{"privilege": p, "granted_to": "ROLE", "grantee_name": r} for p, r in held]

    def _make_role(self, session, verb, name):
        [role] = self._key(session, name, 1)
        if verb == "create":
            self._roles.add(role)
        else:
            self._roles.remove(role)
            self._usage = {(schema, r) for schema, r in self._usage if r != role}
            for one in self.objects.values():
                one.readers.discard(role)
        return DONE

    def _scope(self, session, level, name):
        return self._key(session, name, 1 if level == "database" else 2)

    def _future_readers(self, key, kind):
        """A schema's future grants take the place of its database's."""
        of_schema, of_database = (
            {role for scope, k, role in self._future if (scope, k) == (key[:length], kind)}
            for length in (2, 1)
        )
        return of_schema or of_database

    def _future_grants(self, session, level, name):
        roles = {r for scope, _, r in self._future if scope == self._scope(session, level, name)}
        return [{"privilege": "SELECT", "grant_to": "ROLE", "grantee_name": r} for r in roles]

    def _grant(self, session, verb, kind, name, role):
        role = self._role(session, role)
        if kind == "schema":
            self._require_schema(key := self._key(session, name, 2))
            holders, holder = self._usage, (key, role)
        else:
            key = self._key(session, name)
            holders, holder = self._find(session, key, kind).readers, role
        # Only a schema's owner grants on it, and under managed access on what it holds.
        is_the_schemas = kind == "schema" or key[:2] in self._managed
        if session.role != (self._owners.get(key[:2], OWNER) if is_the_schemas else OWNER):
            said = f"Insufficient privileges to operate on {kind} '{key[-1]}'"
            raise Refusal(3001, f"SQL access control error:\n{said}", "42501")
        (holders.add if verb == "grant" else holders.discard)(holder)
        return DONE

    def _grant_future(self, session, verb, kind, level, name, role):
        grant = (self._scope(session, level, name), kind, self._role(session, role))
        (self._future.add if verb == "grant" else self._future.discard)(grant)
        return DONE

    def _give_away(self, session, schema, role):
        self._owners[self._key(session, schema, 2)] = self._role(session, role)
        return DONE

    def _manage(self, session, schema, how):
        key = self._key(session, schema, 2)
        (self._managed.add if how == "enable" else self._managed.discard)(key)
        return DONE

    def _role(self, session, name):
        if (role := self._key(session, name, 1)[0]) not in self._roles:
            raise missing("Role", role)
        return role

    def _may_read(self, session, key):
        roles = {session.role, "PUBLIC"}
        may_enter = any((key[:2], role) in self._usage for role in roles)
        return session.role == OWNER or (may_enter and bool(self.objects[key].readers & roles))
