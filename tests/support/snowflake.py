"""The warehouse on Snowflake's emulator, built by the real dbt-snowflake."""

import json
import os
import secrets
import socket
import subprocess
import urllib.parse
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import pytest
import sqlglot
from sqlglot import exp
from support.dbt_project import DbtProject
from support.neighbours import hide_other_tests
from support.warehouse import MODELS, Warehouse

import dataraft_dbt as dr

PYTHON = Path(__file__).parents[2] / ".venv-snowflake/emulator/bin/python"
os.environ["SNOWFLAKE_DISABLE_PLATFORM_DETECTION"] = "true"


class Emulator:
    def __init__(self, log):
        with socket.create_server(("127.0.0.1", 0)) as listener, log.open("w") as output:
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.port, script = (
                listener.getsockname()[1],
                Path(__file__).parent / "emulator/serve.py",
            )
            command = [PYTHON, "-Wignore", script, str(listener.fileno())]
            self.process = subprocess.Popen(command, pass_fds=[listener.fileno()], stderr=output)
        self.settings = {"account": "fake", "user": "me", "password": "p@ss", "database": "shop"}
        self.settings |= {"host": "127.0.0.1", "port": self.port, "protocol": "http"}
        self.url = f"snowflake://me:p%40ss@fake/shop?host=127.0.0.1&port={self.port}&protocol=http"
        self._own = self.connect(schema="analytics")

    def connect(self, **options):
        import snowflake.connector

        quiet = {"platform_detection_timeout_seconds": 0.0}
        quiet["session_parameters"] = {"CLIENT_TELEMETRY_ENABLED": False}
        return snowflake.connector.connect(**self.settings | quiet | options)

    def output(self, schema, **more):
        quiet = {"platform_detection_timeout_seconds": 0}
        return {"type": "snowflake", "schema": schema, **self.settings, **quiet, **more}

    def sql(self, statement):
        with self._own.cursor() as cursor:
            return cursor.execute(statement, _statement_params={"TIMEZONE": "UTC"}).fetchall()

    def seen(self, start=10**9):
        with urllib.request.urlopen(f"http://127.0.0.1:{self.port}/seen?from={start}") as answer:
            return json.load(answer)

    def stall(self, text=None):
        """Have statements with this text run until they are cancelled. Gives how many do now."""
        query = urllib.parse.urlencode({"text": text} if text else {})
        with urllib.request.urlopen(f"http://127.0.0.1:{self.port}/stall?{query}") as answer:
            return json.load(answer)

    @contextmanager
    def recording(self):
        """The list gets each statement that arrived meanwhile, with those inside it."""
        start, statements = self.seen()["count"], []
        yield statements
        statements += self.seen(start)["history"]

    def close(self):
        self._own.close()
        self.process.kill()
        self.process.wait()


class SnowflakeWarehouse(Warehouse):
    """The tests' columns keep their lower case, in quotes. dbt's own tests need `folded` ones."""

    engine = "snowflake"
    schema = "analytics"
    commits_in_stages = has_several_writers = has_escapes_in_texts = True
    has_arrays = has_uuids = has_reals = False
    seconds_type = "timestamp(0)"
    folded = ("payments",)

    def __init__(self, project, server):
        self.server, self.namespace = server, f"n{secrets.token_hex(4)}"
        super().__init__(project, dr.LakeConfig(server.url, namespace=self.namespace))
        project.write({"dataraft.yml": f"namespace: {self.namespace}\n"})

    def config(self, location=None, **settings):
        return dr.LakeConfig(location or self.server.url, namespace=self.namespace, **settings)

    def sql(self, statement):
        from snowflake.connector import ProgrammingError

        try:
            return self.server.sql(statement)
        except ProgrammingError as error:
            if "invalid identifier" not in str(error):
                raise
        return self.server.sql(_quoted(sqlglot.parse_one(statement, "snowflake")).sql("snowflake"))

    def url_of(self, role):
        return f"{self.server.url}&role={role}"

    def sql_as(self, role, relation, columns="*"):
        """The relation's rows as the role sees them; None if it is denied, or isn't there."""
        from snowflake.connector import ProgrammingError

        with self.server.connect(role=role) as connection, connection.cursor() as cursor:
            try:
                return cursor.execute(f"select {columns} from {relation}").fetchall()
            except ProgrammingError as error:
                assert "not authorized" in str(error)

    def grant_by_hand(self, role, schema, view):
        name = self.name(schema, view)
        self.sql(f"grant usage on schema {name.partition('.')[0]} to role {role}")
        kind = "table" if view in ("lake", "events", "entries") else "view"
        self.sql(f"grant select on {kind} {name} to role {role}")

    @contextmanager
    def granting_by_default(self, role):
        rights = [f"select on future {kind} in database shop" for kind in ("tables", "views")]
        for right in rights:
            self.sql(f"grant {right} to role {role}")
        try:
            yield
        finally:
            for right in rights:
                self.sql(f"revoke {right} from role {role}")

    def name(self, schema, table):
        schema = schema.lower().removeprefix(self.namespace + "_")
        return f'"{self.namespace}_{schema}"."{table}"'.upper()

    def put(self, select, model="orders"):
        select = f"select * from {select}" if select.startswith("(values") else select
        return self.put_as_written(sqlglot.transpile(select, "duckdb", "snowflake")[0], model)

    def put_as_written(self, select, model="orders"):
        if model not in self.folded:
            select = _quoted(sqlglot.parse_one(select, "snowflake")).sql("snowflake")
        self.server.sql(f"create or replace transient table {self.schema}.{model} as {select}")
        return self

    def unguard(self, schema, table):
        return self.name(schema, table)

    def stored(self):
        """Each object in the store, with its kind."""
        listed = self.server.sql(f"show terse objects in schema {self.namespace}__dataraft_store")
        return sorted(name.partition("_")[0].lower() for name, *_ in listed if name != "SAMPLES")


def _quoted(tree):
    for name in tree.find_all(exp.Identifier):
        is_table = isinstance(name.parent, exp.Table) or name.arg_key == "table"
        is_alias = isinstance(name.parent, exp.TableAlias) and name.arg_key == "this"
        name.set("quoted", name.quoted or not (is_table or is_alias))
    return tree


@pytest.fixture(scope="session")
def snowflake_server(tmp_path_factory):
    pytest.importorskip("snowflake.connector", reason="Install the `snowflake` extra.")
    if not PYTHON.exists():
        pytest.skip("Snowflake's emulator is not installed. Run .ci/install-snowflake.")
    log = tmp_path_factory.mktemp("snowflake") / "server.log"
    server = Emulator(log)
    yield server
    server.close()
    assert "Traceback" not in log.read_text(), f"The emulator failed. See {log}."


@pytest.fixture(scope="session")
def built_on_snowflake(snowflake_server, tmp_path_factory):
    outputs = {"prod": snowflake_server.output(SnowflakeWarehouse.schema)}
    project = DbtProject.create(tmp_path_factory.mktemp("on_snowflake") / "shop", MODELS, outputs)
    project.dbt("build")
    return project


@pytest.fixture
def snowflake_warehouse(snowflake_server, built_on_snowflake, tmp_path, monkeypatch):
    """Our schemas are the test's own, and dbt's tables are as the build left them."""
    hide_other_tests(monkeypatch)
    project = built_on_snowflake.copy(tmp_path / "snowflake" / "shop")
    warehouse = SnowflakeWarehouse(project, snowflake_server)
    for model in ("orders", "customers", "payments"):
        warehouse.put("select 1 as id", model)
    return warehouse
