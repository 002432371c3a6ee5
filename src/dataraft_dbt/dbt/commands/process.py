"""Another program, run without a shell."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path


def to_stderr(line: str) -> None:
    """Print a line of the program's output on our stderr."""
    print(line, end="", file=sys.stderr, flush=True)


def run_process(
    command: Sequence[str],
    folder: Path,
    environ: Mapping[str, str],
    on_line: Callable[[str], None] = to_stderr,
    meanwhile: Callable[[], object] = lambda: None,
) -> int:
    """Run a program, give each line of its output to `on_line`, and return its exit code.

    `meanwhile` is called once it has started. Raises `OSError` if it can't start.
    """
    with subprocess.Popen(
        command,
        cwd=folder,
        env=environ,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,  # a notebook's stderr is no file that it could inherit
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    ) as process:
        try:
            meanwhile()
            for line in process.stdout or ():
                on_line(line)
        except BaseException:
            process.terminate()  # or it would go on writing, and hold the database
            process.wait()
            raise
    return process.returncode


def run_in_our_place(command: Sequence[str], environ: Mapping[str, str]) -> int:
    """Run a program with our terminal and our signals.

    Returns its exit code, or minus the number of the signal that ended it.
    """
    early: list[int] = []
    process: subprocess.Popen[bytes] | None = None

    def pass_on(number: int, frame: object) -> None:
        if process is None:
            early.append(number)
        elif number == signal.SIGTERM or not _has_the_terminal():  # which signals both of us
            process.send_signal(number)

    names = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT")
    numbers = [getattr(signal, name) for name in names if hasattr(signal, name)]
    heeded = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]
    before = {number: signal.signal(number, pass_on) for number in heeded}
    try:
        process = subprocess.Popen(command, env=environ, close_fds=False)
        for number in early:
            process.send_signal(number)
        return process.wait()
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _has_the_terminal() -> bool:
    """Say whether we are in the terminal's foreground, where Ctrl-C reaches the child too."""
    if sys.platform == "win32":
        return True
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:  # noqa: PTH123
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
