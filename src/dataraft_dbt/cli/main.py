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
from dataraft_dbt.cli.shared import REFUSED, Reply
from dataraft_dbt.display import printable, styled
from dataraft_dbt.documents import working_directory
from dataraft_dbt.errors import ConfigError, DataraftError, StaleRelease

_INTERRUPTED = 130


class _Parser(argparse.ArgumentParser):
    """An argument parser whose errors are ours, so that they are printed like any other."""

    def error(self, message: str) -> NoReturn:
        """Raise `ConfigError` with the message, and don't exit."""
        raise ConfigError(f"{message}. See `{self.prog} --help`.")


class _Version(argparse.Action):
    """The action of `--version`."""

    def __call__(self, parser: argparse.ArgumentParser, *arguments: Any, **more: Any) -> None:
        from importlib.metadata import version

        print(f"dataraft-dbt {version('dataraft-dbt')}")
        parser.exit()


def build_parser() -> argparse.ArgumentParser:
    """Build the parser of all the commands."""
    parser = _Parser(
        prog="dataraft",
        description="Turn a successful dbt build into an immutable, checked release.",
        epilog="Exit 0: done. 1: the data or a verification failed. 2: refused, or could not run.",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for module in (
        publish_commands,
        review_commands,
        reader_commands,
        operator_commands,
        contract_commands,
        cloud_commands,
    ):
        module.register(commands)
    commands.add_parser("dbt", help="Run dbt as typed, and keep a receipt for `publish`.")
    return parser


def parse(words: list[str]) -> argparse.Namespace:
    """Parse a command line, and keep the words that are for dbt in `for_dbt`."""
    _refuse_blanks(ours(words))
    arguments = build_parser().parse_args(ours(words))
    arguments.for_dbt = words[len(ours(words)) + 1 :]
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


def ours(words: list[str]) -> list[str]:
    """Give the words that are ours. In `publish --build`, those after `--` are for dbt."""
    own = words[: words.index("--")] if "--" in words else words
    return own if words[0] == "publish" and "--build" in own else words


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command line, print its reply or its error, and return the exit code."""
    words = list(sys.argv[1:] if argv is None else argv) or ["--help"]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    progress = complaint = None
    try:
        if words[0] == "dbt":
            return run_dbt(words[1:])
        arguments = parse(words)
        with showing_progress() as progress:
            reply: Reply = arguments.run(arguments)
    except DataraftError as error:
        complaint = f"dataraft: {printable(str(error))}"
        facts = {"type": type(error).__name__, "reason": getattr(error, "reason", None)}
        facts |= {"held": held} if (held := getattr(error, "held", ())) else {}
        code = 1 if isinstance(error, StaleRelease) else REFUSED
        reply = Reply("", {"error": facts | {"message": str(error)}}, code)
    except Exception as error:  # a fault of ours, which must not be taken for bad data
        import traceback

        traceback.print_exc()
        reply = Reply(
            "", {"error": {"type": type(error).__name__, "message": "see stderr"}}, REFUSED
        )
    except KeyboardInterrupt:
        print("dataraft: interrupted. A change is stored whole or not at all.", file=sys.stderr)
        return _INTERRUPTED
    try:
        is_json = "--json" in ours(words)
        if progress and progress.place:
            file = sys.stdout if reply.text and not is_json else sys.stderr
            print(printable(f"Lake: {progress.place}"), file=file)
        if complaint:
            print(complaint, file=sys.stderr)
        if is_json:
            print(_as_json(reply.data), flush=True)
        elif reply.text:
            print(styled([reply.text]).rstrip("\n"), flush=True)
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return reply.code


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


def run_dbt(words: Sequence[str]) -> int:
    """Run dbt as typed, and return its exit code. If a signal ended dbt, it ends us too."""
    from dataraft_dbt.publication.dbt_runs import run_as_typed

    code = run_as_typed(words, Path.cwd())
    if code < 0:
        if -code != signal.SIGKILL:
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    return code
