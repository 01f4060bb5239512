"""`make gpu-check`: tries ampbench on this machine's GPU, with no network. It needs only Python and pip.

Each part runs alone, under a time limit, and leaves its log and its runs in one folder.
"""

import argparse
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parents[1]
PART_SECONDS = 520  # with the set-up, a part ends within nine minutes
SKIPPED = 77  # a part's exit status if the machine cannot support it. Its last line says why
TEST_FILES = (
    "basics",
    "scripts",
    "launch",
    "serving",
    "explain",
    "speed",
    "devices",
    "frameworks",
    "forecast",
)
PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check", "--quiet"]


def parts(out: Path, run_arguments: list[str]) -> dict[str, list[str]]:
    """Python's arguments for each. The default run is first, since it matters most."""
    run = ["-m", "ampbench", "run", "--device", "cuda", "--out", str(out / "run"), *run_arguments]
    found = {"run": run}
    for name in TEST_FILES:
        files = [f"--junit-xml={out / name}.xml", f"--basetemp={out / name}", "-p", "no:cacheprovider"]
        found[name] = ["-m", "pytest", "-v", "-rs", "--tb=short", *files, f"{ROOT}/tests/gpu/test_{name}.py"]
    for name in ("published", "tuned", "matmul"):
        found[f"h100-{name}"] = [f"{ROOT}/benchmarks/h100.py", name]
    return found


def install(wheels: Path, site: Path) -> None:
    """Puts ampbench in `site`, with whichever of the wheels this interpreter needs, and changes no more."""
    source = site / "source"
    for name in ("harness", "workloads"):
        shutil.copytree(
            ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__", "*.egg-info")
        )
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    offline = [*PIP, "install", "--no-index", "--no-build-isolation", "--no-cache-dir", "--no-compile"]
    report = site / "needed.json"
    wanted = [f"{source}[torch,fp8]", "pytest", "hypothesis"]
    asking = [*offline, "--find-links", wheels, "--dry-run", "--report", report, *wanted]
    if subprocess.run(asking).returncode:
        sys.exit(
            f"{sys.executable} lacks the package that is named above, and {wheels} does not have it. "
            "Run make gpu-wheels on a machine with a network, and copy that folder here."
        )
    needed = [each["download_info"]["url"] for each in json.loads(report.read_text())["install"]]
    subprocess.run([*offline, "--no-deps", "--target", site, *needed], check=True)


def run_part(name: str, arguments: list[str], out: Path, variables: dict[str, str], limit: float) -> str:
    """Gives its outcome, which starts with passed, skipped or FAILED."""
    log = out / f"{name}.log"
    with log.open("w") as output:
        how = {"cwd": out, "env": variables, "stdout": output, "stderr": output, "start_new_session": True}
        process = subprocess.Popen([sys.executable, *arguments], stdin=subprocess.DEVNULL, **how)
        try:
            status = process.wait(limit)
        except subprocess.TimeoutExpired:
            return f"FAILED: it was stopped after {limit:g} s"
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
    if status == SKIPPED:
        return f"skipped: {log.read_text().splitlines()[-1]}"
    if status:
        return f"FAILED with status {status}"
    return _of_tests(report) if (report := out / f"{name}.xml").exists() else "passed"


def _of_tests(report: Path) -> str:
    tests = list(ElementTree.parse(report).iter("testcase"))
    reasons = [skip.attrib["message"] for test in tests for skip in test.iter("skipped")]
    why = " ".join(dict.fromkeys(reasons))
    if len(reasons) == len(tests):
        return f"skipped: {why}"
    return f"passed {len(tests) - len(reasons)} of {len(tests)} tests" + (
        f", and skipped the rest: {why}" if why else ""
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"Any of {', '.join(parts(ROOT, []))}. Default: all.")
    parser.add_argument("--wheels", type=Path, default=ROOT / "gpu-wheels")
    parser.add_argument(
        "--out", type=Path, default=ROOT / f"results/{datetime.now():%Y%m%d-%H%M%S}-gpu-check"
    )
    parser.add_argument("--run-arguments", default="", help="More arguments for the default run.")
    parser.add_argument("--seconds", type=float, default=PART_SECONDS, help="The limit for each part.")
    asked = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the running part is ended too
    out = asked.out.absolute()
    known = parts(out, shlex.split(asked.run_arguments))
    if unknown := [name for name in asked.parts if name not in known]:
        parser.error(f"there is no part {unknown[0]}. Choose from: {', '.join(known)}")
    chosen, failed = [name for name in known if name in (asked.parts or known)], False
    if taken := [name for name in chosen if (out / name).exists() or (out / f"{name}.log").exists()]:
        parser.error(f"{out} already holds the part {taken[0]}. Choose another folder")
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="ampbench-") as site:
        install(asked.wheels.absolute(), Path(site))
        path = os.pathsep.join(filter(None, [site, os.environ.get("PYTHONPATH")]))
        variables = os.environ | {"PYTHONPATH": path, "AMPBENCH_OFFLINE": "1", "HF_HUB_OFFLINE": "1"}
        for name in chosen:
            started = time.monotonic()
            outcome = run_part(name, known[name], out, variables | {"PYTHONUNBUFFERED": "1"}, asked.seconds)
            line = f"{name} ({time.monotonic() - started:.0f} s): {outcome}"
            with (out / "summary.txt").open("a") as summary:
                print(line, file=summary)
            if outcome.startswith("FAILED"):
                failed = True
                print(*(out / f"{name}.log").read_text(errors="replace").splitlines()[-40:], sep="\n")
            print(line, flush=True)
    print(f"The logs and the runs are in {out}")
    return failed


if __name__ == "__main__":
    sys.exit(main())
