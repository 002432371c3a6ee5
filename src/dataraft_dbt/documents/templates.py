"""The Jinja that dbt allows in its YAML files: `env_var()` and the `as_*` filters."""

from __future__ import annotations

import ast
import json
import os
from collections.abc import Mapping
from typing import Any

from dataraft_dbt.documents.yaml_text import Document, Location
from dataraft_dbt.errors import DataraftError


def render(
    document: Document,
    data: Any,
    at: Location = (),
    variables: Mapping[str, Any] | None = None,
    environ: Mapping[str, str] | None = None,
) -> Any:
    """Render each string in `data`, which is found at `at`, in a sandbox.

    `variables` are further names for templates to use. A string that is one `{{ expression }}`
    takes the expression's type. Errors never quote a value, since it may be a secret.
    """
    if isinstance(data, dict):
        return {k: render(document, v, (*at, k), variables, environ) for k, v in data.items()}
    if isinstance(data, list):
        return [render(document, v, (*at, i), variables, environ) for i, v in enumerate(data)]
    if not isinstance(data, str) or ("{{" not in data and "{%" not in data):
        return data

    def env_var(var: str, default: Any = None) -> Any:
        value = (os.environ if environ is None else environ).get(var, default)
        if value is None:
            raise DataraftError(f"the environment variable {var} is not set. Set it.")
        return value

    try:
        return _evaluate(data, {"env_var": env_var, "fromjson": json.loads, **(variables or {})})
    except DataraftError as error:
        raise document.error(at, str(error)) from None
    except Exception as error:  # a template can raise anything
        if "password" in at:
            return data  # as in dbt: a password may only look like Jinja
        advice = "Check its syntax, and the names and filters that it uses."
        problem = f"can't render this Jinja ({type(error).__name__}). {advice}"
        raise document.error(at, problem) from None


def _evaluate(template: str, names: dict[str, Any]) -> Any:
    """Render one template. One that only prints a value gives that value, and not its text."""
    from jinja2 import StrictUndefined
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    printed = []

    def remember(value: Any) -> Any:
        printed.append(value)
        return value

    jinja = ImmutableSandboxedEnvironment(undefined=StrictUndefined, finalize=remember)
    jinja.filters.update(as_text=str, as_native=_native, as_bool=_boolean, as_number=_number)
    text = jinja.from_string(template).render(names)
    return printed[0] if len(printed) == 1 and str(printed[0]) == text else text


def _native(value: Any) -> Any:
    """Apply dbt's filter `as_native`."""
    try:
        return ast.literal_eval(str(value))
    except (ValueError, SyntaxError):
        return value


def _boolean(value: Any) -> bool:
    """Apply dbt's filter `as_bool`."""
    if str(value).lower() not in ("true", "false"):
        raise DataraftError("the value given to as_bool is neither True nor False. Correct it.")
    return str(value).lower() == "true"


def _number(value: Any) -> Any:
    """Apply dbt's filter `as_number`."""
    if type(number := _native(value)) not in (int, float):
        raise DataraftError("the value given to as_number is not a number. Correct it.")
    return number
