"""Improving quantized candidates against returns, with more of the budget for the better ones."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from distill.policy.policy import Policy
from distill.quantization.aware_training import QuantizedPPO
from distill.quantization.methods import create_constraint
from distill.quantization.quantizer import Format
from distill.simulation.budget import Budget
from distill.simulation.selection import run_successive_halving
from distill.training.context import RunContext
from distill.training.loop import Callback, logger, train_learner
from distill.training.registry import Stage, TrainingProblem
from distill.training.state import ScoreTargets, StageSpec, StageState
from distill.training.strategies import BUDGET_EXHAUSTED, has_budget_for_nes

# Takes candidates, the most likely winner first. A true result ends the improvement.
Submit = Callable[[list[Policy]], bool]
_MIN_EVALUATION_EPISODES, _MAX_EVALUATION_EPISODES = 16, 4096
_PPO_PERIOD = 1 / 3  # of the budget, between submissions


class EvolutionTrial:
    """One candidate's evolution: CMA-ES, and NES once a round has enough episodes for it."""

    def __init__(self, policy: Policy, context: RunContext) -> None:
        constraint = partial(create_constraint, Format(policy.bits or 5))
        self._problem = TrainingProblem(
            lambda *_: BUDGET_EXHAUSTED, ScoreTargets(-math.inf), create_constraint=constraint
        )
        self._context = context
        self._earlier_candidates: list[Policy] = []
        self._start("refine", policy)

    def _start(self, algorithm: str, policy: Policy) -> None:
        spec = StageSpec(algorithm, "", math.inf)
        self.learner = Stage(self._problem, spec, self._context, policy).create_learner()
        self.learner.name = f"evolving {policy.family}, {policy.bits} bits, {policy.bytes} bytes"

    def get_candidates(self) -> list[Policy]:
        return [*self.learner.get_candidates(), *self._earlier_candidates]

    def train(
        self, context: RunContext, episode_count: float, callbacks: Sequence[Callback] = ()
    ) -> None:
        """Use up the round's budget, which allows about `episode_count` episodes."""
        if context.budget.is_exhausted or self.learner.get_progress(0) >= 1:
            return
        if self._earlier_candidates or has_budget_for_nes(
            self.learner.policy, episode_count, context.config
        ):
            # NES may end lower than it starts, from the shortest average of the recent means.
            self._earlier_candidates += self.learner.get_candidates()[1:2]
            self._start("ascent", self._earlier_candidates[-1])
        train_learner(self.learner, StageState(context.budget.max_steps), context, callbacks)


def _train_with_submissions(
    train: Callable[[list[Callback]], None],
    get_candidates: Callable[[], list[Policy]],
    submit: Submit,
    budget: Budget,
    fraction: float,
) -> bool:
    """Submit after each `fraction` of `budget` and at the end. Return whether one was accepted."""
    period, is_accepted = budget.create_child(fraction=fraction), False

    def submit_if_due(*_: object) -> bool:
        nonlocal period, is_accepted
        if period.is_exhausted and not budget.is_exhausted:
            is_accepted, period = submit(get_candidates()), budget.create_child(fraction=fraction)
        return is_accepted

    train([submit_if_due])
    return is_accepted or submit(get_candidates())


def improve_by_evolution(
    policies: Sequence[Policy], context: RunContext, submit: Submit, target_score: float | None
) -> bool:
    """Submit the best trial after each round, and at once any that seems to reach the target."""
    config, episode_budget = context.config.search, context.estimate_episode_budget(policies[0])[1]
    trials = [EvolutionTrial(policy, context) for policy in policies]
    evaluation_episodes, is_accepted = _MIN_EVALUATION_EPISODES, False

    def score_round(remaining: list[EvolutionTrial]) -> list[float]:
        nonlocal evaluation_episodes, is_accepted
        fraction = config.round_fraction / len(remaining)
        affordable_count = config.evaluation_fraction * fraction * episode_budget
        max_count = int(min(affordable_count, _MAX_EVALUATION_EPISODES))
        seeds = context.draw_seeds(max(evaluation_episodes, max_count))
        scores, evaluation_episodes = [-math.inf] * len(remaining), 2 * len(seeds)
        # In the first round, every trial runs CMA-ES.
        episode_count = 0 if len(remaining) == len(trials) else fraction * episode_budget
        for index, trial in enumerate(remaining):
            trial.train(context.create_child(fraction=fraction), episode_count)
            scores[index] = context.simulator.run_episodes([trial.learner.policy], seeds).mean()
            is_at_target = target_score is not None and scores[index] >= target_score
            if is_accepted := is_at_target and submit(trial.get_candidates()):
                break
        return scores

    winner = trials[0]
    for ranking in run_successive_halving(trials, score_round) if len(trials) > 1 else ():
        winner, score = ranking[0]
        logger.info("The best of %d trials scores %.5g.", len(ranking), score)
        if is_accepted or submit(winner.get_candidates()):
            return True
        if context.budget.is_exhausted:
            return False
    fraction = config.round_fraction * (2 if target_score is None else 1)
    episode_count = context.estimate_episode_budget(winner.learner.policy)[1]
    train = partial(winner.train, context.create_child(), episode_count)
    return _train_with_submissions(train, winner.get_candidates, submit, context.budget, fraction)


def improve_by_ppo(policy: Policy, context: RunContext, submit: Submit) -> bool:
    batch, episode_count = context.estimate_episode_budget(policy)
    step_count = context.budget.remaining_steps
    if math.isinf(step_count):
        step_count = episode_count * batch.step_count / len(batch.returns)
    policy = policy.append_history("reinforce")
    learner = QuantizedPPO(policy, Format(policy.bits or 5), context, step_count)
    context = context.create_child()
    budget = context.budget
    train = partial(train_learner, learner, StageState(budget.max_steps), context)
    return _train_with_submissions(train, learner.get_candidates, submit, budget, _PPO_PERIOD)
