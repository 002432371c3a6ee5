"""The constructs of rule SQL that PostgreSQL spells in its own way."""

from __future__ import annotations

import functools
import re

from dataraft_dbt.engines.postgres.casts import try_cast
from dataraft_dbt.engines.postgres.patterns import for_extracting
from dataraft_dbt.sql.scratch_duckdb import ask_duckdb
from dataraft_dbt.sql.standard import literal
from dataraft_dbt.translation import function_list
from dataraft_dbt.translation.texts import re2_pattern, unless_empty
from dataraft_dbt.translation.values import Call, Unlisted, table

_BY_CODE_POINT = '({0} collate "C")'
_FLOAT_TEXT = (
    "regexp_replace(case when abs({0}) >= 1 and abs({0}) < 1e16 then {0}::text::numeric::text "
    """else replace(lower({0}::text collate "C"), 'infinity', 'inf') end, """
    r"'^(-?[0-9]+)$', '\1.0')"
)
# `concat` isn't immutable, so the planner doesn't raise this ahead of time for a literal.
_ERROR = "cast(cast(concat({1}) || ': ' || left({0}, 80) as int)::text as {type})"
_JSON_PATH = re.compile(r"\$(?:\.\w+|\[\d+\])+|[^$/][^*]*")


def _division(call: Call) -> str:
    """Spell the division of floats, in which zero gives an infinity or NaN as in DuckDB."""
    if call.arguments[1].constant:
        return call.filled("{0} / {1}")
    infinity = "cast(case when {1}::text = '-0' then '-Infinity' else 'Infinity' end as {type})"
    return call.filled(
        f"case when {{1}} = 0 then {{0}} * {infinity} else {{0}} / nullif({{1}}, 0::real) end"
    )


def _recased(call: Call) -> str:
    """Spell `lower` or `upper` with DuckDB's mapping of letters.

    PostgreSQL's own functions follow the locale, and may change a text's length.
    """
    ascii_only = call.filled(
        'case when octet_length({0}) = length({0}) then {name}({0} collate "C")'
    )
    return f'({ascii_only} else translate({call.sql[0]}, {_cases(call.name)}) end) collate "C"'


@functools.cache
def _cases(function: str) -> str:
    """Give the letters that DuckDB's `lower` or `upper` changes, and what it changes them to."""
    codes = f"select * from range(1, {0xD800}) union all select * from range({0xE000}, {0x20000})"
    letters = f"select chr(range::int) as c from ({codes})"
    changed = ask_duckdb(
        f"select c, {function}(c) from ({letters}) where c <> {function}(c) order by c"
    )
    return ", ".join(literal("".join(side)) for side in zip(*changed, strict=True))


def _regex_part(call: Call) -> str:
    """Spell a function that extracts, replaces or splits by a pattern."""
    text = f'({call.sql[0]} collate "C")'
    if call.name == "regexp_replace":
        written, is_global = call.text(2), "g" in call.text(3)
        # The engines differ on an empty match that follows another.
        pattern = for_extracting(re2_pattern(call, 3), may_be_empty=not (written and is_global))
        replacement = re.sub(r"(?s)\\.", lambda m: r"\&" if m[0] == r"\0" else m[0], written)
        rest = ", ".join(map(literal, (pattern, replacement, ("g" if is_global else ""))))
        return f"regexp_replace({text}, {rest})"
    pattern = for_extracting(re2_pattern(call), may_be_empty=call.name != "regexp_split_to_array")
    if call.name == "regexp_split_to_array":
        return f"regexp_split_to_array({text}, {literal(pattern)})"
    # With the whole pattern as the first group, group 0 is like any other.
    arguments = f"{text}, {literal(f'({pattern})')}"
    found = f"coalesce((regexp_match({arguments}))[{int(call.text(2) or 0) + 1}], '')"
    if call.name == "regexp_extract_all":
        found = f"array(select hit[1] from regexp_matches({arguments}, 'g') as hit)"
    return f"case when {text} is not null then {found} end"


def _json_part(call: Call) -> str:
    """Spell the extraction of a part of JSON by a literal path."""
    path, value = call.arguments[1].constant, call.sql[0]
    if isinstance(path, str) and not _JSON_PATH.fullmatch(path):
        raise Unlisted(f"the JSON path {path[:40]!r}")
    steps = (
        re.findall(r"\.(\w+)|\[(\d+)\]", str(path))
        if str(path)[0] == "$"
        else [(path, "") if isinstance(path, str) else ("", path)]
    )
    for key, place in steps:
        # Where a key repeats, DuckDB takes the first and `->` the last.
        members = f"json_each(case when json_typeof({value}) = 'object' then {value} end)"
        items = f"(case when json_typeof({value}) = 'array' then {value} end -> {place})"
        value = (
            f"(select value from {members} where key = {literal(key)} limit 1)" if key else items
        )
    if call.name == "->":
        return value
    # DuckDB would print the rest anew, in its own way.
    text = "(j #>> array[]::text[])"
    fraction = f"{text} ~ '^-?([1-9][0-9]{{0,14}}[.]|0[.]0{{0,3}}[1-9])[0-9]*$'"
    failure = _ERROR.format(
        text, "'->> found an object, an array or an unusual number'", type="text"
    )
    return (
        "select case when json_typeof(j) in ('string', 'boolean', 'null') "
        f"or {text} ~ '^(0|-?[1-9][0-9]{{0,17}})$' then {text} "
        f"when {text} ~ '^0[.]0+$' then '0.0' "
        f"when {fraction} then {_FLOAT_TEXT.format(f'({text}::float8)')} "
        f"else {failure} end from (select {value} as j) as part"
    )


def _remainder(call: Call) -> str:
    """Spell the remainder of a float, which PostgreSQL has no operator for."""
    rest = "cast(trunc(a) as bigint) % b + cast(a - trunc(a) as double)"
    return call.means(f"cast(if(isfinite(a) and b > 0, {rest}, a * 0 / 0) as {call.type})")


def _discrete_quantile(call: Call) -> str:
    """Spell `quantile_disc`, with its share lowered a trifle so that it picks DuckDB's row.

    As a float, 0.07 of 100 rows is a little over 7, which would be the 8th.
    """
    if not re.fullmatch(r"\([01]?\.\d{0,4}\)", call.sql[1]):
        raise Unlisted("a quantile other than a number of up to four places")
    return call.filled("percentile_disc({1} * 0.99999999999999) within group (order by {0}){over}")


SPELLINGS = function_list.SPELLINGS | table(
    {
        "stored value(any)": lambda call: call.filled(
            {"text": "cast({0} as text)", "json": "to_json({0})"}.get(call.arguments[0].kind, "{0}")
        ),
        "order of(text)": _BY_CODE_POINT,
        "<|<=|>|>=(text, text)": _BY_CODE_POINT + ' {name} ({1} collate "C")',
        "greatest|least(text, text)": "{name}(" + _BY_CODE_POINT + ", {1})",
        "min|max(text)": "{name}(" + _BY_CODE_POINT + "){over}",
        "/(FLOAT, FLOAT)": _division,
        "//(int, int)": "div({0}, {1})",
        "%|mod(FLOAT, #)": _remainder,
        "floor|ceil|ceiling(real)": "cast({name}({0}) as real)",
        "trunc(decimal|double)": "trunc({0})",
        "floor|ceil|ceiling|trunc|round(decimal)": "{name}(cast({0} as numeric))",
        "round(double)": "trunc({0} - sign(- {0}) * 0.49999999999999994::float8)",
        "isnan(double)": "{0} = 'NaN'",
        "isinf(double)": "abs({0}) = 'Infinity'",
        "lower|upper(text)": _recased,
        "trim(text, ')": "btrim({all})",
        "left|right(text, int)": "{name}({0}, cast({1} as int))",
        "string_split|str_split(text, ')": unless_empty(
            "case when {0} = '' then array[''] else string_to_array({all}) end"
        ),
        "like(text, text)": "{0} like {1} escape ''",
        "regexp_extract|regexp_extract_all|regexp_split_to_array(text, ')": _regex_part,
        "regexp_extract(text, ', #)": _regex_part,
        "regexp_replace(text, ', ')": _regex_part,
        "regexp_replace(text, ', ', ')": _regex_part,
        "epoch(interval)": "cast(extract(epoch from {0}) as {type})",
        "item of(list, int)": (
            "({0})[cast({1} + case when {1} < 0 then array_upper({0}, 1) + 1 "
            "else array_lower({0}, 1) - 1 end as int)]"
        ),
        "item in(list, item)": (
            "case when cardinality({0}) = 0 then false "
            "when {0} is not null and {1} is not null then coalesce({1} = any({0}), false) end"
        ),
        "map_keys|map_values(map)": None,
        "quantile_disc(EXACT, decimal)": _discrete_quantile,
        "quantile_disc(FLOAT, decimal)": _discrete_quantile,
        "->|->>(json, '|#)": _json_part,
        "cast to int(boolean)": "cast(cast({0} as int) as {type})",
        "digits of(double)": _FLOAT_TEXT,
        "text as(text)": lambda call: try_cast(call.sql[0], call.type),
        "error with(text, ')": _ERROR,
    }
)
