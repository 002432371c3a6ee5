"""Running the tests that `--test-once` had dbt leave out, so that they count as dbt's own.

A model's contract runs its tests on the frozen copy, where a failure also stops all that is built
on the model. Every other test runs on dbt's table before the gate. dbt gets any that can't run.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress

from msgspec.structs import replace

from dataraft_dbt.dbt.artifacts.manifest import Node
from dataraft_dbt.dbt.artifacts.run_results import GOOD_STATUSES, NodeResult
from dataraft_dbt.dbt.builds.build_result import BuildResult
from dataraft_dbt.dbt.builds.compiled_project import Compiled
from dataraft_dbt.dbt.builds.invocation import Invocation
from dataraft_dbt.dbt.builds.receipts import keep_our_tests, with_our_tests
from dataraft_dbt.dbt.commands.selection import exactly, options_of
from dataraft_dbt.dbt.contracts.known_tests import known_tests
from dataraft_dbt.dbt.gate.history_file import add_verdicts
from dataraft_dbt.dbt.gate.timeline import timeline_of
from dataraft_dbt.dbt.project.data_tests import tested_by
from dataraft_dbt.dbt.project.nodes import label_tests, tests_of
from dataraft_dbt.display import count_of
from dataraft_dbt.errors import BuildFailed, DataraftError, log
from dataraft_dbt.lake.lake import LakeLike, opened
from dataraft_dbt.lake.results import RunResult
from dataraft_dbt.publication.dbt_runs import run_dbt
from dataraft_dbt.publication.live_tests import run_live_tests
from dataraft_dbt.publication.refusals.lake_identity import require_built_here
from dataraft_dbt.publication.request.arguments import Request
from dataraft_dbt.publication.request.asset import Asset
from dataraft_dbt.publication.subjects.dbt_session import share_dbt_session


class DueTests:
    """The due tests of one publication's build. `build` has the results so far."""

    def __init__(
        self, given: LakeLike, build: BuildResult, assets: Sequence[Asset], request: Request
    ) -> None:
        self._given, self._assets, self._request = given, assets, request
        self.build = build
        if inherited := frozenset(self._left_by_earlier_commands()):
            self._update(replace(build.last, left_to_us=build.last.left_to_us | inherited))
        if build.target_path:  # another publication may have run them
            self._update(with_our_tests(build.target_path, self.build.last))

    def run_before_gate(self) -> None:
        """Run the tests that can't wait for a frozen copy, and note in `build` those that can."""
        build, due = self.build, self.build.last.due_tests
        if not due or timeline_of(build).flaw(build.last):
            return
        on_copies = due.intersection(self._left_for_copies())
        is_sound = self._run_on_live_tables(due - on_copies) and self.build.success
        if is_sound:
            self.build = replace(self.build, tests_on_copies=on_copies)
        else:  # the gate may hold a model before its copy is made, and must know all the causes
            self._run_all()

    @contextmanager
    def recording(self, runs: Sequence[RunResult]) -> Iterator[None]:
        """Record the verdicts of the runs made in the block, then run any test still due."""
        try:
            yield
        except DataraftError:
            self._finish(runs)
            raise
        self._finish(runs)

    def _finish(self, runs: Sequence[RunResult]) -> None:
        """Do what `recording` does after its block. The publication's outcome stands."""
        if not self.build.tests_on_copies:
            return
        manifest, results = self.build.manifest, []
        for run in runs:
            statuses = run.quality.dbt_statuses
            tests = label_tests(tests_of(manifest, manifest.nodes[run.provenance.node]))
            results += [
                NodeResult(test.unique_id, statuses[label])
                for label, test in tests.items()
                if label in statuses
            ]
        self._record(
            [result for result in results if result.unique_id in self.build.tests_on_copies]
        )
        try:
            self._run_all()
        except DataraftError as error:
            log.warning("Some of dbt's tests are still due: %s", error)

    def _left_by_earlier_commands(self) -> Iterator[str]:
        """Yield the tests that an earlier command left to us, and that no command has run since.

        `dbt retry` knows nothing of them, and neither does a `dbt test` of something else.
        """
        build, timeline = self.build, timeline_of(self.build)
        manifest, nodes = build.manifest, [asset.node for asset in self._assets]
        places = timeline.places_of(nodes)
        lineage = frozenset().union(*(manifest.lineage(node.unique_id) for node in nodes))
        for place, invocation in enumerate(build.invocations):
            for key in invocation.left_to_us if invocation is not build.last else ():
                last = timeline.last(key)
                has_run = last and last.place >= place and last.status != "skipped"
                if has_run or key not in manifest.nodes or self._is_skipped(manifest.nodes[key]):
                    continue
                if place in places or not lineage.isdisjoint(tested_by(manifest, key)):
                    yield key

    def _is_skipped(self, test: Node) -> bool:
        """Say whether dbt failed to build a table that the test reads."""
        made = map(self.build.results.get, test.depends_on.nodes)
        return any(one and one.status not in GOOD_STATUSES for one in made)

    def _left_for_copies(self) -> Iterator[str]:
        """Yield the tests that their models' contracts will run, and whose failure stops enough."""
        manifest, request = self.build.manifest, self._request
        keys = [asset.node.unique_id for asset in self._assets]
        upstream = {key for one in keys for key in manifest.lineage(one) - {one}}
        for asset in self._assets:
            # A waiver can't let one of dbt's failures by. With `partial`, others may commit first.
            is_first = request.is_split and asset.node.unique_id in upstream
            if asset.is_checked_as_in_dbt and not (is_first or request.waivers(asset.name)):
                tests = tests_of(manifest, asset.node)
                yield from (t.unique_id for t in tests if known_tests(manifest).compile(t))

    def _run_all(self) -> None:
        """Run all that are still due on dbt's tables, and have dbt run those that we can't."""
        if not self._run_on_live_tables(self.build.last.due_tests):
            self._hand_to_dbt(self.build.last.due_tests)

    def _run_on_live_tables(self, due: Collection[str]) -> bool:
        """Run tests on dbt's tables, a table's together, and say whether each got a result."""
        build, compiler = self.build, known_tests(self.build.manifest)
        results, runnable = [], []
        for test in (build.manifest.nodes[key] for key in sorted(due)):
            if self._is_skipped(test):
                results.append(NodeResult(test.unique_id, "skipped"))
            elif compiler.compile(test):
                runnable.append(test)
        if runnable:
            log.info("Running %s on dbt's tables", count_of(len(runnable), "test"))
            with opened(self._given) as lake:
                require_built_here(lake, build, self._assets, self._request)
                share_dbt_session(lake, Compiled.of(build))
                results += run_live_tests(lake.engine, build.manifest, runnable)
        self._record(results)
        return len(results) == len(due)

    def _hand_to_dbt(self, due: Collection[str]) -> None:
        """Have dbt run tests, and add that invocation to the build."""
        build = self.build
        log.warning("dbt now runs %s that could not run here.", count_of(len(due), "test"))
        options = options_of(build) | {"--target-path": build.target_path}
        words = ["test", *(f"{option}={value}" for option, value in options.items() if value)]
        words += ["--indirect-selection=empty", "--select"]
        words += [exactly(build.manifest.nodes[key]) for key in sorted(due)]
        ran: Collection[str] = ()
        with suppress(BuildFailed):
            tested = run_dbt(
                words,
                build.project_dir or ".",
                env=build.env,
                executable=build.executable,
                stop_on_failure=False,
            )
            ran = tested.results
        self._record([NodeResult(key, "error") for key in due if key not in ran])
        if ran:
            self.build = replace(
                self.build,
                manifest=tested.manifest,
                run_results=tested.run_results,
                invocations=(*self.build.invocations, tested.last),
            )

    def _record(self, results: list[NodeResult]) -> None:
        """Add results to the build, to its receipt and to the target's history."""
        if not results:
            return
        self._update(self.build.last.with_results(results))
        if folder := self.build.target_path:
            try:
                add_verdicts(folder, self.build.last, results)
                keep_our_tests(folder, self.build.last)
            except OSError as error:
                log.warning("The results of dbt's tests were not kept: %s", error)

    def _update(self, last: Invocation) -> None:
        """Put an invocation with more results in the place of the build's last."""
        build = self.build
        last = replace(last, source=build.manifest)
        invocations = tuple(last if one is build.last else one for one in build.invocations)
        self.build = replace(build, run_results=last.run_results, invocations=invocations)
