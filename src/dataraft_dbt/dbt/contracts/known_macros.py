"""Whether a generic test's macro is one whose meaning we know, and nothing overrides it."""

from __future__ import annotations

import hashlib
from collections import defaultdict

from dataraft_dbt.dbt.artifacts.manifest import Macro, Manifest, Node

# What dbt wraps each test in. An adapter's own version of these means the same as dbt's.
_AROUND_EVERY_TEST = (
    "ref", "source", "get_where_subquery", "get_limit_subquery_sql", "get_test_sql", "length",
)  # fmt: skip
# Adapters' versions of dbt's tests that give the very same rows, by package and name.
_AS_DBTS_OWN = {("dbt_bigquery", "bigquery__test_unique")}
_EXPRESSION = ("expression_is_true", "truth_expression")
# The other macros of its package that a test calls.
_HELPERS = {
    "expect_column_to_exist": ("_get_column_list",),
    "expect_column_values_to_be_of_type": ("test_expect_column_values_to_be_in_type_list",),
    "expect_column_value_lengths_to_be_between": ("expression_between", *_EXPRESSION),
    "expect_column_values_to_be_between": ("expression_between", *_EXPRESSION),
    "expect_column_values_to_not_be_null": _EXPRESSION,
    "expect_compound_columns_to_be_unique": ("ignore_row_if_expression",),
}
# Each test's `macro_digest` in dbt-utils 1.0.0 to 1.4.1, and dbt-expectations 0.9.0 to 0.10.9.
# Add another only once tests/conformance/test_known_tests.py passes with that version.
DIGESTS: dict[str, tuple[str, ...]] = {
    "dbt_utils.accepted_range": ("6d49e9c4ebbe",),
    "dbt_utils.at_least_one": ("5febf19fbd06", "29b1b0ac155d", "d38ee9c76ca7"),
    "dbt_utils.expression_is_true": ("f789d3169fc5",),
    "dbt_utils.not_constant": ("de603c610612",),
    "dbt_utils.not_empty_string": ("47099e4c93de",),
    "dbt_utils.relationships_where": ("f1f66248c2e9",),
    "dbt_utils.unique_combination_of_columns": ("585ae0672c56", "6e8c8c351a30"),
    "dbt_expectations.expect_column_to_exist": ("30462f5319f1",),
    "dbt_expectations.expect_column_value_lengths_to_be_between": ("8e0a5b27275d",),
    "dbt_expectations.expect_column_values_to_be_between": ("80667b365727",),
    "dbt_expectations.expect_column_values_to_be_in_type_list": ("2e502bc15b9b",),
    "dbt_expectations.expect_column_values_to_be_of_type": ("39a890dd1605",),
    "dbt_expectations.expect_column_values_to_not_be_null": ("f8ee2a73887f",),
    "dbt_expectations.expect_compound_columns_to_be_unique": ("29740df62b9d",),
}


class KnownMacros:
    """Answers, for one manifest, which generic tests run the macros that we know."""

    def __init__(self, manifest: Manifest) -> None:
        self._manifest, self._answers = manifest, dict[tuple[str, str], bool]()
        self._named: dict[str, list[Macro]] = defaultdict(list)
        for macro in manifest.macros.values():
            self._named[macro.name].append(macro)
        self._is_wrapped_as_usual = not self._wrapping_is_overridden()

    def name_of(self, test: Node) -> str | None:
        """Give `package.name` of a test whose macros we know, such as `dbt.unique`, or None."""
        if not (test.test_metadata and self._is_wrapped_as_usual):
            return None
        key = package, name = test.test_metadata.namespace or "dbt", test.test_metadata.name
        if key not in self._answers:
            self._answers[key] = self._is_known(package, name)
        return f"{package}.{name}" if self._answers[key] else None

    def macro_digest(self, package: str, name: str) -> str:
        """Hash the words of a package's test, and of the macros of that package which it calls."""
        names = [prefix + one for one in _macros_of(name) for prefix in ("", "default__")]
        found = (self._manifest.macros.get(f"macro.{package}.{one}") for one in names)
        words = [word for macro in found if macro for word in macro.macro_sql.split()]
        return hashlib.sha256(" ".join(words).encode()).hexdigest()[:12]

    def _is_known(self, package: str, name: str) -> bool:
        """Say whether a test's macros have the text that we know, and dispatch picks no other."""
        for one in _macros_of(name):
            own = [m for kind in self._manifest.adapters for m in self._named[f"{kind}__{one}"]]
            if any((macro.package_name, macro.name) not in _AS_DBTS_OWN for macro in own):
                return False
            # A name without a package is looked up in the project first.
            rivals = self._named[f"default__{one}"] + (self._named[one] if package == "dbt" else [])
            if any(macro.package_name != package for macro in rivals):
                return False
        if package == "dbt":
            return True
        return self.macro_digest(package, name) in DIGESTS.get(f"{package}.{name}", ())

    def _wrapping_is_overridden(self) -> bool:
        """Say whether the project or a package changes what any test reads, or how it is judged."""
        adapters, project = self._manifest.adapters, self._manifest.project_name
        prefixes = ["", *(f"{kind}__" for kind in ("default", *adapters))]
        names = [prefix + name for name in _AROUND_EVERY_TEST for prefix in prefixes]
        packages = {macro.package_name for name in names for macro in self._named[name]}
        # A package's materialization counts only if the project takes it over.
        materializations = [f"materialization_test_{kind}" for kind in ("default", *adapters)]
        has_its_own = any(
            f"macro.{project}.{name}" in self._manifest.macros for name in materializations
        )
        return has_its_own or not packages <= {"dbt", *(f"dbt_{adapter}" for adapter in adapters)}


def _macros_of(test: str) -> tuple[str, ...]:
    """Name a test's own macro and its helpers, without the prefixes of dispatch."""
    return (f"test_{test}", *_HELPERS.get(test, ()))
