"""The `restore` function, which fills an empty lake from its mirror."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

from msgspec import Struct

from dataraft_dbt.documents.paths import StrPath
from dataraft_dbt.engines import lookup
from dataraft_dbt.engines.names import PART
from dataraft_dbt.engines.relations import Relation
from dataraft_dbt.errors import ConfigError, LakeError, LakeMissing
from dataraft_dbt.lake.lake import Lake, LakeLike, located, opened
from dataraft_dbt.lake.locate import LakeConfig
from dataraft_dbt.ledger.records import Replacement, Run
from dataraft_dbt.ledger.revision import Revision, refuse_taken
from dataraft_dbt.mirrors import progress
from dataraft_dbt.mirrors.destination import is_mirror, mirror_label


class Restored(Struct, frozen=True, kw_only=True):
    """What `restore` loaded.

    Attributes:
        mirror: The mirror's folder or S3 URL.
        assets: The number of assets.
        releases: The number of releases with rows, which leaves out the pruned ones.
        entries: The number of ledger entries.
    """

    mirror: str
    assets: int
    releases: int
    entries: int


def restore(lake: LakeLike, mirror: StrPath | None = None) -> Restored:
    """Bring a lost lake back from its mirror, with its history and releases, or change nothing.

    Args:
        lake: A database that has no ledger. A DuckDB file is created if there is none.
        mirror: A folder or `s3://` URL, which is only read. By default, the lake's `mirror`
            setting.
    """
    lake, config = located(lake, None)
    if not (mirror := mirror or config.mirror):
        raise ConfigError("Name the mirror's folder or S3 URL, or set `mirror` in dataraft.yml.")
    if not is_mirror(label := mirror_label(mirror)):
        raise LakeError(f"There is no mirror at {label}. Check the path.")
    with Lake(LakeConfig(label), read_only=True) as source:
        if not (heads := source.ledger.heads()):
            raise LakeError(f"The mirror {label} is empty, so there is nothing to restore.")
        runs = sorted(source.ledger.kept_as_of(heads).values(), key=lambda run: run.recorded_at)
        with _opened_or_created(lake, config) as target:
            _require_empty(target, source)
            _require_same_kind(target, runs, label)
            target.write(list(heads), partial(_compose, target, source, runs), mirror=False)
    entries = sum(head.seq for head in heads.values())
    return Restored(mirror=label, assets=len(heads), releases=len(runs), entries=entries)


@contextmanager
def _opened_or_created(lake: LakeLike, config: LakeConfig) -> Iterator[Lake]:
    """Open the lake for writing, and create its database first if there is none."""
    with ExitStack() as stack:
        try:
            found = stack.enter_context(opened(lake, write=True))
        except LakeMissing:
            assert config.location is not None
            lookup.create(config.location)
            found = stack.enter_context(opened(lake, write=True))
        yield found


def _compose(target: Lake, source: Lake, runs: list[Run], revision: Revision) -> None:
    """Load the mirror's parts, and add its ledger entries and views to the revision."""
    from dataraft_dbt.mirrors.engine import MirrorEngine
    from dataraft_dbt.mirrors.restore_parts import load_parts, over

    assert isinstance(source.engine, MirrorEngine)
    _require_empty(target, source)
    loaded = load_parts(source.engine, runs, revision.committer, target.engine.dialect)
    _require_empty(target, source)  # a first publication of another asset waits for no lock of ours
    heads = source.ledger.heads()
    rows = (row for head in heads.values() for row in source.ledger.rows_up_to(head))
    revision.start_from(source.engine.index.lake_id, rows)
    _restore_readers(revision, source.ledger.last_markers(), source.engine.index.readers)
    for one in loaded.values():
        revision.keep_as(one.candidate, one.part)
    for run in runs:
        if (snapshot := over(run.release_view.snapshot, loaded)) != run.snapshot:
            revision.replace_rows(run, Replacement(snapshot=snapshot), "restore")
            continue
        revision.restore([run.release_view])
        if revision.current(run.asset) == run.id:
            revision.show(run)
    progress.record(revision, source.engine.label, {key: head.seq for key, head in heads.items()})


def _restore_readers(
    revision: Revision, lasts: Sequence[Run], listed: Mapping[str, Sequence[str] | None]
) -> None:
    """Give each asset the roles that the mirror lists for it, or else its last run's `grants`.

    A hold changes an asset's readers too, so only the list is sure to be up to date. A sync by an
    earlier version leaves it out.
    """
    # A model that was published under several names gave them all its latest `grants`.
    grants = {run.origin: run.grants for run in sorted(lasts, key=lambda run: run.recorded_at)}
    for last in lasts:
        revision.follow_grants(last.asset, grants[last.origin])
    for key, roles in listed.items():
        revision.set_readers(key, roles)


def _require_empty(target: Lake, source: Lake) -> None:
    """Refuse a lake that already has ledger entries, another lake's id, or stored rows.

    An empty ledger is accepted: a restore that died on a staged engine may have left one.
    """
    ledger, store, label = target.ledger, target.store, target.engine.label
    if ledger.lake_id not in (None, source.ledger.lake_id) or ledger.heads():
        raise LakeError(
            f"{label} already has a ledger, and only a lake without one can be restored. Nothing "
            "was changed. Restore into a new database."
        )
    parts = {
        Relation(store.schema, n) for n in store.names(store.schema) if n.lower().startswith(PART)
    }
    if parts.difference(store.unfinished(ledger.tables.entries)):
        raise LakeError(
            f"{label} has lost its ledger, but still has releases' rows. Drop the schema "
            f"{store.schema} and the views over it, or restore into a new database."
        )


def _require_same_kind(target: Lake, runs: list[Run], mirror: str) -> None:
    """Refuse a lake of another engine or namespace, or one where the views' names are taken.

    Markers name their schemas, and spell types as their engine does.
    """
    for run in runs:
        store, adapter = run.release_view.snapshot.store, run.provenance.adapter
        if adapter != target.engine.dialect.name:
            raise LakeError(
                f"{mirror} mirrors a lake on {adapter}, so its types can't come back in "
                f"{target.engine.label}. Restore it on {adapter}."
            )
        if store != target.store.schema:
            raise LakeError(
                f"{mirror} mirrors a lake whose rows were in {store}, and here they would be in "
                f"{target.store.schema}. Give it the `namespace` that it had."
            )
    refuse_taken(target.store.foreign([run.release_view.relation for run in runs]))
