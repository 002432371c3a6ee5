"""The API reference. The source is read and not imported, so Airflow and Dagster aren't needed."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import griffe

Code = griffe.Expr | str | None  # a type or a value, as the source has it

# Every name of `dataraft_dbt`, by task, in the page's order.
TASKS = {
    "Publishing": """publish publish_bundle RunResult BundleResult Outputs Quality CheckResult
        Sample Provenance Hold""",
    "Running dbt": "build run_dbt load_build BuildResult",
    "Reading": """source_release source_bundle Source collect export Export tag untag lock Locked
        dbt_sources""",
    "Lakes and their settings": "Lake LakeConfig Retention Waiver Notice",
    "Contracts": """Contract Column Rule Rows Freshness Length Reference load_contract
        draft_contract draft_contracts convert_contract compare_contracts ContractDiff""",
    "Checking and comparing": """check CheckReport Refusal check_against Preview AssetPreview
        ProductionState diff Diff RowDiff""",
    "Finding out what happened": """list_assets AssetStatus history Step Listing get_run failures
        Failures report""",
    "Rolling back": "rollback rollback_bundle retire Switch Withdrawal",
    "Setting up": "adopt Adoption AdoptedTable doctor Diagnosis Promise",
    "Upkeep": """verify Verification Problem prune PrunePlan erase Erasure Erased compact Compaction
        mirror Synced restore Restored""",
    "Notifying": "slack webhook openlineage Notifier Incident",
    "Schedules and dbt Cloud": "run_schedule plan_schedule SchedulePlan DbtCloud CloudRun",
    "Writing an integration": "marked_assets MarkedAsset reporting_missed_releases",
    "Errors": """DataraftError PublicationBlocked PublicationRefused BuildFailed PipelineFailed
        ConfigError ContractError LakeError LakeBusy LakeMissing ReleaseNotFound ReleasePruned
        StaleRelease NotificationFailed CloudError CloudTimeout""",
}
# Each of these packages under `integrations` gets a section with all its public names.
INTEGRATIONS = {"Airflow": "airflow", "Cosmos": "cosmos", "Dagster": "dagster"}
# Members that only the library itself uses: of any class, or as `Class.member`.
INTERNAL = """HEADINGS SPARE by_asset caused_by cells facts is_incident of record template_fields
    BuildResult.last BuildResult.memo BuildResult.tests_on_copies DataraftPublishOperator.load_build
    Hold.gist Hold.is_mistyped Lake.engine Lake.handle Lake.in_namespace Lake.in_use Lake.is_callers
    Lake.is_closed Lake.ledger Lake.mirroring_once Lake.place Lake.remember Lake.require_open
    Lake.schema Lake.standing Lake.store Lake.sync Lake.turn Lake.write LakeConfig.layer
    LakeConfig.schema NotificationFailed.is_rejection Notifier.key Notifier.parts_of RunResult.lake
    Source.carried Source.conditions Source.fields Source.lake Source.stream Synced.require_whole
    Withdrawal.fact BuildResult.is_listed DataraftPublishOperator.expected_models
    DataraftPublishOperator.outlets KeepArtifacts.files_of
    DataraftPublishOperator.failure_of Waiver.days_left"""
# The page's introduction explains these type aliases. Any other is spelled out.
EXPLAINED = ("BuildLike", "ContractLike", "LakeLike", "Location", "StrPath")
WIDTH = 80  # a longer signature gets a line for each parameter


def api_blocks(source: Path) -> Iterator[str]:
    """Give the page's Markdown blocks: a section for each task, and one for each integration."""
    package = griffe.load("dataraft_dbt", search_paths=[source], allow_inspection=False)
    public = _public_names(package)
    listed = [name for names in TASKS.values() for name in names.split()]
    if odd := [name for name in {*public, *listed} if listed.count(name) != (name in public)]:
        raise SystemExit(
            f"TASKS in {__file__} must have each public name once. Mend {sorted(odd)}."
        )
    for title, names in TASKS.items():
        yield f"## {title}"
        for name in names.split():
            yield from _entry(name, public[name])
    for title, name in INTEGRATIONS.items():
        module = package["integrations"][name]
        yield f"## {title}"
        yield f"Import these from `{module.path}`. See [the guide](../guides/{name}.md)."
        for name, target in _public_names(module).items():
            yield from _entry(name, target)


def _public_names(module: griffe.Module) -> dict[str, griffe.Object]:
    """Give the names in a module's `__all__`, or else those that its stub imports."""
    stub = module.filepath.with_suffix(".pyi")
    names = re.findall(r"\b(\w+) as \1\b", stub.read_text()) if stub.exists() else module.exports
    return {
        name: module[name].final_target if module[name].is_alias else module[name] for name in names
    }


def _entry(name: str, target: griffe.Object) -> Iterator[str]:
    """Give the blocks of one function or class."""
    yield f"### {name}"
    if target.is_function:
        yield _signature(name, target)
        yield from _docstring(target)
        return
    members = {
        key: member
        for key, member in target.all_members.items()
        if not key.startswith("_") and {key, f"{name}.{key}"}.isdisjoint(INTERNAL.split())
    }
    if "__init__" in target.members:
        yield _signature(name, target["__init__"])
    if bases := [f"`{base}`" for base in _public_bases(target)]:
        yield f"A kind of {', '.join(bases)}."
    yield from _docstring(target)
    yield "\n".join(_field(target, member) for member in members.values() if member.is_attribute)
    for key, member in members.items():
        if member.is_function:
            yield f"#### {name}.{key}"
            yield _signature(key, member)
            yield from _docstring(member)


def _public_bases(cls: griffe.Class) -> Iterator[str]:
    """Name the bases that a caller can use, looking through those that the library keeps."""
    own = {base.name: base for base in cls.resolved_bases}
    for name in map(str, cls.bases):
        if name in own and name not in cls.package.members:
            yield from _public_bases(own[name])
        elif name != "Struct":
            yield name


def _signature(name: str, function: griffe.Function) -> str:
    """Give a function's signature as a block of code."""
    kinds, words = griffe.ParameterKind, []
    parameters = [one for one in function.parameters if one.name not in ("self", "cls")]
    for parameter in parameters:
        stars = {kinds.var_positional: "*", kinds.var_keyword: "**"}.get(parameter.kind, "")
        if parameter.kind is kinds.keyword_only and not any(w.startswith("*") for w in words):
            words.append("*")
        default = None if stars else parameter.default
        words.append(_declaration(stars + parameter.name, parameter.annotation, default))
    if positional := [p for p in parameters if p.kind is kinds.positional_only]:
        words.insert(len(positional), "/")
    result = "" if function.name == "__init__" else f" -> {_spelled(function.returns)}"
    text = f"{name}({', '.join(words)}){result}"
    if len(text) > WIDTH:
        text = "\n".join([f"{name}(", *(f"    {word}," for word in words), f"){result}"])
    return f"```python\n{text}\n```"


def _field(cls: griffe.Class, field: griffe.Attribute) -> str:
    """Give a field or a property as a list's item, with what a docstring says of it."""
    described = {
        item.name: item.description
        for owner in [*reversed(cls.mro()), cls]
        for section in _sections(owner)
        if section.kind is griffe.DocstringSectionKind.attributes
        for item in section.value
    }
    field = field.final_target if field.is_alias else field
    default = field.value if "class-attribute" in field.labels else None
    text = field.docstring.value if field.docstring else described.get(field.name, "")
    return _item(_declaration(field.name, field.annotation, default), text)


def _spelled(code: Code) -> str:
    """Spell a type or a value, with what the package's own constants and aliases stand for."""
    if isinstance(code, griffe.ExprCall):  # a default, in a wrapper such as msgspec's `field`
        first = code.arguments[0] if code.arguments else "..."
        if not isinstance(first, griffe.ExprKeyword):
            return _spelled(first)
        defaults = {"default": _spelled(first.value), "default_factory": f"{first.value}()"}
        return defaults.get(first.name, "")
    if isinstance(code, griffe.ExprName):
        with suppress(KeyError, griffe.AliasResolutionError):  # it is another package's name
            named = code.parent.modules_collection[code.canonical_path]
            if named.is_attribute and code.name not in EXPLAINED:
                return _spelled(named.value)
    elif isinstance(code, griffe.Expr) and not isinstance(code, griffe.ExprAttribute):
        return "".join(map(_spelled, code.iterate(flat=False)))
    return str(code or "")


def _declaration(name: str, annotation: Code, default: Code) -> str:
    """Spell `name: annotation = default`, without the parts that are missing."""
    typed = ": ".join(filter(None, [name, _spelled(annotation)]))
    return " = ".join(filter(None, [typed, _spelled(default)]))


def _docstring(target: griffe.Object) -> Iterator[str]:
    """Give a docstring's paragraphs and lists. Its `Attributes` are shown with the fields."""
    kinds = griffe.DocstringSectionKind
    for section in _sections(target):
        if section.kind is kinds.text:
            yield section.value
        elif section.kind is kinds.parameters:
            yield "\n".join(_item(item.name, item.description) for item in section.value)
        elif section.kind is kinds.raises:
            yield "It raises:"
            yield "\n".join(_item(item.annotation, item.description) for item in section.value)
        elif section.kind is kinds.returns:
            text = " ".join(item.description for item in section.value)
            yield f"It returns {text[0].lower()}{text[1:]}"
        elif section.kind is not kinds.attributes:
            raise SystemExit(f"{target.path} has a kind of section that {__file__} can't show.")


def _sections(target: griffe.Object) -> list[griffe.DocstringSection]:
    """Parse a docstring in Google's style."""
    return target.docstring.parse("google", warnings=False) if target.docstring else []


def _item(code: object, text: str) -> str:
    """Give a list's item: some code, and what is said of it."""
    return f"- `{code}`" + (f" — {' '.join(text.split())}" if text else "")
