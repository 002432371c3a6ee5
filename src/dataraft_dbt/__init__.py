"""Turn a successful dbt build into an immutable, contract-checked release."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dataraft_dbt.checks.evidence import (
        CheckResult as CheckResult,
        Quality as Quality,
        Sample as Sample,
    )
    from dataraft_dbt.contracts.compatibility import (
        ContractDiff as ContractDiff,
        compare_contracts as compare_contracts,
    )
    from dataraft_dbt.contracts.loading import (
        convert_contract as convert_contract,
        load_contract as load_contract,
    )
    from dataraft_dbt.contracts.model import (
        Column as Column,
        Contract as Contract,
        Freshness as Freshness,
        Length as Length,
        Reference as Reference,
        Rows as Rows,
        Rule as Rule,
    )
    from dataraft_dbt.dbt.artifacts import BuildResult as BuildResult
    from dataraft_dbt.dbt.cloud.client import DbtCloud as DbtCloud
    from dataraft_dbt.dbt.cloud.errors import CloudError as CloudError, CloudTimeout as CloudTimeout
    from dataraft_dbt.dbt.cloud.runs import CloudRun as CloudRun
    from dataraft_dbt.dbt.runner import build as build, run_dbt as run_dbt
    from dataraft_dbt.errors import (
        BuildFailed as BuildFailed,
        ConfigError as ConfigError,
        ContractError as ContractError,
        DataraftError as DataraftError,
        LakeBusy as LakeBusy,
        LakeError as LakeError,
        LakeMissing as LakeMissing,
        PublicationBlocked as PublicationBlocked,
        PublicationRefused as PublicationRefused,
        ReleaseNotFound as ReleaseNotFound,
        ReleasePruned as ReleasePruned,
        StaleRelease as StaleRelease,
    )
    from dataraft_dbt.integrations.schedules.pipelines import PipelineFailed as PipelineFailed
    from dataraft_dbt.integrations.schedules.planning import (
        SchedulePlan as SchedulePlan,
        plan_schedule as plan_schedule,
    )
    from dataraft_dbt.integrations.schedules.running import run_schedule as run_schedule
    from dataraft_dbt.lake.config import LakeConfig as LakeConfig, Notice as Notice
    from dataraft_dbt.lake.incidents import Hold as Hold, Incident as Incident, Switch as Switch
    from dataraft_dbt.lake.lake import Lake as Lake
    from dataraft_dbt.lake.mirrors import mirror as mirror
    from dataraft_dbt.lake.results import (
        BundleResult as BundleResult,
        Outputs as Outputs,
        RunResult as RunResult,
    )
    from dataraft_dbt.notifiers.lineage import openlineage as openlineage
    from dataraft_dbt.notifiers.messages import slack as slack, webhook as webhook
    from dataraft_dbt.notifiers.outcomes import NotificationFailed as NotificationFailed
    from dataraft_dbt.publication.api import publish as publish, publish_bundle as publish_bundle
    from dataraft_dbt.publication.drafting import draft_contract as draft_contract
    from dataraft_dbt.publication.dry_run import CheckReport as CheckReport, check as check
    from dataraft_dbt.releases.dbt_sources import dbt_sources as dbt_sources
    from dataraft_dbt.releases.diffing import Diff as Diff, diff as diff
    from dataraft_dbt.releases.export import export as export
    from dataraft_dbt.releases.locking import lock as lock
    from dataraft_dbt.releases.overview import (
        get_run as get_run,
        history as history,
        list_assets as list_assets,
    )
    from dataraft_dbt.releases.pruning import PrunePlan as PrunePlan, prune as prune
    from dataraft_dbt.releases.reading import (
        collect as collect,
        source_bundle as source_bundle,
        source_release as source_release,
    )
    from dataraft_dbt.releases.report.page import report as report
    from dataraft_dbt.releases.source import Source as Source
    from dataraft_dbt.releases.switching import (
        retire as retire,
        rollback as rollback,
        rollback_bundle as rollback_bundle,
    )
    from dataraft_dbt.releases.tagging import tag as tag, untag as untag
    from dataraft_dbt.releases.verifying import Verification as Verification, verify as verify

# Each name is imported when first used, so that a command starts quickly.
_MODULES = {
    "checks.evidence": ["CheckResult", "Quality", "Sample"],
    "contracts.compatibility": ["ContractDiff", "compare_contracts"],
    "contracts.loading": ["convert_contract", "load_contract"],
    "contracts.model": ["Column", "Contract", "Freshness", "Length", "Reference", "Rows", "Rule"],
    "dbt.artifacts": ["BuildResult"],
    "dbt.cloud.client": ["DbtCloud"],
    "dbt.cloud.errors": ["CloudError", "CloudTimeout"],
    "dbt.cloud.runs": ["CloudRun"],
    "dbt.runner": ["build", "run_dbt"],
    "errors": [
        "BuildFailed",
        "ConfigError",
        "ContractError",
        "DataraftError",
        "LakeBusy",
        "LakeError",
        "LakeMissing",
        "PublicationBlocked",
        "PublicationRefused",
        "ReleaseNotFound",
        "ReleasePruned",
        "StaleRelease",
    ],
    "integrations.schedules.pipelines": ["PipelineFailed"],
    "integrations.schedules.planning": ["SchedulePlan", "plan_schedule"],
    "integrations.schedules.running": ["run_schedule"],
    "lake.config": ["LakeConfig", "Notice"],
    "lake.incidents": ["Hold", "Incident", "Switch"],
    "lake.lake": ["Lake"],
    "lake.mirrors": ["mirror"],
    "lake.results": ["BundleResult", "Outputs", "RunResult"],
    "notifiers.lineage": ["openlineage"],
    "notifiers.messages": ["slack", "webhook"],
    "notifiers.outcomes": ["NotificationFailed"],
    "publication.api": ["publish", "publish_bundle"],
    "publication.drafting": ["draft_contract"],
    "publication.dry_run": ["CheckReport", "check"],
    "releases.dbt_sources": ["dbt_sources"],
    "releases.diffing": ["Diff", "diff"],
    "releases.export": ["export"],
    "releases.locking": ["lock"],
    "releases.overview": ["get_run", "history", "list_assets"],
    "releases.pruning": ["PrunePlan", "prune"],
    "releases.reading": ["collect", "source_bundle", "source_release"],
    "releases.report.page": ["report"],
    "releases.source": ["Source"],
    "releases.switching": ["retire", "rollback", "rollback_bundle"],
    "releases.tagging": ["tag", "untag"],
    "releases.verifying": ["Verification", "verify"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}
__all__ = sorted(_HOMES)


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
