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
from ...runtime import memory, streams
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


def _results(arrays: Sequence[Any], call: TracedCall) -> list[Any]:
    specs = (on_specs := call.on_specs(arrays)).lower(on_specs.arrays).results
    for spec in specs:
        check_dtype(dtypes.numpy_dtype(spec.dtype))
    return [jax.ShapeDtypeStruct(spec.shape, dtypes.numpy_dtype(spec.dtype)) for spec in specs]


def _result_types(*arrays: Any, call: TracedCall) -> list[Any]:
    return [jax.core.ShapedArray(own.shape, own.dtype) for own in _results(arrays, call)]


def _eagerly(*arrays: Any, call: TracedCall) -> Sequence[Any]:
    return call.on(arrays) if call.op.listed_outputs else [call.on(arrays)]


def _on_host(*arrays: Any, call: TracedCall) -> Any:
    def compute(_context: Any, outs: Sequence[Any], *buffers: Any) -> None:
        for out, result in zip(outs, _eagerly(*map(np.asarray, buffers), call=call), strict=True):
            np.asarray(out)[...] = result

    return buffer_callback(compute, _results(arrays, call))(*arrays)


def _on_gpu(*arrays: Any, call: TracedCall) -> Any:
    """Scratch memory is one more result, which XLA allocates. The compiles start now, and a first run awaits them."""
    outs = _results(arrays, call)
    whole = call.on_specs(arrays, **({} if call.op.listed_outputs else {"out": _spec(outs[0])}))
    lowered, slots = whole.lower(whole.arrays), [*map(call.op.arrays.index, call.names), *call.op.output_slots, -1]
    plan = make_plan(lowered.problem, devices.current_device().gpu, lowered.request)
    sources = compile_queue.missing(launch.kernel.source for launch in plan.launches)
    compile_queue.submit(sources, compile_queue.Priority.EXPECTED)
    launcher_on = functools.cache(lambda ordinal: Launcher(plan.launches, devices.device(ordinal)))

    def launch(context: Any, results: Sequence[Any], *buffers: Any) -> None:
        addresses, stream = [0] * (len(call.op.arrays) + 1), streams.canonical(context.stream)
        for slot, buffer in zip(slots, (*buffers, *results), strict=True):
            addresses[slot] = buffer.__cuda_array_interface__["data"][0]
        ordinal = devices.ordinal_of_pointer(addresses[-1]) or 0
        with (device := devices.device(ordinal)).active():
            if backend.uses_reference():
                device_reference.run_reference(lowered.problem, addresses, whole.scalars, stream)
                return
            launcher_on(ordinal).launch(addresses, whole.scalars, stream)
            # Our kernels let the next one start early, and XLA's may read before they wait. A fill lets none start.
            if device.has_pdl:
                memory.fill(addresses[-1], 0, 1, stream)

    return buffer_callback(launch, [*outs, jax.ShapeDtypeStruct((max(1, plan.scratch_bytes),), np.uint8)])(*arrays)[:-1]


def _lowering(function: Callable[..., Any]) -> Callable[..., Any]:
    def lower(context: Any, *values: Any, call: TracedCall) -> Any:
        axes = context.module_context.axis_context
        if (count := axes.mesh.size if hasattr(axes, "mesh") else axes.num_devices) > 1:
            raise ValueError(
                f"{call} is in a program for {count} devices, and XLA would gather its sharded operands; "
                "call it in a program for one device"
            )
        return mlir.lower_fun(functools.partial(function, call=call), multiple_results=True)(context, *values)

    return lower


primitive = Primitive("cutlass_ops")
primitive.multiple_results = True
primitive.def_impl(_eagerly)
primitive.def_abstract_eval(_result_types)
mlir.register_lowering(primitive, _lowering(_on_host), platform="cpu")
mlir.register_lowering(primitive, _lowering(_on_gpu), platform="cuda")
