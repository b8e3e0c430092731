"""Checking candidates until one passes, and writing the result."""

import dataclasses
import math
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from distill import files
from distill.api.emit import attach_score, generate_script, generate_source
from distill.codegen.render import Style
from distill.codegen.targets import TARGETS
from distill.policy.policy import Policy
from distill.policy.provenance import Score
from distill.progress import Status
from distill.simulation import seeds
from distill.storage.paths import add_name_suffix
from distill.storage.report import Result, create_report
from distill.training.context import RunContext
from distill.training.state import TrainingState
from distill.verification import sequential_test
from distill.verification.criteria import BASELINES, AcceptanceCriteria, CheckResult, ScoreTolerance
from distill.verification.episodes import Scorable
from distill.verification.sampler import EpisodeSampler
from distill.verification.samples import EPISODE_DTYPE, Role
from distill.verification.script import check_runner_tool
from distill.verification.sequential_test import SampleSchedule, get_attempt_error_rate

DEFAULT_DROP = "2%"
# A check is given this much time even after the checks' budget has ended.
_MIN_CHECK_SECONDS = 20.0
# Up to this size, a reference runs faster as an emitted file than through `Policy.act`.
_MAX_SCRIPT_PARAMETERS = 5000
# A policy that is scored only for comparison gets about this many steps.
_COMPARISON_STEPS = 40_000
# Screening only guides a search, so it accepts a far higher error rate than the check.
_SCREENING_SCHEDULE = SampleSchedule(32, 2048, error_rate=0.4, min_steps=0)


def parse_max_drop(max_drop: str | float | None) -> ScoreTolerance:
    return ScoreTolerance.parse(DEFAULT_DROP if max_drop is None else max_drop)


def check_target_tools(style: Style) -> Style:
    check_runner_tool(TARGETS[style.target].suffix)
    return style


@dataclass
class Verifier:
    """Each check gets seeds that nothing has seen, so no later candidate is fitted to them.

    All checks share `timeout_seconds`, and `references` has the agents to compare with.
    """

    context: RunContext
    style: Style
    criteria: AcceptanceCriteria
    seed: int
    references: dict[Role, Scorable] = field(default_factory=dict)
    timeout_seconds: float = math.inf
    state: TrainingState = field(default_factory=TrainingState)

    def _to_scorable(self, agent: Scorable) -> Scorable:
        if isinstance(agent, Policy) and agent.parameter_count <= _MAX_SCRIPT_PARAMETERS:
            return generate_script(agent, Style(), self.context.task)
        return agent

    def _check(self, policy: Policy) -> CheckResult:
        simulator, attempt = self.context.simulator, self.state.failed_check_count
        references = {role: self._to_scorable(agent) for role, agent in self.references.items()}
        sampler = EpisodeSampler(
            simulator.task,
            {"file": generate_script(policy, self.style, simulator.task), **references},
            seeds.get_check_seed(self.seed, attempt),
            simulator.workers,
            self.context.listener,
            max(self.timeout_seconds, _MIN_CHECK_SECONDS),
        )
        schedule = SampleSchedule(error_rate=get_attempt_error_rate(attempt))
        check = sampler.run_test(self.criteria, schedule)
        self.timeout_seconds -= sampler.elapsed_seconds
        self.state.failed_check_count += not check.passed
        return check

    def score_policy(self, policy: Policy, check: CheckResult) -> Score:
        """Score another policy on the first seeds of `check`, for comparison only."""
        simulator, listener = self.context.simulator, self.context.listener
        step_count = check.samples.episodes["file"]["length"].cumsum()
        count = int(np.clip(step_count.searchsorted(_COMPARISON_STEPS), 20, 400))
        count = min(count, len(step_count))
        agents: dict[Role, Scorable] = {"file": self._to_scorable(policy)}
        sampler = EpisodeSampler(
            simulator.task,
            agents,
            check.score.first_seed,
            simulator.workers,
            listener,
            _MIN_CHECK_SECONDS,
        )
        sampler.episodes = {r: e for r, e in check.samples.episodes.items() if r in BASELINES}
        criteria = AcceptanceCriteria(None, None, self.criteria.threshold, False, None, False)
        return sampler.run_test(criteria, SampleSchedule(count, count, has_screening=False)).score

    def screen_candidate(self, policy: Policy) -> CheckResult:
        """Run a short test in the training simulator, on training seeds. It certifies nothing."""
        simulator, policies = self.context.simulator, {"file": policy, **self.references}
        self.context.listener(Status(f"screening {policy.family}, {policy.bytes} bytes"))
        seeds = self.context.draw_seeds(_SCREENING_SCHEDULE.max_episodes)
        episodes: dict[Role, np.ndarray] = {}

        def sample(roles: Collection[Role], count: int) -> dict[Role, np.ndarray]:
            for role in roles:
                known = episodes.setdefault(role, np.empty(0, EPISODE_DTYPE))
                if len(known) >= count:
                    continue
                # The random baseline stands in for both, which only bound the returns here.
                returns, usage = simulator.random_baseline.returns, simulator.budget.create_child()
                if isinstance(agent := policies.get(role), Policy):
                    returns = simulator.run_episodes([agent], seeds[len(known) : count])[0]
                records = np.zeros(len(returns), EPISODE_DTYPE)
                records["return"], records["length"] = returns, usage.used_steps / len(returns)
                episodes[role] = np.append(known, records)
            return {role: episodes[role] for role in roles}

        criteria = dataclasses.replace(self.criteria, must_beat_baselines=False)
        max_steps = self.context.config.selection_steps
        schedule = dataclasses.replace(_SCREENING_SCHEDULE, max_steps=max_steps)
        roles, threshold = list(self.references), simulator.task.threshold
        return sequential_test.run_sequential_test(sample, roles, criteria, schedule, 0, threshold)

    def skip_rejected(self, candidates: Iterable[Policy]) -> Iterator[Policy]:
        """Yield the candidates that screening does not reject, and the last one in any case."""
        previous = None
        for policy in candidates:
            is_rejected = policy == previous
            with self.context.budget.enforce_deadline():
                if not is_rejected and not self.context.budget.is_exhausted:
                    check = self.screen_candidate(policy)
                    is_rejected = check.is_refuted or check.is_futile
            if not is_rejected:
                yield policy
            previous = policy
        yield policy

    def verify_candidates(self, candidates: Iterable[Policy]) -> tuple[Policy, CheckResult]:
        """Return the first candidate that passes, or else the last. None is checked twice."""
        results: dict[tuple, CheckResult] = {}
        for policy in candidates:
            if policy.layers not in results:
                results[policy.layers] = self._check(policy)
            if results[policy.layers].passed:
                break
        return policy, results[policy.layers]

    def create_result(self, policy: Policy, check: CheckResult, **fields: Any) -> Result:
        task = self.context.simulator.task
        policy = attach_score(policy, check.score, check.problems, self.style, task)
        source = generate_source(policy, self.style, task)
        seconds = round(self.context.simulator.budget.elapsed_seconds, 1)
        fields |= {
            "target": self.style.target,
            "seconds": seconds,
            "preset": self.context.config.description,
        }
        report = create_report(check, task.env, policy, source.encode(), self.seed, **fields)
        return Result(policy, source, report, [])


def list_result_files(directory: Path) -> list[Path]:
    """Return every file that a run may leave in its directory as its result."""
    suffixes = sorted({".json", *(target.suffix for target in TARGETS.values())})
    policies = [directory / f"policy{suffix}" for suffix in suffixes]
    unverified_policies = [add_name_suffix(path, "unverified") for path in policies]
    return [directory / "report.json", *policies, *unverified_policies]


def write_result(result: Result, directory: Path) -> Result:
    """Write policy.json, the emitted file and report.json, in place of any earlier ones."""
    suffix = TARGETS[str(result.report.target)].suffix
    json_path, source_path = directory / "policy.json", directory / f"policy{suffix}"
    contents = {json_path: result.policy.to_json(), source_path: result.source}
    if not result.passed:
        contents = {add_name_suffix(path, "unverified"): text for path, text in contents.items()}
    contents[directory / "report.json"] = files.to_json(result.report)
    for path, text in contents.items():
        files.write_atomically(path, text)
    for stale_path in set(list_result_files(directory)) - set(contents):
        stale_path.unlink(missing_ok=True)
    return result._replace(files=[directory / "full.json", *contents])
