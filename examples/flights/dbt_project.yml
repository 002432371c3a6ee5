name: flights
profile: flights
flags:
  send_anonymous_usage_stats: false
vars:
  last_month: 12
models:
  flights:
    +materialized: table
