"""Kernel families, and the planning that turns some Work and a choice of tile into a Program of launches."""
