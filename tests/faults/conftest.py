import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import pytest
from support.faults.disk import Disk
from support.faults.strikes import Tally


@pytest.fixture(scope="module")
def disk():
    # PostgreSQL's own user can't enter pytest's folders.
    with tempfile.TemporaryDirectory() as folder, Disk(Path(folder)) as mounted:
        yield mounted


@pytest.fixture
def tally(record_property):
    yield (counted := Tally())
    record_property("strikes", [[*key, count] for key, count in counted.items()])


def pytest_terminal_summary(terminalreporter):
    """Print the strikes that hit on each engine: by fault, and then by operation."""
    faults, operations = defaultdict(Counter), defaultdict(Counter)
    for report in terminalreporter.getreports(""):  # those of set-ups and teardowns
        for engine, fault, operation, count in dict(report.user_properties).get("strikes", ()):
            faults[engine][fault] += count
            operations[engine][operation] += count
    for engine in sorted(faults):
        terminalreporter.section(f"{faults[engine].total()} strikes on {engine}")
        for counts in (faults[engine], operations[engine]):
            terminalreporter.line(", ".join(f"{name}: {n}" for name, n in counts.most_common()))
