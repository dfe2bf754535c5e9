"""One adapter per array library. Nothing else in the package knows any of them."""

from .device_array import DeviceArray
from .pointer import device_pointer

__all__ = ["DeviceArray", "device_pointer"]
