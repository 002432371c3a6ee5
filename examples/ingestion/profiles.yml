crm:
  target: local
  outputs:
    local: {type: duckdb, path: lake.duckdb}
