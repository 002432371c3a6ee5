import pytest
from support.dbt_project import DbtProject

from dataraft_dbt.dbt.builds.build_result import load_build

SCHEMA = """
version: 2
groups:
  - {name: finance, owner: {name: Finance, email: finance@example.com}}
sources:
  - name: raw
    schema: "{{ target.schema }}_raw"
    tables:
      - {name: rates, meta: {external_location: "rates.csv"}}
exposures:
  - {name: board, type: dashboard, owner: {name: Finance}, depends_on: ["ref('report')"]}
models:
  - name: orders
    config: {group: finance, meta: {dataraft: {contract: contracts/orders.yml, bundle: sales}}}
    columns:
      - name: id
        data_tests:
          - unique
          - not_null
          - relationships: {arguments: {to: "ref('people')", field: id}}
      - name: status
        config: {meta: {sensitive: true}}
        data_tests:
          - accepted_values: {arguments: {values: [hunter2]}, config: {severity: warn}}
  - name: dim
    latest_version: 2
    versions: [{v: 1}, {v: 2}, {v: 3}]
  - name: report
    config: {meta: {dataraft: true, owner: bi@example.com, ceiling: .inf}}
"""
MACROS = """
{% macro outer_one() %}{{ inner_one() }}{% endmacro %}
{% macro inner_one() %}11{% endmacro %}
{% macro only_later() %}12{% endmacro %}
{% macro hooked() %}select 13{% endmacro %}
{% macro unused() %}14{% endmacro %}
{% macro picked() %}{{ return(adapter.dispatch('picked')()) }}{% endmacro %}
{% macro duckdb__picked() %}15{% endmacro %}
{% macro postgres__picked() %}16{% endmacro %}
"""
MICROBATCH = """
{{ config(materialized='incremental', incremental_strategy='microbatch', event_time='t',
          batch_size='year', begin=modules.datetime.date.today().isoformat()) }}
select now()::timestamp t
"""
FILES = {
    "dbt_project.yml": "name: shop\nprofile: shop\nmodels: {shop: {orders: {+post-hook: "
    "'{{ hooked() }}'}}}\n",
    "packages.yml": "packages: [{local: dbt_packages/extra}]",
    "dbt_packages/extra/dbt_project.yml": "name: extra\n",
    "dbt_packages/extra/models/twin.sql": "{{ config(alias='their_twin') }} select 1 id",
    "rates.csv": "rate\n1\n",
    "seeds/people.csv": "id\n1\n2\n",
    "seeds/big.csv": "text\n" + ("x" * 999 + "\n") * 1100,
    "macros/all.sql": MACROS,
    "models/schema.yml": SCHEMA,
    "models/twin.sql": "select 2 id",
    "models/staged.sql": "{{ config(materialized='ephemeral', meta={'dataraft': true}) }}\n"
    "select id from {{ ref('people') }}, {{ source('raw', 'rates') }}",
    "models/orders.sql": "{{ config(materialized='incremental', unique_key='id') }}\n"
    "select id, 'new' status, {{ outer_one() }} a, {{ picked() }} b, '{{ var('token', 1) }}' c\n"
    "from {{ ref('staged') }} {% if is_incremental() %}where id < {{ only_later() }}{% endif %}",
    "models/report.sql": "select count(*) n from {{ ref('orders') }}",
    "models/odd folder/fct.sql": "{{ config(alias='My Fct', schema='fin') }} select 1 id",
    "models/off.sql": "{{ config(enabled=false) }} select 1 id",
    "models/batched.sql": MICROBATCH,
    "models/outside.sql": "{{ config(materialized='external', location='o.parquet') }} select 1 id",
    "models/snake.py": "def model(dbt, session):\n    return session.sql('select 1 id')\n",
    **{f"models/dim_v{n}.sql": f"select {n} n" for n in (1, 2, 3)},
    "snapshots/history.sql": "{% snapshot history %}"
    "{{ config(unique_key='id', strategy='check', check_cols='all') }}"
    "select * from {{ ref('people') }}{% endsnapshot %}",
    "tests/with_parent.sql": "from {{ ref('orders') }} anti join {{ ref('people') }} using (id)",
    "tests/with_stranger.sql": "from {{ ref('orders') }}, {{ ref('fct') }} where false",
}


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    """A built project with every kind of node. Copy it before changing it."""
    project = DbtProject.create(tmp_path_factory.mktemp("dbt") / "shop", FILES)
    project.dbt("build", "--vars", "{token: s3cret}")
    return project


@pytest.fixture(scope="session")
def built(shop):
    return load_build(shop.target)


@pytest.fixture
def copy(shop, tmp_path):
    return shop.copy(tmp_path / "copy")
