"""Users' text stays text, in names, values and markers; and stored digests never change."""

from support.known_rows import KNOWN

import dataraft_dbt as dr
from dataraft_dbt.diagnosis.cases import NAMES, TEXTS
from dataraft_dbt.engines.lookup import dialect_of
from dataraft_dbt.engines.relations import Relation
from dataraft_dbt.sql.standard import literal, quote

DIGESTS = {
    "bigquery": (
        "sha256-bigquery-rows-1:c5e7485e9ecb4f09a09e843bf0c59e2e5e3b07b9b26cbae31609af3925f60022"
    ),
    "duckdb": "sha256-columns-1:a6a2ef7ccbfdebef6647472e41f32b0717efeafe73fb3cff29eb4a62dbff1e38",
    "postgres": "sha256-sum-pg1:3ac7acb3b12dc05db4cb0a5fb1a1d00288b120950b09ddf96f2996b2aa2611fa",
    "snowflake": (
        "sha256-snowflake-rows-1:6d1070f4400659fe2171cdc4686b7ea71281f1f563880a162462aeff56cfd75d"
    ),
    "spark": "sha256-spark-rows-1:d9d398f06f65e1f743e0b8607af244d42ea5a2b7dbcabfb9ea9cccabbaabb350",
    "trino": "sha256-trino-rows-1:8fc57cd63a06ca15316fffc661f6b32c33679fae76169bca7d741cd13be0b010",
}
DIGESTS["databricks"] = DIGESTS["spark"]


def test_a_check_on_a_column_with_an_awkward_name_reads_that_column(warehouse):
    names = list(filter(dialect_of(warehouse.engine).takes_column, NAMES))
    cells = ", ".join(f"cast(null as int) as {quote(name)}" for name in names)
    contract = dr.Contract(columns={name: dr.Column() for name in names})
    assert warehouse.failures(f"select {cells}", contract) == {f"{n}.not_null": 1 for n in names}

    cells = ", ".join(f"{number} as {quote(name)}" for number, name in enumerate(names))
    assert warehouse.publish(f"select {cells}", contract).status == "published"
    source = dr.source_release(warehouse.lake, "orders")
    assert source.where(**{names[1]: 1}).to_arrow().to_pylist() == [
        {name: number for number, name in enumerate(names)}
    ]
    assert dr.verify(warehouse.lake).problems == ()


def test_backslashes_and_quotes_come_back_as_they_were_given(warehouse):
    rows = ", ".join(f"({literal(text)})" for text in TEXTS)
    column = dr.Column(values=TEXTS[1:], pattern=r"[\\'%].*")
    contract, reason = dr.Contract(columns={"s": column}), " ".join(TEXTS)
    waive = {"s.values": reason}
    run = warehouse.publish(f"(values {rows}) t(s)", contract, waive=waive, idempotency_key=reason)
    dr.tag(warehouse.lake, "orders", TEXTS[2])

    stored = dr.get_run(warehouse.lake, "orders", TEXTS[2])
    assert (stored.id, stored.contract.columns["s"]) == (run.id, column)
    check = stored.quality.check("s.values")
    assert (check.failed_rows, check.waiver) == (1, reason)
    assert stored.samples()[0].rows == ((TEXTS[0],),)
    assert warehouse.publish(idempotency_key=reason).is_replay
    source = dr.source_release(warehouse.lake, "orders")
    assert [source.where(s=text).to_arrow().num_rows for text in TEXTS] == [1] * len(TEXTS)
    assert dr.verify(warehouse.lake).problems == ()


def test_the_digest_of_known_rows_is_as_the_first_version_computed_it(warehouse):
    warehouse.put_as_written(KNOWN[warehouse.engine])
    digest = warehouse.publish().record.slices[0].part.digest
    if warehouse.engine == "postgres":  # whose parts had no row numbers then
        with dr.Lake(warehouse.lake) as lake:
            _, digest = lake.engine.measure(Relation(warehouse.schema, "orders"))
    assert digest == DIGESTS[warehouse.engine]
