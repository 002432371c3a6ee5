"""A team's month: what it does on each night and day, and how each of its commands is struck."""

import itertools
import random
from functools import partial

from support.faults import strikes
from support.faults.month.command import BUILD_LEAVING_TESTS, Command
from support.faults.month.model import ASSETS, Asset, Lake
from support.faults.month.project import BAD_DATA, Project
from support.faults.month.referee import Referee, Step

_WAIVED = ("rolled_back", "breaking_change")
_MOST_BLOWS = 10


class Team:
    """In the long run a command is struck many times before it may finish, and otherwise once."""

    def __init__(self, database, folder, disk, seed, tally, is_long):
        self.database, self.tally, self.is_long = database, tally, is_long
        # The order of days has its own generator, since the strikes' draws depend on timing.
        self.pick, self._calendar = random.Random(seed), random.Random(seed)
        self.project = Project(folder, database, random.Random(seed))
        self.build = self._run_without_dataraft()
        assets = {name: Asset(self.build.tables[name], self.build.readers[name]) for name in ASSETS}
        assets["customers"].readers = frozenset()
        assets["customers"].granted_by_hand = frozenset(["board"])
        self.referee = Referee(
            database, self.project.mirror, disk, random.Random(seed), Lake(assets)
        )
        self._asking = []  # the people whose erasure isn't finished
        self._ways = itertools.cycle(
            [self._with_receipt, self._leaving_tests, self._in_one_command]
        )
        blows = [strikes.kill, strikes.full_disk, strikes.kill, strikes.ctrl_c, strikes.kill]
        blows += [strikes.race_and_kill, *[strikes.server_kill] * bool(database.server)]
        self._blows, self.faults = itertools.cycle(blows), {*blows, strikes.race}

    def days(self):
        """Adoption, and then every kind of day in a random order, again and again."""
        yield self.adoption
        while True:
            days = [partial(self.bad_night, kind) for kind in BAD_DATA]
            days += [self.new_column, self.lost_column, self.new_grants, self.separate_releases]
            days += [self.rollbacks, self.erasure, self.housekeeping, self.backup, self.disaster]
            yield from self._calendar.sample(days, len(days))

    def live(self, day):
        print(f"\nnight {self.project.night + 1}: {getattr(day, 'func', day).__name__}")
        day()
        if self.is_long:  # these need no dbt, so their strikes are cheap
            self._strike(self.pick.choice([self._rollback, self._prune, self._tag])())
        self.referee.assert_at_rest()
        self._do(self._step(["verify"], Lake.read_only))

    def adoption(self):
        self.project.is_governed = True
        self.build = self.project.load("contract")
        self._strike(self._step(["adopt", "--yes"], Lake.adopt), rivals=[])
        self._with_receipt(self._publication(), rivals=[])
        self._night(rivals=[])
        self.database.sql(*(f"drop table analytics.{name}__pre_dataraft" for name in ASSETS))

    def bad_night(self, kind):
        self._night(kind, is_partial=self.pick.random() < 0.5)

    def new_column(self):
        self.project.change_columns(self.pick.choice(ASSETS), is_adding=True)
        self._night()

    def lost_column(self):
        self.project.change_columns(self.pick.choice(ASSETS), is_adding=False)
        self._night(waived=["rolled_back"])
        self._strike(self._publication())

    def new_grants(self):
        """They apply on a bad night too. Only publishers race: the model's others grant nothing."""
        if self._asking:  # or the erasure would be the change with which the lake's grants apply
            self._night(rivals=[])
        for name in self.pick.sample(ASSETS, 2):
            self.project.readers[name] ^= {self.pick.choice(["analyst", "hr", "intern"])}
        self._night(self.pick.choice([None, *BAD_DATA]), rivals=[])

    def separate_releases(self):
        self._night(names=ASSETS[:1])
        self._strike(self._publication(ASSETS[1:]))

    def rollbacks(self):
        self._night()
        self._strike(self._rollback())
        self._do(self._publication(waived=()))
        self._strike(self._publication())

    def erasure(self):
        """It comes before dbt's tables are cleaned, or after. The next night finishes it."""
        request = self._request()
        if self.pick.random() < 0.5:
            self._strike(request)
            self._do(self._publication())
        self._night()

    def housekeeping(self):
        self._night()
        self._strike(self._tag())
        self._strike(self._prune())
        self._strike(self._step(["compact"], Lake.read_only))

    def backup(self):
        self.referee.hang_up()
        self.database.come_back_from_a_backup()
        self.referee.assert_at_rest()
        self._night()

    def disaster(self):
        """The database is lost. The lake comes back from its mirror, and the rest from sources."""
        self._strike(self._step(["mirror"], Lake.read_only), rivals=[])
        self.referee.hang_up()
        self.database.lose()
        self.project.lose_history()
        for lake in self.referee.lakes:
            lake.lose()
        self._strike(self._step(["restore"], Lake.restore), rivals=[])
        self._night()

    def _run_without_dataraft(self):
        for _ in range(2):
            build = self.project.load()
            self.project.dbt.dbt("build")
        self.database.sql(
            "create schema boards", "create view boards.sums as select amount from analytics.orders"
        )
        if roles := ", ".join(self.database.roles):
            self.database.sql(
                f"grant usage on schema analytics to {roles}",
                "grant select on analytics.customers to board",
            )
        return build

    def _night(self, bad_data=None, rivals=None, **options):
        for person in self._asking:
            self.project.forget(person)
        self.build = self.project.load(bad_data)
        way = self._with_receipt if self._asking else next(self._ways)
        way(self._publication(**options), rivals)

    def _with_receipt(self, publication, rivals):
        passes = not self.build.failing_dbt
        self._build(self._step(["dbt", "build"], Lake.read_only, passes))
        while self._asking:
            self._finish_erasure(self._asking.pop())
        self._strike(publication, rivals)

    def _leaving_tests(self, publication, rivals):
        self._build(self._step(BUILD_LEAVING_TESTS, Lake.read_only))
        self._strike(publication, rivals)

    def _in_one_command(self, publication, rivals):
        words = publication.command.words
        if set(words) & set(ASSETS):  # it would build only those
            return self._leaving_tests(publication, rivals)
        command = Command(self.project.dbt.folder, (*words, "--build", "--test-once"))
        self._build(Step(command, publication.meaning))
        return self._strike(publication, rivals)

    def _build(self, step):
        """dbt is most of a night's time, so it is killed only now and then."""
        if not (self.pick.random() < 0.3 and self._try(strikes.kill, step).ran_whole):
            self._do(step)

    def _finish_erasure(self, person):
        self._strike(self._erase(person), rivals=[self._tag, self._prune, self._rollback])
        stored = self.database.stored_people() | self.referee.mirror.stored_people()
        assert self.project.people[0] in stored, "the search finds nobody"
        assert person not in stored, f"the store or the mirror still has rows of {person}"

    def _strike(self, step, rivals=None):
        """Strike a command until it has nothing left to do, and then have it finish, in a race.

        `rivals` make the steps that it may race against. With none, it races against itself.
        """
        if rivals is None:
            rivals = [self._publication, self._rollback, self._prune, self._tag] * 3
            rivals += [self._request]
        is_publication = step.command.name == "publish"
        for _ in range(_MOST_BLOWS if self.is_long else 1):
            blow = next(self._blows)
            others = self._rival(step, rivals) if blow is strikes.race_and_kill else []
            result = self._try(blow, step, *others)
            # A job that died can't know that its release was made, so it publishes again.
            is_over = result.ran_whole or result.has_changed
            if (result.ran_whole and not result.has_hit) if is_publication else is_over:
                break
        self._try(strikes.race, step, *self._rival(step, rivals))

    def _rival(self, step, rivals):
        return [self.pick.choice(rivals)() if rivals else step]

    def _try(self, strike, step, *rivals):
        result = self.referee.run(strike, step, *rivals)
        if result.has_hit:
            self.tally.add(self.database.engine, strike, step.command.name)
        return result

    def _do(self, step):
        self.referee.run(strikes.none, step)

    def _step(self, words, meaning, *arguments):
        command = Command(self.project.dbt.folder, tuple(words))
        return Step(command, lambda lake, ids: meaning(lake, *arguments))

    def _publication(self, names=ASSETS, waived=_WAIVED, is_partial=False):
        words = ["publish", *(names if names != ASSETS else ()), *["--partial"] * is_partial]
        words += [f"--waive={check}=agreed" for check in waived]
        options = {"build": self.build, "names": names, "waived": waived, "is_partial": is_partial}
        return Step(
            Command(self.project.dbt.folder, tuple(words)), partial(Lake.publish, **options)
        )

    def _rollback(self):
        name, is_alone = self.pick.choice(ASSETS), self.pick.random() < 0.3
        return self._step(
            ["rollback", name, *["--alone"] * is_alone], Lake.rollback, name, is_alone
        )

    def _tag(self):
        name = self.pick.choice(ASSETS)
        return self._step(["tag", name, "audit", "--move"], Lake.tag, name)

    def _prune(self):
        keep = self.pick.choice([1, 2, 3])
        return self._step(["prune", f"--keep={keep}", "--yes"], Lake.prune, keep)

    def _request(self):
        self._asking.append(self.project.people.pop())
        return self._erase(self._asking[-1])

    def _erase(self, person):
        reason = f"request {int(person[-3:]) + 1000}"
        words = ["erase", f"--where=person={person}", f"--reason={reason}", "--yes"]
        return self._step(words, Lake.erase, person, self.build)
