"""A bank of Gabor filters on one CuPy stream, and Richardson-Lucy deconvolution on another. It needs a GPU."""

import sys
from pathlib import Path
from types import ModuleType
from typing import Any

import cupy as cp
import cupyx.scipy.ndimage
import numpy as np
from matplotlib.figure import Figure
from timing import compare, parser

import cutlass_ops as co

RADIUS, ANGLES, WAVELENGTHS, STEPS = 7, 8, (4, 6, 9, 13), 30


def filter_bank(ndimage: ModuleType, image: cp.ndarray, filters: cp.ndarray) -> cp.ndarray:
    result = cp.empty((len(filters), *image.shape), image.dtype)
    for plane, weights in zip(result, filters, strict=True):
        ndimage.convolve(image, weights, plane)
    return result


def scene(side: int) -> np.ndarray:
    """Rings that grow finer outwards, cut by spokes."""
    y, x = np.mgrid[-1 : 1 : side * 1j, -1 : 1 : side * 1j]
    rings, spokes = np.sin(side / 8 * (x**2 + y**2)) > 0, np.sin(12 * np.arctan2(y, x)) > 0
    return 0.1 + 0.9 * (rings ^ spokes) * (np.hypot(x, y) < 0.9)


def gabor_filters() -> np.ndarray:
    y, x = np.mgrid[-RADIUS : RADIUS + 1, -RADIUS : RADIUS + 1]
    across = [x * np.cos(angle) + y * np.sin(angle) for angle in np.linspace(0, np.pi, ANGLES, endpoint=False)]
    waves = [np.sin(2 * np.pi * distance / length) for distance in across for length in WAVELENGTHS]
    return np.stack(waves) * np.exp(-(x**2 + y**2) / 18)


def smear() -> np.ndarray:
    y, x = np.mgrid[-RADIUS : RADIUS + 1, -RADIUS : RADIUS + 1]
    weights = np.exp(-((x + y) ** 2) / 30 - (x - y) ** 2 / 8)
    return weights / weights.sum()


def deconvolved(ndimage: ModuleType, blurred: cp.ndarray, blur: cp.ndarray) -> cp.ndarray:
    estimate = blurred.copy()
    for _ in range(STEPS):
        estimate *= ndimage.correlate(blurred / ndimage.convolve(estimate, blur), blur)
    return estimate


def save(path: Path, pictures: dict[str, Any]) -> None:
    figure = Figure(figsize=(4 * len(pictures), 4.3), layout="constrained")
    for axes, (title, picture) in zip(figure.subplots(1, len(pictures)), pictures.items(), strict=True):
        axes.imshow(cp.asnumpy(picture[: len(picture) // 2, : len(picture) // 2]), cmap="gray")
        axes.set(title=title, xticks=[], yticks=[])
    figure.savefig(path)
    print(f"saved {path}")


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--picture", type=Path, default=Path("filter_bank.png"))
    options = arguments.parse_args()
    try:
        cp.cuda.runtime.getDeviceCount()
    except cp.cuda.runtime.CUDARuntimeError as error:
        sys.exit(f"This example needs a GPU, and CuPy finds none: {error}")
    sharp, bank, blur = (
        cp.asarray(x, cp.float32) for x in (scene(256 if options.small else 2048), gabor_filters(), smear())
    )
    blurred = co.ndimage.convolve(sharp, blur)
    first, second = cp.cuda.Stream(), cp.cuda.Stream()

    def pipeline(ndimage: ModuleType) -> tuple[cp.ndarray, cp.ndarray]:
        with first:
            responses = filter_bank(ndimage, blurred, bank)
        with second:
            restored = deconvolved(ndimage, blurred, blur)
        first.synchronize()
        second.synchronize()
        return responses, restored

    ours, theirs = pipeline(co.ndimage), pipeline(cupyx.scipy.ndimage)
    apart = max(float(abs(own - other).max() / abs(other).max()) for own, other in zip(ours, theirs, strict=True))
    print(f"the two ways differ by {apart:.1e} of the largest value")
    candidates = {
        "cutlass_ops": lambda: pipeline(co.ndimage),
        "cupyx.scipy.ndimage": lambda: pipeline(cupyx.scipy.ndimage),
    }
    compare("filter bank and deconvolution", candidates, rounds=5)
    save(options.picture, {"blurred": blurred, "deconvolved": ours[1], "strongest filter": abs(ours[0]).max(axis=0)})
    sys.exit(not apart < 1e-3)


if __name__ == "__main__":
    main()
