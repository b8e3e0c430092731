"""How an environment differs from the task as registered."""

import contextlib
import inspect
import warnings
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
from gymnasium import wrappers
from gymnasium.envs.registration import EnvSpec, load_env_creator

from distill.redaction import is_secret
from distill.simulation.lookup import find_spec

_NEUTRAL_ARGUMENTS = {"render_mode", "disable_env_checker", "camera_id", "camera_name"}
_NEUTRAL_WRAPPERS = (
    wrappers.TimeLimit,  # compared by its limit
    wrappers.OrderEnforcing,
    wrappers.PassiveEnvChecker,
    wrappers.RecordEpisodeStatistics,
    wrappers.RecordVideo,
    wrappers.RenderCollection,
    wrappers.HumanRendering,
    wrappers.FrameStackObservation,
    wrappers.TimeAwareObservation,
)


def list_layers(env: gym.Env) -> list[gym.Env]:
    """Return `env`'s wrappers from the outermost inwards, and then the unwrapped environment."""
    return [env, *list_layers(env.env)] if isinstance(env, gym.Wrapper) else [env]


def get_step_limit(env: gym.Env) -> int | None:
    specs = [layer.spec for layer in list_layers(env) if isinstance(layer, wrappers.TimeLimit)]
    limits = [spec.max_episode_steps for spec in specs if spec and spec.max_episode_steps]
    return min(limits, default=None)


def _get_entry_point(source: Any) -> Any:
    return (
        source.entry_point or source.vector_entry_point if isinstance(source, EnvSpec) else source
    )


def load_creator(source: Any) -> Callable[..., Any]:
    """Return the class or function that a spec or a factory calls."""
    creator = _get_entry_point(source)
    return load_env_creator(creator) if isinstance(creator, str) else creator


def get_creator_module(source: Any) -> str:
    """Return the module name of `load_creator(source)`, without importing it."""
    creator = _get_entry_point(source)
    reference = creator if isinstance(creator, str) else getattr(creator, "__module__", "")
    return str(reference).partition(":")[0]


def find_registered_spec(source: Any, env: gym.Env) -> EnvSpec | None:
    """Return the spec that `source` created `env` from, without a factory's overrides."""
    if isinstance(source, EnvSpec):
        return source
    spec = env.unwrapped.spec
    if not isinstance(spec, EnvSpec):
        return None
    return find_spec(spec.id) if spec.id in gym.registry else env.spec


def is_builtin_id(env_id: str) -> bool:
    """Return whether Gymnasium itself registers `env_id`. The registry does not record that."""
    return f'"{env_id}"' in inspect.getsource(gym.envs)


def _find_changed_arguments(source: Any, args: Mapping[str, Any]) -> list[str]:
    defaults: dict[str, Any] = {}
    creator = load_creator(source)
    # A subclass that takes **kwargs passes them to its bases.
    for owner in reversed(getattr(creator, "__mro__", [creator])):
        with contextlib.suppress(TypeError, ValueError):
            defaults |= {p.name: p.default for p in inspect.signature(owner).parameters.values()}
    defaults |= source.kwargs if isinstance(source, EnvSpec) else {}

    def is_changed(name: str, value: Any) -> bool:
        if name in _NEUTRAL_ARGUMENTS or (isinstance(value, str) and is_secret(name, value)):
            return False
        with contextlib.suppress(ValueError):  # arrays have no single truth value
            return name not in defaults or bool(defaults[name] != value)
        return repr(defaults[name]) != repr(value)

    return [name for name, value in args.items() if is_changed(name, value)]


def _preserves_returns(wrapper: gym.Env) -> bool:
    bases = (gym.Wrapper, gym.ObservationWrapper, gym.ActionWrapper)
    methods = (type(wrapper).step, type(wrapper).reset)
    return type(wrapper) in _NEUTRAL_WRAPPERS or any(methods == (b.step, b.reset) for b in bases)


def _create_closed_env(spec: EnvSpec, args: Mapping[str, Any]) -> gym.Env:
    with warnings.catch_warnings(action="ignore"):
        env = gym.make(spec, **args)
    env.close()
    return env


def _find_factory_changes(spec: EnvSpec, env: gym.Env) -> list[str]:
    """Return the wrappers and numeric attributes that a factory changed after `gym.make`."""
    args = getattr(env.unwrapped.spec, "kwargs", {})
    reference = _create_closed_env(spec, args)
    wrapper_types = Counter(type(w) for w in list_layers(env)[:-1] if not _preserves_returns(w))
    wrapper_types -= Counter(map(type, list_layers(reference)))
    env_attributes = vars(env.unwrapped)
    attributes = {
        name: value
        for name, value in vars(reference.unwrapped).items()
        if isinstance(value, int | float) and repr(env_attributes.get(name)) != repr(value)
    }
    # An attribute that also differs between two references is random, and is ignored.
    second_attributes = vars(_create_closed_env(spec, args).unwrapped) if attributes else {}
    return [
        *_find_changed_arguments(spec, args),
        *(wrapper_type.__name__ for wrapper_type in wrapper_types),
        *(name for name, value in attributes.items() if second_attributes.get(name) == value),
        *({"step", "reset"} & env_attributes.keys()),
        *(["max_episode_steps"] if get_step_limit(env) != get_step_limit(reference) else []),
    ]


def find_changes(
    source: Any, spec: EnvSpec | None, args: Mapping[str, Any], env: gym.Env
) -> list[str]:
    """Return the names of the settings that can make `env`'s returns differ from `spec`'s."""
    changes = _find_changed_arguments(source, args)
    if spec and args.get("max_episode_steps", 0) in (None, spec.max_episode_steps):
        changes = [name for name in changes if name != "max_episode_steps"]
    if spec and spec.entry_point and source is not spec:
        changes += _find_factory_changes(spec, env)
    return changes
