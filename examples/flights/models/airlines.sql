select carrier, name from {{ source('files', 'airlines') }}
