"""What we write is valid ODCS, and means what the contract meant."""

import pytest
import yaml
from hypothesis import given, settings, strategies as st
from support.odcs import read, require_valid, shared

import dataraft_dbt as dr
from dataraft_dbt.contracts.model import Column, Contract, Length, PythonCheck, Rows, Rule, to_data
from dataraft_dbt.contracts.native import read_native, write_native
from dataraft_dbt.contracts.odcs.reader import odcs_tables
from dataraft_dbt.contracts.odcs.writer import write_odcs
from dataraft_dbt.documents.yaml_text import parse_yaml, read_yaml
from dataraft_dbt.sql.types import declared_types

TABLE = """(values (1, 1.10, 'AB12', date '2024-01-01', [1]), (1, -2, 'AB12x', null, []),
    (3, null, 'NO', date '2020-05-05', null), (null, 7.25, null, date '2024-01-02', [1, 2]),
    (null, 0, 'xAB12', null, [3])) t(id, amount, "o'n", day, l)"""
EVERYTHING = """
id: shop.orders
version: 1.10
owner: finance
description: "Two\\nlines"
columns:
  id: {type: integer, unique: true, nulls_collide: true, references: customers.id, excluded: [3]}
  amount: {type: "decimal(12,2) | double", nullable: true, min: 1.10, multiple_of: 0.5,
           nan: missing}
  "o'n": {type: string, values: [NO, '12:30:00', '1'], pattern: 'N.', search: O, sensitive: true}
  day: {type: date, nullable: true, above: 2024-01-01}
  gone: {required: false, max: 3}
  "l.*": {regex: true, length: {min: 1}}
key: [id, day]
ordered: true
rows: {min: 2, max: 4, max_change: 20%}
freshness: {column: day, max_age: 90m}
rules:
  - {name: a, check: "amount > 0 -- why", severity: warn}
  - {name: b, check: amount > 0, tolerate: 50%}
  - name: c
    query: select id from {{ this }} where id not in (select id from {{ asset('customers') }})
  - {name: d, unique: [id], tolerate: 1}
  - {name: e, references: {columns: [id], asset: customers, to: [id]}}
  - {name: f, measure: sum(amount), min: 0, max: 5}
  - {name: g, measure: sum(amount), outside: [1, 9]}
  - {name: h, null_share: day, max_change: 5%}
  - {name: i, column: amount, min: 0, nullable: false}
  - {name: j, note: Be nice}
"""


def native(text):
    return read_native(parse_yaml(text, "native", dr.ContractError))


def converted(contract):
    text = write_odcs(contract, "orders")
    require_valid(text)
    return read(text)


def evidence(shop, contract):
    """A blocked or published run of a new asset, so that nothing earlier is compared."""
    shop.runs = getattr(shop, "runs", 0) + 1
    checks = shop.publish(contract=contract, asset=f"a{shop.runs}").quality.checks
    return {check.name: (check.status, check.failed_rows) for check in checks}


def without_ours(data):
    if isinstance(data, dict):
        return {k: without_ours(v) for k, v in data.items() if k != "customProperties"}
    return list(map(without_ours, data)) if isinstance(data, list) else data


@pytest.mark.parametrize(("key", "bad_rows"), [("pattern", 3), ("search", 1)])
@pytest.mark.parametrize("kind", [None, "string"])
def test_converting_keeps_a_patterns_count(shop, key, bad_rows, kind):
    contract = Contract(columns={"code": Column(type=kind, **{key: "[A-Z]{2}[0-9]{2}"})})
    rows = "(values ('AB12'),('AB12x'),('xAB12'),('nope')) t(code)"
    assert shop.failures(rows, converted(contract)) == {f"code.{key}": bad_rows}


def test_every_key_of_a_contract_survives(shop):
    shop.publish("select 1 id", model="customers")
    contract, back = native(EVERYTHING), converted(native(EVERYTHING))
    assert evidence(shop.put(TABLE), back) == evidence(shop, contract)
    for key in ("id", "version", "owner", "description", "key", "rows", "ordered", "extra_columns"):
        assert getattr(back, key) == getattr(contract, key)
    assert back.columns["o'n"].sensitive


def test_a_tool_that_ignores_our_properties_gets_the_same_verdicts(shop):
    shop.publish("select 1 id", model="customers")
    contract = native(EVERYTHING)
    plain = without_ours(yaml.safe_load(write_odcs(contract, "orders")))
    ours, theirs = evidence(shop.put(TABLE), contract), evidence(shop, read(yaml.safe_dump(plain)))
    names = [*"abcdfgij", "id.excluded", "amount.min", "o'n.values", "o'n.pattern", "o'n.search"]
    names += ["day.above", "id.references", "rows.max", "freshness", "key"]
    assert {name: theirs[name][0] for name in names} == {name: ours[name][0] for name in names}


def test_an_edit_to_a_written_rule_takes_effect(shop):
    contract = native(
        "columns: {id: {}}\nrules: [{name: r, query: 'from {{ this }} where id = 1'}]"
    )
    text = write_odcs(contract, "orders")
    assert shop.failures("select 1 id", read(text)) == {"r": 1}
    assert shop.failures("select 1 id", read(text.replace("mustBe: 0", "mustBe: 1"))) == {}


def test_code_is_refused_by_name():
    rule = Rule(name="lo_below_hi", python="a function", _code=PythonCheck(run=lambda *_: True))
    with pytest.raises(dr.ContractError, match=r"can't hold Python checks.*'lo_below_hi'"):
        write_odcs(Contract(columns={}, rules=[rule]), "orders")


def test_the_standards_examples_are_written_back_unchanged_in_meaning():
    def meaning(contract):
        data = to_data(contract)
        for part in [*data["columns"].values(), *data.get("rules", [])]:
            part["type"] = "type" in part and set(declared_types(part["type"]))
        return data | {"rules": {rule["name"]: rule for rule in data.get("rules", [])}}

    for path in shared("cases/odcs/examples").rglob("*.yaml"):
        for name, contract in list(odcs_tables(read_yaml(path, dr.ContractError)).items())[:3]:
            text = write_odcs(contract, name)
            require_valid(text)
            assert meaning(read(text)) == meaning(contract)
            assert ("engine: dataraft" in text) == (path.name == "column-custom.odcs.yaml")


def some(**choices):
    optional = {key: st.sampled_from(values) for key, values in choices.items()}
    return st.fixed_dictionaries({}, optional=optional)


FLAGS = {"nullable": [True], "unique": [True], "nulls_collide": [True], "required": [False]}
NUMERIC = {
    "min": [0, "1.10", 1e-7, "-inf"],
    "below": [3, "7.2500000000000000000001"],
    "values": [[1, "1.10"], []],
    "excluded": [[0, 3]],
    "multiple_of": [2, 0.05],
}
TEXTUAL = {
    "values": [["NO", "AB12"], ["null", "~", "1e3"]],
    "pattern": [r"[A-Z]{2}\d\d", "(?i)no|x.*"],
    "search": ["^(?:NO)$", r"\d\z"],
    "length": [Length(min=3), Length(min=2, max=4)],
    "min": ["B"],
}
COLUMNS = {
    "id": some(type=["integer", "int", "number", "bigint | int", "string"], **FLAGS, **NUMERIC),
    "amount": some(type=["decimal", "number"], **FLAGS, **NUMERIC),
    "o'n": some(type=["string", "varchar(4)"], **FLAGS, **TEXTUAL),
    "day": some(type=["date"], max=["2024-01-01"], **FLAGS),
    "l": some(type=["int[]"], length=[Length(max=1)], nullable=[True]),
}
TOLERANT = some(tolerate=[1, "<2", "40%", "<40%", 0], severity=["warn"])
RULES = st.one_of(
    st.builds(
        lambda *parts: {key: value for part in parts for key, value in part.items()},
        st.one_of(
            st.sampled_from(
                [
                    {"check": "amount >= 0"},
                    {"check": "\"o'n\" <> '{object}'"},
                    {"query": "select * from {{ this }} where id = 1;"},
                    {"unique": ["id"]},
                    {"unique": ["id", "day"], "nulls_collide": True},
                    {"column": "l", "path": ["[]"], "max": 1},
                ]
            ),
            some(nullable=[False], **NUMERIC).filter(bool).map(lambda k: {"column": "amount", **k}),
            some(nullable=[False], **TEXTUAL).filter(bool).map(lambda k: {"column": "o'n", **k}),
        ),
        TOLERANT,
    ),
    st.builds(
        lambda measure, bounds: {"measure": measure, **bounds},
        st.sampled_from(["count(*)", "sum(id)", "select max(amount) from {{ this }}"]),
        some(min=[5], above=[1], below=[5, 9], values=[[5], [1, 5]], outside=[[5, 7]]).filter(bool),
    ),
)


def test_any_contract_reads_back_with_the_same_verdicts_and_counts(shop):
    shop.put(TABLE)

    @settings(max_examples=30)
    @given(
        st.fixed_dictionaries({}, optional=COLUMNS),
        st.lists(RULES, max_size=6),
        some(key=[["id"], ["day", "id"]], rows=[Rows(min=0), Rows(min=6)], ordered=[True]),
    )
    def holds(columns, rules, table):
        contract = Contract(
            columns={name: Column(**keys) for name, keys in columns.items()},
            rules=[Rule(name=f"r{index}", **keys) for index, keys in enumerate(rules)],
            extra_columns="allow",
            **table,
        )
        assert evidence(shop, converted(contract)) == evidence(shop, contract)

    holds()


def test_auto_survives_odcs_and_the_native_format():
    rule = "{name: total, measure: sum(id), max_change: auto}"
    contract = native(f"{{columns: {{id: {{}}}}, rows: {{max_change: auto}}, rules: [{rule}]}}")
    for found in (converted(contract), native(write_native(contract))):
        assert [found.rows.max_change, *(rule.max_change for rule in found.rules)] == ["auto"] * 2
