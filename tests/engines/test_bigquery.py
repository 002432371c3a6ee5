"""What is BigQuery's own: snapshots, expiry, streaming, partitions, policies, readers and cost."""

import datetime as dt
import json
import re
import signal
import threading
import time
from decimal import Decimal

import pytest
from support.bigquery import VIEWER, principal
from support.interception import POSITIVE, at_step, before, intercepted
from support.running_project import RunningProject

import dataraft_dbt as dr
from dataraft_dbt.engines.errors import QueryError
from dataraft_dbt.engines.lookup import dialect_of
from dataraft_dbt.engines.mover import mover_of
from dataraft_dbt.engines.relations import Relation
from dataraft_dbt.sql.types import Field, declared_types

pytestmark = pytest.mark.bigquery
ANY = dr.Contract(columns={"id": dr.Column(min=1)}, extra_columns="allow")
DAYS = "select 1 as id, date '2025-03-01' as day union all select 2, null"


@pytest.fixture
def house(bigquery_warehouse):
    return bigquery_warehouse


def part_of(house, run):
    [part] = run.record.parts
    return house.server.client().get_table(f"{run.record.snapshot.store}.{part.table}")


def as_view(house, model, query):
    house.server.sql(f"drop table analytics.{model}; create view analytics.{model} as {query}")


def test_a_release_of_a_table_or_of_a_view_is_a_snapshot_that_takes_no_write(house):
    from google.api_core.exceptions import BadRequest

    as_view(house, "customers", "select id + 1 as id from analytics.orders")
    with house.server.recording() as jobs:
        runs = dr.publish_bundle(house.lake, house.result, ["orders", "customers"]).runs
    copies = [job["sql"] for job in jobs if re.search("candidate.* as select", job["sql"])]
    assert ["customers" in sql for sql in copies] == [True]
    for run in runs.values():
        part = part_of(house, run)
        assert (part.table_type, run.record.provenance.warnings) == ("SNAPSHOT", ())
        with pytest.raises(BadRequest, match="snapshot"):
            house.server.sql(f"delete from `{part.reference}` where true")
    house.put("select 7 as id")
    assert (house.read(), house.read("customers")) == ([(1,)], [(2,)])


def test_a_view_whose_table_changes_meanwhile_is_copied_again_with_its_bundle(house):
    as_view(house, "customers", "select id from analytics.orders")
    add = "insert into analytics.orders values (2)"
    with before("bigquery", "create table", lambda: house.server.sql(add)):
        runs = dr.publish_bundle(house.lake, house.result, ["orders", "customers"]).runs
    assert [(run.rows, run.record.provenance.warnings) for run in runs.values()] == [(2, ())] * 2


def test_a_table_that_is_newer_than_the_chosen_moment_is_frozen_at_a_later_one(house):
    rebuild = "drop table analytics.orders; create table analytics.orders as select 2 as id"
    with before("bigquery", "create table", lambda: house.server.sql(rebuild)):
        house.publish()
    assert (house.read(), house.stored()) == ([(2,)], ["part", "shown"])


@pytest.mark.parametrize("is_shown", [True, False])
def test_rows_in_the_streaming_buffer_are_released(house, monkeypatch, is_shown):
    assert house.server.client().insert_rows_json("analytics.orders", [{"id": 2}]) == []
    if not is_shown:
        monkeypatch.setattr("dataraft_dbt.engines.bigquery.freezer._UNFIT_TO_CLONE", ())
    assert house.publish().rows == 2
    assert house.rows("published", "orders") == [(1,), (2,)]


def test_a_table_with_a_constraint_is_copied_without_it(house):
    house.server.sql("alter table analytics.orders add primary key (id) not enforced")
    assert part_of(house, house.publish()).table_constraints is None


def test_a_partitioned_model_keeps_its_partitions_but_no_expiry_or_required_filter(house):
    house.server.sql(
        "drop table analytics.orders; create table analytics.orders partition by day cluster by id "
        "options (require_partition_filter = true, partition_expiration_days = 9000, "
        f"expiration_timestamp = timestamp '2999-01-01') as {DAYS}"
    )
    assert dr.check(house.lake, house.result, "orders", ANY).quality == "passed"
    parts = [part_of(house, house.publish(None, ANY))]
    assert house.rows("published", "orders") == [(1, dt.date(2025, 3, 1)), (2, None)]
    erased = dr.erase(house.lake, where={"id": 2}, reason="request", apply=True)
    assert "analytics.orders" in str(erased)
    [release] = dr.source_release(house.lake, "orders").record.release_view.snapshot.parts
    parts.append(house.server.client().get_table(f"{parts[0].dataset_id}.{release.table}"))
    for part in parts:
        assert (part.time_partitioning.field, part.clustering_fields) == ("day", ["id"])
        limits = part.expires, part.time_partitioning.expiration_ms, part.require_partition_filter
        assert (part.table_type, any(limits)) == ("SNAPSHOT", False)
    assert dr.verify(house.lake).problems == ()


def test_no_default_expiry_deletes_a_release_or_its_views(house):
    expiring = "options (default_table_expiration_days = 1)"
    house.server.sql(f"create schema {house.namespace}_published {expiring}")
    house.publish()
    assert house.server.client().get_table(f"{house.namespace}_published.orders").expires is None
    house.server.sql(f"alter schema {house.namespace}__dataraft_store set {expiring}")
    with pytest.raises(dr.LakeError, match="has a default expiry") as refusal:
        house.publish("select 2 as id")
    assert house.rows("published", "orders") == [(1,)]
    house.server.sql(str(refusal.value).partition("Run: ")[2])
    assert part_of(house, house.publish()).expires is None


def test_our_datasets_are_not_hidden_and_lie_where_the_model_does(house):
    client = house.server.client()
    client.delete_dataset("analytics", delete_contents=True)
    try:
        house.server.sql("create schema analytics options (location = 'EU')")
        house.put("select 1 as id")
        lake = house.server.url.replace("location=US&", "")
        dr.publish(dr.LakeConfig(lake), house.result, "orders")
        found = {
            one.dataset_id: client.get_dataset(one.reference).location
            for one in client.list_datasets()
        }
    finally:
        client.delete_dataset("analytics", delete_contents=True)
        client.create_dataset("analytics")
    names = ["analytics", "dataraft", "dataraft_store", "products", "published"]
    assert found == dict.fromkeys(names, "EU")


def test_erasure_in_a_namespace_knows_of_the_lake_without_one(house):
    from dataraft_dbt.lake.namespaces import other_namespaces

    dr.publish(dr.LakeConfig(house.server.url), house.result, "orders")
    with dr.Lake(house.lake) as lake:
        assert other_namespaces(lake) == {None: True}
    with pytest.raises(dr.ConfigError, match="can't have a dataset 'pr-1_"):
        dr.Lake(house.server.url, namespace="pr-1")


def guard_rows(house):
    house.server.sql(
        "create row access policy few on analytics.orders "
        f"grant to ('{principal('owner')}') filter using (id = 1)"
    )


def guard_a_member(house):
    house.put("select 1 as id, {'mail': 'a'} as person")
    table = house.server.client().get_table("analytics.orders")
    schema = [column.to_api_repr() for column in table.schema]
    tag = "projects/shop/locations/us/taxonomies/1/policyTags/2"
    schema[1]["fields"][0]["policyTags"] = {"names": [tag]}
    table.schema = schema
    house.server.client().update_table(table, ["schema"])


@pytest.mark.parametrize(
    ("guard", "words"),
    [(guard_rows, "has a row access policy"), (guard_a_member, "policy on person.mail")],
)
def test_a_model_that_a_policy_guards_is_refused_and_so_is_a_view_of_it(house, guard, words):
    guard(house)
    as_view(house, "customers", "select id from analytics.orders")
    for model, subject in [("orders", "analytics.orders"), ("customers", "reads shop.analytics")]:
        with pytest.raises(dr.PublicationRefused, match=f"{subject}.*{words}") as refusal:
            house.publish(model=model)
        assert refusal.value.reason == "access_policy"
    assert house.sql_as("owner", house.name("published", "orders")) is None


def test_a_view_that_asks_who_reads_it_is_refused_also_beneath_another(house):
    as_view(house, "payments", "select id from analytics.orders where session_user() <> ''")
    as_view(house, "customers", "select p.id from analytics.payments as p")
    with pytest.raises(dr.PublicationRefused, match=r"payments, which calls session_user\(\)"):
        house.publish(model="customers")


def test_a_text_or_a_comment_that_names_the_reader_is_no_call(house):
    as_view(house, "customers", "select 'session_user()' as note /* not session_user() */, 1 as id")
    assert house.publish(model="customers").status == "published"


def test_a_dataset_that_an_adoption_makes_has_the_readers_of_the_old_one_and_no_others(house):
    client, old, new = house.server.client(), f"{house.namespace}_a", f"{house.namespace}_b"
    with dr.Lake(house.lake) as lake:
        lake.engine.create_schemas([old])
        entries = lake.engine.catalog.dataset(old)["access"]
        entries.append({"role": "READER", "userByEmail": principal("auditor").partition(":")[2]})
        lake.engine.session.api("PATCH", client.get_dataset(old).path, {"access": entries})
        mover_of(lake.engine, lake.store.schema).create_schema(new, Relation(old, "orders"))
        assert lake.engine.catalog.dataset(new)["access"] == entries


def test_a_table_that_cant_be_cloned_once_more_is_copied(house):
    def refusing(sql, run):
        if sql.startswith("create table") and " clone " in sql:
            raise QueryError("too many clones")
        return run()

    with intercepted("bigquery", refusing):
        assert house.publish().rows == 1


def test_a_model_at_the_end_of_a_chain_of_clones_is_copied(house):
    def is_cloned_after(*statements):
        for statement in statements:
            house.server.sql(statement)
        with house.server.recording() as jobs:
            assert house.publish().rows == 1
        return any(re.search("create table .*candidate.* clone ", job["sql"]) for job in jobs)

    drop, clone = "drop table analytics.orders", "create table analytics.{} clone analytics.{}"
    assert is_cloned_after(drop, clone.format("orders", "customers"))
    links = clone.format("payments", "customers"), clone.format("orders", "payments")
    assert not is_cloned_after(drop, "drop table analytics.payments", *links)


def test_a_copy_of_more_partitions_than_a_job_may_write_is_only_clustered(house):
    house.server.sql(
        "drop table analytics.orders; "
        f"create table analytics.orders partition by day cluster by id as {DAYS}; "
        "alter table analytics.orders add primary key (id) not enforced"
    )
    too_many = "Too many partitions produced by query, allowed 4000, query produces at least 4001"
    house.server.fail(" partition by ", "resourcesExceeded", too_many)
    part = part_of(house, house.publish(None, ANY))
    assert (part.time_partitioning, part.clustering_fields, part.num_rows) == (None, ["id"], 2)


def test_a_copy_has_the_models_key_and_is_not_shared_once_that_changes(house):
    """The emulator encrypts nothing and forgets the option, so each new table is told its key."""
    client, ring = house.server.client(), "projects/shop/locations/us/keyRings/ring/cryptoKeys"

    def encrypt(name, key):
        table = client.get_table(name)
        table._properties["encryptionConfiguration"] = {"kmsKeyName": key}
        client.update_table(table, ["encryption_configuration"])

    def remembering(sql, run):
        rows = run()
        if made := re.match(r"create (?:snapshot )?table (\S+) (.*)", sql):
            name, rest = made[1].replace("`", ""), made[2].replace("`", "")
            if key := re.match(r"options \(kms_key_name = '(.*?)'", rest):
                encrypt(name, key[1])
            elif rest.startswith("clone"):
                source = client.get_table(rest.split()[1]).encryption_configuration
                encrypt(name, source.kms_key_name)
        return rows

    def part_under(key):
        encrypt("analytics.orders", f"{ring}/{key}")
        with intercepted("bigquery", remembering):
            return part_of(house, house.publish())

    house.server.sql("alter table analytics.orders add primary key (id) not enforced")
    parts = list(map(part_under, ["old/cryptoKeyVersions/1", "old/cryptoKeyVersions/2", "new"]))
    keys = [part.encryption_configuration.kms_key_name for part in parts]
    assert keys == [f"{ring}/old", f"{ring}/old", f"{ring}/new"]
    assert parts[0].table_id == parts[1].table_id


def test_samples_that_are_too_long_for_one_statement_stop_no_release(house, caplog):
    def warning_of(checks):
        rules = [f"{{name: r{n}, check: 'note is null', severity: warn}}" for n in range(checks)]
        return house.contract(f"{{columns: {{note: {{}}}}, rules: [{', '.join(rules)}]}}")

    # JSON spells each of these characters with six, so a check's sample has 28,000.
    contracts = {"orders": warning_of(20), "customers": warning_of(20), "payments": warning_of(40)}
    for model in contracts:
        house.put("select repeat(chr(1), 200) as note from range(20)", model)
    runs = dr.publish_bundle(house.lake, house.result, contracts).runs
    assert [len(dr.get_run(house.lake, model).samples()) for model in contracts] == [20, 20, 0]
    assert {run.status for run in runs.values()} == {"published"}
    assert "samples are too long" in caplog.text


def test_a_failed_poll_is_not_taken_for_the_jobs_outcome(house, monkeypatch):
    from google.api_core.exceptions import Forbidden
    from google.cloud.bigquery import QueryJob

    result, failures = QueryJob.result, [Forbidden("a poll", [{"reason": "rateLimitExceeded"}])]

    def polling(job, **options):
        if failures:
            raise failures.pop()
        return result(job, **options)

    with dr.Lake(house.lake) as lake:
        monkeypatch.setattr(QueryJob, "result", polling)
        lake.engine.rows("insert into analytics.orders values (2)")
        assert lake.engine.rows("select count(*) from analytics.orders") == [(2,)]


def test_a_model_whose_policies_cant_be_listed_is_refused(house):
    house.lake = house.config(house.url_of("auditor"))
    with (
        house.server.project_role("auditor", "roles/bigquery.dataEditor"),
        pytest.raises(dr.PublicationRefused, match=r"lacks bigquery\.rowAccessPolicies\.list"),
    ):
        house.publish()


def test_a_reader_has_only_the_views_and_keeps_them_over_a_switch(house):
    house.lake = house.config(grants=["analyst"])
    house.publish()
    client, name = house.server.client(), f"{house.namespace}_published.orders"
    view = client.get_table(name)
    view.labels = {"team": "sales"}
    client.update_table(view, ["labels"])
    run = house.publish("select 2 as id")
    assert client.get_table(name).labels == {"team": "sales"}
    assert house.sql_as("analyst", house.name("published", "orders")) == [(2,)]
    part = house.name("_dataraft_store", part_of(house, run).table_id)
    assert house.sql_as("analyst", part) is None
    source = dr.source_release(house.config(house.url_of("analyst")), "orders")
    assert source.to_arrow().to_pylist() == [{"id": 2}]


def test_a_groups_members_read_what_is_granted_to_it_and_no_more(house):
    nodes = house.result.manifest.nodes
    for model, group in [("orders", "analysts"), ("customers", "auditors")]:
        nodes[f"model.shop.{model}"].config["grants"] = {VIEWER: [f"group:{group}@example.com"]}
        house.publish(model=model)
    analyst = house.config(house.url_of("analyst"))
    assert [one.asset for one in dr.list_assets(analyst)] == ["orders"]
    assert dr.source_release(analyst, "orders").to_arrow().num_rows == 1
    with pytest.raises(dr.LakeError, match="may not read customers"):
        dr.source_release(analyst, "customers")


def test_a_principal_that_is_deleted_stops_no_change_and_a_wrong_one_does(house):
    house.lake = house.config(grants=["analyst", "intern"])
    house.publish()
    house.server.delete_principal("intern")
    assert house.publish("select 2 as id").problems == []
    house.lake = house.config(grants=["analyst", "misspelt"])
    with pytest.raises(dr.LakeError, match="misspelt"):
        house.publish("select 3 as id")
    assert house.sql_as("analyst", house.name("published", "orders")) == [(2,)]
    with pytest.raises(dr.ConfigError, match="'analyst' in `grants` is no principal"):
        dr.publish(dr.LakeConfig(house.server.url, grants=["analyst"]), house.result, "orders")


def test_doctors_look_at_a_grant_notices_a_lost_authorization(house):
    house.lake, client = house.config(grants=["analyst"]), house.server.client()
    store = client.get_dataset(house.publish().record.snapshot.store)
    with dr.Lake(house.lake) as lake:
        view, may_read = lake.store.default_view("orders"), lake.engine.grants.may_read
        assert [may_read(principal(role), view) for role in ("analyst", "auditor")] == [True, False]
        store.access_entries = [entry for entry in store.access_entries if entry.role]
        client.update_dataset(store, ["access_entries"])
        assert not may_read(principal("analyst"), view)
    assert house.sql_as("analyst", house.name("published", "orders")) is None


def test_each_job_has_our_label_and_the_note_adds_up_their_bytes(house):
    house.lake = house.config(f"{house.server.url}&maximum_bytes_billed=1000000000")
    house.publish(model="customers")
    with house.server.recording() as jobs:
        run = house.publish(None, POSITIVE)
    assert {json.dumps(job["labels"]) for job in jobs} == {'{"dataraft": "true"}'}
    billed = sum(job["bytes_billed"] for job in jobs)
    assert billed and f"note: BigQuery billed {billed:,} bytes" in str(run)


def test_the_limit_on_bytes_in_dbts_profile_stops_a_publication(house):
    house.publish()
    output = house.server.output(house.schema, maximum_bytes_billed=1)
    profile = {"shop": {"target": "prod", "outputs": {"prod": output}}}
    house.project.write({"profiles.yml": json.dumps(profile)})
    house.put("select 2 as id")
    for lake in (None, house.lake):
        with pytest.raises(dr.LakeError, match="Raise `maximum_bytes_billed`"):
            dr.publish(lake, house.result, "orders", POSITIVE)
    assert house.rows("published", "orders") == [(1,)]


def test_a_rate_limit_is_waited_out_and_a_quota_is_named(house):
    too_many = "Exceeded rate limits: too many table update operations for this table."
    house.server.fail("create snapshot", "rateLimitExceeded", too_many, times=2)
    house.server.fail("begin transaction", "rateLimitExceeded", too_many)
    assert house.publish().problems == []
    house.server.fail(" clone ", "quotaExceeded", "Quota exceeded: Your table exceeded quota.")
    with pytest.raises(dr.LakeError, match=r"exceeded quota\. Wait until the quota is renewed"):
        house.publish("select 2 as id")
    assert house.read() == [(1,)]


def test_a_commit_that_is_reported_as_failed_but_landed_counts_once(house):
    house.publish()
    house.server.fail("begin transaction", "backendError", "An error occurred.", after=True)
    run = house.publish("select 2 as id")
    assert [step.run for step in dr.history(house.lake, "orders")].count(run.id) == 1
    assert house.rows("published", "orders") == [(2,)]


def test_ctrl_c_cancels_the_running_job(house):
    def interrupt():
        while not house.server.stall("sha256"):
            time.sleep(0.05)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    house.server.stall("sha256")
    watcher = threading.Thread(target=interrupt, daemon=True)
    try:
        with pytest.raises(KeyboardInterrupt), at_step("Checking", watcher.start):
            house.publish(None, POSITIVE)
        deadline = time.monotonic() + 10
        while house.server.stall("sha256"):
            assert time.monotonic() < deadline, "the job still runs"
    finally:
        house.server.stall()
    assert house.stored() == []


def test_only_the_very_same_rows_share_a_snapshot(house):
    def table(value):
        return part_of(house, house.put_as_written(f"select {value} as v").publish()).table_id

    zeros = [table(f"cast('{zero}' as float64)") for zero in ("0", "0", "-0")]
    assert zeros[0] == zeros[1] != zeros[2]
    assert table("json '1'") != table("json '1'")  # whose digest takes JSON's null for NULL


def test_bigquerys_own_types_are_read_and_restored(house, tmp_path):
    house.put_as_written(
        "select numeric '1.5' as n, bignumeric '1.000000000000000001' as wide, b'\\xff' as raw, "
        """json '{"a":[1,null]}' as doc, [struct(date '2025-03-01' as day)] as days"""
    )
    house.publish()
    dr.mirror(house.lake, tmp_path / "mirror")
    for name in ("published", "products", "_dataraft", "_dataraft_store"):
        house.server.sql(f"drop schema {house.namespace}_{name} cascade")
    dr.restore(house.lake, tmp_path / "mirror")
    numbers = Decimal("1.5"), Decimal("1.000000000000000001")
    assert house.read() == [(*numbers, b"\xff", '{"a":[1,null]}', [{"day": dt.date(2025, 3, 1)}])]
    assert dr.verify(house.lake).problems == ()


def test_a_contract_in_bigquerys_dialect_runs_as_written(house):
    contract = """
    dialect: bigquery
    columns: {id: {type: integer}}
    rules:
      - {name: odd, check: "safe_divide(id, 2) <> div(id, 2)"}
      - {name: once, query: "select id from {{ this }} qualify count(*) over (partition by id) > 1"}
    """
    assert house.failures("(values (1), (2), (3), (3)) t(id)", contract) == {"odd": 1, "once": 2}


def test_a_column_that_is_named_like_an_alias_of_ours_is_still_the_column(house):
    names = ["k", "t", "g", "d", "f", "q", "n", "u", "v"]
    columns = {name: dr.Column(unique=True) for name in names}
    row = f"({', '.join('1' * len(names))})"
    run = house.publish(
        f"(values {row}, {row}) t({', '.join(names)})", dr.Contract(columns=columns)
    )
    assert {check.failed_rows for check in run.quality.failures} == {2}
    assert {cell for one in run.samples() for row in one.rows for cell in row} == {"1"}


@pytest.mark.parametrize(
    ("in_dbt", "stored", "fits"),
    [
        ("INT64", "bigint", True),
        ("integer", "bigint", True),
        ("float64", "double", True),
        ("numeric(12, 2)", "decimal(38,9)", True),
        ("bignumeric", "decimal", True),
        ("timestamp", "timestamptz", True),
        ("timestamp", "timestamp", False),
        ("datetime", "timestamp", True),
        ("array<struct<timestamp bytes>>", 'struct("timestamp" blob)[]', True),
        ("string", "blob", False),
    ],
)
def test_dbts_names_for_types_mean_bigquerys(in_dbt, stored, fits):
    dialect = dialect_of("bigquery")
    [declared] = declared_types(dialect.common_type(in_dbt), "bigquery")
    assert dialect.has_type(Field("c", stored), declared) == fits


def test_a_view_is_set_aside_with_its_query_and_its_readers(house):
    house.server.sql(
        "create schema old; create view old.orders as select 1 as id; "
        "create view old.next as select 2 as id; "
        f"grant `{VIEWER}` on view old.orders to '{principal('analyst')}'"
    )
    with dr.Lake(house.lake) as lake:
        names = (Relation("old", name) for name in ("orders", "next", "kept"))
        mover_of(lake.engine, lake.store.schema).swap(*names)
        assert lake.store.names("old") == {"orders", "kept"}
    assert [house.sql_as("analyst", f"old.{v}") for v in ("orders", "kept")] == [[(2,)], [(1,)]]


def test_adoption_passes_a_tables_readers_on_and_back(house):
    shop = RunningProject(house).build(1)
    house.server.sql(f"grant `{VIEWER}` on table {shop.schema}.events to '{principal('analyst')}'")
    shop.govern().adopt()
    shop.build(2).publish()
    assert sorted(house.sql_as("analyst", f"{shop.schema}.events")) == [(1,), (2,)]
    shop.adopt(undo=True)
    assert house.server.client().get_table(f"{shop.schema}.events").table_type == "TABLE"
    assert sorted(house.sql_as("analyst", f"{shop.schema}.events")) == [(1,), (2,)]


def test_an_adoptions_script_that_fails_at_its_grant_loses_no_reader(house):
    shop = RunningProject(house).build(1)
    house.server.sql(f"grant `{VIEWER}` on table {shop.schema}.events to '{principal('analyst')}'")
    shop.govern().adopt()
    failed = []

    def handler(sql, run):
        head, is_cut, _ = sql.partition(";\ngrant ")
        if is_cut and head.startswith("alter table"):
            failed.append(house.server.sql(head))
            raise QueryError("too many policy updates")
        return run()

    with intercepted("bigquery", handler):
        shop.build(2).publish()
    assert failed and sorted(house.sql_as("analyst", f"{shop.schema}.events")) == [(1,), (2,)]


def test_a_table_that_renaming_would_harm_is_not_adopted(house):
    house.server.sql(
        "create schema brief options (default_table_expiration_days = 1); "
        "create table brief.events as select 1 as id"
    )
    house.server.client().insert_rows_json("brief.events", [{"id": 2}])
    with (
        dr.Lake(house.lake) as lake,
        pytest.raises(dr.PublicationRefused, match=r"Stop streaming.*has a default expiry"),
    ):
        mover_of(lake.engine, lake.store.schema).require_movable(Relation("brief", "events"))


def test_a_retirement_whose_script_fails_halfway_is_finished_by_the_next_write(house):
    release = house.publish("select 1 as id").id

    def handler(sql, run):
        first, _, second = sql.partition(";\n")
        if second.startswith("drop view"):
            house.server.sql(first)
            raise QueryError("an internal error occurred")
        return run()

    with intercepted("bigquery", handler):
        dr.retire(house.lake, "orders")
    dr.prune(house.lake, release=release, apply=True)
    with dr.Lake(house.lake, read_only=True) as lake:
        assert not lake.engine.names(lake.store.published)
    assert dr.verify(house.lake).problems == ()


def test_a_retirement_that_arrives_late_leaves_the_next_release_alone(house):
    house.publish("select 1 as id")
    with before("bigquery", "drop view if exists", lambda: house.publish("select 2 as id")):
        dr.retire(house.lake, "orders")
    assert house.rows("published", "orders") == [(2,)]
    assert dr.verify(house.lake).problems == ()
