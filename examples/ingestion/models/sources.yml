sources:
  - name: crm
    tables:
      - name: contacts
        columns:
          - {name: id, data_tests: [unique]}
  - name: accounts
    schema: billing
    tables:
      - {name: invoices, identifier: invoice_lines}
  - name: support
    tables:
      - name: tickets
