"""The C++ type and the packed parameters of an epilogue. See epilogue.cuh."""

from ctypes import c_double, c_float, c_int, c_int64, c_void_p
from dataclasses import dataclass
from typing import Any

from ...problems import dtypes
from ...problems.arrays import Operand
from ...problems.dtypes import DType
from ...problems.epilogue import ALPHA, BETA, TERMS, Epilogue, Scalars
from ...problems.symbolic import gcd
from ...runtime.arguments import Address, Argument, Scalar, Struct, joined, pack
from ..common.primitives import Folds, Strided, folding, is_vectorised, pack_folds, strided
from ..gather.indices import Indices, pack_picks
from ..reduction.partials import PartialsType, pack_partials
from .function import FunctionType, with_function
from .repeats import Claims

_WIDEST = 8


class EpilogueParams(Struct):
    cpp_name = "cutlass_ops::EpilogueParams"
    _fields_ = (
        ("out", Strided),
        ("c", Strided),
        ("bias", Strided),
        ("split_stride", c_int64),
        ("alpha", c_float),
        ("beta", c_float),
        ("lines", c_int),
        ("positions", c_int),
        ("scale_a", Strided),
        ("scale_b", Strided),
        ("wide_alpha", c_double * 2),
        ("wide_beta", c_double * 2),
        ("out_folds", Folds),
        ("c_folds", Folds),
        ("picks", Indices),
        ("claims", Claims),
        ("totals", c_void_p),
        ("slot_stride", c_int64),
    )


def in_memory_order(epilogue: Epilogue) -> Epilogue:
    return epilogue.transposed if epilogue.out.is_column_major else epilogue


def is_fusable(epilogue: Epilogue, accumulator_type: DType) -> bool:
    """Whether a GEMM kernel can apply an epilogue. It has registers only for values as wide as its accumulators."""
    value = dtypes.epilogue_type(accumulator_type, epilogue.out.dtype)
    if value.is_integer:
        return not epilogue.terms and epilogue.out.dtype is accumulator_type
    narrow = all(term.is_vector or term.dtype.size <= value.size for term in epilogue.inputs)
    return narrow and value.size == accumulator_type.size and value.is_complex == accumulator_type.is_complex


def has_folds(epilogue: Epilogue) -> bool:
    return any(own and own.folds for own in (epilogue.out, epilogue.c, *epilogue.arguments))


def _term_type(term: Operand | None, width: int) -> str:
    if term is None:
        return "Absent"
    return f"Term<{term.dtype.cpp}, {str(is_vectorised(term, width)).lower()}>"


@dataclass(frozen=True)
class EpilogueType:
    """The compile-time description of an epilogue."""

    output: DType
    value: DType
    width: int
    function: FunctionType
    terms: tuple[str, ...]
    foldings: tuple[str, ...]
    """The C++ folding types of out and c, if either has folds."""
    scatters: bool
    adds: bool
    partials: PartialsType | None

    @classmethod
    def of(cls, epilogue: Epilogue, accumulator_type: DType, widest: int = _WIDEST) -> "EpilogueType":
        """The compile-time description of an epilogue that is given in memory order."""
        out, c = epilogue.out, epilogue.c or epilogue.out
        runs = (own.run_length for own in (c, *epilogue.arguments))
        width = 1 if epilogue.partials else gcd(widest, out.vector_bytes // out.dtype.size, *runs)
        terms = tuple(_term_type(epilogue.terms.get(name), width) for name in TERMS)
        foldings = (folding(out), folding(c)) if has_folds(epilogue) else ()
        value = dtypes.epilogue_type(accumulator_type, out.dtype)
        function = FunctionType.of(epilogue.function, value, epilogue.arguments, width)
        partials = epilogue.partials and PartialsType.of(epilogue.partials, value)
        return cls(out.dtype, value, width, function, terms, foldings, bool(out.picks), epilogue.adds, partials)

    @property
    def cpp(self) -> str:
        types = self.output.cpp, self.value.cpp, str(self.width), self.function.cpp, *self.terms
        delivery = f"Delivery<{self.scatters:d}, {self.adds:d}>"
        return f"Epilogue<{', '.join((*types, delivery, *self.foldings))}>"

    @property
    def params_cpp(self) -> str:
        return "reduction::FusedParams<Finish::Params>" if self.partials else "Finish::Params"

    @property
    def label(self) -> str:
        if self.partials:
            return self.partials.label
        words = [f"{self.output}x{self.width}" + "_folded" * bool(self.foldings)]
        words += ["scattered"] * self.scatters + ["added"] * self.adds
        words += [name for name, term in zip(TERMS, self.terms, strict=True) if term != "Absent"]
        return "_".join([*words, self.function.expression.name] if self.function.expression else words)


def pack_epilogue(part: Epilogue, accumulator_type: DType, split_stride: int = 0, splits: int = 1) -> Argument:
    fields: dict[str, Any] = {name: strided(term) for name, term in part.terms.items()}
    value = dtypes.epilogue_type(accumulator_type, part.out.dtype)
    wide = value is not dtypes.float32
    for name, slot in {"alpha": ALPHA, **({"beta": BETA} if part.c else {})}.items():
        one = (1.0, 0.0) if wide else 1.0
        fields["wide_" * wide + name] = one if part.scalars is Scalars.ONES else Scalar(slot, wide)
    if part.repeats:
        claims, totals, slot_stride = part.repeats
        fields.update(claims=claims, totals=Address(totals.slot, totals.offset), slot_stride=slot_stride)
    out = part.out
    fields.update(
        picks=pack_picks(out), out_folds=pack_folds(out.folds), c_folds=pack_folds(part.c.folds if part.c else ())
    )
    params = pack(
        EpilogueParams,
        out=pack(Strided) if part.partials else strided(out, (splits - 1) * split_stride),
        split_stride=split_stride,
        lines=out.lines,
        positions=out.positions,
        **fields,
    )
    params = with_function(params, part.function, value, part.arguments)
    return joined([params, pack_partials(part.partials)]) if part.partials else params


def bytes_moved(part: Epilogue) -> int:
    written = part.partials.outputs if part.partials else [part.out] * (1 + part.adds)
    return sum(operand.distinct_bytes for operand in (*written, *part.inputs))
