"""The library's log on stderr: warnings at once, and each step that turns out to take a while."""

from __future__ import annotations

import logging
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from dataraft_dbt.display import printable

_PATIENCE = 1.0  # seconds
_CLEAR_LINE = "\r\x1b[K"


class Progress(logging.Handler):
    """Shows the library's log on stderr. `place` is the lake that was opened for writing."""

    def __init__(self) -> None:
        super().__init__()
        self.finished = threading.Event()
        self._is_terminal = sys.stderr.isatty()
        self._step = self._printed = self.place = ""
        self._since = time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        """Print a warning at once, and note any other record as the current step."""
        message = printable(record.getMessage())
        if place := getattr(record, "place", None):
            self.place = place
        elif record.levelno >= logging.WARNING:
            start = _CLEAR_LINE if self._is_terminal else ""
            self._write(f"{start}dataraft: {message}\n")
        else:
            self._step, self._since = message, time.monotonic()

    def tick(self) -> None:
        """Show the current step until the command ends, once the command has taken a while."""
        self.finished.wait(_PATIENCE)
        while not self.finished.is_set():
            if self._step and self._is_terminal:
                self._write(f"{_CLEAR_LINE}{self._step}... {time.monotonic() - self._since:.0f} s")
            elif self._step != self._printed:
                self._write(f"{self._step}...\n")
            self._printed = self._step
            self.finished.wait(0.2)
        if self._printed and self._is_terminal:
            self._write(_CLEAR_LINE)

    def _write(self, text: str) -> None:
        """Print text on stderr at once."""
        print(text, end="", file=sys.stderr, flush=True)


@contextmanager
def showing_progress() -> Iterator[Progress]:
    """Show the library's log and progress for the length of a block."""
    logger, handler = logging.getLogger("dataraft_dbt"), Progress()
    level, ticker = logger.level, threading.Thread(target=handler.tick, daemon=True)
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    ticker.start()
    try:
        yield handler
    finally:
        handler.finished.set()
        ticker.join()
        logger.removeHandler(handler)
        logger.setLevel(level)
