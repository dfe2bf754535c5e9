"""The direct kernels, for convolutions with thin groups."""
