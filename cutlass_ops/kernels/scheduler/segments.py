"""The tile schedule of a product whose rows are reduced. See segments.cuh."""

from ctypes import c_char, c_int, sizeof

from ...runtime.arguments import Argument, Struct, pack
from .schedule import Schedule


class SegmentSchedule(Struct):
    cpp_name = "cutlass_ops::SegmentSchedule"
    _fields_ = (("_base", c_char * sizeof(Schedule)), ("segment_length", c_int), ("positions", c_int))


def pack_segments(schedule: Argument, segment_length: int, positions: int) -> Argument:
    return pack(SegmentSchedule, _base=schedule, segment_length=segment_length, positions=positions)
