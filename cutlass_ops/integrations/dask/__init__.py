"""Calls on Dask arrays."""
