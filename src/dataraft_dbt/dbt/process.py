"""Another program, run without a shell, with its output passed on as it comes."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path


def to_stderr(line: str) -> None:
    print(line, end="", file=sys.stderr, flush=True)


def run_process(
    command: Sequence[str],
    folder: Path,
    environ: Mapping[str, str],
    on_line: Callable[[str], None] = to_stderr,
) -> int:
    """Its exit code. Raises `OSError` if it can't start."""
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
            for line in process.stdout or ():
                on_line(line)
        except BaseException:
            process.terminate()  # or it would go on writing, and hold the database
            process.wait()
            raise
    return process.returncode
