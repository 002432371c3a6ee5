"""local-bigquery's REST API on loopback, behind the strict layer.

It runs in an environment of its own: `python serve.py FILE_DESCRIPTOR_OF_A_SOCKET`. A caller is
the principal that its bearer token is, such as `user:ann@example.com`, or else the project's owner.
A user `ann` belongs to the group `anns`.
"""

import base64
import dataclasses
import functools
import json
import logging
import socket
import sys
import threading
from urllib.parse import parse_qs

import memory

# isort: split
import access
import analyser
import decimals  # noqa: F401
import duckdb
import reading
import statements
import transactions
import uvicorn
import versions
from common import JOB, ONE_AT_A_TIME, PROJECT, Job, around, stored
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from local_bigquery import api
from local_bigquery.api import iam, jobs, routines, row_access_policies, uploads
from local_bigquery.app import PREFIX, GzipRequests, handle_error
from local_bigquery.catalog import datasets, metadata, row_access, tables
from local_bigquery.engine import database
from local_bigquery.errors import BigQueryError
from local_bigquery.jobs import query
from local_bigquery.models import Dataset, JobConfigurationQuery, TestIamPermissionsResponse
from local_bigquery.sql.translate import Context, parse
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse

_PERMISSIONS = {
    "insert_dataset": "datasets.create",
    "get_dataset": "datasets.get",
    "patch_dataset": "datasets.update",
    "update_dataset": "datasets.update",
    "delete_dataset": "datasets.delete",
    "list_tables": "tables.list",
    "insert_table": "tables.create",
    "get_table": "tables.get",
    "patch_table": "tables.update",
    "update_table": "tables.update",
    "delete_table": "tables.delete",
    "insert_all": "tables.updateData",
    "list_rows": "tables.getData",
    "list_policies": "rowAccessPolicies.list",
    "get_policy": "tables.getIamPolicy",
    "set_policy": "tables.setIamPolicy",
}
app = FastAPI(telemetry=dict.fromkeys(("tracing", "metrics", "logs", "auto_configure"), False))
CALLS = []


def _guarded(endpoint):
    """A call on a dataset or a table, which needs its permission."""

    @functools.wraps(endpoint)
    def guarded(**given):
        ids = [given[key] for key in ("project_id", "dataset_id", "table_id") if key in given]
        reference, name = tuple(ids or given["resource"].split("/")[1:6:2]), endpoint.__name__
        with ONE_AT_A_TIME:
            if name == "test_permissions":
                asked = given["body"].permissions
                held = [p for p in asked if access.may(p.removeprefix("bigquery."), *reference)]
                return TestIamPermissionsResponse(permissions=held)
            if name != "list_datasets" and tables.RESULTS not in reference:
                access.require(_PERMISSIONS.get(name, "rowAccessPolicies.create"), *reference)
                _before(name, reference, given.get("body"))
            return endpoint(**given)

    return guarded


def _before(name, reference, body):
    table = stored(reference)
    if name == "delete_table" and table and table.type == "SNAPSHOT":
        access.require("tables.deleteSnapshot", *reference)
    if name == "delete_table":
        versions.forget(*reference)
    if name == "list_rows" and table and table.view:
        raise BigQueryError("invalid", "Cannot list a table of type VIEW.")
    if name == "list_rows":
        access.require_all_rows(reference)
    if view := getattr(body, "view", None):
        if view.useLegacySql is not False and not (table and table.view):
            raise BigQueryError("invalid", "Legacy SQL is the default, and this server has none.")
        job, context = JOB.get(), Context(reference[0], None)
        job.sql, job.is_defining_a_view = view.query, True
        reading.check_location(reference)
        reading.check(parse(f"create view v.v as {view.query}")[0], context)
        try:
            analyser.check(f"create view v as {view.query}", context, ())
        except BigQueryError as error:
            job.error = error.message
            statements.HISTORY.append(job)
            raise


@around(tables, "update")
def _update_a_view(update, project, dataset, name, body, *more):
    """The emulator would keep the old query's rows, and alter the view like a table."""
    if not (body.view or getattr(stored((project, dataset, name)), "view", None)):
        return update(project, dataset, name, body, *more)
    metadata.check_etag(tables.load(project, dataset, name), more[0])
    if body.view:
        select = query.translate_view(project, dataset, body.view.query)
        view = tables.name(project, dataset, name)
        database.execute(f"create or replace view {view} as {select}")
    if body.schema_:
        tables.annotate((project, dataset, name), body.only("schema"))
    given = {key: value for key, value in body.given().items() if key != "schema"}
    return update(project, dataset, name, body.model_validate(given), None, more[1])


@around(datasets, "list_")
def _datasets_of_the_caller(list_datasets, project, *more, **options):
    listed = list_datasets(project, *more, **options)
    return [d for d in listed if access.may("datasets.get", project, d.datasetReference.datasetId)]


@around(jobs, "results")
def _no_rows_of_a_new_table(results, job, *more):
    if job.statistics.query and job.statistics.query.ddlTargetTable:
        job = job.replace(configuration={"query": {}})
    return results(job, *more)


@around(jobs, "with_rows")
def _with_its_cost(with_rows, payload, rows):
    job, reference = JOB.get(), payload["jobReference"]
    if reference.jobId and payload["jobComplete"]:
        spent = memory.JOBS[reference.projectId, reference.jobId].statistics.query
        payload |= spent.only("totalBytesProcessed", "totalBytesBilled").dump()
    else:
        payload["totalBytesProcessed"] = str(job.bytes_processed)
    return with_rows(payload | {"location": reference.location}, rows)


def _located(insert_job):
    @functools.wraps(insert_job)
    def located(project_id, body):
        JOB.get().location = body.jobReference and body.jobReference.location
        return insert_job(project_id, body)

    return located


def _serve(module, wrapped=lambda endpoint: endpoint, prefix=PREFIX):
    for route in module.router.routes:
        options = {"methods": route.methods, "status_code": route.status_code}
        options |= {"response_model_exclude_unset": True}
        app.add_api_route(prefix + route.path, wrapped(route.endpoint), **options)


_serve(jobs, lambda endpoint: _located(endpoint) if endpoint is jobs.insert_job else endpoint)
_serve(routines)  # without their list, dbt takes a dataset for empty
for guarded_module in (iam, api.datasets, api.tables, row_access_policies):
    _serve(guarded_module, _guarded)
_serve(uploads, prefix=f"/upload{PREFIX}")
for failure in (Exception, duckdb.Error, BigQueryError, RequestValidationError):
    app.add_exception_handler(failure, handle_error)
app.add_exception_handler(ClientDisconnect, lambda request, error: JSONResponse({}, 400))


@app.post("/token")
async def token(request: Request):
    """A refresh token is the principal, and a service account's assertion names it."""
    form = {key: values[0] for key, values in parse_qs((await request.body()).decode()).items()}
    if assertion := form.get("assertion"):
        claims = json.loads(base64.urlsafe_b64decode(assertion.split(".")[1] + "=="))
        form["refresh_token"] = f"serviceAccount:{claims['iss']}"
    if ":" not in form["refresh_token"]:
        return JSONResponse({"error": "invalid_grant"}, 400)
    return {"access_token": form["refresh_token"], "expires_in": 3600}


@app.post("/tests/seen")
def seen(asked: dict):
    """The jobs, and the other calls, from one place in each list on."""
    jobs_from, calls_from = asked.get("start") or (len(statements.HISTORY), len(CALLS))
    recorded = [dataclasses.asdict(job) for job in statements.HISTORY[jobs_from:]]
    end = (len(statements.HISTORY), len(CALLS))
    return {"jobs": recorded, "calls": CALLS[calls_from:], "end": end}


@app.post("/tests/put")
def put(asked: dict):
    """Replace a table with the rows of a DuckDB query, each column in BigQuery's nearest type."""
    reference = (PROJECT, asked["dataset"], asked["table"])
    config = JobConfigurationQuery(writeDisposition="WRITE_TRUNCATE")
    with ONE_AT_A_TIME, database.cursor() as cursor, transactions.writing(None, reference, True):
        if getattr(stored(reference), "view", None):
            tables.delete(*reference)
        cursor.execute(f"use {PROJECT}")
        tables.write(cursor, asked["select"], None, reference, config)
        tables.forget(*reference)
        tables.record(*reference, tables.defaults(*reference))
        versions.BUFFERS.pop(reference, None)


@app.post("/tests/fail")
def fail(failure: dict):
    statements.FAILURES.append(failure)


@app.post("/tests/stall")
def stall(asked: dict):
    statements.STALL.update(asked)
    return len(statements.STALLED)


@app.post("/tests/flush")
def flush():
    versions.BUFFERS.clear()


@app.post("/tests/project_role")
def project_role(asked: dict):
    members = access.PROJECT_ROLES[asked["role"]]
    (members.add if asked["held"] else members.discard)(asked["principal"])


@app.post("/tests/delete_principal")
def delete_principal(asked: dict):
    access.MISSING_PRINCIPALS.add(asked["principal"])


@app.post("/tests/reset")
def reset(asked: dict):
    """Drop the datasets that aren't kept, and the jobs. Gives those that the analyser rejected."""
    statements.FAILURES.clear()
    statements.STALL.clear()
    with ONE_AT_A_TIME:
        for dataset in list(memory.RESOURCES[Dataset]):
            if dataset not in [(PROJECT, name) for name in asked["keep"]]:
                datasets.delete(*dataset, True)
                versions.forget(*dataset)
        versions.drop_unused_copies()
        rejected = [(job.error, job.sql) for job in statements.HISTORY if job.rejected_by_analyser]
        for kept in (statements.HISTORY, CALLS, memory.RESULTS):
            kept.clear()
        for key in set(memory.JOBS) - set(statements.runner._running):
            del memory.JOBS[key]
    return rejected


async def identified(scope, receive, send):
    bearer = dict(scope["headers"]).get(b"authorization", b"").decode().removeprefix("Bearer ")
    principal = bearer if ":" in bearer else access.OWNER
    if bearer == "wrong":
        said = {"code": 401, "message": "Request had invalid authentication credentials."}
        return await JSONResponse({"error": said}, 401)(scope, receive, send)
    if "/datasets" in scope["path"]:
        CALLS.append((scope["method"], scope["path"].removeprefix(PREFIX), principal))
    row_access.caller.set((principal, principal.replace("user:", "group:").replace("@", "s@")))
    JOB.set(Job(principal=principal))
    return await GzipRequests(app)(scope, receive, send)


sys.setrecursionlimit(10_000)
threading.stack_size(64 * 2**20)
logging.getLogger("sqlglot").setLevel(logging.ERROR)
config = uvicorn.Config(identified, log_level="error", lifespan="off", timeout_keep_alive=3600)
uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])
