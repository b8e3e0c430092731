"""Whole episodes for many policies at once, spread over the workers."""

import contextlib
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from distill.policy.policy import Parameters, Policy
from distill.policy.spaces import Box
from distill.simulation.agents import Agent, AgentLike, PolicyAgent, RandomAgent, to_agent
from distill.simulation.budget import Budget, check_deadline, get_deadline, get_seconds_to_deadline
from distill.simulation.seeds import create_generator, draw_training_seeds
from distill.simulation.task import Task
from distill.simulation.vector_env import create_vector_env, has_envpool_equivalent
from distill.simulation.workers import Workers

_MAX_RECORDED_ROWS = 50_000
# The most episodes in one job: of Gymnasium copies, of EnvPool, and of a user's vector environment.
_MAX_PLAIN_SHARD_SIZE, _MAX_ENVPOOL_SHARD_SIZE, _MAX_VECTOR_SHARD_SIZE = 64, 512, 2048
# Some EnvPool tasks take 0.3 s and 70 MB for each environment. Their jobs shrink to this much
# creation time, which changes no result.
_MAX_POOL_CREATION_SECONDS, _MIN_ENVPOOL_SHARD_SIZE = 1.5, 8
# A smaller batch costs nearly as much for each step, so sharing seeds does not justify it.
_MIN_SEED_SHARING_SHARD_SIZE = 32
# A recording may take this fraction of the time before the deadline, and at least the minimum.
_RECORDING_TIME_FRACTION = 0.25
_MIN_RECORDING_SECONDS = 1.0


@dataclass(frozen=True)
class EpisodeBatch:
    """`labels` has a teacher's logits (if `has_logits`) or actions for each observation."""

    returns: np.ndarray
    step_count: int
    observations: np.ndarray
    labels: np.ndarray = field(default_factory=lambda: np.empty(0))
    has_logits: bool = False

    def subsample(self, stride: int) -> EpisodeBatch:
        return replace(self, observations=self.observations[::stride], labels=self.labels[::stride])


def _concatenate_batches(batches: Sequence[EpisodeBatch]) -> EpisodeBatch:
    return EpisodeBatch(
        np.concatenate([batch.returns for batch in batches]),
        sum(batch.step_count for batch in batches),
        np.concatenate([batch.observations for batch in batches]),
        np.concatenate([batch.labels for batch in batches]),
        batches[0].has_logits,
    )


def _run_episodes(
    task: Task,
    use_envpool: bool,
    deadline: float,
    agent: Agent,
    seeds: np.ndarray,
    record: bool = False,
    teacher: Agent | None = None,
) -> EpisodeBatch:
    """Run one episode for each seed. `teacher` labels each observation as it occurs."""
    check_deadline(deadline)
    active_indices = np.arange(len(seeds))
    returns, step_count, has_logits = np.zeros(len(seeds)), 0, False
    records: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
    state = agent.create_state(seeds)
    teacher_state = teacher.create_state(seeds) if teacher and teacher is not agent else {}
    envs = create_vector_env(task, seeds, use_envpool, allow_reset_steps=True)
    with contextlib.closing(envs):
        observations = envs.reset(active_indices)
        while len(active_indices):
            check_deadline(deadline)
            actions, logits, state = agent.predict(observations, state)
            if record:
                labels = actions
                if teacher and teacher is not agent:
                    labels, logits, teacher_state = teacher.predict(observations, teacher_state)
                if logits is not None and not isinstance(task.action_space, Box):
                    labels, has_logits = logits, True
                records.append((active_indices, observations, labels))
            observations, rewards, terminated, truncated = envs.step(actions, active_indices)
            returns[active_indices] += rewards
            step_count += len(active_indices)
            if np.count_nonzero(is_done := terminated | truncated):
                is_running = ~is_done
                active_indices, observations = active_indices[is_running], observations[is_running]
                state = {key: array[is_running] for key, array in state.items()}
                teacher_state = {key: array[is_running] for key, array in teacher_state.items()}
    if not record:
        return EpisodeBatch(returns, step_count, np.empty(0))
    episode_indices, observations, labels = map(np.concatenate, zip(*records, strict=True))
    order = episode_indices.argsort(kind="stable")
    return EpisodeBatch(
        returns, step_count, observations[order], labels[order].astype(np.float64), has_logits
    )


def _preload_simulator(task: Task, use_envpool: bool) -> None:
    create_vector_env(task, [0], use_envpool, allow_reset_steps=True).close()


class Simulator:
    """Runs episodes for training and selection. It may use EnvPool, so it never certifies.

    Attributes:
        budget: The root of a command's budgets, to which its steps are charged.
        is_batched: Whether one call steps many environments, in EnvPool or in a user's vector
            environment. Each step is then cheaper in a larger batch.
    """

    def __init__(self, task: Task, workers: Workers, *, use_envpool: bool = True) -> None:
        self.task, self.workers, self.budget = task, workers, Budget()
        self.use_envpool = bool(task.env.envpool_id) or (
            use_envpool and has_envpool_equivalent(task)
        )
        self.is_batched = self.use_envpool or task.vector_traits is not None
        self._seconds_per_episode = math.inf

    def start_workers(self) -> None:
        """Let the workers do their slow imports while the caller does its own."""
        self.workers.start_processes(_preload_simulator, self.task, self.use_envpool)

    @cached_property
    def random_baseline(self) -> EpisodeBatch:
        """Episodes of random actions. They are not charged, as any stage may be first to ask."""
        simulator = Simulator(self.task, self.workers, use_envpool=self.use_envpool)
        agent = RandomAgent(self.task.action_space)
        seeds = draw_training_seeds(create_generator(0), 16)
        # One episode alone first, to measure its time and to find an endless one quickly.
        simulator.record_episodes(agent, seeds[:1])
        batch = simulator.record_episodes(agent, seeds)
        self._seconds_per_episode = simulator._seconds_per_episode
        return batch

    @property
    def _has_batch_seeds(self) -> bool:
        """Whether an episode depends on its batch's first seed and its index, not on its seed."""
        return bool((traits := self.task.vector_traits) and not traits.accepts_seed_list)

    @cached_property
    def _envpool_shard_size(self) -> int:
        if not self.task.env.envpool_id:
            return _MAX_ENVPOOL_SHARD_SIZE
        started = time.process_time()
        _preload_simulator(self.task, self.use_envpool)
        size = int(_MAX_POOL_CREATION_SECONDS / (time.process_time() - started + 1e-6))
        return min(max(size, _MIN_ENVPOOL_SHARD_SIZE), _MAX_ENVPOOL_SHARD_SIZE)

    def _create_shards(self, episode_count: int, parameter_count: int = 1) -> list[np.ndarray]:
        """Split episode indices into jobs, the same number for each worker."""
        max_size = self._envpool_shard_size if self.use_envpool else _MAX_PLAIN_SHARD_SIZE
        worker_count = self.workers.count
        if traits := self.task.vector_traits:
            # An episode may depend on its batch, so the batches must not depend on the workers.
            max_size, worker_count = traits.fixed_size or _MAX_VECTOR_SHARD_SIZE, 1
        max_size = min(max_size, max(1, 4_000_000 // parameter_count))
        job_count = worker_count * math.ceil(episode_count / max_size / worker_count)
        return np.array_split(np.arange(episode_count), min(job_count, episode_count))

    def _create_candidate_shards(self, seeds: np.ndarray, parameter_count: int) -> list[np.ndarray]:
        """As `_create_shards`, but with batch seeds, repeat one batch for each candidate."""
        if self._has_batch_seeds:
            counts = np.unique_counts(seeds).counts
            if len(counts) >= _MIN_SEED_SHARING_SHARD_SIZE and not np.ptp(counts):
                repetitions = seeds.argsort(kind="stable").reshape(len(counts), -1).T
                shards = self._create_shards(len(counts), parameter_count)
                return [indices[shard] for indices in repetitions for shard in shards]
        return self._create_shards(len(seeds), parameter_count)

    def _run(self, jobs: list[tuple]) -> EpisodeBatch:
        started, arguments = time.monotonic(), (self.task, self.use_envpool, get_deadline())
        batch = _concatenate_batches(
            self.workers.map(_run_episodes, [(*arguments, *job) for job in jobs])
        )
        self.budget.consume_steps(batch.step_count)
        self._seconds_per_episode = (time.monotonic() - started + 1e-6) / len(batch.returns)
        return batch

    def record_episodes(
        self,
        source: AgentLike,
        seeds: np.ndarray,
        teacher: AgentLike | None = None,
        remaining_seconds: float = math.inf,
    ) -> EpisodeBatch:
        """Record an episode for each seed, with `teacher`'s labels, subsampled if they are long.

        The last seeds are dropped, down to two, once it has used a quarter of `remaining_seconds`
        or of the time before the deadline.
        """
        labeler = None if teacher is None else to_agent(teacher)
        agent = labeler if teacher is source else to_agent(source)
        timeout = _RECORDING_TIME_FRACTION * min(remaining_seconds, get_seconds_to_deadline())
        stop_time, batches = time.monotonic() + max(timeout, _MIN_RECORDING_SECONDS), []
        while len(seeds) and (available_seconds := stop_time - time.monotonic()) > 0:
            count = len(seeds)
            if available_seconds < count * self._seconds_per_episode:
                count = min(count, max(2, int(available_seconds / self._seconds_per_episode)))
            jobs = [(agent, seeds[shard], True, labeler) for shard in self._create_shards(count)]
            batches.append(self._run(jobs))
            seeds = seeds[count:]
        batch = _concatenate_batches(batches)
        return batch.subsample(math.ceil(batch.step_count / _MAX_RECORDED_ROWS))

    def sample_observations(
        self,
        source: AgentLike,
        rng: np.random.Generator,
        step_count: int = 8000,
        teacher: AgentLike | None = None,
        remaining_seconds: float = math.inf,
    ) -> EpisodeBatch:
        """Record episodes of about `step_count` steps in all, or fewer after a timeout."""
        count = int(np.clip(step_count // 500, 2, 8))
        seeds = draw_training_seeds(rng, count)
        first = self.record_episodes(source, seeds, teacher, remaining_seconds)
        missing = min(int(count * (step_count - first.step_count) / first.step_count), 248)
        if missing < 2 or len(first.returns) < count:
            return first
        seeds = draw_training_seeds(rng, missing)
        rest = self.record_episodes(source, seeds, teacher, remaining_seconds)
        return _concatenate_batches([first, rest])

    def run_population(
        self, policy: Policy, population: Parameters, seeds: np.ndarray
    ) -> np.ndarray:
        """Return (candidates, seeds) returns for parameters with a leading candidate axis."""
        count = len(next(iter(population.values())))
        candidates = np.tile(np.arange(count), len(seeds))
        returns = self.run_candidates(policy, population, seeds.repeat(count), candidates)
        return returns.reshape(len(seeds), count).T

    def run_candidates(
        self,
        policy: Policy,
        population: Parameters,
        seeds: np.ndarray,
        candidates: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return one episode's return for each seed, run by the candidate at the same index."""
        indices = np.arange(len(seeds)) if candidates is None else candidates
        shards = self._create_candidate_shards(seeds, policy.parameter_count)
        jobs = [
            (PolicyAgent(policy, {k: a[indices[s]] for k, a in population.items()}), seeds[s])
            for s in shards
        ]
        return self._run(jobs).returns[np.concatenate(shards).argsort()]

    def run_episodes(self, policies: Sequence[Policy], seeds: np.ndarray) -> np.ndarray:
        """Return (policies, seeds) returns. Small policies of one shape share their batches."""
        first = policies[0]
        is_uniform = all(_has_same_shape(first, other) for other in policies[1:])
        # With batch seeds, policies get the same episodes only in separate batches.
        can_share_batches = is_uniform and not self._has_batch_seeds
        if len(policies) > 1 and can_share_batches and 0 < first.parameter_count <= 5000:
            keys = first.stored_arrays
            population = {key: np.stack([p.parameters[key] for p in policies]) for key in keys}
            return self.run_population(first, population, seeds)
        shards = self._create_shards(len(seeds))
        jobs = [(PolicyAgent(policy), seeds[shard]) for policy in policies for shard in shards]
        return self._run(jobs).returns.reshape(len(policies), len(seeds))


def _has_same_shape(one: Policy, other: Policy) -> bool:
    shapes = [{key: array.shape for key, array in p.stored_arrays.items()} for p in (one, other)]
    return shapes[0] == shapes[1] and one.with_arrays(other.stored_arrays).layers == other.layers
