"""The launch that decides which regions of a product go to the native kernel. See guard.cuh."""

import math
import sys
from ctypes import c_int, c_void_p
from typing import NamedTuple

from ...problems.arrays import Operand
from ...runtime.arguments import Address, Struct, pack
from ...runtime.launch import Launch
from ..common.primitives import Strided, strided
from ..gate import Gate, GateType
from ..program import Program
from .common import REGION, Facts, GateParams, kernel
from .moduli import Moduli


class GuardParams(Struct):
    cpp_name = "cutlass_ops::residues::GuardParams"
    _fields_ = (("sums", Strided), ("of_lines", c_void_p), ("of_positions", c_void_p), ("least_shifts", c_int))


class Guard(NamedTuple):
    """The scratch memory that a guard leaves for the launches after it."""

    of_lines: Facts
    of_positions: Facts
    failures: Address
    gate: Gate

    @classmethod
    def reserve(cls, program: Program, lines: int, positions: int, share: float) -> "Guard":
        """If more than this share of the regions fail, all go to the native kernel."""
        facts, failures = [Facts.reserve(program, own) for own in (lines, positions)], program.reserve_address(4)
        down, across = (own.lines // REGION for own in facts)
        params = pack(
            GateParams,
            failures=failures,
            has_failed=program.reserve_address(down * across),
            regions_across=across,
            most_failures=int(share * down * across),
        )
        return cls(facts[0], facts[1], failures, Gate(GateType("residues::Gate"), params))

    def add(self, program: Program, sums: Operand, moduli: Moduli) -> None:
        params = pack(
            GuardParams,
            sums=strided(sums),
            of_lines=self.of_lines.address(),
            of_positions=self.of_positions.address(),
            least_shifts=math.ceil(math.log2(moduli.product)) - sys.float_info.max_exp,
        )
        own = kernel("guard_residues", "guard", f"guard<{moduli.parts}>", ("GuardParams", "Gate"), 2, program.gpu)
        blocks = sums.lines * sums.positions // REGION**2
        program.launches.append(Launch(own, blocks, (params, self.gate.argument), bytes_moved=sums.distinct_bytes))
