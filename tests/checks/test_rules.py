import datetime as dt
import operator
from decimal import Decimal

import pytest
from hypothesis import given, settings, strategies as st

import dataraft_dbt as dr


def rule(**keys):
    return dr.Contract(columns={}, extra_columns="allow", rules=[dr.Rule(name="rule", **keys)])


@pytest.mark.parametrize(
    "keys",
    [
        {"query": "select * from main.customers"},
        {"query": "select * from customers"},
        {"query": "select * from read_csv('x.csv')"},
        {"query": "select * from 'x.csv'"},
        {"query": "select * from {{ this }}, lateral read_text('x')"},
        {"query": "select * from range(3)"},
        {"query": "with customers as (select * from customers) select * from customers"},
        {"query": "select * from (with c as (select 1) select * from c) a, c"},
        {"query": "select 1; drop table orders"},
        {"query": "delete from {{ this }}"},
        {"query": "select * from {{ this }} using sample 1"},
        {"query": "select * from {{ ref('customers') }}"},
        {"query": "id > 0"},
        {"check": "id in (select id from customers)"},
        {"check": "getenv('HOME') = ''"},
        {"check": "select true"},
        {"check": "true) or (true"},
        {"check": "drop table orders"},
        {"check": ""},
    ],
)
def test_rule_sql_is_one_expression_or_select_over_its_own_tables(shop, keys):
    with pytest.raises(dr.ContractError, match="in the rule 'rule'"):
        shop.publish(contract=rule(**keys))


@pytest.mark.parametrize(
    ("keys", "failed"),
    [
        ({"query": "with c as (from {{this}}) select * from c where id > 1; -- note"}, 2),
        ({"query": "select * from {{ this }} a join {{ this }} b on a.id < b.id"}, 3),
        ({"query": "select x from {{ this }}, unnest(l) u(x) where x > 2"}, 1),
        ({"check": "s <> '{{ this }}' -- it's text"}, 1),
        ({"check": "st.a > 1"}, 1),
        ({"check": "len(list_filter(l, lambda x: x > 1)) = 0"}, 2),
        ({"check": "id < (select max(id) from {{ this }})"}, 1),
        ({"check": "case when id = 1 then false else true end"}, 1),
        ({"check": "id < 3 and current_date > date '2020-01-01'"}, 1),
        ({"check": "sum(id) > 0"}, "error"),
        ({"check": "user is not null"}, "error"),
        ({"check": "columns('id|n') > 0"}, "error"),
        ({"measure": "id", "min": 0}, "error"),
        ({"measure": "select id from {{ this }}", "min": 0}, "error"),
        ({"measure": "max(id) filter (where id > 9)", "min": 0}, None),
        ({"column": "id", "pattern": "1"}, "error"),
        ({"column": "id", "min": "one"}, "error"),
        ({"column": "nope", "min": 1}, "error"),
        ({"column": "l", "length": dr.Length(min=1)}, 1),
        ({"column": "id", "values": []}, 3),
        ({"python": "a function that is elsewhere"}, "error"),
    ],
)
def test_rules(shop, keys, failed):
    select = """select *, {'a': id} as st, -id as n
        from (values (1, '{{ this }}', [1, 2]), (2, 'b', [3]), (3, 'c', [])) t(id, s, l)"""
    assert shop.failures(select, rule(**keys)) == {"rule": failed}


def test_defaults_are_strict(shop):
    contract = "columns: {id: {}, gone: {}}"
    assert shop.failures("select null::int as id, 1 as extra", contract) == {
        "id.not_null": 1,
        "gone.exists": None,
        "extra_columns": None,
    }


def test_a_collation_does_not_soften_a_check(shop):
    select = "select s collate nocase as s from (values ('a'), ('A')) t(s)"
    assert shop.failures(select, "{columns: {s: {values: [a]}}, key: [s]}") == {"s.values": 1}


def test_a_reference_never_compares_text_with_numbers(shop):
    shop.publish("select 7 as id", model="customers")
    contract = "columns: {c: {references: customers.id}}"
    assert shop.failures("select '007' as c", contract) == {"c.references": "error"}


def test_a_warning_publishes_and_is_recorded(shop):
    run = shop.publish(contract=rule(check="id > 1", severity="warn"))
    assert (run.status, run.quality, run.quality.warnings[0].failed_rows) == (
        "published",
        "warned",
        1,
    )


def test_freshness_and_a_backfill_which_is_judged_at_its_own_date(shop):
    contract = "{columns: {at_: {}}, freshness: {column: at_, max_age: 24h}, rows: {max_change: 1}}"
    today = dt.datetime.now(dt.timezone.utc).date()
    rows = "select {} as at_ from range({})"
    shop.publish(rows.format("now() - interval 23 hours", 9), contract, business_date=today)
    assert shop.failures(rows.format("now() - interval 25 hours", 9), contract) == {
        "freshness": None
    }

    def backfill(day, count):
        select = rows.format(f"timestamptz '{day} 12:00:00+00'", count)
        waive = {"backfilled": "one build serves every day"}
        return shop.publish(select, contract, business_date=day, backfill=True, waive=waive)

    first = backfill("2020-01-01", 2)
    assert (first.status, first.quality.check("rows.max_change").status) == (
        "published",
        "not_compared",
    )
    assert backfill("2020-01-05", 3).status == "published"
    [drift] = backfill("2020-01-03", 4).quality.failures
    assert drift.reads == (f"release {first.id} of orders",)


def test_bounds_and_keys_agree_with_python(shop, monkeypatch):
    monkeypatch.setattr("dataraft_dbt.checks.keys._FEW_ROWS", 0)
    numbers = st.decimals(-3, 3, places=2)
    keys = st.sampled_from([-(2**63), -1, 0, 1, 2, 10**6, 2**63 - 1])
    compare = {"min": operator.ge, "max": operator.le, "above": operator.gt, "below": operator.lt}

    @settings(max_examples=60)
    @given(
        rows=st.lists(st.tuples(st.none() | keys, st.none() | numbers), min_size=1, max_size=6),
        bound=st.decimals(-3, 3, places=3) | numbers | st.just(Decimal("1e50")),
    )
    def agrees(rows, bound):
        values = ", ".join(f"({k}, {v})" for k, v in rows).replace("None", "null")
        lake.engine.connection.execute(
            "create or replace table orders as select k::bigint as k, v::decimal(5,2) as v "
            f"from (values {values}) t(k, v)"
        )
        rules = [dr.Rule(name=key, column="v", **{key: bound}) for key in compare]
        contract = dr.Contract(columns={}, extra_columns="allow", key=["k"], rules=rules)
        quality = dr.check(lake, shop.result, "orders", contract).quality
        for key, holds in compare.items():
            broken = [v for _, v in rows if v is not None and not holds(v, bound)]
            assert quality.check(key).failed_rows == len(broken)
        ks = [k for k, _ in rows]
        assert quality.check("key").failed_rows == sum(k is None or ks.count(k) > 1 for k in ks)

    with dr.Lake(shop.lake) as lake:
        agrees()


@pytest.mark.parametrize("key", ["range", "range * 1000", "md5(range::text)", "range::double"])
def test_one_repeat_in_a_large_key_is_found(shop, key):
    select, contract = f"select {key} as k from range(30000)", "{columns: {k: {}}, key: [k]}"
    assert shop.failures(select, contract) == {}
    assert shop.failures(f"{select} union all ({select} limit 1 offset 7)", contract) == {"key": 2}
