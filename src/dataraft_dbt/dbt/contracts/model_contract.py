"""`contract="dbt"`: a model's declared types, constraints and data tests, as a contract."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from msgspec.structs import replace

from dataraft_dbt.contracts.model import Column, Contract, DbtTest, Rows, Rule
from dataraft_dbt.contracts.sensitivity import says_sensitive
from dataraft_dbt.dbt.artifacts.macros import jinja_words
from dataraft_dbt.dbt.artifacts.manifest import Constraint, Manifest, Node
from dataraft_dbt.dbt.contracts.known_tests import known_tests
from dataraft_dbt.dbt.project.data_tests import only_warns, thresholds
from dataraft_dbt.dbt.project.env_file import major_minor
from dataraft_dbt.dbt.project.folders import project_flag
from dataraft_dbt.dbt.project.nodes import (
    declared_constraints,
    label_tests,
    owner,
    relation_of,
    stored_name,
    tests_of,
)
from dataraft_dbt.engines.lookup import dialect_of
from dataraft_dbt.engines.relations import Relation
from dataraft_dbt.errors import ContractError
from dataraft_dbt.sql.dialect import Dialect
from dataraft_dbt.sql.text import PORTABLE, folded, plain_name
from dataraft_dbt.sql.types import declared_types

_GENERIC = ("not_null", "unique", "accepted_values", "relationships")


def dbt_contract(
    manifest: Manifest,
    node: Node,
    statuses: Mapping[str, str] | None = None,
    project: Path | None = None,
) -> Contract:
    """Make a contract from what dbt declares of a model.

    dbt's defaults hold: NULLs and empty tables pass. Unless the model's contract is enforced,
    undeclared columns pass too, and types and constraints only warn.

    `statuses` are the tests' outcomes in the build, if any.
    """
    constraints = list(declared_constraints(node))
    required = {
        folded(name)
        for constraint, names in constraints
        if constraint.type in ("not_null", "primary_key")
        for name in names
    }
    key = next((names for constraint, names in constraints if constraint.type == "primary_key"), ())
    columns, rules = {}, []
    for name, column in node.columns.items():
        kind, is_known = declared_type(column.data_type, manifest.adapter)
        if kind and node.contract.enforced:
            is_view = node.config.get("materialized") in ("view", "materialized_view")
            kind = dialect_of(manifest.adapter).enforced_type(kind, is_view=is_view)
        is_promised = node.contract.enforced or bool(kind) or folded(plain_name(name)) in required
        columns[plain_name(name)] = Column(
            type=kind,
            nullable=folded(plain_name(name)) not in required,
            required=is_promised,
            sensitive=bool(says_sensitive(column.meta)),
        )
        if not is_known:
            note = _only_ddl(node, f"only the database knows the type {column.data_type!r}")
            rules.append(Rule(name=f"{plain_name(name)}.type", note=note))
    for name in required - set(map(folded, columns)):
        columns[name] = Column()
    rules += _constraint_rules(manifest, node, constraints)
    declared = {f"{name}.{kind}" for name in columns for kind in ("exists", "type", "not_null")}
    declared |= {"key", *(rule.name for rule in rules)}
    own = tests_of(manifest, node)
    # The gate needs only those; `dbt test` also runs singular tests that read unrelated models.
    own_ids = {test.unique_id for test in own}
    others = [
        t for t in manifest.tests_by_node.get(node.unique_id, []) if t.unique_id not in own_ids
    ]
    tests = label_tests([*own, *sorted(others, key=lambda t: t.unique_id)])
    for label, test in tests.items():
        # SQL from before the model was last built can hold that day's dates and figures.
        is_fresh = test.compiled_code and (statuses is None or test.unique_id in statuses)
        if test.unique_id in own_ids or is_fresh:
            at_build = (statuses or {}).get(test.unique_id)
            rules.append(rule_of_test(manifest, relation_of(node), label, test, at_build, project))
        else:
            rules.append(Rule(name=label, note="it also reads models that this build left out"))
    return Contract(
        version=None if node.version is None else str(node.version),
        owner=owner(manifest, node),
        dialect=manifest.adapter or PORTABLE,
        columns=columns,
        key=key,
        extra_columns="forbid" if node.contract.enforced else "allow",
        rows=Rows(min=0),
        rules=rules,
        _advisory=frozenset(() if node.contract.enforced else declared - tests.keys()),
    )


def declared_type(text: str | None, adapter: str) -> tuple[str | None, bool]:
    """Give dbt's `data_type` as a contract spells it, and whether a contract can express it."""
    if not text:
        return None, True
    # In dbt `integer` is the SQL type; as a list's item it is parsed as one, not as a family.
    text = re.sub(r"(?i)\s+array\s*(\[\d*\])?\s*$", lambda found: found[1] or "[]", text)
    text = dialect_of(adapter).common_type(text)
    try:
        (as_list,) = declared_types(f"{text}[]", adapter)
    except (ContractError, ValueError):
        return None, False
    kind = as_list.members[0][1]
    is_unbounded = kind.name in ("varchar", "char") and not dialect_of(adapter).has_text_lengths
    return "varchar" if is_unbounded else str(kind), True


def _only_ddl(node: Node, why: str) -> str:
    """Word the note for a constraint that we can't check, and say whether dbt did."""
    said = "dbt enforced the model's contract" if node.contract.enforced else "dbt doesn't check it"
    return f"{why}; {said}"


def _constraint_rules(
    manifest: Manifest, node: Node, constraints: list[tuple[Constraint, tuple[str, ...]]]
) -> Iterator[Rule]:
    """Yield a rule for each constraint that is no key of a column, such as `check`."""
    quote = dialect_of(manifest.adapter).quote
    this = quote(*_relation(node))
    for number, (constraint, names) in enumerate(constraints, 1):
        name = f"{constraint.name or constraint.type} constraint {number}"
        if constraint.type == "unique" and names:
            yield Rule(name=name, unique=names)
        elif constraint.type == "check" and constraint.expression:
            sql = f"select * from {this} where not (\n{constraint.expression}\n)"
            yield _sql_rule(name, DbtTest(sql=sql, tested=_relation(node)))
        elif constraint.type == "foreign_key" and (target := _foreign_key(manifest, constraint)):
            columns = [quote("child", _as_created(node, column)) for column in names]
            ours, present = ", ".join(columns), " is not null and ".join(columns)
            sql = (
                f"select {ours} from {this} as {quote('child')} where {present} is not null "
                f"and not exists (select 1 from {target[0]} as {quote('parent')} "
                f"where ({target[1]}) = ({ours}))"
            )
            # The parent's database and schema change with the target.
            parent = stored_name(target[0].rpartition(".")[2])
            written = repr([names, parent, target[1]])
            yield _sql_rule(name, DbtTest(sql=sql, tested=_relation(node)), written=written)
        elif constraint.type not in ("not_null", "primary_key") or not names:
            yield Rule(name=name, note=_only_ddl(node, "the constraint can't be put as a query"))


def _as_created(node: Node, name: str) -> str:
    """Give a column's stored name. dbt quotes it only if told to, or if it is written in quotes."""
    column = node.columns.get(name)
    return name if column is None or column.quote else stored_name(name, node.adapter)


def _foreign_key(manifest: Manifest, constraint: Constraint) -> tuple[str, str] | None:
    """Give a foreign key's parent table and columns as SQL, or None if they can't be read."""
    table, columns = constraint.to, constraint.to_columns
    if found := re.fullmatch(r"\s*(.+?)\s*\(([^()]+)\)\s*", constraint.expression or ""):
        table, columns = table or found[1], columns or tuple(found[2].split(","))
    if reference := re.search(r"""ref\(.*?['"]([^'"]+)['"]\s*\)""", table or ""):
        named = manifest.relations_by_name.get(reference[1], [])
        table = named[0].relation_name if len(named) == 1 else None
    if not table or not columns or "(" in table or "{" in table:
        return None
    quote = dialect_of(manifest.adapter).quote
    names = (stored_name(column.strip(), manifest.adapter) for column in columns)
    return table, ", ".join(quote("parent", name) for name in names)


def rule_of_test(
    manifest: Manifest,
    table: Relation,
    label: str,
    test: Node,
    at_build: str | None = None,
    project: Path | None = None,
) -> Rule:
    """Make a rule that runs a dbt test on a table: dbt's compiled SQL, or else our own."""
    config, known = test.config, known_tests(manifest).compile(test)
    if not (test.compiled_code or known):
        return Rule(name=label, unsupported="dbt has not compiled this test; `dbt compile` does")
    words = set() if known else _jinja_words(manifest, test)
    queries = not words.isdisjoint(("run_query", "load_result"))
    warn_if, error_if = thresholds(test)
    code = DbtTest(
        sql=test.compiled_code or (known.sql if known else ""),
        tested=(table.database, table.schema, table.name),
        fail_calc=config.get("fail_calc") or "count(*)",
        warn_if=warn_if,
        error_if=error_if,
        limit=config.get("limit"),
        at_build=at_build,
        unrepeatable="it queried the database while it was compiled" if queries else "",
        lists_columns="get_columns_in_relation" in words,
        has_header=bool(config.get("sql_header")) and _runs_headers(manifest, project),
        known=known,
        generic=_as_generic(test),
    )
    # Compiled SQL changes with the target, so the test is known by what was written.
    written = [test.raw_code, test.test_metadata, config.get("where")]
    written += [code.fail_calc, code.warn_if, code.error_if, code.limit]
    rule = _sql_rule(label, code, only_warns(test), repr(written))
    forbids_null = is_plain(test) and test.test_metadata and test.test_metadata.name == "not_null"
    return replace(rule, not_null=plain_name(test.column_name or "")) if forbids_null else rule


def _as_generic(test: Node) -> tuple[str, str, str] | None:
    """Give the name, column and `where` of a test that is named like one of dbt's own four."""
    generic = test.test_metadata
    if generic and not generic.namespace and generic.name in _GENERIC and test.column_name:
        return generic.name, test.column_name, test.config.get("where") or "true"
    return None


def _runs_headers(manifest: Manifest, project: Path | None) -> bool:
    """Say whether this project's dbt runs a test's `sql_header`. Only dbt 1.12 and later 1.x do."""
    if not project or not (1, 12) <= major_minor(manifest.dbt_version) < (2,):
        return False
    return project_flag(project, "require_sql_header_in_test_configs")


def _jinja_words(manifest: Manifest, test: Node) -> set[str]:
    """Collect the words in the Jinja of a test and of the macros that it calls, but not dbt's.

    dbt adds its materialization's macros to `depends_on`, so only those that the test names count.
    """
    words = set(jinja_words(test.raw_code or ""))
    named = [key for key in test.depends_on.macros if key.rpartition(".")[2] in words]
    for macro in manifest.macros_from(named):
        words.update(jinja_words(macro.macro_sql))
    return words


def is_plain(test: Node) -> bool:
    """Say whether a test is one of dbt's own generic ones, unfiltered and with no tolerance."""
    is_built_in = test.test_metadata is not None and not test.test_metadata.namespace
    return is_built_in and thresholds(test) == ("!= 0", "!= 0") and not test.config.get("where")


def _sql_rule(name: str, code: DbtTest, warns: bool = False, written: str | None = None) -> Rule:
    """Make the rule for a test's SQL, with a digest of the SQL that is equal on all targets."""
    # dbt's SQL can hold rendered secrets, so only a digest of it is stored.
    text = written or code.sql.replace(Dialect().quote(*code.tested), "")
    digest = hashlib.sha256(text.replace("\\r\\n", "\\n").encode()).hexdigest()[:16]
    return Rule(name=name, dbt_test=digest, severity="warn" if warns else "error", _code=code)


def _relation(node: Node) -> tuple[str | None, str, str]:
    """Give the database, schema and name of a node's table."""
    built = relation_of(node)
    return built.database, built.schema, built.name
