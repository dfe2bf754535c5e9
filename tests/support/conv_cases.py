"""One convolution on small integers between guard bands, in any role, checked against the oracle."""

from dataclasses import dataclass, field, replace

import numpy as np

import cutlass_ops as co
from cutlass_ops.dispatch import dispatcher
from cutlass_ops.ops.conv_geometry import LAYOUTS
from cutlass_ops.planning.conv.rivals import method_of
from cutlass_ops.planning.planners import planner_for
from cutlass_ops.problems.gpu import H100

from . import conv_oracle
from .guarded import BAND, Guarded, poisoned
from .libraries import LIBRARIES
from .oracle import ACTIVATIONS, BF16, C64, C128, E4M3, F16, F32, F64, I8, assert_exact, integers, wide

ROLES = ("forward", "transposed", "grad_input", "grad_weight")


def _per_axis(value, axes):
    return tuple(value) if isinstance(value, tuple) else (value,) * axes


@dataclass(frozen=True)
class Case:
    """Channel counts are per group. `memory` is "last" or "first", and `gaps` pads every axis in memory."""

    sides: tuple
    taps: tuple
    inputs: int = 64
    outputs: int = 64
    batch: int = 2
    groups: int = 1
    stride: object = 1
    padding: object = 0
    dilation: object = 1
    dtype: object = F16
    flip: bool = False
    memory: str = "last"
    gaps: int = 0
    band: int = BAND
    named_last: bool = False
    epilogue: tuple = ()
    keywords: dict = field(default_factory=dict)
    padding_mode: str = "zeros"

    @property
    def geometry(self):
        stride, padding, dilation = (_per_axis(v, len(self.sides)) for v in (self.stride, self.padding, self.dilation))
        pairs = tuple(_per_axis(sides, 2) for sides in padding)
        geometry = {"stride": stride, "padding": pairs, "dilation": dilation, "groups": self.groups, "flip": self.flip}
        return geometry | {"padding_mode": self.padding_mode} if self.padding_mode != "zeros" else geometry

    @property
    def shapes(self):
        """Of x, w and y, channels first."""
        stride, padding, dilation, *_ = self.geometry.values()
        outputs = conv_oracle.output_sides(self.sides, self.taps, stride, padding, dilation)
        c, k = self.groups * self.inputs, self.groups * self.outputs
        return (self.batch, c, *self.sides), (k, self.inputs, *self.taps), (self.batch, k, *outputs)

    def _named(self, shape):
        return (shape[0], *shape[2:], shape[1]) if self.named_last else shape

    def _as_named(self, values):
        return np.moveaxis(values, 1, -1) if self.named_last else values

    def _layout(self):
        rank = len(self.sides) + 2
        channel = rank - 1 if self.named_last else 1
        others = [axis for axis in range(1, rank) if axis != channel]
        order = [0, *others, channel] if self.memory == "last" else [0, channel, *others]
        return {"order": order, "align": 1, "pad": self.gaps, "band": self.band}

    def _output_padding(self):
        (_, _, *sides), _, (_, _, *outputs) = self.shapes
        stride, padding, dilation, *_ = self.geometry.values()
        axes = zip(sides, outputs, self.taps, stride, padding, dilation, strict=True)
        return tuple(n + sum(p) - (o - 1) * s - (t - 1) * d - 1 for n, o, t, s, p, d in axes)

    def call(self, role, library, seed=0):
        """The op, its arguments and keywords, the guarded arrays, and what the oracle expects."""
        random, axes, geometry = np.random.default_rng(seed), len(self.sides), self.geometry
        x, w, y = (integers(random, shape, self.dtype) for shape in self.shapes)
        op, arguments, oracle = {
            "forward": (getattr(co, f"conv{axes}d"), (x, w), lambda: conv_oracle.forward(x, w, **geometry)),
            "transposed": (
                getattr(co, f"conv_transpose{axes}d"),
                (y, w),
                lambda: conv_oracle.transposed(x.shape, w, y, **geometry),
            ),
            "grad_input": (
                co.conv_grad_input,
                (x.shape, w, y),
                lambda: conv_oracle.grad_input(x.shape, w, y, **geometry),
            ),
            "grad_weight": (
                co.conv_grad_weight,
                (x, w.shape, y),
                lambda: conv_oracle.grad_weight(x, w.shape, y, **geometry),
            ),
        }[role]
        expected, guarded = oracle(), []

        def put(values):
            guarded.append(Guarded(library, self._as_named(values), **self._layout()))
            return guarded[-1].array

        arguments = [self._named(given) if isinstance(given, tuple) else put(given) for given in arguments]
        keywords = {**geometry, "layout": LAYOUTS[axes][self.named_last], **self.keywords}
        if role == "transposed":
            keywords["output_padding"] = self._output_padding()
        if "c" in self.epilogue:
            c = integers(random, expected.shape, self.dtype)
            expected = 2 * expected - 3 * wide(c)
            keywords.update(c=put(c), alpha=2, beta=-3)
        if "bias" in self.epilogue and role in ("forward", "transposed"):
            bias = integers(random, expected.shape[1], F32)
            expected, keywords["bias"] = expected + bias.reshape(-1, *[1] * axes), library.put(bias)
        if "relu" in self.epilogue and not np.iscomplexobj(expected):
            expected, keywords["activation"] = ACTIVATIONS["relu"](expected), "relu"
        return op, arguments, keywords, guarded, self._as_named(expected)

    def pinned_to(self, method, role):
        """This case on the best tile of a method, such as "direct"."""
        op, arguments, keywords, *_ = self.call(role, LIBRARIES["numpy"])
        ranked = planner_for(dispatcher.intercept(op, *arguments, **keywords).lower().problem, H100).ranked()
        tile = next(choice.tile for choice, _ in ranked if method_of(choice.tile) == method)
        return replace(self, keywords=self.keywords | {"tile": tile})

    def run_and_check(self, role, library):
        op, arguments, keywords, guarded, expected = self.call(role, library)
        result = op(*arguments, **keywords)
        assert library.owns(result)
        actual = library.get(result)
        assert_exact(actual, expected)
        out = poisoned(library, actual.shape, actual.dtype, **self._layout())
        op(*arguments, **keywords, out=out.array)
        assert_exact(out.read(), expected)
        for array in guarded:
            array.assert_unchanged()


def random_case(seed):
    """With another size, stride, padding and dilation on each axis."""
    random = np.random.default_rng(seed)

    def pick(*options):
        return options[random.integers(len(options))]

    axes = pick(1, 2, 2, 2, 3)
    taps, stride, dilation = (tuple(int(n) for n in random.integers(1, top, axes)) for top in (5, 4, 4))
    padding = tuple(tuple(int(n) for n in random.integers(0, 4, 2)) for _ in range(axes))
    spare = random.integers(0, (150, 17, 7)[axes - 1], axes).tolist()
    sides = tuple(
        max(1, (t - 1) * d + 1 - sum(p)) + n for t, d, p, n in zip(taps, dilation, padding, spare, strict=True)
    )
    inputs, outputs, groups = pick(
        *[(pick(64, 128, 56, 96), pick(64, 72, 128), 1)] * 3,
        *[(pick(1, 3, 4, 6, 8, 20, 32, 37), pick(3, 9, 16, 70), 1)] * 2,
        (pick(4, 5, 8, 64), pick(3, 8, 32), pick(2, 3)),
        (1, 1, pick(1, 6, 16, 40)),
        (pick(1, 2), pick(2, 3), pick(1, 5)),
    )
    return Case(
        sides,
        taps,
        inputs,
        outputs,
        pick(1, 2, 3),
        groups,
        stride,
        padding,
        dilation,
        dtype=pick(F16, F16, BF16, BF16, BF16, F32, F32, F64, C64, C128, E4M3, I8),
        flip=pick(False, False, True),
        memory=pick("last", "last", "first"),
        gaps=pick(0, 0, 0, 8, 1),
        named_last=pick(False, True),
        epilogue=pick((), (), ("bias", "relu"), ("c", "bias")),
        keywords={"precision": pick("full", "full", "fma", "tf32"), "split_k": pick(None, None, None, 3)},
    )
