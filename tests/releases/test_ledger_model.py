"""The ledger against a simple model, under random sequences of operations."""

import shutil

import duckdb
import pytest
from hypothesis import Phase, settings, strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test
from support.warehouse import rows_of

import dataraft_dbt as dr

CONTRACT = dr.Contract(columns={"id": dr.Column(min=0)})
ASSETS = st.sampled_from(["orders", "customers"])


class Expected:
    def __init__(self):
        self.values, self.days, self.replaced, self.tags = {}, {}, {}, {}
        self.pruned, self.backfills, self.current = set(), set(), None
        self.bundles, self.newest, self.is_held = {}, None, False

    def go_to(self, release):
        self.current, self.is_held = release, self.newest not in (None, release)

    def pick(self, number):
        return list(self.values)[number % len(self.values)]


def test_the_ledger_follows_the_model(shop, tmp_path):
    pristine = shutil.copy(shop.lake, tmp_path / "pristine")

    class Machine(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.connection = duckdb.connect(shutil.copy(pristine, shop.lake))
            self.lake = dr.Lake(self.connection)
            self.model = {"orders": Expected(), "customers": Expected()}

        def teardown(self):
            try:
                if dr.list_assets(self.lake):
                    assert dr.verify(self.lake).ok
            finally:
                self.connection.close()

        @rule(
            values=st.dictionaries(ASSETS, st.integers(-1, 4), min_size=1),
            day=st.integers(1, 3),
        )
        def publish(self, values, day):
            if any(self.model[asset].is_held for asset in values):
                with pytest.raises(dr.PublicationRefused, match="held after a rollback"):
                    dr.publish_bundle(self.lake, shop.result, list(values))
            for asset, value in values.items():
                self.connection.execute(f"update {asset} set id = {value}")
            bundle = dr.publish_bundle(
                self.lake,
                shop.result,
                dict.fromkeys(values, CONTRACT),
                business_date=f"2025-01-0{day}",
                backfill=True,
                waive=dict.fromkeys(["rolled_back", "backfilled"], "the model has one build"),
                stop_on_failure=False,
            )
            assert (bundle.status == "published") == (min(values.values()) >= 0)
            models = [self.model[asset] for asset in values]
            is_late = any(m.current and m.days[m.current] > day for m in models)
            for model, (asset, run) in zip(models, bundle.runs.items(), strict=True):
                if bundle.status == "published":
                    model.values[run.id], model.days[run.id] = values[asset], day
                    model.replaced[run.id] = None if is_late else model.current
                    model.backfills |= {run.id} if is_late else set()
                    model.bundles[run.id] = bundle.bundle
                    if not is_late:
                        model.newest = run.id
                        model.go_to(run.id)

        @rule(asset=ASSETS, number=st.none() | st.integers(0, 9))
        def rollback(self, asset, number):
            model = self.model[asset]
            to = model.pick(number) if model.values and number is not None else None
            target = to or model.replaced.get(model.current)
            if target is None or target in model.pruned:
                with pytest.raises(dr.ReleaseNotFound):
                    dr.rollback(self.lake, asset, to, alone=True)
            else:
                dr.rollback(self.lake, asset, to, alone=True)
                model.go_to(target)

        @rule(asset=ASSETS)
        def rollback_with_its_bundle(self, asset):
            own = self.model[asset]
            bundle = own.bundles.get(own.current)
            mates = [m for m in self.model.values() if m.bundles.get(m.current) == bundle]
            moves = {m: m.replaced[m.current] for m in mates if m.replaced.get(m.current)}
            if own not in moves or any(release in m.pruned for m, release in moves.items()):
                with pytest.raises(dr.ReleaseNotFound):
                    dr.rollback(self.lake, asset)
            else:
                dr.rollback(self.lake, asset)
                for model, release in moves.items():
                    model.go_to(release)

        @rule(asset=ASSETS)
        def retire(self, asset):
            if self.model[asset].current:
                dr.retire(self.lake, asset)
                self.model[asset].current = None

        @rule(asset=ASSETS, name=st.sampled_from("ab"), number=st.integers(0, 9))
        def tag_or_untag(self, asset, name, number):
            model = self.model[asset]
            if name in model.tags and number % 2:
                assert dr.untag(self.lake, asset, name) == model.tags.pop(name)
            elif model.values and model.pick(number) not in model.pruned:
                model.tags[name] = dr.tag(self.lake, asset, name, model.pick(number), move=True)

        @rule(keep=st.integers(0, 2))
        def prune(self, keep):
            doomed = set()
            for model in self.model.values():
                kept = [release for release in model.values if release not in model.pruned]
                counted = [release for release in kept if release not in model.backfills]
                if keep:
                    kept = kept[: kept.index(counted[-keep:][0])] if counted else []
                old = set(kept) - {model.current, *model.tags.values()}
                old -= {model.replaced.get(model.current)} if keep > 1 else set()
                model.pruned |= old
                doomed |= old
            assert {e.run for e in dr.prune(self.lake, keep=keep, apply=True).releases} == doomed

        @invariant()
        def consumers_see_the_model(self):
            views = self.connection.execute(
                "select view_name from duckdb_views() where schema_name = 'published'"
            ).fetchall()
            assert {name for (name,) in views} == {a for a, m in self.model.items() if m.current}
            held = {one.asset for one in dr.list_assets(self.lake) if one.rollback}
            assert held == {a for a, m in self.model.items() if m.current and m.is_held}
            for asset, model in self.model.items():
                if model.current:
                    assert dr.source_release(self.lake, asset).release == model.current
                    seen = self.connection.execute(f"from published.{asset}").fetchall()
                    assert seen == [(model.values[model.current],)]
                for name, release in model.tags.items():
                    assert dr.source_release(self.lake, asset, name).release == release
                for release in list(model.values)[-3:]:
                    if release in model.pruned:
                        with pytest.raises(dr.ReleasePruned):
                            dr.source_release(self.lake, asset, release)
                    else:
                        source = dr.source_release(self.lake, asset, release)
                        assert rows_of(source) == [(model.values[release],)]

    # Shrinking a failure here takes minutes.
    quick = settings(max_examples=12, stateful_step_count=25, phases=[Phase.generate])
    run_state_machine_as_test(Machine, settings=quick)
