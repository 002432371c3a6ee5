select time_hour, origin, year, month, day, hour, temp, wind_speed
from {{ source('files', 'weather') }}
where month <= {{ var('last_month') }}
