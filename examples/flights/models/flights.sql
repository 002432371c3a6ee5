{{ config(materialized='incremental') }}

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
{% if is_incremental() %}
and month > (select max(month(flight_date)) from {{ this }})
{% endif %}
