"""What each part of the strict layer needs: the job at hand, the lock, and a way to step in."""

import contextvars
import functools
import threading
from dataclasses import dataclass, field

from local_bigquery import errors
from local_bigquery.catalog import metadata, names
from local_bigquery.models import Table
from local_bigquery.sql.rules.information_schema import _view as catalog_view
from local_bigquery.sql.rules.tables import resolve
from local_bigquery.sql.translate import Context, parse
from sqlglot import exp

PROJECT = "shop"
NAME = r"(?:`[^`]*`|[\w.-])+"
ONE_AT_A_TIME = threading.Condition()
JOB = contextvars.ContextVar("job")
errors.STATUSES |= {
    "backendError": (503, "UNAVAILABLE"),
    "bytesBilledLimitExceeded": (400, "INVALID_ARGUMENT"),
    "internalError": (500, "INTERNAL"),
    "quotaExceeded": (403, "PERMISSION_DENIED"),
    "rateLimitExceeded": (403, "PERMISSION_DENIED"),
    "resourcesExceeded": (400, "INVALID_ARGUMENT"),
}


@dataclass
class Job:
    """The fields are what tests get as its record. `statements` are those that began to run."""

    id: str | None = None
    project: str = PROJECT
    principal: str = ""
    sql: str = ""
    labels: dict = field(default_factory=dict)
    location: str | None = None
    dry_run: bool = False
    maximum_bytes_billed: int | None = None
    bytes_processed: int = 0
    bytes_billed: int = 0
    statements: list = field(default_factory=list)
    error: str | None = None
    rejected_by_analyser: bool = False

    cursor = None
    is_cloning = is_defining_a_view = False
    parameters = ()


def around(owner, name):
    """Put the decorated function in the place of the emulator's, which it gets first."""

    def install(replacement):
        original = getattr(owner, name)

        @functools.wraps(original)
        def replaced(*arguments, **options):
            return replacement(original, *arguments, **options)

        setattr(owner, name, replaced)
        return replacement

    return install


def invalid(message):
    return errors.BigQueryError("invalidQuery", message)


def stored(reference):
    return metadata.load(Table, *reference)


def target_of(tree, context):
    """The table or view that a statement creates, changes or drops, unless it is temporary."""
    table = names.target(tree)
    if table is None or tree.args.get("kind") not in (None, "TABLE", "VIEW"):
        return None
    if tree.find(exp.TemporaryProperty) or table.db.upper() == "_SESSION":
        return None
    return resolve(table, context, set())


def sources_of(tree, context):
    """Each table or view that a statement reads, with its node."""
    if isinstance(tree, exp.Drop | exp.Alter) or tree.args.get("kind") == "SCHEMA":
        return
    ctes = {cte.alias_or_name.casefold() for cte in tree.find_all(exp.CTE)}
    target = names.target(tree)
    for table in tree.find_all(exp.Table):
        is_stored = table is not target and not catalog_view(table)
        if is_stored and (reference := resolve(table, context, ctes)):
            yield reference, table


def reads_of(tree, context, path=()):
    """The same through views: each reference, with the nodes and the views that lead to it."""
    for reference, node in sources_of(tree, context):
        yield reference, node, path
        table = stored(reference)
        if table and table.view and len(path) < 16:
            inner = _parsed(table.view.query)
            yield from reads_of(inner, Context(*reference[:2]), (*path, (reference, node)))


@functools.lru_cache(256)
def _parsed(query):
    return parse(query)[0]
