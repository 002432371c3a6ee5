import pytest

import dataraft_dbt as dr
from dataraft_dbt import Column, Contract


def one(version=None, key=(), **column):
    return Contract(version=version, columns={"id": Column(**column)}, key=key)


@pytest.mark.parametrize(
    ("old", "new", "breaks"),
    [
        ("int", "bigint", False),
        ("bigint", "int", True),
        ("integer", "bigint", False),
        ("bigint", "integer", False),
        ("integer", "number", False),
        ("number", "integer", True),
        ("int", "double", False),
        ("bigint", "double", True),
        ("ubigint", "bigint", True),
        ("int", "decimal(10,0)", False),
        ("int", "decimal(10,1)", True),
        ("decimal(12,2)", "decimal(14,4)", False),
        ("decimal(12,2)", "decimal(12,4)", True),
        ("decimal(12,2)", "numeric(12, 2)", False),
        ("varchar(5)", "text", False),
        ("text", "varchar(5)", True),
        ("integer", "string", True),
        ("timestamp", "timestamptz", True),
        ("int[]", "bigint[]", False),
        ("struct(a int)", "struct(b int)", True),
        ("int", None, True),
    ],
)
def test_only_lossless_widening_keeps_a_type_compatible(old, new, breaks):
    assert dr.compare_contracts(one(type=old), one(type=new)).blocks == breaks


@pytest.mark.parametrize(
    ("old", "new", "weight"),
    [
        (one(), Contract(columns={"other": Column()}), "breaking"),
        (one(), one(nullable=True), "breaking"),
        (one(), one(required=False), "breaking"),
        (one(key=["id"]), one(), "breaking"),
        (one(), None, "breaking"),
        (one(min=5), one(min=1), "loosened"),
        (one(unique=True), one(), "loosened"),
        (one(values=["a"]), one(values=["a", "b"]), "loosened"),
        (one(max=9), one(max=5), "other"),
        (one(), one(key=["ID"]), "other"),
    ],
)
def test_each_change_has_its_weight(old, new, weight):
    found = dr.compare_contracts(old, new)
    assert next(key for key in ("breaking", "loosened", "other") if getattr(found, key)) == weight


def test_a_breaking_change_blocks_until_the_major_version_rises_or_it_is_waived(shop):
    shop.publish(contract=one("1.9.0", min=0))
    [failure] = shop.publish(contract=one("1.10.0", nullable=True)).quality.failures
    assert failure.name == "breaking_change"
    for fact in ("id was made nullable", "revenue_board", "id.min changed from 0 to unset"):
        assert fact in failure.detail
    assert shop.publish(contract=one("v2.0.0", nullable=True)).status == "published"
    assert shop.failures(None, None) == {"breaking_change": None}
    assert shop.publish(waive={"breaking_change": "no contract any more"}).status == "published"


def test_a_narrowing_that_the_contracts_hide_blocks(shop):
    shop.publish("select 1::integer as id", one(type="number"))
    assert shop.publish("select 1::bigint as id", one(type="number")).quality == "passed"
    [failure] = shop.publish("select 1::double as id", one(type="number")).quality.failures
    assert failure.detail.startswith("column id went from BIGINT to DOUBLE")


def test_a_rule_that_forbids_null_counts_as_not_nullable():
    loose = one(nullable=True)
    for keys in ({"column": "id", "nullable": False}, {"dbt_test": "x", "not_null": "id"}):
        by_rule = Contract(columns=loose.columns, rules=[dr.Rule(name="r", **keys)])
        assert dr.compare_contracts(by_rule, loose).blocks
        assert not dr.compare_contracts(one(), by_rule).blocks


def test_what_was_never_promised_can_go_but_a_joint_key_cannot():
    described = one(nullable=True, required=False)
    assert not dr.compare_contracts(described, Contract(columns={})).blocks
    assert not dr.compare_contracts(one(type="string | uuid"), one(type="varchar")).blocks
    joint = dr.Rule(name="u", unique=["id"], nulls_collide=True)
    assert dr.compare_contracts(Contract(columns=one().columns, rules=[joint]), one()).blocks


def test_a_wider_declaration_does_not_let_a_lossy_type_in(shop):
    shop.publish("select 1::bigint as id", one(type="bigint"))
    assert shop.failures("select 1::double as id", one(type="number")) == {"breaking_change": None}
    assert shop.failures("select 1::hugeint as id", one(type="number")) == {}


def test_a_new_column_has_no_drift_yet(shop):
    shop.publish()
    contract = "{columns: {id: {}, x: {}}, rules: [{name: r, measure: sum(x), max_change: 1%}]}"
    assert shop.publish("select 1 id, 2 x", contract).quality.check("r").status == "not_compared"


@pytest.mark.parametrize(("max_age", "is_changed"), [("2d", False), ("2880m", False), ("3d", True)])
def test_an_age_in_another_unit_is_no_change(max_age, is_changed):
    old, new = (
        dr.Contract(freshness=dr.Freshness(column="at", max_age=age)) for age in ("48h", max_age)
    )
    assert ("freshness changed" in str(dr.compare_contracts(old, new))) == is_changed
