"""The places that an erasure can't reach, each with what does."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import msgspec

from dataraft_dbt.checks.drift import figures_of
from dataraft_dbt.checks.subject import field_named
from dataraft_dbt.contracts.model import Rule
from dataraft_dbt.display import some_of
from dataraft_dbt.engines.names import CANDIDATE, KEPT
from dataraft_dbt.engines.relations import Relation
from dataraft_dbt.lake.lake import Lake
from dataraft_dbt.ledger.adoptions import adoptions
from dataraft_dbt.ledger.entries import RunEntry, cells_of
from dataraft_dbt.ledger.records import Run

ELSEWHERE = (
    "any mirror that the lake has no record of, until it is synced again",
    "any log of the queries or the command of this erasure, which name the value",
    "the models' sources, backups, exports, and whatever else was made from the releases",
)


def mentions(text: str, values: Iterable[Any]) -> bool:
    """Say whether one of the values is in the text as a whole word, in any letter case."""
    words = (re.escape(str(value)) for value in values if value not in (None, ""))
    return any(re.search(rf"(?i)(?<!\w){word}(?!\w)", text) for word in words)


def unsearched(
    lake: Lake, assets: Sequence[str], runs: Sequence[Run], column: str
) -> Iterator[str]:
    """Name the runs, assets and types that may hold the values but were not searched.

    `runs` are the searched assets' runs that still have rows.
    """
    ledger = lake.ledger
    if blind := [run.id for run in runs if not field_named(run.fields, column)]:
        yield f"perhaps the runs that have no column {column}: {', '.join(blind)}"
    searched = {asset.lower() for asset in assets}
    if others := {e.asset for e in ledger.unpruned_runs(ledger.heads().keys() - searched)}:
        yield f"perhaps the assets that were not searched: {', '.join(sorted(others))}"
    fields = [field for run in runs if (field := field_named(run.fields, column))]
    if any(field.data_type.name == "enum" for field in fields):
        yield f"the labels of the type of {column}, which the ledger also records"


def dbt_tables(
    lake: Lake, lasts: Mapping[str, Run]
) -> tuple[dict[str, list[Relation]], list[Relation]]:
    """Give the tables from which dbt may go on with each asset, and all that `adopt` has copied.

    `lasts` has each asset's last run, by asset key. Since then, an adoption may have given dbt
    another table, or its undoing may have given back the stable view's name.
    """
    adopted, standing = adoptions(lake.ledger).values(), lake.standing(lasts)
    tables = {key: [run.source] for key, run in lasts.items()}
    for one in adopted:
        if (key := (one.asset or "").lower()) in tables and one.is_open(standing):
            tables[key].append(one.built)
    for key, entry in standing.named.items():
        if not standing.current(key):
            tables[key] += lake.store.foreign([entry.view])
    return tables, [one.built for one in adopted if one.copy]


def set_aside(lake: Lake) -> list[Relation]:
    """List the users' tables that an adoption has kept aside, or that are still to be replaced."""
    store, adopted = lake.store, adoptions(lake.ledger).values()
    names = [name for one in adopted for name in (one.table, one.built)]
    names += [entry.view for entry in lake.standing().named.values()]
    kept = [
        Relation(schema, name)
        for schema in sorted({one.schema for one in names})
        for name in sorted(store.names(schema))
        if KEPT in name.lower()
    ]
    return [*store.foreign([one.table for one in adopted]), *kept]


def in_the_ledger(lake: Lake, assets: Sequence[str], values: Sequence[Any]) -> Iterator[str]:
    """Name the ledger's records that may show the values, since entries never change.

    Pruned runs count, and so do other assets' measures that read these assets.
    """
    ledger, searched = lake.ledger, {asset.lower() for asset in assets}
    # A number in a contract is far more likely to be a limit than someone's id.
    words = [value for value in values if isinstance(value, str) and not value.isdecimal()]
    measured, quoting = set[str](), set[str]()
    for asset in assets:  # one at a time, since all its markers are read
        entries = ledger.since(asset, 1)
        ids = (entry.run for entry in entries if isinstance(entry, RunEntry))
        runs = ledger.runs(ids, skip_damaged=True).values()
        measured |= {f"{asset}:{rule.name}" for rule in _stored_measures(runs)}
        reasons = (cells_of(entry)["reason"] or "" for entry in entries)
        if mentions("\n".join([*reasons, *_users_texts(runs)]), words):
            quoting.add(asset)
    lasts = (entry.run for entry in ledger.last_runs() if entry.asset_key not in searched)
    for run in ledger.runs(lasts, skip_damaged=True).values():
        reading = (rule for rule in _stored_measures([run]) if mentions(rule.measure or "", assets))
        measured |= {f"{run.asset}:{rule.name}" for rule in reading}
        if mentions("\n".join(_users_texts([run])), words):
            quoting.add(run.asset)
    remedy = "Only dropping the lake and its mirrors removes"
    if measured:
        yield (
            f"the ledger, as the figures that these rules measured: {', '.join(sorted(measured))}. "
            f"{remedy} them. If a figure can be one person's value, mark its column `sensitive`, "
            "and no more are stored"
        )
    if quoting:
        yield (
            f"the ledger, where a contract, description or reason of {', '.join(sorted(quoting))} "
            f"quotes the value. {remedy} it. Take it out of the project, or each run records it "
            "again"
        )


def _stored_measures(runs: Iterable[Run]) -> Iterator[Rule]:
    """Give the `measure` rules of which these runs have stored a figure."""
    # Runs of one version have one contract, which is slow to parse.
    for run in {(run.version, *run.figures): run for run in runs if run.figures}.values():
        if contract := run.declared_contract:
            for rule in contract.rules:
                if rule.measure and not run.figures.keys().isdisjoint(figures_of(rule, contract)):
                    yield rule


def _users_texts(runs: Iterable[Run]) -> Iterator[str]:
    """Give each text in these runs' contracts, comments and waivers."""
    written = ((r.definition.contract, r.comments, [c.waiver for c in r.checks]) for r in runs)
    waiting = [msgspec.json.decode(one) for one in set(map(msgspec.json.encode, written))]
    while waiting:
        if isinstance(item := waiting.pop(), str):
            yield item
        elif isinstance(item, dict):
            waiting += [*item, *item.values()]
        elif isinstance(item, list):
            waiting += item


def leftovers(lake: Lake) -> list[str]:
    """List the tables and views of writes that are running, or that were killed."""
    store = lake.store
    names = {name for name in store.names(store.schema) if name.lower().startswith(CANDIDATE)}
    return sorted(names | {one.name for one in store.unfinished(lake.ledger.tables.entries)})


def in_leftovers(lake: Lake) -> Iterator[str]:
    """Name the tables of running or killed writes, which may still hold the rows."""
    if names := leftovers(lake):
        yield (
            f"perhaps what a running or killed write has yet to clear away: {some_of(names)}. "
            "Erase again in a few minutes, which also finishes an erasure that was killed"
        )
