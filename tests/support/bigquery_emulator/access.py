"""IAM: roles on the project, a dataset or a table, authorized views, and GRANT and REVOKE."""

import re
from collections import defaultdict

from common import JOB, NAME, around, invalid, stored
from local_bigquery.catalog import datasets, iam, metadata, names, row_access, tables
from local_bigquery.errors import BigQueryError, not_found
from local_bigquery.models import Dataset, Policy, RowAccessPolicy, Table
from local_bigquery.sql import rules
from local_bigquery.sql.rules import row_access as row_access_rules
from local_bigquery.sql.rules.information_schema import VIEWS
from sqlglot import exp

OWNER = "user:owner@example.com"
PROJECT_ROLES = defaultdict(set, {"roles/bigquery.admin": {OWNER}})
MISSING_PRINCIPALS = {"user:misspelt@example.com"}

_METADATA = {"datasets.get", "datasets.getIamPolicy", "tables.get", "tables.list"}
_METADATA |= {"tables.getIamPolicy"}
_VIEWER = _METADATA | {"tables.getData", "tables.createSnapshot"}
_EDITOR = _VIEWER | {"datasets.create", "tables.create", "tables.delete", "tables.update"}
_EDITOR |= {"tables.updateData", "tables.restoreSnapshot"}
_OWNER = _EDITOR | {"datasets.update", "datasets.delete", "tables.deleteSnapshot"}
_OWNER |= {"tables.setIamPolicy", "rowAccessPolicies.list", "rowAccessPolicies.create"}
_PERMISSIONS = {
    "roles/bigquery.metadataViewer": _METADATA,
    "roles/bigquery.dataViewer": _VIEWER,
    "roles/bigquery.dataEditor": _EDITOR,
    "roles/bigquery.dataOwner": _OWNER,
    "roles/bigquery.admin": _OWNER,
    "roles/bigquery.user": {"datasets.create", "datasets.get", "tables.list"},
}
_ROLES = {
    "READER": "roles/bigquery.dataViewer",
    "WRITER": "roles/bigquery.dataEditor",
    "OWNER": "roles/bigquery.dataOwner",
}
_BASIC_ROLES = {role: basic for basic, role in _ROLES.items()}
_GROUPS = {"projectReaders": "Viewer", "projectWriters": "Editor", "projectOwners": "Owner"}
_MEMBER = re.compile(
    r"(user|group|serviceAccount):[^@\s]+@[^@\s]+|(domain|project[A-Z]\w+|principal(Set)?):\S+"
    r"|allUsers|allAuthenticatedUsers"
)
GRANT = re.compile(
    rf"(?is)(grant|revoke)\s+(.+?)\s+on\s+([a-z ]+?)\s+({NAME})\s+(?:to|from)\s+(.+)"
)


def principal():
    return row_access.members()[0]


def may(permission, *reference):
    """Whether the caller has the permission on a project, a dataset or a table."""
    return any(
        permission in _PERMISSIONS.get(role, ()) and _is_caller(member)
        for role, member in _inherited(reference)
    )


def require(permission, *reference):
    if not may(permission, *reference):
        kind = ("Project", "Dataset", "Table")[len(reference) - 1]
        name = names.label(*reference).removesuffix(":")
        raise BigQueryError(
            "accessDenied",
            f"Access Denied: {kind} {name}: Permission bigquery.{permission} denied on "
            f"{kind.lower()} {name} (or it may not exist).",
        )


def require_reading(reference, view=None):
    """The caller needs no role on a table that an authorized view reads."""
    if not (view and _is_authorized(view, reference)) and not may("tables.getData", *reference):
        name = names.label(*reference)
        raise BigQueryError(
            "accessDenied",
            f"Access Denied: Table {name}: User does not have permission to query table {name}, "
            "or perhaps it does not exist.",
        )


def require_all_rows(reference):
    """Copies and DML need a row access policy whose filter is TRUE, if the table has any."""
    allowed = row_access.predicate(*reference)
    if allowed and "(TRUE)" not in allowed.upper().split(" OR "):
        raise BigQueryError(
            "accessDenied",
            f"Access Denied: Table {names.label(*reference)}: User does not have full access to "
            "the table due to row access policies.",
        )


def _is_caller(member):
    if member.startswith("project"):
        return principal() in PROJECT_ROLES[f"roles/{member.partition(':')[0][7:].lower()}"]
    return row_access._grants(member, row_access.members())


def _inherited(reference):
    yield from ((role, one) for role, members in list(PROJECT_ROLES.items()) for one in members)
    for length in range(2, len(reference) + 1):
        yield from _granted(reference[:length])


def _granted(reference):
    """The roles on the dataset or table itself, each with a member."""
    if len(reference) == 3:
        bindings = iam._load(_resource(reference)).bindings or []
        return [(one.role, member) for one in bindings for member in one.members]
    entries = [entry for entry in _entries(reference) if "role" in entry]
    return [(_ROLES.get(entry["role"], entry["role"]), _member(entry)) for entry in entries]


def _resource(reference):
    return "projects/{}/datasets/{}/tables/{}".format(*reference)


def _entries(dataset):
    found = metadata.load(Dataset, *dataset)
    return found.dump().get("access", []) if found else []


def _member(entry):
    if email := entry.get("userByEmail"):
        return f"{'serviceAccount' if email.endswith('.gserviceaccount.com') else 'user'}:{email}"
    if group := entry.get("specialGroup"):
        return f"project{_GROUPS[group]}:shop" if group in _GROUPS else group
    if email := entry.get("groupByEmail"):
        return f"group:{email}"
    return entry.get("iamMember") or f"domain:{entry['domain']}"


def _entry(role, member):
    kind, _, name = member.partition(":")
    keys = {"user": "userByEmail", "serviceAccount": "userByEmail", "group": "groupByEmail"}
    key = (keys | {"domain": "domain"}).get(kind)
    return {"role": _BASIC_ROLES.get(role, role)} | ({key: name} if key else {"iamMember": member})


def _ids(given):
    return tuple(given[key] for key in ("projectId", "datasetId", "tableId") if key in given)


def _authorized_by(entry):
    return _ids(entry.get("view") or entry.get("dataset", {}).get("dataset", {}))


def _is_authorized(view, source):
    return any(_authorized_by(entry) in (view, view[:2]) for entry in _entries(source[:2]))


def _check_grant(role, member):
    if role not in _PERMISSIONS and not role.startswith(("projects/", "organizations/")):
        raise BigQueryError("invalid", f"Role {role} is not supported for this resource.")
    if not _MEMBER.fullmatch(member):
        raise BigQueryError("invalid", f"The member {member} is of an unknown type.")
    if member.lower() in MISSING_PRINCIPALS:
        raise BigQueryError("invalid", f"User {member.partition(':')[2]} does not exist.")


@around(iam, "_load")
def _with_deleted_members(load, resource):
    policy = load(resource)
    for one in policy.bindings or []:
        one.members = [f"deleted:{m}?uid=1" if m in MISSING_PRINCIPALS else m for m in one.members]
    return policy


@around(iam, "set_")
def _set_policy(set_policy, resource, policy):
    policy = policy.replace(bindings=[one for one in policy.bindings or [] if one.members])
    held = _granted(tuple(resource.split("/")[1:6:2]))
    for binding in policy.bindings:
        for member in binding.members:
            if (binding.role, member) not in held:
                _check_grant(binding.role, member)
    return set_policy(resource, policy)


def _checked_access(dataset, body):
    """The body with its roles as BigQuery gives them back."""
    entries, held = body.dump()["access"], _entries(dataset)
    for entry in entries:
        if "role" in entry:
            entry["role"] = _BASIC_ROLES.get(entry["role"], entry["role"])
        if entry in held:
            continue
        if not (authorized := _authorized_by(entry)):
            _check_grant(_ROLES.get(entry["role"], entry["role"]), _member(entry))
        elif dataset[1].startswith("_"):
            raise BigQueryError("invalid", "A hidden dataset can't authorize views or datasets.")
        elif not metadata.load(Table if len(authorized) == 3 else Dataset, *authorized):
            raise not_found("View" if "view" in entry else "Dataset", names.label(*authorized))
    if not any(entry.get("role") == "OWNER" for entry in entries):
        raise BigQueryError("invalid", "Cannot remove all owners from a dataset.")
    return Dataset.model_validate(body.given() | {"access": entries})


@around(datasets, "update")
def _update_dataset(update, project, dataset, body, *more, **options):
    if body.access is not None:
        body = _checked_access((project, dataset), body)
    return update(project, dataset, body, *more, **options)


@around(datasets, "record")
def _record_dataset(record, project, dataset, body):
    if body.access is None:
        entries = datasets._defaults(project, dataset).dump()["access"]
        body = body.replace(access=[*entries, _entry("OWNER", principal())])
    location = body.location or JOB.get().location or "US"
    body = body.replace(location=location.upper() if len(location) == 2 else location)
    return record(project, dataset, _checked_access((project, dataset), body))


@around(tables, "forget")
def _forget_table(forget, *reference):
    """A table that is dropped or replaced takes its policies and its authorizations with it."""
    was_a_view = getattr(stored(reference), "view", None)
    forget(*reference)
    row_access.delete(*reference)
    for dataset in metadata.list_(Dataset, reference[0]) if was_a_view else ():
        ids = _ids(dataset.datasetReference.dump())
        kept = [entry for entry in _entries(ids) if _authorized_by(entry) != reference]
        if kept != _entries(ids):
            metadata.save(dataset.replace(access=kept), *ids)


@around(tables, "rename")
def _rename_table(rename, project, dataset, name, new_name):
    old, new = (project, dataset, name), (project, dataset, new_name)
    policy, row_policies = iam._load(_resource(old)), metadata.list_(RowAccessPolicy, *old)
    rename(*old, new_name)
    iam.set_(_resource(new), policy.without("etag"))
    for one in row_policies:
        row_access.save(*new, one)


@around(row_access, "table")
def _quoted_in_parts(table, name, *more):
    return table(name.replace("`", ""), *more)


def _session_user(node, context):
    """The emulator would write its creator's name into a view."""
    if isinstance(node, exp.SessionUser):
        return exp.cast(exp.func("getvariable", exp.Literal.string("caller")), "varchar")
    return node


@around(row_access_rules, "_secure")
def _not_in_a_definition(secure, tree, *more):
    """Nor are its creator's row access policies part of a view."""
    return tree if JOB.get().is_defining_a_view else secure(tree, *more)


def grant_or_revoke(statement, context, dry_run):
    verb, roles, kind, name, members = GRANT.fullmatch(statement).groups()
    path, is_schema = name.replace("`", "").split("."), kind.lower() == "schema"
    reference = (context.project_id, *path)[-2 if is_schema else -3 :]
    require("datasets.update" if is_schema else "tables.setIamPolicy", *reference)
    members = [one.removeprefix("specialGroup:") for one in re.findall(r"['\"](.*?)['\"]", members)]
    named = [(role, member) for role in re.findall("`(.*?)`", roles) for member in members]
    if kind.lower() not in ("schema", "table", "view"):
        raise invalid(f"GRANT and REVOKE have no resource type {kind}.")
    if not named:
        raise invalid("A role must be in backticks, and a grantee in quotes.")
    if not is_schema and bool(tables.load(*reference).view) != (kind.lower() == "view"):
        raise invalid(f"{names.label(*reference)} is not a {kind.lower()}.")
    if dry_run:
        return
    added = named if verb.lower() == "grant" else []
    if is_schema:
        kept = [one for one in _entries(reference) if one not in [_entry(*pair) for pair in named]]
        body = Dataset(access=kept + [_entry(*pair) for pair in added])
        datasets.update(*reference, body, None, False)
        return
    bindings = defaultdict(list)
    for role, member in [pair for pair in _granted(reference) if pair not in named] + added:
        bindings[role].append(member)
    listed = [{"role": role, "members": members} for role, members in bindings.items()]
    iam.set_(_resource(reference), Policy(bindings=listed))


def _object_privileges(project, dataset):
    """Only what was granted on the object itself, which the query must name."""
    columns = ["object_catalog", "object_schema", "object_name", "object_type"]
    named = re.findall(r"(?i)object_name`?\s*=\s*['\"](.*?)['\"]", JOB.get().statements[-1])
    if project and (dataset or len(named) != 1):
        raise invalid("OBJECT_PRIVILEGES needs a region, and a WHERE clause with one object_name.")
    rows = []
    for one in metadata.list_(Dataset, project):
        name = one.datasetReference.datasetId
        if name == named[0]:
            rows += [[project, None, name, "SCHEMA", *pair] for pair in _granted((project, name))]
        if table := stored(reference := (project, name, named[0])):
            kind = "VIEW" if table.view else "TABLE"
            rows += [[*reference, kind, *pair] for pair in _granted(reference)]
    return [*columns, "privilege_type", "grantee"], rows


def _visible(name, view):
    """A catalog view without hidden datasets, for callers who may read it."""

    def rows_of(project, dataset):
        columns, rows = view(project, None if name.startswith("SCHEMATA") else dataset)
        if not project:
            return columns, rows
        if name.startswith("SCHEMATA"):
            require("datasets.get", project)
            return columns, [row for row in rows if not row[1].startswith("_")]
        require("tables.list", *filter(None, (project, dataset)))
        if dataset:
            datasets.get(project, dataset)
        return columns, [] if (dataset or "").startswith("_") else rows

    return rows_of


rules.NODE_RULES.insert(0, _session_user)
VIEWS.update({name: _visible(name, view) for name, view in VIEWS.items()})
VIEWS["OBJECT_PRIVILEGES"] = _object_privileges
