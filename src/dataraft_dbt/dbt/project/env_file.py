"""The environment as dbt sees it. From 1.12 on, dbt adds the variables in a `.env` file."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path

from dataraft_dbt.errors import ConfigError

FILE_NAME = ".env"
READING_VERSIONS = ("2", "1.12")  # each reads the file in its own way

# dbt 2's lines. A value is a run of quoted and unquoted pieces.
_QUOTED = r"""'[^']*'|"(?:\\.|[^"\\])*\""""
_BARE = r"""\\.|[^\s'"\\]"""
_PIECE = rf"{_QUOTED}|(?:{_BARE})+"
_LINE = re.compile(
    r"(?:\s|#[^\n]*\n)*(?:export[ \t]+)?(?P<name>[A-Za-z_][\w.]*)[ \t]*=[ \t]*"
    rf"(?P<value>(?!#)(?:{_QUOTED}|{_BARE})*|)[ \t]*(?:#[^\n]*)?(?:\r?\n|\Z)",
    re.DOTALL,
)


def major_minor(version: str) -> tuple[int, ...]:
    """Give the first two numbers of a version."""
    return tuple(int(number) for number in re.findall(r"\d{1,6}", version)[:2])


def nearest_env_file(folder: Path) -> Path | None:
    """Find the `.env` file in a folder, or else in the nearest folder above it."""
    return next(filter(os.path.isfile, (f / FILE_NAME for f in (folder, *folder.parents))), None)


def dbt_environ(folder: Path, version: str | None, given: Mapping[str, str]) -> dict[str, str]:
    """Give the environment that dbt sees when it is started in `folder` with `given`.

    Without a version, the installed dbt's is used.
    """
    environ = dict(given)
    if (file := nearest_env_file(folder)) is None:
        return environ
    release = major_minor(version or _installed_version())
    if release >= (2,):
        if file.parent == folder:
            _add_as_dbt_2(_text(file), environ)
    elif release >= (1, 12):
        _add_as_dbt_1(_text(file), environ)
    return environ


def _installed_version() -> str:
    """Give the version of the installed dbt, or `2` if no Python package has it."""
    from importlib.metadata import distributions

    found = (one.version for name in ("dbt-core", "dbt") for one in distributions(name=name))
    return next(found, "2")  # only dbt 2 is installed apart from Python


def _text(path: Path) -> str:
    """Read a `.env` file as UTF-8."""
    try:
        return path.read_bytes().decode("utf-8-sig")
    except (OSError, UnicodeError):
        raise ConfigError(f"Can't read {path}, which dbt reads too. Save it as UTF-8.") from None


def _add_as_dbt_1(text: str, environ: dict[str, str]) -> None:
    """Add a `.env` file's variables to `environ`, as dbt 1 does with python-dotenv.

    That library's own loader would take `${NAME}` from this process, and not from `environ`.
    """
    from io import StringIO

    from dotenv.parser import parse_stream
    from dotenv.variables import parse_variables

    values: dict[str, str] = {}
    for line in parse_stream(StringIO(text, newline=None)):
        if line.key and line.value is not None:
            known = values | environ
            values[line.key] = "".join(part.resolve(known) for part in parse_variables(line.value))
    environ.update(values | environ)


def _add_as_dbt_2(text: str, environ: dict[str, str]) -> None:
    """Add a `.env` file's variables to `environ`, as dbt 2 does.

    A name's first value counts, `$NAME` needs no braces, and a faulty line ends the file.
    """
    at = 0
    while line := _LINE.match(text, at):
        pieces = [_unquoted(piece, environ) for piece in re.findall(_PIECE, line["value"], re.S)]
        if None in pieces:
            return
        environ.setdefault(line["name"], "".join(filter(None, pieces)))
        at = line.end()


def _unquoted(piece: str, environ: Mapping[str, str]) -> str | None:
    """Resolve the quotes, escapes and variables in a piece of a value, as dbt 2 does.

    Gives None if the piece has an escape that dbt 2 doesn't know.
    """
    if piece.startswith("'"):
        return piece[1:-1]
    piece = piece[1:-1] if piece.startswith('"') else piece
    if not set(re.findall(r"\\(.)", piece, re.S)) <= set("\\'\"$ n"):
        return None

    def meaning(found: re.Match[str]) -> str:
        if found["escaped"]:
            return found["escaped"].replace("n", "\n")
        return environ.get(found["braced"] or found["bare"] or "", "")

    return re.sub(r"\\(?P<escaped>.)|\$\{(?P<braced>[^}]*)\}|\$(?P<bare>[^\W_]*)", meaning, piece)
