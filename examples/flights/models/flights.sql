select
    time_hour,
    make_date(year, month, day) as flight_date,
    carrier,
    flight,
    tailnum,
    origin,
    dest,
    dep_delay,
    arr_delay,
    distance
from {{ source('files', 'flights') }}
where month <= {{ var('last_month') }}
