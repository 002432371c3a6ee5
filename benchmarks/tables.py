"""The tables that are published, each with its contract and ways to break it."""

from dataclasses import dataclass

from harness import HERE

from dataraft_dbt import load_contract
from dataraft_dbt.contracts.model import to_data

FLIGHTS = HERE.parent / "examples/flights/data/flights.csv.gz"
EACH_KIND_OF_FAULT = {
    "email.pattern": "email = 'user1@example.com!'",
    "status.values": "status = 'lost'",
    "amount.max": "amount = 1000.01",
    "quantity.min": "quantity = 0",
    "customer_id.not_null": "customer_id = null",
    "key": "order_id = 0",
    "ships_after_order": "shipped_at = ordered_at - interval '1' second",
}
_SOME = "hash(order_id, {day}) % 100 = 0"
# A day's change to 1% of the orders in the table `source`, as dbt's incremental strategies make it.
DAYS = {
    "updated in place": f"update source set customer_id = customer_id + 1 where {_SOME}",
    "deleted and inserted": "create temp table t as select * replace (customer_id + 1 as "
    f"customer_id) from source where {_SOME}; delete from source where {_SOME}; "
    "insert into source from t",
}


@dataclass
class Workload:
    """`faults` gives, for a check's name, an assignment that makes one row fail it."""

    title: str
    select: str
    contract: dict
    faults: dict[str, str]


def orders_sql(rows):
    return (HERE / "workloads/orders.sql").read_text().replace("$rows", str(rows))


def orders(rows, checks=EACH_KIND_OF_FAULT):
    contract = to_data(load_contract(HERE / "workloads/orders.yml"))
    faults = {check: EACH_KIND_OF_FAULT[check] for check in checks}
    return Workload(f"orders, {rows:,} rows", orders_sql(rows), contract, faults)


def flights():
    names = "time_hour, carrier, flight, tailnum, origin, dest, dep_delay, arr_delay, distance"
    columns = {
        "time_hour": {"type": "timestamptz"},
        "carrier": {"type": "string", "pattern": "[A-Z0-9]{2}"},
        "flight": {"type": "bigint", "min": 1},
        "tailnum": {"type": "string", "nullable": True},
        "origin": {"type": "string", "values": ["EWR", "JFK", "LGA"]},
        "dest": {"type": "string", "pattern": "[A-Z]{3}"},
        "dep_delay": {"type": "bigint", "nullable": True, "min": -60, "max": 1440},
        "arr_delay": {"type": "bigint", "nullable": True, "min": -120, "max": 1440},
        "distance": {"type": "bigint", "min": 1},
    }
    return Workload(
        "flights, 336,776 rows",
        f"select {names} from read_csv('{FLIGHTS}', nullstr = 'NA')",
        {"columns": columns, "key": ["time_hour", "carrier", "flight"]},
        {"origin.values": "origin = 'SFO'"},
    )


def wide(rows=500_000):
    kinds = [
        ("(hash(i, {}) % 1000)::bigint", {"type": "bigint", "min": 0, "max": 999}),
        ("(hash(i, {}) % 100000) / 100", {"type": "double", "min": 0, "max": 1000}),
        ("['a', 'b', 'c'][1 + (hash(i, {}) % 3)::int]", {"type": "string", "values": list("abc")}),
    ]
    selects = [f"{kinds[n % 3][0].format(n)} as c{n}" for n in range(199)]
    columns = {"id": {"type": "bigint"}} | {f"c{n}": kinds[n % 3][1] for n in range(199)}
    return Workload(
        f"200 columns, {rows:,} rows",
        f"select i as id, {', '.join(selects)} from range({rows}) as t(i)",
        {"columns": columns, "key": ["id"]},
        {"c198.max": "c198 = 1000"},
    )


def long_text(rows=2_000_000):
    words = " || ' ' || ".join(f"repeat(md5((i + {n})::text), 1 + i % 5)" for n in range(4))
    columns = {
        "id": {"type": "string", "pattern": "[0-9a-f]{32}"},
        "parent": {"type": "string"},
        "body": {"type": "string"},
    }
    return Workload(
        f"long text, md5 key, {rows:,} rows",
        f"select md5(i::text) as id, md5((i // 9)::text) as parent, {words} as body "
        f"from range({rows}) as t(i)",
        {"columns": columns, "key": ["id"]},
        {"key": "id = md5('1')"},
    )


WORKLOADS = {
    "small": lambda: orders(100_000),
    "large": lambda: orders(10_000_000, ["email.pattern", "key"]),
    "flights": flights,
    "wide": wide,
    "text": long_text,
}
