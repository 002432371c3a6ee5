"""A table of awkward values, and the rule SQL that is tried on it."""

import random
import re
import textwrap
from itertools import product

from dataraft_dbt.sql.standard import literal
from dataraft_dbt.translation.function_list import RESULTS

TEXTS = [
    *(
        "Hello World",
        "hello",
        "",
        " pad ",
        "\xa0nbsp\u3000",
        "\ttab\n",
        "a,b,,c",
        "a\\b",
        "a_b",
        "%",
    ),
    *("ß É İ ǅ ΟΔΟΣ", "😀e\u0301", "\uffee", "x\ny", "ab-12", "Z", "a", "o", "A", "it's"),
]
FLOATS = [
    "2.5",
    "-2.5",
    "0.5",
    "3.5",
    "2.675",
    "0.1",
    "0",
    "-0.0",
    "0.49999997",
    "100",
    "-7",
    "1.005",
]
TIMES = [
    *("2024-02-29 23:59:59.999999", "2024-01-07 00:00:00", "2021-01-03 12:30:45.5"),
    *("2020-01-31 10:00:00", "2024-12-30 00:10:00", "1969-12-31 23:59:59.25"),
    *("2000-12-31 23:00:00", "2025-03-30 01:30:00", "0010-01-08 00:00:00", "9980-01-31 18:45:00"),
]
# By name: the type, in DuckDB's spelling, and the texts of the values.
VALUES = {
    "b": ("boolean", ["true", "false"]),
    "i": ("int", ["7", "-7", "0", "1", "2", "-1", "3", "-3", "100", "20"]),
    "n": ("decimal(12,3)", ["2.5", "-2.5", "0", "2.675", "0.1", "-0.5", "7", "1234.565", "3.5"]),
    "f": ("double", [*FLOATS, "NaN", "Infinity", "-Infinity", "1e-7", "1.5e20", "123456789.125"]),
    "g": ("double", [*FLOATS, "0.49999999999999994"]),
    "r": ("real", [*FLOATS, "NaN", "Infinity"]),
    "s": ("varchar", TEXTS),
    "d": ("date", [time[:10] for time in TIMES]),
    "ts": ("timestamp", TIMES),
    "tz": ("timestamptz", [time + "+00:00" for time in TIMES[:8]] + ["2024-01-07 01:00:00+05:30"]),
    "t": ("time", ["00:00:00", "10:00:00.5", "23:59:59.999999"]),
    "u": ("uuid", ["01234567-89ab-cdef-0123-456789abcdef", "f1234567-89ab-cdef-8123-456789abcdef"]),
}
COLUMNS = VALUES | {f"{name}2": kind for name, kind in VALUES.items()}
COLUMNS["big"] = ("bigint", ["9007199254740993", "-9007199254740993", "16777217", "3"])
COLUMNS["wide"] = ("decimal(38,18)", ["0.100000000000000001", "12345678901.5", "-1", "0.1"])
COLUMNS["num"] = (
    "varchar",
    ["12", " 7 ", "-1.5", "2.5", "+3", ".5", "1.", "x", "", "1.2.3", "99999999999", "1,5", "-"],
)
COLUMNS["day"] = (
    "varchar",
    [
        "2024-02-29",
        "2025-02-29",
        "2025-13-01",
        "2025-03-01 10:00:00.5",
        "2025-03-01T23:59:59",
        "31/01/2024",
        "x",
        "",
    ],
)
COLUMNS["flag"] = ("varchar", ["true", "No", "T", "0", "y", "2", "on", ""])
COLUMNS["js"] = (
    "json",
    [
        '{"a": "x", "b": {"c": 1.50}, "l": [7, "y"]}',
        '{"a": null, "a.b": true}',
        '{"a": -3, "a": 4}',
        '[0.001, {"a": 1}]',
        '"a"',
        '{"a": "é\\n", "l": []}',
    ],
)
COLUMNS["iv"] = ("interval", ["1 day", "24 hours", "1 month", "30 days", "-1 second", "1 year"])
NESTED = {
    "l": ["array[7, 2, null]", "array[3]", "array[0, 0, -1]", "cast(array[] as {ints})"],
    "st": ["cast(row(1, 'a') as {struct})", "cast(row(null, null) as {struct})"],
    "m": ["map(array['k', 'j'], array[1, null])"],
}
LACKING = {"postgres": ("st", "m"), "trino": ("js", "iv"), "duckdb": ()}
ROWS = 60


def table_sql(dialect):
    """The same rows for each engine, in the columns that it can store."""
    from dataraft_dbt.sql.types import engine_type

    pick, items, columns = random.Random(1), ["id"], [list(map(str, range(ROWS)))]
    words = {"ints": "int[]", "struct": "struct(x int, y varchar)"}
    if dialect.name == "trino":
        words = {"ints": "array(int)", "struct": "row(x int, y varchar)"}
    for name in [*COLUMNS, *NESTED]:
        cells = (
            [sql.format(**words) for sql in NESTED[name]]
            if name in NESTED
            else list(map(literal, COLUMNS[name][1]))
        )
        cells = (["null", *cells] * ROWS)[:ROWS]
        pick.shuffle(cells)
        if name not in LACKING[dialect.name]:
            kind = name in COLUMNS and dialect.type_name(engine_type(COLUMNS[name][0]))
            items.append(f"cast({name} as {kind}) as {name}" if kind else name)
            columns.append(cells)
    rows = ", ".join(f"({', '.join(row)})" for row in zip(*columns, strict=True))
    names = ", ".join(item.split()[-1] for item in items)
    return f"select {', '.join(items)} from (values {rows}) as v({names})"


_OF_KIND = ["b", "i", "n", "r", "f", "s", "d", "ts", "tz", "t", "u", "(ts - ts2)"]
_SYNTAX = {
    **{
        name: f"{{0}} {name} {{1}}"
        for name in [
            "and",
            "or",
            "<",
            "<=",
            ">",
            ">=",
            "+",
            "-",
            "*",
            "/",
            "//",
            "%",
            "||",
            "like",
            "ilike",
        ]
    },
    **{name: f"{{0}} {name}" for name in ("is null", "is true", "is false")},
    "not": "not {0}",
    "minus of": "-{0}",
    "count distinct": "count(distinct {0})",
}
_IN_ORDER = ("lag", "lead", "first_value", "last_value")
_CASTS = "smallint bigint decimal(12,2) real double varchar date timestamp timestamptz time boolean"


def every_combination():
    """Each construct whose arguments are columns, on every type or pair of types."""
    shapes = {"{0} = {1}", "{0} is distinct from {1}", "coalesce({0}, {1})", "{0} || 'x'"}
    shapes |= {"rank() over (order by {0} desc)", "count(*) over (partition by {0})"}
    shapes |= {f"cast({{0}} as {kind})" for kind in _CASTS.split()}
    for one in RESULTS:
        places = iter(["{0}", "{1}", "{1}"])
        given = ["2" if p == "#" else p if p[0] == "'" else next(places) for p in one.parameters]
        if "'" in one.parameters or one.name in ("->", "->>"):
            continue
        if one.name in _SYNTAX:
            shapes.add(_SYNTAX[one.name].format(*given))
        elif one.name in ("array_agg", "list"):
            shapes.add(f"{one.name}({{0}} order by id)")
        elif one.name.isidentifier() and given:
            shapes.add(
                f"{one.name}({', '.join(given)})"
                + " over (partition by b order by id)" * (one.name in _IN_ORDER)
            )
    seconds = [f"{name}2" if name.isalpha() else "(ts - d)" for name in _OF_KIND]
    return sorted({shape.format(*pair) for shape in shapes for pair in product(_OF_KIND, seconds)})


_NARROWER = {"n": "i", "r": "i n", "f": "i n r", "g": "i n cast(g)", "ts": "d tz", "tz": "d ts"}


def widened(sql):
    """The case with each column in turn, and all of a type, swapped for one that fits there too."""
    for name, others in _NARROWER.items():
        column = re.compile(rf"(?<![\w'%.-]){name}(2?)(?![\w'(])")
        for other in others.split():
            swap = rf"{other}\1" if other.isalpha() else r"cast(g\1 as real)"
            yield column.sub(swap, sql)
            for found in column.finditer(sql):
                yield sql[: found.start()] + found.expand(swap) + sql[found.end() :]
    yield re.sub(r"(?<=.)ts - ts2|ts - ts2(?=.)", "iv", sql)


def quoted():
    """Numbers and times in quotes, which take a type from what stands beside them."""
    shapes = cases("""
        X = Q; X > Q; Q <= X; X is distinct from Q; X in (Q, '7'); X in (Q, Y); X between Q and Y
        X not between Q and Q; coalesce(X, Q); coalesce(X, Q, Y); greatest(X, Q); nullif(X, Q)
        if(b, Q, X); case when b then X when b2 then Y else Q end; X + Q; X - Q; Q - X; X * Q; X / Q
        case X when Q then 1 when Y then 2 end; Q in (select X from {{ this }}); abs(Q) > X
        date_diff('hour', X, Q); date_diff('day', Q, X); (X, b) in ((Q, true), (Y, b2))
        (X, b) in ((Q, true), (Q, false)); (X, b) = (Q, true); X = any([Q])
        list_contains([X, Y], Q)
    """)
    numbers = ["i", "n", "r", "f", "(n * 2)", "cast(n as decimal(9,1))"], ["2.6749", "2.5", "-0.5"]
    times = ["d", "ts", "tz"], ["2024-01-07 01:00:00+05:30", "2024-01-07 12:00", "2024-01-07"]
    return [
        shape.replace("X", column).replace("Y", other).replace("Q", literal(text))
        for (columns, texts), other in ((numbers, "n2"), (numbers, "2.67"), (times, "ts2"))
        for shape, column, text in product(shapes, columns, texts)
    ]


def cases(text):
    """A line that is indented continues the one before it."""
    return re.split(r"\n|; ", textwrap.dedent(text).strip().replace("\n  ", " "))


ON_EACH_ROW = cases(r"""
i = null; coalesce(null, i, 5); greatest(i, null, i2); least(s, 'a', s2); nullif(i, 0)
i + 7 % 3; i % 3 * 2; i - 8 // 3; s || i + 1; s || 'x' like '%ox'; b or b2 and not b; not i > 0
nullif(f, f2); ifnull(s, 'x'); i in (1, 7, null); i not in (1, 2.5); f in (2.5, f2, 0)
r in (0.1, 100); s in ('', s2); d in ('2024-01-07', ts); i in ('7', '2'); n > '1.2'; f = 'NaN'
f < 'inf'; b = 'true'; u = '01234567-89AB-cdef-0123-456789abcdef'; t < '10:00'
d < '2024-01-07 12:00:00'; d between '2020-01-01' and '2024-1-7'; ts <= '2024-01-07'
tz = '2024-01-07 01:00:00+05:30'; s between 'A' and 'Z'; i not between i2 and 10
f between 0.5 and f2; r > 0.1; r * 3 = 0.3; r = 1e-1; i is not null; b is not true
b is not distinct from b2; if(b, i, n); if(b, 'x', s); case when b then f when i > 0 then 1 end
case i when 7 then 'a' when 0 then s else 'B' end; case f when f2 then 1 else 0 end
case when b then d else tz end; 0.1 + 0.2 = 0.3; 1 / 3 * 3 = 1; 1e2 * i; -i % 3; i / i2 * i2
i * 1.0 / 3; 7 / i; 7 // 2; (i ^ 2) + 1; i - -1; big + 1; big = 9007199254740993; big / 3; big // 2
big % 2; big > r; big * 1e0; wide + i; wide > 0.1; wide * 2; round(wide, 17); floor(wide)
cast(wide as bigint); cast(wide as varchar); round(n, 0); round(g, 1); round(g * 100) / 100
round(g); round(i / 2); abs(n - g) < 0.01; floor(coalesce(i, n)); round(coalesce(big, n)); g % 2
mod(g, 3); n // 2; i // nullif(i2, 0); i % nullif(i2, 0); mod(i, 3); n % 0.3; mod(n, 2)
mod(cast(g as real), 2); sqrt(abs(g)); ln(abs(g) + 1); log(abs(i) + 1); log10(abs(n) + 1); exp(g)
power(i, 2); pow(abs(g), 0.5); cast(g as int); cast(cast(g as real) as int)
cast(g as decimal(12,2)); cast(g as real); try_cast(i * 1000 as smallint)
try_cast(n * 100 as smallint); try_cast(f as varchar); cast(n * 2 as decimal(9,1)) || ''
cast(n as decimal); try_cast(num as int); try_cast(num as bigint); try_cast(num as decimal(4,1))
try_cast(num as double); try_cast(day as date); try_cast(day as timestamp)
try_cast(flag as boolean); try_cast(coalesce(u || '', s) as uuid); cast(i || '' as int)
cast(n || '' as decimal(9,1)); cast(g || '' as double); cast(d || '' as date); cast(u || '' as uuid)
cast(ts || '' as timestamp); cast(b || '' as boolean); concat(s, i, b, null, f); date(ts)
lower(s) >= 'f'; upper(s) < s2; trim(s, 'Hd '); ltrim(s, 'a,'); rtrim(s, '')
trim(leading 'h' from s); substr(s, 2, 3); substr(s, 0, 3); substr(s, -3, 2); substr(s, i, i2)
substring(s, i2, i); substring(s from 2 for 2); left(s, 2); right(s, 2); position('o' in s)
replace(s, 'l', s2); lpad(s, 3, '0'); rpad(s, 20, 'xy'); lpad(s, 0, 'x'); string_split(s, ',')
str_split(s, 'l')[2]; split_part(s, ',', 2); split_part(s, ',', i); len(string_split(s, ','))
s like 'a\b'; s not like '%o%'; s like '_'; s like 'x_y'; s like 'a$_b' escape '$'
s not like '!%' escape '!'; s ilike 'H%'; s not ilike '%é%'; s similar to 'H.*'
s not similar to '.*\d'; s ~ 'ello'; s !~ '.*ello.*'; regexp_matches(s, '^x.y$')
regexp_matches(s, '\bW'); regexp_matches(s, '^h', 'i'); regexp_matches(s, 'a\b', 'l')
regexp_full_match(s, '\w+-\d+'); regexp_full_match(s, 'x.y', 's'); regexp_extract(s, '\d+(\.\d+)?')
regexp_extract(s, '(\w+)-(\d+)', 2); regexp_extract_all(s, '[a-e]'); regexp_replace(s, '\W', '')
regexp_replace(s, '(l)', '<\1&$1\0>', 'g'); regexp_replace(s, '\s*', '', 'g')
regexp_split_to_array(s, '[-,]'); d <= current_date; d < today(); ts <= now()
tz < current_timestamp - interval 900 day; extract(second from ts); extract(dow from d)
extract(isodow from d); extract(doy from tz); extract(epoch from ts); extract(week from d)
date_part('Year', d); date_trunc('MONTH', d) = d; d + 1; d + interval 1 month
ts - interval '1 year'; tz + interval '36 hours'; tz - interval 1 quarter; d + interval (i) day
ts - i * interval '2' week; date_add(d, interval 2 day); date_add(ts, interval 1 month)
ts + interval 1 minute * i; d + i * interval 1 month; d - interval 1 month * i
ts - d > interval '1000 days'; ts - ts2 <= '1 hour'
epoch(max(ts - ts2) over ()); epoch(min(ts - ts2) over ())
d - date '2020-01-01'; ts > timestamptz '2024-01-07 00:00:00+01'; strftime(ts, '%Y-%m-%dT%H:%M:%S')
strftime(d, '%A %a %B %b %j %y Q%%'); strftime(tz, '%u %w'); strftime(ts, '%u') not in ('6', '7')
concat_ws(', ', s, i, null, s2); concat_ws('', s, s2); translate(s, 'lolé', '012'); i & 5 = 5
big & i; make_date(2020 + i, month(d), abs(i) % 28 + 1); make_date(year(d), 2, 28)
to_timestamp(i * 1000000); strptime(strftime(ts, '%d.%m.%Y %H:%M'), '%d.%m.%Y %H:%M')
try_strptime(day, '%d/%m/%Y'); ts at time zone 'UTC'; tz at time zone 'utc'
ts at time zone 'UTC' > tz; if(year(tz) > 1971, tz, null) at time zone 'Europe/Berlin'
(if(year(ts) > 1971, ts, null) at time zone 'UTC') at time zone 'America/St_Johns'
if(year(ts) > 1971, ts, null) at time zone 'America/New_York'; (tz at time zone 'UTC') || ''
timezone('Asia/Tokyo', if(year(d) > 1971, d, null)); timezone('UTC', timezone('UTC', tz)) || ''
timezone('Asia/Tokyo', timezone('Europe/Oslo', if(year(tz) > 1971, tz, null)))
timezone('America/New_York', timestamp '2024-11-02' + id * interval 45 minute)
timezone('America/New_York', timestamp '2024-03-09' + id * interval 45 minute)
timezone('Australia/Lord_Howe', timestamp '2024-04-07' + id * interval 5 minute)
timezone('America/Sao_Paulo', date '2017-10-01' + id); n <> '2.6749'; n in ('2.4999', '1e-1')
n between '2.5004' and '7'; coalesce(n, '0.0005'); n * 2 > '5'; i = '6.5'; r = '0.1'
extract(day from ts - ts2); date_part('day', (tz - d)); extract(year from age(ts, ts2))
date_part('year', age(ts + interval 4 year, d)); extract(year from age(d - interval 1 year, ts))
try_cast(f as int); try_cast(r as smallint); try_cast(f as bigint); try_cast(g - 32768 as smallint)
try_cast(32767 - abs(g) as smallint); len(l); length(l); array_length(l); l[1]; l[-1]; l[0]; l[i]
l is null; list_contains(l, 7); array_contains(l, i); contains(l, 99)
strptime('2020-01-31', '%Y-%m-%d') = d; make_date(2020, 1, 31) = d; cast('1' || '2' as int)
round(i * 5, -1); round(big, -3); log2(abs(g) + 1)
floor(log2(power(2, i))); ceil(log2(power(2, i)))
replace(s, chr(10), ''); array_length(l, 1)
s || chr(10); chr(128512); repeat(s, 0); s ilike 'A$_B' escape '$'; s not ilike '%É!%' escape '!'
d < current_date(); ts < localtimestamp; timezone('UTC', tz); timezone('UTC', ts)
extract(hour from t); extract(milliseconds from ts); extract(century from d)
date_trunc('months', d); date_trunc('day', d) || ''
date_diff('Days', d, ts); extract(hour from ts - ts2); extract(minute from ts - ts2)
extract(year from age(d)); strftime(ts, '%-d.%-m. %f'); ts + interval '1 day 12 hours'
ts - interval '1.5 hours'; ts - ts2 >= interval '0 days 0 hours'; d - interval '01:30:00'
ts + i * interval 15 day - ts <= interval 1 month; ts + interval 360 day - ts < interval '1 year'
ts - ts2 between interval 1 day and interval 4 year; i = any([1, 7, null]); s = any(array['a', ''])
cast(round(g / 9) as varchar); i = any(select i2 from {{ this }} where b)
f <> all(select n from {{ this }})
if(r = 0.49999997::real, null, r) || ''; cast(cast(n * 10 as real) as varchar)
2 = any(l); i = any(l); i <> all(l); s = any(string_split(s2, ',')); f = any(([f2, g]))
(i, b) in ((7, true), (0, null)); (i, s) not in ((i2, s2), (1, 'a')); (f, b) = (f2, b2)
(d, i) <> (ts, n); (d, b) in (('2024-01-07', true))
(i, b) in ((1, b2), (2, b2), (3, null),
  (7, true), (0, false), (null, true), (20, b))
age(ts, ts2) >= interval '4 years'; age(current_date, d) >= interval '18 years'
age(d) < '9 years'
age(date '2024-03-30', date '2023-01-20' + id) >= interval '1 year 2 months'
age(date '2023-01-31', date '2024-02-01' + id) < interval '-390 days'
age(timestamp '2024-02-27' + id * interval 2 hour, timestamp '2023-02-28 09:00') < interval 361 day
age(timestamp '2024-02-27' + id * interval 2 hour, timestamp '2023-12-31 09:00') <= interval 60 day
date_diff('week', ts, ts2); date_diff('weeks', d, date '2024-01-01' + id); trunc(n, 1); trunc(n, 0)
trunc(g, 2); trunc(g, 3); g % 0.5; mod(g, 0.25); mod(cast(g as real), 0.5); cast(g as real) % 0.5
d + interval '1 year 1 month'; ts + interval '500 milliseconds'; tz - interval '1.25 seconds'
ts + interval (i) millisecond - ts > interval '2 milliseconds'; array_to_string(l, '-')
array_to_string([s, s2], ''); l @> [7]; l @> [i, null]; [s, 'a', 'o'] @> [s2]; [i, n][2]; i | 5
list_contains(['a', 'o'], s); big | i; abs(i) << 2; 1 << abs(i) % 9; pi() * g; reverse(day || 'é')
log(2, abs(g) + 1); lag(r, 1, 0) over (order by id); lead(r, 1, 2) over (order by id)
ntile(7) over (order by id); percent_rank() over (order by f); cume_dist() over (order by s)
lag(i, 1, 0) over (order by id); lead(i, 2, 9) over (order by id); lag(n, 1, 0) over (order by id)
lead(n, 1, 0) over (order by id); lag(f, 1, 0) over (order by id); lead(f, 0, 1) over (order by id)
sum(i) over (order by s range between current row and unbounded following)
row_number() over (order by s, id); dense_rank() over (partition by b order by f nulls first)
sum(i) over (order by d); sum(n) over (order by id rows between 2 preceding and current row)
max(f) over (partition by i); min(s) over (partition by b)
i in (select i2 + 1 from {{ this }} where i2 > 0)
f not in (select n from {{ this }} where b and n > 0); f in (select f2 from {{ this }})
i > (select min(i) from {{ this }}); exists (select 1 from {{ this }} o where o.i = this.i2)
""")
ON_ALL_ROWS = cases("""
median(n) filter (where id < 9); median(n) filter (where n in (0, 2.675))
median(cast(-n as decimal(9,3))) filter (where n in (0, 2.675)); count(*); count(); count(l)
count(distinct (i, b)); count(distinct lower(s)); count_if(i > 1000); sum(i > 0); sum(big)
sum(distinct i); sum(distinct n); sum(wide); sum(g); avg(g)
stddev(g); stddev_samp(g); stddev_pop(g); variance(g); var_samp(g)
var_pop(g); median(g); sum(i) / count(i); max(f) filter (where f < 3); max(s) filter (where s < 'a')
median(i) filter (where i > 1); median(i) filter (where i > 1000)
string_agg(s, ',' order by id); string_agg(i order by s desc, id) filter (where b); corr(g, n)
string_agg(distinct s, '' order by s); string_agg(d, ' ' order by id)
string_agg(s, ',') filter (where id = 3)
string_agg(s, ',') filter (where s is null); array_agg(n order by f, id); len(array_agg(distinct f))
array_agg(distinct i order by i desc); array_agg(i) filter (where id < 0); corr(1, g)
epoch_us(avg(tz - ts)); epoch_us(avg(ts - d) filter (where id % 3 = 0))
avg(d - ts) > interval 1 day
epoch_us(avg(ts - ts2) filter (where id < 0))
100.0 * count(case when b then 1 end) / nullif(count(*), 0)
max(tz) >= current_timestamp - interval '86400' second
""")
QUERIES = cases("""
select * from {{ this }} where id = 1 and false; select id, S from {{ this }} t where t.F > 2
from {{ this }} select id where b; select s, count(*) as k from {{ this }} group by 1 having k > 2
select f, r, count(*) from {{ this }} group by all
select i > 0 as up, 'x' as c, sum(n) from {{ this }} group by up, c
select year(d) + 1, max(s) from {{ this }} group by year(d)
select i + 1 as k, k * 2 from {{ this }} where k > 2; select distinct f, b from {{ this }}
select count(*) from (select i, i from {{ this }}); select s from {{ this }} order by s limit 9
select id from {{ this }} order by f desc, id limit 8 offset 2
select distinct s from {{ this }} order by 1 desc limit 3
select -i as i from {{ this }} order by i limit 3
select id from {{ this }} qualify row_number() over (partition by b order by s, id) = 1
with x(i) as (select f from {{ this }}), y as (from x) select * from y where i > 500
select c from {{ this }} as t(a, c) where a < 9
select a.id, c.id from {{ this }} a join {{ this }} c on a.f = c.f2 and a.id < c.id
select a.id from {{ this }} a, {{ this }} c where a.ts = c.tz
select * from (select id, i from {{ this }}) a left join (select i, max(s) as s
  from {{ this }} where b group by i) c using (i)
select a.*, c.i from (select distinct i from {{ this }}) a full join (select
  distinct i + 1 as i from {{ this }}) c on a.i = c.i
select count(*) from {{ this }} a cross join {{ this }} c right join {{ this }} e on e.i = c.i2
select i from {{ this }} union select n from {{ this }}
select f from {{ this }} except select g from {{ this }}
select s from {{ this }} intersect select s2 from {{ this }} where b
select d from {{ this }} union all select ts from {{ this }} order by d desc limit 9
select s, sum(i) as i from {{ this }} group by s having i > 2 and max(i) > 3
select b, count(*) as n from {{ this }} group by all having n > count(*) filter (where n > 0)
select i + 1 as i from {{ this }} group by i + 1 having i + 1 > 3
select -i as i from {{ this }} group by i having i > 1
select -i as i, i as k from {{ this }} group by 2 having i > 1
select -i as i from {{ this }} group by 1 having i > 1
select -i as i from {{ this }} group by all having i > 1
select -i as i from {{ this }} where i > 1 order by -i, id limit 3
select -i as i, i + 1 from {{ this }}
select -i as i from {{ this }} qualify row_number() over (order by i, id) < 9
select * from (select id, i from {{ this }} where b) a full join (select id as k, i2 as i
  from {{ this }} where i2 > 0) c using (i)
select i, a.i, c.* from (select i from {{ this }} where i < 3) a right join (select i, s
  from {{ this }} where i > 0) c using (i)
select id, x from {{ this }} join (values (7, 'a'), (1, null)) as v(i, x) using (i)
select id from {{ this }} where s not in (select col0 from (values ('a'), ('')))
select id, x from {{ this }}, unnest(l) as u(x) where x > 2
select i, len(array_agg(id)), length(string_agg(s, ',')) from {{ this }}
  group by all having count(*) > 5
select distinct on (b) id, s from {{ this }} order by b, s desc, id
select distinct on (k, 2) i % 2 as k, b, id from {{ this }} order by f, id limit 5
select distinct on (f) f from {{ this }}
select * from (select id, i from {{ this }}) a anti join {{ this }} c on a.i = c.i2 + 1 where id > 5
select id, s from {{ this }} semi join (select i, s from {{ this }} where b) c using (i, s)
select id, count(*) over w, sum(i) over (v rows between 1 preceding and current row) from {{ this }}
  window w as (partition by b), v as (partition by b order by id)
select id from {{ this }} window w as (partition by b order by id) qualify row_number() over w = 1
select id, unnest(l) as x from {{ this }} where b
select id from {{ this }} a where not exists (select 1 from {{ this }} c where c.s = a.s2 and c.b)
""")
ONLY_ON = {
    "postgres": cases("""
js->>'a'; js->>'a.b'; js->>'$.b.c'; js->'l'->>1; (js->0) is null; js->>0; (js->'a') is null
json_extract_string(js, '$.l[0]'); quantile_cont(g, 0.9); quantile_cont(i, 0.25)
percentile_cont(0.9) within group (order by i); quantile_disc(i, 0.5); quantile_disc(n, 0.0)
percentile_disc(1.0) within group (order by f); quantile_disc(id, 0.55); quantile_disc(id, 0.1)
json_extract(js, '$.b')->>'c'; json_extract(js, 0) is null; epoch_us(iv); iv > ts - d
percentile_disc(0.5) within group (order by r); quantile_cont(n, 0.33); quantile_cont(n, 1.0)
percentile_cont(0.95) within group (order by cast(-n - id as decimal(9,2)))
select id, (i, b) in (select i2 + 1, b2 from {{ this }} where i2 > 0) from {{ this }}
select id from {{ this }} where (f, s) not in (select n, s2 from {{ this }} where n > 0 and s2 > '')
json_extract_string(js, 0); iv > interval 24 hour; iv = ts - ts2
count(*) filter (where i > 0) over (); epoch(iv); ts - ts2
"""),
    "trino": cases(
        "st.x; (this.st).y; st is null; len(map_keys(m)); list_contains(map_values(m), 1)"
    ),
}
NEW_IN_DUCKDB_2 = cases(
    "s ~* '^h'; s !~* 'ELLO'; s ~* 'é'; s ~* 'h' and s ~ '.*H.*'; cardinality(l)"
)
# What means the same in each server's dialect, and what is particular to one.
STANDARD = cases("""
lower(flag); upper(flag)
count(*); i in (1, 7, null); s not in ('', 'a'); f > 1; r >= 0; n between 0 and 2.5
case when b then s else 'x' end; nullif(i, 0); s like '%o_'; d >= date '2024-01-07'
ts < timestamp '2024-01-07 00:00:01'; d < current_date; tz < current_timestamp - interval '1' day
ts + interval '1' month; ts + interval '36' hour; ts - interval '1' year; extract(year from d)
extract(month from ts); extract(day from tz); i / nullif(i2, 0); g / 3; i % 3; n % 2; mod(i, 3)
mod(n, 2); round(n, 1); trim(both 'Hd' from s); sum(g); cast(s as varchar); now() > tz
row_number() over (order by id); dense_rank() over (order by i desc); (i + 1) is not null
cast(f as double precision); length(s || 'é')
select i, count(*) from {{ this }} group by 1 having sum(n) > 2
select id from {{ this }} order by i desc, id limit 9
select i + 1 as i from {{ this }} group by i + 1 having i + 1 > 3
select count(*) from {{ this }} a where not exists (select 1 from {{ this }} c where c.i = a.i2 + 1)
""")
WRITTEN_FOR = {
    "postgres": cases(
        r"s ~ '^x.y$'; s !~ '^[a-z]{2,}(-[0-9]+|\.)?$'; d < '2024-01-07 12:00'; f = f2"
        r"; avg(g); replace(s, 'l', s2)"
        "; day ilike '%t2_:%'; flag not ilike 'n%'; substring(s, 1, 1); substring(s from i for 4)"
        "; substr(s, i, 2); n / 2; n / -0.08; i / 100.0; n::int; g::int"
        "; cast(nullif(least(r, 9), -9) as int)"
        "; round(g); extract(dow from d); extract(isodow from ts); extract(doy from tz)"
        "; extract(year from d) / 10; extract(hour from ts) / 2; date_part('minute', ts)"
        "; extract(quarter from d); extract(week from d); extract(isoyear from d)::text"
        "; (i, b) in ((7, true), (0, null))"
    ),
    "trino": cases("s < 'a'; not f > 1; count_if(i > 1000); f / g"),
}
NEARLY = {
    "int": ["12", "-7", " 1.5", "2147483647", "0x1F", "1e2", "1_000", "-2.5"],
    "decimal(4,1)": ["12.35", "-.25", "999.95", "1e2", "7"],
    "double": ["1.5", "-1e-7", "NaN", "Infinity", "1E22", ".5", "inf"],
    "date": ["2024-02-29", "2023-02-28", "2024-01-31 10:00:00", "31/01/2024", "20240131"],
    "timestamp": ["2024-02-29 23:59:59.5", "2024-01-31T10:00", "2024-11-30", "10:00:00"],
    "boolean": ["true", "F", "yes", "0", "on"],
    "uuid": ["01234567-89ab-cdef-0123-456789ABCDEF"],
}


def mangled(pick, text):
    """With up to two characters dropped, added or changed."""
    for _ in range(pick.randint(0, 2)):
        at = pick.randint(0, len(text))
        text = (
            text[:at] + pick.choice(["", *"00112359 .-+e_x,:\t"]) + text[at + pick.randint(0, 1) :]
        )
    return text


# By type: booleans, integers, floats, texts and dates. `B` is any boolean, and so on.
_GRAMMAR = {
    "b": "b; I < F; S >= S; D = D; not B; B and B; B or B; F is null; S like S; "
    "F between I and F; I in (I, 2)",
    "i": "i; 3; I + I; I - I; -I; I % 3; length(S); D - D; month(D); coalesce(I, I); "
    "sign(F); if(B, I, I)",
    "f": "f; n; r; F * I; F - F; F / I; abs(F); greatest(F, I); nullif(F, F); floor(F)",
    "s": "s; 'a'; S || I; lower(S); left(S, I); trim(S); least(S, S); "
    "cast(D as varchar); substr(S, I)",
    "d": "d; D + cast(I % 9 as int); last_day(D); coalesce(D, D); "
    "cast(D - interval 1 hour as date)",
}


def chained(pick):
    """Operators with no parentheses, so that the parser must know which comes first."""
    numbers = ["+", "-", "*", "/", "//", "%", "%", "&", "|", "||"]
    tests = ["=", "<", "<>", "and", "or", "and not", "between 1 and", "is distinct from", "like"]
    ends = ["", "", "", "", "::text", " is null", " is not null", " in (1, 7)", " is true"]
    text = pick.choice(["i", "-i", "not i", "n"])
    for _ in range(pick.randint(2, 3)):
        text += f" {pick.choice(numbers * 3 + tests)} {pick.choice(['2', '3', '-5', '7'])}"
    return text + pick.choice(ends)


def nested(pick, kind, depth):
    forms = _GRAMMAR[kind].split("; ")
    if not depth:
        return pick.choice([form for form in forms if form == form.lower()])
    return re.sub(
        "[A-Z]", lambda m: f"({nested(pick, m[0].lower(), depth - 1)})", pick.choice(forms)
    )
