"""What the constructs mean in other dialects than DuckDB's. Far fewer of them are translated."""

from __future__ import annotations

import functools
import re
from decimal import Decimal

from dataraft_dbt.sql.standard import literal
from dataraft_dbt.translation.casts import written_out
from dataraft_dbt.translation.values import (
    Call,
    Means,
    Signature,
    Spelling,
    Unlisted,
    table,
)

SAME = "as in DuckDB"
OTHER_NAMES = {
    ("snowflake", "iff"): "if",
    ("snowflake", "nvl"): "ifnull",
    ("bigquery", "countif"): "count_if",
}
_STANDARD = """
    result of|is null|count(any); equality of(PLAIN); and|or(boolean, boolean)
    not|is true|is false|bool_and|bool_or(boolean); count rows|now|current date()
    count distinct(PLAIN); like(text, text)
    <|<=|>|>=(NUMBER, NUMBER); <|<=|>|>=(MOMENT, MOMENT); order of|min|max(NUMBER)
    order of|min|max(MOMENT); +|-|*(EXACT, EXACT); +|-|*(double, double); minus of|abs(NUMBER)
    sum(int|decimal|double); row_number|rank|dense_rank(); length|char_length(text)
    year|month|day(timestamp); +|-(timestamp, SPAN); cast to double(NUMBER); cast to text(int|text)
    cast to date|cast to timestamp|cast to timestamptz(MOMENT)
"""
_ALSO = "||(text, text); %|mod(EXACT, EXACT); round(decimal, #); round(decimal); trim(text, ')"
# Their text ignores case or trailing spaces, or is NULL when empty.
_OTHER_TEXT = frozenset({"mysql", "tsql", "teradata", "oracle", "exasol"})
_PLAIN_PATTERN = re.compile(
    r"(?:[^\\\[({]|\\[-.+*?()|^$]|\((?![?*])|\{\d+(?:,\d*)?\}|\[\^?[^\\\[\]]+\])*"
)


def _like(call: Call) -> str:
    """Spell another dialect's `like`, unless its pattern may hold a backslash."""
    pattern = call.arguments[1].constant
    if not isinstance(pattern, str) or "\\" in pattern:
        raise Unlisted("`like` with a backslash, or with a pattern from the data")
    return call.means("a like b")


def _division(call: Call) -> str:
    """Spell another dialect's `/`, in which integers give an integer and zero raises an error."""
    failure = call.failure(f"cast({call.sql[1]} as varchar)", "division by zero")
    quotient = call.means("a // b" if call.parameters[0] == "int" else "a / b")
    return f"case when {call.sql[1]} = 0 then {failure} else {quotient} end"


def _decimal_division(call: Call) -> str:
    """Spell PostgreSQL's division of a decimal by a literal.

    It gives at least 16 digits, so a quotient that ends within them is exact. Any other raises an
    error.
    """
    divisor = written_out(call.arguments[1])
    if not divisor or 10**9 % divisor.numerator:
        raise Unlisted("dividing a decimal by other than a number such as 2, 5 or 100")
    factor = Decimal(divisor.denominator) / divisor.numerator
    quotient = call.means(f"a * {factor:f}")
    text = f"cast({quotient} as varchar)"
    failure = call.failure(text, "a quotient of over 16 digits has no sure value")
    is_long = call.dialect.search(text, r"[1-9](\.?\d){15,}\.?[1-9]")
    return f"case when {is_long} then {failure} else {quotient} end"


def _substring(call: Call) -> str:
    """Spell the standard `substring`, in which a start before the text uses up some length."""
    if not call.arguments[2:]:
        return call.means("substr(a, if(b < 1, 1, b))")
    if not isinstance(length := call.arguments[2].constant, int) or length < 0:
        raise Unlisted("`substring` with a negative length, or one from the data")
    return call.means("substr(a, if(b < 1, 1, b), if(b < 1, greatest(b + c - 1, 0), c))")


def _ilike(call: Call) -> str:
    """Spell another dialect's `ilike` with an ASCII pattern.

    Only two other letters are an ASCII one in lower case, in some locales, so those raise an error.
    """
    pattern = call.arguments[1].constant
    if not isinstance(pattern, str) or "\\" in pattern or not pattern.isascii():
        raise Unlisted("`ilike` with a backslash, beyond ASCII, or with a pattern from the data")
    failure = call.failure(call.sql[0], "the case of a letter beyond ASCII has no sure value")
    is_odd, value = call.dialect.search(call.sql[0], "[\u0130\u212a]"), call.means("a ilike b")
    return f"case when {is_odd} then {failure} else {value} end"


def _recased(call: Call) -> str:
    """Spell another dialect's `lower` or `upper`. Text beyond ASCII raises an error."""
    failure = call.failure(call.sql[0], f"{call.name} of a text beyond ASCII has no sure value")
    is_beyond, value = call.means("strlen(a) > length(a)"), call.means(f"{call.name}(a)")
    return f"case when {is_beyond} then {failure} else {value} end"


def _postgres_match(call: Call) -> str:
    """Spell PostgreSQL's `~`, for a pattern that RE2 reads alike."""
    if not _PLAIN_PATTERN.fullmatch(call.text(1)):
        raise Unlisted(r"`~` with an escape such as \d, a named class or `(?`")
    return call.means(f"regexp_matches(a, {literal(call.text(1))}, 's')")


_CHECKED: dict[str, Spelling] = {
    "like(text, text)": _like,
    "/(double, double)": _division,
    "lower|upper(text)": _recased,
}
_COUNT_IF: dict[str, Spelling] = {"count_if(boolean)": Means("count(case when a then 1 end)")}
_OWN: dict[str, dict[str, Spelling]] = {
    "postgres": {
        "/(int, int)": _division,
        "/(decimal, decimal)": _decimal_division,
        "cast to int(NUMBER)": SAME,
        "cast to text(decimal)": SAME,
        "round(double)": Means("if(abs(a - trunc(a)) = 0.5, 2 * round(a / 2), round(a))"),
        "ilike(text, text)": _ilike,
        "substr|substring(text, int)": _substring,
        "substr|substring(text, int, int)": _substring,
        "quarter|week|hour|minute|dayofweek|isodow|dayofyear|isoyear(timestamp)": SAME,
        "+|-(date, int)": SAME,
        "-(date, date)": SAME,
        "avg(double)": SAME,
        "left|right(text, int)": SAME,
        "strpos(text, text)": SAME,
        "replace(text, ', text)": SAME,
        "date_trunc('year'|'quarter'|'month'|'week'|'day', timestamp)": SAME,
        "greatest|least(NUMBER, NUMBER)": SAME,
        "trim(text)": Means("trim(a, ' ')"),
        "regexp_matches(text, ')": _postgres_match,
    },
    "trino": {
        "/(int, int)": _division,
        "/(double, double)": SAME,
        **_COUNT_IF,
        "<|<=|>|>=(text, text)": SAME,
        "order of|min|max(text)": SAME,
        # NaN is neither equal to a number nor on either side of one.
        "<|<=|>|>=(FLOAT, FLOAT)": lambda call: call.means(
            f"if(cast(isnan(a) as int) + cast(isnan(b) as int) > 0, false, a {call.name} b)"
        ),
        "equality of|max(FLOAT)": None,
        # Trino lacks the first three, and its casts drop microseconds.
        "is true|is false(boolean)": None,
        "char_length(text)": None,
        "cast to timestamp(timestamp)": None,
        "cast to timestamptz(timestamptz)": None,
    },
}


@functools.cache
def meanings(dialect: str) -> dict[Signature, Spelling]:
    """Give the constructs that are translated from a dialect, each in DuckDB's terms."""
    lines = re.split(r"[;\n]", _STANDARD + _ALSO if dialect in _OWN else _STANDARD)
    listed: dict[str, Spelling] = {line.strip(): SAME for line in lines if line.strip()}
    found = table(listed | _CHECKED | _OWN.get(dialect, _COUNT_IF))
    is_left_out = dialect in _OTHER_TEXT
    return {k: v for k, v in found.items() if v and not (is_left_out and "text" in k.parameters)}
