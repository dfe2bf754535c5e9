"""Dask's arrays, which have no memory to describe: their integration builds a graph of calls."""

from typing import Any

from .base import DeviceBuffer, Frontend


class DaskFrontend(Frontend):
    integration = "dask"

    def describe(self, array: Any, name: str, writable: bool) -> DeviceBuffer:
        raise TypeError(f"{name} is a Dask array, which only gemm and the convolutions take; pass {name}.compute()")


frontend = DaskFrontend()
