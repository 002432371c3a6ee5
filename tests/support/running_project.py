"""A dbt project that has run for a while with no dataraft, on any engine's warehouse."""

import json
import secrets

import dataraft_dbt as dr
from dataraft_dbt.dbt.builds.build_result import load_build

MODELS = {
    # Each run adds one row, so that a build from scratch loses the others.
    "models/marts/events.sql": """{{ config(materialized='incremental') }}
        select cast({{ env_var('NIGHT', 1) }} as integer) as id""",
    "models/marts/sales_orders.sql": """{{ config(materialized='table', alias='orders') }}
        select count(*) as id from {{ ref('events') }}""",
    "models/marts/unmarked.sql": """{{ config(materialized='table', meta={'dataraft': false}) }}
        select 1 as id""",
    "positive.yml": "{columns: {id: {min: 1}}, extra_columns: allow}",
}
PLAIN = "name: shop\nprofile: shop\n"
GOVERNED = f"""{PLAIN}
models: {{shop: {{marts: {{+schema: build, +meta: {{dataraft: {{contract: positive.yml}}}}}}}}}}
"""


class RunningProject:
    """It builds into a schema of its own, `schema`, in the database of the warehouse."""

    def __init__(self, warehouse, models=MODELS):
        self.warehouse, self.schema = warehouse, f"s{secrets.token_hex(4)}"
        self.dbt, self.folder = warehouse.project, warehouse.project.folder
        for old in self.folder.glob("models/*"):
            old.unlink()
        profile = json.loads((self.folder / "profiles.yml").read_text())
        profile["shop"]["outputs"]["prod"]["schema"] = self.schema
        if kind := getattr(warehouse, "format", None):
            config = f"{{{{ config(file_format='{kind}') }}}}"
            models = {k: config + v if k.endswith(".sql") else v for k, v in models.items()}
        self.dbt.write({"profiles.yml": json.dumps(profile), **models})
        namespace = getattr(warehouse, "namespace", None)
        self._settings = {"namespace": namespace} if namespace else {}

    def govern(self, project=GOVERNED, **settings):
        settings = {**self._settings, "build_suffix": "_build", **settings}
        self.dbt.write({"dbt_project.yml": project, "dataraft.yml": json.dumps(settings)})
        return self

    def leave(self):
        return self.govern(PLAIN, build_suffix=None)

    @property
    def lake(self):
        return dr.LakeConfig.from_project(self.folder)

    def adopt(self, **options):
        return dr.adopt(None, self.folder, **{"apply": True, **options})

    def build(self, night=1):
        self.dbt.dbt("build", env={"NIGHT": str(night)})
        return self

    def publish(self, **options):
        options.setdefault("stop_on_failure", False)
        return dr.publish_bundle(None, load_build(self.dbt.target), **options)

    def sql(self, statement, *role):
        """`{0}` is the readers' schema."""
        return self.warehouse.sql(statement.format(self.schema), *role)

    def ids(self, table, suffix=""):
        return sorted(int(one) for (one,) in self.sql(f"select id from {{0}}{suffix}.{table}"))

    def names(self, suffix=""):
        with dr.Lake(self.lake, read_only=True) as lake:
            schema = lake.engine.dialect.unquoted(self.schema + suffix)
            return sorted(name.lower() for name in lake.store.names(schema))
