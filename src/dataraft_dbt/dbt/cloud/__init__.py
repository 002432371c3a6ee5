"""Jobs that run in dbt Cloud, through version 2 of its API."""
