"""The warehouse on a real Spark, built by dbt-spark, and on Databricks' front by dbt-databricks."""

import json
import re
import secrets
from datetime import date, timezone
from decimal import Decimal

import pytest
import sqlglot
from support.databricks_server import CATALOG, dbt_databricks
from support.dbt_project import DbtProject
from support.neighbours import hide_other_tests
from support.warehouse import MODELS, Warehouse

import dataraft_dbt as dr

_STANDARD = re.compile(
    r"""'(?:[^'\\]|\\.|'')*'|`[^`]*`|"((?:[^"]|"")*)"|\b(varchar\b(?!\()|double precision)"""
)


def in_spark(statement):
    """The statement with Spark's quotes, its lists, and its names for two types."""

    def respelled(found):
        if found[1] is not None:
            return "`" + found[1].replace('""', '"').replace("`", "``") + "`"
        if found[0].startswith("'"):
            return "'" + found[0][1:-1].replace("''", "\\'") + "'"
        return {"varchar": "string", "double precision": "double"}.get(found[2], found[0])

    return re.sub(r"\barray\[([^]]*)\]", r"array(\1)", _STANDARD.sub(respelled, statement))


def _in_python(value, kind):
    if value is not None and "<" in kind:
        return json.loads(value, parse_float=Decimal)
    if value is not None and kind == "timestamp":
        return value.replace(tzinfo=timezone.utc)
    return date.fromisoformat(value) if value and kind == "date" else value


class SparkWarehouse(Warehouse):
    engine = "spark"
    schema = "built_by_spark"
    format = "iceberg"
    commits_in_stages = has_several_writers = has_escapes_in_texts = True
    has_uuids = keeps_column_comments = False
    translates_only_the_core = True
    commit_statement = "merge"
    seconds_type = "timestamp"

    def __init__(self, project, server):
        self.server, self.namespace = server, f"n{secrets.token_hex(4)}"
        super().__init__(project, self.config())
        project.write({"dataraft.yml": f"namespace: {self.namespace}\n"})

    @property
    def storage(self):
        return "spark"

    def config(self, location=None, **settings):
        return dr.LakeConfig(location or self.server.url, namespace=self.namespace, **settings)

    def sql(self, statement):
        if statement == "select schema_name from information_schema.schemata":
            statement = "show schemas"
        return self._rows(in_spark(statement))

    def _rows(self, statement):
        """PyHive gives dates and nested values as text, and times without their zone."""
        rows = self.server.sql(statement)
        if not (rows and statement.startswith("select")):
            return rows
        kinds = [kind for _, kind, _ in self.server.sql(f"describe query {statement}")]
        return [tuple(map(_in_python, row, kinds)) for row in rows]

    def name(self, schema, table):
        return f'"{self.namespace}_{schema.removeprefix(self.namespace + "_")}"."{table}"'

    def put(self, select, model="orders"):
        select = f"select * from {select}" if select.startswith("(values") else select
        return self.put_as_written(sqlglot.transpile(select, "duckdb", "spark")[0], model)

    def put_as_written(self, select, model="orders"):
        self.sql(f"create or replace table {self.schema}.{model} using {self.format} as {select}")
        return self

    def unguard(self, schema, table):
        return self.name(schema, table)

    def stored(self):
        """The kinds of object in the store, such as `part` and `candidate`."""
        listed = self.sql(f"show tables in {self.namespace}__dataraft_store")
        return sorted(name.partition("_")[0] for _, name, _ in listed if name != "samples")


class DatabricksWarehouse(SparkWarehouse):
    engine = "databricks"
    schema = "built_by_databricks"
    format = "delta"
    keeps_column_comments = True

    def _rows(self, statement):
        return self.server.sql(statement)

    def url_of(self, role):
        return self.server.url_of(role)

    def sql_as(self, role, relation, columns="*"):
        """The relation's rows as the user sees them; None if it is denied, or isn't there."""
        from databricks.sql.exc import ServerOperationError

        try:
            return self.server.sql(in_spark(f"select {columns} from {relation}"), role)
        except ServerOperationError as error:
            assert re.search("INSUFFICIENT_PERMISSIONS|NOT_FOUND", str(error))

    def grant_by_hand(self, role, schema, view):
        name = self.name(schema, view)
        self.sql(f"grant use schema on schema {name.partition('.')[0]} to `{role}`")
        self.sql(f"grant select on table {name} to `{role}`")


def _built(kind, server, folder, executable=None):
    project = DbtProject.create(folder / "shop", MODELS, {"prod": server.output(kind.schema)})
    settings = f"name: shop\nprofile: shop\nmodels: {{+file_format: {kind.format}}}\n"
    project.executable = executable or project.executable
    project.write({"dbt_project.yml": settings}).dbt("build")
    return project


@pytest.fixture(scope="session")
def built_on_spark(spark_server, tmp_path_factory):
    return _built(SparkWarehouse, spark_server, tmp_path_factory.mktemp("built_on_spark"))


@pytest.fixture(scope="session")
def built_on_databricks(databricks_server, tmp_path_factory):
    databricks_server.sql(f"grant use catalog on catalog {CATALOG} to `account users`")
    folder = tmp_path_factory.mktemp("built_on_databricks")
    return _built(DatabricksWarehouse, databricks_server, folder, dbt_databricks())


@pytest.fixture
def spark_warehouse(spark_server, built_on_spark, tmp_path, monkeypatch):
    """Our schemas are the test's own. dbt's are shared, so a test puts the rows that it needs."""
    hide_other_tests(monkeypatch)
    return SparkWarehouse(built_on_spark.copy(tmp_path / "spark" / "shop"), spark_server)


@pytest.fixture
def databricks_warehouse(databricks_server, built_on_databricks, tmp_path, monkeypatch):
    hide_other_tests(monkeypatch)
    monkeypatch.setenv("DATARAFT_DBT", dbt_databricks())
    project = built_on_databricks.copy(tmp_path / "databricks" / "shop")
    return DatabricksWarehouse(project, databricks_server)
