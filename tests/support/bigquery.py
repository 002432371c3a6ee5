"""The warehouse on BigQuery's emulator, built by the real dbt-bigquery."""

import json
import os
import re
import secrets
import socket
import subprocess
import urllib.error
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
from support.warm_dbt import launcher

import dataraft_dbt as dr

HOME = Path(__file__).parents[2] / ".venv-bigquery"
PYTHON, DBT = HOME / "emulator/bin/python", str(HOME / "dbt/bin/dbt")
PROJECT, VIEWER = "shop", "roles/bigquery.dataViewer"
os.environ["NO_GCE_CHECK"] = "true"


def principal(role):
    """The user `analyst` is also in `group:analysts@example.com`."""
    return role if ":" in role else f"user:{role}@example.com"


class Emulator:
    """A caller's token is its principal. Without one it is the project's owner."""

    def __init__(self, log):
        with socket.create_server(("127.0.0.1", 0)) as listener, log.open("w") as output:
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.endpoint = f"http://127.0.0.1:{listener.getsockname()[1]}"
            script = Path(__file__).parent / "bigquery_emulator/serve.py"
            command = [PYTHON, "-Wignore", script, str(listener.fileno())]
            # It would otherwise keep uploads in /data.
            variables = {**os.environ, "DATA_DIR": str(log.parent / "data")}
            self.process = subprocess.Popen(
                command, env=variables, pass_fds=[listener.fileno()], stderr=output
            )
        self.url = f"bigquery://{PROJECT}?location=US&api_endpoint={self.endpoint}"
        self._clients = {}

    def client(self, role="owner"):
        from google.cloud import bigquery
        from google.oauth2.credentials import Credentials

        if role not in self._clients:
            options = {"api_endpoint": self.endpoint}
            token = Credentials(principal(role))
            self._clients[role] = bigquery.Client(PROJECT, token, client_options=options)
        return self._clients[role]

    def output(self, dataset, **more):
        login = {"method": "oauth-secrets", "token": "none", "api_endpoint": self.endpoint}
        place = {"project": PROJECT, "schema": dataset, "location": "US"}
        return {"type": "bigquery", **login, **place, "job_retries": 0, **more}

    def sql(self, statement, role="owner", **config):
        """GoogleSQL's rows as tuples. The label spares it the analyser."""
        from google.cloud.bigquery import QueryJobConfig

        config = QueryJobConfig(**{"labels": {"fixture": ""}} | config)
        rows = self.client(role).query_and_wait(statement, job_config=config, job_retry=None)
        return [tuple(row.values()) for row in rows]

    def _ask(self, what, **given):
        headers = {"Content-Type": "application/json"}
        url, body = f"{self.endpoint}/tests/{what}", json.dumps(given).encode()
        try:
            with urllib.request.urlopen(urllib.request.Request(url, body, headers)) as answer:
                return json.load(answer)
        except urllib.error.HTTPError as error:
            with error:
                raise AssertionError(error.read().decode()) from None

    def put(self, dataset, table, select):
        """Replace a table with the rows of a DuckDB query."""
        self._ask("put", dataset=dataset, table=table, select=select)

    @contextmanager
    def recording(self, what="jobs"):
        """The list gets each job that arrived meanwhile, or with `calls` each other request."""
        start, seen = self._ask("seen")["end"], []
        yield seen
        seen += self._ask("seen", start=start)[what]

    def fail(self, text, reason, message, times=1, after=False):
        """Have the next jobs with this text fail, before they run or after."""
        self._ask("fail", text=text, reason=reason, message=message, times=times, after=after)

    def stall(self, text=None):
        """Have jobs with this text run until they are cancelled. Gives how many do now."""
        return self._ask("stall", text=text)

    def flush(self):
        """Move the rows that were streamed out of their buffers."""
        self._ask("flush")

    @contextmanager
    def project_role(self, role, granted):
        self._ask("project_role", role=granted, principal=principal(role), held=True)
        try:
            yield
        finally:
            self._ask("project_role", role=granted, principal=principal(role), held=False)

    def delete_principal(self, role):
        """Nothing more can be granted to it."""
        self._ask("delete_principal", principal=principal(role))

    def reset(self):
        """Drop all datasets but dbt's. Gives what the analyser rejected since the last time."""
        return self._ask("reset", keep=[BigQueryWarehouse.schema])

    def close(self):
        for client in self._clients.values():
            client.close()
        self.process.kill()
        self.process.wait()


class BigQueryWarehouse(Warehouse):
    """`sql` and `put` take DuckDB's SQL, and `server.sql` takes BigQuery's."""

    engine = "bigquery"
    schema = "analytics"
    commits_in_stages = has_several_writers = has_escapes_in_texts = True
    has_uuids = has_reals = has_nulls_in_arrays = has_sized_decimals = reads_standard_sql = False
    keeping_statement = "create snapshot"
    commit_statement = "begin transaction"
    seconds_type = "timestamp"

    def __init__(self, project, server):
        self.server, self.namespace = server, f"n{secrets.token_hex(4)}"
        super().__init__(project, self.config())
        project.write({"dataraft.yml": f"namespace: {self.namespace}\n"})

    def config(self, location=None, **settings):
        if settings.get("grants"):
            settings["grants"] = list(map(principal, settings["grants"]))
        return dr.LakeConfig(location or self.server.url, namespace=self.namespace, **settings)

    def sql(self, statement):
        return self.server.sql(_from_duckdb(statement))

    def url_of(self, role):
        return f"{self.server.url}&token={urllib.parse.quote(principal(role))}"

    def sql_as(self, role, relation, columns="*"):
        """The relation's rows as the role sees them; None if it is denied, or isn't there."""
        from google.api_core.exceptions import Forbidden, NotFound

        try:
            return self.server.sql(_from_duckdb(f"select {columns} from {relation}"), role)
        except (Forbidden, NotFound):
            return None

    def grant_by_hand(self, role, schema, view):
        name = self._id(schema, view)
        kind = "view" if self.server.client().get_table(name).view_query else "table"
        self.server.sql(f"grant `{VIEWER}` on {kind} `{name}` to '{principal(role)}'")

    def granting_by_default(self, role):
        """A new dataset lets the project's viewers in, unless its creator says who may read."""
        return self.server.project_role(role, "roles/viewer")

    def _id(self, schema, table):
        return f"{self.namespace}_{schema.removeprefix(self.namespace + '_')}.{table}"

    def name(self, schema, table):
        return '"{}"."{}"'.format(*self._id(schema, table).split(".", 1))

    def put(self, select, model="orders"):
        select = f"select * from {select}" if select.startswith("(values") else select
        self.server.put(self.schema, model, select.replace(" as real)", " as double)"))
        return self

    def put_as_written(self, select, model="orders"):
        """BigQuery has no VALUES, so `select * from (values ...) t(...)` is respelled."""
        if found := re.fullmatch(r"(?s)select \* from \(values (.*)\) t\((.*)\)", select):
            names = [name.strip(' "') for name in found[2].split(",")]
            rows = sqlglot.parse_one(f"insert t values {found[1]}", "bigquery").expression
            select = " union all ".join(_select(row, names) for row in rows.expressions)
        self.server.sql(f"create or replace table {self.schema}.{model} as {select}")
        return self

    def unguard(self, schema, table):
        """Nobody can write to a snapshot, but its owner can put a table in its place."""
        name = self._id(schema, table)
        if self.server.client().get_table(name).table_type == "SNAPSHOT":
            self.server.sql(
                f"create table `{name}_` clone `{name}`; drop snapshot table `{name}`; "
                f"alter table `{name}_` rename to `{table}`"
            )
        return self.name(schema, table)

    def stored(self):
        """The kinds of object in the store, such as `part` and `candidate`."""
        listed = self.server.client().list_tables(f"{self.namespace}__dataraft_store")
        return sorted(one.table_id.partition("_")[0] for one in listed if one.table_id != "samples")

    def as_grants(self, grants):
        rights = {"select": VIEWER, "all privileges": "roles/bigquery.dataOwner"}
        found = {}
        for right, roles in grants.items():
            named = re.findall(r"[\w:@.]+", str(roles))
            listed = ["allAuthenticatedUsers" if n == "public" else principal(n) for n in named]
            found[rights.get(right.lower(), "roles/bigquery.metadataViewer")] = listed
        return found

    def comments(self, schema, name):
        view = self.server.client().get_table(f"{schema}.{name}")
        texts = {"": view.description} | {one.name: one.description for one in view.schema}
        return {name: text for name, text in texts.items() if text}


def _select(row, names):
    values = (value.sql("bigquery") for value in row.expressions)
    return "select " + ", ".join(f"{v} as `{n}`" for v, n in zip(values, names, strict=True))


def _from_duckdb(statements):
    trees = sqlglot.parse(statements, "duckdb")
    for tree in trees:
        if isinstance(tree, exp.Update | exp.Delete) and not tree.args.get("where"):
            tree.set("where", exp.Where(this=exp.true()))
    return ";\n".join(tree.sql("bigquery") for tree in trees)


@pytest.fixture(scope="session")
def bigquery_server(tmp_path_factory):
    pytest.importorskip("google.cloud.bigquery", reason="Install the `bigquery` extra.")
    if not (HOME / "installed").exists():
        pytest.skip("BigQuery's emulator is not installed. Run .ci/install-bigquery.")
    log = tmp_path_factory.mktemp("bigquery") / "server.log"
    server = Emulator(log)
    yield server
    server.close()
    assert "Traceback" not in log.read_text(), f"The emulator failed. See {log}."


@pytest.fixture(scope="session")
def built_on_bigquery(bigquery_server, tmp_path_factory):
    outputs = {"prod": bigquery_server.output(BigQueryWarehouse.schema)}
    project = DbtProject.create(tmp_path_factory.mktemp("on_bigquery") / "shop", MODELS, outputs)
    project.executable = launcher(DBT, "bigquery")
    project.dbt("build")
    return project


# Tests that give a rule which isn't valid SQL, by the start of their ids.
_SEND_WRONG_SQL = ()


@pytest.fixture
def bigquery_warehouse(bigquery_server, built_on_bigquery, tmp_path, monkeypatch, request):
    """The test fails if the analyser rejected a statement, even one whose error was caught."""
    hide_other_tests(monkeypatch)
    monkeypatch.setenv("DATARAFT_DBT", built_on_bigquery.executable)
    bigquery_server.reset()
    project = built_on_bigquery.copy(tmp_path / "bigquery" / "shop")
    warehouse = BigQueryWarehouse(project, bigquery_server)
    for model in ("orders", "customers", "payments"):
        warehouse.put("select 1 as id", model)
    yield warehouse
    rejected = bigquery_server.reset()
    assert not rejected or request.node.name.startswith(_SEND_WRONG_SQL), rejected[0]
