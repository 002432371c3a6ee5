"""Several contracts as one, against checking each of them alone."""

import datetime as dt
import json
import random
from collections import Counter

import duckdb
import pandera.pandas as pa
import pytest
from msgspec.structs import replace
from support.odcs import odcs

import dataraft_dbt as dr
from dataraft_dbt import Column, Contract, Rows, Rule
from dataraft_dbt.checks.runner import run_checks
from dataraft_dbt.checks.subject import Readable, Subject
from dataraft_dbt.contracts.combination import combine
from dataraft_dbt.contracts.model import to_data
from dataraft_dbt.contracts.native import stored_contract
from dataraft_dbt.contracts.sensitivity import Marks
from dataraft_dbt.dbt.contracts.model_contract import dbt_contract
from dataraft_dbt.engines.lookup import connect

NOW = dt.datetime(2025, 1, 10, tzinfo=dt.timezone.utc)
# A column's type, its usual values, and the odd ones.
CELLS = {
    "id": ("int", None, ["1", "null", "-1"]),
    "code": ("varchar", None, ["'a1'", "null", "'B'"]),
    "x": ("double", ["1", "2", "3"], ["'nan'", "null", "-1", "0.5"]),
    "x2": ("real", ["1", "2"], ["'nan'", "null", "9"]),
    "day": ("date", ["'2025-01-09'"], ["'2025-01-01'", "null"]),
    "seen": ("timestamp", ["'2025-01-09'", "'2025-01-05'"], ["null"]),
}
NAN = ["missing", "largest"]
SETTINGS = {
    "id": {"type": ["integer", "int", "number", "bigint"], "min": [0, 1, 2], "max": [2, 9]},
    "code": {
        "type": ["string", "varchar(2)", "varchar(1)"],
        "pattern": [r"a\d", r"\w+"],
        "excluded": [["B"], ["a3"]],
    },
    "x": {"type": ["double", "number", "float"], "min": [0, 2], "nan": NAN, "multiple_of": [1]},
    "x2": {"type": ["float", "real", "int"], "max": [2, 9], "nan": NAN},
    "day": {"type": ["date", "date | timestamp"], "min": ["2025-01-02"]},
    "seen": {},
}
RULES = [
    {"check": "id > 0"},
    {"check": "id / 2 <> 0"},  # 1 / 2 is 0 in one dialect
    {"column": "x", "max": 2},
    {"column": "x", "nullable": False},
    {"column": "x.*", "regex": True, "min": 1},
    {"unique": ["x", "day"]},
    {"unique": ["code"], "nulls_collide": True},
    {"query": "select * from {{ this }} where x < 0"},
    {"measure": "sum(id)", "max": 5},
    {"measure": "sum(id)", "max_change": "50%"},
    {"null_share": "x", "max_change": "20%"},
    {"note": "prose"},
]


def some_contract(rng):
    def sometimes(share, choices):
        return {key: rng.choice(of) for key, of in choices.items() if rng.random() < share}

    is_closed = rng.random() < 0.25
    columns = {}
    for name, settings in SETTINGS.items():
        if is_closed or rng.random() < 0.4:
            flags = {"unique": [name in ("id", "code", "x")], "sensitive": [True]}
            keys = sometimes(0.25, settings | flags)
            columns[rng.choice([name, name.upper()])] = Column(
                nullable=rng.random() < 0.7,
                required=rng.random() < 0.6,
                coerce="type" in keys and rng.random() < 0.5,
                **keys,
            )
    if rng.random() < 0.2:
        pattern = rng.choice(["x.*", "X.*", "c"] + ["x"] * ("x" not in map(str.lower, columns)))
        keys = sometimes(0.5, {"nan": NAN, "sensitive": [True]})
        columns[pattern] = Column(regex=True, nullable=True, required=False, **keys)
    rules = []
    for name in rng.sample(["a", "B", "a@2", "id.min"], rng.randint(0, 2)):
        keys = rng.choice(RULES)
        tolerate = {"tolerate": [1, "50%"]} if keys.keys() & {"check", "column", "query"} else {}
        name = rng.choice([name, name.upper()])
        rules.append(Rule(name=name, **keys, **sometimes(0.3, {"severity": ["warn"]} | tolerate)))
    fresh = [dr.Freshness(column=c, max_age=age) for c in ("day", "seen") for age in ("2d", "9d")]
    return Contract(
        id=rng.choice(["orders.contract", "shared"]),
        columns=columns,
        extra_columns="forbid" if is_closed else "allow",
        rows=Rows(**sometimes(0.2, {"min": [0, 2], "max": [2, 3], "max_change": [1, "50%"]})),
        rules=rules,
        **sometimes(0.3, {"key": [["id"], ["code"], ["id", "code"]], "freshness": fresh}),
        **sometimes(0.3, {"dialect": ["postgres"], "ordered": [True], "version": ["1", "2.1"]}),
    )


def some_table(rng, engine):
    names = [name for name in CELLS if rng.random() < 0.97]
    if rng.random() < 0.1:
        rng.shuffle(names)

    def cell(name, row):
        kind, usual, odd = CELLS[name]
        usual = usual or [f"{row}" if name == "id" else f"'a{row}'"]
        return f"cast({rng.choice(odd if rng.random() < 0.1 else usual)} as {kind})"

    rows = rng.choice([0, 1, 2, 2, 3, 3, 3])
    values = ", ".join(f"({', '.join(cell(name, row) for name in names)})" for row in (1, 2, 3))
    sql = f"(select * from (values {values}) t({', '.join(names)}) limit {rows})"
    return Readable(sql=sql, label="t", fields=engine.describe(sql), rows=rows)


def stored(contract):
    return stored_contract(json.loads(json.dumps(to_data(contract))))


@pytest.fixture(scope="module")
def engine():
    with duckdb.connect() as connection:
        yield connect(connection, write=False, timeout=1)


def judged(engine, contract, table, earlier=None):
    subject = Subject(
        engine=engine,
        this=table,
        contract=contract,
        asset=None,
        frozen={},
        now=NOW,
        earlier=earlier,
    )
    return run_checks(subject, {}).quality


def test_a_table_passes_them_together_exactly_when_it_passes_each_alone(engine):
    rng, seen = random.Random(1), Counter()
    for _ in range(200):
        table, earlier = some_table(rng, engine), some_table(rng, engine)
        contracts = [some_contract(rng) for _ in range(rng.choice([2, 2, 3]))]
        alone = [judged(engine, contract, table, earlier) for contract in contracts]
        together = judged(engine, stored(combine(contracts)), table, earlier)
        case = f"{table.sql}\n{[to_data(contract) for contract in contracts]}"

        def notable(*qualities):
            found = [check for q in qualities for check in q.failures + q.warnings]
            return {(c.name.lower().partition("@")[0], c.kind, c.blocks) for c in found}

        assert notable(together) == notable(*alone), case
        names = [check.name.lower() for check in together.checks]
        assert len(set(names)) == len(names), case
        seen[tuple(bool(quality.failures) for quality in alone[:2])] += 1
    assert len(seen) == 4
    assert min(seen.values()) >= 20


def test_their_sum_is_stored_whole_keeps_every_mark_and_breaks_nothing():
    rng = random.Random(2)
    for _ in range(100):
        contracts = [some_contract(rng) for _ in range(3)]
        whole = combine(contracts)
        assert stored(whole) == whole == combine([combine(contracts[:2]), contracts[2]])
        assert dr.load_contract(whole) == whole
        for name in CELLS:
            is_marked = any(Marks.of(contract).covers(name) for contract in contracts)
            assert Marks.of(stored(whole)).covers(name) == is_marked
        shuffled = combine(rng.sample(contracts, 3))
        assert dr.compare_contracts(stored(whole), shuffled).sentences() == []
        for fewer in (contracts[1], combine(contracts[1:])):
            added = dr.compare_contracts(stored(fewer), shuffled)
            assert (added.breaking, added.loosened) == ((), ())


def test_a_change_to_the_list_breaks_if_a_column_its_values_or_a_key_is_no_longer_promised():
    def promises(contracts):
        named = [(name.lower(), c) for one in contracts for name, c in one.columns.items()]
        found = {(name, "exists") for name, column in named if column.required}
        found |= {(frozenset(one.key), "key") for one in contracts if one.key}
        return found, {name for name, column in named if not column.nullable}

    rng, seen = random.Random(3), Counter()
    for _ in range(200):
        old = [some_contract(rng) for _ in range(3)]
        new = old[1:] + [some_contract(rng) for _ in range(rng.randint(0, 1))]
        (before, filled), (after, still_filled) = promises(old), promises(new)
        still_filled |= {name for one in new for name in one.key}
        still_filled |= {r.column for one in new for r in one.rules if not r.nullable}
        is_lost = bool(before - after or filled - still_filled)
        assert dr.compare_contracts(combine(old), combine(new)).breaking or not is_lost
        seen[is_lost] += 1
    assert seen[True] >= 50


def test_contracts_of_every_format_apply_together(shop):
    manifest = shop.result.manifest
    is_small = pa.Check(lambda values: values < 8, name="small")
    formats = [
        dbt_contract(manifest, manifest.nodes["model.shop.payments"]),
        dr.load_contract(pa.DataFrameSchema({"x": pa.Column(float, is_small, nullable=True)})),
        odcs("{name: id}, {name: x, logicalType: number, required: true}"),
        contract("id", min=1, nullable=True, rules=[Rule(name="x.small", check="id < 7")]),
    ]
    together = combine(formats)
    for row, blockers, failed in [
        ("2, 'nan'", [], []),
        ("1, 1", [0], ["unique(id)"]),
        ("2, 9", [1], ["x.small"]),
        ("2, null", [2], ["x.not_null"]),
        ("7, 1", [3], ["x.small@4"]),
        ("0, 8", [1, 3], ["x.small", "id.min"]),
    ]:
        shop.put(f"(values (1, 1::double), ({row})) t(id, x)", "payments")
        alone = [dr.check(shop.lake, shop.result, "payments", one).ok for one in formats]
        assert [at for at, ok in enumerate(alone) if not ok] == blockers
        found = dr.check(shop.lake, shop.result, "payments", together).quality
        assert [check.name for check in found.failures] == failed
    shop.put("select 1 as id, 1::double as x", "payments")
    runs = [shop.publish(None, combine(formats), "payments") for _ in range(2)]
    assert [run.status for run in runs] == ["published"] * 2
    assert runs[0].version == runs[1].version
    assert runs[1].quality.check("breaking_change").detail == ""


def contract(*names, id="c", version=None, key=(), rules=(), **column):
    columns = {name: Column(**column) for name in names}
    return Contract(
        id=id, version=version, columns=columns, key=key, rules=rules, extra_columns="allow"
    )


def test_one_contract_stays_as_it_is_and_none_is_refused():
    only = contract("a", id="Shop.Orders")
    assert combine([only]) is only
    with pytest.raises(dr.ContractError, match="empty"):
        combine([])


def test_contracts_that_no_table_could_pass_are_refused_with_every_cause():
    shared = Contract(id="shared", columns={"ID": Column()}, rows=Rows(max=5))
    own = replace(contract("id", "amount", id="orders"), rows=Rows(min=6))
    with pytest.raises(dr.ContractError) as raised:
        combine([shared, own])
    assert str(raised.value).splitlines()[1:] == [
        "  contract 2 (orders) requires amount, which contract 1 (shared) forbids. Give contract 1 "
        "`extra_columns: allow`, or declare every column in it.",
        "  contract 2 (orders) has `rows.min` 6, and contract 1 (shared) has `rows.max` 5. "
        "Change one.",
    ]


def test_bounds_that_cross_still_pass_a_column_of_nulls(shop):
    both = combine([contract("n", nullable=True, max=1), contract("n", nullable=True, min=5)])
    assert shop.failures("select 3 as n", both) == {"n.min": 1, "n.max": 1}
    assert shop.failures("select null::int as n", both) == {}


A, B = contract("a", id="one", version="1"), contract("b", id="two", version="3")
A_LESS, UNVERSIONED = replace(A, columns={}), replace(B, version=None)


@pytest.mark.parametrize(
    ("old", "new", "breaking", "blocks"),
    [
        ([A, B], [A], ["column b was removed"], True),
        ([A, B], [replace(A, version="2")], ["column b was removed"], False),
        ([A, B], [B, replace(A_LESS, version="2")], ["column a was removed"], False),
        ([A, B], [A_LESS, replace(B, version="4")], ["column a was removed"], True),
        ([A], [A_LESS, B], ["column a was removed"], True),
        ([A], [A_LESS, replace(B, id="one")], ["column a was removed"], True),
        (
            [A, replace(B, id="one")],
            [replace(A_LESS, version="2"), replace(B, id="one")],
            ["column a was removed"],
            False,
        ),
        (
            [A, UNVERSIONED],
            [replace(A, version="2"), replace(UNVERSIONED, columns={})],
            ["column b was removed"],
            False,
        ),
        (
            [contract("a", "b", key="a")],
            [contract("b", key="b"), contract("a", key="a")],
            [],
            False,
        ),
        ([A, contract("a")], [A, contract("a", nullable=True)], [], False),
        (
            [contract("a", nullable=True), contract("a")],
            [contract("a", nullable=True)],
            ["column a was made nullable"],
            True,
        ),
        (
            [contract("a", key="a"), contract("b", key="b")],
            [contract("a", key="a"), contract("b")],
            ["the key changed from (b) to (a)"],
            True,
        ),
        (
            [contract("a", type="number"), contract("a", type="bigint")],
            [contract("a", type="number"), contract("a", type="double")],
            ["column a changed from bigint to double"],
            True,
        ),
    ],
)
def test_a_break_is_a_promise_that_none_makes_any_longer(old, new, breaking, blocks):
    found = dr.compare_contracts(stored(combine(old)), combine(new))
    assert (list(found.breaking), found.blocks) == (breaking, blocks)


def test_a_wider_type_in_a_later_contract_may_not_lose_values(shop):
    def typed(kind):
        return combine([contract("n", type="number"), contract("n", type=kind)])

    shop.publish("select 1::bigint as n", typed("bigint"))
    assert shop.failures("select 1::double as n", typed("number")) == {"breaking_change": None}


def test_different_checks_of_one_name_are_waived_apart(shop):
    first = contract("a", key="a", min=0, rules=[Rule(name="sane", check="a < 5")])
    second = contract("a", key="b", min=2, rules=[Rule(name="sane", check="b < 5")])
    both = combine([first, second])
    shop.put("(values (-1, 7), (1, 7), (9, 1)) t(a, b)")
    assert shop.failures(None, both) == {"a.min": 2, "sane": 1, "key@2": 2, "sane@2": 2}
    waive = dict.fromkeys(["a.min", "sane@2", "key@2"], "known")
    assert shop.failures(None, both, waive=waive) == {"sane": 1}


def test_a_column_that_one_marks_stays_out_of_the_samples_of_all(shop):
    rules = [Rule(name="short", check="length(email) < n")]
    both = combine([contract("email", key="email", rules=rules), contract("email", sensitive=True)])
    run = shop.publish("select 'ann@example.com' as email, 3 as n", both)
    assert [(s.check, s.columns, s.rows) for s in run.samples()] == [("short", ("n",), (("3",),))]


def test_the_version_is_the_same_however_the_asset_is_capitalised(shop):
    def version(asset, least):
        parts = [contract("id", id=f"{asset}.contract", min=bound) for bound in (0, least)]
        return shop.publish(contract=combine(parts), asset=asset).version

    assert version("Orders", 1) == version("orders", 1) != version("orders", -1)


def test_a_release_of_several_contracts_is_read_compared_and_not_converted(shop):
    both = combine([contract("n", id="shared", version="3"), contract("id", key="id", version="1")])
    shop.publish("(values (1, 1), (2, 2)) t(id, n)", both)
    run = shop.publish("(values (1, 1), (2, 5)) t(id, n)", both)
    assert (run.contract.id, run.contract.version) == ("shared + c", "3 + 1")
    changes = dr.diff(shop.lake, "orders")
    assert (changes.rows.changed, changes.contract.sentences()) == (1, [])
    assert dr.verify(shop.lake).ok
    with pytest.raises(dr.ContractError, match="several contracts"):
        dr.convert_contract(run.contract, "odcs")
