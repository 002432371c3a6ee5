"""`python -m dataraft_dbt` is the `dataraft` command."""

from dataraft_dbt.cli.main import program

program()
