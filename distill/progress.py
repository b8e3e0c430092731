"""The progress callback of long-running jobs, independent of any terminal."""

from collections.abc import Callable
from typing import NamedTuple


class Status(NamedTuple):
    """The current `activity`, the fraction of it that is `done`, and the latest `score`."""

    activity: str
    done: float | None = None
    score: float | None = None


Listener = Callable[[Status], None]


def ignore_progress(status: Status) -> None:
    pass
