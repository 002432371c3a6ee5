"""Assets that never reach their checks: saying why, and putting dbt's failures on the record."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from dataraft_dbt.contracts.model import Contract
from dataraft_dbt.dbt import nodes
from dataraft_dbt.dbt.artifacts import BuildResult
from dataraft_dbt.dbt.gate import some_of
from dataraft_dbt.dbt.timeline import timeline_of
from dataraft_dbt.errors import DataraftError, LakeError, PublicationRefused
from dataraft_dbt.lake.config import LakeConfig
from dataraft_dbt.lake.draft import Draft
from dataraft_dbt.lake.incidents import Hold, Incident
from dataraft_dbt.lake.lake import Lake, log, opened
from dataraft_dbt.lake.records import RUN_KINDS, origin_of
from dataraft_dbt.notifiers.telling import tell
from dataraft_dbt.publication.defining import Model, built_contract, owner_of
from dataraft_dbt.publication.request import Request
from dataraft_dbt.publication.whereabouts import locate_sources, require_the_builds_lake
from dataraft_dbt.sql.text import literal

_MOST_CULPRITS = 20


def holds_for(
    build: BuildResult,
    group: Sequence[Model],
    config: LakeConfig,
    fault: DataraftError,
    faults: Mapping[str, DataraftError],
) -> list[Hold]:
    """For models that go together. `fault` stops them all; `faults` are those of single assets."""
    timeline = timeline_of(build)
    reason = getattr(fault, "reason", type(fault).__name__)
    own = {model.asset: timeline.culprits(model.node) for model in group}
    shared = [culprit for culprits in own.values() for culprit in culprits]
    mates = some_of([asset for asset in own if own[asset] or (not shared and asset in faults)])
    if reason == "build_failed" and not shared and not faults:
        failures = timeline.failures_in_build_of(model.node for model in group)
        shared, mates = [one for one in failures if one.status != "skipped"], "the whole build"
    shared_names = list(dict.fromkeys(map(timeline.name, shared)))
    holds = []
    for model in group:
        names = list(map(timeline.name, own[model.asset])) or shared_names
        if names:
            cause = (
                f"by {some_of(names)}" if own[model.asset] else f"with {mates}, by {some_of(names)}"
            )
        elif mates and model.asset not in faults:
            cause = f"with {mates}"
        else:
            cause = f"by a refusal: {faults.get(model.asset, fault)}"
        made = timeline.last(model.node.unique_id)
        times = [one.finished_at for one in (made, *own[model.asset]) if one]
        holds.append(
            Hold(
                asset=model.asset,
                node=model.node.unique_id,
                reason="build_failed"
                if names
                else getattr(faults.get(model.asset), "reason", reason),
                cause=cause,
                culprits=tuple(names[:_MOST_CULPRITS]),
                owner=owner_of(build, model, contract_if_any(build, model, config)),
                exposures=tuple(nodes.downstream_exposures(build.manifest, model.node)),
                invocation_id=build.invocation_id,
                built_at=max(times, default=build.generated_at),
            )
        )
    return holds


def contract_if_any(build: BuildResult, model: Model, config: LakeConfig) -> Contract | None:
    with suppress(DataraftError):
        return built_contract(build, model, config)
    return None


def report_refusal(
    given: Any,
    config: LakeConfig,
    build: BuildResult,
    models: Sequence[Model],
    request: Request,
    refusal: PublicationRefused,
) -> None:
    """Record and announce the holds, if a failed model or test is behind the refusal."""
    holds = (
        holds_for(build, models, config, refusal, {}) if refusal.reason == "build_failed" else []
    )
    if not (holds := [hold for hold in holds if hold.culprits]):
        return
    incident = None
    try:
        with opened(given, write=True) as lake:
            require_the_builds_lake(lake, build, request)
            holds, incident = record_holds(lake, models, holds)
    except LakeError as error:
        # A database that is down fails dbt too, and that must be heard all the more.
        log.warning("The failure could not be recorded: %s", error)
        marked = {model.asset for model in models if nodes.marking(model.node)}
        if unrecorded := [hold for hold in holds if hold.asset in marked]:
            database, adapter = models[0].built.database or "", build.manifest.adapter
            incident = Incident(
                status="held", assets=unrecorded, database=database, adapter=adapter, config=config
            )
    except PublicationRefused:
        pass  # the build is not this lake's, and neither is its failure
    refusal.held = tuple(holds)
    if incident:
        tell(incident, config, request.notify)


def record_holds(
    lake: Lake, models: Sequence[Model], holds: Sequence[Hold]
) -> tuple[list[Hold], Incident | None]:
    """The holds with what consumers see, and an incident of those that are news to the ledger."""
    if not holds:
        return [], None
    by_asset = {model.asset: model for model in models}

    def compose(draft: Draft) -> tuple[list[Hold], list[Hold]]:
        current = lake.ledger.entries(
            kind="published", run=[draft.current(h.asset) or "" for h in holds]
        )
        origins = {entry.asset_key: entry.origin for entry in current}
        known, news = [replace(hold, current=draft.current(hold.asset)) for hold in holds], []
        for hold in known:
            model, key = by_asset[hold.asset], hold.asset.lower()
            if not hold.culprits or not (key in draft.heads or nodes.marking(model.node)):
                continue
            with suppress(PublicationRefused):  # it lies in another database
                origin = origin_of(hold.node, *locate_sources(lake, [model]))
                since = f"built_at >= {literal(hold.built_at)}"
                is_old = lake.ledger.last(
                    since, asset_key=key, kind=(*RUN_KINDS, "held"), origin=origin
                )
                # A failure on another target says nothing about this asset.
                if origins.get(key, origin) == origin and not is_old:
                    body, why = msgspec.json.encode(hold).decode(), f"held {hold.cause}"
                    draft.append(
                        hold.asset, "held", body, origin=origin, built_at=hold.built_at, reason=why
                    )
                    news.append(hold)
        return known, news

    known, news = lake.write([hold.asset for hold in holds], compose)
    return known, Incident.of(news, lake) if news else None
