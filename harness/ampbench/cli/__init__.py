"""Parses, calls and prints. Each command imports its work late, to keep --help quick."""

import signal
import sys

import typer

from ampbench.cli.env import env_app
from ampbench.cli.machine import doctor_command, list_command
from ampbench.cli.stored_runs import compare_command, report_command
from ampbench.cli.study_commands import command_for, parser_for
from ampbench.errors import UsageError
from ampbench.masking import masked
from ampbench.studies import studies
from ampbench.text import printable
from ampbench.version import __version__

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for study in studies().values():
    app.command(study.name, cls=parser_for(study))(command_for(study))
app.command("doctor")(doctor_command)
app.command("report")(report_command)
app.command("compare")(compare_command)
app.command("list")(list_command)
app.add_typer(env_app, name="env")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"ampbench {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: bool = typer.Option(
        False, "--version", callback=_print_version, is_eager=True, help="Print the version."
    ),
) -> None:
    """Benchmark mixed precision (AMP) against fp32."""


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app(prog_name="ampbench")
    except (UsageError, OSError) as error:
        print(f"Error: {printable(masked(str(error)))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
