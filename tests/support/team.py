"""A project as a team runs it: two targets, marked marts, and faults that a variable switches on.

The faults are in the data, so that the code stays the same. `FAULTS` may name `stg` or `orders`
(a row fails its test), and `scratch` or `customers` (the model fails).
"""

import json
import os
import shlex
from unittest import mock

import duckdb
import pytest
from support.dbt_project import DbtProject, dbt_version

from dataraft_dbt.cli.main import main

OUTPUTS = {
    "dev": {"type": "duckdb", "path": "{{ env_var('DEV_DB', 'dev') }}.duckdb", "threads": 1},
    "prod": {"type": "duckdb", "path": "prod.duckdb", "threads": 1},
}
PROPERTIES = """
sources:
  - name: raw
    schema: main
    tables:
      - name: loads
        config: {loaded_at_field: loaded, freshness: {warn_after: {count: 1, period: hour}}}
exposures:
  - {name: board, type: dashboard, owner: {name: Finance}, depends_on: ["ref('orders')"]}
models:
  - name: stg
    config: {event_time: day}
    columns: [{name: id, data_tests: [not_null]}]
  - name: orders
    config: {meta: {dataraft: true, owner: finance@example.com}}
    columns: [{name: amount, data_tests: [not_null]}]
  - name: customers
    config: {meta: {dataraft: true}}
    columns: [{name: id, data_tests: [unique]}]
"""
FILES = {
    "dbt_project.yml": "name: shop\nprofile: shop\nmodels: {shop: {+materialized: table}}\n",
    "models/properties.yml": PROPERTIES,
    "macros/faulty.sql": "{% macro faulty(name) %}"
    "{{ 'true' if name in env_var('FAULTS', '') else 'false' }}{% endmacro %}",
    "seeds/people.csv": "id\n1\n2\n",
    "models/stg.sql": "select case when range = 0 and {{ faulty('stg') }} then null else range end "
    "as id, (current_date - range::int)::timestamp as day, {{ env_var('BATCH', '0') }} as batch "
    "from range(40) where not exists (select 1 from {{ source('raw', 'loads') }} where false)",
    "models/orders.sql": "select id, batch, '{{ target.name }}' as place, "
    "case when id = 1 and {{ faulty('orders') }} then null else 5 end as amount "
    "from {{ ref('stg') }}",
    "models/customers.sql": "select id, (case when {{ faulty('customers') }} then 'hunter2' "
    "else id::varchar end)::int as n from {{ ref('people') }}",
    "models/scratch.sql": "select (case when {{ faulty('scratch') }} then 'hunter2' "
    "else '1' end)::int as n",
    "models/helper.sql": "{{ config(materialized='ephemeral') }} select 1 as id",
}
VERSIONS = ["1.11", "1.12", "2", "fusion"]


class Team(DbtProject):
    def __init__(self, folder, version, capfd):
        super().__init__(folder, dbt_version(version))
        self.version, self._capfd = version, capfd
        self.lake = self.folder / "dev.duckdb"
        profile = {"shop": {"target": "dev", "outputs": OUTPUTS}}
        self.write({**FILES, "profiles.yml": json.dumps(profile)})
        for name in OUTPUTS:
            self.load(name)

    def load(self, database):
        self.sql("create table loads as select timestamp '2020-01-02 03:04:05' as loaded", database)

    def sql(self, statement, database="dev"):
        with duckdb.connect(str(self.folder / f"{database}.duckdb")) as connection:
            return connection.execute(statement).fetchall()

    def plain(self, line, **env):
        """dbt without a receipt."""
        return self.dbt(*shlex.split(line), check="FAULTS" not in env, env=env)

    def dataraft(self, line, **env):
        """The command's exit code, and its JSON or all that it printed."""
        self._capfd.readouterr()
        with mock.patch.dict(os.environ, env):
            code = main(shlex.split(line))
        printed = self._capfd.readouterr()
        return code, json.loads(printed.out) if "--json" in line else printed.out + printed.err

    def run(self, *lines, **env):
        """`dataraft dbt` with each line."""
        for line in lines:
            code, printed = self.dataraft(f"dbt {line}", **env)
            assert code == 0 or (code == 1 and "FAULTS" in env), printed
        return self

    def publish(self, line="", **env):
        """The assets that were released; or, if the command was refused, the reason."""
        _, reply = self.dataraft(f"publish {line} --json", **env)
        if "error" in reply:
            return reply["error"]["reason"] or reply["error"]["message"]
        return sorted(r["asset"] for r in reply.get("runs", [reply]) if r["status"] == "published")

    def provenance(self, asset="orders"):
        return self.dataraft(f"show {asset} --json")[1]["provenance"]


@pytest.fixture
def team(request, tmp_path, capfd, monkeypatch):
    """On dbt 2, which is the quickest, unless `on(...)` names others."""
    team = Team(tmp_path / "shop", getattr(request, "param", "2"), capfd)
    monkeypatch.chdir(team.folder)
    monkeypatch.setenv("DATARAFT_DBT", team.executable)
    return team


def on(*versions):
    return pytest.mark.parametrize("team", versions or VERSIONS, indirect=True)
