version: 1.0.0
owner: operations@example.com
columns:
  faa: {type: string, length: {min: 3, max: 3}}
  name: {type: string}
  lat: {type: double, min: -90, max: 90}
  lon: {type: double, min: -180, max: 180}
  time_zone: {type: string, nullable: true}
key: [faa]
