"""The warehouse on a real DuckLake, built by dbt-duckdb. Its catalog is a file or a server."""

import importlib.util
import json
import os
import secrets
from contextlib import ExitStack, closing
from pathlib import Path
from unittest import mock

import duckdb
import pytest
from support.dbt_project import DbtProject
from support.postgres_server import PASSWORD
from support.warehouse import MODELS, Warehouse

from dataraft_dbt.engines.ducklake.connection import open_connection

OFFLINE = {"autoinstall_known_extensions": False}
NEED_THE_FILE = ("test_due_tests.py", "test_commit.py", "test_adoption.py")
ON_DUCKLAKE = pytest.param("ducklake", marks=pytest.mark.ducklake)
ON_DUCKLAKE_POSTGRES = pytest.param("ducklake_postgres", marks=pytest.mark.ducklake)


def output(path, alias="shop", **options):
    """A target for dbt's profile, which attaches the lake."""
    attached = {"path": path, "alias": alias, "options": options}
    return {"type": "duckdb", "database": alias, "attach": [attached]}


def address_on(server, database, password=PASSWORD):
    where = f"dbname={database} host=127.0.0.1 port={server.port}"
    return f"ducklake:postgres:{where} user=publisher password={password}"


def new_database(server, template="template1"):
    name = f"lake_{secrets.token_hex(4)}"
    server.sql(f"create database {name} owner publisher template {template}", "postgres")
    return name


class DuckLakeWarehouse(Warehouse):
    """Its `engine` is "duckdb", whose SQL and sessions it has."""

    storage = "ducklake"
    keeps_column_comments = keeps_microseconds_of_intervals = False

    def sql(self, statement):
        """Through the library's attachment, as a process can have only one of a file."""
        with closing(open_connection(self.lake, write=True, timeout=30)) as connection:
            return connection.execute(statement).fetchall()

    def unguard(self, schema, table):
        return self.name(schema, table)


def install_extensions():
    """From their packages into the home folder, so that nothing is downloaded."""
    for name in ("ducklake", "postgres_scanner"):
        if not (package := importlib.util.find_spec(f"duckdb_extension_{name}")):
            pytest.skip("DuckLake's extension is not installed. Run `make test-ducklake`.")
        [file] = Path(package.origin).parent.rglob("*.duckdb_extension")
        with duckdb.connect(config=OFFLINE) as connection:
            connection.install_extension(str(file))


def build_in(folder):
    outputs = {"prod": output("ducklake:shop.ducklake", data_path="lake_files")}
    project = DbtProject.create(folder, MODELS, outputs)
    project.dbt("build")
    return project


@pytest.fixture(scope="session")
def ducklake_extensions(tmp_path_factory):
    with mock.patch.dict(os.environ, HOME=str(tmp_path_factory.mktemp("home"))):
        install_extensions()
        yield


@pytest.fixture(scope="session")
def built_on_ducklake(ducklake_extensions, tmp_path_factory):
    return build_in(tmp_path_factory.mktemp("ducklake") / "shop")


@pytest.fixture
def ducklake_warehouse(built_on_ducklake, tmp_path, request):
    """Its `data_path` is relative, so each copy of the project has files of its own."""
    project = built_on_ducklake.copy(tmp_path / "ducklake" / "shop")
    warehouse = DuckLakeWarehouse(project, f"ducklake:{project.folder / 'shop.ducklake'}")
    with ExitStack() as stack:
        # Attaching takes most of a small call's time. Some tests' other processes need the file.
        if request.path.parent.name == "conformance" and request.path.name not in NEED_THE_FILE:
            stack.enter_context(open_connection(warehouse.lake, write=True, timeout=0))
        yield warehouse


@pytest.fixture(scope="session")
def built_on_ducklake_postgres(ducklake_extensions, postgres_server, tmp_path_factory):
    database = new_database(postgres_server)
    outputs = {"prod": output(address_on(postgres_server, database), data_path="lake_files")}
    project = DbtProject.create(tmp_path_factory.mktemp("ducklake") / "shop", MODELS, outputs)
    project.dbt("build")
    return project, database


@pytest.fixture
def ducklake_postgres_warehouse(built_on_ducklake_postgres, postgres_server, tmp_path):
    """A catalog of the test's own, in the database `database` of `server`."""
    built, template = built_on_ducklake_postgres
    project = built.copy(tmp_path / "ducklake" / "shop")
    database, files = new_database(postgres_server, template), f"{project.folder}/lake_files/"
    moving = f"update ducklake_metadata set value = '{files}' where key = 'data_path'"
    postgres_server.sql(moving, database=database)
    address = address_on(postgres_server, database)
    profile = {"shop": {"target": "prod", "outputs": {"prod": output(address)}}}
    warehouse = DuckLakeWarehouse(project.write({"profiles.yml": json.dumps(profile)}), address)
    warehouse.server, warehouse.database = postgres_server, database
    return warehouse
