import json
import sys
from typing import Annotated

import typer

from ampbench import figures
from ampbench.cli import options
from ampbench.errors import UsageError
from ampbench.options import shared_options
from ampbench.options.declared.devices import ONE_DEVICE
from ampbench.text import printable, without_home

env_app = typer.Typer(
    no_args_is_help=True, rich_markup_mode=None, help="List, create and remove frameworks' environments."
)


@env_app.command("list")
def list_environments(as_json: options.Json = False) -> None:
    """List the environments that ampbench has made."""
    from ampbench.report.console import Grid, make_console, print_grid
    from ampbench.runner import environments

    found = [environment.describe() for environment in environments.existing()]
    if as_json:
        print(json.dumps(found, indent=1))
    elif found:
        lines = [[each["name"], figures.size(each["bytes"]), without_home(each["python"])] for each in found]
        print_grid(make_console(), Grid(["Environment", "Size", "Interpreter"], lines), numbers=False)
    else:
        print("No environment has been made yet. ampbench run makes one when it needs one.")


@env_app.command("create")
def create_environments(
    frameworks: Annotated[list[str], typer.Argument(metavar="FRAMEWORK...", help="Names, or all.")],
    device: Annotated[str | None, options.flag_for(ONE_DEVICE)] = None,
    cuda: Annotated[
        int | None,
        options.option("--cuda", metavar="12|13", help="For a GPU that is not here, as in an image's build."),
    ] = None,
    extras: Annotated[
        list[str] | None,
        options.option("--with", metavar="NAME,...", help="Add what these need: timm, hf, fp8, int8."),
    ] = None,
) -> None:
    """Make environments ahead of a run, and print their interpreters."""
    from ampbench import plugins
    from ampbench.devices.nvidia.cards import any_card
    from ampbench.devices.selection import select_device
    from ampbench.options.request import Request
    from ampbench.plan.interpreters import frameworks_asked, why_not_installable
    from ampbench.runner import environments
    from ampbench.runner.progress import Progress

    request = Request.of(shared_options(), framework=frameworks, device=device)
    if cuda is not None and (cuda not in (12, 13) or device):
        raise UsageError("--cuda takes 12 or 13, in place of --device.")
    chosen = any_card(cuda) if cuda else select_device(request[ONE_DEVICE])[0]
    needs = {name: _packages(name, extras or []) for name in frameworks_asked(request)}
    for engine in (plugins.frameworks[name] for name in list(needs)):
        if engine.takes_onnx and engine.baseline in needs:  # so that an export needs no network
            needs[engine.baseline] = sorted(
                {*needs[engine.baseline], *plugins.frameworks[engine.baseline].export_packages}
            )
    failed = False
    for name in frameworks_asked(request):
        wheels = plugins.frameworks[name].wheels
        try:
            if (reason := why_not_installable(name, chosen)) or not wheels:
                raise environments.InstallError(reason)
            with Progress(quiet=False) as progress:
                made = environments.ensure(name, wheels(chosen), needs[name], progress)
            print(f"{name}={made.python}")
        except environments.InstallError as error:
            print(printable(f"Error: {name}: {error}"), file=sys.stderr)
            failed = True
    raise typer.Exit(failed)


def _packages(framework: str, typed: list[str]) -> list[str]:
    from ampbench import plugins
    from ampbench.options import spelling

    needs = {
        name: each.packages.get(framework, ()) for name, each in plugins.workloads.items() if each.packages
    }
    for name, description in plugins.frameworks.items():
        needs |= {
            each.name: each.packages if name == framework else ()
            for each in description.precisions
            if each.packages
        }
    return sorted(
        {
            package
            for name in spelling.split(typed)
            for package in needs[spelling.choose("extra", name, needs)]
        }
    )


@env_app.command("remove")
def remove_environments(
    names: Annotated[list[str], typer.Argument(metavar="NAME...", help="Environments, frameworks, or all.")],
) -> None:
    """Remove environments. A later run makes them again."""
    from ampbench.options import spelling
    from ampbench.runner import environments

    found = environments.existing()
    if not found:
        raise UsageError("There is no environment to remove.")
    aliases = {each: (each.folder.name, each.framework, "all") for each in found}
    choices = dict.fromkeys(alias for each in aliases.values() for alias in each)
    wanted = {spelling.choose("environment", typed, choices) for typed in spelling.split(names)}
    for environment in found:
        if wanted & set(aliases[environment]):
            environments.remove(environment)
            print(f"Removed {environment.folder.name}")
