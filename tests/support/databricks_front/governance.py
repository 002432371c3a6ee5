"""The statements that only Unity Catalog answers: grants, owners, tags, filters and masks."""

from errors import CatalogRefusal, Refusal
from session import CATALOG
from sql_text import NAME, PART, TEXT, Sql, parts_of, query_of, unquoted
from unity import GROUPS, PRIVILEGES, USERS, full_name, key_of, known_principal, principals_of

_ON = rf"on (?:(catalog|schema|database|table|view) )?({NAME})"
_LENGTHS = {"catalog": 0, "schema": 1, "database": 1}


class Governance:
    """Filters, masks and policies are recorded, but don't change what a query gives."""

    def __init__(self, unity):
        self._unity = unity
        column = rf"alter table ({NAME}) (?:alter|change) (?:column )?({PART})"
        self.handlers = [
            (rf"(grant|revoke) ([\w\s,]+?) {_ON} (?:to|from) ({PART})", self._grant),
            (rf"show grants? (?:({PART}) )?{_ON}", self._show_grants),
            (rf"create group ({PART})(?: with user (.*))?", self._create_group),
            (rf"drop group ({PART})", self._drop_group),
            (
                rf"create (?:or replace )?policy ({PART}) {_ON} .*?\b(row filter|column mask) .*",
                self._set_policy,
            ),
            (rf"drop policy ({PART}) {_ON}", self._set_policy),
            (rf"show (effective )?policies {_ON}", self._show_policies),
            (
                rf"alter (catalog|schema|table|view) ({NAME}) (?:alter (?:column )?({PART}) )?"
                r"(set|unset) tags\s*\((.*)\)",
                self._tag,
            ),
            ("show users", lambda session: _names(session, USERS)),
            ("show groups", lambda session: _names(session, GROUPS)),
            (
                rf"alter (schema|database|table|view) ({NAME}) (?:set )?owner to ({PART})",
                self._give,
            ),
            (r"create (?:or replace )?function .*\breturn\b.*", lambda session: None),
            (rf"alter table ({NAME}) set row filter ({NAME}) on\s*\((.*)\)", self._filter),
            (rf"alter table ({NAME}) drop row filter", self._filter),
            (rf"{column} set mask ({NAME})(?: using columns\s*\((.*)\))?", self._mask),
            (rf"{column} drop mask", self._mask),
        ]

    def _managed(self, session, kind, name):
        key = _key(session, kind, name)
        self._unity.require_managing(session.user, key)
        return self._unity.find(key)

    def _grant(self, session, verb, privileges, kind, name, principal):
        found, principal = self._managed(session, kind, name), known_principal(unquoted(principal))
        named = {" ".join(each.upper().replace("_", " ").split()) for each in privileges.split(",")}
        if wrong := named - PRIVILEGES[found.kind]:
            message = f"Privilege {min(wrong)} is not applicable to this entity [{found.kind}]."
            raise Refusal("INVALID_PARAMETER_VALUE", message, "42000")
        if verb.lower() == "grant":
            found.grants |= {(principal, privilege) for privilege in named}
        else:
            lost = PRIVILEGES[found.kind] if "ALL PRIVILEGES" in named else named
            found.grants -= {(principal, privilege) for privilege in lost}

    def _show_grants(self, session, principal, kind, name):
        """Inherited grants are listed too, under the object that they were made on."""
        key, principal = (
            _key(session, kind, name),
            principal and known_principal(unquoted(principal)),
        )
        if key not in self._unity.objects:
            missing = "TABLE" if len(key) == 2 else "SCHEMA"
            raise CatalogRefusal(
                f"{missing}_DOES_NOT_EXIST.RESOURCE_DOES_NOT_EXIST", full_name(key)
            )
        if principal != session.user:
            self._unity.require_managing(session.user, key)
        applicable = PRIVILEGES[self._unity.find(key).kind]
        rows = [
            (grantee, privilege, "TABLE" if len(on) == 2 else holder.kind, full_name(on))
            for on, holder in self._unity.lineage(key)
            for grantee, privilege in sorted(holder.grants)
            if privilege in applicable and (not principal or grantee in principals_of(principal))
        ]
        return session.run(query_of("Principal ActionType ObjectType ObjectKey", rows))

    def _create_group(self, session, name, users):
        """Users that don't exist yet are made too, which an account does elsewhere."""
        group, members = unquoted(name), parts_of(users or "")
        USERS.extend(set(members) - set(USERS))
        GROUPS[group] = members
        for changed in (group, "account users"):
            session.set_members(changed, GROUPS[changed])

    def _drop_group(self, session, name):
        group = known_principal(unquoted(name))
        del GROUPS[group]
        session.set_members(group, ())
        for found in list(self._unity.objects.values()):
            found.grants -= {grant for grant in found.grants if grant[0] == group}

    def _set_policy(self, session, policy, kind, name, policy_type=None):
        policies = self._managed(session, kind, name).policies
        if policy_type:
            policies[unquoted(policy)] = "_".join(policy_type.upper().split())
        else:
            policies.pop(unquoted(policy), None)

    def _show_policies(self, session, effective, kind, name):
        key = _key(session, kind, name)
        self._unity.find(key)
        if not self._unity.has(session.user, "READ METADATA", key):
            self._unity.require_managing(session.user, key)
        rows = [
            (*policy, *(CATALOG, *on, None, None)[:3], None)
            for on, holder in self._unity.lineage(key)
            for policy in holder.policies.items()
            if effective or on == key
        ]
        columns = ["Policy Name", "Policy Type", "Catalog", "Schema", "Table", "Comment"]
        return session.run(query_of(columns, rows))

    def _tag(self, session, kind, name, column, verb, pairs):
        tags = self._managed(session, kind, name).tags
        for tag, value in Sql(pairs).find(rf"({TEXT})(?:\s*=\s*({TEXT}))?"):
            key = column and unquoted(column), unquoted(tag)
            if verb.lower() == "set":
                tags[key] = unquoted(value or "''")
            else:
                tags.pop(key, None)

    def _give(self, session, kind, name, principal):
        self._managed(session, kind, name).owner = known_principal(unquoted(principal))

    def _filter(self, session, name, function=None, columns=None):
        self._managed(session, "table", name).row_filter = _policy(session, function, columns)

    def _mask(self, session, name, column, function=None, columns=None):
        table = self._managed(session, "table", name)
        (column,) = session.run(f"select {column} from {name} limit 0").column_names
        masks = table.masks | {column: _policy(session, function, columns)}
        table.masks = {masked: policy for masked, policy in masks.items() if policy}


def _key(session, kind, name):
    return key_of(session, name, _LENGTHS.get((kind or "table").lower(), 2))


def _names(session, names):
    return session.run(query_of("name", [(name,) for name in names]))


def _policy(session, function, columns):
    return function and (full_name(key_of(session, function)), ", ".join(parts_of(columns or "")))
