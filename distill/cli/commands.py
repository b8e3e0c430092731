"""The top-level commands. Each returns its exit status."""

from pathlib import Path
from typing import Any

import click

import distill
from distill.cli import options as shared
from distill.cli import parameter_types as types
from distill.cli import results
from distill.cli.console import open_console, open_job
from distill.cli.options import combine_options
from distill.codegen.targets import infer_target

_job_options = combine_options(shared.workers, shared.verbose, shared.json_output)


@click.command()
@click.argument("env")
@combine_options(shared.output_directory, shared.quantization_format, shared.max_drop)
@combine_options(shared.style, shared.training)
@click.option("--seeds", default=1, help="Train with this many seeds, and verify the best policy.")
@click.option("--quantizer", type=types.QUANTIZATION_METHOD, default="auto", show_default=True)
@_job_options
def run(as_json: bool, **options: Any) -> int:
    """Train, quantize, check the score and emit one file.

    ENV is a Gymnasium id, envpool:ID, or module:Name-v0 for your own.
    """
    options |= shared.pop_training_options(options)
    options |= {"bits": shared.pop_format(options), "target": shared.pop_style(options)}
    with open_job(options) as arguments:
        result = distill.run(**arguments)
    return results.print_result(result.report, result.files, as_json, with_advice=True)


@click.command()
@click.argument("env")
@combine_options(shared.output_policy, shared.training, _job_options)
def train(as_json: bool, **options: Any) -> int:
    """Train a full-precision policy. With --min-score, also score it."""
    from distill.simulation.task import Task
    from distill.training.config_file import load_config

    options |= shared.pop_training_options(options)
    report = None
    with open_job(options) as arguments:
        policy = distill.train(**arguments)
        task = Task.open_recorded(policy.env, options["env"], options["env_args"])
        task = task
        preset = load_config(task, options["learning"].config).description
        if options["min_score"] is not None:
            names = ("min_score", "env", "env_args", "workers", "listener")
            report = distill.evaluate(policy, **shared.pop_options(arguments, *names))
    if policy.unverified:
        click.echo(f"{policy.unverified} Pass more --time.", err=True)
    if preset and not as_json:
        click.echo(preset)
    if report:
        return results.print_result(report, [Path(options["out"])], as_json)
    summary = {"env": policy.env.id, "family": policy.family, "bytes": policy.bytes}
    text = f"Wrote {options['out']}: {policy.family}, {policy.bytes:,} bytes.\n"
    results.print_output(summary | {"files": [options["out"]]}, text, as_json)
    return 0


@click.command("import")
@click.argument("agent")
@click.option("--env", required=True, help="The task that the agent was trained on.")
@combine_options(shared.output_policy, shared.env_args, shared.agent)
@click.option("--activation", "agent_activation", type=types.ACTIVATION, help="For a state dict.")
@click.option("--episodes", default=20, show_default=True)
@combine_options(shared.force, shared.workers, shared.json_output)
def import_agent(as_json: bool, **options: Any) -> int:
    """Convert an SB3 zip, ONNX model or state dict to a policy."""
    options["options"] = shared.pop_agent_options(options)
    with open_job(options) as arguments:
        result = distill.import_agent(**arguments)
    click.echo(f"Policy {result.policy.origin.history[0]}.", err=True)
    return results.print_result(result.report, [Path(options["out"])], as_json, with_advice=True)


@click.command()
@click.argument("policy")
@combine_options(shared.output_policy, shared.quantization_format)
@click.option("--method", type=types.QUANTIZATION_METHOD, default="auto", show_default=True)
@click.option("--keep-inputs", "inputs", type=int, help="Prune to this many inputs.")
@click.option("--keep-eigenvalues", "eigenvalues", type=int, help="Prune to this many per neuron.")
@click.option("--keep-hidden", "hidden", type=int, help="Prune to this many units per layer.")
@click.option("--k/--no-k", default=True, help="Keep or prune K.")
@combine_options(shared.budget, shared.max_drop, shared.min_score, shared.seed, shared.style)
@combine_options(shared.env_override, shared.force, _job_options)
def quantize(as_json: bool, **options: Any) -> int:
    """Quantize a policy, and check its score drop."""
    pruning_fields = shared.pop_options(options, "inputs", "eigenvalues", "hidden", "k")
    options |= {"bits": shared.pop_format(options), "target": shared.pop_style(options)}
    with open_job(options) as arguments:
        result = distill.quantize(keep=distill.Pruning(**pruning_fields), **arguments)
    return results.print_result(result.report, result.files, as_json, with_advice=True)


@click.command("eval")
@click.argument("policy", metavar="POLICY_OR_SCRIPT")
@click.option("--episodes", default=100, show_default=True)
@click.option("--seed", default=0, show_default=True, help="The first episode's seed.")
@combine_options(shared.min_score, shared.style, shared.env_override)
@combine_options(shared.workers, shared.json_output)
def evaluate(as_json: bool, **options: Any) -> int:
    """Score a policy, or a Python, C or JavaScript file."""
    options["target"] = shared.pop_style(options)
    with open_job(options) as arguments:
        report = distill.evaluate(**arguments)
    return results.print_result(report, [], as_json)


@click.command()
@click.argument("policy")
@shared.create_output_option("The file to write.  [default: -, print it]")
@combine_options(shared.style, shared.env_override, shared.force, shared.json_output)
def emit(as_json: bool, out: str | None, **options: Any) -> int:
    """Write a policy as one standalone file."""
    out = None if out == "-" else out
    if not (options["target"] or options["integer"]):
        options["target"] = infer_target(out)
    options["target"] = shared.pop_style(options)
    with open_console():
        source = distill.emit(out=out, **options)
    document = {"file_bytes": len(source.encode()), "files": [out] if out else [], "source": source}
    results.print_output(document, f"Wrote {out}\n" if out else source, as_json)
    return 0


@click.command()
@click.argument("policy")
@shared.create_output_option("A GIF to write.  [default: open a window]")
@click.option("--width", default=400, show_default=True, help="The GIF's width in pixels.")
@click.option("--length", "seconds", type=types.DURATION, help="The GIF's duration, such as 8s.")
@combine_options(shared.seed, shared.env_override, shared.force, shared.json_output)
def play(as_json: bool, **options: Any) -> int:
    """Render an episode in a window, or save it as a GIF."""
    with open_console():
        score = distill.play(**options)
    paths = [options["out"]] if options["out"] else []
    text = f"Score {score:.1f}." + "".join(f" Wrote {path}" for path in paths)
    results.print_output({"score": score, "files": paths}, f"{text}\n", as_json)
    return 0


@click.command()
@click.argument("policies", metavar="POLICY...", nargs=-1, required=True)
@click.option("--bits", "bit_widths", type=types.INTEGERS, default="2-8", show_default=True)
@click.option("--methods", "--method", default="nearest,feedback", show_default=True)
@click.option("--ablations", is_flag=True, help="Add rows: no K, fewer eigenvalues or decimals.")
@click.option("--episodes", default=60, show_default=True, help="The minimum per row.")
@combine_options(shared.output_directory, shared.precision, shared.max_drop, shared.min_score)
@combine_options(shared.seed, shared.env_override, shared.force, _job_options)
def compare(as_json: bool, bit_widths: tuple[int, ...], methods: str, **options: Any) -> int:
    """Score a policy at several bit widths and with several methods."""
    precision = shared.pop_options(options, "decimals", "scales")
    options["bits"] = [distill.Format(bits, **precision) for bits in bit_widths]
    options["methods"] = [name.strip().lower() for name in methods.split(",")]
    with open_job(options) as arguments:
        comparison = distill.compare(**arguments)
    if as_json:
        results.print_json(comparison)
    else:
        results.print_comparison(comparison)
    return 0


@click.command()
@click.argument("policy")
@click.option("--max-bytes", type=int, help="Find the best score within this size.")
@click.option("--max-drop", help="The accepted drop from the policy's score (5% or points).")
@click.option("--model", "families", multiple=True, type=types.FAMILY, help="Search only these.")
@combine_options(shared.training_method, shared.budget, shared.min_score, shared.output_directory)
@combine_options(shared.seed, shared.style, shared.env_override, shared.force, _job_options)
def shrink(as_json: bool, **options: Any) -> int:
    """Find the smallest policy that reaches a score."""
    options["target"] = shared.pop_style(options)
    with open_job(options) as arguments:
        result = distill.shrink(**arguments)
    if not result.passed:
        advice = "This is the nearest result. Try more --time, or a lower score target."
        click.echo(advice, err=True)
    return results.print_result(result.report, result.files, as_json)


COMMANDS = [run, train, import_agent, quantize, evaluate, emit, play, compare, shrink]
