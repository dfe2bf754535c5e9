"""The search for two outputs that share an element."""

import itertools

import numpy as np
import pytest

from cutlass_ops.dispatch.overlaps import Footprints
from cutlass_ops.frontends.base import address_and_spec


def sharing(views):
    addresses, specs = zip(*map(address_and_spec, views), strict=True)
    return Footprints(specs, range(len(views)), {}).outputs_sharing_memory(addresses)


CUTS = {
    "columns": lambda x: np.split(x, 100, axis=1),
    "reversed columns": lambda x: np.split(x[::-1, ::-1], 100, axis=1),
    "interleaved rows": lambda x: [x[i::100] for i in range(100)],
    "interleaved columns": lambda x: [x[:, i::100] for i in range(100)],
    "tiles": lambda x: [tile for band in np.split(x, 2) for tile in np.split(band, 50, axis=1)],
    "staggered columns": lambda x: [x[100 - i :, 2 * i : 2 * i + 2] for i in range(100)],
}


@pytest.mark.parametrize("cut", CUTS.values(), ids=CUTS)
def test_views_of_one_buffer_are_not_compared_in_all_pairs(monkeypatch, cut):
    views, compared, shares_memory = cut(np.empty((200, 200), np.float16)), [], np.shares_memory
    monkeypatch.setattr(np, "shares_memory", lambda *pair: compared.append(1) or shares_memory(*pair))
    assert sharing(views) is None
    assert len(compared) < 2 * len(views)
    assert sharing([*views, views[37][-1:, -1:]]) == (37, 100)


def test_random_views_get_numpys_answer():
    random, buffer, verdicts = np.random.default_rng(0), np.empty(3600, np.float32), []

    def some(length):
        start, step = random.integers(length), random.choice([1, 1, 2, 7, -1, -3])
        return slice(start, None, step), slice(random.integers(1, 7))

    def view():
        width, shift = random.choice([60, 60, 60, 59, 30]), random.choice([0, 17])
        matrix = buffer[shift:][: 58 * width].reshape(58, width)
        return matrix[(cuts := [*zip(some(58), some(width), strict=True)])[0]][cuts[1]]

    for _ in range(300):
        views = [view() for _ in range(12)]
        pairs = [(i, j) for i, j in itertools.combinations(range(12), 2) if np.shares_memory(views[i], views[j])]
        assert sharing(views) in (pairs or [None])
        verdicts.append(bool(pairs))
    assert 30 < sum(verdicts) < 270
