"""Kills, interrupts, races and a failing disk. `DATARAFT_KILLS=500` makes the long run."""

import collections
import os
import random
import resource
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb
import pytest
from support import faults
from support.faults import ASSETS, CONTRACT
from support.interception import PROCESSES

import dataraft_dbt as dr

KILLS = int(os.environ.get("DATARAFT_KILLS", "20"))
COMMAND = str(Path(sys.executable).with_name("dataraft"))


class Scene:
    """A lake with a bundle in it, and its mirror."""

    def __init__(self, shop, folder):
        self.shop, self.mirror, self.journal = shop, folder / "mirror", folder / "journal"
        self.pick = random.Random(0)
        self.run("bundle", "mirror")

    def run(self, *operations):
        for operation in operations:
            arguments = (self.shop.lake, self.shop.result, self.mirror, self.pick, self.journal)
            faults.operate(*arguments, [operation])

    def worker(self, seed, count, started=None):
        arguments = (self.shop.lake, self.shop.project.target, self.mirror, seed, self.journal)
        process = PROCESSES.Process(target=faults.work, args=(*arguments, count, started))
        process.start()
        return process

    def assert_recovers(self):
        faults.assert_sound(self.shop.lake, self.mirror, faults.read_journal(self.journal))
        self.journal.unlink()
        self.run("bundle")
        assert self.shop.sql("from duckdb_tables() where table_name like 'candidate%'") == []


@pytest.fixture
def scene(shop, tmp_path):
    return Scene(shop, tmp_path)


def test_kills_at_random_moments_lose_nothing_and_need_no_repair(scene):
    interrupted = collections.Counter()
    for seed in range(KILLS):
        started = PROCESSES.Event()
        worker = scene.worker(seed, 1000, started)
        assert started.wait(120)
        time.sleep(scene.pick.uniform(0, 0.5))
        worker.kill()
        worker.join()
        assert worker.exitcode == -signal.SIGKILL
        interrupted[
            [f["began"] for f in faults.read_journal(scene.journal) if "began" in f][-1]
        ] += 1
        scene.assert_recovers()
    print(dict(interrupted))
    assert len(interrupted) >= 3


def test_eight_processes_race_while_dbt_builds_and_others_read(scene):
    scene.shop.project.write({"models/other.sql": "{{ config(materialized='table') }} select 1 id"})
    workers = [scene.worker(seed, 5) for seed in range(8)]
    build = ("build", "--select", "other", "--target-path", "elsewhere")
    with ThreadPoolExecutor(1) as pool:
        # dbt itself doesn't wait for the file, so its run may fail; ours must not.
        building = pool.submit(scene.shop.project.dbt, *build, check=False)
        while any(worker.is_alive() for worker in workers) or not building.done():
            faults.assert_bundle_is_whole(dr.LakeConfig(scene.shop.lake, lock_timeout=120))
            faults.assert_bundle_is_whole(scene.mirror)
            time.sleep(0.1)
    assert [worker.exitcode for worker in workers] == [0] * 8
    scene.assert_recovers()


@pytest.mark.parametrize("through", ["paths", "one lake", "cursors"])
def test_eight_threads_publish_and_prune_shared_parts_while_others_read(scene, through):
    shop, finished = scene.shop, threading.Event()
    connection = None if through == "paths" else duckdb.connect(shop.lake)
    shared = dr.Lake(connection) if through == "one lake" else None

    def lake():
        return shared or dr.LakeConfig(
            connection.cursor() if connection else shop.lake, lock_timeout=120
        )

    def publish(_):
        bundles = []
        for _ in range(3):
            bundles.append(dr.publish_bundle(lake(), shop.result, dict.fromkeys(ASSETS, CONTRACT)))
            dr.prune(lake(), keep=1, apply=True)
        return {bundle.runs["orders"].id for bundle in bundles}

    def read():
        while not finished.is_set():
            sources = dr.source_bundle(lake(), ASSETS).values()
            assert len({source.record.bundle.id for source in sources}) == 1

    with ThreadPoolExecutor(10) as pool:
        readers = [pool.submit(read) for _ in range(2)]
        try:
            published = set().union(*pool.map(publish, range(8)))
        finally:
            finished.set()
        for reader in readers:
            reader.result()
    if connection:
        connection.close()
    assert len(published) == 24
    assert published <= {step.run for step in dr.history(shop.lake, "orders", limit=None)}
    scene.assert_recovers()


def test_ctrl_c_stops_the_command_cleanly(scene):
    endless = "select range as id, 0 as batch from range(20000000000) where hash(range) = 1"
    scene.shop.sql(f"drop table payments; create view payments as {endless}")
    options = {"cwd": scene.shop.project.folder, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([COMMAND, "publish", "payments"], **options) as process:
        assert process.stderr.readline() == "Freezing payments...\n"
        process.send_signal(signal.SIGINT)
        assert process.wait(15) == 130
        assert "Traceback" not in process.stderr.read()
    scene.shop.sql("drop view payments")
    scene.assert_recovers()


@pytest.mark.parametrize("room", [0, 300_000, 3_000_000])
def test_a_full_disk_is_a_clear_error(scene, room):
    scene.shop.put("select range as id, hash(range) as batch from range(1000000)", "payments")
    limit = scene.shop.lake.stat().st_size + room if room else 100
    done = subprocess.run(
        [COMMAND, "publish", "payments"],
        cwd=scene.shop.project.folder,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
        capture_output=True,
        text=True,
    )
    assert (done.returncode, "Traceback" in done.stderr) == (2, False), done.stderr
    assert "File too large" in done.stderr
    scene.assert_recovers()


def test_a_read_only_file_is_read_but_not_published_to(scene):
    scene.shop.lake.chmod(0o444)
    as_a_user = ["setpriv", "--bounding-set=-dac_override"] * (os.geteuid() == 0)
    options = {"cwd": scene.shop.project.folder, "capture_output": True, "text": True}
    refused = subprocess.run([*as_a_user, COMMAND, "publish", "orders"], **options)
    assert (refused.returncode, "Permission denied" in refused.stderr) == (2, True)
    assert subprocess.run([*as_a_user, COMMAND, "verify"], **options).returncode == 0
    scene.shop.lake.chmod(0o644)
    scene.assert_recovers()
