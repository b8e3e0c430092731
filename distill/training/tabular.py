"""Learning a table: value iteration on an empirical model of the task, or a teacher's votes."""

import contextlib
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from scipy import sparse

from distill.policy.families import Model
from distill.policy.policy import Policy
from distill.policy.spaces import Discrete
from distill.simulation.agents import AgentLike, RandomAgent
from distill.simulation.budget import BudgetStatus, check_deadline
from distill.simulation.simulator import EpisodeBatch
from distill.simulation.vector_env import create_vector_env
from distill.training.config import TabularConfig, TrainingConfig
from distill.training.loop import Learner
from distill.training.registry import Stage
from distill.training.state import ScoreTargets, StageSpec, Stop, TrainingState
from distill.training.strategies import BUDGET_EXHAUSTED


def choose_tabular_stage(
    state: TrainingState,
    budget: BudgetStatus,
    config: TrainingConfig,
    targets: ScoreTargets,
    has_teacher: bool = False,
) -> StageSpec | Stop:
    """Learn a table, and restart with more steps while it is far below the target."""
    tabular, model, stage_count = config.tabular, Model("table"), len(state.history)
    if state.best and budget.is_exhausted:
        return BUDGET_EXHAUSTED
    if has_teacher:
        if stage_count:
            return Stop("the table has imitated its teacher")
        return StageSpec(
            "tabulate", "a teacher is given", config.distillation.imitation_steps, model
        )
    if not (stage_count and state.best):
        steps = (
            tabular.total_steps if math.isinf(budget.remaining_steps) else budget.remaining_steps
        )
        return StageSpec("tabular", "the model is a table", steps, model)
    score = targets.normalize_score(state.best.score)
    reason = f"the normalized score is {score:.2f}"
    if score >= config.strategy.near_target_score or stage_count >= tabular.max_stages:
        return Stop(f"{reason} after {stage_count} tabular stages")
    steps = tabular.restart_factor * state.history[-1].spec.max_steps
    return StageSpec("tabular", f"{reason}, so training restarts", steps, model)


class EmpiricalModel:
    """Transition counts and reward sums. The pair (action, state) is `action * states + state`.

    A terminating transition has no successor, so its row of `transitions` sums to less than 1. A
    truncated one keeps its successor, because the state does not include the time.
    """

    def __init__(self, action_count: int, state_count: int) -> None:
        self.shape, pair_count = (action_count, state_count), action_count * state_count
        self.visits, self.reward_sums, self.squared_reward_sums = np.zeros((3, pair_count))
        self.start_counts = np.zeros(state_count)
        self.successor_counts = self.transitions = sparse.csr_array((pair_count, state_count))

    def add_successors(self, pairs: np.ndarray, states: np.ndarray, counts: np.ndarray) -> None:
        shape = self.successor_counts.shape
        self.successor_counts += sparse.csr_array((counts, (pairs, states)), shape)
        self.transitions = sparse.diags_array(1 / self.visits.clip(1)) @ self.successor_counts

    @property
    def start_distribution(self) -> np.ndarray:
        return self.start_counts / self.start_counts.sum()

    def estimate_rewards(self, horizon: int) -> np.ndarray:
        """Return each pair's mean reward.

        An untried action gets a lower bound on any return, so no plan selects it. A state that was
        reached only at a truncation has no tried action, and counts as terminal.
        """
        means = self.reward_sums / self.visits.clip(1)
        is_tried = self.visits.reshape(self.shape) > 0
        is_excluded = (~is_tried & is_tried.any(axis=0)).ravel()
        return np.where(is_excluded, horizon * means.min(initial=0) - 1e-9, means)

    def estimate_standard_errors(self, values: np.ndarray) -> np.ndarray:
        """Return the standard error of each pair's reward plus its successor's value."""
        visits = self.visits.clip(1)
        variances = self.squared_reward_sums / visits - (self.reward_sums / visits) ** 2
        variances += self.transitions @ values**2 - (self.transitions @ values) ** 2
        # A pair with few visits may have outcomes that were not observed yet.
        return np.sqrt(variances.clip(0) / visits) + values.std() / visits

    def iterate_values(
        self,
        rewards: np.ndarray,
        gamma: float,
        values: np.ndarray,
        config: TabularConfig,
        *,
        restarts: bool = False,
    ) -> np.ndarray:
        """Return Q of shape (actions, states), and update the warm start `values` in place.

        With `restarts`, termination leads to the start distribution.
        """
        check_deadline()
        terminations, starts = 1 - self.transitions.sum(axis=1), self.start_distribution
        for _ in range(config.max_iterations):
            next_values = self.transitions @ values
            if restarts:
                next_values += terminations * (starts @ values)
            q_values = (rewards + gamma * next_values).reshape(self.shape)
            changes = q_values.max(axis=0) - values
            values += changes
            if (abs(changes) <= config.value_tolerance * abs(values)).all():
                break
        return q_values

    def evaluate_actions(self, actions: np.ndarray, horizon: int) -> float:
        """Return a table's expected undiscounted return within `horizon` steps."""
        pairs = actions * len(actions) + np.arange(len(actions))
        transitions, rewards = self.transitions[pairs].T, self.estimate_rewards(horizon)[pairs]
        distribution, total = self.start_distribution, 0.0
        for _ in range(horizon):
            total += distribution @ rewards
            distribution = transitions @ distribution
            if distribution.sum() < 1e-9:
                break
        return float(total)


class _Plan(NamedTuple):
    """The greedy table for one discount, with its return in the empirical model."""

    score: float
    actions: np.ndarray
    q_values: np.ndarray


class TableLearner(Learner):
    """A learner whose result is one action index for each state."""

    has_comparable_scores = False

    def __init__(self, stage: Stage) -> None:
        assert stage.policy.table and isinstance(stage.policy.action_space, Discrete)
        self._context, self._template, self._table = stage.context, stage.policy, stage.policy.table
        self._actions, self._has_converged = self._table.actions.array, False
        self._first_action = stage.policy.action_space.start

    def _create_policy(self, actions: np.ndarray) -> Policy:
        return self._template.with_layers([self._table.with_actions(actions), *self._template.head])

    @property
    def policy(self) -> Policy:
        return self._create_policy(self._actions)

    def get_progress(self, step_fraction: float) -> float:
        return 1.0 if self._has_converged else step_fraction


class ModelBasedLearner(TableLearner):
    """One step collects a rollout and plans again.

    Some environments maximize a count-based novelty reward, which covers the reachable pairs. The
    others act greedily on Q plus noise of its standard error, which separates the best actions.
    """

    name = "tabular learning"

    def __init__(self, stage: Stage) -> None:
        super().__init__(stage)
        self._config = config = stage.context.config.tabular
        # A task may truncate its episodes without declaring a step limit.
        self._step_limit = stage.context.task.step_limit or 0
        self._episode_lengths = np.zeros(config.num_envs, np.int64)
        self._model = EmpiricalModel(self._table.action_count, self._table.state_count)
        # The warm starts of value iteration: one for each discount, and the last for novelty.
        self._values = np.zeros((len(config.horizon_factors) + 1, self._table.state_count))
        self._novelty_values, self._q_values, self._errors = np.zeros((3, *self._model.shape))
        self._plans: list[_Plan] = []
        self._history: list[tuple[float, np.ndarray]] = []  # each table with its number of steps
        self._has_incumbent = stage.best is not None
        if stage.best and not stage.resumed:
            self._template = replace(stage.policy, origin=stage.best.origin).append_history(
                "tabular"
            )

    @property
    def _horizon(self) -> int:
        return min(self._step_limit or self._config.max_horizon, self._config.max_horizon)

    @contextlib.contextmanager
    def open_resources(self) -> Iterator[None]:
        context, self._indices = self._context, np.arange(self._config.num_envs)
        seeds = context.draw_seeds(len(self._indices))
        envs = create_vector_env(context.task, seeds, context.simulator.use_envpool)
        with contextlib.closing(envs):
            self._envs = envs
            self._states = self._reset_envs(self._indices)
            yield

    def _reset_envs(self, indices: np.ndarray) -> np.ndarray:
        states = self._table.compute_states(self._envs.reset(indices))
        np.add.at(self._model.start_counts, states, 1)
        self._episode_lengths[indices] = 0
        return states

    def _select_actions(self) -> np.ndarray:
        config, states = self._config, self._states
        visits = self._model.visits.reshape(self._model.shape)[:, states]
        noise = self._context.rng.normal(size=visits.shape)
        # The noise on the counts keeps environments in the same state from all acting alike.
        novelty = np.exp(0.1 * noise) / np.sqrt(1 + visits) + self._novelty_values[:, states]
        values = self._q_values[:, states] + config.noise_scale * noise * self._errors[:, states]
        is_exploring = self._indices < config.exploration_fraction * config.num_envs
        scores = np.where(is_exploring, novelty, values + 1e-12 * noise)
        is_unvisited = visits == 0
        untried = np.where(is_unvisited, noise, -np.inf)
        return np.where(is_unvisited.any(axis=0), untried, scores).argmax(axis=0)

    def _collect_rollout(self, step_count: int) -> None:
        model, rows = self._model, []
        for _ in range(step_count):
            check_deadline()
            actions = self._select_actions()
            observations, rewards, terminated, truncated = self._envs.step(
                actions[:, None] + self._first_action, self._indices
            )
            pairs = actions * self._table.state_count + self._states
            self._states = self._table.compute_states(observations)
            np.add.at(model.visits, pairs, 1)
            np.add.at(model.reward_sums, pairs, rewards)
            np.add.at(model.squared_reward_sums, pairs, rewards**2)
            rows.append((pairs[~terminated], self._states[~terminated]))
            self._episode_lengths += 1
            if (is_done := terminated | truncated).any():
                self._step_limit = int(
                    self._episode_lengths[truncated].max(initial=self._step_limit)
                )
                self._states[is_done] = self._reset_envs(self._indices[is_done])
            self._context.budget.consume_steps(len(actions))
        pairs, states = map(np.concatenate, zip(*rows, strict=True))
        model.add_successors(pairs, states, np.ones(len(pairs)))

    def _update_plans(self) -> None:
        model, config, plans = self._model, self._config, []
        rewards = model.estimate_rewards(self._horizon)
        for factor, values in zip(config.horizon_factors, self._values[:-1], strict=True):
            gamma = 1 - 1 / (1 + factor * self._horizon)
            q_values = model.iterate_values(rewards, gamma, values, config)
            actions = q_values.argmax(axis=0)
            plans.append(_Plan(model.evaluate_actions(actions, self._horizon), actions, q_values))
        self._plans = sorted(plans, key=lambda plan: -plan.score)
        _, self._actions, self._q_values = self._plans[0]
        values = self._q_values.max(axis=0)
        self._errors = model.estimate_standard_errors(values).reshape(model.shape)
        novelty, gamma = 1 / np.sqrt(1 + model.visits), config.exploration_gamma
        # An unvisited pair is assumed to lead to more of them.
        bonuses = np.where(model.visits > 0, novelty, 1 / (1 - gamma))
        q_values = model.iterate_values(bonuses, gamma, self._values[-1], config, restarts=True)
        self._novelty_values = q_values - novelty.reshape(model.shape)

    def _is_table_stable(self) -> bool:
        """Whether every table since half of the steps is as good as the latest, in the model."""
        half, score = self._history[-1][0] / 2, self._plans[0].score
        first = sum(step_count <= half for step_count, _ in self._history) - 1
        scale = min(abs(score - self._context.random_score), abs(score))
        min_score = score - self._config.regret_tolerance * scale
        return first >= 0 and all(
            self._model.evaluate_actions(actions, self._horizon) > min_score
            for _, actions in self._history[first:]
        )

    def train_step(self, progress: float) -> float:
        config, visits = self._config, self._model.visits
        step_count = int(config.rollout_growth * visits.sum() / config.num_envs)
        self._collect_rollout(max(config.min_rollout_steps, step_count))
        self._update_plans()
        self._history.append((visits.sum(), self._actions))
        self._has_converged = progress >= config.min_progress and self._is_table_stable()
        return self._plans[0].score

    def get_candidates(self) -> list[Policy]:
        # The model ranks tables more precisely than episodes do, unless the observation is not
        # Markov. Only a stage that follows an unsatisfactory policy allows for that.
        others = self._plans[1:] if self._has_incumbent else []
        return [self.policy, *(self._create_policy(plan.actions) for plan in others)]

    def _get_sums(self) -> dict[str, np.ndarray]:
        names = "visits", "reward_sums", "squared_reward_sums", "start_counts"
        return {name: getattr(self._model, name) for name in names}

    def state_dict(self) -> dict[str, np.ndarray]:
        successors = np.array(sparse.find(self._model.successor_counts))
        return self._get_sums() | {
            "successors": successors,
            "step_limit": np.array(self._step_limit),
        }

    def load_state_dict(self, state: dict[str, np.ndarray]) -> None:
        for name, array in self._get_sums().items():
            array[:] = state[name]
        self._step_limit = int(state["step_limit"].item())
        self._model.add_successors(*state["successors"].astype(np.int64).reshape(3, -1))
        self._update_plans()


class TableImitation(TableLearner):
    """DAgger for a table: each state takes the action that the teacher chose most often in it."""

    name = "imitation"

    def __init__(self, stage: Stage) -> None:
        super().__init__(stage)
        assert stage.problem.teacher
        self._teacher = stage.problem.teacher.teacher
        self._votes = np.zeros((self._table.state_count, self._table.action_count))
        self._add_votes(stage.problem.teacher.episodes)
        # Random play reaches states that the teacher's own episodes do not.
        self._add_votes(self._sample_episodes(RandomAgent(stage.context.task.action_space)))

    def _sample_episodes(self, agent: AgentLike) -> EpisodeBatch:
        return self._context.sample_episodes(agent, teacher=self._teacher)

    def _add_votes(self, batch: EpisodeBatch) -> None:
        labels, start = batch.labels, self._first_action
        actions = labels.argmax(axis=1) if batch.has_logits else labels[:, 0].astype(int) - start
        np.add.at(self._votes, (self._table.compute_states(batch.observations), actions), 1)
        self._actions = self._votes.argmax(axis=1)

    def train_step(self, progress: float) -> float:
        previous_actions, batch = self._actions, self._sample_episodes(self.policy)
        self._add_votes(batch)
        self._has_converged = np.array_equal(previous_actions, self._actions)
        return float(batch.returns.mean())

    def state_dict(self) -> dict[str, np.ndarray]:
        return {"votes": self._votes}

    def load_state_dict(self, state: dict[str, np.ndarray]) -> None:
        self._votes = state["votes"].reshape(self._votes.shape)
        self._actions = self._votes.argmax(axis=1)
