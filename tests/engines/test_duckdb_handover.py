"""A program that opens a file just as we close it must find it locked, or find its last header."""

import gc
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from support.ducklake import ON_DUCKLAKE

import dataraft_dbt as dr
from dataraft_dbt.engines.duckdb import compaction, lock_handover

LOCK = "import fcntl, sys; fcntl.lockf(open(sys.argv[1], 'r+'), fcntl.LOCK_EX | fcntl.LOCK_NB)"


class Pauses(list):
    """For each pause: its length, whether the file was locked, and the file's state."""

    def __init__(self, monkeypatch, lake):
        self.file = Path(str(lake).removeprefix("ducklake:"))
        monkeypatch.setattr(lock_handover, "time", SimpleNamespace(sleep=self.sleep))

    def sleep(self, seconds):
        other = subprocess.run([sys.executable, "-S", "-c", LOCK, self.file], capture_output=True)
        self.append(
            (seconds, b"BlockingIOError" in other.stderr, lock_handover.state_of(self.file))
        )

    def follow_the_last_write(self):
        is_whole = not Path(f"{self.file}.wal").exists()
        return is_whole and self[-1:] == [(0.05, True, lock_handover.state_of(self.file))]


@pytest.fixture(params=["duckdb", ON_DUCKLAKE])
def on_file(request):
    return request.getfixturevalue("shop" if request.param == "duckdb" else "ducklake_warehouse")


def leave_a_log(file):
    script = "import duckdb, os, sys; c = duckdb.connect(sys.argv[1]); "
    script += "c.execute('create table killed as select 1'); os._exit(0)"
    subprocess.run([sys.executable, "-c", script, file], check=True)
    assert Path(f"{file}.wal").exists()


def test_a_change_pauses_once_after_its_last_write_and_a_read_never(on_file, monkeypatch):
    pauses = Pauses(monkeypatch, on_file.lake)
    on_file.publish()
    assert len(pauses) == 1 and pauses.follow_the_last_write()
    dr.tag(on_file.lake, "orders", "q1")
    assert len(pauses) == 2 and pauses.follow_the_last_write()
    assert dr.source_release(on_file.lake, "orders").to_arrow().num_rows == 1
    with dr.Lake(on_file.lake) as writable:
        assert dr.verify(writable).ok
    assert len(pauses) == 2


def test_a_restore_into_a_new_file_pauses(on_file, monkeypatch, tmp_path):
    on_file.publish()
    dr.mirror(on_file.lake, tmp_path / "mirror")
    new = str(on_file.lake).replace("shop.duck", "new.duck")
    pauses = Pauses(monkeypatch, new)
    dr.restore(new, tmp_path / "mirror")
    assert pauses.follow_the_last_write()


def test_the_log_of_a_killed_writer_is_not_folded_in_without_a_pause(on_file, monkeypatch):
    pauses = Pauses(monkeypatch, on_file.lake)
    leave_a_log(pauses.file)
    dr.Lake(on_file.lake).close()
    assert pauses.follow_the_last_write()


def test_a_reader_that_outlasts_the_writer_pauses_in_its_place(shop, monkeypatch):
    shop.publish("select range as id from range(500000)")
    pauses = Pauses(monkeypatch, shop.lake)
    with dr.Lake(shop.lake) as lake:
        batches = dr.source_release(shop.lake, "orders").to_batches()
        next(batches)
        dr.publish(lake, shop.result, "orders")
    assert not pauses
    list(batches)
    assert pauses.follow_the_last_write()


def test_a_lake_that_is_never_closed_pauses(shop, monkeypatch):
    pauses = Pauses(monkeypatch, shop.lake)
    dr.publish(dr.Lake(shop.lake), shop.result, "orders")
    gc.collect()
    assert pauses.follow_the_last_write()


def test_ctrl_c_does_not_cut_the_pause_short(shop, monkeypatch):
    pauses = Pauses(monkeypatch, shop.lake)

    def interrupted(seconds):
        lock_handover.time.sleep = pauses.sleep
        raise KeyboardInterrupt

    lock_handover.time.sleep = interrupted
    with pytest.raises(KeyboardInterrupt):
        shop.publish()
    assert pauses.follow_the_last_write()


def test_a_compaction_pauses_whether_or_not_it_succeeds(shop, monkeypatch):
    def fail(*arguments):
        raise OSError(28, "No space left on device")

    shop.publish()
    pauses = Pauses(monkeypatch, shop.lake)
    dr.compact(shop.lake)
    assert pauses.follow_the_last_write()
    leave_a_log(shop.lake)
    monkeypatch.setattr(compaction, "_copy", fail)
    with pytest.raises(dr.LakeError, match="No space"):
        dr.compact(shop.lake)
    assert pauses.follow_the_last_write()


def test_the_file_alone_holds_the_release(shop, tmp_path):
    release = shop.publish().id
    alone = shutil.copy(shop.lake, tmp_path / "alone.duckdb")
    assert dr.source_release(alone, "orders").release == release
