"""The options that several commands have, and their conversion to API objects.

Each `pop_` function removes its options from a command's keyword arguments.
"""

from collections.abc import Callable
from typing import Any

import click
from click import option

import distill
from distill.cli import parameter_types as types

Options = dict[str, Any]
Decorator = Callable[[Any], Any]

# The key in the context's `meta` under which --obs-key passes its value to --env-arg.
_OBS_KEY_ARGS = "distill.obs_key_args"


def combine_options(*decorators: Decorator) -> Decorator:
    def decorate(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def create_output_option(help_text: str, *, required: bool = False) -> Decorator:
    return option("-o", "--out", required=required, type=click.Path(), help=help_text)


def pop_options(options: Options, *names: str) -> Options:
    """Remove `names` from `options`, and return those that are set."""
    return {name: value for name in names if (value := options.pop(name)) is not None}


def _collect_env_args(context: click.Context, parameter: click.Parameter, pairs: Any) -> Options:
    return dict(pairs) | context.meta.pop(_OBS_KEY_ARGS, {})


def _store_obs_key(context: click.Context, parameter: click.Parameter, key: str | None) -> None:
    if key is not None:
        from distill.policy.provenance import OBS_KEY

        context.meta[_OBS_KEY_ARGS] = {OBS_KEY: key}


env_args = combine_options(
    option(
        "--env-arg",
        "env_args",
        multiple=True,
        type=types.ENV_ARG,
        callback=_collect_env_args,
        help="An argument for the environment. May be repeated.",
    ),
    option(
        "--obs-key",
        metavar="KEY",
        is_eager=True,
        expose_value=False,
        callback=_store_obs_key,
        help="The entry of a Dict observation that the policy takes.",
    ),
)
env_override = combine_options(option("--env", help="Overrides the task in the file."), env_args)
seed = option("--seed", default=0, show_default=True, help="The random seed.")
force = option("--force", is_flag=True, help="Replace an earlier result.")
min_score = option("--min-score", type=float, help="The score that counts as solved.")
max_drop = option("--max-drop", help="A percentage (2%) or points (5).  [default: 2%]")
output_directory = create_output_option("The output directory.  [default: under runs/]")
output_policy = create_output_option("The policy file to write.", required=True)
json_output = option("--json", "as_json", is_flag=True, help="Print one JSON document.")
verbose = option("--verbose", is_flag=True, help="Log each decision and its reason to stderr.")
budget = combine_options(
    option("--steps", type=types.COUNT, help="The total simulator steps for learning, such as 2M."),
    option(
        "--time",
        "seconds",
        type=types.DURATION,
        help="The time limit.  [default: 15m for run and train, 10m for quantize and shrink, and "
        "none with --steps]",
    ),
    option(
        "--config", metavar="FILE", help="A TOML file of hyperparameters, or none for no preset."
    ),
    option("--resume", is_flag=True, help="Continue an interrupted run."),
)
workers = combine_options(
    option("--workers", type=int, help="The number of local processes.  [default: one per core]"),
    option("--cluster", metavar="ADDRESS", help="A Dask scheduler to use instead."),
)


def pop_workers(options: Options) -> int | str | None:
    worker_count, cluster = options.pop("workers"), options.pop("cluster")
    if cluster and worker_count is not None:
        raise click.UsageError("Give --workers or --cluster, not both.")
    return cluster or worker_count


style = combine_options(
    option("--target", type=types.TARGET, help="[default: numpy]"),
    option("--integer", is_flag=True, help="C with no floating point."),
    option("--unpacked", is_flag=True, help="C with unpacked weight arrays: faster, larger."),
    option("--name", default="policy", show_default=True, help="The function's name."),
    option("--templates", type=click.Path(), help="A directory of your own templates."),
)


def pop_style(options: Options) -> distill.Style:
    is_integer = options.pop("integer")
    target = options.pop("target") or ("c" if is_integer else "numpy")
    if is_integer and target != "c":
        raise click.UsageError(f"--integer requires --target c, got {target}.")
    fields = pop_options(options, "name", "unpacked", "templates")
    return distill.Style("c-integer" if is_integer else target, **fields)


precision = combine_options(
    option("--decimals", type=int, help="Decimals for biases, A and K.  [default: 3]"),
    option(
        "--scales",
        type=types.create_choice(["none", "input", "output"]),
        help="Scale rows or columns.",
    ),
)
quantization_format = combine_options(
    option("--bits", default=5, show_default=True, help="2 to 8."), precision
)


def pop_format(options: Options) -> distill.Format:
    return distill.Format(**pop_options(options, "bits", "decimals", "scales"))


agent = combine_options(
    option("--stats", type=click.Path(), help="The agent's VecNormalize file."),
    option("--no-stats", is_flag=True, help="The agent's observations were not normalized."),
    option(
        "--output",
        type=types.create_choice(["clip", "rescale", "tanh"]),
        help="How the agent's outputs map to actions.",
    ),
    option(
        "--network",
        metavar="NAME",
        help="The actor's prefix in a state dict, or the ONNX action output.",
    ),
    option("--credit", help="The agent's author."),
)


def pop_agent_options(options: Options) -> distill.AgentOptions:
    fields = pop_options(options, "stats", "output", "network", "credit")
    if options.pop("no_stats"):
        if "stats" in fields:
            raise click.UsageError("Give --stats or --no-stats, not both.")
        fields["stats"] = False
    return distill.AgentOptions(activation=options.pop("agent_activation"), **fields)


training_method = option(
    "--method", type=types.TRAINING_METHOD, default="auto", help="The algorithm.  [default: auto]"
)
training = combine_options(
    option("--model", "family", type=types.MODEL, help="[default: auto]"),
    option("--eigenvalues", type=int, help="Per eigen neuron.  [default: 6]"),
    option("--k/--no-k", default=None, help="The eigenvalues' quadratic term.  [default: k]"),
    option("--form", type=types.EIGEN_FORM, help="[default: dc]"),
    option("--hidden", type=types.INTEGERS, help="An MLP's layer sizes.  [default: 16]"),
    option("--activation", type=types.ACTIVATION, help="For an MLP.  [default: relu]"),
    option("--bias/--no-bias", default=None, help="In linear and MLP layers."),
    option("--inputs", type=types.INTEGERS, help="The observation indices to use, such as 0-13."),
    option("--angles", type=types.INDEX_PAIRS, help="Inputs to convert to angles, as cosine:sine."),
    option("--basis", "kind", type=types.BASIS, help="How wavelets adapt.  [default: mawb]"),
    option("--order", type=int, help="The order of the splines or the Fourier basis."),
    option("--scale", type=int, help="The splines' initial scale."),
    option("--split-tolerance", type=float, help="Lower values split more wavelets."),
    option("--combine-tolerance", type=float, help="Lower values add more wavelet products."),
    option("--most-features", type=int, help="The maximum size of an adaptive basis."),
    option("--step-size", type=float, help="Sarsa's alpha.  [default: several]"),
    option("--bounds", type=types.BOUNDS, help="Each input's low:high for a basis, or observed."),
    option("--teacher", help="An agent, a policy, or file.py:function to learn from."),
    option(
        "--teacher-activation", "agent_activation", type=types.ACTIVATION, help="For a state dict."
    ),
    agent,
    option("--max-gap", help="The accepted score gap to the teacher.  [default: 10%]"),
    option("--polish", "start", metavar="POLICY", help="Fine-tune this policy instead."),
    combine_options(training_method, budget, seed, min_score, env_args, force),
)

_FAMILIES_BY_OPTION = {
    "eigenvalues": ("eigen",),
    "k": ("eigen",),
    "form": ("eigen",),
    "hidden": ("mlp",),
    "activation": ("mlp",),
    "bias": ("linear", "mlp"),
}
_FOURIER_OPTIONS = ("order", "step_size", "bounds")
_WAVELET_OPTIONS = ("kind", "scale", "split_tolerance", "combine_tolerance", "most_features")


def pop_training_options(options: Options) -> Options:
    """Return the `model` and `learning` arguments of `distill.train` and `distill.run`."""
    model_fields = pop_options(options, "family", "inputs", "angles", *_FAMILIES_BY_OPTION)
    family: Any = model_fields.pop("family", "auto")
    family = "eigen" if family == "auto" and model_fields else family
    for name, families in _FAMILIES_BY_OPTION.items():
        if name in model_fields and family not in families:
            raise click.UsageError(f"--{name} requires --model {' or '.join(families)}.")
    if family != "auto" and options["start"]:
        raise click.UsageError("--polish keeps the policy's own model.")
    basis_fields = pop_options(options, *_WAVELET_OPTIONS)
    if family == "fourier":
        if basis_fields:
            raise click.UsageError("--model fourier takes only --order, --step-size and --bounds.")
        basis_fields["kind"] = "fourier"
    learning = distill.Learning(
        basis=distill.Basis(**basis_fields, **pop_options(options, *_FOURIER_OPTIONS)),
        agent=pop_agent_options(options),
        **pop_options(options, "method", "steps", "seconds", "start", "max_gap", "config"),
    )
    model = distill.Model(family, **model_fields) if model_fields else family
    return {"model": model, "learning": learning}
