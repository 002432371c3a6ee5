# The data breaks this: one local hour came twice, on the night that the clocks went back.
columns:
  origin: {type: string}
key: [origin, year, month, day, hour]
extra_columns: allow
