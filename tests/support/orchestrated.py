"""A small dbt project for orchestrators to build, whose faults are set by `$FAULT`."""

from support.dbt_project import DUCKDB_OUTPUTS, DbtProject

_FAULT = "env_var('FAULT', '')"
FILES = {
    "dbt_project.yml": "{name: shop, profile: shop, models: {+materialized: table}}",
    "models/staged.sql": "select 1 as id union all select 2",
    "models/orders.sql": f"""
        select id, {{{{ -1 if {_FAULT} == 'contract' else 5 }}}} as amount
        from {{{{ ref('staged') }}}}
        {{% if {_FAULT} == 'test' %}} union all select 1, 5 {{% endif %}}
        {{% if {_FAULT} == 'model' %}} where nosuch {{% endif %}}
        {{% if {_FAULT} == 'parse' %}} {{{{ ref('nosuch') }}}} {{% endif %}}
        {{% if {_FAULT} == 'once' and env_var('AIRFLOW_CTX_TRY_NUMBER') == '1' %}}
        where nosuch {{% endif %}}""",
    "models/totals.sql": "select sum(amount) as total from {{ ref('orders') }}",
    "models/customers.sql": "select 1 as id",
    "models/properties.yml": """
models:
  - name: orders
    config: {meta: {dataraft: {contract: [dbt, contracts/orders.yml]}}}
    columns: [{name: id, data_tests: [unique]}]
  - {name: totals, config: {meta: {dataraft: true}}}
  - {name: customers, config: {meta: {dataraft: true}}}
""",
    "contracts/orders.yml": """
owner: finance@example.com
columns: {id: {type: integer}, amount: {min: 0}}
rows: {min: 1, max_change: 50%}
rules: [{name: is small, check: amount < 3, severity: warn}]
""",
}


def parsed_project(folder, outputs=DUCKDB_OUTPUTS):
    project = DbtProject.create(folder, FILES, outputs)
    project.dbt("parse")
    return project
