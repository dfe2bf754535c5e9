"""Random chains of numpy operations, views and writes, run side by side on numpy arrays and on DeviceArrays."""

import copy
import pickle

import numpy as np

import cutlass_ops as co

SIDE = 6


def _assign(x, key, value):
    x[key] = value


def _add_in_place(x, y):
    x += y
    return x


def _add_to_an_element(x, i):
    before = element = x[i[0], i[1]]
    element += 1
    x[i[0], i[1]] += 2
    return x * 0 + before - element


def _overlapping(x):
    x[1:] += x[:-1]
    x[:, :-1] = x[:, 1:]


# Each takes two square arrays and some host indices, which may repeat. Most return a square array of whole numbers.
STEPS = {
    "arithmetic": lambda x, y, i: 2 * x - y + np.float32(1) - i,
    "host first": lambda x, y, i: i[:, None] * x,
    "division": lambda x, y, i: x // 2 + x % 3 + np.floor(y / 4),
    "ufuncs": lambda x, y, i: np.maximum(abs(x), np.negative(y)) + np.sqrt(x * x),
    "comparison": lambda x, y, i: np.where((x > y) | (x == 1), x, -y) + (x != y),
    "reductions": lambda x, y, i: x - x.sum(0) + y.max(axis=1, keepdims=True) - np.min(x) + np.add.reduce(y, 1),
    "argmax": lambda x, y, i: x[np.argmax(y[0])] + y[x.argmin(axis=1)],
    "scans": lambda x, y, i: np.cumsum(x, axis=1) + np.sort(y, axis=0),
    "products": lambda x, y, i: x @ y - np.dot(y, x) + x.dot(i) + np.inner(x, y) + np.vdot(x, y),
    "gram": lambda x, y, i: x.T @ x + i @ y,
    "einsum": lambda x, y, i: np.einsum("ij,kj->ki", x, y) + np.tensordot(x, y, 1) + np.einsum("ii", x),
    "cov": lambda x, y, i: np.round(30 * np.cov(x, rowvar=False) + 30 * np.cov(x[0], y[0])[0, 1]),
    "linalg": lambda x, y, i: np.linalg.solve(2 * np.eye(SIDE), 2 * x) + np.linalg.norm(y, 1),
    "fft": lambda x, y, i: np.round(np.fft.ifft2(np.fft.fft2(x)).real),
    "astype": lambda x, y, i: x.astype(("float32", "float64", "int64")[i[0] % 3]),
    "joins": lambda x, y, i: np.concatenate([x[:2], y[2:]]) + np.stack([x, y]).sum(0) + np.zeros_like(x),
    "transpose": lambda x, y, i: x.T,
    "reversal": lambda x, y, i: x[::-1, None][:, 0, ::-1],
    "other views": lambda x, y, i: np.swapaxes(np.expand_dims(x, 0), 1, 2).squeeze(0).real,
    "reshape": lambda x, y, i: x.reshape(4, -1).reshape(SIDE, SIDE) + y.ravel()[:SIDE] + np.diag(x),
    "fancy": lambda x, y, i: x[i] + y[:, list(i)] + x[i[:, None], i] + np.take(y, i, axis=0),
    "mask": lambda x, y, i: x + x[y > 0].sum(),
    "copies": lambda x, y, i: copy.deepcopy(x) + pickle.loads(pickle.dumps(y)) + x.copy(),
    "scalars": lambda x, y, i: x + float(y[1, 1]) + int(x[0, 0]) + y[2, 3].item() + sum(x[0]) + (3 in x),
    "write a slice": lambda x, y, i: _assign(x, np.s_[i[0], ::2], 7),
    "write a list": lambda x, y, i: _assign(x, np.s_[:2, 0], [1, 2]),
    "write repeated rows": lambda x, y, i: _assign(x, i, y.copy()),
    "write repeated elements": lambda x, y, i: _assign(x, (i, i[::-1]), y[0] + 0),
    "write distinct elements": lambda x, y, i: _assign(x, (np.arange(SIDE), i), y[0] + 0),
    "write by a broadcast index": lambda x, y, i: _assign(x, (np.arange(SIDE)[:, None], i), y + 0),
    "write a mask": lambda x, y, i: _assign(x, y < 0, -1),
    "in place": lambda x, y, i: _add_in_place(x, y.astype(x.dtype, copy=False)),
    "an element in place": lambda x, y, i: _add_to_an_element(x, i),
    "overlap": lambda x, y, i: _overlapping(x),
    "out": lambda x, y, i: np.multiply(y, 2, out=x, casting="unsafe"),
    "at": lambda x, y, i: np.add.at(x, i, 1),
    "mutators": lambda x, y, i: np.fill_diagonal(x, 2) or y[0].fill(1) or x[1].sort(),
    "host out": lambda x, y, i: x + np.add(x, 1, out=np.zeros(x.shape)) + _add_in_place(np.ones(x.shape), y),
}


def assert_same(ours, expected, history):
    assert isinstance(ours, co.DeviceArray), history
    assert (ours.shape, ours.dtype) == (expected.shape, expected.dtype), history
    np.testing.assert_allclose(np.asarray(ours), expected, rtol=1e-6, err_msg=str(history))


def run_chain(seed, length=25):
    """After each step, every array made so far must agree, which shows a view that is a copy or the reverse."""
    random, history = np.random.default_rng(seed), []
    hosts = [random.integers(-3, 4, (SIDE, SIDE)).astype(dtype) for dtype in ("float32", "float64", "int64")]
    pairs = [(co.to_device(host), host) for host in hosts]
    for name in (list(STEPS)[seed % len(STEPS)], *random.choice(list(STEPS), length)):
        (x, host_x), (y, host_y) = (pairs[place] for place in random.integers(len(pairs), size=2))
        indices = random.integers(-SIDE, SIDE, SIDE)
        history.append(f"{name} of {x.dtype}, {y.dtype}")
        if (expected := STEPS[name](host_x, host_y, indices)) is None:
            assert STEPS[name](x, y, indices) is None
        else:
            pairs.append((STEPS[name](x, y, indices), expected))
        for ours, host in pairs:
            assert_same(ours, host, history)
        pairs = pairs[:3] + [pair for pair in pairs[3:][-4:] if abs(pair[1]).max() < 100]
        for ours, host in pairs:
            if abs(host).max() >= 100:  # so that all values stay exact
                ours %= 4
                host %= 4
