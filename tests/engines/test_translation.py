"""Rule SQL gives, on each engine, the values that it gives on the engine it was written for."""

import math
import random
import re
import struct
from collections import Counter
from contextlib import suppress
from datetime import date, datetime, time, timezone
from decimal import Decimal
from itertools import count

import duckdb
import pytest
from support import rule_cases
from support.documents import text_of
from support.rule_cases import cases

import dataraft_dbt as dr
from dataraft_dbt.contracts.rule_sql import parse_rule
from dataraft_dbt.engines.errors import QueryError
from dataraft_dbt.engines.postgres.dialect import PostgresDialect
from dataraft_dbt.engines.trino.dialect import TrinoDialect
from dataraft_dbt.sql.standard import literal
from dataraft_dbt.sql.types import engine_type
from dataraft_dbt.translation import expressions
from dataraft_dbt.translation.calls import Speller
from dataraft_dbt.translation.casts import FORMS
from dataraft_dbt.translation.function_list import AGGREGATES, CORE, SPELLINGS
from dataraft_dbt.translation.queries import Scope, translate
from dataraft_dbt.translation.sources import meanings
from dataraft_dbt.translation.texts import time_forms
from dataraft_dbt.translation.values import Unlisted, kind_of

SERVERS = [
    pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in ("postgres", "trino")
]
IN_WAREHOUSES = {"boolean", "int", "decimal", "double", "text", "date", "timestamp", "timestamptz"}
IN_WAREHOUSES |= {"time"}
# The last digit of these depends on the order of the rows, or on the machine's mathematics.
ROUNDED = ("sum(", "avg(", "stddev", "var", "ln(", "log", "exp(", "pow", "corr")
ROUNDED += ("quantile_cont(g", "quantile_cont(i", "percentile_cont(0.9)", "pi(")
# These raise for some of the table's values, and have cases of their own.
PARTIAL = (
    "quantile",
    "make_date",
    "sqrt(",
    "reverse",
    "corr",
    "ln(",
    "log",
    "exp(",
    "pow",
    "stddev",
    "var",
    "cast(s ",
    "f % 2",
    "mod(f,",
)
# So do the text of a real, and a remainder by zero, which is NULL in DuckDB 1.
RAISING = re.compile(r"^r \|\||\|\| r2|cast\(r as varchar|(%|//|^mod.*,) [in]2")


class Side:
    """An engine with the table of awkward values."""

    def __init__(self, engine, table, run, select=None):
        self.engine, self.name, self.table, self.run = engine, engine.dialect.name, table, run
        run(f"drop table if exists {table}")
        run(f"create table {table} as {select or rule_cases.table_sql(engine.dialect)}")
        self.fields = engine.describe(f"select * from {table}")

    def with_texts(self, texts, kind):
        """The engine with another table, whose column `v` holds these."""
        rows = ", ".join(f"({place}, {literal(text)})" for place, text in enumerate(texts))
        value = f"cast(v as {self.engine.dialect.type_name(engine_type(kind))})"
        select = f"select id, {value} as v from (values {rows}) as t(id, v)"
        return Side(self.engine, f"{self.table}_2", self.run, select)

    def translated(self, sql, written_in, used=None):
        rule = parse_rule(sql, written_in, "either")
        tables = dict.fromkeys(rule.tables, (self.table, self.fields))
        return translate(rule.text, written_in, self.engine.dialect, self.fields, tables, used)

    def values(self, texts, shape):
        """For each text its column or rows, or the error. Expressions share a statement."""
        size = 1 if shape == "query" else 100
        while size > 1 and sum(map(len, texts[:size])) > 40_000:  # more chokes Trino's parser
            size //= 2
        if len(texts) > size:
            return self.values(texts[:size], shape) + self.values(texts[size:], shape)
        listed = ", ".join(texts)
        sql = f"select {listed} from {self.table} as this{' order by this.id' * (shape == 'rows')}"
        sql = (listed if shape == "query" else sql).replace("{{ this }}", self.table)
        try:
            rows = self.engine.rows(sql)
        except QueryError as error:
            half = len(texts) // 2
            return (
                self.values(texts[:half], shape) + self.values(texts[half:], shape)
                if half
                else [error]
            )
        kinds = [str(field.data_type) for field in self.engine.describe(sql)]
        rows = [tuple(map(plain, row, kinds)) for row in rows]
        return [Counter(rows)] if shape == "query" else list(zip(*rows, strict=True))


def plain(value, kind):
    if kind == "real" and value is not None:  # which some drivers give by its shortest digits
        [value] = struct.unpack("f", struct.pack("f", value))
    if isinstance(value, list):
        return tuple(plain(item, kind.removesuffix("[]")) for item in value)
    if isinstance(value, datetime):
        return value.astimezone(timezone.utc).replace(tzinfo=None) if value.tzinfo else value
    if isinstance(value, date):
        return datetime.combine(value, time())
    if isinstance(value, float):
        return value + 0.0 if value == value else "NaN"
    return value


def shape_of(sql):
    if sql.startswith(("select", "with", "from")):
        return "query"
    return (
        "all"
        if " over (" not in sql
        and "select" not in sql
        and any(f"{name}(" in sql for name in AGGREGATES)
        else "rows"
    )


def agree(sql, expected, found):
    if isinstance(found, QueryError):
        return False
    if shape_of(sql) == "query":
        return expected == found
    return all(
        a == b
        or (
            sql.startswith(ROUNDED)
            and {type(a), type(b)} <= {float, Decimal}
            and math.isclose(a, b, rel_tol=1e-12)
        )
        for a, b in zip(expected, found, strict=True)
    )


def compare(source, target, required, optional=()):
    """The cases that differ, and the constructs that the others prove.

    An optional case may be refused, or be no valid SQL at the source.
    """
    ours, uses, different, proved = {}, {}, {}, set()
    for sql in [*required, *optional]:
        try:
            ours[sql] = target.translated(sql, source.name, uses.setdefault(sql, set()))
        except dr.ContractError as error:
            different |= {sql: error} if sql in required else {}
    for shape in ("rows", "all", "query"):
        listed = [sql for sql in ours if shape_of(sql) == shape]
        expected = dict(zip(listed, source.values(listed, shape), strict=True)) if listed else {}
        for sql in [sql for sql in listed if isinstance(expected[sql], QueryError)]:
            different |= {sql: expected[sql]} if sql in required else {}
            listed.remove(sql)
        for sql, found in zip(
            listed,
            target.values([ours[sql] for sql in listed], shape) if listed else [],
            strict=True,
        ):
            if not agree(sql, expected[sql], found):
                pairs = (
                    [] if isinstance(found, QueryError) else zip(expected[sql], found, strict=False)
                )
                different[sql] = [pair for pair in pairs if pair[0] != pair[1]][:4] or found
            elif set(map(repr, found)) - {"None"}:
                proved |= {signature for dialect, signature in uses[sql] if dialect == source.name}
    return different, proved


def usual_combinations():
    every = rule_cases.every_combination()
    return [sql for sql in every if not (sql.startswith(PARTIAL) or RAISING.search(sql))]


def in_warehouse(duck, engine, table, run, families=IN_WAREHOUSES):
    """The engine with those of the awkward columns whose types are of these families."""
    dialect = engine.dialect
    kinds = {f.name: f.data_type for f in duck.fields if kind_of(f.data_type) in families}
    texts = duck.engine.rows(f"select {', '.join(f'{n}::text' for n in kinds)} from {duck.table}")
    typed = ", ".join(f"{dialect.cast(name, kind)} as {name}" for name, kind in kinds.items())
    rows = dialect.rows_literal(texts, list(kinds))
    return Side(engine, table, run, f"select {typed} from {rows}")


def tried_in_warehouses():
    listed = [*rule_cases.ON_EACH_ROW, *rule_cases.ON_ALL_ROWS, *rule_cases.QUERIES]
    return listed + usual_combinations()


def wrong_among(different, stops="no sure value"):
    """Those cases that differ, and not by raising one of these errors."""
    return {k: v for k, v in different.items() if not re.search(stops, getattr(v, "text", ""))}


@pytest.fixture(scope="module")
def duck():
    if duckdb.__version__ < "2":
        pytest.skip("Translations have the meaning of DuckDB 2.")
    with duckdb.connect() as connection, dr.Lake(connection) as lake:
        yield Side(lake.engine, "awkward", connection.execute)


@pytest.fixture(scope="module", params=SERVERS)
def server(request):
    running = request.getfixturevalue(f"{request.param}_server")
    running.sql("create schema if not exists translation")
    with dr.Lake(running.url() if request.param == "postgres" else running.url) as lake:
        yield Side(lake.engine, "translation.awkward", running.sql)


def test_every_construct_on_the_list_gives_duckdbs_values(duck, server):
    required = [*rule_cases.ON_EACH_ROW, *rule_cases.ON_ALL_ROWS, *rule_cases.QUERIES]
    required += rule_cases.ONLY_ON[server.name]
    required += rule_cases.NEW_IN_DUCKDB_2
    different, proved = compare(duck, server, required, usual_combinations())
    assert different == {}
    listed = {one for one, how in (SPELLINGS | server.engine.dialect.spellings()).items() if how}
    assert sorted(map(str, listed - proved)) == []


@pytest.mark.snowflake
def test_what_is_translated_to_snowflake_gives_duckdbs_values_on_its_emulator(
    duck, snowflake_server
):
    """This shows that the SQL is Snowflake's, and what it means if the manual is read rightly."""
    with dr.Lake(snowflake_server.url) as lake:
        emulator = in_warehouse(duck, lake.engine, "analytics.awkward", snowflake_server.sql)
        different, proved = compare(duck, emulator, [], tried_in_warehouses())
    assert wrong_among(different) == {} and len(proved) > 400


@pytest.mark.bigquery
def test_what_is_translated_to_bigquery_gives_duckdbs_values_on_its_emulator(duck, bigquery_server):
    """This shows that Google's analyser takes the SQL, and what the emulator makes of it."""
    bigquery_server.sql("create schema if not exists translation")
    with dr.Lake(bigquery_server.url) as lake:
        emulator = in_warehouse(duck, lake.engine, "translation.awkward", bigquery_server.sql)
        # A NUMERIC always has nine places, which decide its text and how a quoted number is read.
        alike = ", ".join(f"cast({name} as decimal(38,9)) as {name}" for name in ("n", "n2"))
        duck = Side(duck.engine, "alike", duck.run, f"select * replace ({alike}) from {duck.table}")
        different, proved = compare(duck, emulator, [], tried_in_warehouses())
    stops = "no sure value|which is neither grouped nor aggregated"
    assert wrong_among(different, stops) == {} and len(proved) > 200


@pytest.mark.xdist_group("spark")
@pytest.mark.parametrize("engine", ["spark", "databricks"])
def test_the_core_gives_duckdbs_values_on_spark(duck, engine, request):
    """Databricks spells only a stored text otherwise, so it repeats just the cases on texts."""
    running = request.getfixturevalue(f"{engine}_server")
    running.sql("create schema if not exists translation")
    families = IN_WAREHOUSES - {"time"} | {"real"}
    with dr.Lake(running.url) as lake:
        spark = in_warehouse(duck, lake.engine, "translation.awkward", lake.engine.rows, families)
        tried = tried_in_warehouses()
        tried += ["cast(cast(i as text) as double)", "cast(tz as timestamptz)"]
        tried += ["select id from {{ this }} order by n, tz, id limit 5"]
        if engine == "databricks":
            tried = [sql for sql in tried if re.search(r"\bs2?\b", sql)]
        different, proved = compare(duck, spark, [], tried)
    assert wrong_among(different) == {}
    if engine == "spark":
        listed = {one for one, how in (CORE | spark.engine.dialect.spellings()).items() if how}
        untried = {str(one) for one in listed - proved if "time" not in one.parameters}
        assert sorted(untried) == []


def variations():
    listed = [*rule_cases.ON_EACH_ROW, *rule_cases.ON_ALL_ROWS, *rule_cases.ONLY_ON["postgres"]]
    found = {other for sql in listed for other in rule_cases.widened(sql)} - set(listed)
    return sorted(found | set(rule_cases.quoted()))


@pytest.mark.parametrize("server", SERVERS[:1], indirect=True)
def test_an_argument_that_is_widened_or_quoted_gives_duckdbs_values(duck, server):
    """The casts are chosen alike for every engine, and Trino would take minutes to plan these."""
    different, proved = compare(duck, server, [], variations())
    stops = "no sure|no usual form|overflow"  # a swap can undo a case's own guard
    assert wrong_among(different, stops) == {} and len(proved) > 150


def test_every_expression_has_duckdbs_type(duck):
    """Equal values can hide another type, which would change what the next construct gives."""
    different = {}
    for sql in [*rule_cases.ON_EACH_ROW, *variations(), *rule_cases.every_combination()]:
        with suppress(dr.ContractError, QueryError):
            rule = parse_rule(f"select {sql} from {{{{ this }}}} as this", "duckdb", "query")
            tables = dict.fromkeys(rule.tables, (duck.table, duck.fields))
            speller = Speller(PostgresDialect(), "duckdb", expressions.defined, set())
            with suppress(Unlisted):
                scope = Scope(speller, tables, count(), {}, [], {})
                [ours] = scope.query(expressions.parse_plainly(rule.text, "duckdb")).types
                [field] = duck.engine.describe(rule.text.replace(*tables, duck.table))
                if kind_of(ours).replace("age", "interval") != kind_of(field.data_type):
                    different[sql] = ours.name, field.type
    assert different == {}


def test_every_construct_from_a_servers_dialect_gives_that_servers_values(duck, server):
    """What it becomes is made of the constructs above, so this also proves it on the others."""
    required = rule_cases.STANDARD + rule_cases.WRITTEN_FOR[server.name]
    combinations = [sql for sql in rule_cases.every_combination() if not sql.startswith(PARTIAL)]
    combinations = [sql for sql in combinations if not re.search("^lower|^upper|ilike", sql)]
    different, proved = compare(server, duck, required, combinations)
    assert different == {}
    assert sorted(map(str, meanings(server.name).keys() - proved)) == []


@pytest.mark.parametrize("server", SERVERS[:1], indirect=True)
def test_a_rule_has_one_meaning_whichever_duckdb_is_installed(server):
    """DuckDB's versions, or its builds, disagree on each of these."""
    pair = "(select cast({} as decimal(2,1)) as x union all select cast({} as decimal(2,1))) as t"
    no_items = "regexp_extract_all('a', 'b')"
    expected = {
        "select 'ab' ~ 'a'": True,
        f"select array_to_string({no_items}, '')": "",
        f"select list_contains({no_items}, cast(null as text))": False,
        "select cast(date_trunc('month', date '2024-02-03') as text)": "2024-02-01 00:00:00",
        "select (1, cast(null as int)) in (select 2, 3)": False,
        "select round(cast(2.675 as double), 2)": 2.67,
        f"select median(x) from {pair.format(-0.3, 0)}": Decimal("-0.1"),
        f"select quantile_cont(x, 0.5) from {pair.format(-0.3, 0)}": Decimal("-0.1"),
        f"select quantile_cont(x, 0.95) from {pair.format(-1.6, 0.4)}": Decimal("0.2"),
    }
    found = {sql: server.engine.rows(server.translated(sql, "duckdb"))[0][0] for sql in expected}
    assert found == expected


def test_all_syntax_that_is_translated_has_a_case():
    """Syntax has no line on the list, so nothing above would miss it."""
    tried = [*rule_cases.ON_EACH_ROW, *rule_cases.ON_ALL_ROWS, *rule_cases.QUERIES]
    tried += (
        rule_cases.ONLY_ON["postgres"] + rule_cases.ONLY_ON["trino"] + rule_cases.NEW_IN_DUCKDB_2
    )
    texts = [parse_rule(sql, "duckdb", "either").text for sql in tried]
    texts += [sql for sql in rule_cases.every_combination() if re.search(r"\b[bi]\b", sql)]
    nodes = [node for text in texts for node in expressions.parse_plainly(text, "duckdb").walk()]
    seen = {node.name.lower() for node in nodes if node.key in ("anonymous", "column")}
    seen |= {node.key for node in nodes}
    known = {name[4:] for name in dir(expressions.Expressions) if name.startswith("_on_")}
    known |= {*expressions._CALLS, *(name for name, _ in expressions._DEFINED)}
    # Which node these are depends on sqlglot's version.
    assert known - seen < {"similarto", "regexpfullmatch", "percentilecont", "percentiledisc"}


def test_the_manual_names_every_function_on_the_list():
    page = text_of("rule-sql.md").partition("## What is translated")[2]
    named = set(re.findall(r"\w+", " ".join(re.findall("`(.*?)`", page))))
    listed = {one.name for one, how in SPELLINGS.items() if how and one.name.isidentifier()}
    assert listed - named == set()


def test_constructs_keep_their_values_inside_each_other(duck, server):
    pick = random.Random(1)
    nested = [rule_cases.nested(pick, pick.choice("bisd"), 3) for _ in range(150)]
    assert compare(duck, server, nested)[0] == {}


def test_operators_bind_as_in_duckdb(duck, server):
    pick = random.Random(6)
    chains = sorted({rule_cases.chained(pick) for _ in range(400)})
    different, proved = compare(duck, server, [], chains)
    assert different == {} and len(proved) > 20


def test_letters_change_case_as_in_duckdb(duck, server):
    # Later blocks have letters that are newer than some servers' Unicode tables.
    letters = literal(
        "".join(map(chr, range(1, 0x1C80))) + "".join(map(chr, range(0x1E00, 0x2C00)))
    )
    assert (
        compare(duck, server, [f"select {how}({letters})" for how in ("lower", "upper")])[0] == {}
    )


def test_floats_round_and_print_as_in_duckdb(duck, server):
    pick = random.Random(2)
    numbers = [pick.randint(-(10**n), 10**n) / 1000 for n in range(1, 16) for _ in range(40)]
    numbers += [pick.random() * 10.0**n for n in range(17) for _ in range(9)]
    numbers += [float(f"{pick.random():.14f}e{n}") for n in range(-40, 16)] + [1.5e20, 1e30]
    numbers += [2.0**n for n in range(-13, 53)]
    ours, theirs = (side.with_texts(map(repr, numbers), "double") for side in (duck, server))
    uses = [
        "round(v)",
        "round(v, 1)",
        "round(v, 2)",
        "cast(v as varchar)",
        "round(cast(v as real), 2)",
    ]
    assert compare(ours, theirs, [*uses, "if(abs(v) < 1e9, cast(v as decimal(12,2)), 0)"])[0] == {}


@pytest.mark.parametrize("server", SERVERS[:1], indirect=True)
def test_quantiles_of_decimals_lose_the_digits_that_duckdbs_lose(duck, server):
    # On some processors DuckDB rounds twice, so only shares that need no rounding have one value.
    probe = "select quantile_cont(x, 0.95) >= 0.3 from unnest([-1.6, 0.4]) t(x)"
    shares = (0.25, 0.5, 0.75) if duck.engine.rows(probe)[0][0] else (0.1, 0.25, 0.7, 0.75, 0.95)
    pick = random.Random(7)
    texts = [str(pick.randint(-99, 99) * 1000 ** (n // 50) / 10) for n in range(200)]
    ours, theirs = (side.with_texts(texts, "decimal(14,2)") for side in (duck, server))
    listed = ", ".join(f"quantile_cont(v, {share})" for share in shares)
    query = f"select id // 2 as k, {listed} from {{{{ this }}}} group by 1"
    assert compare(ours, theirs, [query])[0] == {}


def test_reals_of_up_to_seven_digits_print_as_in_duckdb(duck, server):
    pick = random.Random(5)
    texts = [f"{pick.randint(-(10**n), 10**n)}e-{s}" for n in range(6) for s in range(5)]
    texts += [f"{pick.randrange(10**7)}e-{scale}" for scale in (0, 2, 4) for _ in range(99)]
    ours, theirs = (side.with_texts(texts, "real") for side in (duck, server))
    assert compare(ours, theirs, ["cast(v as varchar)"])[0] == {}


@pytest.mark.parametrize("kind", list(rule_cases.NEARLY))
def test_a_text_is_read_as_in_duckdb_or_is_of_a_form_that_raises(duck, server, kind):
    pick, name = random.Random(3), engine_type(kind).name
    usual, unusual = (re.compile(form, re.ASCII) for form in FORMS[name])
    texts = {rule_cases.mangled(pick, pick.choice(rule_cases.NEARLY[kind])) for _ in range(600)}
    odd = {t for t in texts if re.fullmatch(unusual.pattern, t.strip(), re.I | re.S)}
    texts = sorted(texts - {text for text in odd if not usual.fullmatch(text)})
    ours, theirs = (side.with_texts(texts, "varchar") for side in (duck, server))
    different, proved = compare(ours, theirs, [f"try_cast(v as {kind})"])
    assert different == {} and proved and len(texts) > 100


@pytest.mark.parametrize("form", ["%d/%m/%Y", "%Y%m%d", "%Y-%m-%d %H:%M:%S"])
def test_a_time_is_read_by_its_format_as_in_duckdb_or_is_of_a_form_that_raises(duck, server, form):
    pick, moments = random.Random(4), [datetime(2024, 2, 29, 22, 59, 9), datetime(1999, 1, 3, 4)]
    usual, unusual = (re.compile(pattern.replace("$", r"\Z")) for pattern in time_forms(form))
    texts = {rule_cases.mangled(pick, f"{pick.choice(moments):{form}}") for _ in range(600)}
    texts = sorted(text for text in texts if usual.match(text) or not unusual.match(text))
    ours, theirs = (side.with_texts(texts, "varchar") for side in (duck, server))
    different, proved = compare(ours, theirs, [f"try_strptime(v, '{form}')"])
    assert different == {} and proved and len(texts) > 100


def test_what_has_no_sure_value_raises(server):
    for sql in cases("""
        try_cast('0x1F' || left(s, 0) as int); try_cast('24/1/5' || left(s, 0) as date)
        cast(s as int)
        sqrt(i); ln(i); i // i2; i % i2; n // i; cast(i * 1e22 / 3 as varchar)
        r || 'x'; reverse(s); i << 1; log(1, abs(g) + 1); ts at time zone 'Asia/Tokyo'
        tz at time zone 'Europe/Oslo'; strptime(day, '%Y-%m-%d'); make_date(2023, 2, 29 + 0 * i)
    """):
        assert isinstance(server.values([server.translated(sql, "duckdb")], "rows")[0], QueryError)


@pytest.mark.parametrize(
    ("written_in", "sql", "name"),
    [
        ("duckdb", "b and Soundex( s ) = s", "`Soundex( s )` on text"),
        ("duckdb", "upper(i) = 'A'", "`upper(i)` on int"),
        ("duckdb", "i >> 1 = 0", "`i >> 1`"),
        ("duckdb", "i > any(l)", "`any(l)`"),
        ("duckdb", "i > all(select 1 from {{ this }})", "`all(select 1 from {{ ... }})`"),
        ("duckdb", "s[1] = 'a'", "`s[1]` on text and int"),
        ("duckdb", "b or js = js", "`js = js` on json"),
        ("duckdb", "string_agg(s, s2)", "`string_agg(s, s2)`"),
        ("duckdb", "f::decimal(9,1)::boolean and d::int > 0", "`d::int` on date"),
        ("duckdb", "s ~* s2", "`s ~* s2`, whose pattern is no literal,"),
        ("duckdb", "tz at time zone 'CET' > ts", "the time zone 'CET'"),
        ("duckdb", "strptime(s, '%b %Y') > ts", "`strptime` with the format '%b %Y'"),
        ("duckdb", "extract(day from iv) > 1", "`extract(day from iv)` on interval"),
        ("duckdb", "s = i", "`s = i` on text and int"),
        ("duckdb", "n * 2 > '1.5'", "the number '1.5' in quotes"),
        ("duckdb", "n + '0.0004' > n", "`n + '0.0004'` on decimal and text"),
        ("duckdb", "strftime(d, '%U') = '01'", "`strftime` with %U"),
        ("duckdb", "epoch(age(d)) > 0", "`epoch(age(d))`"),
        ("duckdb", "f % 0.1 = 0", "a float's remainder"),
        ("duckdb", "regexp_matches(s, s2)", "`regexp_matches(s, s2)`"),
        ("duckdb", "cast(n * n as varchar) = ''", "the text of a decimal"),
        ("duckdb", "-i ^ 2 > 0", "i ^ 2` without parentheses"),
        ("duckdb", "case when i then true end", "a condition of the type int"),
        ("duckdb", "d + interval '1 month 2 hours' > ts", "the interval '1 month 2 hours'"),
        ("duckdb", "avg(distinct i)", "`avg(distinct i)`"),
        ("duckdb", "select 1 from {{ this }} group by js", "grouping on json"),
        ("duckdb", "select * exclude (i) from {{ this }}", "exclude (i)"),
        ("duckdb", "select i from {{ this }} group by rollup (i)", "rollup (i)"),
        ("duckdb", "select i from {{ this }} order by all limit 1", "order by all"),
        ("postgres", "s < 'a'", "`s < 'a'` on text"),
        ("postgres", r"s ~ '\bx'", "`~` with an escape"),
        ("postgres", "n / 3 > 1", "dividing a decimal"),
        ("trino", "f = f2", "`f = f2` on double"),
        ("snowflake", "i / 2 > 1", "`i / 2` on int"),
        ("mysql", "s = 'a'", "`s = 'a'` on text"),
    ],
)
def test_anything_else_is_refused_by_name(duck, written_in, sql, name):
    rule = parse_rule(sql, written_in, "either")
    tables = dict.fromkeys(rule.tables, ("awkward", duck.fields))
    engine = TrinoDialect() if written_in == "postgres" else PostgresDialect()
    with pytest.raises(dr.ContractError) as refusal:
        translate(rule.text, written_in, engine, duck.fields, tables)
    assert name.lower() in str(refusal.value).lower()


def test_a_change_of_case_that_would_depend_on_another_engines_locale_raises(duck):
    [error] = duck.values([duck.translated("upper(s)", "postgres")], "rows")
    assert "beyond ASCII" in error.text


def test_a_quotient_that_postgres_might_round_raises(duck):
    [error] = duck.values([duck.translated("wide / 2", "postgres")], "rows")
    assert "over 16 digits" in error.text


@pytest.mark.parametrize(
    ("written_in", "sql"),
    [
        ("snowflake", "count_if(iff(nvl(i, 1) > 0, true, false))"),
        ("bigquery", "countif(ifnull(i, 1) > 0)"),
    ],
)
def test_other_dialects_have_their_own_names_for_the_common_core(duck, written_in, sql):
    ours = [duck.translated(sql, written_in), "count(*) filter (where i > 0 or i is null)"]
    found, expected = duck.values(ours, "all")
    assert found == expected


def test_a_rule_whose_translation_would_double_at_each_level_is_refused(duck):
    with pytest.raises(dr.ContractError, match="too long"):
        translate("round(" * 12 + "f" + ", 2)" * 12, "duckdb", PostgresDialect(), duck.fields, {})
