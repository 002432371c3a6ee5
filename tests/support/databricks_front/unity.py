"""What Unity Catalog knows of schemas, tables and views, and its rules for who may use them."""

from dataclasses import dataclass, field
from datetime import datetime, timezone

from errors import CatalogRefusal, Refusal, denied
from session import CATALOG
from sql_text import parts_of, quoted

OWNER = "publisher"
USERS = [OWNER, "analyst", "auditor", "stranger"]  # CREATE GROUP adds to these and to the groups
GROUPS = {
    "account users": USERS,
    "publishers": (OWNER,),
    "analysts": ("analyst",),
    "auditors": ("auditor",),
}
_ON_VIEWS = {"ALL PRIVILEGES", "APPLY TAG", "MANAGE", "READ METADATA", "SELECT"}
_ON_SCHEMAS = _ON_VIEWS | {"MODIFY", "USE SCHEMA", "CREATE TABLE", "CREATE FUNCTION", "EXECUTE"}
PRIVILEGES = {
    "VIEW": _ON_VIEWS,
    "TABLE": _ON_VIEWS | {"MODIFY"},
    "SCHEMA": _ON_SCHEMAS,
    "CATALOG": _ON_SCHEMAS | {"USE CATALOG", "CREATE SCHEMA", "BROWSE"},
}


def now():
    return datetime.now(timezone.utc).isoformat(timespec="milliseconds")


@dataclass
class Securable:
    """Its key is `()` for the catalog, `(schema,)`, or `(schema, name)`."""

    kind: str
    owner: str
    created: str = field(default_factory=now)
    altered: str = field(default_factory=now)
    comment: str | None = None
    grants: frozenset = frozenset()  # of (principal, privilege)
    definition: str | None = None
    sources: tuple = ()  # the keys of what a view reads
    row_filter: tuple | None = None  # a function and its columns
    masks: dict = field(default_factory=dict)  # the same, for each masked column
    policies: dict = field(default_factory=dict)  # the type of each that CREATE POLICY made
    tags: dict = field(default_factory=dict)  # by (column, tag); the object's own have no column
    column_comments: dict = field(default_factory=dict)  # of a view, which Spark can't alter


def key_of(session, name, length=2):
    parts = [part.lower() for part in parts_of(name)]
    if len(parts) > length + 1:
        message = f"{quoted(parts)} has too many parts."
        raise Refusal("IDENTIFIER_TOO_MANY_NAME_PARTS", message, "42601")
    if len(parts) > length and (catalog := parts.pop(0)) != CATALOG:
        raise Refusal("NO_SUCH_CATALOG_EXCEPTION", f"Catalog '{catalog}' was not found.", "42704")
    return (session.schema, *parts) if len(parts) < length else tuple(parts)


def full_name(key):
    return ".".join((CATALOG, *key))


def principals_of(user):
    return {user, *(group for group, members in list(GROUPS.items()) if user in members)}


def known_principal(name):
    if name not in (*USERS, *GROUPS):
        message = f"Could not find principal with name {name}."
        raise CatalogRefusal("PRINCIPAL_DOES_NOT_EXIST.PRINCIPAL_DOES_NOT_EXIST", message)
    return name


class Unity:
    """It knows only what was made through the front. Spark says whether anything else exists."""

    def __init__(self):
        self.objects = {(): Securable("CATALOG", OWNER), ("default",): Securable("SCHEMA", OWNER)}

    def find(self, key):
        if found := self.objects.get(key):
            return found
        if len(key) == 1:
            message = f"The schema {quoted((CATALOG, *key))} cannot be found."
            raise Refusal("SCHEMA_NOT_FOUND", message, "42704")
        message = f"The table or view {quoted((CATALOG, *key))} cannot be found."
        raise Refusal("TABLE_OR_VIEW_NOT_FOUND", message, "42P01")

    def lineage(self, key):
        """The object and those that hold it, with their keys, from the catalog down."""
        keys = (key[:length] for length in range(len(key) + 1))
        return [(each, found) for each in keys if (found := self.objects.get(each))]

    def owns(self, user, key):
        found = self.objects.get(key)
        return not found or found.owner in principals_of(user)

    def has(self, user, privilege, key):
        """Grants are inherited, but owning a schema gives no rights to what is in it."""
        enough = {privilege} if privilege == "MANAGE" else {privilege, "ALL PRIVILEGES"}
        wanted = {(principal, each) for principal in principals_of(user) for each in enough}
        return self.owns(user, key) or any(wanted & each.grants for _, each in self.lineage(key))

    def manages(self, user, key):
        owns_above = any(self.owns(user, each) for each, _ in self.lineage(key))
        return owns_above or self.has(user, "MANAGE", key)

    def sees(self, user, key):
        if self.manages(user, key):
            return True
        needs = [("USE CATALOG", ()), ("USE SCHEMA", key[:1]), ("SELECT", key)][: len(key) + 1]
        return all(self.has(user, *need) for need in needs)

    def require(self, user, privilege, key):
        needs = [("USE CATALOG", ()), ("USE SCHEMA", key[:1])][: len(key) + 1]
        for needed, on in (*needs, (privilege, key)):
            if not self.has(user, needed, on):
                raise denied(f"User does not have {needed} on {_titled(on)}.")

    def require_reading(self, user, key):
        """A view's sources are read with the rights of its owner."""
        self.require(user, "SELECT", key)
        if found := self.objects.get(key):
            for source in found.sources:
                self.require_reading(found.owner, source)

    def require_managing(self, user, key):
        if not self.manages(user, key):
            raise denied(f"User does not have MANAGE on {_titled(key)}.")

    def require_owning(self, user, key):
        if not self.owns(user, key):
            raise denied(f"User is not an owner of {_titled(key)}.")


def _titled(key):
    return f"{('Catalog', 'Schema', 'Table')[len(key)]} '{full_name(key)}'"
