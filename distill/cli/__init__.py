"""The command line. Each command calls the Python API, which is imported only when it runs."""

import os
import shlex
import signal
import sys

import click

from distill.cli import archive, commands
from distill.errors import DistillError


@click.group(
    commands=[*commands.COMMANDS, archive.archive],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="policy-distill")
def distill() -> None:
    """Turn a reinforcement-learning task, or a trained agent, into a tiny policy in one file.

    Exit status: 0 success, 1 a score check failed, 2 invalid usage or input.
    """


def _exit_with_error(message: str, error: BaseException, exit_status: int) -> None:
    click.echo(" ".join([message, *getattr(error, "__notes__", ())]), err=True)
    sys.exit(exit_status)


def main() -> None:
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    # SIGTERM raises KeyboardInterrupt, so that it writes the same checkpoint as Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        command_line = shlex.join(["distill", *sys.argv[1:]])
        sys.exit(distill.main(prog_name="distill", obj=command_line, standalone_mode=False))
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except click.Abort as error:
        _exit_with_error("Interrupted.", error.__cause__ or error, 130)
    except DistillError as error:
        _exit_with_error(f"Error: {error}", error, 2)
    except (OSError, MemoryError) as error:
        _exit_with_error(f"Error: {str(error) or 'out of memory'}.", error, 2)
