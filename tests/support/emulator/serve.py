"""fakesnow's server on loopback, with the strict account answering its queries.

It runs in an environment of its own: `python serve.py FILE_DESCRIPTOR_OF_A_SOCKET`.
"""

import asyncio
import base64
import gzip
import importlib
import json
import logging
import socket
import sys
import traceback
import uuid
from decimal import Decimal
from urllib.parse import parse_qs

import fakesnow.transforms
import pyarrow
import pyarrow.compute as compute
import uvicorn
from account import OWNER, WAREHOUSES, Account, Session
from fakesnow.arrow import to_ipc, to_sf_schema
from fakesnow.rowtype import describe_as_rowtype
from functions import decoded
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse
from starlette.routing import Route
from strictness import Refusal

server = importlib.import_module("fakesnow.server")  # the package has a function of that name
ACCOUNT, SESSIONS, LOGINS = Account(server.shared_fs.duck_conn.cursor()), {}, []
STALL, STALLED = {}, {}  # the text that stalls a statement, and each such request's cancellation
_WIDEST = dict.fromkeys(("TINYINT", "SMALLINT", "UINTEGER"), "BIGINT") | {"FLOAT": "DOUBLE"}


async def body_of(request):
    body = await request.body()
    return json.loads(gzip.decompress(body) if body.startswith(b"\x1f\x8b") else body)


async def login(request):
    sent = (await body_of(request))["data"]
    LOGINS.append(sent | dict(request.query_params))
    if sent.get("PASSWORD") == "wrong secret":
        said = "Incorrect username or password was specified."
        return JSONResponse({"success": False, "code": "390100", "message": said, "data": {}})
    with ACCOUNT._one_at_a_time:
        answer = await server.login_request(request)
    answer = json.loads(answer.body)
    # A login to a warehouse that the role can't use succeeds, and the session has none.
    warehouse = request.query_params.get("warehouse", "").upper()
    warehouse = warehouse if warehouse in WAREHOUSES else None
    token, answer["data"]["sessionInfo"]["warehouseName"] = answer["data"]["token"], warehouse
    role = request.query_params.get("roleName", OWNER).upper()
    fake = server.sessions[token]
    fake._autocommit = True  # the account keeps the transactions
    # It turns one CONCAT of a wide row into a chain of ||.
    fake._duck_conn.execute("set max_expression_depth = 10000")
    SESSIONS[token] = Session(fake, role, sent["SESSION_PARAMETERS"], warehouse)
    return JSONResponse(answer)


async def access_token(request):
    form = parse_qs((await request.body()).decode())
    client = base64.b64decode(request.headers["Authorization"].split()[1]).decode()
    if (client, form["refresh_token"]) != ("id:secret", ["refresh"]):
        return JSONResponse({"error": "invalid_grant"}, 400)
    return JSONResponse({"access_token": "access"})


async def query(request):
    sent, session = await body_of(request), SESSIONS[server.to_token(request)]
    sql, parameters = sent["sqlText"], session.parameters | sent.get("parameters", {})
    if '"app": "dbt"' in sql and sql.split()[0].lower() in ("show", "describe"):
        return await server.query_request(request)
    try:
        if STALL.get("text") and STALL["text"] in sql:
            await STALLED.setdefault(request.query_params["requestId"], asyncio.Event()).wait()
            raise Refusal(604, "SQL execution canceled", "57014")
        data = await run_in_threadpool(lambda: _data(ACCOUNT.run(session, sql, parameters)))
    except Exception as error:
        if not isinstance(error, Refusal):  # a gap in the emulator, which no test may pass over
            traceback.print_exc()
            error = Refusal(999999, f"SQL compilation error: the emulator failed: {error!r}")
        data = {"errorCode": f"{error.code:06}", "sqlState": error.state}
        said = {"code": data["errorCode"], "message": str(error)}
        return JSONResponse({"success": False, "data": data, **said})
    data |= {
        "queryId": str(uuid.uuid4()),
        "statementTypeId": 0x1000,
        "parameters": [{"name": "TIMEZONE", "value": parameters.get("TIMEZONE", "UTC")}],
        "finalWarehouseName": session.warehouse,
        "finalDatabaseName": session.fake.database,
        "finalSchemaName": session.fake.schema and decoded(session.fake.schema),
    }
    return JSONResponse({"success": True, "data": data})


async def cancel(request):
    if stalled := STALLED.pop((await body_of(request))["requestId"], None):
        stalled.set()
    return JSONResponse({"success": True})


def stall(request):
    """For tests: statements with this text run until they are cancelled. Gives how many do."""
    STALL["text"] = request.query_params.get("text")
    return JSONResponse(len(STALLED))


def _data(result):
    if isinstance(result, list):
        table = pyarrow.Table.from_pylist(result or [{"name": ""}])[: len(result)]
        kinds = ["BIGINT" if kind == pyarrow.int64() else "VARCHAR" for kind in table.schema.types]
    else:
        table, kinds = result
    described = [
        (decoded(name), _WIDEST.get(kind, kind), *[None] * 4)
        for name, kind in zip(table.column_names, kinds, strict=True)
    ]
    rowtype = describe_as_rowtype(described)
    columns = [_on_the_wire(column.combine_chunks()) for column in table.columns]
    schema = pyarrow.schema((d[0], c.type) for d, c in zip(described, columns, strict=True))
    sent = pyarrow.Table.from_arrays(columns, schema=to_sf_schema(schema, rowtype))
    rows = base64.b64encode(to_ipc(sent)).decode() if len(sent) else ""
    return {"rowtype": rowtype, "total": len(sent), "queryResultFormat": "arrow"} | {
        "rowsetBase64": rows
    }


def _on_the_wire(column):
    """A short decimal goes as an integer, and a timestamp as seconds and nanoseconds."""
    kind = column.type
    if pyarrow.types.is_decimal(kind) and kind.precision <= 18:
        steps = (n if n is None else int(Decimal.scaleb(n, kind.scale)) for n in column.to_pylist())
        return pyarrow.array(steps, pyarrow.int64())
    if pyarrow.types.is_timestamp(kind):
        micros = column.cast(pyarrow.int64()).fill_null(0).to_pylist()
        parts = {
            "epoch": pyarrow.array([n // 10**6 for n in micros], pyarrow.int64()),
            "fraction": pyarrow.array([n % 10**6 * 1000 for n in micros], pyarrow.int32()),
        } | ({"timezone": pyarrow.array([1440] * len(micros), pyarrow.int32())} if kind.tz else {})
        return pyarrow.StructArray.from_arrays(parts.values(), list(parts), mask=column.is_null())
    if pyarrow.types.is_time(kind):
        return compute.multiply(column.cast(pyarrow.int64()), 1000)
    if pyarrow.types.is_floating(kind):
        return column.cast(pyarrow.float64())
    return column.cast(pyarrow.string()) if pyarrow.types.is_null(kind) else column


def seen(request):
    """For tests: the logins, and the statements from one place on."""
    history = ACCOUNT.history[int(request.query_params["from"]) :]
    logins = {"logins": LOGINS[-1:], "login_count": len(LOGINS)}
    return JSONResponse(logins | {"count": len(ACCOUNT.history), "history": history})


routes = [
    Route("/session/v1/login-request", login, methods=["POST"]),
    Route("/oauth/token-request", access_token, methods=["POST"]),
    Route("/queries/v1/query-request", query, methods=["POST"]),
    Route("/telemetry/send", lambda request: JSONResponse({"success": True}), methods=["POST"]),
    Route("/queries/v1/abort-request", cancel, methods=["POST"]),
    Route("/seen", seen),
    Route("/stall", stall),
    *server.routes,
]
KILLED = {ClientDisconnect: lambda request, error: JSONResponse({}, 400)}  # a client that died
# It would add up whole numbers as floats.
fakesnow.transforms.numeric_agg_implicit_cast = lambda node: node
sys.setrecursionlimit(10_000)
logging.disable(logging.WARNING)
config = uvicorn.Config(Starlette(routes=routes, exception_handlers=KILLED), log_level="error")
uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])
