"""Sparing the rows that a release shares with the one before the checks that they passed then.

A claim is SQL that was true of all of a release's rows, and so is of any of them. Its proof is a
hash of that SQL, the columns and the engine's fingerprint, and is kept in the release's marker.
Only a claim whose `Inputs` are known has one.
"""

from __future__ import annotations

import hashlib
import re

from dataraft_dbt.checks.probe import Inputs
from dataraft_dbt.checks.subject import Subject

_METHOD = 2  # enters every proof. Raise it to void the proofs that are stored
_TIME_OF_READING = re.compile(r"(?i)\b(now|today|tomorrow|yesterday)\b")


def proof_of(subject: Subject, claim: str, inputs: Inputs) -> str | None:
    """Hash a claim with its columns and the engine's state, or give None if it can't carry over."""
    shared = subject.shared
    # A constant column's value is the release's own, and not that in the shared rows.
    if shared is None or not set(inputs.columns).isdisjoint(shared.constant_columns):
        return None
    engine = shared.fingerprint()
    if engine is None or not inputs.names.isdisjoint(engine.users_names):
        return None
    fields = [subject.this.field(name) for name in sorted(inputs.columns)]
    return hashlib.sha256(repr((_METHOD, engine.state, claim, fields)).encode()).hexdigest()[:24]


def is_proved(subject: Subject, proof: str | None) -> bool:
    """Say whether the release before proved this claim of the rows that the candidate shares."""
    return bool(subject.shared and subject.shared.rows and proof in subject.shared.proofs)


def names_the_clock(value: str) -> bool:
    """Say whether an engine may read a user's text, such as `today`, as the current time."""
    return bool(_TIME_OF_READING.search(value))
