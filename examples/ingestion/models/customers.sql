select id::integer as customer_id, company
from {{ source('crm', 'contacts') }}
