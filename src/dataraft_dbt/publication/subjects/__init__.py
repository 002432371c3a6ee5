"""The tables that checks read, with their sensitive columns and dbt's session."""
