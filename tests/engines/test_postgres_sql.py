"""Patterns and rule SQL give on PostgreSQL what they give on DuckDB."""

import random

import duckdb
import pytest
from support.patterns import ATOMS, LETTERS, random_pattern, random_texts, texts

import dataraft_dbt as dr
from dataraft_dbt.checks.subject import Readable
from dataraft_dbt.checks.user_sql import bind
from dataraft_dbt.contracts.model import ITEMS, KEYS, VALUES
from dataraft_dbt.errors import ContractError
from dataraft_dbt.sql.text import literal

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
        expected, found = both(f"[regexp_matches(s, {pattern}), s similar to {pattern}]", table)
        assert found == expected, pattern
        matched += len({row[0][1] for row in found}) == 2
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


ROWS = """(select cast(i as int) as i, cast(f as float8) as f, cast(d as decimal(9,2)) as d, s,
  cast(l as int[]) as l, cast(day as date) as day from (values
  (7, '2.5', 1.25, 'ab-12', array[1, 2], '2025-03-01'),
  (-7, 'NaN', -0.5, 'B\\_c', array[3], '2024-02-29'),
  (0, '-Infinity', 0, '', array[2, 2], '2025-12-31'),
  (2, '-0.125', 3, 'É 1,2', null, null),
  (null, null, null, null, null, null)) as v(i, f, d, s, l, day))"""
RULES = r"""
isnan(f); isinf(f); isfinite(f); f > 1; i / 2; 7 / i > 3; (i / i) = 1; d / i; i // 2; d // 2; i % 2
f % 2 = 0.5; round(f) = 3; round(f, 2) = -0.13; round(d, 1); round(i); abs(d); cast(i as tinyint)
cast(i as hugeint) + 1; s < 'a'; s between 'A' and 'Z'; lower(s) >= 'f'; min(s); max(s); upper(s)
greatest(s, 'a'); s like 'B\_c'; s like 'B\\_c'; s not like '%\'; s ilike 'b$\%' escape '$'
ends_with(s, '12'); suffix(s, 'c'); prefix(s, 'a'); starts_with(s, 'B'); contains(s, '-'); len(s)
strlen(s); len(l); contains(l, 2); l[1]; string_split(s, ','); split_part(s, '-', 2); trim(s)
regexp_matches(s, 'AB', 'i'); regexp_matches(s, '\_', 'l'); regexp_full_match(s, '\w+-\d+')
s not similar to '.*\d'; regexp_extract(s, '(\w+)-(\d+)', 2); regexp_extract(s, '\d+(\.\d+)?')
regexp_extract_all(s, '\d'); regexp_replace(s, '(\d)', '<\1&>', 'g'); regexp_replace(s, '\W', '')
regexp_split_to_array(s, '[-,]'); year(day) = 2025; day + 1
date_diff('day', day, date '2026-01-01')
strftime(day, '%Y-%m'); try_cast(right(s, 2) as int); try_cast(d as int); try_cast(i as varchar)
count_if(i > 0); sum(i > 0); median(i); count(distinct s); count(*) filter (where s < 'a')
if(i > 0, 'x', s); concat(s, i); s || 'x'; coalesce(i, 5) in (5, 7); i is distinct from 2
select count(*) from (select i from {{ this }})
select i > 0 as up, count(*) as n from {{ this }} group by all having n > 1 order by 1
select s from {{ this }} order by s limit 2
select i from {{ this }} qualify row_number() over (order by i desc) = 1
"""


def test_rule_sql_gives_the_same_values(both):
    different = {}
    for sql in RULES.strip().replace("\n", "; ").split("; "):
        try:
            expected, found = both(sql, ROWS)
        except dr.DataraftError as error:
            expected, found = None, error
        if found != expected and repr(found) != repr(expected):  # NaN equals nothing
            different[sql] = (expected, found)
    assert different == {}


@pytest.mark.parametrize(
    "kind", ["int", "tinyint", "decimal(4,1)", "double", "boolean", "date", "timestamp", "uuid"]
)
def test_try_cast_gives_null_for_the_same_texts(both, kind):
    values = ["", "x", "1", " 12 ", "-1.5", "1e2", "300", "99999999999", "true", "No", "1.2.3", "."]
    values += ["2024-02-29", "2025-02-29", "2025-13-01", "2025-3-1 10:00:00.5", "2025-00-10", None]
    values += ["01234567-89ab-cdef-0123-456789abcdef", "-inf"] * (kind in ("uuid", "double"))
    expected, found = both(f"try_cast(s as {kind})", texts(values))
    assert found == expected
    assert len(set(found)) > 1


def test_what_cannot_be_translated_is_refused_by_name(both):
    for sql, name in [
        (r"regexp_matches(s, '\C')", "one byte"),
        ("regexp_matches(s, s)", "computed from the data"),
        ("regexp_extract(s, 'a+?')", "a lazy repeat"),
        ("regexp_extract(s, 'a|ab')", "alternatives that start alike"),
        ("regexp_extract(s, '(?:(a)*ab){2}', 1)", "inside a repeated group"),
        ("regexp_replace(s, '.*', 'x', 'g')", "match no characters"),
        ("regexp_split_to_array(s, '$')", "match no characters"),
        ("regexp_matches(s, '(')", "not an RE2 pattern"),
    ]:
        with pytest.raises(ContractError, match=name):
            both(sql, ROWS)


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
