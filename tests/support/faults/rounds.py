"""One round: an operation meets a fault, and then the lake must be sound and need no repair."""

import math
import os
import re
import signal
import time
from contextlib import suppress

from support.faults import operations
from support.faults.operations import PAIR, SINGLE
from support.faults.workers import Worker

import dataraft_dbt as dr

_UNCHANGED = re.compile("Nothing was (changed|published|erased)|Consumers see what they saw before")
_LOST_RACE = re.compile("has a ledger|no current release|replaced no other|was pruned")
_seconds = {}  # that each kind of call was seen to take


def play(scene, operation, fault, tries=8):
    """Whether the fault struck. A call can end before it comes, and is then made again."""
    for _ in range(tries):
        played = [operation, *_rivals(scene, operation, fault)]
        calls = [one(scene) for one in played]
        has_struck, endings = fault(scene, *calls)
        for ending in endings:
            assert ending.how != "crash", ending.problems[0]
            # DuckDB's extension ends the process if its server dies just before a rollback.
            may_abort = (scene.engine, fault) == ("ducklake_postgres", server_kill)
            assert ending.how != "aborted" or may_abort, ending.problems[0]
        with_mirror = bool(operations.WRITING_THE_MIRROR.intersection(played))
        acknowledged = [entry for ending in endings for entry in ending.entries]
        new = scene.assert_sound(acknowledged, with_mirror)
        if len(endings) == 1 and _UNCHANGED.search(str(endings[0].error)):
            changes = {entry for entry in new if entry[1] != "held"}  # which records the miss
            assert not changes, f"{endings[0].error}, but the ledger has {changes}"
        assets = SINGLE if operations.retire in played else scene.pick.choice([SINGLE, PAIR])
        if has_struck or operations.retire in played:
            scene.assert_needs_no_repair(assets, with_mirror)
        names, hows = "+".join(one.__name__ for one in played), "+".join(e.how for e in endings)
        outcome = ["struck" if has_struck else "missed", hows, "stored" if new else "unchanged"]
        print("\nround", scene.engine, fault.__name__, names, *outcome, flush=True)
        if has_struck:
            return True
    return False


def kill(scene, call):
    ending = _strike(scene, call, lambda worker: worker.process.kill())
    _assert_untroubled(ending)
    return ending.how == "killed", [ending]


def ctrl_c(scene, call):
    ending = _strike(scene, call, lambda worker: os.kill(worker.process.pid, signal.SIGINT))
    _assert_untroubled(ending)
    return ending.how == "interrupted", [ending]


def server_kill(scene, call):
    ending = _strike(scene, call, lambda _: scene.server.kill())
    scene.server.revive()
    return bool(ending.problems), [ending]


def race(scene, *calls, is_fatal=False):
    workers = [Worker(call) for call in calls]
    scene.pick.shuffle(workers)
    for worker in workers:
        worker.begin()
        time.sleep(scene.pick.choice([0, 0, _moment(scene, calls[0]) / 2]))
    if is_fatal and not workers[0].ends_within(_moment(scene, calls[0])):
        workers[0].process.kill()
    endings = [worker.ending() for worker in workers]
    for ending in endings:
        _assert_untroubled(ending)
    has_met = endings[1].began < endings[0].ended
    return has_met and is_fatal == (endings[0].how == "killed"), endings


def race_and_kill(scene, *calls):
    return race(scene, *calls, is_fatal=True)


def full_disk(scene, call):
    worker = Worker(call)
    with scene.disk.leaving(scene.pick.choice([0, int(2 ** scene.pick.uniform(12, 17))])):
        worker.begin()
        ending = worker.ending()
    if scene.server:
        scene.server.revive()
    return bool(ending.problems) and not _is_refusal(ending), [ending]


def _rivals(scene, operation, fault):
    if fault not in (race, race_and_kill):
        return []
    if operation is operations.restore:
        return [operation]
    others = [one for one in scene.operations if one is not operations.restore]
    return [scene.pick.choice([operation, scene.pick.choice(others), scene.pick.choice(others)])]


def _strike(scene, call, blow):
    """A call mostly reads, so half of the blows fall after it has begun to commit."""
    late = scene.pick.random() < 0.5 and call.func not in operations.COMMITTING_BY_RENAME
    worker, key = Worker(call, late), (scene.engine, call.func, late)
    worker.begin()
    if not (has_ended := worker.ends_within(_moment(scene, call, late))):
        with suppress(ProcessLookupError):
            blow(worker)
    ending = worker.ending()
    # A hit lengthens the estimate a little, so that the call's last moments get their turn.
    _seconds[key] = ending.ended - ending.began if has_ended else _estimate(scene, key) * 1.1
    return ending


def _moment(scene, call, late=False):
    share = scene.pick.random()
    seconds = _estimate(scene, (scene.engine, call.func, late))
    return seconds * (share if late else math.sqrt(share))


def _estimate(scene, key):
    return _seconds.get(key, scene.seconds_to_publish / 2)


def _is_refusal(ending):
    return isinstance(ending.error, dr.DataraftError) and _LOST_RACE.search(str(ending.error))


def _assert_untroubled(ending):
    assert not ending.problems or _is_refusal(ending), ending.problems[0]
