"""`compact` leaves no trace of erased rows in the file, and loses nothing else."""

import signal
import subprocess
import sys

import duckdb
import pytest

import dataraft_dbt as dr
from dataraft_dbt.engines.duckdb import compaction
from dataraft_dbt.engines.duckdb.catalog import Database

SECRET = "zq-ann-7f3k"
USERS = """
create schema mine;
create type mine.mood as enum ('up', 'down');
create sequence numbers start 5;
create table notes (id int primary key default nextval('numbers'), mood mine.mood,
    text varchar collate nocase check (text <> ''), next_id int as (id + 1));
insert into notes (mood, text) values ('up', 'A');
create index by_text on notes (text);
comment on table notes is 'mine';
create view mine.loud as select text from shop.main.notes;
create macro twice(n) as 2 * n;
"""
KILLED = """
import os, signal, sys
import dataraft_dbt as dr
from dataraft_dbt.engines.duckdb import compaction

step, lake = sys.argv[1:]
work = getattr(compaction, step)

def then_die(*arguments):
    work(*arguments)
    os.kill(os.getpid(), signal.SIGKILL)

setattr(compaction, step, then_die)
dr.compact(lake)
"""


def files(shop):
    return sorted(path.name for path in shop.lake.parent.glob("shop.duckdb*"))


def test_the_erased_bytes_go_and_all_else_stays(shop):
    run = shop.publish(f"(values (1, '{SECRET}'), (2, 'zz-bob')) t(id, name)")
    shop.sql(USERS)
    shop.sql("delete from orders where id = 1")
    dr.erase(shop.lake, where={"name": SECRET}, reason="asked", apply=True)
    shop.lake.chmod(0o640)
    assert SECRET.encode() in shop.lake.read_bytes()
    done = dr.compact(shop.lake)
    content = shop.lake.read_bytes()
    assert (SECRET[:8].encode() in content, b"zz-bob" in content) == (False, True)
    assert done.bytes_before > done.bytes_after == len(content)
    assert (files(shop), shop.lake.stat().st_mode & 0o777) == (["shop.duckdb"], 0o640)
    assert (shop.read(release=run.id), dr.verify(shop.lake).problems) == ([(2, "zz-bob")], ())
    assert shop.sql("select twice(nextval('numbers')) from mine.loud where text = 'a'") == [(12,)]
    with pytest.raises(duckdb.ConstraintException):
        shop.sql("insert into notes (id, text) values (5, 'b')")


@pytest.mark.new_duckdb
def test_triggers_stay_though_the_file_was_renamed(shop):
    run = shop.publish()
    shop.sql(
        'create table log (n int); create table "on it" (n int); create trigger "log ON insert" '
        'after insert on shop.main."on it" for each statement insert into log select 1'
    )
    dr.compact(renamed := shop.lake.rename(shop.lake.with_name("other.duckdb")))
    with duckdb.connect(str(renamed)) as connection:
        assert connection.execute('insert into "on it" values (5); from log').fetchall() == [(1,)]
        for table in (f"_dataraft_store.{run.record.parts[0].table}", "_dataraft.entries"):
            with pytest.raises(duckdb.Error, match="immutable"):
                connection.execute(f"delete from {table}")


def test_the_storage_version_and_block_size_stay(tmp_path):
    path, facts = (
        tmp_path / "old.duckdb",
        "select tags, block_size from duckdb_databases() natural join pragma_database_size()",
    )
    with duckdb.connect() as connection:
        connection.execute(f"attach '{path}' (storage_version 'v1.2.0', block_size 16384)")
        connection.execute("create table old.t as select 1 as n")
    dr.compact(path)
    with duckdb.connect(str(path)) as connection:
        assert connection.execute(facts).fetchall() == [({"storage_version": "v1.2.0+"}, 16384)]


def test_what_the_copy_lacks_is_named_and_the_file_stays(shop, monkeypatch):
    copy = compaction._copy

    def lossy(source, lake, path):
        copy(source, lake, path)
        source.run(f"attach '{path}' as c; drop table c.orders; delete from c.payments; detach c")

    monkeypatch.setattr(compaction, "_copy", lossy)
    with pytest.raises(dr.LakeError, match=r"the rows of main\.payments, the table main\.orders"):
        dr.compact(shop.lake)
    assert (files(shop), shop.sql("from orders, payments")) == (["shop.duckdb"], [(1, 1)])


@pytest.mark.parametrize("step", ["_copy", "_complete", "_put_in_place"])
def test_a_kill_loses_nothing(shop, step):
    shop.publish()
    died = subprocess.run([sys.executable, "-c", KILLED, step, shop.lake], check=False)
    assert died.returncode == -signal.SIGKILL
    shop.publish("select 2 as id")
    dr.compact(shop.lake)
    assert (files(shop), shop.read(), dr.verify(shop.lake).releases) == (["shop.duckdb"], [(2,)], 2)
    assert dr.verify(shop.lake).ok


def test_no_writer_gets_in_around_the_rename(shop, monkeypatch):
    opening = [sys.executable, "-c", f"import duckdb; duckdb.connect({str(shop.lake)!r})"]
    flush, errors = compaction._flush, []

    def trying(path):
        flush(path)
        errors.append(subprocess.run(opening, capture_output=True, text=True, check=False).stderr)

    monkeypatch.setattr(compaction, "_flush", trying)
    dr.compact(shop.lake)
    assert ["Could not set lock" in error for error in errors] == [True, True]


def test_a_file_that_this_process_has_open_is_refused(shop):
    hasty = dr.LakeConfig(shop.lake, lock_timeout=0.1)
    with duckdb.connect(str(shop.lake)) as connection:
        with pytest.raises(dr.LakeBusy):
            dr.compact(hasty)
        with pytest.raises(dr.ConfigError, match="Close it"):
            dr.compact(connection)
    with duckdb.connect() as connection:
        connection.execute(f"attach '{shop.lake}'")
        with pytest.raises(dr.LakeBusy):
            dr.compact(hasty)


def test_trino_says_what_it_keeps_instead():
    with pytest.raises(dr.ConfigError, match=r"no file to compact.*expire_snapshots"):
        dr.compact("trino://127.0.0.1/lake")


@pytest.mark.parametrize(
    ("version", "has_zstd"),
    [("v1.0.0+", False), ("v1.2.0+", True), ("v1.10.0+", True), ("", False)],
)
def test_storage_versions_are_compared_as_numbers(version, has_zstd):
    assert Database("shop", "shop.duckdb", False, "duckdb", version).has_zstd is has_zstd
