"""A real Trino with an Iceberg catalog, on loopback. `.ci/install-trino` installs it."""

import json
import os
import shutil
import socket
import subprocess
import time
from contextlib import closing
from pathlib import Path

HOME = Path(os.environ.get("TRINO_HOME") or Path.home() / ".cache/dataraft/trino")
SMALL_MACHINE = ("-XX:+UseSerialGC", "-Xms2G", "-Xmn1G", "-XX:+UseTransparentHugePages")
SHORT_LIVED = (*SMALL_MACHINE, "-XX:TieredStopAtLevel=1")  # the better compiler would not pay off
# The tests' tables have a few rows, so that planning for large ones is most of a query's cost.
FOR_SMALL_TABLES = (
    *("task.concurrency=1", "enable-dynamic-filtering=false", "distributed-sort=false"),
    *("optimizer.join-reordering-strategy=NONE", "join-distribution-type=BROADCAST"),
)
WITHOUT_STATISTICS = (
    "iceberg.table-statistics-enabled=false",
    "iceberg.extended-statistics.enabled=false",
)
# The catalog `guarded` shows the same tables as `iceberg`, under these rules.
_READABLE = {"privileges": ["SELECT", "GRANT_SELECT"]}
GUARDED_TABLES = [
    {"table": "filtered", "filter": "id = 1", **_READABLE},
    {"table": "masked", "columns": [{"name": "id", "mask": "0"}], **_READABLE},
]


def is_installed():
    return (HOME / "plugin/iceberg").is_dir() and bool(shutil.which("java"))


class TrinoServer:
    """One node; or, with `worker`, a coordinator that leaves all table scans to a second one."""

    def __init__(self, folder, *, worker=False, jvm=SMALL_MACHINE, has_small_tables=True):
        self.folder, self.port = Path(folder), _free_port()
        self._worker, self._jvm, self.processes = worker, jvm, []
        self._of_queries = FOR_SMALL_TABLES if has_small_tables else ()
        self._of_iceberg = WITHOUT_STATISTICS if has_small_tables else ()

    @property
    def url(self):
        return f"trino://tester@127.0.0.1:{self.port}/iceberg"

    def output(self, schema):
        """A target for dbt's profile."""
        where = {"host": "127.0.0.1", "port": self.port, "database": "iceberg", "schema": schema}
        return {"type": "trino", "method": "none", "user": "tester", "threads": 2, **where}

    def connect(self, **options):
        from trino.dbapi import connect

        options = {"user": "tester", "catalog": "iceberg", "timezone": "UTC", **options}
        return connect(host="127.0.0.1", port=self.port, **options)

    def sql(self, statement):
        with closing(self.connect()) as connection:
            return [tuple(row) for row in connection.cursor().execute(statement).fetchall()]

    def __enter__(self):
        try:
            scans = f"node-scheduler.include-coordinator={not self._worker}"
            self._start("coordinator", self.port, "coordinator=true", scans)
            if self._worker:
                self._start("worker", _free_port(), "coordinator=false")
            self._wait()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error):
        self.kill()

    def kill(self):
        while self.processes:
            process = self.processes.pop()
            process.kill()
            process.wait()

    def revive(self):
        if not self.processes:
            self.__enter__()

    def _start(self, name, port, *settings):
        node, warehouse = self.folder / name, self.folder / "warehouse"
        for folder in (node / "etc/catalog", node / "plugin", warehouse):
            folder.mkdir(parents=True, exist_ok=True)
        (node / "plugin/iceberg").unlink(missing_ok=True)
        (node / "plugin/iceberg").symlink_to(HOME / "plugin/iceberg")
        catalog = (
            "connector.name=iceberg\niceberg.catalog.type=TESTING_FILE_METASTORE\n"
            f"hive.metastore.catalog.dir=file://{warehouse}\n"
            + "".join(f"{setting}\n" for setting in self._of_iceberg)
        )
        (node / "etc/catalog/iceberg.properties").write_text(catalog)
        (node / "etc/rules.json").write_text(json.dumps({"tables": GUARDED_TABLES}))
        (node / "etc/catalog/guarded.properties").write_text(
            f"{catalog}iceberg.security=file\nsecurity.config-file=etc/rules.json\n"
        )
        lines = [
            *settings,
            *self._of_queries,
            f"http-server.http.port={port}",
            "http-server.log.enabled=false",
            "query.min-expire-age=90s",  # or a quarter of an hour of queries would fill the heap
            # It goes through all finished tasks five times a second. A worker's are read by a test.
            f"task.info.max-age={'15m' if self._worker else '90s'}",
            f"discovery.uri=http://127.0.0.1:{self.port}",
            f"plugin.dir={node / 'plugin'}",
            f"node.id={name}",
            "node.environment=test",
            "node.bind-ip=127.0.0.1",
            "node.internal-address=127.0.0.1",
        ]
        (node / "etc/config.properties").write_text("\n".join(lines))
        command = [
            *("java", "-cp", f"{HOME}/lib/*", "-Xmx5G", "-XX:ReservedCodeCacheSize=512M"),
            *self._jvm,
            *("-Djdk.attach.allowAttachSelf=true", "-Duser.timezone=UTC"),
            *("-Dconfig=etc/config.properties", "io.trino.server.TrinoServer"),
        ]
        with (node / "server.log").open("w") as log:
            self.processes.append(subprocess.Popen(command, cwd=node, stdout=log, stderr=log))

    def _wait(self):
        """The server answers before it can run anything, so wait until a table can be read."""
        from trino.exceptions import Error, HttpError

        deadline = time.monotonic() + 300
        while True:
            try:
                self.sql("create schema if not exists ready")
                self.sql("create table if not exists ready.probe as select 1 as one")
                self.sql("select * from ready.probe")
                return
            except (Error, HttpError, OSError) as error:
                if time.monotonic() > deadline or any(p.poll() is not None for p in self.processes):
                    raise RuntimeError(f"Trino did not start. See {self.folder}.") from error
                time.sleep(1)


def _free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
