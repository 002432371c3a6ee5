"""What dbt did: its artifacts, the gate on them, and running it. Never imports dbt."""
