"""A call of new sizes is bound from a template, and launches just what planning it afresh would."""

import numpy as np
import pytest
import torch
from support.fake_libraries import ndarray
from support.launches import launches_of
from support.oracle import BF16, F16, F32

import cutlass_ops as co
from cutlass_ops import settings
from cutlass_ops.dispatch import dispatcher, execution, new_sizes
from cutlass_ops.planning.planners import planner_for
from cutlass_ops.runtime.device import current_device
from cutlass_ops.tuning import store
from cutlass_ops.tuning.choice import Choice
from cutlass_ops.tuning.records import Record, gpu_key


def new(*shape, dtype=F16):
    return ndarray(shape, dtype)


CALLS = {
    "linear": lambda n: co.gemm(new(1, n, 1024), new(2048, 1024).T, bias=new(2048), activation="gelu"),
    "on tensors": lambda n: co.gemm(torch.empty(n, 256, dtype=torch.bfloat16), torch.empty(256, 96).bfloat16()),
    "function": lambda n: co.gemm(
        new(n, 64), new(64, 72), epilogue=lambda acc, x: 2 * acc - x, epilogue_args=[new(n, 1)]
    ),
    "reduced": lambda n: co.gemm(new(n, 64), new(64, 600), reduce="argmax", axis=-2),
    "neighbours": lambda n: co.gemm(new(n, 64), new(64, 20_000), reduce=co.TopK(5)),
    "into out": lambda n: co.gemm(new(n, 64), new(64, 72), c=new(n, 72), out=new(n, 72)),
    "weight gradient": lambda n: co.gemm(new(4 * n, 128).T, new(4 * n, 64), hint=co.Hint.BACKWARD_WEIGHT),
    "attention scores": lambda n: co.gemm(new(3, n, 64, dtype=BF16), new(3, n, 64, dtype=BF16).swapaxes(1, 2)),
    "misaligned": lambda n: co.gemm(new(2 * n + 1, 2 * n + 1), new(2 * n + 1, 40)),
    "float32": lambda n: co.gemm(new(n, 1024, dtype=F32), new(1024, 1024, dtype=F32)),
    "complex": lambda n: co.gemm(new(n, 48, dtype=np.complex128), new(48, 40, dtype=np.complex128)),
    "a few columns": lambda n: co.gemm(new(64 * n, 16, dtype=F32), new(16, 2, dtype=F32)),
    "dot product": lambda n: co.gemm(new(512 * n), new(512 * n)),
    "tiny matrices": lambda n: co.gemm(new(n, 3, 3), new(n, 3, 3)),
    "int32": lambda n: co.gemm(new(n, 64, dtype=np.int32), new(64, 40, dtype=np.int32)),
    "einsum": lambda n: co.einsum("bqhd,ehd->bqe", new(2, n, 8, 64), new(256, 8, 64)),
    "pinned": lambda n: co.gemm(new(64, n), new(n, 64), tile="64x64_k2", split_k=6),
    "conv1d": lambda n: co.conv1d(new(2, n, 64), new(96, 5, 64), stride=2, padding=2, layout="NWC"),
    "conv1d, channels first": lambda n: co.conv1d(new(2, 24, n), new(96, 24, 3)),
    "conv2d": lambda n: co.conv2d(new(n // 4, 6, 6, 64), new(64, 3, 3, 64), padding=1, layout="NHWC"),
    "gather": lambda n: co.gather_gemm(new(900, 64), new(64, 64), a_rows=new(n, dtype=np.int32), check_indices=False),
    "groups": lambda n: co.grouped_gemm(new(n, 64), new(4, 64, 64), offsets=new(4, dtype=np.int32)),
}
PLANNED_EACH_TIME = {
    "depthwise": lambda n: co.conv1d(new(2, n, 64), new(64, 5, 1), groups=64, layout="NWC"),
    "permuted": lambda n: co.einsum("ikac,kbcj->ijab", new(n, 8, 12, 16), new(8, 12, 16, 12)),
    "transposed": lambda n: co.conv_transpose1d(new(2, 64, n), new(64, 64, 4), stride=2),
}


@pytest.fixture
def full_calls(monkeypatch):
    made, execute = [], execution.execute
    monkeypatch.setattr(execution, "execute", lambda *arguments: made.append(1) or execute(*arguments))
    return made


def when_cold(call, sizes):
    return [settings.expire_decisions() or launches_of(lambda n=n: call(n)) for n in sizes]


@pytest.mark.parametrize("name", CALLS | PLANNED_EACH_TIME)
def test_new_sizes_launch_what_they_would_when_cold(name, full_calls):
    call, random = (CALLS | PLANNED_EACH_TIME)[name], np.random.default_rng(0)
    sizes = random.permutation(np.r_[57:68, 250:262, 1089:1160]).tolist()
    warm = [launches_of(lambda n=n: call(n)) for n in sizes]
    assert name in PLANNED_EACH_TIME or len(full_calls) < 0.75 * len(sizes)
    assert warm == when_cold(call, sizes)


def test_a_bucket_is_planned_twice_at_most_and_fixed_sizes_make_no_template(full_calls, monkeypatch):
    templates, template = [], new_sizes.Template
    monkeypatch.setattr(new_sizes, "Template", lambda *arguments: templates.append(1) or template(*arguments))
    for n in (300, 600, 2049, 300):
        CALLS["linear"](n)
    assert not templates
    for n in range(2050, 2113):
        CALLS["linear"](n)
    assert (len(full_calls), len(templates)) == (4, 1)


@pytest.mark.parametrize("first", [2049, 2060])
def test_a_size_that_was_tuned_keeps_its_own_tile_inside_a_bucket(first):
    def call(n):
        return co.gemm(new(n, 512), new(512, 512))

    gpu, tiles = current_device().gpu, {2060: "64x16", 2112: "128x128"}
    for n, tile in tiles.items():
        lowered = dispatcher.intercept(co.gemm, new(n, 512), new(512, 512)).lower()
        planner = planner_for(lowered.problem, gpu)
        store.save(Record(gpu_key(gpu), planner.kind, planner.sizes, ((Choice(tile, 1), 1.0),)))
    for n in (first, *range(2050, 2070)):
        assert f"_{tiles.get(n, tiles[2112])}_" in launches_of(lambda n=n: call(n))[0][0]


def test_bad_sizes_are_refused_beside_good_ones():
    for n in range(2049, 2054):
        co.gemm(new(64, n), new(n, 64), out=new(64, 64))
    with pytest.raises(ValueError, match="inner sizes must be equal"):
        co.gemm(new(64, 2057), new(2059, 64), out=new(64, 64))
