"""The files that dbt writes, as typed values."""
