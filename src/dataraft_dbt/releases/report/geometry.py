"""The geometry of the report's drawings: bar plots of the runs, and the lineage graph."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from fractions import Fraction
from graphlib import TopologicalSorter

from msgspec import Struct
from msgspec.structs import replace

from dataraft_dbt.checks.drift import stored_band
from dataraft_dbt.dbt.builds.provenance import Provenance
from dataraft_dbt.display import cell
from dataraft_dbt.ledger.records import Run
from dataraft_dbt.releases.report.measures import Measure

WIDTH, HEIGHT = 360.0, 70.0
_WIDEST_SLOT, _SLIVER = 36.0, 1.5
_TALLEST_BAND = 2  # times the tallest bar, so that a wide band doesn't flatten the bars
_FINDINGS = ("failed", "error", "warned", "waived")


class Bar(Struct, frozen=True, kw_only=True):
    """One bar of a plot, in SVG coordinates. `title` is its tooltip."""

    x: float
    y: float
    width: float
    height: float
    status: str
    title: str


class Plot(Struct, frozen=True, kw_only=True):
    """A bar plot. Bars start from the line at `zero`, and `scale` words their range.

    `bands` are the ranges that `max_change: auto` allowed, each a little wider than its run's bar.
    """

    title: str
    scale: str
    bars: Sequence[Bar]
    zero: float = HEIGHT
    bands: Sequence[Bar] = ()


def plots(fates: Sequence[tuple[Run, str]], measures: Sequence[Measure] = ()) -> list[Plot]:
    """Lay out the plots of row counts, failed checks and measures.

    `fates` has the runs, oldest first, each with what became of it.
    """
    runs = [run for run, _ in fates]
    counts = [Counter[str](check.status for check in run.checks) for run in runs]
    failures = [{status: found[status] for status in _FINDINGS} for found in counts]
    bands = {at: band for at, run in enumerate(runs) if (band := stored_band(run.figures))}
    return [
        _plot("Rows", runs, [{fate: run.rows} for run, fate in fates], bands),
        _plot("Checks that did not pass", runs, failures, {}),
        *(_measure_plot(measure, runs) for measure in measures),
    ]


def _plot(
    title: str,
    runs: Sequence[Run],
    stacks: Sequence[dict[str, int]],
    bands: Mapping[int, tuple[Fraction, Fraction]],
) -> Plot:
    """Lay out a plot with a stack of bars for each run, one bar for each status."""
    peak = max(sum(stack.values()) for stack in stacks)
    peak = max([peak, *(min(int(high), _TALLEST_BAND * peak) for _, high in bands.values())])
    bars = []
    for at, stack in enumerate(stacks):
        top = HEIGHT
        # A run with no rows still gets a sliver, as it may be the one that matters.
        for status, count in [(s, n) for s, n in stack.items() if n or len(stack) == 1]:
            height = max(HEIGHT * count / (peak or 1), _SLIVER)
            top -= height
            bars.append(_bar(runs, at, top, height, status, f"{count:,} {status}"))
    unit = Fraction(HEIGHT) / (peak or 1)
    drawn = [
        _band(runs, at, band, HEIGHT, unit, f"expected {int(band[0]):,} to {int(band[1]):,}")
        for at, band in bands.items()
    ]
    return Plot(title=title, scale=f"max {peak:,}" if peak else "", bars=bars, bands=drawn)


def _measure_plot(measure: Measure, runs: Sequence[Run]) -> Plot:
    """Lay out the plot of one measure, whose bars may go below zero."""
    values = [Fraction(), *(point.value for point in measure.points.values())]
    bands = {at: point.band for at, point in measure.points.items() if point.band}
    reach = _TALLEST_BAND * max(map(abs, values))
    values += [max(min(end, reach), -reach) for band in bands.values() for end in band]
    high, low = max(values), min(values)
    unit = Fraction(HEIGHT) / (high - low or 1)
    zero = HEIGHT + float(low * unit)
    bars = []
    for at, point in measure.points.items():
        height = max(float(abs(point.value) * unit), _SLIVER)
        top = zero if point.value < 0 else zero - height
        bars.append(_bar(runs, at, top, height, point.status, f"{point.words}, {point.status}"))
    drawn = [_band(runs, at, band, zero, unit, "expected") for at, band in bands.items()]
    return Plot(
        title=measure.name, scale=measure.summary, bars=bars, zero=round(zero, 1), bands=drawn
    )


def _band(
    runs: Sequence[Run],
    at: int,
    band: tuple[Fraction, Fraction],
    zero: float,
    unit: Fraction,
    words: str,
) -> Bar:
    """Place a band across the slot of the run at index `at`, cut off at the plot's edges."""
    heights = (min(max(Fraction(zero) - end * unit, Fraction()), Fraction(HEIGHT)) for end in band)
    bottom, top = map(float, heights)
    bar = _bar(runs, at, top, max(bottom - top, _SLIVER), "expected", words)
    return replace(bar, x=round(bar.x - bar.width * 0.15, 2), width=round(bar.width * 1.3, 2))


def _bar(runs: Sequence[Run], at: int, top: float, height: float, status: str, words: str) -> Bar:
    """Place a bar in the slot of the run at index `at`."""
    slot = min(WIDTH / len(runs), _WIDEST_SLOT)
    return Bar(
        x=round(WIDTH + (at - len(runs) + 0.15) * slot, 2),
        y=round(top, 1),
        width=round(slot * 0.7, 2),
        height=round(height, 1),
        status=status,
        title=f"{cell(runs[at].recorded_at)} {runs[at].id}: {words}",
    )


BOX_WIDTH, BOX_HEIGHT = 168.0, 38.0
_COLUMN, _ROW = BOX_WIDTH + 40, BOX_HEIGHT + 12
_MAX_NODES, _MAX_EXPOSURES, _MAX_LABEL = 24, 6, 21


class Box(Struct, frozen=True, kw_only=True):
    """One node of the lineage graph, in SVG coordinates."""

    id: str
    kind: str
    label: str
    x: float
    y: float


class Graph(Struct, frozen=True, kw_only=True):
    """The lineage graph, with `edges` as an SVG path.

    Only the nearest nodes are drawn, and `left_out` counts the others.
    """

    boxes: Sequence[Box]
    edges: str
    width: float
    height: float
    left_out: int


def graph(built: Provenance) -> Graph:
    """Lay out the lineage graph of a release from its provenance."""
    nodes = _nearest(built.node, built.parents)
    drawn = nodes[:_MAX_NODES]
    parents = {n: [p for p in built.parents.get(n, ()) if p in drawn] for n in drawn}
    parents |= {f"exposure..{name}": [built.node] for name in built.exposures[:_MAX_EXPOSURES]}
    columns = _columns(parents)
    tallest = max(map(len, columns))
    boxes = {
        node: _box(node, across * _COLUMN, (down + (tallest - len(column)) / 2) * _ROW)
        for across, column in enumerate(columns)
        for down, node in enumerate(column)
    }
    return Graph(
        boxes=list(boxes.values()),
        edges="".join(_edge(boxes[p], boxes[node]) for node in parents for p in parents[node]),
        width=(len(columns) - 1) * _COLUMN + BOX_WIDTH + 2,
        height=tallest * _ROW,
        left_out=len(nodes) + len(built.exposures) - len(boxes),
    )


def _nearest(node: str, parents: Mapping[str, Sequence[str]]) -> list[str]:
    """List a node and its ancestors, nearest first."""
    found, seen = [node], {node}
    for child in found:
        new = sorted(set(parents.get(child, ())) - seen)
        found += new
        seen.update(new)
    return found


def _columns(parents: Mapping[str, Sequence[str]]) -> list[list[str]]:
    """Sort the nodes into columns from left to right, each just left of its leftmost child."""
    depths = dict.fromkeys(parents, 0)
    for node in reversed(list(TopologicalSorter(parents).static_order())):
        for parent in parents[node]:
            depths[parent] = max(depths[parent], depths[node] + 1)
    columns = defaultdict(list)
    for node, depth in depths.items():
        columns[depth].append(node)
    return [columns[depth] for depth in sorted(columns, reverse=True)]


def _box(node: str, x: float, y: float) -> Box:
    """Make the box of a dbt node, with its name shortened to fit."""
    kind, *_, name = node.split(".", 2)
    label = name if len(name) <= _MAX_LABEL else f"{name[:10]}…{name[-10:]}"
    return Box(id=node.removeprefix("exposure.."), kind=kind, label=label, x=x + 1, y=y + 10)


def _edge(start: Box, end: Box) -> str:
    """Give the SVG path from one box to another, which goes over any columns between them."""
    x, y1, y2 = start.x + BOX_WIDTH, start.y + BOX_HEIGHT / 2, end.y + BOX_HEIGHT / 2
    bend = (_COLUMN - BOX_WIDTH) / 2
    if end.x - start.x <= _COLUMN:
        return f"M{x:g} {y1:g}C{x + bend:g} {y1:g} {x + bend:g} {y2:g} {end.x:g} {y2:g}"
    # An edge that skips columns runs along the top, so as not to seem to join the boxes between.
    return (
        f"M{x:g} {y1:g}C{x + bend:g} {y1:g} {x:g} 3 {x + 2 * bend:g} 3H{end.x - 2 * bend:g}"
        f"C{end.x:g} 3 {end.x - bend:g} {y2:g} {end.x:g} {y2:g}"
    )
