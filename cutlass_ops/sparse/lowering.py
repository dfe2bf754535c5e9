"""Checks the arrays of a sparse convolution or of one of its gradients against its map, and lowers the call."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from ..dispatch.op import ArrayRole, Lowered
from ..ops import checks
from ..problems import dtypes
from ..problems.arrays import MOST_FOLDS, ArraySpec, Operand
from ..problems.convolution import FIRST_SPATIAL, Role, as_rows_of_taps
from ..problems.epilogue import Epilogue, Scalars
from ..problems.sparse_maps import SparseConvProblem
from .kernel_map import KernelMap
from .segment_map import SegmentMap

_OPERANDS = {
    Role.FORWARD: {"features": ArrayRole.OPERAND, "weight": ArrayRole.WEIGHT},
    Role.GRAD_INPUT: {"weight": ArrayRole.WEIGHT, "grad_out": ArrayRole.OPERAND},
    Role.GRAD_WEIGHT: {"features": ArrayRole.OPERAND, "grad_out": ArrayRole.OPERAND},
}
_OTHERS = {"c": ArrayRole.BIAS, "bias": ArrayRole.BIAS, "links": ArrayRole.MAP, "out": ArrayRole.OUTPUT}
ARRAYS = {role: operands | _OTHERS for role, operands in _OPERANDS.items()}
_FLOATS = dtypes.float16, dtypes.bfloat16, dtypes.float32, dtypes.float64
_MOST_PER_FILTER = 1 << 27


class SparseOptions(NamedTuple):
    activation: Any
    out_dtype: Any
    precision: Any
    hint: Any
    tile: Any
    split_k: Any
    reads_c: bool
    scalars: Scalars


def check_floats(*operands: Operand) -> None:
    for operand in operands:
        if operand.dtype not in _FLOATS:
            raise TypeError(
                f"{operand.name} has dtype {operand.dtype}; cast it to float16, bfloat16, float32 or float64"
            )


class RowChecks:
    """Checks the arrays of a call through a map."""

    def __init__(self, names: Iterable[str], specs: Sequence[Any], kmap: KernelMap | SegmentMap) -> None:
        self._names, self._counts = tuple(names), {"in": kmap.in_count, "out": kmap.out_count}
        self.specs = dict(zip(self._names, specs, strict=True))

    def operand(self, name: str, spec: ArraySpec, shape: tuple[int, ...]) -> Operand:
        strides = checks.broadcast_strides(name, spec, shape)
        if len(shape) == 2 and spec.shape[:-1] == shape[:1]:  # even a lone row keeps its stride, for calls with more
            strides = (spec.strides[0], strides[1])
        return checks.operand(self._names, name, spec, shape, strides)

    def rows(self, name: str) -> Operand:
        spec = checks.matrix(name, self.specs[name])
        side = "out" if name == "grad_out" else "in"
        if spec.shape[0] != (count := self._counts[side]):
            raise ValueError(f"{name} has shape {spec.shape}, but the map has {count} {side}put rows")
        return self.operand(name, spec, spec.shape)


class _SparseChecks(RowChecks):
    def __init__(self, role: Role, specs: Sequence[Any], kmap: KernelMap) -> None:
        super().__init__(ARRAYS[role], specs, kmap)
        self._kmap, self._flips = kmap, (kmap._backward if role is Role.GRAD_INPUT else kmap._forward).flips

    def as_filter(self, tensor: Operand) -> Operand:
        """[1, output channel, *taps, input channel], with its taps as the links number them."""
        tensor = Operand(**{**vars(tensor), "shape": (1, *tensor.shape), "strides": (0, *tensor.strides)})
        for axis, taps in enumerate(self._kmap.kernel_size if self._flips else (), FIRST_SPATIAL):
            tensor = tensor.sliced(axis, range(taps)[::-1])
        return tensor

    def as_filter_in_epilogue(self, tensor: Operand) -> Operand:
        if len(as_rows_of_taps(as_filter := self.as_filter(tensor)).folds) > MOST_FOLDS:
            raise ValueError(
                f"{tensor.name} has the strides {tensor.strides}, with a gap after each of four spatial axes; "
                "pass a contiguous array"
            )
        return as_filter

    def weight(self, rows: Operand, channel_axis: int) -> Operand:
        """`rows` must have the channels of that axis."""
        spec, size = self.specs["weight"], self._kmap.kernel_size
        if spec is None:
            raise TypeError("weight is None, not an array")
        if spec.shape[1:-1] != size:
            raise ValueError(
                f"weight has shape {spec.shape}, and for this map must be [C_out, {str(list(size))[1:-1]}, C_in]"
            )
        if spec.shape[channel_axis] != rows.positions:
            raise ValueError(
                f"{rows.name} has {rows.positions} channels, but weight has shape {spec.shape}, "
                f"which takes {spec.shape[channel_axis]}"
            )
        return self.as_filter(self.operand("weight", spec, spec.shape))


def _operands(role: Role, call: _SparseChecks, kmap: KernelMap) -> tuple[Operand, Operand, tuple[int, ...]]:
    """The product's two operands, and the result's shape."""
    if role is Role.GRAD_WEIGHT:
        features, gradient = call.rows("features"), call.rows("grad_out")
        return gradient, features, (gradient.positions, *kmap.kernel_size, features.positions)
    if role is Role.FORWARD:
        weight = call.weight(features := call.rows("features"), -1)
        return features, weight, (kmap.out_count, weight.shape[1])
    weight = call.weight(gradient := call.rows("grad_out"), 0)
    return gradient, weight.swapped(1, -1), (kmap.in_count, weight.positions)


def lower(role: Role, specs: Sequence[Any], *, kmap: KernelMap, **given: Any) -> Lowered:
    call, options = _SparseChecks(role, specs, kmap), SparseOptions(**given)
    a, b, shape = _operands(role, call, kmap)
    layout = (kmap._backward if role is Role.GRAD_INPUT else kmap._forward).layout
    check_floats(a, b)
    if (channels := max(a.positions, shape[-1])) * layout.taps > _MOST_PER_FILTER:
        raise ValueError(
            f"there are {channels} channels and {layout.taps} taps, and the limit of their product is 2^27"
        )
    if (bias := call.specs["bias"]) and bias.shape != shape[1:]:
        raise ValueError(f"bias has shape {bias.shape}, and must have one number for each output channel: {shape[1:]}")

    product = checks.product_dtype(a.dtype, b.dtype)
    result = checks.result_spec(call.specs["out"], options.out_dtype, shape, product)
    arrays = {"out": result, "c": call.specs["c"], "bias": bias}
    operands: dict[str, Any] = {name: call.operand(name, spec, shape) for name, spec in arrays.items() if spec}
    operands["c"] = operands.get("c") if options.reads_c else None
    epilogue = Epilogue(**operands, function=checks.activation(options.activation), scalars=options.scalars)
    checks.result_can_hold(epilogue, product)
    job = SparseConvProblem(
        a,
        b,
        epilogue.map(call.as_filter_in_epilogue) if role is Role.GRAD_WEIGHT else epilogue,
        checks.precision(options.precision),
        role=role,
        links=call.operand("links", call.specs["links"], (1, layout.length)),
        layout=layout,
    )
    return Lowered(job, (result,), checks.request(options.hint, options.tile, options.split_k))
