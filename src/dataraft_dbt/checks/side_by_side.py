"""Checking several tables at once, where the time goes into waiting for a warehouse."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

from msgspec.structs import replace

from dataraft_dbt.checks.subject import Subject
from dataraft_dbt.contracts.model import Contract, PythonCheck
from dataraft_dbt.engines.engine import Engine
from dataraft_dbt.engines.staged import StagedEngine

K = TypeVar("K")
R = TypeVar("R")


def check_each(
    engine: Engine, subjects: Mapping[K, Subject], check: Callable[[K, Subject], R]
) -> dict[K, R]:
    """Call `check` for each subject, and give the results in the subjects' order.

    In a warehouse the checks' queries overlap, but only one thread at a time runs Python. So the
    marks and histories that subjects share are read once and whole. Users' Python may be bound to
    its thread, and only there does Ctrl-C stop it, so its subjects are checked on the caller's.
    """
    if not isinstance(engine, StagedEngine):
        return {key: check(key, subject) for key, subject in subjects.items()}
    turn = threading.Lock()
    yielding = cast(Engine, _Yielding(engine, turn))

    def in_turn(key: K) -> R:
        with turn:
            return check(key, replace(subjects[key], engine=yielding))

    in_sql = [key for key, subject in subjects.items() if not _has_python(subject.contract)]
    results = engine.each_table(in_turn, in_sql, lambda key: subjects[key].built)
    found = dict(zip(in_sql, results, strict=True))
    for key, subject in subjects.items():
        if key not in found:
            with engine.working_on(subject.built):
                found[key] = check(key, subject)
    return {key: found[key] for key in subjects}


def _has_python(contract: Contract | None) -> bool:
    """Say whether a contract has a check that came as Python code."""
    return contract is not None and any(isinstance(r._code, PythonCheck) for r in contract.rules)


class _Yielding:
    """Wraps an engine so that a thread gives up its turn while it waits for a query."""

    def __init__(self, engine: Engine, turn: threading.Lock) -> None:
        self._engine, self._turn = engine, turn

    def __getattr__(self, name: str) -> Any:
        return getattr(self._engine, name)

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        """Run a query, and let the other threads go on meanwhile."""
        self._turn.release()
        try:
            return self._engine.rows(sql)
        finally:
            self._turn.acquire()
