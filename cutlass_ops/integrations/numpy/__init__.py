"""Runs numpy's functions, ufuncs and methods on DeviceArrays."""
