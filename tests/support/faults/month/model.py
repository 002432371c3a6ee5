"""What the manual promises that readers see, in plain Python. It knows nothing of the library.

Each command is a generator on a `Lake`. It yields between its commits, and last of all whether it
exits 0. One that dies stops between two commits, and those that race interleave. One that goes on
after a commit has failed, as on a full disk, is sent True before that commit.
"""

from copy import deepcopy
from dataclasses import dataclass, field

ASSETS = ("customers", "orders", "payroll")
WITH_THE_LAKES_GRANTS = "customers"
OWNER = "publisher"
RETAINED = 4


@dataclass(frozen=True)
class Table:
    """Rows in no order. `count` tells duplicates."""

    rows: frozenset
    count: int

    @classmethod
    def of(cls, dicts):
        rows = [frozenset(row.items()) for row in dicts]
        return cls(frozenset(rows), len(rows))

    @property
    def columns(self):
        return {name for name, _ in next(iter(self.rows))}

    def without(self, person):
        return Table.of(dict(row) for row in self.rows if ("person", person) not in row)

    def __deepcopy__(self, memo):
        return self

    def __repr__(self):
        return f"<{self.count} rows #{hash(self.rows) % 10_000}>"


@dataclass(frozen=True)
class Build:
    """dbt's tables, the assets that fail a dbt test or their contract, and who is to read each."""

    tables: dict
    readers: dict
    failing_dbt: frozenset = frozenset()
    failing_contract: frozenset = frozenset()


@dataclass
class Release:
    table: Table
    bundle: tuple
    replaced: str | None


@dataclass
class Asset:
    """`releases` has those that aren't pruned, by id, the oldest first."""

    old_table: Table
    readers: frozenset
    granted_by_hand: frozenset = frozenset()
    releases: dict = field(default_factory=dict)
    current: str | None = None
    tagged: str | None = None
    is_rolled_back: bool = False
    awaited_erasures: frozenset = frozenset()

    @property
    def shown(self):
        return self.releases[self.current].table if self.current else self.old_table

    def objections_to(self, table):
        found = {
            "rolled_back": self.is_rolled_back,
            "erasure": self.awaited_erasures,
            "breaking_change": self.shown.columns - table.columns,
        }
        return {name for name, applies in found.items() if applies}

    def prune(self, keep):
        spared = {*list(self.releases)[-keep:], self.current, self.tagged}
        if keep > 1:
            spared.add(self.releases[self.current].replaced)
        self.releases = {id: one for id, one in self.releases.items() if id in spared}


@dataclass
class Lake:
    assets: dict
    is_adopted: bool = False
    is_lost: bool = False

    def seen_by(self, role):
        """The table under each name that the role may read: `asset`, and `asset__release`."""
        seen = {}
        for name, asset in ({} if self.is_lost else self.assets).items():
            if role in {OWNER, *asset.readers, *asset.granted_by_hand}:
                seen[name] = asset.shown
            if role in {OWNER, *asset.readers}:
                seen |= {f"{name}__{id}": one.table for id, one in asset.releases.items()}
        return seen

    def mirrored(self):
        return {name: asset.shown for name, asset in self.assets.items() if asset.current}

    def read_only(self, succeeds=True):
        """Any command that changes nothing for readers."""
        yield succeeds

    def adopt(self):
        self.is_adopted = True
        yield True

    def publish(self, build, names, ids, waived=(), is_partial=False):
        """`ids` are those that the new releases got, which nobody can foretell."""
        # One that fails records that, and the lake's new grants follow with any change.
        asset, readers = self.assets[WITH_THE_LAKES_GRANTS], build.readers[WITH_THE_LAKES_GRANTS]
        if asset.current and asset.readers != readers:
            asset.readers = readers
        released = []
        for bundle in [(name,) for name in names] if is_partial else [names]:
            fails = yield
            if fails or not all(self._may_release(build, name, waived) for name in bundle):
                fails = (yield) if fails else False  # the error is recorded as a hold
                for name in () if fails else bundle:
                    if self.assets[name].current:
                        self.assets[name].readers = build.readers[name]
                continue
            for name in bundle:
                asset, id = self.assets[name], ids.get(name, "unseen")
                members = tuple(map(ids.get, bundle))
                asset.releases[id] = Release(build.tables[name], members, asset.current)
                asset.current, asset.is_rolled_back, asset.readers = id, False, build.readers[name]
            released += bundle
        fails = yield
        for name in () if fails else released:
            self.assets[name].prune(RETAINED)
        yield len(released) == len(names)

    def _may_release(self, build, name, waived):
        is_sound = self.is_adopted and name not in build.failing_dbt | build.failing_contract
        return is_sound and self.assets[name].objections_to(build.tables[name]) <= set(waived)

    def rollback(self, name, is_alone):
        current = {key: asset.releases[asset.current] for key, asset in self.assets.items()}
        going = {
            key: release.replaced
            for key, release in current.items()
            if key == name
            or (not is_alone and release.bundle == current[name].bundle and release.replaced)
        }
        can_go = all(id in self.assets[key].releases for key, id in going.items())
        for key, id in going.items() if can_go else ():
            self.assets[key].current, self.assets[key].is_rolled_back = id, True
        yield can_go

    def tag(self, name):
        self.assets[name].tagged = self.assets[name].current
        yield True

    def prune(self, keep):
        for asset in self.assets.values():
            asset.prune(keep)
        yield True

    def erase(self, person, build):
        for name, asset in self.assets.items():
            for release in asset.releases.values():
                release.table = release.table.without(person)
            asset.awaited_erasures -= {person}
            if build.tables[name].without(person) != build.tables[name]:
                asset.awaited_erasures |= {person}
        yield True

    def lose(self):
        self.is_lost = True
        for asset in self.assets.values():
            asset.granted_by_hand = frozenset()

    def restore(self):
        was_lost, self.is_lost = self.is_lost, False
        yield was_lost


@dataclass
class Course:
    """One way that commands may have gone: each lake on the way, and what each command says."""

    lakes: list
    answers: list  # None for a command that hasn't finished


def courses(lake, commands, is_troubled, order=(), before=()):
    """Every order of the commands' commits, cut short at every point."""
    changing, answers = deepcopy(lake), [None for _ in commands]
    running = [command(changing) for command in commands]
    for place, fails in order:
        answers[place] = running[place].send(fails)
    yield Course(lakes := [*before, changing], answers)
    for place in (place for place, answer in enumerate(answers) if answer is None):
        may_fail = is_troubled and (place, None) in order
        for fails in [None, True] if may_fail else [None]:
            yield from courses(lake, commands, is_troubled, (*order, (place, fails)), lakes)
