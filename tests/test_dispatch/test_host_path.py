"""Runs tests/host_path on the fake driver, as it is and with faults planted in the package."""

import pytest
from support.processes import ROOT, finish, start

_MAIN = """
import importlib, inspect, sys, textwrap, pytest
if planted := sys.argv[1:]:
    name, path, old, new, _ = planted
    sys.modules["cupy"] = importlib.import_module("support.fake_libraries").cupy
    module = importlib.import_module(f"cutlass_ops.{name}")
    *owners, attribute = path.split(".")
    owner = getattr(module, owners[0]) if owners else module
    source, made = textwrap.dedent(inspect.getsource(getattr(owner, attribute))), {}
    assert source.count(old) == 1, "the fault no longer fits the code"
    exec(source.replace(old, new), vars(module), made)
    # In place, since other modules have imported it.
    inspect.unwrap(getattr(owner, attribute)).__code__ = inspect.unwrap(made[attribute]).__code__
chosen = ["-x", "-k", planted[-1]] if planted else []
sys.exit(pytest.main(["--fake-driver", "-q", "-p", "no:cacheprovider", *chosen]))
"""

_ANY_OPTIONS = "{(key[0], key[2]): own for key, own in _bound.items()}[op, key]"

FAULTS = {
    "a key without the options": ("dispatch.dispatcher", "call", "_bound[op, options, key]", _ANY_OPTIONS, "keys"),
    "a key without the alignment": ("frontends.cupy", "CupyFrontend.signature", "address % 16", "0", "keys"),
    "a key without the dtype": ("frontends.torch", "TorchFrontend.signature", "array.dtype", "torch.half", "hooks"),
    "a key without the modes": (
        "dispatch.call_keys",
        "key_of",
        ", by_type[type(arrays[0])].thread_state()",
        "",
        "keys",
    ),
    "a key without Gram products": ("dispatch.call_keys", "key_of", "addresses[slot > 1]", "addresses[0]", "one_array"),
    "scalars that are not patched": (
        "runtime.launch",
        "Launcher.launch",
        "scalars is not buffer.scalars",
        "buffer.scalars is None",
        "keys",
    ),
    "an exported result that is recycled": (
        "frontends.device_storage",
        "Lease.__del__",
        "storage.readers.is_empty",
        "True",
        "recycled",
    ),
    "a pointer that is not patched": (
        "runtime.launch",
        "Launcher.launch",
        "in self._pointers:",
        "in self._pointers[1:]:",
        "point",
    ),
    "a pointer without its offset": ("runtime.launch", "Launcher.launch", "[slot] + shift", "[slot]", "point"),
    "a template without its guards": (
        "problems.symbolic",
        "Formula.evaluate",
        "self.guarded(registers) == self.expected",
        "True",
        "new_sizes",
    ),
    "a stand-in that a graph keeps": (
        "dispatch.bound_call",
        "BoundCall._while_standing_in",
        "streams.is_capturing(self._current_stream())",
        "False",
        "stand_ins",
    ),
    "no join before a call": ("runtime.streams", "joined", "order(other, stream)", "pass", "streams"),
    "no join after a call": ("runtime.streams", "joined", "order(stream, other)", "pass", "streams"),
    "warm scratch that is dropped early": (
        "dispatch.bound_call",
        "BoundCall.run",
        "_scratch, address = allocate()",
        "address = allocate()[1]",
        "scratch",
    ),
    "cold scratch that is dropped early": (
        "dispatch.execution",
        "_DeviceCall._scratch",
        "self._stack.callback(owners.clear)",
        "pass",
        "scratch",
    ),
}
"""A module, a function in it, a piece of its source, what takes its place, and the tests that must notice."""


def run(*planted, status):
    return finish(start("-c", _MAIN, *planted, cwd=ROOT, CUTLASS_OPS_BACKEND=None), status, seconds=600)[0]


def test_the_host_path():
    assert " passed" in run(status=pytest.ExitCode.OK)


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_is_noticed(name):
    assert "FAILED tests/host_path" in run(*FAULTS[name], status=pytest.ExitCode.TESTS_FAILED)
