"""The layering of imports, and what importing the package may do."""

import ast
import importlib.util
import os
from pathlib import Path

import pytest
from support.processes import ROOT, finish, run_script, start

import cutlass_ops

PACKAGE = Path(cutlass_ops.__file__).parent

# A module may import only from its own entry, and from the lines below it.
LAYERS = (
    ("__main__",),
    ("cli",),
    ("benchmarks",),
    ("spconv",),
    ("__init__",),
    ("integrations", "debug", "old_pickles"),
    ("diagnostics",),
    ("sparse", "ndimage", "signal"),
    ("ops",),
    ("dispatch",),
    ("planning",),
    ("kernels", "reference"),
    ("frontends",),
    ("tuning",),
    ("runtime",),
    ("problems",),
    ("errors", "settings"),
)
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names}
ONLY_IMPORTED_BY = {
    "cuda": {"runtime"},
    "cupy": {"frontends", "integrations"},
    "jax": {"frontends", "integrations", "benchmarks"},
    "dask": {"integrations"},
    "torch": {"frontends", "integrations", "cli", "benchmarks", "spconv"},
}


def violations(parts, text):
    package, own = ".".join(("cutlass_ops", *parts[:-1])), parts[0]
    for node in ast.walk(ast.parse(text)):
        names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        if isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            names = [f"{module}.{alias.name}" for alias in node.names]
        for name in names:
            top, target, *_ = [*name.split("."), None]
            if top == "cutlass_ops" and target != own and DEPTH.get(target, DEPTH["__init__"]) <= DEPTH[own]:
                yield name
            if own not in ONLY_IMPORTED_BY.get(top, {own}):
                yield name


def test_imports_go_only_down():
    paths = [Path(folder, name) for folder, _, names in os.walk(PACKAGE, followlinks=True) for name in names]
    modules = {path.relative_to(PACKAGE).with_suffix("").parts: path for path in paths if path.suffix == ".py"}
    assert {parts[0] for parts in modules} == set(DEPTH)
    found = {parts: list(violations(parts, path.read_text())) for parts, path in modules.items()}
    assert {parts: names for parts, names in found.items() if names} == {}


@pytest.mark.parametrize(
    "line", ["from ..kernels import sm90", "from .. import gemm", "import torch", "from cuda import bindings"]
)
def test_a_planted_import_is_noticed(line):
    assert list(violations(("tuning", "selector"), line))


def test_importing_loads_no_framework_starts_no_cuda_and_writes_nothing(tmp_path):
    (tmp_path / "tuning.py").write_text("raise SystemExit('the user\\'s own tuning.py was imported')")
    (tmp_path / "frontends.py").write_text("raise SystemExit('the user\\'s own frontends.py was imported')")
    script = """
        import sys, cutlass_ops
        heavy = {"torch", "dask", "cupy", "jax", "rich", "scipy", "ml_dtypes", "cuda.bindings"}
        print(sorted(heavy & set(sys.modules)))
        print([name for name in ("libcuda", "libnvrtc") if name in open("/proc/self/maps").read()])
    """
    assert run_script(script, cwd=tmp_path, HOME=tmp_path, CUTLASS_OPS_CACHE_DIR=tmp_path / "cache") == ("[]\n[]\n", "")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["frontends.py", "tuning.py"]


@pytest.mark.parametrize(
    "call",
    [
        "import torch; a = torch.ones(2, 2, dtype=torch.bfloat16); result = co.gemm(a, a)",
        "import numpy; a = numpy.ones((2, 2), 'f2'); result = co.gemm(a, a, out_dtype='bfloat16')",
    ],
    ids=["torch", "numpy"],
)
def test_bfloat16_works_without_the_caller_importing_ml_dtypes(call):
    output, _ = run_script("import cutlass_ops as co", call, "print(result.dtype, float(result[0, 0]))")
    assert output.endswith("bfloat16 2.0\n")


def test_gpu_tests_cannot_skip_when_a_gpu_is_demanded():
    arguments = "-m", "pytest", "--require-gpu", "tests/test_dispatch/test_streams.py"
    _, errors = finish(start(*arguments, cwd=ROOT, CUDA_VISIBLE_DEVICES=""), status=pytest.ExitCode.USAGE_ERROR)
    assert "a GPU is demanded, but" in errors
