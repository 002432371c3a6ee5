"""The casts and roundings that take more than a template, on any engine."""

from __future__ import annotations

import re
from fractions import Fraction

from dataraft_dbt.sql.patterns import whole_match
from dataraft_dbt.sql.scratch_duckdb import ask_duckdb
from dataraft_dbt.sql.standard import literal
from dataraft_dbt.sql.types import FLOATS, INTEGER_RANGES, DataType
from dataraft_dbt.translation.values import Call, Unlisted, Value

_MAX_PLACES = 11  # the digits of a higher power of ten don't fit into half a double
# `a + b * c`, rounded once. The products of the halves of `b` and `c` are exact.
_B, _C = "(b // 67108864 * 67108864)", "(floor(c * 67108864) / 67108864)"
_FUSED = (
    f"(a + round(b * c)) + ({_B} * {_C} - round(b * c) + {_B} * (c - {_C}) "
    f"+ (b - {_B}) * {_C} + (b - {_B}) * (c - {_C}))"
)
_DECIMAL = r" *[-+]?(\d{1,38}\.?|\d{0,38}\.\d{1,38}){} *"
_ANY_NUMBER = r"[-+]?(0[xb][\da-f_]+|[\d_]*\.?[\d_]*(e[-+]?[\d_.]*)?)"
_DAY = r"([1-9]\d{3}|0[1-9]\d\d|00[1-9]\d|000[1-9])-\d\d-\d\d"
_CLOCK = r"[ T]([01]\d|2[0-3]):[0-5]\d(:[0-5]\d(\.\d{1,6})?)?"
_ANY_DAY = r"-?(\d+[-/\\ ]\d\d?[-/\\ ]\d\d?(\D.*)?|inf|infinity|epoch)"
_EXACT = _DECIMAL.replace("{}", ""), _ANY_NUMBER
_FLOAT = _DECIMAL.replace("{}", r"([eE][-+]?\d\d?)?") + "|NaN|-?Infinity"
FORMS = {
    "int": _EXACT,
    "decimal": _EXACT,
    "double": (_FLOAT, _ANY_NUMBER + r"|[-+]?(nan.*|inf|infinity)"),
    "date": (f"{_DAY}({_CLOCK})?", _ANY_DAY),
    "timestamp": (f"{_DAY}({_CLOCK})?", _ANY_DAY),
    "boolean": ("(?i:true|false|t|f|0|1|yes|no|y|n)", "true|false|t|f|0|1|yes|no|y|n"),
    "uuid": (r"(?i:[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12})", r"\{?-*([\da-f]-*){32}\}?"),
}
"""For each type, the texts that every engine reads alike, and all that DuckDB might read."""


def parsed(call: Call) -> str:
    """Spell the cast of a text to a number or a time.

    A text that only DuckDB might read, such as `0x1F`, raises an error, since NULL would be another
    value.
    """
    plain, loose = FORMS[call.type.name if call.type.name in FORMS else "int"]
    [text] = call.arguments
    failure = call.failure(text.sql, f"a text is in no usual form of {call.type}")
    is_plain = call.dialect.search(text.sql, whole_match(plain))
    value = f"case when {is_plain} then {call.other('text as', text)}"
    if call.name.startswith("cast"):
        return f"coalesce({value} end, case when {text.sql} is not null then {failure} end)"
    is_odd = call.dialect.search(text.sql, whole_match(rf"(?is)[\s\v]*({loose})[\s\v]*"))
    has_content = call.dialect.search(text.sql, r"[\dA-Za-z]")
    return f"{value} when {is_odd} and {has_content} then {failure} end"


def int_if_it_fits(call: Call) -> str:
    """Spell `try_cast` of a number to an integer type, which gives NULL outside its range."""
    low, high = INTEGER_RANGES[call.type.name]
    fits = f"round(a) between {low} and {high}"
    if call.arguments[0].kind in FLOATS:
        fits = f"a >= {low}e0 and a < {high + 1}e0"
    return call.means(f"if({fits}, cast(a as {call.type}), null)")


def median_of_decimals(call: Call) -> str:
    """Spell the median of decimals, cut to their scale as in DuckDB."""
    if len(call.arguments[0].type.parameters) != 2:
        raise Unlisted("`median` of a decimal that was not cast to a size such as decimal(12,2)")
    scale = int(call.arguments[0].type.parameters[1])
    steps = call.value(f"median(cast(a * {10**scale} as bigint))", *call.arguments)
    return call.value(f"cast(trunc(a) as bigint) * {10**-scale:.{scale}f}", steps).sql


def quantile_of_decimals(call: Call) -> str:
    """Spell a continuous quantile of decimals, cut to their scale as in DuckDB."""
    number, share = call.arguments
    if len(number.type.parameters) != 2:
        raise Unlisted("a quantile of a decimal that was not cast to a size such as decimal(12,2)")
    scale = int(number.type.parameters[1])
    steps = call.value(f"cast(a * {10**scale} as bigint)", number)
    place = call.value("(count(a) - 1) * cast(b as double)", steps, share)
    low, high = (
        call.value(f"array_agg(a order by a)[cast({end}(b) as bigint) + 1]", steps, place)
        for end in ("floor", "ceil")
    )
    gap, part = call.value("b - a", low, high), call.value("a - floor(a)", place)
    found = f"cast(trunc({_FUSED}) as bigint)"
    return call.value(f"{found} * {10**-scale:.{scale}f}", low, gap, part).sql


def truncated(call: Call) -> str:
    """Spell `trunc` to some decimal places."""
    if (places := int(call.text(1))) > _MAX_PLACES:
        raise Unlisted(f"`trunc` to over {_MAX_PLACES} places")
    if call.type.name == "decimal":
        return call.means(f"trunc(a * {10**places}) * {10**-places:.{places}f}")
    return call.means(f"cast(trunc(a * 1e{places}) / 1e{places} as {call.type})")


def fractional_remainder(call: Call) -> str:
    """Spell a float's remainder by a fraction. Only a power of two scales a float exactly."""
    parts = 1 / (written_out(call.arguments[1]) or 3)
    if parts not in [2**n for n in range(11)]:
        raise Unlisted("a float's remainder by other than a whole number, 0.5, 0.25 or their like")
    return call.means(f"a * {parts} % 1 / {parts}")


def written_out(number: Value) -> Fraction | None:
    """Give a numeric literal's value, or None for any other expression."""
    found = re.fullmatch(r"\((-?[\d.]+)\)", number.sql)
    return Fraction(found[1]) if found else None


def in_zone(call: Call) -> str:
    """Spell the conversion of a time to or from a named time zone.

    Engines differ on abbreviations, offsets and times before 1972, so those are refused.
    """
    zone = call.text(1)
    if zone.lower() == "utc":
        return call.means(f"cast(a as {call.type})")
    known = f"select 1 from pg_timezone_names() where name = {literal(zone)}"
    if "/" not in zone or not ask_duckdb(known):
        raise Unlisted(f"the time zone {zone[:40]!r}, unlike a name such as 'Europe/Berlin',")
    failure = call.failure(call.means("cast(a as text)"), "a time before 1972 has no sure zone")
    clock = call.other(
        "clock in" if call.type.name == "timestamp" else "moment in", *call.arguments
    )
    return f"case when {call.means('year(a) < 1972')} then {failure} else {clock} end"


def float_as_decimal(call: Call) -> str:
    """Spell the cast of a float to a decimal, rounded as in DuckDB."""
    scale = int(call.type.parameters[1])
    steps = f"cast(round(a * 1e{scale}) as bigint)"
    return call.means(f"cast({steps} * {10**-scale:.{scale}f} as {call.type})")


def float_as_text(call: Call) -> str:
    """Spell a double's text, which raises an error where engines disagree on its last digits."""
    text = call.other("digits of", *call.arguments)
    is_unsure = call.dialect.search(text, r"\d{15}e|e-3\d\d")
    failure = call.failure(text, "a very large or small float has no sure text")
    return f"case when {is_unsure} then {failure} else {text} end"


def real_as_text(call: Call) -> str:
    """Spell a 32-bit float's text, which raises an error unless seven digits give the value.

    DuckDB prints some of the others with more digits than they need.
    """
    [real] = call.sql
    scale = f"case when abs({real}) < 1000 then 10000 when abs({real}) < 100000 then 100 else 1 end"
    wide = f"cast({real} as double precision)"
    short = f"(case when {real} = 0 then {wide} else round({wide} * {scale}) / {scale} end)"
    differs = f"abs({real}) >= 10000000 or cast({short} as real) <> {real}"
    text = call.other("digits of", Value(short, DataType("double")))
    failure = call.failure(f"cast({real} as varchar)", "a real of many digits has no sure text")
    return f"case when {call.means('isfinite(a)')} and ({differs}) then {failure} else {text} end"


def decimal_as_text(call: Call) -> str:
    """Spell a decimal's text, which is certain only if the decimal has a declared size."""
    if len(set(call.arguments[0].type.parameters)) != 2:  # decimal(2,2) has no 0 before its point
        raise Unlisted("the text of a decimal that was not cast to a size such as decimal(12,2)")
    return call.filled("cast({0} as {type})")


def rounded_to_tens(call: Call) -> str:
    """Spell `round` of an integer to tens, hundreds and so on."""
    places = call.arguments[1].constant
    if not isinstance(places, int) or places < -9:
        raise Unlisted("`round` to places from the data, or to over 9 zeros")
    step = 10**-places
    return call.means(f"(cast(a as bigint) + sign(a) * {step // 2}) // {step} * {step}")


def rounded(call: Call) -> str:
    """Spell `round` of a float as DuckDB does it: on the exact value, not on a scaled one."""
    if (places := int(call.text(1))) > _MAX_PLACES:
        raise Unlisted(f"`round` of a float to over {_MAX_PLACES} places")
    size, scale = f"abs({call.sql[0]})", f"cast(1e{places} as double precision)"
    product, spread = f"({size} * {scale})", f"({size} * 134217729)"
    # Dekker's method gives what the product lost, which decides if it seems to end in a half.
    high = f"({spread} - ({spread} - {size}))"
    lost = f"{high} * {scale} - {product} + ({size} - {high}) * {scale}"
    rest = f"{product} - floor({product})"
    up = f"case when {rest} > 0.5 or ({rest} = 0.5 and {lost} >= 0) then 1 else 0 end"
    result = f"sign({call.sql[0]}) * (floor({product}) + {up}) / {scale}"
    return f"case when {size} < 1e290 then {result} else {call.sql[0]} end"
