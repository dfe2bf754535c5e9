"""Stream-K cuts tiles between blocks, and gives the bits of uncut ones."""

import numpy as np
import pytest
from support.guarded import Guarded, poisoned
from support.libraries import LIBRARIES
from support.oracle import F64, assert_exact, integers, product

import cutlass_ops as co
from cutlass_ops import settings

TILES = pytest.mark.parametrize(
    "tile", ["64x64_streamk_portable", "128x64_streamk_portable", "128x128_streamk_portable"]
)


def drawn_sizes(count):
    """Batches from under one wave of tiles to several, with a k from under one step to many."""
    random = np.random.default_rng(0)
    lowest, highest = np.log([1, 500, 500, 5]), np.log([4, 2000, 2000, 700])
    return np.exp(random.uniform(lowest, highest, (count, 4))).astype(int).tolist()


def skip_unless_it_fits(tile):
    try:
        co.explain(co.gemm, *np.zeros((2, 64, 64)), tile=tile)
    except ValueError as error:
        if "shared memory" not in str(error):
            raise
        pytest.skip(str(error))


@pytest.mark.gpu
@TILES
def test_whole_numbers_are_exact_between_guard_bands(tile, device_library):
    skip_unless_it_fits(tile)
    random = np.random.default_rng(0)
    for batch, m, n, k in drawn_sizes(4):
        a, b, bias = (integers(random, shape, F64) for shape in ((batch, m, k), (k, n), n))
        out = poisoned(device_library, (batch, m, n), F64)
        co.gemm(
            Guarded(device_library, a).array,
            Guarded(device_library, b).array,
            bias=device_library.put(bias),
            out=out.array,
            tile=tile,
        )
        assert_exact(out.read(), product(a, b, bias=bias))


@pytest.mark.gpu
@TILES
def test_fractions_have_the_bits_of_the_plain_tile(tile):
    skip_unless_it_fits(tile)
    torch = LIBRARIES["torch"].loaded().module
    torch.manual_seed(0)
    for batch, m, n, k in drawn_sizes(30):
        a, b = (
            torch.randn(shape, dtype=torch.float64, device="cuda")
            for shape in ((batch, 2 * (m // 2), 2 * k), (batch, 2 * k, 2 * (n // 2)))
        )
        assert torch.equal(co.gemm(a, b, tile=tile), co.gemm(a, b, tile="64x64_portable", split_k=1))


@pytest.mark.gpu
@pytest.mark.parametrize(
    "tile", ["64x64_streamk_portable", pytest.param("64x64_streamk_tma_portable", marks=pytest.mark.hopper)]
)
def test_graphs_on_two_streams_never_take_an_earlier_run_s_sums(tile):
    torch = LIBRARIES["torch"].loaded().module
    ones, runs = torch.ones(900, 900, dtype=torch.float64, device="cuda"), []
    co.gemm(ones, ones.clone(), tile=tile)
    for _ in range(2):
        a, wrong = ones.clone(), torch.zeros((), dtype=torch.int64, device="cuda")
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            wrong += (co.gemm(a.add_(1), ones, tile=tile) != 900 * a).sum()
        runs.append((torch.cuda.Stream(), graph, a, wrong))
    torch.cuda.synchronize()
    for stream, graph, _, _ in runs * 50:
        with torch.cuda.stream(stream):
            graph.replay()
    torch.cuda.synchronize()
    assert [(a[0, 0].item(), wrong.item()) for _, _, a, wrong in runs] == [(51, 0)] * 2


@pytest.mark.parametrize(("side", "is_chosen"), [(1024, False), (1152, True), (1280, True), (1501, True)])
def test_it_is_chosen_where_a_last_wave_would_be_nearly_empty(side, is_chosen):
    assert ("streamk" in co.explain(co.gemm, *np.zeros((2, side, side)), arch="sm_90").tile) == is_chosen


@pytest.mark.parametrize(("family", "is_chosen"), [("portable", True), ("auto", False)])
def test_it_is_chosen_at_1536_unless_a_tma_tile_fills_whole_waves(family, is_chosen, monkeypatch):
    monkeypatch.setenv(settings.FAMILY, family)
    assert ("streamk" in co.explain(co.gemm, *np.zeros((2, 1536, 1536)), arch="sm_90").tile) == is_chosen


def test_a_pinned_split_takes_its_place():
    explanation = co.explain(co.gemm, *np.zeros((2, 900, 900)), tile="64x64_streamk_portable", split_k=3, arch="sm_90")
    assert (explanation.tile, explanation.split_k) == ("64x64_portable", 3)


def test_other_dtypes_are_refused():
    with pytest.raises(ValueError, match="stream-K serves only products of float64 matrices"):
        co.explain(co.gemm, *np.zeros((2, 900, 900), np.float16), tile="64x64_streamk_portable", arch="sm_90")
