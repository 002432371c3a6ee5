"""A draft of a model that passed dbt's tests publishes unedited, and says what it left out."""

import pytest
from support.dbt_project import DbtProject
from support.warehouse import Warehouse

import dataraft_dbt as dr
from dataraft_dbt.cli.main import main

TABLE = "{{ config(materialized='table') }} "
FILES = {
    "models/customers.sql": TABLE + "select 7 as id",
    "models/orders.sql": TABLE + "select range as id, 7 as customer, 7 as payer from range(9)",
    "models/lines.sql": TABLE + "select 1 as order_id, 1 as line",
    "models/odd.sql": TABLE
    + """select range as id, range as parent, true as flag, 'a' collate nocase as letter,
    {'zip': 'a'} as address, '1' as code, 'it''s' as said from range(9)""",
    "models/properties.yml": """
models:
  - name: orders
    columns:
      - {name: id, data_tests: [unique, not_null]}
      - name: customer
        data_tests: [{relationships: {arguments: {to: ref('customers'), field: id}}}]
      - name: payer
        data_tests:
          - relationships: {arguments: {to: ref('customers'), field: id}, config: {severity: warn}}
  - name: lines
    config: {contract: {enforced: true}}
    constraints: [{type: unique, columns: [order_id, line]}]
    columns:
      - {name: order_id, data_type: int, constraints: [{type: not_null}]}
      - {name: line, data_type: int, constraints: [{type: not_null}]}
  - name: odd
    columns:
      - {name: ID, data_type: varchar, data_tests: [unique]}
      - {name: parent, data_tests: [{relationships: {arguments: {to: ref('odd'), field: id}}}]}
      - {name: flag, data_tests: [{accepted_values: {arguments: {values: [t]}}}]}
      - {name: letter, data_tests: [{accepted_values: {arguments: {values: [A]}}}]}
      - {name: code, data_tests: [{accepted_values: {arguments: {values: [1, 2]}}}]}
      - {name: said, data_tests: [{accepted_values: {arguments: {values: ["it''s"]}}}]}
      - {name: address.zip, data_tests: [not_null]}
      - {name: id || code, data_tests: [unique, not_null]}
      - {name: absent, data_type: int}
""",
}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    project = DbtProject.create(tmp_path_factory.mktemp("drafted") / "shop", FILES)
    project.dbt("build")
    return project


@pytest.fixture
def drafted(built, tmp_path, monkeypatch):
    warehouse = Warehouse(built.copy(tmp_path / "shop"))
    monkeypatch.chdir(warehouse.project.folder)
    return warehouse


def published_draft(shop, model):
    text = dr.draft_contract(shop.lake, shop.result, model)
    run = shop.publish(None, text, model)
    assert (run.status, run.quality.status) == ("published", "passed"), run
    return text, run.contract


def test_unique_and_not_null_make_the_key(drafted):
    keys = [tuple(published_draft(drafted, model)[1].key) for model in ("orders", "lines", "odd")]
    assert keys == [("id",), ("order_id", "line"), ()]


def test_a_reference_waits_in_a_comment_until_its_asset_has_a_release(drafted):
    text, _ = published_draft(drafted, "orders")
    assert "# references: \"customers.id\"  # not yet: the asset 'customers' has no" in text
    assert "# Not carried over: relationships(payer)." in text
    published_draft(drafted, "customers")
    _, contract = published_draft(drafted, "orders")
    assert contract.columns["customer"].references == "customers.id"
    assert [rule.name for rule in contract.rules] == ["relationships(payer)"]


def test_what_means_something_else_to_dbt_is_named_and_not_adopted(drafted):
    text, contract = published_draft(drafted, "odd")
    assert '# values: ["t"]  # not yet: ' in text
    assert '# values: ["A"]  # not yet: it fails on 9 of the rows' in text
    assert "# Not carried over: each test of id || code." in text
    assert "address.zip" in text
    assert contract.columns["id"] == dr.Column(type="integer", nullable=True, unique=True)
    assert contract.columns["parent"].references == "odd.id"
    assert contract.columns["code"].values == (1, 2)
    assert contract.columns["said"].values == ("it's",)
    assert list(contract.columns)[7:] == ["absent"]


@pytest.mark.parametrize(
    ("column", "advice"),
    [
        ("id: {max: 0}", ["See the failing rows: dataraft show orders --rows"]),
        ("id: {max: 0, sensitive: true}", []),
        ("id: {references: customers.id}", []),
        ("id: {type: date}", []),
    ],
)
def test_a_blocked_run_points_to_rows_only_if_it_has_some(drafted, capsys, column, advice):
    drafted.project.write({"c.yml": f"{{extra_columns: allow, columns: {{{column}}}}}"})
    assert main(["publish", "orders", "--contract", "c.yml"]) != 0
    printed = "".join(capsys.readouterr())
    assert "not published" in printed or "blocked" in printed
    assert [line for line in printed.splitlines() if "--rows" in line] == advice


def test_a_draft_reads_the_lake_of_its_builds_target(drafted):
    outputs = "{dev: {type: duckdb, path: dev.duckdb}, prod: {type: duckdb, path: shop.duckdb}}"
    drafted.project.write({"profiles.yml": f"shop: {{target: dev, outputs: {outputs}}}"})
    built = drafted.project.target.rename("elsewhere")
    assert "orders, 9 rows." in dr.draft_contract(None, built, "orders")
