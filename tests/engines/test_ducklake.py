"""Finding a DuckLake, from each form of profile, an address or a connection."""

import json
import logging
import subprocess
import sys
import traceback

import duckdb
import pytest
from support.dbt_project import DbtProject
from support.documents import examples, run_example
from support.ducklake import OFFLINE, address_on, new_database, output
from support.postgres_server import PASSWORD
from support.warehouse import MODELS, rows_of

import dataraft_dbt as dr
from dataraft_dbt.cli.main import main
from dataraft_dbt.engines.location import Profile
from dataraft_dbt.engines.lookup import label_of

pytestmark = [pytest.mark.ducklake, pytest.mark.usefixtures("ducklake_extensions")]
FILES = MODELS | {
    "models/orders.sql": "{{ config(materialized='table') }} select range as id from range(50)",
    "models/totals.sql": "select sum(id) as total from {{ ref('orders') }}",
}


def with_secrets(server, name="lake", files="files"):
    login = {"host": "127.0.0.1", "port": server.port, "user": "publisher", "password": PASSWORD}
    catalog = {"type": "postgres", "name": "catalog", "database": new_database(server), **login}
    lake = {"type": "ducklake", "name": "lake", "metadata_path": "", "data_path": files}
    lake["metadata_parameters"] = {"TYPE": "postgres", "SECRET": "catalog"}
    return output("ducklake:lake", name) | {"secrets": [catalog, lake]}


def by_type(server):
    attached = {"path": "sub/../c.db", "type": "ducklake", "alias": "store", "is_ducklake": True}
    attached["options"] = {"data_path": "'files'"}
    return {"type": "duckdb", "path": "scratch.duckdb", "database": "store", "attach": [attached]}


FORMS = {
    "path": lambda server: {"type": "duckdb", "path": "ducklake:shop.ducklake"},
    "unaliased": lambda server: {
        "type": "duckdb",
        "database": "c",
        "attach": [{"path": "ducklake:sub/c.ducklake", "options": {"data_path": "files"}}],
    },
    "type": by_type,
    "secrets": with_secrets,
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_profile_works_from_another_folder(
    form, postgres_server, tmp_path, monkeypatch
):
    outputs = {"prod": FORMS[form](postgres_server) | {"config_options": OFFLINE}}
    project = DbtProject.create(tmp_path / "shop", FILES | {"sub/empty": ""}, outputs)
    (elsewhere := tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(elsewhere)
    contracts = {"orders": None, "totals": None, "payments": "dbt"}
    bundle = dr.publish_bundle(None, dr.build(project.folder), contracts)
    assert bundle.runs["payments"].quality.check("unique(id)").status == "passed"
    lake = dr.LakeConfig.from_project(project.folder)
    assert rows_of(dr.source_release(lake, "totals")) == [(1225,)]
    assert dr.verify(lake).parts == 3
    assert list(elsewhere.iterdir()) == []
    assert len(list(project.folder.glob("**/_dataraft_store/*/*.parquet"))) == 3


def test_an_address_and_a_connection_lead_to_the_same_lake(ducklake_warehouse, monkeypatch):
    house, catalog = ducklake_warehouse, ducklake_warehouse.project.folder / "shop.ducklake"
    house.publish("select range as id from range(50)")
    assert len(rows_of(dr.source_release(catalog, "orders"))) == 50
    with duckdb.connect(config=OFFLINE) as connection:
        connection.execute(f"attach '{house.lake}' as other")
        with pytest.raises(dr.LakeError, match="'lake_files/', is relative"):
            dr.publish(connection, house.result, "orders")
        monkeypatch.chdir(house.project.folder)
        run = dr.publish(connection, house.result, "payments", "dbt")
        assert connection.execute("from other.published.payments").fetchall() == [(1,)]
        assert connection.execute("select current_database()").fetchall() == [("memory",)]
        connection.execute("use other; begin")
        with pytest.raises(dr.LakeError, match="inside a transaction"):
            dr.list_assets(connection)
    assert (run.lake.label, dr.verify(run.lake).releases) == (str(catalog), 2)


def test_a_lake_with_no_files_yet_gets_none_in_a_folder_that_was_guessed(tmp_path, monkeypatch):
    """It has only views, and a folder above the project happens to be named as its `data_path`."""
    outputs = {"prod": output("ducklake:sub/shop.ducklake", data_path="data")}
    files = {"models/orders.sql": "select range as id from range(50)", "sub/empty": ""}
    project = DbtProject.create(tmp_path / "shop", files, outputs)
    built, address = dr.build(project.folder), f"ducklake:{project.folder}/sub/shop.ducklake"
    monkeypatch.chdir(project.folder / "sub")
    assert dr.list_assets(address) == []
    (tmp_path / "data").mkdir()
    with pytest.raises(dr.LakeError, match="'data/', is relative"):
        dr.Lake(address)
    (project.folder / "data").mkdir()
    with dr.Lake(address) as lake:
        assert lake.engine.folders == (project.folder / "data",)
    dr.publish(None, built, "orders")
    assert list((tmp_path / "data").iterdir()) == []
    assert len(list(project.folder.glob("data/_dataraft_store/*/*.parquet"))) == 1


def test_catalogs_that_share_a_data_path_are_told_apart(postgres_server, tmp_path):
    dev, prod = (address_on(postgres_server, new_database(postgres_server)) for _ in range(2))
    for address in (dev, prod):
        with duckdb.connect(config=OFFLINE) as connection:
            connection.execute(f"attach '{address}' as shop (data_path '{tmp_path}')")
    with dr.Lake(prod) as lake:
        assert lake.engine.other_with_same_name(Profile("duckdb", output(dev))) == label_of(dev)
        by_name = prod.replace("host=127.0.0.1", "host=localhost hostaddr=127.0.0.1")
        assert lake.engine.other_with_same_name(Profile("duckdb", output(by_name))) is None


def test_a_lake_that_dbt_has_left_open_in_this_process_is_shared(tmp_path):
    project = DbtProject.create(tmp_path, FILES, {"prod": FORMS["path"](None)})
    program = (
        "import dataraft_dbt as dr; from dbt.cli.main import dbtRunner\n"
        "print(dr.publish(None, dbtRunner().invoke(['build', '--quiet']), 'orders').rows)"
    )
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=project.folder)
    assert printed.split()[-1] == b"50"


def test_another_targets_lake_is_refused_and_can_be_checked_against(
    postgres_server, tmp_path, monkeypatch, capsys
):
    """All call their database `shop`, and both servers' profiles name their secrets alike."""
    outputs = {
        "prod": with_secrets(postgres_server, "shop", "prod_files"),
        "ci": with_secrets(postgres_server, "shop", "ci_files"),
        "dev": {"type": "duckdb", "path": "shop.duckdb"},
    }
    orders = "{{ config(materialized='table') }} from range({{ 50 + target.name | length }}) t(id)"
    project = DbtProject.create(tmp_path, {"models/orders.sql": orders}, outputs)
    monkeypatch.chdir(tmp_path)
    prod = dr.LakeConfig.from_project(target="prod")
    dr.publish(None, dr.build(target="prod"), "orders")
    for target, removed in [("ci", 2), ("dev", 1)]:
        built = dr.build(target=target)
        found = dr.check_against(None, built, prod, "orders").assets["orders"]
        assert (found.diff.rows.added, found.diff.rows.removed) == (0, removed)
        with dr.Lake(prod) as lake, pytest.raises(dr.PublicationRefused, match="target wrote to"):
            dr.publish(lake.engine.connection, project.target, "orders")
    assert len(dr.history(prod, "orders")) == 1


def test_a_lost_lake_is_created_from_its_mirror(ducklake_warehouse, tmp_path):
    run = ducklake_warehouse.publish("select range as id from range(50)")
    dr.mirror(ducklake_warehouse.lake, tmp_path / "mirror")
    new = f"ducklake:{tmp_path}/new.ducklake"
    with pytest.raises(dr.LakeError, match="No such file"):
        dr.publish(new, ducklake_warehouse.result, "orders")
    for lake in (new, tmp_path / "new.duckdb"):
        dr.restore(lake, tmp_path / "mirror")
        assert dr.source_release(lake, "orders").digest == run.record.snapshot.digest
        assert dr.verify(lake).ok


def test_files_that_dbt_clean_would_delete_are_refused(ducklake_warehouse):
    cleaning = "name: shop\nprofile: shop\nclean-targets: [target, lake_files]"
    ducklake_warehouse.project.write({"dbt_project.yml": cleaning})
    with pytest.raises(dr.PublicationRefused, match=r"`dbt clean` would delete .*lake_files"):
        ducklake_warehouse.publish()


def test_compact_says_what_to_run_instead(ducklake_warehouse):
    with pytest.raises(dr.ConfigError, match=r"is a DuckLake.*ducklake_expire_snapshots"):
        dr.compact(ducklake_warehouse.lake)


def test_a_missing_extension_is_named(ducklake_warehouse, tmp_path):
    options = OFFLINE | {"extension_directory": str(tmp_path / "none")}
    settings = {"path": ducklake_warehouse.lake, "config_options": options}
    with pytest.raises(dr.LakeError, match="Run `INSTALL ducklake`"):
        dr.list_assets(Profile("duckdb", settings))


@pytest.mark.parametrize(
    "address",
    [
        "dbname=a host=127.0.0.1 port=1 password=hunter2",
        "password='hunter2 host=hunter2' dbname = a host=127.0.0.1 port=1",
        "postgresql://u:hunter2@127.0.0.1:1/a",
        "postgresql://u:x/hunter2?@hunter2@127.0.0.1:1/a",
        "postgresql://127.0.0.1:1/a?user=u&password=x@hunter2",
    ],
)
def test_a_label_has_only_the_servers_place(address):
    label = label_of(f"ducklake:postgres:{address}")
    assert label == label_of(label) == "ducklake:postgres:dbname=a host=127.0.0.1 port=1"


def test_the_password_reaches_no_error_marker_or_log(ducklake_postgres_warehouse, caplog, capsys):
    house, server = ducklake_postgres_warehouse, ducklake_postgres_warehouse.server
    caplog.set_level(logging.DEBUG, "dataraft_dbt")
    said = []

    def failing(call, *arguments, match):
        with pytest.raises(dr.DataraftError, match=match) as raised:
            call(*arguments)
        said.append("".join(traceback.format_exception(raised.value, limit=0)))

    for password, cause in [
        (f"{PASSWORD}x", "authentication failed"),
        (f"x {PASSWORD}", "accepted"),
    ]:
        failing(dr.list_assets, address_on(server, house.database, password), match=cause)
    failing(dr.list_assets, address_on(server, "shop"), match="There is no DuckLake")
    url = server.url(database=house.database)
    assert dr.list_assets(f"ducklake:{url}") == []
    for unknown in (house.lake.replace("postgres:", ""), f"ducklake:my{url}"):
        failing(dr.list_assets, unknown, match="connection string")
    failing(dr.list_assets, house.lake.replace("=publisher", "=analyst"), match="Can't open|is no")
    contract = house.contract("columns: {id: {min: 5}}")
    where = ["--project-dir", str(house.project.folder), "--lake", house.lake]
    assert main(["publish", "orders", "--contract", str(contract), *where]) == 1
    with duckdb.connect(config=OFFLINE) as connection:
        connection.execute(f"attach 'ducklake:postgres:{url}' as shop; use shop")
        run = dr.publish(connection, house.result, "orders")
        said += [repr(run), repr(run.lake), json.dumps(run.to_dict(), default=str)]
        said.append(repr(house.sql("from _dataraft.entries")))
        server.sql(f"alter database {house.database} allow_connections false", "postgres")
        ending = "select pg_terminate_backend(pid) from pg_stat_activity where datname = '{}'"
        server.sql(ending.format(house.database), "postgres")
        failing(dr.publish, connection, house.result, "orders", match="connect")
    everything = "\n".join([*said, caplog.text, *capsys.readouterr()])
    assert house.database in everything
    assert "w0rd" not in everything


def test_the_manual(tmp_path):
    by_path, attached = examples("ducklake.md", "yaml")
    project = DbtProject.create(tmp_path, FILES).write({"profiles.yml": by_path})
    assert "orders: published" in run_example("ducklake.md", "sh", project.folder).stdout
    run_example("ducklake.md", "python", project.folder)
    with duckdb.connect(f"ducklake:{tmp_path}/shop.ducklake") as connection:
        connection.execute(examples("ducklake.md", "sql")[0])
        assert dr.verify(connection).ok
    project.write({"profiles.yml": attached.replace("env_var('CATALOG_PASSWORD')", "'x'")})
    label = label_of(dr.LakeConfig.from_project(tmp_path, target="prod").location)
    assert label == "ducklake:postgres:dbname=catalog host=db.example.com"
