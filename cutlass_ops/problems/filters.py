"""The convolutions of one channel that SciPy's filters lower to."""

from dataclasses import dataclass

from .arrays import Generated
from .convolution import Convolution

CONSTANT_SLOT = 0
"""The slot of the number that a constant border holds, among the call's scalars."""


@dataclass(frozen=True, kw_only=True)
class GaussianTaps(Generated):
    """The taps that a correlation needs to smooth by a Gaussian, and then to differentiate `order` times."""

    sigma: float
    order: int


@dataclass(frozen=True, kw_only=True)
class Filter(Convolution):
    """A forward convolution of one channel, whose groups share their taps. Either operand may be conjugated."""

    skips_zeros: bool = False
    """Whether a tap of zero reads nothing, so that a NaN under it does no harm."""
    upsampling: int = 1
    """How far apart the pixels are put along the last spatial axis, with zeros between them."""
