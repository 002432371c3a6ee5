"""A DuckDB release outlives users' types and macros, a copy of the file, and an export."""

import shutil

import duckdb
import pytest
from support.warehouse import rows_of

import dataraft_dbt as dr
from dataraft_dbt.store import sharing

OBJECTS = """
create schema kinds; create type kinds.mood as enum ('calm', 'glad');
create type cents as decimal(9, 2); create type kinds.place as struct(zip int, mood kinds.mood);
create macro twice(x) as 2 * x; create sequence numbers"""
MODEL = """
create or replace table orders (
  id int default nextval('numbers') check (twice(id) > 0), mood kinds.mood, price cents,
  prices cents[], place kinds.place, s varchar, day int);
insert into orders select i, 'calm', i / 2, [1.5], {{zip: i, mood: 'glad'}},
  ['', null, 'NULL', 'a"b'][1 + i % 4], {day} from range({day}, 200 + {day}) as t(i)"""
DROP = """
drop table orders; drop type kinds.place cascade; drop type kinds.mood cascade;
drop type cents cascade; drop macro twice; drop sequence numbers; drop schema kinds cascade"""


def contents(lake, runs):
    return [repr(rows_of(dr.source_release(lake, "orders", run.id))) for run in runs]


@pytest.mark.parametrize("backup", ["copy", "export"])
@pytest.mark.parametrize("afterwards", ["drop table orders", DROP], ids=["model", "types"])
def test_a_backup_restores_whole(shop, tmp_path, monkeypatch, backup, afterwards):
    monkeypatch.setattr(sharing, "MIN_ROWS", 1)
    shop.sql(OBJECTS)
    runs = []
    for day in (1, 2):
        shop.sql(MODEL.format(day=day))
        runs.append(shop.publish())
    # An export lists views by name, so one that reads ours must come after `published`.
    shop.sql("create schema reports; create view reports.board as from published.orders")
    dr.erase(shop.lake, "orders", where={"id": 9}, reason="asked", apply=True)
    before = contents(shop.lake, runs)
    shop.sql(afterwards)
    assert (contents(shop.lake, runs), dr.verify(shop.lake).problems) == (before, ())

    restored = tmp_path / "restored.duckdb"
    if backup == "copy":
        shutil.copy(shop.lake, restored)
    else:
        shop.sql(f"export database '{tmp_path}/export' (format parquet)")
        with duckdb.connect(str(restored)) as connection:
            connection.execute(f"import database '{tmp_path}/export'")
    assert (contents(restored, runs), dr.verify(restored).problems) == (before, ())
    with duckdb.connect(str(restored)) as connection:
        assert connection.execute("select count(*) from reports.board").fetchall() == [(199,)]
