"""No query gets a marked value into a sample or a message, and safe columns still get there."""

import random

import pytest

import dataraft_dbt as dr

MARKER = "xyzzy"
TABLE = f"select 1 as id, 'Leeds' as city, '{MARKER}' as email, {{}} as home"
HOME = {"duckdb": f"{{'city': '{MARKER}', 'id': '{MARKER}'}}", "postgres": f"array['{MARKER}']"}
NAMES = ["id", "city", "email", "home", "a", "t", "city_1", "upper", "text", "unnest"]
VALUES = {
    "any": [
        *["{c}", "{t}.{c}", "cast({c} as text)", "upper(cast({c} as text))", "'x'", "'x'"] * 3,
        *["cast({t} as text)", "(select {c})", "(select {t}.{c} from {{{{ this }}}} as u)"],
        *["max({c}) over ()", "cast(cast({c} as text) as int)", "{t}.*", "*", "{C}", '"{c}"'],
    ],
    "duckdb": [
        *["{c}.city", "{t}.{c}.city", "({c}).city", "{c}['id']", "{c}.*", "unnest({c})", "#3"],
        *["{t}.to_json()", "{c}.upper()", "columns('.*m.*')", "struct_pack(*columns(*))"],
        *["* exclude ({c})", "* replace (email as city)", "* rename ({c} as city)", "unlist({c})"],
        *["[x for x in [{c}]]", "list_transform([1], lambda city: {c})", "{t}['email']"],
    ],
    "postgres": [
        *["{c}[1]", "unnest({c})", "{t}.to_json", "to_json({t})", "({t}).email", "({t}).*"],
        *["email({t})", "row({t}.*)", "array(select {c})"],
    ],
}


class Queries:
    """Random SELECTs whose few names keep colliding. Many are valid."""

    def __init__(self, engine, seed):
        self.pick = random.Random(seed).choice
        self.values = VALUES["any"] + VALUES[engine]

    def select(self, depth):
        alias, (source, columns) = self.pick(["t", "u", "home", "city"]), self.source(depth)
        if self.pick(range(6)) == 0:
            columns = [self.pick(NAMES), *columns[1:]]
            source += f" as {alias}({columns[0]})"
        else:
            source += f" as {alias}"
        items, names = [], []
        for _ in range(self.pick([1, 2, 3])):
            column = self.pick(columns + names)
            value = self.pick(self.values).format(c=column, C=column.upper(), t=alias)
            name = None if "*" in value else self.pick([None, self.pick(NAMES), self.pick(NAMES)])
            items.append(f"{value} as {name}" if name else value)
            names += columns if "*" in value else [name or self.pick([column, "city"])]
        first = columns[0]
        more = self.pick(
            [""] * 8
            + [f" where cast({self.pick(columns)} as text) <> ''", ", {{ this }} as j"]
            + [f" full join (select email as {first} from {{{{ this }}}}) j using ({first})"]
            + [f", lateral (select {alias}.{self.pick(columns)} as {self.pick(NAMES)}) as j"]
            + [f" union all select {', '.join(['email'] * len(items))} from {{{{ this }}}}"]
        )
        return f"select {', '.join(items)} from {source}{more}", names

    def source(self, depth):
        if not depth:
            return "{{ this }}", ["id", "city", "email", "home"]
        sql, names = self.select(depth - 1)
        return self.pick([f"({sql})", f"(with t as ({sql}) select * from t)"]), names


def check(warehouse, rules, marked=("email", "home")):
    columns = {
        name: dr.Column(sensitive=name in marked) for name in ("id", "city", "email", "home")
    }
    rules = [dr.Rule(name=f"rule {number}", **keys) for number, keys in enumerate(rules)]
    contract = dr.Contract(columns=columns, rules=rules, dialect=warehouse.engine)
    return dr.check(warehouse.lake, warehouse.result, "orders", contract)


def is_accepted(sql, dialect):
    try:
        rule = dr.Rule(name="rule", query=sql)
        return dr.load_contract(dr.Contract(columns={}, rules=[rule], dialect=dialect))
    except dr.ContractError:
        return False


def telling(report):
    """The names of the checks that show the marker."""
    parts = [(check.name, check) for check in report.quality.checks]
    parts += [(sample.check, sample) for sample in report.samples]
    return {name for name, part in parts if MARKER in repr(part).lower()}


@pytest.fixture(
    params=["duckdb", pytest.param("postgres", marks=pytest.mark.xdist_group("postgres"))]
)
def table(request):
    warehouse = request.getfixturevalue(f"{request.param}_warehouse")
    put = getattr(warehouse, "put_as_written", warehouse.put)
    return put(TABLE.format(HOME[request.param]))


@pytest.fixture
def duck(shop):
    return shop.put(TABLE.format(HOME["duckdb"]))


def test_no_generated_query_shows_a_marked_value(table):
    queries = [Queries(table.engine, seed).select(seed % 3)[0] for seed in range(300)]
    rules = [{"query": sql} for sql in queries if is_accepted(sql, table.engine)]
    marked = check(table, rules)
    assert [rules[int(name.split()[1])] for name in telling(marked)] == []
    # The queries do reach the marker, and the proof doesn't just hide all.
    assert len(telling(check(table, rules[:100], marked=()))) > 10
    assert sum(bool(sample.rows) for sample in marked.samples) > 30


def test_nor_do_these(duck):
    queries = [
        "select id, home.city from {{ this }} where home.city <> city",
        "select city from (select unnest(home), city from {{ this }})",
        "select b from (select unnest(home), id from {{ this }}) x(a, b)",
        "select city_1 from (select id as city, email as city, id as city_1 from {{ this }})",
        "select unnamed_subquery from (select * from {{ this }}), unnest([1])",
        "select e from {{ this }}, unnest([email]) as u(e)",
        "select columns('x.*') from (pivot {{ this }} on email using count(*) group by id)",
        "select * from (unpivot {{ this }} on city, email into name id value city)",
        "select city from {{ this }} union all by name select 1 id, email city from {{ this }}",
        "with recursive r(a, b) as (select city, email from {{ this }} union select b, a from r) "
        "select a from r",
        "select id from {{ this }} join (select 1 as email) using (email)",
        "select id from {{ this }} natural join (select 1 as email)",
        "select id from {{ this }} order by email::int",
        "select email as e, e as city from {{ this }}",
        "select city: email from {{ this }}",
        "from {{ this }} where email <> ''",
    ]
    checks = [
        "timezone(email, now()) is null",
        "json_extract('{}', '$[' || email) is null",
        "strptime(email, '%Y') is null",
    ]
    rules = [{"query": sql} for sql in queries]
    rules += [{"check": sql} for sql in checks]
    assert len(telling(check(duck, rules, marked=()))) == len(rules)
    assert [rules[int(name.split()[1])] for name in telling(check(duck, rules))] == []


def test_what_is_made_of_other_columns_is_shown(duck):
    shown = {
        "select id, upper(city) as town, email from {{ this }} where email <> ''": ("id", "town"),
        "select city, count(*) as n from {{ this }} group by city, email": ("city", "n"),
        "with a as (select * from {{ this }}) select t.id, home from a t": ("id",),
        "select * from (select city as c, email as e from {{ this }})": ("c",),
        "select a.id, b.email from {{ this }} a join {{ this }} b using (email)": ("id",),
        "select city, email from {{ this }} union select 'x', 'y'": ("city",),
        "select b, c from {{ this }} t(a, b, c)": ("b",),
        "select id, n from {{ this }}, unnest([id]) u(n)": ("id", "n"),
    }
    report = check(duck, [{"query": sql} for sql in shown])
    assert [sample.columns for sample in report.samples] == list(shown.values())


def test_an_engines_message_is_withheld_only_where_it_could_quote_a_marked_value(table):
    rules = [{"check": "cast(city as int) > 0"}, {"check": "email <> emial"}]
    report = check(table, rules)
    assert "Leeds" in report.samples[0].message
    assert "emial" in report.quality.check("rule 1").detail


def test_a_function_of_the_databases_own_may_read_anything(duck):
    duck.sql("create macro email_of(n) as (select email from orders where id = n)")
    rules = [{"query": "select id, email_of(1) as city from {{ this }}"}]
    assert [sample.columns for sample in check(duck, rules).samples] == [("id",)]
    assert telling(check(duck, rules, marked=())) == {"rule 0"}
