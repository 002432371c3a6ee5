"""The warehouse on a real PostgreSQL, built by dbt-postgres."""

import secrets
from contextlib import contextmanager, suppress

import pytest
from support.dbt_project import DbtProject
from support.neighbours import hide_other_tests
from support.postgres_server import PASSWORD, PostgresServer, binaries
from support.spelling import spelled_for
from support.warehouse import MODELS, Warehouse

import dataraft_dbt as dr


class PostgresWarehouse(Warehouse):
    engine = "postgres"
    schema = "analytics"
    has_several_writers = True
    drops_views_with = " cascade"
    seconds_type = "timestamp(0)"

    def __init__(self, project, server):
        self.server, self.namespace = server, f"n{secrets.token_hex(4)}"
        super().__init__(project, dr.LakeConfig(server.url(), namespace=self.namespace))
        project.write({"dataraft.yml": f"namespace: {self.namespace}\n"})

    def config(self, location=None, **settings):
        return dr.LakeConfig(location or self.server.url(), namespace=self.namespace, **settings)

    def sql(self, statement, user="publisher"):
        return self.server.sql(statement, user)

    def url_of(self, role):
        return self.server.url(role)

    def sql_as(self, role, relation, columns="*"):
        """The relation's rows as the role sees them; None if it is denied, or isn't there."""
        from psycopg.errors import InsufficientPrivilege, UndefinedTable

        with suppress(InsufficientPrivilege, UndefinedTable):
            return self.sql(f"select {columns} from {relation}", role)

    def grant_by_hand(self, role, schema, view):
        name = self.name(schema, view)
        self.sql(f"grant usage on schema {name.partition('.')[0]} to {role}")
        self.sql(f"grant select on {name} to {role}")

    @contextmanager
    def granting_by_default(self, role):
        self.sql(f"alter default privileges grant select on tables to {role}")
        try:
            yield
        finally:
            self.sql(f"alter default privileges revoke select on tables from {role}")

    def name(self, schema, table):
        return f'"{self.namespace}_{schema.removeprefix(self.namespace + "_")}"."{table}"'

    def put(self, select, model="orders"):
        from dataraft_dbt.engines.postgres.dialect import PostgresDialect

        select = f"select * from {select}" if select.startswith("(values") else select
        return self.put_as_written(spelled_for(PostgresDialect(), select), model)

    def put_as_written(self, select, model="orders"):
        table = f"{self.schema}.{model}"
        self.sql(f"drop table if exists {table} cascade; create table {table} as {select}")
        return self

    def unguard(self, schema, table):
        self.sql(f"drop trigger if exists immutable on {self.name(schema, table)}")
        return self.name(schema, table)


@pytest.fixture(scope="session")
def postgres_server():
    pytest.importorskip("psycopg", reason="Install the `postgres` extra.")
    if not binaries():
        pytest.skip("PostgreSQL is not installed. Run .ci/install-postgres.")
    with PostgresServer("fsync=off") as server:
        server.sql(f"create role auditor login password '{PASSWORD}'", "postgres")
        yield server


@pytest.fixture(scope="session")
def built_on_postgres(postgres_server, tmp_path_factory):
    outputs = {"prod": postgres_server.output(PostgresWarehouse.schema)}
    project = DbtProject.create(tmp_path_factory.mktemp("postgres") / "shop", MODELS, outputs)
    project.dbt("build")
    postgres_server.sql("create schema built")
    for model in ("orders", "customers", "payments"):
        postgres_server.sql(f"create table built.{model} as table analytics.{model}")
    return project


@pytest.fixture
def postgres_warehouse(postgres_server, built_on_postgres, tmp_path, monkeypatch):
    """Our schemas are the test's own, and dbt's is as the build left it."""
    hide_other_tests(monkeypatch)
    postgres_server.sql(
        "drop schema analytics cascade; create schema analytics; "
        + "; ".join(
            f"create table analytics.{model} as table built.{model}"
            for model in ("orders", "customers", "payments")
        )
    )
    return PostgresWarehouse(
        built_on_postgres.copy(tmp_path / "postgres" / "shop"), postgres_server
    )
