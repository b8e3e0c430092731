"""A task: how to create its environment in any process, and its spaces and threshold."""

import contextlib
import copy
import dataclasses
import functools
import inspect
import json
import os
import shlex
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

import gymnasium as gym
import msgspec
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode, VectorEnv

from distill.errors import (
    DistillError,
    ensure,
    format_exception,
    format_install_hint,
    wrap_user_errors,
)
from distill.policy import spaces
from distill.policy.arguments import get_variable_name, parse_argument
from distill.policy.policy import Policy
from distill.policy.provenance import OBS_KEY, VECTOR_ONLY_ARGS, Environment
from distill.simulation import user_vector_env, variants
from distill.simulation.envpool_env import find_envpool_spec
from distill.simulation.lookup import find_newest_id, find_spec, import_environment_module
from distill.simulation.module_state import PROCESS_ID, ModuleSnapshot, record_imports
from distill.simulation.observation_key import find_observation_key, select_observation
from distill.simulation.user_vector_env import FirstSubEnv, VectorTraits

EnvLike = str | Callable[..., gym.Env | VectorEnv]
Source = EnvSpec | Callable[..., gym.Env | VectorEnv]

# The step limit of an environment that declares none. templates/demo.j2 repeats it.
MAX_EPISODE_STEPS = 100_000
# The number of environments with which a vector environment's seeding is probed.
_PROBE_SIZE = 8
_FLOAT_DTYPES = [("dtype", f"float{bits}") for bits in (16, 32, 64, 128)]
_EXTRAS = {"gymnasium.envs.box2d": "box2d", "gymnasium.envs.mujoco": "mujoco"}


@dataclasses.dataclass(frozen=True, eq=False)
class Task:
    """An environment that any process can create.

    Attributes:
        env: The publishable reference, in which secrets and absolute paths are redacted.
        source: A Gymnasium spec or a factory. A spec works in workers that did not register its id.
        threshold: The registered reward threshold, or None if `changed_args` is not empty.
        changed_args: The names of the arguments, wrappers and patched attributes that can make
            returns differ from those of the task as registered.
        step_limit: The limit of the environment's `TimeLimit` wrapper, if it declares one.
        obs_key: The key of the Dict observation's entry that is the observation, if any.
        is_vector_only: Whether `source` creates only vector environments.
        args: The environment's own keyword arguments, without redaction.
        registered_spec: The registry's entry for the environment, if it has one.
    """

    env: Environment
    source: Source
    observation_space: spaces.Space
    action_space: spaces.ActionSpace
    threshold: float | None
    changed_args: list[str]
    step_limit: int | None
    obs_key: str | int | None
    is_vector_only: bool
    args: dict[str, Any] = dataclasses.field(repr=False)
    registered_spec: EnvSpec | None = dataclasses.field(repr=False)
    snapshot: ModuleSnapshot = dataclasses.field(repr=False)

    @classmethod
    def open(cls, env: EnvLike, args: Mapping[str, Any] | None = None) -> Self:
        """Look up an id, or take a factory, and create the environment once to read its spaces."""
        is_valid = isinstance(env, str) or callable(env)
        ensure(is_valid, f"env must be an environment id or a factory, got {type(env).__name__}.")
        reference = Environment.from_values(env if isinstance(env, str) else None, args or {})
        args, module_name = reference.get_values(), reference.module_name
        key_name = args.pop(OBS_KEY, None)
        if reference.is_vector_only:
            args = {name: value for name, value in args.items() if name not in VECTOR_ONLY_ARGS}
        with record_imports():
            source = _find_source(env, reference, args)
            instance = _create_env(source, reference, args)
        with wrap_environment_errors(reference), instance:
            obs_key = find_observation_key(reference, instance.observation_space, key_name)
            observation_space = _convert_observation_space(select_observation(instance, obs_key))
            action_space = spaces.convert_action_space(instance.action_space)
            spec = variants.find_registered_spec(source, instance)
            changes = variants.find_changes(source, spec, args, instance)
            step_limit = variants.get_step_limit(instance)
        creator = variants.load_creator(source)
        innermost = _unwrap_env(instance)
        if not isinstance(creator, type):
            with wrap_environment_errors(reference), _create_env(source, reference, args) as other:
                ensure(
                    _unwrap_env(other) is not innermost,
                    "The factory returned the same environment object twice, but episodes run "
                    "concurrently and each needs its own. Create the environment inside the "
                    "factory, as in lambda: gymnasium.make(...).",
                )
        layers = [*variants.list_layers(instance), innermost]
        classes = [base for layer in layers for base in type(layer).__mro__]
        vector_creator = getattr(source, "vector_entry_point", None)
        module_names = map(variants.get_creator_module, (creator, vector_creator, *classes))
        snapshot = ModuleSnapshot.capture([module_name, *module_names])
        env_id, is_vector_only = reference.id, isinstance(innermost, VectorEnv)
        if spec and snapshot.gymnasium_patches and variants.is_builtin_id(spec.id):
            changes += snapshot.gymnasium_patches
            if not module_name:
                # The id alone would name the unpatched task in the demo and in later commands.
                env_id = None
        recorded_args = args | ({} if obs_key is None else {OBS_KEY: obs_key})
        recorded_args |= VECTOR_ONLY_ARGS if is_vector_only and env_id else {}
        reference = Environment.from_values(env_id, recorded_args)
        threshold = spec.reward_threshold if spec and not changes else None
        properties = observation_space, action_space, threshold, sorted(set(changes)), step_limit
        return cls(reference, source, *properties, obs_key, is_vector_only, args, spec, snapshot)

    @classmethod
    def open_recorded(
        cls, recorded: Environment, env: EnvLike | None, args: Mapping[str, Any] | None
    ) -> Self:
        """Open the task that a file names, unless the user names another."""
        if env is None:
            ensure(recorded.id, "The policy does not name its environment: give one with --env.")
            env = str(recorded.id)
            ensure(
                not recorded.module_name,
                f"The policy's environment {env!r} would import a module. If you trust that "
                f"module, repeat the id with --env {shlex.quote(env)}.",
            )
        env_id = env.rpartition(":")[2] if isinstance(env, str) else None
        if env_id != (recorded.id and recorded.id.rpartition(":")[2]):
            # The key describes the policy's input, so it applies to any task.
            key_args = {n: value for n, value in recorded.get_values().items() if n == OBS_KEY}
            return cls.open(env, key_args | dict(args or {}))
        # An argument in its stored form, as from `report.env_args`, overrides nothing.
        overrides = {n: v for n, v in (args or {}).items() if not _is_stored_form(recorded, n, v)}
        values = recorded.get_values() | overrides
        redacted = {n: _read_redacted(n, v) for n, v in recorded.args.items() if n not in values}
        return cls.open(env, dict.fromkeys(recorded.args) | redacted | values)

    def check_spaces(self, policy: Policy) -> None:
        for name, expected, actual in (
            ("observations", self.observation_space, policy.observation_space),
            ("actions", self.action_space, policy.action_space),
        ):
            ensure(
                _strip_precision(expected) == _strip_precision(actual),
                f"The policy does not fit {self.env}: its {name} are {actual}, and the "
                f"environment's are {expected}.",
            )

    @property
    def is_mujoco(self) -> bool:
        return _find_extra(self.registered_spec) == "mujoco"

    @property
    def module_name(self) -> str:
        """The module of a `module:Name-v0` id, or an empty string."""
        return self.env.module_name

    @functools.cached_property
    def vector_traits(self) -> VectorTraits | None:
        """The traits of the user's vector environment, or None if there is none to step."""
        if self.is_vector_only:
            return self._probe_vector_env()
        spec = self.source
        if not isinstance(spec, EnvSpec) or not spec.vector_entry_point:
            return None
        if variants.get_creator_module(spec.vector_entry_point).startswith("gymnasium.envs."):
            return None
        try:
            return self._probe_vector_env()
        except DistillError as error:
            warnings.warn(f"Simulating without vector_entry_point. {error}", stacklevel=2)
            return None

    def _probe_vector_env(self) -> VectorTraits:
        with (
            wrap_environment_errors(self.env),
            contextlib.closing(self.create_user_vector_env(_PROBE_SIZE)) as env,
        ):
            selected = select_observation(FirstSubEnv(env), self.obs_key)
            for expected, actual in (
                (self.observation_space, _convert_observation_space(selected)),
                (self.action_space, spaces.convert_action_space(selected.action_space)),
            ):
                ensure(
                    _strip_precision(expected) == _strip_precision(actual),
                    f"The vector environment of {self.env} has the space {actual}, not {expected}.",
                )
            size, accepts_seed_list = env.num_envs, user_vector_env.accepts_seed_list(env)
            has_reset_steps = user_vector_env.get_autoreset_mode(env) == AutoresetMode.NEXT_STEP
        with (
            wrap_environment_errors(self.env),
            contextlib.closing(self.create_user_vector_env(1)) as env,
        ):
            return VectorTraits(
                size if env.num_envs == size else None, accepts_seed_list, has_reset_steps
            )

    def create_env(self, **options: Any) -> gym.Env:
        """Return a new environment whose episodes end, after preparing a worker process for it."""
        self._prepare_process()
        instance = select_observation(self._create_raw_env(options), self.obs_key)
        return instance if self.step_limit else gym.wrappers.TimeLimit(instance, MAX_EPISODE_STEPS)

    def create_user_vector_env(self, num_envs: int) -> VectorEnv:
        """Return a new vector environment. One with a fixed size ignores `num_envs`."""
        self._prepare_process()
        self._register_spec()
        env = _call_source(self.source, self.env, self.args, num_envs)
        if not isinstance(env, VectorEnv):
            raise DistillError(f"{self.env} returned {type(env).__name__}, not a VectorEnv.")
        return env

    def _prepare_process(self) -> None:
        if self.module_name and self.module_name not in sys.modules:
            import_environment_module(self.module_name)
        self.snapshot.verify_modules(self._step_new_env)

    def _register_spec(self) -> None:
        if self.registered_spec and self.snapshot.process_id != PROCESS_ID:
            # A factory may look up an id that only the calling process registered or modified.
            gym.registry[self.registered_spec.id] = self.registered_spec

    def _create_raw_env(self, options: dict[str, Any]) -> gym.Env:
        self._register_spec()
        return _create_env(self.source, self.env, self.args | options)

    def _step_new_env(self) -> None:
        with self._create_raw_env({}) as instance:
            instance.reset(seed=0)
            instance.step(instance.action_space.sample())


def wrap_environment_errors(env: Environment) -> contextlib.AbstractContextManager[None]:
    return wrap_user_errors(f"The environment ({env}) failed", DistillError)


def _is_stored_form(env: Environment, name: str, value: Any) -> bool:
    return isinstance(value, dict) and repr(value) == repr(env.args.get(name))


def _read_redacted(name: str, marker: dict[str, Any]) -> Any:
    variable = get_variable_name(name)
    ensure(
        variable in os.environ,
        f"The environment argument {name!r} holds a secret or an absolute path, so the file omits "
        f"it. Give it with --env-arg {shlex.quote(name)}=VALUE, or set the variable {variable}.",
    )
    text = os.environ[variable]
    return text if marker.get("type") == "str" else parse_argument(text)


def _strip_precision(space: spaces.Space) -> list:
    """Return the nested fields of `space`, without its floating-point dtypes."""
    return json.loads(
        msgspec.json.encode(space),
        object_pairs_hook=lambda fields: [field for field in fields if field not in _FLOAT_DTYPES],
    )


def _find_source(env: EnvLike, reference: Environment, args: Mapping[str, Any]) -> Source:
    if not isinstance(env, str):
        return env
    return find_spec(env) if reference.envpool_id is None else find_envpool_spec(env, args)


def _convert_observation_space(env: gym.Env) -> spaces.Space:
    try:
        return spaces.convert_observation_space(space := env.observation_space)
    except DistillError as error:
        if not isinstance(space, gym.spaces.Dict):
            raise
        hint = f"--obs-key selects one of its entries: {', '.join(map(str, space))}."
        raise DistillError(f"{error} {hint}") from error


def _unwrap_env(env: gym.Env) -> gym.Env | VectorEnv:
    innermost = env.unwrapped
    return innermost.vector_env.unwrapped if isinstance(innermost, FirstSubEnv) else innermost


def _has_num_envs_parameter(factory: Callable[..., Any]) -> bool:
    with contextlib.suppress(TypeError, ValueError):
        return "num_envs" in inspect.signature(factory).parameters
    return False


def _call_source(
    source: Source, reference: Environment, args: dict[str, Any], num_envs: int | None = None
) -> gym.Env | VectorEnv:
    """Create a vector environment of `num_envs`. With None, create a plain one if there is one."""
    # An environment may modify a list or a dict that it is given.
    args = copy.deepcopy(args)
    try:
        with warnings.catch_warnings(action="ignore"), _suppress_mujoco_warnings(source):
            if not isinstance(source, EnvSpec):
                size_args = {"num_envs": num_envs or 1} if _has_num_envs_parameter(source) else {}
                return source(**size_args | args)
            if num_envs is None and source.entry_point:
                return gym.make(source, **{"disable_env_checker": True, **args})
            spec = dataclasses.replace(source, max_episode_steps=_get_step_limit(source, args))
            args.pop("max_episode_steps", None)
            return gym.make_vec(spec, **{"num_envs": num_envs or 1, **args})
    except (Exception, SystemExit) as error:
        raise DistillError(_explain_creation_error(source, reference, error)) from error


def _get_step_limit(spec: EnvSpec, args: Mapping[str, Any]) -> int | None:
    """Return the limit that `gym.make` would apply."""
    step_limit = args.get("max_episode_steps") or spec.max_episode_steps
    return None if step_limit == -1 else step_limit


def _create_env(source: Source, reference: Environment, args: dict[str, Any]) -> gym.Env:
    env = _call_source(source, reference, args)
    if not isinstance(env, VectorEnv):
        ensure(isinstance(env, gym.Env), f"The factory returned {type(env).__name__}, not an Env.")
        return env
    with wrap_environment_errors(reference):
        first_env = FirstSubEnv(env)
    if isinstance(source, EnvSpec) and (step_limit := _get_step_limit(source, args)):
        first_env.spec = source
        return gym.wrappers.TimeLimit(first_env, step_limit)
    return first_env


def _find_extra(source: Source | None) -> str | None:
    """Return the optional dependency group of the Gymnasium package that defines `source`."""
    return _EXTRAS.get(".".join(variants.get_creator_module(source).split(".")[:3]))


@contextlib.contextmanager
def _suppress_mujoco_warnings(source: Source) -> Iterator[None]:
    """MuJoCo warns about Gymnasium's own models for each episode, and logs it to a file."""
    if _find_extra(source) != "mujoco":
        yield
        return
    import mujoco

    handler = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(lambda message: None)
    try:
        yield
    finally:
        mujoco.set_mju_user_warning(handler)


def _explain_creation_error(source: Source, env: Environment, error: BaseException) -> str:
    if isinstance(error, ImportError | gym.error.DependencyNotInstalled):
        if extra := _find_extra(source):
            return f"{env} needs the {extra} extra. {format_install_hint(extra)}"
        if (newest := find_newest_id(str(env))) and newest != env.id:
            return f"{env} is retired. The current version is {newest}."
    return f"Cannot create {env}: {format_exception(error)}."
