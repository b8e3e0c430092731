"""Training several seeds as independent jobs, and selecting the best."""

import dataclasses
from pathlib import Path

import numpy as np

from distill.api import common
from distill.api.train import TrainingRequest, TrainingResult
from distill.errors import check_range
from distill.progress import Listener, Status, ignore_progress
from distill.simulation import seeds
from distill.simulation.selection import screen_policies
from distill.simulation.simulator import Simulator
from distill.storage.checkpoint import TrainingCheckpoint
from distill.storage.paths import check_file
from distill.training.state import TrainingState

MAX_SEEDS = 1000
# Selecting among the seeds may take this fraction of the time that training them may.
_SELECTION_TIME_FRACTION = 0.1


def _train_seed(
    request: TrainingRequest, state: TrainingState, checkpoint: TrainingCheckpoint | None
) -> TrainingResult:
    with common.open_simulator(request.task, 1) as simulator:
        return request.train_policy(simulator, state, checkpoint, ignore_progress)


class MultiSeedRun:
    """The seeds of one run, in `directory`. A single seed keeps its checkpoint beside full.json."""

    def __init__(self, request: TrainingRequest, count: int, directory: Path) -> None:
        check_range("seeds", count, 1, MAX_SEEDS)
        seeds.create_generator(request.seed + count - 1)
        self._requests = [dataclasses.replace(request, seed=request.seed + i) for i in range(count)]
        names = [f"seed-{r.seed}" for r in self._requests] if count > 1 else ["full"]
        self.paths = [directory / f"{name}.json" for name in names]
        pairs = zip(self._requests, self.paths, strict=True)
        self.checkpoints = [seed_request.create_checkpoint(path) for seed_request, path in pairs]
        self.seed_scores: list[tuple[int, float]] = []

    def load_states(self, *, resume: bool, force: bool) -> None:
        """Read the checkpoints, or check that a new start replaces nothing."""
        started = [checkpoint for checkpoint in self.checkpoints if checkpoint.path.exists()]
        task = self._requests[0].task
        resumed = (started or self.checkpoints) if resume else []
        self._states = [
            checkpoint.open_state(task, resume=checkpoint in resumed, force=force)
            for checkpoint in self.checkpoints
        ]
        for path in self.paths:
            check_file(path, force=force or resume)
        self._is_resumed = resume

    def train_seeds(self, simulator: Simulator, listener: Listener) -> tuple[int, TrainingResult]:
        """Return the best seed and its result."""
        first = self._requests[0]
        if len(self._requests) == 1:
            result = first.train_policy(simulator, self._states[0], self.checkpoints[0], listener)
            return first.seed, result
        try:
            results = self._train_in_workers(simulator, listener)
        except BaseException as error:
            if any(checkpoint.path.exists() for checkpoint in self.checkpoints):
                error.add_note("Add --resume to continue the unfinished seeds.")
            raise
        listener(Status("selecting among the seeds"))
        policies, rng = [result.policy for result in results], seeds.create_generator(first.seed, 3)
        # After a timeout, each seed's own best score decides.
        scores = {index: r.state.best.score for index, r in enumerate(results) if r.state.best}
        seconds = _SELECTION_TIME_FRACTION * first.learning.seconds * len(results)
        with simulator.budget.create_child(timeout_seconds=seconds).enforce_deadline():
            count = results[0].config.selection_steps / results[0].state.episode_length
            episode_seeds = seeds.draw_training_seeds(rng, int(np.clip(count, 16, 1000)))
            scores = dict(screen_policies(policies, simulator, episode_seeds))
        self.seed_scores = [(first.seed + index, score) for index, score in sorted(scores.items())]
        best_index = max(scores, key=scores.__getitem__, default=0)
        return first.seed + best_index, results[best_index]

    def _train_in_workers(self, simulator: Simulator, listener: Listener) -> list[TrainingResult]:
        if not self._is_resumed:
            self.remove_checkpoints()  # of a run that `force` replaces
        # A cluster's workers may not see this directory, so their seeds are saved as they finish.
        checkpoints = [None if simulator.workers.is_remote else c for c in self.checkpoints]
        jobs, results = list(zip(self._requests, self._states, checkpoints, strict=True)), {}
        listener(Status(f"training {len(jobs)} seeds", 0))
        for index, result in simulator.workers.map_unordered(_train_seed, jobs):
            self.checkpoints[index].save_state(result.state)
            result.policy.save(self.paths[index])
            results[index] = result
            listener(Status(f"training {len(jobs)} seeds", len(results) / len(jobs)))
        return [results[index] for index in sorted(results)]

    def remove_checkpoints(self) -> None:
        for checkpoint in self.checkpoints:
            checkpoint.remove_files()
