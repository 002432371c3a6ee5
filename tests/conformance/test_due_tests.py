"""`test_once` on every engine: dbt builds, and we test its tables and our copies."""

import shutil

import pytest

import dataraft_dbt as dr

TABLE = "{{ config(materialized='table') }} "
FILES = {
    "models/customers.sql": TABLE + "select 1 as id",
    "models/payments.sql": TABLE + "select id from {{ ref('customers') }}",
    "models/orders.sql": TABLE + "select id from {{ ref('payments') }}",
    "models/properties.yml": """
models:
  - {name: customers, columns: [{name: id, data_tests: [not_null]}]}
  - {name: payments, columns: [{name: id, data_tests: [not_null, unique]}]}
  - name: orders
    columns:
      - name: id
        data_tests:
          - accepted_values: {arguments: {values: [1, 2], quote: false}}
          - relationships: {arguments: {to: "ref('customers')", field: id}}
""",
}


def test_a_bad_row_stops_the_release_wherever_it_is(warehouse, tmp_path):
    project = warehouse.project.write(FILES)
    build = dr.build(project.folder, executable=project.executable, quiet=True, test_once=True)
    assert len(build.last.due_tests) == 5
    untested = shutil.copytree(project.target / "dataraft", tmp_path / "untested")

    def publish():
        shutil.copytree(untested, project.target / "dataraft", dirs_exist_ok=True)
        return dr.publish(warehouse.lake, build, "orders", "dbt", stop_on_failure=False)

    warehouse.sql(f"insert into {warehouse.schema}.payments values (3), (3)")
    with pytest.raises(dr.PublicationRefused, match=r"unique\(id\) on model.shop.payments \(fail"):
        publish()
    warehouse.sql(f"delete from {warehouse.schema}.payments where id = 3")
    warehouse.sql(f"insert into {warehouse.schema}.orders values (3), (3)")
    failures = {check.name: check.failed_rows for check in publish().quality.failures}
    assert failures == {"accepted_values(id)": 1, "relationships(id)": 2}
    warehouse.sql(f"delete from {warehouse.schema}.orders where id = 3")
    assert publish().status == "published"
