"""`check_against` on every engine, beside what `publish` and `diff` then really do."""

import random
import shutil
from datetime import datetime, timedelta, timezone

import msgspec
import pytest
from msgspec.structs import replace

import dataraft_dbt as dr

CONTRACT = """
columns: {id: {}, amount: {min: 0}, note: {nullable: true}}
key: [id]
rows: {max_change: 40%}
rules: [{name: notes, null_share: note, max_change: 50%}]
"""


def select(rows):
    values = ", ".join(f"({i}, {a}, cast({n} as varchar))" for i, (a, n) in rows.items())
    return f"select * from (values {values}) t(id, amount, note)"


def production(warehouse):
    """Another namespace beside the same live tables, so that a test can go on to publish there."""
    config = warehouse.lake if warehouse.engine != "duckdb" else dr.LakeConfig(warehouse.lake)
    return replace(config, namespace=f"{config.namespace or ''}p")


def release(warehouse, query, contract=None, model="orders", **options):
    warehouse.put(query, model) if query else None
    arguments = (production(warehouse), warehouse.result, model, warehouse.contract(contract))
    return dr.publish(*arguments, stop_on_failure=False, **options)


def preview(warehouse, query=None, contract=None, against=None, models=(), **options):
    warehouse.put(query) if query else None
    models = {"orders": warehouse.contract(contract)} | dict(models)
    against = against or production(warehouse)
    return dr.check_against(warehouse.lake, warehouse.result, against, models, **options)


def test_it_foresees_the_verdict_the_evidence_and_the_rows(warehouse):
    chance, verdicts = random.Random(4), set()
    old = {n: (n, "'a'") for n in range(8)}
    release(warehouse, select(old), CONTRACT)
    for _ in range(3 if warehouse.engine == "trino" else 10):
        new = {
            n: (chance.choice([n] * 12 + [n + 1] * 3 + [-1]), chance.choice(["'a'", "'A'", "null"]))
            for n in chance.sample(range(10), chance.randint(5, 9))
        }
        found = preview(warehouse, select(new), CONTRACT).assets["orders"]
        run = release(warehouse, None, CONTRACT)
        assert found.verdict == run.status
        assert list(map(str, found.quality.checks)) == list(map(str, run.quality.checks))
        assert (found.drift, found.exposures) == (("rows.max_change", "notes"), ("revenue_board",))
        both, rows = old.keys() & new.keys(), found.diff.rows
        assert (rows.added, rows.removed) == (len(new) - len(both), len(old) - len(both))
        assert rows.changed == sum(old[n] != new[n] for n in both)
        for place, column in enumerate(["amount", "note"]):
            changed = sum(old[n][place] != new[n][place] for n in both)
            assert rows.changed_by_column.get(column, 0) == changed
        verdicts.add(run.status)
        old = new if run.status == "published" else old
    assert verdicts == {"published", "blocked"}
    assert dr.list_assets(warehouse.lake) == []


def test_values_are_shown_when_asked_for_but_no_sensitive_ones(warehouse):
    marked = "{columns: {id: {}, amount: {}, note: {sensitive: true}}, key: [id]}"
    release(warehouse, select({1: (701, "'hush'"), 2: (702, "'hush'")}), marked)
    warehouse.put(select({2: (802, "'hush2'"), 3: (803, "'hush3'")}))
    unmarked = marked.replace("sensitive: true", "")  # the release's own mark still holds
    quiet = preview(warehouse, None, unmarked)
    assert quiet.assets["orders"].diff.samples == ()
    found = preview(warehouse, None, unmarked, rows=True)
    shown = {s.check: (s.columns, s.rows) for s in found.assets["orders"].diff.samples}
    assert shown == {
        "amount changed": (("id", "old", "new"), (("2", "702", "802"),)),
        "note changed": ((), ()),
        "added rows": (("id", "amount"), (("3", "803"),)),
        "removed rows": (("id", "amount"), (("1", "701"),)),
    }
    assert "hush" not in f"{found}{found.to_markdown()}{found.to_dict()}"
    assert "  702  802" in found.to_markdown()

    release(warehouse, None, unmarked)
    options = {"rows": True, "result": warehouse.result}
    assert dr.diff(production(warehouse), "orders", **options).samples == (
        found.assets["orders"].diff.samples
    )
    whole = dr.diff(production(warehouse), "orders", key=[], **options).samples
    assert [(s.check, s.rows) for s in whole] == [
        ("added rows", (("2", "802"), ("3", "803"))),
        ("removed rows", (("1", "701"), ("2", "702"))),
    ]


def test_a_diff_of_a_wide_table_counts_each_row_once(warehouse):
    width = 210 if warehouse.engine == "trino" else 1000
    changes = {1: {0, 150, width - 1}, 2: {150}, 3: {5, 6}, 4: set()}
    for is_new in (False, True):
        rows = (
            f"({key}, {', '.join(str(int(is_new and n in moved)) for n in range(width))})"
            for key, moved in changes.items()
        )
        names = ", ".join(f"c{n}" for n in range(width))
        warehouse.put_as_written(f"select * from (values {', '.join(rows)}) as t(id, {names})")
        warehouse.publish()
    rows = dr.diff(warehouse.lake, "orders", key=["id"]).rows
    assert (rows.changed, rows.unchanged) == (3, 1)
    assert rows.changed_by_column == {"c0": 1, "c5": 1, "c6": 1, "c150": 2, f"c{width - 1}": 1}
    assert dr.diff(warehouse.lake, "orders").rows.added == 3


def test_a_name_that_is_taken_is_foreseen(warehouse):
    schema = f"{production(warehouse).namespace}_published"
    warehouse.sql(f"create schema {schema}")
    warehouse.sql(f"create table {schema}.orders as select 1 as mine")
    found = preview(warehouse, "select 1 as id")
    with pytest.raises(dr.PublicationRefused) as raised:
        release(warehouse, None)
    refusals = (dr.Refusal("name_taken", str(raised.value)),)
    assert (found.verdict, found.assets["orders"].refusals) == ("refused", refusals)
    assert dr.check(production(warehouse), warehouse.result, "orders").refusals == refusals


def test_another_duckdb_file_of_the_same_name_is_only_read(shop, tmp_path):
    shop.publish("select range as id from range(3)", model="customers")
    shop.publish("select 1 as id")
    other = tmp_path / "shop.duckdb"
    shutil.copy(shop.lake, other)
    shop.put("select 9 as id", "customers").put("(values (2), (7)) t(id)")
    before = other.read_bytes(), shop.lake.read_bytes()
    contract = "columns: {id: {references: customers.id}}"
    with dr.Lake(shop.lake, read_only=True) as ours:
        models = {"orders": shop.contract(contract)}
        found = dr.check_against(ours, shop.result, dr.LakeConfig(other), models).assets["orders"]
        assert ours.engine.rows("select count(*) from duckdb_databases() where not internal") == [
            (1,)
        ]
    assert (found.verdict, found.quality.check("id.references").failed_rows) == ("blocked", 1)
    assert (found.diff.rows.added, found.diff.rows.removed) == (2, 1)
    assert (other.read_bytes(), shop.lake.read_bytes()) == before


def test_releases_that_the_builds_postgres_role_may_not_read_are_copied(postgres_warehouse):
    warehouse = postgres_warehouse
    release(warehouse, "(values (1), (2)) t(id)")
    warehouse.put("(values (2), (3), (4)) t(id)")
    warehouse.sql("grant usage on schema analytics to analyst")
    warehouse.sql("grant select on analytics.orders to analyst")
    ours = warehouse.config(warehouse.server.url("analyst"))
    found = dr.check_against(ours, warehouse.result, production(warehouse), "orders")
    rows = found.assets["orders"].diff.rows
    assert (rows.added, rows.removed) == (2, 1)


def test_releases_out_of_reach_are_an_error(shop, tmp_path):
    shop.publish()
    dr.mirror(shop.lake, tmp_path / "mirror")
    with pytest.raises(dr.LakeError, match="can't be read from"):
        preview(shop, against=dr.LakeConfig(tmp_path / "mirror"))


def test_a_breaking_change_holds_the_others_unless_the_target_is_partial(shop):
    release(shop, "select 1 as id, 2 as amount", "columns: {id: {}, amount: {}}")
    others = {"customers": None}
    found = preview(shop, "select 1 as id", "columns: {id: {}}", models=others)
    orders, customers = found.assets.values()
    assert (orders.verdict, len(orders.diff.contract.breaking)) == ("blocked", 1)
    assert (customers.verdict, customers.held_with, customers.diff) == ("held", ("orders",), None)
    partial = replace(production(shop), partial=True)
    found = preview(shop, None, "columns: {id: {}}", partial, others)
    assert [asset.verdict for asset in found.assets.values()] == ["blocked", "published"]
    assert preview(shop, None, "columns: {id: {}}", waive={"breaking_change": "agreed"}).ok
    with pytest.raises(dr.ConfigError, match="no check 'braking'"):
        preview(shop, waive={"braking": "agreed"})


def test_the_targets_standing_waivers_apply(shop):
    until = datetime.now(timezone.utc).date() + timedelta(days=5)
    waiver = dr.Waiver(asset="orders", check="id.min", reason="reloading", until=until)
    against = replace(production(shop), waivers=[waiver])
    found = preview(shop, "select -1 as id", "columns: {id: {min: 0}}", against)
    assert (found.ok, found.assets["orders"].quality) == (True, "waived")
    assert "the waiver of id.min on orders ends in" in found.to_markdown()


def test_check_foresees_that_an_asset_which_it_read_live_has_no_release(shop):
    contract = shop.contract("columns: {id: {references: customers.id}}")
    report = dr.check(shop.lake, shop.result, "orders", contract)
    assert (report.ok, [refusal.reason for refusal in report.refusals]) == (True, ["no_release"])
    assert shop.publish(None, contract).status == "error"
    shop.publish(model="customers")
    assert dr.check(shop.lake, shop.result, "orders", contract).refusals == ()
    with pytest.raises(dr.ConfigError, match="No model is marked"):
        dr.check_against(shop.lake, shop.result, production(shop))


def test_a_column_that_dbt_tests_for_uniqueness_matches_rows_while_it_is_unique(shop):
    release(shop, "(values (1, 5), (2, 5)) t(id, n)", model="payments")
    for query, key in [("(values (1, 6), (2, 5))", ("id",)), ("(values (1, 6), (1, 5))", ())]:
        shop.put(f"{query} t(id, n)", "payments")
        assert preview(shop, models={"payments": None}).assets["payments"].diff.rows.key == key


@pytest.mark.parametrize(
    ("reason", "first", "then"),
    [
        ("earlier_date", {"business_date": "2024-02-02"}, {"business_date": "2024-02-01"}),
        ("future_date", {}, {"business_date": "2999-01-01"}),
        ("version_reused", {"version": "1"}, {"version": "1", "code_version": "other"}),
        ("ConfigError", {}, {"layer": "nowhere"}),
        ("rolled_back", {}, {}),
    ],
)
def test_against_its_own_lake_it_is_a_dry_run(shop, reason, first, then):
    shop.publish(**first)
    if reason == "rolled_back":
        shop.publish()
        dr.rollback(shop.lake, "orders")
    found = preview(shop, against=dr.LakeConfig(shop.lake), **then)
    with pytest.raises(dr.DataraftError) as raised:
        shop.publish(**then)
    assert found.assets["orders"].refusals == (dr.Refusal(reason, str(raised.value)),)


def test_the_comment_has_no_value_of_a_row_a_measure_or_an_enum(shop):
    contract = "{columns: {id: {max: 5}}, extra_columns: allow, rules: [%s]}"
    contract %= "{name: sum, measure: sum(id), max_change: 1%}, {name: cast, check: s::int > 0}"
    release(shop, "select 1 as id, '1' as s", contract)
    found = preview(shop, "select 7654321 as id, 'hush' as s, 'hush'::enum('hush') e", contract)
    assert {c.name for c in found.assets["orders"].quality.failures} == {"id.max", "sum", "cast"}
    comment = found.to_markdown().replace(",", "")
    assert "7654321" not in comment and "hush" not in comment
    assert msgspec.json.decode(msgspec.json.encode(found.to_dict()))["verdict"] == "error"
