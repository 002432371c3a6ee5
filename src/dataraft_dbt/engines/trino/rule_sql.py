"""The constructs of rule SQL that Trino spells in its own way.

An interval is its number of microseconds here, since Trino's own stop at milliseconds.
"""

from __future__ import annotations

import re

from dataraft_dbt.engines.pattern_tokens import can_be_empty, parse_pattern, to_java
from dataraft_dbt.sql.patterns import to_re2
from dataraft_dbt.sql.standard import literal
from dataraft_dbt.translation import function_list
from dataraft_dbt.translation.texts import RIGHT_BY_SUBSTR, joined, re2_pattern
from dataraft_dbt.translation.values import Call, Means, Unlisted, table

_FLOAT_TEXT = (
    "case when is_nan({0}) then 'nan' when is_infinite({0}) then if({0} > 0, 'inf', '-inf') "
    "when {0} = 0 then format('%s', {0}) when abs({0}) >= 0.0001 and abs({0}) < 1e16 "
    r"then regexp_replace(cast(cast({0} as decimal(38,21)) as varchar), '(\.\d+?)0*$', '$1') "
    "when {0} is not null then regexp_replace(replace(replace(replace(format('%s', {0}), "
    r"'.0E', 'E'), 'E', 'e+'), '+-', '-'), 'e-(\d)$', 'e-0$1') end"
)
_IN_ORDER = "array_sort(filter(array[{all}], x -> x is not null))"
_SORTED = "array_sort(filter(array_agg(cast({0} as double)){over}, x -> x is not null))"
_HALF = f"element_at({_SORTED}, greatest(count({{0}}){{over}} / 2 + {{place}}, 1))"
_STAMP = "cast(cast({0} as timestamp(6)) as varchar)"
# Of a clock time that occurs twice, DuckDB takes the later: the one with the next day's offset.
_LATER = "at_timezone(with_timezone({0} + interval '1' day, {1}), 'UTC') - interval '1' day"
_READ = {
    "boolean": "regexp_like({0}, '^[tTyY1]')",
    "double": "try_cast(trim({0}) as double)",
    "date": "try_cast(substr({0}, 1, 10) as date)",
    "timestamp": "try_cast(replace({0}, 'T', ' ') as {type})",
    "uuid": "try_cast({0} as uuid)",
    "decimal": "try_cast(trim({0}) as {type})",
    "int": "try_cast(try_cast(trim({0}) as decimal(38,0)) as {type})",
}


def _stored(call: Call) -> str:
    """Spell a column's value, with `char` as `varchar`. Refuse a column of intervals."""
    if call.type.name == "interval":
        raise Unlisted("a column of intervals")
    return call.filled("cast({0} as varchar)" if call.type.name == "char" else "{0}")


def _age(end: str, start: str) -> str:
    """Give DuckDB SQL for `age` in microseconds, with 30 days to each whole month.

    A month that was broken into has the number of days of the start's month.
    """
    late, early = (f"epoch_us({s}) - epoch_us(date_trunc('month', {s}))" for s in (end, start))
    months = f"date_diff('month', {start}, {end})"
    broken = f"if({late} < {early}, day(last_day({start})) - 30, 0)"
    return f"(({months} * 30 + {broken}) * 86400000000 + ({late}) - ({early}))"


def _regex_part(call: Call) -> str:
    """Spell a function that extracts, replaces or splits by a pattern."""
    text = call.sql[0]
    pattern = to_java(re2_pattern(call, 3 if call.name == "regexp_replace" else None))
    if call.name == "regexp_extract":
        found = f"regexp_extract({text}, {literal(pattern)}, {call.text(2) or 0})"
        return f"coalesce({found}, if({text} is not null, ''))"
    is_repeated = call.name != "regexp_replace" or ("g" in call.text(3) and call.text(2))
    if is_repeated and can_be_empty(parse_pattern(to_re2(call.text(1)))):
        raise Unlisted(f"`{call.name}` with a pattern that can match no characters")
    if call.name != "regexp_replace":
        return f"{call.name.removesuffix('_to_array')}({text}, {literal(pattern)})"
    # Trino replaces every match, so tie the first to the start, and put back what precedes it.
    before = "" if "g" in call.text(3) else r"\A(?s:.*?)"
    replacement = "$1" + "".join(
        f"${int(p[1]) + 2}"
        if p[1:].isdigit()
        else ("\\" if p[-1] in "\\$0123456789" else "") + p[-1]
        for p in re.findall(r"(?s)\\\d|\\\\|.", call.text(2))
    )
    return f"regexp_replace({text}, {literal(f'({before})({pattern})')}, {literal(replacement)})"


SPELLINGS = function_list.SPELLINGS | table(
    {
        "stored value(any)": _stored,
        "result of(interval)": None,
        # DuckDB has NaN above every number, and equal to itself. Only NaN differs from itself here.
        "equality of(FLOAT)": "cast(cast({0} as double) + 0e0 as varchar)",
        "order of(FLOAT)": "if({0} is not null, row(is_nan({0}), if(is_nan({0}), 0, {0} + 0)))",
        ">(FLOAT, FLOAT)": "{0} > {1} or (is_nan({0}) and not is_nan({1}))",
        ">=(FLOAT, FLOAT)": "{0} >= {1} or (is_nan({0}) and {1} is not null)",
        "<(FLOAT, FLOAT)": Means("b > a"),
        "<=(FLOAT, FLOAT)": Means("b >= a"),
        "max(FLOAT)": "if(max(is_nan({0})){over}, cast(nan() as {type}), max({0}){over})",
        "greatest(ORDERED, ORDERED)": f"element_at({_IN_ORDER}, -1)",
        "least(ORDERED, ORDERED)": f"element_at({_IN_ORDER}, 1)",
        "greatest|least(interval, interval)": None,
        "trunc(int|real, #)": None,
        "array_agg|list(boolean|real|date|timestamp|timestamptz|time|uuid)": None,
        "bitwise and(int, int)": "bitwise_and({all})",
        "round(double)": "sign({0}) * round(abs({0}))",  # its own drops the sign of a zero
        "xor(int, int)": "bitwise_xor({all})",
        "repeat(text, #)": "if({0} is not null, array_join(repeat({all}), ''))",
        "ascii(text)": "if({0} = '', 0, codepoint(cast(substr({0}, 1, 1) as varchar(1))))",
        "sqrt(double)": "if({0} < 0, fail('the square root of a negative number'), sqrt({0}))",
        "ln|log10(double)": "if({0} <= 0, fail('the logarithm of zero or less'), {name}({0}))",
        "isnan(double)": "is_nan({0})",
        "isinf(double)": "is_infinite({0})",
        "strlen(text)": "length(to_utf8({0}))",
        "upper(text)": "replace(upper({0}), 'ß', 'ẞ')",
        "md5(text)": "lower(to_hex(md5(to_utf8({0}))))",
        "left(text, int)": "substr({0}, 1, if({1} < 0, length({0}) + {1}, {1}))",
        "right(text, int)": RIGHT_BY_SUBSTR,
        "regexp_extract|regexp_extract_all|regexp_split_to_array(text, ')": _regex_part,
        "regexp_extract(text, ', #)": _regex_part,
        "regexp_replace(text, ', ')": _regex_part,
        "regexp_replace(text, ', ', ')": _regex_part,
        "now()": "current_timestamp(6)",
        "isodow(timestamp)": "day_of_week({0})",
        "isoyear(timestamp)": "year_of_week({0})",
        "epoch_us(timestamp)": (
            "date_diff('second', timestamp '1970-01-01', date_trunc('second', {0})) * 1000000 "
            f"+ cast(substr({_STAMP}, -6) as bigint)"
        ),
        "epoch_us(interval)": "{0}",
        "interval of(int)": "{0}",
        "age(timestamp, timestamp)": Means(f"if(a < b, -{_age('b', 'a')}, {_age('a', 'b')})"),
        "isfinite(timestamp)": None,
        "+|-(timestamp, milliseconds)": "date_add('millisecond', {name} {1}, {0})",
        "cast to interval(milliseconds)": "{0} * 1000",
        "+|-(date, int)": "date_add('day', {name} {1}, {0})",
        "-(date, date)": "date_diff('day', {1}, {0})",
        "-(timestamp, timestamp)": Means("epoch_us(a) - epoch_us(b)"),
        "+|-(timestamp, seconds)": "date_add('second', {name} {1}, {0})",
        "+|-(timestamp, months)": "date_add('month', {name} {1}, {0})",
        "item of(list, int)": "element_at({0}, nullif({1}, 0))",
        "item in(list, item)": (
            "if(cardinality({0}) = 0 or {1} is not null, "
            "any_match({0}, x -> x is not distinct from {1}))"
        ),
        "any of(list, item)": (
            "{0} is not null and any_match({0}, "
            "x -> if(x is not null and {1} is not null, x is not distinct from {1}))"
        ),
        "@>(list, list)": (
            "if({0} is not null, all_match({1}, "
            "x -> x is null or any_match({0}, y -> y is not distinct from x)))"
        ),
        "joined by(list, ')": joined("if(any_match({0}, x -> x is not null), array_join({all}))"),
        "row among(row)": None,  # its `in` on a subquery has other results for rows with a NULL
        "items of(list)": "unnest(transform({0}, x -> row(x)))",  # or a row would be spread out
        "->|->>|json_extract|json_extract_string(json, '|#)": None,
        "cast to int(FLOAT)": (
            "cast(if(abs({0} - truncate({0})) = 0.5, 2 * round({0} / 2), {0}) as {type})"
        ),
        "clock in(timestamptz, ')": "cast(at_timezone({all}) as {type})",
        "moment in(timestamp, ')": (
            f"if(cast(at_timezone({_LATER}, {{1}}) as timestamp(6)) = {{0}}, {_LATER}, "
            "at_timezone(with_timezone({all}), 'UTC'))"
        ),
        "cast to timestamptz(timestamp)": "with_timezone(cast({0} as timestamp(6)), 'UTC')",
        # Its own cast is a second off before 1970.
        "cast to time(timestamp)": f"cast(substr({_STAMP}, -15) as {{type}})",
        "cast to interval(seconds)": "{0} * 1000000",
        "digits of(double)": _FLOAT_TEXT,
        "cast to text(timestamp)": rf"regexp_replace({_STAMP}, '\.?0*$', '')",
        "cast to text(time)": (
            r"regexp_replace(cast(cast({0} as time(6)) as varchar), '\.?0*$', '')"
        ),
        "text as(text)": lambda call: call.filled(_READ.get(call.type.name, _READ["int"])),
        "error with(text, ')": "cast(fail({1} || ': ' || substr({0}, 1, 80)) as {type})",
        "quantile_cont(int|decimal|double, decimal)": None,
        "median(int|double)": "({} + {}) / 2".format(
            _HALF.replace("{place}", "count({0}){over} % 2"), _HALF.replace("{place}", "1")
        ),
    }
)
