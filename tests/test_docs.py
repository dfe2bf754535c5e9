"""The code samples of the manual."""

import json
import re

import numpy as np
import pytest
from support.processes import ROOT

import cutlass_ops as co
from cutlass_ops.problems import dtypes
from cutlass_ops.tuning import profiler, records


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)


PAGES = [str(path.relative_to(ROOT)) for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))]


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")])
def test_python_samples_run(page, monkeypatch):
    monkeypatch.setattr(profiler, "FAVOURITES", 2)
    samples, names = blocks(page, "python"), {}
    for sample in samples:
        exec(compile(sample, page, "exec"), names)


@pytest.mark.gpu
def test_the_sample_that_needs_a_gpu_runs():
    (sample,), data = blocks("docs/frameworks.md", "py"), np.ones((2000, 16), np.float32)
    exec(sample, names := {"co": co, "np": np, "data": data, "axes": data[:16], "offset": data[0]})
    assert (names["covariance"] == 2000).all()
    assert (np.asarray(names["scores"]) == 17).all()


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", (ROOT / page).read_text()):
        target = (ROOT / page).parent / name if name else ROOT / page
        assert target.exists(), name
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_sample_tuning_document_opens():
    (sample,) = blocks("docs/tuning.md", "json")
    assert json.loads(records.dump(records.load(sample.encode()))) == json.loads(sample)


def test_the_promotion_table_is_the_one_in_use():
    section = (ROOT / "docs/dtypes.md").read_text().split("## Promotion")[1].split("##")[0]
    heading, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in re.findall(r"\|.*", section))
    assert len(rows) == 6
    for names, *results in rows:
        for a in names.split(", "):
            promoted = [dtypes.promoted(dtypes.BY_NAME[a], dtypes.BY_NAME[b])[0].name for b in heading[1:]]
            assert promoted == results, a
