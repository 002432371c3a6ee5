select flight_date, carrier, count(*) as flights, sum(distance) as miles
from {{ ref('flights') }}
group by flight_date, carrier
