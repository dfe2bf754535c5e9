"""Runs the reference back end on device arrays, through copies on the host."""

import contextlib
from collections.abc import Sequence

from ..frontends import transfers
from ..problems.jobs import Job
from ..reference import host as reference


def run_reference(job: Job, addresses: Sequence[int], scalars: Sequence[complex], stream: int) -> None:
    """Arrays that share memory share one host copy, so that each write back keeps what the others wrote."""
    ranges = {}
    for operand in (*job.inputs, *job.outputs):
        start = addresses[operand.slot] + operand.offset
        ranges[operand.slot] = range(start + operand.span.start, start + operand.span.stop)
    regions: dict[range, list[int]] = {}
    for slot, own in sorted(ranges.items(), key=lambda item: item[1].start):
        last = next(reversed(regions), range(0))
        if own.start < last.stop:
            regions[range(last.start, max(last.stop, own.stop))] = [*regions.pop(last), slot]
        elif own:
            regions[own] = [slot]
    written, host_addresses = {operand.slot for operand in job.outputs}, list(addresses)
    with contextlib.ExitStack() as stack:
        for whole, slots in regions.items():
            host_copy = stack.enter_context(transfers.opened(whole, True, stream, writes=not written.isdisjoint(slots)))
            for slot in slots:
                host_addresses[slot] += host_copy.ctypes.data - whole.start
        reference.run(job, host_addresses, scalars)
