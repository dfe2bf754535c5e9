"""The environment variables, and the counter that tells cached decisions when to expire."""

import functools
import itertools
import os

BACKEND = "CUTLASS_OPS_BACKEND"
CACHE_DIR = "CUTLASS_OPS_CACHE_DIR"
CACHE_MB = "CUTLASS_OPS_CACHE_MB"
PINNED_MB = "CUTLASS_OPS_PINNED_MB"
AUTOTUNE = "CUTLASS_OPS_AUTOTUNE"
CHECK = "CUTLASS_OPS_CHECK"
COMPILE = "CUTLASS_OPS_COMPILE"
FAMILY = "CUTLASS_OPS_FAMILY"

_generations = itertools.count()
generation = next(_generations)


def expire_decisions() -> None:
    """Make every call signature choose its kernel afresh."""
    global generation
    generation = next(_generations)


def backend() -> str:
    """Either "cuda", "reference" or "auto"."""
    name = os.environ.get(BACKEND, "").strip().lower() or "auto"
    if name not in ("auto", "cuda", "reference"):
        raise ValueError(f"{BACKEND} is {name!r}; set it to 'cuda' or 'reference', or unset it")
    return name


def forces_portable_family() -> bool:
    name = os.environ.get(FAMILY, "").strip().lower() or "auto"
    if name not in ("auto", "portable"):
        raise ValueError(f"{FAMILY} is {name!r}; set it to 'portable', or unset it")
    return name == "portable"


def compiles_in_background() -> bool:
    mode = os.environ.get(COMPILE, "").strip().lower() or "background"
    if mode not in ("background", "wait"):
        raise ValueError(f"{COMPILE} is {mode!r}; set it to 'wait', or unset it")
    return mode == "background"


def _is_on(variable: str) -> bool:
    value = os.environ.get(variable, "").strip().lower()
    if value in ("1", "true", "yes", "on"):
        return True
    if value in ("", "0", "false", "no", "off"):
        return False
    raise ValueError(f"{variable} is {value!r}; set it to 1 or 0")


def autotune() -> bool:
    return _is_on(AUTOTUNE)


def check() -> bool:
    return _is_on(CHECK)


def _bytes_in(variable: str, default: int, least: int) -> int:
    value = os.environ.get(variable, "").strip()
    try:
        limit = int(float(value) * 2**20) if value else default
    except (ValueError, OverflowError):
        limit = -1
    if limit < least:
        raise ValueError(f"{variable} is {value!r}; set it to a positive number of megabytes")
    return limit


def cache_limit_bytes() -> int:
    """The most that the kernel cache may hold."""
    return _bytes_in(CACHE_MB, 256 << 20, least=1)


@functools.cache
def _host_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def pinned_limit_bytes() -> int:
    return _bytes_in(PINNED_MB, min(2 << 30, _host_bytes() // 8), least=0)
