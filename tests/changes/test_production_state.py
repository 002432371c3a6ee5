"""A pull request while production is blocked or rolled back: whose failure is it?"""

import json
from datetime import date, timedelta

import duckdb
import pytest
from msgspec.structs import replace
from support.dbt_project import DbtProject
from support.documents import examples
from support.pull_requests import OUTPUTS

import dataraft_dbt as dr
from dataraft_dbt.cli.main import main

ORDERS = "select id as order_id, amount, email from {{ ref('stg') }}"
LOADED = "select id as order_id, amount, email from stg"
CONTRACT = """
columns: {order_id: {}, amount: {min: 0}, email: {}}
rows: {max_change: 20%}
rules: [{name: revenue, measure: sum(amount), max_change: 90%}]
"""
FILES = {
    "dbt_project.yml": "name: shop\nprofile: shop\nmodels: {shop: {+materialized: table}}\n",
    "dataraft.yml": "targets: {ci: {namespace: ci}}\n",
    "models/properties.yml": """
models:
  - {name: stg, columns: [{name: email, config: {meta: {sensitive: true}}}]}
  - name: orders
    config: {meta: {dataraft: {contract: orders.yml}}}
    columns: [{name: order_id, data_tests: [unique, not_null]}]
  - {name: customers, config: {meta: {dataraft: true}}}
""",
    "models/stg.sql": "select id, {{ env_var('AMOUNT', '10') }} as amount, 'hush' || id as email "
    "from generate_series(1, {{ env_var('LOADED', '20') }}) as t(id)",
    "models/orders.sql": ORDERS,
    "models/customers.sql": "select 1 as id",
    "orders.yml": CONTRACT,
}
COMMENTED = {"models/orders.sql": f"-- a comment\n{ORDERS}"}


def night(project, **env):
    """Production's job, whose artifacts become the state that pull requests defer to."""
    project.dbt("build", "--target-path", "state", env=env)
    return dr.publish_bundle(None, project.folder / "state", stop_on_failure=False)


@pytest.fixture(scope="module")
def in_production(tmp_path_factory):
    project = DbtProject.create(tmp_path_factory.mktemp("state") / "shop", FILES, OUTPUTS)
    night(project)
    return project


@pytest.fixture
def project(in_production, tmp_path, monkeypatch):
    project = in_production.copy(tmp_path / "shop")
    monkeypatch.chdir(project.folder)
    return project


@pytest.fixture
def pull_request(project, capfd):
    """Build a change as CI does. Gives the exit code, the preview of orders, and the text."""

    def run(files, *flags):
        slim = ["--select", "state:modified+", "--defer", "--state", "state", "--target", "ci"]
        project.write(files).dbt("build", *slim)
        printed = []
        for form in ([], ["--json"]):
            capfd.readouterr()
            code = main(["check", "--target", "ci", "--against", "prod", *flags, *form])
            printed.append(capfd.readouterr().out)
        assets = {asset["asset"]: asset for asset in json.loads(printed[1])["assets"]}
        return code, assets.get("orders"), printed[0]

    return run


def counts(diff):
    return tuple(diff["rows"][key] for key in ("added", "removed", "changed"))


def test_after_a_blocked_night_only_a_change_that_makes_it_worse_fails(project, pull_request):
    blocked = night(project, LOADED="10").runs["orders"]
    code, orders, text = pull_request(COMMENTED)
    assert (code, orders["verdict"]) == (0, "waiting"), text
    assert orders["production"]["failures"] == ["rows.max_change"]
    assert (counts(orders["diff"]), counts(orders["production"]["diff"])) == ((0, 0, 0), (0, 10, 0))
    assert examples("pull-requests.md", "text")[1].replace("r5d1c0b7e94a2", blocked.id) in text
    comment = dr.check_against(None, "target", "prod").to_markdown()
    assert "| `orders` | **waiting** | 0 | 0 | 0 | 0 | 0 |" in comment

    code, orders, _ = pull_request({"models/orders.sql": f"{ORDERS} where id > 2"})
    assert (code, orders["verdict"], orders["production"]["failures"]) == (1, "blocked", [])
    assert counts(orders["diff"]) == (0, 2, 0)


def test_after_a_rollback_the_rows_shown_are_those_of_the_change(project, pull_request):
    project.dbt("build", "--target-path", "state", env={"AMOUNT": "100"})
    dr.publish_bundle(None, project.folder / "state", waive={"revenue": "a good day"})
    dr.rollback(project.folder / "prod.duckdb", "orders", reason="it was not")
    code, orders, text = pull_request(COMMENTED)
    assert (code, orders["verdict"], orders["refusals"]) == (0, "waiting", []), text
    assert (orders["production"]["failures"], "rolled back" in text) == (["revenue"], True)
    assert (counts(orders["diff"]), counts(orders["production"]["diff"])) == ((0, 0, 0), (0, 0, 20))

    masked = "select id as order_id, amount // 10 as amount, 'x' as email from {{ ref('stg') }}"
    code, orders, text = pull_request({"models/orders.sql": masked}, "--rows")
    assert (code, orders["quality"], counts(orders["diff"])) == (0, "passed", (0, 0, 20))
    assert (orders["verdict"], orders["refusals"]) == ("waiting", [])
    assert "must waive `rolled_back`" in orders["production"]["notes"][-1]
    assert "email changed" in text and "hush" not in f"{text}{orders}"

    code, orders, _ = pull_request({"models/orders.sql": "{{ config(alias='sales') }}" + masked})
    assert (code, [refusal["reason"] for refusal in orders["refusals"]]) == (2, ["other_origin"])


def test_a_contract_that_blocks_production_is_not_every_changes_fault(project, pull_request):
    strict = CONTRACT.replace("order_id: {}", "order_id: {max: 18}")
    assert night(project.write({"orders.yml": strict})).runs["orders"].status == "blocked"
    assert pull_request({"models/customers.sql": "select 2 as id"})[:2] == (0, None)
    for contract, code, failures in [
        (f"{strict}owner: finance\n", 0, ["order_id.max"]),
        (strict.replace("18", "17"), 1, []),
    ]:
        found, orders, _ = pull_request({"orders.yml": contract})
        assert (found, orders["is_built"], orders["production"]["failures"]) == (
            code,
            False,
            failures,
        )


def test_on_postgres_from_another_schema_and_another_database(postgres_server, tmp_path):
    postgres_server.sql("create database behind owner publisher", "postgres", "postgres")
    outputs = {name: postgres_server.output(f"behind_{name}") for name in ("prod", "ci", "far")}
    outputs["far"]["dbname"] = "behind"
    files = FILES | {"dataraft.yml": "namespace: behind\n"}
    project = DbtProject.create(tmp_path / "shop", files, outputs)
    night(project)
    night(project, LOADED="10")
    for target in ("ci", "far"):
        project.write(COMMENTED).dbt("build", "--target", target, env={"LOADED": "10"})
        found = dr.check_against(None, project.target, "prod")
        orders, customers = found.assets["orders"], found.assets["customers"]
        assert (found.ok, orders.production.failures) == (True, ("rows.max_change",))
        assert (orders.diff.is_equal, orders.production.diff.rows.removed) == (True, 10)
        assert (customers.verdict, customers.held_with) == ("waiting", ("orders",))


# In the rest, production publishes the model `customers` as the asset `payments`. The build's own
# model `payments` is then a change to it, in another table.


def production(warehouse):
    config = warehouse.lake if warehouse.engine != "duckdb" else dr.LakeConfig(warehouse.lake)
    return replace(config, namespace=f"{config.namespace or ''}p")


def publish(warehouse, query, contract, model="customers", **options):
    warehouse.put(query, model)
    arguments = (production(warehouse), warehouse.result, model, warehouse.contract(contract))
    return dr.publish(*arguments, asset="payments", stop_on_failure=False, **options)


def preview(warehouse, query, contract, **options):
    warehouse.put(query, "payments")
    models, waive = {"payments": warehouse.contract(contract)}, {"origin": "stands in"}
    against = production(warehouse)
    found = dr.check_against(
        warehouse.lake, warehouse.result, against, models, waive=waive, **options
    )
    return found.assets["payments"]


def rows(*values):
    return f"(values {', '.join(map(str, enumerate(values))).replace('None', 'null')}) t(id, n)"


def test_failing_rows_are_productions_only_if_they_are_the_same_rows(warehouse):
    warehouse.folded = ()  # so that Snowflake spells both tables' columns alike
    contract = "columns: {id: {}, n: {min: 0}}"
    publish(warehouse, rows(1, 1, 1), contract)
    assert publish(warehouse, rows(-1, -1, 1), contract).status == "blocked"
    for values, verdict in [
        ((-1, -1, 1), "waiting"),
        ((-1, 1, 1), "waiting"),
        ((-1, 1, -1), "blocked"),
        ((-1, -1, -1), "blocked"),
        ((1, 1, 1), "published"),
    ]:
        found = preview(warehouse, rows(*values), contract)
        changed = sum(map(int.__ne__, values, (-1, -1, 1)))
        assert (found.verdict, found.diff.rows.changed) == (verdict, changed), str(found)
        assert found.production.diff.rows.changed_by_column == {"n": 2}


def dated(days):
    return f"select 1 as id, now() - interval {days} day as n"


COLUMNS = "columns: {id: {}, n: {nullable: true}}\n"
TOTAL = COLUMNS + "rules: [{name: total, measure: sum(n), %s}]"
HIDDEN = TOTAL.replace("nullable", "sensitive") % "max: 5"
NULLS = COLUMNS + "rules: [{name: nulls, null_share: n, max_change: 10%}]"
OPEN = "{columns: {id: {}}, extra_columns: allow}"


@pytest.mark.parametrize(
    ("contract", "released", "blocked", "better", "worse"),
    [
        (COLUMNS + "rows: {max_change: 10%}", [1] * 5, [1] * 3, [1] * 4, [1] * 6),
        (COLUMNS + "rows: {min: 4}", [1] * 4, [1] * 2, [1] * 3, [1]),
        (COLUMNS + "rows: {max: 1}", [1], [1] * 3, [1] * 2, [1] * 4),
        (TOTAL % "max_change: 1%", [10**6], [2 * 10**6], [1_500_000], [2 * 10**6 + 1]),
        (TOTAL % "min: 0, max: 5", [1], [9], [7], [-1]),
        (HIDDEN, [1], [3, 6], [6, 3], [3, 7]),
        (NULLS, [1] * 4, [1, 1, None, None], [1, 1, 1, None], [1, None, None, None]),
        ("columns: {id: {}, n: {unique: true}}", [1], [1, 1, 1, 2], [1, 1, 3, 2], [1, 3, 2, 2]),
        (COLUMNS + "freshness: {column: n, max_age: 1d}", dated(0), dated(5), dated(3), dated(7)),
        (
            OPEN,
            "select 1 as id, 1 as a, 1 as b, 1 as c",
            "select 1 as id, 1 as c",
            "select 1 as id, 1 as b, 1 as c",
            "select 1 as id, 1 as a, 1 as b",
        ),
        (COLUMNS, [1], "select 1 id, 1 n, 1 a", "select 2 id, 1 n, 1 a", "select 1 id, 1 n, 1 b"),
    ],
)
def test_each_kind_of_failure(shop, contract, released, blocked, better, worse):
    released, blocked, better, worse = (
        one if isinstance(one, str) else rows(*one) for one in (released, blocked, better, worse)
    )
    assert publish(shop, released, contract).status == "published"
    assert publish(shop, blocked, contract).status == "blocked"
    verdicts = [preview(shop, query, contract).verdict for query in (blocked, better, worse)]
    assert verdicts == ["waiting", "waiting", "blocked"]


@pytest.mark.parametrize(
    "rule", ["rows: {max_change: auto}", "rules: [{name: a, measure: sum(n), max_change: auto}]"]
)
def test_a_growing_table_gets_worse_towards_its_release(shop, rule):
    def grown(count):
        return f"select range as id, 1 as n from range({count})"

    for day in range(1, 16):
        date = f"2025-03-{day:02}"
        count = 10_000 + 1000 * min(day, 14) + 100 * (day == 15)
        run = publish(shop, grown(count), COLUMNS + rule, business_date=date)
        assert run.status == ("blocked" if day == 15 else "published")
    verdicts = [
        preview(shop, grown(count + more), COLUMNS + rule, business_date=date).verdict
        for more in (0, 50, -50)
    ]
    assert verdicts == ["waiting", "waiting", "blocked"]
    fixed = COLUMNS + rule.replace("auto", "0.1%")
    assert preview(shop, grown(count + 50), fixed, business_date=date).verdict == "blocked"


def test_a_stricter_contract_is_the_changes_own(shop):
    contract = COLUMNS + "rows: {max_change: 30%}"
    publish(shop, rows(*[1] * 10), contract)
    publish(shop, rows(*[1] * 5), contract)
    found = preview(shop, rows(*[1] * 5), contract.replace("nullable: true", "min: 2"))
    assert (found.verdict, found.production.failures) == ("blocked", ("rows.max_change",))
    assert "n.min" in [check.name for check in found.quality.failures]
    assert preview(shop, rows(*[1] * 8), contract.replace("30%", "5%")).verdict == "blocked"


def test_a_check_that_cannot_run_never_passes(shop):
    contract = COLUMNS + "rules: [{name: cast, check: 'n::int > 0'}]"
    publish(shop, rows("1"), contract)
    assert publish(shop, rows("x"), contract).status == "error"
    found = preview(shop, rows("x"), contract)
    assert (found.verdict, found.production.failures) == ("error", ())


def test_a_first_run_that_was_blocked_is_productions_too(shop):
    contract = "columns: {id: {}, n: {min: 0}}"
    publish(shop, rows(-1), contract)
    found = preview(shop, rows(-1, 1), contract)
    assert (found.verdict, found.diff.rows.added, found.production.diff) == ("waiting", 1, None)


def test_without_productions_table_every_failure_counts(warehouse):
    contract = "columns: {id: {}, n: {min: 0}}"
    publish(warehouse, rows(1), contract)
    publish(warehouse, rows(-1), contract)
    warehouse.sql(f"drop table {warehouse.schema}.customers")
    found = preview(warehouse, rows(-1), contract)
    assert (found.verdict, found.diff.rows.changed) == ("blocked", 1)
    assert "can't be read" in found.production.notes[-1]


def test_a_table_does_not_excuse_itself(shop):
    contract = "columns: {id: {}, n: {min: 0}}"
    for n in (1, -1):
        publish(shop, rows(n), contract, "payments")
    found = preview(shop, rows(-1, -1), contract)
    assert (found.verdict, found.production.failures) == ("blocked", ())


def test_what_is_left_out_of_the_rows_is_still_checked(shop):
    contract, query = "columns: {id: {}, x: {}, n: {max: 1}}", "select 1 as id, {}::double x, {} n"
    publish(shop, query.format(1, 1), contract)
    found = preview(shop, query.format(1.001, 2), contract, ignore="N", tolerance="1%")
    assert (found.verdict, found.diff.is_equal, found.production) == ("blocked", True, None)
    assert "ignored:   n\n  floats:    differences within 1% were left out: x in 1" in str(found)
    other = {"orders": None}  # which lacks the column
    assert dr.check_against(shop.lake, shop.result, production(shop), other, ignore="n").ok
    with pytest.raises(dr.ConfigError, match="no column 'nn' to ignore in any asset"):
        dr.check_against(shop.lake, shop.result, production(shop), other, ignore="nn")


def test_a_growing_table_that_waits_for_its_next_load_fails_no_pull_request(project, pull_request):
    project.write({"orders.yml": "{extra_columns: allow, rows: {max_change: auto}}"})
    project.dbt("build", "--target-path", "state", env={"LOADED": "1700"})
    built = project.folder / "state"
    waive = {"rows.max_change": "a new table"}
    with duckdb.connect("prod.duckdb") as connection:  # whose one release has no date
        for schema in ("published", "products", "_dataraft", "_dataraft_store"):
            connection.execute(f"drop schema {schema} cascade")
    for number in range(1, 18):
        with duckdb.connect("prod.duckdb") as connection:
            connection.execute(
                f"create or replace table orders as {LOADED} where id <= {100 * number}"
            )
        day = date.today() - timedelta(days=19 - number)
        dr.publish(None, built, "orders", business_date=day, waive=waive)
    assert pull_request(COMMENTED)[0] == 0
    assert pull_request({"models/orders.sql": f"{ORDERS} where id <= 1600"})[0] == 1
