"""What a dbt project declares of a model's data: its types, tests and sensitive columns."""
