"""Running dbt as a subprocess."""
