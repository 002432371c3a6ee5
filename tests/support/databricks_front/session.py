"""A Databricks session: its user, its parameters, and the SparkSession that runs its statements."""

import uuid

import pyarrow
from errors import Refusal, from_spark
from sql_text import literal

CATALOG = "spark_catalog"
_LIKE_DATABRICKS = {
    f"spark.sql.catalog.{CATALOG}.cache-enabled": "false",  # Delta looks for commits each time
    # Delta's appends never fail each other, while Iceberg's give up after four retries.
    f"spark.sql.catalog.{CATALOG}.table-default.commit.retry.num-retries": "20",
    "spark.sql.sources.default": "iceberg",
    "spark.sql.legacy.createHiveTableByDefault": "false",
    "spark.sql.legacy.keepCommandOutputSchema": "true",  # SHOW SCHEMAS gives `databaseName`
}
# All that a SQL warehouse lets a session set, with Spark's name where it has an effect here.
_PARAMETERS = {
    "ansi_mode": "spark.sql.ansi.enabled",
    "timezone": "spark.sql.session.timeZone",
    "legacy_time_parser_policy": "spark.sql.legacy.timeParserPolicy",
    "max_file_partition_bytes": "spark.sql.files.maxPartitionBytes",
    "query_tags": "front.query_tags",
    "read_only_external_metastore": "front.read_only_external_metastore",
    "statement_timeout": "front.statement_timeout",
    "use_cached_result": "front.use_cached_result",
}


class Session:
    def __init__(self, bridge, user):
        self._bridge, self.user = bridge, user
        self.id, self.schema, self.operation = uuid.uuid4().hex, "default", ""
        for name, value in _LIKE_DATABRICKS.items():
            bridge.set(self.id, name, value)

    def run(self, sql):
        """Spark's answer, as an Arrow table."""
        answer = self._bridge.run(self.id, self.user, self.operation, sql)
        if answer[:1] == b"-":
            raise from_spark(*answer[1:].decode().split("\n", 2))
        return pyarrow.ipc.open_stream(answer[1:]).read_all()

    def set(self, parameter, value):
        self._bridge.set(self.id, _in_spark(parameter), value)

    def get(self, parameter):
        (value,) = self.run(f"set {_in_spark(parameter)}")["value"].to_pylist()
        return self.run(f"select {literal(parameter)} as key, {literal(value)} as value")

    def set_members(self, group, users):
        self._bridge.setMembers(group, "\n".join(users))

    def metadata_file(self, table):
        return self._bridge.metadataFile(self.id, table)

    def close(self):
        self._bridge.close(self.id)


def _in_spark(parameter):
    if parameter.lower() not in _PARAMETERS:
        message = f"Configuration {parameter} is not available."
        raise Refusal("CONFIG_NOT_AVAILABLE", message, "42K0I")
    return _PARAMETERS[parameter.lower()]
