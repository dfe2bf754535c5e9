"""What users wrote or stored with version 0.1. Its saved spconv model and tensors are in test_spconv_sites.py."""

import json
import shutil
import tomllib

import pytest
from support.pretend_tuning import tuned
from support.processes import ROOT

from cutlass_ops.cli.main import main
from cutlass_ops.tuning import profiler, store

DATA = ROOT / "tests" / "data"
SAMPLES = tomllib.loads((DATA / "manual-0.1.toml").read_text())
STORE = DATA / "cache-0.1" / "tuning" / "v1"


@pytest.mark.parametrize("page", SAMPLES)
def test_the_samples_of_its_manual_run(page, monkeypatch):
    monkeypatch.setattr(profiler, "FAVOURITES", 2)
    exec(compile(SAMPLES[page], page, "exec"), {})


def assert_every_result_is_kept_and_used():
    stored = [json.loads(path.read_text())["records"][0] for path in STORE.glob("*/*.json")]
    assert len(stored) == 3
    kept = [[[*choice, time] for choice, time in record.timings] for record in store.everything()]
    assert sorted(kept) == sorted(record["timings"] for record in stored)
    for record in stored:
        winner = tuple(record["timings"][0][:2])
        assert tuned(record["m"], record["n"], record["k"]) == ((winner, "measurement"), False)


@pytest.mark.hopper
def test_its_tuning_store_opens():
    shutil.copytree(STORE, store.folder.path)
    assert_every_result_is_kept_and_used()


@pytest.mark.hopper
def test_its_export_opens(tmp_path, monkeypatch):
    monkeypatch.setenv("CUTLASS_OPS_CACHE_DIR", str(tmp_path / "cache"))
    assert main(["cache", "import", str(DATA / "export-0.1.zip")]) == 0
    assert_every_result_is_kept_and_used()
