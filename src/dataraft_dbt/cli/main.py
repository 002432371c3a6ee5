"""Parse the command line, run the command, print its reply."""

from __future__ import annotations

import argparse
import gc
import io
import json
import os
import re
import signal
import sys
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, NoReturn

from dataraft_dbt.cli import (
    cloud_commands,
    contract_commands,
    operator_commands,
    publish_commands,
    reader_commands,
    review_commands,
)
from dataraft_dbt.cli.progress import showing_progress
from dataraft_dbt.cli.shared import FAILED, REFUSED, Commands, Reply, add_described, summary_of
from dataraft_dbt.display import printable, styled
from dataraft_dbt.documents import working_directory
from dataraft_dbt.errors import ConfigError, DataraftError, StaleRelease, did_you_mean

# The headings of `dataraft --help` and of the manual's reference. Each command is under one.
GROUPS = {
    "Every day": ("publish", "dbt", "check", "list", "history", "show"),
    "When data is wrong": ("failures", "diff", "rollback"),
    "Reading and sharing": ("export", "tag", "lock", "sources", "report", "mirror"),
    "Setting up": ("adopt", "contract", "doctor"),
    "Upkeep": ("verify", "prune", "retire", "erase", "compact", "restore"),
    "Schedules and dbt Cloud": ("run", "cloud"),
}
_DBT = """Run dbt as typed, and keep a receipt for `publish`.

A receipt is a copy of dbt's artifacts, so that `publish` can treat several dbt commands as one
build. The output and the exit code are dbt's own. It runs the `dbt` on `PATH`, or the program that
`DATARAFT_DBT` names.
"""
_INTERRUPTED = 130


class _Parser(argparse.ArgumentParser):
    """An argument parser whose errors are ours, so that they are printed like any other."""

    def error(self, message: str) -> NoReturn:
        """Raise `ConfigError` with the message, and don't exit."""
        raise ConfigError(f"{message}. See `{self.prog} --help`.")


class _Program(_Parser):
    """The parser of `dataraft` itself, whose help lists the commands in groups."""

    commands: Commands

    def format_help(self) -> str:
        """Give the help. argparse can't group commands, so a parser that is only shown does."""
        shown = argparse.ArgumentParser(
            usage=f"{self.prog} COMMAND [OPTIONS]",
            description="Turn a dbt build into checked releases that never change.",
            epilog="`dataraft COMMAND --help` describes a command, and `dataraft --version` shows "
            "the version. Exit 0: done. 1: the data or a verification failed. 2: the request was "
            "refused, or could not run.",
            add_help=False,
        )
        for title, names in GROUPS.items():
            group = shown.add_argument_group(title)
            for name in names:
                group.add_argument(name, help=summary_of(self.commands.choices[name].description))
        return shown.format_help()


class _Version(argparse.Action):
    """The action of `--version`."""

    def __call__(self, parser: argparse.ArgumentParser, *arguments: Any, **more: Any) -> None:
        from importlib.metadata import version

        print(f"dataraft-dbt {version('dataraft-dbt')}")
        parser.exit()


def build_parser() -> _Program:
    """Build the parser of all the commands."""
    parser = _Program(prog="dataraft")
    parser.add_argument("--version", action=_Version, nargs=0)
    parser.commands = parser.add_subparsers(metavar="COMMAND", required=True, parser_class=_Parser)
    for module in (
        publish_commands,
        review_commands,
        reader_commands,
        operator_commands,
        contract_commands,
        cloud_commands,
    ):
        module.register(parser.commands)
    # Only for the help: `main` hands this command's words to dbt unparsed.
    add_described(parser.commands, "dbt", _DBT).usage = "dataraft dbt ARGUMENT ..."
    return parser


def _parse(words: list[str]) -> argparse.Namespace:
    """Parse a command line, and keep the words that are for dbt in `for_dbt`."""
    own, parser = _own_words(words), build_parser()
    _refuse_blanks(own)
    name, names = own[0], parser.commands.choices
    if not name.startswith("-") and name not in names:
        advice = did_you_mean(name, names)
        raise ConfigError(f"There is no command {name!r}.{advice} See `dataraft --help`.")
    arguments = parser.parse_args(own)
    arguments.for_dbt = words[len(own) + 1 :]
    return arguments


def _refuse_blanks(words: list[str]) -> None:
    """Refuse a blank argument, so that an unset shell variable can't pass for a default."""
    for before, word in pairwise(["dataraft", *words]):
        if joined := re.fullmatch(r"(--[\w-]+)=\s*", word):
            raise ConfigError(f"{joined[1]} has a blank value. Give one, or leave it out.")
        if not word.strip():
            is_option = re.fullmatch(r"--?[\w-]+", before)
            what = f"The argument after {before}" if is_option else "An argument"
            raise ConfigError(f"{what} is blank. Give it a value, or leave it out.")


def _own_words(words: list[str]) -> list[str]:
    """Give the words that are for dataraft. In `publish --build`, those after `--` are dbt's."""
    own = words[: words.index("--")] if "--" in words else words
    return own if words[0] == "publish" and "--build" in own else words


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command line, print its reply or its error, and return the exit code."""
    words = list(sys.argv[1:] if argv is None else argv) or ["--help"]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    progress = None
    try:
        if words[0] == "dbt":
            return _run_dbt(words[1:])
        arguments = _parse(words)
        with showing_progress() as progress:
            reply: Reply = arguments.run(arguments)
    except DataraftError as error:
        reply = _reply_to_error(error)
    except Exception as error:  # a bug, which must not be taken for bad data
        import traceback

        traceback.print_exc()
        facts = {"type": type(error).__name__, "message": "see stderr"}
        reply = Reply("", {"error": facts}, REFUSED)
    except KeyboardInterrupt:
        print("dataraft: interrupted. A change is stored whole or not at all.", file=sys.stderr)
        return _INTERRUPTED
    try:
        _print(reply, progress.place if progress else "", "--json" in _own_words(words))
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return reply.code


def _reply_to_error(error: DataraftError) -> Reply:
    """Make the reply to an error that the library raised on purpose."""
    facts = {"type": type(error).__name__, "reason": getattr(error, "reason", None)}
    facts |= {"held": held} if (held := getattr(error, "held", ())) else {}
    code = FAILED if isinstance(error, StaleRelease) else REFUSED
    return Reply("", {"error": facts | {"message": str(error)}}, code, complaint=str(error))


def _print(reply: Reply, changed_lake: str, is_json: bool) -> None:
    """Print a reply, after the name of the lake that the command opened for writing, if any."""
    if changed_lake:
        file = sys.stdout if reply.text and not is_json else sys.stderr
        print(printable(f"Lake: {changed_lake}"), file=file)
    if reply.complaint:
        print(f"dataraft: {printable(reply.complaint)}", file=sys.stderr)
    if is_json:
        print(_as_json(reply.data), flush=True)
    elif reply.text:
        print(styled([reply.text]).rstrip("\n"), flush=True)


def program() -> NoReturn:
    """Run `main` as a process of its own, and exit with its code.

    Most of a small run is imports, which make no garbage, so the collector is held back.
    """
    gc.set_threshold(200_000)
    working_directory.claim()
    code = main()
    gc.freeze()  # spares the last collection
    sys.exit(code)


def _as_json(data: Any) -> str:
    """Give a reply's data as indented JSON."""
    import msgspec

    plain = msgspec.to_builtins(data, enc_hook=lambda v: list(v) if isinstance(v, list) else str(v))
    return json.dumps(plain, indent=2)


def _run_dbt(words: Sequence[str]) -> int:
    """Run dbt as typed, and return its exit code. If a signal ended dbt, it ends us too."""
    from dataraft_dbt.publication.dbt_runs import run_as_typed

    code = run_as_typed(words, Path.cwd())
    if code < 0:
        if -code != signal.SIGKILL:
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    return code
