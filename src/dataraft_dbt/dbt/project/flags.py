"""What a dbt command line asks for, with the variables that stand in for its options."""

from __future__ import annotations

from argparse import ArgumentParser
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NoReturn

from msgspec import Struct

BUILDING_COMMANDS = frozenset({"build", "run", "seed", "snapshot", "clone", "retry"})
# Those whose results say something about a table.
JUDGED_COMMANDS = BUILDING_COMMANDS | {"test"}

_COMMANDS = JUDGED_COMMANDS.union(
    ("clean", "compile", "debug", "deps", "docs", "freshness", "init", "list", "ls", "parse"),
    ("run-operation", "show", "sl", "source"),
)
_PLACES = ("target", "profile", "profiles_dir", "project_dir", "target_path", "log_path", "state")
# Their values may come before the command, and may read like one.
_WITH_A_VALUE = (
    "--defer-state", "--log-level", "--log-level-file", "--log-format",
    "--log-format-file", "--selector",
)  # fmt: skip
_SELECTING = (
    ("--select", "-s", "--models", "--model", "-m"),
    ("--exclude",),
    ("--selector",),
    ("--resource-type", "--resource-types"),
    ("--exclude-resource-type", "--exclude-resource-types"),
    ("--indirect-selection",),
)


class Flags(Struct, frozen=True, kw_only=True):
    """The command and the options of one dbt command line."""

    command: str = ""
    target: str | None = None
    profile: str | None = None
    profiles_dir: str | None = None
    project_dir: str | None = None
    target_path: str | None = None
    log_path: str | None = None
    state: str | None = None
    vars: str | None = None
    empty: bool = False
    sample: bool = False
    defer: bool = False
    full_refresh: bool = False

    def __repr__(self) -> str:  # vars can hold secrets
        return f"Flags(dbt {self.command})"


def dbt_variable(name: str, environ: Mapping[str, str]) -> str | None:
    """Read one of dbt's options from the environment, as `DBT_ENGINE_<name>` or `DBT_<name>`."""
    return environ.get(f"DBT_ENGINE_{name}") or environ.get(f"DBT_{name}") or None


def read_flags(words: Sequence[str], environ: Mapping[str, str]) -> Flags:
    """Parse the words after `dbt`. A line that dbt would reject gives no command."""
    try:
        given, rest = _parser().parse_known_args(words)
    except _Unparsable:
        return Flags()

    def switch(name: str) -> bool:
        if (value := getattr(given, name)) is not None:
            return bool(value)
        variable = dbt_variable(name.upper(), environ) or ""
        return variable.strip().lower() in ("1", "true", "t", "yes", "y", "on")

    command = "" if given.help else next((word for word in rest if word in _COMMANDS), "")
    return Flags(
        command="freshness" if command == "source" else command,
        vars=given.vars,
        empty=switch("empty"),
        sample=bool(given.sample or dbt_variable("SAMPLE", environ)),
        defer=switch("defer"),
        full_refresh=switch("full_refresh"),
        **{key: getattr(given, key) or dbt_variable(key.upper(), environ) for key in _PLACES},
    )


def selection_in(words: Sequence[str]) -> dict[str, list[str]]:
    """Give the options among these words that choose nodes, each with its values."""
    parser = _Parser(add_help=False, allow_abbrev=False)
    for names in _SELECTING:
        parser.add_argument(*names, dest=names[0], nargs="+", action="extend")
    with suppress(_Unparsable):
        return {name: v for name, v in vars(parser.parse_known_args(words)[0]).items() if v}
    return {}


class _Unparsable(Exception):
    """A command line that dbt would reject."""


class _Parser(ArgumentParser):
    """An argument parser that raises on an error, and doesn't exit."""

    def error(self, message: str) -> NoReturn:
        """Raise `_Unparsable`."""
        raise _Unparsable


def _parser() -> ArgumentParser:
    """Build the parser for those of dbt's options that matter here."""
    parser = _Parser(add_help=False, allow_abbrev=False)
    add = parser.add_argument
    for key in _PLACES:
        add(f"--{key.replace('_', '-')}", *(["-t"] if key == "target" else []))
    add("--vars")
    add("--sample", "--with-sample", "--sampled")
    add("--help", "-h", action="store_true")
    for name in ("empty", "defer"):
        add(f"--{name}", action="store_true", default=None)
        add(f"--no-{name}", dest=name, action="store_false", default=None)
    add(*_WITH_A_VALUE, dest="other")
    add("--select", "-s", "--models", "-m", "--exclude", dest="other")
    add("--full-refresh", "-f", action="store_true", default=None)
    add("-d", "-q", "-x", dest="other", action="store_true")  # as in `-qt prod`
    return parser
