"""`dataraft dbt ARGS...`: dbt as typed, with a receipt."""

from __future__ import annotations

import os
import signal
from collections.abc import Sequence
from pathlib import Path


def run_dbt(words: Sequence[str]) -> int:
    """dbt's exit code. If a signal ended dbt, it ends us too, as our caller would expect of dbt."""
    from dataraft_dbt.dbt.runner import run_as_typed

    code = run_as_typed(words, Path.cwd())
    if code < 0:
        if -code != signal.SIGKILL:
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    return code
