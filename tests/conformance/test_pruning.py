"""What only a pruned release showed leaves the parts that it shared."""

import random
import re
from datetime import timedelta

import pytest
from support.traces import everything_stored, mirrored
from support.warehouse import rows_of

import dataraft_dbt as dr
from dataraft_dbt.cli.main import main
from dataraft_dbt.releases import trim
from dataraft_dbt.releases.lookup import with_rows
from dataraft_dbt.store import sharing

PEOPLE = (
    "select i as id, cast({} as varchar(20)) as email, cast(i as decimal(9, 2)) as pay "
    "from generate_series({}, 99) as t(i)"
)
EMAIL = "'u' || i || '@x'"


def emails_in(text):
    return set(re.findall(r"u\d+@x", text))


def test_a_column_that_became_constant_and_removed_rows_go(house, tmp_path, caplog):
    first = house.put_as_written(PEOPLE.format(EMAIL, 0)).publish()
    second = house.put_as_written(PEOPLE.format("null", 3)).publish()
    dr.lock(house.lake, ["orders"], lock := tmp_path / "lock")
    dr.mirror(house.lake, mirror := tmp_path / "mirror")
    rows = house.read()

    plan = dr.prune(house.lake, keep=1)
    assert (plan.hidden_rows, len(plan.trimmed), second.record.shared_rows) == (100, 1, 97)
    assert len(emails_in(everything_stored(house))) == 100
    with dr.Lake(mirror, read_only=True) as opened_before:
        assert dr.prune(house.lake, keep=1, apply=True).trimmed == plan.trimmed
        dr.mirror(house.lake, mirror)
        assert rows_of(dr.source_release(opened_before, "orders")) == rows
        with pytest.raises(dr.ReleasePruned):
            rows_of(dr.source_release(opened_before, "orders", first.id))
    assert not emails_in(everything_stored(house) + mirrored(mirror))
    assert [piece.part.rows for piece in dr.get_run(house.lake, "orders").record.slices] == [97]
    for place in (house.lake, mirror):
        assert rows_of(dr.source_release(place, "orders", lock=lock)) == rows
        assert dr.verify(place).problems == ()
    assert "erased" not in caplog.text
    assert house.rows("published", "orders") == rows
    assert dr.prune(house.lake, keep=1, apply=True).trimmed == ()
    assert house.put_as_written(PEOPLE.format("null", 4)).publish().record.shared_rows == 96


def test_a_value_goes_from_the_rows_in_which_no_release_reads_it(house, tmp_path):
    runs = [
        house.put_as_written(PEOPLE.format(*given)).publish()
        for given in [(EMAIL, 0), ("'hidden'", 0), (EMAIL, 2)]
    ]
    assert runs[2].record.shared_rows == 98
    dr.mirror(house.lake, tmp_path / "mirror")
    assert dr.prune(house.lake, release=runs[0].id, apply=True).hidden_rows == 2
    dr.mirror(house.lake, tmp_path / "mirror")
    for text in (everything_stored(house), mirrored(tmp_path / "mirror")):
        assert emails_in(text) == {f"u{n}@x" for n in range(2, 100)}
    assert {row[1] for row in house.read(release=runs[1].id)} == {"hidden"}
    assert dr.verify(house.lake).problems == ()


@pytest.mark.parametrize("seed", range(1, 3))
def test_the_store_holds_just_what_the_kept_releases_show(house, seed):
    pick, kept, ids = random.Random(seed), {}, set(range(100))
    for step in range(9):
        ids = ids - set(pick.sample(sorted(ids), 2)) | {100 + 3 * step + n for n in range(step % 3)}
        email = pick.choice([EMAIL, EMAIL, f"'u{1000 + step}@x'", "null"])
        select = PEOPLE.replace("99", "200").format(email, 0)
        run = house.put_as_written(f"{select} where i in {tuple(ids)}").publish()
        kept[run.id] = house.read()
        if len(kept) > 2:
            del kept[gone := pick.choice(list(kept)[:-1])]
            assert dr.prune(house.lake, release=gone, apply=True).problems == ()
            assert emails_in(everything_stored(house)) == emails_in(repr(kept))
            assert {key: house.read(release=key) for key in kept} == kept
    assert dr.verify(house.lake).problems == ()


def test_a_read_that_a_trim_overtakes_gets_its_rows(postgres_warehouse, monkeypatch):
    monkeypatch.setattr(sharing, "MIN_ROWS", 1)
    house, trimmed = postgres_warehouse, []
    for first in (0, 1):
        house.put_as_written(PEOPLE.format(EMAIL, first)).publish()

    def overtaken(ledger, run):
        found = with_rows(ledger, run)
        trimmed.extend(dr.prune(house.lake, keep=1, apply=True).trimmed)
        return found

    monkeypatch.setattr("dataraft_dbt.releases.source.with_rows", overtaken)
    assert (len(house.read()), len(trimmed)) == (99, 1)


@pytest.mark.parametrize("is_applied", [True, False])
def test_a_prune_that_another_overtakes_counts_again(postgres_warehouse, monkeypatch, is_applied):
    monkeypatch.setattr(sharing, "MIN_ROWS", 1)
    house, hidden_rows = postgres_warehouse, trim.hidden_rows
    for email in (EMAIL, "null"):
        house.put_as_written(PEOPLE.format(email, 1)).publish()

    def overtaken(lake, runs):
        monkeypatch.setattr(trim, "hidden_rows", hidden_rows)
        assert dr.prune(house.lake, keep=1, apply=True).trimmed
        return hidden_rows(lake, runs)

    monkeypatch.setattr(trim, "hidden_rows", overtaken)
    plan = dr.prune(house.lake, keep=1, apply=is_applied)
    assert (plan.problems, plan.hidden_rows, len(house.read())) == ((), 0, 99)


@pytest.mark.parametrize("is_counted", [True, False])
@pytest.mark.parametrize(("email", "hidden", "left"), [(EMAIL, 3, 96), ("null", 99, 0)])
def test_a_prune_that_an_erasure_overtakes_trims_the_new_part(
    postgres_warehouse, monkeypatch, is_counted, email, hidden, left
):
    monkeypatch.setattr(sharing, "MIN_ROWS", 1)
    house, hidden_rows = postgres_warehouse, trim.hidden_rows
    for given in [(EMAIL, 0), (email, 3)]:
        house.put_as_written(PEOPLE.format(*given)).publish()

    def overtaken(lake, runs):
        monkeypatch.setattr(trim, "hidden_rows", hidden_rows)
        counted = is_counted and hidden_rows(lake, runs)
        dr.erase(house.lake, "orders", where={"id": 50}, reason="on request", apply=True)
        return counted or hidden_rows(lake, runs)

    monkeypatch.setattr(trim, "hidden_rows", overtaken)
    plan = dr.prune(house.lake, keep=1, apply=True)
    assert len(emails_in(everything_stored(house))) == left
    assert (plan.problems, plan.hidden_rows, len(house.read())) == ((), hidden, 96)


def test_retention_trims_weekly_but_a_whole_column_at_once(shop, monkeypatch):
    monkeypatch.setattr(sharing, "MIN_ROWS", 1)
    lake = dr.LakeConfig(shop.lake, retention=dr.Retention(keep=1))

    def night(email, first):
        shop.put(PEOPLE.format(email, first))
        assert dr.publish(lake, shop.result, "orders").problems == []
        return len(emails_in(everything_stored(shop)))

    assert [night(EMAIL, first) for first in range(4)] == [100, 99, 99, 99]
    with monkeypatch.context() as patch:
        patch.setattr(trim, "INTERVAL", timedelta())
        assert night(EMAIL, 4) == 96
    assert night(EMAIL, 5) == 96
    assert dr.prune(lake, keep=1, apply=True).hidden_rows == 1
    assert night("null", 5) == 0
    assert "trim" in str(dr.history(lake, "orders", limit=1))


def test_a_part_that_was_tampered_with_is_named_and_stops_no_prune(shop, monkeypatch, capsys):
    monkeypatch.setattr(sharing, "MIN_ROWS", 1)
    first, _ = (shop.publish(PEOPLE.format(EMAIL, n)) for n in (0, 1))
    shop.sql(f"update {shop.part(first)} set pay = 0")
    assert main(["prune", "--lake", str(shop.lake), "--keep", "1", "--yes"]) == 1
    assert "Not finished: values of pruned releases may stay" in capsys.readouterr().out
    assert dr.history(shop.lake, "orders")[0].kind == "prune"
    assert [problem.kind for problem in dr.verify(shop.lake).problems] == ["part"]


def test_columns_of_every_kind_survive_a_trim(shop, monkeypatch):
    monkeypatch.setattr(sharing, "MIN_ROWS", 1)
    select = (
        "select range as id, [{0}, 1]::int[2] as pair, {{'a': {0}}}::struct(a int) as nested, "
        "(['x', 'y'][1 + {0} % 2])::enum('x', 'y') as label from range({1}, 50)"
    )
    runs = [shop.publish(select.format(*given)) for given in [("range", 0), (7, 0), ("range", 2)]]
    before = [shop.read(release=run.id) for run in runs[1:]]
    done = dr.prune(shop.lake, release=runs[0].id, apply=True)
    assert (done.hidden_rows, done.problems) == (2, ())
    assert [shop.read(release=run.id) for run in runs[1:]] == before
    assert dr.verify(shop.lake).problems == ()
