"""What Snowflake can't simply clone: a view without a past, RELY, and a clustered model."""

import pytest
from support.interception import before

import dataraft_dbt as dr

pytestmark = pytest.mark.snowflake


@pytest.fixture
def lake(snowflake_warehouse):
    snowflake_warehouse.folded = ("orders", "customers", "payments")
    return snowflake_warehouse


@pytest.fixture
def view_over_payments(lake):
    lake.put("select 7 as id", "payments").sql("drop table analytics.orders")
    lake.sql("create view analytics.orders as select * from analytics.payments")
    yield
    lake.sql("drop view analytics.orders")


def notes_of_a_bundle(lake):
    dr.publish_bundle(lake.lake, lake.result, ["orders", "customers"])
    runs = (dr.get_run(lake.lake, asset) for asset in ("orders", "customers"))
    return [sum("Time Travel" in note for note in run.provenance.warnings) for run in runs]


def test_a_view_without_a_past_is_copied_as_it_is_with_a_note(lake, view_over_payments):
    lake.sql("alter table analytics.payments set data_retention_time_in_days = 0")
    assert (notes_of_a_bundle(lake), lake.read()) == ([1, 0], [(7,)])


def test_a_view_whose_table_was_just_replaced_keeps_its_bundles_moment(lake, view_over_payments):
    def rebuild():
        lake.put("select 8 as id", "payments")

    with before("snowflake", "create or replace table", rebuild):
        assert (notes_of_a_bundle(lake), lake.read()) == ([0, 0], [(8,)])


def test_rely_never_reaches_a_candidate(lake):
    lake.put("select 1 as id union all select 1")
    lake.sql("alter table analytics.orders add primary key (id) rely")
    blocked = lake.publish(None, dr.Contract(key=["id"], extra_columns="allow"))
    kept = lake.name("_dataraft_store", blocked.record.parts[0].table)
    [(definition,)] = lake.sql(f"select get_ddl('table', '{kept}')")
    assert blocked.status == "blocked" and "rely" not in definition


@pytest.mark.parametrize("key", ['(abs(id % 2), "a) b")', 'LINEAR(abs(id % 2), "a) b")'])
def test_the_permanent_copy_is_sorted_by_the_clustering_key(lake, key):
    lake.put("""select * from (values (1, 2), (2, 2), (3, 1), (4, 1)) as t(id, "a) b")""")
    lake.sql(f"alter table analytics.orders cluster by {key}")
    part = lake.name("_dataraft_store", lake.publish().record.parts[0].table)
    assert lake.sql(f"select id from {part}") == [(4,), (2,), (3,), (1,)]
