"""The dbt targets of a project whose pull requests defer to production."""

OUTPUTS = {
    "prod": {"type": "duckdb", "path": "prod.duckdb"},
    "ci": {
        "type": "duckdb",
        "path": "ci.duckdb",
        "attach": [{"path": "prod.duckdb", "read_only": True}],
    },
}
