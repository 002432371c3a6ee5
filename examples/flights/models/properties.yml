models:
  - name: airlines
    config: {meta: {dataraft: {contract: ../../contracts/flights/airlines.yml, bundle: nyc}}}
    columns:
      - {name: carrier, description: The two-character code., data_tests: [not_null, unique]}
  - name: airports
    config: {meta: {dataraft: {contract: ../../contracts/flights/airports.yml, bundle: nyc}}}
    columns:
      - {name: faa, data_tests: [not_null, unique]}
  - name: flights
    description: Each flight that left EWR, JFK or LGA in 2013.
    config: {meta: {dataraft: {contract: ../../contracts/flights/flights.yml, bundle: nyc}}}
    columns:
      - {name: carrier, data_tests: [not_null]}
  - name: weather
    config: {meta: {dataraft: {contract: ../../contracts/flights/weather.yml, bundle: nyc}}}
  - name: carrier_days
    config: {meta: {dataraft: {contract: ../../contracts/flights/carrier_days.yml, bundle: nyc}}}

exposures:
  - name: punctuality_board
    type: dashboard
    owner: {name: operations}
    depends_on: [ref('carrier_days')]
