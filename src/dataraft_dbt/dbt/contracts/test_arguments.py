"""The arguments of a generic test, which the manifest holds as written, before any Jinja ran."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn

from dataraft_dbt.dbt.artifacts.manifest import Manifest

if TYPE_CHECKING:
    from jinja2 import Environment

# dbt takes these for Jinja, though they have no braces.
_A_CALL = re.compile(r"\s*(env_var|ref|var|source|doc)\s*\(")
# YAML may have read it as a timestamp, which dbt's macro then spells otherwise than the manifest.
_A_MOMENT = re.compile(r"\d{4}-\d\d-\d\dT\d")
_HAS_JINJA = re.compile(r"\{[{%#]|[#%}]\}")
_ONE_EXPRESSION = re.compile(r"\{\{ ([^{}]*) \}\}")


class NeedsDbt(Exception):
    """Only dbt can say what a test's arguments come to, or what the test does with them."""


class Arguments:
    """Works out the values of arguments: plain ones, and those that a pure macro returns.

    A pure macro is one of the project's that reads only its arguments and the adapter's type.
    """

    def __init__(self, manifest: Manifest) -> None:
        self._manifest = manifest
        self._values: dict[str, object] = {}
        self._macros: dict[str, Callable[..., object]] = {}

    def value_of(self, written: Any) -> Any:
        """Give the value that dbt passes to the test's macro, or raise `NeedsDbt`."""
        if isinstance(written, list):
            return list(map(self.value_of, written))
        if not isinstance(written, str):
            return written
        if found := _ONE_EXPRESSION.fullmatch(written):
            if written not in self._values:
                self._values[written] = self._evaluate(found[1])
            value = self._values[written]
            # Versions of dbt differ in how they convert any other result.
            if isinstance(value, list) and all(type(item) in (str, int) for item in value):
                return value
        if _HAS_JINJA.search(written) or _A_CALL.match(written) or _A_MOMENT.match(written):
            raise NeedsDbt
        return written

    def _evaluate(self, expression: str) -> object:
        """Give a Jinja expression's value, or None if it isn't pure or fails."""
        try:
            names = self._names_for(f"{{{{ {expression} }}}}")
            return self._jinja.compile_expression(expression)(names)
        except Exception:  # a template can raise anything
            return None

    def _names_for(self, template: str) -> dict[str, object]:
        """Give a value to each name that a template uses, or raise `KeyError`."""
        from jinja2.meta import find_undeclared_variables
        from jinja2.nodes import Name

        adapter = self._manifest.adapter
        known: dict[str, object] = {
            "return": _return,
            "target": _Partly(type=adapter),
            "adapter": _Partly(type=lambda: adapter),
            **dict.fromkeys(("api", "exceptions", "modules"), _Partly()),
        }
        tree = self._jinja.parse(template)
        # A variable that is set only in a branch counts as undeclared too.
        own = {name.name for name in tree.find_all(Name) if name.ctx == "store"}
        used = find_undeclared_variables(tree) - own
        return {name: self._macro(name) or known[name] for name in used}

    def _macro(self, name: str) -> Callable[..., object] | None:
        """Give the project's macro of this name as a function, or None if it has none."""
        macro = self._manifest.macros.get(f"macro.{self._manifest.project_name}.{name}")
        if macro is None:
            return None

        def call(*arguments: object, **named: object) -> object:
            if name not in self._macros:
                template = self._jinja.from_string(macro.macro_sql)
                module = template.make_module(self._names_for(macro.macro_sql))
                self._macros[name] = getattr(module, name)
            try:
                return self._macros[name](*arguments, **named)
            except _Returned as returned:
                return returned.args[0]

        return call

    @cached_property
    def _jinja(self) -> Environment:
        """A sandbox with the extensions that dbt's has."""
        from jinja2 import StrictUndefined
        from jinja2.sandbox import SandboxedEnvironment

        extensions = ["jinja2.ext.do", "jinja2.ext.loopcontrols"]
        return SandboxedEnvironment(undefined=StrictUndefined, extensions=extensions)


class _Partly:
    """One of dbt's objects, of which only some attributes are known."""

    def __init__(self, **known: object) -> None:
        self.__dict__.update(known)

    def __getattr__(self, name: str) -> NoReturn:
        raise NeedsDbt  # an AttributeError would let `is defined` and `default` go on

    def __str__(self) -> NoReturn:
        raise NeedsDbt


class _Returned(Exception):
    """Carries the value of dbt's `return()` out of a macro."""


def _return(value: object) -> NoReturn:
    """End the running macro with a value."""
    raise _Returned(value)
