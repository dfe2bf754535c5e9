"""The table of all benchmark suites. Each is either a list of shapes or a workload with its own module."""

import itertools
from collections.abc import Sequence

from .layer import Layer
from .shape import Shape
from .workload import Workload

_LAYER_WIDTHS = ((2304, 768), (768, 3072), (4096, 4096), (14336, 4096), (4096, 14336), (28672, 8192), (8192, 28672))
_WITHOUT_CUPY = "CuPy is the peer: pip install cupy-cuda13x"


def _resnet50(batch: int) -> list[Layer]:
    """The distinct convolutions of ResNet-50, with the stride in the 3 x 3 ones."""
    layers, side, inputs = [Layer.square(batch, 224, 3, 64, 7, 2)], 56, 64
    for width, stride in ((64, 1), (128, 2), (256, 2), (512, 2)):
        first_block = (inputs, width, 1, 1), (width, width, 3, stride), (inputs, 4 * width, 1, stride)
        layers += [Layer.square(batch, side, *sizes) for sizes in first_block]
        side, inputs = side // stride, 4 * width
        layers += [
            Layer.square(batch, side, *sizes) for sizes in ((width, inputs, 1), (inputs, width, 1), (width, width, 3))
        ]
    return list(dict.fromkeys(layers))


_MOBILENET = ((112, 32, 1), (112, 96, 2), (56, 144, 1), (28, 192, 1), (28, 192, 2), (14, 384, 1), (7, 960, 1))
"""Side, channels and stride of depthwise layers."""

SUITES: dict[str, Sequence[Shape | Layer] | Workload] = {
    "quick": [
        *(Shape(size, size, size) for size in (256, 1024, 4095, 4096, 8192)),
        Shape(16, 4096, 4096, b_layout="column"),
        Shape(1000, 3000, 520),
        Shape(200000, 64, 64),
        Shape(128, 128, 65536),
    ],
    "square": [Shape(size, size, size) for size in (128, 256, 512, 768, 1024, 1536, 2048, 3072, 4096, 6144, 8192)],
    "misaligned": [
        *(Shape(size, size, size) for size in (255, 1001, 2050, 4095)),
        Shape(1, 4095, 4095, b_layout="column"),
        Shape(16, 50257, 768),
        Shape(4096, 50257, 768, b_layout="column"),
        Shape(200000, 50, 50),
        Shape(50, 50, 1000003, a_layout="column"),
    ],
    "batched": [
        Shape(512, 512, 64, b_layout="column", batch=96),
        Shape(512, 64, 512, batch=96),
        Shape(2048, 2048, 128, b_layout="column", batch=32),
        Shape(64, 64, 64, batch=4096),
        Shape(256, 1024, 4096, batch=8),
    ],
    "transformer": [
        Shape(m, n, k, b_layout=layout)
        for (n, k), m, layout in itertools.product(_LAYER_WIDTHS, (1, 16, 128, 512, 2048, 8192), ("column", "row"))
    ],
    "resnet50": _resnet50(64),
    "depthwise": [
        *(Layer.square(64, side, width, width, 3, stride, groups=width) for side, width, stride in _MOBILENET),
        *(Layer.square(64, 56 >> level, 96 << level, 96 << level, 7, groups=96 << level) for level in range(4)),
    ],
    "unusual": [
        Layer(64, (224, 224), 3, 768, (16, 16), (16, 16)),
        Layer(64, (224, 224), 3, 96, (4, 4), (4, 4)),
        Layer(8, (512, 512), 1, 32, (5, 5), padding=(2, 2)),
        Layer(8, (64, 64), 256, 256, (3, 3), padding=(12, 12), dilation=(12, 12)),
        Layer(8, (1, 16000), 128, 128, (1, 3), padding=(0, 512), dilation=(1, 512)),
        Layer.square(8, 64, 320, 320, 3),
        Layer.square(32, 56, 50, 50, 3),
        Layer.square(32, 56, 32, 32, 3),
        Layer.square(32, 56, 128, 128, 3, groups=32),
        Layer.square(32, 14, 512, 512, 3, groups=32),
        Layer.square(32, 28, 256, 256, 3, groups=4),
    ],
    "host": Workload("host_suite", "host time of a warm call", ("float16",)),
    "sparse": Workload(
        "sparse_suite",
        "{voxels} voxels, 3x3x3",
        ("bfloat16", "float16", "float32"),
        ("--voxels", "--tune"),
        "no peer is installed for this dtype: spconv has float16 and float32, and spconv-triton also bfloat16",
    ),
    "sparse-scaling": Workload(
        "sparse_scaling_suite", "64 channels, 3x3x3", ("float16", "bfloat16", "float32"), ("--voxels",)
    ),
    "voxelize": Workload("voxelize_suite", "points on a surface"),
    "epilogues": Workload("epilogue_suite", "m x n x k, epilogue", ("bfloat16", "float16")),
    "dtypes": Workload("dtype_suite", "dtype, m x n x k"),
    "accuracy": Workload("accuracy_suite", "m x n x k, inputs, precision", ("float32",)),
    "data": Workload("data_suite", "kind of data", ("float64", "complex128", "float32")),
    "convolutions": Workload("conv_suite", f"layers, {Layer.heading}", options=("--shapes", "--tune")),
    "contractions": Workload("contraction_suite", "whole calls"),
    "reductions": Workload("reduction_suite", "whole calls"),
    "random": Workload("random_suite", "whole calls, the worst first", options=("--seed", "--problems")),
    "specialised-layers": Workload("specialised_layer_suite", "layers", ("bfloat16", "float16", "float32")),
    "random-layers": Workload("random_layer_suite", "layers, the worst first", options=("--seed", "--problems")),
    "filters": Workload("filter_suite", "whole calls", ("float32", "float64"), without_peers=_WITHOUT_CUPY),
    "indexed": Workload("indexed_suite", "gathers, groups and blocks"),
    "transfers": Workload("transfer_suite", "numpy to numpy", ("float32",), without_peers=_WITHOUT_CUPY),
    "numpy-scripts": Workload("numpy_suite", "whole scripts", without_peers=_WITHOUT_CUPY),
    "accelerate": Workload("accelerate_suite", "steps of unedited code"),
    "jax": Workload("jax_suite", "jitted training steps"),
    "cold": Workload("cold_suite", "in a new process"),
    "startup": Workload("startup_suite", "in a new process"),
    "scaling": Workload("scaling_suite", "host time at the usual size, and at ten times that", needs_gpu=False),
    "tiles": Workload(
        "tile_suite", "m x n x k", ("bfloat16",), ("--seed", "--problems", "--extra-tiles", "--misaligned")
    ),
    "random-tiles": Workload(
        "random_tile_suite", "dtype, m x n x k", options=("--seed", "--problems", "--extra-tiles")
    ),
}


def shapes_of(name: str) -> Sequence[Shape | Layer]:
    """The shapes that a suite lists. A workload lists none."""
    suite = SUITES[name]
    return () if isinstance(suite, Workload) else suite
