import json
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ampbench import masking
from ampbench.masking import masked, masked_words, revealed
from support import ROOT, cli

SECRET = "s3cr3tValue"


@pytest.fixture(autouse=True)
def knowing_no_secret(monkeypatch):
    monkeypatch.setattr(masking, "_values", {})


@pytest.mark.parametrize(
    "text",
    [
        f"train.py --token {SECRET} --lr 1",
        f"train.py --hub_token={SECRET}",
        f"train.py --db-password '{SECRET} and more'",
        f"train.py logger.wandb.api_key={SECRET}",
        f"HF_TOKEN={SECRET} python train.py",
        f"postgres://me:{SECRET}@db/runs",
        f"postgres://me:p@{SECRET}@db/runs",
        f"https://host/a.pt?X-Amz-Signature={SECRET}0123456789&x=1",
        f"Namespace(lr=0.1, apiKey='{SECRET}')",
        f'{{"secret_access_key": "{SECRET}"}}',
        f"password: {SECRET}",
        f"Authorization: Bearer {SECRET}",
        f"401 for hf_{SECRET * 3}",
    ],
)
def test_a_secret_is_masked_and_can_be_put_back(text):
    assert SECRET not in (shown := masked(text)) and masked(shown) == shown and revealed(shown) == text


@pytest.mark.parametrize(
    "text",
    [
        "--max-tokens 128 --max-token 128 --tokenizer bert-base --pad-token [PAD] --eos_token end",
        "--token-file token.txt --use-auth-token --lr 1 --image-key pixel_values --key image",
        "token=None use_auth_token=True first_token_ms=3.5 num_tokens=1000 --two-pass yes",
        "https://me@host:8080/a:b@c hf_hub_download PWD=/data/runs",
        "Unexpected token: something. Invalid password: please try again",
    ],
)
def test_what_is_no_secret_stays(text):
    assert masked(text) == text


@given(st.text(st.characters(exclude_characters="\0", exclude_categories=["Cs"]), min_size=1))
def test_any_argument_comes_back_as_it_was(value):
    words = ["--password", f"x{value}", f"--token=x{value}", value]
    shown = masked_words(words)
    assert list(map(revealed, shown)) == words and masking.MARK.fullmatch(shown[1])


def test_a_secret_from_the_environment_is_masked_anywhere_and_named_after_it(monkeypatch):
    monkeypatch.setenv("LAB_API_KEY", SECRET)
    assert masked(f"logged in with {SECRET}.") == "logged in with <secret:LAB_API_KEY>."


def holders(folder, text=SECRET):
    return [
        path.name for path in Path(folder).rglob("*") if path.is_file() and text.encode() in path.read_bytes()
    ]


def test_a_watched_command_gets_its_secret_and_nothing_keeps_it():
    command = f"echo --token {SECRET} | tee seen; echo $LAB_PASSWORD; exit 1"
    done = cli(
        "watch", command, "--rounds", 1, "--out", "run", env={"LAB_PASSWORD": "from-the-shell"}, status=1
    )
    assert Path("seen").read_text() == f"--token {SECRET}\n"
    assert (
        not holders("run")
        and not holders("run", "from-the-shell")
        and SECRET not in done.stdout + done.stderr
    )


def test_an_old_runs_secrets_go_when_its_report_is_rebuilt():
    shutil.copytree(ROOT / "tests/stored/version-4", "run")
    manifest = json.loads(Path("run/run.json").read_text())
    manifest["command"] += f" -- --token {SECRET}"
    Path("run/run.json").write_text(json.dumps(manifest))
    Path("run/logs/old.log").write_text(f"first line\nusing {SECRET}\n")
    records = next(Path("run/records").glob("*/round-1.jsonl"))
    records.write_text(records.read_text().replace('"variables":{', f'"variables":{{"A":"{SECRET}",', 1))
    assert len(holders("run")) == 3
    before = cli("report", "run", "--out", "elsewhere", "--json")
    assert not holders("elsewhere") and len(holders("run")) == 3
    assert cli("report", "run", "--json").stdout == before.stdout and not holders("run")
    assert Path("run/logs/old.log").read_text() == "first line\nusing <secret:TOKEN>\n"


def test_a_log_holds_no_home_folder():
    cli("watch", "echo /home/ada/data", "--rounds", 1, "--out", "run")
    assert next(Path("run/logs").glob("*round*")).read_text() == "~/data\n"
