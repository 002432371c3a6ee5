"""The geometry of the bar plots, with one slot for each run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from msgspec import Struct

from dataraft_dbt.display import cell
from dataraft_dbt.lake.records import Run

WIDTH, HEIGHT = 360.0, 70.0
_WIDEST_SLOT = 36.0
_FINDINGS = ("failed", "error", "warned", "waived")


class Bar(Struct, frozen=True, kw_only=True):
    x: float
    y: float
    width: float
    height: float
    status: str
    title: str


class Plot(Struct, frozen=True, kw_only=True):
    """Bars rise from zero, and the tallest stack is `peak`."""

    title: str
    peak: int
    bars: Sequence[Bar]


def plots(runs: Sequence[Run]) -> list[Plot]:
    """Rows and failures, for runs given oldest first."""
    counts = [Counter[str](check.status for check in run.checks) for run in runs]
    failures = [{status: found[status] for status in _FINDINGS} for found in counts]
    return [
        _plot("Rows", runs, [{run.status: run.rows} for run in runs]),
        _plot("Checks that did not pass", runs, failures),
    ]


def _plot(title: str, runs: Sequence[Run], stacks: Sequence[dict[str, int]]) -> Plot:
    peak = max(sum(stack.values()) for stack in stacks)
    slot = min(WIDTH / len(runs), _WIDEST_SLOT)
    bars = []
    for place, (run, stack) in enumerate(zip(runs, stacks, strict=True), start=-len(runs)):
        top = HEIGHT
        # A run with no rows still gets a sliver, as it may be the one that matters.
        for status, count in [(s, n) for s, n in stack.items() if n or len(stack) == 1]:
            height = max(HEIGHT * count / (peak or 1), 1.5)
            top -= height
            bars.append(
                Bar(
                    x=round(WIDTH + (place + 0.15) * slot, 2),
                    y=round(top, 1),
                    width=round(slot * 0.7, 2),
                    height=round(height, 1),
                    status=status,
                    title=f"{cell(run.recorded_at)} {run.id}: {count:,} {status}",
                )
            )
    return Plot(title=title, peak=peak, bars=bars)
