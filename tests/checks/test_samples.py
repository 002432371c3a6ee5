"""Values leave the engine only as samples, and sensitive ones never."""

import pytest

import dataraft_dbt as dr
from dataraft_dbt.engines.duckdb.engine import DuckDbEngine

TABLE = "select range as id, 'private' || range as email, -1 as v, 'aside' as other from range(50)"
COLUMNS = {
    "id": dr.Column(),
    "email": dr.Column(sensitive=True),
    "v": dr.Column(),
    "other": dr.Column(),
}


def run_rule(shop, **keys):
    contract = dr.Contract(columns=COLUMNS, key=["id"], rules=[dr.Rule(name="rule", **keys)])
    run = shop.publish(TABLE, contract)
    assert run.status != "published"
    return run


@pytest.mark.parametrize(
    ("keys", "columns"),
    [
        ({"check": "v > 0 or email = ''"}, ("id", "v")),
        ({"column": "email", "pattern": "x"}, ("id",)),
        ({"query": "select * from {{ this }} where v < 0"}, ("id", "v")),
        ({"query": "select v, count(*) as n from {{ this }} group by id, v"}, ("v", "n")),
    ],
)
def test_a_sample_is_bounded_and_holds_the_key_and_the_named_columns(shop, keys, columns):
    [sample] = run_rule(shop, **keys).samples()
    assert (sample.columns, len(sample.rows)) == (columns, 20)


@pytest.mark.parametrize(
    "keys",
    [
        {"query": "select email as e from {{ this }}"},
        {"query": "select upper(email) as v from {{ this }}"},
        {"query": "select v from (select email as v from {{ this }})"},
        {"query": "select * replace (email as v) from {{ this }}"},
        {"query": "select t from {{ this }} t"},
        {"query": "select b as v from {{ this }} t(a, b)"},
        {"query": "select #2 as v from {{ this }}"},
        {"query": "select columns('em.*') as v from {{ this }}"},
        {"query": "select v::text as v from {{ this }} union all select email from {{ this }}"},
        {"check": "email::int > 0"},
        {"check": "error(email)"},
        {"query": "select 1 from {{ this }} t where (t::text)::int > 0"},
        {"measure": "max(email)", "min": 1},
    ],
)
def test_a_sensitive_value_is_stored_nowhere(shop, keys):
    run = run_rule(shop, **keys)
    stored = [shop.sql("from _dataraft.entries"), shop.sql("from _dataraft_store.samples"), run]
    assert "rivate" not in str([*stored, str(run)]).lower().replace("sensitive", "")


def test_a_measured_value_is_a_sample_and_not_evidence(shop):
    run = run_rule(shop, measure="sum(id)", max=7)
    assert "1225" not in str(run.quality.check("rule"))
    assert run.samples()[0].message == "The value is 1225."


def test_row_checks_share_one_scan_and_samples_wait_for_a_failure(shop, monkeypatch):
    scans, rows = [], DuckDbEngine.rows
    monkeypatch.setattr(
        DuckDbEngine, "rows", lambda self, sql: scans.append("candidate_" in sql) or rows(self, sql)
    )
    contract = """
    columns: {id: {min: %d, max: 99}, email: {pattern: 'p.*'}, v: {values: [-1]}, other: {}}
    rules: [{name: a, check: id > v}, {name: b, measure: sum(v), max: 0}]
    """
    shop.publish(TABLE, contract % 0, asset="good")
    assert sum(scans) == 1
    shop.publish(TABLE, contract % 1, asset="bad")
    assert sum(scans) == 3
