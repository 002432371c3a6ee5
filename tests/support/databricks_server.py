"""A stand-in for a Databricks SQL warehouse, on loopback: `databricks_front` on the tests' Spark.

The connector and dbt-databricks are real, and so is Spark's SQL. Iceberg stands in for Delta, and
the front gives Unity Catalog's answers itself.
"""

import json
import os
import socket
import ssl
import subprocess
import urllib.request
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from support.spark_server import HOME, IdleConnections, child
from support.warm_dbt import launcher

OWNER, CATALOG, HTTP_PATH = "publisher", "spark_catalog", "/sql/1.0/warehouses/x"


def dbt_databricks():
    """The dbt that has the adapter, for `DbtProject.executable` and `DATARAFT_DBT`."""
    return launcher(str(HOME / "bin/dbt"))


class DatabricksServer:
    """A token names its user. `databricks_front/unity.py` lists the users and their groups."""

    def __init__(self, port, certificate):
        self.port, self.certificate = port, certificate
        self.url = self.url_of(OWNER)
        self._idle = IdleConnections(
            lambda user: self.connect(user, session_configuration={"timezone": "UTC"})
        )

    def url_of(self, user):
        where = f"127.0.0.1:{self.port}/{CATALOG}?http_path={HTTP_PATH}"
        return f"databricks://token:dapi-{user}@{where}"

    def output(self, schema, **more):
        """A target for dbt's profile. With a scheme in `host`, dbt would look up another host."""
        host = f"127.0.0.1:{self.port}"
        return {
            "type": "databricks",
            "host": host,
            "http_path": HTTP_PATH,
            "threads": 2,
            "token": f"dapi-{OWNER}",
            "catalog": CATALOG,
            "schema": schema,
            "connection_parameters": {
                "_connection_uri": f"https://{host}{HTTP_PATH}",  # or `:443` follows the port
                "enable_telemetry": False,
            },
            **more,
        }

    def connect(self, user=OWNER, **options):
        from databricks import sql

        settings = {"_port": self.port, "catalog": CATALOG, "enable_telemetry": False}
        return sql.connect("127.0.0.1", HTTP_PATH, f"dapi-{user}", **settings | options)

    def sql(self, statement, user=OWNER):
        """The statement's rows, from a session in UTC. Threads may call this at once."""
        with self._idle.cursor(user) as cursor:
            columns = cursor.execute(statement).fetchall_arrow().columns
        return list(zip(*(column.to_pylist() for column in columns), strict=True))

    def seen(self, start=10**9):
        trust = ssl.create_default_context(cafile=self.certificate)
        address = f"https://127.0.0.1:{self.port}/seen?from={start}"
        with urllib.request.urlopen(address, context=trust) as answer:
            return json.load(answer)

    @contextmanager
    def recording(self):
        """The list gets the `text` and `user` of each statement that arrived meanwhile."""
        start, statements = self.seen()["count"], []
        yield statements
        statements += self.seen(start)["history"]

    def close(self):
        self._idle.close()


@contextmanager
def running_front(spark, folder):
    """Starts the front, whose certificate this process and its children trust meanwhile."""
    certificate = _certificate_in(folder)
    with socket.create_server(("127.0.0.1", 0)) as listener, pytest.MonkeyPatch.context() as patch:
        patch.setenv("SSL_CERT_FILE", str(certificate))  # OpenSSL still has the system's folder
        patch.setenv("REQUESTS_CA_BUNDLE", str(_with_usual_authorities(certificate)))  # for the SDK
        script, descriptor = Path(__file__).parent / "databricks_front/serve.py", listener.fileno()
        command = [HOME / "bin/python", script, str(descriptor), str(spark.gateway_port)]
        server = DatabricksServer(listener.getsockname()[1], certificate)
        with child(command, folder, pass_fds=[descriptor]), closing(server):
            listener.close()  # so that clients don't wait for a front that has failed
            yield server


def _certificate_in(folder):
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2"
    command += " -subj /CN=127.0.0.1 -addext subjectAltName=IP:127.0.0.1"
    command += " -keyout key.pem -out certificate.pem"
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return folder / "certificate.pem"


def _with_usual_authorities(certificate):
    import certifi

    usual = Path(os.environ.get("REQUESTS_CA_BUNDLE") or certifi.where())
    bundle = certificate.with_name("bundle.pem")
    bundle.write_bytes(certificate.read_bytes() + usual.read_bytes())
    return bundle


@pytest.fixture(scope="session")
def databricks_server(spark_server, tmp_path_factory):
    pytest.importorskip("databricks.sql", reason="Install the `databricks` extra.")
    folder = tmp_path_factory.mktemp("databricks")
    with running_front(spark_server, folder) as server:
        yield server
    log = folder / "server.log"
    assert "Traceback" not in log.read_text(), f"The front failed. See {log}."
