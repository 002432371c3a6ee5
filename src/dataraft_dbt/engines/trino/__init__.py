"""Trino with an Iceberg catalog: many machines, and no transaction across statements."""
