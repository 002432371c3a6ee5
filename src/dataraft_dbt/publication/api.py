"""`publish` and `publish_bundle`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from datetime import date
from typing import Any

from dataraft_dbt.dbt.artifacts import load_build
from dataraft_dbt.dbt.gate import admit_build
from dataraft_dbt.dbt.nodes import built_marked_nodes
from dataraft_dbt.errors import ConfigError, PublicationRefused
from dataraft_dbt.lake.results import BundleResult, RunResult
from dataraft_dbt.publication.request import Item, Request
from dataraft_dbt.publication.steps import run_publication


def publish(
    lake: Any,
    result: Any,
    model: str,
    contract: Any = None,
    *,
    asset: str | None = None,
    code_version: str | None = None,
    version: str | None = None,
    layer: str | None = None,
    business_date: date | str | None = None,
    notify: Callable[[RunResult], object] | None = None,
    stop_on_failure: bool = True,
    backfill: bool = False,
    waive: Mapping[str, str] | None = None,
    idempotency_key: str | None = None,
) -> RunResult:
    """Freeze one dbt model, check the copy, and make it a release if it passes.

    Args:
        lake: A `Lake`, a `LakeConfig`, a connection, a path or a URL. None takes it from the dbt
            profile that the build used.
        result: A `BuildResult`, the path of dbt's target folder, or a `dbtRunnerResult`.
        model: A unique id, or a name that only one node has.
        contract: A `Contract`, a YAML path, a pandera schema or model, or `"dbt"`. By default,
            the model's `meta.dataraft.contract`; with neither, quality reads `unvalidated`.
        asset: The name to publish under. By default, the node's.
        code_version: By default, a hash of the node, all that is upstream, and dbt's version.
        version: By default, a hash of the definition. One version names one definition.
        layer: The schema of the release's view. By default `marts` or `products`.
        business_date: The day that the data is about.
        notify: Called with the result once it is stored. If it raises, the outcome stands.
        stop_on_failure: Raise unless the run published.
        backfill: Store a release for a date before the current one's, without making it current.
        waive: Check names, each with the reason to let it by.
        idempotency_key: A key that has already published returns that run.

    Raises:
        PublicationRefused: The build or the request won't do. Nothing was written.
        PublicationBlocked: A check failed or could not run. Its `result` is the stored run.
    """
    request = Request(
        items=[Item(model, contract, asset, layer, code_version, version)],
        business_date=business_date,
        notify=notify,
        stop_on_failure=stop_on_failure,
        backfill=backfill,
        waive=waive,
        idempotency_key=idempotency_key,
    )
    outcome = run_publication(lake, load_build(result), request)
    assert isinstance(outcome, RunResult)
    return outcome


def publish_bundle(
    lake: Any,
    result: Any,
    models: Mapping[str, Any] | Iterable[str] | None = None,
    *,
    name: str | None = None,
    code_version: str | None = None,
    version: str | None = None,
    layer: str | None = None,
    business_date: date | str | None = None,
    notify: Callable[[BundleResult], object] | None = None,
    stop_on_failure: bool = True,
    backfill: bool = False,
    waive: Mapping[str, str] | None = None,
    idempotency_key: str | None = None,
) -> BundleResult:
    """Publish several models from one consistent state: all of them, or none.

    `models` maps each model to its contract, or None for its own. By default it is the marked
    models that the build built. `name` lets consumers ask for the bundle. A waiver applies to
    every asset that has the check, or to one if written `asset:check`. The other arguments are
    those of `publish`.
    """
    build = load_build(result)
    if models is None:
        models = [node.unique_id for node in built_marked_nodes(build)]
        if not models:
            admit_build(build)
            raise PublicationRefused(
                "nothing_marked",
                "This build built no model that is marked for publication. Name the models, or "
                "give them `meta: {dataraft: true}` in dbt and build again.",
            )
    listed = [models] if isinstance(models, str) else models
    contracts = listed if isinstance(listed, Mapping) else dict.fromkeys(listed)
    if not contracts:
        raise ConfigError("The bundle is empty. Name at least one model.")
    request = Request(
        items=[Item(m, c, None, layer, code_version, version) for m, c in contracts.items()],
        is_bundle=True,
        bundle_name=name,
        business_date=business_date,
        notify=notify,
        stop_on_failure=stop_on_failure,
        backfill=backfill,
        waive=waive,
        idempotency_key=idempotency_key,
    )
    outcome = run_publication(lake, build, request)
    assert isinstance(outcome, BundleResult)
    return outcome
