"""The closed list: each construct of DuckDB's SQL that is translated, with its usual spelling.

Arguments are widened to fit a line, as DuckDB widens them. A name with a space in it stands for
syntax. The tests run every line on every engine, and compare its values with DuckDB's.
Where DuckDB's versions disagree, a line has DuckDB 2's meaning, whichever is installed.
"""

from __future__ import annotations

from dataraft_dbt.translation import casts, texts
from dataraft_dbt.translation.values import (
    Call,
    Means,
    Signature,
    Spelling,
    Unlisted,
    signatures,
    table,
)

CALL, AGGREGATE, INFIX, CAST = (
    "{name}({all})",
    "{name}({all}){over}",
    "{0} {name} {1}",
    "cast({0} as {type})",
)
_DAYS = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday"
_MONTHS = "January February March April May June July August September October November December"


def _named(number: str, names: str) -> Means:
    """Define a construct that gives the name at a number's place in a list, such as a month's."""
    cases = (f"when {place} then '{name}'" for place, name in enumerate(names.split(), 1))
    return Means(f"case {number} {' '.join(cases)} end")


def _crossed(seconds: int, unit: str) -> Means:
    """Define `date_diff` in a fixed unit, as the count of that unit's boundaries crossed."""
    start, end = (f"epoch_us(date_trunc('{unit}', {side}))" for side in "bc")
    return Means(f"({end} - {start}) // {seconds}000000")


def _full_years(end: str, start: str) -> str:
    """Give DuckDB SQL for the number of whole years from `start` to `end`."""
    day, other = (f"month({side}) * 32 + day({side})" for side in (end, start))
    earlier = f"cast({end} as time) < cast({start} as time)"
    is_short = f"{day} < {other} or ({day} = {other} and {earlier})"
    return f"(year({end}) - year({start}) - if({is_short}, 1, 0))"


def _mean_interval(call: Call) -> str:
    """Spell the mean of intervals as DuckDB computes it.

    It divides the days and the microseconds apart, and adds the remainder of the microseconds
    whole.
    """
    day = 86_400_000_000
    sums = f"sum(epoch_us(a) // {day})", f"sum(epoch_us(a) % {day})", "count(a)"
    mean = f"a // c * {day} + a % c * {day} // c + b // c + b % c"
    return call.other(
        "interval of", call.value(mean, *(call.value(sql, *call.arguments) for sql in sums))
    )


def _shifted(call: Call) -> str:
    """Spell `<<`, which raises an error on a negative number."""
    failure = call.failure(call.means("cast(b as text)"), "`<<` has a negative number")
    value = call.means("a * cast(power(2, b) as bigint)")
    return f"case when {call.means('a < 0 or b < 0')} then {failure} else {value} end"


def _joined(call: Call) -> str:
    """Spell the joining of a list's items, which gives an empty text for an empty list."""
    found = call.other("joined by", *call.arguments)
    return f"case when {call.means('len(a) = 0')} then '' else {found} end"


def _first_dimension(call: Call) -> str:
    """Spell `array_length` of the first dimension, and refuse any other."""
    if call.text(1) != "1":
        raise Unlisted("`array_length` of another dimension than 1")
    return call.means("len(a)")


def _membership(call: Call) -> str:
    """Spell a test for an item in a list."""
    return call.other("item in", *call.arguments)


def without_filter(spelling: Spelling) -> Spelling:
    """Give a spelling that refuses a `filter` clause, if this one is an aggregate's template."""
    if not (isinstance(spelling, str) and "{over}" in spelling):
        return spelling

    def spelled(call: Call) -> str:
        if call.over.startswith(" filter"):
            raise Unlisted("`filter` after an aggregate, unlike `case` inside it,")
        return call.filled(spelling)

    return spelled


_LINES: dict[str, Spelling] = {
    # A stored value as it is read, a value as it is compared or sorted, and as it is given out.
    "stored value(any) any": "{0}",
    "equality of(PLAIN) PLAIN": "{0}",
    "equality of(interval) interval": "{0}",
    "order of(PLAIN) PLAIN": "{0}",
    "order of(interval) interval": "{0}",
    "result of(any) any": "{0}",
    "result of(SPAN) any": None,
    "result of(milliseconds|age) any": None,
    "result of(interval) any": "{0}",
    # Logic
    "and|or(boolean, boolean) boolean": INFIX,
    "not(boolean) boolean": "not {0}",
    "is null(any) boolean": "{0} is null",
    "is true(boolean) boolean": Means("coalesce(a, false)"),
    "is false(boolean) boolean": Means("coalesce(not a, false)"),
    "<|<=|>|>=(ORDERED, ORDERED) boolean": INFIX,
    "greatest|least(ORDERED, ORDERED) ORDERED": CALL,
    "greatest|least(interval, interval) interval": None,  # DuckDB 2 has a month above 90 days here
    # Numbers
    "+|-|*(NUMBER, NUMBER) NUMBER": INFIX,
    "/(int, int) double": Means("cast(a as double) / b"),
    "/(decimal, decimal) double": Means("cast(a as double) / b"),
    "/(FLOAT, FLOAT) FLOAT": INFIX,
    "//(int, int) int": "{0} / {1}",
    "//(decimal, decimal) double": Means("a / b + 0 % b"),  # which raises for zero
    "%|mod(EXACT, EXACT) EXACT": "{0} % {1}",
    "%|mod(FLOAT, #) FLOAT": "{0} % {1}",
    "%|mod(FLOAT, decimal) FLOAT": casts.fractional_remainder,
    "bitwise or(int, int) int": Means("xor(a, b) + (a & b)"),
    "<<(int, int) int": _shifted,
    "bitwise and(int, int) int": "cast({0} as bigint) & cast({1} as bigint)",
    "xor(int, int) int": "cast({0} as bigint) # cast({1} as bigint)",
    "minus of(NUMBER) NUMBER": "- {0}",
    "abs(NUMBER) NUMBER": CALL,
    "sign(NUMBER) int": Means(
        "case when a = 0 or isnan(a) then 0 when a > 0 then 1 when a < 0 then -1 end"
    ),
    "floor|ceil|ceiling(decimal) decimal": CALL,
    "floor|ceil|ceiling(FLOAT) FLOAT": CALL,
    "floor|ceil|ceiling(int) double": "cast({0} as {type})",
    "trunc|round(int) int": "{0}",
    "trunc(decimal) decimal": Means("if(a < 0, ceil(a), floor(a))"),
    "trunc(FLOAT) FLOAT": Means("if(a < 0, ceil(a), floor(a))"),
    "trunc(int, #) int": "{0}",
    "trunc(decimal, #) decimal": casts.truncated,
    "trunc(FLOAT, #) FLOAT": casts.truncated,
    "round(decimal) decimal": CALL,
    "round(double) double": CALL,
    "round(real) real": Means("cast(round(cast(a as double)) as real)"),
    "round(int, #) int": "{0}",
    "round(int, int) int": casts.rounded_to_tens,
    "round(decimal, #) decimal": CALL,
    "round(double, #) double": casts.rounded,
    "round(real, #) real": Means("cast(round(cast(a as double), b) as real)"),
    "sqrt|ln|log10|exp(double) double": CALL,
    "log(double) double": Means("log10(a)"),
    # The last term is zero, and raises for the base 1.
    "log(double, double) double": Means("log10(b) / log10(a) + ln(abs(sign(a - 1)))"),
    "pi() double": CALL,
    # The quotient can miss a power of two by a last digit, which `floor` would magnify.
    "log2(double) double": Means(
        "if(power(2, round(ln(a) / ln(2))) = a, round(ln(a) / ln(2)), ln(a) / ln(2))"
    ),
    "power|pow(double, double) double": "power({0}, {1})",
    "isnan|isinf(double) boolean": CALL,
    "isfinite(double) boolean": Means("not (isnan(a) or isinf(a))"),
    # Text
    "||(text, text) text": INFIX,
    "length|len|char_length|character_length(text) int": "length({0})",
    "strlen(text) int": "octet_length({0})",
    "ascii(text) int": CALL,
    "chr(#) text": CALL,
    "repeat(text, #) text": CALL,
    "lower|upper|md5(text) text": CALL,
    "reverse(text) text": texts.reversed_,
    "trim|ltrim|rtrim(text) text": texts.trimmed,
    "trim|ltrim|rtrim(text, ') text": CALL,
    "left(text, int) text": CALL,
    "right(text, int) text": CALL,
    "text from(text, int, int) text": "substr({0}, cast({1} as int), cast({2} as int))",
    "substr|substring(text, int) text": texts.substring,
    "substr|substring(text, int, int) text": texts.substring,
    "replace(text, ', text) text": texts.unless_empty("replace({all})"),
    "replace(text, text, text) text": (
        "case when {1} = '' and {2} is not null then {0} else replace({all}) end"
    ),
    "translate(text, ', ') text": CALL,
    "lpad|rpad(text, #, ') text": texts.unless_empty(CALL),
    "strpos|instr(text, text) int": "strpos({all})",
    "contains(text, text) boolean": Means("strpos(a, b) > 0"),
    "starts_with|prefix(text, text) boolean": "starts_with({all})",
    "ends_with|suffix(text, text) boolean": Means("right(a, length(b)) = b"),
    "string_split|str_split(text, ') text[]": texts.unless_empty("split({all})"),
    "split_part(text, ', int) text": Means(
        "if(a is not null and c is not null, coalesce(string_split(a, b)[c], ''), null)"
    ),
    "like(text, text) boolean": INFIX,
    "like(text, ', ') boolean": "{0} like {1} escape {2}",
    "ilike(text, text) boolean": Means("lower(a) like lower(b)"),
    "ilike(text, ', ') boolean": texts.like_in_any_case,
    "regexp_matches|regexp_full_match(text, ') boolean": texts.matches,
    "regexp_matches|regexp_full_match(text, ', ') boolean": texts.matches,
    "regexp_extract(text, ') text": CALL,
    "regexp_extract(text, ', #) text": CALL,
    "regexp_extract_all|regexp_split_to_array(text, ') text[]": CALL,
    "regexp_replace(text, ', ') text": CALL,
    "regexp_replace(text, ', ', ') text": CALL,
    # Times. One with a zone is taken in UTC.
    "current date|current_date|today() date": Means("cast(now() as date)"),
    "now() timestamptz": "current_timestamp",
    "local timestamp() timestamp": Means("cast(now() as timestamp)"),
    "year|quarter|month|week|day|hour|minute(timestamp) int": (
        "cast(extract({name} from {0}) as bigint)"
    ),
    "second(timestamp) int": "cast(floor(extract(second from {0})) as bigint)",
    "hour|minute(time) int": "cast(extract({name} from {0}) as bigint)",
    "microsecond(timestamp) int": Means("epoch_us(a) - epoch_us(date_trunc('minute', a))"),
    "millisecond(timestamp) int": Means("microsecond(a) // 1000"),
    "decade(timestamp) int": Means("year(a) // 10"),
    "century(timestamp) int": Means("(year(a) + 99) // 100"),
    "isoyear(timestamp) int": "cast(extract(isoyear from {0}) as bigint)",
    "dayofyear(timestamp) int": "cast(extract(doy from {0}) as bigint)",
    "isodow(timestamp) int": "cast(extract(isodow from {0}) as bigint)",
    "dayofweek|weekday(timestamp) int": Means("isodow(a) % 7"),
    "dayofmonth(timestamp) int": Means("day(a)"),
    "weekofyear(timestamp) int": Means("week(a)"),
    "dayname(timestamp) text": _named("isodow(a)", _DAYS),
    "monthname(timestamp) text": _named("month(a)", _MONTHS),
    "strftime(timestamp, ') text": texts.formatted,
    "isfinite(timestamp) boolean": CALL,
    "epoch_us(timestamp) int": "cast(extract(epoch from {0}) * 1000000 as bigint)",
    # A year has 360 days here, and 365.25 in `epoch`.
    "epoch_us(interval) int": (
        "cast((extract(epoch from {0}) - extract(year from {0}) * 453600) * 1000000 as bigint)"
    ),
    "interval of(int) interval": (
        "div({0}, 1000000) * interval '1' second + {0} % 1000000 * interval '1 microsecond'"
    ),
    "age(timestamp, timestamp) age": CALL,
    "age(timestamp) age": Means("age(current_date, a)"),
    "epoch(timestamp) double": Means("epoch_us(a) / 1000000"),
    "epoch(interval) double": Means("epoch_us(a) // 1000000 + epoch_us(a) % 1000000 / 1000000"),
    "date_trunc('year'|'quarter'|'month'|'week'|'day', timestamp) timestamp": CALL,
    "date_trunc('hour'|'minute'|'second', timestamp) timestamp": CALL,
    "make_date(int, int, int) date": Means(
        "cast(if(a < 1000, lpad('' || a, 4, '0'), '' || a) "
        "|| if(b < 10, '-0', '-') || b || if(c < 10, '-0', '-') || c as date)"
    ),
    "to_timestamp(int) timestamptz": Means("timestamptz '1970-01-01' + interval (a) second"),
    "strptime|try_strptime(text, ') timestamp": texts.read_time,
    "at time zone(timestamp, ') timestamptz": casts.in_zone,
    "moment in(timestamp, ') timestamptz": "{0} at time zone {1}",
    "at time zone(timestamptz, ') timestamp": casts.in_zone,
    "clock in(timestamptz, ') timestamp": "{0} at time zone {1}",
    "days of(interval) int": Means("epoch_us(a) // 86400000000"),
    "hours of(interval) int": Means("epoch_us(a) // 3600000000 % 24"),
    "minutes of(interval) int": Means("epoch_us(a) // 60000000 % 60"),
    "years of age(timestamp) int": Means("extract(year from age(current_date, a))"),
    "years of age(timestamp, timestamp) int": Means(
        f"if(a < b, -{_full_years('b', 'a')}, {_full_years('a', 'b')})"
    ),
    "last_day(timestamp) date": Means(
        "cast(date_trunc('month', a) + interval 1 month as date) - 1"
    ),
    "date_diff|datediff('year', timestamp, timestamp) int": Means("year(c) - year(b)"),
    "date_diff|datediff('quarter', timestamp, timestamp) int": Means(
        "4 * (year(c) - year(b)) + quarter(c) - quarter(b)"
    ),
    "date_diff|datediff('month', timestamp, timestamp) int": Means(
        "12 * (year(c) - year(b)) + month(c) - month(b)"
    ),
    "date_diff|datediff('day', timestamp, timestamp) int": Means(
        "cast(c as date) - cast(b as date)"
    ),
    "date_diff|datediff('week', timestamp, timestamp) int": Means("date_diff('day', b, c) // 7"),
    "date_diff|datediff('hour', timestamp, timestamp) int": _crossed(3600, "hour"),
    "date_diff|datediff('minute', timestamp, timestamp) int": _crossed(60, "minute"),
    "date_diff|datediff('second', timestamp, timestamp) int": _crossed(1, "second"),
    "+|-(date, int) date": "{0} {name} cast({1} as int)",
    "-(date, date) int": INFIX,
    "-(timestamp, timestamp) interval": INFIX,
    "+|-(timestamp, seconds) timestamp": "{0} {name} {1} * interval '1' second",
    "+|-(timestamp, months) timestamp": "{0} {name} {1} * interval '1' month",
    "+|-(timestamp, milliseconds) timestamp": "{0} {name} {1} * interval '1 millisecond'",
    "date_add(timestamp, SPAN) timestamp": Means("a + b"),
    "*(int, SPAN) SPAN": INFIX,
    "*(SPAN, int) SPAN": INFIX,
    # Lists, maps and JSON
    "length|len|array_length(list) int": lambda call: call.dialect.items(call.sql[0]),
    "array_length(list, #) int": _first_dimension,
    "item of(list, int) item": "{0}[{1}]",
    "list_contains|array_contains|contains(list, item) boolean": _membership,
    "item in(list, item) boolean": "list_contains({all})",
    "any of(list, item) boolean": "{0} is not null and {1} = any({0})",
    "@>(list, list) boolean": (
        "case when {0} is not null and {1} is not null then not exists "
        "(select unnest({1}) except select unnest({0}) except select null) end"
    ),
    "array_to_string(list, ') text": _joined,
    "joined by(list, ') text": texts.joined(
        "case when cardinality(array_remove({0}, null)) > 0 then array_to_string({all}) end"
    ),
    "row among(row) row": "{0}",
    "items of(list) item": "unnest({0})",
    "map_keys(map) keys": CALL,
    "map_values(map) values": CALL,
    "->(json, '|#) json": INFIX,
    "->>(json, '|#) text": INFIX,
    "json_extract(json, '|#) json": Means("a -> b"),
    "json_extract_string(json, '|#) text": Means("a ->> b"),
    # Casts
    "cast to int(boolean|int|decimal) int": CAST,
    "cast to int(FLOAT) int": CAST,
    "cast to decimal(EXACT) decimal": CAST,
    "cast to decimal(double) decimal": casts.float_as_decimal,
    "cast to real(NUMBER) real": CAST,
    "cast to double(NUMBER) double": CAST,
    "cast to date(MOMENT) date": CAST,
    "cast to timestamp(MOMENT) timestamp": CAST,
    "cast to timestamptz(date) timestamptz": Means("cast(cast(a as timestamp) as timestamptz)"),
    "cast to timestamptz(timestamp) timestamptz": "{0} at time zone 'UTC'",
    "cast to timestamptz(timestamptz) timestamptz": "{0}",
    "cast to date(timestamptz) date": Means("cast(cast(a as timestamp) as date)"),
    "cast to timestamp(timestamptz) timestamp": "cast({0} at time zone 'UTC' as {type})",
    "cast to time(timestamp) time": CAST,
    "cast to interval(seconds) interval": "{0} * interval '1' second",
    "cast to interval(milliseconds) interval": "{0} * interval '1 millisecond'",
    "cast to boolean(EXACT) boolean": Means("a <> 0"),
    "cast to text(boolean|int|text|date|timestamp|time|uuid) text": CAST,
    "cast to text(double) text": casts.float_as_text,
    "cast to text(real) text": casts.real_as_text,
    "digits of(double) text": "cast({0} as {type})",
    "cast to text(decimal) text": casts.decimal_as_text,
    "cast to text(timestamptz) text": Means("cast(cast(a as timestamp) as text) || '+00'"),
    **{f"cast to {kind}|try_cast to {kind}(text) {kind}": casts.parsed for kind in casts.FORMS},
    "try_cast to int(NUMBER) int": casts.int_if_it_fits,
    "text as(text) any": "try_cast({0} as {type})",
    "error with(text, ') any": "cast(error({1}) as {type})",
    # Aggregates and window functions
    "count rows() int": "count(*){over}",
    "count(any) int": AGGREGATE,
    "count distinct(PLAIN) int": "count(distinct {0}){over}",
    "count distinct(row) int": "count(distinct {0}){over}",
    "count_if(boolean) int": "sum(cast({0} as int)){over}",
    "sum(boolean) int": "sum(cast({0} as int)){over}",
    "sum(EXACT) EXACT": AGGREGATE,
    "sum distinct(EXACT) EXACT": "sum(distinct {0}){over}",
    "sum(double) double": AGGREGATE,
    "avg|stddev|stddev_samp|stddev_pop|variance|var_samp|var_pop(double) double": AGGREGATE,
    "mean of(interval) interval": _mean_interval,
    "corr(double, double) double": (
        "case when count({0} + {1}){over} > 0 "
        "then coalesce(corr({all}){over}, cast('NaN' as {type})) end"
    ),
    "array_agg|list(PLAIN) PLAIN[]": "array_agg({0}){over}",
    "min|max(ORDERED) ORDERED": AGGREGATE,
    "bool_and|bool_or(boolean) boolean": AGGREGATE,
    "min(boolean) boolean": "bool_and({0}){over}",
    "max(boolean) boolean": "bool_or({0}){over}",
    "median(int|double) double": "percentile_cont(0.5) within group (order by {0}){over}",
    "median(decimal) decimal": casts.median_of_decimals,
    "median(real) any": None,
    "quantile_cont(int|double, decimal) double": (
        "percentile_cont({1}) within group (order by {0}){over}"
    ),
    "quantile_cont(decimal, decimal) decimal": casts.quantile_of_decimals,
    "quantile_cont(real, decimal) any": None,
    "quantile_disc(EXACT, decimal) EXACT": None,
    "quantile_disc(FLOAT, decimal) FLOAT": None,
    "row_number|rank|dense_rank() int": AGGREGATE,
    "percent_rank|cume_dist() double": AGGREGATE,
    "ntile(#) int": AGGREGATE,
    "lag|lead|first_value|last_value(PLAIN) PLAIN": AGGREGATE,
    "lag|lead(PLAIN, #) PLAIN": AGGREGATE,
    "lag|lead(EXACT, #, #) EXACT": AGGREGATE,
    "lag|lead(FLOAT, #, #) FLOAT": AGGREGATE,
}
SPELLINGS = table(_LINES)
# Every engine gets these, for the plain types. It must ask for any other construct.
_CORE_NAMES = """
    stored value, equality of, order of, result of, error with, and, or, not, is null, is true,
    is false, <, <=, >, >=, greatest, least, +, -, *, /, minus of, abs, floor, ceil, ceiling, ||,
    length, len, char_length, lower, upper, trim, ltrim, rtrim, left, right, replace, strpos,
    contains, starts_with, ends_with, like, ilike, regexp_matches, regexp_full_match, current date,
    current_date, today, now, year, month, day, hour, minute, date_trunc, cast to int,
    cast to decimal, cast to double, cast to date, cast to timestamp, cast to timestamptz,
    cast to text, count rows, count, count distinct, sum, avg, min, max, bool_and, bool_or
"""
_BEYOND_CORE_TYPES = {"real", "uuid", "list", "map", "row", "json", "age", "interval"}


def usual(names: str) -> dict[Signature, Spelling]:
    """Give the usual spellings of the constructs that a text names, between commas."""
    wanted = {name.strip() for name in names.split(",")}
    return {one: spelling for one, spelling in SPELLINGS.items() if one.name in wanted}


CORE = {
    one: spelling
    for one, spelling in usual(_CORE_NAMES).items()
    if _BEYOND_CORE_TYPES.isdisjoint(one.parameters)
}
RESULTS = dict(found for line in _LINES for found in signatures(line))
AGGREGATES = frozenset(
    one.name.split()[0] for one, spelling in SPELLINGS.items() if "{over}" in str(spelling)
) | {"quantile_disc", "percentile_cont", "percentile_disc", "percentilecont", "percentiledisc"}
AGGREGATES |= {"string_agg", "groupconcat"}
