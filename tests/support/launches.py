"""What a call launches on the fake driver, in a form that can be compared between calls."""

from .fake_driver import gpu


def offset_of(pointer):
    return pointer - block.address if (block := gpu.block_at(pointer)) else None


def launches_of(call):
    """Each launch, with its pointers relative to their allocations."""
    gpu.launches.clear()
    _result = call()
    assert gpu.launches
    return [(own.kernel, own.blocks, own.arguments, list(map(offset_of, own.pointers))) for own in gpu.launches]
