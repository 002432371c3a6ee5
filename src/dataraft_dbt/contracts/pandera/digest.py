"""A digest of a check's code that is the same in every process, wherever the file lies."""

from __future__ import annotations

import enum
import functools
import hashlib
import re
import types
from datetime import date, time, timedelta
from numbers import Number
from typing import Any

_MAX_DEPTH = 12


def check_digest(check: Any) -> str:
    """Hash a check's code, arguments and options."""
    parts = [check._check_fn, check._check_kwargs, check.ignore_na, check.element_wise]
    return hashlib.sha256(_describe(parts, ()).encode()).hexdigest()[:16]


def _describe(value: Any, within: tuple[int, ...]) -> str:
    """Give a text for any value that has no address in it, and so is equal in every process."""
    if isinstance(value, str | bytes | Number | date | time | timedelta | enum.Enum | range | None):
        return repr(value)
    if id(value) in within or len(within) > _MAX_DEPTH:
        return "..."
    parts = [_describe(part, (*within, id(value))) for part in _parts(value)]
    is_unordered = isinstance(value, set | frozenset)
    return f"{type(value).__name__}({', '.join(sorted(parts) if is_unordered else parts)})"


def _parts(value: Any) -> list[Any]:
    """List what decides a value's behaviour, except other modules' code and objects' state."""
    if isinstance(value, list | tuple | set | frozenset):
        return list(value)
    if isinstance(value, dict):
        return [*value.keys(), *value.values()]
    if isinstance(value, re.Pattern):
        return [value.pattern, value.flags]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, types.CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if isinstance(value, types.MethodType):
        return [value.__func__]
    if isinstance(value, types.FunctionType):
        return _function_parts(value)
    if hasattr(value, "check_fn"):  # how pandera holds the method of a model
        return [value.check_fn]
    if isinstance(name := getattr(value, "__name__", None), str):
        return [name]
    return [type(value).__call__] if callable(value) else []


def _function_parts(function: types.FunctionType) -> list[Any]:
    """List a function's code, defaults, closure and the globals that it uses."""
    code = function.__code__
    cells = [cell.cell_contents for cell in function.__closure__ or () if cell != types.CellType()]
    if (function.__globals__.get("__name__") or "").startswith("pandera."):
        return cells  # a wrapper, whose own code would tie the digest to pandera's version
    named = (function.__globals__.get(name) for name in _names(code))
    used = [
        value.__name__
        if isinstance(value, types.FunctionType) and value.__globals__ is not function.__globals__
        else value
        for value in named
    ]
    return [code, function.__defaults__, function.__kwdefaults__, cells, used]


def _names(code: types.CodeType) -> list[str]:
    """List the global names that some code uses, including those of functions inside it."""
    nested = [constant for constant in code.co_consts if isinstance(constant, types.CodeType)]
    return [*code.co_names, *(name for inner in nested for name in _names(inner))]
