"""report.html: one file that works offline."""

import base64
import hashlib
from datetime import datetime
from functools import lru_cache
from importlib.resources import files

import jinja2

from ampbench import figures
from ampbench.analysis.location import device_names
from ampbench.analysis.readings import NO_ACCELERATOR
from ampbench.report.plots.style import colour
from ampbench.report.tables.meanings import explained
from ampbench.report.tables.side_by_side import build_tables, device_tables, link_tables
from ampbench.report.view import View
from ampbench.report.wording.answer import Answer
from ampbench.report.wording.notes import failures
from ampbench.report.wording.setting import joined
from ampbench.text import assignments, counted, listed, shareable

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


def render(template: str, **values: object) -> str:
    """Fills one of report/templates. Every text that goes in is escaped, and loses its private names."""
    cleaned = lru_cache(maxsize=None)(shareable)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("ampbench.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: cleaned(value) if type(value) is str else value,
    )
    filters = (colour, counted, figures.size, explained, listed, as_base64, as_date, digest)
    environment.filters |= {function.__name__: function for function in filters}
    functions = (build_tables, device_names, device_tables, failures, link_tables, scripts, settings, unread)
    environment.globals |= {function.__name__: function for function in functions}
    return environment.get_template(template).render(values)


def scripts(*names: str) -> str:
    return "\n".join((files("ampbench.report") / "templates" / name).read_text() for name in names)


def digest(script: str) -> str:
    """The page's policy lets only the script with this digest run."""
    return as_base64(hashlib.sha256(script.encode()).digest())


def as_base64(content: bytes) -> str:
    return base64.b64encode(content).decode()


def as_date(started: str) -> str:
    return datetime.fromisoformat(started).strftime("%Y-%m-%d %H:%M UTC")


def unread(answer: Answer) -> list[str]:
    """Says why each absent reading is absent."""
    by_reason: dict[str, dict[str, None]] = {}
    for result in answer.results:
        for name, reason in result.readings.missing.items():
            said = "this ran on the CPU" if reason == NO_ACCELERATOR else reason
            by_reason.setdefault(said, {})[READING_NAMES.get(name, name)] = None
    return [f"No reading of {listed(names, 'or')}: {reason}." for reason, names in by_reason.items()]


def settings(view: View) -> dict[str, str]:
    """Gives what the harness set and the framework read back, for each environment and precision."""
    found = {}
    for cell_id, workers in view.analysis.workers.items():
        if worker := next((worker for worker in workers if worker.ok), None):
            cell, place = view.plan.cell[cell_id], view.analysis.results[cell_id].location.place
            variables = {name: "(unset)" if text is None else text for name, text in worker.variables.items()}
            if in_force := assignments(worker.settings | variables):
                found[joined(cell.environment, cell.runs_as, place) or cell.label] = in_force
    return found
