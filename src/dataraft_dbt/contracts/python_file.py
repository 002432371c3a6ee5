"""The object that `FILE.py:NAME` names."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from dataraft_dbt.errors import ContractError, DataraftError, did_you_mean

_ROOT = "dataraft_contracts"  # a package of our own, so that a user's names shadow nothing


@contextmanager
def python_object(path: Path, name: str | None) -> Iterator[Any]:
    """Run a Python file afresh, and provide the object that it defines under `name`.

    Use the object inside the `with` block, since pandera looks annotations up in the file's module.
    """
    if name is None or not path.is_file():
        raise ContractError(f"Write it as FILE.py:NAME, and check that {path} exists.")
    with _as_module(path.resolve()) as module:
        try:
            exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
        except DataraftError:
            raise
        except SyntaxError as error:  # its repr quotes the code
            raise ContractError(f"{path} can't be run: {error}. Fix the syntax.") from error
        except (Exception, SystemExit) as error:  # the user's file may raise anything
            raise ContractError(f"Running {path} raised {error!r}. Fix that file.") from error
        if name not in vars(module):
            raise ContractError(f"{path} defines no {name!r}.{did_you_mean(name, vars(module))}")
        yield vars(module)[name]


@contextmanager
def _as_module(file: Path) -> Iterator[ModuleType]:
    """Provide an empty module for a file, which can import its neighbours, and then unload it."""
    top = file.parent
    while (top.parent / "__init__.py").is_file() and top != top.parent:
        top = top.parent
    package = ".".join([_ROOT, *file.parent.relative_to(top.parent).parts])
    root = module_from_spec(ModuleSpec(_ROOT, None, is_package=True))
    root.__path__.append(str(top.parent))
    module = module_from_spec(ModuleSpec(f"{package}.{file.stem.replace('.', '_')}", None))
    module.__name__, module.__file__ = f"dataraft_contract_{file.stem}", str(file)

    path, known = list(sys.path), set(sys.modules)
    is_package = (top / "__init__.py").is_file()
    sys.path[:] = [str(file.parent), *path]
    if is_package:
        sys.path.append(str(top.parent))
    added = {Path(folder) for folder in sys.path if folder not in path}
    sys.modules.update({_ROOT: root, module.__name__: module})
    importlib.invalidate_caches()
    try:
        yield module
    finally:
        # Another contract's folder may hold other modules of the same names.
        new = set(sys.modules) - known
        own = {_ROOT} | {name for name in new if "." not in name and _folder(name) in added}
        for name in new:
            if name.partition(".")[0] in own or name == module.__name__:
                del sys.modules[name]
        sys.path[:] = path


def _folder(name: str) -> Path | None:
    """Give the folder in which a top-level module or package was found."""
    spec = getattr(sys.modules[name], "__spec__", None)
    found = spec and next(iter(spec.submodule_search_locations or ()), spec.origin)
    return Path(found).parent if found else None
