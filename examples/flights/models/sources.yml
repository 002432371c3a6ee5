sources:
  - name: files
    config:
      meta:
        external_location: "read_csv('data/{name}.csv.gz', nullstr = 'NA', sample_size = 30000)"
    tables: [{name: airlines}, {name: airports}, {name: flights}, {name: planes}, {name: weather}]
