"""Each workload suite of `bench`, from the command line to its JSON, at small sizes."""

import json

import pytest

from cutlass_ops.benchmarks import host_suite
from cutlass_ops.cli.main import main

pytestmark = pytest.mark.usefixtures("gpu_or_stand_in")


@pytest.fixture
def bench(tmp_path, capsys):
    """Runs a suite, checks what all suites share, and returns the rows of its JSON by title."""

    def bench(suite, *arguments, status=0):
        actual = main(["bench", "--suite", suite, *map(str, arguments), "--json", str(tmp_path / "out.json")])
        output, errors = capsys.readouterr()
        assert actual == status, output + errors
        document = json.loads((tmp_path / "out.json").read_text())
        assert (document["format"], document["version"], document["suite"]) == ("cutlass-ops-bench", 1, suite)
        assert all(row["title"] in output and "cutlass_ops" in row["figures"] for row in document["results"])
        assert ("WRONG" in output) == bool(status)
        return document["results"]

    return bench


def peers(rows):
    return [[name for name in row["figures"] if name != "cutlass_ops"] for row in rows]


class TestHost:
    @pytest.fixture(autouse=True)
    def small(self, monkeypatch):
        monkeypatch.setattr(host_suite, "SETS", 2)
        monkeypatch.setattr(host_suite, "IMAGE_SIDE", 4)

    def test_has_a_checked_row_for_each_kind_of_call(self, bench):
        rows = bench("host")
        assert peers(rows) == [["torch"], ["torch"], ["torch"], ["ours on tensors"], ["CuPy"]]
        assert all(row["is_right"] and row["ratio"] > 0 for row in rows)

    def test_finds_a_wrong_product_and_needs_no_cupy(self, bench, monkeypatch):
        gemm = host_suite.gemm
        monkeypatch.setattr(host_suite, "gemm", lambda a, b, **more: gemm(a, b, alpha=1.01, **more))
        monkeypatch.setattr(host_suite, "installed_cupy", lambda: None)
        assert [row["is_right"] for row in bench("host", status=1)] == [False, True, False, False]
