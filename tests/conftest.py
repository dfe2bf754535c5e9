import importlib
import os
import signal

import pytest

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

from support import planning, ptx_mode
from support.libraries import LIBRARIES

from cutlass_ops import settings
from cutlass_ops.dispatch import backend, dispatcher
from cutlass_ops.kernels.architectures import HOPPER
from cutlass_ops.planning.planners import supports
from cutlass_ops.runtime import device, driver, files
from cutlass_ops.tuning import store


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail, rather than skip, whatever cannot run")
    parser.addoption("--every-kernel", action="store_true", help="compile the whole catalogue, not a sample")
    parser.addoption("--ptx", choices=ptx_mode.ARCHITECTURES, help="run that architecture's code paths, through PTX")
    parser.addoption("--fake-driver", action="store_true", help="run only tests/host_path, on a double of the driver")


def pytest_ignore_collect(collection_path, config):
    """The double replaces the driver for a whole process, so its tests get one of their own: see test_host_path.py."""
    is_faked = collection_path.parent.name == "host_path"
    return (collection_path.is_file() and is_faked != config.getoption("--fake-driver")) or None


def gpu_is_demanded(config):
    return config.getoption("--require-gpu") or config.getoption("--ptx") or settings.backend() == "cuda"


def why_no_gpu():
    if settings.backend() == "reference":
        return f"{settings.BACKEND} is 'reference'"
    if reason := driver.why_absent():
        return reason
    gpu = device.current_device().gpu
    return None if supports(gpu) else f"{gpu.name} is older than sm_80"


def pytest_configure(config):
    if config.getoption("--fake-driver"):
        importlib.import_module("support.fake_libraries").install()
    if arch := config.getoption("--ptx"):
        ptx_mode.install(arch)
    if gpu_is_demanded(config) and (reason := why_no_gpu()):
        raise pytest.UsageError(f"a GPU is demanded, but {reason}")
    # Kernels are kept between runs, but apart from the user's own.
    os.environ.setdefault(settings.CACHE_DIR, str(config.rootpath / ".test_cache"))
    os.environ.setdefault(settings.CACHE_MB, "1024")
    os.environ.pop(settings.AUTOTUNE, None)
    os.environ.setdefault(settings.COMPILE, "wait")  # or most tests would see only stand-ins
    backend.skip_warning()
    # A shell's background job inherits an ignored SIGINT, which the Ctrl-C tests and their children need.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (reason := why_no_gpu()):
        pytest.skip(f"needs a GPU: {reason}")


def pytest_collection_modifyitems(config, items):
    if not why_no_gpu() and device.current_device().gpu.capability != HOPPER:
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("hopper")])
        items[:] = [item for item in items if not item.get_closest_marker("hopper")]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.get_closest_marker("gpu") and gpu_is_demanded(item.config):
        report.outcome = "failed"
        report.longrepr = f"a GPU is demanded, so this test may not skip: {report.longrepr}"
    return report


def _parameters(*names):
    return [pytest.param(name, marks=[pytest.mark.gpu] * LIBRARIES[name].on_device) for name in names]


@pytest.fixture(params=_parameters("numpy", "torch-cpu", "torch", "cupy"))
def library(request):
    """Host libraries run on the GPU if there is one, and on the reference back end otherwise."""
    return LIBRARIES[request.param].loaded()


@pytest.fixture(params=_parameters("numpy", "cupy"))
def strided_library(request):
    """One on the host, and one on the GPU. Both have arrays with any strides."""
    return LIBRARIES[request.param].loaded()


@pytest.fixture(params=_parameters("torch", "cupy"))
def device_library(request):
    return LIBRARIES[request.param].loaded()


class FolderAt(files.CacheFolder):
    def __init__(self, path):
        vars(self).update(vars(store.folder), _in_memory={})  # the real store's rules
        self._path = path

    @property
    def path(self):
        return self._path


@pytest.fixture(autouse=True)
def empty_tuning_store(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "folder", FolderAt(tmp_path / "tuning-store"))
    settings.expire_decisions()


@pytest.fixture(autouse=True)
def hopper_tests_get_its_family(request, monkeypatch):
    if request.node.get_closest_marker("hopper"):
        monkeypatch.delenv(settings.FAMILY, raising=False)


@pytest.fixture(autouse=True)
def what_the_reference_runs_has_a_plan(monkeypatch):
    monkeypatch.setattr(dispatcher, "_full_call", planning.with_planning(dispatcher._full_call))
