"""Whole processes that copy a table and check the same rules: ours beside the peers'.

Usage: python benchmarks/compare.py [WORKLOAD...] [--repeats N] [--chart FILE] [--only NAME...]
"""

import argparse
import shutil
import statistics
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from harness import (
    BIN,
    built_project,
    plant,
    require_caught,
    restore,
    run,
    sql,
    table,
    used_bytes,
    write,
)
from peers.chart import bar_chart
from peers.contenders import BARE_COPY, PEERS, SODAS, Peer
from tables import DAYS, WORKLOADS

from dataraft_dbt.documents.yaml_text import write_yaml

PUBLISH, CHECK = (
    [BIN / "dataraft", c, "source", "--contract", "c.yml"] for c in ("publish", "check")
)
FIRST = "dataraft, first release"
OLDER_FILE = "unchanged, DuckDB 1 file"
SOME = "hash(order_id, 'day') % 100 = 0"
CHANGED = "select * replace (customer_id + ({})::int as customer_id) from source"
LATER = {
    "unchanged": "select 1",
    OLDER_FILE: "select 1",
    "1% appended": "insert into source select * replace (order_id + {rows} as order_id) "
    "from source where rowid < {rows} // 100",
    **{f"1% {kind}": change.format(day="'day'") for kind, change in DAYS.items()},
    "reordered, 1% changed": f"create or replace table source as {CHANGED.format(SOME)} "
    "order by hash(order_id)",
    "every row changed": f"create or replace table source as {CHANGED.format('true')}",
}


@dataclass
class Entry:
    """`saved` is the lake that is put back before every run."""

    saved: Path
    command: Callable
    peer: Peer | None = None


class Race:
    def __init__(self, name, workload, peers):
        self.workload, self.peers = workload, peers
        self.project = built_project(name, {"source": workload.select})
        self.lake = self.project / "lake.duckdb"
        write(
            self.project,
            {"contract.json": workload.contract, "c.yml": write_yaml(workload.contract)},
        )
        self.built = self._save("built")
        [(self.rows,)] = sql(self.built, "select count(*) from source")
        self.publish = partial(run, PUBLISH, self.project)
        self.entries = {FIRST: Entry(self.built, self.publish)}
        for peer in [BARE_COPY, *peers]:
            self._restore_built(peer.older_duckdb)
            if peer.set_up:
                peer.set_up(peer, self.project, workload.contract)
            saved = self._save(peer.name) if peer.set_up else self.built
            self.entries[peer.name] = Entry(saved, partial(peer.run, self.project), peer)

    def add_later_releases(self):
        """Each is a published table that was then changed as a day of dbt would change it."""
        for name, change in LATER.items():
            self._restore_built(name == OLDER_FILE)
            self.publish()
            sql(self.lake, change.format(rows=self.rows))
            self.entries[f"dataraft, {name}"] = Entry(self._save(name), self.publish)

    def add_checks_alone(self):
        self.entries["dataraft check"] = Entry(self.built, partial(run, CHECK, self.project))
        for soda in (peer for peer in SODAS if peer in self.peers):
            check = partial(soda.run, self.project, "--check-only")
            self.entries[f"{soda.name} check"] = Entry(self.built, check, soda)

    def prove_that_all_catch(self, check, fault):
        for entry in (e for e in self.entries.values() if e.peer is not BARE_COPY):
            restore(entry.saved, self.lake)
            plant(self.lake, "source", fault)
            if entry.peer:
                require_caught(entry.command, entry.peer.evidence, entry.peer.caught)
            else:
                require_caught(entry.command, f"{check} failed")

    def time(self, repeats):
        """For each entry: median seconds, peak bytes, and the bytes that it added to the lake."""
        runs, added = defaultdict(list), {}
        for _ in range(repeats):
            for name, entry in self.entries.items():
                restore(entry.saved, self.lake)
                runs[name].append(entry.command()[:2])
                added[name] = used_bytes(self.lake) - used_bytes(entry.saved)
        return {
            name: (statistics.median(s for s, _ in found), max(m for _, m in found), added[name])
            for name, found in runs.items()
        }

    def _restore_built(self, in_older_format):
        if not in_older_format:
            restore(self.built, self.lake)
            return
        self.lake.unlink()
        old = f"attach '{self.lake}' as old (storage_version 'v1.5.0')"
        new = f"attach '{self.built}' as new (read_only)"
        sql(":memory:", f"{old}; {new}; create table old.source as from new.source")

    def _save(self, name):
        return shutil.copy(self.lake, self.project / f"{name}.saved")


def report(title, results, peers):
    def fastest(names):
        return min((results[name][0] for name in names if name in results), default=float("nan"))

    rows = []
    for name, (seconds, memory, added) in sorted(results.items(), key=lambda item: item[1]):
        rivals = (
            [f"{s.name} check" for s in SODAS]
            if name.endswith("check")
            else [p.name for p in peers]
        )
        ratio = f"{fastest(rivals) / seconds:.2f}x" if name.startswith("dataraft") else ""
        storage = (
            f"{added / results[BARE_COPY.name][2]:.2%}" if name.startswith("dataraft,") else ""
        )
        rows.append([name, f"{seconds:.2f}", ratio, f"{memory / 1e6:,.0f}", storage])
    headings = [title, "seconds", "speed-up", "peak MB", "storage, of a copy"]
    print(table(headings, rows), end="\n\n", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=", ".join(WORKLOADS))
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--chart", type=Path, help="draw the large workload into this SVG file")
    parser.add_argument("--only", nargs="*", metavar="PEER", help="leave the other peers out")
    arguments = parser.parse_args()
    peers = [peer for peer in PEERS if arguments.only is None or peer.name in arguments.only]
    for peer in [BARE_COPY, *peers]:
        peer.install()
    for name in arguments.workloads or WORKLOADS:
        workload = WORKLOADS[name]()
        race = Race(name, workload, peers)
        if name == "large":
            race.add_later_releases()
            race.add_checks_alone()
        for check, fault in workload.faults.items():
            race.prove_that_all_catch(check, fault)
        results = race.time(arguments.repeats)
        report(workload.title, results, peers)
        if name == "large" and arguments.chart:
            seconds = {key: found[0] for key, found in results.items() if not key.endswith("check")}
            arguments.chart.write_text(bar_chart(f"Copy and check: {workload.title}", seconds))
        shutil.rmtree(race.project)


if __name__ == "__main__":
    main()
