"""The same contract on the same data gives the same verdict and counts on every engine."""

import re

import pytest
from support.documents import examples

import dataraft_dbt as dr
from dataraft_dbt import Column, Contract, Rule
from dataraft_dbt.diagnosis import cases


def counts(warehouse, select, columns, rules=(), **keys):
    """Failed rows by check. Rules are given as {name: keys}, and columns may hold NULL."""
    contract = Contract(
        columns={name: Column(**{"nullable": True, **keys}) for name, keys in columns.items()},
        rules=[Rule(name=name, **keys) for name, keys in dict(rules).items()],
        extra_columns="allow",
        **keys,
    )
    return warehouse.failures(select, contract)


def test_clean_rows_pass_each_kind_of_check_and_each_fault_gives_its_count(warehouse):
    with dr.Lake(warehouse.lake) as lake:
        dialect = lake.engine.dialect
    warehouse.publish("select 1 as id", model="customers", asset="parents")
    warehouse.put_as_written(cases.select(dialect, cases.checked_rows(cases.ROWS)))
    assert warehouse.failures(None, cases.contract()) == {}
    warehouse.put_as_written(cases.select(dialect, cases.checked_rows(cases.ROWS + 2, faulty=True)))
    assert warehouse.failures(None, cases.contract()) == cases.planted()


def test_names_match_without_regard_to_case(warehouse):
    select = 'select cast(null as int) as "CustomerID", 1 as "unit price", 2 as "select"'
    rules = {
        "check": {"check": 'CUSTOMERID is not null and "Unit Price" < "select"'},
        "query": {"query": "select customerId from {{ this }} t where t.customerid is null"},
        "missing": {"check": '"user" is not null'},
    }
    assert counts(warehouse, select, {"customerid": {"nullable": False}}, rules) == {
        "customerid.not_null": 1,
        "check": 1,
        "query": 1,
        "missing": "error",
    }


def test_keys_queries_measures_and_tolerance(warehouse):
    select = "(values (1, 'a', 5), (1, 'a', -9), (1, 'a', 1), (2, null, 3), (3, 'b', 7)) t(a, b, v)"
    rules = {
        "null_is_not_true": {"check": "b <> 'x'"},
        "tolerated": {"check": "v > 0", "tolerate": "20%"},
        "only_warns": {"check": "v > 100", "severity": "warn"},
        "groups": {"measure": "select count(distinct a) from {{ this }}", "values": [3]},
    }
    assert counts(warehouse, select, {}, rules, key=["a", "b"]) == {
        "key": 4,
        "null_is_not_true": 1,
    }


def test_a_check_that_raises_stops_the_release_and_the_rest_still_report(warehouse):
    contract = """
    columns: {s: {values: ['1']}}
    rules:
      - {name: numeric, check: cast(s as integer) > 0, severity: warn}
      - {name: unknown, check: no_such_function(s)}
      - {name: fine, check: length(s) > 0}
    """
    run = warehouse.publish("(values ('1'), ('secret')) t(s)", contract)
    statuses = {check.name: check.status for check in run.quality.checks}
    assert run.status == "error"
    assert [statuses[name] for name in ("numeric", "unknown", "fine", "s.values")] == [
        "error",
        "error",
        "passed",
        "failed",
    ]
    assert "secret" not in str(run) + str(run.to_dict())
    assert any("secret" in sample.message for sample in run.samples())


def test_references_read_the_candidate_in_a_bundle_and_else_the_current_release(warehouse):
    contract = warehouse.contract("columns: {c: {nullable: true, references: customers.id}}")
    warehouse.put("(values (1), (2), (null)) t(c)")
    assert warehouse.failures(None, contract) == {"c.references": "error"}
    first = warehouse.publish("select 1 as id", model="customers")
    warehouse.put("(values (1), (2)) t(id)", "customers")
    [failure] = warehouse.publish(None, contract).quality.failures
    assert (failure.failed_rows, failure.reads) == (1, (f"release {first.id} of customers",))
    bundle = dr.publish_bundle(
        warehouse.lake, warehouse.result, {"orders": contract, "customers": None}
    )
    assert bundle.runs["orders"].quality.check("c.references").reads == (
        "the candidate of customers",
    )


def test_drift_is_measured_from_the_current_release(warehouse):
    contract = """
    columns: {v: {nullable: true}}
    rows: {max_change: 50%}
    rules:
      - {name: total, measure: sum(v), max_change: 10%}
      - {name: gaps, null_share: v, max_change: 25%}
    """
    first = warehouse.publish("(values (50), (50)) t(v)", contract)
    assert {c.name for c in first.quality.checks if c.status == "not_compared"} == {
        "rows.max_change",
        "total",
        "gaps",
    }
    drifted = warehouse.failures("(values (111), (null), (null), (0)) t(v)", contract)
    assert drifted.keys() == {"rows.max_change", "total", "gaps"}
    assert warehouse.failures("(values (50), (50), (10)) t(v)", contract) == {}


@pytest.mark.parametrize("form", ["odcs", "pandera"])
def test_other_formats_run_here_too(warehouse, form):
    if form == "odcs":
        contract = """
        {apiVersion: v3.1.0, kind: DataContract, id: o, version: 1.0.0, status: active,
         schema: [{name: orders, properties: [
           {name: code, logicalType: string, logicalTypeOptions: {pattern: '[A-Z]{2}\\d{2}$'}}]}]}
        """
        expected = [2]
    else:
        import pandera.pandas as pa

        checks = [pa.Check.str_matches(r"[A-Z]{2}\d{2}"), pa.Check(lambda s: s != "nope")]
        contract, expected = pa.DataFrameSchema({"code": pa.Column(str, checks)}), [1, 2]
    select = "(values ('AB12'), ('AB12x'), ('xAB12'), ('nope')) t(code)"
    assert sorted(warehouse.failures(select, contract).values()) == expected


def test_dbts_own_tests_run_again_on_the_frozen_copy(warehouse):
    assert warehouse.failures("(values (1), (2)) t(id)", "dbt", model="payments") == {}
    broken = "(values (1), (1), (1), (null)) t(id)"
    assert warehouse.failures(broken, "dbt", model="payments") == {
        "not_null(id)": 1,
        "unique(id)": 1,
    }


AWKWARD_ROWS = """select i, cast(f as double) as f, cast(r as real) as r, s, n,
  cast(dt as date) as dt, cast(ts as timestamp) as ts from (values
  (1, '2.5', '0.1', 'Abc', '12', '2024-01-07', '2024-01-07 23:30:00'),
  (2, 'NaN', '1.5', 'a-b', ' 7 ', '2024-01-31', '2024-02-01 00:10:00.5'),
  (7, '100', '0.7', 'ß É', '1.5', '2024-12-30', '2025-01-01 10:00:45.75')) t(i, f, r, s, n, dt, ts)
"""
FAILING_ON_DUCKDB = {
    "least(f, 1) = 1 and greatest(i, nullif(i, 1)) = i": 0,
    "not (case when i > 0 then f end > 200)": 1,
    "not (coalesce(nullif(1, i), f * 1) > 2)": 1,
    "not (coalesce(nullif(2, i), f) > 200)": 1,
    "not (exp(f) > 1e99)": 1,
    "with x as (select f * 2 as g from {{ this }}) select * from x where g > 500": 1,
    "with x(i) as (select f from {{ this }}), y as (from x) select * from y where i > 500": 1,
    "select i from {{ this }} where (select max(f) from {{ this }}) > 500": 3,
    "(s || '') < 'a'": 2,
    "replace(s, 'x', 'y') < 'a'": 2,
    "split_part(s, '-', 1) < 'a'": 2,
    "(case when i = 1 then 'B' else 'b' end) < (case when i > 0 then 'a' end)": 2,
    "with x as (select s as h from {{ this }}) select * from x where h < 'a'": 1,
    "substr(s, 0, 2) = 'A'": 2,
    "substr(s, i, -1) = 'a'": 2,
    "r > 0.1": 1,
    "r in (0.1, 0.7)": 1,
    "r * 3 = 0.3": 2,
    "extract(second from ts) = 45": 2,
    "second(ts) = 45": 2,
    "try_cast(n as int) in (12, 7, 2) and try_cast(s as int) is null": 0,
    "cast(f as varchar) in ('2.5', 'nan', '100.0')": 0,
    "cast(f / 1e7 as varchar) in ('2.5e-07', 'nan', '1e-05')": 0,
    "cast(r as varchar) = '0.1'": 2,
    "cast(ts as varchar) in ('2024-01-07 23:30:00', '2024-02-01 00:10:00.5')": 1,
    "hour(ts) = 23 and minute(ts) = 30": 2,
    "quarter(dt) = 1": 1,
    "week(dt) = 1 and weekofyear(dt) = 1": 1,
    "dayofyear(dt) = 365": 2,
    "dayname(dt) = 'Sunday' and monthname(dt) = 'January'": 2,
    "log(i) < 0.5": 1,
    "dt <= '2024-01-07 12:00:00'": 2,
    "dt < '2024-01-07 12:00:00'": 3,
}


def test_rule_sql_counts_what_it_counts_on_duckdb(warehouse):
    rules = {
        f"r{n}": {"query" if sql.startswith(("with", "select")) else "check": sql}
        for n, sql in enumerate(FAILING_ON_DUCKDB)
    }
    found = counts(warehouse, AWKWARD_ROWS, {}, rules)
    by_sql = {sql: found.get(name, 0) for name, sql in zip(rules, FAILING_ON_DUCKDB, strict=True)}
    expected = dict(FAILING_ON_DUCKDB)
    if not warehouse.has_reals:  # and so no sure text for a float
        expected |= {sql: "error" for sql in expected if re.match(r"cast\([fr] ", sql)}
        expected["r * 3 = 0.3"] = 3
    if warehouse.translates_only_the_core:
        checks = dr.get_run(
            warehouse.lake, "orders", dr.history(warehouse.lake, "orders")[0].run
        ).quality
        said = {sql: str(checks.check(name)) for name, sql in zip(rules, expected, strict=True)}
        refused = [sql for sql in expected if "is not translated" in said[sql]]
        assert len(refused) < len(expected) / 2
        expected |= dict.fromkeys(refused, "error")
    assert by_sql == expected


def test_the_manuals_rules_count_the_same(warehouse):
    select = (
        "(values (1, 'a', 5, 2, timestamp '2024-03-03 13:00:00'), "
        "(2, 'a', -6, 3, timestamp '2024-03-04 00:00:00')) "
        "t(order_id, customer, amount, items, ordered_at)"
    )
    assert warehouse.failures(select, examples("rule-sql.md", "yaml")[0]) == dict.fromkeys(
        ["in_opening_hours", "parts_are_whole", "no_customer_is_negative"], 1
    )


@pytest.mark.xdist_group("postgres")
def test_on_postgres_the_advised_dialect_runs_what_was_refused(postgres_warehouse):
    warehouse = postgres_warehouse.put("select 'ab' as s")
    rules = "columns: {s: {}}\nrules: [{name: own, check: initcap(s) = 'Ab' and 1 / 2 = 0}]\n"

    def own(contract):
        path = warehouse.contract(contract)
        return dr.check(None, warehouse.project.target, "orders", path).quality.check("own")

    [refusal] = examples("rule-sql.md", "text")
    assert own(rules).status == "error" and refusal.strip() in own(rules).detail
    assert own(rules + "dialect: postgres").status == "passed"
    warehouse.project.write({"dataraft.yml": examples("rule-sql.md", "yaml")[1]})
    assert own(rules).status == "passed"
    assert own(rules + "dialect: duckdb").status == "error"
    assert "\ndialect: postgres\n" in dr.draft_contract(None, warehouse.project.target, "orders")


def test_auto_judges_rows_and_measures_by_the_releases_before_a_date(warehouse):
    rules = [Rule(name="total", measure="sum(amount)", max_change="auto")]
    contract = Contract(extra_columns="allow", rows=dr.Rows(max_change="auto"), rules=rules)

    def failures(day, count, **options):
        select = f"(values {', '.join(['(2.5)'] * count)}) t(amount)"
        run = warehouse.publish(select, contract, business_date=f"2025-03-0{day}", **options)
        return {check.name: check.detail.partition(",")[0] for check in run.quality.failures}

    assert [failures(1, 40), failures(2, 60), failures(4, 100)] == [{}, {}, {}]
    assert failures(3, 150, backfill=True) == {
        "rows.max_change": "150 rows; expected 34 to 108",
        "total": "the value is 250% of that expected; 56% to 180% is allowed",
    }
