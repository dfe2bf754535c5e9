"""An op as a contributor would add it: test_new_op.py copies this file into the package's ops/ folder."""

from cutlass_ops.dispatch import dispatcher
from cutlass_ops.dispatch.op import SUMMED, ArrayRole, Lowered, Op, PartitionRule, register
from cutlass_ops.ops import checks, gradients
from cutlass_ops.ops.gemm import gemm
from cutlass_ops.problems.epilogue import Epilogue
from cutlass_ops.problems.jobs import Problem
from cutlass_ops.tuning.selector import Request

_ROLES = {"rows": ArrayRole.OPERAND, "table": ArrayRole.WEIGHT, "bias": ArrayRole.BIAS, "out": ArrayRole.OUTPUT}
_LABELS = {"rows": ("m", SUMMED), "table": ("n", SUMMED), "bias": ("n",), "out": ("m", "n")}


def linear(rows, table, bias=None, *, out=None, out_dtype=None, stream=None):
    """rows @ table.T + bias."""
    return dispatcher.call(_LINEAR, (rows, table, bias, out), (out_dtype,), (1, 1), stream)


def _lower(specs, *, out_dtype):
    def operand(name, spec, shape):
        return checks.operand(tuple(_ROLES), name, spec, shape, checks.broadcast_strides(name, spec, shape))

    rows, table, bias, out = specs
    a = operand("rows", rows, checks.matrix("rows", rows).shape)
    b = operand("table", table, (checks.matrix("table", table).shape[0], a.positions)).transposed
    shape = a.lines, b.positions
    result = checks.result_spec(out, out_dtype, shape, checks.product_dtype(a.dtype, b.dtype))
    epilogue = Epilogue(operand("out", result, shape), bias=bias and operand("bias", bias, shape))
    return Lowered(Problem(a, b, epilogue, "full"), (result,), Request())


def _gradient(xp, name, grad, call):
    if name == "bias":
        return gradients.bias_gradient(xp, name, grad, call)
    left, right = (grad, call["table"]) if name == "rows" else (grad.mT, call["rows"])
    return linear(left, right.mT, out_dtype=gradients.gradient_dtype(name, call))


_PARTITION = PartitionRule(lambda ranks: _LABELS, gemm)
_LINEAR = register(Op(linear, _ROLES, _lower, ("out_dtype",), partition=_PARTITION, gradient=_gradient))
