"""Computes a result with its channels last in scratch memory, where a product would otherwise store single elements."""

from collections.abc import Iterator
from dataclasses import replace

from ...kernels.program import Program
from ...kernels.transform.permute import add_permutation
from ...kernels.transform.reduce import LARGEST_WORKSPACE
from ...kernels.transform.repack import reserve_copy
from ...problems.convolution import Convolution
from .preparation import stores_singly


def may_gain(job: Convolution) -> bool:
    return stores_singly(job) and not job.has_thin_groups and job.out.distinct_bytes <= LARGEST_WORKSPACE // 2


def layers(job: Convolution, program: Program) -> Iterator[Convolution]:
    staged = reserve_copy(program, "workspace", job.out.dtype, job.out.shape)
    yield replace(job, epilogue=replace(job.epilogue, out=staged))
    add_permutation(program, staged, job.out)
