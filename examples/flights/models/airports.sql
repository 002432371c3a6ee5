select faa, name, lat, lon, tzone as time_zone from {{ source('files', 'airports') }}
