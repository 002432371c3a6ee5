"""One round: an operation meets a fault, and then the lake must be sound and need no repair."""

import re

from support.faults import operations
from support.faults.operations import PAIR, SINGLE
from support.faults.strikes import race, race_and_kill, server_kill

_UNCHANGED = re.compile("Nothing was (changed|published|erased)|Consumers see what they saw before")


def play(scene, operation, fault, tally, tries=8):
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
        # A staged commit leaves work behind, so the next faults get to meet it unfinished.
        is_due = has_struck and (not scene.is_staged or tally.total() % 3 == 0)
        if is_due or operations.retire in played:
            scene.assert_needs_no_repair(assets, with_mirror)
        names, hows = "+".join(one.__name__ for one in played), "+".join(e.how for e in endings)
        outcome = ["struck" if has_struck else "missed", hows, "stored" if new else "unchanged"]
        print("\nround", scene.engine, fault.__name__, names, *outcome, flush=True)
        if has_struck:
            tally.add(scene.engine, fault, operation.__name__)
            return True
    return False


def _rivals(scene, operation, fault):
    if fault not in (race, race_and_kill):
        return []
    if operation is operations.restore:
        return [operation]
    others = [one for one in scene.operations if one is not operations.restore]
    return [scene.pick.choice([operation, scene.pick.choice(others), scene.pick.choice(others)])]
