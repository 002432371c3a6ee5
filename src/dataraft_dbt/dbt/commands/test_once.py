"""`--test-once`: which tests dbt is to leave to us, and the `--exclude` that tells it so.

Only dbt can say what it would select, and asking it takes seconds. So the answer is kept in the
target folder until the project, its variables or the command change.
"""

from __future__ import annotations

import hashlib
import os
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import msgspec
from msgspec import Struct

from dataraft_dbt.dbt.artifacts.manifest import Manifest, Node
from dataraft_dbt.dbt.builds.invocation import Invocation
from dataraft_dbt.dbt.commands.selection import listed_in
from dataraft_dbt.dbt.contracts.known_tests import known_tests
from dataraft_dbt.dbt.gate.materializations import may_keep_rows
from dataraft_dbt.dbt.project.data_tests import only_warns, tested_by, thresholds
from dataraft_dbt.dbt.project.env_file import dbt_environ
from dataraft_dbt.dbt.project.flags import dbt_variable, read_flags, selection_in
from dataraft_dbt.dbt.project.folders import (
    PROFILES_FILE,
    PROJECT_FILE,
    find_target_path,
    project_flag,
)
from dataraft_dbt.dbt.project.hooks import changed_by_hooks
from dataraft_dbt.dbt.project.inputs import ALL_FOLDERS, code_of, digest_of_inputs
from dataraft_dbt.errors import BuildFailed, ConfigError, log

_FILE = "dataraft/test_once.json"
_COMPARES_WITH_A_RUN = re.compile(r"\b(state|result|source_status):")
_HAS_A_DEFAULT = re.compile(rb"""(?im)\bdefault["']?\s*:(?!\s*false\b)""")
_SELECTING_VARIABLES = re.compile(r"DBT_\w*(SELECT|EXCLUDE|RESOURCE_TYPE)\w*")
_WARNINGS_FAIL = re.compile(r"(?i)warn.error")


class _Division(Struct, frozen=True):
    """How the tests are divided between dbt and us.

    Attributes:
        exclusions: Selectors for the tests that are ours.
        unselected: The tests that dbt would not have run anyway.
        inputs: A digest of the files, variables and options that the division was made from.
        nodes: A digest of the nodes that dbt parsed from them.
    """

    exclusions: tuple[str, ...] = ()
    unselected: frozenset[str] = frozenset()
    inputs: str = ""
    nodes: str = ""


class DividedTests:
    """The tests of `dbt <words>`, of which `exclusions` takes ours away from dbt."""

    def __init__(
        self, words: Sequence[str], project: Path, environ: Mapping[str, str], executable: str
    ) -> None:
        self._words, self._project, self._executable = tuple(words), project, executable
        self._environ, self._is_remembered = environ, False
        self._division = self._find(may_remember=True)
        self.exclusions = self._division.exclusions

    def left_to_us(self, ran: Invocation) -> frozenset[str]:
        """Give the selected tests that a build with these exclusions has no result for."""
        # A project can depend on what no file or variable of ours shows, such as the date.
        if self._is_remembered and self._division.nodes != _digest_of_nodes(ran.manifest):
            self._division = self._find(may_remember=False)
        tests = {key for key, node in ran.manifest.nodes.items() if node.resource_type == "test"}
        return frozenset(tests - ran.results.keys() - self._division.unselected)

    def _find(self, *, may_remember: bool) -> _Division:
        """Divide the tests. If the project can't be read, dbt keeps all, and reports the fault."""
        words, project, executable = self._words, self._project, self._executable
        seen = dbt_environ(project, None, self._environ)
        flags, selection = read_flags(words, seen), selection_in(words)
        with suppress(BuildFailed, ConfigError, OSError):
            code = code_of(project, ALL_FOLDERS)
            if reason := _why_dbt_keeps_all(words, project, seen, code):
                log.warning("dbt runs all the tests itself, since %s.", reason)
                return _Division()
            profiles = project / (flags.profiles_dir or ".")
            settings = (code[project / PROJECT_FILE], (profiles / PROFILES_FILE).read_bytes())
            warnings_fail = bool(_WARNINGS_FAIL.search(repr([words, list(seen), settings])))
            variables = sorted(
                one for one in seen.items() if _SELECTING_VARIABLES.fullmatch(one[0])
            )
            parsing = digest_of_inputs(code, profiles, flags, seen)
            programs = (executable, version("dataraft-dbt"))
            inputs = _digest((parsing, selection, variables, warnings_fail, programs))
            file = find_target_path(project, flags.target_path, seen) / _FILE
            if may_remember and not _COMPARES_WITH_A_RUN.search(repr([selection, variables])):
                with suppress(OSError, msgspec.DecodeError):
                    kept = msgspec.json.decode(file.read_bytes(), type=_Division)
                    if kept.inputs == inputs:
                        self._is_remembered = True
                        return kept
            places = ("target", "profile", "profiles_dir", "target_path", "state", "vars")
            options = {f"--{key.replace('_', '-')}": getattr(flags, key) for key in places}
            manifest, selected = listed_in(
                project, options | selection, executable, self._environ, before_a_build=True
            )
            division = _divide(manifest, selected, warnings_fail, inputs)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(msgspec.json.encode(division))
            return division
        return _Division()


def _digest(value: object) -> str:
    """Hash plain data."""
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()


def _digest_of_nodes(manifest: Manifest) -> str:
    """Hash what a selector can ask of each node: its name, file, config and parents."""
    return _digest(
        {
            key: (node.fqn, node.original_file_path, node.config, sorted(node.depends_on.nodes))
            for key, node in manifest.nodes.items()
            if node.resource_type != "operation"
        }
    )


def _why_dbt_keeps_all(
    words: Sequence[str], project: Path, environ: Mapping[str, str], code: Mapping[Path, bytes]
) -> str | None:
    """Word why no test can be left out of this command, or give None."""
    selection = selection_in(words)
    is_narrowed = "--select" in selection or "--exclude" in selection
    has_a_default = _HAS_A_DEFAULT.search(code.get(project / "selectors.yml", b""))
    if (
        "--selector" in selection
        or dbt_variable("SELECTOR", environ)
        or (has_a_default and not is_narrowed)
    ):
        return "it can exclude nothing from a selector of selectors.yml"
    if dbt_variable("EXCLUDE", environ):
        return "our exclusions would replace those in its environment"
    is_asked = (dbt_variable("STORE_FAILURES", environ) or "false").lower() not in ("false", "0")
    if "--store-failures" in words or is_asked or project_flag(project, "store_failures"):
        return "it is to store their failures"
    return None


def _divide(manifest: Manifest, selected: set[str], warnings_fail: bool, inputs: str) -> _Division:
    """Take the selected tests that we can run in dbt's place."""
    tests = {key: node for key, node in manifest.nodes.items() if node.resource_type == "test"}
    compiler = known_tests(manifest)
    # Rows that these keep outlast a failure, so dbt must be able to skip them.
    keepers = [node.unique_id for node in manifest.relations if may_keep_rows(node)]
    guarded = frozenset().union(*(manifest.lineage(key) - {key} for key in keepers))
    changed_later = changed_by_hooks(manifest)  # we would test them only after that
    databases = Counter(node.database for node in manifest.relations).most_common(1)

    def is_ours(test: Node) -> bool:
        config, (warn_if, error_if) = test.config, thresholds(test)
        if config.get("store_failures") or config.get("store_failures_as") in ("table", "view"):
            return False
        if warnings_fail and (only_warns(test) or warn_if != error_if):
            return False
        if not changed_later.isdisjoint(test.depends_on.nodes):
            return False
        # dbt knows where to find a table that it doesn't build now, as under --defer.
        is_built = all(key in selected or key in manifest.sources for key in test.depends_on.nodes)
        if not (is_built and guarded.isdisjoint(tested_by(manifest, test.unique_id))):
            return False
        is_known = compiler.compile(test) is not None
        return is_known and [compiler.table_of(test).database] == [name for name, _ in databases]

    ours = {key: test for key, test in tests.items() if key in selected and is_ours(test)}
    others = [
        node
        for key, node in manifest.nodes.items()
        if key not in ours and (key in selected or key not in tests)
    ]
    exclusions, unselected = exclusions_for(ours.values(), others), tests.keys() - selected
    return _Division(exclusions, frozenset(unselected), inputs, _digest_of_nodes(manifest))


def exclusions_for(tests: Collection[Node], others: Sequence[Node]) -> tuple[str, ...]:
    """Give few selectors that match generic tests, and none of the other nodes.

    dbt tries each selector on every node, so one for each test would cost more than the tests.
    A test that no selector can tell from the others is left out.
    """
    mixed = {node.test_metadata.name for node in others if node.test_metadata}
    # dbt also matches a name without its package.
    taken = sorted(".".join(node.fqn[start:]) for node in others for start in (0, 1))
    found = set()
    for test in tests:
        if test.test_metadata and test.test_metadata.name not in mixed:
            found.add(f"test_name:{test.test_metadata.name}")
            continue
        name = ".".join(test.fqn)
        place = bisect_left(taken, name)
        neighbours = taken[max(place - 1, 0) : place + 1]
        shared = [len(os.path.commonprefix([name, other])) for other in neighbours]  # noqa: RUF071
        length = max([*shared, name.rfind(".") + 1]) + 1
        if name not in neighbours and re.fullmatch(r"[\w.-]+", name[:length]):
            is_whole = length > len(name)  # brackets make dbt match the whole name
            found.add(f"fqn:{name[:-1]}[{name[-1]}]" if is_whole else f"fqn:{name[:length]}*")
    return tuple(f"{selector},test_type:generic" for selector in sorted(found))
