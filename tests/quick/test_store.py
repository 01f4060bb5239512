import json

import pytest

import ampbench
from ampbench.store.folder import claimed
from support import card_run


@pytest.fixture
def folder(tmp_path):
    return card_run(tmp_path / "run").folder


@pytest.mark.parametrize("lost_bytes", [1, 30, 900])
def test_a_round_cut_off_in_mid_write_is_left_out(folder, lost_bytes):
    (path,) = folder.glob("records/*/round-3.jsonl")
    path.write_bytes(path.read_bytes()[:-lost_bytes])
    run = ampbench.load(folder)
    assert not run.complete
    assert set(run.blocks["round"]) == set(run.telemetry["round"]) == {1, 2}


def test_a_damaged_record_is_named(folder):
    (path,) = folder.glob("records/*/round-2.jsonl")
    path.write_bytes(b"{oops\n" + path.read_bytes())
    with pytest.raises(ampbench.UsageError, match=r"round-2\.jsonl is damaged at line 1"):
        ampbench.load(folder)


def test_a_record_with_a_field_of_the_wrong_type_is_called_damaged(folder):
    (path,) = folder.glob("records/*/round-2.jsonl")
    path.write_text(path.read_text().replace('"steps":10', '"steps":"ten"'))
    with pytest.raises(ampbench.UsageError, match=r"block records .* is damaged"):
        ampbench.load(folder)


def test_a_newer_format_is_refused(folder):
    (folder / "run.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(ampbench.UsageError, match="format version 99"):
        ampbench.load(folder)


def test_a_run_with_no_finished_round_opens_and_reports(folder):
    for path in folder.glob("records/*/*.jsonl"):
        path.write_text("")
    run = ampbench.load(folder)
    assert run.summary["throughput"].isna().all()
    assert "Nothing was measured" in run.report().read_text()


def test_raw_records_say_where_they_came_from(folder):
    run = ampbench.load(folder)
    for table in (run.blocks, run.telemetry, run.workers):
        assert table[["cell_id", "round", "rank", "node", "device"]].notna().all().all()


def test_a_folder_has_one_writer(folder):
    with claimed(folder), pytest.raises(ampbench.UsageError, match="Another ampbench"):
        ampbench.run(out=folder, resume=True)
