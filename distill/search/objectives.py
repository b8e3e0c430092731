"""The two objectives of `shrink`: the best score within a size, or the fewest bytes for a score."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from distill.policy.families import Model
from distill.policy.policy import Policy
from distill.progress import Status
from distill.quantization.quantizer import Format, Quantizer
from distill.search.candidates import count_bytes, create_initial_candidates
from distill.search.trials import improve_by_evolution, improve_by_ppo
from distill.training.context import RunContext, create_policy
from distill.training.loop import logger
from distill.training.strategies import should_finetune_by_ppo

_MIN_BYTES = 12  # one word and its codebook's ends


class EvaluatedCandidate(NamedTuple):
    """A policy's mean on training seeds, the mean that it needs, and whether it clearly has it."""

    policy: Policy
    mean: float
    target_score: float
    is_feasible: bool

    @property
    def sort_key(self) -> tuple[float, ...]:
        size = self.policy.bytes
        return (0, size, -self.mean) if self.is_feasible else (1, -self.mean, size)


@dataclass
class Search:
    """What both objectives share. `save_best` is given each new best policy."""

    teacher: Policy
    context: RunContext
    method: str
    is_allowed: Callable[[Policy], bool]
    save_best: Callable[[Policy], None]
    resumed: Policy | None = None

    def list_starting_points(self, *, is_calibrated: bool = True) -> list[Policy]:
        """Return the resumed policy and the quantized teacher, where they are allowed."""
        policy = self.teacher
        if not policy.bits and is_calibrated:
            self.context.listener(Status("quantizing the given policy"))
            observations = self.context.sample_episodes(policy).observations
            quantizer = Quantizer.calibrate(policy, observations, Format())
            policy = quantizer.quantize_policy().append_history("feedback")
        elif not policy.bits:
            quantizer = Quantizer.from_min_max(policy, Format())
            policy = quantizer.quantize_policy().append_history("nearest")
        return [p for p in (self.resumed, policy) if p and self.is_allowed(p)]

    def create_candidates(
        self, incumbent: Policy | None, attempt: int, max_bytes: int, context: RunContext
    ) -> list[Policy]:
        # A small policy that works is easier to imitate, but may be a local optimum.
        teacher = incumbent if incumbent and attempt % 2 == 0 else self.teacher
        logger.info("Searching within %d bytes, from a teacher of %d.", max_bytes, teacher.bytes)
        return create_initial_candidates(teacher, max_bytes, context, self.is_allowed)

    def improve_candidates(
        self,
        policies: list[Policy],
        context: RunContext,
        submit: Callable[[list[Policy], int], bool],
        target_score: float | None,
    ) -> bool:
        """Train until `submit(candidates, steps_since_last_call)` is true, or else return False."""
        period = context.budget.create_child()

        def submit_period(candidates: list[Policy]) -> bool:
            nonlocal period
            is_accepted = submit(candidates, period.used_steps)
            period = context.budget.create_child()
            return is_accepted

        uses_ppo, reason = self.method == "ppo", "it was requested"
        if self.method == "auto":
            episode_count = context.estimate_episode_budget(policies[0])[1]
            episode_count *= context.config.search.winner_fraction
            uses_ppo = should_finetune_by_ppo(policies[0], episode_count, context.config)
            reason = f"a trial would get {episode_count:,.0f} episodes"
        method = "PPO" if uses_ppo else "evolution"
        logger.info("Improving the candidates by %s: %s.", method, reason)
        if uses_ppo and not context.budget.is_exhausted:
            return improve_by_ppo(self.select_best(policies, 0), context, submit_period)
        return improve_by_evolution(policies, context.create_child(), submit_period, target_score)

    def select_best(self, policies: list[Policy], search_steps: float) -> Policy:
        """`search_steps` produced the policies, and set the length of their selection."""
        config = self.context.config
        if all(policy == policies[0] for policy in policies):
            return policies[0]
        steps = max(config.search.selection_fraction * search_steps, config.selection_steps / 4)
        return self.context.rank_candidates(policies, steps)[0].policy


def maximize_score(search: Search, max_bytes: int) -> list[Policy]:
    """Return the best policy within `max_bytes`, or else the smallest, or none at the deadline."""
    config, limit = search.context.config.search, max(max_bytes, _MIN_BYTES)
    context = search.context.create_child(fraction=1 - config.selection_fraction)
    incumbents: list[Policy] = []
    latest_candidates: list[Policy] = []

    def update_incumbent(candidates: list[Policy], search_steps: float) -> None:
        if policies := candidates + incumbents[-1:]:
            size = max(max_bytes, min(policy.bytes for policy in policies))
            best = search.select_best([p for p in policies if p.bytes <= size], search_steps)
            incumbents[:] = [*(policy for policy in incumbents if policy != best), best]
            search.save_best(best)

    def submit(candidates: list[Policy], search_steps: int) -> bool:
        latest_candidates[:] = candidates
        # The last candidates get a longer selection below.
        if not context.budget.is_exhausted:
            update_incumbent(candidates[:1], search_steps / 2)
        return False

    with search.context.budget.enforce_deadline():
        update_incumbent(search.list_starting_points()[:1], 0)
        for attempt in range(config.max_failed_attempts):
            incumbent = next((policy for policy in incumbents[-1:] if policy.bytes <= limit), None)
            if not (candidates := search.create_candidates(incumbent, attempt, limit, context)):
                break
            update_incumbent(candidates[:1], 0)
            search.improve_candidates(candidates, context, submit, None)
            if context.budget.is_exhausted:
                break
        # A short selection may have replaced a better incumbent.
        update_incumbent([*latest_candidates, *incumbents[-3:]], context.budget.used_steps)
    return incumbents[-1:]


def choose_byte_limit(previous_limit: int, failed_limit: int, feasible_bytes: int | None) -> int:
    """Bisect, in ratio, between the last limit that failed and the smallest feasible size."""
    if feasible_bytes is None:
        return 2 * previous_limit
    if feasible_bytes > previous_limit:
        return min(math.ceil(math.sqrt(previous_limit * feasible_bytes)), 2 * previous_limit)
    if 0 < failed_limit < feasible_bytes:
        return round(math.sqrt(failed_limit * feasible_bytes))
    return round(0.75 * feasible_bytes)


def minimize_bytes(
    search: Search, evaluate: Callable[[Policy], tuple[float, float, bool]]
) -> list[Policy]:
    """Return the smallest feasible policy and larger fallbacks, or else the one that is nearest.

    `evaluate` gives the fields of an `EvaluatedCandidate` after its policy.
    """
    context, config = search.context, search.context.config.search
    results: list[EvaluatedCandidate] = []

    def record_result(policy: Policy) -> bool:
        result = EvaluatedCandidate(policy, *evaluate(policy))
        # A resumed policy is marginal by construction, and must not be lost to a second test.
        if policy is search.resumed and result.mean >= result.target_score:
            result = result._replace(is_feasible=True)
        results[:] = sorted([*results, result], key=lambda candidate: candidate.sort_key)
        if results[0] is result:
            search.save_best(policy)
        return result.is_feasible

    def get_incumbent() -> Policy | None:
        return results[0].policy if results and results[0].is_feasible else None

    def search_within(limit: int, attempt: int) -> bool:
        child = context.create_child().create_child(fraction=config.limit_fraction)
        candidates = search.create_candidates(get_incumbent(), attempt, limit, child)
        if not candidates or record_result(candidates[0]):
            return bool(candidates)

        def submit(policies: list[Policy], search_steps: int) -> bool:
            policies = [policy for policy in policies if policy.bytes <= limit]
            return bool(policies) and record_result(search.select_best(policies, search_steps))

        return search.improve_candidates(candidates, child, submit, results[0].target_score)

    with context.budget.enforce_deadline():
        for policy in search.list_starting_points():
            record_result(policy)
        # The first limit allows a linear policy on most of the inputs, which is often enough.
        observations = context.sample_episodes(search.teacher).observations
        linear = create_policy(Model("linear"), context.task, observations, context.rng)
        limit = round(0.75 * count_bytes(linear, linear.widths[0], 5))
        failed_limit = failure_count = 0
        while failure_count < config.max_failed_attempts and not (
            context.budget.is_exhausted and results
        ):
            incumbent, previous_best = get_incumbent(), results[:1]
            if incumbent and incumbent.bytes <= _MIN_BYTES:
                break
            limit = max(min(limit, incumbent.bytes - 1) if incumbent else limit, _MIN_BYTES)
            if not search_within(limit, failure_count):
                failed_limit = limit
            failure_count = failure_count + 1 if results[:1] == previous_best else 0
            incumbent = get_incumbent()
            limit = choose_byte_limit(limit, failed_limit, incumbent.bytes if incumbent else None)
    larger = [result for result in results[1:] if result.is_feasible]
    return [result.policy for result in (*results[:1], *larger[:2], *larger[2:][-1:])]
