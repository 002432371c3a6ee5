"""What one or several runs of dbt did, and under which conditions."""
