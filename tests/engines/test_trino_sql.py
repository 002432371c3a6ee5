"""Patterns and nested rules give on Trino what they give on DuckDB."""

import random

import duckdb
import pytest
from support.patterns import ATOMS, LETTERS, random_pattern, random_texts

import dataraft_dbt as dr
from dataraft_dbt.checks.subject import Readable
from dataraft_dbt.checks.user_sql import bind
from dataraft_dbt.contracts.model import ITEMS, VALUES
from dataraft_dbt.sql.standard import literal

pytestmark = pytest.mark.xdist_group("trino")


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
