"""The versioned checkpoint from which every long command resumes."""

import contextlib
import hashlib
import math
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from distill import files
from distill.errors import DistillError, ensure
from distill.policy.policy import Policy
from distill.simulation.task import Task
from distill.storage.paths import add_name_suffix, check_file
from distill.training.state import TrainingState

VERSION = 1
_SAVE_INTERVAL_SECONDS = 3


def compute_resume_key(*settings: object) -> str:
    """Hash the canonical JSON of everything that a resumed command must repeat."""
    return hashlib.sha256(msgspec.json.encode(settings, order="deterministic")).hexdigest()


class Checkpoint[State]:
    """A state in a JSON file, valid only for the command whose settings gave `key`."""

    def __init__(self, path: Path, key: str, state_type: type[State]) -> None:
        self.path, self._key, self._state_type = path, key, state_type

    def load_state(self) -> State | None:
        """Return None if the file is missing, or is from a release with another format."""
        document = files.read_json(self.path, dict[str, Any]) if self.path.exists() else {}
        if document.get("version") != VERSION:
            return None
        ensure(
            document.get("key") == self._key,
            f"{self.path} belongs to another task, model, teacher or seed. Repeat its command.",
        )
        return files.validate(document.get("state"), self._state_type, self.path)

    def save_state(self, state: State) -> None:
        document = {"version": VERSION, "key": self._key, "state": state}
        files.write_atomically(self.path, msgspec.json.encode(document))


class TrainingCheckpoint(Checkpoint[TrainingState]):
    """For `full.json`: full.checkpoint.json, with the best policy so far in full.partial.json.

    Args:
        unverified: The reason to mark that policy with, if any.
    """

    def __init__(
        self, policy_path: Path, key: str, unverified: str | None = None, suffix: str = "partial"
    ) -> None:
        super().__init__(add_name_suffix(policy_path, "checkpoint"), key, TrainingState)
        self.policy_path, self._unverified = add_name_suffix(policy_path, suffix), unverified

    def _load_policy(self) -> Policy | None:
        policy = Policy.load(self.policy_path) if self.policy_path.exists() else None
        return policy if policy and policy.unverified == self._unverified else None

    def open_state(self, task: Task, *, resume: bool, force: bool) -> TrainingState:
        """Return the state to resume, or a new one after checking that it replaces nothing."""
        if not resume:
            ensure(
                force or not self.path.exists(),
                f"{self.path} holds an interrupted run. Pass --resume to continue it, or --force "
                "to start again.",
            )
            check_file(self.policy_path, force=force)
            return TrainingState()
        # Without a readable state, as after an upgrade, the run resumes from its best policy.
        state = self.load_state() or TrainingState(unscored=self._load_policy())
        ensure(
            self.path.exists() or state.unscored,
            f"There is no interrupted run to resume: {self.path} is missing. To improve a finished "
            "run, give its directory to --polish.",
        )
        if policy := state.partial_policy:
            if policy.env != task.env:
                raise DistillError(f"{self.policy_path} belongs to another task, {policy.env}.")
            try:
                task.check_spaces(policy)
            except DistillError as error:
                raise DistillError(
                    f"The environment has changed since {self.path} was saved. {error} Restore "
                    "the environment, or pass --force without --resume to start again."
                ) from error
        return state

    def save_state(self, state: TrainingState) -> None:
        super().save_state(state)
        if policy := state.partial_policy:
            replace(policy, scores={}, unverified=self._unverified).save(self.policy_path)

    def remove_files(self) -> None:
        self.path.unlink(missing_ok=True)
        self.policy_path.unlink(missing_ok=True)


@contextlib.contextmanager
def save_periodically(
    checkpoint: TrainingCheckpoint | None, state: TrainingState
) -> Iterator[Callable[[], None]]:
    """Give a function to call after any progress. The state is also saved on any exit."""
    start_time, last_time = time.monotonic(), -math.inf

    def save_if_due() -> None:
        nonlocal last_time
        now = time.monotonic()
        interval = min(_SAVE_INTERVAL_SECONDS, (now - start_time) / 10)
        if checkpoint and now - last_time >= interval and state.partial_policy:
            checkpoint.save_state(state)
            last_time = time.monotonic()

    try:
        yield save_if_due
    except BaseException as error:
        if checkpoint and state.partial_policy:
            checkpoint.save_state(state)
            error.add_note(
                f"The best policy so far is in {checkpoint.policy_path}. Add --resume to continue."
            )
        raise
    if checkpoint:
        checkpoint.save_state(state)
