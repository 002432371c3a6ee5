"""`contract="dbt"` gives dbt's verdict, on the frozen copy."""

import json

import pytest
from support.dbt_project import DbtProject
from support.warehouse import Warehouse

import dataraft_dbt as dr
from dataraft_dbt.dbt.contracts.native_export import portable_contract
from dataraft_dbt.dbt.project.nodes import label_tests, resolve_node

TABLE = "{{ config(materialized='table') }} "
FILES = {
    "models/customers.sql": TABLE + "select 1 as id",
    "models/limits.sql": "{{ config(materialized='ephemeral') }} select 100 as most",
    "models/orders.sql": TABLE + "select 1 as id, 1 as customer, 'paid' as status, 5 as amount, "
    "'a' as email from {{ ref('limits') }}",
    "models/strict.sql": TABLE + "select 1 as id, 'a' as code, 1 as qty",
    "models/loose.sql": TABLE + "select 1::bigint as id, null::date as day, 0 as qty from range(2)",
    "dbt_packages/lib/dbt_project.yml": "name: lib",
    "dbt_packages/lib/macros/positive.sql": "{% test positive(model, column_name) %} select * "
    "from {{ model }} where {{ model }}.{{ column_name }} <= 0 {% endtest %}",
    "tests/within_limits.sql": "with orders as (select 0 as n) select o.* from {{ ref('orders') }} "
    "o, {{ ref('limits') }}, orders where amount > most -- a last comment",
    "tests/total.sql": "{{ config(fail_calc='coalesce(sum(amount), 0)', warn_if='>50', "
    "error_if='>500') }} select amount from {{ ref('orders') }}",
    "tests/across.sql": "select 1 from {{ ref('orders') }}, {{ ref('strict') }} where amount > 500",
    "models/properties.yml": """
models:
  - name: orders
    description: One row for each order.
    columns:
      - {name: id, description: "The order's number.", data_tests: [not_null, unique]}
      - name: customer
        data_tests:
          - relationships: {arguments: {to: ref('customers'), field: id}}
          - not_null: {config: {severity: warn}}
      - name: status
        data_tests:
          - accepted_values: {arguments: {values: [paid, 'NO']}}
          - not_null: {config: {where: amount > 10, warn_if: '>0', error_if: '>2'}}
      - {name: amount, data_tests: [lib.positive]}
      - name: email
        config: {meta: {sensitive: true}}
        data_tests: [{unique: {config: {limit: 1}}}]
      - {name: documented_but_gone}
  - name: strict
    config: {contract: {enforced: true}}
    constraints: [{type: primary_key, columns: [id]}]
    columns:
      - {name: id, data_type: integer}
      - {name: code, data_type: varchar(1), constraints: [{type: not_null}, {type: unique}]}
      - {name: qty, data_type: int, constraints: [{type: check, expression: qty > 0}]}
  - name: loose
    constraints: [{type: primary_key, columns: [id]}, {type: check, expression: gone > 0}]
    columns:
      - {name: id, data_type: integer, data_tests: [not_null]}
      - {name: day, data_type: varchar, constraints: [{type: not_null}]}
      - {name: qty, data_type: int, constraints: [{type: check, expression: qty > 0}]}
      - {name: gone, data_type: int}
""",
}
COLUMNS = "t(id, customer, status, amount, email)"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    project = DbtProject.create(tmp_path_factory.mktemp("tested") / "shop", FILES)
    project.dbt("build")
    return project


@pytest.fixture
def tested(built, tmp_path):
    return Warehouse(built.copy(tmp_path / "shop"))


@pytest.mark.parametrize(
    "rows",
    [
        "(1, null, null, 60, 'a'), (2, 1, 'NO', 5, 'b')",
        "(1, 2, 'odd', 0, 'private'), (1, 3, 'odd', 501, 'private'), (null, 1, null, 11, 'c'), "
        "(3, 1, null, 11, 'c'), (4, 1, null, 11, null)",
    ],
)
def test_our_verdicts_are_those_of_dbt_test(tested, rows):
    run = tested.publish(f"(values {rows}) {COLUMNS}", "dbt")
    tested.project.dbt("test", "-s", "orders", "--target-path", "again", check=False)
    results = json.loads((tested.project.folder / "again/run_results.json").read_text())["results"]
    theirs = {result["unique_id"]: result for result in results}
    manifest = tested.result.manifest
    tests = label_tests(
        sorted(manifest.tests_by_node["model.shop.orders"], key=lambda t: t.unique_id)
    )
    assert len(tests) == len(theirs) == 11
    for label, test in tests.items():
        ours, expected = run.quality.check(label), theirs[test.unique_id]
        assert ours.status == expected["status"] + "ed", label
        assert ours.failed_rows in (expected["failures"], None if label == "total" else -1), label
    assert (run.status == "published") == all(r["status"] != "fail" for r in theirs.values())
    assert "private" not in str(run.samples())


def test_another_table_is_read_live_unless_it_is_in_the_bundle(tested):
    check = "relationships(customer)"
    assert tested.publish(None, "dbt").quality.check(check).reads == (
        "live relation main.customers",
    )
    bundle = dr.publish_bundle(tested.lake, tested.result, {"orders": "dbt", "customers": None})
    assert bundle.runs["orders"].quality.check(check).reads == ("the candidate of customers",)


def test_declared_types_and_constraints_are_checked(tested):
    assert tested.failures(None, "dbt", model="strict") == {}
    broken = (
        "(values (1::bigint, 'aa', 0, 1), (1, 'aa', null, 1), (2, null, 1, 1)) t(id, code, qty, x)"
    )
    assert tested.failures(broken, "dbt", model="strict") == {
        "id.type": None,
        "code.not_null": 1,
        "extra_columns": None,
        "key": 2,
        "unique constraint 2": 2,
        "check constraint 3": 1,
    }


def test_what_dbt_does_not_enforce_only_warns_and_can_be_corrected(tested):
    run = tested.publish(None, "dbt", "loose")
    assert (run.status, run.quality) == ("published", "warned")
    assert {check.name for check in run.quality.warnings} == {
        "id.type",
        "day.type",
        "day.not_null",
        "gone.exists",
        "key",
        "check constraint 2",
        "check constraint 4",
    }
    right = "{name: id, data_type: bigint, data_tests: [not_null]}, {name: day, data_type: date}"
    right += ", {name: qty, data_type: int}"
    text = FILES["models/properties.yml"].partition("  - name: loose")[0]
    tested.project.write(
        {"models/properties.yml": f"{text}  - {{name: loose, columns: [{right}]}}"}
    )
    target = tested.project.dbt("build", "--select", "loose")
    assert dr.publish(tested.lake, target, "loose", "dbt").quality == "passed"


def test_tests_and_other_contracts_still_block_a_model_that_dbt_does_not_enforce(tested):
    columns = {"id": dr.Column(type="int32", nullable=True)}
    columns |= dict.fromkeys(["day", "qty"], dr.Column(nullable=True))
    select = "select null::bigint as id, 'a' as day, 1 as qty"
    failures = tested.failures(select, ["dbt", dr.Contract(columns=columns)], model="loose")
    assert failures == {"not_null(id)": 1, "id.type": None}


def test_a_model_with_nothing_to_check_is_refused(tested):
    with pytest.raises(dr.ContractError, match="would check nothing"):
        tested.publish(None, "dbt", "customers")


def test_a_draft_holds_what_dbt_declares_and_offers_the_rest_as_comments(tested):
    tested.put(
        "select range as id, 1 as customer, 'paid' as status, range + 1 as amount, "
        "'private' || range as email, 'x' as kind from range(20)"
    )
    tested.publish(model="customers")
    text = dr.draft_contract(tested.lake, tested.project.target, "orders")
    contract = dr.load_contract(tested.contract(text))
    assert contract.columns["id"] == dr.Column(type="integer", description="The order's number.")
    assert contract.columns["status"].values == ("paid", "NO")
    assert contract.columns["customer"].references == "customers.id"
    assert contract.columns["kind"] == dr.Column(type="string", nullable=True)
    assert (contract.key, [rule.severity for rule in contract.rules]) == (("id",), ["warn"])
    assert ['# values: ["x"]' in text, "# max: 20" in text, "private" in text] == [
        True,
        True,
        False,
    ]
    assert "# Not carried over: within_limits" in text
    adopted = text.replace("    # m", "    m").replace("    # values", "    values")
    assert tested.failures(None, adopted) == {}


def test_converting_never_drops_a_test_silently(tested):
    manifest = tested.result.manifest
    contract = portable_contract(manifest, resolve_node(manifest, "orders"))
    tested.publish(model="customers")
    assert tested.failures(None, dr.convert_contract(contract)) == dict.fromkeys(
        ["positive(amount)", "not_null(status)", "total", "within_limits", "across"], "error"
    )
