"""Plans a convolution as products whose loaders read patches."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ...convolution import Convolution
from ...problem import Gpu, Sizes
from ...tuning.choice import Choice
from ..methods import Methods
from ..program import Program
from .preparation import description
from .products import products


class ImplicitGemmPlanner:
    """Its choices and sizes are those of the first product, with the phases that run beside it as a batch."""

    def __init__(self, convolution: Convolution, gpu: Gpu) -> None:
        self._convolution, self._gpu = convolution, gpu
        first = next(products(Program(gpu), convolution))
        depths = [phase.sizes.k for phase in convolution.phases()]
        like_the_first = round(sum(depths) / depths[0])
        self._methods = Methods(first.map(lambda part: replace(part, shape=(like_the_first, *part.shape[1:]))), gpu)
        self.kind, self.sizes = f"{description(convolution)} {self._methods.kind}", self._methods.sizes

    def ranked(self, tile: str | None = None, split_k: int | None = None) -> Iterator[tuple[Choice, float]]:
        return self._methods.ranked(tile, split_k)

    def checked(self, choice: Choice) -> Choice:
        return self._methods.checked(choice)

    def variants(self, choice: Choice) -> list[Choice]:
        return self._methods.variants(choice)

    def estimate(self, choices: Sequence[Choice], sizes: Sizes) -> np.ndarray:
        return self._methods.estimate(choices, sizes)

    def build(self, choice: Choice) -> Program:
        program = Program(self._gpu)
        for product in products(program, self._convolution):
            Methods(product, self._gpu).add(program, choice)
        return program
