"""Unity Catalog's policies and grants, as the front in `support/databricks_front/` answers."""

import pytest
from support.interception import before

import dataraft_dbt as dr
from dataraft_dbt.engines.databricks.connection import ways_to_log_in

POLICY = "create policy hide on {} column mask f to `account users` for tables"
SCHEMA = "built_by_databricks"
ORDERS = f"{SCHEMA}.orders"


@pytest.fixture
def house(databricks_warehouse):
    databricks_warehouse.sql(f"drop table if exists {ORDERS}")
    return databricks_warehouse.put("select 1 as id")


@pytest.mark.parametrize(
    ("guarding", "undoing", "said"),
    [
        (f"alter table {ORDERS} set row filter f on (id)", f"drop table {ORDERS}", "a row filter"),
        (f"alter table {ORDERS} alter column id set mask f", f"drop table {ORDERS}", "mask on id"),
        (POLICY.format(f"schema {SCHEMA}"), f"drop policy hide on schema {SCHEMA}", "policy hide"),
    ],
)
def test_a_guarded_table_is_refused_also_beneath_a_view(house, guarding, undoing, said):
    house.sql(f"drop table {SCHEMA}.customers")
    house.sql(f"create view {SCHEMA}.customers as select 1 as id from (select 1), {ORDERS}")
    house.sql(guarding)
    try:
        for model in ("orders", "customers"):
            with pytest.raises(dr.PublicationRefused, match=said) as refusal:
                house.publish(model=model)
            assert refusal.value.reason == "access_policy"
    finally:
        house.sql(f"drop view {SCHEMA}.customers")
        house.sql(undoing)
        house.put("select 1 as id", "customers").put("select 1 as id")


def test_a_catalogs_policy_refuses_only_a_table_with_tags(house):
    house.sql(POLICY.format("catalog spark_catalog"))
    try:
        assert house.publish().status == "published"
        house.sql(f"alter table {ORDERS} alter column id set tags ('pii' = 'yes')")
        with pytest.raises(dr.PublicationRefused, match="under the policy hide"):
            house.publish()
    finally:
        house.sql("drop policy hide on catalog spark_catalog")
        house.sql(f"drop table {ORDERS}")
        house.put("select 1 as id")


def test_a_release_that_an_unwanted_role_would_inherit_is_not_made(house):
    house.publish()
    published = house.name("published", "x").partition(".")[0]
    house.sql(f"grant use schema, select on schema {published} to analysts")
    config = house.result.manifest.nodes["model.shop.orders"].config
    config["grants"] = {"select": ["auditors"]}
    with pytest.raises(dr.LakeError, match="analysts would read a release"):
        house.publish("select 2 as id")
    assert house.sql_as("analyst", house.name("published", "orders")) == [(1,)]

    config["grants"] = {"select": ["auditors", "analysts"]}
    house.publish()
    assert house.sql_as("auditor", house.name("published", "orders")) == [(2,)]
    assert house.sql_as("auditor", house.name("_dataraft", "current_releases"), "asset")


def test_the_store_is_not_opened_to_one_who_would_read_all_of_it(house):
    house.sql("grant select on catalog spark_catalog to `account users`")
    try:
        house.lake = house.config(grants=["analysts"])
        with pytest.raises(dr.LakeError, match="would read blocked rows"):
            house.publish()
    finally:
        house.sql("revoke select on catalog spark_catalog from `account users`")


def test_a_group_that_has_been_dropped_stops_no_change_and_a_misspelt_one_does(house):
    config = house.result.manifest.nodes["model.shop.orders"].config
    house.sql(f"create group `interns, {house.namespace}`")
    config["grants"] = {"select": ["auditors", f"interns, {house.namespace}"]}
    house.publish()
    house.sql(f"drop group `interns, {house.namespace}`")
    assert house.publish("select 2 as id").problems == []
    assert house.sql_as("auditor", house.name("published", "orders")) == [(2,)]
    config["grants"] = {"select": ["misspelt"]}
    with pytest.raises(dr.LakeError, match="misspelt"):
        house.publish()


def test_a_table_that_is_made_again_under_its_copy_is_not_mixed_into_a_bundle(house):
    """The new table's first version has the old one's number."""
    house.put("select 1 as id", "customers")

    def rebuild():
        house.sql(f"drop table {ORDERS}")
        house.put("select 2 as id").put("select 2 as id", "customers")

    with before("databricks", "create table", rebuild):
        dr.publish_bundle(house.lake, house.result, ["orders", "customers"])
    assert house.read() == house.read("customers") == [(2,)]


def test_a_result_may_repeat_a_columns_name(house):
    with dr.Lake(house.lake) as lake:
        assert lake.engine.rows("select id, id from range(2) order by 1") == [(0, 0), (1, 1)]


def test_the_ledger_gets_the_properties_that_a_commit_rests_on(house):
    house.publish()
    found = dict(house.sql(f"show tblproperties {house.name('_dataraft', 'entries')}"))
    assert found["delta.isolationLevel"] == "Serializable"
    assert found["delta.enableDeletionVectors"] == "false"


def test_doctor_names_a_missing_privilege_and_a_wrong_token_is_not_shown(house):
    [access, *_] = dr.doctor(house.url_of("analyst")).promises
    assert access.privilege == "CREATE SCHEMA ON CATALOG spark_catalog"
    with pytest.raises(dr.LakeError, match="Can't reach databricks://") as error:
        dr.list_assets(house.url_of("hunter2"))
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize(
    ("settings", "way"),
    [
        ({"auth_type": "oauth"}, "external-browser"),
        ({"auth_type": "oauth", "client_id": "a", "client_secret": "b"}, "oauth-m2m"),
        ({"azure_client_id": "a", "azure_client_secret": "b"}, "azure-client-secret"),
        ({"auth_type": "file-oidc", "client_id": "a"}, "file-oidc"),
    ],
)
def test_the_way_to_log_in_is_always_named(settings, way):
    assert ways_to_log_in(settings)[0]["auth_type"] == way


@pytest.mark.parametrize(
    ("rest", "said"),
    [
        ("/hive_metastore?http_path=/x", "needs Unity Catalog"),
        ("/main", "needs a `host` and an `http_path`"),
        ("/main?http_path=/x", "needs a `token`"),
    ],
)
def test_an_incomplete_url_says_what_it_lacks(rest, said):
    with pytest.raises(dr.ConfigError, match=said):
        dr.list_assets(f"databricks://127.0.0.1:1{rest}")
