"""Walking the graphs of nodes and of macros."""

from __future__ import annotations

from collections.abc import Callable, Iterable


def reachable(starts: Iterable[str], neighbours: Callable[[str], Iterable[str]]) -> set[str]:
    """Give these ids, and all those that `neighbours` leads to in any number of steps."""
    found = set(starts)
    waiting = list(found)
    while waiting:
        new = set(neighbours(waiting.pop())) - found
        found |= new
        waiting += new
    return found
