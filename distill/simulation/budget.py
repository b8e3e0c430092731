"""Budgets of simulator steps and time, and cooperative cancellation once a budget is overrun."""

import contextlib
import math
import time
from collections.abc import Iterator
from contextvars import ContextVar
from typing import NamedTuple

# After the timeout, a step in progress gets one grace period, and candidate selection another.
_GRACE_FRACTION = 0.05
_MIN_GRACE_SECONDS = 3.0

# The deadline is in `time.time()` seconds, so that worker processes can compare with it.
_deadline: ContextVar[float] = ContextVar("deadline", default=math.inf)
_reserved_seconds: ContextVar[float] = ContextVar("reserved_seconds", default=0.0)


class BudgetStatus(NamedTuple):
    """A budget at one moment, for decisions that must not read the clock."""

    remaining_steps: float = math.inf
    used_steps: int = 0
    time_fraction: float = 0.0

    @property
    def is_exhausted(self) -> bool:
        return self.remaining_steps <= 0 or self.time_fraction >= 1


class Budget:
    """Steps and seconds from its creation on. A child's use also counts against its parent."""

    def __init__(self, max_steps: float = math.inf, timeout_seconds: float = math.inf) -> None:
        self.max_steps, self.timeout_seconds = max_steps, timeout_seconds
        self._root, self._total_steps, self._first_step = self, 0, 0
        self._start_time = time.monotonic()

    def create_child(
        self, *, fraction: float = 1, max_steps: float = math.inf, timeout_seconds: float = math.inf
    ) -> Budget:
        """Return at most `fraction` of this budget's total, and no more than remains of it."""
        child = Budget(
            min(max_steps, fraction * self.max_steps, self.remaining_steps),
            min(timeout_seconds, fraction * self.timeout_seconds, self.remaining_seconds),
        )
        child._root, child._first_step = self._root, self._root._total_steps
        return child

    def consume_steps(self, step_count: int) -> None:
        self._root._total_steps += step_count

    @property
    def used_steps(self) -> int:
        return self._root._total_steps - self._first_step

    @property
    def remaining_steps(self) -> float:
        return self.max_steps - self.used_steps

    @property
    def elapsed_seconds(self) -> float:
        return time.monotonic() - self._start_time

    @property
    def remaining_seconds(self) -> float:
        return self.timeout_seconds - self.elapsed_seconds

    @property
    def time_fraction(self) -> float:
        return self.elapsed_seconds / self.timeout_seconds if self.timeout_seconds > 0 else 1.0

    @property
    def is_exhausted(self) -> bool:
        return BudgetStatus(self.remaining_steps, self.used_steps, self.time_fraction).is_exhausted

    def get_annealing_progress(self, progress: float) -> float:
        """Time advances a schedule only in its second half, so runs that fit are repeatable."""
        return max(progress, 2 * self.time_fraction - 1)

    def enforce_deadline(self) -> contextlib.AbstractContextManager[None]:
        """Cancel the block once the timeout and both grace periods have passed."""
        if math.isinf(self.timeout_seconds):
            return enforce_timeout(math.inf)
        grace_seconds = max(_MIN_GRACE_SECONDS, _GRACE_FRACTION * self.timeout_seconds)
        return enforce_timeout(self.remaining_seconds + 2 * grace_seconds, grace_seconds)


class DeadlineExceededError(Exception):
    """Raised only inside `enforce_timeout`, which suppresses it."""


def get_deadline() -> float:
    return _deadline.get()


def get_seconds_to_deadline() -> float:
    return _deadline.get() - time.time()


def check_deadline(deadline: float | None = None) -> None:
    """Raise once the deadline has passed. A worker passes its parent's `get_deadline()`."""
    if time.time() >= (_deadline.get() if deadline is None else deadline):
        raise DeadlineExceededError


@contextlib.contextmanager
def enforce_timeout(seconds: float, reserved_seconds: float = 0.0) -> Iterator[None]:
    """Leave the block at its first `check_deadline` after `seconds`, or after an outer timeout."""
    with (
        _deadline.set(min(_deadline.get(), time.time() + seconds)),
        _reserved_seconds.set(reserved_seconds),
        contextlib.suppress(DeadlineExceededError),
    ):
        yield


def enforce_training_deadline() -> contextlib.AbstractContextManager[None]:
    """Cancel the block one grace period early, which leaves time for candidate selection."""
    return enforce_timeout(get_seconds_to_deadline() - _reserved_seconds.get())
