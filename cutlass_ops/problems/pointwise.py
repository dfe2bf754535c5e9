"""Recognises the convolutions that are ordinary matrix products."""

from dataclasses import replace

from . import batching
from .arrays import Operand
from .convolution import FIRST_SPATIAL, Convolution, Role, Window, as_rows_of_pixels, as_rows_of_taps, spatial
from .jobs import Problem

_FEWEST_PIXELS = 192
"""Images smaller than this leave tiles part empty, unless a tile can span several."""
_MOST_PIXELS = 1 << 30


def _by_image(image: Operand) -> Operand:
    return image.merged(FIRST_SPATIAL, -2)


def as_product(convolution: Convolution) -> Problem | None:
    """None if it is not one, or is faster as a convolution."""
    a, b, epilogue, role = convolution.a, convolution.b, convolution.epilogue, convolution.role
    is_pointwise = max(spatial(convolution.weights)) == 1 and set(convolution.windows) == {Window()}
    same_pixels = spatial(a) == spatial(b if role is Role.GRAD_WEIGHT else epilogue.out)
    if (
        not (is_pointwise and same_pixels)
        or convolution.conjugates_b
        or convolution.has_thin_groups
        or 0 in convolution.sizes
    ):
        return None
    if role is Role.GRAD_WEIGHT:
        problem = Problem(
            as_rows_of_pixels(a).transposed, as_rows_of_pixels(b), epilogue.map(as_rows_of_taps), convolution.precision
        )
    else:
        weights = _by_image(b).swapped(1, 2)
        weights = replace(weights, shape=(*a.shape[:2], *weights.shape[2:]))
        problem = Problem(
            _by_image(a),
            weights.transposed if role is Role.FORWARD else weights,
            epilogue.map(_by_image),
            convolution.precision,
        )
    if any(part.folds for part in (*problem.inputs, problem.out)) or problem.sizes.k > _MOST_PIXELS:
        return None
    problem = batching.simplify(problem)
    return problem if problem.sizes.batch == convolution.groups or problem.sizes.m >= _FEWEST_PIXELS else None
