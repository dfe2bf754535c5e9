"""The self-test: its cases, on whichever back end there is, and whether it notices a wrong kernel."""

import functools
import shutil

import pytest
from support.processes import ROOT, finish, start

from cutlass_ops.diagnostics import self_test
from cutlass_ops.diagnostics.exact_cases import exact_cases
from cutlass_ops.problems import dtypes

DOCTOR = "-m", "cutlass_ops", "doctor", "--self-test"
cases = functools.cache(exact_cases)


@pytest.mark.parametrize("part", range(8))
def test_the_cases_are_right(part):
    assert {case.title: fault for case in cases()[part::8] if (fault := self_test.fault_of(case))} == {}


def test_the_cases_have_every_operand_dtype():
    found = {case.arguments[0].dtype.name for case in cases() if "large product" in case.title}
    assert found == {dtype.name for dtype in dtypes.OPERANDS}


def test_one_wrong_element_is_located():
    case = next(case for case in cases() if case.title.startswith("ragged product, float32"))
    (exact := case.exact.copy())[5, 7] += 1
    assert self_test.fault_of(case._replace(exact=exact)).startswith("1 of 10087 elements are wrong; [5, 7] is")


def test_the_reference_never_passes_for_the_gpu():
    output, _ = finish(start(*DOCTOR, CUTLASS_OPS_BACKEND="reference"), status=1)
    assert "PROBLEM  self-test" in output
    assert "all exact" not in output


@pytest.mark.gpu
def test_the_self_test_passes():
    assert "all exact" in finish(start(*DOCTOR), seconds=600)[0]


@pytest.mark.gpu
def test_a_fault_in_a_kernel_fails_it(tmp_path):
    header = shutil.copytree(ROOT / "cutlass_ops", tmp_path / "cutlass_ops") / "kernels/epilogue/ufuncs.cuh"
    assert "max.NaN.f32" in header.read_text()
    header.write_text(header.read_text().replace("max.NaN.f32", "min.NaN.f32"))
    script = """if True:
        from cutlass_ops.diagnostics.self_test import exact_cases, self_test
        chosen = [case for case in exact_cases() if case.title.startswith("3x3 layer, float16")]
        print([bool(verdict.fault) for verdict in self_test(chosen)])
    """
    assert finish(start("-c", script, cwd=tmp_path))[0] == "[True, False, False]\n"
