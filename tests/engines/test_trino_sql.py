"""Patterns, rule SQL and nested rules give on Trino what they give on DuckDB."""

import random

import duckdb
import pytest
from support.patterns import ATOMS, LETTERS, random_pattern, random_texts

import dataraft_dbt as dr
from dataraft_dbt.checks.subject import Readable
from dataraft_dbt.checks.user_sql import bind
from dataraft_dbt.contracts.model import ITEMS, VALUES
from dataraft_dbt.sql.text import literal

pytestmark = pytest.mark.xdist_group("trino")

ROWS = """(select i, cast(f as double) as f, cast(d as decimal(9,2)) as d, s, l,
  cast(day as date) as day from (values
  (7, '2.5', 1.25, 'ab-12', array[1, 2], '2025-03-01'),
  (-7, 'NaN', -0.5, 'B\\_c', array[3], '2024-02-29'),
  (0, '-Infinity', 0, '', array[2, 2], '2025-12-31'),
  (2, '-0.125', 3.01, 'É 1,2', null, null),
  (null, null, null, null, null, null)) as v(i, f, d, s, l, day))"""
ON_EACH_ROW = r"""
isnan(f); isinf(f); isfinite(f); f > 1; f <= f; f = f; f <> 2.5; f between 0 and f; 1 < f * 2; i / 2
7 / i > 3; i // 2; d // 2; i % 2; (i > 0) is true; (i > 0) is not false; d > '1.2'; i in ('7', '2')
s like 'B\_c'; s ilike 'b%'; ends_with(s, '12'); starts_with(s, 'B'); contains(s, '-'); len(s)
len(l); contains(l, 2); l[2]; l[-1]; split_part(s, '-', 2); left(s, -1); right(s, 9); right(s, 2)
regexp_matches(s, 'AB', 'i'); regexp_matches(s, '\_', 'l'); regexp_full_match(s, '\w+-\d+')
s not similar to '.*\d'; regexp_extract(s, '(\w+)-(\d+)', 2); regexp_extract_all(s, '\d')
regexp_replace(s, '(\d)', '<\1$1>', 'g'); regexp_replace(s, '\W', ''); regexp_split_to_array(s, '-')
day + 1; day - date '2025-01-01'; day >= '2025-03-01'; day + interval 1 hour; concat(s, i)
cast('2025-01-01 00:00:00.000001' as timestamp); try_cast(right(s, 2) as int); greatest(i, 1)
"""
ON_ALL_ROWS = """
median(i); avg(d); count_if(i > 0); sum(i > 0); max(f); min(f); count(distinct s)
(select count(*) from (select i > 0 as up, count(*) as n from {{ this }} group by all having n > 1))
"""


@pytest.fixture(scope="module")
def differences(trino_server):
    """The expressions whose values on a table are not DuckDB's, from one statement on each."""
    with dr.Lake(trino_server.url) as lake, duckdb.connect() as duck:
        engine = lake.engine

        def compare(expressions, table, stored=None):
            this = Readable(
                sql=table, label="it", fields=engine.describe(f"select * from {table}"), rows=0
            )
            options = {"written_in": "duckdb", "dialect": engine.dialect, "asset": None}
            ours = [bind(sql, "either", this=this, **options).sql for sql in expressions]
            theirs = [sql.replace("{{ this }}", table) for sql in expressions]
            found = engine.rows(f"select {', '.join(ours)} from {stored or table} as this")
            expected = duck.execute(f"select {', '.join(theirs)} from {table} as this").fetchall()
            columns = zip(expressions, zip(*expected), zip(*found), strict=True)  # noqa: B905
            return {sql: (a, b) for sql, a, b in columns if repr(a) != repr(b)}

        yield compare


def test_random_patterns_match_the_same_texts(differences, trino_server):
    pick = random.Random(1)
    table = random_texts(pick, LETTERS, 4)
    # Over VALUES, Trino would compile each pattern again for each row.
    trino_server.sql(f"create or replace table ready.texts as {table}")
    for _ in range(4):
        patterns = [literal(random_pattern(pick, ATOMS.split())) for _ in range(25)]
        uses = [
            f"{use}(s, {p})" for p in patterns for use in ("regexp_matches", "regexp_full_match")
        ]
        assert differences(uses, table, "ready.texts") == {}


@pytest.mark.parametrize("rules", [ON_EACH_ROW, ON_ALL_ROWS], ids=["rows", "aggregates"])
def test_rule_sql_gives_the_same_values(differences, rules):
    assert differences(rules.strip().replace("\n", "; ").split("; "), ROWS) == {}


def test_a_pattern_from_the_data_is_refused_by_name(differences):
    with pytest.raises(dr.ContractError, match="computed from the data"):
        differences(["regexp_matches(s, s)"], ROWS)


def test_rules_inside_nested_values_and_with_huge_bounds_count_the_same(trino_warehouse, shop):
    select = (
        "select l, map(array[k], array[n]) as m, cast(row(n) as struct(n int)) as r, n, "
        "cast(n as decimal(38,18)) as d from (values (['a', 'a'], 'x', 1), (['b', null], 'y', -1), "
        "(['long'], 'x', 0), (null, 'z', null)) t(l, k, n)"
    )
    rules = [
        {"column": "l", "unique_items": True},
        {"column": "l", "path": [ITEMS], "pattern": "[a-z]"},
        {"column": "l", "path": [ITEMS], "nullable": False},
        {"column": "m", "path": ["x"], "min": 1},
        {"column": "m", "path": [VALUES], "min": 0},
        {"column": "r", "path": ["n"], "min": 0},
        {"column": "n", "min": 10**20},
        {"column": "d", "min": 10**30},
        {"column": "d", "values": [1, 10**25]},
    ]
    contract = dr.Contract(
        columns={"n": dr.Column(nullable=True)},
        extra_columns="allow",
        rules=[dr.Rule(name=f"rule {n}", **keys) for n, keys in enumerate(rules)],
    )
    expected = shop.failures(select, contract)
    assert len(expected) == len(rules) and "error" not in expected.values()
    assert trino_warehouse.failures(select, contract) == expected
    samples = dr.get_run(trino_warehouse.lake, "orders").samples()
    assert len(samples) == len(rules) and all(sample.rows for sample in samples)
