"""The constructs of rule SQL that are translated to BigQuery: the core, and a few that are common.

All others are refused by name. An interval is its number of microseconds.
"""

from __future__ import annotations

import re

from dataraft_dbt.sql.types import INTEGER_RANGES
from dataraft_dbt.translation import casts, function_list, texts
from dataraft_dbt.translation.values import Call, Means, Spelling, Unlisted, refused, table

_AS_USUAL = """
    sign, trunc, round, isfinite, substr, substring, character_length, prefix, suffix, instr,
    quarter, dayofweek, weekday, dayofmonth, weekofyear, date_diff, datediff, date_add, last_day,
    local timestamp, cast to boolean, try_cast to int, try_cast to decimal, try_cast to double,
    try_cast to date, try_cast to timestamp, try_cast to boolean, count_if, sum distinct, stddev,
    stddev_samp, stddev_pop, variance, var_samp, var_pop, row_number, rank, dense_rank, lag, lead,
    sqrt, ln, log10, exp, power, pow, epoch, microsecond, millisecond, days of, hours of,
    minutes of, dayname, monthname, log, strftime, lpad, rpad
"""
_REFUSED = """
    order of(double); cast to text(double); isfinite(timestamp); trunc(int|decimal|double, #)
    round(double, #); cast to decimal(double)
"""
_PART = (
    "if({0} is null or {2} is null, null, coalesce(split({0}, {1})[safe_ordinal("
    "if({2} < 0, array_length(split({0}, {1})) + 1 + {2}, {2}))], ''))"
)
_UNITS = "'year'|'quarter'|'month'|'week'|'day'|'hour'|'minute'|'second'"


def _stored(call: Call) -> str:
    """Spell a column's value without its collation. Refuse a column of intervals."""
    if call.type.name == "interval":
        raise Unlisted("a column of intervals")
    return call.dialect.uncollated(call.sql[0], call.type)


def _like(call: Call) -> str:
    """Spell `like` with an escape of its own. BigQuery's is always the backslash."""
    escape = re.escape(call.text(2))
    if escape and re.fullmatch(f"(?s)({escape}.|[^{escape}])*{escape}", call.text(1)):
        raise Unlisted("`like` with a pattern that ends in its escape")
    pieces = re.findall(f"(?s){escape}.|." if escape else "(?s).", call.text(1))
    needs_it = (p[-1] == "\\" or (p[1:] and p[-1] in "%_") for p in pieces)
    pattern = "".join("\\" * bool(need) + p[-1] for p, need in zip(pieces, needs_it, strict=True))
    return f"{call.sql[0]} like {call.dialect.literal(pattern)}"


def _as_decimal(call: Call) -> str:
    """Spell the cast of an exact number to a decimal, which raises an error if it doesn't fit."""
    value, fits = _sized(call, f"cast({call.sql[0]} as bignumeric)")
    failure = call.failure(f"cast({call.sql[0]} as string)", f"a number is beyond {call.type}")
    return f"case when not {fits} then {failure} else {value} end"


def _sized(call: Call, number: str) -> tuple[str, str]:
    """Give a BIGNUMERIC as the call's integer or decimal, and the condition that it fits."""
    digits, scale = map(int, call.type.parameters or (0, 0))
    largest = f"{'9' * (digits - scale) or 0}.{'9' * scale or 0}"
    ends = INTEGER_RANGES.get(call.type.name, (f"-{largest}", largest))
    low, high = (call.dialect.number(str(end)) for end in ends)
    rounded = f"round({number}, {scale})"
    fits = f"({rounded} between {low} and {high})"
    return f"cast({rounded} as {call.dialect.type_name(call.type)})", fits


def _read(call: Call) -> str:
    """Spell the cast of a text that gives NULL if it can't be read."""
    if call.type.name in (*INTEGER_RANGES, "decimal"):
        value, fits = _sized(call, f"safe_cast(trim({call.sql[0]}) as bignumeric)")
        return f"if({fits}, {value}, null)"
    return call.filled(
        {
            "boolean": "left({0}, 1) in ('t', 'T', 'y', 'Y', '1')",
            "date": "safe_cast(substr({0}, 1, 10) as date)",
            "timestamp": "safe_cast({0} || if(length({0}) = 16, ':00', '') as datetime)",
        }.get(call.type.name, "safe_cast(trim({0}) as {type})")
    )


def _as_text(call: Call) -> str:
    """Spell the cast of a value to text. A decimal's has all the places of its declared size."""
    kind = call.arguments[0].type
    if kind.name != "decimal":
        return call.dialect.text(call.sql[0], kind)
    casts.decimal_as_text(call)  # which refuses one of no sure size
    return f"format('%.{kind.parameters[1]}f', {call.sql[0]})"


def _truncated(call: Call) -> str:
    """Spell `date_trunc`, with weeks that start on Monday."""
    return f"datetime_trunc({call.sql[1]}, {call.text(0).lower().replace('week', 'isoweek')})"


_OWN: dict[str, Spelling] = {
    "stored value(any)": _stored,
    "equality of|order of(interval)": "{0}",
    "result of(interval|SPAN|milliseconds|age)": None,
    "<|<=|>|>=(interval, interval)": "{0} {name} {1}",
    # DuckDB has NaN above every number, and equal to itself. Only NaN differs from itself here.
    "equality of(double)": "cast({0} + 0 as string)",
    ">(double, double)": "{0} > {1} or (is_nan({0}) and not is_nan({1}))",
    ">=(double, double)": "{0} >= {1} or (is_nan({0}) and {1} is not null)",
    "<(double, double)": Means("b > a"),
    "<=(double, double)": Means("b >= a"),
    "greatest|least(ORDERED, ORDERED)": "coalesce({name}({all}), {all})",
    "greatest|least(interval, interval)": None,
    "least(double, double)": "if({1} < {0} or {0} is null or is_nan({0}), coalesce({1}, {0}), {0})",
    "min(double)": "coalesce(min(if(is_nan({0}), null, {0})){over}, min({0}){over})",
    "*(decimal, decimal)": "cast({0} as bignumeric) * {1}",  # a NUMERIC would keep nine places
    "/(double, double)": "ieee_divide({all})",
    "//(int, int)": "div({all})",
    "%|mod(EXACT, EXACT)": "mod({all})",
    "isnan(double)": "is_nan({0})",
    "isinf(double)": "is_inf({0})",
    "lower|upper(text)": texts.recased,
    "left(text, int)": texts.LEFT_BY_SUBSTR,
    "right(text, int)": texts.RIGHT_BY_SUBSTR,
    "text from(text, int, int)": "substr({all})",
    "ends_with|suffix(text, text)": "ends_with({all})",
    "split_part(text, ', int)": texts.unless_empty(_PART),
    "like(text, text)": r"{0} like replace({1}, '\\', '\\\\')",
    "like(text, ', ')": _like,
    "now()": "current_timestamp()",
    "year|quarter|month|day|hour|minute|second|dayofyear|isoyear(timestamp)": (
        "extract({name} from {0})"
    ),
    "week(timestamp)": "extract(isoweek from {0})",
    "isodow(timestamp)": "mod(extract(dayofweek from {0}) + 5, 7) + 1",
    "epoch_us(timestamp)": "unix_micros(timestamp({0}, 'UTC'))",
    "epoch_us(interval)": "{0}",
    "interval of(int)": "{0}",
    f"date_trunc({_UNITS}, timestamp)": _truncated,
    "+|-(date, int)": "date_add({0}, interval {name} {1} day)",
    "-(date, date)": "date_diff({all}, day)",
    "-(timestamp, timestamp)": Means("epoch_us(a) - epoch_us(b)"),
    "+|-(timestamp, seconds)": "datetime_add({0}, interval {name} {1} second)",
    "+|-(timestamp, months)": "datetime_add({0}, interval {name} {1} month)",
    "+|-(timestamp, milliseconds)": "datetime_add({0}, interval {name} {1} millisecond)",
    "length|len|array_length(list)": "array_length({0})",
    "cast to int(double)": (
        "cast(if(abs({0} - trunc({0})) = 0.5, 2 * round({0} / 2), {0}) as {type})"
    ),
    "cast to decimal(EXACT)": _as_decimal,
    "cast to timestamptz(timestamp)": "timestamp({0}, 'UTC')",
    "cast to timestamp(timestamptz)": "datetime({0}, 'UTC')",
    "cast to interval(seconds)": "{0} * 1000000",
    "cast to interval(milliseconds)": "{0} * 1000",
    "cast to text(boolean|int|decimal|text|date|timestamp|time)": _as_text,
    "text as(text)": _read,
    "error with(text, ')": "coalesce(error({1} || ': ' || left({0}, 80)), cast(null as {type}))",
    "bool_and|min(boolean)": "logical_and({0}){over}",
    "bool_or|max(boolean)": "logical_or({0}){over}",
}
_ABSENT = {"real", "uuid", "map", "row", "json", "age"}
_LISTED = function_list.CORE | function_list.usual(_AS_USUAL) | table(_OWN) | refused(_REFUSED)
SPELLINGS = {
    one: function_list.without_filter(how)
    for one, how in _LISTED.items()
    if _ABSENT.isdisjoint(one.parameters)
}
