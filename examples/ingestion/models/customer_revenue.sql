{{ config(
    materialized='table',
    tags=['nightly'],
    meta={'dataraft': {'contract': 'contracts/customer_revenue.yml'}}
) }}

select customer_id, company, coalesce(sum(amount::decimal(12, 2)), 0) as revenue
from {{ ref('customers') }}
left join {{ source('accounts', 'invoices') }} on contact_id::integer = customer_id
group by all
