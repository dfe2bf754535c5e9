"""The `specialised-layers` suite: layers with long strides, few channels or thin groups, beside cuDNN."""

from collections.abc import Iterator
from dataclasses import replace

from .conv_benchmark import measured
from .layer import MEMORY_ORDERS, Layer
from .measurements import Measurement
from .workload import WorkloadInputs


def _line(batch: int, length: int, inputs: int, outputs: int, taps: int, stride: int = 1, groups: int = 1) -> Layer:
    return Layer(batch, (length,), inputs, outputs, (taps,), (stride,), ((taps - stride) // 2,), (1,), groups)


_LAST, _FIRST = MEMORY_ORDERS
_TRANSPOSED, _FORWARD, _TRAINED = ("grad_input",), ("forward",), ("forward", "grad_input", "grad_weight")
_SPECIALISED = (
    # Vocoders: an inverse STFT, two layers that upsample, and the last one.
    (_line(8, 102400, 1, 1026, 1024, 256), _FIRST, _TRANSPOSED),
    (_line(16, 2048, 256, 512, 16, 8), _FIRST, _TRANSPOSED),
    (_line(16, 16384, 128, 256, 16, 8), _FIRST, _TRANSPOSED),
    (_line(16, 65536, 32, 1, 7), _FIRST, _TRAINED),
    # Super-resolution: the first layer, and two kinds of last one.
    (Layer.square(16, 128, 3, 64, 3), _LAST, _FORWARD),
    (Layer.square(4, 512, 64, 3, 3), _LAST, _TRAINED),
    (Layer.square(16, 384, 1, 56, 9, 3), _FIRST, _TRANSPOSED),
    # Segmentation: two heads, and upsampling by 8.
    (Layer.square(8, 256, 64, 1, 3), _LAST, _FORWARD),
    (Layer.square(8, 128, 256, 21, 1), _LAST, _FORWARD),
    (Layer.square(8, 512, 21, 21, 16, 8), _LAST, _TRANSPOSED),
    # Patch embeddings.
    *(
        (Layer(64, (224, 224), 3, width, (side, side), (side, side)), memory, _FORWARD)
        for width, side in ((768, 16), (96, 4))
        for memory in MEMORY_ORDERS
    ),
    # RegNet's groups, and the Conformer's depthwise filters.
    (Layer.square(64, 56, 48, 48, 3, groups=6), _LAST, _TRAINED),
    (Layer.square(64, 14, 336, 336, 3, groups=14), _LAST, _TRAINED),
    (_line(32, 1000, 512, 512, 31, groups=512), _FIRST, _TRAINED),
    (_line(32, 1000, 512, 512, 31, groups=512), _LAST, _FORWARD),
)

LAYERS = [replace(layer, which_pass=which, memory=memory) for layer, memory, passes in _SPECIALISED for which in passes]


def measure(inputs: WorkloadInputs) -> Iterator[Measurement]:
    return (measured(layer, inputs.dtype) for layer in LAYERS)
