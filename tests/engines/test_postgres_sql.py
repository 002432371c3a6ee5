"""Patterns and nested rules give on PostgreSQL what they give on DuckDB."""

import random

import duckdb
import pytest
from support.patterns import ATOMS, LETTERS, random_pattern, random_texts, texts

import dataraft_dbt as dr
from dataraft_dbt.checks.subject import Readable
from dataraft_dbt.checks.user_sql import bind
from dataraft_dbt.contracts.model import ITEMS, KEYS, VALUES
from dataraft_dbt.errors import ContractError
from dataraft_dbt.sql.standard import literal

pytestmark = pytest.mark.xdist_group("postgres")

CALLS = [
    "regexp_extract(s, {})",
    "regexp_extract_all(s, {})",
    "regexp_split_to_array(s, {})",
    r"regexp_replace(s, {}, '<\0>')",
    "regexp_replace(s, {}, '<>', 'g')",
    "regexp_replace(s, {}, '', 'g')",
]


@pytest.fixture(scope="module")
def both(postgres_server):
    """Evaluates a rule's SQL on the same table in DuckDB, and then in PostgreSQL."""
    with dr.Lake(postgres_server.url()) as lake, duckdb.connect() as duck:
        duck.execute("set TimeZone = 'UTC'")

        def evaluate(sql, table):
            fields = lake.engine.describe(f"select * from {table} as t")
            this = Readable(sql=table, label="it", fields=fields, rows=0)
            bound = bind(
                sql,
                "either",
                written_in="duckdb",
                dialect=lake.engine.dialect,
                this=this,
                asset=None,
            )
            shape = "{}" if bound.is_query else "select {} from {} as this"
            expected = duck.execute(shape.format(sql.replace("{{ this }}", table), table))
            return expected.fetchall(), lake.engine.rows(shape.format(bound.sql, table))

        yield evaluate


def test_random_patterns_match_the_same_texts(both):
    pick, matched = random.Random(1), 0
    table = random_texts(pick, LETTERS, 4)
    for _ in range(200):
        pattern = literal(random_pattern(pick, ATOMS.split()))
        uses = f"regexp_matches(s, {pattern}), s similar to {pattern}"
        expected, found = both(f"select {uses} from {{{{ this }}}}", table)
        assert found == expected, pattern
        matched += len({row[1] for row in found}) == 2
    assert matched > 60


def test_random_patterns_pick_the_same_part_or_are_refused(both):
    pick, compared = random.Random(2), 0
    table = random_texts(pick, "aabbc", 7)
    for _ in range(800):
        pattern = literal(random_pattern(pick, ["a", "b", "c", "[ab]", "."], depth=1))
        call = pick.choice(CALLS).format(pattern)
        try:
            expected, found = both(call, table)
        except ContractError as error:
            assert "another part of the text than RE2" in str(error)
        else:
            assert found == expected, call
            compared += 1
    assert compared > 150


@pytest.mark.parametrize(
    "pattern", ["a{256}", "[a-z]{1,1000}", "a{300,}", "(ab?){255,600}", r"a\Ba+"]
)
def test_repeats_may_be_as_long_as_in_re2(both, pattern):
    lengths = [0, 1, 254, 255, 256, 299, 300, 510, 600, 601, 1000, 1001]
    expected, found = both(f"s similar to '{pattern}'", texts("a" * n for n in lengths))
    assert found == expected
    assert len(set(found)) == 2


def test_what_cannot_be_translated_is_refused_by_name(both):
    for sql, name in [
        (r"regexp_matches(s, '\C')", "one byte"),
        ("regexp_extract(s, 'a+?')", "a lazy repeat"),
        ("regexp_extract(s, 'a|ab')", "alternatives that start alike"),
        ("regexp_extract(s, '(?:(a)*ab){2}', 1)", "inside a repeated group"),
        ("regexp_replace(s, '.*', 'x', 'g')", "match no characters"),
        ("regexp_split_to_array(s, '$')", "match no characters"),
        ("regexp_matches(s, '(')", "not an RE2 pattern"),
    ]:
        with pytest.raises(ContractError, match=name):
            both(sql, texts(["a"]))


def test_rules_inside_json_count_the_same(postgres_warehouse, shop):
    documents = [
        '{"n": 1, "tags": ["a", "b"], "at": "2025-01-01", "a/b": "x"}',
        '{"n": 1.5, "tags": ["a", "a"], "at": "2025-02-30"}',
        '{"n": "x", "tags": "a", "at": null}',
        '{"n": -2, "tags": [1, null, "long"]}',
        "[1]",
        None,
    ]
    select = f"select cast(s as json) as j from {texts(documents)} as t"
    rules = [
        {"path": ["n"], "type": "integer"},
        {"path": ["n"], "min": 0},
        {"path": ["at"], "type": "date"},
        {"path": ["at"], "min": "2025-01-02"},
        {"path": ["a/b"], "nullable": False},
        {"path": ["tags"], "unique_items": True},
        {"path": ["tags"], "length": dr.Length(max=2)},
        {"path": ["tags", ITEMS], "pattern": "[a-z]"},
        {"path": [KEYS], "values": ["n", "tags"]},
        {"path": [VALUES], "nullable": False},
    ]
    contract = dr.Contract(
        columns={"j": dr.Column(nullable=True)},
        rules=[dr.Rule(name=f"rule {n}", column="j", **keys) for n, keys in enumerate(rules)],
    )
    expected = shop.failures(select, contract)
    assert postgres_warehouse.failures(select, contract) == expected
    assert len(expected) == len(rules)
    assert "error" not in expected.values()


def test_more_patterns_than_the_server_caches_are_split_over_scans(postgres_warehouse):
    rules = [dr.Rule(name=f"p{n}", column="s", pattern=f"x{{{n}}}") for n in range(1, 41)]
    contract = dr.Contract(columns={"s": dr.Column()}, rules=rules)
    assert postgres_warehouse.failures("select 'x' as s", contract).keys() == {
        rule.name for rule in rules[1:]
    }
    with dr.Lake(postgres_warehouse.lake) as lake:
        tests = [lake.engine.dialect.search("s", rule.pattern) for rule in rules]
        assert not lake.engine.dialect.fits_one_scan(tests)
        assert lake.engine.dialect.fits_one_scan(tests[:32] * 2)
