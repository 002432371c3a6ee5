"""DuckDB misses the `A` of `a|[aA]`. A rule's patterns match it, however they are given."""

import duckdb
import pytest

import dataraft_dbt as dr
from dataraft_dbt.engines.duckdb.patterns import with_safe_patterns

MATCHES = [
    "regexp_matches(s, {})",
    "s.regexp_matches({})",
    "(s || '').regexp_full_match({}, 's')",
    "main.regexp_matches(s, {})",
    "\"REGEXP_MATCHES\"(s, {}, ('s'))",
    "regexp_extract(s, {}, 0, 'c') = 'A'",
    "regexp_extract_all(s, {}) = ['A']",
    "s.regexp_replace({}, 'l', 'g') = 'l'",
    "len(regexp_split_to_array(s, {})) = 2",
    "len(string_split_regex(s, {})) = 2",
    "s ~ ({}) and ~id < 0",
    "not (s::text !~ ({}))",
    "s similar to {} and true",
    "(select text ~ ({}) and case ~id when 0 then false else true end from (select s as text))",
    "regexp_matches(s, if(regexp_matches(s, {}), 'A', 'B'))",
]
PATTERNS = ["'a|[aA]'", "('a|[aA]')", "'a|' || '[aA]'", "$$a|[aA]$$", "'a|[aA]'::text", "this.p"]
PATTERNS += ["[p][1]", "case when id = 1 then p end", "concat(p, '')", "(p::enum('a|[aA]'))"]


def test_a_rule_sees_each_match(shop):
    checks = [f"not ({match.format(pattern)})" for match in MATCHES for pattern in PATTERNS]
    contract = dr.Contract(rules=[dr.Rule(name=f"r{n}", check=c) for n, c in enumerate(checks)])
    failures = shop.failures("select 1 as id, 'A' as s, 'a|[aA]' as p", contract)
    assert [check for n, check in enumerate(checks) if failures.get(f"r{n}") != 1] == []


def test_a_filter_sees_each_match(shop):
    shop.publish("select 'A' as s, 'a|[aA]' as p")
    source = dr.source_release(shop.lake, "orders").where("s.regexp_matches(p)")
    assert source.to_arrow().num_rows == 1


@pytest.mark.parametrize("options", ["", ", 'l'", ", ('l')", ", 'i'"])
def test_other_patterns_keep_their_meaning(options):
    patterns = ["", "|", "x|", r"a\|b", "[|]", "[]|]x", r"\Qa|b\E|x", r"\Qa|b", "(a|b)\n|é", None]
    rows = "(select unnest($1) as p), (select unnest(['', 'a|b', '|', 'x', 'é', 'b\n', null]) s)"
    sql = f"select regexp_replace(s, p, '#'{options}) from {rows} order by p, s"
    with duckdb.connect() as connection:
        found, expected = (
            connection.execute(text, [patterns]).fetchall()
            for text in (with_safe_patterns(sql), sql)
        )
    assert found == expected


def test_a_constant_pattern_stays_constant():
    sql = "select regexp_extract('A', ('(a|' || '[aA])'), ['letter'])"
    assert duckdb.sql(with_safe_patterns(sql)).fetchall() == [({"letter": "A"},)]


@pytest.mark.parametrize("sql", ["s ~ any(['a'])", "regexp_matches(s, regex := 'a')"])
def test_a_pattern_that_cannot_be_made_safe_is_refused(sql):
    with pytest.raises(dr.ContractError, match=r"Join the matches|Give them in order"):
        with_safe_patterns(sql)
