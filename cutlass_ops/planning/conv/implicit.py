"""Plans a convolution as implicit GEMMs, whose loaders do the im2col."""

from dataclasses import replace

from ...kernels.program import Program
from ...problems.convolution import Convolution
from ...problems.gpu import Gpu
from ...tuning.choice import Choice
from ..families import Families, ProductPlanner
from ..planner import copy_microseconds
from .preparation import description
from .products import products


class ImplicitGemmPlanner(ProductPlanner):
    """Plans an implicit GEMM. Choices and sizes are the first product's, with the phases beside it as a batch."""

    def __init__(self, convolution: Convolution, gpu: Gpu) -> None:
        self._convolution, self._gpu = convolution, gpu
        first = next(products(rehearsal := Program(gpu), convolution))
        self._copies = rehearsal.launches
        depths = [phase.sizes.k for phase in convolution.phases()]
        like_the_first = round(sum(depths) / depths[0])
        batch = first.map(lambda part: replace(part, shape=(like_the_first, *part.shape[1:])))
        super().__init__(Families(batch, gpu), f"{description(convolution)} ")

    @property
    def copy_microseconds(self) -> float:
        """Of the copies before the first product, which its model leaves out."""
        return copy_microseconds(len(self._copies), sum(launch.bytes_moved for launch in self._copies), self._gpu)

    def build(self, choice: Choice) -> Program:
        self.add(program := Program(self._gpu), choice)
        return program

    def add(self, program: Program, choice: Choice) -> None:
        self._add_products(program, products(program, self._convolution), choice)
