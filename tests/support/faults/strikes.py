"""The faults. Each makes calls in workers, and gives whether it hit them, and how they ended.

A scene gives them its `engine`, `server`, `disk`, random `pick` and `seconds_to_publish`.
"""

import math
import os
import re
import signal
import time
from collections import Counter
from contextlib import suppress

from support.faults.workers import Worker

import dataraft_dbt as dr

FIRST_SEED = int(os.environ.get("DATARAFT_SEED", "0"))
_LOST_RACE = re.compile("has a ledger|no current release|replaced no other|was pruned")
_WITHOUT_A_REVISION = ("mirror", "compact", "dbt")
_seconds = {}  # that each kind of call was seen to take
_statements = {}  # about how many each sends from its first commit on


class Tally(Counter):
    """The strikes that hit, by engine, fault and operation."""

    def add(self, engine, fault, operation):
        self[engine, fault.__name__, operation] += 1


def none(scene, call):
    worker = Worker(call)
    worker.begin()
    _assert_untroubled(ending := worker.ending())
    return False, [ending]


def kill(scene, call):
    ending = _strike(scene, call, Worker.kill)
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
    first, second = scene.pick.sample(workers, 2)
    pause = min(_moment(scene, call) for call in calls) / 2  # so that both are still running
    first.begin()
    time.sleep(scene.pick.choice([0, 0, pause]))
    second.begin()
    if is_fatal and not first.ends_within(pause * scene.pick.choice([1, 2])):
        first.kill()
    endings = {worker: worker.ending() for worker in (first, second)}
    # Of two adoptions, one may lose the race for a name, and asks to be run again.
    lost = [one for one in endings.values() if one.problems and _name_of(calls[0]) == "adopt"]
    for ending in endings.values():
        if [ending] != lost:
            _assert_untroubled(ending)
    has_met = endings[second].began < endings[first].ended
    return has_met and is_fatal == (endings[first].how == "killed"), [*map(endings.get, workers)]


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


def _strike(scene, call, blow):
    """A call mostly reads, so two blows in three fall after it has begun to commit.

    One of those two falls between two statements, since a commit is too short to hit by the clock.
    """
    aim = scene.pick.choice(["anywhere", "late", "between statements"])
    if aim == "between statements" and _name_of(call) not in _WITHOUT_A_REVISION:
        return _strike_between_statements(scene, call, blow)
    late = aim == "late" and _name_of(call) not in _WITHOUT_A_REVISION
    worker, key = Worker(call, late), (scene.engine, _name_of(call), late)
    worker.begin()
    if not (has_ended := worker.ends_within(_moment(scene, call, late))):
        with suppress(ProcessLookupError):
            blow(worker)
    ending = worker.ending()
    # A hit lengthens the estimate a little, so that the call's last moments get their turn.
    _seconds[key] = ending.ended - ending.began if has_ended else _estimate(scene, key) * 1.1
    return ending


def _strike_between_statements(scene, call, blow):
    key = scene.engine, _name_of(call)
    most = _statements.get(key, 20)
    engine = "duckdb" if scene.engine.startswith("ducklake") else scene.engine
    worker = Worker(call, late=True, pause=(engine, int(most * scene.pick.random() ** 2)))
    if worker.begin():
        blow(worker)
    ending = worker.ending()
    _statements[key] = max(5, most * (0.7 if ending.how == "done" and not ending.problems else 1.1))
    return ending


def _moment(scene, call, late=False):
    share = scene.pick.random()
    seconds = _estimate(scene, (scene.engine, _name_of(call), late))
    return seconds * (share if late else math.sqrt(share))


def _name_of(call):
    return getattr(call, "name", None) or call.func.__name__.lstrip("_")


def _estimate(scene, key):
    return _seconds.get(key, scene.seconds_to_publish / 2)


def _is_refusal(ending):
    return isinstance(ending.error, dr.DataraftError) and _LOST_RACE.search(str(ending.error))


def _assert_untroubled(ending):
    assert not ending.problems or _is_refusal(ending), ending.problems[0]
