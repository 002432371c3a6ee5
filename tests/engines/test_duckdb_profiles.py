"""Views are read with all that a dbt-duckdb profile sets up."""

import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import duckdb
import pytest
from support.dbt_project import DbtProject
from support.warehouse import TABLE, Warehouse, rows_of

import dataraft_dbt as dr
from dataraft_dbt.documents import working_directory

PLUGIN = """
from dbt.adapters.duckdb.plugins import BasePlugin

class Plugin(BasePlugin):
    def initialize(self, config):
        self.step = config["step"]

    def configure_connection(self, conn):
        conn.create_function("stepped", lambda n: n + self.step, ["BIGINT"], "BIGINT")

    def configure_cursor(self, cursor):
        cursor.execute("set variable factor = 10")
"""
OUTPUT = {
    "type": "duckdb",
    "database": "wh",
    "attach": [
        {"path": "shop.duckdb", "alias": "wh"},
        {"path": "rates.v2.duckdb", "options": {"storage_version": "'v1.0.0'", "unset": None}},
    ],
    "secrets": [{"type": "http", "name": "api", "bearer_token": "t0ken", "http_proxy": None}],
    "module_paths": ["lib"],
    "plugins": [{"module": "steps_plugin", "config": {"step": 2}}],
}
FILES = {
    "lib/steps_plugin.py": PLUGIN,
    "models/orders.sql": TABLE,
    "models/rates.sql": "{{ config(materialized='table', database='rates') }} select 100 as rate",
    "models/priced.sql": "select stepped(id) * getvariable('factor') + rate as price "
    "from {{ ref('orders') }}, {{ ref('rates') }}",
    "tests/is_priced.sql": "select * from {{ ref('priced') }} where stepped(price) <> 132",
}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    project = DbtProject.create(tmp_path_factory.mktemp("set_up") / "shop", FILES, {"prod": OUTPUT})
    project.dbt("build")
    return project


@pytest.fixture
def aliased(built, tmp_path):
    return Warehouse(built.copy(tmp_path / "aliased"))


def set_profile(warehouse, **settings):
    output = {"type": "duckdb", "path": "shop.duckdb", **settings}
    profile = {"shop": {"target": "prod", "outputs": {"prod": output}}}
    warehouse.project.write({"profiles.yml": json.dumps(profile)})


def make_view(warehouse, select):
    warehouse.sql(f"drop table orders; create view orders as {select}")


def test_aliases_attachments_secrets_and_plugins_are_as_dbt_had_them(aliased):
    assert dr.check(None, aliased.project.target, "priced", "dbt").quality == "passed"
    with dr.Lake(dr.LakeConfig.from_project(aliased.project.folder)) as held:
        # The plugin's function outlives each connection that loads it.
        runs = [aliased.publish(model="priced", contract="dbt") for _ in range(2)]
        assert rows_of(dr.source_release(held, "priced")) == [(130,)]
        secrets = held.engine.rows("select name, secret_string from duckdb_secrets()")
    assert [(name, "http_proxy" in text) for name, text in secrets] == [("api", False)]
    assert [dr.collect(run)["price"].tolist() for run in runs] == [[130], [130]]
    assert aliased.sql("from published.priced") == [(130,)]


def test_a_table_needs_none_of_that(aliased):
    (aliased.project.folder / "rates.v2.duckdb").unlink()
    assert aliased.publish().status == "published"


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"attach": [{"path": "missing/t0ken.duckdb"}]}, "attachment 1"),
        ({"secrets": [{"type": "http", "t0ken": "t0ken"}]}, "secret 1"),
        ({"plugins": [{"module": "absent", "config": {"key": "t0ken"}}]}, "the plugin absent"),
        ({"filesystems": [{"fs": "absent", "key": "t0ken"}]}, "the filesystem absent"),
        ({"use_credential_provider": "t0ken"}, "use_credential_provider"),
    ],
)
def test_what_cannot_be_set_up_is_named_without_its_secret(shop, settings, named):
    make_view(shop, "select 1 as id")
    set_profile(shop, **settings)
    with pytest.raises(dr.ConfigError, match=named) as raised:
        shop.publish()
    assert "t0ken" not in str(raised.value)


def test_a_view_reads_through_the_profiles_filesystem(shop):
    import fsspec

    shop.project.write({"files/x.csv": "id\n7\n"})
    options = {"path": str(shop.project.folder / "files"), "target_protocol": "file"}
    with duckdb.connect(shop.lake) as connection:
        connection.register_filesystem(fsspec.filesystem("dir", **options))
        connection.execute("drop table orders; create view orders as from read_csv('dir://x.csv')")
    set_profile(shop, filesystems=[{"fs": "dir", **options}])
    assert dr.collect(shop.publish())["id"].tolist() == [7]


@pytest.mark.parametrize(
    ("source", "settings"),
    [
        ("read_csv('data/x.csv')", {}),
        ("'./data/x.csv'", {}),
        ("read_csv('da' || 'ta/x.csv')", {}),
        ("from_file()", {}),
        ("from_path('data/*')", {}),
        ("'../shop/data/x.csv'", {}),
        ("'x.csv'", {"file_search_path": "data"}),
    ],
)
def test_a_relative_path_leads_into_the_project(shop, tmp_path, monkeypatch, source, settings):
    shop.project.write({"data/x.csv": "id\n1\n"})
    elsewhere = DbtProject(tmp_path / "other" / "shop").write({"data/x.csv": "id\n666\n"}).folder
    monkeypatch.chdir(shop.project.folder)
    set_up = "".join(f"set {name} = '{value}'; " for name, value in settings.items())
    if source == "from_file()":
        set_up += "create macro from_file() as table from read_csv('data/x.csv'); "
    if source.startswith("from_path"):
        set_up += "create macro from_path(path) as table from read_csv(path); "
    shop.sql(f"{set_up} drop table orders; create view orders as from {source}")
    set_profile(shop, settings=settings)
    monkeypatch.chdir(elsewhere)
    contract = shop.contract("columns: {id: {values: [1]}}")
    assert dr.check(None, shop.project.target, "orders", contract).ok
    assert dr.collect(shop.publish())["id"].tolist() == [1]
    assert Path.cwd() == elsewhere


@pytest.fixture
def orchestrator(tmp_path, monkeypatch):
    """The folder of a process that has another thread, and so must stay where it is."""
    folder = DbtProject(tmp_path / "orchestrator").write({"data/other.csv": "", "paid": ""}).folder
    monkeypatch.chdir(folder)
    done = threading.Event()
    thread = threading.Thread(target=done.wait, daemon=True)
    thread.start()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(working_directory, "_is_claimed", threading.Event())
        patch.setattr(os, "chdir", lambda path: pytest.fail(f"moved to {path}"))
        yield folder
    done.set()
    thread.join()


def test_a_process_with_other_threads_stays_where_it_is(shop, orchestrator):
    shop.project.write({"data/x.csv": "id\n1\n"})
    shop.sql(
        f"set file_search_path = '{shop.project.folder}'; create view texts as select 'paid'; "
        "drop table orders; create view orders as from read_csv('data/x.csv')"
    )
    assert dr.collect(shop.publish())["id"].tolist() == [1]
    (orchestrator / "data/x.csv").write_text("id\n666\n")
    with pytest.raises(dr.ConfigError, match=r"directory also has.*Start it in that folder"):
        shop.publish()


def test_a_text_that_is_no_path_is_not_looked_for_in_the_working_directory(shop, orchestrator):
    shop.project.write({"x.csv": "id,state\n1,paid\n2,open\n"})
    shop.sql(
        "drop table orders; create view orders as select state || '.' || id as label from "
        f"read_csv('{shop.project.folder}/x.csv', decimal_separator = '.') where state = 'paid'"
    )
    assert dr.collect(shop.publish())["label"].tolist() == ["paid.1"]


def test_beside_other_threads_a_plugin_loads_but_a_relative_attachment_is_refused(
    aliased, orchestrator
):
    assert dr.collect(aliased.publish(model="priced", contract="dbt"))["price"].tolist() == [130]
    set_profile(aliased, **OUTPUT | {"attach": [*OUTPUT["attach"], {"path": "duckdb:more.db"}]})
    with pytest.raises(dr.ConfigError, match="attaches a relative path"):
        aliased.publish(model="priced")


def test_a_script_with_no_other_thread_reads_the_projects_file_and_imports_no_dbt(shop, tmp_path):
    shop.project.write({"x.csv": "id\n1\n"})
    shop.sql(
        f"set file_search_path = '{shop.project.folder}'; "
        "drop table orders; create view orders as from 'x.csv'"
    )
    (tmp_path / "x.csv").write_text("id\n666\n")
    script = "import sys, dataraft_dbt as dr; dr.publish(None, sys.argv[1], 'orders'); "
    script += "assert 'dbt' not in sys.modules"
    subprocess.run([sys.executable, "-c", script, shop.project.target], cwd=tmp_path, check=True)
    assert shop.read() == [(1,)]


def test_another_projects_plugin_of_the_same_name_is_not_taken_for_ours(aliased, tmp_path):
    aliased.publish(model="priced")
    other = Warehouse(aliased.project.copy(tmp_path / "other"))
    other.project.write({"lib/steps_plugin.py": PLUGIN.replace("n + self", "n - self")})
    with pytest.raises(dr.ConfigError, match="has imported another steps_plugin"):
        other.publish(model="priced")


def test_a_connection_that_uses_another_kind_of_database_finds_the_file():
    from dataraft_dbt.engines.duckdb.catalog import Database, choose_lake

    other = Database("raw", "raw.db", False, "sqlite", "")
    ducklake = Database("dl", "dl.ducklake", False, "ducklake", "")
    its_catalog = Database("metadata", "dl.ducklake", False, "duckdb", "")
    file = Database("shop", "shop.duckdb", False, "duckdb", "")
    assert choose_lake([other, ducklake, its_catalog, file]) == file
    assert choose_lake([ducklake, file]) == choose_lake([other, ducklake, its_catalog]) == ducklake
    with pytest.raises(dr.LakeError, match="raw is not a DuckDB file"):
        choose_lake([other])
