"""A dbt project: its folders, options and nodes."""
