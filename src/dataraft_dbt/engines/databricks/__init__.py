"""Delta tables in a Unity Catalog of Databricks. The SQL is Spark's, from `engines/spark/`."""
