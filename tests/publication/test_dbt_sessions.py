"""`contract="dbt"` has the SQL, the session and the outcomes of the right invocation of dbt."""

import json

import duckdb
import pytest
from support.team import on

import dataraft_dbt as dr

ZONES = {"dev": "America/Los_Angeles", "prod": "Asia/Tokyo"}
ORDERS = "{{ ref('orders') }}"
FILES = {
    "dbt_project.yml": "name: shop\nprofile: shop\nmodels: {+materialized: table}\n"
    "model-paths: [marts]\n"
    "on-run-start: [\"attach if not exists 'limits_{{ target.name }}.duckdb' as l (read_only)\"]",
    "marts/orders.sql": "select 1 as id, timestamptz '2025-03-01 12:00:00+00' as moment, "
    "0 as from_{{ target.name }}",
    "marts/other.sql": "select 1 as id",
    "macros/top.sql": "{% macro top(table) %}"
    "{{ run_query('select max(id) from ' ~ table)[0][0] if execute else 0 }}{% endmacro %}",
    "tests/day.sql": f"select * from {ORDERS} where cast(moment as date) <> date '2025-03-01'",
    "tests/limited.sql": f"select * from {ORDERS} where id > (from l.main.limits)",
    "tests/queried.sql": f"select * from {ORDERS} where id < {{{{ top(ref('orders')) }}}} - 99",
}
# Each zone puts another number of these on another day, and each limit cuts off another number.
LATE_ROWS = (
    "insert into prod.orders values "
    "(2, '2025-03-01 20:00:00+00', 0), (3, '2025-02-28 20:00:00+00', 0), "
    "(4, '2025-02-28 20:00:00+00', 0), (5, '2025-03-01 02:00:00+00', 0)"
)


@pytest.fixture
def shop(team):
    """Two targets in one file."""
    outputs = {
        name: {"type": "duckdb", "path": "dev.duckdb", "schema": name, "settings": {"TimeZone": z}}
        for name, z in ZONES.items()
    }
    for name, most in [("dev", 1), ("prod", 3)]:
        with duckdb.connect(team.folder / f"limits_{name}.duckdb") as connection:
            connection.execute(f"create table limits as select {most}")
    profile = {"shop": {"target": "dev", "outputs": outputs}}
    return team.write({**FILES, "profiles.yml": json.dumps(profile)})


def counts(shop, line):
    reply = shop.dataraft(f"{line} --contract dbt --json")[1]
    assert "checks" in reply, reply
    return {
        c["name"]: c.get("failed_rows") or 0 for c in reply["checks"] if c["kind"] == "dbt_test"
    }


@on("1.11", "2", "fusion")
def test_run_then_test_on_another_target_gives_the_verdict_of_dbt_test(shop):
    shop.run("run -t prod", "test -t prod", "snapshot -t prod")  # the last has nothing to do
    run = dr.publish(None, "target", "orders", "dbt")
    for quality in (run.quality, dr.check(None, "target", "orders", "dbt").quality):
        assert [quality.check(name).status for name in ("day", "limited")] == ["passed"] * 2
        assert quality.check("queried").status == "not_enforced"
        assert quality.check("queried").detail.endswith("it passed in dbt's build")

    shop.sql(LATE_ROWS)
    shop.dbt("test", "-t", "prod", "--target-path", "aside", check=False)
    results = json.loads((shop.folder / "aside/run_results.json").read_text())["results"]
    named = {result["unique_id"].removeprefix("test.shop."): result for result in results}
    theirs = {name: named[name]["failures"] or 0 for name in ("day", "limited", "queried")}
    assert theirs["day"] and theirs["limited"]
    for lake in ("", "--lake dev.duckdb", "--target prod", "--lake dev.duckdb --target prod"):
        assert counts(shop, f"check orders {lake}") == theirs
    for lake in (None, shop.lake, dr.LakeConfig(shop.lake)):
        run = dr.publish(lake, "target", "orders", "dbt", stop_on_failure=False)
        for quality in (run.quality, dr.check(lake, "target", "orders", "dbt").quality):
            assert {name: quality.check(name).failed_rows or 0 for name in theirs} == theirs


@on("1.11", "2")
def test_check_and_draft_never_read_another_targets_tables(shop):
    shop.plain("build -t prod")
    assert "from_prod" in dr.draft_contract(None, "target", "orders")
    shop.plain("parse")  # as an editor does, on the default target
    for line in ("check orders", "contract draft orders", "check orders --target prod"):
        code, text = shop.dataraft(line)
        assert (code, "Run `dbt compile --target prod` first" in text) == (2, True), text
    shop.plain("compile -t prod")
    assert shop.dataraft("check orders --contract dbt --target prod")[0] == 0

    shop.run("build -t prod").sql(LATE_ROWS)
    shop.run("build")
    assert "from_dev" in shop.dataraft("contract draft orders")[1]
    assert "from_prod" in shop.dataraft("contract draft orders --target prod")[1]
    assert not any(counts(shop, "check orders").values())
    assert counts(shop, "check orders --target prod")["day"]


def test_an_outcome_on_an_older_table_says_nothing(shop):
    both = "select 1 where {{ top(ref('orders')) }} = {{ top(ref('other')) }}"
    shop.write({"tests/both.sql": both}).run("build", FAULTS="both")
    shop.run("build -s orders other --exclude both")
    check = dr.publish(None, "target", "orders", "dbt").quality.check("both")
    assert check.status == "not_enforced"
    assert "left out" in check.detail
