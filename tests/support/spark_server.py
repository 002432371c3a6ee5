"""A real Spark with Iceberg and a Hive metastore, on loopback. `.ci/install-spark` installs it.

To keep one running between runs of the tests, run `python -m support.spark_server` in `tests`, and
set the variable that it prints.
"""

import os
import signal
import socket
import subprocess
import tempfile
import time
from collections import defaultdict
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import pytest

HOME = Path(__file__).parents[2] / ".venv-spark"
RUNNING = "DATARAFT_TEST_SPARK"
ZONE = "America/St_Johns"  # not UTC, not a whole hour from it, and with summer time

_OPENED = "lang lang.invoke lang.reflect io net nio util util.concurrent util.concurrent.atomic"
JVM = (
    *("-XX:+UseSerialGC", "-Xms2G", "-Xmn1G", "-Xmx5G", "-Xss8M", "-XX:+UseTransparentHugePages"),
    *("-XX:TieredStopAtLevel=1", "-XX:ReservedCodeCacheSize=512M", "-XX:-UsePerfData"),
    *("-XX:+UnlockDiagnosticVMOptions", "-XX:-BytecodeVerificationRemote"),
    *(f"--add-opens=java.base/java.{name}=ALL-UNNAMED" for name in _OPENED.split()),
    *(f"--add-opens=java.base/sun.{name}=ALL-UNNAMED" for name in ("nio.ch", "util.calendar")),
)
CATALOG = {
    "spark.sql.catalog.spark_catalog": "org.apache.iceberg.spark.SparkSessionCatalog",
    "spark.sql.catalog.spark_catalog.type": "hive",
    "spark.sql.catalog.spark_catalog.clients": 8,
    "javax.jdo.option.ConnectionURL": "jdbc:derby:memory:metastore;create=true",
    # Iceberg asks for this, so that a table can be replaced by one with other columns.
    "hive.metastore.disallow.incompatible.col.type.changes": "false",
    # Derby locks more than a metastore's usual database. The metastore retries after a deadlock.
    "derby.locks.deadlockTimeout": 1,
    "hive.hmshandler.retry.interval": "50ms",
}
# The tests' tables have a few rows, so that a statement's fixed costs are all that count.
FOR_SMALL_TABLES = {
    "spark.master": "local[2]",
    "spark.default.parallelism": 1,
    "spark.sql.shuffle.partitions": 1,
    "spark.sql.adaptive.enabled": "false",
    "spark.sql.codegen.wholeStage": "false",
    "spark.sql.codegen.factoryMode": "NO_CODEGEN",
    "spark.sql.ui.explainMode": "simple",
    "spark.sql.ui.retainedExecutions": 10,
    "spark.ui.enabled": "false",
    "spark.ui.retainedJobs": 10,
    "spark.ui.retainedStages": 10,
    "spark.broadcast.compress": "false",
    "spark.shuffle.compress": "false",
    "spark.buffer.pageSize": "256k",
    "spark.hadoop.fs.file.impl": "ForklessFiles",
    "hive.stats.autogather": "false",
    "hive.server2.async.exec.threads": 8,  # each thread connects to the metastore anew
}
# Iceberg's cache would hide the commits of other sessions.
_OWN = {
    "set:hiveconf:spark.sql.session.timeZone": "UTC",
    "set:hiveconf:spark.sql.catalog.spark_catalog.cache-enabled": "false",
}
# The metastore makes its own tables as it needs them, and deadlocks if two sessions do so at once.
FIRST_USE = (
    "create schema first_use",
    "create table first_use.one using iceberg as select 1 as id",
    "create view first_use.shown as select 1 as id",
    "alter view first_use.shown as select id from first_use.one",
    "alter table first_use.one rename to first_use.two",
    "drop schema first_use cascade",
)
LOGGING = """
rootLogger.level = error
rootLogger.appenderRef.console.ref = console
appender.console.type = Console
appender.console.name = console
appender.console.layout.type = PatternLayout
appender.console.layout.pattern = %d{HH:mm:ss} %c{1}: %m %ex{1}%n
appender.console.layout.alwaysWriteExceptions = false
"""


class SparkServer:
    """The Thrift server at `port`. Databricks' front reaches the same JVM at `gateway_port`."""

    def __init__(self, port, gateway_port):
        self.port, self.gateway_port = port, gateway_port
        self.url = f"spark://127.0.0.1:{port}/spark_catalog?auth=NOSASL"
        self._idle = IdleConnections(lambda user: self.connect(username=user, configuration=_OWN))

    def output(self, schema, **more):
        """A target for dbt's profile. Its models and seeds need `file_format: iceberg`."""
        where = {"host": "127.0.0.1", "port": self.port, "schema": schema}
        return {
            "type": "spark",
            "method": "thrift",
            "auth": "NOSASL",
            "threads": 2,
            **where,
            **more,
        }

    def connect(self, **options):
        from pyhive import hive

        return hive.connect("127.0.0.1", self.port, auth="NOSASL", **options)

    def sql(self, statement):
        """The statement's rows, from a session in UTC. Threads may call this at once."""
        with self._idle.cursor("tester") as cursor:
            cursor.execute(statement)
            # A command describes this column but sends none, on which PyHive would fail.
            return [] if cursor.description[0][0] == "Result" else cursor.fetchall()

    def close(self):
        self._idle.close()


class IdleConnections:
    """Keeps each user's connections for the next statement, since a new session is slow."""

    def __init__(self, connect):
        self._connect, self._of_user = connect, defaultdict(list)

    @contextmanager
    def cursor(self, user):
        try:
            connection = self._of_user[user].pop()
        except IndexError:
            connection = self._connect(user)
        try:
            with closing(connection.cursor()) as cursor:
                yield cursor
        finally:
            self._of_user[user].append(connection)

    def close(self):
        for connections in self._of_user.values():
            while connections:
                connections.pop().close()


@contextmanager
def running_spark(folder):
    """Starts Spark with its tables and its log in the folder."""
    server = SparkServer(*_free_ports(2))
    (folder / "log4j2.properties").write_text(LOGGING)
    settings = CATALOG | FOR_SMALL_TABLES | _places(folder, server.port)
    command = [
        *("java", *JVM, "-cp", f"{HOME}/classes:{HOME}/jars/*"),
        *(f"-D{name}={value}" for name, value in settings.items()),
        *("Server", str(server.gateway_port)),
    ]
    variables = {**os.environ, "SPARK_LOCAL_IP": "127.0.0.1", "SPARK_LOCAL_HOSTNAME": "localhost"}
    with child(command, folder, variables) as process, closing(server):
        _wait(server, process, folder)
        for statement in FIRST_USE:
            server.sql(statement)
        yield server


@contextmanager
def child(command, folder, variables=None, **options):
    """A server that logs to the folder. Its input closes when we end, even if we are killed."""
    with (folder / "server.log").open("w") as log:
        streams = {"stdin": subprocess.PIPE, "stdout": log, "stderr": log}
        process = subprocess.Popen(command, cwd=folder, env=variables, **streams, **options)
    with process:
        try:
            yield process
        finally:
            process.kill()


def _places(folder, port):
    return {
        "user.timezone": ZONE,
        "java.io.tmpdir": folder,
        "java.net.preferIPv4Stack": "true",
        "log4j2.configurationFile": folder / "log4j2.properties",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.host": "127.0.0.1",
        "spark.sql.warehouse.dir": f"file:{folder}/warehouse",
        "hive.metastore.warehouse.dir": f"file:{folder}/warehouse",
        "hive.exec.scratchdir": folder / "scratch",
        "hive.server2.thrift.bind.host": "127.0.0.1",
        "hive.server2.thrift.port": port,
        "hive.server2.authentication": "NOSASL",
        "hive.server2.enable.doAs": "false",
        "hive.server2.logging.operation.enabled": "false",
    }


def _wait(server, process, folder):
    deadline = time.monotonic() + 300
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", server.port)):
            return
        time.sleep(0.2)
    raise RuntimeError("Spark did not start:\n" + (folder / "server.log").read_text()[-4000:])


def _free_ports(count):
    probes = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [probe.getsockname()[1] for probe in probes]
    for probe in probes:
        probe.close()
    return ports


@pytest.fixture(scope="session")
def spark_server(tmp_path_factory):
    pytest.importorskip("pyhive.hive", reason="Install the `spark` extra.")
    if ports := os.environ.get(RUNNING):
        started = closing(SparkServer(*map(int, ports.split(","))))
    elif (HOME / "installed").exists():
        started = running_spark(tmp_path_factory.mktemp("spark"))
    else:
        pytest.skip("Spark is not installed. Run .ci/install-spark.")
    with started as server:
        yield server


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="spark-") as kept, running_spark(Path(kept)) as spark:
        print(f"export {RUNNING}={spark.port},{spark.gateway_port}  # in {kept}", flush=True)
        with suppress(KeyboardInterrupt):
            signal.pause()
