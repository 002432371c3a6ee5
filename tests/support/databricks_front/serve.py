"""Databricks' Thrift over HTTPS, on loopback, in front of the tests' Spark.

It runs in Spark's environment, in a folder with `certificate.pem` and `key.pem`, until its input
closes: `python serve.py FILE_DESCRIPTOR_OF_A_SOCKET PORT_OF_SPARKS_GATEWAY`.
"""

import json
import socket
import ssl
import sys
import threading
import traceback
import uuid
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pyarrow
from databricks.sql.thrift_api.TCLIService import TCLIService, ttypes
from errors import Refusal
from py4j.java_gateway import GatewayParameters, JavaGateway
from session import Session
from sql_text import quoted
from thrift.protocol.TBinaryProtocol import TBinaryProtocol
from thrift.transport.TTransport import TMemoryBuffer
from unity import GROUPS, USERS
from warehouse import Warehouse

BRIDGE = JavaGateway(gateway_parameters=GatewayParameters(port=int(sys.argv[2]))).entry_point
WAREHOUSE, WORKERS = Warehouse(), ThreadPoolExecutor(32)
SESSIONS, OPERATIONS, HISTORY = {}, {}, []
PATIENCE = 2  # seconds, after which a statement is said to be running, and the client polls
OK, State = ttypes.TStatus(ttypes.TStatusCode.SUCCESS_STATUS), ttypes.TOperationState
_TYPES = {"bool": "BOOLEAN", "int8": "TINYINT", "int16": "SMALLINT", "int32": "INT"}
_TYPES |= {"int64": "BIGINT", "date32": "DATE", "decimal128": "DECIMAL", "list": "ARRAY"}
_TYPES |= {"duration": "INTERVAL_DAY_TIME", "month_interval": "INTERVAL_YEAR_MONTH"}


class Operation:
    def __init__(self, session, statement):
        self.id = uuid.uuid4()
        kind = ttypes.TOperationType.EXECUTE_STATEMENT
        self.handle = ttypes.TOperationHandle(_identifier(self.id), kind, True)
        self._future = WORKERS.submit(self._run, session, statement)

    def _run(self, session, statement):
        session.operation = self.id.hex
        try:
            table = WAREHOUSE.execute(session, statement)
        except Refusal:
            raise
        except Exception as error:
            traceback.print_exc()
            raise Refusal("INTERNAL_ERROR", f"The front failed: {error!r}", "XX000") from error
        return pyarrow.table({}) if table is None else table

    def status(self):
        if not wait([self._future], PATIENCE).done:
            return ttypes.TGetOperationStatusResp(OK, State.RUNNING_STATE)
        if error := self._future.exception():
            said = {"sqlState": error.state, "errorMessage": str(error)}
            return ttypes.TGetOperationStatusResp(
                OK, State.ERROR_STATE, displayMessage=str(error), **said
            )
        return ttypes.TGetOperationStatusResp(OK, State.FINISHED_STATE)

    def metadata(self):
        schema = self._future.result().schema
        return ttypes.TGetResultSetMetadataResp(
            OK,
            ttypes.TTableSchema([_column(*each) for each in enumerate(schema, 1)]),
            resultFormat=ttypes.TSparkRowSetType.ARROW_BASED_SET,
            lz4Compressed=False,
            arrowSchema=schema.serialize().to_pybytes(),
        )

    def rows(self):
        batches = [
            ttypes.TSparkArrowBatch(batch.serialize().to_pybytes(), batch.num_rows)
            for batch in self._future.result().to_batches()
        ]
        rows = ttypes.TRowSet(0, [], arrowBatches=batches)
        return ttypes.TFetchResultsResp(OK, False, rows, self.metadata())


class Service:
    """The calls that the connector makes, under Thrift's names for them."""

    def __init__(self, user):
        self._user = user

    def OpenSession(self, request):
        session, start = Session(BRIDGE, self._user), request.initialNamespace
        try:
            for name, value in request.configuration.items():
                if not name.startswith("spark.thriftserver."):  # the connector's own
                    session.set(name, value)
            if start and start.catalogName:
                WAREHOUSE.execute(session, f"use catalog {quoted([start.catalogName])}")
        except Refusal as error:
            session.close()
            version = ttypes.TProtocolVersion.SPARK_CLI_SERVICE_PROTOCOL_V7
            return ttypes.TOpenSessionResp(_failure(error), version)
        if start and start.schemaName:
            with suppress(Refusal):  # dbt connects to the schema that it is about to make
                WAREHOUSE.execute(session, f"use {quoted([start.schemaName])}")
        SESSIONS[session.id] = session
        return ttypes.TOpenSessionResp(
            OK,
            ttypes.TProtocolVersion.SPARK_CLI_SERVICE_PROTOCOL_V7,
            ttypes.TSessionHandle(_identifier(uuid.UUID(session.id))),
            canUseMultipleCatalogs=True,
        )

    def CloseSession(self, request):
        if session := SESSIONS.pop(request.sessionHandle.sessionId.guid.hex(), None):
            session.close()
        return ttypes.TCloseSessionResp(OK)

    def ExecuteStatement(self, request):
        if request.parameters:
            return ttypes.TExecuteStatementResp(_failure("The front takes no native parameters."))
        if not (session := SESSIONS.get(request.sessionHandle.sessionId.guid.hex())):
            return ttypes.TExecuteStatementResp(_failure("Invalid SessionHandle"))
        HISTORY.append({"text": request.statement, "user": session.user})
        operation = Operation(session, request.statement)
        direct = request.getDirectResults and ttypes.TSparkDirectResults(operation.status())
        state = direct and direct.operationStatus.operationState
        if state == State.FINISHED_STATE:
            direct.resultSet = operation.rows()
            direct.resultSetMetadata = direct.resultSet.resultSetMetadata
            direct.closeOperation = ttypes.TCloseOperationResp(OK)
        else:
            OPERATIONS[operation.id.bytes] = operation
        return ttypes.TExecuteStatementResp(OK, operation.handle, direct)

    def GetOperationStatus(self, request):
        return OPERATIONS[request.operationHandle.operationId.guid].status()

    def GetResultSetMetadata(self, request):
        return OPERATIONS[request.operationHandle.operationId.guid].metadata()

    def FetchResults(self, request):
        return OPERATIONS[request.operationHandle.operationId.guid].rows()

    def CancelOperation(self, request):
        BRIDGE.cancel(request.operationHandle.operationId.guid.hex())
        return ttypes.TCancelOperationResp(OK)

    def CloseOperation(self, request):
        self.CancelOperation(request)
        OPERATIONS.pop(request.operationHandle.operationId.guid, None)
        return ttypes.TCloseOperationResp(OK)


class Http(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(OSError):  # the client was killed, or doesn't trust the certificate
            super().handle()

    def do_GET(self):
        path, _, start = self.path.partition("?from=")
        if path != "/seen":
            return self._answer(404)
        seen = {"count": len(HISTORY), "history": HISTORY[int(start) :]}
        return self._answer(200, json.dumps(seen).encode())

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        user = self.headers.get("Authorization", "").removeprefix("Bearer dapi-")
        if not self.path.startswith("/sql/1.0/warehouses/"):
            return self._answer(404)
        if user not in USERS:
            return self._answer(403, reason="Invalid access token.")
        answer = TMemoryBuffer()
        protocols = TBinaryProtocol(TMemoryBuffer(body)), TBinaryProtocol(answer)
        TCLIService.Processor(Service(user)).process(*protocols)
        return self._answer(200, answer.getvalue())

    def _answer(self, status, body=b"", reason=None):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        if reason:
            self.send_header("X-Databricks-Reason-Phrase", reason)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def _identifier(of):
    return ttypes.THandleIdentifier(of.bytes, bytes(16))


def _failure(error):
    return ttypes.TStatus(ttypes.TStatusCode.ERROR_STATUS, errorMessage=str(error))


def _column(position, field):
    word = str(field.type).replace("[", "(").replace("<", "(").partition("(")[0]
    kind = getattr(ttypes.TTypeId, f"{_TYPES.get(word, word.upper())}_TYPE")
    sizes = ("precision", "scale") if word == "decimal128" else ()
    sizes = {size: ttypes.TTypeQualifierValue(getattr(field.type, size)) for size in sizes}
    entry = ttypes.TTypeEntry(ttypes.TPrimitiveTypeEntry(kind, ttypes.TTypeQualifiers(sizes)))
    return ttypes.TColumnDesc(field.name, ttypes.TTypeDesc([entry]), position)


def main():
    for group, members in GROUPS.items():
        BRIDGE.setMembers(group, "\n".join(members))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("certificate.pem", "key.pem")
    server = ThreadingHTTPServer(("127.0.0.1", 0), Http, bind_and_activate=False)
    listener = socket.socket(fileno=int(sys.argv[1]))
    server.socket = tls.wrap_socket(listener, server_side=True, do_handshake_on_connect=False)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    sys.stdin.read()


if __name__ == "__main__":
    main()
