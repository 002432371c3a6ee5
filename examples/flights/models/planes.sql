select tailnum, manufacturer, model, seats from {{ source('files', 'planes') }}
