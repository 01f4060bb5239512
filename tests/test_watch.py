import json
import shlex
import sys
import time
from pathlib import Path

import pytest

import ampbench
from ampbench.collectors.sampler import Sampler
from support import alive, cli, eventually

BUSY = shlex.join(
    [sys.executable, "-c", "import time; x = b'1' * 2**27\nwhile time.process_time() < 0.6: pass"]
)


def test_commands_are_timed_in_rotating_order_with_their_children_sampled():
    commands = "echo a >> order; sleep 0.1", f"echo b >> order; {BUSY}; true"
    first, second = json.loads(cli("watch", *commands, "--device", "cpu", "--json", "--out", "run").stdout)
    assert Path("order").read_text().split() == ["a", "b", "b", "a", "a", "b"]
    assert second["options"] == {"command": commands[1]}
    assert second["speedup"] == pytest.approx(first["wall_seconds"] / second["wall_seconds"])
    assert second["speedup_low"] < second["speedup"] < second["speedup_high"]
    assert second["cpu_util"] / 100 * second["wall_seconds"] > 0.55
    assert second["rss_bytes"] > 2**27
    assert second["throughput"] is None
    assert Path("run/plots/wall-time.png").is_file()


def test_a_failed_or_hung_command_costs_only_itself_and_leaves_nothing_behind():
    failing, hung = "echo 'ERROR: insufficient shared memory (shm)'; exit 3", "sleep 60 & echo $! > pid; wait"
    done = cli("watch", "true", failing, hung, "--timeout", 0.5, "--json", status=1)
    rows = json.loads(done.stdout)
    assert [row["status"] for row in rows] == ["ok", "failed", "timeout"]
    assert "exited with status 3" in rows[1]["reason"]
    assert rows[1]["finding"]["id"] == "small-shared-memory"
    eventually(lambda: not alive(int(Path("pid").read_text())))


def test_the_home_folder_is_run_but_not_stored(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    run = ampbench.watch(f"touch '{tmp_path}/made' # <b>", rounds=1, out="run", quiet=True)
    assert (tmp_path / "made").exists()
    page = Path("run/report.html").read_text()
    assert str(tmp_path) not in page + Path("run/run.json").read_text()
    assert "<b>" not in page
    assert "command 1 takes" in run.answers[0].lead.advice


def test_resuming_needs_the_same_commands():
    ampbench.watch("echo >> count", rounds=2, out="run", quiet=True)
    Path("run/records/commands/round-2.jsonl").unlink()
    for commands in ((), ("false",)):
        with pytest.raises(ampbench.UsageError, match="echo >> count"):
            ampbench.watch(*commands, out="run", resume=True)
    assert ampbench.watch("echo >> count", out="run", resume=True, quiet=True).complete
    assert Path("count").read_text() == "\n" * 3


def test_a_slow_sample_adds_nothing_to_a_commands_time(monkeypatch):
    monkeypatch.setattr(Sampler, "sample", lambda *_, **__: time.sleep(1))
    run = ampbench.watch("sleep 0.3", rounds=1, out="run", quiet=True)
    assert 0.3 <= run.summary["wall_seconds"][0] < 1


def test_an_empty_command_is_refused():
    assert "none empty" in cli("watch", " ", status=2).stderr
