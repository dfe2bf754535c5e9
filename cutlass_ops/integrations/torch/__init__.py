"""Autograd, autocast, tracers and the deterministic mode of torch."""
