flights:
  target: prod
  outputs:
    prod:
      type: duckdb
      path: flights.duckdb
      settings:
        TimeZone: UTC
