"""Files, locks and callers' connections."""

import json
import resource
import shutil
import subprocess
import sys
from contextlib import contextmanager

import duckdb
import pytest
from support.clock import Clock
from support.dbt_project import DbtProject
from support.warehouse import TABLE, Warehouse, rows_of

import dataraft_dbt as dr
from dataraft_dbt.engines.duckdb import connection as opening

HAS_TRIGGERS = int(duckdb.__version__.split(".")[0]) >= 2


@contextmanager
def held_by_another_process(path):
    script = "import duckdb, sys; c = duckdb.connect(sys.argv[1]); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, path], **pipes) as holder:
        assert holder.stdout.readline(), "the file is locked"
        yield holder
        holder.communicate(b"\n")


def test_nothing_that_we_opened_stays_locked(shop):
    run = shop.publish()
    source = dr.source_release(shop.lake, "orders")
    kept = [dr.collect(run), source.to_arrow(), source.to_duckdb(), list(source.to_batches())]
    with pytest.raises(dr.PublicationBlocked) as blocked:
        shop.publish(contract="columns: {id: {min: 5}}", stop_on_failure=True)
    with pytest.raises(dr.LakeError) as failed:
        source.where("no_such_column > 1").to_arrow()
    with held_by_another_process(shop.lake):
        assert (kept[2].fetchall(), blocked.type, failed.type) == (
            [(1,)],
            dr.PublicationBlocked,
            dr.LakeError,
        )


def test_a_busy_file_is_waited_for_briefly_and_the_holder_is_named(shop, monkeypatch):
    clock = Clock(monkeypatch, opening)
    with held_by_another_process(shop.lake) as holder:
        with pytest.raises(dr.LakeBusy, match=rf"shop\.duckdb.*PID {holder.pid}"):
            dr.publish(dr.LakeConfig(shop.lake, lock_timeout=0.3), shop.result, "orders")
        assert 0.6 <= clock.now < 0.8  # once to publish, and once to record that it could not
    assert dr.list_assets(shop.lake) == []


@pytest.mark.parametrize("content", [None, b"", b"id\n1\n2\n3\n4\n5\n6\n7\n"])
def test_we_never_create_a_lake_or_take_another_file_for_one(shop, content):
    path = shop.project.folder / "typo.csv"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(dr.LakeError, match=r"typo\.csv"):
        dr.publish(path, shop.result, "orders")
    assert (path.read_bytes() if path.exists() else None) == content


def test_a_callers_connection_stays_open_and_as_it_was(shop):
    shop.put("select range as id, timestamptz '2025-03-01 23:00:00+00' as z from range(300000)")
    contract = shop.contract("{columns: {id: {}, z: {}}, rules: [{name: d, check: day(z) = 1}]}")
    with duckdb.connect(shop.lake) as connection:
        connection.execute(
            "create schema mine; set search_path = 'mine'; set TimeZone = 'Asia/Tokyo'; "
            "set preserve_insertion_order = false; set default_collation = 'nocase'; "
            "set integer_division = true; set default_null_order = 'nulls_first'; "
            "create temp table orders as select -1 as id"
        )
        state = "select name, value from duckdb_settings()"
        before = connection.execute(state).fetchall()
        runs = [dr.publish(connection, shop.result, "orders", contract) for _ in range(2)]
        assert len(dr.collect(runs[1])) == 300_000
        assert connection.execute(state).fetchall() == before
    assert runs[0].record.snapshot == runs[1].record.snapshot
    assert len(dr.collect(runs[0])) == 300_000  # by its path, now that the connection is closed
    assert dr.verify(shop.lake).ok


def test_a_connection_inside_a_transaction_is_refused_untouched(shop):
    with duckdb.connect(shop.lake) as connection:
        connection.execute("begin; create table mine as select 1")
        with pytest.raises(dr.LakeError, match="inside a transaction"):
            dr.publish(connection, shop.result, "orders")
        connection.execute("commit")
    assert shop.sql("from mine") == [(1,)]


def test_a_read_only_connection_reads_but_is_refused_for_writing(shop):
    shop.publish()
    with duckdb.connect(shop.lake, read_only=True) as connection:
        assert rows_of(dr.source_release(connection, "orders")) == [(1,)]
        with pytest.raises(dr.LakeError, match="read-only"):
            dr.publish(connection, shop.result, "orders")
        with pytest.raises(dr.LakeBusy, match="this process has it open read-only"):
            dr.publish(dr.LakeConfig(shop.lake, lock_timeout=0), shop.result, "orders")


def test_an_open_lake_serves_many_calls(shop):
    with dr.Lake(shop.lake, namespace="mine") as lake:
        run = dr.publish(lake, shop.result, "orders")
        assert dr.source_release(lake, "orders").outputs.schema == "mine_products"
    assert dr.collect(run)["id"].tolist() == [1]
    with pytest.raises(dr.LakeError, match="closed"):
        dr.list_assets(lake)


def test_a_lake_may_be_attached_under_an_alias_renamed_and_compacted(shop, tmp_path):
    first = shop.publish("select range as id from range(5000)")
    with duckdb.connect() as connection:
        connection.execute(f"attach '{shop.lake}' as other")
        assert dr.publish(connection, shop.result, "orders").outputs.database == "other"
        connection.execute(
            f"attach '{tmp_path}/compact.duckdb'; copy from database other to compact"
        )
    moved = shutil.move(shop.lake, tmp_path / "moved.duckdb")
    for lake in (moved, tmp_path / "compact.duckdb"):
        assert dr.rollback(lake, "orders").after == first.id
        assert dr.verify(lake).ok
        with duckdb.connect(lake) as connection:
            assert connection.execute("select count(*) from published.orders").fetchall() == [
                (5000,)
            ]


@pytest.mark.parametrize("name", ["products", "published"])
def test_the_file_may_be_named_after_one_of_our_schemas(tmp_path, name):
    outputs = {"prod": {"type": "duckdb", "path": f"{name}.duckdb"}}
    project = DbtProject.create(tmp_path / "shop", {"models/orders.sql": TABLE}, outputs)
    project.dbt("build")
    shop = Warehouse(project, project.folder / f"{name}.duckdb")
    assert [dr.collect(shop.publish())["id"][0] for _ in range(2)] == [1, 1]
    assert dr.verify(shop.lake).ok


def test_writes_to_a_release_are_refused_or_else_found(shop):
    [piece] = shop.publish().record.snapshot.slices
    part = f"_dataraft_store.{piece.part.table}"
    for statement in [
        f"insert into {part} values (2, 2)",
        f"update {part} set id = 2",
        f"truncate {part}",
        "update _dataraft.entries set actor = 'x'",
        "delete from _dataraft.entries",
    ]:
        if HAS_TRIGGERS:
            with pytest.raises(duckdb.Error, match="immutable"):
                shop.sql(statement)
        else:
            shop.sql(statement)
        assert dr.verify(shop.lake).ok == HAS_TRIGGERS


def test_an_older_storage_version_is_kept(shop):
    shop.lake.unlink()
    with duckdb.connect() as connection:
        connection.execute(f"attach '{shop.lake}' (storage_version 'v1.0.0')")
    shop.publish("select md5(range::text) as id from range(600000)")
    assert dr.verify(shop.lake).ok
    tags = shop.sql("select tags['storage_version'] from duckdb_databases() where path is not null")
    assert tags == [("v1.0.0+",)]


def test_dropping_a_layer_loses_no_data(shop):
    run = shop.publish()
    shop.sql("drop schema products cascade; drop schema published cascade")
    assert shop.read(release=run.id) == [(1,)]
    assert [problem.kind for problem in dr.verify(shop.lake).problems] == ["view", "view"]
    dr.rollback(shop.lake, "orders", run.id)
    assert dr.verify(shop.lake).ok


@pytest.mark.parametrize("table", ["lake", "entries"])
def test_a_users_table_in_the_ledgers_place_is_left_alone(shop, table):
    shop.sql(f"create schema _dataraft; create table _dataraft.{table} as select 7 as mine")
    with pytest.raises(dr.LakeError, match=table):
        shop.publish()
    assert shop.sql(f"from _dataraft.{table}") == [(7,)]


def test_a_view_that_raises_publishes_nothing_and_quotes_no_value(shop):
    shop.put("select 'private' as s", "customers")
    shop.sql("drop table orders; create view orders as select s::int as id from customers")
    with pytest.raises(dr.LakeError, match=r"Can't copy .*orders") as raised:
        shop.publish()
    assert "private" not in str(raised.value)
    assert dr.list_assets(shop.lake) == []


def test_check_and_publish_both_read_a_view_under_the_profiles_settings(shop):
    settings = {"TimeZone": "Asia/Tokyo", "default_collation": "nocase"}
    output = {"type": "duckdb", "path": "shop.duckdb", "settings": settings}
    profile = {"shop": {"target": "prod", "outputs": {"prod": output}}}
    shop.project.write({"profiles.yml": json.dumps(profile)})
    shop.sql("""drop table orders; create view orders as
        select s, day(timestamptz '2025-01-01 20:00:00+00') as day
        from (values ('paid'), ('PAID')) t(s) where s = 'paid'""")
    contract = shop.contract("{columns: {s: {}, day: {values: [2]}}, key: [s], rows: {min: 2}}")
    assert dr.check(None, shop.project.target, "orders", contract).quality == "passed"
    assert shop.failures(None, contract) == {}


def test_a_users_view_is_recognised_whatever_its_letters(shop):
    shop.sql('create schema published; create view published."İl" as select 7')
    with pytest.raises(dr.PublicationRefused, match="not a view that dataraft made"):
        shop.publish(asset="İl")
    shop.publish(asset="İz")
    assert dr.verify(shop.lake).ok


def test_an_alias_never_passes_another_file_off_as_the_one_that_dbt_built(shop, tmp_path):
    old = shutil.copy(shop.lake, tmp_path / "old.duckdb")
    with duckdb.connect() as connection:
        connection.execute(f"attach '{old}' as shop; update shop.orders set id = 99")
        with pytest.raises(dr.PublicationRefused, match="wrote to"):
            dr.publish(connection, shop.result, "orders")
        connection.execute(f"attach '{shop.lake}' as lake; use lake")
        assert dr.collect(dr.publish(connection, shop.result, "orders"))["id"].tolist() == [1]


def test_a_locked_configuration_is_named(shop):
    with duckdb.connect(shop.lake) as connection:
        connection.execute("set lock_configuration = true")
        with pytest.raises(dr.LakeError, match="lock_configuration"):
            dr.publish(connection, shop.result, "orders")


def test_a_read_only_lake_writes_nothing_though_its_connection_could(shop):
    shop.publish()
    with duckdb.connect(str(shop.lake)) as connection:
        for location in (connection, shop.lake):
            with dr.Lake(location, read_only=True) as lake:
                with pytest.raises(dr.LakeError, match="read-only"):
                    dr.tag(lake, "orders", "q1")
                assert dr.source_release(lake, "orders").to_arrow().num_rows == 1
        assert connection.sql("select count(*) from _dataraft.entries").fetchall() == [(1,)]


def test_a_full_disk_is_no_lost_race_whatever_the_path_says(shop, tmp_path):
    shop.publish()
    lake = shutil.copy(shop.lake, tmp_path / "write-write conflict, duplicate key.duckdb")
    done = subprocess.run(
        [sys.executable, "-c", f"import dataraft_dbt as dr; dr.tag({str(lake)!r}, 'orders', 'q1')"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)),
        capture_output=True,
        text=True,
    )
    assert "File too large" in done.stderr.splitlines()[-1]


def test_a_call_by_path_keeps_the_lock_that_this_process_holds(shop):
    other = [sys.executable, "-c", "import duckdb, sys; duckdb.connect(sys.argv[1])", shop.lake]
    with dr.Lake(shop.lake):
        shop.publish()
        assert b"lock" in subprocess.run(other, capture_output=True).stderr


def test_a_file_that_was_written_while_it_was_being_opened_is_opened_again(
    shop, monkeypatch, tmp_path
):
    """DuckDB may then show the state before that write, as the older copy does here."""
    older, real, releases = shutil.copy(shop.lake, tmp_path / "shop.duckdb"), opening._open, []

    def overtaken(path, write, profile):
        monkeypatch.setattr(opening, "_open", real)
        releases.append(shop.publish().id)
        return duckdb.connect(older)

    monkeypatch.setattr(opening, "_open", overtaken)
    assert shop.publish().record.previous == releases[0]
