"""What someone with only SQL can learn about the views that they read."""

import datetime as dt
import json

import pytest
from support.interception import POSITIVE, before, intercepted

import dataraft_dbt as dr
from dataraft_dbt.dbt.builds.build_result import load_build

ODD = 'It\'s "id"; -- \\ $$ %s {x} é\n\nmore'
TWO = "select 1 as id, 2 as amount"


def describe(warehouse, text="", **columns):
    """As dbt leaves the manifest for a model with these descriptions."""
    path = warehouse.project.target / "manifest.json"
    manifest = json.loads(path.read_text())
    listed = {name: {"name": name, "description": said} for name, said in columns.items()}
    manifest["nodes"]["model.shop.orders"] |= {"description": text, "columns": listed}
    path.write_text(json.dumps(manifest))
    warehouse.result = load_build(warehouse.project.target)


def comments(warehouse, run=None):
    """Those of the stable view, or of a release's own. The view's is under ""."""
    view = warehouse.name("published", "orders").replace('"', "").split(".")
    schema, name = (run.record.view.schema, run.record.view.name) if run else view
    if hasattr(warehouse, "comments"):  # which are not read by SQL
        return warehouse.comments(schema, name)
    here = f"schema_name = '{schema}' and table_name = '{name}'"
    queries = {
        "duckdb": [
            f"select '', comment from duckdb_views() where {here.replace('table_', 'view_')}",
            f"select column_name, comment from duckdb_columns() where {here}",
        ],
        "postgres": [
            f"select '', obj_description('{schema}.{name}'::regclass)",
            "select attname::text, col_description(attrelid, attnum) from pg_attribute "
            f"where attrelid = '{schema}.{name}'::regclass",
        ],
        "snowflake": [f"show comments on view {schema}.{name}"],
        "spark": [f"describe table extended {schema}.{name}"],
        "trino": [
            f"select '', comment from system.metadata.table_comments where {here}",
            f"show columns from {schema}.{name}",
        ],
    }[warehouse.engine.replace("databricks", "spark")]
    if queries[0].startswith("describe"):  # the view's own is among its details
        rows = warehouse.sql(queries[0])
        found = [("", text) if row == "Comment" else (row, more) for row, text, more in rows]
        return {column: text for column, text in found if text}
    return {row[0]: row[-1] for query in queries for row in warehouse.sql(query) if row[-1]}


def test_views_say_what_dbt_said_of_the_release_that_they_show(warehouse):
    def kept(texts):
        return {k: v for k, v in texts.items() if not k or warehouse.keeps_column_comments}

    describe(warehouse, f" {ODD}\n", ID=f"{ODD}\0", amount=" ", absent="Not built")
    first = warehouse.publish(TWO)
    assert comments(warehouse) == comments(warehouse, first) == kept({"": ODD, "id": ODD})

    describe(warehouse, amount="In cents")
    warehouse.publish()
    assert comments(warehouse) == kept({"amount": "In cents"})
    dr.rollback(warehouse.lake, "orders")
    assert comments(warehouse) == comments(warehouse, first) == kept({"": ODD, "id": ODD})

    describe(warehouse, label="From dbt")
    said = dr.Column(description="From the contract")
    contract = dr.Contract(description="Agreed", columns={"label": said, "id": said})
    waive = dict.fromkeys(["rolled_back", "breaking_change"], "x")
    warehouse.publish("select 'x' as label, 1 as id", contract, waive=waive)
    assert comments(warehouse) == kept(
        {"": "Agreed", "label": "From dbt", "id": "From the contract"}
    )
    assert dr.verify(warehouse.lake).problems == ()


def test_one_view_lists_the_current_releases(warehouse):
    def listed():
        rows = warehouse.rows("_dataraft", "current_releases")
        now = dt.datetime.now(dt.timezone.utc).replace(tzinfo=None)
        assert all(0 <= (now - row[2]).total_seconds() - row[3] < 60 for row in rows)
        return [(*row[:2], *row[4:]) for row in rows]

    owned = dr.Contract(owner="O'Neil \\ é", description="\0", columns=POSITIVE.columns)
    sent = []
    with intercepted(warehouse.engine, lambda sql, run: sent.append(sql) or run()):
        first = warehouse.publish("(values (1), (2)) t(id)", owned, business_date="2025-03-01")
    assert not any("comment on" in sql for sql in sent)
    other = warehouse.publish("select 1 as id", model="customers")
    assert warehouse.publish("select -1 as id", owned).status == "blocked"
    orders = ("orders", first.id, "passed", owned.owner, 2, dt.date(2025, 3, 1))
    assert listed() == [("customers", other.id, "unvalidated", None, 1, None), orders]

    warehouse.publish("select 3 as id", owned)
    dr.rollback(warehouse.lake, "orders")
    warehouse.sql(f"drop view {warehouse.name('_dataraft', 'current_releases')}")
    dr.retire(warehouse.lake, "customers")
    assert listed() == [orders]
    assert dr.verify(warehouse.lake).problems == ()


@pytest.mark.xdist_group("trino")
def test_a_slow_publisher_leaves_no_old_comment_on_trino(trino_warehouse):
    def overtake():
        describe(trino_warehouse, "Later", amount="Later")
        trino_warehouse.publish()

    describe(trino_warehouse, "Earlier", id="Earlier")
    view = trino_warehouse.name("published", "orders")
    with before("trino", f'comment on column "iceberg".{view}', overtake):
        trino_warehouse.publish(TWO)
    assert comments(trino_warehouse) == {"": "Later", "amount": "Later"}
    assert dr.verify(trino_warehouse.lake).problems == ()
