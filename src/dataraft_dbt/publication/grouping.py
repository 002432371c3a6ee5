"""Which of a request's models go together, and which of those groups dbt's results let through."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from dataraft_dbt.contracts.combining import parts_of
from dataraft_dbt.contracts.model import Contract
from dataraft_dbt.dbt.artifacts import BuildResult
from dataraft_dbt.dbt.gate import admit_build, admit_node
from dataraft_dbt.dbt.nodes import tests_of
from dataraft_dbt.errors import ContractError, DataraftError, PublicationRefused
from dataraft_dbt.lake.config import LakeConfig
from dataraft_dbt.lake.incidents import Hold
from dataraft_dbt.publication.defining import Defined, Model, define, require_whole_bundles
from dataraft_dbt.publication.holding import contract_if_any, holds_for
from dataraft_dbt.publication.request import Request

_MOST_CAUSES = 30


def sort_out(
    build: BuildResult, models: Sequence[Model], config: LakeConfig, request: Request
) -> tuple[list[list[Defined]], list[Hold]]:
    """The groups to check, and the assets that are held. An unsplit request is one or refused."""
    if not request.partial:
        admit_build(build, [model.node for model in models])
    defined: dict[str, Defined] = {}
    faults: dict[str, DataraftError] = {}
    for model in models:
        try:
            admit_node(build, model.node)
            defined[model.asset] = define(build, model, config)
        except DataraftError as fault:
            faults[model.asset] = fault

    groups, held = [], []
    is_one = request.bundle_name or not request.is_split
    for group in [models] if is_one else _groups(build, models, defined, config):
        try:
            _raise_all([faults[model.asset] for model in group if model.asset in faults])
            require_whole_bundles(build.manifest, group)
            groups.append([defined[model.asset] for model in group])
        except DataraftError as fault:
            if not request.is_split:
                raise
            held += holds_for(build, group, config, fault, faults)
    return groups, held


def _raise_all(faults: Sequence[DataraftError]) -> None:
    """One error that names every cause, so that one round of fixes is enough."""
    faults = sorted(faults, key=lambda fault: not isinstance(fault, PublicationRefused))
    causes = list(dict.fromkeys(map(str, faults)))
    if len(causes) > 1:
        more = [f"And {len(causes) - _MOST_CAUSES:,} more."] if len(causes) > _MOST_CAUSES else []
        message = "\n  ".join(
            [f"{len(faults):,} models can't be published:", *causes[:_MOST_CAUSES], *more]
        )
        first = faults[0]
        is_refusal = isinstance(first, PublicationRefused)
        first.args = (first.args[0], message) if is_refusal else (message, *first.args[1:])
    if faults:
        raise faults[0]


def _groups(
    build: BuildResult, models: Sequence[Model], defined: Mapping[str, Defined], config: LakeConfig
) -> list[list[Model]]:
    """The members of a named bundle go together, and so does an asset with those that it reads."""
    by_name = {name: m.asset for m in models for name in (m.asset.lower(), m.node.unique_id)}
    together = {model.asset: [model.asset] for model in models}
    first_of_bundle: dict[str, str] = {}
    for model in models:
        known = defined.get(model.asset)
        contract = known.contract if known else contract_if_any(build, model, config)
        others = [by_name.get(name.lower()) for name in _assets_read(contract)]
        if model.is_checked_as_in_dbt:
            tests = tests_of(build.manifest, model.node)
            others += [by_name.get(key) for test in tests for key in test.depends_on.nodes]
        if model.marking.bundle:
            others.append(first_of_bundle.setdefault(model.marking.bundle, model.asset))
        for other in filter(None, others):
            smaller, larger = sorted([together[model.asset], together[other]], key=len)
            if smaller is not larger:
                larger += smaller
                together |= dict.fromkeys(smaller, larger)
    groups: dict[int, list[Model]] = {}
    for model in models:
        groups.setdefault(id(together[model.asset]), []).append(model)
    return list(groups.values())


def _assets_read(contract: Contract | None) -> Iterator[str]:
    for part in parts_of(contract) if contract else ():
        yield from (c.references.partition(".")[0] for c in part.columns.values() if c.references)
        for rule in part.rules:
            yield from [rule.references.asset] if rule.references else []
            if "asset(" in (sql := rule.check or rule.query or rule.measure or ""):
                from dataraft_dbt.contracts.rule_sql import SHAPES, parse_rule

                with suppress(ContractError):  # the check then can't run, and says why
                    yield from parse_rule(sql, part.dialect, SHAPES[rule.kind]).tables.values()
