version: 1.0.0
owner: operations@example.com
columns:
  flight_date: {type: date}
  carrier: {type: string, references: airlines.carrier}
  flights: {type: integer, min: 1}
  miles: {type: integer, min: 1}
key: [flight_date, carrier]
rules:
  - name: every_flight_is_counted
    query: >
      select 1 where (select sum(flights) from {{ this }})
      <> (select count(*) from {{ asset('flights') }})
