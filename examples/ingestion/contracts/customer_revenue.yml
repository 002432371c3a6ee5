columns:
  customer_id: {type: integer}
  company: {type: string}
  revenue: {type: number, min: 0}
key: [customer_id]
