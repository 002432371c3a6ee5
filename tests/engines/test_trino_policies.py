"""Trino's access control, whose rules a copy would lose."""

import pytest

import dataraft_dbt as dr

pytestmark = pytest.mark.xdist_group("trino")


@pytest.mark.parametrize(
    ("table", "cause"), [("filtered", "has a row filter"), ("masked", "has a mask on id")]
)
def test_a_model_that_is_filtered_or_masked_is_refused(trino_warehouse, table, cause):
    lake = trino_warehouse
    lake.sql(f"create or replace table ready.{table} as select * from (values 1, 2) t(id)")
    assert sorted(lake.sql(f"select * from guarded.ready.{table}")) != [(1,), (2,)]
    lake.sql("drop table analytics.orders")
    lake.sql(f"create view analytics.orders as select * from guarded.ready.{table}")
    try:
        with pytest.raises(dr.PublicationRefused, match=f"reads ready.{table}, which {cause}"):
            lake.publish()
    finally:
        lake.sql("drop view analytics.orders")
        lake.put("select 1 as id")
    assert dr.list_assets(lake.lake) == []


def test_a_view_that_asks_who_reads_it_is_refused_also_beneath_another(trino_warehouse):
    lake, mine = trino_warehouse, "create or replace view ready.mine as select 1 as id where"
    lake.sql(f"{mine} 'current_user' <> ''")
    lake.sql("drop table analytics.orders")
    lake.sql("create view analytics.orders as select * from ready.mine")
    try:
        assert lake.publish().status == "published"
        lake.sql(f"{mine} current_user <> 'auditor'")
        with pytest.raises(dr.PublicationRefused, match=r"ready\.mine, which calls current_user"):
            lake.publish()
    finally:
        lake.sql("drop view analytics.orders")
        lake.sql("drop view ready.mine")
        lake.put("select 1 as id")


def test_a_model_with_grants_needs_a_waiver(trino_warehouse):
    lake = trino_warehouse
    lake.result.manifest.nodes["model.shop.orders"].config["grants"] = {"select": ["hr"]}
    with pytest.raises(dr.PublicationRefused, match="access control, and then waive `grants`"):
        lake.publish("select 1 as id")
    assert lake.publish(waive={"grants": "the rules cover it"}).status == "published"
