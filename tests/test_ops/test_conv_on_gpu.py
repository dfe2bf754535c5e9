"""What only a GPU can show of the convolutions: huge tensors, streams, graphs and tuning."""

from dataclasses import replace

import numpy as np
import pytest
from support.conv_cases import Case
from support.libraries import LIBRARIES
from support.oracle import C64, F32, assert_exact

import cutlass_ops as co
from cutlass_ops.tuning import profiler

pytestmark = pytest.mark.gpu

STRIDED = Case((40, 50), (3, 3), 64, 128, 4, stride=2, padding=1)


@pytest.mark.parametrize(("channels", "groups", "memory"), [(64, 1, "last"), (64, 64, "last"), (16, 1, "first")])
def test_tensors_past_2_to_the_31_elements(channels, groups, memory):
    torch = LIBRARIES["torch"].loaded().module
    options = {"dtype": torch.bfloat16, "device": "cuda"}
    order = torch.channels_last if memory == "last" else torch.contiguous_format
    x = torch.empty(2**15 // channels + 3, channels, 256, 256, memory_format=order, **options).zero_()
    x[-1], w = (
        torch.randint(-1, 2, x.shape[1:], **options),
        torch.randint(-1, 2, (channels, channels // groups, 3, 3), **options),
    )
    assert x.numel() > 2**31
    last, filters = x[-1:].cpu().double(), w.cpu().double()
    y = co.conv2d(x, w, padding=1, groups=groups)
    assert torch.equal(y[-1:].cpu(), torch.nn.functional.conv2d(last, filters, padding=1, groups=groups).bfloat16())
    assert not y[-2].any()
    del y
    grad_x = co.conv_grad_input(x.shape, w, x, padding=1, groups=groups)
    assert torch.equal(
        grad_x[-1:].cpu(), torch.nn.grad.conv2d_input(last.shape, filters, last, 1, 1, 1, groups).bfloat16()
    )
    del grad_x
    grad_w = co.conv_grad_weight(x, w.shape, x, padding=1, groups=groups, out_dtype="float32")
    assert torch.equal(grad_w.cpu().double(), torch.nn.grad.conv2d_weight(last, w.shape, last, 1, 1, 1, groups))
    del x
    torch.cuda.empty_cache()


@pytest.mark.parametrize("case", [STRIDED, replace(STRIDED, taps=(1, 1), padding=0), replace(STRIDED, memory="first")])
def test_phases_that_run_side_by_side_keep_their_place_in_a_chain(device_library, case):
    """Each call reads what the one before wrote, and overwrites what the one before that read."""
    _, (shape, w, y), keywords, _, expected = case.call("grad_input", device_library)
    total = device_library.put(np.zeros(shape, F32))
    copy = device_library.put(np.eye(case.outputs, dtype=case.dtype)[..., None, None])
    buffer = co.conv2d(y, copy)
    with device_library.capture() as replay:
        for turn in range(20):
            co.conv2d(y, copy, alpha=turn % 2 * 3 - 1, out=buffer)
            co.conv_grad_input(shape, w, buffer, **keywords, c=total, out=total)
    replay()
    assert_exact(device_library.get(total), 10 * expected)


@pytest.mark.parametrize(
    ("case", "role"),
    [
        *((replace(STRIDED, flip=True), role) for role in ("forward", "grad_input", "grad_weight")),
        (replace(STRIDED, inputs=1, outputs=1, groups=32, epilogue=("bias", "c")), "forward"),
        (replace(STRIDED, inputs=5, groups=2, dtype=C64), "grad_weight"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_tuning_checks_its_winner_and_is_remembered(case, role, monkeypatch):
    monkeypatch.setattr(profiler, "FAVOURITES", 2)
    library = LIBRARIES["cupy"].loaded()
    op, arguments, keywords, _, expected = case.call(role, library)
    with co.autotune():
        assert_exact(library.get(op(*arguments, **keywords)), expected)
    assert co.explain(op, *arguments, **keywords).chosen_by == "measurement"
