select id, contact_id
from {{ source('support', 'tickets') }}
where state = 'open'
