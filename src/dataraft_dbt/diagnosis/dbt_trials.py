"""The trials of what a dbt project brings: its tests, its models' grants and its old tables."""

from __future__ import annotations

from collections.abc import Iterator

from dataraft_dbt.adoption.takeover import take_over
from dataraft_dbt.dbt.artifacts.manifest import DependsOn, Node
from dataraft_dbt.diagnosis.scratch_lake import MODELS, NotNeeded, Scratch
from dataraft_dbt.engines.names import KEPT


def dbts_tests(scratch: Scratch) -> Iterator[str]:
    """Try that a dbt test runs on the copy, and blocks with its count of rows."""
    scratch.put("tested", {"id": ("bigint", [1, -2, -3])})
    model = scratch.node("tested")
    test = Node(
        "test.doctor.positive",
        "positive",
        "test",
        depends_on=DependsOn(nodes=(model.unique_id,)),
        compiled_code=f"select * from {scratch.name('tested')} where {scratch.column('id')} < 0",
    )
    [run] = scratch.publish({"tested": "dbt"}, nodes=[test]).runs.values()
    failures = run.quality.failures
    if [(check.status, check.failed_rows) for check in failures] != [("failed", 2)]:
        yield f"a test that 2 rows fail gave: {'; '.join(map(str, failures)) or 'no failure'}"
    elif any(read.startswith("live relation") for read in failures[0].reads):
        yield "the test read the model's own table, and not the copy"


def models_grants(scratch: Scratch) -> Iterator[str]:
    """Try that a model's `grants` take the place of the lake's, on its views and in the ledger."""
    lake, engine = scratch.lake, scratch.engine
    if not (grants := engine.grants):
        raise NotNeeded("`grants` do nothing on this engine; use its own access control")
    roles = [grants.role_in_settings(role) for role in lake.config.grants or ()]
    table = scratch.put("private", {"id": ("bigint", [1])})
    model = scratch.node("private", grants={"select": []})
    [run] = scratch.publish({"private": None}, nodes=[model]).runs.values()
    yield from run.problems
    for view in (lake.store.default_view("private"), run.record.release_view.relation):
        for role in roles:
            if grants.may_read(role, view) and not grants.may_read(role, table):
                yield f"{role} may read {view}, though its model's `grants` leave it out"
    listing = engine.qualified(lake.ledger.tables.current_releases)
    if ("private",) not in engine.rows(
        f"select {engine.dialect.for_ledger.quote('asset')} from {listing}"
    ):
        yield "the ledger's views hide an asset from its own publisher"


def adoption(scratch: Scratch) -> Iterator[str]:
    """Try that dbt gets an old table's rows, and that a release then takes that table's name."""
    engine, column = scratch.engine, scratch.column("id")
    scratch.put("old", {"id": ("bigint", [1, 2])})
    marking = {"dataraft": {"view": f"{MODELS}.old", "contract": []}}
    model = scratch.node("adopted", materialized="incremental", meta=marking)
    take_over(scratch.lake, scratch.manifest([model]), apply=True)
    engine.execute(f"insert into {scratch.name('adopted')} values (3)")
    [run] = scratch.publish({"adopted": None}, nodes=[model]).runs.values()
    yield from run.problems
    for name, wanted in (("old", [1, 2, 3]), (f"old{KEPT}", [1, 2])):
        found = sorted(one for (one,) in engine.rows(f"select {column} from {scratch.name(name)}"))
        if found != wanted:
            yield f"{scratch.model(name)} shows the rows {found}, and should show {wanted}"
