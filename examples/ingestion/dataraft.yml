pipelines:
  contacts:
    command: [python, load.py, data/contacts.csv, crm, contacts]
    destination: {path: lake.duckdb, schema: crm, table: contacts}
  invoices:
    command: [python, load.py, data/invoices.csv, billing, invoice_lines]
    destination: {path: lake.duckdb, schema: billing, table: invoice_lines}
  tickets:
    command: [python, load.py, data/tickets.csv, support, tickets]
    destination: {path: lake.duckdb, schema: support, table: tickets}
schedules:
  nightly: {selector: nightly, cron: "0 2 * * *", publish: [customer_revenue]}
