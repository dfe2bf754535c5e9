"""The manual: its samples, its links, and the tables that the code can confirm."""

import ast
import json
import re

import pytest
from support.processes import ROOT

from cutlass_ops.problems import dtypes
from cutlass_ops.tuning import profiler, records

PAGES = [str(path.relative_to(ROOT)) for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))]
REFERENCE_PAGES = ["docs/architecture.md", "docs/command-line.md", "docs/limits.md", "docs/performance.md"]
TASK_PAGES = [page for page in PAGES if page not in ("README.md", *REFERENCE_PAGES)]


def text(page):
    return (ROOT / page).read_text()


def blocks(page, language):
    """The fenced blocks in a language. A sample is marked `python`, or `py` if it needs a GPU."""
    return re.findall(rf"^```(?:{language})\n(.*?)^```", text(page), re.MULTILINE | re.DOTALL)


def prose(page):
    return re.sub(r"^```.*?^```", "", text(page), flags=re.MULTILINE | re.DOTALL)


def relative_links(page):
    targets = re.findall(r"\]\(([^)]*)\)", prose(page))
    return [target.partition("#")[::2] for target in targets if not target.startswith("https://")]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def run_samples(page, language, monkeypatch):
    monkeypatch.setattr(profiler, "FAVOURITES", 2)
    names = {}
    for sample in blocks(page, language):
        exec(compile(sample, page, "exec"), names)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")])
def test_python_samples_run(page, monkeypatch):
    run_samples(page, "python", monkeypatch)


@pytest.mark.gpu
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "py")])
def test_samples_that_need_a_gpu_run(page, monkeypatch):
    run_samples(page, "python|py", monkeypatch)


@pytest.mark.parametrize("page", TASK_PAGES)
def test_a_task_page_opens_with_a_short_example_that_checks_its_result(page):
    opening = re.match(r"# .+\n\n(?:.+\n)+\n```python\n((?s:.*?))```", text(page))
    assert opening, "expected a title, one paragraph, and then a python sample"
    assert len(opening[1].splitlines()) <= 20
    assert any(isinstance(node, ast.Assert) for node in ast.walk(ast.parse(opening[1])))


@pytest.mark.parametrize("page", [*PAGES, "CHANGELOG.md"])
def test_links_lead_somewhere(page):
    for name, anchor in relative_links(page):
        target = (ROOT / page).parent / name if name else ROOT / page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def test_the_readme_links_to_every_page():
    assert set(PAGES) - {name for name, _ in relative_links("README.md")} == {"README.md"}


def test_the_headlines_are_on_the_performance_page_and_in_the_plot():
    headlines = re.findall(r"\| ([\d.]+x) \|$", text("README.md"), re.MULTILINE)
    assert headlines
    assert set(headlines) <= set(re.findall(r"[\d.]+x", text("docs/performance.md")))
    assert sorted(headlines) == sorted(re.findall(r">([\d.]+x)</text>", text("docs/speed.svg")))


def test_the_sample_tuning_document_opens():
    (sample,) = blocks("docs/tuning.md", "json")
    assert json.loads(records.dump(records.load(sample.encode()))) == json.loads(sample)


def test_the_promotion_table_is_the_one_in_use():
    section = text("docs/dtypes.md").split("## Promotion")[1].split("##")[0]
    heading, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in re.findall(r"\|.*", section))
    assert len(rows) == 6
    for names, *results in rows:
        for a in names.split(", "):
            promoted = [dtypes.promoted(dtypes.BY_NAME[a], dtypes.BY_NAME[b])[0].name for b in heading[1:]]
            assert promoted == results, a
