"""Replacing the parts that an earlier version left tied to users' types."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from dataraft_dbt.engines.atomic import AtomicEngine
from dataraft_dbt.engines.relations import Part, Relation
from dataraft_dbt.errors import DataraftError, LakeError, log
from dataraft_dbt.ledger.queries import Ledger
from dataraft_dbt.ledger.records import Replacement, Run, users_by_part
from dataraft_dbt.ledger.revision import Revision
from dataraft_dbt.store.committer import Rewrite

_REASON = "its rows were stored again, so that they depend on no user's type"


@contextmanager
def warning_of_failure(subject: str) -> Iterator[None]:
    """Log an error in the block as a warning that the subject is not mended yet, and go on."""
    try:
        yield
    except DataraftError as error:
        log.warning("What an earlier version stored of %s is not mended yet: %s", subject, error)


def runs_using(ledger: Ledger, assets: Collection[str], tables: Collection[str]) -> list[Run]:
    """The releases and kept candidates that have one of the tables as a part."""
    runs = [*ledger.kept_releases(assets), *ledger.kept_candidates(assets)]
    return [run for run in runs if any(part.table in tables for part in run.parts)]


def untie(
    engine: AtomicEngine, ledger: Ledger, asset: str, tied: Collection[str], revision: Revision
) -> None:
    """Give the asset's runs new parts, with the same rows under the same numbers."""
    runs = runs_using(ledger, [asset], tied)
    rewrites: dict[Part, Rewrite] = {}
    tables, fields = [], {run.id: run.release_view.snapshot.fields for run in runs}
    for part, users in users_by_part(runs).items():
        if part.table not in tied:
            continue
        tables.append(table := Relation(users[0].release_view.snapshot.store, part.table))
        # A new digest would hide the change.
        if part.is_measured and engine.measure(table) != (part.rows, part.digest):
            raise LakeError(
                f"{part.table} has lost its digest. Run `dataraft verify`, and prune the releases "
                "that it names."
            )
        query, retyped = engine.untied(table, fields[users[0].id])
        fields |= dict.fromkeys((run.id for run in users), retyped)
        rewrites[part] = Rewrite(query, (part,))
    if not rewrites:  # another writer was first
        return
    made = revision.committer.rewrite(list(rewrites.values()))
    successors = {
        old: replace(new, row_column=old.row_column, gaps=old.gaps)
        for old, (_, new) in zip(rewrites, made, strict=True)
    }
    revision.keep(candidate for candidate, _ in made)
    for run in runs:
        snapshot = run.release_view.snapshot.with_parts(lambda part: successors.get(part, part))
        replacement = Replacement(snapshot=replace(snapshot, fields=fields[run.id]))
        revision.replace_rows(run, replacement, "restore", _REASON)
    revision.drop(parts=tables)
