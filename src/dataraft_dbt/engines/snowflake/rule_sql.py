"""The constructs of rule SQL that are translated to Snowflake. All others are refused by name.

Only those whose meaning its manual settles are listed. An interval is its number of microseconds.
"""

from __future__ import annotations

from dataraft_dbt.sql.types import INTEGER_RANGES
from dataraft_dbt.translation import function_list, texts
from dataraft_dbt.translation.values import Call, Means, Spelling, Unlisted, refused, table

# Snowflake has no 32-bit floats, and no lists, rows or UUIDs that behave as DuckDB's do.
_ABSENT = {"real", "uuid", "list", "map", "row", "json", "age"}
_REFUSED = """
    result of(interval); %|mod(double, #|decimal); <<|xor|bitwise and|bitwise or(int, int)
    regexp_extract|regexp_extract_all|regexp_split_to_array|string_split|str_split(text, ')
    regexp_extract(text, ', #); regexp_replace(text, ', '); regexp_replace(text, ', ', ')
    strptime|try_strptime(text, '); isfinite|age|years of age(timestamp); age(timestamp, timestamp)
    at time zone|moment in(timestamp, '); cast to real(NUMBER); cast to text|digits of(double)
    cast to uuid|try_cast to uuid(text); array_agg|list|first_value|last_value(PLAIN)
    corr(double, double); median(decimal); quantile_cont(NUMBER, decimal); mean of(interval)
    cast to decimal(double); trunc(int|decimal|double, #); log2(double); log(double, double)
"""


def _stored(call: Call) -> str:
    """Spell a column's value without its collation. Refuse a type that isn't translated."""
    if call.type.name in _ABSENT - {"json"} or not call.type.is_known:
        raise Unlisted(f"a column of the type {call.type.name}")
    return call.dialect.uncollated(call.sql[0], call.type)


def _product(call: Call) -> str:
    """Spell the product of decimals, which raises an error where Snowflake might round it."""
    is_long = call.means(
        "(a <> round(a, 6) or b <> round(b, 6)) and a <> round(a) and b <> round(b)"
    )
    cause = "a product of decimals with over six places has no sure value"
    failure = call.failure(f"to_varchar({call.sql[0]})", cause)
    return f"case when {is_long} then {failure} else {call.sql[0]} * {call.sql[1]} end"


def _truncated(call: Call) -> str:
    """Spell `date_trunc`, with weeks that start on Monday whatever the account's setting."""
    unit, time = call.text(0).lower(), call.sql[1]
    if unit == "week":  # its first day is a setting of the account
        return f"dateadd(day, 1 - dayofweekiso({time}), date_trunc(day, {time}))"
    return f"date_trunc({unit}, {time})"


def _read(call: Call) -> str:
    """Spell the cast of a text that gives NULL if it can't be read."""
    name = call.type.name
    if name in INTEGER_RANGES:
        low, high = INTEGER_RANGES[name]
        number = call.filled("try_cast(trim({0}) as number(38,0))")
        return (
            number
            if name == "hugeint"
            else f"iff({number} between {low} and {high}, {number}, null)"
        )
    return call.filled(
        {
            "boolean": "left({0}, 1) in ('t', 'T', 'y', 'Y', '1')",
            "date": "try_to_date(substr({0}, 1, 10), 'YYYY-MM-DD')",
            "timestamp": "try_cast(replace({0}, 'T', ' ') as {type})",
        }.get(name, "try_cast(trim({0}) as {type})")
    )


def _as_text(call: Call) -> str:
    """Spell the cast of a value to text."""
    return call.dialect.text(call.sql[0], call.arguments[0].type)


_OWN: dict[str, Spelling] = {
    "stored value(any)": _stored,
    "greatest|least(ORDERED, ORDERED)": "{name}_ignore_nulls({all})",
    "greatest|least(interval, interval)": None,
    "*(decimal, decimal)": _product,
    # DuckDB's quotient by zero is infinite, with the sign of that zero.
    "/(double, double)": (
        "iff({1} = 0, {0} * cast(iff(atan2({1}, -1) < 0, '-inf', 'inf') as double), "
        "{0} / nullif({1}, 0))"
    ),
    "//(int, int)": "cast(({0} - {0} % {1}) / {1} as bigint)",
    "ceiling(decimal|double)": "ceil({0})",
    "log10(double)": "log(10, {0})",
    "isnan(double)": "{0} = cast('NaN' as double)",
    "isinf(double)": "abs({0}) = cast('inf' as double)",
    "ascii(text)": "unicode({0})",
    "lower|upper(text)": texts.recased,
    "left(text, int)": texts.LEFT_BY_SUBSTR,
    "right(text, int)": texts.RIGHT_BY_SUBSTR,
    "strpos|instr(text, text)": "position({1}, {0})",
    "starts_with|prefix(text, text)": "startswith({all})",
    "ends_with|suffix(text, text)": "endswith({all})",
    "split_part(text, ', int)": texts.unless_empty("iff({2} = 0, left({0}, 0), split_part({all}))"),
    "like(text, ', ')": texts.like_with_escape,
    "week(timestamp)": "weekiso({0})",
    "second|dayofyear(timestamp)": "{name}({0})",
    "isoyear(timestamp)": "yearofweekiso({0})",
    "isodow(timestamp)": "dayofweekiso({0})",
    "epoch_us(timestamp)": "date_part(epoch_microsecond, {0})",
    "epoch_us(interval)": "{0}",
    "interval of(int)": "{0}",
    "date_trunc('year'|'quarter'|'month'|'week'|'day', timestamp)": _truncated,
    "date_trunc('hour'|'minute'|'second', timestamp)": _truncated,
    "clock in(timestamptz, ')": "cast(convert_timezone({1}, {0}) as {type})",
    "+|-(date, int)": "dateadd(day, {name} {1}, {0})",
    "-(date, date)": "datediff(day, {1}, {0})",
    "-(timestamp, timestamp)": Means("epoch_us(a) - epoch_us(b)"),
    "+|-(timestamp, seconds)": "dateadd(second, {name} {1}, {0})",
    "+|-(timestamp, months)": "dateadd(month, {name} {1}, {0})",
    "+|-(timestamp, milliseconds)": "dateadd(millisecond, {name} {1}, {0})",
    "cast to int(double)": (
        "cast(iff(abs({0} - trunc({0})) = 0.5, 2 * round({0} / 2), {0}) as {type})"
    ),
    "cast to timestamptz(timestamp)": "cast({0} as {type})",
    "cast to timestamp(timestamptz)": "cast(convert_timezone('UTC', {0}) as {type})",
    "cast to interval(seconds)": "{0} * 1000000",
    "cast to interval(milliseconds)": "{0} * 1000",
    "cast to text(boolean|int|text|date|timestamp|time)": _as_text,
    "text as(text)": _read,
    "error with(text, ')": (
        "cast(to_varchar(cast({1} || ': ' || substr({0}, 1, 80) as number)) as {type})"
    ),
    "bool_and|min(boolean)": "booland_agg({0}){over}",
    "bool_or|max(boolean)": "boolor_agg({0}){over}",
    "median(int|double)": "median(cast({0} as double)){over}",
}
SPELLINGS = {
    signature: function_list.without_filter(how)
    for signature, how in (function_list.SPELLINGS | table(_OWN) | refused(_REFUSED)).items()
} | {one: None for one in function_list.SPELLINGS if not _ABSENT.isdisjoint(one.parameters)}
