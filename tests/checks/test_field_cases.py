"""Faults that people meet, each as a tiny input and its right answer."""

from decimal import Decimal

import pytest

import dataraft_dbt as dr


def test_a_sum_of_integers_keeps_every_digit_and_is_an_integer(shop):
    select = (
        "select k, sum(v) total from (values (1,9007199254740992),(1,1),(2,9007199254740992)) "
        "t(k,v) group by k"
    )
    run = shop.publish(select, "columns: {k: {}, total: {type: integer, unique: true}}")
    assert sorted(dr.collect(run)["total"]) == [9007199254740992, 9007199254740993]
    assert shop.publish(asset="inferred").contract.columns["total"].type == "integer"


@pytest.mark.parametrize("fee", ["numeric(7, 2)", "decimal", "DECIMAL(7,2)", "number"])
def test_a_synonym_is_the_same_type(shop, fee):
    select = (
        "select 4.50::decimal(7,2) fee, timestamptz '2025-03-01 08:00:00+00' seen, 1::int4 n, "
        "'a'::text s"
    )
    contract = f"""columns:
      fee: {{type: "{fee}"}}
      seen: {{type: timestamptz}}
      n: {{type: int}}
      s: {{type: string}}"""
    assert shop.failures(select, contract) == {}
    inferred = shop.publish(asset="inferred")
    assert inferred.contract.columns["seen"].type == "timestamptz"
    assert dr.collect(inferred)["fee"][0] == Decimal("4.50")


@pytest.mark.parametrize("kind", ["decimal(7,3)", "double", "integer", "string"])
def test_any_other_type_fails(shop, kind):
    contract = f'columns: {{fee: {{type: "{kind}"}}}}'
    assert shop.failures("select 4.5::decimal(7,2) fee", contract) == {"fee.type": None}


def test_an_unknown_type_is_a_contract_error(shop):
    with pytest.raises(dr.ContractError, match=r"line 1: unknown type 'intger'.*'integer'"):
        shop.publish(contract="columns: {id: {type: intger}}")


def test_an_enum_is_text_and_its_unused_labels_are_not_data(shop):
    select = "select x::enum('low','high','void') lvl from (values ('low'),('high')) t(x)"
    run = shop.publish(select, "columns: {lvl: {type: string, values: [low, high, mid]}}")
    assert run.status == "published"
    assert shop.sql("select typeof(lvl) from published.orders limit 1") == [
        ("ENUM('low', 'high', 'void')",)
    ]


def test_being_some_struct_is_not_enough(shop):
    contract = 'columns: {addr: {type: "struct(zip varchar, qty integer[])"}}'
    [failure] = shop.publish("select {'zip': 1, 'qty': [1]} addr", contract).quality.failures
    assert "zip varchar" in failure.detail
    assert "zip INTEGER" in failure.detail
    assert shop.failures("select {'zip': 'a', 'qty': [1]} addr", contract) == {}


def test_nan_never_passes_as_a_large_number(shop):
    select = "(values (1.5::double),('nan'::double),(null)) t(ratio)"
    assert shop.failures(select, "columns: {ratio: {nullable: true, min: 0}}") == {"ratio.min": 1}
    assert shop.failures(select, "columns: {ratio: {min: 0, max: 2}}") == {
        "ratio.min": 1,
        "ratio.max": 1,
        "ratio.not_null": 1,
    }


def test_nulls_do_not_collide_under_unique(shop):
    contract = "columns: {email: {nullable: true, unique: true}}"
    assert shop.failures("(values ('a'),(null),(null)) t(email)", contract) == {}
    assert shop.failures("(values ('a'),(null),('a')) t(email)", contract) == {"email.unique": 2}


@pytest.mark.parametrize(
    ("extra", "expected"), [("", {}), (",(7,1)", {"key": 2}), (",(8,null)", {"key": 1})]
)
def test_a_key_is_the_pair_and_holds_no_null(shop, extra, expected):
    contract = "{columns: {cart: {nullable: true}, pos: {nullable: true}}, key: [cart, pos]}"
    assert shop.failures(f"(values (7,1),(7,2),(8,1){extra}) t(cart,pos)", contract) == expected


def test_odd_names_stay_as_they_are(shop):
    names = ["order", "unit price", "a.b", 'say "hi"', "100%"]
    columns = {name: dr.Column(unique=True) for name in names}
    contract = dr.Contract(columns=columns | {"in/out": dr.Column(values=["O'Neil"])})
    select = (
        'select 1 "order", 2 "unit price", {} "a.b", 4 "say ""hi""", 5 "100%", '
        "'O''Neil' \"in/out\""
    )
    assert list(dr.collect(shop.publish(select.format(3), contract))) == [*names, "in/out"]
    assert shop.failures(select.format("null::int"), contract) == {"a.b.not_null": 1}


def test_two_spellings_of_a_name_are_one_column(shop):
    contract = "columns: {customerid: {type: integer}}"
    assert shop.failures('select null::int "CustomerID"', contract) == {"customerid.not_null": 1}


def test_yaml_words_stay_text(shop):
    contract = "columns: {country: {values: [SE, NO, DK, 007, 1.10, True]}, on: {}}"
    good = "(values ('NO', 1), ('007', 1), ('1.10', 1), ('True', 1)) t(country, \"on\")"
    assert shop.failures(good, contract) == {}
    bad = "(values ('false', 1), ('7', 1), ('1.1', 1)) t(country, \"on\")"
    assert shop.failures(bad, contract) == {"country.values": 3}


def test_a_native_pattern_matches_the_whole_value(shop):
    select = "(values ('AB12'),('AB12x'),('xAB12'),('nope'),('AB12' || chr(10))) t(code)"
    assert shop.failures(select, "columns: {code: {pattern: '[A-Z]{2}[0-9]{2}'}}") == {
        "code.pattern": 4
    }
    assert shop.failures(select, "columns: {code: {pattern: 'AB12|nope'}}") == {"code.pattern": 3}


def test_an_empty_table_keeps_its_types_and_is_judged(shop):
    select = "select 1 id, 'a' s where false"
    columns = "columns: {id: {type: %s, unique: true, min: 1}, s: {type: string}}\n"
    run = shop.publish(select, columns % "integer" + "rows: {min: 0}")
    assert [str(t) for t in dr.source_release(shop.lake, "orders").to_arrow().schema.types] == [
        "int32",
        "large_string",
    ]
    assert run.rows == 0
    assert shop.failures(select, columns % "integer") == {"rows.min": None}
    dated = "{columns: {id: {type: date}, s: {}}, rows: {min: 0}}"
    assert shop.failures(select, dated, asset="dated") == {"id.type": None}
