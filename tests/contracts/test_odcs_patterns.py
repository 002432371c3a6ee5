"""Patterns keep their meaning between ECMA-262 and RE2."""

import duckdb
import pytest
from hypothesis import given, strategies as st
from support.odcs import odcs

from dataraft_dbt.contracts.odcs.patterns import from_ecma, to_ecma
from dataraft_dbt.sql.patterns import pattern_fault, to_re2, whole_match

CONNECTION = duckdb.connect()
TEXTS = [
    "",
    "a",
    "A",
    "ab",
    "a b",
    "a\n",
    "\r",
    "\v",
    "\xa0",
    "é",
    "😀",
    "-",
    "]",
    "[",
    "1",
    "a.",
    ",",
]


def matched(key, pattern, texts):
    pattern = to_re2(whole_match(pattern) if key == "pattern" else pattern)
    sql = "select regexp_matches(unnest($1), $2)"
    return [found for (found,) in CONNECTION.execute(sql, [texts, pattern]).fetchall()]


@pytest.mark.parametrize(
    ("ecma", "matches", "other"),
    [
        (r"^.$", "é", "\r"),
        (r"^\s$", "\xa0", "a"),
        (r"^[\S]$", "😀", "\ufeff"),
        (r"^[\s-a]$", "-", "A"),
        (r"^[^]$", "\n", ""),
        (r"a[]|b", "b", "a"),
        (r"^[[:a]$", "[", "b"),
        (r"^\uD83D\uDE00\u{1F600}\u00e9$", "😀😀é", "é"),
        (r"^(?<year>\d{4})\/\cJ$", "2024/\n", "2024/J"),
        (r"^a{,2}$", "a{,2}", "aa"),
        (r"^\p{Script=Greek}\p{Letter}$", "λa", "aa"),
        (r"^(?:a)|(?:b)$", "ax", "xa"),
        (r"^a$", "a", "a\n"),
    ],
)
def test_a_pattern_has_ecmas_meaning(ecma, matches, other):
    key, pattern = from_ecma(ecma)
    assert pattern_fault(pattern) is None
    assert matched(key, pattern, [matches, other]) == [True, False]


def test_a_lookahead_loads_and_stops_a_release_by_name(shop):
    contract = odcs("{name: s, logicalTypeOptions: {pattern: '^(?!x)'}}")
    assert shop.failures("select 'a' s", contract) == {"s.search": "error"}


ATOMS = r"a b . \. \s \S \d \w [^a] [\s-] [^\S] []a] [[:alpha:]] [[:^space:]] [[:punct:]] \pL"
ATOMS += r" \x{e9} \x{1F600} \Qa.\E (?P<n>a|b) (?:a|\n) (?i:a) (?s:.) \A \z ^ $ |"


@given(
    st.sampled_from(["pattern", "search"]),
    st.sampled_from(["", "(?i)", "(?s)", "(?m)"]),
    st.lists(st.sampled_from(ATOMS.split()), min_size=1, max_size=3, unique=True),
    st.sampled_from(["", "*", "?"]),
)
def test_a_written_pattern_reads_back_with_the_same_matches(key, flags, atoms, repeat):
    pattern = f"{flags}(?:{''.join(atoms)}){repeat}"
    assert matched(*from_ecma(to_ecma(key, pattern)), TEXTS) == matched(key, pattern, TEXTS)
