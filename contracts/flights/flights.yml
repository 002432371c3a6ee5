version: 1.0.0
owner: operations@example.com
columns:
  time_hour: {type: timestamptz, description: The scheduled hour of departure.}
  flight_date: {type: date, min: 2013-01-01, max: 2013-12-31}
  carrier: {type: string, references: airlines.carrier}
  flight: {type: integer, min: 1}
  tailnum: {type: string, nullable: true}
  origin: {type: string, values: [EWR, JFK, LGA]}
  dest: {type: string, pattern: '[A-Z]{3}'}
  dep_delay: {type: integer, nullable: true, description: Minutes; NULL if cancelled.}
  arr_delay: {type: integer, nullable: true}
  distance: {type: integer, min: 1}
key: [time_hour, carrier, flight]
rules:
  - name: destination_is_known
    description: The list of airports leaves out four in the Caribbean.
    check: >
      dest in ('BQN', 'PSE', 'SJU', 'STT') or dest in (select faa from {{ asset('airports') }})
  - name: arrives_only_if_it_left
    check: arr_delay is null or dep_delay is not null
