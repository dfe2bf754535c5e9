"""Checks the arrays of a convolution or of one of its gradients, and lowers the call."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ..dispatch.op import ArrayRole, Lowered
from ..problems import pointwise
from ..problems.arrays import ArraySpec, Operand
from ..problems.convolution import FIRST_SPATIAL, Convolution, Role, spatial
from ..problems.epilogue import Epilogue, Scalars
from . import checks, conv_geometry
from .conv_geometry import LAYOUTS, ConvGeometry
from .epilogues.function import NO_FUNCTION, UserFunction

Shape = tuple[int, ...]


class Options(NamedTuple):
    """The options that the convolutions and their gradients share."""

    stride: Any = 1
    padding: Any = 0
    dilation: Any = 1
    groups: Any = 1
    layout: Any = None
    flip: Any = False
    padding_mode: Any = "zeros"
    activation: Any = None
    out_dtype: Any = None
    precision: Any = "full"
    hint: Any = None
    tile: Any = None
    split_k: Any = None
    reads_c: bool = True
    scalars: Scalars = Scalars.ONES


@dataclass(frozen=True)
class _Axes:
    """Translates between the caller's order of axes and ours: [batch or output channel, *spatial, channel]."""

    count: int
    channels_last: bool

    def ours(self, values: Shape, missing: int = 1) -> Shape:
        """An unbatched image gains a first axis, with the value `missing`."""
        first, *rest = (missing,) * (self.count + 2 - len(values)) + values
        return (first, *rest) if self.channels_last else (first, *rest[1:], rest[0])

    def theirs(self, values: Shape, rank: int) -> Shape:
        return (values if self.channels_last else (values[0], values[-1], *values[1:-1]))[-rank:]

    def check_rank(self, name: str, shape: Shape) -> None:
        if len(shape) - self.count not in (1, 2):
            layout = LAYOUTS[self.count][self.channels_last]
            raise ValueError(
                f"{name} has shape {shape}, and must have the axes {layout}, or {layout[1:]} for one image"
            )

    def order_like(self, image: ArraySpec, rank: int) -> list[int]:
        """The axes of a result, outermost first, with its channels last in memory if the image's are."""
        (_, *sides, channels), (_, *pitches, channel_stride) = self.ours(image.shape), self.ours(image.strides)
        long_axes = [abs(pitch) for pitch, side in zip(pitches, sides, strict=True) if side > 1 and pitch]
        if channel_stride and (long_axes or channel_stride < pitches[-1]):
            is_last = abs(channel_stride) < min(long_axes or pitches) + (1 if channels == 1 else 0)
        else:  # the strides do not tell
            is_last = self.channels_last
        places = range(self.count + 2) if is_last else (0, *range(2, self.count + 2), 1)
        return sorted(range(rank), key=self.theirs(tuple(places), rank).__getitem__)


def _given(name: str, spec: ArraySpec | None) -> ArraySpec:
    if spec is None:
        raise TypeError(f"{name} is None, not an array")
    return spec


def _grouped(tensor: Operand, groups: int, axis: int) -> Operand:
    """With a new first axis for the groups into which `axis` divides."""
    shape, strides = list(tensor.shape), list(tensor.strides)
    shape[axis] //= groups
    group_stride = shape[axis] * strides[axis] if groups > 1 else 0
    strides[axis] = strides[axis] if shape[axis] > 1 else 0
    return replace(tensor, shape=(groups, *shape), strides=(group_stride, *strides))


def _without_idle_axes(convolution: Convolution) -> Convolution:
    """Fewer axes take less arithmetic, and TMA's limits are wider for them."""
    sides = zip(*map(spatial, (convolution.a, convolution.b, convolution.out)), strict=True)
    kept = [axis for axis, extents in enumerate(sides) if max(extents) > 1 or convolution.windows[axis].padding] or [0]
    convolution = convolution.map(lambda tensor: tensor.with_axes([0, 1, *(FIRST_SPATIAL + axis for axis in kept), -1]))
    return replace(convolution, windows=tuple(convolution.windows[axis] for axis in kept))


class _ConvChecks:
    """One call's filter, geometry and groups, checked. Its methods check the rest."""

    def __init__(
        self,
        specs: dict[str, Any],
        options: Options,
        filter_name: str,
        shape: Shape,
        axes: int | None,
        function: UserFunction = NO_FUNCTION,
    ) -> None:
        self._function = function
        self._specs, self._options, self._filter = specs, options, f"{filter_name} has shape {shape}"
        if len(shape) - 2 not in ([axes] if axes else LAYOUTS):
            raise ValueError(f"{self._filter}, and must have two channel axes and {axes or '1, 2 or 3'} spatial ones")
        self.axes = _Axes(len(shape) - 2, conv_geometry.is_channels_last(options.layout, len(shape) - 2))
        weights, self._groups = self.axes.ours(shape), conv_geometry.group_count(options.groups)
        self.geometry = ConvGeometry.of(
            filter_name, weights, options.stride, options.padding, options.dilation, options.padding_mode
        )
        self.outputs, self.inputs = weights[0], weights[-1] * self._groups
        if self.outputs % self._groups:
            raise ValueError(f"{self._filter}, whose first axis does not divide into groups={self._groups}")

    def image(self, name: str, shape: Shape, channels: int) -> tuple[int, Shape]:
        """Its batch and its spatial size."""
        self.axes.check_rank(name, shape)
        batch, *sides, own = self.axes.ours(shape)
        if own != channels:
            layout = LAYOUTS[self.axes.count][self.axes.channels_last]
            raise ValueError(
                f"{name} has shape {shape}, so {own} channels in the layout {layout}, but {self._filter}, "
                f"which with groups={self._groups} takes {channels}"
            )
        return batch, tuple(sides)

    def output_shape(self, name: str, shape: Shape) -> Shape:
        batch, sides = self.image(name, shape, self.inputs)
        return self.axes.theirs((batch, *self.geometry.outputs(name, sides), self.outputs), len(shape))

    def check_gradient(self, name: str, shape: Shape) -> None:
        expected, given = self.output_shape(name, shape), _given("grad_out", self._specs["grad_out"]).shape
        if given != expected:
            raise ValueError(
                f"grad_out has shape {given}, but {name} has shape {shape} and {self._filter}, which with this "
                f"stride, padding and dilation give {expected}"
            )

    def _tensor(self, name: str, spec: ArraySpec, shape: Shape, is_filter: bool) -> Operand:
        checks.extents(name, spec._replace(shape=shape))
        strides = self.axes.ours(checks.broadcast_strides(name, spec, shape), missing=0)
        tensor = checks.operand(self._function.slots(tuple(self._specs)), name, spec, self.axes.ours(shape), strides)
        return _grouped(tensor, self._groups, 0 if is_filter else -1)

    def _bias(self, shape: Shape) -> ArraySpec | None:
        """As an array that broadcasts to the result."""
        bias, channels = self._specs.get("bias"), self.axes.ours(shape)[-1]
        if bias and bias.shape != (channels,):
            raise ValueError(
                f"bias has shape {bias.shape}, and must have one number for each output channel: {(channels,)}"
            )
        after = 0 if self.axes.channels_last else self.axes.count
        return bias and bias._replace(shape=(channels, *(1,) * after), strides=(*bias.strides, *(0,) * after))

    def lowered(self, role: Role, names: tuple[str, str], shape: Shape, like: str, is_gradient: bool) -> Lowered:
        """`names` are those of a and b. The result has this shape, and the memory order of the array `like`."""
        specs, options, function, of_filter = self._specs, self._options, self._function, role is Role.GRAD_WEIGHT
        a, b = (self._tensor(name, specs[name], specs[name].shape, is_filter=name == "w") for name in names)
        product = checks.product_dtype(a.dtype, b.dtype, names)
        if of_filter and product.is_integer:
            raise TypeError(
                f"x is {b.dtype} and grad_out is {a.dtype}, but a weight gradient needs floats; cast one of them"
            )
        given = {"c": specs["c"], "bias": self._bias(shape)}
        terms = {name: self._tensor(name, spec, shape, of_filter) for name, spec in given.items() if spec}
        default = checks.default_result(
            product, options.scalars, options.activation, has_terms=bool(terms or function.trace)
        )
        c, bias = terms.get("c") if options.reads_c else None, terms.get("bias")
        default = function.result_type(default, [c, bias], options.scalars)
        result = checks.result_spec(
            specs["out"], options.out_dtype, shape, default, self.axes.order_like(specs[like], len(shape))
        )
        out = self._tensor("out", result, shape, of_filter)
        epilogue = Epilogue(out, c, bias, function=checks.activation(options.activation), scalars=options.scalars)
        epilogue = function.applied(epilogue, product, lambda name, spec: self._tensor(name, spec, shape, of_filter))
        checks.result_can_hold(epilogue, product)
        convolution = Convolution(
            a,
            b,
            epilogue,
            checks.precision(options.precision),
            role=role,
            windows=self.geometry.windows,
            flips=checks.flag("flip", options.flip) and math.prod(self.geometry.taps) > 1,
            border=self.geometry.border,
            conjugates_b=is_gradient and b.dtype.is_complex,
        )
        convolution = _without_idle_axes(convolution)
        request = checks.request(options.hint, options.tile, options.split_k)
        return Lowered(pointwise.as_product(convolution) or convolution, (result,), request)


_EPILOGUE = {"c": ArrayRole.BIAS, "out": ArrayRole.OUTPUT}
FORWARD_ARRAYS = {
    "x": ArrayRole.OPERAND,
    "w": ArrayRole.WEIGHT,
    "c": ArrayRole.BIAS,
    "bias": ArrayRole.BIAS,
} | _EPILOGUE
GRAD_INPUT_ARRAYS = {"w": ArrayRole.WEIGHT, "grad_out": ArrayRole.OPERAND} | _EPILOGUE
GRAD_WEIGHT_ARRAYS = {"x": ArrayRole.OPERAND, "grad_out": ArrayRole.OPERAND} | _EPILOGUE


def forward(specs: Sequence[Any], *, axes: int, function: UserFunction = NO_FUNCTION, **options: Any) -> Lowered:
    x, w = _given("x", specs[0]), _given("w", specs[1])
    call = _ConvChecks(dict(zip(FORWARD_ARRAYS, specs, strict=True)), Options(**options), "w", w.shape, axes, function)
    return call.lowered(Role.FORWARD, ("x", "w"), call.output_shape("x", x.shape), like="x", is_gradient=False)


def transposed(
    specs: Sequence[Any], *, axes: int, function: UserFunction = NO_FUNCTION, output_padding: Any, **options: Any
) -> Lowered:
    x, w = _given("x", specs[0]), _given("w", specs[1])
    call = _ConvChecks(dict(zip(FORWARD_ARRAYS, specs, strict=True)), Options(**options), "w", w.shape, axes, function)
    batch, sides = call.image("x", x.shape, call.outputs)
    shape = call.axes.theirs(
        (batch, *call.geometry.transposed_outputs(sides, output_padding), call.inputs), len(x.shape)
    )
    return call.lowered(Role.GRAD_INPUT, ("x", "w"), shape, like="x", is_gradient=False)


def grad_input(specs: Sequence[Any], *, x_shape: Any, **options: Any) -> Lowered:
    shape, w = conv_geometry.shape("x_shape", x_shape), _given("w", specs[0])
    call = _ConvChecks(dict(zip(GRAD_INPUT_ARRAYS, specs, strict=True)), Options(**options), "w", w.shape, None)
    call.check_gradient("x", shape)
    return call.lowered(Role.GRAD_INPUT, ("grad_out", "w"), shape, like="grad_out", is_gradient=True)


def grad_weight(specs: Sequence[Any], *, w_shape: Any, **options: Any) -> Lowered:
    shape, x = conv_geometry.shape("w_shape", w_shape), _given("x", specs[0])
    call = _ConvChecks(dict(zip(GRAD_WEIGHT_ARRAYS, specs, strict=True)), Options(**options), "w", shape, None)
    call.check_gradient("x", x.shape)
    return call.lowered(Role.GRAD_WEIGHT, ("grad_out", "x"), shape, like="x", is_gradient=True)
