models:
  - name: airlines
    columns:
      - {name: carrier, description: The two-character code., data_tests: [not_null, unique]}
  - name: airports
    columns:
      - {name: faa, data_tests: [not_null, unique]}
  - name: flights
    description: Each flight that left EWR, JFK or LGA in 2013.
    columns:
      - {name: carrier, data_tests: [not_null]}

exposures:
  - name: punctuality_board
    type: dashboard
    owner: {name: operations}
    depends_on: [ref('carrier_days')]
