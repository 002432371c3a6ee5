"""From a dbt build to a release. Start at `steps.py`."""
