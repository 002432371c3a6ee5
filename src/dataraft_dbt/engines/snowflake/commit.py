"""The commit point. Snowflake enforces no key, and two inserts never wait for each other."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from dataraft_dbt.engines.errors import Collision, NotFound
from dataraft_dbt.engines.relations import Table
from dataraft_dbt.engines.snowflake.session import Session, transaction
from dataraft_dbt.engines.staged import StagedEngine
from dataraft_dbt.sql.text import Row


def insert_once(
    engine: StagedEngine, session: Session, table: Table, query: str, rows: Sequence[Row]
) -> None:
    """Insert ledger entries in one transaction, or raise `Collision` if a place is taken.

    Beside the ledger, the table HEADS has each asset's last number, and one row that is only a
    lock.
    """
    heads = Table(relation=replace(table.relation, name="HEADS"), columns=table.columns[:2])
    script = engine.dialect.literal(_script(engine, table, heads, query, rows))
    try:
        [(outcome,)] = session.run(f"execute immediate {script}", is_transaction=True)
    except NotFound:
        engine.create_table(heads, [("", 0)])
        [(outcome,)] = session.run(f"execute immediate {script}", is_transaction=True)
    if outcome != "committed":
        raise Collision("another writer has taken the entry's place")


def _script(
    engine: StagedEngine, table: Table, heads: Table, query: str, rows: Sequence[Row]
) -> str:
    """Write the commit as one script, which runs on the server so a dead client holds no lock.

    The MERGE decides. It starts once the lock is held, and changes the locked table, so it sees
    the last writer's commit. A SELECT is not promised that.
    """
    dialect, entries, head = (
        engine.dialect,
        *map(engine.qualified, (table.relation, heads.relation)),
    )
    key, seq = map(dialect.for_ledger.quote, table.key)
    numbers: dict[str, list[int]] = {}
    for asset, number, *_ in rows:
        numbers.setdefault(str(asset), []).append(int(str(number)))
    spans = dialect.values((asset, min(taken), max(taken)) for asset, taken in numbers.items())

    def unless(count: int) -> str:
        return f"if (coalesce(sqlrowcount, 0) <> {count}) then rollback; return 'taken'; end if"

    statements = [
        f"update {head} set {seq} = {seq} + 1 where {key} = ''",
        f"merge into {head} as h using (select * from ({spans}) as v(k, first_seq, last_seq)) as n "
        f"on h.{key} = n.k when matched and h.{seq} < n.first_seq then update set {seq} = "
        f"n.last_seq when not matched then insert ({key}, {seq}) values (n.k, n.last_seq)",
        unless(len(numbers)),
        f"insert into {entries} select * from ({query}) as n where not exists "
        f"(select 1 from {entries} as o where o.{key} = n.{key} and o.{seq} = n.{seq})",
        unless(len(rows)),
        "commit",
        "return 'committed'",
    ]
    return transaction(statements)
