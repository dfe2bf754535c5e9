"""The primitive that stands for a call in a jaxpr, and its lowering to launches on XLA's buffers and stream."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.experimental.buffer_callback import buffer_callback
from jax.extend.core import Primitive
from jax.interpreters import mlir

from ...dispatch import backend, device_reference, dispatcher
from ...dispatch.call import Call
from ...dispatch.op import Op
from ...frontends.jax import check_dtype
from ...planning.plan import make_plan
from ...problems import dtypes
from ...problems.arrays import ArraySpec, dense_strides
from ...runtime import device as devices
from ...runtime import streams
from ...runtime.jit import compile_queue
from ...runtime.launch import Launcher


@dataclass(frozen=True)
class TracedCall:
    """A call without its arrays."""

    op: Op
    names: tuple[str, ...]
    """Of its arrays."""
    options: tuple[tuple[str, type, Any], ...]
    """Its keywords, each with its type, since that of a number can decide the result's."""

    @property
    def keywords(self) -> dict[str, Any]:
        return {name: value for name, _, value in self.options}

    def on(self, arrays: Sequence[Any], **more: Any) -> Any:
        return self.op.function(**dict(zip(self.names, arrays, strict=True)), **self.keywords, **more)

    def on_specs(self, arrays: Sequence[Any], **more: ArraySpec) -> Call:
        specs = dict(zip(self.names, map(_spec, arrays), strict=True))
        return dispatcher.intercept(self.op.function, **specs, **self.keywords, **more)

    def __repr__(self) -> str:
        return self.op.function.__name__


def _spec(array: Any) -> ArraySpec:
    """XLA's buffers are in C order."""
    shape, size = tuple(array.shape), array.dtype.itemsize
    return ArraySpec(shape, dense_strides(shape, size), dtypes.name_of(array.dtype), size)


def _result_type(*arrays: Any, call: TracedCall) -> Any:
    (result,) = (on_specs := call.on_specs(arrays)).lower(on_specs.arrays).results
    check_dtype(dtype := dtypes.numpy_dtype(result.dtype))
    return jax.core.ShapedArray(result.shape, dtype)


def _on_host(*arrays: Any, call: TracedCall) -> Any:
    def compute(_context: Any, out: Any, *buffers: Any) -> None:
        call.on(list(map(np.asarray, buffers)), out=np.asarray(out))

    result = _result_type(*arrays, call=call)
    return buffer_callback(compute, jax.ShapeDtypeStruct(result.shape, result.dtype))(*arrays)


def _on_gpu(*arrays: Any, call: TracedCall) -> Any:
    """Scratch memory is a second result, which XLA allocates. The compiles start now, and a first run awaits them."""
    result = _result_type(*arrays, call=call)
    whole = call.on_specs(arrays, out=_spec(result))
    lowered, slots = whole.lower(whole.arrays), [*map(call.op.arrays.index, (*call.names, "out")), -1]
    plan = make_plan(lowered.problem, devices.current_device().gpu, lowered.request)
    sources = compile_queue.missing(launch.kernel.source for launch in plan.launches)
    compile_queue.submit(sources, compile_queue.Priority.EXPECTED)
    launcher_on = functools.cache(lambda ordinal: Launcher(plan.launches, devices.device(ordinal)))

    def launch(context: Any, results: Sequence[Any], *buffers: Any) -> None:
        addresses, stream = [0] * (len(call.op.arrays) + 1), streams.canonical(context.stream)
        for slot, buffer in zip(slots, (*buffers, *results), strict=True):
            addresses[slot] = buffer.__cuda_array_interface__["data"][0]
        ordinal = devices.ordinal_of_pointer(addresses[-1]) or 0
        if not backend.uses_reference():
            launcher_on(ordinal).launch(addresses, whole.scalars, stream)
            return
        with devices.device(ordinal).active():
            device_reference.run_reference(lowered.problem, addresses, whole.scalars, stream)

    shapes = (result.shape, result.dtype), ((max(1, plan.scratch_bytes),), np.uint8)
    return buffer_callback(launch, [jax.ShapeDtypeStruct(*own) for own in shapes])(*arrays)[0]


def _lowering(function: Callable[..., Any]) -> Callable[..., Any]:
    def lower(context: Any, *values: Any, call: TracedCall) -> Any:
        axes = context.module_context.axis_context
        if (count := axes.mesh.size if hasattr(axes, "mesh") else axes.num_devices) > 1:
            raise ValueError(
                f"{call} is in a program for {count} devices, and XLA would gather its sharded operands; "
                "call it in a program for one device"
            )
        return mlir.lower_fun(functools.partial(function, call=call), multiple_results=False)(context, *values)

    return lower


primitive = Primitive("cutlass_ops")
primitive.def_impl(lambda *arrays, call: call.on(arrays))
primitive.def_abstract_eval(_result_type)
mlir.register_lowering(primitive, _lowering(_on_host), platform="cpu")
mlir.register_lowering(primitive, _lowering(_on_gpu), platform="cuda")
