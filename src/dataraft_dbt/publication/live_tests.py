"""Running the dbt tests that we have compiled on dbt's own tables, with a table's in one scan."""

from __future__ import annotations

import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timezone

from msgspec.structs import replace

from dataraft_dbt.checks.evidence import Quality
from dataraft_dbt.checks.runner import run_checks
from dataraft_dbt.checks.side_by_side import check_each
from dataraft_dbt.checks.subject import Readable, Subject, as_dbt
from dataraft_dbt.contracts.model import Contract, Rows
from dataraft_dbt.dbt.artifacts.manifest import Manifest, Node, Source
from dataraft_dbt.dbt.artifacts.run_results import NodeResult
from dataraft_dbt.dbt.commands.selection import exactly
from dataraft_dbt.dbt.contracts.known_tests import known_tests
from dataraft_dbt.dbt.contracts.model_contract import rule_of_test
from dataraft_dbt.dbt.project.data_tests import name_of_test
from dataraft_dbt.dbt.project.nodes import relation_of
from dataraft_dbt.display import count_of
from dataraft_dbt.engines.engine import Engine
from dataraft_dbt.engines.errors import QueryError
from dataraft_dbt.errors import log


def run_live_tests(engine: Engine, manifest: Manifest, tests: Sequence[Node]) -> list[NodeResult]:
    """Run the tests, and warn of each that finds rows. One without a verdict gets no result."""
    compiler = known_tests(manifest)
    by_table: dict[str, dict[str, Node]] = defaultdict(dict)
    configs = {}
    for place, test in enumerate(tests):
        table = compiler.table_of(test)
        by_table[table.unique_id][f"test {place}"] = test
        configs[table.unique_id] = table.config

    def check(table: str, subject: Subject) -> Quality | None:
        with suppress(QueryError):
            if any((known := compiler.compile(t)) and known.asks for t in by_table[table].values()):
                fields = as_dbt(subject).engine.describe(f"select * from {subject.this.table}")
                subject = replace(subject, this=replace(subject.this, fields=fields))
            return run_checks(subject, {}).quality
        return None

    reached = {key: _subject(engine, manifest, named) for key, named in by_table.items()}
    subjects = {key: subject for key, subject in reached.items() if subject}
    engine.learn_dbt_models({one.built: configs[key] for key, one in subjects.items()})
    found = check_each(engine, subjects, check)
    return [
        result
        for key, quality in found.items()
        if quality
        for result in _results(manifest, by_table[key], quality)
    ]


def _subject(engine: Engine, manifest: Manifest, tests: Mapping[str, Node]) -> Subject | None:
    """Give one table with its tests as a contract, or None if it is out of the engine's reach."""
    table = known_tests(manifest).table_of(next(iter(tests.values())))
    built = relation_of(table, manifest.adapter)
    if (relation := engine.locate(built)) is None:
        return None
    rules = [rule_of_test(manifest, built, name, test) for name, test in tests.items()]
    this = Readable(sql=engine.qualified(relation), label=table.unique_id, fields=(), rows=0)
    return Subject(
        engine=engine,
        this=this,
        contract=Contract(rows=Rows(min=0), rules=rules),
        asset=lambda name: this,
        frozen={relation: this},
        now=datetime.now(timezone.utc),
    )


def _results(
    manifest: Manifest, tests: Mapping[str, Node], quality: Quality
) -> Iterator[NodeResult]:
    """Turn one table's checks into dbt's results, and warn of those that didn't pass."""
    for check in quality.checks:
        if check.status in ("failed", "warned"):
            test = tests[check.name]
            table = known_tests(manifest).table_of(test)
            log.warning(
                "The %s %s%s. For its SQL, run `dbt test --select %s`.",
                name_of_test(manifest, test.unique_id),
                check.status,
                f" with {count_of(check.failed_rows, 'result')}" if check.failed_rows else "",
                shlex.quote(exactly(table) if isinstance(table, Source) else table.name),
            )
    for name, status in quality.dbt_statuses.items():
        yield NodeResult(tests[name].unique_id, status)
