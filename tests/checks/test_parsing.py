"""What is known of a user's SQL before it runs."""

import pytest
from sqlglot import exp

import dataraft_dbt as dr
from dataraft_dbt.contracts.rule_sql import parse_rule


@pytest.mark.parametrize(
    ("dialect", "sql"),
    [
        ("snowflake", "id < numbers.nextval"),
        ("snowflake", 'id < db.raw."numbers".NEXTVAL'),
        ("snowflake", "id < db.this.nextval"),
        ("snowflake", "id < identifier('numbers').nextval"),
        ("snowflake", "select 1 from {{ this }} as t where t.id = numbers.nextval"),
        ("snowflake", "select 1 from {{ this }}, table(getnextval(numbers))"),
        ("snowflake", "system$wait(1) is not null"),
        ("snowflake", "\"SYSTEM$CANCEL_ALL_QUERIES\"(1) = ''"),
        ("snowflake", "identifier('system$wait')(1) = ''"),
        ("snowflake", "get_ddl('table', 'other') = ''"),
        ("postgres", "id < lastval()"),
        ("duckdb", "id < ('numbers').nextval()"),
        ("tsql", "id < next value for numbers"),
    ],
)
def test_a_rule_reaches_no_sequence_and_no_system_function(dialect, sql):
    with pytest.raises(dr.ContractError, match="A rule reads only"):
        parse_rule(sql, dialect, "either")


@pytest.mark.parametrize(
    ("dialect", "sql"),
    [
        ("snowflake", "nextval > this.nextval"),
        ("snowflake", "select t.nextval from {{ this }} as t"),
        ("duckdb", "counter.nextval > 0"),
    ],
)
def test_a_column_may_be_called_nextval(dialect, sql):
    assert "nextval" in parse_rule(sql, dialect, "either").tree.sql()


@pytest.mark.parametrize("name", ["text", "date", "list", "map", '"array"', "this.list"])
def test_a_name_before_a_subscript_is_a_column(name):
    tree = parse_rule(f"{name}[1] = any(array[1]::int[1])", "duckdb", "expression").tree
    assert [column.name for column in tree.find_all(exp.Column)] == [name.split(".")[-1].strip('"')]


def test_a_subscripted_column_that_is_named_like_a_type_stays_sensitive(shop):
    rules = [
        dr.Rule(name="listed", query="select text[1] as first from {{ this }}"),
        dr.Rule(name="cast", check="cast(text[1] as int) > 0"),
    ]
    contract = dr.Contract(columns={"text": dr.Column(sensitive=True)}, rules=rules)
    run = shop.publish("select ['a secret'] as text", contract)
    assert run.quality.check("cast").columns == ("text",)
    assert [check.name for check in run.quality.failures] == ["listed", "cast"]
    assert "a secret" not in str([run.quality.checks, shop.rows("_dataraft_store", "samples")])
