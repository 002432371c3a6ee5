"""What the ledger has against a publication, before anything is copied."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from datetime import date

from msgspec import Struct

from dataraft_dbt.checks.evidence import CheckResult
from dataraft_dbt.engines.storage import Relation
from dataraft_dbt.errors import PublicationRefused
from dataraft_dbt.lake.draft import Draft
from dataraft_dbt.lake.ledger import Ledger
from dataraft_dbt.lake.records import RUN_KINDS, Entry, Run, origin_of
from dataraft_dbt.publication.defining import Defined, Model, comparable
from dataraft_dbt.publication.request import Request
from dataraft_dbt.sql.text import literal

_MOST_DAYS_AHEAD = 7


class Admitted(Struct, frozen=True, kw_only=True):
    """`earlier` is the release that drift is measured from; `gates` are the waived ones."""

    defined: Defined
    asset: str
    source: Relation
    current: Run | None
    earlier: Run | None
    is_backfill: bool
    gates: tuple[CheckResult, ...]


def already_published(ledger: Ledger, models: Sequence[Model], key: str | None) -> list[Run] | None:
    if key is None:
        return None
    keys = [model.asset.lower() for model in models]
    found = {
        e.asset_key: e.run
        for e in ledger.entries(asset_key=keys, kind="published", idempotency_key=key)
    }
    if not found:
        return None
    if len(found) < len(keys):
        raise PublicationRefused(
            "key_reused",
            f"The idempotency key has published {', '.join(found)}, but not the rest of this "
            "bundle. Use a new key for a different bundle.",
        )
    runs = ledger.runs(found.values())
    return [runs[found[key] or ""] for key in keys]


def admit(
    draft: Draft, defined: Sequence[Defined], sources: Sequence[Relation], request: Request
) -> list[Admitted]:
    ledger = draft.lake.ledger
    assets = [one.model.asset for one in defined]
    currents = ledger.runs(map(draft.current, assets))
    _refuse_superseded(ledger, defined, sources)
    _refuse_reused_versions(ledger, defined)
    is_backfill = any(is_for_an_earlier_date(ledger, h, request) for h in draft.heads.values())
    draft.require_ours([] if is_backfill else [draft.lake.stable_view(asset) for asset in assets])
    admitted = []
    for one, asset, source in zip(defined, assets, sources, strict=True):
        current = currents.get(draft.current(asset) or "")
        head, waivers = draft.heads.get(asset.lower()), request.waivers(asset)
        admitted.append(
            Admitted(
                defined=one,
                asset=head.asset if head else asset,
                source=source,
                current=current,
                earlier=_nearest_earlier(ledger, asset, request) if is_backfill else current,
                is_backfill=is_backfill,
                gates=(
                    *_origin_gate(one, source, current, waivers),
                    *_rollback_gate(ledger, one, source, waivers),
                    *_date_gate(one, request.business_date, waivers),
                ),
            )
        )
    return admitted


def _origin_gate(
    defined: Defined, source: Relation, current: Run | None, waivers: Mapping[str, str]
) -> Iterator[CheckResult]:
    origin = origin_of(defined.definition.node, source)
    if current and current.origin != origin:
        yield _waived_or_refused(
            "origin",
            waivers,
            f"{current.asset} is published from {current.origin}, but this is {origin}",
            "If this is another dbt target, give it its own `namespace` in dataraft.yml. If the "
            "model was renamed or moved, waive `origin`.",
        )


def _rollback_gate(
    ledger: Ledger, defined: Defined, source: Relation, waivers: Mapping[str, str]
) -> Iterator[CheckResult]:
    asset, origin = defined.model.asset, origin_of(defined.definition.node, source)
    alike = ledger.entries(
        asset_key=asset.lower(),
        kind="published",
        origin=origin,
        built_at=defined.provenance.built_at,
    )
    if alike and (gone := ledger.rolled_back(asset).intersection(e.run for e in alike)):
        yield _waived_or_refused(
            "rolled_back",
            waivers,
            f"This build of {asset} was published as release {min(gone)}, which was rolled back",
            "Build it again; or, if its data is right after all, waive `rolled_back`.",
        )


def _date_gate(
    defined: Defined, day: date | None, waivers: Mapping[str, str]
) -> Iterator[CheckResult]:
    built = defined.provenance.built_at.date()
    if day and (day - built).days > _MOST_DAYS_AHEAD:
        yield _waived_or_refused(
            "future_date",
            waivers,
            f"The business date {day} is {(day - built).days:,} days after the build, of {built}",
            "Every earlier date would then be refused. Correct it, or waive `future_date`.",
        )


def _waived_or_refused(
    name: str, waivers: Mapping[str, str], fact: str, remedy: str
) -> CheckResult:
    if name not in waivers:
        raise PublicationRefused("other_origin" if name == "origin" else name, f"{fact}. {remedy}")
    return CheckResult(name=name, kind=name, status="waived", detail=fact, waiver=waivers[name])


def _refuse_superseded(
    ledger: Ledger, defined: Sequence[Defined], sources: Sequence[Relation]
) -> None:
    built = {
        origin_of(one.definition.node, source): one.provenance.built_at
        for one, source in zip(defined, sources, strict=True)
    }
    later = " or ".join(
        f"(origin = {literal(origin)} and built_at > {literal(at)})" for origin, at in built.items()
    )
    if entry := ledger.last(f"({later})", kind=RUN_KINDS):
        raise PublicationRefused(
            "superseded",
            f"This build is out of date: run {entry.run} came from a later build of "
            f"{entry.origin}, at {entry.built_at:%F %T} UTC. Publish the latest, or build again.",
        )


def _refuse_reused_versions(ledger: Ledger, defined: Sequence[Defined]) -> None:
    for one in defined:
        if one.model.item.version is None:
            continue
        entry = ledger.last(
            asset_key=one.model.asset.lower(), kind="published", version=one.version
        )
        if entry is None:
            continue
        old, new = comparable(_run(ledger, entry).definition), comparable(one.definition)
        changes = [
            "the contract" if key == "contract" else f"{key} ({old[key]}, now {new[key]})"
            for key in new
            if old[key] != new[key]
        ]
        if changes:
            raise PublicationRefused(
                "version_reused",
                f"Version {one.version!r} of {entry.asset} was published as release {entry.run} "
                f"with another definition. What differs: {', '.join(changes)}. Give a new version.",
            )


def is_for_an_earlier_date(ledger: Ledger, head: Entry, request: Request) -> bool:
    """Whether this is a backfill of the asset. Refuses an earlier date that wasn't meant as one."""
    day = request.business_date
    if day is None or head.current_release is None:
        return False
    dated = ledger.last(asset_key=head.asset_key, kind="published", run=head.current_release)
    if dated and dated.business_date is None:
        # An undated release in between doesn't make an old day new again.
        was_current = f"run = current_release and business_date is not null and seq < {dated.seq}"
        dated = ledger.last(was_current, asset_key=head.asset_key, kind="published")
    if dated is None or dated.business_date is None or day >= dated.business_date:
        return False
    if not request.backfill:
        raise PublicationRefused(
            "earlier_date",
            f"The business date {day} is before {dated.business_date}, which {head.asset} has "
            "reached. To store it without making it current, make it a backfill.",
        )
    return True


def _nearest_earlier(ledger: Ledger, asset: str, request: Request) -> Run | None:
    earlier = f"business_date < {literal(request.business_date)}"
    entry = ledger.last(earlier, order="business_date", asset_key=asset.lower(), kind="published")
    return _run(ledger, entry) if entry else None


def _run(ledger: Ledger, entry: Entry) -> Run:
    return ledger.run(entry.run or "")
