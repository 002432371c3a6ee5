"""Spark with Iceberg, and all that Databricks shares with it: the dialect and `SparkSqlEngine`."""
