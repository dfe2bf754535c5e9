"""float64 and complex128 by residues on a family's int8 tensor cores, with the native kernel standing by."""

import contextlib
import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ..kernels.architectures import architecture_of
from ..kernels.arithmetic import Arithmetic
from ..kernels.common.primitives import ceil_div, round_up
from ..kernels.family import KernelFamily, Target
from ..kernels.gate import Condition, Gate
from ..kernels.program import Program
from ..kernels.residues import operands, rebuild
from ..kernels.residues.common import REGION, moduli_for
from ..kernels.residues.guard import Guard
from ..kernels.sm80.family import PortableFamily
from ..kernels.transform.reduce import LARGEST_WORKSPACE
from ..kernels.transform.repack import reserve_copy
from ..problems.arrays import SCRATCH_SLOT, Operand
from ..problems.dtypes import float64, int8, int32, int64
from ..problems.epilogue import Epilogue, Scalars
from ..problems.gpu import Gpu
from ..problems.jobs import Problem, Sizes
from ..tuning.choice import Choice
from . import panels
from .bf16x3_family import FamilyType

TILE = "residues"
LONGEST_K = 120_000
"""Its sums leave int32 the room that their reduction needs."""
_INT8_TILES = "128x256_m2_across", "128x128_portable", "64x64_portable"
"""The first that a family has. Its products are exact and have many tiles, so one kernel serves all sizes."""
_STANDBY_TILES = "128x64_portable", "64x64_convert"
"""For real and for complex numbers. Their sides divide a region's, and the GPU hands them out as SMs come free."""
_TILES_FOR_ALL = "128x128_streamk_tma_portable", "128x64_streamk_tma_convert"
"""Quicker ones, where they can run. Their order is fixed, so they serve only if all regions fall back."""
_INT8 = Arithmetic(int8, int8)
_MOST_MATRICES, _PANEL_ROWS = 64, 2048
_SHORTEST_SIDE_PER_RATE = 8
_LAUNCH_MICROSECONDS, _BANDWIDTH, _BYTES_PER_SM_CYCLE = 2.5, 0.75, 16
_SLACK_BYTES = 16 << 20
_SHORTFALLS = 1.04, 1.25
"""For real and for complex numbers: what an H200 takes beyond the predicted time, relative to the native kernel."""


def may_gain_from_residues(problem: Problem, gpu: Gpu) -> bool:
    """The faster a GPU's float64 is, the larger a product must be for the planes' traffic to pay."""
    a, b = problem.a, problem.b
    if a.dtype.real is not float64 or a.dtype is not b.dtype or problem.precision != "full":
        return False
    if problem.updates or a.picks or b.picks or problem.epilogue.partials:
        return False
    (batch, *sides), shortest = problem.sizes, _SHORTEST_SIDE_PER_RATE * architecture_of(gpu).float64_rate
    is_large = all(side >= max(REGION, shortest) for side in sides)
    return is_large and batch <= _MOST_MATRICES and sides[-1] <= LONGEST_K


def _evenly(extent: int, most: int) -> int:
    """The side of panels of whole regions, as few as will do."""
    return round_up(ceil_div(extent, ceil_div(extent, max(REGION, most // REGION * REGION))), REGION)


class ResidueFamily:
    """Its one choice takes all of K. Matrices of a batch are computed one after the other."""

    suffix, kind = "", TILE
    general_tiles: Sequence[str] = (TILE,)

    def __init__(self, problem: Problem, family: FamilyType, gpu: Gpu) -> None:
        self._problem = problem.transposed if problem.out.is_column_major else problem
        self._family, self._gpu, self._dtype = family, gpu, problem.a.dtype
        self._moduli = moduli_for(self._dtype)

    def _panel(self, m: int, n: int, k: int, in_use: int = 0) -> tuple[int, int]:
        """The sides of panels whose planes fit in scratch memory. The rows are split again for each column of them."""
        room = (panels.LARGEST_COPIES + LARGEST_WORKSPACE - _SLACK_BYTES - in_use) // self._moduli.planes
        m, n, k = round_up(m, REGION), round_up(n, REGION), round_up(k, operands.CHUNK)
        rows = _evenly(m, m if (m + n) * k + m * n <= room else min(_PANEL_ROWS, room // (3 * k)))
        return rows, _evenly(n, (room - rows * k) // (k + rows))

    def _of_planes(self, a: Operand, b: Operand, epilogue: Epilogue) -> tuple[KernelFamily, Choice]:
        family = self._family(Problem(a, b.transposed, epilogue), _INT8, self._gpu)
        for tile in _INT8_TILES:
            with contextlib.suppress(ValueError):
                return family, family.checked(Choice(tile, 1))
        raise AssertionError("every GPU has room for the smallest tile")

    def _standby(self, part: Problem) -> tuple[KernelFamily, Choice]:
        is_complex = self._dtype.is_complex
        family = PortableFamily(part, Arithmetic(self._dtype, self._dtype, converts=is_complex), self._gpu)
        return family, Choice(_STANDBY_TILES[is_complex], 1)

    def _microseconds(self, m: int, n: int, k: int) -> float:
        """Of one matrix whose regions all pass."""
        program, gpu, size, parts = Program(self._gpu), self._gpu, self._dtype.size, self._moduli.parts
        planes, (rows, columns) = self._moduli.planes, self._panel(m, n, k)
        across, count = ceil_div(n, columns), ceil_div(m, rows) * ceil_div(n, columns)
        a, b, out = (
            reserve_copy(program, "", int8, (1, planes, *own)) for own in ((rows, k), (columns, k), (rows, columns))
        )
        family, choice = self._of_planes(a, b, Epilogue(out, scalars=Scalars.ONES))
        products = count * family.estimate([choice], Sizes(planes + parts, rows, columns, k))[0]
        bandwidth = _BANDWIDTH * gpu.bytes_per_second
        measuring_bandwidth = min(bandwidth, (m + n) / operands.LINES_PER_BLOCK * _BYTES_PER_SM_CYCLE * gpu.clock_hz)
        moved = (m * across + n) * k * (size + planes) + m * n * (planes + size + 4 * parts)
        seconds = moved / bandwidth + (m + n) * k * (2 * size + parts) / measuring_bandwidth
        # Where float64 is slow, the conversions and multiply-adds around the products set the pace.
        instructions = parts * (16 * (m * across + n) * k + 5 * len(self._moduli.values) * m * n)
        seconds = max(seconds, instructions / (architecture_of(gpu).float64_rate * gpu.sm_count * gpu.clock_hz))
        launches = _LAUNCH_MICROSECONDS * (4 + 2 * count + across)
        return _SHORTFALLS[self._dtype.is_complex] * (products + 1e6 * seconds + launches)

    def ranked(self, sizes: Sizes, tile: str | None, split_k: int | None) -> Iterator[tuple[Choice, float]]:
        if tile or split_k in (None, 1):
            yield (choice := Choice(TILE, 1)), self.estimate([choice], sizes)[0]

    def checked(self, choice: Choice) -> Choice:
        return Choice(TILE, 1)

    def variants(self, choice: Choice) -> list[Choice]:
        return []

    def estimate(self, choices: Sequence[Choice], sizes: Sizes) -> np.ndarray:
        return np.full(len(choices), sizes.batch * self._microseconds(*sizes[1:]))

    def workspace_splits(self, choice: Choice) -> int:
        return 1

    def add_most_copies(self, program: Program) -> None:
        """Those of the guard. The residues come after them, in panels that fit."""
        self._add_guard(program, next(self._matrices(self._problem)))

    @staticmethod
    def _matrices(problem: Problem) -> Iterator[Problem]:
        for outer, inner in np.ndindex(problem.out.shape[:2]):
            yield problem.map(operator.methodcaller("cut", 0, outer, 1)).map(operator.methodcaller("cut", 1, inner, 1))

    def _add_product(
        self, program: Program, a: Operand, b: Operand, epilogue: Epilogue, gate: Gate | None = None
    ) -> None:
        family, choice = self._of_planes(a, b, epilogue)
        family.add(program, choice, Target(epilogue, gate=gate))

    def _add_guard(self, program: Program, part: Problem) -> Guard:
        sizes, (standby, choice) = part.sizes, self._standby(part)
        saved = 1 - self._microseconds(*sizes[1:]) / standby.estimate([choice], sizes)[0]
        guard = Guard.reserve(program, sizes.m, sizes.n, min(max(saved, 1 / 4), 1 - 1e-9))
        with program.scratch_scope():
            a = operands.magnitudes(program, part.a, guard.of_lines, guard.failures)
            with program.independent():
                b = operands.magnitudes(program, part.b.transposed, guard.of_positions, guard.failures)
            sums = reserve_copy(program, "workspace", int32, (*a.shape[:-1], b.lines))
            self._add_product(program, a, b, Epilogue(sums, scalars=Scalars.ONES))
            guard.add(program, sums, self._moduli)
        return guard

    def _add_panels(self, program: Program, part: Problem, guard: Guard) -> None:
        (_, m, n, k), planes, gate = part.sizes, self._moduli.planes, guard.gate
        table = program.reserve_address(planes * int64.size)
        reducers = Operand("moduli", SCRATCH_SLOT, int64, (1, planes, 1, 1), (0, int64.size, 0, 0), offset=table.offset)
        rows, columns = self._panel(m, n, k, program.bytes_in_use)
        for column in range(0, n, columns):
            with program.scratch_scope():
                source = part.b.transposed.cut(-2, column, columns)
                b = operands.residues(program, source, guard.of_positions.address(column), table, gate)
                for row in range(0, m, rows):
                    with program.scratch_scope():
                        with program.independent(row == 0):
                            a = operands.residues(
                                program, part.a.cut(-2, row, rows), guard.of_lines.address(row), table, gate
                            )
                        out = reserve_copy(program, "workspace", int8, (*a.shape[:-1], b.lines))
                        self._add_product(program, a, b, rebuild.reducing(out, reducers), gate)
                        rebuild.add_rebuild(program, out, (row, column), guard, self._dtype, part.epilogue)

    def _add_standbys(self, program: Program, part: Problem, gate: Gate) -> None:
        family, choice = self._standby(part)
        choices = {Condition.FALLBACKS: choice}
        with contextlib.suppress(ValueError):
            for_all = family.checked(Choice(_TILES_FOR_ALL[self._dtype.is_complex], 1))
            choices = {Condition.SOME_FALLBACKS: choice, Condition.CLOSED: for_all}
        for condition, own in choices.items():
            family.add(program, own, Target(part.epilogue, gate=gate.for_standby(condition)))

    def add(self, program: Program, choice: Choice, target: Target) -> None:
        for part in self._matrices(replace(self._problem, epilogue=target.epilogue)):
            with program.scratch_scope():
                guard = self._add_guard(program, part)
                self._add_panels(program, part, guard)
                self._add_standbys(program, part, guard.gate)
