"""The contract of the orders workload, as a pandera schema."""

import pandera.pandas as pa
from pandera.pandas import Check, Column

schema = pa.DataFrameSchema(
    {
        "order_id": Column("int64", unique=True),
        "customer_id": Column("int64"),
        "email": Column(str, Check.str_matches(r"[a-z0-9._]+@[a-z0-9]+\.[a-z]+\Z")),
        "status": Column(str, Check.isin(["placed", "paid", "shipped", "returned", "cancelled"])),
        "country": Column(str, Check.isin(["US", "DE", "FR", "GB", "NO", "JP", "BR", "IN"])),
        "amount": Column(pa.Decimal(12, 2), Check.in_range(0, 1000)),
        "quantity": Column("int32", Check.in_range(1, 20)),
        "discount": Column("float64", Check.in_range(0, 0.5), nullable=True),
        "ordered_at": Column("datetime64[us]"),
        "shipped_at": Column("datetime64[us]", nullable=True),
    },
    # No built-in compares two columns, so this check is Python and loads the table.
    checks=Check(
        lambda orders: orders["shipped_at"].isna() | (orders["shipped_at"] >= orders["ordered_at"]),
        name="ships_after_order",
    ),
    strict=True,
    metadata={"owner": "analytics@example.com"},
)
