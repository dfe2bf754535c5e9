"""The moduli, and the constants with which kernels reduce by them and rebuild from them.

Kernels never divide. They form x / p modulo 1 as a 32-bit fraction, and round p times that: see `residue` in
ufuncs.cuh.
"""

import functools
import math
from dataclasses import dataclass

LIMB_BITS, WIDE_LIMB_BITS, LIMBS = 21, 42, 3
"""Of an operand's integer, and of a weight."""
_ONE = 1 << 32


def _centred(number: int, modulus: int) -> int:
    return (number + modulus // 2) % modulus - modulus // 2


def wide_limbs(number: int) -> list[int]:
    """Signed digits, the lowest first."""
    limbs = []
    for _ in range(LIMBS - 1):
        limbs.append(_centred(number, 1 << WIDE_LIMB_BITS))
        number = (number - limbs[-1]) >> WIDE_LIMB_BITS
    return [*limbs, number]


@dataclass(frozen=True)
class Moduli:
    """A plane is an operand's residues by one modulus. A complex operand has two: re + i im, and re - i im."""

    values: tuple[int, ...]
    parts: int

    @property
    def planes(self) -> int:
        return len(self.values) * self.parts

    @functools.cached_property
    def product(self) -> int:
        return math.prod(self.values)

    @property
    def largest_norm(self) -> float:
        """Of a scaled line. A dot product then stays clear of half the moduli's product, even after rounding."""
        return math.sqrt(self.product / 2) * (1 - 2**-20)

    def units(self, modulus: int) -> tuple[int, ...]:
        """What 1 is under a modulus, and for complex numbers what i is."""
        return (1,) if self.parts == 1 else (1, next(root for root in range(modulus) if (root**2 + 1) % modulus == 0))

    def fractions(self, modulus: int) -> list[int]:
        """For each part and each of its limbs, the fraction that one of that limb adds."""
        residues = (unit * 2 ** (LIMB_BITS * limb) % modulus for unit in self.units(modulus) for limb in range(LIMBS))
        return [(own * _ONE + modulus // 2) // modulus for own in residues]

    @staticmethod
    def multiplier(modulus: int) -> int:
        """A fraction so near to a multiple of 1 / modulus that it serves any int32, as in Montgomery's reduction."""
        return pow(modulus, -1, _ONE) if modulus % 2 else _ONE // modulus

    def weight(self, modulus: int, part: int) -> int:
        """What a product's residue adds to a part of the result. Complex residues count by sums and differences."""
        others, factor = self.product // modulus, self.multiplier(modulus) * modulus // _ONE
        inverse = pow(others * factor * self.parts * self.units(modulus)[part], -1, modulus)
        return _centred(others * inverse, self.product)


REAL = Moduli((256, 255, 253, 251, 247, 241, 239, 233, 229, 227, 223, 217, 211, 199, 197, 193), 1)
COMPLEX = Moduli((241, 233, 229, 221, 205, 197, 193, 181, 173, 157, 149, 137, 113, 109, 101, 97, 89), 2)
"""-1 has a square root under each of these."""
MOST = len(COMPLEX.values)
