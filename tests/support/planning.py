"""Plans for an H100 every call that a test runs on the reference, so that one without a plan fails without a GPU."""

import functools

from cutlass_ops.dispatch import backend
from cutlass_ops.frontends.base import address_and_spec
from cutlass_ops.frontends.registry import frontend_of
from cutlass_ops.planning.plan import make_plan
from cutlass_ops.problems.gpu import H100


@functools.cache
def _plan(problem, request):
    make_plan(problem, H100, request)


def _plan_both_ways(call):
    """As uploaded, which closes gaps, and as though the arrays lay on the GPU just as they lie on the host."""
    operands = call.operands()
    uploaded = call.lower(operands.specs())
    _plan(uploaded.problem, uploaded.request)
    specs = [None if own is None else address_and_spec(own)[1] for own in operands.described]
    try:
        in_place = call.lower(specs)
    except ValueError:  # such as an out whose elements are not aligned, which only an upload mends
        return
    _plan(in_place.problem, in_place.request._replace(tile=None))


def _can_be_described(op, arrays):
    """Lazy and traced arrays cannot. Their integration calls back with ordinary ones."""
    try:
        for name, array in zip(op.arrays, arrays, strict=True):
            if array is not None:
                frontend_of(array, name).describe(array, name, writable=False)
    except (NotImplementedError, TypeError, ValueError):
        return False
    return True


def with_planning(full_call):
    def planned(call, key):
        result = full_call(call, key)
        if backend.uses_reference() and _can_be_described(call.op, call.arrays):
            _plan_both_ways(call)
        return result

    return planned
