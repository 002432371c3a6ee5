"""Finding a release's marker by id, tag, date, time or bundle."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from datetime import date

from dataraft_dbt.errors import LakeError, ReleaseNotFound, ReleasePruned, did_you_mean
from dataraft_dbt.lake.arguments import as_date, as_time
from dataraft_dbt.ledger.entries import Entry, RunEntry
from dataraft_dbt.ledger.queries import Ledger
from dataraft_dbt.ledger.records import Run
from dataraft_dbt.store.store import Store


def find_release(
    ledger: Ledger,
    asset: str,
    release: str | None = None,
    *,
    business_date: date | str | None = None,
    at: date | str | None = None,
) -> Run:
    """Find a release by id or tag, business date or time, or else the current one.

    The release may have been pruned.
    """
    head = ledger.head(asset)
    if release is not None:
        run = find_run(ledger, head, release)
        if run.status != "published":
            raise ReleaseNotFound(
                f"Run {run.id} of {head.asset} was not published, so it has no rows to read. "
                f"`dataraft show {head.asset} {run.id}` says why."
            )
        return run
    if business_date is not None:
        day, gone = as_date(business_date), ledger.rolled_back(asset)
        dated = ledger.releases(asset, business_date=day)
        standing = next((entry.run for entry in reversed(dated) if entry.run not in gone), None)
        but = f" but {dated[-1].run}, which was rolled back" if dated else ""
        return _or_explain(ledger, head, standing, f"no release for {day}{but}")
    if at is not None:
        when = as_time(at)
        entry = ledger.as_of(asset, when)
        absence = f"no release that was current at {when:%F %T} UTC"
        return _or_explain(ledger, head, entry.current_release if entry else None, absence)
    return current_release(ledger, head)


def current_release(ledger: Ledger, head: Entry) -> Run:
    """Give the asset's current release, or raise `ReleaseNotFound`."""
    return _or_explain(ledger, head, head.current_release, "no current release")


def current_releases(ledger: Ledger, assets: Sequence[str]) -> list[Run]:
    """Give the assets' current releases as of one moment, so that a bundle is seen whole."""
    found = ledger.heads(assets)
    heads = [found.get(asset.lower()) or ledger.head(asset) for asset in assets]
    runs = ledger.runs(head.current_release for head in heads)
    return [runs.get(head.current_release or "") or current_release(ledger, head) for head in heads]


def find_run(ledger: Ledger, head: Entry, name: str) -> Run:
    """Find a run of the asset, published or not, by its id or a tag."""
    if ledger.has_run(head.asset, str(name)):
        return ledger.run(name)
    tags = ledger.tagged(head.asset)
    absence = f"no release or tag {name!r}{did_you_mean(str(name), tags).replace(' Did', '. Did')}"
    return _or_explain(ledger, head, tags.get(name), absence)


def bundle_members(ledger: Ledger, bundle: str) -> list[RunEntry]:
    """Give the entries of the bundle with this id, or of the last current one with this name."""
    if members := ledger.releases(bundle=bundle):
        return _require_whole(ledger, members)
    if last := ledger.bundle_named(bundle):
        return _require_whole(ledger, ledger.releases(bundle=last, bundle_name=bundle))
    raise ReleaseNotFound(
        f"No published bundle has the id or name {bundle!r}. `dataraft history` shows them."
    )


def require_rows(ledger: Ledger, runs: Iterable[Run]) -> None:
    """Raise `ReleasePruned` if one of the releases was pruned."""
    for entry in ledger.prunes([run.id for run in runs]).values():
        raise ReleasePruned(
            f"Release {entry.run} of {entry.asset} was pruned on {entry.recorded_at:%F} by "
            f"{entry.actor}; its marker and evidence remain. Read another release, and tag those "
            "that must be kept."
        )


def with_rows(ledger: Ledger, run: Run) -> Run:
    """Read a release's marker again, since an erasure may have replaced its parts.

    Raises `ReleasePruned` if the release was pruned meanwhile.
    """
    if found := ledger.runs([run.id], skip_pruned=True).get(run.id):
        return found
    require_rows(ledger, [run])
    return ledger.run(run.id)


def require_parts(store: Store, runs: Iterable[Run]) -> None:
    """Raise `LakeError` if a table that holds one of the releases' rows can't be read."""
    for run in runs:
        if not store.has_parts(run.release_view):
            raise LakeError(
                f"The rows of release {run.id} of {run.asset} can't be read: its table may have "
                "been dropped or altered. Run `dataraft verify`, and prune the release."
            )


def _require_whole(ledger: Ledger, members: list[RunEntry]) -> list[RunEntry]:
    """Return a bundle's members, or refuse if the role may not read all of them.

    The ledger hides the entries that the role may not read, but a member's marker names them.
    """

    def names() -> Iterator[str]:  # asked for only if something is hidden from the role
        if bundle := ledger.run(members[0].run).bundle:
            yield from bundle.assets

    ledger.require_readable(names())
    return members


def _or_explain(ledger: Ledger, head: Entry, run_id: str | None, absence: str) -> Run:
    """Give the run with this id. Without an id, raise an error that says what the asset lacks."""
    if run_id:
        return ledger.run(run_id)
    end = "" if absence.endswith("?") else "."
    raise ReleaseNotFound(
        f"{head.asset} has {absence}{end} `dataraft history {head.asset}` shows what it has."
    )
