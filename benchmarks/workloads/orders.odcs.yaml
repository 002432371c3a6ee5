# The orders contract in ODCS. It asks exactly what the native one asks.
apiVersion: v3.1.0
kind: DataContract
id: orders.contract
version: 1.0.0
status: active
team:
  name: analytics@example.com
schema:
  - name: orders
    physicalType: table
    properties:
      - {name: order_id, logicalType: integer, physicalType: bigint, required: true, primaryKey: true}
      - {name: customer_id, logicalType: integer, physicalType: bigint, required: true}
      - name: email
        logicalType: string
        physicalType: string
        required: true
        logicalTypeOptions: {pattern: '^(?:[a-z0-9._]+@[a-z0-9]+\.[a-z]+)$'}
      - name: status
        logicalType: string
        physicalType: string
        required: true
        quality:
          - metric: invalidValues
            arguments: {validValues: [placed, paid, shipped, returned, cancelled]}
            mustBe: 0
      - name: country
        logicalType: string
        physicalType: string
        required: true
        quality:
          - metric: invalidValues
            arguments: {validValues: [US, DE, FR, GB, "NO", JP, BR, IN]}
            mustBe: 0
      - name: amount
        logicalType: number
        physicalType: decimal(12,2)
        required: true
        logicalTypeOptions: {minimum: 0, maximum: 1000}
      - name: quantity
        logicalType: integer
        required: true
        logicalTypeOptions: {minimum: 1, maximum: 20}
      - name: discount
        logicalType: number
        physicalType: double
        logicalTypeOptions: {minimum: 0, maximum: 0.5}
      - {name: ordered_at, logicalType: timestamp, physicalType: timestamp, required: true}
      - {name: shipped_at, logicalType: timestamp, physicalType: timestamp}
    quality:
      - {metric: rowCount, mustBeGreaterThan: 0}
      - name: ships_after_order
        type: sql
        query: >-
          select count(*) from {object}
          where not coalesce((shipped_at is null or shipped_at >= ordered_at), false)
        mustBe: 0
    customProperties:
      - property: dataraft
        value: {extra_columns: forbid}
