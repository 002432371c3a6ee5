"""The macros that a node uses, found in its text.

A node's `depends_on.macros` won't do: dbt adds to it as macros run, so it differs between a first
and an incremental build of the same code.
"""

from __future__ import annotations

import re
from collections import defaultdict

from dataraft_dbt.dbt.artifacts.graph import reachable
from dataraft_dbt.dbt.artifacts.manifest import Manifest, Node


def _jinja_pattern() -> re.Pattern[str]:
    """Build the pattern that matches Jinja's comments, and captures its tags."""
    plain = r"""[^{}'"]|'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
    inside = f"(?:{plain})*"
    for _ in range(4):  # dictionaries within dictionaries
        inside = rf"(?:{plain}|\{{{inside}\}})*"
    # Where a block has no end that we can find, take the rest: too many macros beats too few.
    return re.compile(rf"\{{#.*?#\}}|(\{{[{{%]{inside}\}}|\{{[{{%#].*)", re.DOTALL)


_JINJA = _jinja_pattern()
_WORD = re.compile(r"\w+")


def jinja_words(code: str) -> list[str]:
    """List each word in the Jinja tags of some code, including strings but not comments."""
    return _WORD.findall(" ".join(_JINJA.findall(code)))


class MacroIndex:
    """Finds which macros of the project and its packages a node uses.

    dbt's own macros are left out, because dbt's version stands for them.
    """

    def __init__(self, manifest: Manifest) -> None:
        builtin = ("dbt", *(f"dbt_{adapter}" for adapter in manifest.adapters))
        self._macros = {k: m for k, m in manifest.macros.items() if m.package_name not in builtin}
        self._adapter, self._all, self._packages = manifest.adapter, manifest.macros, builtin
        self._built_in: dict[str, list[str]] = {}
        self._reached: dict[str, frozenset[str]] = {}
        self._calls: dict[str, set[str]] = {}
        named = defaultdict(list)
        for unique_id, macro in self._macros.items():
            named[macro.name].append(unique_id)
        # `dateadd` also means the variant that dispatch picks, even if dbt defines `dateadd`.
        variants = {
            name.removeprefix(prefix): ids
            for prefix in (f"{kind}__" for kind in ("default", *manifest.adapters))
            for name, ids in named.items()
            if name.startswith(prefix)
        }
        self._by_word = {w: named.get(w, []) + variants.get(w, []) for w in {*named, *variants}}

    def used_by(self, node: Node) -> frozenset[str]:
        """Give the ids of the macros that a node's code, hooks and materialization can reach."""
        if not self._macros:
            return frozenset()
        config = node.config
        words = jinja_words(node.raw_code or "")
        for sql in node.sql_under("pre-hook", "post-hook", "sql_header"):
            words += jinja_words(sql)
        materialization = f"materialization_{config.get('materialized')}"
        for name in (f"{materialization}_{self._adapter}", f"{materialization}_default"):
            words += self._behind(name)
        # dbt finds these by a name that it puts together.
        words.append(f"get_incremental_{config.get('incremental_strategy')}_sql".replace("+", "_"))
        words.append(f"snapshot_{config.get('strategy')}_strategy")
        reached = [self._reach(unique_id) for unique_id in self._named(words)]
        return reached[0] if len(reached) == 1 else frozenset().union(*reached)

    def _behind(self, materialization: str) -> list[str]:
        """List the names of a materialization and of the macros that dbt's own version calls.

        A project can override any of them.
        """
        if materialization not in self._built_in:
            found = reachable(
                (f"macro.{package}.{materialization}" for package in self._packages),
                lambda key: self._all[key].depends_on.macros if key in self._all else (),
            )
            names = {key.rpartition(".")[2] for key in found}
            self._built_in[materialization] = list(names & self._by_word.keys())
        return self._built_in[materialization]

    def _named(self, words: list[str]) -> set[str]:
        """Give the ids of the macros that these words may name."""
        return {key for word in self._by_word.keys() & words for key in self._by_word[word]}

    def _reach(self, start: str) -> frozenset[str]:
        """Give the ids of a macro and of all that it calls, directly or not."""
        if start not in self._reached:
            self._reached[start] = frozenset(reachable([start], self._called_by))
        return self._reached[start]

    def _called_by(self, unique_id: str) -> set[str]:
        """Give the ids of the macros that one macro names or depends on."""
        if unique_id not in self._calls:
            macro = self._macros[unique_id]
            declared = self._macros.keys() & macro.depends_on.macros
            self._calls[unique_id] = self._named(jinja_words(macro.macro_sql)) | declared
        return self._calls[unique_id]
