"""report.html: one file that works offline."""

import base64
from datetime import datetime

import jinja2

from ampbench.analysis import figures
from ampbench.analysis.answer import Answer
from ampbench.analysis.places import device_names, places
from ampbench.report.across import device_tables
from ampbench.report.columns import tables
from ampbench.report.context import failures, notices
from ampbench.report.searches import Search
from ampbench.report.side_by_side import UNPAIRED, build_tables, overviews
from ampbench.report.style import Plot, colour
from ampbench.store.tables import StoredRun
from ampbench.text import anonymous, assignments, counted, listed, printable

READING_NAMES = {
    "gpu_util": "GPU utilisation",
    "tensor_util": "tensor activity",
    "cpu_util": "CPU utilisation",
    "power_w": "power",
    "energy_j_per_sample": "energy",
    "peak_memory_bytes": "peak memory",
    "device_memory_bytes": "the device's memory",
    "process_device_memory_bytes": "the process's device memory",
    "sm_clock_mhz": "SM clock",
    "max_sm_clock_mhz": "top SM clock",
    "other_processes": "other processes",
    "rss_bytes": "host RSS",
    "board_memory_bytes": "the board's memory",
    "memory_clock_mhz": "memory clock",
    "temperature_c": "temperature",
    "throttle_reasons": "throttle reasons",
}


def templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("ampbench.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(anonymous(value)) if type(value) is str else value,
    )
    environment.filters |= {"colour": colour, "counted": counted, "size": figures.size}
    return environment


def render_page(run: StoredRun, answers: list[Answer], searches: list[Search], plots: list[Plot]) -> str:
    manifest = run.manifest
    return (
        templates()
        .get_template("report.html")
        .render(
            manifest=manifest,
            plan=manifest.plan,
            date=datetime.fromisoformat(manifest.started).strftime("%Y-%m-%d %H:%M UTC"),
            workloads=listed(dict.fromkeys(cell.workload for cell in manifest.plan.cells)),
            hardware=device_names(manifest.plan),
            notices=notices(run),
            answers=answers,
            searches=searches,
            overviews=list(overviews(answers, manifest)),
            device_tables=list(device_tables(answers, manifest)),
            unpaired=UNPAIRED,
            build_tables=list(build_tables(manifest)),
            plots=[(plot, base64.b64encode(plot.png).decode()) for plot in plots],
            tables=tables,
            unread=_unread,
            failures=failures(run),
            settings=_settings(run),
        )
    )


def _unread(answer: Answer) -> list[str]:
    by_reason: dict[str, dict[str, None]] = {}
    for row in answer.rows:
        for name, reason in row["missing"].items():
            by_reason.setdefault(reason, {})[READING_NAMES.get(name, name)] = None
    return [f"No reading of {listed(names, 'or')}: {reason}." for reason, names in by_reason.items()]


def _settings(run: StoredRun) -> dict[str, str]:
    """What the harness set and the framework read back, for each environment and precision."""
    located, found = places(run.manifest.plan), {}
    for worker in run.workers[run.workers["status"] == "ok"].drop_duplicates("cell_id").to_dict("records"):
        cell = run.manifest.plan.cell[worker["cell_id"]]
        variables = {
            name: "(unset)" if value is None else value for name, value in worker["variables"].items()
        }
        if in_force := assignments(worker["settings"] | variables):
            name = (
                [cell.environment, cell.runs_as, located[cell.cell_id]["place"]]
                if cell.environment
                else [cell.precision]
            )
            found[", ".join(filter(None, name))] = in_force
    return found
