from .adoption.api import adopt as adopt
from .adoption.plan import AdoptedTable as AdoptedTable, Adoption as Adoption
from .changes.check_against import check_against as check_against
from .changes.preview import (
    AssetPreview as AssetPreview,
    Preview as Preview,
    ProductionState as ProductionState,
)
from .changes.release_diff import Diff as Diff, diff as diff
from .checks.evidence import CheckResult as CheckResult, Quality as Quality, Sample as Sample
from .contracts.compatibility import (
    ContractDiff as ContractDiff,
    compare_contracts as compare_contracts,
)
from .contracts.loader import convert_contract as convert_contract, load_contract as load_contract
from .contracts.model import (
    Column as Column,
    Contract as Contract,
    Freshness as Freshness,
    Length as Length,
    Reference as Reference,
    Rows as Rows,
    Rule as Rule,
)
from .dbt.builds.build_result import BuildResult as BuildResult, load_build as load_build
from .dbt.builds.provenance import Provenance as Provenance
from .dbt.cloud.client import DbtCloud as DbtCloud
from .dbt.cloud.runs import CloudRun as CloudRun
from .diagnosis.doctor import Diagnosis as Diagnosis, Promise as Promise, doctor as doctor
from .display import Listing as Listing
from .errors import (
    BuildFailed as BuildFailed,
    CloudError as CloudError,
    CloudTimeout as CloudTimeout,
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
from .integrations.schedules.pipelines import PipelineFailed as PipelineFailed
from .integrations.schedules.plan import (
    SchedulePlan as SchedulePlan,
    plan_schedule as plan_schedule,
)
from .integrations.schedules.runner import run_schedule as run_schedule
from .lake.lake import Lake as Lake
from .lake.locate import LakeConfig as LakeConfig
from .lake.results import (
    BundleResult as BundleResult,
    Incident as Incident,
    Outputs as Outputs,
    RunResult as RunResult,
)
from .lake.settings import Notice as Notice, Retention as Retention, Waiver as Waiver
from .ledger.incidents import Hold as Hold, Switch as Switch
from .ledger.withdrawals import Withdrawal as Withdrawal
from .mirrors.sync import Synced as Synced
from .notifiers.lineage import openlineage as openlineage
from .notifiers.messages import slack as slack, webhook as webhook
from .notifiers.outcomes import NotificationFailed as NotificationFailed, Notifier as Notifier
from .publication.api import (
    publish as publish,
    publish_bundle as publish_bundle,
    reporting_missed_releases as reporting_missed_releases,
)
from .publication.check import CheckReport as CheckReport, check as check
from .publication.contract_draft import (
    draft_contract as draft_contract,
    draft_contracts as draft_contracts,
)
from .publication.dbt_runs import build as build, run_dbt as run_dbt
from .publication.failing_rows import Failures as Failures, failures as failures
from .publication.marked_assets import MarkedAsset as MarkedAsset, marked_assets as marked_assets
from .publication.refusals.preflight import Refusal as Refusal
from .releases.asset_list import AssetStatus as AssetStatus, list_assets as list_assets
from .releases.dbt_sources import dbt_sources as dbt_sources
from .releases.erasure import (
    Compaction as Compaction,
    Erased as Erased,
    Erasure as Erasure,
    compact as compact,
    erase as erase,
)
from .releases.export import Export as Export, export as export
from .releases.history import Step as Step, get_run as get_run, history as history
from .releases.lock_file import Locked as Locked, lock as lock
from .releases.mirror import mirror as mirror
from .releases.prune import PrunePlan as PrunePlan, prune as prune
from .releases.read import (
    collect as collect,
    source_bundle as source_bundle,
    source_release as source_release,
)
from .releases.report.page import report as report
from .releases.restore import Restored as Restored, restore as restore
from .releases.rollback import (
    retire as retire,
    rollback as rollback,
    rollback_bundle as rollback_bundle,
)
from .releases.row_diff import RowDiff as RowDiff
from .releases.source import Source as Source
from .releases.tags import tag as tag, untag as untag
from .releases.verify import Problem as Problem, Verification as Verification, verify as verify
