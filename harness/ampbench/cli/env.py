"""`ampbench env`: the environments that ampbench makes for frameworks."""

# ruff: noqa: B008 (typer reads each flag from its parameter's default)
import json
import sys

import typer

from ampbench import figures, plugins
from ampbench.cli.options import JSON, argument, flag_for, option
from ampbench.errors import UsageError
from ampbench.options import shared_options, spelling
from ampbench.options.declared.devices import ONE_DEVICE
from ampbench.options.request import Request
from ampbench.text import printable, without_home

env_app = typer.Typer(
    no_args_is_help=True, rich_markup_mode=None, help="List, create and remove frameworks' environments."
)


@env_app.command("list")
def list_environments(as_json: bool = JSON) -> None:
    """List the environments that ampbench has made."""
    from ampbench.report.console import Grid, make_console, print_grid
    from ampbench.runner import environments

    found = [environment.describe() for environment in environments.existing()]
    if as_json:
        print(json.dumps(found, indent=1))
    elif found:
        lines = [[row["name"], figures.size(row["bytes"]), without_home(row["python"])] for row in found]
        print_grid(make_console(), Grid(["Environment", "Size", "Interpreter"], lines), numbers=False)
    else:
        print("No environment has been made yet. ampbench run makes one when it needs one.")


@env_app.command("create")
def create_environments(
    frameworks: list[str] = argument("FRAMEWORK...", "Names, or all."),
    device: str | None = flag_for(ONE_DEVICE),
    cuda: int | None = option("--cuda", "12|13", "For a GPU that is not here, as in an image's build."),
    extras: list[str] | None = option("--with", "NAME,...", "Add what these need: timm, hf, fp8, int8."),
) -> None:
    """Make environments ahead of a run, and print their interpreters."""
    from ampbench.devices.nvidia.cards import any_card
    from ampbench.devices.selection import select_device
    from ampbench.plan.interpreters import frameworks_asked, why_not_installable
    from ampbench.runner import environments
    from ampbench.runner.progress import Progress

    request = Request.of(shared_options(), framework=frameworks, device=device)
    if cuda is not None and (cuda not in (12, 13) or device):
        raise UsageError("--cuda takes 12 or 13, in place of --device.")
    chosen = any_card(cuda) if cuda else select_device(request[ONE_DEVICE])[0]
    needs = {name: _packages(name, extras or []) for name in frameworks_asked(request)}
    for engine in (plugins.frameworks[name] for name in needs):
        if engine.takes_onnx and engine.baseline in needs:  # so that an export needs no network
            needs[engine.baseline].update(plugins.frameworks[engine.baseline].export_packages)
    failed = False
    for name, packages in needs.items():
        wheels = plugins.frameworks[name].wheels
        try:
            if (reason := why_not_installable(name, chosen)) or not wheels:
                raise environments.InstallError(reason)
            with Progress(quiet=False) as progress:
                made = environments.ensure(name, wheels(chosen), sorted(packages), progress)
            print(f"{name}={made.python}")
        except environments.InstallError as error:
            print(printable(f"Error: {name}: {error}"), file=sys.stderr)
            failed = True
    raise typer.Exit(failed)


def _packages(framework: str, typed: list[str]) -> set[str]:
    """Gives what these workloads and precisions need beside the framework."""
    needs = {
        name: work.packages.get(framework, ()) for name, work in plugins.workloads.items() if work.packages
    }
    for name, description in plugins.frameworks.items():
        for precision in (precision for precision in description.precisions if precision.packages):
            needs[precision.name] = precision.packages if name == framework else ()
    return {
        package for name in spelling.split(typed) for package in needs[spelling.choose("extra", name, needs)]
    }


@env_app.command("remove")
def remove_environments(names: list[str] = argument("NAME...", "Environments, frameworks, or all.")) -> None:
    """Remove environments. A later run makes them again."""
    from ampbench.runner import environments

    found = environments.existing()
    if not found:
        raise UsageError("There is no environment to remove.")
    aliases = {made: (made.folder.name, made.framework, "all") for made in found}
    choices = dict.fromkeys(alias for made in found for alias in aliases[made])
    wanted = {spelling.choose("environment", typed, choices) for typed in spelling.split(names)}
    for environment in found:
        if wanted & set(aliases[environment]):
            environments.remove(environment)
            print(f"Removed {environment.folder.name}")
