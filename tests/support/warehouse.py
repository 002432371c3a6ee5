"""A real dbt build to publish from. Tests change its live tables, as a later build would."""

import duckdb

import dataraft_dbt as dr
from dataraft_dbt.dbt.builds.build_result import load_build

TABLE = "{{ config(materialized='table') }} select 1 as id"
MODELS = {
    "models/orders.sql": TABLE,
    "models/customers.sql": TABLE,
    "models/payments.sql": TABLE,
    "models/properties.yml": """
models:
  - {name: payments, columns: [{name: id, data_tests: [not_null, unique]}]}
exposures:
  - {name: revenue_board, type: dashboard, owner: {name: finance}, depends_on: [ref('orders')]}
""",
}


class Warehouse:
    """`lake` is what a user would pass; `schema` is where dbt's tables are.

    The conformance suite asks for the abilities below, and each engine's subclass says where it
    differs from DuckDB.
    """

    engine = "duckdb"
    schema = "main"
    commits_in_stages = False
    has_several_writers = False
    has_arrays = True  # as types of their own, and not as JSON
    has_uuids = True
    has_sized_decimals = True
    keeping_statement = "alter table"  # how the one that makes a part of a candidate begins
    reads_standard_sql = True  # with VALUES, and names in double quotes
    has_reals = True  # floats of 32 bits
    translates_only_the_core = False
    has_escapes_in_texts = False
    keeps_column_comments = True
    keeps_microseconds_of_intervals = True
    drops_views_with = ""  # what ends a DROP of a table that a view reads
    commit_statement = "insert into"  # how the last statement before a commit counts begins
    seconds_type = "timestamp_s"

    def __init__(self, project, lake=None):
        self.project = project
        self.lake = lake or project.lake
        self.result = load_build(project.target)

    @property
    def has_nulls_in_arrays(self):
        return self.has_arrays

    @property
    def storage(self):
        """What decides which types and values it can hold."""
        return self.engine

    def sql(self, statement):
        """Run a statement as the lake's owner, from outside the library."""
        with duckdb.connect(str(self.project.lake)) as connection:
            return connection.execute(statement).fetchall()

    def name(self, schema, table):
        """One of the library's tables or views, for `sql`."""
        return f'"{schema}"."{table}"'

    def as_grants(self, grants):
        """A model's `grants` as this engine's users write them."""
        return grants

    def put(self, select, model="orders"):
        """Replace a model's live table with a DuckDB query, or a bare `(values ...) t(...)`."""
        select = f"select * from {select}" if select.startswith("(values") else select
        return self.put_as_written(select, model)

    def put_as_written(self, select, model="orders"):
        """The same with a query in the engine's own SQL."""
        table = f"{self.schema}.{model}"
        self.sql(f"drop table if exists {table}; create table {table} as {select}")
        return self

    def contract(self, text):
        """YAML text as a file; anything else as it is."""
        if not isinstance(text, str) or text == "dbt":
            return text
        path = self.project.folder / f"contract_{abs(hash(text))}.yml"
        path.write_text(text, encoding="utf-8")
        return path

    def publish(self, select=None, contract=None, model="orders", **options):
        """Publish without raising when blocked."""
        if select:
            self.put(select, model)
        options.setdefault("stop_on_failure", False)
        return dr.publish(self.lake, self.result, model, self.contract(contract), **options)

    def failures(self, select, contract, **options):
        """The failed rows of each check that stops a release; `error` if it could not run."""
        run = self.publish(select, contract, **options)
        assert (run.status == "published") == (not run.quality.failures)
        return {
            check.name: "error" if check.status == "error" else check.failed_rows
            for check in run.quality.failures
        }

    def read(self, asset="orders", release=None, **options):
        """A release's rows as sorted tuples."""
        return rows_of(dr.source_release(self.lake, asset, release, **options))

    def rows(self, schema, table):
        """One of the library's views, as plain SQL sees it."""
        return sorted(map(tuple, self.sql(f"select * from {self.name(schema, table)}")))

    def part(self, run, index=0):
        """The table behind a release, with its protection off."""
        return self.unguard("_dataraft_store", run.record.snapshot.slices[index].part.table)

    def unguard(self, schema, table):
        """Take the write protection off a table, as someone who tampers with it would."""
        if int(duckdb.__version__.split(".")[0]) >= 2:
            for event in ("insert", "update", "delete"):
                self.sql(f"drop trigger if exists no_{event} on {self.name(schema, table)}")
        return self.name(schema, table)


def rows_of(source):
    columns = [column.to_pylist() for column in source.to_arrow().columns]
    return sorted(zip(*columns, strict=True), key=lambda row: [(v is None, v) for v in row])
