"""Chooses among the ways to compute a problem, by model or by measurement. Knows no kernel family."""
