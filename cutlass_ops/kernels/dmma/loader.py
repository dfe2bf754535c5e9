"""How an operand reaches the DMMA kernel: through the Hopper family's TMA loader."""

from dataclasses import dataclass

from ...problems.arrays import Operand
from ...problems.dtypes import float64
from ..sm90.loaders import Access, Loader


def suits_tma(a: Operand, b: Operand) -> bool:
    return a.dtype is b.dtype and a.dtype.real is float64 and not (Access.of(a).obstacle or Access.of(b).obstacle)


@dataclass(frozen=True)
class TmaLoader(Loader):
    is_conjugated: bool = False

    @classmethod
    def of(cls, operand: Operand, extent: int) -> "TmaLoader":
        access, is_conjugated = Access.of(operand), operand.is_conjugated
        return cls(operand.dtype, extent, access, is_b=False, sharers=1, is_bf16x3=False, is_conjugated=is_conjugated)

    @property
    def label(self) -> str:
        return "conj_" * self.is_conjugated + self.access.label
