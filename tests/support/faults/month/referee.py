"""Runs commands under strikes, and holds what they say and what readers see against the model."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from support.faults import strikes
from support.faults.month import model
from support.faults.month.command import Command
from support.faults.month.model import OWNER
from support.faults.month.readers import Mirror, Role, Watch, watching

_SYNCING = ("publish", "publish --build", "rollback", "erase", "mirror")


@dataclass
class Step:
    """A command, and its meaning: a function of a model lake and the ids of any new releases."""

    command: Command
    meaning: Callable


@dataclass
class Result:
    has_hit: bool
    ran_whole: bool  # of the first step
    has_changed: bool  # anything that readers see


class Referee:
    """`lakes` has each state that the lake may be in. Some differ in nothing that shows yet."""

    def __init__(self, database, mirror, disk, pick, lake):
        self.database, self.mirror, self.lakes = database, Mirror(mirror), [lake]
        self.engine, self.server, self.disk, self.pick = (
            database.engine,
            database.server,
            disk,
            pick,
        )
        self.seconds_to_publish = 1
        self.witnesses = set()  # the readers who have read while a strike hit
        self._roles = [Role(self.server, name) for name in database.roles]
        self._since_sync, self._names = [lake], set(model.ASSETS)

    def hang_up(self):
        for role in self._roles:
            role.close()

    def run(self, strike, *steps):
        loops = [[role.read for role in self._roles], [self.mirror.read_files]]
        if self.pick.random() < 0.25:  # it takes thirty times as long as the others
            loops.append([self.mirror.read_with_the_library])
        with watching(*loops) as watch:
            has_hit, endings = strike(self, *(step.command for step in steps))
        for step, ending in zip(steps, endings, strict=True):
            told = ending.how + " with problems" * bool(ending.problems)
            print(f"  {strike.__name__}{' hit' * has_hit}: {' '.join(step.command.words)}: {told}")
            assert ending.how not in ("crash", "aborted", "error"), ending.problems[0]
        if strike in (strikes.server_kill, strikes.full_disk):  # which may stop the server too
            self.hang_up()
        else:
            assert not watch.lost_connections, "a reader lost its connection"

        before = self.lakes[0].seen_by(OWNER)
        courses = self._courses_that_fit(steps, endings)
        self.lakes = _distinct(course.lakes[-1] for course in courses)
        passed = _distinct(lake for course in courses for lake in course.lakes)
        self._since_sync = _distinct([*self._since_sync, *passed])
        self._assert_allowed(watch, passed)
        self.witnesses |= {sight.reader for sight in watch.sights if has_hit}
        if all(map(_ran_whole, endings)) and any(map(_has_synced, steps, endings)):
            self._since_sync = self.lakes
        return Result(has_hit, _ran_whole(endings[0]), before != self.lakes[0].seen_by(OWNER))

    def assert_at_rest(self):
        """Every reader, once more, now that no command runs."""
        self._courses_that_fit([], [])
        watch = Watch()
        for role in self._roles:
            role.read(watch)
        self.mirror.read_files(watch)
        self.mirror.read_with_the_library(watch)
        assert not watch.lost_connections
        self._assert_allowed(watch, self.lakes)
        for role in self._roles:
            assets = self.lakes[0].assets.items()
            granted = {name for name, one in assets if one.current and role.name in one.readers}
            assert role.assets_in_the_ledger() == granted, role.name

    def _courses_that_fit(self, steps, endings):
        tables, readable = self.database.look()
        replies = [ending.entries[0] if ending.entries else None for ending in endings]
        # A release that no reply names is that of the publisher who didn't get to reply.
        claimed = {id for reply in replies if reply for id in reply.released.values()}
        new = (name.split("__") for name in tables.keys() - self._names)
        unclaimed = {asset: id for asset, id in new if id not in claimed}
        self._names |= tables.keys()
        meanings = [
            partial(step.meaning, ids=unclaimed | (reply.released if reply else {}))
            for step, reply in zip(steps, replies, strict=True)
        ]
        is_troubled = any(ending.problems for ending in endings)
        possible = [c for lake in self.lakes for c in model.courses(lake, meanings, is_troubled)]
        said = "\n".join(reply.text for reply in replies if reply)
        possible = [course for course in possible if _fits_the_replies(course, endings)]
        assert possible, f"The model expects another reply than this:\n{said}"
        fitting = [course for course in possible if course.lakes[-1].seen_by(OWNER) == tables]
        assert fitting, f"{_differences(tables, possible)}\n{said}"
        for role, names in readable.items():
            expected = set(fitting[0].lakes[-1].seen_by(role))
            fitting = [one for one in fitting if set(one.lakes[-1].seen_by(role)) == names]
            assert fitting, f"{role} may read {names - expected}, and not {expected - names}"
        return fitting

    def _assert_allowed(self, watch, lakes):
        for sight in watch.sights:
            if sight.reader == "mirror":
                allowed = whole = [lake.mirrored() for lake in self._since_sync]
            else:
                allowed = [lake.seen_by(sight.reader) for lake in lakes]
                whole = [lake.seen_by(OWNER) for lake in lakes]
            for name, table in sight.tables.items():
                tables = [seen.get(name) for seen in allowed]
                assert table in tables, f"{sight.reader} saw {table} as {name}, not one of {tables}"
            read = {name: table for name, table in sight.tables.items() if table}
            assert not sight.is_of_one_moment or any(
                read.items() <= seen.items() for seen in whole
            ), f"{sight.reader} saw tables that were never current together: {read}"


def _ran_whole(ending):
    return ending.how == "done" and not ending.problems


def _has_synced(step, ending):
    return step.command.name in _SYNCING and ending.entries[0].succeeded


def _fits_the_replies(course, endings):
    """Trouble may spoil a command's exit code, but what it acknowledged must have happened."""
    made = {id for lake in course.lakes for one in lake.assets.values() for id in one.releases}
    for ending, answer in zip(endings, course.answers, strict=True):
        for reply in ending.entries:
            is_final = not ending.problems or (reply.succeeded and not reply.released)
            if is_final and answer != reply.succeeded:
                return False
            if not made.issuperset(reply.released.values()):
                return False
    return True


def _differences(tables, courses):
    lines = ["The lake is in no state that the model allows. Against each, as (seen, expected):"]
    for expected in _distinct(course.lakes[-1].seen_by(OWNER) for course in courses):
        pairs = {name: (tables.get(name), expected.get(name)) for name in {*tables, *expected}}
        lines.append(str({name: pair for name, pair in pairs.items() if pair[0] != pair[1]}))
    return "\n".join(lines)


def _distinct(items):
    found = []
    for item in items:
        if item not in found:
            found.append(item)
    return found
