"""Each parameter of `publish`."""

import datetime as dt
import pickle
import shutil

import pytest

import dataraft_dbt as dr

POSITIVE = "columns: {id: {min: 1}}"


def refusal(call, *arguments, **options):
    with pytest.raises(dr.PublicationRefused) as raised:
        call(*arguments, **options)
    return raised.value


def test_defaults(shop):
    run = dr.publish(shop.lake, shop.project.target, "orders")
    assert (run.status, run.quality, run.is_current) == ("published", "unvalidated", True)
    assert run.outputs == dr.Outputs(
        database="shop",
        schema="products",
        table=f"orders__{run.id}",
        asset="orders",
        release=run.id,
    )
    assert run.contract.id == "orders.contract"
    assert (run.contract.key, run.contract.owner, run.contract.rules) == ((), None, ())
    assert run.provenance.invocation_id == shop.result.invocation_id
    assert dr.collect(run).to_dict("list") == {"id": [1]}


def test_without_a_contract_nulls_and_empty_tables_pass(shop):
    assert shop.publish("select null::int as id").status == "published"
    assert shop.publish("select 1 as id where false").rows == 0


def test_every_call_judges_a_fresh_snapshot(shop):
    first = shop.publish("select 1 as id", POSITIVE)
    assert shop.failures("select 0 as id", POSITIVE) == {"id.min": 1}
    again = shop.publish("select 2 as id", POSITIVE)
    assert (again.version, again.code_version) == (first.version, first.code_version)
    assert (shop.read(), shop.read(release=first.id)) == ([(2,)], [(1,)])


def test_the_version_names_the_definition(shop):
    runs = [
        shop.publish(),
        shop.publish(layer="validated"),
        shop.publish(code_version="mine"),
        shop.publish(asset="other"),
        shop.publish(contract=POSITIVE),
    ]
    assert len({run.version for run in runs}) == 5
    assert runs[2].code_version == "mine"


def test_an_explicit_version_keeps_one_definition(shop):
    shop.publish(version="v1")
    assert shop.publish(version="v1").status == "published"
    refused = refusal(shop.publish, version="v1", layer="raw", contract=POSITIVE)
    assert refused.reason == "version_reused"
    assert "layer (products, now raw), the contract" in str(refused)


@pytest.mark.parametrize(
    ("layers", "asked", "schema"),
    [(["raw", "products", "marts"], None, "marts"), (["Gold"], "gold", "Gold")],
)
def test_the_layer(shop, layers, asked, schema):
    lake = dr.LakeConfig(shop.lake, layers=layers)
    assert dr.publish(lake, shop.result, "orders", layer=asked).outputs.schema == schema


@pytest.mark.parametrize(("asked", "message"), [(None, "Give `layer`"), ("glod", "'gold'")])
def test_a_layer_must_be_listed(shop, asked, message):
    with pytest.raises(dr.ConfigError, match=message):
        dr.publish(dr.LakeConfig(shop.lake, layers=["gold"]), shop.result, "orders", layer=asked)


def test_names_that_differ_in_case_are_one_asset(shop):
    first, second = shop.publish(asset="Sales"), shop.publish(asset="SALES")
    assert (second.asset, second.version) == ("Sales", first.version)
    assert [asset.release for asset in dr.list_assets(shop.lake)] == [second.id]


def test_an_asset_is_bound_to_its_node(shop):
    shop.publish()
    refused = refusal(shop.publish, model="customers", asset="orders")
    assert refused.reason == "other_origin"
    assert "model.shop.orders in main.orders" in str(refused)
    assert "model.shop.customers in main.customers" in str(refused)
    renamed = shop.publish(model="customers", asset="orders", waive={"origin": "renamed"})
    assert renamed.quality.check("origin").status == "waived"
    assert shop.publish(model="customers", asset="orders").status == "published"


def test_an_earlier_date_is_refused_unless_it_is_a_backfill(shop):
    current = shop.publish("select 2 as id", business_date="2025-03-02")
    assert refusal(shop.publish, business_date=dt.date(2025, 3, 1)).reason == "earlier_date"
    backfill = shop.publish("select 1 as id", business_date="2025-03-01", backfill=True)
    assert (backfill.status, backfill.is_current, backfill.current) == (
        "published",
        False,
        current.id,
    )
    assert (shop.read(), shop.read(business_date="2025/3/1")) == ([(2,)], [(1,)])
    meant = {"backfilled": "the table was loaded again"}
    assert shop.publish(business_date="2025-03-03", backfill=True, waive=meant).is_current
    assert shop.publish().is_current
    assert not shop.publish(business_date="2025-03-02", backfill=True).is_current


@pytest.mark.parametrize("contract", [None, POSITIVE], ids=["published", "blocked"])
def test_a_build_that_was_backfilled_serves_no_other_date(shop, contract):
    current = shop.publish("select 2 as id", business_date="2025-03-05")
    day = {"business_date": "2025-03-01", "backfill": True}
    shop.publish("select 0 as id", contract, **day)
    dr.tag(shop.lake, "orders", "kept")
    for options in (
        {},
        {"business_date": "2025-03-06"},
        {"business_date": "2025-03-02", "backfill": True},
        {"model": "customers"},
    ):
        assert refusal(shop.publish, **options).reason == "backfilled"
    assert [r.reason for r in dr.check(shop.lake, shop.result, "orders").refusals] == ["backfilled"]
    assert shop.publish(**day).current == current.id
    if contract is None:
        shop.result = shop.project.dbt("build")
        assert shop.publish().is_current


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"business_date": "01/02/2025"}, "year first"),
        ({"backfill": True}, "needs a `business_date`"),
        ({"asset": ""}, "1 to 100"),
        ({"asset": "a\0b"}, "control characters"),
        ({"waive": {"id.min": " "}}, "reason"),
        ({"waive": {"id.mni": "typo"}, "contract": POSITIVE}, "Did you mean 'id.min'"),
        ({"waive": ["id.min"]}, "map each check"),
        ({"notify": "https://example.com"}, "a function"),
        ({"contract": 7}, "not a contract"),
        ({"model": "+orders"}, "model.shop.orders"),
    ],
)
def test_a_mistake_is_refused_and_writes_nothing(shop, options, message):
    with pytest.raises(dr.DataraftError, match=message):
        shop.publish(**options)
    assert shop.sql("select schema_name from duckdb_schemas() where not internal") == []


def test_blocking_raises_after_the_evidence_is_stored_and_notify_is_told(shop):
    told = []

    def notify(run):
        told.append((run.status, dr.history(shop.lake, "orders")[0].kind))

    shop.publish(contract=POSITIVE, notify=notify)
    with pytest.raises(dr.PublicationBlocked, match="Consumers still see release") as raised:
        shop.publish("select 0 as id", POSITIVE, notify=notify, stop_on_failure=True)
    assert told == [("published", "published"), ("blocked", "blocked")]
    copy = pickle.loads(pickle.dumps(raised.value))
    assert [check.name for check in copy.result.quality.failures] == ["id.min"]
    assert copy.result.samples()[0].rows == (("0",),)
    with pytest.raises(dr.ReleaseNotFound, match="not published"):
        dr.collect(copy.result)


def test_a_notifier_that_raises_is_logged_and_recorded(shop, caplog):
    def notify(run):
        raise OSError("https://hooks.example.com/secret")

    run = shop.publish(notify=notify)
    assert run.is_current
    assert dr.get_run(shop.lake, "orders").problems == ["a notification failed: OSError"]
    assert "OSError" in caplog.text
    assert "secret" not in caplog.text


def test_a_waived_check_is_never_recorded_as_passed(shop):
    run = shop.publish("select 0 as id", POSITIVE, waive={"id.min": "known refund"})
    check = dr.get_run(shop.lake, "orders").quality.check("id.min")
    assert (run.status, run.quality) == ("published", "waived")
    assert (check.status, check.failed_rows, check.waiver) == ("waived", 1, "known refund")


def test_a_waiver_can_name_one_asset_of_a_bundle(shop):
    shop.put("select 0 as id").put("select 0 as id", "customers")
    contracts = dict.fromkeys(["orders", "customers"], shop.contract(POSITIVE))
    bundle = dr.publish_bundle(
        shop.lake, shop.result, contracts, waive={"orders:id.min": "known"}, stop_on_failure=False
    )
    assert [run.quality for run in bundle.runs.values()] == ["waived", "failed"]


def test_an_idempotency_key_publishes_once_but_a_blocked_run_does_not_use_it_up(shop):
    assert shop.publish("select 0 as id", POSITIVE, idempotency_key="k").status == "blocked"
    first = shop.publish("select 1 as id", POSITIVE, idempotency_key="k")
    later = shop.publish("select 2 as id", POSITIVE)
    again = shop.publish("select 3 as id", POSITIVE, idempotency_key="k")
    assert (again.id, again.is_replay, again.current) == (first.id, True, later.id)
    bundle = ["orders", "customers"]
    refused = refusal(dr.publish_bundle, shop.lake, shop.result, bundle, idempotency_key="k")
    assert refused.reason == "key_reused"


@pytest.mark.parametrize("waiver", ["origin", "orders:origin", "ORDERS:origin"])
def test_a_copied_lake_takes_either_form_of_a_waiver(shop, tmp_path, waiver):
    copy = shutil.copy(shop.lake, tmp_path / "shop.duckdb")
    for waive in ({}, {"customers:origin": "a copy"}):
        assert refusal(dr.publish, copy, shop.result, "orders", waive=waive).reason == (
            "other_database"
        )
    assert dr.publish(copy, shop.result, "orders", waive={waiver: "a copy"}).status == "published"
