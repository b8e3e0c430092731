"""`train`: a full-precision policy, from rewards or from a teacher."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from distill import files
from distill.api import common
from distill.api.import_agent import LoadedTeacher, TeacherLike, load_teacher
from distill.codegen.fixed_point import check_supported
from distill.errors import ensure
from distill.importers.interface import AgentOptions
from distill.policy.families import MAX_AUTO_TABLE_STATES, Model
from distill.policy.layers.table import Table, explain_table_mismatch
from distill.policy.policy import Policy
from distill.policy.spaces import Box
from distill.progress import Listener, Status, ignore_progress
from distill.simulation import seeds
from distill.simulation.simulator import Simulator
from distill.simulation.step_time import measure_step_seconds
from distill.simulation.task import EnvLike, Task
from distill.storage.checkpoint import TrainingCheckpoint, compute_resume_key, save_periodically
from distill.storage.ownership import check_inputs_not_overwritten
from distill.storage.paths import check_policy_file, lock_path
from distill.storage.report import read_source_commands
from distill.training import problems
from distill.training.config import TrainingConfig
from distill.training.config_file import ConfigLike, load_config
from distill.training.context import RunContext
from distill.training.loop import logger
from distill.training.registry import METHODS, TrainingProblem, simplify_policy
from distill.training.state import TrainingState
from distill.training.trainer import Trainer
from distill.training.wavelets.config import Basis
from distill.verification.criteria import ScoreTolerance

DEFAULT_SECONDS = 900.0


@dataclass(frozen=True)
class Learning:
    """How to train.

    Attributes:
        method: `ppo`, `sac` or `evolve`. `auto` chooses, and changes method when one stalls.
        steps: The most simulator steps. Each method spreads its schedule over all of them.
        seconds: The most time. Default: 15 minutes, unless `steps` is given.
        start: A policy to fine-tune on returns, instead of training from scratch. It
            is evolved, unless `method` is `ppo`.
        basis: The basis of a `wavelet` or `fourier` model.
        agent: How to read the teacher's file.
        max_gap: How far the student may score below its teacher, as `"10%"` or points.
        config: A TOML file of hyperparameters, or its contents as a dict. `"none"` selects the
            defaults where the task has a preset.
    """

    method: str = "auto"
    steps: int | None = None
    seconds: float = None  # type: ignore[assignment]  # __post_init__ sets the default
    start: common.PolicyLike | None = None
    basis: Basis = Basis()  # noqa: RUF009
    agent: AgentOptions = AgentOptions()  # noqa: RUF009
    max_gap: str | float = "10%"
    config: ConfigLike = None
    has_time_limit: bool = field(default=False, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        common.check_method(self.method, METHODS)
        ScoreTolerance.parse(self.max_gap)
        object.__setattr__(
            self, "has_time_limit", self.seconds not in (None, DEFAULT_SECONDS, math.inf)
        )
        seconds = common.get_timeout_seconds(self.seconds, self.steps, DEFAULT_SECONDS)
        object.__setattr__(self, "seconds", seconds)


class TrainingResult(NamedTuple):
    policy: Policy
    state: TrainingState
    is_near_target: bool
    learning_curves: Sequence
    config: TrainingConfig  # for the stages that follow


def _use_tabular_strategy(problem: TrainingProblem, config: TrainingConfig) -> TrainingProblem:
    from distill.training.tabular import choose_tabular_stage

    choose = partial(choose_tabular_stage, config=config, targets=problem.targets)
    return dataclasses.replace(problem, strategy=partial(choose, has_teacher=bool(problem.teacher)))


def _choose_model(task: Task, start: Policy | None, method: str, *, has_teacher: bool) -> Model:
    """Resolve the `auto` model: a table for small discrete spaces, else eigen."""
    if start:
        return Model("table" if start.table else "eigen")
    spaces = task.observation_space, task.action_space
    is_small = not explain_table_mismatch(*spaces, MAX_AUTO_TABLE_STATES)
    return Model("table" if is_small and method == "auto" and not has_teacher else "eigen")


@dataclass
class TrainingRequest:
    """The checked arguments of `train` and `run`. With `may_grow`, a student's size is free."""

    task: Task
    model: Model
    learning: Learning
    seed: int
    threshold: float | None
    teacher: LoadedTeacher | None
    start: Policy | None
    may_grow: bool
    made_by: list[str]
    config: TrainingConfig

    @classmethod
    def from_arguments(
        cls,
        env: EnvLike,
        env_args: Mapping[str, Any] | None,
        model: str | Model,
        teacher: TeacherLike | None,
        learning: Learning,
        seed: int,
        min_score: float | None,
    ) -> TrainingRequest:
        may_grow, is_auto = isinstance(model, str), model == "auto"
        model = "eigen" if is_auto else model
        model = model if isinstance(model, Model) else Model(model)  # type: ignore[arg-type]
        seeds.create_generator(seed)
        ensure(
            model.has_basis or learning.basis == Basis(),
            "A basis needs --model wavelet or fourier.",
        )
        if model.family == "wavelet":
            learning.basis.check_order()
        ensure(
            teacher or learning.agent == AgentOptions(), "Options for an agent need a --teacher."
        )
        ensure(
            learning.method == "auto" or not (teacher or model.has_basis),
            "--method does not apply to a student, or to a wavelet or fourier model.",
        )
        ensure(not (teacher and learning.start), "Give either a --teacher or a policy to --polish.")
        if learning.start is None:
            start, task, made_by = None, Task.open(env, env_args), []
        else:
            start, task = common.open_policy(learning.start, env, env_args, "full.json")
            made_by = read_source_commands(learning.start, start, "full.json")
            start = start.with_parameters(start.parameters)
        loaded = None if teacher is None else load_teacher(teacher, task, learning.agent)
        if loaded and isinstance(loaded.identity, Policy):
            made_by = read_source_commands(teacher, loaded.identity)
        if is_auto:
            model = _choose_model(task, start, learning.method, has_teacher=bool(loaded))
        if model.family == "table":
            ensure(
                learning.method == "auto" and (not start or start.table),
                "A table has its own learner: it takes no --method, and only a table to --polish.",
            )
            Table.from_spaces(task.observation_space, task.action_space)
        ensure(
            model.family == "table" or not (start and start.table),
            "--polish keeps the policy's own model, which is a table.",
        )
        threshold = common.get_threshold(task, min_score)
        config = load_config(task, learning.config)
        if "sac" in (learning.method, *config.strategy.methods):
            space = task.action_space
            ensure(isinstance(space, Box), f"SAC needs a Box action space, got {space}. Use PPO.")
            ensure(not start, "SAC trains its own network, so it cannot --polish. Use PPO.")
        return cls(task, model, learning, seed, threshold, loaded, start, may_grow, made_by, config)

    def get_config(self, steps: int | None) -> TrainingConfig:
        """Return the configuration for the requested method and a budget of `steps`."""
        config, method = self.config, self.learning.method
        strategy = replace(
            config.strategy,
            use_all_time=self.learning.has_time_limit or config.strategy.use_all_time,
        )
        if method == "ppo":
            # A preset for the model's own PPO was tuned without a wide network.
            is_direct = "ppo" in strategy.methods and "wide-ppo" not in strategy.methods
            strategy = replace(strategy, methods=("ppo",) if is_direct else ("wide-ppo", "ppo"))
        elif method != "auto":
            strategy = replace(strategy, methods=(method,))
        config = replace(config, strategy=strategy)
        if steps and self.start:
            config = replace(config, finetuning_steps=steps)
        elif steps:
            ppo = config.ppo.scale_to_budget(steps)
            evolution = config.evolution.scale_to_budget(steps)
            config = replace(config, ppo=ppo, evolution=evolution)
        return config.scale_to_budget(steps)

    def check_fixed_point(self) -> None:
        """Refuse, before any training, a model that the integer target cannot hold."""
        ensure(
            self.start or not self.model.has_basis,
            "The integer target takes eigen, linear and ReLU policies.",
        )
        check_supported((self.start or problems.create_template(self.model, self.task)).layers)

    def create_checkpoint(self, policy_path: Path) -> TrainingCheckpoint:
        identity, learning = self.teacher and self.teacher.identity, self.learning
        settings = self.task.env, self.model, learning.basis, learning.method, self.seed
        return TrainingCheckpoint(policy_path, compute_resume_key(*settings, identity, self.start))

    def _create_problem(self, context: RunContext, max_steps: float) -> TrainingProblem:
        settings = self.model, self.may_grow, self.threshold
        if self.teacher:
            # A resumed run must score its students on the same seeds.
            context = dataclasses.replace(context, rng=seeds.create_generator(self.seed, 2))
            get_max_gap = ScoreTolerance.parse(self.learning.max_gap).get_max_drop
            teacher = self.teacher.teacher
            problem = problems.create_distillation_problem(teacher, *settings, get_max_gap, context)
        elif self.start:
            method = self.learning.method
            problem = problems.create_finetuning_problem(method, self.threshold, context)
        else:
            problem = problems.create_scratch_problem(*settings, max_steps, context)
        if self.model.family == "table":
            problem = _use_tabular_strategy(problem, context.config)
        return dataclasses.replace(problem, basis=self.learning.basis)

    def _choose_step_budget(self, simulator: Simulator) -> int | None:
        """Return `--steps`, or for a slow simulator the few steps that fit into the time limit."""
        strategy, seconds = self.config.strategy, self.learning.seconds
        if (
            self.learning.steps
            or self.teacher
            or self.start
            or math.isinf(seconds)
            or simulator.use_envpool
        ):
            return self.learning.steps
        step_seconds = measure_step_seconds(self.task)
        # The rounding makes the choice repeatable, unless the time is near a boundary.
        steps = int(float(f"{seconds / step_seconds:.1g}"))
        if step_seconds < strategy.min_slow_step_seconds or steps > strategy.small_budget_steps:
            return None
        logger.info("A step takes %.2g s, so the budget is --steps %d.", step_seconds, steps)
        return max(steps, 1)

    def train_policy(
        self,
        simulator: Simulator,
        state: TrainingState,
        checkpoint: TrainingCheckpoint | None,
        listener: Listener,
    ) -> TrainingResult:
        # A resumed run must not repeat the random numbers that it has already used.
        rng = seeds.create_generator(self.seed, 1, state.used_steps)
        budget = simulator.budget.create_child(timeout_seconds=self.learning.seconds)
        if self.config.description:
            listener(Status(self.config.description))
        listener(Status("running the random baseline"))
        steps = self.learning.steps or state.step_budget or self._choose_step_budget(simulator)
        state.step_budget = None if self.learning.steps else steps
        context = RunContext(simulator, budget, rng, self.get_config(steps), listener)
        state.unscored = None if state.best else state.unscored or self.start
        trainer, is_near_target = None, False
        with save_periodically(checkpoint, state) as save:
            with budget.enforce_deadline():
                problem = self._create_problem(context, steps or math.inf)
                trainer = Trainer(problem, context, state, steps or math.inf, save)
            while trainer and trainer.run_next_stage():
                pass
        policy = state.best_policy or problems.create_template(self.model, self.task)
        if not state.best:
            reason = "--time ended before training had scored any policy."
            policy = replace(policy, unverified=reason)
        elif trainer:
            score = problem.targets.normalize_score(state.best.score)
            is_near_target = score >= context.config.strategy.near_target_score
            with budget.enforce_deadline():
                policy = simplify_policy(policy, context)
        if state.teacher and policy.origin.history[:1] == ("imitate",):
            history = (*state.teacher.policy.origin.history, *policy.origin.history)
            policy = replace(policy, origin=replace(policy.origin, history=history))
        if self.teacher and self.teacher.credit:
            credit = f"distilled from {self.teacher.credit.removeprefix('distilled from ')}"
            policy = replace(policy, origin=replace(policy.origin, credit=credit))
        curves = trainer.learning_curves if trainer else ()
        config = context.config.scale_to_teacher(state.teacher_steps)
        return TrainingResult(policy, state, is_near_target, curves, config)


def train(
    env: EnvLike,
    out: files.AnyPath | None = None,
    *,
    model: str | Model = "auto",
    teacher: TeacherLike | None = None,
    seed: int = 0,
    min_score: float | None = None,
    learning: Learning | None = None,
    env_args: Mapping[str, Any] | None = None,
    resume: bool = False,
    force: bool = False,
    workers: common.WorkerSpec = None,
    listener: Listener = ignore_progress,
) -> Policy:
    """Train a full-precision policy.

    Args:
        env: A Gymnasium id, or a function that makes the environment.
        out: Where to write the policy. A checkpoint is kept beside it until training ends.
        model: `eigen`, `linear`, `mlp`, `wavelet`, `fourier` or `table`, or a `Model` with its
            sizes. `auto` is a table for small discrete spaces, else eigen. A student that is given
            only by its family may grow to match its teacher.
        teacher: An agent's file, one of our policies, `file.py:name`, or a function.
        min_score: The score to aim for. Default: the task's threshold.
        learning: The method and the budgets.
        resume: Continue from the checkpoint of an interrupted run.
    """
    ensure(out is not None or not resume, "Resuming needs the same `out` as the interrupted run.")
    request = TrainingRequest.from_arguments(
        env, env_args, model, teacher, learning or Learning(), seed, min_score
    )
    checkpoint, state = None, TrainingState()
    with lock_path(None if out is None else check_policy_file(out, force=force), force=force):
        if out is not None:
            checkpoint = request.create_checkpoint(Path(out))
            check_inputs_not_overwritten(
                [Path(out), checkpoint.policy_path], request.learning.start, teacher
            )
            state = checkpoint.open_state(request.task, resume=resume, force=force)
        with common.open_simulator(request.task, workers) as simulator:
            policy = request.train_policy(simulator, state, checkpoint, listener).policy
        if out is not None and checkpoint:
            policy.save(out)
            checkpoint.remove_files()
    return policy
