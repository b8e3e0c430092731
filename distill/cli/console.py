"""Progress and log records on stderr while a job runs. stdout is reserved for its result."""

import contextlib
import logging
import sys
import time
from collections.abc import Iterator

import click

from distill.cli.options import Options, pop_workers
from distill.progress import Listener, Status
from distill.redaction import redact_command

_LINE_INTERVAL_SECONDS = 10


def _format_score(status: Status) -> str:
    return "" if status.score is None else f"score {status.score:.5g}"


@contextlib.contextmanager
def _open_progress_bar() -> Iterator[Listener]:
    from rich import console, progress

    columns = (
        progress.TimeElapsedColumn(),
        progress.BarColumn(),
        progress.TextColumn("{task.description}", markup=False),
    )
    with progress.Progress(*columns, console=console.Console(stderr=True), transient=True) as bar:
        task_id = bar.add_task("starting")

        def update_bar(status: Status) -> None:
            description = f"{status.activity}  {_format_score(status)}"
            percentage = min(99, 100 * (status.done or 0))
            bar.update(task_id, description=description, completed=percentage)

        yield update_bar


@contextlib.contextmanager
def _open_progress_lines() -> Iterator[Listener]:
    start_time = last_time = time.monotonic()
    last_activity = ""

    def print_status(status: Status) -> None:
        nonlocal last_time, last_activity
        now = time.monotonic()
        if status.activity != last_activity or now - last_time >= _LINE_INTERVAL_SECONDS:
            last_time, last_activity = now, status.activity
            percentage = "" if status.done is None else f"{status.done:.0%}"
            parts = filter(None, (status.activity, percentage, _format_score(status)))
            click.echo(f"{now - start_time:5.0f} s  {'  '.join(parts)}", err=True)

    yield print_status


@contextlib.contextmanager
def open_console(*, verbose: bool = False) -> Iterator[Listener]:
    """Record the command line and yield a progress listener. `verbose` prints INFO records."""
    from distill.storage.report import current_command

    command_line = redact_command(click.get_current_context().obj)
    with (
        current_command.set(command_line),
        # An environment or a script may print, and stdout may have to be one JSON document.
        contextlib.redirect_stdout(sys.stderr),
        _open_progress_bar() if sys.stderr.isatty() else _open_progress_lines() as listener,
        contextlib.ExitStack() as cleanup,
    ):
        if verbose:
            # The progress bar has replaced sys.stderr with a proxy that prints above the bar.
            logger, handler = logging.getLogger("distill"), logging.StreamHandler(sys.stderr)
            cleanup.callback(logger.setLevel, logger.level)
            cleanup.callback(logger.removeHandler, handler)
            logger.setLevel(logging.INFO)
            logger.addHandler(handler)
        yield listener


@contextlib.contextmanager
def open_job(options: Options) -> Iterator[Options]:
    """Open the console, and yield `options` with the API's `workers` and `listener` arguments."""
    workers = pop_workers(options)
    with open_console(verbose=options.pop("verbose", False)) as listener:
        yield options | {"workers": workers, "listener": listener}
