"""Every error that the library raises on purpose. Each names its cause and what to do."""

from __future__ import annotations

import difflib
import importlib
import logging
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from types import MappingProxyType, ModuleType
from typing import Any

log = logging.getLogger("dataraft_dbt")


class DataraftError(Exception):
    """Base class of the errors that this library raises on purpose."""

    is_incident = True  # False if a command was mistyped, or once the fault has been announced
    by_asset: Mapping[str, DataraftError] = MappingProxyType({})

    @property
    def is_transient(self) -> bool:
        """Whether the same call may succeed later, so that a scheduler should try it again.

        That is so for a busy or unreachable lake, a check that could not run, and a failure of dbt
        itself. It is not so for a failed check, a refusal, or a fault in a file or an argument.
        """
        if isinstance(self, PublicationBlocked):
            # With `partial`, a lake's error is not raised: it is the reason of a hold.
            reasons = {hold.reason for hold in getattr(self.result, "held", {}).values()}
            return self.result.status == "error" or not reasons.isdisjoint(_kinds_of(LakeError))
        return not isinstance(
            self, ConfigError | ContractError | PublicationRefused | ReleasePruned
        )

    def caused_by(self, by_asset: Mapping[str, DataraftError]) -> DataraftError:
        """Note which assets of a bundle are at fault, each with its own error."""
        self.by_asset = by_asset
        return self


@contextmanager
def no_incident(when: bool = True) -> Iterator[None]:
    """Mark any of our errors in the block as one of the caller's arguments, which alerts no one."""
    try:
        yield
    except DataraftError as error:
        error.is_incident &= not when
        raise


class _ErrorWithResult(DataraftError):
    """An error that carries the `result` of what failed."""

    def __init__(self, message: str, result: object) -> None:
        super().__init__(message, result)  # pickle rebuilds an error from its args
        self.result: Any = result

    def __str__(self) -> str:
        return str(self.args[0])


class ConfigError(DataraftError):
    """An argument, `dataraft.yml`, `meta.dataraft` or a dbt profile is wrong."""


class ContractError(DataraftError):
    """A contract can't be read, or holds a rule that has no translation."""


class BuildFailed(_ErrorWithResult):
    """dbt did not succeed.

    Attributes:
        result: Its `BuildResult`, or None if it wrote no artifacts.
    """


class PublicationRefused(DataraftError):
    """The build or the request can't be published. No release was made.

    Attributes:
        reason: A short, stable code for programs, such as `"not_a_build"`.
        held: A `Hold` for each asset that it keeps from release, unless the command was mistyped.
    """

    held: tuple[Any, ...] = ()

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(reason, message)
        self.reason = reason

    def __str__(self) -> str:
        return str(self.args[1])


class PublicationBlocked(_ErrorWithResult):
    """A check failed or could not run.

    Attributes:
        result: The stored `RunResult` or `BundleResult`.
    """


class LakeError(DataraftError):
    """The lake can't be opened, read or changed."""


class LakeMissing(LakeError):
    """The lake's file doesn't exist, or not yet."""


class LakeBusy(LakeError):
    """Someone else held the lake for longer than we wait. Trying again may succeed."""


class ReleaseNotFound(DataraftError):
    """No release answers to the asset, id, tag, date or time asked for."""


class ReleasePruned(ReleaseNotFound):
    """The release existed, and its rows have been pruned."""


class StaleRelease(DataraftError):
    """The release is older than the consumer allows."""


def _kinds_of(error: type[Exception]) -> list[str]:
    """Name a class of errors and all its subclasses."""
    return [error.__name__, *(name for kind in error.__subclasses__() for name in _kinds_of(kind))]


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """Give a sentence, with a leading space, that offers the closest choice if one is close."""
    by_lowercase = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(word.lower(), by_lowercase, n=1)
    return f" Did you mean {by_lowercase[close[0]]!r}?" if close else ""


def safe_cause(error: Exception) -> str:
    """Give our error's message, or only the kind of another library's, which may quote a secret."""
    return str(error) if isinstance(error, DataraftError) else type(error).__name__


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ConfigError(
            f"This needs {module}, which is not installed. It comes with the {extra!r} extra: "
            f'run `pip install ".[{extra}]"` in a clone of dataraft-dbt.'
        ) from error


class CloudError(DataraftError):
    """dbt Cloud could not be reached, refused a request, or has not finished a run."""


class CloudTimeout(CloudError):
    """The run did not end in time. It goes on until it is cancelled."""
