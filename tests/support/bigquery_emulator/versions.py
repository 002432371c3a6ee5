"""A table's rows at an earlier moment, and which of its rows are in the streaming buffer."""

import itertools
import time
from collections import defaultdict
from contextlib import contextmanager

from common import JOB, around, invalid, stored
from local_bigquery.catalog import metadata, names, tabledata, tables
from local_bigquery.engine import database
from local_bigquery.errors import BigQueryError
from local_bigquery.models import Table
from local_bigquery.sql import rules
from local_bigquery.sql.translate import translate
from memory import row_count
from sqlglot import exp, parse_one

_CREATED = {}
_EARLIER = defaultdict(list)  # each copy of a table's rows, with the moment that ended it
BUFFERS = {}
_NUMBERS = itertools.count()


def _copy(query):
    name = ("emulator", "history", f"t{next(_NUMBERS)}")
    with database.cursor() as cursor:
        cursor.execute(f"create table {database.quote(*name)} as {query}")
    return name


@contextmanager
def changing(*references):
    """Keep the committed rows of these tables, if the change succeeds."""
    moment = int(metadata.now())
    before = {
        one: _copy(f"from {tables.name(*one)}")
        for one in references
        if stored(one) and not stored(one).view
    }
    yield
    for one in filter(stored, references):
        _CREATED.setdefault(one, min(moment, int(stored(one).creationTime)))
        if one in before:
            _EARLIER[one].append((moment, before[one]))
            tables.annotate(one, Table(lastModifiedTime=metadata.now()))


def forget(*prefix):
    for known in (_CREATED, _EARLIER, BUFFERS):
        for reference in [one for one in known if one[: len(prefix)] == prefix]:
            del known[reference]


def drop_unused_copies():
    used = {name for copies in _EARLIER.values() for _, name in copies} | set(BUFFERS.values())
    listing = "select table_name from duckdb_tables() where schema_name = 'history'"
    with database.cursor() as cursor:
        for (name,) in cursor.execute(f"{listing} and database_name = 'emulator'").fetchall():
            if ("emulator", "history", name) not in used:
                cursor.execute(f"drop table emulator.history.{name}")


def _at(reference, moment, context):
    query, bound = translate(exp.select(exp.cast(moment.copy(), "timestamptz").as_("t")), context)
    found = JOB.get().cursor.execute(f"select epoch_us(t) / 1000 from ({query})", bound)
    [(asked,)] = found.fetchall()
    context.used.clear()
    table = stored(reference)
    if table.view or table.materializedView:
        raise invalid("FOR SYSTEM_TIME AS OF is not supported on views.")
    created = _CREATED.get(reference, int(table.creationTime))
    if not created <= asked <= time.time() * 1000:
        raise BigQueryError(
            "invalid",
            f"Invalid snapshot time {int(asked)} for table {names.label(*reference)}. "
            f"Cannot read before {created}",
        )
    return next((name for until, name in _EARLIER[reference] if asked < until), reference)


def _rows_as_asked(tree, context):
    """A clone, like a snapshot, leaves the streaming buffer out."""
    for node in list(tree.find_all(exp.Table)):
        source = reference = (node.catalog, node.db, node.name)
        if node is names.target(tree) or not stored(reference):
            continue
        if version := node.args.get("version"):
            source = _at(reference, version.expression, context)
        query = f"select * from {database.quote(*source)}"
        if JOB.get().is_cloning and reference in BUFFERS:
            query += f" except all select * from {database.quote(*BUFFERS[reference])}"
        elif not version:
            continue
        alias = exp.to_identifier(node.alias_or_name, quoted=True)
        node.replace(parse_one(query, "duckdb").subquery(alias))
    return tree


@around(tabledata, "insert_all")
def _stream(insert_all, project, dataset, name, body):
    reference = (project, dataset, name)
    if tables.load(*reference).type != "TABLE":
        raise BigQueryError("invalid", f"Cannot stream into {names.label(*reference)}.")
    with changing(reference):
        answer = insert_all(*reference, body)
    flushed = f"from {database.quote(*_EARLIER[reference][-1][1])}"
    if reference in BUFFERS:
        flushed += f" except all from {database.quote(*BUFFERS[reference])}"
    BUFFERS[reference] = _copy(f"from {tables.name(*reference)} except all ({flushed})")
    return answer


@around(tables, "get")
def _with_its_buffer(get, *arguments):
    table = get(*arguments)
    if not (buffer := BUFFERS.get(arguments[:3])):
        return table
    rows = row_count(buffer)
    described = {"estimatedRows": rows, "estimatedBytes": rows * 8}
    described["oldestEntryTime"] = table.lastModifiedTime
    return table.replace(streamingBuffer=described, numRows=int(table.numRows or rows) - rows)


rules.STATEMENT_RULES.append(_rows_as_asked)
