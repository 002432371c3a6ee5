"""Whole processes that copy a table and check the same rules: ours beside the peers'.

Usage: python benchmarks/compare.py [WORKLOAD...] [--repeats N] [--chart FILE] [--only NAME...]
"""

import argparse
import shutil
import statistics
from collections import defaultdict
from pathlib import Path

from harness import BIN, built_project, restore, run, sql, table, used_bytes, write
from peers.chart import bar_chart
from peers.contenders import BARE_COPY, PEERS, SODAS
from tables import WORKLOADS

from dataraft_dbt.documents.yaml_text import write_yaml

PUBLISH, CHECK = (
    [BIN / "dataraft", c, "source", "--contract", "c.yml"] for c in ("publish", "check")
)
FIRST = "dataraft, first release"


class Race:
    """Each entry starts from its own saved lake, which is put back before every run."""

    def __init__(self, name, workload, peers):
        self.workload, self.peers = workload, peers
        self.project = built_project(name, {"source": workload.select})
        self.lake = self.project / "lake.duckdb"
        write(
            self.project,
            {"contract.json": workload.contract, "c.yml": write_yaml(workload.contract)},
        )
        self.built = self._save("built")
        self.entries = {FIRST: (self.built, lambda: run(PUBLISH, self.project))}
        for peer in [BARE_COPY, *peers]:
            restore(self.built, self.lake)
            if peer.older_duckdb:
                self.lake.unlink()
                old = f"attach '{self.lake}' as old (storage_version 'v1.5.0')"
                new = f"attach '{self.built}' as new (read_only)"
                sql(":memory:", f"{old}; {new}; create table old.source as from new.source")
            if peer.set_up:
                peer.set_up(peer, self.project, workload.contract)
            start = self._save(peer.name) if peer.set_up else self.built
            self.entries[peer.name] = (start, lambda peer=peer: peer.run(self.project))

    def add_later_releases(self):
        """The live table is always the same: what differs is the release before it."""
        kept = sql(self.built, "select count(*) from source")[0][0] * 100 // 101
        earlier = {
            "unchanged": "from whole",
            "1% appended": f"from whole where rowid < {kept}",
            "reordered": "from whole order by all",
        }
        for name, select in earlier.items():
            restore(self.built, self.lake)
            sql(self.lake, f"alter table source rename to whole; create table source as {select}")
            run(PUBLISH, self.project)
            sql(self.lake, "drop table source; alter table whole rename to source")
            self.entries[f"dataraft, {name}"] = (self._save(name), self.entries[FIRST][1])

    def add_checks_alone(self):
        self.entries["dataraft check"] = (self.built, lambda: run(CHECK, self.project))
        for soda in (peer for peer in SODAS if peer in self.peers):
            check = lambda soda=soda: soda.run(self.project, "--check-only")  # noqa: E731
            self.entries[f"{soda.name} check"] = (self.built, check)

    def prove_that_all_catch(self, fault):
        for peer in [None, *self.peers]:
            restore(self.entries[peer.name if peer else FIRST][0], self.lake)
            sql(self.lake, f"update source set {fault} where rowid = 77777")
            if peer is None:
                run(PUBLISH, self.project, expect=1)
            else:
                *_, output = peer.run(self.project, expect=peer.caught)
                assert peer.evidence in output, output

    def time(self, repeats):
        """For each entry: median seconds, peak bytes, and the bytes that it added to the lake."""
        runs, added = defaultdict(list), {}
        for _ in range(repeats):
            for name, (start, command) in self.entries.items():
                restore(start, self.lake)
                runs[name].append(command()[:2])
                added[name] = used_bytes(self.lake) - used_bytes(start)
        return {
            name: (statistics.median(s for s, _ in found), max(m for _, m in found), added[name])
            for name, found in runs.items()
        }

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
            f"{added / results[BARE_COPY.name][2]:.1%}" if name.startswith("dataraft,") else ""
        )
        rows.append([name, f"{seconds:.2f}", ratio, f"{memory / 1e6:,.0f}", storage])
    headings = [title, "seconds", "speed-up", "peak MB", "storage, of a copy"]
    print(table(headings, rows), end="\n\n", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=", ".join(WORKLOADS))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--chart", type=Path, help="draw the large workload into this SVG file")
    parser.add_argument("--only", nargs="*", metavar="PEER", help="leave the other peers out")
    arguments = parser.parse_args()
    peers = [peer for peer in PEERS if arguments.only is None or peer.name in arguments.only]
    print(", ".join(f"{peer.name}: {peer.install()}" for peer in [BARE_COPY, *peers]), end="\n\n")
    for name in arguments.workloads or WORKLOADS:
        workload = WORKLOADS[name]()
        race = Race(name, workload, peers)
        for fault in workload.faults:
            race.prove_that_all_catch(fault)
        if name == "large":
            race.add_later_releases()
            race.add_checks_alone()
        results = race.time(arguments.repeats)
        report(workload.title, results, peers)
        if name == "large" and arguments.chart:
            seconds = {key: found[0] for key, found in results.items() if not key.endswith("check")}
            arguments.chart.write_text(bar_chart(f"Copy and check: {workload.title}", seconds))
        shutil.rmtree(race.project)


if __name__ == "__main__":
    main()
