"""Benchmark problems, their peers, and the timing of both."""
