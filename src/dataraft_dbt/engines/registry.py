"""The list of engines, with each one's facts and abilities. Reading it imports no engine."""

from __future__ import annotations

import importlib
from typing import Any

from msgspec import Struct

from dataraft_dbt.engines.location import Location


class EngineKind(Struct, frozen=True, kw_only=True):
    """One engine, whose code is in the package `engines.<adapter>`.

    Attributes:
        adapter: dbt's name for the engine.
        title: Its name in messages.
        prefix: Its classes are `<prefix>Engine`, `<prefix>Dialect` and `<prefix>Mover`.
        aliases: Its other URL schemes, and the packages whose connections it takes.
        parent: The adapter whose macros dbt takes where this one has none.
        driver: The package that the extra named `adapter` installs.
        variants: Other engines behind the same adapter. Each has a module `address`, whose
            `claims` says whether a location is its own.
        scheme, default_port: Those of a server's URLs.
        address_keys: The keys of a dbt profile that say which database it leads to, besides
            its host, port and database.
        zone_key: The key of a dbt profile for the session's time zone, if dbt's session otherwise
            takes the zone of its machine.
        airflow_types: The types of Airflow connection that `location_of`, in its module
            `airflow_connection`, turns into a lake's location.
        lineage_namespace: OpenLineage's namespace for its tables, if that names no server.
        identity_query: Its rows tell one server from another that has the same databases.
        retention_note: Where the database keeps rows that were dropped, and how to be rid of them.
        statements_at_once: How many statements a `StagedEngine` sends side by side. For copies and
            scans, the `threads` of dbt's profile take its place.
        is_file: A lake is one file, which a profile names by its `path`.
        has_primary_keys: The database enforces them. Otherwise the engine guards the ledger's keys.
        has_outside_access_control: Rules that we can't change decide who may read what.
    """

    adapter: str
    title: str
    prefix: str
    aliases: tuple[str, ...] = ()
    parent: str | None = None
    driver: str | None = None
    variants: tuple[EngineKind, ...] = ()
    scheme: str = ""
    default_port: int | None = None
    address_keys: tuple[str, ...] = ()
    zone_key: str | None = None
    airflow_types: tuple[str, ...] = ()
    lineage_namespace: str = ""
    identity_query: str = ""
    retention_note: str = "the database's own snapshots and logs, until they expire"
    statements_at_once: int = 4
    is_file: bool = False
    has_primary_keys: bool = False
    has_outside_access_control: bool = False

    def load(self, module: str) -> Any:
        """Import the engine's class from its module `engine`, `dialect` or `mover`."""
        return getattr(self.module(module), self.prefix + module.title())

    def module(self, name: str) -> Any:
        """Import a module of the engine's package."""
        return importlib.import_module(f"{__package__}.{self.adapter}.{name}")

    def variant_for(self, location: Location) -> EngineKind | None:
        """The variant that claims the location, if any does."""
        return next((one for one in self.variants if one.module("address").claims(location)), None)


DUCKLAKE = EngineKind(
    adapter="ducklake",
    title="DuckLake",
    prefix="DuckLake",
    retention_note=(
        "DuckLake's older snapshots, in its files and its catalog, until "
        "`ducklake_flush_inlined_data`, `ducklake_rewrite_data_files`, `ducklake_expire_snapshots` "
        "and `ducklake_cleanup_old_files` have run; and then in the catalog's free space, until "
        "`dataraft compact` if that is a DuckDB file, or else `VACUUM FULL` there"
    ),
)
DUCKDB = EngineKind(
    adapter="duckdb",
    title="DuckDB",
    prefix="DuckDb",
    aliases=("_duckdb",),
    variants=(DUCKLAKE,),
    airflow_types=("duckdb", "fs", "generic"),
    retention_note="the file's free blocks, until `dataraft compact`",
    is_file=True,
    has_primary_keys=True,
)
POSTGRES = EngineKind(
    adapter="postgres",
    title="PostgreSQL",
    prefix="Postgres",
    aliases=("postgresql", "psycopg", "psycopg2"),
    driver="psycopg",
    scheme="postgresql",
    default_port=5432,
    airflow_types=("postgres",),
    identity_query="select pg_postmaster_start_time(), current_setting('port')",
    retention_note=(
        "the server's write-ahead log and its archives, until they expire; and in the dead rows "
        "of `pg_statistic` and of the store's table `samples`, until `dataraft compact`. If you "
        "deleted the rows from a table of dbt's, ANALYZE and VACUUM FULL it first"
    ),
    has_primary_keys=True,
)
SNOWFLAKE = EngineKind(
    adapter="snowflake",
    title="Snowflake",
    prefix="Snowflake",
    driver="snowflake.connector",
    scheme="snowflake",
    address_keys=("account",),
    airflow_types=("snowflake",),
    identity_query="select current_region(), current_account(), current_database()",
    retention_note=(
        "Time Travel and then seven days of Fail-safe, for the dropped tables and for the store's "
        "table SAMPLES; and in the query history, which has the text of samples for a year"
    ),
    statements_at_once=8,
)
TRINO = EngineKind(
    adapter="trino",
    title="Trino",
    prefix="Trino",
    driver="trino",
    scheme="trino",
    default_port=8080,
    airflow_types=("trino",),
    zone_key="timezone",
    identity_query=(
        "select node_id, http_uri from system.runtime.nodes where coordinator order by 1"
    ),
    retention_note=(
        "Iceberg's snapshots of dbt's tables and of the store's table `samples`, until `optimize` "
        "and `expire_snapshots` clear them; and in any files that the catalog keeps after a DROP"
    ),
    has_outside_access_control=True,
)
BIGQUERY = EngineKind(
    adapter="bigquery",
    title="BigQuery",
    prefix="BigQuery",
    aliases=("google",),
    driver="google.cloud.bigquery",
    scheme="bigquery",
    address_keys=("project",),
    airflow_types=("google_cloud_platform", "gcpbigquery"),
    lineage_namespace="bigquery",
    retention_note=(
        "time travel, of up to seven days, and then seven days of fail-safe, for the deleted "
        "tables and for the store's table `samples`; in the cached results of queries, for a day; "
        "and in the history of jobs, which has the text of samples for 180 days"
    ),
    statements_at_once=8,
)
DATABRICKS = EngineKind(
    adapter="databricks",
    title="Databricks",
    prefix="Databricks",
    parent="spark",
    driver="databricks.sql",
    scheme="databricks",
    default_port=443,
    airflow_types=("databricks",),
    identity_query="select current_metastore()",
    retention_note=(
        "the dropped tables, which UNDROP restores for seven days; in the older versions of the "
        "store's table `samples`, until VACUUM; and in the query history, which has the text of "
        "samples"
    ),
    statements_at_once=8,
)
SPARK = EngineKind(
    adapter="spark",
    title="Spark",
    prefix="Spark",
    aliases=("pyhive",),
    driver="pyhive.hive",
    scheme="spark",
    default_port=10_000,
    airflow_types=("hiveserver2",),
    identity_query="set spark.app.id",
    retention_note=(
        "Iceberg's snapshots of dbt's tables and of the store's table `samples`, until "
        "`expire_snapshots` clears them; and in the server's logs, which have the text of samples"
    ),
    has_outside_access_control=True,
)
KINDS = (DUCKDB, POSTGRES, SNOWFLAKE, TRINO, BIGQUERY, DATABRICKS, SPARK)


def kind_named(name: str) -> EngineKind | None:
    """Find the engine that has this adapter, URL scheme or driver's package."""
    return next((kind for kind in KINDS if name in (kind.adapter, *kind.aliases)), None)
