"""report.html: one file that works offline."""

import base64
import hashlib
from datetime import datetime
from functools import lru_cache
from importlib.resources import files
from typing import NamedTuple

import jinja2

from ampbench import figures
from ampbench.analysis.location import device_names
from ampbench.analysis.readings import NO_ACCELERATOR
from ampbench.report.plots.style import Plot, colour
from ampbench.report.tables.builds import build_tables
from ampbench.report.tables.meanings import explained
from ampbench.report.tables.side_by_side import device_tables
from ampbench.report.view import View
from ampbench.report.wording.answer import Answer
from ampbench.report.wording.notices import failures
from ampbench.report.wording.setting import joined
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


@lru_cache(maxsize=4096)
def _shareable(text: str) -> str:
    return printable(anonymous(text))


def templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("ampbench.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: _shareable(value) if type(value) is str else value,
    )
    environment.filters |= {
        "colour": colour,
        "counted": counted,
        "size": figures.size,
        "explained": explained,
    }
    return environment


class Script(NamedTuple):
    """The page's own, which is the only one that its policy lets run."""

    text: str
    digest: str

    @classmethod
    def of(cls, *names: str) -> "Script":
        text = "\n".join((files("ampbench.report") / "templates" / name).read_text() for name in names)
        return cls(text, base64.b64encode(hashlib.sha256(text.encode()).digest()).decode())


def embedded(plots: list[Plot]) -> list[tuple[Plot, str]]:
    return [(plot, base64.b64encode(plot.png).decode()) for plot in plots]


def render_page(view: View, plots: list[Plot]) -> str:
    template = templates().get_template("report.html")
    return template.render(
        view=view,
        manifest=view.manifest,
        plan=view.plan,
        date=datetime.fromisoformat(view.manifest.started).strftime("%Y-%m-%d %H:%M UTC"),
        workloads=listed(dict.fromkeys(cell.workload for cell in view.plan.cells)),
        hardware=device_names(view.plan),
        answers=view.answers,
        searches=view.searches(),
        device_tables=list(device_tables(view)),
        build_tables=list(build_tables(view.manifest)),
        plots=embedded(plots),
        unread=_unread,
        failures=failures(view.run),
        settings=_settings(view),
        script=Script.of("page.js"),
    )


def _unread(answer: Answer) -> list[str]:
    by_reason: dict[str, dict[str, None]] = {}
    for result in answer.results:
        for name, reason in result.readings.missing.items():
            said = "this ran on the CPU" if reason == NO_ACCELERATOR else reason
            by_reason.setdefault(said, {})[READING_NAMES.get(name, name)] = None
    return [f"No reading of {listed(names, 'or')}: {reason}." for reason, names in by_reason.items()]


def _settings(view: View) -> dict[str, str]:
    """What the harness set and the framework read back, for each environment and precision."""
    found = {}
    for cell_id, workers in view.analysis.workers.items():
        if worker := next((worker for worker in workers if worker.ok), None):
            cell, place = view.plan.cell[cell_id], view.analysis.results[cell_id].location.place
            variables = {
                name: "(unset)" if value is None else value for name, value in worker.variables.items()
            }
            if in_force := assignments(worker.settings | variables):
                found[joined(cell.environment, cell.runs_as, place) or cell.label] = in_force
    return found
