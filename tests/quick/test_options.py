"""An option is declared once, and the command line, Python, suites and the manual agree on it."""

import importlib.util
import inspect
import shlex
from pathlib import Path

import pytest
from typer.testing import CliRunner

import ampbench
from ampbench.cli import app
from ampbench.studies import studies
from support import ROOT, request


@pytest.mark.parametrize(
    ("call", "options", "message"),
    [
        (ampbench.check, {"rounds": 7, "epochs": 5}, "no option 'epochs'"),
        (ampbench.check, {"batchsize": 3}, "Did you mean batch_size"),
        (ampbench.sweep, {"within": 5}, "no option 'within'"),
        (ampbench.run, {"control": "maybe"}, "--control must be true or false"),
        (ampbench.run, {"data": 3}, "--data takes a path"),
        (ampbench.run, {"budget": 3}, "--within, which is not given"),
        (ampbench.tune, {"device": "cpu,cpu"}, "runs on one device"),
    ],
)
def test_a_wrong_python_call_names_its_cause(call, options, message):
    with pytest.raises(ampbench.UsageError, match=message):
        call("cnn", **options)
    assert not list(Path().iterdir())


def test_an_unknown_argument_is_still_a_type_error():
    with pytest.raises(TypeError):
        ampbench.run(batchsize=3)


@pytest.mark.parametrize(
    ("typed", "cells"), [("false", 1), ("No", 1), (0, 1), ("true", 2), (1, 2), (True, 2)]
)
def test_a_switch_may_be_given_as_a_word(typed, cells):
    assert len(ampbench.dry_run("cnn", precision="fp32", device="cpu", control=typed)) == cells


def test_check_passes_over_the_timing_options_of_run_and_does_not_record_them():
    assert (
        request("cnn", study="check", rounds=7, mode="infer").command("check")
        == "ampbench check cnn --mode infer"
    )
    with pytest.warns(UserWarning, match="check makes no use of rounds"), pytest.raises(ampbench.UsageError):
        ampbench.check("cnn", rounds=7, precision="fp61")


EXAMPLES = {
    "framework": "torch,jax",
    "precision": "fp16",
    "mode": "infer",
    "batch_size": [2, 4],
    "shape": {"width": [8, 16]},
    "python": {"torch": "/bin/sh"},
    "device": "cpu",
    "schedule": "turns",
    "layout": "nhwc",
    "comm_precision": "bf16",
    "launcher": "slurm",
    "sbatch": ["account=a b", "hold"],
    "as_": "cuda",
    "target": "90%",
    "memory_cap": "1GiB",
    "objective": "coverage",
    "tolerance": "2%",
    "compile": "on",
    "fused_optimizer": "on",
    "fused_attention": "on",
    "pinned": "on",
    "partition": "main",
    "fail_on": "drift,overflow",
    "sparsity": "2:4",
    "module": "project.train",
    "script_args": ["--lr", "1e-3", "a b", "--", ""],
}


@pytest.mark.parametrize("study", studies().values(), ids=lambda study: study.name)
def test_the_repeat_command_gives_the_command_line_the_same_request(study, monkeypatch):
    values = {
        each.name: True if each.kind.annotation == "bool" else EXAMPLES.get(each.name, "3")
        for each in study.options
    }
    asked, received = study.request(["cnn"], **values), []

    def carry_out(study, positional, flags, as_json):
        flags.pop("resume")
        received.append(study.request(positional, **flags))
        return 0

    monkeypatch.setattr("ampbench.cli.study_commands._carry_out", carry_out)
    done = CliRunner().invoke(app, shlex.split(asked.command(study.name))[1:])
    assert (done.exit_code, received) == (0, [asked]), done.output
    assert set(asked.given) - {study.argument.name} < set(
        inspect.signature(getattr(ampbench, study.name)).parameters
    )


def test_explain_takes_the_options_of_run_that_do_not_search():
    run, explain = ({option.name for option in studies()[name].options} for name in ("run", "explain"))
    assert run - explain == {"tuned", "within", "budget"}


def test_the_stub_and_the_manuals_table_are_up_to_date():
    spec = importlib.util.spec_from_file_location("generate", ROOT / "tools/generate.py")
    spec.loader.exec_module(generate := importlib.util.module_from_spec(spec))
    written = generate.STUB.read_text(), generate.REFERENCE.read_text()
    assert (generate.stub(), generate.reference()) == written, "Run: python tools/generate.py"
