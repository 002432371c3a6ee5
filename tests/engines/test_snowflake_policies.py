"""Snowflake's policies and tags: on a model, beneath one, and on the views of its releases."""

import pytest
from support.interception import POSITIVE, crash_at

import dataraft_dbt as dr

pytestmark = pytest.mark.snowflake
TAGGED = "WITH TAG (UNKNOWN_TAG='#UNKNOWN_VALUE')"


@pytest.fixture
def lake(snowflake_warehouse):
    snowflake_warehouse.folded = ("orders", "customers", "payments")
    return snowflake_warehouse


def heading(lake, view):
    [(text,)] = lake.sql(f"select get_ddl('table', '{view}')")
    return " ".join(text.partition(" as ")[0].split())


def test_secure_and_tags_survive_a_publication_a_rollback_and_an_erasure(lake):
    first = lake.publish('select 1 as id, 5 as "a, b" union all select 2, 6')
    stable, release = (
        lake.name("published", "orders"),
        lake.name(first.record.view.schema, first.record.view.name),
    )
    for view in (stable, release):
        lake.sql(f"alter view {view} set secure")
        lake.sql(f"alter view {view} set tag tags.owner = 'hr'")
        lake.sql(f"""alter view {view} modify column "a, b" set tag tags.pii = 'yes'""")
    guarded = f'create or replace secure view V( ID, "a, b" {TAGGED} ) {TAGGED}'
    lake.publish('select 3 as id, 7 as "a, b"')
    assert (heading(lake, stable), lake.rows("published", "orders")) == (guarded, [(3, 7)])
    dr.rollback(lake.lake, "orders")
    dr.erase(lake.lake, ["orders"], where={"id": 1}, reason="asked", apply=True)
    for view in (stable, release):
        assert (heading(lake, view), lake.sql(f"select * from {view}")) == (guarded, [(2, 6)])
    assert dr.verify(lake.lake).problems == ()


def test_a_switch_that_would_drop_a_policy_is_refused_before_the_commit(lake):
    lake.publish("select 1 as id")
    current, stable = lake.publish("select 2 as id"), lake.name("published", "orders")
    lake.sql(f"alter view {stable} modify column id set masking policy hidden")
    stored = lake.stored()
    for change in (
        lambda: lake.publish("select 3 as id"),
        lambda: dr.publish_bundle(lake.lake, lake.result, ["orders", "customers"]),
        lambda: dr.rollback(lake.lake, "orders"),
        lambda: dr.erase(lake.lake, ["orders"], where={"id": 2}, reason="asked", apply=True),
    ):
        with pytest.raises(dr.LakeError, match=r"ORDERS has its own masking policy.*a tag"):
            change()
    assert dr.get_run(lake.lake, "orders").id == current.id
    assert (lake.rows("published", "orders"), lake.stored()) == ([(2,)], stored)
    assert "MASKING POLICY" in heading(lake, stable)


def test_a_tagged_column_must_keep_its_name_and_type(lake):
    lake.publish("select 1 as id, 5 as pay")
    lake.sql(f"alter view {lake.name('published', 'orders')} modify column pay set tag t.pii = ''")
    with pytest.raises(dr.LakeError, match=r"column PAY .* changes from"):
        lake.publish("select 2 as id, 5.5 as pay")
    with pytest.raises(dr.LakeError, match=r"column PAY .* goes"):
        lake.publish("select 2 as id, 5 as wage")
    lake.publish("select 2.5 as id, 6 as pay")
    assert lake.rows("published", "orders") == [(2.5, 6)]


def test_the_finisher_of_a_dead_writers_commit_keeps_the_safeguards_too(lake):
    lake.publish("select 1 as id", POSITIVE)
    crash_at(
        "snowflake", "create or replace view", lambda: lake.publish("select 2 as id", POSITIVE)
    )
    lake.sql(f"alter view {lake.name('published', 'orders')} set secure")
    dr.tag(lake.lake, "orders", "second")
    assert lake.rows("published", "orders") == [(2,)]
    assert "secure" in heading(lake, lake.name("published", "orders"))
