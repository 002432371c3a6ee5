"""The emulator's tables in a DuckDB in memory, and its catalog, jobs and results in dicts.

As it comes, it keeps them in DuckLake, which it would download, and searches DuckDB's catalog
many times for each statement.
"""

import functools
import math
import uuid
from collections import defaultdict

import duckdb
from common import PROJECT, around, stored
from local_bigquery.catalog import datasets, ddl, metadata, row_access, tabledata, tables
from local_bigquery.engine import database, results, types
from local_bigquery.jobs import store
from local_bigquery.models import Dataset, RowAccessPolicy, Table
from local_bigquery.sql import native
from local_bigquery.sql.dialect import FUNCTIONS, MACRO
from local_bigquery.sql.rules import partitions

RESOURCES, JOBS, RESULTS, COLUMNS = defaultdict(dict), {}, {}, {}
_NO_DOWNLOADS = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}


@functools.cache
def _connect():
    connection = duckdb.connect(config=_NO_DOWNLOADS | {"threads": 1})
    connection.execute("set global TimeZone = 'UTC'; set global max_expression_depth = 10000")
    connection.execute("attach ':memory:' as emulator; attach ':memory:' as bq")
    connection.execute(database.EMULATOR_SCHEMA + "create schema emulator.history")
    native.register(connection)
    for path in FUNCTIONS:
        if path.stem != "geography":  # which needs an extension
            connection.execute(MACRO.sub(r"CREATE MACRO bq.main.\1", path.read_text()))
    _attach(connection, PROJECT)
    return connection


def _attach(connection, project):
    connection.execute(f"attach if not exists ':memory:' as {database.quote(project)}")
    database._attached.add(project)


def _list(model, *keys):
    return [one for key, one in list(RESOURCES[model].items()) if key[: len(keys)] == keys]


def _save(resource, *keys):
    RESOURCES[type(resource)][keys] = resource = resource.replace(etag=uuid.uuid4().hex)
    return resource


@around(metadata, "delete")
def _delete(delete, model, *keys):
    for key in [key for key in RESOURCES[model] if key[: len(keys)] == keys]:
        del RESOURCES[model][key]
    if model in (Dataset, Table):
        COLUMNS.clear()
        delete(model, *keys)  # their IAM policies


def _objects(project, dataset, name=None):
    found = [stored((project, dataset, name))] if name else _list(Table, project, dataset)
    return [
        (one.tableReference.tableId, "VIEW" if one.view or one.materializedView else "TABLE", 0)
        for one in found
        if one
    ]


def _columns(*reference):
    if reference not in COLUMNS:
        if not stored(reference):
            raise tables.not_found("Table", tables.names.label(*reference))
        with database.cursor() as cursor:
            relation = cursor.sql(f"from {tables.name(*reference)}")
            described = cursor.execute(f"describe {tables.name(*reference)}").fetchall()
            COLUMNS[reference] = [
                types.field(name, kind, nullable == "NO")
                for (name, _, nullable, *_), kind in zip(described, relation.types, strict=True)
                if name != tables.INGESTION_TIME
            ]
    return COLUMNS[reference]


def row_count(reference):
    return database.fetch(f"select count(*) from {tables.name(*reference)}")[0][0]


@around(tables, "load")
def _load(load, *reference):
    if reference[1] == tables.RESULTS:
        fields, rows = RESULTS[reference]
        return tables.defaults(*reference).replace(schema={"fields": fields}, numRows=len(rows))
    try:
        table = load(*reference)
    except (duckdb.CatalogException, duckdb.BinderException):
        return stored(reference).replace(type="VIEW")  # whose table has gone
    rows = 0 if table.view or table.materializedView else row_count(reference)
    size = tables.logical_bytes(rows, len(tables.fields(table)))
    return table.replace(numRows=rows, numBytes=size, numTotalLogicalBytes=size)


@around(tables, "write")
def _write(write, cursor, query, bound, reference, *more, **options):
    if reference[1] == tables.RESULTS:
        return _keep_result(cursor, query, bound, reference)
    is_new = write(cursor, query, bound, reference, *more, **options)
    COLUMNS.clear()
    if not stored(reference):
        tables.record(*reference, tables.defaults(*reference))
    return is_new


def _keep_result(cursor, query, bound, reference):
    cursor.execute(f"create or replace temp table __result as {query}", bound)
    relation = cursor.sql("from __result")
    columns = ", ".join(
        results._without_null_elements(types.cast(database.quote(name), kind), name, kind)
        + f" as {database.quote(name)}"
        for name, kind in zip(relation.columns, relation.types, strict=True)
    )
    relation = cursor.sql(f"select {columns} from __result")
    typed = list(zip(relation.columns, relation.types, strict=True))
    rows = cursor.execute(f"select {types.row(typed)} from (select {columns} from __result)")
    RESULTS[reference] = [types.field(*one) for one in typed], [row for (row,) in rows.fetchall()]


@around(tabledata, "list_rows")
def _list_rows(list_rows, project, dataset, name, most, start, *more):
    if dataset != tables.RESULTS:
        return list_rows(project, dataset, name, most, start, *more)
    fields, rows = RESULTS[project, dataset, name]
    end = start + (results.DEFAULT_PAGE_SIZE if most is None else most)
    return results.Page(rows[start:end], len(rows), str(end) if end < len(rows) else None), fields


@around(ddl, "apply")
@around(database, "execute")
def _after_a_change_of_columns(change, *arguments):
    COLUMNS.clear()
    try:
        return change(*arguments)
    finally:
        COLUMNS.clear()


@around(partitions, "_hidden")
def _has_ingestion_time(has_it, node):
    table = stored((node.catalog, node.db, node.name))
    return table and table.timePartitioning and not table.timePartitioning.field and has_it(node)


def _save_job(job):
    JOBS[job.jobReference.projectId, job.jobReference.jobId] = job
    return job


def _list_jobs(project, states=None, parent=None, earliest=None, latest=None):
    return [
        job
        for (owner, _), job in reversed(list(JOBS.items()))
        if (owner, job.statistics.parentJobId) == (project, parent)
        and job.status.state in (states or [job.status.state])
        and (earliest or 0) <= int(job.statistics.creationTime) <= (latest or math.inf)
    ]


database._connect, database._attach, database.objects = _connect, _attach, _objects
database.projects = lambda: sorted(database._attached)
metadata.list_, metadata.save = _list, _save
metadata.load = lambda model, *keys: RESOURCES[model].get(keys)
datasets.exists = lambda *keys: keys in RESOURCES[Dataset]
tables.columns = tabledata.columns = _columns
row_access.secured = lambda: frozenset(key[:3] for key in RESOURCES[RowAccessPolicy])
store.save, store.list_ = _save_job, _list_jobs
store.load = lambda *keys: JOBS.get(keys)
