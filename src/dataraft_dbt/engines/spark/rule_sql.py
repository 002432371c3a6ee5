"""The core of rule SQL where Spark spells it in its own way, in ANSI mode and UTC."""

from __future__ import annotations

from dataraft_dbt.sql.types import FLOATS, INTEGER_RANGES
from dataraft_dbt.translation import function_list, texts
from dataraft_dbt.translation.values import Call, Unlisted, table

_SURE_PLACES = 6  # Spark keeps so many places of a decimal result, however long it is
_WHOLE = "if(abs({0}) < 1e18, signum({0}) * abs(cast({name}({0}) as double)), {0})"
_UP_TO = "cast(least({1}, 2147483647) as int)"
_READ = {
    "boolean": "left({0}, 1) in ('t', 'T', 'y', 'Y', '1')",
    "date": "try_cast(substr({0}, 1, 10) as date)",
}


def _stored(call: Call) -> str:
    """Spell a column's value without its collation. Refuse a type that isn't translated."""
    if not call.type.is_known or call.type.name == "interval":
        raise Unlisted(f"a column of the type {call.type.name}")
    if call.type.name in FLOATS:  # Iceberg would skip a file's NaN for a filter on the bare column
        return call.filled("{0} * cast(1 as {type})")
    return call.dialect.uncollated(call.sql[0], call.type)


def _exact(call: Call) -> str:
    """Spell arithmetic on decimals, which raises an error where Spark might round the result.

    It gives up places to keep a result within 38 digits.
    """
    left, right = call.sql
    result = f"{left} {call.name} {right}"
    found, *given = (
        f"cast('0' || regexp_extract(typeof({sql}), ',([0-9]+)', 1) as int)"
        for sql in (result, left, right)
    )
    if call.name == "*":
        needed, splits = " + ".join(given), [(n, _SURE_PLACES - n) for n in (0, 2, 4, 6)]
    else:
        needed, splits = f"greatest({', '.join(given)})", [(_SURE_PLACES, _SURE_PLACES)]
    is_short = " or ".join(
        f"{left} = round({left}, {one}) and {right} = round({right}, {other})"
        for one, other in splits
    )
    cause = "a decimal result of over 38 digits has no sure value"
    failure = call.failure(f"cast({left} as string)", cause)
    return f"case when {found} < {needed} and not ({is_short}) then {failure} else {result} end"


def _read(call: Call) -> str:
    """Spell the cast of a text that gives NULL if it can't be read."""
    if call.type.name in INTEGER_RANGES:
        return call.filled("try_cast(try_cast(trim({0}) as decimal(38,0)) as {type})")
    return call.filled(_READ.get(call.type.name, "try_cast(trim({0}) as {type})"))


# Besides the core, it takes the four that the doctor's rules need.
SPELLINGS = function_list.usual("isnan, substr, substring, week") | table(
    {
        "stored value(any)": _stored,
        "+|-|*(decimal, decimal)": _exact,
        # DuckDB's quotient by zero is infinite, with the sign of that zero.
        "/(double, double)": (
            "if({1} = 0, {0} * cast(if(cast({1} as string) = '-0.0', '-inf', 'inf') as double), "
            "{0} / nullif({1}, 0))"
        ),
        "//(int, int)": "{0} div {1}",
        "floor|ceil|ceiling(double)": _WHOLE,  # its own gives a 64-bit integer
        "isnan(double)": lambda call: call.dialect.is_nan(call.sql[0]),
        "lower|upper(text)": texts.recased,
        "trim(text, ')": "trim(both {1} from {0})",
        "ltrim(text, ')": "trim(leading {1} from {0})",
        "rtrim(text, ')": "trim(trailing {1} from {0})",
        "left|right(text, int)": (
            "case when {1} < 0 then {name}({0}, cast(greatest(length({0}) + {1}, 0) as int)) "
            f"when {{1}} >= 0 then {{name}}({{0}}, {_UP_TO}) end"
        ),
        "text from(text, int, int)": "substr({0}, cast({1} as int), cast({2} as int))",
        "strpos(text, text)": "instr({all})",
        "starts_with(text, text)": "startswith({all})",
        "ends_with(text, text)": "endswith({all})",
        "like(text, text)": r"{0} like replace({1}, '\\', '\\\\')",  # DuckDB's has no escape
        "like(text, ', ')": texts.like_with_escape,
        "now()": "current_timestamp()",
        "date_trunc('year'|'quarter'|'month'|'week'|'day', timestamp)": (
            "cast(date_trunc({all}) as {type})"
        ),
        "date_trunc('hour'|'minute'|'second', timestamp)": "cast(date_trunc({all}) as {type})",
        "-(date, date)": "datediff({all})",
        "-(timestamp, timestamp)": None,
        "+|-(timestamp, seconds)": "{0} {name} make_dt_interval(0, 0, 0, {1})",
        "+|-(timestamp, milliseconds)": "{0} {name} make_dt_interval(0, 0, 0, {1} * 0.001)",
        "+|-(timestamp, months)": "{0} {name} make_ym_interval(0, cast({1} as int))",
        "cast to int(decimal)": "cast(round({0}) as {type})",
        "cast to int(double)": "cast(rint({0}) as {type})",
        "cast to decimal(double)": None,
        "cast to timestamptz(timestamp)": "cast({0} as {type})",
        "cast to timestamp(timestamptz)": "cast({0} as {type})",
        "cast to text(double)": None,
        "text as(text)": _read,
        "error with(text, ')": "cast(raise_error({1} || ': ' || substr({0}, 1, 80)) as {type})",
        "sum(int)": "sum(cast({0} as decimal(38,0))){over}",  # its own overflows at 64 bits
    }
)
