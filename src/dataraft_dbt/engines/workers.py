"""Threads that send statements side by side, and that Ctrl-C stops."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")
_LOOK_UP = 0.1  # seconds
_CANCEL_AGAIN = 1.0  # seconds. A cancellation can reach the server before its statement does


class Stopped(BaseException):
    """Ends a worker after Ctrl-C. No handler of errors takes it for a statement's failure."""


class _Crew:
    """The workers of one call. `cancels` has a function for each statement that is running."""

    def __init__(self) -> None:
        self.has_failed = self.is_stopped = False
        self.cancels: set[Callable[[], object]] = set()


_CREW: ContextVar[_Crew | None] = ContextVar("crew", default=None)


def side_by_side(work: Callable[[T], R], items: Sequence[T], threads: int) -> list[R]:
    """Do the work for each item in up to this many threads, and give the results in order.

    After an error no further item is begun, and after Ctrl-C the running statements are cancelled
    too. Either is raised once all workers have ended, so that the caller can clean up after them.
    A worker has the caller's context variables, and its own items are done in turn.
    """
    if min(len(items), threads) < 2 or _CREW.get():
        return list(map(work, items))
    crew, results = _Crew(), dict[int, R]()

    def do(place: int) -> None:
        _CREW.set(crew)
        try:
            if not (crew.has_failed or crew.is_stopped):
                results[place] = work(items[place])
        except BaseException:
            crew.has_failed = True
            raise

    futures: list[Future[None]] = []
    with ThreadPoolExecutor(threads) as pool:
        try:
            futures += (pool.submit(copy_context().run, do, place) for place in range(len(items)))
            wait_for(futures)
        except BaseException:
            _stop(crew, futures)
            raise
    for future in futures:
        future.result()
    return [results[place] for place in range(len(items))]


def wait_for(futures: Sequence[Future[T]]) -> None:
    """Wait until all the futures are done, and let Ctrl-C end the wait."""
    # Importing polars makes the system resume an interrupted wait, unless it has a time limit.
    while wait(futures, _LOOK_UP).not_done:
        pass


def _stop(crew: _Crew, futures: Sequence[Future[None]]) -> None:
    """Keep the workers from further statements, and cancel their running ones until they end."""
    crew.is_stopped, waiting = True, set(futures)
    while waiting:
        for cancel in crew.cancels.copy():
            cancel()
        waiting = wait(waiting, _CANCEL_AGAIN).not_done


def require_not_stopped() -> None:
    """Raise `Stopped` in a worker that Ctrl-C has stopped."""
    if (crew := _CREW.get()) and crew.is_stopped:
        raise Stopped


@contextmanager
def cancelled_by(cancel: Callable[[], object]) -> Iterator[None]:
    """Run a statement in a block. In a worker, Ctrl-C calls `cancel` from another thread."""
    require_not_stopped()
    cancels = crew.cancels if (crew := _CREW.get()) else set()
    cancels.add(cancel)
    try:
        yield
    finally:
        cancels.remove(cancel)
