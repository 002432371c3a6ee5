"""The working directory, which all the threads of a process share."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

THREAD_NAME = "dataraft"  # of our own threads, which use no relative path

_is_claimed = threading.Event()


def claim() -> None:
    """Declare that this process runs only our command, so that no thread is someone else's."""
    _is_claimed.set()


def is_shared() -> bool:
    """Say whether a thread of someone else's would notice a change of working directory."""
    others = set(threading.enumerate()) - {threading.current_thread()}
    return not _is_claimed.is_set() and any(not t.name.startswith(THREAD_NAME) for t in others)


@contextmanager
def moved_to(folder: Path) -> Iterator[None]:
    """Change the working directory for the length of a block."""
    here = Path.cwd()
    os.chdir(folder)
    try:
        yield
    finally:
        os.chdir(here)
