"""Epilogues: what every kernel family applies to its accumulators before it stores them."""
