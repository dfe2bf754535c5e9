"""Three plain numpy scripts. Each takes the module that it calls `np`, and the function that places its arrays."""

from collections.abc import Callable
from typing import Any

import numpy

Script = Callable[[Any, Callable[[Any], Any]], Callable[[], Any]]
"""Places its inputs, and returns the job, which returns a numpy array."""


def _normal(seed: int, *shape: int) -> numpy.ndarray:
    return numpy.random.default_rng(seed).standard_normal(shape, numpy.float32)


def _on_host(array: Any) -> numpy.ndarray:
    return array.get() if hasattr(array, "get") else numpy.asarray(array)


def network(np: Any, put: Callable[[Any], Any], rows: int = 4096, width: int = 1024) -> Callable[[], Any]:
    """Ten steps of gradient descent on a classifier with two hidden layers. It returns the losses."""
    data, sides = _normal(0, rows, width), (width, 2 * width, 2 * width, 16)
    x, labels, each = put(data), put(data[:, :16].argmax(axis=1)), put(numpy.arange(rows))
    first = [put(_normal(i + 1, *sides[i : i + 2]) / sides[i] ** 0.5) for i in range(3)]

    def job() -> Any:
        weights, losses = [own.copy() for own in first], []
        for _ in range(10):
            inputs = [x]
            for weight in weights[:-1]:
                inputs.append(np.tanh(inputs[-1] @ weight))
            logits = inputs[-1] @ weights[-1]
            change = np.exp(logits - logits.max(axis=1, keepdims=True))
            change /= change.sum(axis=1, keepdims=True)
            losses.append(-np.log(change[each, labels]).mean())
            change[each, labels] -= 1
            for layer in (2, 1, 0):
                gradient = inputs[layer].T @ change
                if layer:
                    change = (change @ weights[layer].T) * (1 - inputs[layer] ** 2)
                weights[layer] -= 0.5 / rows * gradient
        return _on_host(np.stack(losses))

    return job


def randomised_svd(np: Any, put: Callable[[Any], Any], rows: int = 40_000, width: int = 8192) -> Callable[[], Any]:
    """The 64 largest singular values, from 256 random directions and three power iterations."""
    a, start = put(_normal(0, rows, width) / numpy.arange(1, width + 1, dtype="f4") ** 0.5), put(_normal(1, width, 256))

    def job() -> Any:
        directions = start
        for _ in range(3):
            directions = np.linalg.qr(a.T @ (a @ directions))[0]
        sketch = a @ directions
        return _on_host(np.sqrt(np.linalg.eigvalsh(sketch.T @ sketch)[::-1][:64]))

    return job


def k_means(np: Any, put: Callable[[Any], Any], rows: int = 200_000, width: int = 256) -> Callable[[], Any]:
    """Ten of Lloyd's steps with 512 centres, which it returns."""
    x = put(_normal(0, rows, width) + 2 * _normal(1, 512, width)[numpy.arange(rows) % 512])

    def job() -> Any:
        centres = x[:512].copy()
        for _ in range(10):
            labels = np.argmax(x @ centres.T - 0.5 * (centres**2).sum(axis=1), axis=1)
            totals = np.zeros_like(centres)
            np.add.at(totals, labels, x)
            centres = totals / np.bincount(labels, minlength=512).astype(np.float32)[:, None]
        return _on_host(centres)

    return job


SCRIPTS: dict[str, Script] = {"a small network": network, "a randomised SVD": randomised_svd, "k-means": k_means}
