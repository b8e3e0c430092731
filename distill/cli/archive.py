"""The `archive` commands."""

from typing import Any

import click

import distill
from distill.cli import options as shared
from distill.cli import results, tables
from distill.cli.console import open_console, open_job
from distill.cli.options import combine_options
from distill.cli.parameter_types import FAMILY

_LIST_KEYS = ("env", "env_args", "family", "bits", "bytes", "mean", "ci", "episodes", "failures")
_root_option = click.option(
    "--archive", "root", type=click.Path(), help="[default: ./generated, else the shipped one]"
)


@click.group()
def archive() -> None:
    """List, show, add and verify certified policies."""


@archive.command("list")
@click.option("--task", "--env", help="A substring of the task's id.")
@click.option("--family", type=FAMILY)
@click.option("--max-bytes", type=int)
@click.option("--solved", is_flag=True, help="Only solved entries.")
@click.option("--frontier", "only_frontier", is_flag=True, help="Only the Pareto frontier.")
@combine_options(_root_option, shared.json_output)
def list_entries(as_json: bool, only_frontier: bool, root: str | None, **filters: Any) -> int:
    """Show the entries. A star marks the Pareto frontier of bytes against score."""
    from distill.archive.entry import get_archive_root

    all_entries = distill.archive.entries(root)
    frontier = distill.archive.frontier(all_entries)
    entries = [entry for entry in all_entries if entry.matches(**filters)]
    entries = [entry for entry in entries if entry.name in frontier or not only_frontier]
    if as_json:
        records = [
            {"name": entry.name, "standing": entry.standing, "frontier": entry.name in frontier}
            | {key: getattr(entry.report, key) for key in _LIST_KEYS}
            for entry in entries
        ]
        results.print_json({"entries": records})
        return 0
    rows = [
        [
            f"{entry.name} *" if entry.name in frontier else entry.name,
            entry.report.family,
            entry.report.bits,
            *tables.format_score_cells(entry.report.bytes, entry.report.score),
            {True: "yes", False: "no", None: "n/a"}[entry.report.solved]
            + ("?" if entry.report.interval_tail is None else ""),
            entry.variant,
        ]
        for entry in entries
    ]
    headers = ["entry", "family", "bits", *tables.SCORE_COLUMNS, "solved"]
    headers += ["task variant"] if any(entry.variant for entry in entries) else []
    tables.print_table(headers, rows, optional=("episodes", "bits", "family", "failures"))
    directory = get_archive_root(root)
    click.echo(f"\n{len(rows) or 'No'} of the {len(all_entries)} entries in {directory}.")
    if any(entry.report.interval_tail is None for entry in entries):
        click.echo("? Its interval omits unseen failures. archive verify --refresh recomputes it.")
    return 0


@archive.command()
@click.argument("entry")
@combine_options(_root_option, shared.style, shared.env_override, shared.json_output)
def show(as_json: bool, entry: str, root: str | None, **options: Any) -> int:
    """Print an entry's file in any target."""
    from distill.archive.entry import find_entry

    options["target"] = shared.pop_style(options)
    with open_console():
        source = distill.emit(find_entry(entry, root) / "policy.json", **options)
    results.print_output({"source": source}, source, as_json)
    return 0


@archive.command()
@click.argument("policy")
@click.option("--archive", "root", type=click.Path(), default="generated", show_default=True)
@click.option("--name", help="[default: the family and the bytes]")
@click.option("--keep-below", is_flag=True, help="Store it even if it fails the check.")
@click.option("--made-by", multiple=True, metavar="COMMAND", help="An earlier command to record.")
@click.option("--episodes", default=1000, show_default=True)
@combine_options(shared.env_override, shared.force, shared.workers, shared.json_output)
def add(as_json: bool, **options: Any) -> int:
    """Check a policy on held-out episodes, and store it."""
    with open_job(options) as arguments:
        report, entry = distill.archive.add(**arguments)
    return results.print_result(report, [entry.folder] if entry else [], as_json)


@archive.command()
@click.argument("names", metavar="[ENTRY]...", nargs=-1)
@click.option("--episodes", default=20, show_default=True, help="Episodes to rerun per entry.")
@click.option("--refresh", is_flag=True, help="Regenerate each file, and store it if it passes.")
@click.option(
    "--run-stored", is_flag=True, help="Execute each stored policy.py. It can run any code."
)
@click.option("--env", "envs", multiple=True, help="A module:Name-v0 that may be imported.")
@combine_options(shared.env_args, _root_option, shared.workers, shared.json_output)
def verify(as_json: bool, **options: Any) -> int:
    """Check checksums, actions and scores. By default, only distill's own code runs."""
    with open_job(options) as arguments:
        verifications = distill.archive.verify(**arguments)
    records = [{"name": name, "problem": problem} for name, problem in verifications]
    text = "".join(f"{name}: {problem or 'ok'}\n" for name, problem in verifications)
    results.print_output({"entries": records}, text, as_json)
    return 1 if any(problem for _, problem in verifications) else 0
