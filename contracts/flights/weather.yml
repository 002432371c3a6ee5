version: 1.0.0
owner: operations@example.com
columns:
  time_hour: {type: timestamptz}
  origin: {type: string, references: airports.faa}
  year: {type: integer}
  month: {type: integer, min: 1, max: 12}
  day: {type: integer, min: 1, max: 31}
  hour: {type: integer, min: 0, max: 23}
  temp: {type: double, nullable: true, min: -20, max: 120}
  wind_speed: {type: double, nullable: true, min: 0}
key: [origin, year, month, day, hour]  # readers join on the local hour
rules:
  - name: wind_is_plausible
    column: wind_speed
    max: 150
    severity: warn
