"""Snowflake's policies and tags: on a model, beneath one, and on the views of its releases."""

import re

import pytest
from support.interception import POSITIVE, crash_at

import dataraft_dbt as dr

pytestmark = pytest.mark.snowflake
KINDS = ("masking", "row access", "projection", "aggregation", "join")
TAGGED = "WITH TAG (UNKNOWN_TAG='#UNKNOWN_VALUE')"


@pytest.fixture
def lake(snowflake_warehouse):
    snowflake_warehouse.folded = ("orders", "customers", "payments")
    yield snowflake_warehouse.put("select 1 as id").put("select 1 as id", "customers")
    snowflake_warehouse.sql("forget the governance")


@pytest.fixture
def as_view(lake):
    """Makes the model `orders` a view of a query."""

    def make(query):
        lake.sql("drop table analytics.orders")
        lake.sql(f"create view analytics.orders as {query}")

    yield make
    lake.sql("drop view analytics.orders")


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


def let_see(lake, kinds=KINDS):
    for kind in kinds:
        lake.sql(f"grant apply {kind} policy on account to role publisher")


def refused(lake, words, model="orders"):
    with pytest.raises(dr.PublicationRefused, match=words) as raised:
        lake.publish(model=model)
    assert raised.value.reason == "access_policy"
    assert dr.list_assets(lake.lake) == [] and lake.stored() == []


@pytest.mark.parametrize(
    "clause",
    [
        "modify column id set masking policy p",
        "modify column id set projection policy p",
        "add row access policy p on (id)",
        "set aggregation policy p",
        "set join policy p",
        "add privacy policy p",
    ],
)
def test_a_policy_is_refused_on_a_model_and_on_what_its_view_reads(lake, as_view, clause):
    [kind] = re.findall("(?:add|set) (.*) policy", clause)
    lake.sql("create or replace view analytics.between_them as select * from analytics.customers")
    as_view("select * from analytics.between_them")
    lake.sql(f"alter table analytics.customers {clause}")
    refused(lake, f"CUSTOMERS has an? {kind} policy", "customers")
    refused(lake, f"ORDERS reads .*CUSTOMERS, which has an? {kind} policy")


@pytest.mark.parametrize(
    "place",
    [
        "table analytics.orders modify column id",
        "table analytics.orders",
        "schema analytics",
        "database shop",
    ],
)
def test_a_tag_passes_only_once_it_is_known_to_carry_no_policy(lake, place):
    lake.sql(f"alter {place} set tag gov.tags.pii = 'yes'")
    refused(lake, r"Can't tell .* GOV\.TAGS\.PII may carry one.*Grant APPLY MASKING POLICY, ")
    let_see(lake)
    first = lake.publish()
    lake.sql("alter tag gov.tags.pii set masking policy hidden")
    with pytest.raises(
        dr.PublicationRefused, match=r"the masking policy of the tag GOV\.TAGS\.PII"
    ):
        lake.publish()
    assert dr.get_run(lake.lake, "orders").id == first.id


@pytest.mark.parametrize("kind", KINDS)
def test_a_tags_policy_is_refused_at_once_whether_or_not_the_role_sees_it(lake, as_view, kind):
    as_view("select * from analytics.customers")
    lake.sql("alter table analytics.customers set tag gov.tags.pii = 'yes'")
    lake.sql(f"alter tag gov.tags.pii set {kind} policy mine")
    let_see(lake, set(KINDS) - {kind})
    refused(lake, f"Can't tell .* Grant APPLY {kind.upper()} POLICY on the account")
    let_see(lake)
    refused(lake, f"ORDERS reads .*CUSTOMERS, which has the {kind} policy of the tag")


def test_a_tag_whose_policies_cant_be_listed_is_refused(lake):
    let_see(lake)
    lake.sql("alter table analytics.orders set tag gov.tags.pii = 'yes'")
    lake.sql("revoke usage on database gov from role publisher")
    refused(lake, "Can't tell .*GOV.* Grant the role USAGE")


def test_a_policy_that_would_reach_the_copy_is_refused(lake):
    let_see(lake)
    lake.sql(f"alter schema {lake.namespace}__dataraft_store set tag gov.tags.region = 'eu'")
    lake.sql("alter tag gov.tags.region set row access policy mine")
    refused(lake, "_STORE has the row access policy of the tag")


@pytest.mark.parametrize("function", ["current_role", "current_user"])
def test_a_view_that_asks_who_reads_it_is_refused_also_beneath_another(lake, as_view, function):
    mine = f"select * from analytics.customers where {function}() <> 'AUDITOR'"
    lake.sql(f"create or replace view analytics.between_them as {mine}")
    as_view("select * from analytics.between_them")
    refused(lake, rf"ORDERS reads .*BETWEEN_THEM, which calls {function}\(\)")
    lake.sql(f"create or replace view analytics.orders as {mine}")
    refused(lake, rf"ORDERS calls {function}\(\)")


def test_a_system_tag_or_a_word_in_a_text_takes_no_privilege(lake, as_view):
    lake.sql("alter table analytics.customers set tag snowflake.core.privacy_category = 'x'")
    text = "'with tag (a = b) current_role()'"
    as_view(f'select id as "masking policy", {text} as t from analytics.customers')
    with lake.server.recording() as sent:
        assert lake.publish().status == "published"
    assert not [one for one in sent if "policy_references" in one["text"]]


def test_a_view_over_a_share_is_traced_through_its_text_and_its_plan(lake, as_view):
    lake.server.connect(database="vendor", schema="sales").close()
    lake.sql("create or replace table vendor.sales.raw as select 1 as id")
    lake.sql("create or replace secure view vendor.sales.rates as select * from vendor.sales.raw")
    lake.sql("let database vendor be a share")
    middle = "create or replace view analytics.between_them as select * from analytics.customers"
    lake.sql(middle)
    as_view(
        "with rates as (select * from vendor.sales.rates) "
        "select id from rates union all select id from analytics.between_them"
    )
    lake.sql("alter view analytics.between_them modify column id set masking policy hidden")
    refused(lake, "reads .*BETWEEN_THEM, which has an? masking policy")
    lake.sql(middle)
    assert lake.publish().status == "published" and lake.read() == [(1,), (1,)]
    lake.sql("alter table vendor.sales.raw add row access policy theirs on (id)")
    with pytest.raises(dr.PublicationRefused, match="has a row access policy on RAW"):
        lake.publish()
