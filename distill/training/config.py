"""Every hyperparameter and scheduling threshold. A configuration file overrides them."""

import math
from typing import Annotated, Any, Literal, Self

import msgspec
import numpy as np
from msgspec.structs import replace

from distill.errors import ensure
from distill.training.wavelets.config import Basis

Count = Annotated[int, msgspec.Meta(ge=1, le=10**12)]
Size = Annotated[int, msgspec.Meta(ge=1, le=2**16)]  # of something that is held in memory
Positive = Annotated[float, msgspec.Meta(gt=0, le=1e12)]
NonNegative = Annotated[float, msgspec.Meta(ge=0, le=1e12)]
Fraction = Annotated[float, msgspec.Meta(ge=0, le=1)]
PositiveFraction = Annotated[float, msgspec.Meta(gt=0, le=1)]
_Width = Annotated[int, msgspec.Meta(ge=1, le=1024)]
Widths = Annotated[tuple[_Width, ...], msgspec.Meta(min_length=1, max_length=8)]
_Finite = Annotated[float, msgspec.Meta(ge=-1e12, le=1e12)]
# Values at evenly spaced points of a stage, from its start to its end.
Schedule = Annotated[tuple[_Finite, ...], msgspec.Meta(min_length=1)]


def interpolate_schedule(progress: float, schedule: Schedule) -> float:
    return float(np.interp(progress, np.linspace(0, 1, len(schedule)), schedule))


def choose_gamma(horizon: float, max_gamma: float) -> float:
    """Return the discount for a horizon in steps, within the range in which learning is stable."""
    return min(max(1 - 1 / horizon, 0.95), max_gamma)


class Config(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


class PPOConfig(Config, frozen=True):
    """The penalties and scales shape the reward for learning only, and never enter a score."""

    total_steps: Count = 1_400_000
    evaluation_steps: Count = 50_000  # between two scores
    max_stalled_evaluations: Count | None = 8  # None disables early stopping
    num_envs: Size = 64
    num_steps: Size = 64  # in each environment for one rollout
    update_epochs: Size = 3
    minibatch_size: Size = 1024
    learning_rate: Positive = 0.02
    critic_learning_rate: Positive = 2e-3
    critic_width: Size = 64
    gamma: Fraction = 0.995  # at 0, the horizon follows the mean episode length
    max_gamma: Fraction = 0.997  # if it does
    gae_lambda: Fraction = 0.97
    clip_coef: Positive = 0.2
    target_kl: Positive | None = None  # the actor's learning rate adapts to stay below it
    warmup_fraction: Fraction = 0.0  # of the stage, in which only the critic learns
    ent_coef: NonNegative = 0.0
    log_std_learning_rate: NonNegative = (
        0.0  # above zero, the noise is learned and `log_std` bounds it
    )
    log_std: Schedule = (-0.3, -0.8, -1.5, -2.5)
    discrete_log_std: Schedule = (-0.7, -1.2, -2.0, -3.0)  # the log of the softmax temperature
    logit_margin_scale: Positive | None = None  # noise unit, in median margins of a trained policy
    rollback_fraction: Fraction | None = None  # roll back below this much of the gain over random
    temperature: Positive = 0.1  # of the straight-through gradient
    ridge: Positive = 0.01  # of the whitening transform
    rewhiten: bool = True  # after each score, which lets it learn high gains on small errors
    range_penalty: NonNegative = 1.0  # on weights outside their codebook
    terminal_penalty_scale: Schedule = (1.0,)  # multiplies a negative reward at termination
    step_penalty: Schedule = (0.0,)
    action_penalty: Schedule = (0.0,)  # for each unit of absolute action
    # A further action penalty that takes this fraction of the rewards. Near 1, only the reward for
    # each unit of action counts and not the speed, as in a task that pays for a fixed distance.
    action_penalty_fraction: Schedule = (0.0,)
    bootstrap_on_success: bool = False  # for a goal that ends the episode but is not observed

    def scale_to_budget(self, steps: int) -> Self:
        """A smaller budget gets smaller batches, and a larger one later early stopping."""
        stalled = self.max_stalled_evaluations
        return replace(
            self,
            total_steps=steps,
            evaluation_steps=min(self.evaluation_steps, max(1000, steps // 20)),
            num_steps=min(self.num_steps, max(16, steps // (100 * self.num_envs))),
            minibatch_size=min(self.minibatch_size, max(128, steps // 1000)),
            max_stalled_evaluations=stalled and int(stalled * max(1, steps / self.total_steps)),
        )

    def adapt_to_finetuning(self, steps: float) -> PPOConfig:
        """Keep the low-noise end of each schedule: more of it, the more `steps` there are."""
        fraction = float(np.clip(0.4 * steps / self.total_steps, 0.2, 0.7))
        names = "log_std discrete_log_std terminal_penalty_scale step_penalty action_penalty"
        points = np.linspace(1 - fraction, 1, 4)
        schedules = {
            name: tuple(interpolate_schedule(point, getattr(self, name)) for point in points)
            for name in names.split()
        }
        return replace(
            self.scale_to_budget(int(steps)) if steps < self.total_steps / 10 else self,
            learning_rate=min(self.learning_rate, 0.005) * min(2 * fraction, 1),
            warmup_fraction=min(0.08, 200_000 / steps),
            rewhiten=False,
            target_kl=0.015,
            logit_margin_scale=4,
            rollback_fraction=0.4,
            max_stalled_evaluations=None,  # noise hides small gains, which come as it falls
            **schedules,
        )


class SACConfig(Config, frozen=True):
    """Soft Actor-Critic. Steps are counted over all environments."""

    total_steps: Count = 600_000
    evaluation_steps: Count = 1000  # between two scores, at least
    evaluation_fraction: Fraction = 0.1  # of the steps so far, between two scores
    max_stalled_evaluations: Count | None = 6  # None disables early stopping
    num_envs: Size = 4
    buffer_size: Count = 300_000
    batch_size: Size = 128
    learning_starts: Count = 2000  # steps with random actions
    train_freq: Size = 64  # steps between two groups of updates
    updates_per_step: Positive | None = None  # by default it falls from 1.5 to 0.12
    policy_frequency: Count = 2  # critic updates for each actor update
    gamma: PositiveFraction | None = None  # by default from 0.95 to 0.99, by the task's step limit
    tau: PositiveFraction = 0.02  # of the target critics, at each update
    n_steps: Size = 4
    n_step_fraction: Fraction = 0.3  # the latest part of the buffer; older steps get 1-step returns
    recency_exponent: NonNegative = 1.0  # step i of the buffer has the weight i ** this
    learning_rate: Schedule = (3e-3, 3e-3, 3e-4)
    hidden: Widths = (64, 64)  # of the actor
    critic_hidden: Widths = (64, 64)
    reward_scale: Positive = 0.3  # the root mean square of normalized rewards
    initial_ent_coef: Positive = 0.1
    ent_coef_learning_rate: Positive = 0.005  # of its logarithm, for each nat of entropy error
    target_entropy: Schedule = (-0.5, -1.0, -2.0)  # for each action dimension
    averaging_fraction: Fraction = 0.03  # of the steps so far: the window of the actor's average
    unbounded_action_radius: Positive = 3.0  # half the range of an action with an infinite bound

    def scale_to_budget(self, steps: float) -> SACConfig:
        """A smaller budget starts learning earlier, and gets its scores more often."""
        total_steps = self.total_steps if math.isinf(steps) else int(steps)
        return replace(
            self,
            total_steps=total_steps,
            learning_starts=min(self.learning_starts, total_steps // 15),
            evaluation_steps=min(self.evaluation_steps, total_steps // 20),
        )

    def get_updates_per_step(self, step_count: int) -> float:
        """An easy task is learned in few steps, and a hard one needs many of them cheaply."""
        default = math.sqrt(4000 / max(step_count, 1))
        return self.updates_per_step or min(max(default, 0.12), 1.5)


class WidePPOConfig(PPOConfig, frozen=True):
    """PPO on the wide tanh network that a student then imitates."""

    hidden: Widths = (64, 64)
    total_steps: Count = 3_000_000
    evaluation_steps: Count = 30_000
    max_stalled_evaluations: Count | None = 10
    num_envs: Size = 32
    update_epochs: Size = 4
    minibatch_size: Size = 512
    learning_rate: Positive = 0.0025
    gamma: Fraction = 0.0
    ent_coef: NonNegative = 0.005
    norm_obs: bool = True  # running observation normalization
    log_std_learning_rate: NonNegative = 7e-4
    log_std: Schedule = (-0.5, -0.5, -0.7, -1.5)
    discrete_log_std: Schedule = (0.0, 0.0, 0.0, -1.0)
    ridge: Positive = 0.1


# What successive restarts of `wide_ppo` change, in turn.
_RESTART_OVERRIDES: tuple[dict[str, Any], ...] = (
    {},
    # More exploration, and less fear of the terminal penalty while the policy is poor.
    {"ent_coef": 0.02, "log_std": (0, -0.3, -0.7, -1.5), "terminal_penalty_scale": (0.1, 1, 1)},
    # A larger network with larger batches and a longer horizon.
    {"hidden": (128, 128), "num_steps": 256, "minibatch_size": 1024, "gamma": 0.998},
    # Less noise, for dynamics that it destabilizes, and a shorter horizon.
    {"log_std": (-1.5, -1.5, -2, -3), "gamma": 0.97, "learning_rate": 0.002},
)


class EvolutionConfig(Config, frozen=True):
    """CMA-ES, and natural evolution strategies (NES), which follow it in long fine-tuning."""

    total_steps: Count = 6_000_000
    max_stalled_evaluations: Count = 5
    population_size: Size = 32
    max_full_covariance: Count = 128  # parameters; beyond this the covariance is diagonal
    sigma: Positive = 1.0
    finetuning_sigma: Positive = 0.08
    min_episodes: Size = 2  # for each candidate
    max_episodes: Size = 16
    target_rank_correlation: Positive = 0.4  # between two halves of the episodes
    validation_episodes: Size = 32
    validation_interval: Count = 5  # generations
    min_replay_sigma: Positive = 0.12  # when replaying failure seeds
    max_plateau_generations: Count = 12  # with equal fitness, after which it has converged
    # The first generations halve sigma while they lose this fraction of the gain over random.
    collapse_fraction: Fraction = 0.15
    max_sigma_halvings: Count = 3
    cmaes_fraction: PositiveFraction = 1 / 3  # of the steps, if NES follows
    nes_min_episodes_per_parameter: Count = 500
    nes_max_parameters: Count = 2048  # each generation multiplies matrices of this size
    nes_seeds: Size = 64
    nes_pairs: Size = 2  # antithetic pairs on each seed, whose mean is their baseline
    nes_sigma: Schedule = (0.15, 0.1, 0.06, 0.04)
    nes_learning_rate: Schedule = (1.75, 1.75, 0.1)
    nes_max_plateau_generations: Count = 4

    def scale_to_budget(self, steps: int) -> EvolutionConfig:
        """A larger budget gets later early stopping."""
        stalled = int(self.max_stalled_evaluations * max(1, steps / self.total_steps))
        return replace(
            self, total_steps=max(steps, self.total_steps), max_stalled_evaluations=stalled
        )


class TabularConfig(Config, frozen=True):
    """Model-based learning of a table. The horizon is the task's step limit."""

    total_steps: Count = 500_000
    min_progress: Fraction = 0.1  # of a stage, before it may stop early
    regret_tolerance: Positive = 0.003  # relative; it stops once half of its steps gained less
    num_envs: Size = 32
    min_rollout_steps: Count = 32  # in each environment between two plans
    rollout_growth: Positive = (
        0.15  # a rollout has this fraction of the steps so far, if that is more
    )
    exploration_fraction: Fraction = 0.25  # of the environments, which seek rarely visited pairs
    exploration_gamma: PositiveFraction = 0.95
    noise_scale: NonNegative = 2.0  # on the other environments' Q-values, in standard errors
    horizon_factors: tuple[float, ...] = (0.1, 0.3, 1.0, 4.0)  # each discount's effective horizon
    max_horizon: Count = 1000
    max_iterations: Count = 200  # of value iteration for each plan, which starts from the previous
    value_tolerance: Positive = 1e-5  # the relative change at which value iteration stops
    max_stages: Count = 2
    restart_factor: Count = 4  # multiplies the steps of a stage that ended far below the target


class StrategyConfig(Config, frozen=True):
    """Scores here are normalized: 0 is the random baseline, and 1 is the target."""

    # Tried in turn. By default they are chosen by the model's size, the actions and the budget.
    methods: tuple[Literal["evolve", "wide-ppo", "ppo", "sac"], ...] = ()
    probe_episodes: Count = 1500  # in which evolution must reach `min_probe_score`
    min_probe_episodes: Count = 100  # with a budget for fewer, it is not tried first
    max_probe_steps: Count = 500_000
    probe_fraction: Fraction = 0.15  # of an explicit step budget, at most
    min_probe_score: Positive = 0.6
    teacher_fraction: PositiveFraction = 0.65  # of the remaining budget, for a wide network
    sac_fraction: PositiveFraction = 0.5  # of the remaining steps, if SAC trains it
    prefers_sac: bool = True  # for Box actions; if false, only a small budget starts with it
    small_budget_steps: Count = 300_000
    sac_step_cost: Count = 10  # simulator steps that take as long as one step of SAC with updates
    min_slow_step_seconds: Positive = 5e-4  # from this on, a time limit implies a step budget
    use_all_time: bool = False  # PPO fine-tunes a large policy in the time left; --time sets it
    max_evolution_parameters: Count = 150  # larger models start with a wide network
    min_evolution_episodes_per_parameter: Count = 4  # with fewer, PPO fine-tunes
    min_stage_episodes: Count = 50  # no further stage starts with steps for fewer
    max_stages: Count | None = None
    always_finetune: bool = True  # otherwise only a policy that narrowly misses the target
    min_finetuning_score: Positive = 0.5
    near_target_score: Positive = 0.85
    low_score: Positive = 0.75  # below this, a learner that gains `min_low_score_gain` has stalled
    min_low_score_gain: Positive = 0.05
    min_relative_gain: Positive = 0.005  # above `low_score`
    min_teacher_gain: Positive = 0.015  # of a wide network's gain over random, above the target
    annealing_fraction: Fraction = 0.3  # of the steps so far, to anneal a stalled learner


class DistillationConfig(Config, frozen=True):
    imitation_steps: Count = 320_000
    round_steps: Count = 8000  # of the student's own episodes in each round of DAgger
    refinement_steps: Count = 2_000_000  # if the first fine-tuning ends below the teacher
    target_gap: NonNegative = 0.01  # training continues until the student is this near its teacher
    max_gap: Positive = 0.1  # to a wide network; a larger one lets the student pass `target_bytes`
    min_gap_scale: Fraction = 0.1  # of the gain over random, added to a score that scales these
    holding_fraction: PositiveFraction = 0.25  # of the fine-tuning, if it is that near already
    max_students: Count = 4
    max_finetuning_stages: Count = 3
    target_bytes: Count = 484  # at five bits; a student grows to this to reach the target
    max_bytes: Count = 2048  # and to this if the run would otherwise fail


class SearchConfig(Config, frozen=True):
    """`shrink`. Fractions are of the budget that a byte limit gets."""

    limit_fraction: PositiveFraction = 0.6  # of the remaining budget, for one byte limit
    round_fraction: PositiveFraction = 0.12  # for each round of successive halving
    selection_fraction: Fraction = 0.08  # of the steps that produced the candidates
    evaluation_fraction: Fraction = 0.05  # of a trial's training episodes
    winner_fraction: Fraction = 0.15  # that any one trial gets in all
    min_trial_episodes: Count = 1000  # in the first round
    max_finetuned_candidates: Count = 6
    max_failed_attempts: Count = 6


class TrainingConfig(Config, frozen=True):
    description: str | None = None  # the source of these settings, for the output
    given_wide_keys: tuple[str, ...] = ()  # the keys of `wide_ppo` that a file set
    ppo: PPOConfig = PPOConfig()
    wide_ppo: WidePPOConfig = WidePPOConfig()
    sac: SACConfig = SACConfig()
    evolution: EvolutionConfig = EvolutionConfig()
    tabular: TabularConfig = TabularConfig()
    strategy: StrategyConfig = StrategyConfig()
    distillation: DistillationConfig = DistillationConfig()
    search: SearchConfig = SearchConfig()
    # Overrides of `ppo` that improve a trained policy. Students only match a teacher.
    ppo_finetuning: dict[str, Any] = {}
    finetuning_steps: Count = 2_000_000
    quantization_steps: Count = 2_000_000  # for each method that learns from rewards
    selection_steps: Count = 300_000
    selection_fraction: Fraction = 0.05  # of a stage's steps, if that exceeds `selection_steps`
    angles: tuple[tuple[int, int], ...] = ()  # (cosine, sine) indices, for a basis
    bases: tuple[Basis, ...] = ()

    def __post_init__(self) -> None:
        self.get_finetuning_ppo(1)  # validates the overrides
        ensure(self.evolution.population_size >= 4, "evolution.population_size must be at least 4.")

    def get_finetuning_ppo(self, steps: float) -> PPOConfig:
        fields = msgspec.structs.asdict(self.ppo.adapt_to_finetuning(steps))
        return msgspec.convert(fields | self.ppo_finetuning, PPOConfig, strict=False)

    def get_wide_ppo(self, attempt: int) -> WidePPOConfig:
        """Each restart is longer, and changes some settings unless the user has set them."""
        config, overrides = self.wide_ppo, _RESTART_OVERRIDES[attempt % len(_RESTART_OVERRIDES)]
        overrides = {k: v for k, v in overrides.items() if k not in self.given_wide_keys}
        stalled = config.max_stalled_evaluations
        return replace(
            config,
            total_steps=config.total_steps * (1 + attempt),
            max_stalled_evaluations=stalled and stalled * (1 + attempt),
            **overrides,
        )

    def scale_to_teacher(self, steps: int) -> TrainingConfig:
        """Keep the stages after a wide network in proportion to the `steps` that it took."""
        if not steps:
            return self
        distillation = replace(
            self.distillation,
            imitation_steps=min(self.distillation.imitation_steps, steps // 4 + 1),
            round_steps=min(self.distillation.round_steps, steps // 50 + 1),
            refinement_steps=min(self.distillation.refinement_steps, steps),
        )
        return replace(
            self,
            distillation=distillation,
            finetuning_steps=min(self.finetuning_steps, steps),
            quantization_steps=min(self.quantization_steps, steps),
            selection_steps=min(self.selection_steps, steps // 5 + 1),
        )

    def scale_to_budget(self, steps: int | None) -> TrainingConfig:
        """Give quantization an explicit number of `steps`, and bound selection by it."""
        if steps is None:
            return self
        selection_steps = min(self.selection_steps, steps // 10)
        return replace(self, quantization_steps=steps, selection_steps=selection_steps)
