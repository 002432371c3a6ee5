"""The warehouse on a real Trino, built by dbt-trino."""

import secrets

import pytest
from support.dbt_project import DbtProject
from support.neighbours import hide_other_tests
from support.spelling import spelled_for
from support.trino_server import TrinoServer, is_installed
from support.warehouse import MODELS, Warehouse

import dataraft_dbt as dr


class TrinoWarehouse(Warehouse):
    engine = "trino"
    schema = "analytics"
    commits_in_stages = has_several_writers = True
    commit_statement = "merge"
    seconds_type = "timestamp(0)"

    def __init__(self, project, server):
        self.server, self.namespace = server, f"n{secrets.token_hex(4)}"
        super().__init__(project, dr.LakeConfig(server.url, namespace=self.namespace))
        project.write({"dataraft.yml": f"namespace: {self.namespace}\n"})

    def sql(self, statement):
        return self.server.sql(statement)

    def name(self, schema, table):
        return f'"{self.namespace}_{schema.removeprefix(self.namespace + "_")}"."{table}"'

    def put(self, select, model="orders"):
        from dataraft_dbt.engines.trino.dialect import TrinoDialect

        select = f"select * from {select}" if select.startswith("(values") else select
        return self.put_as_written(spelled_for(TrinoDialect(), select), model)

    def put_as_written(self, select, model="orders"):
        self.sql(f"create or replace table {self.schema}.{model} as {select}")
        return self

    def unguard(self, schema, table):
        return self.name(schema, table)

    def stored(self):
        """The kinds of object in the store, such as `part` and `candidate`."""
        names = self.sql(f"show tables from {self.namespace}__dataraft_store")
        return sorted(name.partition("_")[0] for (name,) in names if name != "samples")


def build_on(server, folder):
    project = DbtProject.create(folder, MODELS, {"prod": server.output(TrinoWarehouse.schema)})
    project.dbt("build")
    return project


@pytest.fixture(scope="session")
def trino_server(tmp_path_factory):
    pytest.importorskip("trino.dbapi", reason="Install the `trino` extra.")
    if not is_installed():
        pytest.skip("Trino is not installed. Run .ci/install-trino.")
    with TrinoServer(tmp_path_factory.mktemp("trino")) as server:
        yield server


@pytest.fixture(scope="session")
def built_on_trino(trino_server, tmp_path_factory):
    return build_on(trino_server, tmp_path_factory.mktemp("built_on_trino") / "shop")


@pytest.fixture
def trino_warehouse(trino_server, built_on_trino, tmp_path, monkeypatch):
    """Our schemas are the test's own. dbt's are shared, so a test puts the rows that it needs."""
    hide_other_tests(monkeypatch)
    return TrinoWarehouse(built_on_trino.copy(tmp_path / "trino" / "shop"), trino_server)
